//! The memory that a host's ranks share: a mailbox for each.
//!
//! A mailbox is a control block and some ring buffers of 64-byte slots. Ring 0 is the FIFO, which
//! any peer may write under its lock. Each other ring is a fast box, which one busy peer holds at a
//! time. The segment also holds the fragment buffers, and for each rank an *area* that
//! the shared-memory collectives use. A page costs nothing until it is touched, and a peer's ring
//! or area takes no address space until it is used.

use std::cell::OnceCell;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use convoy_core::shm::{Mapping, Process, SharedMemory};
use rustix::param::page_size;

use crate::fifo::Fifo;
use crate::frag_buffers;
use crate::record::{SLOT_SIZE, slots_for_payload};
use crate::ring::RingMemory;
use crate::settings::Settings;
use crate::sync::FenceKind;

/// Processors fetch cache lines in pairs, so words with different writers sit this far apart.
#[repr(C, align(128))]
pub struct CachePadded<T>(pub T);

/// The first bytes of the segment.
#[repr(C, align(128))]
pub struct Header {
    /// Nonzero for [`FenceKind::Symmetric`]. The creator sets it before any other rank attaches.
    is_oversubscribed: AtomicU64,
    /// How many ranks have attached through [`crate::server`].
    pub ranks_attached_by_server: AtomicU64,
    /// How many ranks sleep for a word of a shared area. While none does, a writer of such a word
    /// reads only this.
    pub word_sleepers: AtomicU64,
}

impl Header {
    pub fn set_fence_kind(&self, fence_kind: FenceKind) {
        self.is_oversubscribed.store((fence_kind == FenceKind::Symmetric).into(), Release);
    }

    pub fn fence_kind(&self) -> FenceKind {
        FenceKind::choose(self.is_oversubscribed.load(Acquire) != 0)
    }
}

/// The control block of a mailbox.
#[repr(C)]
pub struct MailboxControl {
    pub doorbell: CachePadded<AtomicU64>,
    /// While the owner sleeps, the id of the word that it waits for, [`NO_WORD`] or [`ANY_WORD`].
    pub awaited_word: CachePadded<AtomicU64>,
    /// A count that changes whenever the owner polls.
    pub heartbeat: CachePadded<AtomicU64>,
    pub senders: CachePadded<SenderState>,
    pub owner: CachePadded<MailboxOwner>,
}

pub const NO_WORD: u64 = 0;
pub const ANY_WORD: u64 = u64::MAX;

/// The words that the senders to a mailbox share.
#[repr(C)]
pub struct SenderState {
    pub fifo: Fifo<AtomicU64>,
    /// How many fast boxes have ever been claimed. Only the holder of the FIFO's lock changes it.
    pub rings_claimed: AtomicU64,
    /// A fast box that its last sender has left, or 0. The mailbox's owner sets it while it is 0,
    /// and the holder of the FIFO's lock takes it.
    pub vacant_ring: AtomicU64,
}

impl SenderState {
    /// Returns a fast box that nobody holds, in a mailbox of `rings` rings.
    pub fn free_ring(&self, rings: usize) -> Option<usize> {
        let never_claimed = self.rings_claimed.load(Relaxed) as usize + 1;
        let vacant = self.vacant_ring.load(Acquire) as usize;
        [vacant, never_claimed].into_iter().find(|ring| (1..rings).contains(ring))
    }

    /// Records that a free fast box has been claimed. The caller holds the FIFO's lock.
    pub fn note_claim(&self, ring: usize) {
        self.rings_claimed.fetch_max(ring as u64, Relaxed);
        let _ = self.vacant_ring.compare_exchange(ring as u64, 0, Relaxed, Relaxed);
    }
}

/// What the owner of a mailbox publishes about itself, before it sends its first frame.
#[repr(C)]
pub struct MailboxOwner {
    /// Nonzero if the owner has attached to this segment, or is being sent it.
    pub has_joined_segment: AtomicU64,
    pub process: Process,
    /// A random number, and its address in the owner's private memory.
    pub cookie: AtomicU64,
    pub cookie_address: AtomicU64,
}

#[repr(C, align(128))]
struct RingControl {
    consumed: AtomicU64,
    producer_waits: AtomicU64,
}

