//! Writes frames into the ring buffers of other ranks.
//!
//! A frame goes to the peer's FIFO, or to this rank's fast box there. It becomes a record of one or
//! more 64-byte slots. A long payload may go into a fragment buffer, to which the record points.

use convoy_core::btl::{Header, Urgency};
use convoy_core::peer::Peer;
use convoy_core::{buffer, error};
use zerocopy::IntoBytes;

use super::{Fault, Module, UNREACHABLE};
use crate::local_peer::{Route, Wakeup};
use crate::record::{self, FragBufferRef, RecordHeader, RecordKind};
use crate::ring::Producer;
use crate::segment::Ring;
use crate::{frag_buffers, store_tuner};

/// How many slots ahead a burst of sends prefetches. Slots further ahead would be taken back by the
/// receiver's own prefetching.
const BURST_PREFETCH_SLOTS: u64 = 4;

impl Module {
    /// Sends a copy of `payload`, and returns false if there is no room.
    ///
    /// Both branches run [`Module::send`]. The first is the fast path: the compiler knows that the
    /// record takes one slot, and drops the code for longer ones.
    #[inline(always)]
    pub fn send_bytes(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> bool {
        if payload.len() <= record::MAX_ONE_SLOT_PAYLOAD_LEN {
            self.send(to, header, payload.len(), urgency, copy_from(payload))
        } else {
            self.send_long(to, header, payload)
        }
    }

    #[inline(never)]
    fn send_long(&mut self, to: Peer, header: &Header, payload: &[u8]) -> bool {
        if payload.len() < store_tuner::MIN_TIMED_PAYLOAD_LEN || !self.frag_buffers.is_empty() {
            return self.send(to, header, payload.len(), Urgency::Now, copy_from(payload));
        }
        let Some(receiver_index) = self.local_rank_of(to) else { return false };
        let mut tuner = std::mem::take(&mut self.peers[receiver_index].store_tuner);
        let fill = |destination: &mut [u8]| tuner.write(payload, destination);
        let sent = self.send(to, header, payload.len(), Urgency::Now, fill);
        self.peers[receiver_index].store_tuner = tuner;
        sent
    }

    /// Sends a frame whose payload `fill` writes. Returns false if there is no room, or if the peer
    /// has failed.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        // The first test implies the second, because `max_frame_payload` is at least 64. It lets
        // the compiler drop the check on the fast path.
        assert!(
            len <= record::MAX_ONE_SLOT_PAYLOAD_LEN || len <= self.max_frame_payload,
            "a frame exceeds the BTL's limit"
        );
        let Some(receiver_index) = self.local_rank_of(to) else { return false };
        match self.frag_buffers.take_for_payload(len) {
            None => self.push_record(receiver_index, RecordKind::Frame, header, len, urgency, fill),
            Some(frag_buffer) => self.send_in_frag_buffer(
                receiver_index,
                FragBufferRef { frag_buffer, len: len as u32 },
                header,
                fill,
            ),
        }
    }

    #[inline(never)]
    fn send_in_frag_buffer(
        &mut self,
        receiver_index: usize,
        buffer_ref: FragBufferRef,
        header: &Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let memory = frag_buffers::payload_slice(
            &self.segment,
            buffer_ref.frag_buffer,
            buffer_ref.len as usize,
        )
        .expect("a rank holds only fragment buffers that exist");
        let fill = |destination: &mut [u8]| {
            // SAFETY: the fragment buffer is this rank's until the record is published.
            fill(unsafe { &mut *memory });
            destination.copy_from_slice(buffer_ref.as_bytes());
        };
        let sent = self.push_record(
            receiver_index,
            RecordKind::FrameInFragBuffer,
            header,
            size_of::<FragBufferRef>(),
            Urgency::Now,
            fill,
        );
        if !sent {
            self.frag_buffers.push(buffer_ref.frag_buffer);
        }
        sent
    }

    /// Writes one record, of at most the frame size, and wakes its receiver.
    #[inline(always)]
    fn push_record(
        &mut self,
        receiver_index: usize,
        kind: RecordKind,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let record_header = RecordHeader { len, sender: self.my_local_rank, kind };
        let peer = &mut self.peers[receiver_index];
        let is_ready = match len < frag_buffers::MIN_PAYLOAD_LEN {
            true => peer.can_write_without_rewind_check(),
            false => peer.route == Route::FastBox,
        };
        if !is_ready {
            return self.push_record_slow_path(receiver_index, kind, header, len, fill);
        }
        // SAFETY: the caller has checked the length.
        let sent = unsafe { record::write(&mut peer.producer, record_header, header, fill) };
        if sent && urgency == Urgency::Burst && len <= record::MAX_ONE_SLOT_PAYLOAD_LEN {
            peer.prefetch_slot(BURST_PREFETCH_SLOTS);
        }
        if peer.record_send_and_check_doorbell(len, sent, self.fence_kind) == Wakeup::Needed {
            self.write_eventfd(receiver_index);
        }
        sent
    }

