//! Subarrays and distributed arrays (MPI 5.0, "Subarray Datatype Constructor" and "Distributed
//! Array Datatype Constructor"). Both are built from the fastest-varying dimension outwards.

use super::bounds::checked_isize;
use super::map::TypeMap;
use super::{Darray, Distribution, Order, Subarray};
use crate::{Result, ensure};

/// Builds the type map of part of an array whose dimensions have these `sizes`. `select` returns
/// the selected part of one dimension, given that dimension's number and the type map of one of its
/// indices.
fn build(
    sizes: &[i64],
    order: Order,
    element: &TypeMap,
    select: impl Fn(usize, &TypeMap) -> Result<TypeMap>,
) -> Result<TypeMap> {
    ensure!(!sizes.is_empty(), Arg, "an array needs at least one dimension");
    let mut map = element.clone();
    for step in 0..sizes.len() {
        let dimension = if order == Order::C { sizes.len() - 1 - step } else { step };
        let size = sizes[dimension];
        ensure!(size >= 0, Arg, "dimension {dimension} has the negative size {size}");
        let extent = checked_isize(size as i128 * map.extent() as i128)?;
        map = select(dimension, &map)?.resized(0, extent)?;
    }
    Ok(map)
}

impl Subarray {
    pub(super) fn compile(&self, element: &TypeMap) -> Result<TypeMap> {
        let lengths = [self.subsizes.len(), self.starts.len()];
        ensure!(lengths == [self.sizes.len(); 2], Arg, "a subarray's lists differ in length");
        build(&self.sizes, self.order, element, |dimension, item| {
            let (size, len, start) =
                (self.sizes[dimension], self.subsizes[dimension], self.starts[dimension]);
            ensure!(
                (0..=size).contains(&len) && (0..=size - len).contains(&start),
                Arg,
                "{len} elements from {start} on do not lie in dimension {dimension}, of size {size}"
            );
            item.indexed_block(len as usize, &[start], item.extent())
        })
    }
}

impl Darray {
    pub(super) fn compile(&self, element: &TypeMap) -> Result<TypeMap> {
        let lengths = [self.distributions.len(), self.blocks.len(), self.grid.len()];
        ensure!(lengths == [self.global_sizes.len(); 3], Arg, "a darray's lists differ in length");
        let coordinates = self.coordinates()?;
        build(&self.global_sizes, self.order, element, |dimension, item| {
            // Every distribution is treated as cyclic, with a suitable block length.
            let block = self.block_length(dimension)?;
            let period = block * self.grid[dimension] as i128;
            let first = block * coordinates[dimension] as i128;
            let remaining = (self.global_sizes[dimension] as i128 - first).max(0);
            let whole = (remaining + period - block) / period;
            let tail = (remaining - whole * period).max(0);

            // An index that is in use lies within the array, whose extent is known to fit.
            let bytes = |index: i128| index.saturating_mul(item.extent() as i128);
            let blocks = item
                .contiguous(if whole == 0 { 0 } else { block as usize })?
                .repeated(whole as usize, bytes(period))?;
            TypeMap::joined([
                (bytes(first), usize::from(whole != 0), &blocks),
                (bytes(first + whole * period), tail as usize, item),
            ])
        })
    }

    /// Returns the rank's coordinates in the process grid. The standard makes the grid row-major,
    /// whatever the array's order.
    fn coordinates(&self) -> Result<Vec<i64>> {
        let Self { size, rank, ref grid, .. } = *self;
        ensure!(size > 0, Arg, "the number of processes, {size}, is not positive");
        ensure!((0..size).contains(&rank), Rank, "rank {rank} is not among {size} processes");
        let product = grid.iter().try_fold(1_i64, |all, &n| all.checked_mul(n).filter(|_| n > 0));
        ensure!(product == Some(size), Arg, "a grid of {grid:?} does not have {size} processes");
        let mut below = size;
        let coordinate = |&processes: &i64| {
            below /= processes;
            rank / below % processes
        };
        Ok(grid.iter().map(coordinate).collect())
    }

    /// Returns the length of the blocks in which a dimension is distributed.
    fn block_length(&self, dimension: usize) -> Result<i128> {
        let (size, processes) =
            (self.global_sizes[dimension] as i128, self.grid[dimension] as i128);
        let distribution = self.distributions[dimension];
        let block = match (distribution, self.blocks[dimension]) {
            (Distribution::None, _) => size.max(1),
            (_, Some(block)) => block.into(),
            (Distribution::Block, None) => ((size + processes - 1) / processes).max(1),
            (Distribution::Cyclic, None) => 1,
        };
        ensure!(block > 0, Arg, "dimension {dimension} has blocks of {block}; the least is 1");
        ensure!(
            distribution != Distribution::Block || block * processes >= size,
            Arg,
            "{processes} blocks of {block} do not cover dimension {dimension}, of size {size}"
        );
        Ok(block)
    }
}
