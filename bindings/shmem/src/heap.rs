//! The allocator of the symmetric heap.
//!
//! It hands out offsets, and the same calls give the same offsets on every PE. Its records lie
//! outside the heap, where no put can damage them and no page of the heap is touched for them.

use std::collections::{BTreeMap, BTreeSet};

/// Every block begins and ends on a multiple of this, which suits any type.
const GRAIN: usize = 16;

#[derive(Default)]
pub struct Heap {
    /// The length of each block in use, by its offset.
    blocks: BTreeMap<usize, usize>,
    /// The length of each gap, by its offset. No two gaps touch.
    gaps: BTreeMap<usize, usize>,
    /// The same gaps, as their lengths and offsets.
    gaps_by_len: BTreeSet<(usize, usize)>,
}

impl Heap {
    pub fn new(len: usize) -> Self {
        let mut heap = Self::default();
        heap.add_gap(0, len);
        heap
    }

    /// Takes a block from the smallest gap that holds it.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<usize> {
        let len = size.checked_next_multiple_of(GRAIN)?;
        let (gap, offset) = self.gaps_by_len.range((len, 0)..).find_map(|&(gap_len, gap)| {
            let offset = gap.next_multiple_of(alignment);
            (offset + len <= gap + gap_len).then_some((gap, offset))
        })?;
        self.take(gap, offset, len);
        Some(offset)
    }

    /// Returns the length of the block that begins at `offset`, if there is one.
    pub fn block_len(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    pub fn free(&mut self, offset: usize) {
        if let Some(len) = self.blocks.remove(&offset) {
            self.add_gap(offset, len);
        }
    }

    /// Changes the size of a block, in place if it can, and returns its new offset. The new block may
    /// overlap the old one. On failure the block stays as it was.
    pub fn reallocate(&mut self, offset: usize, size: usize, alignment: usize) -> Option<usize> {
        let (old_len, len) = (self.block_len(offset)?, size.checked_next_multiple_of(GRAIN)?);
        self.free(offset);
        let (&gap, &gap_len) = self.gaps.range(..=offset).next_back()?;
        if len <= gap + gap_len - offset {
            self.take(gap, offset, len);
            return Some(offset);
        }
        self.allocate(size, alignment).or_else(|| {
            self.take(gap, offset, old_len);
            None
        })
    }

    pub fn largest_gap(&self) -> usize {
        self.gaps_by_len.last().map_or(0, |&(len, _)| len)
    }

    /// Cuts a block out of the gap that begins at `gap`.
    fn take(&mut self, gap: usize, offset: usize, len: usize) {
        let end = gap + self.remove_gap(gap);
        self.blocks.insert(offset, len);
        self.add_gap(gap, offset - gap);
        self.add_gap(offset + len, end - (offset + len));
    }

    fn add_gap(&mut self, mut offset: usize, mut len: usize) {
        if len == 0 {
            return;
        }
        len += self.remove_gap(offset + len);
        if let Some((&before, &before_len)) = self.gaps.range(..offset).next_back()
            && before + before_len == offset
        {
            (offset, len) = (before, len + self.remove_gap(before));
        }
        self.gaps.insert(offset, len);
        self.gaps_by_len.insert((len, offset));
    }

    /// Returns the length of the gap that it has removed, which is 0 if none begins there.
    fn remove_gap(&mut self, offset: usize) -> usize {
        let len = self.gaps.remove(&offset).unwrap_or(0);
        self.gaps_by_len.remove(&(len, offset));
        len
    }
}
