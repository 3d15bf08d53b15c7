//! How a receive begins, and the probes.

use super::operation::{Reduction, Stage};
use super::unexpected::Message;
use super::{Completion, Context, Envelope, Event, Pattern, Pml, RequestId};
use crate::buffer::{Buffer, Payload};
use crate::op::Kernel;
use crate::peer::Peer;

/// An unexpected message that a matched probe has hidden from every other receive (MPI 5.0,
/// section 3.8.2).
#[derive(Debug)]
#[must_use]
pub struct ProbedMessage(u32);

impl Pml {
    #[inline(always)]
    pub fn receive(&mut self, into: impl Payload, wanted: Pattern) -> RequestId {
        self.receive_reducing(into, wanted, None)
    }

    /// Posts a receive that combines each element that arrives with the one that is in `into`.
    /// `into` is contiguous, and the size of an element is a power of two up to 64.
    pub fn receive_accumulating(
        &mut self,
        into: &Buffer,
        wanted: Pattern,
        kernel: Kernel,
    ) -> RequestId {
        let operand = into.region().expect("the buffer is contiguous").cast().as_ptr();
        self.receive_reducing(
            into,
            wanted,
            Some(Reduction { kernel, operand, arrival_is_left: true }),
        )
    }

    #[inline(always)]
    pub(crate) fn receive_reducing(
        &mut self,
        into: impl Payload,
        wanted: Pattern,
        reduction: Option<Reduction>,
    ) -> RequestId {
        let Pattern { context, source, tag } = wanted;
        let envelope = Envelope { context, source: 0, tag };
        let id = self.state.operations.insert(into, source, envelope, Stage::Posted);
        if reduction.is_some() {
            self.state.operations[id].reduction = reduction;
        }
        if self.is_observed() {
            self.state.emit_receive(id);
        }
        if self.state.unexpected.is_empty() && self.state.failures.is_empty() {
            self.state.posted.push(wanted, id);
        } else {
            self.match_or_post(id);
        }
        RequestId(id)
    }

    #[inline(never)]
    fn match_or_post(&mut self, id: u32) {
        if !self.state.failures.is_empty() {
            return self.match_post_or_fail(id);
        }
        let wanted = self.state.operations[id].pattern();
        match self.state.unexpected.find(&wanted) {
            Some(message) => self.receive_unexpected(message, id),
            None => self.post(wanted, id),
        }
    }

    #[cold]
    #[inline(never)]
    fn match_post_or_fail(&mut self, id: u32) {
        let wanted = self.state.operations[id].pattern();
        if let Some(message) = self.find_unexpected(&wanted) {
            return self.receive_unexpected(message, id);
        }
        self.post(wanted, id);
        if let Some(failure) = self.state.failures.for_pattern(&wanted) {
            self.fail_if_unmatched(id, failure);
        }
    }

    fn post(&mut self, wanted: Pattern, id: u32) {
        self.state.flow_control.note_probe(None);
        self.state.posted.push(wanted, id);
    }

    /// A revoked rendezvous stays in the queue until its sender cancels it, and matches nothing.
    #[inline]
    fn find_unexpected(&mut self, wanted: &Pattern) -> Option<u32> {
        let is_revoked = self.state.failures.for_revoked(wanted.context, wanted.tag).is_some();
        if is_revoked { None } else { self.state.unexpected.find(wanted) }
    }

    /// Describes the message that a receive of `wanted` would match now, or the failure that
    /// would end that receive.
    pub fn probe(&mut self, wanted: &Pattern) -> Option<Completion> {
        let found = self.find_for_probe(wanted).map(|id| self.describe(id));
        found.or_else(|| {
            let failure = Some(self.state.failures.for_pattern(wanted)?);
            Some(Completion { source: 0, tag: 0, size: 0, received: 0, cancelled: false, failure })
        })
    }

    #[inline]
    fn find_for_probe(&mut self, wanted: &Pattern) -> Option<u32> {
        let found = self.find_unexpected(wanted);
        self.state.flow_control.note_probe(found.is_none().then_some(wanted));
        found
    }

    pub fn mprobe(&mut self, wanted: &Pattern) -> Option<(ProbedMessage, Completion)> {
        let id = self.find_for_probe(wanted)?;
        self.state.unexpected.hide(id);
        Some((ProbedMessage(id), self.describe(id)))
    }

    pub fn mrecv(&mut self, into: Buffer, ProbedMessage(message): ProbedMessage) -> RequestId {
        let Message { from, header, .. } = *self.state.unexpected.message(message);
        let id = self.state.operations.insert(&into, from, header.envelope(), Stage::Posted);
        self.state.emit_receive(id);
        self.receive_unexpected(message, id);
        RequestId(id)
    }

    fn describe(&mut self, message: u32) -> Completion {
        let header = self.state.unexpected.message(message).header;
        let (Envelope { source, tag, .. }, size) = (header.envelope(), header.size());
        Completion { source, tag, size, received: size, cancelled: false, failure: None }
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, message: u32, receive: u32) {
        let Message { from, header, payload, .. } = &self.state.take_unexpected(message);
        self.state.start_receive(receive, *from, header, payload);
        self.flush();
    }

    /// Drops the unexpected messages that `pattern` matches, which no receive will ever take.
    pub(super) fn discard_matching(&mut self, pattern: Pattern) {
        // A rendezvous stays, since its sender may still cancel it.
        let should_discard =
            |message: &Message| !message.header.needs_cts() && pattern.matches(&message.pattern());
        let messages = self.state.unexpected.in_context(pattern.context);
        let ids: Vec<u32> =
            messages.filter(|(_, it)| should_discard(it)).map(|(id, _)| id).collect();
        for id in ids {
            let message = self.state.discard_unexpected(id);
            self.emit(Event::Discarded(message.info()));
        }
    }

    /// Returns the source that each posted receive of a context asks for.
    pub fn posted_sources(&self, context: Context) -> impl Iterator<Item = Peer> {
        let in_context = move |wanted: &Pattern| wanted.context == context;
        self.state.posted.patterns().filter(in_context).map(|wanted| wanted.source)
    }

    /// Returns the sender of each unexpected message of a context.
    pub fn unexpected_sources(&mut self, context: Context) -> impl Iterator<Item = Peer> {
        self.state.unexpected.in_context(context).map(|(_, message)| message.from)
    }
}
