//! The parts of a file that a rank accesses, cut at the boundaries of the aggregators' blocks.
//!
//! A *run* is a contiguous part of the file. A *piece* is one run, or equal runs at equal
//! distances. So a regular view takes a few pieces for each block, however short its runs are. The
//! view's *stream* is the bytes that the rank can see, one after another with no gaps.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::datatype::{Constructor, Datatype, Form, Primitive, StridedRuns};

use crate::View;

/// Its `at` is an offset in the file.
pub type Piece = StridedRuns;

/// Stands for the offset of the next byte when none is left.
pub const END: u64 = u64::MAX;

/// Walks through the pieces of an ascending view.
pub struct Cursor<'a> {
    view: &'a View,
    /// The part of the stream that is not yet in `pieces`.
    rest: Range<usize>,
    pieces: VecDeque<Piece>,
}

impl<'a> Cursor<'a> {
    /// How much of the stream is turned into pieces at a time, which bounds their list.
    const STEP_BYTES: usize = 256 << 10;

    pub fn new(view: &'a View, stream: Range<usize>) -> Self {
        Self { view, rest: stream, pieces: VecDeque::new() }
    }

    /// Returns the offset of the next byte that has not been taken, or [`END`].
    pub fn next_offset(&mut self) -> u64 {
        self.list_at_least(1);
        self.pieces.front().map_or(END, |piece| piece.at as u64)
    }

    /// Returns the offset before which this rank has about `count` more pieces, or [`END`].
    pub fn offset_after(&mut self, count: usize) -> u64 {
        self.list_at_least(count);
        if self.rest.is_empty() { END } else { self.view.file_offset(self.rest.start) }
    }

    /// Takes the next piece, or as much of it as lies before `end`. Its first byte does.
    pub fn take_piece(&mut self, end: u64) -> Piece {
        let piece = self.pieces.pop_front().expect("the next offset has been found");
        let room = (end - piece.at as u64) as usize;
        let whole_runs = room
            .checked_sub(piece.len)
            .map_or(0, |spare| piece.count.min(1 + spare / piece.stride));
        let count = whole_runs.max(1);
        if count < piece.count {
            let at = piece.at + (count * piece.stride) as isize;
            self.pieces.push_front(Piece { at, count: piece.count - count, ..piece });
        }
        if whole_runs > 0 {
            return Piece { count, ..piece };
        }
        self.pieces.push_front(Piece::single(end as isize, piece.len - room));
        Piece::single(piece.at, room)
    }

    fn list_at_least(&mut self, count: usize) {
        while self.pieces.len() < count && !self.rest.is_empty() {
            let next = self.rest.end.min(self.rest.start + Self::STEP_BYTES);
            self.view.for_each_strided_runs(self.rest.start..next, |piece| {
                if !self.pieces.back_mut().is_some_and(|last| last.try_extend(piece)) {
                    self.pieces.push_back(piece);
                }
            });
            self.rest.start = next;
        }
    }
}

/// Returns the range of the file from a piece's first byte to its last, unless it is malformed.
pub fn span(piece: &Piece) -> Option<Range<u64>> {
    let last_run = piece.count.checked_sub(1)?.checked_mul(piece.stride)?;
    let start = u64::try_from(piece.at).ok().filter(|_| (1..=piece.stride).contains(&piece.len))?;
    Some(start..start.checked_add(last_run.checked_add(piece.len)? as u64)?)
}

/// Returns a datatype that places the bytes of `pieces` in a buffer that begins at the file's
/// offset `origin`.
pub fn datatype(pieces: &[Piece], origin: u64) -> Result<Rc<Datatype>> {
    let byte = Datatype::primitive(Primitive::Byte);
    let displacements = pieces.iter().map(|piece| piece.at as i64 - origin as i64).collect();
    let length = |piece: &Piece| if piece.count == 1 { piece.len as i64 } else { 1 };
    let lengths = pieces.iter().map(length).collect();
    let constructor = if pieces.iter().all(|piece| piece.count == 1) {
        Constructor::Hindexed { lengths, displacements, old: byte }
    } else {
        let of_piece = |&Piece { len, count, stride, .. }: &Piece| match count {
            1 => Ok(byte.clone()),
            _ => Datatype::vector(count as i64, len as i64, stride as i64, &byte),
        };
        let types = pieces.iter().map(of_piece).collect::<Result<_>>()?;
        Constructor::Struct { lengths, displacements, types }
    };
    Datatype::new(constructor, Form::LargeCount)
}

/// Returns the longest contiguous ranges of the file that the pieces cover, in order. The pieces
/// may overlap, and all lie in `span`.
pub fn extents(pieces: &[Piece], span: Range<u64>) -> Vec<Range<u64>> {
    const WORD: usize = u64::BITS as usize;
    // A bit stands for the most bytes in whose multiples all the pieces lie.
    let offset = |piece: &Piece| (piece.at as u64 - span.start) as usize;
    let all_bits = pieces.iter().fold(0, |bits, it| bits | offset(it) | it.len | it.stride);
    let shift = all_bits.trailing_zeros().min(usize::BITS - 1);
    let mut covered = vec![0_u64; ((span.end - span.start) as usize >> shift) / WORD + 1];
    for piece in pieces {
        for run in 0..piece.count {
            let mut bit = (offset(piece) + run * piece.stride) >> shift;
            let end = bit + (piece.len >> shift);
            while bit < end {
                let count = (end - bit).min(WORD - bit % WORD);
                covered[bit / WORD] |= u64::MAX >> (WORD - count) << (bit % WORD);
                bit += count;
            }
        }
    }
    let (mut edges, mut carry) = (Vec::new(), 0);
    for (index, word) in covered.into_iter().enumerate() {
        let mut changes = word ^ (word << 1 | carry);
        carry = word >> (WORD - 1);
        while changes != 0 {
            edges.push(
                span.start + ((index * WORD + changes.trailing_zeros() as usize) << shift) as u64,
            );
            changes &= changes - 1;
        }
    }
    edges.as_chunks().0.iter().map(|&[start, end]| start..end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_pieces_do_not_hide_a_gap_of_their_overlaps_length() {
        let runs = |at, len, count, stride| Piece { at, len, count, stride };
        let pieces = [
            runs(1000, 8, 100, 16),
            runs(1008, 8, 99, 16),
            runs(1000, 8, 1, 8),
            runs(2600, 3, 1, 3),
        ];
        assert_eq!(extents(&pieces, 1000..2603), [1000..2592, 2600..2603]);
        assert_eq!(extents(&[runs(64, 64, 2, 128)], 64..256), [64..128, 192..256]);
    }
}
