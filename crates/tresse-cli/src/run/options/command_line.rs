//! The launcher's command line. It speaks the dialects of both Open MPI and Hydra, in which a long flag may have one
//! dash and two values, and `:` starts another program; no argument-parsing crate does.

use super::{Options, Program};
use crate::run::placement;
use crate::run::{HELP, allocation, app_file, hosts};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{cell::OnceCell, time::Duration};
use tresse_config::{SETTINGS, Setting};

const MOST_RANKS: usize = 1 << 24;

/// Those that the help lists, for finding what a misspelt one may mean.
pub fn known_flags() -> impl Iterator<Item = String> {
    let words = HELP.split([' ', ',', '\n']).filter_map(|word| word.strip_prefix("--"));
    words.map(str::to_owned).chain(SETTINGS.iter().map(Setting::key))
}

/// Flags that ask for what Tresse does anyway, each with the number of its values.
const NEEDLESS: &[(&str, usize)] = &[
    ("allow-run-as-root", 0),
    ("oversubscribe", 0),
    ("genvall", 0),
    ("envall", 0),
    ("genvlist", 1),
    ("envlist", 1),
    ("rank-by", 1),
    ("localonly", 0),
    ("quiet", 0),
    ("q", 0),
    ("verbose", 0),
    ("v", 0),
    ("prefix", 1),
    ("noprefix", 0),
    ("byslot", 0),
    ("ordered-output", 0),
    ("report-state-on-timeout", 0),
];

/// Flags that tune another MPI's insides.
const FOREIGN: &[(&str, usize)] = &[
    ("mca", 2),
    ("gmca", 2),
    ("omca", 2),
    ("prtemca", 2),
    ("pmixmca", 2),
    ("gpmixmca", 2),
    ("tune", 1),
    ("am", 1),
    ("launcher", 1),
    ("bootstrap", 1),
    ("demux", 1),
    ("rmk", 1),
    ("iface", 1),
    ("topolib", 1),
    ("membind", 1),
    ("disable-auto-cleanup", 0),
    ("tmpdir", 1),
    ("enable-x", 0),
    ("disable-x", 0),
    ("display-allocation", 0),
    ("get-stack-traces", 0),
    ("print-all-exitcodes", 0),
];

/// Flags that only Tresse's own launcher acts on.
const OWN: &[&str] = &[
    "cpus-per-proc",
    "cpus-per-rank",
    "cpu-set",
    "cpu-list",
    "report-bindings",
    "display-map",
    "print-rank-map",
    "via",
    "bynode",
    "rr",
    "output-filename",
    "outfile-pattern",
    "errfile-pattern",
    "merge-stderr-to-stdout",
];

pub enum Request {
    Job(Box<Options>),
    Help,
    Version,
}

/// The values of one flag.
struct Values<'a, 'b> {
    flag: &'a str,
    /// What followed `=` in the flag itself.
    attached: Option<&'a OsStr>,
    rest: &'b mut &'a [OsString],
}

fn split_at_equals(text: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

impl<'a> Values<'a, '_> {
    fn next(&mut self) -> Result<&'a OsStr> {
        let value = self.attached.take().or_else(|| self.rest.split_off_first().map(OsString::as_os_str));
        value.with_context(|| format!("{} needs a value", self.flag))
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.next()?.to_string_lossy().into_owned())
    }

    fn count(&mut self) -> Result<usize> {
        let text = self.text()?;
        positive(&text).with_context(|| format!("{} is {text:?}, but must be a whole number from 1 up", self.flag))
    }

    /// `NAME=VALUE`, or a name that `value` then finds the value for.
    fn variable(
        &mut self,
        value: fn(&mut Self, &OsStr) -> Result<Option<OsString>>,
    ) -> Result<Option<(OsString, OsString)>> {
        let (name, attached) = split_at_equals(self.next()?);
        ensure!(!name.is_empty(), "{} needs a variable's name", self.flag);
        Ok(attached
            .map_or_else(|| value(self, name), |attached| Ok(Some(attached.into())))?
            .map(|value| (name.into(), value)))
    }
}

pub(super) fn positive(text: &str) -> Option<usize> {
    text.trim().parse().ok().filter(|count| *count > 0)
}

fn seconds(text: &str, source: &str) -> Result<Option<Duration>> {
    let time = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok(Some(time.with_context(|| format!("{source} is {text:?}, but must be a number of seconds"))?)
        .filter(|time| !time.is_zero()))
}

