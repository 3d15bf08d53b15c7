//! Counts the cache traffic of [`Rounds`] on hosts with many cores.
//!
//! The host has two packages of four NUMA nodes each, and an L3 cache for every 8 ranks. The ranks
//! arrive in a random order, and all that wait read their word again after each arrival. A line
//! *crosses* when a NUMA node that has no valid copy accesses it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::{self, Relaxed};

use convoy_core::locality::CpuLocation;

use super::rounds::{Rounds, SharedWords, Stage, StepResult, Word};
use super::slots::{CACHE_LINE_PAIR, SLOTS_PER_RANK};
use super::tree::{CombiningTree, RADIX};

const NUMA_NODES: usize = 8;
const OPERATIONS: usize = 64;

#[derive(Default)]
struct Line {
    numa_nodes_with_a_copy: BTreeSet<u32>,
    writers_in_this_operation: BTreeSet<usize>,
}

#[derive(Default)]
struct Host {
    words: HashMap<Word, u64>,
    lines: HashMap<(usize, usize), Line>,
    crossings: usize,
}

struct Core<'a> {
    host: &'a RefCell<Host>,
    rank: usize,
    numa_node: u32,
}

impl Core<'_> {
    /// Reads a word, and writes what `change` returns for it, if anything.
    fn access(&self, word: Word, change: impl FnOnce(u64) -> Option<u64>) -> u64 {
        let (host, (rank, offset)) = (&mut *self.host.borrow_mut(), word.place());
        let line = host.lines.entry((rank, offset / CACHE_LINE_PAIR)).or_default();
        let copies = &mut line.numa_nodes_with_a_copy;
        host.crossings += usize::from(copies.insert(self.numa_node) && copies.len() > 1);
        let old = host.words.get(&word).copied().unwrap_or(0);
        if let Some(new) = change(old) {
            host.words.insert(word, new);
            *copies = [self.numa_node].into();
            line.writers_in_this_operation.insert(self.rank);
        }
        old
    }
}

impl SharedWords for Core<'_> {
    const SLOTS_PER_RANK: usize = SLOTS_PER_RANK;

    fn load(&self, word: Word, _: Ordering) -> u64 {
        self.access(word, |_| None)
    }

    fn store(&self, word: Word, value: u64, _: Ordering) {
        self.access(word, |_| Some(value));
    }

    fn fetch_add(&self, word: Word, value: u64, _: Ordering) -> u64 {
        self.access(word, |old| Some(old + value))
    }

    fn fetch_max(&self, word: Word, value: u64, _: Ordering) -> u64 {
        self.access(word, |old| Some(old.max(value)))
    }

    fn notify(&self, _: Word) {}
}

/// Returns the most writers of one line in an operation, and the mean crossings in one. `core_of`
/// gives the core to which a rank is bound.
fn count(
    ranks: usize,
    core_of: impl Fn(usize) -> usize,
    step: impl Fn(&Rounds<Core<'_>>) -> StepResult<()>,
) -> (usize, usize) {
    let locate = |core: usize| {
        CpuLocation([ranks / 2, ranks / NUMA_NODES, 8].map(|cores| (core / cores) as u32))
    };
    let locations = Vec::from_iter((0..ranks).map(core_of).map(locate));
    let (host, mut rng) = (RefCell::default(), fastrand::Rng::with_seed(1));
    let start = |rank: usize| {
        let core = Core { host: &host, rank, numa_node: locations[rank].0[1] };
        Rounds::new(core, CombiningTree::new(&locations, rank), rank, ranks)
    };
    let (mut all, mut most_writers) = (Vec::from_iter((0..ranks).map(start)), 0);
    for _ in 0..OPERATIONS {
        rng.shuffle(&mut all);
        let mut waiting = Vec::new();
        for rank in &all {
            waiting.insert(0, rank);
            waiting.retain(|rank| step(rank).is_err());
        }
        assert!(waiting.is_empty());
        for line in host.borrow_mut().lines.values_mut() {
            most_writers =
                most_writers.max(std::mem::take(&mut line.writers_in_this_operation).len());
        }
    }
    (most_writers, host.borrow().crossings / OPERATIONS)
}

/// Short data lies in the line of its length, so the accesses to the lengths stand for it.
fn allreduce(rounds: &Rounds<Core<'_>>) -> StepResult<()> {
    if rounds.stage() == Stage::Empty {
        rounds.acquire_slot()?;
        rounds.post_input(8);
        rounds.arrive(|node| {
            if !node.is_root {
                let partial = Word::Length { rank: node.children[0], slot: rounds.current_slot() };
                rounds.memory.store(partial, 8, Relaxed);
            }
            true
        });
    }
    assert!(rounds.poll_all_inputs(8)?);
    rounds.finish_round();
    Ok(())
}

#[test]
fn few_ranks_write_to_a_line_and_crossings_do_not_grow_with_the_ranks() {
    for ranks in [128, 256] {
        let by_numa = |rank: usize| rank % NUMA_NODES * (ranks / NUMA_NODES) + rank / NUMA_NODES;
        for core_of in [&(|rank| rank) as &dyn Fn(usize) -> usize, &by_numa] {
            let barrier = count(ranks, core_of, |rounds| rounds.barrier());
            let allreduce = count(ranks, core_of, allreduce);
            println!("{ranks} ranks: barrier {barrier:?}, allreduce {allreduce:?}");
            assert!(barrier.0 <= RADIX && barrier.1 <= 2 * NUMA_NODES + 2, "{barrier:?}");
            assert!(allreduce.0 <= RADIX && allreduce.1 <= 4 * NUMA_NODES + 4, "{allreduce:?}");
        }
    }
}
