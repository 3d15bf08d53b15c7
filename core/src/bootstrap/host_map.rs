//! Which host each rank of a job runs on, as a formula.
//!
//! The formula is that of PMI's `PMI_process_mapping`: a list of blocks, each of which gives some
//! consecutive hosts the same number of consecutive ranks. The list repeats until the ranks run
//! out. A placement by slot or by host takes one or two blocks at any size. An irregular placement
//! takes up to one block for each rank.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The host of each rank. Hosts are numbered from 0, in the order of their lowest ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Formula", into = "Formula")]
pub struct HostMap {
    size: u32,
    host_count: u32,
    /// The number of ranks after which the blocks repeat.
    period: u32,
    /// Each block of one period, with its first rank.
    blocks: Vec<(u32, Block)>,
}

/// `hosts` consecutive hosts, each of which takes `ranks_per_host` consecutive ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub first_host: u32,
    pub hosts: u32,
    pub ranks_per_host: u32,
}

/// A [`HostMap`] as it is sent, before it has been checked.
#[derive(Serialize, Deserialize)]
struct Formula {
    size: u32,
    blocks: Vec<Block>,
}

impl HostMap {
    /// Fills one host after another. The last host may get fewer ranks.
    pub fn by_slot(size: u32, ranks_per_host: u32) -> Self {
        let block = Block { first_host: 0, hosts: size.div_ceil(ranks_per_host), ranks_per_host };
        Self::repeating(size, vec![block])
    }

    /// Finds the formula for a list of each rank's host. Equal numbers mean the same host.
    pub fn from_hosts(hosts: impl IntoIterator<Item = u32>) -> Self {
        let mut numbers = FxHashMap::default();
        let renumber = |host| {
            let next = numbers.len() as u32;
            *numbers.entry(host).or_insert(next)
        };
        let mut hosts = hosts.into_iter().map(renumber).peekable();
        let (mut blocks, mut size) = (Vec::<Block>::new(), 0);
        while let Some(host) = hosts.next() {
            let ranks = 1 + std::iter::from_fn(|| hosts.next_if_eq(&host)).count() as u32;
            size += ranks;
            match blocks.last_mut() {
                Some(last)
                    if (last.first_host + last.hosts, last.ranks_per_host) == (host, ranks) =>
                {
                    last.hosts += 1;
                }
                _ => blocks.push(Block { first_host: host, hosts: 1, ranks_per_host: ranks }),
            }
        }
        // A cyclic placement begins its second period where it returns to host 0.
        let second_period = blocks.iter().skip(1).position(|block| block.first_host == 0);
        let cyclic = second_period.map(|last| Self::repeating(size, blocks[..=last].to_vec()));
        let whole = Self::repeating(size, blocks);
        cyclic
            .filter(|cyclic| (0..size).all(|rank| cyclic.host_of(rank) == whole.host_of(rank)))
            .unwrap_or(whole)
    }

    /// Repeats a launcher's blocks over `size` ranks. Returns `None` if they place no rank, or if a
    /// host's number overflows.
    pub fn from_blocks(size: u32, blocks: &[Block]) -> Option<Self> {
        let ends = blocks.iter().map(|block| block.first_host.checked_add(block.hosts));
        ends.collect::<Option<Vec<_>>>()?;
        let blocks: Vec<_> =
            blocks.iter().copied().filter(|block| block.rank_count() > 0).collect();
        if size == 0 || blocks.is_empty() {
            return None;
        }
        let map = Self::repeating(size, blocks);
        Some(if map.is_numbered_in_order() {
            map
        } else {
            Self::from_hosts((0..size).map(|rank| map.host_of(rank)))
        })
    }

    /// Makes the map that repeats `blocks` over `size` ranks. It drops the blocks and hosts that
    /// get no rank. No block may be empty.
    fn repeating(size: u32, blocks: Vec<Block>) -> Self {
        let mut map = Self { size, host_count: 0, period: 0, blocks: Vec::new() };
        for mut block in blocks {
            let left = size - map.period;
            if left == 0 {
                break;
            }
            block.hosts = block.hosts.min(left.div_ceil(block.ranks_per_host));
            map.blocks.push((map.period, block));
            map.period += block.rank_count().min(left.into()) as u32;
            map.host_count = map.host_count.max(block.first_host + block.hosts);
        }
        map
    }

    /// Whether the hosts are numbered from 0 in the order of their lowest ranks, with no gaps.
    fn is_numbered_in_order(&self) -> bool {
        let extend = |seen: u32, (_, block): &(u32, Block)| {
            (block.first_host <= seen).then(|| seen.max(block.first_host + block.hosts))
        };
        self.blocks.iter().try_fold(0, extend).is_some()
    }

