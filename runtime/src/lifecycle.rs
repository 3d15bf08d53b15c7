//! Start-up, finalization and abort: how a process joins its job and leaves it.
//!
//! The bootstrap is the client of the launcher, like Open MPI's PMIx client. A start is either
//! collective, with a fence of all ranks as in `MPI_Init`, or local, with no fence.

use std::fmt::Display;
use std::io::{Cursor, Write};
use std::rc::Rc;

use convoy_coll::algorithms::barrier;
use convoy_core::bootstrap::{Bootstrap, Startup};
use convoy_core::descriptor::with_stdio_reserved;
use convoy_core::float::with_traps_disabled;
use convoy_core::peer::Peer;
use convoy_core::stall::Action;
use convoy_core::{Error, Result};

use crate::Process;
use crate::lock::{self, Held};
use crate::settings::BtlSettings;
use crate::wait::Wakeup;

/// What to do if start-up fails after the process has joined its job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    EndJob,
    /// The process leaves the job, and may go on without MPI.
    Return,
}

impl Process {
    /// Joins the job with a collective start, together with all its other ranks.
    pub fn start(held: Held<'static>, on_failure: OnFailure) -> Result<Self> {
        Self::start_as(held, Startup::Collective, on_failure)
    }

    /// Joins the job.
    ///
    /// A spawned job always starts collectively, since its world connects to its parents at once.
    pub fn start_as(held: Held<'static>, startup: Startup, on_failure: OnFailure) -> Result<Self> {
        without_side_effects(|| {
            let bootstrap: Rc<dyn Bootstrap> = convoy_bootstrap::join()?.into();
            let is_spawned = bootstrap.parent_port().is_some();
            let startup = if is_spawned { Startup::Collective } else { startup };
            let complete = |process: Self| {
                process.connect_to_parents()?;
                process.start_instruments(process.registry()).map(|()| process)
            };
            Self::build(held, &bootstrap, startup)
                .and_then(complete)
                .map_err(|error| handle_start_failure(&*bootstrap, error, on_failure))
        })
    }

    /// Starts the threads that the job asks for. They keep a reference to `self`, which therefore must
    /// not move again.
    pub fn start_threads(&'static self) -> Result<()> {
        without_side_effects(|| self.start_checkpoint_thread())?;
        self.start_progress_thread()
    }

    /// Makes progress until all ranks have called `MPI_Finalize`, and then leaves the job.
    pub fn finalize(&self) -> Result<()> {
        self.stop_progress_thread();
        self.stop_window_thread();
        self.finalize_world()?;
        self.leave();
        Ok(())
    }

    /// Does the part of [`Process::finalize`] that is collective over the world.
    pub fn finalize_world(&self) -> Result<()> {
        without_side_effects(|| {
            let reports = self.finish_instruments().and_then(|()| {
                let is_wanted = BtlSettings::read(self.registry()).base_report;
                if is_wanted { self.report_transports() } else { Ok(()) }
            });
            let detector = self.engine().pml().failure_detector().cloned();
            match (detector, reports) {
                (None, Ok(())) => self.final_barrier(),
                (Some(_), Err(error)) if !error.class().is_process_failure() => Err(error),
                (Some(detector), reports) => {
                    if reports.is_err() {
                        let message = "MPI_Finalize cannot complete its reports, since a rank has \
                                       failed or MPI_COMM_WORLD is revoked";
                        self.engine().bootstrap().warn("final_reports", message);
                    }
                    self.wait_until(|| detector.may_leave());
                    Ok(())
                }
                (None, failed) => failed,
            }
        })
    }

    /// A rank gets here only when its receives are over, so after the barrier every message that
    /// anyone waits for has been delivered, buffered and abandoned sends too.
    fn final_barrier(&self) -> Result<()> {
        // The world's next collective would match a barrier that the program has called by mistake,
        // and the world may be revoked, so this barrier has a context of its own.
        let team = self.world().runtime_team(i32::MAX);
        self.block_on(team.clean_up_on_error(barrier::dissemination(&team)))
    }

    /// Whether the user has asked for a report that [`Process::finalize_world`] makes.
    pub fn has_final_report(&self) -> bool {
        self.is_profiled_or_checked() || BtlSettings::read(self.registry()).base_report
    }

    /// Does the local part of [`Process::finalize`].
    pub fn leave(&self) {
        without_side_effects(|| {
            self.checkpoint.is_leaving.set(true);
            self.stop_progress_thread();
            self.stop_window_thread();
            self.finish_dpm();
            self.wait_until(|| self.engine().pml().close());
            self.close_dpm_client();
            self.engine().bootstrap().finalize();
        });
    }

