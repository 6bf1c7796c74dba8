//! Keeps the network's arithmetic from the program's floating-point state.
//!
//! Programs trap on exceptions, as OpenFOAM does, or report their flags, as Fortran's `STOP` does. The scheduler's estimates
//! must raise neither, and even code that never meets an odd number may be compiled to compute on one and drop the result.

/// Until it is dropped, no exception traps. Then the flags are put back as they were.
pub(crate) struct FloatsAside(register::State);

impl FloatsAside {
    #[inline(always)]
    pub fn new() -> Self {
        let state = register::read();
        if register::without_traps(state) != state {
            register::write(register::without_traps(state));
        }
        Self(state)
    }
}

impl Drop for FloatsAside {
    #[inline(always)]
    fn drop(&mut self) {
        if register::read() != self.0 {
            register::write(self.0);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR.
    pub type State = u32;

    pub fn without_traps(state: State) -> State {
        state | 0x1f80
    }

    #[inline(always)]
    pub fn read() -> State {
        let mut state = 0;
        // SAFETY: it writes only the local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack)) };
        state
    }

    #[inline(always)]
    pub fn write(state: State) {
        // SAFETY: it is the state that the thread had, at most with traps masked.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const state, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR and FPSR.
    pub type State = (u64, u64);

    pub fn without_traps((control, flags): State) -> State {
        (control & !0x9f00, flags)
    }

    #[inline(always)]
    pub fn read() -> State {
        let (control, flags);
        // SAFETY: it only reads the two.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) flags, options(nostack)) };
        (control, flags)
    }

    #[inline(always)]
    pub fn write((control, flags): State) {
        // SAFETY: it is the state that the thread had, at most with traps masked.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) control, in(reg) flags, options(nostack)) };
    }
}
