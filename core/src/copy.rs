//! Copies the payloads of messages.

use std::ops::Range;
use std::ptr;

use crate::prefetch;

/// The longest message that is expected to stay in the cache, which is about one core's share of a
/// server's last-level cache. A longer one would be evicted before the program read it.
pub const MAX_CACHED_LEN: usize = 4 << 20;

/// Does what [`ptr::copy`] does, but copies up to 32 bytes inline, since most messages are that
/// short.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller guarantees the ranges. In each branch, `len` is from one to two times the
    // size of the word type.
    unsafe {
        if (8..=16).contains(&len) {
            copy_ends::<u64>(from, to, len);
        } else if len > 32 {
            copy_long::<false>(from, to, len);
        } else if len > 16 {
            copy_ends::<u128>(from, to, len);
        } else if len >= 4 {
            copy_ends::<u32>(from, to, len);
        } else if len >= 2 {
            copy_ends::<u16>(from, to, len);
        } else if len == 1 {
            to.write(from.read());
        }
    }
}

/// Copies from one to two words' worth of bytes, as a first and a last word that may overlap.
#[inline(always)]
unsafe fn copy_ends<Word>(from: *const u8, to: *mut u8, len: usize) {
    let last_at = len - size_of::<Word>();
    // SAFETY: both words lie inside the `len` bytes, and are read before either is written.
    unsafe {
        let first = from.cast::<Word>().read_unaligned();
        let last = from.add(last_at).cast::<Word>().read_unaligned();
        to.cast::<Word>().write_unaligned(first);
        to.add(last_at).cast::<Word>().write_unaligned(last);
    }
}

/// Does what [`copy`] does with non-temporal stores, for all or part of a message that is too long
/// to stay in the cache. The destination is not read first, and does not evict the program's data.
///
/// # Safety
/// As for [`ptr::copy`].
pub unsafe fn copy_non_temporal(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller guarantees the ranges.
    unsafe { copy_long::<true>(from, to, len) }
}

/// Copies with the processor's own instruction for that, if it has one. Recent processors then
/// write whole cache lines without reading them first.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
pub unsafe fn copy_by_string_instruction(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller guarantees the ranges, and the direction flag is clear in Rust code.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rsi") from => _,
            inout("rdi") to => _,
            inout("rcx") len => _,
            options(nostack, preserves_flags),
        )
    }
    // SAFETY: the caller guarantees the ranges.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        ptr::copy_nonoverlapping(from, to, len)
    }
}

/// Copies more than 32 bytes. Fragments are always copied forwards: the C library may copy one
/// backwards, which defeats the hardware prefetching that would carry on into the next fragment.
#[inline(never)]
unsafe fn copy_long<const NON_TEMPORAL: bool>(from: *const u8, to: *mut u8, len: usize) {
    /// The lengths of the fragments in which BTLs move long messages.
    const FRAGMENT_LENGTHS: Range<usize> = 2 << 10..256 << 10;
    /// Below this length, the string instruction takes too long to start.
    const MIN_STRING_LEN: usize = 8 << 10;
    if len >= FRAGMENT_LENGTHS.start
        && (NON_TEMPORAL || len < FRAGMENT_LENGTHS.end)
        && from.addr().abs_diff(to.addr()) >= len
        && vectors::are_available()
    {
        if !NON_TEMPORAL && len >= MIN_STRING_LEN && vectors::is_string_instruction_faster() {
            // SAFETY: the ranges do not overlap.
            return unsafe { copy_by_string_instruction(from, to, len) };
        }
        // SAFETY: the processor has the vectors, and the ranges do not overlap and are long enough.
        return unsafe { copy_forwards::<NON_TEMPORAL>(from, to, len) };
    }
    // SAFETY: the caller guarantees the ranges.
    unsafe { ptr::copy(from, to, len) }
}

/// The bytes in one step of [`copy_forwards`], which are a cache line or a part of one.
const STEP: usize = 64;

