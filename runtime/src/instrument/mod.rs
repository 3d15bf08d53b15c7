//! The instruments that observe a program: the profiler, the checker, and MPI_T's monitors and
//! events.
//!
//! Until one of them is asked for, [`is_enabled`] is false and the pml has no observer.

mod buffers;
mod call_matching;
mod check;
mod events;
pub(crate) mod monitor;
mod profile;
mod snapshots;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub use check::Checker;
use convoy_core::Result;
use convoy_core::float::with_traps_disabled;
use convoy_core::mca::{Component, Registry};
use convoy_core::pml::{Event, Observer};
use convoy_tool::Events;
pub use monitor::{Monitor, read_per_peer_counter};

use self::profile::Profiler;
use crate::{Process, ThreadLevel};

convoy_core::parameters! {
    struct Settings: "mpi" {
        /// Whether to look for a program's mistakes in using MPI, and end the job at the first.
        /// `mpiexec --check` sets it.
        check: bool = false, level 2, scope AllEq;
        /// The HTML file to which rank 0 writes a profile at `MPI_Finalize`. `mpiexec --profile`
        /// sets it.
        profile: Option<PathBuf> = None, level 2, scope JobEq;
        /// The JSON file to which rank 0 writes a timeline at `MPI_Finalize`. `mpiexec --trace`
        /// sets it.
        trace: Option<PathBuf> = None, level 2, scope JobEq;
        /// The most calls in a timeline. Each rank has an equal share, and drops its later calls.
        trace_limit: usize = 1 << 20, level 3, range 1..=1 << 26;
    }
}

pub(crate) const COMPONENT: Component =
    Component::new("mpi", "watch", "Profiles, timelines and checks of a program.")
        .parameters(Settings::DECLARED);

static ENABLED: AtomicBool = AtomicBool::new(false);
/// `MONITORING` and `EVENTS` are static, since a tool may ask for them before `MPI_Init`.
static MONITORING: AtomicBool = AtomicBool::new(false);
static EVENTS: OnceLock<Arc<Events>> = OnceLock::new();

/// Whether a binding must call [`Process::end_call`] and the [`Checker`].
#[inline(always)]
pub fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// Asks for the [`Monitor`]. If MPI is running, [`Process::refresh_instruments`] must follow.
pub fn enable_monitor() {
    MONITORING.store(true, Relaxed);
}

/// Asks that events be raised. If MPI is running, [`Process::refresh_instruments`] must follow.
pub fn enable_events(events: &Arc<Events>) {
    EVENTS.get_or_init(|| events.clone());
}

#[derive(Default)]
pub(crate) struct Instruments {
    profiler: OnceCell<Profiler>,
    checker: OnceCell<Checker>,
    monitor: OnceCell<Monitor>,
}

impl Observer for Instruments {
    fn on_event(&self, event: Event<'_>) {
        if let Some(profiler) = self.profiler.get() {
            profiler.on_event(event);
        }
        if let Some(checker) = self.checker.get() {
            checker.on_event(event);
        }
        if let Some(monitor) = self.monitor.get() {
            monitor.on_event(event);
        }
        if let Some(queue) = EVENTS.get() {
            events::raise(queue, event);
        }
    }
}

impl Process {
    /// Starts the instruments that the parameters ask for. This is the last step of starting MPI.
    pub(crate) fn start_instruments(&self, registry: &Registry) -> Result<()> {
        let settings = Settings::read(registry);
        monitor::derive_btl_counters(self);
        if settings.check {
            self.instruments.checker.get_or_init(|| Checker::new(self));
        }
        if let Some(profiler) = Profiler::start(self, settings)? {
            self.instruments.profiler.get_or_init(|| profiler);
        }
        self.refresh_instruments();
        Ok(())
    }

    /// Starts the instruments that a tool has asked for.
    pub fn refresh_instruments(&self) {
        let Instruments { profiler, checker, monitor } = &*self.instruments;
        if MONITORING.load(Relaxed) {
            monitor.get_or_init(|| Monitor::new(self));
        }
        if profiler.get().is_some() || checker.get().is_some() || EVENTS.get().is_some() {
            ENABLED.store(true, Relaxed);
        }
        if is_enabled() {
            self.engine().pml().observe(self.instruments.clone());
        } else if monitor.get().is_some() {
            self.engine().pml().observe_queue(self.instruments.clone());
        }
    }

    /// Makes the instruments write their reports. This is the first step of ending MPI.
    pub(crate) fn finish_instruments(&self) -> Result<()> {
        let recording = self.instruments.profiler.get().map(|profiler| (profiler, profiler.stop()));
        if let Some(checker) = self.checker() {
            checker.finalize(self)?;
        }
        match recording {
            Some((profiler, recording)) => {
                with_traps_disabled(|| profiler.write_reports(self, recording))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn is_profiled_or_checked(&self) -> bool {
        self.instruments.profiler.get().is_some() || self.checker().is_some()
    }

    #[inline(always)]
    pub fn checker(&self) -> Option<&Checker> {
        self.instruments.checker.get()
    }

    pub fn monitor(&self) -> Option<&Monitor> {
        self.instruments.monitor.get()
    }

    /// Begins a call, and returns the time if the profiler is timing calls.
    pub fn begin_call(&self, name: &'static str) -> Option<Instant> {
        if let Some(checker) = self.checker() {
            checker.begin_call(name);
        }
        self.instruments.profiler.get().map(|profiler| profiler.begin(name))
    }

    /// Ends a call, and runs the tools' callbacks, so the caller must have nothing borrowed.
    /// `level` decides whether those must be thread safe.
    pub fn end_call(&self, name: &'static str, began: Option<Instant>, level: ThreadLevel) {
        if let (Some(profiler), Some(began)) = (self.instruments.profiler.get(), began) {
            profiler.end(name, began);
        }
        if let Some(events) = EVENTS.get().filter(|events| events.has_pending()) {
            self.held().unlocked(|| events.deliver(level == ThreadLevel::Multiple));
        }
    }
}
