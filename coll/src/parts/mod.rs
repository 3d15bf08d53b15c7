//! The building blocks of the algorithms.
//!
//! A *unit* is the packed size of one operand of a reduction, and a buffer is cut only between
//! units. A *segment* is a pipelined piece of a given size. A *chunk* is one of a given number of
//! nearly equal pieces. A *block* is the data to or from one rank.

mod hypercube;
mod in_flight;
mod reduction;
mod tree;

use std::ops::Range;

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Blocks, Root, Team};
pub use hypercube::{Hypercube, Role};
pub use in_flight::InFlight;
pub use reduction::{post_reduction, receive_and_reduce, reduce_while_sending};
pub use tree::{Branching, Tree};

/// Yields 1, 2, 4 and so on.
#[inline]
pub fn powers_of_two_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|exponent| 1 << exponent)
}

/// Cuts `len` bytes into ranges of whole units, of about `segment_size` bytes each. There is at
/// least one, and only one if `segment_size` is 0.
pub fn segment_ranges(
    len: usize,
    segment_size: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> {
    let step = if segment_size == 0 || segment_size >= len {
        len
    } else {
        (segment_size / unit).max(1) * unit
    };
    std::iter::successors(Some(0..step.min(len)), move |last| {
        (last.end < len).then(|| last.end..len.min(last.end + step))
    })
}

/// A division of some bytes into a given number of nearly equal chunks, each of whole units.
#[derive(Clone, Copy)]
pub struct Chunks {
    len: usize,
    chunk_len: usize,
}

impl Chunks {
    pub fn new(len: usize, count: usize, unit: usize) -> Self {
        Self { len, chunk_len: len.div_ceil(unit * count) * unit }
    }

    /// Returns where a chunk begins, and so where the one before it ends.
    pub fn start(self, chunk: usize) -> usize {
        self.len.min(chunk * self.chunk_len)
    }

    /// Returns the bytes that some consecutive chunks cover.
    pub fn byte_range(self, chunks: Range<usize>) -> Range<usize> {
        self.start(chunks.start)..self.start(chunks.end)
    }

    pub fn slice(self, whole: &Buffer, chunk: usize) -> Buffer {
        whole.slice(self.byte_range(chunk..chunk + 1))
    }
}

/// Returns the root of a call on an intracommunicator.
#[inline]
pub fn root_rank(root: Root) -> usize {
    match root {
        Root::Rank(rank) => rank,
        Root::Me | Root::Other => unreachable!("only an intercommunicator has such a root"),
    }
}

/// Adds up the lengths of some of the blocks.
#[inline]
pub fn total_block_bytes(blocks: &Blocks, indices: impl ExactSizeIterator<Item = usize>) -> usize {
    match blocks {
        Blocks::Uniform { each, .. } => each * indices.len(),
        Blocks::Separate(blocks) => indices.map(|index| blocks[index].len()).sum(),
    }
}

/// Cuts a buffer into blocks of these lengths.
pub fn consecutive_blocks(whole: &Buffer, lengths: impl Iterator<Item = usize>) -> Blocks {
    let blocks = lengths.scan(0, |end, len| {
        *end += len;
        Some(whole.slice(*end - len..*end))
    });
    Blocks::Separate(blocks.collect())
}

/// Pairs some of the blocks with their places in `packed`, where they lie end to end.
pub fn blocks_with_packed_slices(
    packed: &Buffer,
    blocks: &Blocks,
    indices: impl Iterator<Item = usize>,
) -> impl Iterator<Item = (Buffer, Buffer)> {
    indices.scan(0, move |end, index| {
        let block = blocks.block(index);
        let start = std::mem::replace(end, *end + block.len());
        Some((block, packed.slice(start..*end)))
    })
}

/// Copies some of the blocks into `packed`, end to end.
pub fn pack(packed: &Buffer, blocks: &Blocks, indices: impl Iterator<Item = usize>) {
    for (block, place) in blocks_with_packed_slices(packed, blocks, indices) {
        place.copy_from(&block);
    }
}

/// Copies some of the blocks out of `packed`, where they lie end to end.
pub fn unpack(packed: &Buffer, blocks: &Blocks, indices: impl Iterator<Item = usize>) {
    for (block, place) in blocks_with_packed_slices(packed, blocks, indices) {
        block.copy_from(&place);
    }
}

/// Copies the bytes that two parts of one stream have in common. Each is given with its offset in
/// that stream.
#[inline(always)]
pub fn copy_overlap(into: &Buffer, into_start: usize, from: &Buffer, from_start: usize) {
    let start = into_start.max(from_start);
    let end = (into_start + into.len()).min(from_start + from.len());
    if start < end {
        into.slice(start - into_start..end - into_start)
            .copy_from(&from.slice(start - from_start..end - from_start));
    }
}

/// Returns the length of a gather's or a scatter's block, by which the ranks choose an algorithm.
///
/// It is that of the rank's `own` block, which every rank passes. So the ranks agree even in a
/// program whose receive count is larger than it should be. A root that passes none has its `all`.
#[inline]
pub fn rooted_block_bytes(team: &Team, root: Root, own: &Buffer, all: &Blocks) -> usize {
    match own.is_empty() && root_rank(root) == team.rank() {
        true => total_block_bytes(all, 0..1),
        false => own.len(),
    }
}
