//! The thread that `mpi_async_progress` asks for. It sleeps until an event, like any waiting thread
//! under `MPI_THREAD_MULTIPLE`, but never spins: the CPU belongs to the program.

use std::cell::{Cell, RefCell};
use std::thread::{self, JoinHandle};

use convoy_core::thread::spawn_with_signals_blocked;
use convoy_core::{Result, error};

use crate::Process;
use crate::lock::{self, Locked};

/// The name that the progress thread records in place of the name of an MPI function.
pub(crate) const PSEUDO_CALL_NAME: &str = "progress";

#[derive(Default)]
pub(crate) struct ProgressThread {
    thread: RefCell<Option<JoinHandle<()>>>,
    stop: Cell<bool>,
}

impl Process {
    /// Starts the thread if `mpi_async_progress` is set.
    pub(crate) fn start_progress_thread(&'static self) -> Result<()> {
        if !self.settings().async_progress {
            return Ok(());
        }
        self.held().enable_lock();
        let process = Locked::new(self);
        let serve = move || lock::with(move |held| process.get(held).make_progress_until_stopped());
        let builder = thread::Builder::new().name("convoy-progress".into());
        let thread = spawn_with_signals_blocked(builder, serve).map_err(|cause| {
            error!(Other, "cannot start the progress thread: {cause}; raise `ulimit -u`, or unset mpi_async_progress")
        })?;
        self.progress_thread.thread.replace(Some(thread));
        Ok(())
    }

    pub(crate) fn stop_progress_thread(&self) {
        if let Some(thread) = self.progress_thread.thread.take() {
            self.progress_thread.stop.set(true);
            // A panic of the thread has been printed, and the waits since then have made their own
            // progress.
            let _ = self.held().unlocked(|| thread.join());
        }
    }

    fn make_progress_until_stopped(&self) {
        let held = self.held();
        held.set_current_call(&PSEUDO_CALL_NAME);
        let mut stopped = || self.progress_thread.stop.get();
        while !stopped() {
            if self.engine().progress().is_made() {
                self.end_stall();
                held.sleepers().unlock_between_polls(held, || ());
            } else if !stopped() {
                self.sleep(&mut stopped);
            }
        }
    }
}
