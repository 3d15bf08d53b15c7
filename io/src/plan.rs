//! The plan of collective buffering, which says which ranks are aggregators and which bytes of the
//! file each takes. It is the same on all ranks.

use std::collections::BTreeMap;
use std::ops::Range;

use convoy_core::Result;
use convoy_core::comm::Comm;
use convoy_core::info::Info;

use crate::Direction;
use crate::driver::lustre::Striping;
use crate::hints::{BufferingHints, set_hint_if_known};

pub struct Plan {
    pub buffering: BufferingHints,
    /// The file is divided into blocks of this many bytes, which go to the aggregators round-robin.
    pub block_size: u64,
    pub aggregators: Vec<usize>,
}

/// Lists the ranks on each of a communicator's hosts. The hosts are in the order of their first
/// ranks.
pub fn ranks_by_host(comm: &Comm) -> Vec<Vec<usize>> {
    let (proc_table, mut hosts) = (comm.engine().proc_table(), BTreeMap::<_, Vec<_>>::new());
    for (rank, peer) in comm.group().peers().enumerate() {
        hosts.entry(proc_table.host(peer)).or_default().push(rank);
    }
    let mut hosts: Vec<_> = hosts.into_values().collect();
    hosts.sort_unstable_by_key(|ranks| ranks[0]);
    hosts
}

impl Plan {
    /// A block this large makes the cost of a round small beside that of moving its data.
    const DEFAULT_BUFFER_BYTES: u32 = 4 << 20;
    /// One process seldom fills a host's link to the file system, and each aggregator costs a
    /// buffer.
    const AGGREGATORS_PER_HOST: usize = 4;

    pub fn new(mut buffering: BufferingHints, hosts: &[Vec<usize>]) -> Self {
        if buffering.buffer_size == 0 {
            buffering.buffer_size = Self::DEFAULT_BUFFER_BYTES;
        }
        let ranks = hosts.iter().map(Vec::len).sum::<usize>();
        let count = match buffering.aggregators as usize {
            0 => {
                let most = hosts.iter().map(|ranks| ranks.len().min(Self::AGGREGATORS_PER_HOST));
                aggregator_count(buffering.striping.factor as usize, most.sum())
            }
            wanted => wanted.min(ranks),
        };
        Self {
            buffering,
            block_size: choose_block_size(buffering).into(),
            aggregators: pick_aggregators(count, hosts),
        }
    }

    /// Whether an access should go through the aggregators. `spans` has the range of the file for
    /// each rank that has data, sorted by their starts, and `bytes` is all their data.
    pub fn is_worth_aggregating(
        &self,
        direction: Direction,
        spans: &[Range<u64>],
        bytes: u128,
    ) -> bool {
        // Aggregation moves each byte twice, which is no better than sieving twice as many.
        let sieved: u128 = spans.iter().map(|span| u128::from(span.end - span.start)).sum();
        let is_dense_read = direction == Direction::Read && sieved <= 2 * bytes;
        let interleaved = !spans.is_sorted_by(|before, after| before.end <= after.start);
        // Ranks that keep to their own parts gain only if they would contend for Lustre's stripes.
        let stripe = u64::from(self.buffering.striping.unit);
        let contend = |pair: &[Range<u64>]| (pair[0].end - 1) / stripe == pair[1].start / stripe;
        let share_stripes = || {
            let short = spans.iter().filter(|span| span.end - span.start < stripe).count();
            2 * short > spans.len() && spans.windows(2).any(contend)
        };
        match self.buffering.policy {
            BufferingHints::NEVER => false,
            BufferingHints::ALWAYS => !spans.is_empty(),
            _ if is_dense_read => false,
            _ => interleaved || (direction == Direction::Write && share_stripes()),
        }
    }

    /// Returns the rank that takes the block at an offset. That depends on the offset alone, so
    /// that a rank keeps to the same servers from one call to the next.
    pub fn aggregator_at(&self, offset: u64) -> usize {
        self.aggregators[(offset / self.block_size % self.aggregators.len() as u64) as usize]
    }

