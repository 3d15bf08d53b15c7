//! The record of failed peers and of revocations, which says whether an operation must fail.

use std::num::NonZeroU32;
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::{Context, Pattern};
use crate::comm::CommId;
use crate::group::Group;
use crate::peer::Peer;
use crate::task::TaskId;
use crate::{Error, error};

/// The index of the recorded error with which an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(NonZeroU32);

impl Failure {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A communicator's groups. For an intracommunicator the two are the same.
pub(crate) struct Members {
    pub local: Rc<Group>,
    /// The processes that a receive from any source could match.
    pub sources: Rc<Group>,
}

impl Members {
    fn contains(&self, peer: Peer) -> bool {
        self.local.contains(peer) || self.sources.contains(peer)
    }
}

pub(super) struct CommFailures {
    pub members: Members,
    /// The members that have failed, in the order in which that became known.
    pub failed: Vec<Peer>,
    /// How many of those the program has acknowledged.
    acknowledged: usize,
}

#[derive(Default)]
pub(super) struct Failures {
    /// Counts the changes that can make an operation fail.
    pub events: u64,
    /// The tasks to wake at the next of those.
    pub watchers: Vec<TaskId>,
    errors: Slab<Error>,
    peers: IndexMap<Peer, Failure, FxBuildHasher>,
    /// How many of the first `peers` are past their grace period, and so fail every collective of
    /// which they are members.
    past_grace: usize,
    revoked: FxHashMap<(Context, i32), Failure>,
    revoked_comms: FxHashMap<CommId, Failure>,
    comms: FxHashMap<CommId, CommFailures>,
}

impl Failures {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    pub fn has_failed_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    /// Returns the failure that ends an unmatched operation with this pattern.
    #[inline]
    pub fn for_pattern(&self, &Pattern { context, source, tag }: &Pattern) -> Option<Failure> {
        if self.is_empty() {
            return None;
        }
        self.for_revoked(context, tag).or_else(|| match source {
            Pattern::ANY_SOURCE => self.for_any_source(context),
            peer => self.for_peer(peer),
        })
    }

    fn for_any_source(&self, context: Context) -> Option<Failure> {
        let comm = self.comms.get(&context.comm()).filter(|_| context.kind().is_revocable())?;
        let mut unacknowledged = comm.failed[comm.acknowledged..].iter();
        self.for_peer(*unacknowledged.find(|&&peer| comm.members.sources.contains(peer))?)
    }

    #[inline]
    pub fn for_peer(&self, peer: Peer) -> Option<Failure> {
        if self.is_empty() { None } else { self.peers.get(&peer).copied() }
    }

    #[inline]
    pub fn for_group(&self, group: &Group) -> Option<Failure> {
        if self.is_empty() { None } else { self.first_in(group, self.peers.len()) }
    }

    pub fn for_group_past_grace(&self, group: &Group) -> Option<Failure> {
        self.first_in(group, self.past_grace)
    }

    fn first_in(&self, group: &Group, among: usize) -> Option<Failure> {
        let mut peers = self.peers.iter().take(among);
        peers.find(|(peer, _)| group.contains(**peer)).map(|(_, &failure)| failure)
    }

    /// Returns the failure that ends all operations with this context and tag. With
    /// [`Pattern::ANY_TAG`], it is one that ends those of every tag.
    #[inline]
    pub fn for_revoked(&self, context: Context, tag: i32) -> Option<Failure> {
        if self.is_empty() { None } else { self.look_up_revoked(context, tag) }
    }

    #[inline(never)]
    fn look_up_revoked(&self, context: Context, tag: i32) -> Option<Failure> {
        let (id, kind) = (context.comm(), context.kind());
        let of_member = || {
            let first = self.comms.get(&id).filter(|_| kind.is_collective())?.failed.first()?;
            let (index, _, &failure) = self.peers.get_full(first)?;
            (index < self.past_grace).then_some(failure)
        };
        (self.for_revoked_comm(id).filter(|_| kind.is_revocable()))
            .or_else(|| self.revoked.get(&(context, tag)).copied())
            .or_else(of_member)
    }

    #[inline]
    pub fn for_revoked_comm(&self, id: CommId) -> Option<Failure> {
        if self.is_empty() { None } else { self.revoked_comms.get(&id).copied() }
    }

    pub fn describe_revoked(&self, context: Context, tag: i32) -> String {
        let failure = self.for_revoked(context, tag);
        failure.map(|failure| self.error(failure).to_string()).unwrap_or_default()
    }

    pub fn error(&self, failure: Failure) -> Error {
        let recorded = self.errors.get(failure.index()).cloned();
        recorded
            .unwrap_or_else(|| error!(Other, "the operation failed, and its communicator is freed"))
    }

    fn record(&mut self, error: Error) -> Failure {
        self.events += 1;
        Failure(NonZeroU32::MIN.saturating_add(self.errors.insert(error) as u32))
    }

    pub fn add_peer(&mut self, peer: Peer, cause: Error) -> Failure {
        let failure = self.record(cause);
        self.peers.insert(peer, failure);
        for comm in self.comms.values_mut().filter(|comm| comm.members.contains(peer)) {
            comm.failed.push(peer);
        }
        failure
    }

    pub fn forget_peer(&mut self, peer: Peer) {
        if let Some((index, _, failure)) = self.peers.shift_remove_full(&peer) {
            self.past_grace -= usize::from(index < self.past_grace);
            self.errors.remove(failure.index());
        }
    }

    /// Ends the grace period of every failure so far, and returns the communicators that have one.
    pub fn end_grace_period(&mut self) -> Vec<CommId> {
        self.past_grace = self.peers.len();
        self.events += 1;
        self.comms.iter().filter(|(_, comm)| !comm.failed.is_empty()).map(|(&id, _)| id).collect()
    }

    pub fn add_revoked(&mut self, context: Context, tag: i32, cause: Error) {
        let failure = self.record(cause);
        self.revoked.insert((context, tag), failure);
    }

    pub fn add_revoked_comm(&mut self, id: CommId, cause: Error) {
        let failure = self.record(cause);
        self.revoked_comms.insert(id, failure);
    }

    pub fn comm(&self, id: CommId) -> Option<&CommFailures> {
        self.comms.get(&id)
    }

    pub fn add_comm(&mut self, id: CommId, members: Members) {
        let failed = self.peers.keys().copied().filter(|&peer| members.contains(peer)).collect();
        self.comms.insert(id, CommFailures { members, failed, acknowledged: 0 });
    }

    pub fn remove_comm(&mut self, id: CommId) {
        self.comms.remove(&id);
        let of_operations = self.revoked.extract_if(|(context, _), _| context.comm() == id);
        for failure in of_operations.map(|(_, it)| it).chain(self.revoked_comms.remove(&id)) {
            self.errors.remove(failure.index());
        }
    }

    pub fn acknowledge(&mut self, id: CommId, count: usize) -> usize {
        self.comms.get_mut(&id).map_or(0, |comm| {
            comm.acknowledged = comm.acknowledged.max(count.min(comm.failed.len()));
            comm.acknowledged
        })
    }
}
