//! Takes frames from Convoy, and posts them and the other requests of an endpoint.
//!
//! There are no credits. A peer that has no receive buffer left answers "receiver not ready", the
//! adapter repeats the send, and the frames behind it fill the endpoint's queue.

use std::{io, mem};

use convoy_plugin::{Header, Host};
use zerocopy::IntoBytes;

use super::State;
use crate::endpoint::{FRAME_QUEUE, Frame, Phase};
use crate::ibv::WorkRequest;
use crate::send_queue::Purpose;

const HEADER_LEN: usize = size_of::<Header>();

impl State {
    /// Takes a frame even if there is no connection yet. The connection manager then posts it.
    #[inline]
    pub fn send(
        &mut self,
        host: &Host,
        to: u32,
        header: &Header,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let open = self.by_peer.get(&to).copied().filter(|&index| self.endpoints[index].is_open());
        let Some(index) = open.or_else(|| self.connect(host, to)) else {
            // A peer that has finalized needs no more frames.
            return self.by_peer.get(&to).is_some_and(|&index| self.endpoints[index].has_finalized);
        };
        let len = HEADER_LEN + payload_len;
        let has_room = self.endpoints[index].frames.len() < self.settings.send_queue_depth as usize;
        let slot = match len <= self.max_inline_len {
            true if has_room => None,
            false if has_room && self.may_take_slot(index) => self.send_pool.free.pop(),
            _ => {
                self.confirm_frames(index);
                return false;
            }
        };
        let endpoint = &mut self.endpoints[index];
        let bytes = endpoint.frames.push(Frame { len: len as u32, slot }, &mut self.send_pool);
        bytes[..HEADER_LEN].copy_from_slice(header.as_bytes());
        fill(&mut bytes[HEADER_LEN..]);
        self.counters.bytes_copied.add(payload_len as u64);
        if open.is_some() {
            self.note_use(index);
            match self.post_frames(index) {
                Ok(true) => {}
                Ok(false) => self.schedule(index),
                Err(error) => self.lose_for_refused_post(index, FRAME_QUEUE, &error),
            }
        }
        true
    }

    #[inline]
    pub(super) fn note_use(&mut self, index: usize) {
        self.use_count += 1;
        self.endpoints[index].last_used = self.use_count;
    }

    /// Begins to connect unless that has begun. Returns the endpoint if it may take frames meanwhile.
    #[cold]
    pub(super) fn connect(&mut self, host: &Host, peer: u32) -> Option<usize> {
        let index = self.endpoint_with_address(host, peer)?;
        let endpoint = &mut self.endpoints[index];
        if endpoint.has_failed || endpoint.has_finalized || endpoint.is_draining() {
            return None;
        }
        endpoint.is_wanted = true;
        if matches!(endpoint.phase, Phase::Unconnected) {
            self.wait_to_request(index);
        }
        // Only a poll makes room, so a frame that was taken now might wait for the program's next call.
        let is_waiting = matches!(self.endpoints[index].phase, Phase::Waiting);
        (!is_waiting || self.cache.has_room_for(self.waiting.len())).then_some(index)
    }

    /// A peer that computes or does not answer keeps its slots for long. So the last quarter of the
    /// pool is for peers that have none, and half of it for those that are connected.
    #[inline]
    fn may_take_slot(&self, index: usize) -> bool {
        let (endpoint, pool) = (&self.endpoints[index], &self.send_pool);
        match endpoint.frames.slots_held {
            held if held >= self.settings.window => false,
            _ if !endpoint.is_open() => pool.is_half_free(),
            0 => !pool.free.is_empty(),
            _ => pool.free.len() > pool.count / 4,
        }
    }

    /// Posts the frames that wait, and returns whether there was room for all.
    #[inline(always)]
    fn post_frames(&mut self, index: usize) -> io::Result<bool> {
        let endpoint = &mut self.endpoints[index];
        let queue = &mut endpoint.queues[FRAME_QUEUE];
        let rail = &mut self.rails[queue.contact.rail];
        while let Some((frame, short_bytes)) = endpoint.frames.next_to_post() {
            if !queue.can_post(rail) {
                return Ok(false);
            }
            let work = match frame.slot {
                None => WorkRequest::send_inline(short_bytes),
                Some(slot) => {
                    let sge =
                        self.send_pool.buffers.sge(rail.device_index, slot, frame.len as usize);
                    WorkRequest::send(Some(sge))
                }
            };
            queue.post_frame(rail, work, frame.slot.is_some() && !self.send_pool.is_half_free())?;
            endpoint.frames.note_posted(frame);
            self.counters.work_requests.add(1);
        }
        Ok(true)
    }

    /// Makes sure that a completion will come for every frame that has been posted.
    #[cold]
    pub(super) fn confirm_frames(&mut self, index: usize) {
        let endpoint = &self.endpoints[index];
        if endpoint.is_open() && endpoint.queues[FRAME_QUEUE].needs_confirmation() {
            self.post_signal(index, WorkRequest::empty_rdma_write(), Purpose::Confirmation);
        }
    }

    pub(super) fn post_signal(&mut self, index: usize, work: WorkRequest, purpose: Purpose) {
        self.endpoints[index].queues[FRAME_QUEUE].queued.push_back((work, purpose));
        self.counters.signals_sent.add(1);
        self.post_all(index);
    }

    /// Posts all that an open endpoint has. What finds no room is posted after a later completion.
    pub(super) fn post_all(&mut self, index: usize) {
        if !self.endpoints[index].is_open() {
            return;
        }
        let mut is_done = match self.post_frames(index) {
            Ok(is_done) => is_done,
            Err(error) => return self.lose_for_refused_post(index, FRAME_QUEUE, &error),
        };
        for (number, queue) in self.endpoints[index].queues.iter_mut().enumerate() {
            match queue.post_queued(&mut self.rails[queue.contact.rail], &mut self.post_batch) {
                Ok(count) => self.counters.work_requests.add(count as u64),
                Err(error) => return self.lose_for_refused_post(index, number, &error),
            }
            is_done &= queue.queued.is_empty();
        }
        if !is_done {
            self.schedule(index);
        }
    }

    fn schedule(&mut self, index: usize) {
        if !mem::replace(&mut self.endpoints[index].is_scheduled, true) {
            self.scheduled.push(index);
        }
    }

    pub(super) fn post_scheduled(&mut self) {
        let count = self.scheduled.len();
        for position in 0..count {
            let index = self.scheduled[position];
            self.endpoints[index].is_scheduled = false;
            self.post_all(index);
        }
        self.scheduled.drain(..count);
    }

    #[cold]
    fn lose_for_refused_post(&mut self, index: usize, queue: usize, error: &io::Error) {
        let cause = format!("a request was refused: {error}. Check the kernel's log");
        self.lose(index, queue, &cause);
    }
}
