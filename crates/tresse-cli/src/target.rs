//! The MPIs that are installed, as targets for the adapter.

use crate::binary::Symbols;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};
use tresse_spec::Abi;

const FAMILIES: [&str; 3] = ["openmpi", "mpich", "intel"];
const LIBRARIES: [&str; 4] = ["libmpi.so.40", "libmpich.so.12", "libmpi.so.12", "libmpi_abi.so.1"];
const LIBRARY_DIRECTORIES: [&str; 5] = ["lib", "lib64", "lib/release", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
const USUAL_PREFIXES: [&str; 5] =
    ["/usr/local", "/usr", "/usr/lib64/openmpi", "/usr/lib64/mpich", "/opt/intel/oneapi/mpi/latest"];

pub struct Target {
    pub library: PathBuf,
    pub abi: Abi,
    /// One of `FAMILIES`, or `standard`.
    pub family: &'static str,
    pub exported: BTreeSet<String>,
}

impl Target {
    fn at(library: &Path) -> Result<Self> {
        let exported = Symbols::read(library)?.exported;
        let has = |name| exported.contains(name);
        ensure!(has("PMPI_Init") || has("MPI_Init"), "{} is not an MPI library: it has no MPI_Init", library.display());
        ensure!(!has("tresse_sentinels_"), "{} is Tresse itself; leave out --on", library.display());
        let is_standard =
            fs::canonicalize(library)?.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libmpi_abi"));
        let (abi, family) = match () {
            () if is_standard || (!has("ompi_mpi_comm_world") && !has("MPIR_Dup_fn") && has("MPI_Comm_toint")) => {
                (Abi::Standard, "standard")
            }
            () if has("ompi_mpi_comm_world") => (Abi::OpenMpi, "openmpi"),
            () if exported.iter().any(|name| name.to_lowercase().starts_with("i_mpi")) => (Abi::Mpich, "intel"),
            () if has("MPIR_Dup_fn") => (Abi::Mpich, "mpich"),
            () => bail!("{} has none of the ABIs of Open MPI, MPICH or the standard", library.display()),
        };
        Ok(Self { library: std::path::absolute(library)?, abi, family, exported })
    }

    fn under(prefix: &Path) -> impl Iterator<Item = Self> + use<> {
        let prefix = prefix.to_owned();
        let candidates = LIBRARIES
            .into_iter()
            .flat_map(move |name| LIBRARY_DIRECTORIES.map(|directory| prefix.join(directory).join(name)));
        candidates.filter(|library| library.is_file()).filter_map(|library| Self::at(&library).ok())
    }

    /// Those whose launcher is on the `PATH` come first.
    pub fn installed() -> impl Iterator<Item = Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path)
            .filter(|directory| directory.join("mpiexec").exists())
            .filter_map(|directory| directory.parent().map(Path::to_owned));
        let named = ["I_MPI_ROOT", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        let prefixes: Vec<PathBuf> = on_path.chain(named).chain(USUAL_PREFIXES.map(PathBuf::from)).collect();
        let mut seen = BTreeSet::new();
        prefixes
            .into_iter()
            .flat_map(|prefix| Self::under(&prefix))
            .filter(move |target| seen.insert(fs::canonicalize(&target.library).ok()))
    }

    /// `name` is a family, an installation's prefix or a library.
    pub fn named(name: &OsStr) -> Result<Self> {
        let path = Path::new(name);
        if let Some(family) = FAMILIES.into_iter().find(|family| name == *family) {
            let found = Self::installed().find(|target| target.family == family);
            return found.with_context(|| {
                format!("no {family} is installed where the PATH leads; give its prefix or its library to --on")
            });
        }
        if path.is_dir() {
            return Self::under(path)
                .next()
                .with_context(|| format!("{} has no MPI library under lib; give the library's path", path.display()));
        }
        ensure!(
            path.exists(),
            "--on is {name:?}, but must be openmpi, mpich, intel, an installation's prefix or a library's path"
        );
        Self::at(path)
    }

    /// The installation's own launcher, and its prefix. Where MPIs share a prefix, their launchers have suffixes.
    pub fn launcher(&self) -> Result<(PathBuf, &Path)> {
        let own = if self.abi == Abi::OpenMpi { "bin/mpirun.openmpi" } else { "bin/mpiexec.hydra" };
        let in_prefix = |prefix| {
            [own, "bin/mpiexec"]
                .into_iter()
                .map(|name| Path::join(prefix, name))
                .find(|launcher| launcher.is_file())
                .map(|launcher| (launcher, prefix))
        };
        let found = self.library.ancestors().skip(2).take(2).find_map(in_prefix);
        found.with_context(|| {
            format!("no launcher is installed beside {}; start `tresse exec --on` from yours", self.library.display())
        })
    }

    /// What ranks need in their environment.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let abi = if self.abi == Abi::Mpich { "mpich" } else { self.family };
        let mut variables =
            vec![(tresse_standard::TARGET_VARIABLE, [abi.as_ref(), self.library.as_os_str()].join(OsStr::new(":")))];
        // Intel MPI finds its own files by this, which its set-up script would have set.
        let prefix = self.launcher().ok().filter(|_| self.family == "intel" && env::var_os("I_MPI_ROOT").is_none());
        variables.extend(prefix.map(|(_, prefix)| ("I_MPI_ROOT", prefix.into())));
        variables
    }
}
