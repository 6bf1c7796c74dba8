//! Memory seen as a packed stream of bytes. This is the safe face of every pointer that a program hands over.

use crate::copy::{copy, copy_past_caches};
use crate::memory::Memory;
use crate::mover::Mover;
use crate::{Datatype, Kernel, Processor, prefetch_for_reading, shared::Shared};
use std::rc::Rc;

/// No memory could be had for this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub usize);

/// A view of memory. Clones and slices share it; no reference into it outlives a call.
#[derive(Clone)]
pub struct Buffer {
    address: *mut u8,
    len: usize,
    /// `None` for a program's contiguous memory, so that the commonest buffer is two words to copy and free to drop.
    backing: Option<Shared<Backing>>,
}

struct Backing {
    /// `None` if the stream is simply the bytes at the address. Otherwise also where in the stream this view starts.
    form: Option<(Form, usize)>,
    owner: Owner,
}

/// What keeps the memory of a view.
enum Owner {
    Program,
    Itself(#[expect(dead_code, reason = "it is only freed")] Memory),
    Other(Shared<Backing>),
}

#[derive(Clone)]
enum Form {
    Scattered(Rc<Datatype>),
    Combining(Rc<Combination>),
}

struct Combination {
    kernel: Kernel,
    operand: Buffer,
    is_operand_first: bool,
}

const LINE: usize = 64;
const SHORT_BOUNCE: usize = 512;
const LONG_BOUNCE: usize = 8 << 10;
/// Up to this length, Zen 5 unpacks another core's frames soonest if it asks for all their lines at once.
const LONGEST_FETCHED: usize = 64 << 10;

impl Buffer {
    pub const EMPTY: Self = Self { address: std::ptr::dangling_mut(), len: 0, backing: None };

    /// # Safety
    /// `len` bytes at `address` must stay valid, for whatever is done with the buffer, while it or a clone lives.
    #[inline(always)]
    pub unsafe fn contiguous(address: *mut u8, len: usize) -> Self {
        Self { address, len, backing: None }
    }

    /// # Safety
    /// As for [`Buffer::contiguous`], for `count` copies of `datatype` at `address`. Their size must not overflow.
    #[inline(always)]
    pub unsafe fn typed(address: *mut u8, count: usize, datatype: &Rc<Datatype>) -> Self {
        let len = count * datatype.size();
        match datatype.contiguous_offset(count) {
            Some(offset) => Self { address: address.wrapping_offset(offset), len, backing: None },
            None => {
                let backing = Backing { form: Some((Form::Scattered(datatype.clone()), 0)), owner: Owner::Program };
                Self { address, len, backing: Some(Shared::new(backing)) }
            }
        }
    }

    /// Contiguous memory of its own, which holds nothing of meaning until it is written.
    pub fn scratch(len: usize) -> Result<Self, OutOfMemory> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        // Aligned here, since the C library keeps no aligned blocks at hand and takes several times as long for one.
        let mut memory = Memory::new(len.saturating_add(LINE - 1)).ok_or(OutOfMemory(len))?;
        let address = memory.start().map_addr(|start| start.next_multiple_of(LINE));
        Ok(Self { address, len, backing: Some(Shared::new(Backing { form: None, owner: Owner::Itself(memory) })) })
    }

    /// Memory of its own, laid out as `count` copies of `datatype`, and the address that those start from.
    pub fn typed_scratch(count: usize, datatype: &Rc<Datatype>) -> Result<(Self, *mut u8), OutOfMemory> {
        let too_large = |_| OutOfMemory(usize::MAX);
        let (len, (lowest, span)) =
            (datatype.bytes(count).map_err(too_large)?, datatype.footprint(count).map_err(too_large)?);
        // Programs assign whole structs, padding included, so a margin of one extent is left at each end.
        let margin = datatype.extent().unsigned_abs().next_multiple_of(16);
        let misalignment = lowest.rem_euclid(16) as usize;
        let room = Self::scratch(span.saturating_add(margin.saturating_mul(2)).saturating_add(misalignment))?;
        let address = room.address.wrapping_add(margin + misalignment).wrapping_offset(lowest.wrapping_neg());
        let form = (len > 0).then(|| (Form::Scattered(datatype.clone()), 0));
        Ok((
            Self { address, len, backing: Some(Shared::new(Backing { form, owner: room.owner_for_a_view() })) },
            address,
        ))
    }

