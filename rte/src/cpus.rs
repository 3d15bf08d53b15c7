//! The kernel's sets of CPUs.

use std::io;

/// The kernel's own ceiling is 8192.
const MAX_CPUS: usize = 1 << 14;
pub const WORD_BITS: usize = libc::c_ulong::BITS as usize;

/// Reads the kernel's `0-3,8`.
pub fn parse_list(text: &str) -> Vec<u32> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?.min(MAX_CPUS as u32))
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

// `cpu_set_t` stops at 1024 CPUs, so masks are plain words here.
pub fn allowed_cpus() -> io::Result<Vec<u32>> {
    let mut mask = [0 as libc::c_ulong; MAX_CPUS / WORD_BITS];
    // SAFETY: the size given is that of the buffer.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let is_set = |&cpu: &usize| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1;
    Ok((0..MAX_CPUS).filter(is_set).map(|cpu| cpu as u32).collect())
}
