//! A compact description of a datatype's *runs*, which are its stretches of contiguous bytes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::Layout;
use super::walk::{self, RunVisitor};

/// Fewer runs than this are listed one by one, which lets the last merge with what follows it.
const MIN_STRIDED_COUNT: usize = 8;

/// `count` runs of `len` bytes, each `stride` bytes after the one before. They do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StridedRuns {
    pub at: isize,
    pub len: usize,
    pub count: usize,
    pub stride: usize,
}

impl StridedRuns {
    pub fn single(at: isize, len: usize) -> Self {
        Self { at, len, count: 1, stride: len }
    }

    /// Appends `next` if the two together have this form, and returns whether it has.
    pub fn try_extend(&mut self, next: Self) -> bool {
        let follows = |distance: usize| self.at.wrapping_add_unsigned(distance) == next.at;
        if self.count == 1 && next.count == 1 && follows(self.len) {
            *self = Self::single(self.at, self.len + next.len);
            return true;
        }
        let continues = self.len == next.len
            && (next.count == 1 || next.stride == self.stride)
            && follows(self.count.wrapping_mul(self.stride));
        self.count += if continues { next.count } else { 0 };
        continues
    }
}

/// A visitor that joins runs before it passes them on.
pub(super) struct Collector<F> {
    visit: F,
    pending: Option<StridedRuns>,
}

impl<F: FnMut(StridedRuns)> Collector<F> {
    pub fn new(visit: F) -> Self {
        Self { visit, pending: None }
    }

    pub fn flush(&mut self) {
        if let Some(runs) = self.pending.take() {
            (self.visit)(runs);
        }
    }

    fn push(&mut self, runs: StridedRuns) {
        if !self.pending.as_mut().is_some_and(|pending| pending.try_extend(runs)) {
            self.flush();
            self.pending = Some(runs);
        }
    }
}

impl<F: FnMut(StridedRuns)> RunVisitor for Collector<F> {
    fn run(&mut self, at: isize, len: usize) {
        self.push(StridedRuns::single(at, len));
    }

    fn strided(&mut self, at: isize, item: &Layout, count: usize, stride: isize) {
        if item.is_contiguous() && count >= MIN_STRIDED_COUNT && stride > item.size as isize {
            self.push(StridedRuns { at, len: item.size, count, stride: stride as usize });
        } else {
            walk::visit_each_strided(self, at, item, count, stride);
        }
    }
}
