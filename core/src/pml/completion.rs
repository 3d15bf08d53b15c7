//! Testing, finishing, abandoning and cancelling the operation that a [`RequestId`] names.

use std::task::{Context, Poll};

use super::operation::{RendezvousState, Stage, Waiter};
use super::wire::{Frame, Protocol};
use super::{Completion, EagerSendId, Envelope, Pml, RequestId, State};
use crate::buffer::Buffer;
use crate::task::TaskId;

impl Pml {
    #[inline]
    pub fn is_over(&self, &RequestId(id): &RequestId) -> bool {
        self.state.operations[id].is_over()
    }

    /// Returns how the operation ended, if it has.
    #[inline(always)]
    pub fn peek(&self, &RequestId(id): &RequestId) -> Option<Completion> {
        self.state.operations[id].completion()
    }

    /// Frees an operation that has ended and returns its completion, or else gives the id back.
    #[inline(always)]
    pub fn finish(&mut self, request: RequestId) -> Result<Completion, RequestId> {
        let Some(completion) = self.peek(&request) else { return Err(request) };
        if let Some(failure) = completion.failure {
            self.state.end_if_interrupted(request.0, Stage::Failed(failure));
        }
        self.state.operations.remove(request.0);
        Ok(completion)
    }

    /// Passes the completion of an operation that has succeeded to `read`, and then frees the
    /// operation. The id of any other is given back. Unlike [`Pml::finish`], this loads only the
    /// fields that `read` uses.
    #[inline(always)]
    pub(crate) fn finish_if_succeeded<T>(
        &mut self,
        request: RequestId,
        read: impl FnOnce(Completion) -> T,
    ) -> Result<T, RequestId> {
        let removed = self.state.operations.remove_if(
            request.0,
            #[inline(always)]
            |operation| Some(read(operation.success()?)),
        );
        removed.ok_or(request)
    }

    /// Calls [`Pml::finish`]. If the operation is still in progress, its end will wake the calling
    /// task.
    #[inline(always)]
    pub(crate) fn poll_request(
        &mut self,
        request: RequestId,
        context: &Context<'_>,
    ) -> Result<Completion, RequestId> {
        self.finish(request).inspect_err(|&RequestId(id)| {
            if let Some(task) = TaskId::of(context) {
                self.state.operations[id].waiter = Waiter::Task(task);
            }
        })
    }

    /// Lets an operation run to its end with nobody waiting for it.
    pub fn abandon(&mut self, request: RequestId) {
        if let Err(RequestId(id)) = self.finish(request) {
            self.state.operations[id].waiter = Waiter::Nobody;
            self.state.operations[id].reduction = None;
        }
    }

    /// Cancels and abandons an operation of a task that has failed. The task then waits in
    /// [`Pml::poll_drained`], since an operation that is matched goes on.
    pub fn withdraw(&mut self, request: RequestId) {
        self.cancel(&request);
        if let Err(RequestId(id)) = self.finish(request) {
            self.state.operations[id].waiter = Waiter::FailedTask;
            self.state.operations[id].reduction = None;
            self.state.operations.withdrawn_count += 1;
        }
    }

    /// Returns `Ready` once no withdrawn operation uses its buffer.
    pub(crate) fn poll_drained(&mut self, context: &Context<'_>) -> Poll<()> {
        if self.state.operations.withdrawn_count == 0 {
            return Poll::Ready(());
        }
        self.state.operations.failed_tasks.extend(TaskId::of(context));
        Poll::Pending
    }

    #[inline]
    pub(crate) fn next_woken(&mut self) -> Option<TaskId> {
        self.state.operations.woken.pop_front()
    }

    /// Wakes a task, so that it tests its condition again. `None` stands for a blocking call.
    pub(crate) fn wake(&mut self, task: Option<TaskId>) {
        self.state.operations.wake(task);
    }

    /// Returns the id to pass to [`Pml::cancel_eager`], for an eager send that has left.
    pub fn eager_id_if_sent(&self, &RequestId(id): &RequestId) -> Option<EagerSendId> {
        let operation = &self.state.operations[id];
        let state = operation.rendezvous.as_ref().filter(|it| it.protocol == Protocol::Eager)?;
        matches!(operation.stage, Stage::Sending | Stage::Complete).then_some(state.eager_id)
    }

    /// Asks the receiver of an eager message to drop it. The operation that this returns ends as
    /// cancelled unless a receive has matched the message. There is none for a message whose
    /// destination has been forgotten, or has failed.
    pub fn cancel_eager(&mut self, EagerSendId(eager_id): EagerSendId) -> Option<RequestId> {
        let peer = self.eager_send_log.destination(EagerSendId(eager_id))?;
        if self.state.failures.for_peer(peer).is_some() {
            return None;
        }
        let State { operations, endpoints, .. } = &mut self.state;
        let send = operations.insert(&Buffer::EMPTY, peer, Envelope::NONE, Stage::AwaitingCts);
        let rendezvous =
            operations[send].rendezvous.insert(RendezvousState::new(Protocol::Rendezvous, 0));
        rendezvous.stage_if_cancelled = Some(Stage::Cancelled);
        endpoints.queue_control(peer, Frame::CancelEager { send, eager_id });
        self.flush();
        Some(RequestId(send))
    }

    /// Cancels an operation unless it is matched. It ends either way, and its completion tells
    /// which (MPI 5.0, section 3.8.4).
    pub fn cancel(&mut self, &RequestId(id): &RequestId) {
        self.state.end_if_unmatched(id, Stage::Cancelled);
        self.deregister_unused_keys();
        self.flush();
    }
}

impl State {
    #[cold]
    #[inline(never)]
    fn end_if_interrupted(&mut self, id: u32, stage: Stage) {
        if matches!(self.operations[id].stage, Stage::Interrupted(_)) {
            self.end_if_unmatched(id, stage);
        }
    }

    /// Ends an operation at `stage` if it is not matched. For a send whose RTS has left, only the
    /// receiver knows that, so the operation ends later.
    pub(super) fn end_if_unmatched(&mut self, id: u32, stage: Stage) {
        let operation = &mut self.operations[id];
        let peer = operation.peer;
        match operation.stage {
            Stage::Posted | Stage::Interrupted(_) => {
                self.posted.cancel(&operation.pattern(), id);
                self.operations.end(id, stage);
            }
            Stage::Queued => {
                let rendezvous = operation.rendezvous();
                self.unused_keys.extend(rendezvous.key.take().map(|key| (peer, key)));
                self.endpoints.get_or_create(peer).sends.remove(rendezvous.queue_position);
                self.never_received += 1;
                self.operations.end(id, stage);
            }
            Stage::AwaitingCts => {
                let rendezvous = operation.rendezvous();
                // A send that is still in its eager part sends the `Cancel` after that.
                let is_first_try = rendezvous.stage_if_cancelled.replace(stage).is_none();
                if is_first_try && rendezvous.next_offset == rendezvous.eager_len {
                    self.endpoints.queue_control(peer, Frame::Cancel { send: id });
                }
            }
            _ => {}
        }
    }
}
