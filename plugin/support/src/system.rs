//! Threads and wake-ups that leave the program's signals alone.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{null, null_mut};
use std::thread::{Builder, JoinHandle};

use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

/// Starts a thread that has every signal blocked, so that it takes none of the program's.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    with_signals_blocked(|| Builder::new().name(name.into()).spawn(body))
}

fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, and the caller's mask is put back.
    unsafe {
        let (mut all, mut old) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, null_mut());
        result
    }
}

/// Calls another library, and then undoes what that has done to the handlers of the standard signals
/// and to this thread's affinity. The threads that it starts have every signal blocked.
pub fn keeping_signals_and_affinity<T>(work: impl FnOnce() -> T) -> T {
    let save = |signal| {
        // SAFETY: the action is plain data.
        let mut action = unsafe { zeroed() };
        // SAFETY: the call only reads the signal's action.
        unsafe { libc::sigaction(signal, null(), &mut action) };
        (signal, action)
    };
    let (actions, affinity) =
        (Vec::from_iter((1..=libc::SIGSYS).map(save)), sched_getaffinity(None));
    with_signals_blocked(|| {
        let result = work();
        for (signal, action) in actions {
            let (_, now) = save(signal);
            // Setting an action anew would discard a pending signal that is ignored by default.
            if now.sa_sigaction != action.sa_sigaction {
                // SAFETY: it is the action that the signal had.
                unsafe { libc::sigaction(signal, &action, null_mut()) };
            }
        }
        // This fails only if the CPUs have been taken away since.
        let _ = affinity.and_then(|cpus| sched_setaffinity(None, &cpus));
        result
    })
}

/// An eventfd, which is readable from a call of `notify` until the next call of `clear`.
pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn notify(&self) {
        // The write fails only if the counter is full, and then the descriptor is readable anyway.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        // The read fails if there has been no notification.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
