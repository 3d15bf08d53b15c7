//! Receives frames from this rank's ring buffers.
//!
//! Ring 0 is the FIFO that all senders share, and the others are fast boxes with one sender each. A
//! ring is an array of slots, each of one cache line. A record takes one or more slots, and its
//! [`RecordHeader`] gives its length, sender and kind. A long payload may lie outside the ring, in
//! a fragment buffer.

use convoy_core::btl::Sink;
use convoy_core::{error, prefetch};
use zerocopy::FromBytes;

use super::Module;
use crate::doorbell::Doorbell;
use crate::local_peer::LocalPeer;
use crate::record::{self, FragBufferRef, Notice, RecordHeader, RecordKind};
use crate::ring::RingMemory;
use crate::{frag_buffers, single_copy};

/// The most records taken from one ring in one poll, so that a busy peer cannot starve the others.
const MAX_RECORDS_PER_POLL: usize = 64;

impl Module {
    /// Delivers some of the frames that have arrived, and returns true if there were any.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        single_copy::increment_heartbeat(&self.control.heartbeat.0);
        let mut busy = false;
        // The FIFO's notices add and remove fast boxes during this loop.
        let mut index = 0;
        while let Some(consumer) = self.consumers.get(index) {
            if consumer.peek().is_some() {
                self.drain_ring(index, sink);
                busy = true;
            }
            index += 1;
        }
        busy
    }

    /// Delivers every frame that had arrived before this call.
    pub fn drain_all(&mut self, sink: &mut dyn Sink) {
        // The FIFO is read first. Its records may announce new fast boxes, which extend `consumers`
        // during this loop.
        let mut index = 0;
        while index < self.consumers.len() {
            self.drain_whole_ring(index, sink);
            index += 1;
        }
    }

    /// A ring cannot hold more records than it has slots, so that number bounds the loop even if a
    /// peer keeps sending.
    pub(super) fn drain_whole_ring(&mut self, index: usize, sink: &mut dyn Sink) {
        for _ in 0..self.consumers[index].slots.count() {
            if self.consumers[index].peek().is_none() {
                break;
            }
            self.drain_ring(index, sink);
        }
    }

    /// Handles up to [`MAX_RECORDS_PER_POLL`] records of the ring `index`, and wakes senders that
    /// wait for space.
    #[inline(never)]
    fn drain_ring(&mut self, index: usize, sink: &mut dyn Sink) {
        let (mut last_sender, mut bytes) = (0, 0);
        for taken in 0..MAX_RECORDS_PER_POLL {
            let Some((slot, record_header)) = self.consumers[index].peek() else { break };
            let RecordHeader { len, sender, kind } = RecordHeader::decode(record_header);
            last_sender = sender;
            // Both branches run the same code. The first is the fast path: the compiler knows that
            // the record is a one-slot frame, and drops the code for all other records.
            if kind == RecordKind::Frame
                && len <= record::MAX_ONE_SLOT_PAYLOAD_LEN
                && sender < self.peers.len()
            {
                // This rank will probably reply. Fetching the cache line for the reply takes longer
                // than building the reply, so the fetch starts now.
                let before_delivery = |from: &LocalPeer| {
                    if taken == 0 {
                        from.prefetch_slot(0)
                    }
                };
                self.handle_record(index, slot, record_header, sink, before_delivery);
            } else {
                let Some(payload_len) =
                    self.handle_record_slow_path(index, slot, record_header, sink)
                else {
                    return sink.failed(corrupt_memory_error());
                };
                bytes += payload_len;
                if payload_len >= frag_buffers::MIN_PAYLOAD_LEN
                    && sink.should_stop_polling(self.peers[sender].peer)
                {
                    break;
                }
            }
            // Checking the next slot for a record may miss the cache, which costs as much as
            // handling a short frame. So the loop ends after a first short frame, unless the pml
            // has more pending.
            let was_short =
                taken == 0 && kind == RecordKind::Frame && bytes < frag_buffers::MIN_PAYLOAD_LEN;
            // The limit on bytes keeps a series of long frames from delaying this rank's sends.
            if bytes >= 4 * self.max_frame_payload || was_short && sink.has_nothing_pending() {
                break;
            }
        }
        if self.consumers[index].must_wake_producer(self.fence_kind) {
            self.wake_producers(index, last_sender);
        }
    }

    /// Calls [`Self::handle_record`] without inlining it, which keeps the fast path small.
    #[inline(never)]
    fn handle_record_slow_path(
        &mut self,
        index: usize,
        slot: u64,
        record_header: u64,
        sink: &mut dyn Sink,
    ) -> Option<usize> {
        self.handle_record(index, slot, record_header, sink, |_| {})
    }

    /// Handles and removes the oldest record of a ring, after calling `before_delivery` with its
    /// sender. Returns the length of the payload, or `None` if the record is corrupt.
    #[inline(always)]
    fn handle_record(
        &mut self,
        index: usize,
        slot: u64,
        record_header: u64,
        sink: &mut dyn Sink,
        before_delivery: impl FnOnce(&LocalPeer),
    ) -> Option<usize> {
        let RecordHeader { len, sender, kind } = RecordHeader::decode(record_header);
        let consumer = &mut self.consumers[index];
        // The first test implies the second, because `max_frame_payload` is at least 64. It lets
        // the compiler drop the check on the fast path.
        let fits = len <= record::MAX_ONE_SLOT_PAYLOAD_LEN || len <= self.max_frame_payload;
        let from = self.peers.get(sender).filter(|_| fits)?;
        let ring = consumer.slots;
        // SAFETY: the record has been seen, its length is checked, and it is popped afterwards.
        let (header, payload) = unsafe { record::read(&ring, slot, len) };
        before_delivery(from);
        let from = from.peer;
        let (mut slots, mut payload_len, mut notice) = (record::slots_for_payload(len), len, None);
        match kind {
            RecordKind::Frame if len < frag_buffers::MIN_PAYLOAD_LEN => {
                // Prefetching brings the payload into the cache while the pml matches the header.
                for ahead in 1..slots {
                    prefetch::for_reading(ring.address(slot + ahead));
                }
                sink.deliver(from, header, payload);
            }
            RecordKind::Frame => sink.deliver(from, header, payload),
            RecordKind::FrameInFragBuffer => {
                let FragBufferRef { frag_buffer, len } =
                    FragBufferRef::read_from_bytes(payload).ok()?;
                payload_len = Some(len as usize).filter(|&len| len <= self.max_frame_payload)?;
                let memory = frag_buffers::payload_slice(&self.segment, frag_buffer, payload_len)?;
                // SAFETY: the record has passed the fragment buffer to this rank.
                sink.deliver(from, header, unsafe { &*memory });
                self.frag_buffers.push(frag_buffer);
            }
            RecordKind::Notice => notice = Some(Notice::decode(header).filter(|_| index == 0)?),
            RecordKind::Rewind => slots = ring.count() - slot,
        }
        consumer.pop(slots);
        if let Some(notice) = notice {
            self.handle_notice(notice, sender, sink)?;
        }
        Some(payload_len)
    }

    #[cold]
    fn wake_producers(&self, ring: usize, last_sender: usize) {
        // A fast box has one sender, but any peer may be waiting for the FIFO.
        let candidates = if ring == 0 { 0..self.peers.len() } else { last_sender..last_sender + 1 };
        for index in candidates {
            if Doorbell(&self.peers[index].control.doorbell.0).waits_for_free_slots() {
                self.wake(index);
            }
        }
    }
}

#[cold]
fn corrupt_memory_error() -> convoy_core::Error {
    error!(
        Intern,
        "the shared memory of this host is corrupt; check that the program does not write outside its memory"
    )
}
