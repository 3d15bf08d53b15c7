//! Handles the work completions of each rail.

use std::mem;

use convoy_plugin::{Header, Sink};
use zerocopy::FromBytes;

use super::State;
use crate::endpoint::{FRAME_QUEUE, Phase};
use crate::ibv::{Completion, CompletionQueue};
use crate::rail::{Owner, SIGNALLED, UNSIGNALLED};
use crate::send_queue::Purpose;

impl State {
    /// Handles a batch of one rail's completions, and returns their number.
    #[inline]
    pub(super) fn poll_rail(&mut self, index: usize, sink: &mut Sink) -> usize {
        let rail = &mut self.rails[index];
        if rail.polled.is_empty() {
            rail.completions.poll(&mut rail.polled);
            if rail.polled.is_empty() {
                return 0;
            }
        }
        let mut batch = mem::take(&mut rail.polled);
        for completion in &batch {
            self.handle_completion(index, completion, sink);
        }
        let count = batch.len();
        batch.clear();
        self.rails[index].polled = batch;
        count
    }

    /// Handles every completion that the device had written before this call.
    pub(super) fn poll_until_empty(&mut self, sink: &mut Sink) {
        for rail in 0..self.rails.len() {
            let batches = self.rails[rail].capacity() / CompletionQueue::MAX_COMPLETIONS_PER_POLL;
            // The first batch may be one that was polled earlier, and the last may be short.
            for _ in 0..batches + 2 {
                if self.poll_rail(rail, sink) == 0 {
                    break;
                }
            }
        }
    }

    #[inline(always)]
    fn handle_completion(&mut self, rail: usize, completion: &Completion, sink: &mut Sink) {
        // A queue pair that has been destroyed has no owner.
        let owner = self.rails[rail].owners.get(&completion.queue_pair).copied();
        match (completion.id, owner) {
            (SIGNALLED | UNSIGNALLED, None) => {}
            (SIGNALLED | UNSIGNALLED, Some(owner)) => {
                self.handle_send(rail, owner, completion, sink)
            }
            (slot, _) => {
                if let Some(owner) = owner {
                    self.handle_receive(rail, owner, completion, sink);
                }
                if let Err(error) = self.rails[rail].repost(slot as u32) {
                    self.give_up_device(rail, &format!("it has refused a receive buffer: {error}"));
                }
            }
        }
    }

    #[inline(always)]
    fn handle_receive(
        &mut self,
        rail: usize,
        owner: Owner,
        completion: &Completion,
        sink: &mut Sink,
    ) {
        let index = owner.endpoint;
        let pool = self.rails[rail].receive_pool.as_mut().filter(|_| completion.succeeded());
        let Some(pool) = pool else { return self.lose_for_failed_completion(owner, completion) };
        let endpoint = &mut self.endpoints[index];
        match Header::ref_from_prefix(pool.slot_bytes(completion.id as u32, completion.len)) {
            Ok((header, payload)) if owner.queue == FRAME_QUEUE => {
                endpoint.received += 1;
                sink.deliver(endpoint.peer, header, payload);
            }
            _ if completion.len == 0 => endpoint.close.is_received = true,
            _ => {
                let cause =
                    "it sent what makes no sense here. Check that every host has the same Convoy";
                return self.lose(index, owner.queue, cause);
            }
        }
        // A message shows that the peer's queue pair is ready.
        if matches!(endpoint.phase, Phase::Accepted { .. }) {
            self.open(index);
        }
        self.note_use(index);
    }

    fn handle_send(&mut self, rail: usize, owner: Owner, completion: &Completion, sink: &mut Sink) {
        let endpoint = &mut self.endpoints[owner.endpoint];
        let queue = &mut endpoint.queues[owner.queue];
        let completed =
            (completion.id == SIGNALLED).then(|| queue.complete_oldest(&mut self.rails[rail]));
        match completed.flatten() {
            Some((frames, purpose)) if completion.succeeded() => {
                endpoint.frames.confirm(frames, &mut self.send_pool);
                match purpose {
                    Purpose::Piece(transfer) => self.finish_piece(transfer, sink),
                    Purpose::Close => endpoint.close.is_delivered = true,
                    Purpose::Frame | Purpose::Confirmation => {}
                }
            }
            completed => {
                if let Some((_, Purpose::Piece(transfer))) = completed {
                    self.cancel_piece(transfer);
                }
                self.lose_for_failed_completion(owner, completion);
            }
        }
    }

    #[cold]
    fn lose_for_failed_completion(&mut self, owner: Owner, completion: &Completion) {
        if !self.endpoints[owner.endpoint].is_draining() {
            let (status, advice) = completion.status_and_advice();
            self.lose(owner.endpoint, owner.queue, &format!("{status}. {advice}"));
        }
    }
}
