//! How operations fail.
//!
//! When a peer fails, every operation with it ends in an error, and so does every later one. A
//! receive from any source fails if the peer could have matched it.
//!
//! A rank that cannot finish a collective would leave the others waiting for its messages. So it
//! *revokes* that collective's context and tag, which fails their unmatched operations on all
//! ranks.

use std::num::NonZeroU32;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::endpoint::SendState;
use super::operation::Stage;
use super::wire::Frame;
use super::{Context, Pattern, Pml, State};
use crate::btl::Header;
use crate::comm::CommId;
use crate::group::Group;
use crate::peer::Peer;
use crate::{Class, Error, Result, error};

/// The index of the recorded error with which an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(NonZeroU32);

/// What the failure of a peer leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnPeerFailure {
    EndJob,
    FailOperations,
}

/// Something that went wrong during a BTL's poll, and that is handled after that poll.
pub(super) enum Fault {
    Peer(Peer, Error),
    Revoked {
        by: Peer,
        context: Context,
        tag: i32,
        cause: Error,
    },
    /// A BTL cannot go on, or has lost frames and cannot tell whose. This ends the job.
    Fatal(Error),
    Malformed(Peer, Header),
    Warning {
        topic: &'static str,
        message: String,
    },
}

#[derive(Default)]
pub(super) struct Failures {
    errors: Slab<Error>,
    peers: FxHashMap<Peer, Failure>,
    /// [`Pattern::ANY_TAG`] stands for a whole context.
    revoked: FxHashMap<(Context, i32), Failure>,
    /// For each communicator, the processes that a receive from any source could match.
    sources: FxHashMap<CommId, Rc<Group>>,
}

impl Failures {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    /// Returns the failure that ends an unmatched operation with this pattern.
    #[inline]
    pub fn for_pattern(&self, pattern: &Pattern) -> Option<Failure> {
        if self.is_empty() {
            return None;
        }
        let source_failure = match pattern.source {
            Pattern::ANY_SOURCE => self.for_group(self.sources.get(&pattern.context.comm())?),
            peer => self.for_peer(peer),
        };
        source_failure.or_else(|| self.for_revoked(pattern))
    }

    #[inline]
    pub fn for_peer(&self, peer: Peer) -> Option<Failure> {
        if self.is_empty() { None } else { self.peers.get(&peer).copied() }
    }

    fn for_group(&self, group: &Group) -> Option<Failure> {
        self.peers.iter().find(|(peer, _)| group.contains(**peer)).map(|(_, &failure)| failure)
    }

    #[inline]
    pub fn for_revoked(&self, &Pattern { context, tag, .. }: &Pattern) -> Option<Failure> {
        if self.is_empty() {
            return None;
        }
        [tag, Pattern::ANY_TAG].iter().find_map(|&tag| self.revoked.get(&(context, tag)).copied())
    }

    pub fn has_failed_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn describe_revoked(&self, context: Context, tag: i32) -> String {
        let failure = self.revoked.get(&(context, tag));
        failure.map(|&failure| self.error(failure).to_string()).unwrap_or_default()
    }

    pub fn forget_peer(&mut self, peer: Peer) {
        if let Some(failure) = self.peers.remove(&peer) {
            self.errors.remove(failure.index());
        }
    }

    fn record(&mut self, error: Error) -> Failure {
        Failure(NonZeroU32::MIN.saturating_add(self.errors.insert(error) as u32))
    }

    fn error(&self, failure: Failure) -> Error {
        let recorded = self.errors.get(failure.index()).cloned();
        recorded
            .unwrap_or_else(|| error!(Other, "the operation failed, and its communicator is freed"))
    }
}

impl Failure {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Pml {
    /// Sets the function that decides what the failure of a peer leads to. By default, such a
    /// failure ends the job.
    ///
    /// The decision is made as soon as the peer fails. It cannot wait for an MPI call to return the
    /// error, because a lost message may already have completed at its sender, and then no call
    /// sees it. `decide` must not call the pml.
    pub fn on_peer_failure(&mut self, decide: impl Fn() -> OnPeerFailure + 'static) {
        self.on_peer_failure = Box::new(decide);
    }

    #[cold]
    pub fn error(&self, failure: Failure) -> Error {
        self.state.failures.error(failure)
    }

    /// Fails if a member of `group` has failed.
    #[inline]
    pub fn check_group(&self, group: &Group) -> Result<()> {
        let failures = &self.state.failures;
        if failures.is_empty() {
            return Ok(());
        }
        failures.for_group(group).map_or(Ok(()), |failure| Err(self.error(failure)))
    }

    /// Fails if this context and tag are revoked.
    #[inline]
    pub(crate) fn check_revoked(&self, context: Context, tag: i32) -> Result<()> {
        let pattern = Pattern { context, source: Pattern::ANY_SOURCE, tag };
        self.state.failures.for_revoked(&pattern).map_or(Ok(()), |failure| Err(self.error(failure)))
    }

