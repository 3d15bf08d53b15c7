//! The BTL's state in one rank, once that rank has attached to its host's segment.

mod fast_boxes;
mod receive;
mod send;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use convoy_core::Error;
use convoy_core::btl::{AwaitedWords, Key, Region, Sleep, WordId};
use convoy_core::peer::Peer;

use self::fast_boxes::FastBoxes;
use crate::doorbell::{Disarmed, Doorbell, WaitsFor};
use crate::frag_buffers::FragBuffers;
use crate::local_peer::LocalPeer;
use crate::ring::Consumer;
use crate::segment::{ANY_WORD, MailboxControl, NO_WORD, Ring, Segment};
use crate::settings::{Counters, Settings};
use crate::sync::{FenceKind, Fences};

/// One eventfd for each rank of the host.
pub type Eventfds = Arc<[OwnedFd]>;

/// In [`Module::local_ranks`], marks a peer that is on another host or has failed.
const UNREACHABLE: u16 = u16::MAX;

pub struct Module {
    /// Every rank of the host, this one included.
    pub peers: Vec<LocalPeer>,
    /// For each rank from `first_peer` on, its index in `peers`.
    local_ranks: Vec<u16>,
    first_peer: Peer,
    my_local_rank: usize,
    control: &'static MailboxControl,
    /// The reading ends of this rank's rings: the FIFO, then each fast box that has a sender.
    consumers: Vec<Consumer<Ring>>,
    fast_boxes: FastBoxes,
    frag_buffers: FragBuffers,
    fence_kind: FenceKind,
    max_frame_payload: usize,
    ring_threshold: u32,
    eventfds: Eventfds,
    /// How many writes peers have made to this rank's eventfd, or are about to, that it has not
    /// read.
    unread_wakeups: u64,
    counters: Counters,
    fifo_refusals: u32,
    /// A failure that a send has found, and that the next poll reports.
    pub fault: Option<Fault>,
    /// See [`crate::segment::MailboxOwner::cookie`].
    _cookie: Box<u64>,
    /// This field is dropped last, because the fields above point into it.
    segment: Segment,
}

pub enum Fault {
    PeerDied(Peer, Error),
    /// The module cannot be used any more.
    Fatal(Error),
}

impl Module {
    pub fn new(
        ranks: &[Peer],
        my_local_rank: usize,
        segment: Segment,
        eventfds: Eventfds,
        cookie: Box<u64>,
        settings: &Settings,
        counters: Counters,
    ) -> Self {
        let first_peer = ranks[0];
        let mut local_ranks =
            vec![UNREACHABLE; ranks[ranks.len() - 1].index() + 1 - first_peer.index()];
        let mut peers = Vec::with_capacity(ranks.len());
        for (index, &peer) in ranks.iter().enumerate() {
            local_ranks[peer.index() - first_peer.index()] = index as u16;
            // SAFETY: the segment is dropped after the peers.
            peers.push(unsafe { LocalPeer::new(peer, &segment, index) });
        }
        Self {
            control: peers[my_local_rank].control,
            // SAFETY: the segment is dropped after the consumers.
            consumers: vec![Consumer::new(unsafe { segment.own_ring(0) })],
            fast_boxes: FastBoxes::default(),
            frag_buffers: FragBuffers::new(my_local_rank),
            peers,
            local_ranks,
            first_peer,
            my_local_rank,
            fence_kind: segment.header().fence_kind(),
            max_frame_payload: settings.max_frame_payload(),
            ring_threshold: settings.ring_threshold,
            eventfds,
            unread_wakeups: 0,
            counters,
            fifo_refusals: 0,
            fault: None,
            _cookie: cookie,
            segment,
        }
    }

    /// Whether `peer` is on this host, and uses this segment.
    pub fn has_joined_segment(&self, peer: Peer) -> bool {
        self.local_rank_of(peer).is_some_and(|index| self.peers[index].has_joined_segment())
    }

    #[inline(always)]
    pub fn local_rank_of(&self, peer: Peer) -> Option<usize> {
        let index = *self.local_ranks.get(peer.index().wrapping_sub(self.first_peer.index()))?;
        Some(index.into()).filter(|&index| index < self.peers.len())
    }

    pub fn area(&self, owner: Peer) -> Option<Region> {
        self.segment.area(
            self.local_rank_of(owner).filter(|&index| self.peers[index].has_joined_segment())?,
        )
    }