    /// Writes a record to the peer's FIFO, or to this rank's fast box when that is due to rewind.
    #[cold]
    #[inline(never)]
    fn push_record_slow_path(
        &mut self,
        receiver_index: usize,
        kind: RecordKind,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let record_header = RecordHeader { len, sender: self.my_local_rank, kind };
        // SAFETY: the caller has checked the length.
        let write = |producer: &mut Producer<Ring>| unsafe {
            record::write(producer, record_header, header, fill)
        };
        let peer = &mut self.peers[receiver_index];
        let sent = if peer.route == Route::FastBox {
            peer.rewind_if_receiver_kept_up(self.my_local_rank);
            write(&mut peer.producer)
        } else {
            self.send_to_fifo(receiver_index, write)
        };
        if self.peers[receiver_index].record_send_and_check_doorbell(len, sent, self.fence_kind)
            == Wakeup::Needed
        {
            self.write_eventfd(receiver_index);
        }
        sent
    }

    fn send_to_fifo(
        &mut self,
        receiver_index: usize,
        write: impl FnOnce(&mut Producer<Ring>) -> bool,
    ) -> bool {
        if !self.map_fifo(receiver_index) {
            return false;
        }
        if self.peers[receiver_index].frames_sent_to_fifo >= self.ring_threshold
            && let Some(ring) = self.claim_or_ask_for_fast_box(receiver_index)
        {
            return self.map_ring(receiver_index, ring)
                && write(&mut self.peers[receiver_index].producer);
        }
        let peer = &mut self.peers[receiver_index];
        let sent = peer.with_fifo_locked(self.my_local_rank, write);
        peer.frames_sent_to_fifo = peer.frames_sent_to_fifo.saturating_add(sent.into());
        if !sent {
            self.recover_if_fifo_holder_died(receiver_index);
        }
        sent
    }

    /// Now and then, checks whether a FIFO refuses because a dead rank holds its lock. If so,
    /// frees the lock, and notes that rank's failure.
    fn recover_if_fifo_holder_died(&mut self, receiver_index: usize) {
        /// A check takes several system calls, and a refusal takes none.
        const REFUSALS_PER_CHECK: u32 = 4096;
        self.fifo_refusals = (self.fifo_refusals + 1) % REFUSALS_PER_CHECK;
        let fifo = &self.peers[receiver_index].control.senders.0.fifo;
        let Some(dead) = fifo.holder().filter(|&holder| holder < self.peers.len()) else { return };
        // The holder may have unlocked, and then exited in good order, since the lock was read.
        if self.fifo_refusals != 0
            || !self.peers[dead].control.owner.0.process.has_ended()
            || fifo.holder() != Some(dead)
        {
            return;
        }
        self.peers[receiver_index].recover_fifo(dead, self.my_local_rank);
        self.wake(receiver_index);
        let (peer, Peer(receiver)) = (self.peers[dead].peer, self.peers[receiver_index].peer);
        if self.local_rank_of(peer).is_some() {
            self.local_ranks[peer.index() - self.first_peer.index()] = UNREACHABLE;
            self.peers[dead].refused_slots = 0;
            let cause = error!(
                ProcAborted,
                "rank {} ended while it wrote to the shared memory of rank {receiver}; look for what ended it",
                peer.0
            );
            self.fault = Some(Fault::PeerDied(peer, cause));
        }
    }

    /// Maps a peer's FIFO on first use. Returns false after a fatal fault.
    pub(super) fn map_fifo(&mut self, receiver_index: usize) -> bool {
        self.peers[receiver_index].route != Route::Unmapped || self.map_ring(receiver_index, 0)
    }

    /// Points a peer's producer at one of its rings. Returns false after a fatal fault.
    fn map_ring(&mut self, receiver_index: usize, ring: usize) -> bool {
        // SAFETY: the peer keeps the mapping, and the segment is dropped after the peers.
        match unsafe { self.segment.map_ring(receiver_index, ring) } {
            Ok(mapped) => self.peers[receiver_index]
                .switch_to(if ring == 0 { Route::Fifo } else { Route::FastBox }, mapped),
            Err(cause) => self.fault = Some(Fault::Fatal(crate::setup_error(cause))),
        }
        self.fault.is_none()
    }
}

/// Returns a function that copies `payload` to a destination of the same length.
#[inline(always)]
fn copy_from(payload: &[u8]) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |destination| {
        assert_eq!(destination.len(), payload.len());
        // SAFETY: the two are equally long.
        unsafe { buffer::copy(payload.as_ptr(), destination.as_mut_ptr(), payload.len()) }
    }
}