#[derive(Clone, Copy)]
struct RingSize {
    slots: u64,
    /// The bytes that the ring takes, with its spare slots.
    bytes: usize,
}

#[derive(Clone, Copy)]
pub struct SegmentLayout {
    ranks: usize,
    /// The number of rings in each mailbox, the FIFO included.
    pub rings: usize,
    fifo: RingSize,
    fast_box: RingSize,
    /// The bytes from one control block to the next.
    control_stride: usize,
    frag_buffer_size: usize,
    /// The bytes that each rank has for the layers above.
    area: usize,
}

/// The FIFO is as large as this many fast boxes, since all other peers of a rank share it.
const FAST_BOXES_IN_FIFO: usize = 4;

impl SegmentLayout {
    pub fn new(ranks: usize, settings: &Settings) -> Self {
        let rings = 1 + settings.max_rings.min(ranks - 1);
        let longest = slots_for_payload(settings.max_frame_payload());
        let ring_of = |bytes: usize| {
            let slots = ((bytes / SLOT_SIZE) as u64).max(2 * longest).next_power_of_two();
            let bytes = ((slots + longest) as usize * SLOT_SIZE).next_multiple_of(page_size());
            RingSize { slots, bytes }
        };
        let share = 1 << (settings.ring_memory / (rings - 1).max(1)).max(1).ilog2();
        let fast_box = ring_of(settings.ring_size.min(share));
        let fifo = ring_of(settings.ring_size.min(FAST_BOXES_IN_FIFO * share));
        let control_stride = size_of::<MailboxControl>() + rings * size_of::<RingControl>();
        let frag_buffer_size = settings.max_frame_payload();
        let area = settings.area_size.next_multiple_of(page_size());
        Self { ranks, rings, fifo, fast_box, control_stride, frag_buffer_size, area }
    }

    pub fn bytes(&self) -> usize {
        self.area_start(self.ranks)
    }

    /// The areas lie at the end, behind the rings.
    fn area_start(&self, rank: usize) -> usize {
        self.ring_start(self.ranks, 0) + rank * self.area
    }

    fn ring_start(&self, rank: usize, index: usize) -> usize {
        self.common_bytes() + rank * self.ring_offset(self.rings) + self.ring_offset(index)
    }

    /// Returns the offset of a ring in its mailbox.
    fn ring_offset(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.fifo.bytes + before * self.fast_box.bytes)
    }

    fn ring_size(&self, index: usize) -> RingSize {
        if index == 0 { self.fifo } else { self.fast_box }
    }

    /// Returns the size of what every rank maps: the header, the control blocks and the fragment
    /// buffers.
    fn common_bytes(&self) -> usize {
        let frag_buffers = self.ranks * frag_buffers::BUFFERS_PER_RANK * self.frag_buffer_size;
        self.controls_bytes() + frag_buffers.next_multiple_of(page_size())
    }

    /// The control blocks lie together, so that looking at every peer's touches few pages.
    fn controls_bytes(&self) -> usize {
        self.control_start(self.ranks).next_multiple_of(page_size())
    }

    fn control_start(&self, rank: usize) -> usize {
        size_of::<Header>() + rank * self.control_stride
    }
}

pub struct Segment {
    memory: SharedMemory,
    common: Mapping,
    frag_buffers: NonNull<u8>,
    /// This rank's own rings.
    mailbox: Mapping,
    my_local_rank: usize,
    areas: Box<[OnceCell<Mapping>]>,
    pub layout: SegmentLayout,
}

impl Segment {
    pub fn map(
        memory: SharedMemory,
        layout: SegmentLayout,
        my_local_rank: usize,
    ) -> io::Result<Self> {
        if memory.size() != layout.bytes() {
            return Err(io::Error::other(
                "the ranks of this host disagree on the btl_sm parameters",
            ));
        }
        let common = memory.map(0..layout.common_bytes())?;
        Ok(Self {
            // SAFETY: they lie in the mapping.
            frag_buffers: unsafe { common.base().add(layout.controls_bytes()) },
            common,
            mailbox: memory.map(
                layout.ring_start(my_local_rank, 0)..layout.ring_start(my_local_rank + 1, 0),
            )?,
            my_local_rank,
            areas: (0..layout.ranks).map(|_| OnceCell::new()).collect(),
            memory,
            layout,
        })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the header begins the mapping, and holds only atomics.
        unsafe { self.common.base().cast().as_ref() }
    }

