//! Finds where in a program a call into Tresse was made. Read [`unwind`], and then [`Shortcuts`], which gives the same
//! answer in nanoseconds. Turning an address into a source line is the command's job.

mod modules;

pub use modules::{locate, own_notes};

use std::ffi::{c_int, c_void};
use std::ops::Range;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

const DEEPEST: usize = 48;

#[derive(Clone, Copy)]
struct Frame {
    /// Where its callee returns to.
    address: usize,
    /// Its stack pointer during that call.
    stack: usize,
}

/// The frames of this thread, from the innermost to the first that is not in `own`.
#[inline(never)]
fn frames(own: &[Range<usize>]) -> Vec<Frame> {
    type Walk<'a> = (&'a [Range<usize>], Vec<Frame>);
    extern "C" fn visit(frame: *mut c_void, state: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives a valid frame, and the state is the walk below.
        let ((own, frames), address, stack) =
            unsafe { (&mut *state.cast::<Walk>(), _Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
        frames.push(Frame { address, stack });
        c_int::from(frames.len() == DEEPEST || !is_in(own, address))
    }
    let mut walk: Walk = (own, Vec::new());
    // SAFETY: the walk outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.1
}

#[inline]
fn is_in(code: &[Range<usize>], address: usize) -> bool {
    code.iter().any(|range| range.contains(&address))
}

/// The address at which the program's innermost call into Tresse's libraries returns. `None` if Tresse is linked into
/// the program itself.
pub fn unwind() -> Option<usize> {
    let own = modules::own_code();
    match frames(&own)[..] {
        [_, .., last] => Some(last.address).filter(|address| !is_in(&own, *address)),
        _ => None,
    }
}

/// Remembers, for each return address within Tresse, how far up the stack the next one lies.
pub struct Shortcuts {
    own: Vec<Range<usize>>,
    /// From the anchor to the first return address.
    first: usize,
    steps: Box<[Step; 1024]>,
    /// For each hint, the steps of its last walk. Following those, no load has to wait for the one before.
    trails: Box<[[Step; 8]; 64]>,
}

/// A return address, and how far up the next one lies, or `OUTSIDE` if it is the program's.
type Step = (usize, usize);
const OUTSIDE: usize = usize::MAX;

impl Default for Shortcuts {
    fn default() -> Self {
        Self { own: modules::own_code(), first: 0, steps: Box::new([(0, 0); _]), trails: Box::new([[(0, 0); _]; _]) }
    }
}

impl Shortcuts {
    #[inline]
    fn place(address: usize) -> usize {
        address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - 10)
    }

    /// As [`unwind`], with 0 for none. It is quickest if calls with the same `hint` tend to come the same way.
    #[inline(never)]
    pub fn caller(&mut self, hint: usize) -> usize {
        let anchor = 0_usize;
        let anchor = std::hint::black_box(&raw const anchor).expose_provenance();
        let (mut slot, mut step, mut depth) = (anchor, self.first, 0);
        let trail = &mut self.trails[hint % 64];
        while step > 0 {
            slot += step;
            // SAFETY: the same chain of callers has been seen to keep a return address at this place of the stack.
            let address = unsafe { std::ptr::with_exposed_provenance::<usize>(slot).read_volatile() };
            let expected = &mut trail[depth % 8];
            if expected.0 != address {
                std::hint::cold_path();
                *expected = match self.steps[Self::place(address)] {
                    known if known.0 == address => known,
                    _ if is_in(&self.own, address) => break,
                    _ => (address, OUTSIDE),
                };
            }
            if expected.1 == OUTSIDE {
                return address;
            }
            (step, depth) = (expected.1, depth + 1);
        }
        // It must not become a jump, which would take the anchor's frame away.
        std::hint::black_box(self.learn(anchor))
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, anchor: usize) -> usize {
        let frames = frames(&self.own);
        let (mut last_slot, mut last_address) = (anchor, None);
        for frame in frames.iter().filter(|frame| frame.stack > anchor) {
            // A return address lies in its callee's frame: at the very top on x86-64, and somewhere on others.
            let mut slots = (last_slot + 8..frame.stack).step_by(8).rev();
            // SAFETY: all of this is between two frames of this thread's stack.
            let holds = |slot: &usize| unsafe { std::ptr::with_exposed_provenance::<usize>(*slot).read_volatile() } == frame.address;
            let Some(slot) = slots.find(holds) else { break };
            match last_address.replace(frame.address) {
                Some(address) => self.steps[Self::place(address)] = (address, slot - last_slot),
                None => self.first = slot - last_slot,
            }
            last_slot = slot;
        }
        frames.last().map(|frame| frame.address).filter(|address| !is_in(&self.own, *address)).unwrap_or(0)
    }
}
