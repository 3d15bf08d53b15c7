//! What the holder of a ticket can do with it.

use std::task::Poll;

use super::operation::{Flight, Operation, Stage, Waiter};
use super::wire::{Frame, Protocol};
use super::{Context, Envelope, Pattern, Pml, Receipt, Serial, State, Ticket};
use crate::buffer::Buffer;
use crate::task::TaskId;

impl Pml {
    #[inline]
    pub fn is_over(&self, ticket: &Ticket) -> bool {
        self.state.operations[ticket.0].is_over()
    }

    /// How the operation ended, if it has.
    #[inline]
    pub fn peek(&self, ticket: &Ticket) -> Option<Receipt> {
        let operation = &self.state.operations[ticket.0];
        operation.is_over().then(|| operation.receipt())
    }

    /// Exchanges the ticket of an operation that has ended for its receipt, or gives it back.
    #[inline(always)]
    pub fn finish(&mut self, ticket: Ticket) -> Result<Receipt, Ticket> {
        let Some(receipt) = self.peek(&ticket) else { return Err(ticket) };
        self.state.operations.remove(ticket.0);
        Ok(receipt)
    }

    /// [`Pml::finish`] for an operation that has moved all of its message, which spends the ticket.
    #[inline(always)]
    pub(crate) fn finish_if_whole(&mut self, ticket: &Ticket) -> Option<Receipt> {
        let operation = &self.state.operations[ticket.0];
        let whole = operation.stage == Stage::Complete && operation.size <= operation.buffer.len();
        let receipt = whole.then(|| operation.receipt())?;
        self.state.operations.remove(ticket.0);
        Some(receipt)
    }

    /// Lets an operation run to its end with nobody waiting for it.
    pub fn abandon(&mut self, ticket: Ticket) {
        if let Err(Ticket(id)) = self.finish(ticket) {
            let operation = &mut self.state.operations[id];
            (operation.waiter, operation.fold) = (Waiter::Nobody, None);
        }
    }

    /// [`Pml::finish`], which otherwise has the task of `context` polled when the operation ends.
    #[inline(always)]
    pub(crate) fn poll_ticket(
        &mut self,
        ticket: Ticket,
        context: &std::task::Context<'_>,
    ) -> Result<Receipt, Ticket> {
        self.finish(ticket).inspect_err(|ticket| {
            if let Some(task) = TaskId::of(context) {
                self.state.operations[ticket.0].waiter = Waiter::Task(task);
            }
        })
    }

    #[inline]
    pub(crate) fn next_woken(&mut self) -> Option<TaskId> {
        self.state.operations.woken.pop_front()
    }

    /// Has a task, or with none a blocking call, look again at what it waits for.
    pub(crate) fn wake(&mut self, task: Option<TaskId>) {
        self.state.operations.endings += 1;
        self.state.operations.woken.extend(task);
    }

    /// Cancels and gives up an operation of a task that has failed. See [`Pml::poll_drained`].
    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        self.cancel(&ticket);
        if let Err(Ticket(id)) = self.finish(ticket) {
            let operation = &mut self.state.operations[id];
            (operation.waiter, operation.fold) = (Waiter::Drain, None);
            self.state.operations.draining += 1;
        }
    }

    /// Ready once no operation that was withdrawn uses its buffer.
    pub(crate) fn poll_drained(&mut self, context: &std::task::Context<'_>) -> Poll<()> {
        if self.state.operations.draining == 0 {
            return Poll::Ready(());
        }
        self.state.operations.drainers.extend(TaskId::of(context));
        Poll::Pending
    }

    /// The number by which to [recall](Pml::recall) a send, if [`Pml::cancel`] is too late for it.
    pub fn serial_if_left(&self, &Ticket(id): &Ticket) -> Option<Serial> {
        let operation = &self.state.operations[id];
        let flight = operation.flight.as_ref().filter(|it| it.protocol == Protocol::Eager)?;
        matches!(operation.stage, Stage::Sending | Stage::Complete).then_some(flight.serial)
    }

    /// Asks the receiver of an eager message to drop it, unless a receive has matched it. The
    /// receipt tells which. None if the message is too old to be found.
    pub fn recall(&mut self, serial: Serial) -> Option<Ticket> {
        let peer = self.serials.destination(serial)?;
        let mut flight = Flight::new(Protocol::Rendezvous, 0);
        flight.retract = true;
        let envelope = Envelope { context: Context(0), source: 0, tag: 0 };
        let send = self.state.operations.insert(|| Operation {
            flight: Some(flight),
            ..Operation::new(Buffer::EMPTY, peer, envelope, Stage::Offered, None)
        });
        self.state.links.reply(peer, Frame::Recall { send, serial: serial.0 });
        self.flush();
        Some(Ticket(send))
    }

    /// Cancels an operation if no match has been made. It ends either way, and its receipt tells.
    pub fn cancel(&mut self, &Ticket(id): &Ticket) {
        let State { operations, posted, links, released, withdrawn, .. } = &mut self.state;
        let operation = &mut operations[id];
        let Operation { peer, envelope: Envelope { context, tag, .. }, .. } = *operation;
        match operation.stage {
            Stage::Posted => {
                posted.cancel(&Pattern { context, source: peer, tag }, id);
                operations.end(id, Stage::Cancelled);
            }
            Stage::Queued => {
                released.extend(operation.flight().key.take().map(|key| (peer, key)));
                links.of(peer).openings.remove(operation.flight().position);
                *withdrawn += 1;
                operations.end(id, Stage::Cancelled);
            }
            Stage::Offered => {
                let flight = operation.flight();
                // While the prefix is still leaving, the retraction waits to follow it.
                if !std::mem::replace(&mut flight.retract, true) && flight.next == flight.prefix {
                    links.reply(peer, Frame::Retract { send: id });
                }
            }
            _ => {}
        }
        self.flush();
    }
}
