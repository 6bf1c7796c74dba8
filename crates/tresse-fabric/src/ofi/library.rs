//! Loads libfabric, and asks it what a provider has.

use super::sys::{self, Info, Object};
use crate::{Adapter, Kind, Label, Survey};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::{io, mem::MaybeUninit, ptr, sync::OnceLock};

#[derive(Clone, Debug)]
pub struct Choice {
    provider: String,
    /// Its place among what the provider offers.
    index: usize,
    pub(super) reads_safely: bool,
}

pub struct Library {
    version: u32,
    getinfo: unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    freeinfo: unsafe extern "C" fn(*mut Info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fabric: unsafe extern "C" fn(*mut sys::FabricAttributes, *mut *mut Object, *mut c_void) -> c_int,
}

static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();

pub fn library() -> &'static Library {
    LIBRARY.get().and_then(|it| it.as_ref().ok()).expect("a survey has loaded it")
}

/// Unless the user has set them. Its cache of registrations would hook malloc. Over TCP its rxm layer would post 4,096
/// buffers of 16 KiB on each port, where Tresse itself posts fewer than rxm does on any other provider.
const DEFAULTS: [(&CStr, &CStr); 2] = [(c"FI_MR_CACHE_MONITOR", c"disabled"), (c"FI_OFI_RXM_MSG_RX_SIZE", c"128")];

/// Some providers' libraries take over signals as they are loaded.
fn load(path: &str) -> Result<Library, libloading::Error> {
    const SIGNALS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM];
    // SAFETY: each action is read before it is put back. The library is never unloaded, and these are its functions' types.
    // It reads its settings only from the environment, which C libraries, as MPIs are, may add to as they start.
    unsafe {
        DEFAULTS.iter().for_each(|(name, value)| _ = libc::setenv(name.as_ptr(), value.as_ptr(), 0));
        let mut actions = [MaybeUninit::zeroed(); SIGNALS.len()];
        SIGNALS
            .iter()
            .zip(&mut actions)
            .for_each(|(signal, action)| _ = libc::sigaction(*signal, ptr::null(), action.as_mut_ptr()));
        let library = libloading::Library::new(path);
        SIGNALS
            .iter()
            .zip(&actions)
            .for_each(|(signal, action)| _ = libc::sigaction(*signal, action.as_ptr(), ptr::null_mut()));
        let library = Box::leak(Box::new(library?));
        Ok(Library {
            version: library.get::<unsafe extern "C" fn() -> u32>(b"fi_version")?(),
            getinfo: *library.get(b"fi_getinfo")?,
            dupinfo: *library.get(b"fi_dupinfo")?,
            freeinfo: *library.get(b"fi_freeinfo")?,
            strerror: *library.get(b"fi_strerror")?,
            fabric: *library.get(b"fi_fabric")?,
        })
    }
}

