//! The atomic operations that the ring, the FIFO and the doorbell are written in, so that loom can
//! check them.

use std::sync::atomic::{self, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use convoy_core::btl::Sleep;

pub trait AtomicWord {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
    /// Stores `new` and returns true if the word holds `current`. A failure orders nothing.
    fn compare_exchange(&self, current: u64, new: u64, order: Ordering) -> bool;
}

impl AtomicWord for AtomicU64 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn compare_exchange(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.compare_exchange(current, new, order, Ordering::Relaxed).is_ok()
    }
}

/// A pair of fences that together order a store before a load on each side. The light one is on the
/// path of every send, and the heavy one runs only before a sleep.
pub trait Fences: Copy {
    /// The fence of a process that has published something, and is about to look for a sleeper.
    fn light(self);
    /// The fence of a process that has announced its sleep, and is about to look for work once
    /// more.
    fn heavy(self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceKind {
    /// Both sides fence, which is best where sleeping is common.
    Symmetric,
    /// A send pays nothing. The sleeper instead waits until whatever a sender has stored must have
    /// left that sender's store buffer. Unlike `membarrier`, this interrupts no other process.
    Timed,
}

impl FenceKind {
    /// A store leaves its buffer once it owns its cache line, which takes under a microsecond even
    /// between packages.
    const STORE_BUFFER_DRAIN: Duration = Duration::from_micros(5);

    pub fn choose(is_oversubscribed: bool) -> Self {
        if is_oversubscribed { Self::Symmetric } else { Self::Timed }
    }

    /// No processor promises how soon a store is seen. A timed fence is therefore followed by a
    /// bounded sleep, so that a store which outlasts it is only noticed late.
    pub fn longest_sleep(self) -> Sleep {
        match self {
            Self::Symmetric => Sleep::UntilWoken,
            Self::Timed => Sleep::AtMost(Duration::from_millis(250)),
        }
    }
}

impl Fences for FenceKind {
    #[inline(always)]
    fn light(self) {
        match self {
            Self::Symmetric => atomic::fence(Ordering::SeqCst),
            Self::Timed => atomic::compiler_fence(Ordering::SeqCst),
        }
    }

    fn heavy(self) {
        atomic::fence(Ordering::SeqCst);
        if self == Self::Timed {
            let start = Instant::now();
            while start.elapsed() < Self::STORE_BUFFER_DRAIN {
                std::hint::spin_loop();
            }
        }
    }
}
