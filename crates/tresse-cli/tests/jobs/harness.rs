//! Builds the test programs and runs jobs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Mutex;

pub const TRESSE: &str = env!("CARGO_BIN_EXE_tresse");
pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toolchain {
    Tresse,
    Mpich4,
    OpenMpi4,
    /// These three come from conda-forge, and their binaries have an RPATH.
    Mpich5,
    OpenMpi5,
    MpichAbi,
}

pub const ONE_OF_EACH_ABI: [Toolchain; 3] = [Toolchain::Tresse, Toolchain::Mpich4, Toolchain::OpenMpi4];

/// A file of one of conda-forge's MPIs. Outside CI they may be missing, since they need micromamba.
pub fn conda(path: &str) -> Option<PathBuf> {
    let path = Path::new(&std::env::var("PEERS").unwrap_or("/tmp/peers".into())).join(path);
    assert!(path.exists() || std::env::var_os("CI").is_none(), "{} is missing; run scripts/setup", path.display());
    path.exists().then_some(path.clone()).or_else(|| {
        eprintln!("skipping what needs {}", path.display());
        None
    })
}

impl Toolchain {
    pub fn installed() -> impl Iterator<Item = Self> {
        let from_conda = [Self::Mpich5, Self::OpenMpi5, Self::MpichAbi]
            .into_iter()
            .filter(|toolchain| toolchain.compiler("c").is_some());
        ONE_OF_EACH_ABI.into_iter().chain(from_conda)
    }

    pub fn compiler(self, extension: &str) -> Option<Command> {
        let name = match extension {
            "c" => "mpicc",
            "cpp" => "mpicxx",
            _ => "mpifort",
        };
        let mut command = match self {
            Self::Tresse => tresse(&[name]),
            Self::Mpich4 => Command::new(format!("{name}.mpich")),
            Self::OpenMpi4 => Command::new(format!("{name}.openmpi")),
            Self::Mpich5 => Command::new(conda(&format!("mpich5/bin/{name}"))?),
            Self::OpenMpi5 => Command::new(conda(&format!("openmpi5/bin/{name}"))?),
            Self::MpichAbi => Command::new(conda("mpich5/bin/mpicc_abi")?),
        };
        for (language, compiler) in [("CC", "gcc"), ("CXX", "g++"), ("FC", "gfortran")] {
            command.env(format!("OMPI_{language}"), compiler).env(format!("MPICH_{language}"), compiler);
        }
        Some(command)
    }

    /// Builds a file of `tests/programs`, once, and returns the program's path.
    pub fn build(self, source: &str) -> String {
        self.build_with(source, &[])
    }

    pub fn build_with(self, source: &str, flags: &[&str]) -> String {
        static BUILT: Mutex<BTreeMap<String, ()>> = Mutex::new(BTreeMap::new());
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(source);
        let program = format!("{SCRATCH}/{}-{self:?}{}", source.file_name().unwrap().display(), flags.concat());
        BUILT.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).entry(program.clone()).or_insert_with(|| {
            let extension = source.extension().unwrap().to_str().unwrap();
            let strictness: &[&str] =
                if self == Self::Tresse && extension == "c" { &["-Wall", "-Wextra", "-Werror"] } else { &["-w"] };
            let mut compiler = self.compiler(extension).unwrap();
            succeed(
                compiler
                    .args(["-O1", "-pthread", "-o", &program])
                    .args(strictness)
                    .args(flags)
                    .arg(&source)
                    .current_dir(SCRATCH),
            );
        });
        program
    }
}

pub fn tresse(arguments: &[&str]) -> Command {
    let mut command = Command::new(TRESSE);
    command.args(arguments).env("TRESSE_CACHE_DIR", format!("{SCRATCH}/cache")).stdin(Stdio::null());
    command
}

/// A job that cannot hang the tests.
pub fn job(ranks: usize, words: &[&str]) -> Command {
    let mut command = tresse(&["run", "--timeout", "240", "-n", &ranks.to_string()]);
    command.args(words);
    command
}

/// A command that can reach nothing but loopback, for jobs in which another MPI does the work.
pub fn isolated(words: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec timeout 100 \"$@\"", "sh"])
        .args(words);
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())).env("I_MPI_FABRICS", "shm");
    command.env("TRESSE_CACHE_DIR", format!("{SCRATCH}/cache")).stdin(Stdio::null());
    command
}

pub fn adapted(target: &str, ranks: usize, words: &[&str]) -> Command {
    isolated(&[&[TRESSE, "run", "--on", target, "-n", &ranks.to_string()], words].concat())
}

pub struct Ended {
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), output: text(&output.stdout), errors: text(&output.stderr) }
    }
}

impl Ended {
    /// Asserts the status, and that the only error output is one line with each of `words`.
    #[track_caller]
    pub fn failed_with(&self, status: i32, words: &[&str]) {
        let is_one_line = self.errors.lines().count() == 1 && words.iter().all(|word| self.errors.contains(word));
        assert!(
            self.status == Some(status) && is_one_line,
            "expected {status} and {words:?}, got {:?}: {}",
            self.status,
            self.errors
        );
    }
}

pub fn run(command: &mut Command) -> Ended {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run scripts/setup")).into()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let ended = run(command);
    assert_eq!(ended.status, Some(0), "{command:?}\n{}{}", ended.output, ended.errors);
    ended.output
}

/// A checking program prints this at its end.
#[track_caller]
pub fn passes(command: &mut Command) {
    assert_eq!(succeed(command).trim(), "ok on Tresse", "{command:?}");
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

pub fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in(SCRATCH).unwrap()
}