    pub fn hints(&self) -> Result<Info> {
        let (mut hints, Striping { unit, factor }) = (Info::new(), self.buffering.striping);
        set_hint_if_known(&mut hints, "cb_buffer_size", self.buffering.buffer_size.into())?;
        set_hint_if_known(&mut hints, "cb_block_size", self.block_size)?;
        set_hint_if_known(&mut hints, "cb_nodes", self.aggregators.len() as u64)?;
        hints.set(
            "collective_buffering",
            &(self.buffering.policy != BufferingHints::NEVER).to_string(),
        )?;
        set_hint_if_known(&mut hints, "striping_unit", unit.into())?;
        set_hint_if_known(&mut hints, "striping_factor", factor.into())?;
        Ok(hints)
    }
}

/// Chooses the size of a block. It is a multiple or a divisor of the stripe size, since Lustre's
/// clients take turns at a stripe that they share (Liao and Choudhary, "Dynamically Adapting File
/// Domain Partitioning Methods for Collective I/O Based on Underlying Parallel File System Locking
/// Protocols", 2008).
fn choose_block_size(
    BufferingHints { buffer_size, block_size, striping, .. }: BufferingHints,
) -> u32 {
    let most = if block_size == 0 { buffer_size } else { block_size.min(buffer_size) };
    match striping {
        Striping { unit: 0, .. } => most,
        Striping { mut unit, .. } if unit > most => {
            while unit > most && unit % 2 == 0 {
                unit /= 2;
            }
            unit.min(most)
        }
        Striping { unit, factor } if factor == 1 || block_size != 0 => most / unit * unit,
        Striping { unit, .. } => unit,
    }
}

/// Chooses the number of aggregators, which is at most `most`. With a multiple or a divisor of the
/// number of stripes, each writes to as few servers as it can. That is worth losing up to half of
/// the aggregators.
fn aggregator_count(stripes: usize, most: usize) -> usize {
    let is_aligned =
        |count: &usize| count.is_multiple_of(stripes) || stripes.is_multiple_of(*count);
    (most.div_ceil(2)..=most).rev().find(is_aligned).unwrap_or(most)
}

/// Picks the aggregators from each host in turn. Those of one host are evenly spaced among its
/// ranks, and so lie on all its sockets.
fn pick_aggregators(count: usize, hosts: &[Vec<usize>]) -> Vec<usize> {
    let (mut turns, mut shares) = (Vec::with_capacity(count), vec![0; hosts.len()]);
    let mut hosts_with_ranks_left: Vec<_> = (0..hosts.len()).collect();
    while turns.len() < count {
        for &host in hosts_with_ranks_left.iter().take(count - turns.len()) {
            turns.push((host, shares[host]));
            shares[host] += 1;
        }
        hosts_with_ranks_left.retain(|&host| shares[host] < hosts[host].len());
    }
    let rank = |(host, turn): (usize, usize)| hosts[host][turn * hosts[host].len() / shares[host]];
    turns.into_iter().map(rank).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aggregators_are_spread_over_hosts_however_the_ranks_lie() {
        let cyclic = [vec![0, 2, 4, 6], vec![1, 3, 5, 7]];
        assert_eq!(pick_aggregators(2, &cyclic), [0, 1]);
        assert_eq!(pick_aggregators(4, &cyclic), [0, 1, 4, 5]);
        let uneven = [vec![0, 1, 2, 3, 4, 5], vec![6], vec![7]];
        assert_eq!(pick_aggregators(4, &uneven), [0, 6, 7, 3]);
        assert_eq!(pick_aggregators(8, &uneven), [0, 6, 7, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn blocks_and_aggregators_are_aligned_with_stripes() {
        let block_size = |unit, factor, block_size| {
            let striping = Striping { unit, factor };
            choose_block_size(BufferingHints {
                buffer_size: 4 << 20,
                block_size,
                striping,
                ..Default::default()
            })
        };
        assert_eq!(block_size(0, 0, 0), 4 << 20);
        assert_eq!(block_size(1 << 20, 8, 0), 1 << 20);
        assert_eq!(block_size(3 << 19, 1, 0), 3 << 20);
        assert_eq!(block_size(1 << 20, 8, 5 << 19), 2 << 20);
        assert_eq!(block_size(12 << 20, 8, 0), 3 << 20);
        let counts = [(0, 5), (8, 20), (8, 7), (7, 4), (1, 3)];
        assert_eq!(counts.map(|(stripes, most)| aggregator_count(stripes, most)), [5, 16, 4, 4, 3]);
    }
}
