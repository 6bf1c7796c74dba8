//! Stand-ins for the requests and messages that a call writes. Each `new` refuses what only the back can deal with, such
//! as a null pointer; the program has passed any other as the place of that handle. `finish` is given that place
//! again, since beside what the target writes it could not stay in a register.

use super::family::{Family, Word};
use super::{Route, known};
use crate::{Abi, Kind};
use std::ffi::c_int;
use std::hint::{cold_path, select_unpredictable};
use std::{marker::PhantomData, mem::MaybeUninit};
use tresse_standard::{MESSAGE_NULL, REQUEST_NULL};

impl Route {
    /// `None` for the null request.
    #[inline(always)]
    fn its_request<A: Abi, F: Family>(&self, own: A::Handle) -> Option<F::Handle> {
        self.passage.numbering.expand_dynamic(A::live_request(own)?, F::SHIFT).map(Word::from_bits)
    }

    /// For one that is not null.
    #[inline(always)]
    fn own_request<A: Abi, F: Family>(&self, its: F::Handle) -> A::Handle {
        A::new_request(self.passage.numbering.compress(its.bits(), F::SHIFT))
    }
}

/// A request that is made if and only if the call succeeds.
pub(super) struct NewRequest<A: Abi, F: Family>(MaybeUninit<F::Handle>, PhantomData<A>);

impl<A: Abi, F: Family> NewRequest<A, F> {
    #[inline(always)]
    pub fn new(_: &Route, own: *mut A::Handle) -> Option<Self> {
        (!own.is_null()).then_some(Self(MaybeUninit::uninit(), PhantomData))
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut F::Handle {
        self.0.as_mut_ptr()
    }

    #[inline(always)]
    pub unsafe fn finish(&self, route: &Route, own: *mut A::Handle, code: c_int) {
        if code != 0 {
            return cold_path();
        }
        // SAFETY: the call has succeeded, and so has written its request.
        unsafe { own.write_unaligned(route.own_request::<A, F>(self.0.assume_init())) }
    }
}

/// A request or a message that the call frees or leaves alone.
pub(super) struct Spent<A: Abi, F: Family, const IS_MESSAGE: bool>(F::Handle, PhantomData<A>);

pub(super) type Awaited<A, F> = Spent<A, F, false>;
pub(super) type Matched<A, F> = Spent<A, F, true>;

impl<A: Abi, F: Family, const IS_MESSAGE: bool> Spent<A, F, IS_MESSAGE> {
    #[inline(always)]
    pub unsafe fn new(route: &Route, own: *mut A::Handle) -> Option<Self> {
        // SAFETY: as the module says.
        let given = (!own.is_null()).then(|| unsafe { own.read_unaligned() })?;
        let its = match IS_MESSAGE {
            true => Word::from_bits(known::<A>(Kind::Message, given)?.target()),
            false => route.its_request::<A, F>(given)?,
        };
        Some(Self(its, PhantomData))
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut F::Handle {
        &mut self.0
    }

    #[inline(always)]
    pub unsafe fn finish(&self, route: &Route, own: *mut A::Handle, code: c_int) {
        let (its_null, null) = match IS_MESSAGE {
            true => (route.null_message, A::handle_out(Kind::Message, MESSAGE_NULL)),
            false => (route.null_request, A::handle_out(Kind::Request, REQUEST_NULL)),
        };
        // SAFETY: as the module says.
        unsafe {
            if IS_MESSAGE {
                if code == 0 {
                    return own.write_unaligned(null);
                }
                cold_path();
            }
            let is_freed = self.0 == Word::from_bits(its_null);
            own.write_unaligned(select_unpredictable(is_freed, null, own.read_unaligned()));
        }
    }
}

/// Beyond this many requests at once, the way through the back costs each of them little.
const MOST_STARTED: usize = 64;

/// Persistent requests that are started. Open MPI replaces that of a buffered send whose last message has not yet left.
pub(super) struct Restarted<'a, A: Abi, F: Family> {
    its: &'a mut [MaybeUninit<F::Handle>],
    given: &'a [MaybeUninit<F::Handle>],
    abi: PhantomData<A>,
}

impl<'a, A: Abi, F: Family> Restarted<'a, A, F> {
    #[inline(always)]
    pub fn room() -> [[MaybeUninit<F::Handle>; MOST_STARTED]; 2] {
        [[MaybeUninit::uninit(); MOST_STARTED]; 2]
    }

    #[inline(always)]
    pub unsafe fn new(
        route: &Route,
        own: *mut A::Handle,
        len: c_int,
        [its, given]: &'a mut [[MaybeUninit<F::Handle>; MOST_STARTED]; 2],
    ) -> Option<Self> {
        let len = Some(len as usize).filter(|len| (1..=MOST_STARTED).contains(len) && !own.is_null())?;
        for index in 0..len {
            // SAFETY: the program passes that many requests.
            let request = route.its_request::<A, F>(unsafe { own.add(index).read_unaligned() })?;
            (its[index], given[index]) = (MaybeUninit::new(request), MaybeUninit::new(request));
        }
        Some(Self { its: &mut its[..len], given: &given[..len], abi: PhantomData })
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut F::Handle {
        self.its.as_mut_ptr().cast()
    }

    #[inline(always)]
    pub unsafe fn finish(&self, route: &Route, own: *mut A::Handle, _code: c_int) {
        for (index, (its, given)) in self.its.iter().zip(self.given).enumerate() {
            // SAFETY: `new` has filled both, and read the program's request.
            unsafe {
                if its.assume_init() != given.assume_init() {
                    cold_path();
                    own.add(index).write_unaligned(route.own_request::<A, F>(its.assume_init()));
                }
            }
        }
    }
}
