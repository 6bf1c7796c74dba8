//! Reads the tables. They are part of the source, so a mistake in them stops the build.

use crate::kind::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

/// Each line that is not blank or a comment, with the heading above it.
fn rows(table: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut heading = "";
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(move |line| {
        match line.strip_prefix('[') {
            Some(rest) => {
                heading = rest.trim_end_matches(']');
                None
            }
            None => Some((heading, line)),
        }
    })
}

fn number(text: &str) -> Option<i64> {
    let parsed = || text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16));
    (text != "-").then(|| parsed().unwrap_or_else(|_| panic!("{text} is not a number")))
}

pub struct Constant {
    pub kind: &'static str,
    pub name: &'static str,
    values: [Option<i64>; 3],
}

impl Constant {
    pub fn value(&self, abi: Abi) -> Option<i64> {
        self.values[abi as usize]
    }

    pub fn standard(&self) -> i64 {
        self.values[0].expect("the standard has every constant")
    }
}

pub fn constants() -> Vec<Constant> {
    let parse = |(kind, line): (&'static str, &'static str)| {
        let words: Vec<_> = line.split_whitespace().collect();
        Constant { kind, name: words[0], values: [1, 2, 3].map(|column| number(words[column])) }
    };
    rows(include_str!("../tables/constants.txt")).map(parse).collect()
}

pub struct Predefined {
    pub kind: &'static str,
    pub name: &'static str,
    pub standard: i64,
    pub mpich: i64,
    /// The object's symbol, and the handle in Fortran.
    pub open_mpi: Option<(&'static str, i64)>,
}

impl Predefined {
    fn is_extension(&self) -> bool {
        self.name.starts_with("MPIX_")
    }

    pub fn full_name(&self) -> String {
        if self.is_extension() { self.name.into() } else { format!("MPI_{}", self.name) }
    }
}

/// Those that headers and modules declare.
pub(crate) fn declared_handles() -> impl Iterator<Item = Predefined> {
    handles().into_iter().filter(|handle| !handle.is_extension())
}

pub fn handles() -> Vec<Predefined> {
    let parse = |(kind, line): (&'static str, &'static str)| {
        let words: Vec<_> = line.split_whitespace().collect();
        let [standard, mpich] = [1, 2].map(|column| number(words[column]).expect("both have every handle"));
        Predefined {
            kind,
            name: words[0],
            standard,
            mpich,
            open_mpi: number(words[4]).map(|fortran| (words[3], fortran)),
        }
    };
    rows(include_str!("../tables/handles.txt")).map(parse).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
    Both,
}

#[derive(Clone, Copy)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub direction: Direction,
    /// For an array or an output string, its length, which may be empty.
    pub length: Option<&'static str>,
}

impl Parameter {
    fn parse(text: &'static str, large: bool) -> Self {
        let direction = match text.as_bytes()[0] {
            b'>' => Direction::Out,
            b'~' => Direction::Both,
            _ => Direction::In,
        };
        let text = text.trim_start_matches(['>', '~']);
        let (text, length) =
            text.split_once('[').map_or((text, None), |(text, rest)| (text, Some(rest.trim_end_matches(']'))));
        let (name, kind) = text.split_once(':').unwrap_or((text, text));
        Self { name, kind: Kind::named(kind, large), direction, length }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.name == kind
    }

    /// Whether C passes a pointer to one or more values of the kind.
    pub fn is_indirect(&self) -> bool {
        !self.kind.is_pointer && (self.direction != Direction::In || self.length.is_some() || self.is("status"))
    }

    /// The name, changed where Rust reserves it.
    pub fn identifier(&self) -> String {
        format!("{}_", self.name)
    }

    /// The parameter's type in Rust, given the type of one value.
    pub fn rust_type(&self, value: &str) -> String {
        match (self.is_indirect(), self.direction) {
            (false, _) => value.to_owned(),
            (true, Direction::In) => format!("*const {value}"),
            (true, _) => format!("*mut {value}"),
        }
    }
}

/// How a collective's body is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone)]
pub struct Function {
    /// Without `MPI_`.
    pub name: String,
    pub(crate) module: &'static str,
    /// The name of the function that does the work.
    pub(crate) body: String,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) form: Option<Form>,
    flags: Vec<&'static str>,
}

impl Function {
    pub(crate) fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    fn option(&self, key: &str) -> Option<&'static str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(key)?.strip_prefix('='))
    }

    pub(crate) fn returns(&self) -> Option<Kind> {
        self.option("returns").map(|kind| Kind::named(kind, false))
    }

    /// Its parameters as a call in Rust passes them on.
    pub(crate) fn arguments(&self) -> String {
        Vec::from_iter(self.parameters.iter().map(Parameter::identifier)).join(", ")
    }

    pub(crate) fn rust_return(&self) -> &'static str {
        self.returns().map_or("c_int", |kind| kind.rust)
    }

    /// The tool interface and the large-count twins are not part of `mpif.h` and the `mpi` module.
    pub fn in_fortran(&self) -> bool {
        self.module != "tool" && !self.name.ends_with("_c")
    }

    fn twin(&self, name: String, form: Form, more: &[&'static str]) -> Self {
        let more = more.iter().map(|text| Parameter::parse(text, false));
        Self {
            name,
            form: Some(form),
            parameters: self.parameters.iter().copied().chain(more).collect(),
            ..self.clone()
        }
    }
}

/// Every function, twins included.
pub fn functions() -> Vec<Function> {
    let mut all = Vec::new();
    for (heading, line) in rows(include_str!("../tables/functions.txt")) {
        let (head, parameters) =
            line.trim_end_matches(')').split_once('(').unwrap_or_else(|| panic!("no parameters in {line}"));
        let mut flags: Vec<_> = head.split_whitespace().collect();
        let name = flags.remove(0);
        for large in [false, true].into_iter().filter(|large| !large || flags.contains(&"+c")) {
            let suffix = if large { "_c" } else { "" };
            let mut function = Function {
                name: format!("{name}{suffix}"),
                module: heading,
                body: name.to_lowercase(),
                parameters: parameters.split_whitespace().map(|text| Parameter::parse(text, large)).collect(),
                form: flags.contains(&"+family").then_some(Form::Blocking),
                flags: flags.clone(),
            };
            function.option("as").inspect(|other| function.body = (*other).to_owned());
            if function.form.is_some() {
                all.push(function.twin(format!("I{}{suffix}", name.to_lowercase()), Form::Immediate, &[">request"]));
                all.push(function.twin(format!("{name}_init{suffix}"), Form::Persistent, &["info", ">request"]));
            }
            all.push(function);
        }
    }
    all
}
