//! The shared memory of one group of ranks. Each rank contributes a block, which holds its atomic
//! counters and its slots. A *slot* is the buffer in which a rank publishes its data for one round.
//!
//! A slot's header holds a flag, a length and short data, so a short message arrives in the cache
//! line that announces it. Longer data lies behind all the headers, where a round can take the room
//! of several slots in one piece.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allgather, Blocks, Team};
use convoy_core::engine::Engine;
use convoy_core::locality::CpuLocation;
use convoy_core::shared::{self, SharedBlock};
use convoy_core::{Error, Result, prefetch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::rounds::{Rounds, SharedWords, StepResult, Word, WouldBlock};
use super::tree::CombiningTree;
use crate::algorithms::allgather;

pub const SLOTS_PER_RANK: usize = 8;
const CACHE_LINE: usize = 64;
/// Processors fetch cache lines in pairs, so words that different ranks write lie this far apart.
pub const CACHE_LINE_PAIR: usize = 128;

// The offsets in a block. The count of ended barriers, the results and the round from which a GPU
// is known to be in use are only at rank 0.
const ROUNDS_FINISHED_OFFSET: usize = 0;
const ARRIVALS_OFFSET: usize = CACHE_LINE_PAIR;
const BARRIER_ARRIVALS_OFFSET: usize = 2 * CACHE_LINE_PAIR;
const BARRIERS_ENDED_OFFSET: usize = 3 * CACHE_LINE_PAIR;
const DEVICE_ROUND_OFFSET: usize = 4 * CACHE_LINE_PAIR;
const SLOT_HEADERS_OFFSET: usize = 5 * CACHE_LINE_PAIR;
const RESULT_HEADERS_OFFSET: usize = SLOT_HEADERS_OFFSET + SLOTS_PER_RANK * HEADER_BYTES;
const LONG_DATA_OFFSET: usize = RESULT_HEADERS_OFFSET + SLOTS_PER_RANK * HEADER_BYTES;

const HEADER_BYTES: usize = CACHE_LINE_PAIR;
// The offsets in a header, after its flag.
const LENGTH_OFFSET: usize = 8;
const SHORT_DATA_OFFSET: usize = 16;
const MAX_SHORT_DATA_BYTES: usize = HEADER_BYTES - SHORT_DATA_OFFSET;

/// What each rank tells the others during the set-up.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct BlockAddress {
    /// The block's offset in the rank's area, or [`NO_MEMORY`].
    offset: u32,
    location: CpuLocation,
    has_device: u32,
}

const NO_MEMORY: u32 = u32::MAX;

/// One rank's state in the protocol of rounds, with the shared memory that it runs on.
pub type SharedSlots = Rounds<SharedBlocks>;

pub struct SharedBlocks {
    engine: Rc<Engine>,
    blocks: Box<[SharedBlock]>,
    /// The bytes of data in a slot.
    fragment_size: usize,
    /// Whether some rank had loaded a GPU's driver before the set-up.
    began_with_device: bool,
    /// Set when a member fails during an operation, which leaves the ranks out of step for good.
    pub failure: OnceCell<Error>,
}

impl Word {
    /// Returns the rank in whose block the word lies, and its offset there.
    #[inline(always)]
    pub fn place(self) -> (usize, usize) {
        let header = |first, slot| first + slot * HEADER_BYTES;
        match self {
            Self::Flag { rank, slot } => (rank, header(SLOT_HEADERS_OFFSET, slot)),
            Self::Length { rank, slot } => {
                (rank, header(SLOT_HEADERS_OFFSET, slot) + LENGTH_OFFSET)
            }
            Self::RoundsFinished { rank } => (rank, ROUNDS_FINISHED_OFFSET),
            Self::Arrivals { rank, slot } => (rank, ARRIVALS_OFFSET + slot * size_of::<u64>()),
            Self::ResultFlag { slot } => (0, header(RESULT_HEADERS_OFFSET, slot)),
            Self::ResultLength { slot } => (0, header(RESULT_HEADERS_OFFSET, slot) + LENGTH_OFFSET),
            Self::BarrierArrivals { rank } => (rank, BARRIER_ARRIVALS_OFFSET),
            Self::BarriersEnded => (0, BARRIERS_ENDED_OFFSET),
            Self::DeviceRound => (0, DEVICE_ROUND_OFFSET),
        }
    }
}

impl SharedBlocks {
    #[inline(always)]
    pub fn word(&self, word: Word) -> &AtomicU64 {
        let (rank, offset) = word.place();
        self.blocks[rank].word(offset)
    }

    #[inline(always)]
    fn address(&self, (rank, offset): (usize, usize)) -> *mut u8 {
        self.blocks[rank].region().cast::<u8>().as_ptr().wrapping_add(offset)
    }
}

impl SharedWords for SharedBlocks {
    const SLOTS_PER_RANK: usize = SLOTS_PER_RANK;

    #[inline(always)]
    fn load(&self, word: Word, order: Ordering) -> u64 {
        self.word(word).load(order)
    }

    #[inline(always)]
    fn store(&self, word: Word, value: u64, order: Ordering) {
        self.word(word).store(value, order);
    }

    #[inline(always)]
    fn fetch_add(&self, word: Word, value: u64, order: Ordering) -> u64 {
        self.word(word).fetch_add(value, order)
    }

