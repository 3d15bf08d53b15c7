//! Runs a blocking call in a helper thread, while the calling thread goes on making progress.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{panic, thread};

use convoy_core::Result;
use convoy_core::thread::with_signals_blocked;

use crate::{Process, threads};

impl Process {
    pub(super) fn in_helper_thread<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        self.in_helper_thread_unless(work, || false, || {})
    }

    /// Calls `interrupt`, which must make `work` return, if `is_futile` comes to hold.
    pub(super) fn in_helper_thread_unless<T: Send>(
        &self,
        work: impl FnOnce() -> T + Send,
        is_futile: impl Fn() -> bool,
        interrupt: impl FnOnce(),
    ) -> Result<T> {
        let (done, wakeup) = (AtomicBool::new(false), self.wait_state.wakeup());
        let work_and_notify = || {
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
            done.store(true, Ordering::Release);
            wakeup.wake();
            outcome
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("convoy-dpm".into());
            let thread = with_signals_blocked(|| builder.spawn_scoped(scope, work_and_notify))
                .map_err(threads::cannot_start)?;
            let helper_thread_waiters = &self.dpm.helper_thread_waiters;
            helper_thread_waiters.set(helper_thread_waiters.get() + 1);
            let is_done = || done.load(Ordering::Acquire);
            self.wait_until(|| is_done() || is_futile());
            if !is_done() {
                interrupt();
                self.wait_until(is_done);
            }
            helper_thread_waiters.set(helper_thread_waiters.get() - 1);
            Ok(thread.join().flatten().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }
}