/// The variables that some flags stand for, which must all be those of settings.
pub fn settings_in(mut arguments: &[OsString]) -> Result<Vec<(String, String)>> {
    let mut options = Options::default();
    while let Some(word) = arguments.split_off_first() {
        let (flag, attached) = split_at_equals(word);
        let flag = &*flag.to_string_lossy();
        let name = flag.trim_start_matches('-');
        let near = || {
            tresse_config::nearest(name, SETTINGS.iter().map(Setting::key))
                .map(|near| format!("; did you mean --{near}?"))
        };
        let setting =
            Setting::named(name).with_context(|| format!("{flag} is not a setting{}", near().unwrap_or_default()))?;
        let mut rest = arguments;
        options.set(setting, Values { flag, attached, rest: &mut rest })?;
        arguments = &arguments[arguments.len() - rest.len()..];
    }
    Ok(options
        .variables
        .iter()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .collect())
}

/// Unless `has_programs`, there is one program, and a `:` is just an argument of it.
pub fn parse(arguments: &[OsString], cores: usize, has_programs: bool) -> Result<Request> {
    let from_file = OnceCell::new();
    let (mut arguments, mut words_of_file) = (arguments, usize::MAX);
    let mut options = Options { job: tresse_boot::draw_job(), input_rank: Some(0), ..Options::default() };
    if let Some(text) = std::env::var("MPIEXEC_TIMEOUT").ok().filter(|text| !text.is_empty() && !text.starts_with('-'))
    {
        options.timeout = seconds(&text, "MPIEXEC_TIMEOUT")?;
    }
    loop {
        let mut program = Program::default();
        while let Some(word) = arguments.first().filter(|word| word.as_bytes().starts_with(b"-")) {
            arguments = &arguments[1..];
            let (flag, attached) = split_at_equals(word);
            let flag = flag.to_str().unwrap_or_default();
            match flag.trim_start_matches('-') {
                "" => break,
                "h" | "help" => return Ok(Request::Help),
                "V" | "version" => return Ok(Request::Version),
                "app" | "configfile" if has_programs => {
                    let path = Values { flag, attached, rest: &mut arguments }.next()?;
                    ensure!(from_file.get().is_none(), "{flag} can be given only once, and not within its file");
                    let listed = app_file::read(path.as_ref())?;
                    words_of_file = listed.len();
                    let words = [arguments, &listed].concat();
                    arguments = from_file.get_or_init(|| words);
                }
                name => options.apply(name, &mut program, Values { flag, attached, rest: &mut arguments })?,
            }
        }
        ensure!(
            arguments.len() <= words_of_file,
            "the programs are in the file of --app or -configfile, and none may follow it"
        );
        let end =
            (program.word_count.unwrap_or(0)..arguments.len()).find(|index| has_programs && arguments[*index] == ":");
        program.command = arguments[..end.unwrap_or(arguments.len())].to_vec();
        ensure!(!program.command.is_empty(), "no program was given; try `tresse run -n 2 ./program`");
        program.directory = program.directory.or(options.directory.clone());
        options.programs.push(program);
        let Some(end) = end else { break };
        arguments = &arguments[end + 1..];
    }
    if options.hosts.is_empty() && (has_programs || options.slots.is_some()) {
        options.hosts = allocation::hosts()?;
    }
    options.hosts = hosts::merge(std::mem::take(&mut options.hosts));
    options.hosts.iter_mut().for_each(|host| host.slots = options.slots.or(host.slots));
    options.read_rankfile()?;
    let unstated = match options.hosts.iter().map(|host| host.slots.unwrap_or(1)).reduce(usize::saturating_add) {
        _ if options.programs.len() > 1 => 1,
        slots => slots
            .or(options.slots)
            .unwrap_or(options.binding.allowed.as_ref().map_or(cores, |allowed| cores.min(allowed.len()))),
    };
    options.programs.iter_mut().filter(|program| program.ranks == 0).for_each(|program| program.ranks = unstated);
    options.settle_files()?;
    let ranks = options.size();
    let placed = options.homes.len();
    ensure!(
        placed == 0 || ranks <= placed,
        "{ranks} ranks were asked for, but the rank file has no line for rank {placed}"
    );
    ensure!(ranks <= MOST_RANKS, "{ranks} ranks were asked for, but a job takes at most {MOST_RANKS}");
    ensure!(
        options.input_rank.is_none_or(|rank| rank < ranks),
        "--stdin names a rank that a job of {ranks} does not have"
    );
    Ok(Request::Job(Box::new(options)))
}

