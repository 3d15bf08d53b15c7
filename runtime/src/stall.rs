//! Deadlock detection, on the rank's side.
//!
//! A stall is the report that a rank sends to the launcher when it has slept for a while. It says
//! what the rank is waiting for. When all ranks have stalled, the launcher asks each to confirm
//! that its report still holds, before it declares a deadlock. The `DeadlockDetector` is the rank's
//! channel to the launcher.
//!
//! A `Pattern` is a context, a source and a tag. A near miss is an unexpected message that differs
//! from a waiting receive or probe in exactly one of those.

use std::cell::{Cell, RefCell};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use convoy_core::btl::Sleep;
use convoy_core::comm::CommId;
use convoy_core::pml::Pattern;
use convoy_core::stall::{Action, DeadlockDetector, Stall, Wait};

use crate::ft::Agreements;
use crate::lock::{self, Held};
use crate::{Process, program_threads, progress_thread};

/// A rank reports a stall when it has slept undisturbed for this long.
const REPORT_AFTER: Duration = Duration::from_secs(1);
const MAX_WAITS_REPORTED: usize = 6;
const MAX_NEAR_MISSES_REPORTED: usize = 2;

/// The object, as the program knows it, that a communicator belongs to.
pub enum Owner {
    /// The communicator itself, with the name that the program has given it, which may be empty.
    Communicator(String),
    /// A window or a file, described for the user. Its messages are not the program's own.
    Object(String),
}

