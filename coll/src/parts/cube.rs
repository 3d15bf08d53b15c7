//! A hypercube for any number of ranks.
//!
//! The largest power of two of them get a corner each. To make that possible the first ranks pair
//! up with their neighbours, and one of each pair acts for both. Corners are in the order of ranks.

use std::ops::Range;

use convoy_core::coll::Team;

#[derive(Clone, Copy)]
pub struct Cube {
    /// The number of corners.
    pub size: usize,
    /// This rank's corner, or its host's.
    pub corner: usize,
    pub seat: Seat,
    pairs: usize,
    favourite: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seat {
    Alone,
    /// It acts for that rank too.
    HostOf(usize),
    /// That rank acts for it.
    GuestOf(usize),
}

impl Cube {
    #[inline]
    pub fn new(team: &Team) -> Self {
        Self::seating(team, 0)
    }

    /// A cube in which `favourite` is no guest.
    #[inline]
    pub fn seating(team: &Team, favourite: usize) -> Self {
        let size = 1 << team.size().ilog2();
        let mut cube =
            Self { size, corner: 0, seat: Seat::Alone, pairs: team.size() - size, favourite };
        let rank = team.rank();
        cube.corner = cube.corner_of(rank);
        if cube.corner < cube.pairs {
            let hosts = cube.rank_at(cube.corner) == rank;
            cube.seat = if hosts { Seat::HostOf(rank ^ 1) } else { Seat::GuestOf(rank ^ 1) };
        }
        cube
    }

    #[inline]
    pub fn corner_of(&self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The lowest rank of a corner, or for the corner past the last, the number of ranks.
    #[inline]
    pub fn first_at(&self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    /// The rank that acts at a corner.
    #[inline]
    pub fn rank_at(&self, corner: usize) -> usize {
        let favoured = corner < self.pairs && corner == self.favourite / 2;
        if favoured { self.favourite } else { self.first_at(corner) }
    }

    /// The rank along the edge that flips `bit`.
    #[inline]
    pub fn across(&self, bit: usize) -> usize {
        self.rank_at(self.corner ^ bit)
    }

    /// Of as many shares as corners, those that this corner and the one across keep when they halve
    /// their shares along `bit`. The lowest bit is halved along first, so that each step joins
    /// neighbouring runs of ranks and the order of a reduction is kept.
    pub fn halves(&self, bit: usize) -> (Range<usize>, Range<usize>) {
        let count = self.size / (2 * bit);
        let mine = self.mirror(self.corner) & !(count - 1);
        let theirs = mine ^ count;
        (mine..mine + count, theirs..theirs + count)
    }

    /// The one share that a corner has after every halving, and the corner that has a share.
    pub fn mirror(&self, corner: usize) -> usize {
        corner.reverse_bits().unbounded_shr(usize::BITS - self.size.ilog2())
    }
}
