//! Type maps (MPI 5.0, "Derived Datatypes"), and the few operations from which every constructor is
//! built.

use super::bounds::{Bounds, checked_isize, too_large};
use super::layout::Layout;
use super::signature::Signature;
use super::{DEPTH_LIMIT, Kind, Primitive};
use crate::{Result, ensure};

/// A compiled type map. Clones share their trees.
#[derive(Clone)]
pub(super) struct TypeMap {
    pub layout: Layout,
    pub bounds: Bounds,
    pub signature: Signature,
}

impl TypeMap {
    pub fn primitive(primitive: Primitive) -> Self {
        if let Kind::Pair(value, index) = primitive.kind() {
            return Self::pair(value, index);
        }
        Self {
            layout: Layout::run(primitive.size()),
            bounds: Bounds::scalar(primitive.size(), primitive.alignment()),
            signature: Signature::of(primitive),
        }
    }

    /// Returns the type map of a C struct of two scalars.
    pub fn pair(value: Primitive, index: Primitive) -> Self {
        let index_at = value.size().next_multiple_of(index.alignment());
        let parts =
            [Layout::run(value.size()), Layout::run(index.size()).shifted(index_at as isize)];
        let bounds =
            Bounds::scalar(index_at + index.size(), value.alignment().max(index.alignment()));
        Self {
            layout: Layout::joined(&parts),
            bounds: bounds.padded().expect("two scalars are far smaller than the limit"),
            signature: Signature::of_pair(value, index),
        }
    }

    pub fn extent(&self) -> isize {
        self.bounds.outer.len()
    }

    /// Returns `count` copies, each one extent after the one before.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.repeated(count, self.extent() as i128)
    }

    /// Returns `count` copies, each `stride` bytes after the one before.
    pub fn repeated(&self, count: usize, stride: i128) -> Result<Self> {
        let signature = |count| self.signature.repeated(count);
        match count {
            0 => Ok(Self {
                layout: Layout::default(),
                bounds: Bounds::EMPTY,
                signature: signature(0),
            }),
            1 => Ok(self.clone()),
            _ => {
                let stride = checked_isize(stride)?;
                let last = checked_isize((count - 1) as i128 * stride as i128)?;
                let bounds = self.bounds.covering_copies(last.min(0), last.max(0))?;
                checked_isize(self.layout.size as i128 * count as i128)?;
                let layout = self.layout.repeated(count, stride);
                Self { layout, bounds, signature: signature(count) }.check_depth_limit()
            }
        }
    }

    pub fn resized(&self, lb: isize, extent: isize) -> Result<Self> {
        Ok(Self { bounds: self.bounds.resized(lb, extent)?, ..self.clone() })
    }

    pub fn padded(self) -> Result<Self> {
        Ok(Self { bounds: self.bounds.padded()?, ..self })
    }

    /// Joins blocks, each given as a displacement in bytes, a number of copies and their type map.
    pub fn joined<'a>(blocks: impl IntoIterator<Item = (i128, usize, &'a Self)>) -> Result<Self> {
        let (mut parts, mut fields, mut bounds) = (Vec::new(), Vec::new(), Bounds::EMPTY);
        let mut size = 0_isize;
        // Equal consecutive blocks share one tree, which is how the layout recognises them as
        // equal.
        let mut previous: Option<(usize, &Self, Self)> = None;
        for (at, len, item) in blocks.into_iter().filter(|&(_, len, _)| len != 0) {
            let block = match previous {
                Some((last_len, last, block)) if last_len == len && std::ptr::eq(last, item) => {
                    block
                }
                _ => item.contiguous(len)?,
            };
            let at = checked_isize(at)?;
            bounds = bounds.join(block.bounds.covering_copies(at, at)?)?;
            size = size.checked_add_unsigned(block.layout.size).ok_or_else(too_large)?;
            if block.layout.size != 0 {
                parts.push(block.layout.shifted(at));
                block.signature.append_to(&mut fields);
            }
            previous = Some((len, item, block));
        }
        Self { layout: Layout::joined(&parts), bounds, signature: Signature::record(fields) }
            .check_depth_limit()
    }

    /// Joins blocks of `length` copies each, whose displacements count `scale` bytes.
    ///
    /// Programs make such types for one message, so this takes a few passes over the list that the
    /// compiler can vectorise, and checks only the extremes for overflow.
    pub fn indexed_block(
        &self,
        length: usize,
        displacements: &[i64],
        scale: isize,
    ) -> Result<Self> {
        let Some(&first) = displacements.first().filter(|_| length > 0) else {
            return self.contiguous(0);
        };
        let (block, count) = (self.contiguous(length)?, displacements.len());
        let extremes = displacements
            .iter()
            .fold([first; 2], |[least, most], &at| [least.min(at), most.max(at)]);
        let [one, other] = extremes.map(|at| checked_isize(at as i128 * scale as i128));
        let (one, other) = (one?, other?);
        let bounds = block.bounds.covering_copies(one.min(other), one.max(other))?;
        checked_isize(block.layout.size as i128 * count as i128)?;
        let offsets =
            displacements.iter().map(|&at| (at.wrapping_sub(first) as isize).wrapping_mul(scale));
        let layout = block.layout.shifted(first as isize * scale).at_offsets(offsets.collect());
        Self { layout, bounds, signature: block.signature.repeated(count) }.check_depth_limit()
    }

    /// Joins blocks of this one type map, whose displacements count `scale` bytes. No length is
    /// negative.
    pub fn indexed(&self, lengths: &[i64], displacements: &[i64], scale: isize) -> Result<Self> {
        if let [length, others @ ..] = lengths
            && others.iter().all(|other| other == length)
        {
            return self.indexed_block(*length as usize, displacements, scale);
        }
        let blocks = || lengths.iter().zip(displacements).filter(|&(&length, _)| length != 0);
        let (mut least, mut most, mut copies) = (i128::MAX, i128::MIN, 0);
        for (&length, &at) in blocks() {
            let first = at as i128 * scale as i128;
            let last = first + (length - 1) as i128 * self.extent() as i128;
            (least, most) = (least.min(first.min(last)), most.max(first.max(last)));
            copies += length as i128;
        }
        if copies == 0 {
            return self.contiguous(0);
        }
        let bounds = self.bounds.covering_copies(checked_isize(least)?, checked_isize(most)?)?;
        checked_isize(copies.saturating_mul(self.layout.size as i128))?;
        // Equal consecutive blocks share one tree, which is how the layout recognises them as
        // equal.
        let (mut parts, mut previous) =
            (Vec::with_capacity(lengths.len()), (1, self.layout.clone()));
        for (&length, &at) in blocks().filter(|_| self.layout.size != 0) {
            if length != previous.0 {
                previous = (length, self.layout.repeated(length as usize, self.extent()));
            }
            parts.push(previous.1.shifted(at as isize * scale));
        }
        let signature =
            self.signature.repeated(if self.layout.size == 0 { 0 } else { copies as usize });
        Self { layout: Layout::joined(&parts), bounds, signature }.check_depth_limit()
    }

    fn check_depth_limit(self) -> Result<Self> {
        ensure!(
            self.layout.depth().max(self.signature.depth()) <= DEPTH_LIMIT,
            Type,
            "the datatype nests more than {DEPTH_LIMIT} levels deep; list its parts in one struct"
        );
        Ok(self)
    }
}