    /// Fails the unmatched operations with this context and tag, now and later, here and at
    /// `peers`. It does nothing if they are revoked already.
    #[cold]
    pub(crate) fn revoke(
        &mut self,
        context: Context,
        tag: i32,
        cause: &Error,
        peers: impl Iterator<Item = Peer>,
    ) {
        if self.check_revoked(context, tag).is_err() {
            return;
        }
        self.revoke_locally(context, tag, cause.clone());
        let (me, class) = (self.proc_table.me(), cause.class());
        for peer in peers.filter(|&peer| peer != me) {
            self.state.endpoints.queue_control(peer, Frame::Revoke { context, tag, class });
            self.state.never_received -= 1;
        }
        self.flush();
    }

    fn revoke_locally(&mut self, context: Context, tag: i32, cause: Error) {
        let failure = self.state.failures.record(cause);
        self.state.failures.revoked.insert((context, tag), failure);
        self.state.fail_unmatched();
        self.discard_matching(Pattern { context, source: Pattern::ANY_SOURCE, tag });
        self.deregister_unused_keys();
        self.wake_word_waiters();
    }

    pub(crate) fn add_comm(&mut self, id: CommId, sources: Rc<Group>) {
        self.state.failures.sources.insert(id, sources);
    }

    /// Drops all that is kept for a communicator that has been freed.
    pub(crate) fn remove_comm(&mut self, id: CommId, contexts: impl Iterator<Item = Context>) {
        for context in contexts {
            self.discard_matching(Pattern {
                context,
                source: Pattern::ANY_SOURCE,
                tag: Pattern::ANY_TAG,
            });
        }
        let Failures { errors, revoked, sources, .. } = &mut self.state.failures;
        sources.remove(&id);
        for (_, failure) in revoked.extract_if(|(context, _), _| context.comm() == id) {
            errors.remove(failure.index());
        }
    }

    #[inline(always)]
    pub(super) fn handle_faults(&mut self) {
        if !self.state.faults.is_empty() {
            self.handle_each_fault();
        }
    }

    #[cold]
    fn handle_each_fault(&mut self) {
        for fault in std::mem::take(&mut self.state.faults) {
            match fault {
                Fault::Peer(peer, cause) => self.fail_peer(peer, &cause),
                Fault::Revoked { by, context, tag, cause } => {
                    if self.check_revoked(context, tag).is_ok() {
                        let by = self.proc_table.describe(by);
                        let cause = cause.context(format_args!("the call failed on {by}"));
                        self.revoke_locally(context, tag, cause);
                    }
                }
                Fault::Warning { topic, message } => {
                    let me = self.proc_table.describe(self.proc_table.me());
                    self.bootstrap.warn(topic, &format!("{me}: {message}"));
                }
                Fault::Fatal(cause) => self.abort(&cause.to_string()),
                Fault::Malformed(peer, header) => self.abort(&format!(
                    "{} sent a frame that makes no sense here ({header:x?}). Check that every host \
                     runs the same version of Convoy, and that the program does not write outside \
                     its memory.",
                    self.proc_table.describe(peer)
                )),
            }
        }
    }

    fn fail_peer(&mut self, peer: Peer, cause: &Error) {
        if self.state.failures.for_peer(peer).is_some() {
            return;
        }
        if (self.on_peer_failure)() == OnPeerFailure::EndJob {
            self.abort(&cause.to_string());
        }
        let me = self.proc_table.describe(self.proc_table.me());
        self.bootstrap.warn("pml_peer_failed", &format!("{me}: {cause}"));
        let failure = self.state.failures.record(Error::new(Class::ProcAborted, cause));
        self.state.failures.peers.insert(peer, failure);
        self.state.fail_unmatched();
        self.state.close_endpoint(peer, failure);
        self.deregister_unused_keys();
        self.wake_word_waiters();
    }

    fn abort(&self, cause: &str) -> ! {
        let me = self.proc_table.describe(self.proc_table.me());
        self.bootstrap.abort(1, &format!("{me}: {cause}"))
    }
}

impl State {
    fn fail_unmatched(&mut self) {
        let operations = self.operations.in_progress();
        let failing =
            operations.filter_map(|(id, it)| Some((id, self.failures.for_pattern(&it.pattern())?)));
        for (id, failure) in failing.collect::<Vec<_>>() {
            self.end_if_unmatched(id, Stage::Failed(failure));
        }
        // A blocking call may wait for something other than an operation.
        self.operations.wake(None);
    }

    /// Fails every operation with a peer, whose BTL uses none of their buffers any more.
    fn close_endpoint(&mut self, peer: Peer, failure: Failure) {
        let endpoint = self.endpoints.get_or_create(peer);
        endpoint.state = SendState::Failed;
        endpoint.partial_eager = None;
        endpoint.clear_queues();
        self.flow_control.forget(peer);
        let operations = self.operations.in_progress();
        let failing: Vec<u32> =
            operations.filter(|(_, it)| it.peer == peer).map(|(id, _)| id).collect();
        for id in failing {
            let operation = &mut self.operations[id];
            // The key of a receive is the sender's, and not a registration of this process.
            if operation.stage == Stage::AwaitingCts {
                self.unused_keys.extend(operation.rendezvous().key.take().map(|key| (peer, key)));
            }
            self.operations.end(id, Stage::Failed(failure));
        }
    }
}
