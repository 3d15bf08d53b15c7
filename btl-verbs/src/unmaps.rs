//! Hears from the kernel, through userfaultfd, when watched pages leave their addresses.
//!
//! Ranges are registered for write protection and never protected, so no access ever faults.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Barrier, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::IntoBytes;

use crate::system;

// From <linux/userfaultfd.h>.
const API: u64 = 0xAA;
const USER_MODE_ONLY: i32 = 1;
const FEATURES_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const MODE_WRITE_PROTECT: u64 = 1 << 1;
const UNPROTECT_WITHOUT_WAKING: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;
const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0x00);
const UFFDIO_UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xAA, 0x01);
const UFFDIO_WRITEPROTECT: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x06);

/// Ranges that have lost their pages. Its size is fixed: the thread that unmaps waits for the
/// listener, perhaps with the allocator's lock held.
#[derive(Default)]
pub struct Losses {
    ranges: [Range<usize>; 32],
    len: usize,
}

impl Losses {
    fn note(&mut self, range: Range<usize>) {
        self.len = (self.len + 1).min(self.ranges.len());
        let last = &mut self.ranges[self.len - 1];
        // With no room left, the last range grows to cover both.
        let both = last.start.min(range.start)..last.end.max(range.end);
        *last = if last.end == 0 { range } else { both };
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges[..self.len]
    }
}

pub struct Unmaps {
    descriptor: OwnedFd,
    losses: Mutex<Losses>,
}

impl Unmaps {
    /// None where the kernel or a sandbox does not allow it.
    ///
    /// The listener lasts as long as the process: a child of `fork` may hold the descriptor open,
    /// and then an `munmap` that nobody heard would wait for ever.
    pub fn listen() -> Option<Arc<Self>> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call makes a descriptor, which nobody else owns.
        let descriptor = unsafe {
            let raw = libc::syscall(libc::SYS_userfaultfd, flags) as i32;
            (raw >= 0).then(|| OwnedFd::from_raw_fd(raw))?
        };
        let unmaps = Arc::new(Self { descriptor, losses: Mutex::default() });
        unmaps.control(UFFDIO_API, [API, FEATURES_REMAP_REMOVE_UNMAP, 0, 0]).then_some(())?;
        // A thread allocates as it starts, so nothing is watched until that is over.
        let started = Arc::new(Barrier::new(2));
        let (listener, has_started) = (unmaps.clone(), started.clone());
        let body = move || {
            has_started.wait();
            listener.run()
        };
        system::spawn("convoy-unmaps", body).ok()?;
        started.wait();
        Some(unmaps)
    }

    fn run(&self) {
        let mut message = [0u64; 4];
        let wait = || poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], None);
        // No mask stops the signal with which `setuid` reaches every thread. A program that closes
        // descriptors which are not its own ends the watch.
        while rustix::io::retry_on_intr(wait).is_ok() {
            // The read lets the unmapping thread go on, so the lock is taken first.
            let mut losses = self.losses();
            match rustix::io::read(&self.descriptor, message.as_mut_bytes()) {
                Ok(_) => {
                    let [_, start, end, len] = message.map(|word| word as usize);
                    let remapped = message.as_bytes()[0] == EVENT_REMAP;
                    losses.note(start..if remapped { start + len } else { end });
                }
                Err(rustix::io::Errno::AGAIN) => {}
                Err(_) => return,
            }
        }
    }

    /// Says whether these pages can be watched. Those of a file cannot.
    pub fn watch(&self, pages: &Range<usize>) -> bool {
        self.control(
            UFFDIO_REGISTER,
            [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0],
        )
    }

    pub fn unwatch(&self, pages: &Range<usize>) {
        self.control(UFFDIO_UNREGISTER, [pages.start as u64, pages.len() as u64, 0, 0]);
    }

    /// Whether a page is watched and no loss is yet to be heard of. Another thread's `munmap` frees
    /// the addresses before it tells, and meanwhile the kernel refuses this call.
    pub fn is_settled(&self, page: &Range<usize>) -> bool {
        let request = [page.start as u64, page.len() as u64, UNPROTECT_WITHOUT_WAKING, 0];
        self.control(UFFDIO_WRITEPROTECT, request)
    }

    pub fn take_losses(&self) -> Losses {
        std::mem::take(&mut self.losses())
    }

    fn losses(&self) -> MutexGuard<'_, Losses> {
        self.losses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn control(&self, request: libc::Ioctl, mut argument: [u64; 4]) -> bool {
        // SAFETY: no request here has a longer argument, or changes the contents of memory.
        unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, &raw mut argument) == 0 }
    }
}
