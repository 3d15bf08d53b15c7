//! The kernel's sets of CPUs, as lists in text and as affinity masks.

use std::io;
use std::path::Path;

/// The most CPUs in a list or a mask. The kernel's own ceiling is 8192.
pub const MAX_CPUS: usize = 1 << 14;
const WORD_BITS: usize = libc::c_ulong::BITS as usize;

/// Parses a list such as `0-3,8`, and keeps its order. A list that is malformed or past
/// [`MAX_CPUS`] gives `None`.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let number = |text: &str| text.trim().parse().ok().filter(|&it: &u32| it < MAX_CPUS as u32);
    let mut numbers = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (number(first)?, number(last)?);
        numbers.extend(first..=last);
        if first > last || numbers.len() > MAX_CPUS {
            return None;
        }
    }
    Some(numbers)
}

/// Writes ascending numbers as `0-3,8`.
pub fn format_list(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Returns the CPUs that are local to a PCI device, such as `/sys/class/net/eth0/device`.
pub fn near(device: &Path) -> Option<Vec<u32>> {
    parse_list(&std::fs::read_to_string(device.join("local_cpulist")).unwrap_or_default())
}

/// Returns the CPUs that the calling thread may run on, in ascending order.
pub fn allowed() -> io::Result<Vec<u32>> {
    let mut words = [0 as libc::c_ulong; MAX_CPUS / WORD_BITS];
    // SAFETY: the size given is that of the buffer.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&words), words.as_mut_ptr().cast()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let is_set = |&cpu: &usize| words[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1;
    Ok((0..MAX_CPUS).filter(is_set).map(|cpu| cpu as u32).collect())
}

/// A mask with a bit for each CPU or NUMA node. It is a vector of words, since `cpu_set_t` holds
/// only 1024 CPUs.
pub struct Mask(pub(crate) Vec<libc::c_ulong>);

impl Mask {
    pub fn of(numbers: &[u32]) -> Self {
        let length = numbers.iter().max().map_or(0, |&last| last as usize / WORD_BITS + 1);
        let mut words = vec![0; length];
        for &number in numbers {
            words[number as usize / WORD_BITS] |= 1 << (number as usize % WORD_BITS);
        }
        Self(words)
    }

    /// Binds the calling thread, unless the mask is empty. It is async-signal-safe.
    pub fn bind(&self) -> io::Result<()> {
        let words = &self.0[..];
        if words.is_empty() {
            return Ok(());
        }
        // SAFETY: the size given is that of the buffer.
        if unsafe { libc::sched_setaffinity(0, size_of_val(words), words.as_ptr().cast()) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}
