//! The way to one other rank of this host.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use convoy_core::btl::Header;
use convoy_core::peer::Peer;
use convoy_core::prefetch;

use crate::handover::Address;
use crate::record::{self, Kind, Label};
use crate::ring::Producer;
use crate::segment::{Control, Ring, Segment};
use crate::single_copy::Source;
use crate::stores::Stores;

pub struct Neighbour {
    pub peer: Peer,
    pub control: &'static Control,
    pub eventfd: OwnedFd,
    pub source: Source,
    /// Its inbox, until this rank has a ring of its own there. It stands for nothing until
    /// `is_mapped`.
    pub producer: Producer<Ring>,
    pub is_mapped: bool,
    pub owns_ring: bool,
    /// Frames sent to its inbox.
    pub inbox_frames: u32,
    /// The lines of a frame that was refused and has not been sent since, or 0.
    pub wanted: u64,
    /// The position in its own ring at which this rank next considers going back to the start.
    rewind_at: u64,
    pub stores: Stores,
}

/// Short messages keep to this many lines of a ring while their receiver keeps up. The rest of the
/// ring then takes no memory, no page faults and no room in the caches.
const HOME: u64 = 512;

impl Neighbour {
    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn new(
        peer: Peer,
        address: Address,
        eventfd: OwnedFd,
        segment: &Segment,
        index: usize,
    ) -> Self {
        // SAFETY: as the caller promises.
        let (control, stand_in) = unsafe { (segment.control(index), segment.own_ring(0)) };
        let (source, producer) = (Source::new(address), Producer::new(stand_in, 0));
        Self {
            peer,
            control,
            eventfd,
            source,
            producer,
            is_mapped: false,
            owns_ring: false,
            inbox_frames: 0,
            wanted: 0,
            rewind_at: 0,
            stores: Stores::default(),
        }
    }

    /// Whether a short record can be written to its own ring with no more ado.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.producer.position < self.rewind_at
    }

    /// Starts to take the line that is `ahead` of the next from the receiver's cache.
    #[inline(always)]
    pub fn prefetch(&self, ahead: u64) {
        prefetch::for_writing(self.producer.lines.address(self.producer.position + ahead));
    }

    /// To be followed by a record of less than half of [`HOME`], which wakes the receiver.
    pub fn consider_rewinding(&mut self, sender: usize) {
        if self.owns_ring && !self.is_clear() {
            self.producer.rewind(HOME, Label { len: 0, sender, kind: Kind::Rewind }.encode());
            self.rewind_at = self.producer.position + HOME;
        }
    }

    /// Runs `write` as the only producer of the inbox. False if another rank is that for long.
    pub fn with_inbox(
        &mut self,
        sender: usize,
        write: impl FnOnce(&mut Producer<Ring>) -> bool,
    ) -> bool {
        const ATTEMPTS: usize = 64;
        let admission = &self.control.admission.0;
        let try_lock = |_| {
            std::hint::spin_loop();
            let lock = &admission.inbox_lock;
            lock.load(Relaxed) == 0
                && lock.compare_exchange(0, sender as u64 + 1, Acquire, Relaxed).is_ok()
        };
        if !(0..ATTEMPTS).any(try_lock) {
            return false;
        }
        self.producer.position = admission.inbox_position.load(Relaxed);
        let written = write(&mut self.producer);
        admission.inbox_position.store(self.producer.position, Relaxed);
        admission.inbox_lock.store(0, Release);
        written
    }

    /// Claims a ring, if one is left. The notice goes through the inbox, behind this rank's earlier
    /// frames, and the owner reads the ring only after it: so the order of frames holds.
    pub fn claim_ring(&mut self, sender: usize, rings: usize) -> Option<usize> {
        let claimed = &self.control.admission.0.rings_claimed;
        let next_ring = || Some(claimed.load(Relaxed) as usize + 1).filter(|&index| index < rings);
        let mut ring = next_ring()?;
        let moved = self.with_inbox(sender, |inbox| {
            let Some(index) = next_ring() else { return false };
            let (label, header): (_, Header) =
                (Label { len: 0, sender, kind: Kind::Move }, [index as u64, 0, 0, 0]);
            // SAFETY: the record has no payload.
            let written = unsafe { record::write(inbox, label, &header, |_| {}) };
            claimed.store(claimed.load(Relaxed) + u64::from(written), Relaxed);
            ring = index;
            written
        });
        moved.then_some(ring)
    }

    /// Whether the frame that was refused would fit now.
    pub fn has_room(&mut self) -> bool {
        if !self.owns_ring {
            self.producer.position = self.control.admission.0.inbox_position.load(Relaxed);
        }
        self.producer.has_room(self.wanted)
    }
}
