//! The endpoint for one rank of this host. Sends go to the peer's FIFO unless this rank holds
//! a fast box there. Both are ring buffers of 64-byte slots.

use std::sync::atomic::Ordering::Acquire;

use convoy_core::peer::Peer;
use convoy_core::prefetch;
use convoy_core::shm::Mapping;

use crate::doorbell::Doorbell;
use crate::record::{self, Notice, RecordHeader, RecordKind};
use crate::ring::{Producer, RingMemory};
use crate::segment::{MailboxControl, Ring, Segment};
use crate::single_copy::PeerMemory;
use crate::store_tuner::StoreTuner;
use crate::sync::FenceKind;

pub struct LocalPeer {
    pub peer: Peer,
    pub control: &'static MailboxControl,
    pub memory: PeerMemory,
    /// The writing end of the ring that `route` names.
    pub producer: Producer<Ring>,
    pub route: Route,
    /// The peer's FIFO, unless the route is [`Route::Unmapped`].
    fifo: Option<(Ring, Mapping)>,
    fast_box_mapping: Option<Mapping>,
    /// How many frames this rank has sent to the peer's FIFO since its last [`Notice`].
    pub frames_sent_to_fifo: u32,
    /// The position of this rank's own FIFO at the peer's last [`Notice::Wanted`].
    pub wanted_fast_box_at: u64,
    /// The size in slots of a frame that was refused and has not been sent since, or 0.
    pub refused_slots: u32,
    /// The position in this rank's fast box at which it next considers going back to the start.
    rewind_at: u64,
    pub store_tuner: StoreTuner,
}

/// Which of a peer's rings this rank writes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Nothing has been sent, so no ring is mapped and `producer` is a placeholder.
    Unmapped,
    Fifo,
    FastBox,
}

/// Whether a sender must write to its receiver's eventfd.
#[derive(PartialEq, Eq)]
pub enum Wakeup {
    Needed,
    NotNeeded,
}

/// Short messages use only this many slots at the start of a fast box (32 KiB) while their receiver
/// keeps up. The rest then takes no memory, no page faults and no space in the caches.
const REWIND_AFTER_SLOTS: u64 = 512;

impl LocalPeer {
    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn new(peer: Peer, segment: &Segment, index: usize) -> Self {
        // SAFETY: the caller promises so.
        let (control, placeholder) = unsafe { (segment.control(index), segment.own_ring(0)) };
        Self {
            peer,
            control,
            memory: PeerMemory::default(),
            producer: Producer::new(placeholder, 0),
            route: Route::Unmapped,
            fifo: None,
            fast_box_mapping: None,
            frames_sent_to_fifo: 0,
            wanted_fast_box_at: 0,
            refused_slots: 0,
            rewind_at: 0,
            store_tuner: StoreTuner::default(),
        }
    }

    /// Whether the peer uses this segment.
    pub fn has_joined_segment(&self) -> bool {
        self.control.owner.0.has_joined_segment.load(Acquire) != 0
    }

    /// Whether this rank has a fast box at the peer, and is not yet due to rewind it.
    #[inline(always)]
    pub fn can_write_without_rewind_check(&self) -> bool {
        self.producer.position < self.rewind_at
    }

    /// Prefetches for writing the slot that is `ahead` slots after the producer's position.
    #[inline(always)]
    pub fn prefetch_slot(&self, ahead: u64) {
        prefetch::for_writing(self.producer.slots.address(self.producer.position + ahead));
    }

    /// Notes whether a record with a payload of `len` bytes was sent or refused.
    #[inline(always)]
    pub fn record_send_and_check_doorbell(
        &mut self,
        len: usize,
        sent: bool,
        fence_kind: FenceKind,
    ) -> Wakeup {
        self.refused_slots = if sent { 0 } else { record::slots_for_payload(len) as u32 };
        match sent && Doorbell(&self.control.doorbell.0).must_notify(fence_kind) {
            true => Wakeup::Needed,
            false => Wakeup::NotNeeded,
        }
    }

    /// Goes back to the start of this rank's fast box if the receiver has kept up. The caller must
    /// next write a record of less than half of [`REWIND_AFTER_SLOTS`], which wakes the receiver.
    pub fn rewind_if_receiver_kept_up(&mut self, sender: usize) {
        self.producer.rewind(
            REWIND_AFTER_SLOTS,
            RecordHeader { len: 0, sender, kind: RecordKind::Rewind }.encode(),
        );
        self.rewind_at = self.producer.position + REWIND_AFTER_SLOTS;
    }