fn text(pointer: *const c_char) -> String {
    // SAFETY: the library gives a C string, or null.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// `code` is one of the library's error numbers, with either sign.
pub fn failure(code: isize) -> io::Error {
    // SAFETY: it has a constant string for any number.
    io::Error::other(text(unsafe { (library().strerror)(code.unsigned_abs() as c_int) }))
}

/// All that a provider offers of reliable datagram endpoints with reads, in modes that Tresse keeps to.
pub struct Offers(*mut Info);

impl Offers {
    fn of(provider: &str) -> io::Result<Self> {
        let (library, provider, mut first) = (library(), CString::new(provider)?, ptr::null_mut());
        // SAFETY: the hints come zeroed from the library with all their parts, and it frees the name with them.
        let code = unsafe {
            let hints = (library.dupinfo)(ptr::null()).as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
            (hints.caps, hints.mode) = (
                sys::MSG
                    | sys::RMA
                    | sys::SEND
                    | sys::RECV
                    | sys::READ
                    | sys::REMOTE_READ
                    | sys::WRITE
                    | sys::REMOTE_WRITE,
                sys::CONTEXTS,
            );
            ((*hints.endpoint).kind, (*hints.fabric).provider) = (sys::EP_RDM, libc::strdup(provider.as_ptr()));
            let domain = &mut *hints.domain;
            (domain.threading, domain.data_progress, domain.resource_management) =
                (sys::THREAD_DOMAIN, sys::PROGRESS_MANUAL, sys::RM_ENABLED);
            domain.mr_mode = sys::MR_PLAIN | sys::MR_VIRT_ADDR | sys::MR_ENDPOINT;
            let code = (library.getinfo)(sys::VERSION, ptr::null(), ptr::null(), 0, hints, &mut first);
            (library.freeinfo)(hints);
            code
        };
        if code == 0 { Ok(Self(first)) } else { Err(failure(code as isize)) }
    }

    fn iter(&self) -> impl Iterator<Item = &Info> {
        // SAFETY: the list lasts as long as this.
        std::iter::successors(unsafe { self.0.as_ref() }, |info| unsafe { info.next.as_ref() })
    }

    /// The list, and the offer in it that was chosen.
    pub fn chosen(choice: &Choice) -> io::Result<(Self, *mut Info)> {
        let offers = Self::of(&choice.provider)?;
        let chosen = offers.iter().nth(choice.index).map(ptr::from_ref).ok_or(io::ErrorKind::NotFound)?;
        Ok((offers, chosen.cast_mut()))
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        // SAFETY: the list is this object's own.
        unsafe { (library().freeinfo)(self.0) };
    }
}

/// Before 1.18, these two free a read twice if its connection ends while the answer is coming, and the process crashes.
fn reads_safely(version: u32, layers: &str) -> bool {
    version >= (1 << 16 | 18) || !layers.split(';').any(|layer| ["tcp", "net"].contains(&layer))
}

/// Takes the first offer of each domain. Fails if there is none.
pub fn survey(path: &str, provider: &str, interfaces: &[String], survey: &mut Survey) -> Result<(), String> {
    LIBRARY
        .get_or_init(|| load(path).map_err(|cause| format!("libfabric cannot be loaded ({cause}); install it")))
        .as_ref()?;
    let offers =
        Offers::of(provider).map_err(|cause| format!("libfabric has no such provider that works here ({cause})"))?;
    let before = survey.adapters.len();
    for (index, info) in offers.iter().enumerate() {
        // SAFETY: an offer has all its parts.
        let (domain, network, layers) =
            unsafe { (text((*info.domain).name), text((*info.fabric).name), text((*info.fabric).provider)) };
        let (name, is_interface) =
            (format!("ofi:{provider}:{domain}"), std::path::Path::new("/sys/class/net").join(&domain).exists());
        let is_on_ip = sys::SOCKET_FORMATS.contains(&info.address_format) && (is_interface || network.contains('/'));
        let is_usable = !is_on_ip || (interfaces.contains(&domain) && !network.starts_with("fe80"));
        if is_usable && survey.adapters.iter().all(|known| known.label.name != name) {
            let (device, reads_safely) = (domain.trim_end_matches("-rdm"), reads_safely(library().version, &layers));
            let caveat = if reads_safely { "" } else { ", with no RDMA reads, which need libfabric 1.18" };
            survey.adapters.push(Adapter {
                label: Label { name, network: format!("{provider} {network}") },
                node: ["net", "infiniband", "cxi"].into_iter().find_map(|class| crate::node_of(class, device)),
                details: format!("provider {layers}{caveat}"),
                kind: Kind::Ofi(Choice { provider: provider.into(), index, reads_safely }),
            });
        }
    }
    if survey.adapters.len() > before {
        Ok(())
    } else {
        Err(format!("it has none of the interfaces {}", interfaces.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_old_tcp_providers_are_kept_from_reading() {
        let cases = [(1, 17, "tcp;ofi_rxm"), (1, 17, "net"), (1, 17, "verbs;ofi_rxm"), (1, 18, "tcp"), (2, 0, "tcp")];
        let verdicts = cases.map(|(major, minor, layers)| super::reads_safely(major << 16 | minor, layers));
        assert_eq!(verdicts, [false, false, true, true, true]);
    }
}
