//! The pml's part in a fault-tolerant job: it acts on the [failure detector's](crate::ft) notices.
//!
//! A process that is announced as dead is first *evicted* from every BTL, which delivers the frames
//! that have arrived and gives back the memory that it has borrowed. Then its operations fail.
//!
//! A collective fails at once if it needs that process. Any other collective of which it is a member
//! fails after a *grace period*, in case it waits for a rank that has given up. One in which the dead
//! process had done its part can finish meanwhile.

use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Pattern, Pml};
use crate::btl::Sleep;
use crate::comm::{CommId, ContextKind};
use crate::engine::Progress;
use crate::ft::{CommName, FailureDetector, Notice, Revocation};
use crate::group::Group;
use crate::peer::{Name, Peer};
use crate::{Class, Error, Result};

/// How long a process may sleep while a BTL has not finished an eviction.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Tolerance {
    detector: Rc<dyn FailureDetector>,
    grace_period: Duration,
    grace_ends_at: Option<Instant>,
    evictions: Vec<(Peer, Error)>,
    /// The failed processes of other jobs, which the proc table may come to have later.
    foreign_failures: FxHashMap<Name, Error>,
    /// The revocations of communicators that this process does not have, or not yet.
    early_revocations: FxHashMap<CommName, Error>,
}

impl Pml {
    /// Makes the job go on when a process fails.
    pub fn tolerate_failures(&mut self, detector: Rc<dyn FailureDetector>, grace_period: Duration) {
        self.tolerance = Some(Box::new(Tolerance {
            detector,
            grace_period,
            grace_ends_at: None,
            evictions: Vec::new(),
            foreign_failures: FxHashMap::default(),
            early_revocations: FxHashMap::default(),
        }));
    }

    /// Returns the failure detector of a fault-tolerant job.
    #[inline]
    pub fn failure_detector(&self) -> Option<&Rc<dyn FailureDetector>> {
        self.tolerance.as_ref().map(|tolerance| &tolerance.detector)
    }

    pub(super) fn detector_descriptor(&self) -> Option<RawFd> {
        Some(self.failure_detector()?.descriptor()?.as_raw_fd())
    }

    /// Lists the processes of other jobs whose failures have been announced, with the causes.
    pub fn foreign_failures(&self) -> impl Iterator<Item = (&Name, &Error)> {
        self.tolerance.iter().flat_map(|tolerance| &tolerance.foreign_failures)
    }

    /// Fails a process that has just been added to the proc table, if it is known to be dead.
    pub fn note_new_peer(&mut self, peer: Peer) {
        let (name, tolerance) = (self.proc_table.name(peer), self.tolerance.as_ref());
        if let Some(cause) = tolerance.and_then(|it| it.foreign_failures.get(&name)).cloned() {
            self.evict(peer, cause);
        }
    }

    /// Begins to fail a peer whose death a launcher has announced, here or to another process.
    pub fn evict(&mut self, peer: Peer, cause: Error) {
        if let Some(tolerance) = &mut self.tolerance
            && self.state.failures.for_peer(peer).is_none()
            && tolerance.evictions.iter().all(|&(other, _)| other != peer)
        {
            tolerance.evictions.push((peer, cause));
        }
    }

    /// Fails if a member of `group` has failed, and the grace period is over.
    pub(crate) fn check_group_past_grace(&self, group: &Group) -> Result<()> {
        self.check(self.state.failures.for_group_past_grace(group))
    }

    #[inline(never)]
    pub(super) fn poll_detector(&mut self) -> Progress {
        let mut progress = self.take_notices();
        let Some(tolerance) = &mut self.tolerance else { return progress };
        if tolerance.grace_ends_at.take_if(|end| *end <= Instant::now()).is_some() {
            self.end_grace_period();
            progress = Progress::Made;
        }
        progress |= self.advance_evictions();
        progress
    }

    /// Returns how long the process may sleep, as far as failures are concerned.
    pub(super) fn arm_detector(&self) -> Sleep {
        match self.tolerance.as_deref() {
            Some(tolerance) if tolerance.detector.refresh() => Sleep::No,
            Some(tolerance) if !tolerance.evictions.is_empty() => Sleep::AtMost(EVICTION_PAUSE),
            Some(Tolerance { grace_ends_at: Some(end), .. }) => {
                Sleep::AtMost(end.saturating_duration_since(Instant::now()))
            }
            _ => Sleep::UntilWoken,
        }
    }

    fn take_notices(&mut self) -> Progress {
        let notices = self.failure_detector().map(|it| it.take_notices()).unwrap_or_default();
        let progress = Progress::made_if(!notices.is_empty());
        for notice in notices {
            match notice {
                Notice::Failed { job, ranks, cause } => {
                    let cause = Error::new(Class::ProcFailed, cause);
                    for rank in ranks {
                        self.on_announced_failure(Name { job, rank }, &cause);
                    }
                }
                Notice::Revoked(Revocation { comm, class, cause }) => {
                    self.on_announced_revocation(comm, Error::new(class, cause))
                }
            }
        }
        progress
    }

