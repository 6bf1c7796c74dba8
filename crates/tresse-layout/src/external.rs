//! `external32`, the standard's portable representation: big-endian, with fixed sizes.

use crate::wide_float::{LongDouble, Quad};
use crate::{Buffer, Datatype, Primitive};
use std::convert::Infallible;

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

fn is_only_reversed(element: Primitive) -> bool {
    external_part(element) == element.part_size() && !is_long_double(element)
}

impl Datatype {
    /// The size of one copy in `external32`.
    pub fn external_size(&self) -> usize {
        let weight = |element: Primitive| element.size() / element.part_size() * external_part(element);
        self.signature.weigh(self.size(), &weight).expect("a copy is whole elements")
    }

    /// Converts whole copies of this type. `external` is as long as they are there.
    pub fn to_external(&self, native: &Buffer, external: &Buffer) {
        self.convert(native, external, native.len(), |element, bytes, from, to| {
            let (part, stored) = (element.part_size(), external_part(element));
            let (from, to) = next_of(from, bytes, to, bytes / part * stored);
            if is_only_reversed(element) {
                return reverse_each(part, from, to);
            }
            for (number, to) in from.chunks(part).zip(to.chunks_mut(stored)) {
                let quad: Option<Quad> = is_long_double(element).then(|| LongDouble::from_bytes(number).convert());
                to.copy_from_slice(quad.as_ref().map_or(&number[..stored], |quad| &quad.0));
                to.reverse();
            }
        })
    }

    /// Converts them back.
    pub fn from_external(&self, external: &Buffer, native: &Buffer) {
        self.convert(external, native, native.len(), |element, bytes, from, to| {
            let (part, stored) = (element.part_size(), external_part(element));
            let (from, to) = next_of(from, bytes / part * stored, to, bytes);
            if is_only_reversed(element) {
                return reverse_each(part, from, to);
            }
            for (number, to) in from.chunks(stored).zip(to.chunks_mut(part)) {
                to.fill(if element == Primitive::Long && number[0] >= 0x80 { 0xff } else { 0 });
                to[..stored].copy_from_slice(number);
                to[..stored].reverse();
                if is_long_double(element) {
                    let value: LongDouble = Quad::from_bytes(to).convert();
                    to.copy_from_slice(&value.0);
                }
            }
        })
    }

    /// Shows `stretch` each stretch of like elements, its bytes in memory, and what is left of both buffers.
    fn convert(
        &self,
        from: &Buffer,
        to: &Buffer,
        native_len: usize,
        stretch: impl Fn(Primitive, usize, &mut &[u8], &mut &mut [u8]),
    ) {
        let Ok(_) = to.fill_with(|mut rest| {
            from.with_bytes(|mut from| {
                self.signature
                    .stretches(native_len, &mut |element, bytes| stretch(element, bytes, &mut from, &mut rest))
            });
            Ok::<_, Infallible>(to.len())
        });
    }
}

fn next_of<'a, 'b>(
    from: &mut &'a [u8],
    read: usize,
    to: &mut &'b mut [u8],
    written: usize,
) -> (&'a [u8], &'b mut [u8]) {
    from.split_off(..read).zip(to.split_off_mut(..written)).expect("both hold whole copies")
}

fn reverse_each(size: usize, from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn each<const SIZE: usize>(from: &[u8], to: &mut [u8], reversed: impl Fn([u8; SIZE]) -> [u8; SIZE]) {
        from.as_chunks().0.iter().zip(to.as_chunks_mut().0).for_each(|(from, to)| *to = reversed(*from));
    }
    match size {
        1 => to.copy_from_slice(from),
        2 => each(from, to, |bytes| u16::from_le_bytes(bytes).to_be_bytes()),
        4 => each(from, to, |bytes| u32::from_le_bytes(bytes).to_be_bytes()),
        8 => each(from, to, |bytes| u64::from_le_bytes(bytes).to_be_bytes()),
        _ => each(from, to, |bytes| u128::from_le_bytes(bytes).to_be_bytes()),
    }
}
