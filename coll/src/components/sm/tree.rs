//! The combining tree of a group of many ranks (Yew, Tzeng and Lawrie, "Distributing Hot-Spot
//! Addressing in Large-Scale Multiprocessors", 1987).
//!
//! The ranks are its leaves, and its nodes follow the host's L3 caches, NUMA nodes and packages.
//! The last rank to arrive at a node goes on to the node above. So no rank waits on the way up,
//! and a rank that has arrived may lose its CPU or leave MPI without holding the others up.

use convoy_core::locality::CpuLocation;

/// The most children of a node, and so the most ranks that write to one cache line. It is the
/// number of cores that share an L3 cache in AMD's processors.
pub const RADIX: usize = 8;

pub struct Node {
    /// The first rank of each child's subtree, which stands for that subtree. There are at least
    /// two.
    pub children: Box<[usize]>,
    pub is_root: bool,
}

impl Node {
    /// Returns the rank in whose memory the node's counters lie. No other node has the same one.
    pub fn owner(&self) -> usize {
        self.children[1]
    }
}

/// One rank's view of the tree.
pub struct CombiningTree {
    /// The nodes from this rank up to the root.
    pub path: Box<[Node]>,
    /// Whether the leaves are in the order of their ranks, as an operation that does not commute
    /// needs.
    pub keeps_rank_order: bool,
}

impl CombiningTree {
    /// Returns `None` for so few ranks that each does best to read every other's memory.
    pub fn new(locations: &[CpuLocation], me: usize) -> Option<Self> {
        if locations.len() <= RADIX {
            return None;
        }
        let mut leaves = Vec::from_iter(0..locations.len());
        leaves.sort_by_key(|&rank| locations[rank]);
        let (mut subtree, mut path) = (&leaves[..], Vec::new());
        while subtree.len() > 1 {
            let children = split(subtree, locations);
            subtree = children.iter().find(|ranks| ranks.contains(&me))?;
            let children = children.iter().map(|ranks| ranks[0]).collect();
            path.push(Node { children, is_root: path.is_empty() });
        }
        path.reverse();
        Some(Self { path: path.into(), keeps_rank_order: leaves.is_sorted() })
    }

    /// Returns the rank that stands for the whole tree.
    pub fn first_rank(&self) -> usize {
        self.path[self.path.len() - 1].children[0]
    }
}

/// Divides two or more ranks, which are sorted by location, into from 2 to [`RADIX`] subtrees.
fn split<'a>(ranks: &'a [usize], locations: &[CpuLocation]) -> Vec<&'a [usize]> {
    let (CpuLocation(first), CpuLocation(last)) =
        (locations[ranks[0]], locations[ranks[ranks.len() - 1]]);
    let level = (0..first.len()).find(|&level| first[level] != last[level]);
    let are_together = |&one: &usize, &other: &usize| {
        level.is_some_and(|level| locations[one].0[level] == locations[other].0[level])
    };
    let objects: Vec<_> = ranks.chunk_by(are_together).collect();
    let most_in_a_child = RADIX.pow((objects.len() - 1).ilog(RADIX));
    let objects_per_child = objects.len().div_ceil(objects.len().div_ceil(most_in_a_child));
    let mut rest = ranks;
    let take = |objects: &[&[usize]]| {
        let count = objects.iter().map(|ranks| ranks.len()).sum();
        rest.split_off(..count).expect("the objects divide the ranks")
    };
    objects.chunks(objects_per_child).map(take).collect()
}