    fn on_announced_failure(&mut self, process: Name, cause: &Error) {
        if let Some(tolerance) = &mut self.tolerance
            && process.job != self.proc_table.job().id
        {
            tolerance.foreign_failures.insert(process, cause.clone());
        }
        match self.proc_table.find(process) {
            Some(peer) if peer != self.proc_table.me() => self.evict(peer, cause.clone()),
            _ => {}
        }
    }

    fn on_announced_revocation(&mut self, comm: CommName, cause: Error) {
        if self.name_of(comm.id) != Some(comm) {
            self.tolerance.as_mut().map(|it| it.early_revocations.insert(comm, cause));
        } else if self.check_comm_revoked(comm.id).is_ok() {
            let context = comm.id.context(ContextKind::PointToPoint);
            self.revoke_locally(context, Pattern::ANY_TAG, cause);
        }
    }

    pub(super) fn apply_early_revocation(&mut self, id: CommId) {
        if self.tolerance.is_some()
            && let Some(comm) = self.name_of(id)
            && let Some(tolerance) = &mut self.tolerance
            && let Some(cause) = tolerance.early_revocations.remove(&comm)
        {
            self.on_announced_revocation(comm, cause);
        }
    }

    pub(super) fn announce_revocation(&self, id: CommId, cause: &Error) {
        if let (Some(detector), Some(comm)) = (self.failure_detector(), self.name_of(id)) {
            detector.announce(Revocation { comm, class: cause.class(), cause: cause.to_string() });
        }
    }

    fn name_of(&self, id: CommId) -> Option<CommName> {
        let members = &self.state.failures.comm(id)?.members;
        let leaders = [&members.local, &members.sources].map(|it| it.peers().next());
        let leader = leaders.into_iter().flatten().map(|peer| self.proc_table.name(peer)).min()?;
        Some(CommName { id, leader })
    }

    /// Picks a live member of each other job. That job may have another mpiexec, to which its
    /// member then passes a revocation on.
    pub(super) fn one_of_each_other_job(&self, members: impl Iterator<Item = Peer>) -> Vec<Peer> {
        let is_candidate =
            |&peer: &Peer| self.proc_table.is_foreign(peer) && self.check_peer(peer).is_ok();
        let by_job = members.filter(is_candidate).map(|it| (self.proc_table.name(it).job, it));
        FxHashMap::from_iter(by_job).into_values().collect()
    }

    /// Fails a peer that a BTL has given up, once the launcher has made sure that it is dead.
    pub(super) fn confirm_and_fail(&mut self, peer: Peer, cause: &Error) {
        let announced_cause = |pml: &Self| {
            let mut evictions = pml.tolerance.iter().flat_map(|it| &it.evictions);
            evictions.find(|&&(other, _)| other == peer).map(|(_, cause)| cause.clone())
        };
        if let Some(detector) = self.failure_detector().filter(|_| announced_cause(self).is_none())
        {
            detector.confirm_failure(self.proc_table.name(peer), &cause.to_string());
            self.take_notices();
        }
        let cause = announced_cause(self).unwrap_or_else(|| Error::new(Class::ProcFailed, cause));
        // The other BTLs may still hold a connection, which would keep them from closing.
        self.evict(peer, cause.clone());
        self.fail_and_begin_grace_period(peer, cause);
    }

    fn advance_evictions(&mut self) -> Progress {
        let Some(tolerance) = self.tolerance.as_mut().filter(|it| !it.evictions.is_empty()) else {
            return Progress::Idle;
        };
        let is_evicted = |&mut (peer, _): &mut (Peer, Error)| {
            let btls = self.btls.iter_mut().map(|(_, btl)| btl.evict(peer, &mut self.state));
            btls.filter(|evicted| evicted.is_pending()).count() == 0
        };
        let evicted = Vec::from_iter(tolerance.evictions.extract_if(.., is_evicted));
        let progress = Progress::made_if(!evicted.is_empty());
        for (peer, cause) in evicted {
            if self.state.failures.for_peer(peer).is_none() {
                self.fail_and_begin_grace_period(peer, cause);
            }
        }
        progress
    }

    fn fail_and_begin_grace_period(&mut self, peer: Peer, cause: Error) {
        self.fail_peer(peer, cause);
        if let Some(tolerance) = &mut self.tolerance {
            tolerance.grace_ends_at.get_or_insert(Instant::now() + tolerance.grace_period);
        }
    }

    fn end_grace_period(&mut self) {
        for id in self.state.failures.end_grace_period() {
            self.discard_messages_of(id, ContextKind::is_collective);
        }
        self.fail_unmatched();
    }
}
