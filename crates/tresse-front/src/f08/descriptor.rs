//! How gfortran and Intel Fortran describe an array. Both call the same symbols, so each descriptor must show whose it is.

use super::Word;

/// The start of either. The fields have gfortran's names.
#[repr(C)]
pub struct Descriptor {
    pub address: Word,
    /// In Intel's, the length of an element.
    offset: usize,
    element_len: usize,
    /// Intel has flags here, of which the first says that the array exists.
    version: u32,
    /// The rank is the first byte. Intel has zeros, and gfortran a type.
    rank_and_type: u32,
    /// In Intel's, the rank.
    span: isize,
}

impl Descriptor {
    #[inline(always)]
    pub unsafe fn is_intels(this: *const Self) -> bool {
        // SAFETY: both kinds are that long.
        unsafe { (*this).rank_and_type == 0 && (*this).version != 0 }
    }

    #[inline(always)]
    pub unsafe fn element_len(this: *const Self) -> usize {
        // SAFETY: the compiler has passed it.
        unsafe { if Self::is_intels(this) { (*this).offset } else { (*this).element_len } }
    }

    /// The stride in bytes, and the length, of each dimension.
    #[inline(always)]
    pub unsafe fn dimensions(this: *const Self) -> impl Iterator<Item = (isize, isize)> + Clone {
        // SAFETY: the compiler has laid out three words for each dimension, Intel's after one more word.
        let (is_intels, span, dimensions) = unsafe {
            let (is_intels, span) = (Self::is_intels(this), (*this).span);
            let (gap, rank) = if is_intels { (1, span as usize) } else { (0, (*this).rank_and_type as u8 as usize) };
            let first = this.add(1).cast::<isize>().add(gap).cast::<[isize; 3]>();
            (is_intels, span, std::slice::from_raw_parts(first, rank))
        };
        dimensions.iter().map(move |words| match *words {
            [len, stride, _] if is_intels => (stride, len),
            [stride, lower, upper] => (stride * span, upper - lower + 1),
        })
    }

    #[inline(always)]
    pub unsafe fn is_contiguous(this: *const Self) -> bool {
        // SAFETY: the caller's promise.
        let (dimensions, mut expected) = unsafe { (Self::dimensions(this), Self::element_len(this) as isize) };
        // An array of assumed size ends with a negative length.
        dimensions.clone().any(|(_, len)| len == 0)
            || dimensions
                .clone()
                .all(|(stride, len)| std::mem::replace(&mut expected, stride * len) == stride || len == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(words: &[isize]) -> (usize, Vec<(isize, isize)>, bool) {
        let this = words.as_ptr().cast();
        // SAFETY: each is as a compiler has made it.
        unsafe {
            (Descriptor::element_len(this), Descriptor::dimensions(this).collect(), Descriptor::is_contiguous(this))
        }
    }

    /// Each is of `real(8) :: a(10, 20)`.
    #[test]
    fn both_compilers_describe_the_same_arrays() {
        let section = (8, vec![(16, 4), (80, 3)], false);
        assert_eq!(read(&[4096, 8, 0, 1, 2, 0, 4, 16, 1, 3, 80, 1]), section);
        assert_eq!(read(&[4096, -12, 8, 0x302 << 32, 8, 2, 1, 4, 10, 1, 3]), section);
        assert_eq!(read(&[4096, 8, 0, 1, 2, 0, 10, 8, 1, -1, 80, 1]), (8, vec![(8, 10), (80, -1)], true));
        assert_eq!(read(&[4096, 8, 0, 1, 0, 0]), (8, vec![], true));
        assert_eq!(read(&[4096, 0, 8, 0x300 << 32, 8]), (8, vec![], true));
    }
}
