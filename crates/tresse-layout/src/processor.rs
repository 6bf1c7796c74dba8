//! What the processor is good at, and hints to its caches.

use std::sync::LazyLock;

/// The kinds whose quickest ways of moving bytes between cores differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    /// AMD's up to Zen 3.
    EarlyZen,
    /// It ignores a prefetch for writing of a line that it shares with another core.
    Zen4,
    /// AMD's from Zen 5 on. Its string copy overwrites a line without first fetching it from another core.
    LateZen,
    Other,
}

impl Processor {
    #[inline]
    pub fn here() -> Self {
        static HERE: LazyLock<Processor> = LazyLock::new(Processor::identify);
        *HERE
    }

    #[inline]
    pub fn is_before_zen_5(self) -> bool {
        matches!(self, Self::EarlyZen | Self::Zen4)
    }

    fn identify() -> Self {
        #[cfg(target_arch = "x86_64")]
        if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth" {
            let signature = std::arch::x86_64::__cpuid(1).eax;
            let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
            let model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
            return match (family, model) {
                (0x1a.., _) => Self::LateZen,
                (0x19, 0x10..=0x1f | 0x60..=0xaf) => Self::Zen4,
                _ => Self::EarlyZen,
            };
        }
        Self::Other
    }
}

/// Whether the kernel would take many times its usual time to copy between these addresses, or places in a file. It uses the
/// string copy, which on Zen 3 and 4 is 20 times slower if the target is just ahead of the source in its page.
#[inline]
pub fn stalls_kernel_copy(from: usize, to: usize) -> bool {
    (1..32).contains(&(to.wrapping_sub(from) % 4096)) && Processor::here().is_before_zen_5()
}

#[inline(always)]
pub fn prefetch_for_writing(address: usize) {
    // SAFETY: a prefetch changes nothing, and a processor that lacks this one takes it as no operation.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch_for_reading(address: usize) {
    // SAFETY: a prefetch changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}