/// Finds the object that a communicator belongs to.
pub type OwnerLookup = fn(Held<'static>, CommId) -> Option<Owner>;
/// Lists the partitioned requests that are under way, as the program made them.
pub type PartitionLister = fn(Held<'static>) -> Vec<(Action, Pattern)>;

/// The state of deadlock detection. It holds the facts for a stall report that the pml does not
/// know, and the last report that was sent to the launcher.
pub(crate) struct StallState {
    may_abort: bool,
    /// The pattern of each thread that is blocked in a probe.
    probes: RefCell<Vec<Pattern>>,
    owner_lookup: Cell<OwnerLookup>,
    partitioned_lister: Cell<PartitionLister>,
    inhibitors: Rc<()>,
    idle_since: Cell<Option<Instant>>,
    reported: RefCell<Option<Box<Stall>>>,
}

impl StallState {
    pub fn new(may_abort: bool) -> Self {
        Self {
            may_abort,
            probes: RefCell::default(),
            owner_lookup: Cell::new(|_, _| None),
            partitioned_lister: Cell::new(|_| Vec::new()),
            inhibitors: Rc::new(()),
            idle_since: Cell::new(None),
            reported: RefCell::default(),
        }
    }
}

/// While one of these lives, no deadlock is declared.
pub struct DeadlockInhibitor {
    _counted: Rc<()>,
}

impl Process {
    pub fn set_owner_lookup(&self, owner_lookup: OwnerLookup) {
        self.stall_state.owner_lookup.set(owner_lookup);
    }

    pub fn set_partitioned_lister(&self, lister: PartitionLister) {
        self.stall_state.partitioned_lister.set(lister);
    }

    /// Returns an inhibitor for something that can end a wait and is not a message, such as a
    /// generalized request or another thread's access to a file.
    pub fn inhibit_deadlock_report(&self) -> DeadlockInhibitor {
        DeadlockInhibitor { _counted: self.stall_state.inhibitors.clone() }
    }

    /// Waits until a receive of `wanted` would match or fail.
    pub fn wait_for_message(&self, wanted: Pattern) {
        self.stall_state.probes.borrow_mut().push(wanted);
        self.wait_until(|| self.engine().pml().probe(&wanted).is_some());
        let mut probes = self.stall_state.probes.borrow_mut();
        if let Some(own) = probes.iter().position(|probe| *probe == wanted) {
            probes.swap_remove(own);
        }
    }

    /// Reports a stall if one is due. It is called before a sleep, when a poll has found nothing.
    ///
    /// Returns how long the sleep may be, and a descriptor that should also end it.
    pub(crate) fn report_stall_if_due(&self) -> (Sleep, Option<BorrowedFd<'_>>) {
        let Some(detector) = self.deadlock_detector() else { return (Sleep::UntilWoken, None) };
        let StallState { idle_since, reported, .. } = &self.stall_state;
        if reported
            .borrow()
            .as_deref()
            .is_some_and(|reported| *reported != self.build_stall_report())
        {
            self.end_stall();
        }
        if reported.borrow().is_none() {
            let since = idle_since.get().unwrap_or_else(Instant::now);
            idle_since.set(Some(since));
            if let Some(left) = REPORT_AFTER.checked_sub(since.elapsed()) {
                return (Sleep::AtMost(left), None);
            }
            if blocked_calls(self.held()).is_empty() {
                return (Sleep::AtMost(REPORT_AFTER), None);
            }
            let stall = self.build_stall_report();
            detector.stalled(&stall);
            reported.replace(Some(Box::new(stall)));
        }
        // The launcher asks for confirmation only when every rank is blocked. If this rank's flow
        // control has paused some senders, it raises its limit to let them go on, and does not
        // confirm.
        if !self.engine().pml().has_paused_senders() {
            detector.confirm();
        } else if detector.dismiss_query() {
            self.engine().pml().raise_quotas();
            self.end_stall();
            return (Sleep::No, None);
        }
        // Nothing wakes this thread when another enters MPI and blocks, or exits.
        let max_sleep =
            if lock::is_enabled() { Sleep::AtMost(REPORT_AFTER) } else { Sleep::UntilWoken };
        (max_sleep, detector.query_descriptor())
    }

    /// Withdraws the report of a stall, since something has happened.
    #[inline]
    pub(crate) fn end_stall(&self) {
        #[cold]
        fn withdraw(process: &Process) {
            if let (Some(_), Some(detector)) =
                (process.stall_state.reported.take(), process.deadlock_detector())
            {
                detector.withdraw_stall();
            }
        }
        if self.stall_state.idle_since.take().is_some() {
            withdraw(self);
        }
    }

    fn deadlock_detector(&self) -> Option<&dyn DeadlockDetector> {
        self.engine().bootstrap().deadlock_detector()
    }

    /// Builds the report of what this rank is waiting for now.
    fn build_stall_report(&self) -> Stall {
        let (calls, partitioned) =
            (blocked_calls(self.held()), self.stall_state.partitioned_lister.get()(self.held()));
        let (pml, probes) = (self.engine().pml(), self.stall_state.probes.borrow());
        let operations = pml.unfinished().filter(|(_, pattern)| !pattern.context.is_partitioned());
        let mut unfinished = (probes.iter().map(|&wanted| (Action::Probe, wanted)))
            .chain(partitioned)
            .chain(operations)
            .filter(|(_, pattern)| !self.is_window_listener(pattern))
            .filter(|(_, pattern)| *pattern != Agreements::LISTENER);
        let reported: Vec<_> = unfinished.by_ref().take(MAX_WAITS_REPORTED).collect();
        let is_near_miss = |unexpected: &Pattern| {
            reported.iter().any(|(action, wanted)| {
                matches!(action, Action::Probe | Action::Receive)
                    && nearly_matches(unexpected, wanted)
            })
        };
        let near_misses =
            pml.unexpected_patterns().filter(is_near_miss).take(MAX_NEAR_MISSES_REPORTED);
        let mut waits: Vec<_> =
            reported.iter().map(|&(action, pattern)| self.describe_wait(action, pattern)).collect();
        waits.sort();
        waits.dedup();
        Stall {
            waits,
            more_waits: unfinished
                .filter(|(_, pattern)| pattern.context.is_point_to_point())
                .count(),
            near_misses: near_misses
                .map(|unexpected| self.describe_wait(Action::Receive, unexpected))
                .collect(),
            awaits_external_event: self.is_inhibited(),
            has_paused_senders: pml.has_paused_senders(),
            in_flight: pml.in_flight().filter(|_| !self.has_dpm_activity()),
            inconclusive_reason: self.reason_not_to_abort(calls.len()).map(str::to_owned),
            calls: calls.into_iter().map(str::to_owned).collect(),
        }
    }

    fn is_inhibited(&self) -> bool {
        Rc::strong_count(&self.stall_state.inhibitors) > 1
    }

    /// Returns the reason why the job must not be ended for a deadlock, if there is one.
    fn reason_not_to_abort(&self, blocked_threads: usize) -> Option<&'static str> {
        if lock::is_enabled_for_program() && program_threads() != Some(blocked_threads) {
            Some("under MPI_THREAD_MULTIPLE a thread that is outside MPI may yet send")
        } else if self.is_inhibited() {
            Some("something outside MPI's messages, such as a generalized request, may end a wait")
        } else {
            (!self.stall_state.may_abort).then_some("mpi_abort_on_deadlock is off")
        }
    }

    /// Whether this is the receive with which a window listens all its life for other ranks'
    /// accesses. No call waits for it.
    fn is_window_listener(&self, pattern: &Pattern) -> bool {
        pattern.source == Pattern::ANY_SOURCE
            && matches!(
                self.stall_state.owner_lookup.get()(self.held(), pattern.context.comm()),
                Some(Owner::Object(_))
            )
    }

    fn describe_wait(&self, action: Action, Pattern { context, source, tag }: Pattern) -> Wait {
        let id = context.comm();
        let (object, action) = match self.stall_state.owner_lookup.get()(self.held(), id) {
            Some(Owner::Object(description)) => (description, Action::Access),
            Some(Owner::Communicator(name)) if !name.is_empty() => (name, action),
            _ => (format!("communicator {:#x}", id.0), action),
        };
        let action = if context.is_point_to_point() { action } else { Action::Collective };
        let has_tag =
            tag != Pattern::ANY_TAG && !matches!(action, Action::Collective | Action::Access);
        let peer = (source != Pattern::ANY_SOURCE).then_some(source.0);
        Wait { action, peer, tag: has_tag.then_some(tag), object }
    }
}

/// Lists the function that each of the program's blocked threads is in. The caller is about to
/// sleep.
fn blocked_calls(held: Held<'_>) -> Vec<&'static str> {
    let mut calls = held.sleepers().blocked_calls();
    calls.push(held.current_call());
    calls.retain(|&call| call != progress_thread::PSEUDO_CALL_NAME);
    calls.sort_unstable();
    calls
}

fn nearly_matches(unexpected: &Pattern, wanted: &Pattern) -> bool {
    let differences = [
        unexpected.context != wanted.context,
        ![unexpected.source, Pattern::ANY_SOURCE].contains(&wanted.source),
        ![unexpected.tag, Pattern::ANY_TAG].contains(&wanted.tag),
    ];
    [unexpected, wanted].iter().all(|pattern| pattern.context.is_point_to_point())
        && differences.into_iter().filter(|&differs| differs).count() == 1
}
