//! The one lock, which covers the engine, its tasks and every handle.
//!
//! It costs one predictable branch until `MPI_THREAD_MULTIPLE` switches it on.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;

use crate::sleepers::Sleepers;

struct Lock {
    enabled: AtomicBool,
    mutex: RawMutex,
    sleepers: Sleepers,
}

// SAFETY: `sleepers` is reached only by a thread that holds the mutex, or that alone uses MPI.
unsafe impl Sync for Lock {}

static LOCK: Lock =
    Lock { enabled: AtomicBool::new(false), mutex: RawMutex::INIT, sleepers: Sleepers::new() };

/// Switches the lock on for good. No thread may be inside MPI.
pub fn enable() {
    LOCK.enabled.store(true, Ordering::Relaxed);
}

#[inline(always)]
pub fn is_enabled() -> bool {
    LOCK.enabled.load(Ordering::Relaxed)
}

/// The right to use MPI's state.
pub struct Guard {
    locked: bool,
    _one_thread: PhantomData<*const ()>,
}

#[inline(always)]
pub fn enter() -> Guard {
    let locked = is_enabled();
    if locked {
        acquire();
    }
    Guard { locked, _one_thread: PhantomData }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.locked {
            release();
        }
    }
}

/// Runs `action`, which may block or call MPI, with the lock released.
///
/// The caller holds a [`Guard`], and no borrow of anything that the lock covers.
#[inline]
pub fn unlocked<T>(action: impl FnOnce() -> T) -> T {
    struct Reacquire;
    impl Drop for Reacquire {
        fn drop(&mut self) {
            acquire();
        }
    }
    let _reacquire = is_enabled().then(|| {
        release();
        Reacquire
    });
    action()
}

/// For a thread that holds the lock.
pub(crate) fn sleepers() -> &'static Sleepers {
    &LOCK.sleepers
}

#[inline(never)]
fn acquire() {
    LOCK.mutex.lock();
}

#[inline(never)]
fn release() {
    LOCK.sleepers.review();
    // SAFETY: every release follows an acquisition by the same thread.
    unsafe { LOCK.mutex.unlock() }
}
