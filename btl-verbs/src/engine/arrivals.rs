//! What the engine does with each completion.

use convoy_plugin::{Header, Sink};
use zerocopy::FromBytes;

use super::Engine;
use crate::credit::Signal;
use crate::ibv::Completion;
use crate::link::{Duty, Link, Parting};
use crate::rail::Id;

impl Engine {
    /// Handles a batch of one rail's completions, and says whether there were any.
    #[inline]
    pub(super) fn poll_rail(&mut self, rail: usize, sink: &mut Sink) -> bool {
        if self.taken[rail].is_empty() {
            self.rails[rail].sockets.completions.poll(&mut self.taken[rail]);
            if self.taken[rail].is_empty() {
                return false;
            }
        }
        let mut batch = std::mem::take(&mut self.taken[rail]);
        // A peer's first signal may have come since the news of that peer was looked for.
        self.hear_news();
        batch.iter().for_each(|completion| self.complete(rail, completion, sink));
        self.receive_again(rail, &batch);
        batch.clear();
        self.taken[rail] = batch;
        true
    }

    #[inline]
    fn complete(&mut self, rail: usize, completion: &Completion, sink: &mut Sink) {
        let id = Id::decode(completion.id);
        let index = match id {
            Id::Sent { link, .. } => link,
            _ => match self.rails[rail].links.get(&completion.queue_pair) {
                Some(&link) => link,
                None => return,
            },
        };
        if !completion.succeeded() {
            return self.completed_in_error(index, rail, completion);
        }
        let (link, port) = (&mut self.links[index], &mut self.rails[rail]);
        link.open = true;
        match id {
            Id::Frame { slot } => {
                let frame = port.inbound.bytes(slot, completion.len);
                let Ok((header, payload)) = Header::ref_from_prefix(frame) else {
                    return self.garbled(index, rail);
                };
                sink.deliver(link.peer, header, payload);
                port.bank.frame_arrived(&mut link.account, completion.immediate);
            }
            Id::Signal => match Signal::decode(completion.immediate) {
                Some(Signal::Farewell) => link.parting.heard = true,
                Some(signal) => port.bank.signal_arrived(index, &mut link.account, signal),
                None => return self.garbled(index, rail),
            },
            Id::Sent { queue, .. } => match link.queues[queue].completed(port) {
                Some(Duty::Slot(slot)) => port.free_slots.push(slot),
                Some(Duty::Piece { transfer }) => return self.piece_moved(transfer, sink),
                Some(Duty::Farewell) => link.parting.delivered = true,
                Some(Duty::Nothing) | None => {}
            },
        }
        if !link.account.outbox.is_empty() && !std::mem::replace(&mut link.listed, true) {
            self.listed.push(index);
        }
    }

    /// Posts the receives that a batch used, and only then promises them to peers.
    #[inline]
    fn receive_again(&mut self, rail: usize, batch: &[Completion]) {
        let ids = || batch.iter().map(|completion| Id::decode(completion.id));
        let slots =
            ids().filter_map(|id| if let Id::Frame { slot } = id { Some(slot) } else { None });
        let signals = ids().filter(|id| matches!(id, Id::Signal)).count();
        let port = &mut self.rails[rail];
        if let Err(error) = port.receive(slots, signals as u32) {
            let name = port.sockets.site.name();
            self.failure.get_or_insert(format!("{name} refused a receive buffer: {error}"));
        }
        port.bank.serve(&mut self.links, |link| self.listed.push(link));
    }

    #[cold]
    fn completed_in_error(&mut self, index: usize, rail: usize, completion: &Completion) {
        let Link { peer, ref mut parting, .. } = self.links[index];
        // With every frame acknowledged, a peer that has already left has taken nothing away.
        if parting.said {
            return *parting = Parting::OVER;
        }
        let (status, advice) = completion.diagnosis();
        self.fail(peer, rail, &format!("{status}. {advice}"));
    }

    #[cold]
    fn garbled(&mut self, link: usize, rail: usize) {
        let cause = "it sent what makes no sense here. Check that every host has the same Convoy";
        self.fail(self.links[link].peer, rail, cause);
    }
}
