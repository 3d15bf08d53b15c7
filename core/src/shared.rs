//! Memory that the processes of a host share, for the layers above the BTLs.
//!
//! A BTL may give each process an [area](crate::btl::Btl::shared_area) that the others on its host
//! see too. The area's owner [reserves](SharedBlock::reserve) a block of it for some *holders*, and
//! tells them the offset. The holders are the processes that will use the block, so the owner is
//! one only if it lists itself. Each holder then [attaches](SharedBlock::attach) to the block. The
//! block is free again once every holder has dropped its reference, so freeing takes no message.
//!
//! A writer [notifies](crate::pml::Pml::notify) the processes that may
//! [wait](wait_until_at_least_or_fail) for its write.

use std::future::poll_fn;
use std::num::NonZeroU64;
use std::ops::Range;
use std::pin::Pin;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll};

use crate::Result;
use crate::btl::{Region, WordId};
use crate::coll::Team;
use crate::engine::Engine;
use crate::peer::Peer;
use crate::task::TaskId;

/// Each block begins with its reference count, on cache lines of its own.
const HEADER_BYTES: usize = 128;

/// One process's reference to a block of an area.
pub struct SharedBlock {
    /// The block, with its header.
    block: Region,
    /// The id of the region's first word. It is made of the owner's index and the offset.
    first_word_id: NonZeroU64,
    /// The engine owns the BTL, so this reference keeps the area mapped.
    _engine: Rc<Engine>,
}

impl SharedBlock {
    /// Finds `len` bytes in this process's area, and returns their offset. They hold whatever their
    /// last users left there. The block's reference count starts at the number of `holders`.
    ///
    /// Returns `None` if no free range is long enough, or if a holder cannot see the area.
    pub fn reserve(
        engine: &Engine,
        len: usize,
        mut holders: impl ExactSizeIterator<Item = Peer>,
    ) -> Option<usize> {
        let (pml, count) = (engine.pml(), holders.len());
        let area = pml.shared_area(engine.proc_table().me())?;
        let needed = len.checked_next_multiple_of(HEADER_BYTES)?.checked_add(HEADER_BYTES)?;
        if !holders.all(|peer| pml.shared_area(peer).is_some()) {
            return None;
        }
        // SAFETY: the closure gets only the offsets of blocks, which are aligned and lie in the
        // area.
        let count_at =
            |offset| unsafe { area.cast::<u8>().add(offset).cast::<AtomicU64>().as_ref() };
        let mut blocks = engine.reserved_shared_blocks.borrow_mut();
        blocks.retain(|block| count_at(block.start).load(Acquire) != 0);
        let (index, offset) = first_gap(&blocks, area.len(), needed)?;
        blocks.insert(index, offset..offset + needed);
        count_at(offset).store(count as u64, Relaxed);
        Some(offset)
    }

    /// Returns this process's reference to a reserved block. Each holder must call it exactly once.
    /// Returns `None` if the offset lies outside the owner's area.
    pub fn attach(engine: &Rc<Engine>, owner: Peer, offset: usize, len: usize) -> Option<Self> {
        let area = engine.pml().shared_area(owner)?;
        let end = offset.checked_add(HEADER_BYTES)?.checked_add(len)?;
        (offset.is_multiple_of(HEADER_BYTES) && end <= area.len()).then(|| {
            // SAFETY: the offset lies in the area.
            let start = unsafe { area.cast::<u8>().add(offset) };
            let id = (u64::from(owner.0) << u32::BITS) + (offset + HEADER_BYTES) as u64;
            Self {
                first_word_id: NonZeroU64::new(id).expect("the header precedes the first word"),
                block: NonNull::slice_from_raw_parts(start, end - offset),
                _engine: engine.clone(),
            }
        })
    }

    /// Returns the block's memory, which is aligned to 128 bytes and valid while this reference
    /// lives.
    #[inline]
    pub fn region(&self) -> Region {
        // SAFETY: the block is at least as long as its header.
        let start = unsafe { self.block.cast::<u8>().add(HEADER_BYTES) };
        NonNull::slice_from_raw_parts(start, self.block.len() - HEADER_BYTES)
    }

    /// Returns the word at a byte offset of the region.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset / 8 < self.region().len() / 8, "no such word");
        // SAFETY: it is aligned and lies in the region.
        unsafe { self.region().cast::<u8>().add(offset).cast().as_ref() }
    }

    /// Returns the id under which the word at a byte offset is waited for and notified.
    #[inline]
    pub fn word_id(&self, offset: usize) -> WordId {
        WordId(self.first_word_id.saturating_add(offset as u64))
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        // SAFETY: the block begins with its count, and the engine keeps it mapped.
        unsafe { self.block.cast::<AtomicU64>().as_ref() }.fetch_sub(1, Release);
    }
}

/// Finds the first gap that is long enough between `blocks`, which ascend. Returns its index among
/// them, and its offset.
fn first_gap(blocks: &[Range<usize>], len: usize, needed: usize) -> Option<(usize, usize)> {
    let starts = [0].into_iter().chain(blocks.iter().map(|block| block.end));
    let ends = blocks.iter().map(|block| block.start).chain([len]);
    let mut gaps = starts.zip(ends).enumerate();
    gaps.find_map(|(index, (start, end))| (end - start >= needed).then_some((index, start)))
}

/// Waits until a word that only grows is at least `value`, and acquires what its writer released.
/// The writer is a thread of this process, and ends the process's sleep by its own means.
#[inline]
pub fn wait_until_at_least<'a>(
    engine: &'a Engine,
    word: &'a AtomicU64,
    value: u64,
) -> impl Future<Output = ()> {
    WaitUntilAtLeast { engine, word, id: None, value, watch_key: None }
}

/// Waits as [`wait_until_at_least`] does for the word at `offset` of a block. It fails if
/// [`Team::check_usable`] does first.
pub fn wait_until_at_least_or_fail<'a>(
    writers: &'a Team,
    block: &'a SharedBlock,
    offset: usize,
    value: u64,
) -> impl Future<Output = Result<()>> {
    let (word, id) = (block.word(offset), Some(block.word_id(offset)));
    let engine = writers.comm().engine();
    let mut wait = WaitUntilAtLeast { engine, word, id, value, watch_key: None };
    poll_fn(move |context| {
        if Pin::new(&mut wait).poll(context).is_ready() {
            return Poll::Ready(Ok(()));
        }
        writers.check_usable()?;
        Poll::Pending
    })
}

struct WaitUntilAtLeast<'a> {
    engine: &'a Engine,
    word: &'a AtomicU64,
    id: Option<WordId>,
    value: u64,
    /// The key from `Pml::watch`, once the pml polls the word for this future.
    watch_key: Option<usize>,
}

impl Future for WaitUntilAtLeast<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.word.load(Acquire) >= self.value {
            return Poll::Ready(());
        }
        if self.watch_key.is_none() {
            // SAFETY: the word outlives this future, whose drop ends the watch.
            let key = unsafe {
                self.engine.pml().watch(self.word, self.id, self.value, TaskId::of(context))
            };
            self.watch_key = Some(key);
        }
        Poll::Pending
    }
}

impl Drop for WaitUntilAtLeast<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.watch_key {
            self.engine.pml().unwatch(key);
        }
    }
}
