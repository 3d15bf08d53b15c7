//! Where a datatype's bytes lie in memory.
//!
//! A *run* is a stretch of contiguous bytes. A layout is a tree of runs, in which adjacent runs are
//! merged and regular patterns are stored compactly. The bounds are checked before a layout is
//! built, so the sizes here cannot overflow.

use std::rc::Rc;

/// The most parts that a sequence may have to be flattened into a sequence that contains it.
const FLATTEN_LIMIT: usize = 32;

/// The factor by which merging must reduce the number of equal runs for them to be merged. Copying
/// runs of one known length is several times cheaper than copying runs whose lengths vary.
const MERGE_GAIN: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Layout {
    /// The offset of the first byte in stream order. Offsets inside `node` count from that byte.
    pub at: isize,
    pub size: usize,
    /// The tree, or `None` if and only if the bytes are one run.
    pub node: Option<Rc<Node>>,
}

pub(super) struct Node {
    pub pattern: Pattern,
    /// The number of runs that the tree would have if it were fully expanded.
    run_count: usize,
    depth: usize,
}

/// How a node arranges its children. No child is empty, and every `item` has an `at` of 0.
pub(super) enum Pattern {
    Strided {
        item: Layout,
        count: usize,
        stride: isize,
    },
    Indexed {
        item: Layout,
        offsets: Box<[isize]>,
    },
    /// `starts` holds the position of each part in the packed stream.
    Sequence {
        parts: Box<[Layout]>,
        starts: Box<[usize]>,
    },
}

impl Layout {
    pub fn run(size: usize) -> Self {
        Self { at: 0, size, node: None }
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.node.is_none()
    }

    #[inline]
    pub fn run_count(&self) -> usize {
        self.node.as_ref().map_or(1, |node| node.run_count)
    }

    pub fn depth(&self) -> usize {
        self.node.as_ref().map_or(0, |node| node.depth)
    }

    #[inline]
    pub fn pattern(&self) -> Option<&Pattern> {
        self.node.as_ref().map(|node| &node.pattern)
    }

    pub fn shifted(&self, by: isize) -> Self {
        if self.size == 0 { Self::default() } else { self.with_offset(self.at.wrapping_add(by)) }
    }

    fn with_offset(&self, at: isize) -> Self {
        Self { at, ..self.clone() }
    }

    fn tree(at: isize, size: usize, pattern: Pattern) -> Self {
        let (runs, child_depth) = match &pattern {
            Pattern::Strided { item, count, .. } => (count * item.run_count(), item.depth()),
            Pattern::Indexed { item, offsets } => (offsets.len() * item.run_count(), item.depth()),
            Pattern::Sequence { parts, .. } => parts.iter().fold((0, 0), |(runs, depth), part| {
                (runs + part.run_count(), part.depth().max(depth))
            }),
        };
        Self {
            at,
            size,
            node: Some(Rc::new(Node { pattern, run_count: runs, depth: child_depth + 1 })),
        }
    }

    /// Returns `count` copies, each `stride` bytes after the one before. `count` is at least 1.
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        if count == 1 || self.size == 0 {
            return self.clone();
        }
        let (at, size) = (self.at, self.size * count);
        let pattern = match self.pattern() {
            None if stride == self.size as isize => return Self { at, size, node: None },
            Some(&Pattern::Strided { ref item, count: inner, stride: step })
                if step.checked_mul(inner as isize) == Some(stride) =>
            {
                Pattern::Strided { item: item.clone(), count: count * inner, stride: step }
            }
            _ => Pattern::Strided { item: self.with_offset(0), count, stride },
        };
        Self::tree(at, size, pattern)
    }

    /// Returns a copy at each offset. The first offset is 0.
    pub fn at_offsets(&self, offsets: Box<[isize]>) -> Self {
        let steps = || offsets.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        let stride = steps().next().unwrap_or(0);
        if self.size == 0 || steps().all(|step| step == stride) {
            return self.repeated(offsets.len(), stride);
        }
        let runs_if_merged = || 1 + steps().filter(|&step| step != self.size as isize).count();
        if self.is_contiguous() && runs_if_merged() * MERGE_GAIN < offsets.len() {
            return Self::joined(&Vec::from_iter(
                offsets.iter().map(|&offset| self.shifted(offset)),
            ));
        }
        let size = self.size * offsets.len();
        Self::tree(self.at, size, Pattern::Indexed { item: self.with_offset(0), offsets })
    }

    /// Returns the layout of `parts`, one after another in the stream. No part may be empty.
    pub fn joined(parts: &[Self]) -> Self {
        let Some(first) = parts.first() else { return Self::default() };
        let is_same_shape = Self::have_same_shape(parts);
        if is_same_shape && !first.is_contiguous() {
            return Self::join_copies(parts);
        }
        let mut merged = Self::merged(parts);
        if Self::have_same_shape(&merged) {
            return Self::join_copies(&merged);
        }
        if is_same_shape && merged.len() * MERGE_GAIN >= parts.len() {
            return Self::join_copies(parts);
        }
        let mut size = 0;
        let mut starts = Vec::with_capacity(merged.len());
        for part in &mut merged {
            part.at = part.at.wrapping_sub(first.at);
            starts.push(size);
            size += part.size;
        }
        Self::tree(
            first.at,
            size,
            Pattern::Sequence { parts: merged.into(), starts: starts.into() },
        )
    }

    fn have_same_shape(parts: &[Self]) -> bool {
        let shape = |part: &Self| (part.size, part.node.as_ref().map(Rc::as_ptr));
        parts.iter().all(|part| shape(part) == shape(&parts[0]))
    }

    /// Joins parts that differ only in their offset.
    fn join_copies(parts: &[Self]) -> Self {
        let first = &parts[0];
        let stride = parts.get(1).map_or(0, |second| second.at.wrapping_sub(first.at));
        if parts.windows(2).all(|pair| pair[1].at.wrapping_sub(pair[0].at) == stride) {
            return first.repeated(parts.len(), stride);
        }
        let offsets = parts.iter().map(|part| part.at.wrapping_sub(first.at)).collect();
        let pattern = Pattern::Indexed { item: first.with_offset(0), offsets };
        Self::tree(first.at, first.size * parts.len(), pattern)
    }

    /// Flattens short nested sequences, and merges adjacent runs.
    fn merged(parts: &[Self]) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::with_capacity(parts.len());
        let mut push = |part: Self| match merged.last_mut() {
            Some(last) if last.is_adjacent_to(&part) => last.size += part.size,
            _ => merged.push(part),
        };
        for part in parts {
            match part.pattern() {
                Some(Pattern::Sequence { parts, .. }) if parts.len() <= FLATTEN_LIMIT => {
                    for inner in parts {
                        push(inner.shifted(part.at));
                    }
                }
                _ => push(part.clone()),
            }
        }
        merged
    }

    fn is_adjacent_to(&self, next: &Self) -> bool {
        self.is_contiguous()
            && next.is_contiguous()
            && self.at.wrapping_add_unsigned(self.size) == next.at
    }
}