impl Options {
    fn set(&mut self, setting: &Setting, mut values: Values) -> Result<()> {
        let value = values.text()?;
        setting.check(&value, values.flag)?;
        self.variables.push((setting.variable().into(), value.into()));
        Ok(())
    }

    fn apply(&mut self, name: &str, program: &mut Program, mut values: Values) -> Result<()> {
        let following = |values: &mut Values, _: &OsStr| Ok(Some(values.next()?.to_owned()));
        let is_rsh = matches!(name, "launcher-exec" | "bootstrap-exec");
        if let Some(setting) = Setting::named(if is_rsh { "rsh" } else { name }) {
            return self.set(setting, values);
        }
        self.own_flags.extend(OWN.contains(&name).then(|| values.flag.to_owned()));
        match name {
            "n" | "np" | "c" => program.ranks = values.count()?,
            "N" | "ppn" | "npernode" | "perhost" => self.slots = Some(values.count()?),
            "pernode" => self.slots = Some(1),
            "x" => {
                let variable = values.variable(|_, name| Ok(std::env::var_os(name)))?;
                if self.programs.is_empty() { &mut self.variables } else { &mut program.variables }.extend(variable);
            }
            "env" => program.variables.extend(values.variable(following)?),
            "genv" => self.variables.extend(values.variable(following)?),
            "wdir" | "wd" => program.directory = Some(values.next()?.into()),
            "gwdir" => self.directory = Some(values.next()?.into()),
            "on" => self.target = Some(values.next()?.into()),
            "spawned" => self.is_spawned = true,
            "words" => program.word_count = Some(values.count()?),
            "checked" => self.is_checked = true,
            "bind-to" | "map-by" => {
                let text = values.text()?;
                if name == "map-by" {
                    self.map_by(&text)?
                } else {
                    self.bind_to(&text)?
                }
                self.placement_flags.push([format!("--{name}"), text]);
            }
            "rankfile" | "rf" => {
                let path = values.next()?;
                self.rankfile = Some(path.into());
                self.placement_flags.push(["--rankfile".into(), path.to_string_lossy().into_owned()]);
            }
            "use-hwthread-cpus" => self.binding.slots_are_threads = true,
            "cpus-per-proc" | "cpus-per-rank" => self.binding.per_rank = Some(values.count()?),
            "cpu-set" | "cpu-list" => {
                let text = values.text()?;
                let wrong = || format!("{} is {text:?}, but must list processors, such as 0,2,8-11", values.flag);
                self.binding.allowed = Some(placement::parse_processors(&text).with_context(wrong)?);
            }
            "output-filename" => self.output_files.directory = Some(values.next()?.into()),
            "outfile-pattern" => self.output_files.patterns[0] = Some(values.next()?.into()),
            "errfile-pattern" => self.output_files.patterns[1] = Some(values.next()?.into()),
            "merge-stderr-to-stdout" => self.sends_errors_to_output = true,
            "report-bindings" | "display-map" | "print-rank-map" => self.report_bindings = true,
            "tag-output" | "prepend-rank" | "l" => self.tag_output = true,
            "timeout" => self.timeout = seconds(&values.text()?, values.flag)?,
            "stdin" => {
                let text = values.text()?;
                let rank =
                    || text.parse().ok().with_context(|| format!("--stdin is {text:?}, but must be a rank or none"));
                self.input_rank = (text != "none").then(rank).transpose()?;
            }
            "H" | "host" | "hosts" => self.hosts.extend(hosts::parse_list(&values.text()?)?),
            "f" | "hostfile" | "machinefile" | "machine" | "default-hostfile" => {
                self.hosts.extend(hosts::read_file(values.next()?.as_ref())?)
            }
            "via" => self
                .gateways
                .extend(hosts::merge(hosts::parse_list(&values.text()?)?).into_iter().map(|host| host.name)),
            "bynode" | "rr" => self.deals_in_turn = true,
            _ => {
                let value_count =
                    |flags: &[(&str, usize)]| flags.iter().find(|(known, _)| *known == name).map(|(_, count)| *count);
                let Some(count) = value_count(NEEDLESS).or(value_count(FOREIGN)) else {
                    let near = tresse_config::nearest(name, known_flags());
                    let cure =
                        near.map_or("`tresse run --help` lists them".into(), |near| format!("did you mean --{near}?"));
                    bail!("{} is not a flag of `tresse run`; {cure}", values.flag)
                };
                let words: Vec<String> = (0..count).map(|_| values.text()).collect::<Result<_>>()?;
                self.foreign.extend(value_count(FOREIGN).map(|_| [vec![values.flag.to_owned()], words].concat()));
            }
        }
        Ok(())
    }
}
