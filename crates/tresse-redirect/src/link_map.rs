//! A loaded object, as the loader describes it.

/// The start of the loader's `struct link_map`, to which an object's cookie points unless an auditor changes it.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    path: *const u8,
    dynamic: *const [usize; 2],
    pub next: Option<&'static LinkMap>,
    pub previous: Option<&'static LinkMap>,
}

impl LinkMap {
    /// A terminator follows it.
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader keeps it as a C string.
        unsafe { bytes(self.path) }
    }

    /// The tag and the value of each entry of its dynamic section.
    pub fn entries(&self) -> impl Iterator<Item = [usize; 2]> {
        // SAFETY: the section is mapped, and ends with a tag of zero.
        (0..)
            .map_while(|index| unsafe { self.dynamic.as_ref().map(|_| *self.dynamic.add(index)) })
            .take_while(|[tag, _]| *tag != 0)
    }

    pub fn value(&self, wanted: usize) -> usize {
        self.entries().find(|[tag, _]| *tag == wanted).map_or(0, |[_, value]| value)
    }

    /// The loader has made such values absolute, unless the section is read-only.
    pub fn address(&self, tag: usize) -> usize {
        let value = self.value(tag);
        if value < self.base { self.base + value } else { value }
    }
}

/// # Safety
/// `text` must be a C string that outlives the result.
pub unsafe fn bytes<'a>(text: *const u8) -> &'a [u8] {
    // SAFETY: nothing past the terminator is read.
    unsafe {
        core::slice::from_raw_parts(text, (0..).take_while(|index| text.add(*index).read_volatile() != 0).count())
    }
}