/// # Safety
/// The two ranges must not overlap, and must hold at least a [`STEP`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn copy_forwards<const NON_TEMPORAL: bool>(from: *const u8, to: *mut u8, len: usize) {
    /// How far ahead the source is prefetched. The processor's own prefetcher stops at the end of
    /// each page.
    const AHEAD: usize = 2 << 10;
    // SAFETY: every step lies inside the `len` bytes, and those in the loop are aligned at `to`.
    unsafe {
        ptr::copy_nonoverlapping(from, to, STEP);
        let mut offset = to.align_offset(STEP);
        while offset + STEP <= len {
            if NON_TEMPORAL {
                // The prefetch stops at the end of the source, since another core may be writing
                // what follows.
                prefetch::for_reading(from.add((offset + AHEAD).min(len - STEP)));
            }
            vectors::copy_step::<NON_TEMPORAL>(from.add(offset), to.add(offset));
            offset += STEP;
        }
        if NON_TEMPORAL {
            vectors::order_non_temporal_stores();
        }
        ptr::copy_nonoverlapping(from.add(len - STEP), to.add(len - STEP), STEP);
    }
}

#[cfg(target_arch = "x86_64")]
mod vectors {
    use std::arch::x86_64::{__cpuid, __m256i, _mm_sfence, _mm256_stream_si256};
    use std::sync::LazyLock;

    #[inline(always)]
    pub fn are_available() -> bool {
        is_x86_feature_detected!("avx2")
    }

    /// Whether the string instruction beats these vectors. It does on AMD's Zen 5, and later
    /// families are taken to be the same.
    pub fn is_string_instruction_faster() -> bool {
        const ZEN_5: u32 = 0x1a;
        static FAMILY: LazyLock<u32> = LazyLock::new(|| {
            #[allow(unused_unsafe, reason = "Rust 1.89 needs it")]
            // SAFETY: every such processor has this leaf.
            let signature = unsafe { __cpuid(1) }.eax;
            (signature >> 8 & 0xf) + (signature >> 20 & 0xff)
        });
        *FAMILY >= ZEN_5
    }

    /// # Safety
    /// Both sides hold a step, and `to` is aligned to one.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy_step<const NON_TEMPORAL: bool>(from: *const u8, to: *mut u8) {
        // SAFETY: as the caller promises. Volatile stores keep the compiler from turning the
        // caller's loop back into the C library's call.
        unsafe {
            let ([low, high], to) = (from.cast::<[__m256i; 2]>().read_unaligned(), to.cast());
            if NON_TEMPORAL {
                _mm256_stream_si256(to, low);
                _mm256_stream_si256(to.add(1), high);
            } else {
                to.write_volatile(low);
                to.add(1).write_volatile(high);
            }
        }
    }

    #[inline(always)]
    pub fn order_non_temporal_stores() {
        // SAFETY: every such processor has SSE.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod vectors {
    pub fn are_available() -> bool {
        cfg!(target_arch = "aarch64")
    }

    pub fn is_string_instruction_faster() -> bool {
        false
    }

    /// # Safety
    /// Both sides hold a step.
    #[inline(always)]
    pub unsafe fn copy_step<const NON_TEMPORAL: bool>(_from: *const u8, _to: *mut u8) {
        #[cfg(target_arch = "aarch64")]
        macro_rules! copy_with {
            ($store:literal) => {
                std::arch::asm!(
                    "ldp q0, q1, [{from}]",
                    "ldp q2, q3, [{from}, 32]",
                    concat!($store, " q0, q1, [{to}]"),
                    concat!($store, " q2, q3, [{to}, 32]"),
                    from = in(reg) _from,
                    to = in(reg) _to,
                    out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                    options(nostack, preserves_flags),
                )
            };
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as the caller promises.
        unsafe {
            if NON_TEMPORAL { copy_with!("stnp") } else { copy_with!("stp") }
        }
    }

    /// On Arm a release orders them as it does other stores.
    pub fn order_non_temporal_stores() {}
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_and_alignment_is_copied_exactly_even_onto_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        let memory: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(40_000).collect();
        for len in (0..40).chain(2040..2200).chain(8180..8300) {
            let (from, to) = (random.usize(..3 * len + 99), random.usize(..3 * len + 99));
            let (mut copied, mut expected) = (memory.clone(), memory.clone());
            expected.copy_within(from..from + len, to);
            let base = copied.as_mut_ptr();
            // SAFETY: both ranges lie inside the vector.
            unsafe {
                [super::copy, super::copy_non_temporal][len % 2](base.add(from), base.add(to), len)
            };
            assert!(copied == expected, "{len} bytes from {from} to {to}");
        }
    }
}
