//! The global lock, which protects the engine (the pml and the BTLs), the collectives in progress
//! and every handle.
//!
//! [`enter`] takes the lock and returns a [`Guard`]. The guard gives out a [`Held`], a zero-sized
//! token that proves that this thread holds the lock. Whatever the lock covers is kept in a
//! [`Locked`], whose value can be reached only with a token.
//!
//! ```
//! use std::cell::Cell;
//! use convoy_runtime::lock::{self, Locked};
//!
//! static COUNT: Locked<Cell<u32>> = Locked::new(Cell::new(0));
//!
//! let guard = lock::enter();
//! COUNT.get(guard.held()).set(1);
//! guard.held().unlocked(std::thread::yield_now);
//! assert_eq!(COUNT.get(guard.held()).get(), 1);
//! ```
//!
//! The state cannot be reached once the guard is gone:
//!
//! ```compile_fail,E0505
//! # use convoy_runtime::lock::{self, Locked};
//! # static COUNT: Locked<std::cell::Cell<u32>> = Locked::new(std::cell::Cell::new(0));
//! let guard = lock::enter();
//! let count = COUNT.get(guard.held());
//! drop(guard);
//! count.set(1);
//! ```
//!
//! It cannot be reached from another thread:
//!
//! ```compile_fail,E0277
//! # use convoy_runtime::lock::{self, Locked};
//! # static COUNT: Locked<std::cell::Cell<u32>> = Locked::new(std::cell::Cell::new(0));
//! lock::with(|held| drop(std::thread::spawn(move || COUNT.get(held).set(1))));
//! ```
//!
//! It cannot be reached while the lock is released, either through the token or through a
//! reference that was taken before:
//!
//! ```compile_fail,E0277
//! # use convoy_runtime::lock::{self, Locked};
//! # static COUNT: Locked<std::cell::Cell<u32>> = Locked::new(std::cell::Cell::new(0));
//! lock::with(|held| held.unlocked(|| COUNT.get(held).set(1)));
//! ```
//!
//! ```compile_fail,E0277
//! # use convoy_runtime::lock::{self, Locked};
//! # static COUNT: Locked<std::cell::Cell<u32>> = Locked::new(std::cell::Cell::new(0));
//! lock::with(|held| {
//!     let count = COUNT.get(held);
//!     held.unlocked(|| count.set(1));
//! });
//! ```
//!
//! The lock costs two stores and a predictable branch until something switches it on. Until then,
//! the program's level of thread support guarantees that one thread at a time is inside MPI.
//!
//! A session may switch the lock on from any thread, while another is inside MPI without it. The
//! switch therefore works like the revocation of a biased lock. The thread that switches calls
//! `membarrier`, so that ordinary MPI calls need no memory barrier of their own.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, compiler_fence};
use std::time::Duration;

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use rustix::thread::{MembarrierCommand, membarrier};

use crate::sleepers::Sleepers;

const OFF: u8 = 0;
/// A thread has asked for the lock to be switched on, which happens as soon as no thread is inside
/// MPI without the mutex.
const REQUESTED: u8 = 1;
const ON: u8 = 2;

struct Lock {
    mode: AtomicU8,
    /// Whether the program's threads may call MPI at the same time. The lock may also be on only
    /// for a thread of Convoy's.
    is_for_program: AtomicBool,
    /// Whether a thread is inside MPI. This is not used once the lock is on.
    thread_is_inside_mpi: AtomicBool,
    /// The MPI function that the holder is in.
    current_call: AtomicPtr<&'static str>,
    mutex: RawMutex,
    sleepers: Locked<Sleepers>,
}

static LOCK: Lock = Lock {
    mode: AtomicU8::new(OFF),
    is_for_program: AtomicBool::new(false),
    thread_is_inside_mpi: AtomicBool::new(false),
    current_call: AtomicPtr::new(std::ptr::null_mut()),
    mutex: RawMutex::INIT,
    sleepers: Locked::new(Sleepers::new()),
};

/// Switches the lock on for good. The caller has no [`Guard`].
///
/// `wake` ends the sleep of a thread that waits inside MPI, which then takes the lock itself.
pub fn enable(wake: impl Fn()) {
    LOCK.is_for_program.store(true, Relaxed);
    switch_on(wake);
}

/// Works as [`enable`] does, for a thread of Convoy's.
pub(crate) fn switch_on(wake: impl Fn()) {
    const PAUSE: Duration = Duration::from_micros(100);
    if LOCK.mode.fetch_max(REQUESTED, SeqCst) == ON {
        return;
    }
    fence_all_threads();
    while LOCK.mode.load(Acquire) != ON && LOCK.thread_is_inside_mpi.load(Acquire) {
        wake();
        std::thread::sleep(PAUSE);
    }
    LOCK.mode.store(ON, Release);
}

/// After this, a thread that enters MPI sees the new mode, or the caller sees that it has entered.
fn fence_all_threads() {
    /// The fallback if `membarrier` fails. It is far longer than a store stays in any processor's
    /// store buffer.
    const STORE_BUFFER_DRAIN: Duration = Duration::from_millis(10);
    let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
    if fenced.is_err() {
        std::thread::sleep(STORE_BUFFER_DRAIN);
    }
}

#[inline(always)]
pub fn is_enabled() -> bool {
    LOCK.mode.load(Relaxed) == ON
}

