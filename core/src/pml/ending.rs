//! What the holder of a ticket can do with it.

use super::operation::{Operation, Stage, Waiter};
use super::wire::Frame;
use super::{Envelope, Pattern, Pml, Receipt, State, Ticket};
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
                links.of(peer).openings.retain(|&other| other != id);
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
