//! What the pml is waiting for, read off its state when a rank has stalled.

use super::operation::{Operation, Stage};
use super::{Flow, Pattern, Pml, State, Tally};
use crate::stall::{Action, Ledger};

impl Pml {
    /// Each unfinished operation. The `source` of a send's pattern is its destination.
    pub fn unfinished(&self) -> impl Iterator<Item = (Action, Pattern)> {
        self.state.operations.iter().filter_map(|&Operation { stage, peer, envelope, .. }| {
            let action = match stage {
                Stage::Queued | Stage::Offered | Stage::Sending => Action::Send,
                Stage::Posted | Stage::Getting | Stage::Receiving => Action::Receive,
                Stage::Complete | Stage::Cancelled | Stage::Vacant => return None,
            };
            Some((action, Pattern { context: envelope.context, source: peer, tag: envelope.tag }))
        })
    }

    /// Each message that no receive has taken.
    pub fn unreceived(&self) -> impl Iterator<Item = Pattern> {
        self.state.unexpected.iter().map(|message| message.pattern())
    }

    /// `None` unless only a new opening, or the answer to an offer, can change anything here.
    ///
    /// Those two are all that a ledger counts. While any other frame that could end an operation
    /// is on its way, its sender or its receiver must be in a state that gives `None`.
    pub fn ledger(&self) -> Option<Ledger> {
        let State { operations, unexpected, links, withdrawn, .. } = &self.state;
        if self.closing || !self.is_idle() {
            return None;
        }
        let gone = links.tallies.sum(|tally| tally.messages(Flow::Received)) + withdrawn;
        let sent = links.tallies.sum(Tally::messages_sent);
        let mut ledger = Ledger { messages: sent as i64 - gone as i64, offers: 0 };
        for operation in operations.iter() {
            let retracting = operation.flight.as_ref().is_some_and(|flight| flight.retract);
            match operation.stage {
                Stage::Posted | Stage::Complete | Stage::Cancelled | Stage::Vacant => {}
                Stage::Offered if !retracting => ledger.offers += 1,
                _ => return None,
            }
        }
        for message in unexpected.iter() {
            if message.payload.len() < message.opening.prefix {
                return None;
            }
            ledger.messages -= 1;
            ledger.offers -= i64::from(message.opening.awaits_answer());
        }
        Some(ledger)
    }
}
