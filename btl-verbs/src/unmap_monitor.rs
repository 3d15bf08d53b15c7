//! Learns from the kernel, through userfaultfd(2), when watched pages are unmapped or moved.
//!
//! Ranges are registered for write protection but are never protected, so no access ever faults.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};

use convoy_plugin_support::system;
use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::IntoBytes;

use crate::pool::Mapping;
use crate::system::page_size;

// These constants are those of <linux/userfaultfd.h>.
const API: u64 = 0xAA;
const USER_MODE_ONLY: i32 = 1;
const FEATURES_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const MODE_WRITE_PROTECT: u64 = 1 << 1;
const UNPROTECT_WITHOUT_WAKING: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;
const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0x00);
const UFFDIO_WRITEPROTECT: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x06);

/// The kernel splits a huge page at each edge of a watched range, so ranges are widened to these.
const HUGE_PAGE: usize = 2 << 20;
/// The bits of an entry of /proc/self/pagemap for a page that is present, and for one that is
/// shared or of a file.
const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;

/// The ranges that have been unmapped. Adding one must not allocate, because the unmapping thread
/// waits for the monitor, and may hold the allocator's lock.
#[derive(Default)]
pub struct UnmappedRanges {
    ranges: [Range<usize>; 32],
    len: usize,
}

impl UnmappedRanges {
    fn add(&mut self, range: Range<usize>) {
        self.len = (self.len + 1).min(self.ranges.len());
        let last = &mut self.ranges[self.len - 1];
        // When the array is full, its last range grows to cover the new one too.
        let both = last.start.min(range.start)..last.end.max(range.end);
        *last = if last.end == 0 { range } else { both };
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges[..self.len]
    }
}

pub struct UnmapMonitor {
    descriptor: OwnedFd,
    pagemap: File,
    /// A watched page that holds nothing, for [`Self::is_stable`].
    own_page: Mapping,
    unmapped: Mutex<UnmappedRanges>,
}

impl UnmapMonitor {
    /// Fails where the kernel or a sandbox forbids userfaultfd.
    pub fn open() -> io::Result<Self> {
        let create = |flags: i32| {
            // SAFETY: the call makes a descriptor, which nobody else owns.
            unsafe {
                let raw = libc::syscall(
                    libc::SYS_userfaultfd,
                    libc::O_CLOEXEC | libc::O_NONBLOCK | flags,
                );
                if raw < 0 {
                    Err(io::Error::last_os_error())
                } else {
                    Ok(OwnedFd::from_raw_fd(raw as i32))
                }
            }
        };
        // Kernels before 5.11 lack the flag, and let any process do without it.
        let descriptor = create(USER_MODE_ONLY).or_else(|_| create(0))?;
        let (pagemap, own_page) = (File::open("/proc/self/pagemap")?, Mapping::new(page_size())?);
        let monitor = Self { descriptor, pagemap, own_page, unmapped: Mutex::default() };
        monitor.ioctl(UFFDIO_API, [API, FEATURES_REMAP_REMOVE_UNMAP, 0, 0])?;
        monitor.register(&monitor.own_page.range())?;
        Ok(monitor)
    }

    /// Starts the monitor's thread, which must precede [`Self::watch`].
    ///
    /// The thread lasts as long as the process. A child of `fork` may keep the descriptor open, and
    /// an `munmap` whose event nobody reads would then wait for ever.
    pub fn start(self) -> io::Result<Arc<Self>> {
        let monitor = Arc::new(self);
        // A thread allocates while it starts, so no page is watched until it has started.
        let started = Arc::new(Barrier::new(2));
        let (reader, has_started) = (monitor.clone(), started.clone());
        let body = move || {
            has_started.wait();
            reader.run()
        };
        system::spawn("convoy-unmaps", body)?;
        started.wait();
        Ok(monitor)
    }

    fn run(&self) {
        let mut message = [0u64; 4];
        let wait = || poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], None);
        // `setuid` interrupts every thread with a signal that cannot be blocked, so the wait is
        // retried. The loop ends if the program closes this descriptor.
        while rustix::io::retry_on_intr(wait).is_ok() {
            // The read lets the unmapping thread continue, so the lock must be taken before it.
            let mut unmapped = self.unmapped();
            match rustix::io::read(&self.descriptor, message.as_mut_bytes()) {
                Ok(_) => {
                    let [_, start, end, len] = message.map(|word| word as usize);
                    let remapped = message.as_bytes()[0] == EVENT_REMAP;
                    unmapped.add(start..if remapped { start + len } else { end });
                }
                Err(rustix::io::Errno::AGAIN) => {}
                Err(_) => return,
            }
        }
    }

    /// Starts to watch pinned pages until they are unmapped, and returns whether it can. It cannot
    /// for shared memory or a file, whose pages may be replaced with no event.
    pub fn watch(&self, pages: &Range<usize>) -> bool {
        let widened = pages.start / HUGE_PAGE * HUGE_PAGE..pages.end.next_multiple_of(HUGE_PAGE);
        // A widened end may reach into a mapping that cannot be watched.
        let ranges =
            [widened.clone(), widened.start..pages.end, pages.start..widened.end, pages.clone()];
        self.is_private(pages) && ranges.iter().any(|range| self.register(range).is_ok())
    }

    fn register(&self, pages: &Range<usize>) -> io::Result<()> {
        self.ioctl(UFFDIO_REGISTER, [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0])
    }

    fn is_private(&self, pages: &Range<usize>) -> bool {
        let (mut entries, end) = ([0u64; 512], pages.end / page_size());
        (pages.start / page_size()..end).step_by(entries.len()).all(|first| {
            let count = entries.len().min(end - first);
            let (entries, offset) = (&mut entries[..count], (first * size_of::<u64>()) as u64);
            self.pagemap.read_exact_at(entries.as_mut_bytes(), offset).is_ok()
                && entries.iter().all(|entry| entry & (PRESENT | FILE_OR_SHARED) == PRESENT)
        })
    }

    /// Returns whether no unmapping is in progress. Another thread's `munmap` frees the addresses
    /// before it sends its event, and in between the kernel refuses this ioctl on any page.
    pub fn is_stable(&self) -> bool {
        let page = self.own_page.range();
        let request = [page.start as u64, page.len() as u64, UNPROTECT_WITHOUT_WAKING, 0];
        self.ioctl(UFFDIO_WRITEPROTECT, request).is_ok()
    }

    pub fn take_unmapped(&self) -> UnmappedRanges {
        std::mem::take(&mut self.unmapped())
    }

    fn unmapped(&self) -> MutexGuard<'_, UnmappedRanges> {
        self.unmapped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ioctl(&self, request: libc::Ioctl, mut argument: [u64; 4]) -> io::Result<()> {
        // SAFETY: no request here has a longer argument, or changes the contents of memory.
        let status =
            unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, &raw mut argument) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
