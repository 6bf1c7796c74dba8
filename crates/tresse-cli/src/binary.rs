//! What an ELF file needs of MPI, through its libraries too, found without running it.

use anyhow::{Context, Result, anyhow, ensure};
use goblin::elf::{Elf, header, reloc, sym};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io::Read};
use tresse_spec::Abi;

const MACHINE: u16 = if cfg!(target_arch = "x86_64") { header::EM_X86_64 } else { header::EM_AARCH64 };

const COPY: u32 = if cfg!(target_arch = "x86_64") { reloc::R_X86_64_COPY } else { reloc::R_AARCH64_COPY };

pub fn describe(abi: Abi) -> &'static str {
    match abi {
        Abi::Standard => "the standard MPI ABI",
        Abi::Mpich => "MPICH's ABI",
        Abi::OpenMpi => "Open MPI's ABI",
    }
}

/// The ABI of an MPI's library, or of one of its side libraries, by its file name.
fn abi_named(name: &str) -> Option<Abi> {
    let (stem, version) = name.rsplit('/').next()?.split_once(".so.")?;
    match version.split('.').next().filter(|_| stem.starts_with("libmpi"))? {
        "1" if stem == "libmpi_abi" => Some(Abi::Standard),
        "12" => Some(Abi::Mpich),
        "40" => Some(Abi::OpenMpi),
        _ => None,
    }
}

fn is_mpi_function(name: &str) -> bool {
    ["mpi_", "pmpi_", "mpix_"]
        .iter()
        .any(|prefix| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)))
}

/// Whether it is a function of MPI, or one of Open MPI's objects, modules or C++ classes.
fn is_of_mpi(name: &str) -> bool {
    is_mpi_function(name) || ["ompi_", "OMPI_", "__mpi_", "_ZN3MPI"].iter().any(|prefix| name.starts_with(prefix))
}

/// The symbols of MPI without which the file cannot run: those that it copies, and those that it imports and are not weak.
fn vital(elf: &Elf) -> Vec<String> {
    let copies = elf.dynrelas.iter().filter(|it| it.r_type == COPY).filter_map(|it| elf.dynsyms.get(it.r_sym));
    let imports = elf.dynsyms.iter().filter(|symbol| symbol.st_shndx == 0 && symbol.st_bind() != sym::STB_WEAK);
    let names = copies.chain(imports).filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name));
    names.filter(|name| is_of_mpi(name)).map(str::to_owned).collect()
}

/// One file's dynamic face.
pub struct Symbols {
    needed: Vec<String>,
    imported: Vec<String>,
    vital: Vec<String>,
    pub exported: BTreeSet<String>,
    has_own_mpi: bool,
}

impl Symbols {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let bytes = fs::read(path).with_context(|| format!("cannot read {shown}"))?;
        let elf = Elf::parse(&bytes)
            .map_err(|cause| anyhow!("{shown} is damaged, or is no program or library ({cause}); get it again"))?;
        let machine = header::machine_to_str(elf.header.e_machine);
        ensure!(
            elf.header.e_machine == MACHINE && elf.is_64,
            "{shown} is built for another architecture ({machine}); rebuild it for this one"
        );
        let is_whole =
            elf.program_headers.iter().all(|part| part.p_offset.saturating_add(part.p_filesz) <= bytes.len() as u64);
        ensure!(is_whole, "{shown} is damaged: it is cut short; get it again");
        let dynamic = |defined: bool| {
            let symbols = elf.dynsyms.iter().filter(move |symbol| (symbol.st_shndx != 0) == defined);
            symbols.filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name)).map(str::to_owned)
        };
        // A stripped copy of an MPI still has its functions' names among its messages.
        let defines_init = elf
            .syms
            .iter()
            .any(|symbol| symbol.st_shndx != 0 && elf.strtab.get_at(symbol.st_name) == Some("PMPI_Init"));
        let mentions_init =
            || elf.syms.is_empty() && elf.dynamic.is_none() && bytes.windows(8).any(|window| window == b"MPI_Init");
        Ok(Self {
            needed: elf.libraries.iter().map(|name| (*name).to_owned()).collect(),
            imported: dynamic(false).filter(|name| is_mpi_function(name)).collect(),
            vital: vital(&elf),
            exported: dynamic(true).collect(),
            has_own_mpi: defines_init || mentions_init(),
        })
    }
}

#[derive(Default)]
pub struct Needs {
    /// Each MPI library that is named, with the file that names it.
    pub libraries: Vec<(Abi, String, PathBuf)>,
    pub functions: BTreeSet<String>,
    /// The symbols that the loader must find in those libraries.
    pub vital: BTreeSet<String>,
}

impl Needs {
    /// `None` for a script, whose needs show only when it runs.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let mut start = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(2).read_to_end(&mut start))
            .with_context(|| format!("cannot read {}", path.display()))?;
        if start == b"#!" {
            return Ok(None);
        }
        let program = Symbols::read(path)?;
        let found = lddtree::DependencyAnalyzer::default().analyze(path).map(|tree| tree.libraries).unwrap_or_default();
        let (mut needs, mut seen, has_own_mpi) = (Self::default(), BTreeSet::new(), program.has_own_mpi);
        let mut waiting = vec![(path.to_owned(), program)];
        // A library's own name may look like one of MPI's.
        let mut own = BTreeSet::new();
        while let Some((file, symbols)) = waiting.pop() {
            for name in &symbols.needed {
                match (abi_named(name), found.get(name).and_then(|library| library.realpath.clone())) {
                    (Some(abi), _) => needs.libraries.push((abi, name.clone(), file.clone())),
                    (None, Some(library)) if seen.insert(name.clone()) => {
                        waiting.extend(Symbols::read(&library).ok().map(|symbols| (library, symbols)))
                    }
                    _ => {}
                }
            }
            needs.functions.extend(symbols.imported);
            own.extend(symbols.exported.into_iter().filter(|name| is_of_mpi(name) && !symbols.vital.contains(name)));
            needs.vital.extend(symbols.vital);
        }
        needs.vital.retain(|name| !own.contains(name));
        let is_static = has_own_mpi && needs.libraries.is_empty();
        ensure!(
            !is_static,
            "{} has its MPI linked in statically, which nothing can replace; link it with a shared MPI",
            path.display()
        );
        Ok(Some(needs))
    }
}