    /// A view through which a write stores what `kernel` makes of the bytes and of `operand` at the same offset. Each write
    /// must be of whole elements. Both buffers are contiguous and equally long, and may be the same.
    pub fn combining(&self, kernel: Kernel, operand: &Self, is_operand_first: bool) -> Self {
        assert!(self.address().and(operand.address()).is_some() && self.len == operand.len, "operands are packed");
        let combination = Combination { kernel, operand: operand.clone(), is_operand_first };
        self.with_form(Form::Combining(Rc::new(combination)), 0, self.len)
    }

    fn with_form(&self, form: Form, start: usize, len: usize) -> Self {
        let backing = Backing { form: Some((form, start)), owner: self.owner_for_a_view() };
        Self { address: self.address, len, backing: Some(Shared::new(backing)) }
    }

    fn owner_for_a_view(&self) -> Owner {
        self.backing.as_ref().map_or(Owner::Program, |backing| match &backing.owner {
            Owner::Program => Owner::Program,
            Owner::Itself(_) => Owner::Other(backing.clone()),
            Owner::Other(owner) => Owner::Other(owner.clone()),
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        Self::scratch(bytes.len()).inspect(|buffer| buffer.write(0, bytes))
    }

    /// Makes the buffer empty, and lets go of what it holds.
    #[inline(always)]
    pub fn let_go(&mut self) {
        self.len = 0;
        if self.backing.is_some() {
            std::hint::cold_path();
            self.backing = None;
        }
    }

    /// A contiguous copy of the data.
    pub fn packed(&self) -> Result<Self, OutOfMemory> {
        Self::scratch(self.len).inspect(|copy| copy.copy_from(self))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.read(0, &mut bytes);
        bytes
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the data starts, if it is one run.
    #[inline(always)]
    pub fn address(&self) -> Option<*mut u8> {
        self.form().is_none().then_some(self.address)
    }

    #[inline(always)]
    fn form(&self) -> Option<&(Form, usize)> {
        self.backing.as_ref()?.form.as_ref()
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "a copy passes the end of its buffer");
    }

    /// `len` bytes of the stream, from `offset` on.
    #[inline(always)]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match self.form() {
            Some(_) if len == self.len => self.clone(),
            None => Self { address: self.address.wrapping_add(offset), len, backing: self.backing.clone() },
            Some((form, start)) => self.with_form(form.clone(), start + offset, len),
        }
    }

    /// As `slice`, cut short where the stream ends.
    #[inline]
    pub fn part(&self, offset: usize, most: usize) -> Self {
        self.slice(offset.min(self.len), most.min(self.len.saturating_sub(offset)))
    }

    /// Shows `look` the packed stream, in place if it is one run. `look` must not write to this buffer.
    pub fn with_bytes<T>(&self, look: impl FnOnce(&[u8]) -> T) -> T {
        match self.address().filter(|_| self.len > 0) {
            // SAFETY: the buffer is valid for its length, and nothing changes it meanwhile.
            Some(address) => look(unsafe { std::slice::from_raw_parts(address, self.len) }),
            None if self.is_empty() => look(&[]),
            None => self.packed().expect("there is memory for a copy").with_bytes(look),
        }
    }

    /// Has `fill` write the start of the stream, in place if it is one run, and say how much that was. `fill` must
    /// neither read what it is given nor use this buffer.
    pub fn fill_with<E>(&self, fill: impl FnOnce(&mut [u8]) -> Result<usize, E>) -> Result<usize, E> {
        if let Some(address) = self.address().filter(|_| self.len > 0) {
            // SAFETY: the buffer is valid for its length, and nothing else touches it meanwhile.
            return fill(unsafe { std::slice::from_raw_parts_mut(address, self.len) });
        }
        if self.is_empty() {
            return fill(&mut []);
        }
        let copy = Self::scratch(self.len).expect("there is memory for a copy");
        copy.fill_with(fill).inspect(|len| self.copy_from(&copy.slice(0, *len)))
    }

