//! The basic elements that datatypes are made of.

/// A basic element. The number is its size in bytes; for a complex number, the size of each part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Primitive {
    Signed(u8),
    Unsigned(u8),
    /// An IEEE 754 number.
    Float(u8),
    Complex(u8),
    Logical(u8),
    /// C's `long` and `unsigned long`, which `external32` stores in four bytes.
    Long,
    UnsignedLong,
    /// C's `wchar_t`, which `external32` stores in two bytes.
    WideCharacter,
    LongDouble,
    LongDoubleComplex,
}

impl Primitive {
    pub const fn size(self) -> usize {
        match self {
            Self::Signed(size) | Self::Unsigned(size) | Self::Float(size) | Self::Logical(size) => size as usize,
            Self::Complex(part) => 2 * part as usize,
            Self::WideCharacter => 4,
            Self::Long | Self::UnsignedLong => 8,
            Self::LongDouble => 16,
            Self::LongDoubleComplex => 32,
        }
    }

    /// The size of one number in the element, which is also its alignment.
    pub(crate) const fn part_size(self) -> usize {
        match self {
            Self::Complex(_) | Self::LongDoubleComplex => self.size() / 2,
            _ => self.size(),
        }
    }
}
