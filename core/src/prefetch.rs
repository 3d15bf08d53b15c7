//! Asking for a cache line before it is needed. Any address will do, since a hint cannot fault.

#[inline(always)]
pub fn for_reading(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it has no effect that a program can see.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn for_writing(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: likewise, and a processor that lacks it does nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
