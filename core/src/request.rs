//! The operations behind MPI's requests, and how each kind ends.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;

use crate::engine::Engine;
use crate::pml::{Completion, EagerSendId, RequestId};
use crate::task::TaskHandle;
use crate::{Result, error};

/// What a request that has ended tells the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// A send, a collective and an inactive request have an empty status.
    Empty,
    Cancelled,
    /// The receive was from `MPI_PROC_NULL`.
    ProcNull,
    Received(Completion),
    /// An access to a file moved this many bytes.
    FileAccess(usize),
}

impl Status {
    /// Returns the status of a receive, and an error if it failed or its message was too long.
    #[inline(always)]
    pub fn of_receive(completion: Completion, engine: &Engine) -> (Self, Result<()>) {
        let status =
            if completion.cancelled { Self::Cancelled } else { Self::Received(completion) };
        match check_length(&completion) {
            Ok(()) => (status, engine.check(&completion)),
            too_long => (status, too_long),
        }
    }

    #[inline(always)]
    fn of_send(completion: Completion, engine: &Engine) -> (Self, Result<()>) {
        (
            if completion.cancelled { Self::Cancelled } else { Self::Empty },
            engine.check(&completion),
        )
    }
}

/// Fails if the message was longer than the receive's buffer.
#[inline(always)]
fn check_length(&Completion { source, tag, size, received, .. }: &Completion) -> Result<()> {
    #[cold]
    fn truncated(source: u32, tag: i32, size: usize, received: usize) -> crate::Error {
        error!(
            Truncate,
            "the message from rank {source} with tag {tag} has {size} bytes, and the buffer has \
             room for {received}; receive with a larger count"
        )
    }
    if received < size { Err(truncated(source, tag, size, received)) } else { Ok(()) }
}

/// An operation that has been started.
pub enum ActiveRequest {
    /// A send that is complete, and cannot be cancelled.
    Sent,
    /// A send that was complete when it began, and that may yet be cancelled.
    Eager(EagerSendId),
    /// A buffered send that may yet be cancelled. The function takes the send out of its buffer.
    Buffered(Rc<dyn Fn() -> ActiveRequest>),
    /// An eager send that has left, and the operation that asks its receiver to drop it.
    CancellingEager(Box<(ActiveRequest, RequestId)>),
    /// A receive from `MPI_PROC_NULL`.
    NothingToReceive,
    Send(RequestId),
    Receive(RequestId),
    /// A send and a receive. The pair ends when both have, with the status of the receive.
    Exchange(Box<[ActiveRequest; 2]>),
    Task(TaskHandle),
    /// A task that leaves a status of its own.
    TaskWithStatus(TaskHandle, Rc<Cell<Status>>),
    /// Ends when the function returns a result.
    Polled(Rc<dyn Fn() -> Option<Result<()>>>),
}

impl ActiveRequest {
    #[inline]
    pub fn of_send(id: Option<RequestId>) -> Self {
        id.map_or(Self::Sent, Self::Send)
    }

    #[inline(always)]
    pub fn is_over(&self, engine: &Engine) -> bool {
        match self {
            Self::Send(id) | Self::Receive(id) => engine.pml().is_over(id),
            Self::Task(task) | Self::TaskWithStatus(task, _) => engine.tasks().is_over(task),
            _ => self.is_compound_over(engine),
        }
    }

    fn is_compound_over(&self, engine: &Engine) -> bool {
        match self {
            Self::Exchange(both) => both.iter().all(|half| half.is_over(engine)),
            Self::CancellingEager(both) => both.0.is_over(engine) && engine.pml().is_over(&both.1),
            Self::Polled(poll) => poll().is_some(),
            _ => true,
        }
    }

    /// Returns how an operation that is over ended.
    pub fn peek(&self, engine: &Engine) -> (Status, Result<()>) {
        let completion = |id| engine.pml().peek(id).expect("the operation is over");
        let result_of = |task| engine.tasks().peek(task).expect("the task is over");
        match self {
            Self::Sent | Self::Eager(_) | Self::Buffered(_) => (Status::Empty, Ok(())),
            Self::Polled(poll) => (Status::Empty, poll().expect("the operation is over")),
            Self::NothingToReceive => (Status::ProcNull, Ok(())),
            Self::Send(id) => Status::of_send(completion(id), engine),
            Self::CancellingEager(both) => Status::of_send(completion(&both.1), engine),
            Self::Receive(id) => {
                let (status, result) = Status::of_receive(completion(id), engine);
                (status, engine.pml().check_not_interrupted(id).and(result))
            }
            Self::Exchange(both) => {
                let [(_, sent), (status, received)] = both.each_ref().map(|half| match half {
                    Self::Receive(id) => Status::of_receive(completion(id), engine),
                    other => other.peek(engine),
                });
                (status, received.and(sent))
            }
            Self::Task(task) => (Status::Empty, result_of(task)),
            Self::TaskWithStatus(task, status) => (status.get(), result_of(task)),
        }
    }

