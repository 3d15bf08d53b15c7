//! Tells the launcher what a rank that has slept for a while is waiting for.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use convoy_core::btl::Sleep;
use convoy_core::comm::CommId;
use convoy_core::pml::Pattern;
use convoy_core::stall::{Action, Observer, Stall, Wait};

use crate::{Process, lock};

/// How long a rank sleeps undisturbed before it says so.
const QUIET: Duration = Duration::from_secs(1);
const WAITS_TOLD: usize = 6;
const NEAR_MISSES_TOLD: usize = 2;

static CALL: AtomicPtr<&str> = AtomicPtr::new(std::ptr::null_mut());

/// Notes which MPI function the program has called, in one plain store.
#[inline(always)]
pub fn note_call(name: &'static &'static str) {
    CALL.store(std::ptr::from_ref(name).cast_mut(), Ordering::Relaxed);
}

/// Finds the name that the program has given a communicator.
pub type Namer = fn(CommId) -> Option<String>;

/// What a stall tells that the pml does not know.
pub(crate) struct Notes {
    may_abort: bool,
    probe: Cell<Option<Pattern>>,
    namer: Cell<Namer>,
    outsiders: Rc<()>,
}

impl Notes {
    pub fn new(may_abort: bool) -> Self {
        Self {
            may_abort,
            probe: Cell::new(None),
            namer: Cell::new(|_| None),
            outsiders: Rc::new(()),
        }
    }
}

/// While one of these lives, no deadlock is declared.
pub struct Outsider {
    _counted: Rc<()>,
}

impl Process {
    pub fn name_communicators_with(&self, namer: Namer) {
        self.notes.namer.set(namer);
    }

    /// For anything that can end a wait and is not a message: a generalized request, a
    /// transfer that the kernel or another thread carries out.
    pub fn expect_outsider(&self) -> Outsider {
        Outsider { _counted: self.notes.outsiders.clone() }
    }

    /// Waits until a receive of `wanted` would match.
    pub fn wait_for_message(&self, wanted: Pattern) {
        self.notes.probe.set(Some(wanted));
        self.wait_until(|| self.engine().pml().probe(&wanted).is_some());
        self.notes.probe.set(None);
    }

    fn stall(&self) -> Stall {
        let pml = self.engine().pml();
        let probe = self.notes.probe.get().map(|wanted| (Action::Probe, wanted));
        let mut unfinished = probe.into_iter().chain(pml.unfinished());
        let told: Vec<_> = unfinished.by_ref().take(WAITS_TOLD).collect();
        let is_near = |held: &Pattern| {
            told.iter()
                .any(|(action, wanted)| *action != Action::Send && nearly_matches(held, wanted))
        };
        let near_misses = pml.unreceived().filter(is_near).take(NEAR_MISSES_TOLD);
        let mut waits: Vec<_> =
            told.iter().map(|&(action, what)| self.describe(action, what)).collect();
        waits.sort();
        waits.dedup();
        // SAFETY: the pointer is null or was made from a static reference.
        let call = unsafe { CALL.load(Ordering::Relaxed).as_ref() };
        Stall {
            call: call.filter(|_| !lock::is_enabled()).map(|&name| name.to_owned()),
            waits,
            more_waits: unfinished.filter(|(_, what)| what.context.is_point_to_point()).count(),
            near_misses: near_misses.map(|held| self.describe(Action::Receive, held)).collect(),
            ledger: pml.ledger().filter(|_| !self.deals_with_others()),
            caveat: self.caveat().map(str::to_owned),
        }
    }

    fn caveat(&self) -> Option<&'static str> {
        if lock::is_enabled() {
            Some("under MPI_THREAD_MULTIPLE or mpi_async_progress another thread may yet send")
        } else if Rc::strong_count(&self.notes.outsiders) > 1 {
            Some("something outside MPI's messages, such as a generalized request, may end a wait")
        } else {
            (!self.notes.may_abort).then_some("mpi_abort_on_deadlock is off")
        }
    }

    fn describe(&self, action: Action, Pattern { context, source, tag }: Pattern) -> Wait {
        let id = context.comm();
        let name = self.notes.namer.get()(id).filter(|name| !name.is_empty());
        let communicator = name.unwrap_or_else(|| format!("communicator {:#x}", id.0));
        if !context.is_point_to_point() {
            return Wait { action: Action::Collective, peer: None, tag: None, communicator };
        }
        let peer = (source != Pattern::ANY_SOURCE).then_some(source.0);
        Wait { action, peer, tag: (tag != Pattern::ANY_TAG).then_some(tag), communicator }
    }
}

fn nearly_matches(held: &Pattern, wanted: &Pattern) -> bool {
    let differences = [
        held.context != wanted.context,
        ![held.source, Pattern::ANY_SOURCE].contains(&wanted.source),
        ![held.tag, Pattern::ANY_TAG].contains(&wanted.tag),
    ];
    [held, wanted].iter().all(|pattern| pattern.context.is_point_to_point())
        && differences.into_iter().filter(|&differs| differs).count() == 1
}

/// One wait's dealings with the launcher. When the wait ends, it withdraws what it has said.
pub(crate) struct Vigil<'a> {
    process: &'a Process,
    quiet_since: Option<Instant>,
    told: Option<Box<Stall>>,
}

impl<'a> Vigil<'a> {
    #[inline]
    pub fn new(process: &'a Process) -> Self {
        Self { process, quiet_since: None, told: None }
    }

    fn observer(&self) -> Option<&'a dyn Observer> {
        self.process.engine().rte().observer()
    }

    /// To be called before a sleep, when a poll has found nothing and the wait is not over. Says
    /// how long the sleep may be, and what else should end it.
    pub fn review(&mut self) -> (Sleep, Option<BorrowedFd<'a>>) {
        let Some(observer) = self.observer() else { return (Sleep::UntilWoken, None) };
        if self.told.as_deref().is_some_and(|told| *told != self.process.stall()) {
            self.disturb();
        }
        if self.told.is_none() {
            let quiet = self.quiet_since.get_or_insert_with(Instant::now).elapsed();
            if quiet < QUIET {
                return (Sleep::AtMost(QUIET - quiet), None);
            }
            observer.stalled(self.told.insert(Box::new(self.process.stall())));
        }
        observer.confirm();
        (Sleep::UntilWoken, observer.questions())
    }

    /// Something has happened.
    #[inline]
    pub fn disturb(&mut self) {
        self.quiet_since = None;
        if self.told.is_some() {
            self.withdraw();
        }
    }

    #[cold]
    fn withdraw(&mut self) {
        self.told = None;
        self.observer().inspect(|observer| observer.moving());
    }
}

impl Drop for Vigil<'_> {
    #[inline]
    fn drop(&mut self) {
        self.disturb();
    }
}
