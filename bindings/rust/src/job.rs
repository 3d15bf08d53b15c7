//! A process's part in its job, and what surrounds every call.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use convoy_core::comm::CommId;
use convoy_runtime::{OnFailure, Owner, Process, lock, watch};

use crate::op::Reducers;
use crate::{Comm, Error, Result};

/// The status of a Rust program that panics.
pub(crate) const PANICKED: i32 = 101;

/// Joins the job, runs `program` on the communicator of all its ranks, and leaves the job once
/// every rank has returned.
///
/// If `program` fails or panics, the whole job ends with its message and this rank's number, since
/// the others would wait for this one for ever. So it does if the job cannot be joined, or if this
/// is a process's second call.
///
/// ```
/// let size = convoy::run(|world| Ok(world.size()));
/// assert!(size > 0);
/// ```
///
/// Nothing that could make a call outlives `program`, or leaves its thread:
///
/// ```compile_fail
/// let duplicate = convoy::run(|world| Ok(world.duplicate()?));
/// ```
///
/// ```compile_fail,E0277
/// convoy::run(|world| Ok(std::thread::scope(|scope| drop(scope.spawn(|| world.barrier())))));
/// ```
pub fn run<T>(program: impl FnOnce(&Comm<'_>) -> Result<T, Box<dyn std::error::Error>>) -> T {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Ordering::Relaxed) {
        convoy_runtime::abort_alone(
            1,
            "convoy::run was called again; a process joins its job once",
        );
    }
    let process = Process::start(OnFailure::EndJob).unwrap_or_else(|error| {
        convoy_runtime::abort_alone(1, format_args!("MPI cannot start: {error}"))
    });
    process.name_communicators_with(|id| {
        (id == CommId::WORLD).then(|| Owner::Communicator("MPI_COMM_WORLD".into()))
    });
    // Otherwise ranks that disagree on a length could read working memory that was never written.
    process.engine().refuse_short_transfers();
    // It is never dropped, and so neither is anything that a forgotten request left under way.
    let job: &'static Job = Box::leak(Box::new(Job { process, reducers: Reducers::default() }));
    let world = Comm::new(job, job.process.world().clone());
    job.process.start_progress_thread().unwrap_or_else(|error| job.abort(1, &error.to_string()));

    let value = match catch_unwind(AssertUnwindSafe(|| program(&world))) {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => job.abort(1, &error.to_string()),
        Err(_) => job.abort(PANICKED, "panicked"),
    };
    let finalize = || {
        convoy_runtime::note_call(&"MPI_Finalize");
        job.process.finalize()
    };
    job.locked(finalize).unwrap_or_else(|error| job.abort(1, &error.to_string()));
    value
}

pub(crate) struct Job {
    pub process: Process,
    pub reducers: Reducers,
}

impl Job {
    /// Runs the body of a call, which reports and profiles know by its name in C.
    #[inline]
    pub fn call<T>(
        &self,
        name: &'static &'static str,
        body: impl FnOnce() -> convoy_core::Result<T>,
    ) -> Result<T> {
        self.locked(|| {
            convoy_runtime::note_call(name);
            let began = watch::is_on().then(|| self.process.begin_call(name));
            let result = body();
            began.inspect(|&began| self.process.end_call(name, began, false));
            result.map_err(|error| Error(error.context(name)))
        })
    }

    /// Whatever touches the engine's objects, if only to count a reference, goes through here: a
    /// progress thread may share them. Unwinding would free memory that is in use, so it ends the job.
    #[inline]
    pub fn locked<T>(&self, body: impl FnOnce() -> T) -> T {
        let _guard = lock::enter();
        catch_unwind(AssertUnwindSafe(body))
            .unwrap_or_else(|_| self.process.abort(PANICKED, "panicked inside an MPI call"))
    }

    pub fn abort(&self, status: i32, cause: &str) -> ! {
        // If standard output is closed, there is nothing to save.
        let _ = std::io::stdout().flush();
        self.process.abort(status, cause)
    }
}