    pub fn set_awaited_words(&mut self, words: AwaitedWords) {
        let id = match words {
            AwaitedWords::None => NO_WORD,
            AwaitedWords::One(WordId(id)) => id.get(),
            AwaitedWords::Several => ANY_WORD,
        };
        let (awaited, sleepers) =
            (&self.control.awaited_word.0, &self.segment.header().word_sleepers);
        match (awaited.swap(id, Relaxed), id) {
            (previous, _) if previous == id => return,
            (NO_WORD, _) => sleepers.fetch_add(1, Relaxed),
            (_, NO_WORD) => sleepers.fetch_sub(1, Relaxed),
            _ => 0,
        };
        // Otherwise the fence is that of `arm`, which follows.
        if id != NO_WORD && Doorbell(&self.control.doorbell.0).is_armed() {
            self.fence_kind.heavy();
        }
    }

    #[inline]
    pub fn notify(&self, word: WordId) {
        self.fence_kind.light();
        if self.segment.header().word_sleepers.load(Relaxed) != 0 {
            self.wake_word_sleepers(word);
        }
    }

    #[cold]
    fn wake_word_sleepers(&self, WordId(id): WordId) {
        for (index, peer) in self.peers.iter().enumerate() {
            if [id.get(), ANY_WORD].contains(&peer.control.awaited_word.0.load(Relaxed)) {
                self.wake(index);
            }
        }
    }

    #[inline(always)]
    fn wake(&self, index: usize) {
        if Doorbell(&self.peers[index].control.doorbell.0).must_notify(self.fence_kind) {
            self.write_eventfd(index);
        }
    }

    #[cold]
    fn write_eventfd(&self, index: usize) {
        // A write fails only when the count is about to overflow, and then the eventfd is readable.
        let _ = rustix::io::write(&self.eventfds[index], &1u64.to_ne_bytes());
        self.counters.wakeups_sent.add(1);
    }

    /// Reads part of a region that a peer has registered. Returns false if the peer would send it
    /// sooner, or if the kernel refuses.
    ///
    /// # Safety
    /// `into` is writable.
    pub unsafe fn get(
        &mut self,
        from: Peer,
        key: &Key,
        offset: usize,
        into: Region,
        oversubscribed: bool,
    ) -> bool {
        let Some(index) = self.local_rank_of(from) else { return false };
        let (LocalPeer { memory, control, .. }, [address, len, ..]) =
            (&mut self.peers[index], *key);
        let remaining = (len as usize).saturating_sub(offset);
        if !oversubscribed
            && memory.would_send_sooner(control, &self.control.heartbeat.0, remaining)
        {
            return false;
        }
        // SAFETY: as the caller promises.
        let read =
            unsafe { memory.read(&control.owner.0, address.wrapping_add(offset as u64), into) };
        self.counters.single_copy_bytes.add(if read { into.len() as u64 } else { 0 });
        read
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.eventfds[self.my_local_rank].as_fd()
    }

    pub fn arm(&mut self) -> Sleep {
        let is_blocked = |peer: &LocalPeer| peer.refused_slots > 0;
        let waits_for =
            if self.peers.iter().any(is_blocked) { WaitsFor::FreeSlots } else { WaitsFor::Frames };
        Doorbell(&self.control.doorbell.0).arm(waits_for);
        for peer in self.peers.iter().filter(|peer| is_blocked(peer)) {
            peer.producer.request_wakeup();
        }
        self.fence_kind.heavy();
        let mut ready = self.has_frames();
        for peer in self.peers.iter_mut().filter(|peer| is_blocked(peer)) {
            if peer.refused_frame_fits() {
                (ready, peer.refused_slots) = (true, 0);
            }
        }
        if ready { Sleep::No } else { self.fence_kind.longest_sleep() }
    }

    fn has_frames(&self) -> bool {
        self.consumers.iter().any(|consumer| consumer.peek().is_some())
    }

    pub fn disarm(&mut self) {
        self.set_awaited_words(AwaitedWords::None);
        if Doorbell(&self.control.doorbell.0).disarm() == Disarmed::ByPeer {
            self.unread_wakeups += 1;
        }
        let mut count = [0; 8];
        if self.unread_wakeups > 0 && rustix::io::read(self.descriptor(), &mut count).is_ok() {
            self.unread_wakeups = self.unread_wakeups.saturating_sub(u64::from_ne_bytes(count));
        }
    }
}