    /// Returns the start of a fragment buffer, which has room for the longest frame.
    pub fn frag_buffer(&self, index: usize) -> Option<NonNull<u8>> {
        let SegmentLayout { ranks, frag_buffer_size, .. } = self.layout;
        // SAFETY: it lies in the mapping.
        (index < ranks * frag_buffers::BUFFERS_PER_RANK)
            .then(|| unsafe { self.frag_buffers.add(index * frag_buffer_size) })
    }

    /// Returns a rank's memory for the layers above, or `None` if it has none or that cannot be
    /// mapped.
    pub fn area(&self, rank: usize) -> Option<NonNull<[u8]>> {
        let bytes = self.layout.area_start(rank)..self.layout.area_start(rank + 1);
        let mapping = match self.areas[rank].get() {
            Some(mapping) => mapping,
            None if bytes.is_empty() => return None,
            None => {
                let mapping = self.memory.map(bytes.clone()).ok()?;
                self.areas[rank].get_or_init(|| mapping)
            }
        };
        Some(NonNull::slice_from_raw_parts(mapping.base(), bytes.len()))
    }

    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn control(&self, rank: usize) -> &'static MailboxControl {
        assert!(rank < self.layout.ranks);
        // SAFETY: it lies in the mapping, is aligned, and holds only atomics.
        unsafe { self.common.base().add(self.layout.control_start(rank)).cast().as_ref() }
    }

    /// Returns one of this rank's rings.
    ///
    /// # Safety
    /// The result is not used after the segment is dropped.
    pub unsafe fn own_ring(&self, index: usize) -> Ring {
        assert!(index < self.layout.rings);
        // SAFETY: it lies in the mailbox, and the rest is as the caller promises.
        unsafe {
            self.ring(
                self.my_local_rank,
                index,
                self.mailbox.base().add(self.layout.ring_offset(index)),
            )
        }
    }

    /// Maps a ring to write to.
    ///
    /// # Safety
    /// The ring is not used after the segment or the mapping is dropped.
    pub unsafe fn map_ring(&self, rank: usize, index: usize) -> io::Result<(Ring, Mapping)> {
        let start = self.layout.ring_start(rank, index);
        let mapping = self.memory.map(start..start + self.layout.ring_size(index).bytes)?;
        // SAFETY: as the caller promises.
        Ok((unsafe { self.ring(rank, index, mapping.base()) }, mapping))
    }

    unsafe fn ring(&self, rank: usize, index: usize, data: NonNull<u8>) -> Ring {
        let SegmentLayout { ranks, rings, .. } = self.layout;
        assert!(rank < ranks && index < rings);
        let control = self.layout.control_start(rank)
            + size_of::<MailboxControl>()
            + index * size_of::<RingControl>();
        // SAFETY: it lies in the mapping, is aligned, and holds only atomics.
        let control = unsafe { self.common.base().add(control).cast().as_ref() };
        Ring { control, data, slot_mask: self.layout.ring_size(index).slots - 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Ring {
    control: &'static RingControl,
    data: NonNull<u8>,
    /// The number of slots, less 1.
    slot_mask: u64,
}

impl Ring {
    /// Returns the address of a slot. The longest record can start at any slot.
    #[inline(always)]
    pub fn address(&self, slot: u64) -> *mut u8 {
        self.data.as_ptr().wrapping_add(self.slot_at(slot) as usize * SLOT_SIZE)
    }
}

impl RingMemory for Ring {
    type AtomicWord = AtomicU64;

    #[inline(always)]
    fn count(&self) -> u64 {
        self.slot_mask + 1
    }

    #[inline(always)]
    fn slot_at(&self, position: u64) -> u64 {
        position & self.slot_mask
    }

    #[inline(always)]
    fn first_word(&self, slot: u64) -> &AtomicU64 {
        // SAFETY: the slot is in the ring and aligned. Its first word is plain payload only between
        // the release and the acquire that pass a record from one process to the other.
        unsafe { AtomicU64::from_ptr(self.address(slot).cast()) }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        &self.control.consumed
    }

    #[inline(always)]
    fn producer_waits(&self) -> &AtomicU64 {
        &self.control.producer_waits
    }
}