    /// Frees an operation that is over, and returns how it ended.
    pub fn finish(self, engine: &Engine) -> (Status, Result<()>) {
        let (mut slot, mut status) = (Some(self), Status::Empty);
        match (Self::try_finish(&mut slot, engine, |ending| status = *ending), slot) {
            (Poll::Ready(result), None) => (status, result),
            // The caller cannot wait again for a receive that was interrupted, so that fails.
            (Poll::Ready(_), Some(Self::Receive(id))) => {
                let completion = engine.pml().finish(id).expect("the receive is over");
                Status::of_receive(completion, engine)
            }
            _ => unreachable!("the operation is over"),
        }
    }

    /// Finishes the operation in `slot` if it is over, gives its status to `report`, and returns
    /// its result. A send or a receive that has succeeded is finished in line.
    ///
    /// A receive that gives `MPIX_ERR_PROC_FAILED_PENDING` stays in `slot`.
    #[inline(always)]
    pub fn try_finish(
        slot: &mut Option<Self>,
        engine: &Engine,
        mut report: impl FnMut(&Status),
    ) -> Poll<Result<()>> {
        *slot = match slot.take() {
            Some(Self::Receive(id)) => match engine.pml().finish_if_succeeded(
                id,
                #[inline(always)]
                |completion| {
                    report(&Status::Received(completion));
                    check_length(&completion)
                },
            ) {
                Ok(result) => return Poll::Ready(result),
                Err(id) => Some(Self::Receive(id)),
            },
            Some(Self::Send(id)) => {
                match engine.pml().finish_if_succeeded(id, |_| report(&Status::Empty)) {
                    Ok(()) => return Poll::Ready(Ok(())),
                    Err(id) => Some(Self::Send(id)),
                }
            }
            other => other,
        };
        Self::try_finish_out_of_line(slot, engine, report)
    }

    #[inline(never)]
    fn try_finish_out_of_line(
        slot: &mut Option<Self>,
        engine: &Engine,
        report: impl FnOnce(&Status),
    ) -> Poll<Result<()>> {
        if let Some(Self::Task(task)) = slot.take_if(|active| matches!(active, Self::Task(_))) {
            return match engine.tasks().finish(task) {
                Ok(result) => {
                    report(&Status::Empty);
                    Poll::Ready(result)
                }
                Err(task) => {
                    *slot = Some(Self::Task(task));
                    Poll::Pending
                }
            };
        }
        if let Some(Self::Receive(id)) = slot
            && let interrupted @ Err(_) = engine.pml().check_not_interrupted(id)
        {
            return Poll::Ready(interrupted);
        }
        let Some(active) = slot.take_if(|active| active.is_over(engine)) else {
            return Poll::Pending;
        };
        let (status, result) = active.peek(engine);
        active.release(engine);
        report(&status);
        Poll::Ready(result)
    }

    /// Gives an operation up. One that is not over runs on unobserved.
    pub fn release(self, engine: &Engine) {
        match self {
            Self::Sent | Self::Eager(_) | Self::Buffered(_) => {}
            Self::NothingToReceive | Self::Polled(_) => {}
            Self::CancellingEager(both) => {
                both.0.release(engine);
                engine.pml().abandon(both.1);
            }
            Self::Send(id) | Self::Receive(id) => engine.pml().abandon(id),
            Self::Exchange(both) => both.into_iter().for_each(|half| half.release(engine)),
            Self::Task(task) | Self::TaskWithStatus(task, _) => engine.tasks().release(task),
        }
    }

    pub fn cancel(&mut self, engine: &Engine) -> Result<()> {
        match self {
            Self::Send(id) => {
                let eager_id = engine.pml().eager_id_if_sent(id);
                match eager_id {
                    Some(eager_id) => self.cancel_eager(eager_id, engine),
                    None => engine.pml().cancel(id),
                }
            }
            &mut Self::Eager(eager_id) => self.cancel_eager(eager_id, engine),
            Self::Buffered(take) => {
                *self = take();
                return self.cancel(engine);
            }
            Self::Receive(id) => engine.pml().cancel(id),
            Self::Task(_) => {
                return Err(error!(Request, "a collective cannot be cancelled; wait for it"));
            }
            // These may be half done, which cannot be undone, so they go on.
            Self::Sent
            | Self::CancellingEager(_)
            | Self::NothingToReceive
            | Self::Exchange(_)
            | Self::TaskWithStatus(..)
            | Self::Polled(_) => {}
        }
        Ok(())
    }

    fn cancel_eager(&mut self, eager_id: EagerSendId, engine: &Engine) {
        if let Some(cancel_eager) = engine.pml().cancel_eager(eager_id) {
            let send = std::mem::replace(self, Self::Sent);
            *self = Self::CancellingEager(Box::new((send, cancel_eager)));
        }
    }
}