    /// Returns the blocks of one period.
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter().map(|&(_, block)| block)
    }

    /// Returns the number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn host_count(&self) -> u32 {
        self.host_count
    }

    #[inline]
    pub fn host_of(&self, rank: u32) -> u32 {
        let rank = if rank < self.period { rank } else { rank % self.period };
        let (first_rank, block) =
            self.blocks[self.blocks.partition_point(|&(first, _)| first <= rank) - 1];
        block.first_host + (rank - first_rank) / block.ranks_per_host
    }

    /// Returns the ranks of a host in ascending order, without visiting those of other hosts.
    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> {
        let periods = (0..self.size).step_by(self.period.max(1) as usize);
        periods.flat_map(move |start| {
            let runs = self.blocks.iter().filter_map(move |(first_rank, block)| {
                let Range { start: from, end: to } = block.rank_offsets_on(host)?;
                let rank = |offset: u64| {
                    (u64::from(start) + u64::from(*first_rank) + offset).min(self.size.into())
                        as u32
                };
                Some(rank(from)..rank(to))
            });
            runs.flatten()
        })
    }
}

impl Block {
    fn rank_count(&self) -> u64 {
        u64::from(self.hosts) * u64::from(self.ranks_per_host)
    }

    /// Returns the ranks that `host` takes, counted from the block's first.
    fn rank_offsets_on(&self, host: u32) -> Option<Range<u64>> {
        let index = host.checked_sub(self.first_host).filter(|&index| index < self.hosts)?;
        let start = u64::from(index) * u64::from(self.ranks_per_host);
        Some(start..start + u64::from(self.ranks_per_host))
    }
}

impl From<HostMap> for Formula {
    fn from(map: HostMap) -> Self {
        Self { size: map.size, blocks: map.blocks.into_iter().map(|(_, block)| block).collect() }
    }
}

impl TryFrom<Formula> for HostMap {
    type Error = &'static str;

    fn try_from(Formula { size, blocks }: Formula) -> Result<Self, Self::Error> {
        let is_valid = |block: &Block| {
            block.rank_count() > 0 && block.first_host.checked_add(block.hosts).is_some()
        };
        (size > 0 && !blocks.is_empty() && blocks.iter().all(is_valid))
            .then(|| Self::repeating(size, blocks))
            .filter(Self::is_numbered_in_order)
            .ok_or("the ranks and the hosts do not agree")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(map: &HostMap) -> Vec<u32> {
        (0..map.size()).map(|rank| map.host_of(rank)).collect()
    }

    #[test]
    fn every_placement_of_six_ranks_on_three_hosts_is_reproduced() {
        for code in 0..3u32.pow(6) {
            let given: Vec<_> = (0..6).map(|digit| code / 3u32.pow(digit) % 3).collect();
            let map = HostMap::from_hosts(given.iter().copied());
            assert!(map.is_numbered_in_order());
            assert_eq!(hosts(&map).into_iter().max(), Some(map.host_count() - 1));
            for rank in 0..6 {
                let beside = (0..6).filter(|&other| given[other as usize] == given[rank as usize]);
                assert!(map.ranks_on(map.host_of(rank)).eq(beside), "{given:?}");
            }
            assert_eq!(HostMap::try_from(Formula::from(map.clone())), Ok(map));
        }
    }

    #[test]
    fn regular_placements_take_at_most_two_blocks() {
        let rules: [fn(u32) -> u32; 3] = [|it| it / 128, |it| it % 782, |it| it / 4 % 782];
        for rule in rules {
            let map = HostMap::from_hosts((0..10_001).map(rule));
            assert!(map.blocks.len() <= 2 && (0..10_001).all(|it| map.host_of(it) == rule(it)));
        }
    }

    #[test]
    fn a_launchers_blocks_are_repeated_cut_short_and_renumbered() {
        let map = |size, blocks: &[[u32; 3]]| {
            let block = |&[first_host, hosts, ranks_per_host]: &[u32; 3]| Block {
                first_host,
                hosts,
                ranks_per_host,
            };
            HostMap::from_blocks(size, &Vec::from_iter(blocks.iter().map(block)))
        };
        assert_eq!(hosts(&map(7, &[[0, 1, 2], [1, 1, 1]]).unwrap()), [0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(map(3, &[[0, u32::MAX, 2]]).unwrap().host_count(), 2);
        assert_eq!(hosts(&map(4, &[[5, 1, 1], [2, 0, 9], [1, 2, 1]]).unwrap()), [0, 1, 2, 0]);
        assert_eq!(map(4, &[[0, 0, 1]]).or(map(4, &[[u32::MAX, 2, 1]])), None);
    }
}
