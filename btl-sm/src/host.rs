//! A rank's part in its host's shared memory, once that is set up.

use std::os::fd::{AsFd, BorrowedFd};

use convoy_core::btl::{Header, Key, Region, Sink, Sleep};
use convoy_core::error;
use convoy_core::peer::Peer;
use zerocopy::{FromBytes, IntoBytes};

use crate::cells::{self, Cells};
use crate::doorbell::{Doorbell, Waits};
use crate::handover::{Address, Descriptors};
use crate::neighbour::Neighbour;
use crate::record::{self, InCell, Kind, Label};
use crate::ring::{Consumer, Producer};
use crate::segment::{Control, Geometry, Ring, Segment};
use crate::settings::{Counters, Settings};
use crate::single_copy;
use crate::sync::{Barrier, Fences};

pub struct Host {
    /// Every rank of the host that uses shared memory, this one included.
    neighbours: Vec<Neighbour>,
    /// For each peer from the first neighbour's on, its index in `neighbours`.
    indices: Vec<u16>,
    first_peer: Peer,
    me: usize,
    control: &'static Control,
    /// The inbox, then each ring that has been claimed.
    consumers: Vec<Consumer<Ring>>,
    cells: Cells,
    barrier: Barrier,
    frame_size: usize,
    ring_threshold: u32,
    /// Writes to the eventfd that peers have taken on, and that have not been read.
    rings_owed: u64,
    counters: Counters,
    /// Last, since the fields above point into it.
    segment: Segment,
}

impl Host {
    /// The most records taken from one ring in one poll.
    const BATCH: usize = 64;

    pub fn new(
        ranks: &[(Peer, Address)],
        me: usize,
        descriptors: Descriptors,
        settings: &Settings,
        counters: Counters,
    ) -> std::io::Result<Self> {
        let segment =
            Segment::map(descriptors.memory.as_fd(), Geometry::new(ranks.len(), settings))?;
        let first_peer = ranks[0].0;
        let mut indices = vec![u16::MAX; ranks[ranks.len() - 1].0.index() + 1 - first_peer.index()];
        let mut neighbours = Vec::with_capacity(ranks.len());
        for (index, (&(peer, address), eventfd)) in
            ranks.iter().zip(descriptors.eventfds).enumerate()
        {
            indices[peer.index() - first_peer.index()] = index as u16;
            // SAFETY: the segment is dropped after the neighbours.
            neighbours.push(unsafe { Neighbour::new(peer, address, eventfd, &segment, index) });
        }
        let registered = ranks.iter().all(|(_, address)| address.membarrier != 0);
        Ok(Self {
            control: neighbours[me].control,
            consumers: vec![Consumer::new(neighbours[me].producer.lines)],
            cells: Cells::new(me),
            neighbours,
            indices,
            first_peer,
            me,
            barrier: if registered { Barrier::Membarrier } else { Barrier::Symmetric },
            frame_size: settings.frame_size(),
            ring_threshold: settings.ring_threshold,
            rings_owed: 0,
            counters,
            segment,
        })
    }

    #[inline(always)]
    pub fn index_of(&self, peer: Peer) -> Option<usize> {
        let index = *self.indices.get(peer.index().wrapping_sub(self.first_peer.index()))?;
        Some(index.into()).filter(|&index| index < self.neighbours.len())
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        to: Peer,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        assert!(len <= self.frame_size, "a frame exceeds the BTL's limit");
        let index = self.index_of(to).expect("frames go only to peers that the BTL reaches");
        match self.cells.take_for(len) {
            None => {
                self.push(index, Label { len, sender: self.me, kind: Kind::Frame }, header, fill)
            }
            Some(cell) => self.send_in_cell(index, [cell, len as u32], header, fill),
        }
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
        // SAFETY: `send` has checked the length.
        let write =
            |producer: &mut Producer<Ring>| unsafe { record::write(producer, label, header, fill) };
        let neighbour = &mut self.neighbours[index];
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
        let neighbour = &mut self.neighbours[index];
        if neighbour.inbox_frames >= self.ring_threshold
            && let Some(ring) = neighbour.claim_ring(self.me, self.segment.geometry.rings)
        {
            // SAFETY: the segment is dropped after the neighbours.
            neighbour.producer = Producer::new(unsafe { self.segment.ring(index, ring) }, 0);
            neighbour.owns_ring = true;
            self.counters.rings_claimed.add(1);
            return write(&mut neighbour.producer);
        }
        let sent = neighbour.with_inbox(write);
        neighbour.inbox_frames = neighbour.inbox_frames.saturating_add(sent.into());
        sent
    }

    pub fn area(&self, owner: Peer) -> Option<Region> {
        self.index_of(owner).map(|index| self.segment.area(index))
    }

    pub fn ring(&self, peers: &[Peer]) {
        peers.iter().filter_map(|&peer| self.index_of(peer)).for_each(|index| self.wake(index));
    }

    #[inline(always)]
    fn wake(&self, index: usize) {
        if Doorbell(&self.neighbours[index].control.doorbell.0).must_ring(self.barrier) {
            self.ring_doorbell(index);
        }
    }

    #[cold]
    fn ring_doorbell(&self, index: usize) {
        // It fails only when the count is about to overflow, and then it is readable already.
        let _ = rustix::io::write(&self.neighbours[index].eventfd, &1u64.to_ne_bytes());
        self.counters.wakeups_sent.add(1);
    }