    /// Sends later frames to a ring that has just been mapped.
    pub fn switch_to(&mut self, route: Route, (ring, mapping): (Ring, Mapping)) {
        // A fast box is empty when it is claimed, and a FIFO's position is read under its lock.
        self.producer = Producer::new(ring, ring.consumed().load(Acquire));
        self.route = route;
        match route {
            Route::FastBox => self.fast_box_mapping = Some(mapping),
            Route::Fifo | Route::Unmapped => self.fifo = Some((ring, mapping)),
        }
    }

    /// Runs `write` under the FIFO's lock, and returns its result. Returns false if the lock stays
    /// taken, which the caller treats like a full ring. The route is [`Route::Fifo`].
    pub fn with_fifo_locked(
        &mut self,
        sender: usize,
        write: impl FnOnce(&mut Producer<Ring>) -> bool,
    ) -> bool {
        write_to_fifo(self.control, sender, &mut self.producer, write)
    }

    /// Sends a notice to the FIFO, whatever the route, and returns false if it does not fit.
    pub fn send_notice(&mut self, sender: usize, notice: Notice) -> bool {
        let Some((ring, _)) = self.fifo else { return false };
        self.frames_sent_to_fifo = 0;
        write_to_fifo(self.control, sender, &mut Producer::new(ring, 0), |fifo| {
            notice.write(sender, fifo)
        })
    }

    /// Claims a fast box, if one is free, and returns its ring index. The receiver reads the fast
    /// box only after the notice, which follows this rank's earlier frames. So they stay in order.
    pub fn claim_fast_box(&mut self, sender: usize, rings: usize) -> Option<usize> {
        let senders = &self.control.senders.0;
        let mut ring = senders.free_ring(rings)?;
        let has_claimed = self.with_fifo_locked(sender, |fifo| {
            let Some(free) = senders.free_ring(rings) else { return false };
            ring = free;
            Notice::Claimed(ring).write(sender, fifo) && {
                senders.note_claim(ring);
                true
            }
        });
        has_claimed.then_some(ring)
    }

    /// Goes back from this rank's fast box to the FIFO, and returns whether it has.
    pub fn leave_fast_box(&mut self, sender: usize) -> bool {
        let is_idle = self.route == Route::FastBox && self.refused_slots == 0;
        let Some((fifo, _)) = self.fifo.as_ref().filter(|_| is_idle) else { return false };
        let producer = Producer::new(*fifo, 0);
        self.send_notice(sender, Notice::Left) && {
            (self.producer, self.route, self.rewind_at) = (producer, Route::Fifo, 0);
            self.fast_box_mapping = None;
            true
        }
    }

    /// Frees the lock of the peer's FIFO, if the rank `dead` holds it. The route is
    /// [`Route::Fifo`].
    pub fn recover_fifo(&mut self, dead: usize, sender: usize) {
        let senders = &self.control.senders.0;
        senders.fifo.recover(dead, sender, &mut self.producer, |ring, slot, record_header| {
            let RecordHeader { len, kind, .. } = RecordHeader::decode(record_header);
            if kind == RecordKind::Notice {
                // SAFETY: the record is whole, and no producer can overwrite it under the lock.
                let (header, _) = unsafe { record::read(ring, slot, 0) };
                if let Some(Notice::Claimed(ring)) = Notice::decode(header) {
                    senders.note_claim(ring);
                }
            }
            record::slots_for_payload(len)
        });
    }

    /// Whether the frame that was refused would fit now.
    pub fn refused_frame_fits(&mut self) -> bool {
        if self.route != Route::FastBox {
            self.producer.position = self.control.senders.0.fifo.position();
        }
        self.producer.has_room(self.refused_slots.into())
    }
}

fn write_to_fifo(
    mailbox: &MailboxControl,
    sender: usize,
    producer: &mut Producer<Ring>,
    write: impl FnOnce(&mut Producer<Ring>) -> bool,
) -> bool {
    /// A holder copies one frame, so a longer wait means that it has lost its CPU.
    const ATTEMPTS: usize = 64;
    let fifo = &mailbox.senders.0.fifo;
    let try_lock = |_| {
        std::hint::spin_loop();
        fifo.try_lock(sender)
    };
    (0..ATTEMPTS).any(try_lock) && fifo.write_and_unlock(producer, write)
}