    fn fetch_max(&self, word: Word, value: u64, order: Ordering) -> u64 {
        self.word(word).fetch_max(value, order)
    }

    #[inline(always)]
    fn notify(&self, word: Word) {
        let (rank, offset) = word.place();
        self.engine.pml().notify(self.blocks[rank].word_id(offset));
    }
}

impl SharedSlots {
    /// Returns `None` on every rank if one of them has no shared memory left.
    pub async fn set_up(team: &Team, fragment_size: usize) -> Result<Option<Self>> {
        let (engine, members, me) = (team.comm().engine(), team.members(), team.rank());
        let len = LONG_DATA_OFFSET + SLOTS_PER_RANK * fragment_size;
        let attach = |rank, offset: u32| {
            SharedBlock::attach(engine, members.peer(rank), offset as usize, len)
        };
        let offset =
            SharedBlock::reserve(engine, len, members.peers()).map_or(NO_MEMORY, |it| it as u32);
        let mut own = attach(me, offset);
        if let Some(own) = &own {
            for word in (0..LONG_DATA_OFFSET).step_by(size_of::<u64>()) {
                own.word(word).store(0, Relaxed);
            }
        }
        let each = size_of::<BlockAddress>();
        let addresses = Buffer::small(each * team.size());
        let (location, has_device) = (engine.cpu_location(), engine.has_gpu_driver().into());
        let send = Buffer::of_value(BlockAddress { offset, location, has_device });
        let call = Allgather { send, receive: Blocks::Uniform { whole: addresses.clone(), each } };
        team.clean_up_on_error(allgather::recursive_doubling(team, &call)).await?;
        let addresses = addresses.decode::<BlockAddress>();
        // A block is freed once every rank has attached to it and dropped it, so this rank attaches
        // to the rest even if one is missing.
        let take = |(rank, address): (usize, &BlockAddress)| {
            if rank == me { own.take() } else { attach(rank, address.offset) }
        };
        let blocks: Box<[_]> = addresses.iter().enumerate().filter_map(take).collect();
        if blocks.len() < team.size() {
            return Ok(None);
        }
        let locations = Vec::from_iter(addresses.iter().map(|address| address.location));
        let memory = SharedBlocks {
            engine: engine.clone(),
            blocks,
            fragment_size,
            began_with_device: addresses.iter().any(|address| address.has_device != 0),
            failure: OnceCell::new(),
        };
        Ok(Some(Self::new(memory, CombiningTree::new(&locations, me), me, team.size())))
    }

    /// Whether some rank has loaded a GPU's driver. Ranks that ask between the same two rounds get
    /// the same answer.
    pub fn has_rank_with_device(&self) -> bool {
        self.memory.began_with_device || self.agree_on_device(self.memory.engine.has_gpu_driver())
    }

    /// Repeats a step until it succeeds, and waits in between. It fails if a member does.
    pub async fn wait<T>(&self, team: &Team, mut step: impl FnMut() -> StepResult<T>) -> Result<T> {
        let SharedBlocks { blocks, failure, .. } = &self.memory;
        loop {
            let WouldBlock { word, value } = match step() {
                Ok(result) => return Ok(result),
                Err(blocked) => blocked,
            };
            let (rank, offset) = word.place();
            shared::wait_until_at_least_or_fail(team, &blocks[rank], offset, value)
                .await
                .map_err(|error| failure.get_or_init(|| error).clone())?;
        }
    }

    /// The most bytes that a rank can post in this round.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.width() * self.memory.fragment_size
    }

    /// Returns the `len` bytes that a rank posts in this round, which may be used until this rank
    /// finishes the round.
    #[inline]
    pub fn slot_data(&self, rank: usize, len: usize) -> Buffer {
        self.data(Word::Flag { rank, slot: self.current_slot() }, rank, len)
    }

    /// Returns the place for the result of a reduction in the tree. A long one replaces the partial
    /// result in the slot of the tree's first rank.
    #[inline]
    pub fn result_data(&self, tree: &CombiningTree, len: usize) -> Buffer {
        self.data(Word::ResultFlag { slot: self.current_slot() }, tree.first_rank(), len)
    }

    /// Returns the data behind `flag` if it is short, and otherwise the long data of `rank`.
    #[inline(always)]
    fn data(&self, flag: Word, rank: usize, len: usize) -> Buffer {
        assert!(len <= self.capacity(), "more than a slot holds");
        let address = match len {
            0..=MAX_SHORT_DATA_BYTES => {
                self.memory.address(flag.place()).wrapping_add(SHORT_DATA_OFFSET)
            }
            _ => self.long_data_address(rank),
        };
        // SAFETY: the data lies in a block, which stays mapped for as long as `self` lives.
        unsafe { Buffer::bytes(address, len) }
    }

    /// Prefetches this rank's slot for writing, if the other ranks are done with it.
    #[inline]
    pub fn prefetch_slot(&self, me: usize, len: usize) {
        if len > MAX_SHORT_DATA_BYTES && self.acquire_slot().is_ok() {
            for offset in (0..len).step_by(CACHE_LINE) {
                prefetch::for_writing(self.long_data_address(me).wrapping_add(offset));
            }
        }
    }

    #[inline]
    fn long_data_address(&self, rank: usize) -> *mut u8 {
        self.memory
            .address((rank, LONG_DATA_OFFSET + self.current_slot() * self.memory.fragment_size))
    }
}
