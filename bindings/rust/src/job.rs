//! Initializes and finalizes MPI, and wraps every call in the global lock and the profiling hooks.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use convoy_core::comm::CommId;
use convoy_runtime::lock::{self, Held, Locked};
use convoy_runtime::{OnFailure, Owner, Process, ProcessHandle, ThreadLevel, instrument};

use crate::op::Reducers;
use crate::{Comm, Error, Result};

/// The exit status of a Rust program that panics.
pub(crate) const PANIC_STATUS: i32 = 101;

/// Joins the job, runs `program` on the communicator of all its ranks, and leaves the job once
/// every rank has returned.
///
/// If `program` fails or panics, the whole job ends with its message and this rank's number, since
/// the others would wait for this one for ever. The job also ends if it cannot be joined, or if
/// this is a process's second call.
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
        convoy_runtime::abort_outside_job(
            1,
            "convoy::run was called again; a process joins its job once",
        );
    }
    let job = &lock::with(Job::start);
    let world = job.with_lock(|state| Comm::new(job, state.process.world().clone()));

    let value = match catch_unwind(AssertUnwindSafe(|| program(&world))) {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => job.abort(1, &error.to_string()),
        Err(_) => job.abort(PANIC_STATUS, "panicked"),
    };
    let finalize = |State { process, .. }: &State| {
        process.held().set_current_call(&"MPI_Finalize");
        process.finalize()
    };
    job.with_lock(finalize).unwrap_or_else(|error| job.abort(1, &error.to_string()));
    value
}

/// The MPI library of this process, from its initialization to its finalization.
pub(crate) struct Job {
    state: Locked<&'static State>,
    handle: ProcessHandle<'static>,
}

/// The state that the global lock protects. A progress thread may share it.
pub(crate) struct State {
    pub process: Process,
    pub reducers: Reducers,
}

impl Job {
    fn start(held: Held<'static>) -> Self {
        let process = Process::start(held, OnFailure::EndJob).unwrap_or_else(|error| {
            convoy_runtime::abort_outside_job(1, format_args!("MPI cannot start: {error}"))
        });
        process.set_owner_lookup(|_, id| {
            (id == CommId::WORLD).then(|| Owner::Communicator("MPI_COMM_WORLD".into()))
        });
        // A message that is shorter than a collective expects must be an error. Otherwise ranks
        // that disagree on a length could read scratch memory that was never written.
        process.engine().refuse_short_transfers();
        // The state is never dropped, and so neither is an operation whose request was forgotten.
        let state: &State = Box::leak(Box::new(State { process, reducers: Reducers::default() }));
        let job = Self { state: Locked::new(state), handle: state.process.handle() };
        state.process.start_threads().unwrap_or_else(|error| job.abort(1, &error.to_string()));
        job
    }

    /// Runs the body of an MPI call. `name` is the name of the C function, which errors, deadlock
    /// reports and profiles show.
    #[inline]
    pub fn call<T>(
        &self,
        name: &'static &'static str,
        body: impl FnOnce(&State) -> convoy_core::Result<T>,
    ) -> Result<T> {
        self.with_lock(|state| {
            state.process.held().set_current_call(name);
            let began = instrument::is_enabled().then(|| state.process.begin_call(name));
            let result = body(state);
            if let Some(began) = began {
                state.process.end_call(name, began, ThreadLevel::Single);
            }
            result.map_err(|error| Error(error.context(name)))
        })
    }

    /// Runs `body` under the lock, which is needed even to clone or drop an `Rc` of the library's.
    /// A panic ends the job, since unwinding would free memory that is in use.
    #[inline]
    pub fn with_lock<T>(&self, body: impl FnOnce(&State) -> T) -> T {
        let guard = lock::enter();
        catch_unwind(AssertUnwindSafe(|| body(self.state.get(guard.held()))))
            .unwrap_or_else(|_| self.handle.abort(PANIC_STATUS, "panicked inside an MPI call"))
    }

    pub fn abort(&self, status: i32, cause: &str) -> ! {
        // If standard output is closed, there is nothing to save.
        let _ = std::io::stdout().flush();
        self.handle.abort(status, cause)
    }
}
