//! `external32`, the standard's portable representation: big-endian, with fixed sizes.

use crate::wide_float::{LongDouble, Quad};
use crate::{Datatype, Primitive};

/// The size of one number of `element` in `external32`.
fn external_part(element: Primitive) -> usize {
    match element {
        Primitive::Long | Primitive::UnsignedLong => 4,
        Primitive::WideCharacter => 2,
        _ => element.part_size(),
    }
}

fn is_long_double(element: Primitive) -> bool {
    matches!(element, Primitive::LongDouble | Primitive::LongDoubleComplex)
}

impl Datatype {
    /// The size of one copy in `external32`.
    pub fn external_size(&self) -> usize {
        let weight = |element: Primitive| element.size() / element.part_size() * external_part(element);
        self.signature.weigh(self.size(), &weight).expect("a copy is whole elements")
    }

    /// Converts the packed stream of whole copies of this type.
    pub fn to_external(&self, mut native: &[u8]) -> Vec<u8> {
        let mut external = Vec::with_capacity(native.len());
        self.signature.stretches(native.len(), &mut |element, bytes| {
            for number in native.split_off(..bytes).unwrap_or_default().chunks(element.part_size()) {
                if is_long_double(element) {
                    let quad: Quad = LongDouble::from_bytes(number).convert();
                    external.extend(quad.0.iter().rev());
                } else {
                    external.extend(number[..external_part(element)].iter().rev());
                }
            }
        });
        external
    }

    /// Converts `count` copies back to their packed stream.
    pub fn from_external(&self, mut external: &[u8], count: usize) -> Vec<u8> {
        let mut native = Vec::with_capacity(count * self.size());
        self.signature.stretches(count * self.size(), &mut |element, bytes| {
            let stretch = external.split_off(..bytes / element.part_size() * external_part(element));
            for number in stretch.unwrap_or_default().chunks(external_part(element)) {
                let start = native.len();
                native.extend(number.iter().rev());
                let negative = element == Primitive::Long && number[0] >= 0x80;
                native.resize(start + element.part_size(), if negative { 0xff } else { 0 });
                if is_long_double(element) {
                    let value: LongDouble = Quad::from_bytes(&native[start..]).convert();
                    native[start..].copy_from_slice(&value.0);
                }
            }
        });
        native
    }
}