/// Whether [`enable`] has been called.
pub(crate) fn is_enabled_for_program() -> bool {
    LOCK.is_for_program.load(Relaxed)
}

/// A value that only the holder of the lock can reach.
pub struct Locked<T>(T);

// SAFETY: `get` is the only way to the value, and only the thread that holds the lock can call it.
unsafe impl<T> Sync for Locked<T> {}

// SAFETY: as for `Sync`, and dropping a `Copy` value runs no code.
unsafe impl<T: Copy> Send for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, _: Held<'a>) -> &'a T {
        &self.0
    }
}

/// Holds the lock until it is dropped.
pub struct Guard {
    _not_send: PhantomData<*const ()>,
}

/// Takes the lock, which this thread must not hold already.
#[inline(always)]
pub fn enter() -> Guard {
    lock();
    Guard { _not_send: PhantomData }
}

/// Runs `action` under the lock, with a token that may be stored in what the lock covers.
///
/// The closure and its result are `Send`, so the token cannot leave through either:
///
/// ```compile_fail,E0277
/// let held = convoy_runtime::lock::with(|held| held);
/// ```
#[inline]
pub fn with<T: Send>(action: impl FnOnce(Held<'static>) -> T + Send) -> T {
    let _guard = enter();
    action(Held(PhantomData))
}

/// Works as [`with`] does, unless another thread holds the lock. The lock must be switched on.
pub(crate) fn try_with<T: Send>(action: impl FnOnce(Held<'static>) -> T + Send) -> Option<T> {
    assert!(is_enabled(), "only the mutex can be tried");
    LOCK.mutex.try_lock().then(|| {
        let _guard = Guard { _not_send: PhantomData };
        action(Held(PhantomData))
    })
}

impl Guard {
    #[inline(always)]
    pub fn held(&self) -> Held<'_> {
        Held(PhantomData)
    }

    /// Keeps the lock for the rest of the process's life.
    pub fn leak(self) -> Held<'static> {
        std::mem::forget(self);
        Held(PhantomData)
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        unlock();
    }
}

/// The proof that this thread holds the lock. It has no size, and is neither `Send` nor `Sync`.
///
/// An object that the lock covers may keep a `Held<'static>`, since whoever reaches the object
/// holds the lock.
#[derive(Clone, Copy)]
pub struct Held<'guard>(PhantomData<(&'guard Guard, *const ())>);

impl<'guard> Held<'guard> {
    /// Detaches the token from its guard's lifetime, for a caller that cannot use [`with`].
    ///
    /// # Safety
    /// When the guard is dropped, every remaining copy of the result is in state that the lock
    /// covers.
    #[inline(always)]
    pub unsafe fn detach(self) -> Held<'static> {
        Held(PhantomData)
    }

    /// Runs `action`, which may block or call MPI, with the lock released.
    ///
    /// The closure is `Send`, so it can capture neither a token nor an `Rc` or a `RefCell`. The
    /// caller must have no `RefCell` borrowed, or another thread's call would panic on it.
    #[inline]
    pub fn unlocked<T>(self, action: impl FnOnce() -> T + Send) -> T {
        struct Relock(*mut &'static str);
        impl Drop for Relock {
            fn drop(&mut self) {
                lock();
                LOCK.current_call.store(self.0, Relaxed);
            }
        }
        let _relock = Relock(LOCK.current_call.load(Relaxed));
        unlock();
        action()
    }

    /// Notes which MPI function this thread is in, in one plain store.
    #[inline(always)]
    pub fn set_current_call(self, name: &'static &'static str) {
        LOCK.current_call.store(std::ptr::from_ref(name).cast_mut(), Relaxed);
    }

    pub(crate) fn current_call(self) -> &'static str {
        // SAFETY: the pointer is null or was made from a static reference.
        unsafe { LOCK.current_call.load(Relaxed).as_ref() }.copied().unwrap_or("MPI_Init")
    }

    /// Switches the lock on for good, from inside MPI. This thread then holds the mutex.
    pub(crate) fn enable_lock(self) {
        if !is_enabled() {
            acquire_mutex();
        }
    }

    /// Switches the lock on if another thread is waiting in [`enable`].
    pub(crate) fn enable_lock_if_requested(self) {
        if LOCK.mode.load(Relaxed) == REQUESTED {
            acquire_mutex();
        }
    }

    pub(crate) fn sleepers(self) -> &'guard Sleepers {
        LOCK.sleepers.get(self)
    }
}

#[inline(always)]
fn lock() {
    LOCK.thread_is_inside_mpi.store(true, Relaxed);
    compiler_fence(SeqCst);
    if LOCK.mode.load(Relaxed) != OFF {
        acquire_mutex();
    }
}

/// Releases the lock. If a thread that is inside MPI finds the lock switched on, then it holds the
/// mutex.
#[inline(always)]
fn unlock() {
    if is_enabled() { release_mutex() } else { LOCK.thread_is_inside_mpi.store(false, Release) }
}

#[inline(never)]
fn acquire_mutex() {
    LOCK.mutex.lock();
    LOCK.mode.store(ON, Release);
}

#[inline(never)]
fn release_mutex() {
    Held(PhantomData).sleepers().wake_ready_threads();
    // SAFETY: every release follows an acquisition by the same thread.
    unsafe { LOCK.mutex.unlock() }
}