    #[inline(always)]
    pub fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        single_copy::beat(&self.control.heartbeat.0);
        let mut busy = false;
        for index in 0..self.consumers.len() {
            if self.consumers[index].peek().is_some() {
                self.drain(index, sink);
                busy = true;
            }
        }
        busy
    }

    #[inline(never)]
    fn drain(&mut self, index: usize, sink: &mut dyn Sink) {
        let (mut last_sender, mut bytes) = (0, 0);
        for _ in 0..Self::BATCH {
            let consumer = &mut self.consumers[index];
            let Some((line, label)) = consumer.peek() else { break };
            let Label { len, sender, kind } = Label::decode(label);
            let Some(from) = self.neighbours.get(sender).filter(|_| len <= self.frame_size) else {
                return sink.failed(corrupt());
            };
            // SAFETY: the record has been seen, its length checked, and it is popped afterwards.
            let (header, payload) = unsafe { record::read(&consumer.lines, line, len) };
            let new_ring = header[0] as usize;
            let mut carried = len;
            match kind {
                Kind::Frame => sink.deliver(from.peer, header, payload),
                Kind::Pointer => {
                    let pointer = InCell::read_from_bytes(payload)
                        .ok()
                        .filter(|&[_, len]| len as usize <= self.frame_size);
                    let located = |[cell, len]: InCell| {
                        Some((cell, cells::memory(&self.segment, cell, len as usize)?))
                    };
                    let Some((cell, memory)) = pointer.and_then(located) else {
                        return sink.failed(corrupt());
                    };
                    // SAFETY: the record has passed the cell to this rank.
                    sink.deliver(from.peer, header, unsafe { &*memory });
                    self.cells.keep(cell);
                    carried = memory.len();
                }
                Kind::Move => {}
            }
            consumer.pop(record::lines_for(len));
            if kind == Kind::Move {
                self.open_ring(new_ring, sink);
            }
            (last_sender, bytes) = (sender, bytes + carried);
            // Long frames take long, and this rank's own sends must not wait for many of them.
            if bytes >= 4 * self.frame_size {
                break;
            }
        }
        if self.consumers[index].relieves_producer(self.barrier) {
            self.wake_producers(index, last_sender);
        }
    }

    #[cold]
    fn open_ring(&mut self, ring: usize, sink: &mut dyn Sink) {
        if ring != self.consumers.len() || ring >= self.segment.geometry.rings {
            return sink.failed(corrupt());
        }
        // SAFETY: the segment is dropped after the consumers.
        self.consumers.push(Consumer::new(unsafe { self.segment.ring(self.me, ring) }));
    }

    #[cold]
    fn wake_producers(&self, ring: usize, last_sender: usize) {
        // A ring has one producer, and the inbox may have any.
        let candidates =
            if ring == 0 { 0..self.neighbours.len() } else { last_sender..last_sender + 1 };
        candidates
            .filter(|&index| Doorbell(&self.neighbours[index].control.doorbell.0).waits_for_room())
            .for_each(|index| self.wake(index));
    }

    /// Reads part of a region that a peer has registered, unless the peer had better send it.
    ///
    /// # Safety
    /// `into` is writable.
    pub unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        offset: usize,
        into: Region,
        crowded: bool,
    ) -> bool {
        let Some(index) = self.index_of(from) else { return false };
        let (Neighbour { source, control, .. }, [address, len, ..]) =
            (&mut self.neighbours[index], *key);
        let remaining = (len as usize).saturating_sub(offset);
        if !crowded && source.will_help(control, &self.control.heartbeat.0, remaining) {
            return false;
        }
        // SAFETY: as the caller promises.
        let read = unsafe { source.read(address.wrapping_add(offset as u64), into) };
        self.counters.single_copy_bytes.add(if read { into.len() as u64 } else { 0 });
        read
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.neighbours[self.me].eventfd.as_fd()
    }

    pub fn arm(&mut self) -> Sleep {
        let is_blocked = |neighbour: &Neighbour| neighbour.wanted > 0;
        let blocked = self.neighbours.iter().any(is_blocked);
        Doorbell(&self.control.doorbell.0).arm(if blocked {
            Waits::ForRoom
        } else {
            Waits::ForFrames
        });
        self.neighbours
            .iter()
            .filter(|n| is_blocked(n))
            .for_each(|neighbour| neighbour.producer.starve());
        self.barrier.heavy();
        let mut ready = self.consumers.iter().any(|consumer| consumer.peek().is_some());
        for neighbour in self.neighbours.iter_mut().filter(|neighbour| is_blocked(neighbour)) {
            if neighbour.has_room() {
                (ready, neighbour.wanted) = (true, 0);
            }
        }
        if ready { Sleep::No } else { Sleep::UntilWoken }
    }

    pub fn disarm(&mut self) {
        self.rings_owed += u64::from(Doorbell(&self.control.doorbell.0).disarm());
        let mut count = [0; 8];
        if self.rings_owed > 0 && rustix::io::read(self.descriptor(), &mut count).is_ok() {
            self.rings_owed = self.rings_owed.saturating_sub(u64::from_ne_bytes(count));
        }
    }
}

#[cold]
fn corrupt() -> convoy_core::Error {
    error!(
        Intern,
        "the shared memory of this host is corrupt; check that the program does not write outside its memory"
    )
}
