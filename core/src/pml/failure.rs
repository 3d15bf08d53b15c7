//! How operations fail.
//!
//! When a peer fails, every operation with it ends in an error, and so does every later one. A
//! receive from any source fails if the peer could have matched it, until the program has
//! *acknowledged* that failure on the communicator. Operations also fail when they are
//! [revoked](super::revocation).

use std::task;

use super::endpoint::SendState;
use super::failure_record::{Failure, Members};
use super::operation::{Stage, Waiter};
use super::{Context, Pattern, Pml, RequestId, State};
use crate::btl::Header;
use crate::comm::CommId;
use crate::group::Group;
use crate::peer::Peer;
use crate::task::TaskId;
use crate::{Class, Error, Result, error};

/// What the failure of a peer leads to, in a job that is not [fault tolerant](super::tolerance).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnPeerFailure {
    EndJob,
    FailOperations,
}

/// Something that went wrong during a BTL's poll, and that is handled after that poll.
pub(super) enum Fault {
    Peer(Peer, Error),
    /// [`Pattern::ANY_TAG`] stands for the context's whole communicator.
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

    #[inline]
    pub(super) fn check(&self, failure: Option<Failure>) -> Result<()> {
        failure.map_or(Ok(()), |failure| Err(self.error(failure)))
    }

    /// A count that grows with each failure and each revocation. It is 0 until the first.
    #[inline]
    pub fn failure_events(&self) -> u64 {
        self.state.failures.events
    }

    /// Wakes the calling task when [`Pml::failure_events`] next grows.
    pub fn wake_on_failure(&mut self, context: &task::Context<'_>) {
        let watchers = &mut self.state.failures.watchers;
        watchers.extend(TaskId::of(context).filter(|task| !watchers.contains(task)));
    }

    pub fn check_peer(&self, peer: Peer) -> Result<()> {
        self.check(self.state.failures.for_peer(peer))
    }

    /// Fails if a member of `group` has failed.
    #[inline]
    pub fn check_group(&self, group: &Group) -> Result<()> {
        self.check(self.state.failures.for_group(group))
    }

    pub(crate) fn add_comm(&mut self, id: CommId, members: Members) {
        self.state.failures.add_comm(id, members);
        self.apply_early_revocation(id);
    }

    /// Whether this process has a communicator with this id that is not freed.
    pub fn has_comm(&self, id: CommId) -> bool {
        self.state.failures.comm(id).is_some()
    }

    /// Drops all that is kept for a communicator that has been freed.
    pub(crate) fn remove_comm(&mut self, id: CommId) {
        self.discard_messages_of(id, |_| true);
        self.state.failures.remove_comm(id);
    }

    /// Lists a communicator's failed members, in the order in which they became known here.
    pub(crate) fn failed_members(&self, id: CommId) -> &[Peer] {
        self.state.failures.comm(id).map_or(&[], |comm| &comm.failed)
    }

    /// Acknowledges up to `count` of the first [`Pml::failed_members`], and returns how many are
    /// acknowledged now. An [interrupted](Stage::Interrupted) receive may then wait again.
    pub(crate) fn acknowledge(&mut self, id: CommId, count: usize) -> usize {
        let State { failures, operations, .. } = &mut self.state;
        let acknowledged = failures.acknowledge(id, count);
        let resumed = operations.in_progress().filter(|(_, it)| {
            matches!(it.stage, Stage::Interrupted(_))
                && failures.for_pattern(&it.pattern()).is_none()
        });
        for id in Vec::from_iter(resumed.map(|(id, _)| id)) {
            operations[id].stage = Stage::Posted;
        }
        acknowledged
    }

    /// Fails if a receive is [interrupted](Stage::Interrupted).
    pub(crate) fn check_not_interrupted(&self, &RequestId(id): &RequestId) -> Result<()> {
        let Stage::Interrupted(failure) = self.state.operations[id].stage else { return Ok(()) };
        Err(error!(
            ProcFailedPending,
            "{}, and may have been the sender. The receive is still pending: acknowledge the \
             failure with MPIX_Comm_ack_failed, and wait again",
            self.error(failure)
        ))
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
                Fault::Peer(peer, _) if self.state.failures.for_peer(peer).is_some() => {}
                Fault::Peer(peer, cause) if self.tolerance.is_some() => {
                    self.confirm_and_fail(peer, &cause)
                }
                Fault::Peer(peer, cause) => self.fail_peer_or_end_job(peer, &cause),
                Fault::Revoked { by, context, tag, cause } => {
                    self.on_revocation(by, context, tag, cause)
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

    fn fail_peer_or_end_job(&mut self, peer: Peer, cause: &Error) {
        if (self.on_peer_failure)() == OnPeerFailure::EndJob {
            self.abort(&cause.to_string());
        }
        let me = self.proc_table.describe(self.proc_table.me());
        self.bootstrap.warn("pml_peer_failed", &format!("{me}: {cause}"));
        self.fail_peer(peer, Error::new(Class::ProcAborted, cause));
    }

    /// Fails every operation with a peer, whose BTL uses none of their buffers any more.
    pub(super) fn fail_peer(&mut self, peer: Peer, cause: Error) {
        let failure = self.state.failures.add_peer(peer, cause);
        self.fail_unmatched();
        self.state.close_endpoint(peer, failure);
        self.deregister_unused_keys();
    }

    /// Ends the unmatched operations that the recorded failures doom, and wakes whoever waits for
    /// something other than an operation.
    pub(super) fn fail_unmatched(&mut self) {
        let State { operations, failures, .. } = &self.state;
        let failing = (operations.in_progress())
            .filter_map(|(id, it)| Some((id, failures.for_pattern(&it.pattern())?)));
        for (id, failure) in failing.collect::<Vec<_>>() {
            self.fail_if_unmatched(id, failure);
        }
        self.deregister_unused_keys();
        let State { operations, failures, .. } = &mut self.state;
        operations.wake(None);
        failures.watchers.drain(..).for_each(|task| operations.wake(Some(task)));
        self.wake_word_waiters();
    }

    /// Fails an unmatched operation. In a fault-tolerant job, the program's receive from any source
    /// is only interrupted.
    pub(super) fn fail_if_unmatched(&mut self, id: u32, failure: Failure) {
        let State { operations, failures, .. } = &mut self.state;
        let operation = &mut operations[id];
        let Pattern { context, source, tag } = operation.pattern();
        if self.tolerance.is_some()
            && source == Pattern::ANY_SOURCE
            && matches!(operation.waiter, Waiter::Holder)
            && failures.for_revoked(context, tag).is_none()
        {
            operation.stage = Stage::Interrupted(failure);
        } else {
            self.state.end_if_unmatched(id, Stage::Failed(failure));
        }
    }

    fn abort(&self, cause: &str) -> ! {
        let me = self.proc_table.describe(self.proc_table.me());
        self.bootstrap.abort(1, &format!("{me}: {cause}"))
    }
}

impl State {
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