    /// Packs the stream from `offset` on into `bytes`.
    #[inline(always)]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: the slice is valid for writes.
        unsafe { self.transfer::<true>(offset, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Unpacks `bytes` into the stream from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the slice is valid for reads, and is only read.
        unsafe { self.transfer::<false>(offset, bytes.as_ptr().cast_mut(), bytes.len()) }
    }

    /// As `write`, for a piece of a message so long that the caches could not keep it.
    pub fn write_past_caches(&self, offset: usize, bytes: &[u8]) {
        self.check(offset, bytes.len());
        let Some(address) = self.address().filter(|_| !bytes.is_empty()) else { return self.write(offset, bytes) };
        // SAFETY: the buffer is one run that holds the range, and no other reference into it lives.
        copy_past_caches(bytes, unsafe { std::slice::from_raw_parts_mut(address.add(offset), bytes.len()) })
    }

    /// What writes up to `len` bytes at the start, if this is a program's contiguous memory and they fit.
    #[inline(always)]
    pub fn plain_writer(&self, len: usize) -> Option<impl FnOnce(&[u8])> {
        (self.backing.is_none() && len <= self.len).then_some(
            // SAFETY: this buffer is one run of at least that length.
            #[inline(always)]
            move |bytes: &[u8]| unsafe { copy(bytes.as_ptr(), self.address, bytes.len().min(len)) },
        )
    }

    /// Copies all of `source` to the start of this buffer.
    pub fn copy_from(&self, source: &Self) {
        match (source.address(), self.address()) {
            (Some(from), Some(to)) if from == to => self.check(0, source.len),
            // SAFETY: `source` is valid for its length.
            (Some(from), _) => unsafe { self.transfer::<false>(0, from, source.len) },
            (None, Some(to)) => {
                self.check(0, source.len);
                // SAFETY: this buffer is valid for that length, as just checked.
                unsafe { source.transfer::<true>(0, to, source.len) }
            }
            // Clearing the longer space would take most of the time.
            (None, None) if source.len <= SHORT_BOUNCE => self.copy_by_way_of::<SHORT_BOUNCE>(source),
            (None, None) => self.copy_by_way_of::<LONG_BOUNCE>(source),
        }
    }

    #[inline(never)]
    fn copy_by_way_of<const LEN: usize>(&self, source: &Self) {
        let mut bounce = [0; LEN];
        for offset in (0..source.len).step_by(LEN) {
            let piece = &mut bounce[..LEN.min(source.len - offset)];
            source.read(offset, piece);
            self.write(offset, piece);
        }
    }

    /// # Safety
    /// `stream` must be valid for `len` bytes.
    #[inline(always)]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, stream: *mut u8, len: usize) {
        self.check(offset, len);
        let memory = self.address.wrapping_add(offset);
        // SAFETY: the range is inside this buffer, which its constructor vouches for.
        unsafe {
            match self.form() {
                None if PACK => copy(memory, stream, len),
                None => copy(stream, memory, len),
                Some((form, start)) => self.transfer_through::<PACK>(form, start + offset, stream, len),
            }
        }
    }

    /// # Safety
    /// The range must be inside the stream of this buffer's `form`, and `stream` valid for `len` bytes.
    #[inline(never)]
    unsafe fn transfer_through<const PACK: bool>(&self, form: &Form, from: usize, stream: *mut u8, len: usize) {
        let address = self.address;
        // SAFETY: the caller's promise. An operand is as long as its buffer.
        unsafe {
            match form {
                _ if len == 0 => {}
                Form::Scattered(datatype) => {
                    if !PACK && self.len <= LONGEST_FETCHED && Processor::here() == Processor::LateZen {
                        (0..len).step_by(LINE).for_each(|at| prefetch_for_reading(stream.addr() + at));
                    }
                    let mut mover = Mover::<PACK>::new(address, stream);
                    datatype.shape.walk_repeats(0, datatype.extent(), from, from + len, &mut mover)
                }
                Form::Combining(_) if PACK => copy(address.add(from), stream, len),
                Form::Combining(combination) => {
                    let Combination { kernel, operand, is_operand_first } = &**combination;
                    let [out, own, given] =
                        [address.add(from), operand.address.add(from), stream].map(|at| Buffer::contiguous(at, len));
                    let (left, right) = if *is_operand_first { (&own, &given) } else { (&given, &own) };
                    kernel.combine(&out, left, right)
                }
            }
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::EMPTY
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Operator, Primitive};

    fn floats(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_ne_bytes()).collect()
    }

    /// Of two zeros the minimum is the second, which shows the order.
    #[test]
    fn a_combining_view_reduces_each_piece_at_its_offset_and_in_order() {
        let minimum = Kernel::for_element(Operator::Minimum, Primitive::Float(4)).unwrap();
        for (is_operand_first, zero) in [(true, -0.0), (false, 0.0)] {
            let own = Buffer::from_bytes(&floats(&[1.0, 9.0, 0.0, 7.0])).unwrap();
            for out in [Buffer::scratch(16).unwrap(), own.clone()] {
                let view = out.combining(minimum, &own, is_operand_first);
                view.slice(4, 12).write(4, &floats(&[-0.0, 2.0]));
                view.write(0, &floats(&[5.0, 3.0]));
                assert_eq!([out.to_vec(), view.to_vec()], [(); 2].map(|()| floats(&[1.0, 3.0, zero, 2.0])));
                assert!(view.address().is_none());
            }
        }
    }
}
