//! The libraries and headers that the command carries, unpacked once for each release into the user's cache.

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io::Write};
use tresse_config::Settings;

include!(concat!(env!("OUT_DIR"), "/carried.rs"));

/// The loader ignores longer names in `LD_AUDIT`.
const LONGEST_AUDIT_PATH: usize = 254;

/// In an installation, this file holds the release.
const MARK: &str = "lib/tresse/release";

pub struct Runtime {
    root: PathBuf,
    is_installed: bool,
}

impl Runtime {
    /// Finds the files, unpacking them into the first place that will have them.
    pub fn locate() -> Result<Self> {
        Self::locate_with(&|name| env::var_os(name))
    }

    pub fn locate_with(variables: &dyn Fn(&str) -> Option<std::ffi::OsString>) -> Result<Self> {
        let prefix = env::current_exe().ok().and_then(|own| Some(own.parent()?.parent()?.to_owned()));
        let installed = prefix.map(|root| Self { root, is_installed: true });
        let is_own = |it: &Self| fs::read(it.root.join(MARK)).is_ok_and(|release| release == RELEASE.as_bytes());
        installed.filter(|it| is_own(it) && it.check_path().is_ok()).map_or_else(|| Self::cached(variables), Ok)
    }

    pub fn has_installation(prefix: &Path) -> bool {
        prefix.join(MARK).exists()
    }

    /// The libraries get a directory of their own, so that they hide no other MPI's from programs that do not ask.
    pub fn install(prefix: &Path) -> Result<Self> {
        let runtime = Self { root: prefix.to_owned(), is_installed: true };
        runtime.check_path()?;
        write_whole(&prefix.join(MARK), b"", 0o644)?;
        runtime.write_files(true)?;
        write_whole(&prefix.join(MARK), RELEASE.as_bytes(), 0o644).map(|()| runtime)
    }

    pub fn cached(variables: &dyn Fn(&str) -> Option<std::ffi::OsString>) -> Result<Self> {
        let variable = |name| variables(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let settings = Settings::from_variables(&|name| Some(variables(name)?.to_string_lossy().into_owned()))?;
        if let Some(chosen) = settings.cache_dir {
            return Self::unpack(&chosen, false)
                .with_context(|| format!("cannot use TRESSE_CACHE_DIR, {}", chosen.display()));
        }
        let own = variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))
            .map(|cache| (cache.join("tresse"), false));
        let private = format!("tresse-{}", rustix::process::geteuid().as_raw());
        let shared = [env::temp_dir(), "/var/tmp".into()].map(|directory| (directory.join(&private), true));
        let mut causes = Vec::new();
        for (place, is_in_shared_directory) in own.into_iter().chain(shared) {
            match Self::unpack(&place, is_in_shared_directory) {
                Ok(runtime) => return Ok(runtime),
                Err(cause) => causes.push(format!("{} ({cause})", place.display())),
            }
        }
        bail!("cannot unpack the libraries in {}; set TRESSE_CACHE_DIR to a writable directory", causes.join(" or "))
    }

    fn check_path(&self) -> Result<()> {
        let path = self.redirector();
        ensure!(
            !path.as_os_str().as_bytes().iter().any(|byte| b":,".contains(byte)),
            "the loader cannot take a path with a colon or a comma"
        );
        ensure!(path.as_os_str().len() <= LONGEST_AUDIT_PATH, "the path is too long for the loader");
        Ok(())
    }

    fn unpack(place: &Path, is_in_shared_directory: bool) -> Result<Self> {
        let runtime = Self { root: std::path::absolute(place)?.join(RELEASE), is_installed: false };
        runtime.check_path()?;
        fs::DirBuilder::new().recursive(true).mode(if is_in_shared_directory { 0o700 } else { 0o755 }).create(place)?;
        let status = fs::symlink_metadata(place)?;
        let is_private =
            status.is_dir() && status.uid() == rustix::process::geteuid().as_raw() && status.mode() & 0o022 == 0;
        ensure!(is_private || !is_in_shared_directory, "another user could change it");
        ensure!(!statvfs(place)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
        runtime.write_files(false).map(|()| runtime)
    }

    fn write_files(&self, replaces: bool) -> Result<()> {
        for (name, content) in FILES {
            let path = name.strip_prefix("lib/").map_or(self.root.join(name), |name| self.libraries().join(name));
            if replaces || !fs::metadata(&path).is_ok_and(|found| found.len() == content.len() as u64) {
                write_whole(&path, content, 0o644)?;
            }
        }
        match std::os::unix::fs::symlink("libmpi_abi.so.1", self.libraries().join("libmpi_abi.so")) {
            Err(error) if !self.libraries().join("libmpi_abi.so").exists() => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn libraries(&self) -> PathBuf {
        self.root.join(if self.is_installed { "lib/tresse" } else { "lib" })
    }

    pub fn headers(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The library for `LD_AUDIT`.
    pub fn redirector(&self) -> PathBuf {
        self.libraries().join("libtresse_redirect.so")
    }
}

/// Other jobs may be doing the same, so the file appears whole or not at all.
pub fn write_whole(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let directory = path.parent().context("a carried file lies in a directory")?;
    fs::create_dir_all(directory)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(directory)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}