    /// Finishes all traffic, so that the process may end in any way until [`Process::resume`].
    pub fn suspend(&self) {
        let pml = || self.engine().pml();
        self.checkpoint.is_leaving.set(true);
        self.wait_until(|| {
            let pml = pml();
            pml.is_flushed() && pml.unfinished().all(|(action, _)| action != Action::Send)
        });
        let peers: Vec<Peer> = pml().linked_peers().collect();
        self.disconnect_from(&peers);
        self.engine().bootstrap().set_idle(true);
    }

    pub fn resume(&self) {
        self.checkpoint.is_leaving.set(false);
        self.engine().bootstrap().set_idle(false);
    }

    /// Ends the job, with a message that names this rank.
    pub fn abort(&self, code: i32, cause: impl Display) -> ! {
        self.handle().abort(code, cause)
    }

    pub fn handle(&self) -> ProcessHandle<'_> {
        ProcessHandle {
            name: &self.name,
            wakeup: self.wait_state.wakeup(),
            bootstrap: self.engine().bootstrap(),
        }
    }
}

/// What any thread may do to a [`Process`] without the lock. None of it touches the engine.
pub struct ProcessHandle<'a> {
    name: &'a str,
    wakeup: Wakeup<'a>,
    bootstrap: &'a dyn Bootstrap,
}

// SAFETY: only `Bootstrap::abort` and `abort_alone` are called, which the trait lets any thread
// call. The other fields are `Sync`.
unsafe impl Sync for ProcessHandle<'_> {}

// SAFETY: as for `Sync`, since the handle only borrows.
unsafe impl Send for ProcessHandle<'_> {}

impl ProcessHandle<'_> {
    /// Switches the global lock on, even while another thread is inside MPI. The caller must not
    /// hold a [`lock::Guard`].
    pub fn enable_lock(&self) {
        lock::enable(|| self.wakeup.wake());
    }

    /// Does the same for a thread of Convoy's.
    pub(crate) fn enable_lock_for_convoy(&self) {
        lock::switch_on(|| self.wakeup.wake());
    }

    /// Ends the job, with a message that names this rank.
    ///
    /// It allocates nothing for a short cause, so a signal handler may call it.
    pub fn abort(&self, code: i32, cause: impl Display) -> ! {
        abort_with_text(format_args!("{}: {cause}", self.name), |message| {
            self.bootstrap.abort(code, message)
        })
    }

    /// Works as [`ProcessHandle::abort`] does, but a fault-tolerant job goes on without this process.
    pub fn abort_alone(&self, code: i32, cause: impl Display) -> ! {
        abort_with_text(format_args!("{}: {cause}", self.name), |message| {
            self.bootstrap.abort_alone(code, message)
        })
    }
}

/// Ends a process that is not in a job now. If a launcher started the process, the launcher then
/// ends the others.
pub fn abort_outside_job(code: i32, cause: impl Display) -> ! {
    abort_with_text(cause, |message| convoy_bootstrap::abort_outside_job(code, message))
}

/// Formats `text` and passes it to `end`. Short text is formatted on the stack, with no allocation.
fn abort_with_text(text: impl Display, end: impl FnOnce(&str) -> std::convert::Infallible) -> ! {
    let mut line = Cursor::new([0; 512]);
    let fits = write!(line, "{text}").is_ok();
    match str::from_utf8(&line.get_ref()[..line.position() as usize]) {
        Ok(short) if fits => match end(short) {},
        _ => match end(&text.to_string()) {},
    }
}

fn handle_start_failure(bootstrap: &dyn Bootstrap, error: Error, on_failure: OnFailure) -> Error {
    // The message names no rank, so that the launcher prints it once when every rank of a host has
    // the same error.
    let host = &bootstrap.rank_info().job.local_host_name;
    let error = error.context(format_args!("MPI cannot start on {host}"));
    // The parents of a spawned job may outlive it, and try again.
    if on_failure == OnFailure::EndJob && bootstrap.parent_port().is_some() {
        bootstrap.abort_alone(1, &error.to_string());
    } else if on_failure == OnFailure::EndJob {
        bootstrap.abort(1, &error.to_string());
    }
    bootstrap.finalize();
    error
}

/// Runs a step that probes the host or calls other libraries, and leaves no trace of it in the
/// thread's `errno`, its floating-point flags or its closed standard streams.
fn without_side_effects<T>(step: impl FnOnce() -> T) -> T {
    // SAFETY: the C library gives each thread's `errno` a place that lasts as long as the thread.
    let (errno, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = with_traps_disabled(|| with_stdio_reserved(step));
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}
