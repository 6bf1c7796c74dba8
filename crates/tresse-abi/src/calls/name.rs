//! Published names. Each is a file in a directory of the user's, so all jobs that share that directory see it.

use crate::prelude::*;
use std::ffi::CStr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn file_of(library: &Library, service: &CStr) -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache"))).unwrap_or_default();
    let settings = library.mpi().settings();
    let directory = settings.name_dir.clone().or_else(|| Some(settings.cache_dir.as_ref()?.join("names")));
    directory.unwrap_or_else(|| cache().join("tresse/names")).join(&blake3::hash(service.to_bytes()).to_hex()[..32])
}

/// A port's name holds its key, so only the user may read it.
fn write_whole(file: &Path, port: &[u8]) -> io::Result<()> {
    file.parent().map_or(Ok(()), |directory| fs::DirBuilder::new().recursive(true).mode(0o700).create(directory))?;
    let unfinished = file.with_extension(std::process::id().to_string());
    let mut options = fs::File::options();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600).write(true).create(true).truncate(true);
    io::Write::write_all(&mut options.open(&unfinished)?, port)?;
    fs::rename(unfinished, file)
}

pub fn publish_name(library: &Library, service: &CStr, _: Option<Info>, port: &CStr) -> Result<()> {
    let (file, shown) = (file_of(library, service), file_of(library, service));
    write_whole(&file, port.to_bytes())
        .map_err(|cause| error!(SERVICE, "cannot write {}: {cause}; set TRESSE_NAME_DIR", shown.display()))?;
    library.published.borrow_mut().push(file);
    Ok(())
}

pub fn lookup_name(library: &Library, service: &CStr, _: Option<Info>, mut port: Text) -> Result<()> {
    let shown = service.to_owned();
    let found = fs::read(file_of(library, service)).map_err(|_| error!(NAME, "nothing is published as {shown:?}"))?;
    port.write(&found, standard::MAX_PORT_NAME as usize).map(drop)
}

pub fn unpublish_name(library: &Library, service: &CStr, _: Option<Info>, _port: &CStr) -> Result<()> {
    let (file, shown) = (file_of(library, service), service.to_owned());
    library.published.borrow_mut().retain(|published| *published != file);
    fs::remove_file(file).map_err(|_| error!(SERVICE, "nothing is published as {shown:?}"))
}

pub(crate) fn unpublish_all(library: &Library) {
    library.published.take().into_iter().for_each(|file| _ = fs::remove_file(file));
}
