//! Writing frames into the rings of other ranks.

use std::sync::atomic::Ordering::Relaxed;

use convoy_core::btl::{Header, Urgency};
use convoy_core::peer::Peer;
use convoy_core::{buffer, error};
use zerocopy::IntoBytes;

use super::Host;
use crate::doorbell::Doorbell;
use crate::record::{self, InCell, Kind, Label};
use crate::ring::Producer;
use crate::segment::Ring;
use crate::{cells, stores};

/// How many lines ahead a burst fetches. From further, the receiver's prefetching takes them back.
const BURST_AHEAD: u64 = 4;

impl Host {
    /// Sends the shortest frames to a peer that has a ring and keeps up, or does nothing.
    #[inline(always)]
    pub fn send_in_one_line(
        &mut self,
        to: Peer,
        header: &Header,
        payload: &[u8],
        urgency: Urgency,
    ) -> bool {
        let Some(index) = self.index_of(to) else { return false };
        let neighbour = &mut self.neighbours[index];
        if payload.len() > record::IN_ONE_LINE || !neighbour.is_clear() {
            return false;
        }
        let label = Label { len: payload.len(), sender: self.me, kind: Kind::Frame };
        // SAFETY: no frame size is shorter than a line.
        let sent =
            unsafe { record::write(&mut neighbour.producer, label, header, copier(payload)) };
        if sent {
            neighbour.wanted = 0;
            if urgency == Urgency::Burst {
                neighbour.prefetch(BURST_AHEAD);
            }
            if Doorbell(&neighbour.control.doorbell.0).must_ring(self.barrier) {
                self.ring_doorbell(index);
            }
        }
        sent
    }

    #[inline(never)]
    pub fn send_bytes(&mut self, to: Peer, header: &Header, payload: &[u8]) -> bool {
        if payload.len() < stores::SHORTEST || !self.cells.is_empty() {
            return self.send(to, header, payload.len(), copier(payload));
        }
        let index = self.checked_index(to, payload.len());
        let mut stores = std::mem::take(&mut self.neighbours[index].stores);
        let label = Label { len: payload.len(), sender: self.me, kind: Kind::Frame };
        let sent = self.push(index, label, header, |slot| stores.write(payload, slot));
        self.neighbours[index].stores = stores;
        sent
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let index = self.checked_index(to, len);
        match self.cells.take_for(len) {
            None => {
                self.push(index, Label { len, sender: self.me, kind: Kind::Frame }, header, fill)
            }
            Some(cell) => self.send_in_cell(index, [cell, len as u32], header, fill),
        }
    }

    #[inline(always)]
    fn checked_index(&self, to: Peer, len: usize) -> usize {
        assert!(len <= self.frame_size, "a frame exceeds the BTL's limit");
        self.index_of(to).expect("frames go only to peers that the BTL reaches")
    }

    #[inline(never)]
    fn send_in_cell(
        &mut self,
        index: usize,
        pointer @ [cell, len]: InCell,
        header: &Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let memory = cells::memory(&self.segment, cell, len as usize)
            .expect("a rank holds only cells that exist");
        let label = Label { len: size_of::<InCell>(), sender: self.me, kind: Kind::Pointer };
        let sent = self.push(index, label, header, |slot| {
            // SAFETY: the cell is this rank's until the record is stamped.
            fill(unsafe { &mut *memory });
            slot.copy_from_slice(pointer.as_bytes());
        });
        if !sent {
            self.cells.keep(cell);
        }
        sent
    }

    #[inline(always)]
    fn push(
        &mut self,
        index: usize,
        label: Label,
        header: &Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        // SAFETY: every caller has checked the length.
        let write =
            |producer: &mut Producer<Ring>| unsafe { record::write(producer, label, header, fill) };
        let neighbour = &mut self.neighbours[index];
        if label.len < cells::WORTHWHILE && !neighbour.is_clear() {
            neighbour.consider_rewinding(self.me);
        }
        let sent = if neighbour.owns_ring {
            write(&mut neighbour.producer)
        } else {
            self.send_to_inbox(index, write)
        };
        self.neighbours[index].wanted = if sent { 0 } else { record::lines_for(label.len) };
        if sent {
            self.wake(index);
        }
        sent
    }

    #[cold]
    #[inline(never)]
    fn send_to_inbox(
        &mut self,
        index: usize,
        write: impl FnOnce(&mut Producer<Ring>) -> bool,
    ) -> bool {
        if !self.neighbours[index].is_mapped && !self.map_ring(index, 0) {
            return false;
        }
        let neighbour = &mut self.neighbours[index];
        if neighbour.inbox_frames >= self.ring_threshold
            && let Some(ring) = neighbour.claim_ring(self.me, self.segment.geometry.rings)
        {
            neighbour.owns_ring = true;
            self.counters.rings_claimed.add(1);
            return self.map_ring(index, ring) && write(&mut self.neighbours[index].producer);
        }
        let sent = neighbour.with_inbox(self.me, write);
        neighbour.inbox_frames = neighbour.inbox_frames.saturating_add(sent.into());
        if !sent {
            self.check_inbox_holder(index);
        }
        sent
    }

    /// Now and then makes sure that an inbox which refuses is not locked by a rank that has died.
    fn check_inbox_holder(&mut self, index: usize) {
        const REFUSALS_A_CHECK: u32 = 4096;
        self.inbox_refusals = (self.inbox_refusals + 1) % REFUSALS_A_CHECK;
        let lock = &self.neighbours[index].control.admission.0.inbox_lock;
        let mark = lock.load(Relaxed);
        // The holder may have let go, and then ended, since its mark was read.
        if self.inbox_refusals == 0
            && let Some(holder) = self.neighbours.get((mark as usize).wrapping_sub(1))
            && holder.control.admission.0.process.has_ended()
            && lock.load(Relaxed) == mark
        {
            self.fault = Some(error!(
                ProcAborted,
                "rank {} ended while it wrote to the shared memory of rank {}; look for what ended it",
                holder.peer.0,
                self.neighbours[index].peer.0
            ));
        }
    }

    /// Points a neighbour's producer at one of its rings. If that fails, the host is of no more use.
    fn map_ring(&mut self, index: usize, ring: usize) -> bool {
        // SAFETY: the segment is dropped after the neighbours.
        match unsafe { self.segment.map_ring(index, ring) } {
            Ok(ring) => self.neighbours[index].producer = Producer::new(ring, 0),
            Err(cause) => self.fault = Some(crate::explain(cause)),
        }
        self.neighbours[index].is_mapped = true;
        self.fault.is_none()
    }
}

/// Fills a slot that is as long as `payload`.
#[inline(always)]
fn copier(payload: &[u8]) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |slot| {
        assert_eq!(slot.len(), payload.len());
        // SAFETY: the two are equally long.
        unsafe { buffer::copy(payload.as_ptr(), slot.as_mut_ptr(), payload.len()) }
    }
}
