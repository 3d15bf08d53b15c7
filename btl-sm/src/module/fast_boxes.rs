//! Gives a rank's fast boxes to the peers that are busy now.
//!
//! A sender claims a free fast box by itself. If none is free, it keeps telling the receiver that
//! it wants one. The receiver then recalls a fast box through which nothing has come between two
//! such notices of one sender, so peers that are equally busy never take turns. The holder leaves
//! at its next poll, and no send needs an atomic operation to guard against that.
//!
//! Time is counted here in positions of the receiver's FIFO. A notice that does not fit is dropped,
//! since a sender that stays busy sets the same steps off again.

use std::sync::atomic::Ordering::{Relaxed, Release};

use convoy_core::btl::Sink;

use super::Module;
use crate::record::Notice;
use crate::ring::Consumer;
use crate::segment::Ring;

/// The fewest frames from a sender between two of its notices that it wants a fast box, which are
/// then about 3% of its records.
const FRAMES_PER_WANTED_NOTICE: u32 = 32;

/// The receiver's record of the fast boxes in its mailbox.
#[derive(Default)]
pub struct FastBoxes {
    /// The fast boxes that have a sender, in the order of their consumers.
    assigned: Vec<AssignedFastBox>,
    /// The fast boxes that senders have left, with their ring indices.
    vacant: Vec<(usize, Consumer<Ring>)>,
    /// The vacant fast box that senders have been offered.
    offered: Option<usize>,
}

struct AssignedFastBox {
    ring: usize,
    sender: usize,
    /// The position of its consumer when that was last seen to have moved, and the time then.
    position: u64,
    active_at: u64,
    /// Whether the sender has been told to leave. It is told once, so that the notices cannot fill
    /// the FIFO of one that is outside MPI.
    is_recalled: bool,
}

impl Module {
    /// Returns the ring index of a fast box that this rank has claimed at a peer.
    pub(super) fn claim_or_ask_for_fast_box(&mut self, receiver_index: usize) -> Option<usize> {
        let (peer, rings) = (&mut self.peers[receiver_index], self.segment.layout.rings);
        let claimed = peer.claim_fast_box(self.my_local_rank, rings);
        if claimed.is_some() {
            self.counters.rings_claimed.add(1);
        } else if rings > 1 && peer.frames_sent_to_fifo >= FRAMES_PER_WANTED_NOTICE {
            peer.send_notice(self.my_local_rank, Notice::Wanted);
        }
        claimed
    }

    /// Returns `None` for a notice that no correct peer sends.
    #[cold]
    pub(super) fn handle_notice(
        &mut self,
        notice: Notice,
        sender: usize,
        sink: &mut dyn Sink,
    ) -> Option<()> {
        match notice {
            Notice::Claimed(ring) => self.open_fast_box(ring, sender)?,
            Notice::Left => self.close_fast_box(sender, sink)?,
            Notice::Wanted => self.recall_idle_fast_box(sender),
            Notice::Recalled => {
                if self.peers[sender].leave_fast_box(self.my_local_rank) {
                    self.counters.rings_released.add(1);
                    self.wake(sender);
                }
            }
        }
        self.offer_vacant_fast_box();
        Some(())
    }

    fn open_fast_box(&mut self, ring: usize, sender: usize) -> Option<()> {
        let FastBoxes { assigned, vacant, .. } = &mut self.fast_boxes;
        let consumer = match vacant.iter().position(|(vacant, _)| *vacant == ring) {
            Some(index) => vacant.remove(index).1,
            None if ring == 1 + assigned.len() + vacant.len()
                && ring < self.segment.layout.rings =>
            {
                // SAFETY: the segment is dropped after the consumers.
                Consumer::new(unsafe { self.segment.own_ring(ring) })
            }
            None => return None,
        };
        let (position, active_at) = (consumer.position(), self.consumers[0].position());
        assigned.push(AssignedFastBox { ring, sender, position, active_at, is_recalled: false });
        self.consumers.push(consumer);
        Some(())
    }

    fn close_fast_box(&mut self, sender: usize, sink: &mut dyn Sink) -> Option<()> {
        let index =
            self.fast_boxes.assigned.iter().position(|assigned| assigned.sender == sender)?;
        // Its frames come before those that follow the notice in the FIFO.
        self.drain_whole_ring(1 + index, sink);
        let ring = self.fast_boxes.assigned.remove(index).ring;
        self.fast_boxes.vacant.push((ring, self.consumers.remove(1 + index)));
        Some(())
    }

    /// Lets senders claim a vacant fast box. The one on offer stays first in the list until its
    /// claim is handled, so it cannot be offered twice.
    fn offer_vacant_fast_box(&mut self) {
        let first = self.fast_boxes.vacant.first().map(|&(ring, _)| ring);
        if std::mem::replace(&mut self.fast_boxes.offered, first) != first
            && let Some(ring) = first
        {
            self.control.senders.0.vacant_ring.store(ring as u64, Release);
        }
    }

    fn recall_idle_fast_box(&mut self, busy_sender: usize) {
        let now = self.consumers[0].position();
        let since = std::mem::replace(&mut self.peers[busy_sender].wanted_fast_box_at, now);
        for (assigned, consumer) in self.fast_boxes.assigned.iter_mut().zip(&self.consumers[1..]) {
            if assigned.position != consumer.position() || consumer.peek().is_some() {
                (assigned.position, assigned.active_at) = (consumer.position(), now);
                assigned.is_recalled = false;
            }
        }
        if self.control.senders.0.vacant_ring.load(Relaxed) != 0 {
            return;
        }
        let assigned = self.fast_boxes.assigned.iter().enumerate();
        let idle = assigned.filter(|(_, it)| it.active_at <= since && !it.is_recalled);
        let Some((index, idlest)) = idle.min_by_key(|(_, it)| it.active_at) else { return };
        let holder = idlest.sender;
        if !self.map_fifo(holder) {
            // The job can go on without the recall.
            self.fault = None;
        } else if self.peers[holder].send_notice(self.my_local_rank, Notice::Recalled) {
            self.fast_boxes.assigned[index].is_recalled = true;
            self.wake(holder);
        }
    }
}
