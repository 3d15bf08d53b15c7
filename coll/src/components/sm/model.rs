//! Checks [`Rounds`] under every interleaving and reordering that loom knows. The data in the slots
//! is plain memory, so loom reports any access to it that the protocol does not order.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

use super::rounds::{Rounds, SharedWords, Stage, StepResult, Word};
use super::tree::{CombiningTree, Node};

const RANKS: usize = 2;
const SLOTS_PER_RANK: usize = 2;

struct Shared {
    words: HashMap<Word, AtomicU64>,
    /// Each slot has an input, and a chunk that is reduced.
    data: [[[UnsafeCell<usize>; 2]; SLOTS_PER_RANK]; RANKS],
    /// Maps the ordering that the protocol asks for to the one that it gets.
    weaken: fn(Ordering) -> Ordering,
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for Shared {}

impl SharedWords for Arc<Shared> {
    const SLOTS_PER_RANK: usize = SLOTS_PER_RANK;

    fn load(&self, word: Word, order: Ordering) -> u64 {
        self.words[&word].load(order)
    }

    fn store(&self, word: Word, value: u64, order: Ordering) {
        self.words[&word].store(value, (self.weaken)(order));
    }

    fn fetch_add(&self, word: Word, value: u64, order: Ordering) -> u64 {
        self.words[&word].fetch_add(value, (self.weaken)(order))
    }

    fn fetch_max(&self, word: Word, value: u64, order: Ordering) -> u64 {
        self.words[&word].fetch_max(value, order)
    }

    fn notify(&self, _: Word) {}
}

type Rank = Rounds<Arc<Shared>>;

impl Rank {
    fn write(&self, rank: usize, part: usize, value: usize) {
        // SAFETY: loom checks the access.
        self.memory.data[rank][self.current_slot()][part].with_mut(|cell| unsafe { *cell = value });
    }

    fn read(&self, rank: usize, part: usize) -> usize {
        // SAFETY: loom checks the access.
        self.memory.data[rank][self.current_slot()][part].with(|cell| unsafe { *cell })
    }
}

fn wait<T>(attempt: impl Fn() -> StepResult<T>) -> T {
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(_) => loom::thread::yield_now(),
        }
    }
}

/// Runs a program on ranks that read each other's flags, and on ranks that have a tree.
fn check(weaken: fn(Ordering) -> Ordering, program: fn(&Rank, usize)) {
    for has_tree in [false, true] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(move || {
            let words = all_words().map(|word| (word, AtomicU64::new(0))).collect();
            let shared = Arc::new(Shared { words, data: Default::default(), weaken });
            let run = move |shared, rank| {
                let path = [Node { children: (0..RANKS).collect(), is_root: true }].into();
                let tree = has_tree.then_some(CombiningTree { path, keeps_rank_order: true });
                program(&Rounds::new(shared, tree, rank, RANKS), rank);
            };
            let theirs = shared.clone();
            let other = loom::thread::spawn(move || run(theirs, 1));
            run(shared, 0);
            other.join().unwrap();
        });
    }
}

fn all_words() -> impl Iterator<Item = Word> {
    use Word::*;
    let of_slot = |slot| {
        let of_rank =
            move |rank| [Flag { rank, slot }, Length { rank, slot }, Arrivals { rank, slot }];
        (0..RANKS).flat_map(of_rank).chain([ResultFlag { slot }, ResultLength { slot }])
    };
    let of_rank = |rank| [RoundsFinished { rank }, BarrierArrivals { rank }];
    let others = (0..RANKS).flat_map(of_rank).chain([BarriersEnded, DeviceRound]);
    (0..SLOTS_PER_RANK).flat_map(of_slot).chain(others)
}

/// Whichever rank arrives last reduces into rank 0's slot, and only rank 1 waits for the result.
fn reduce_in_tree(rounds: &Rank, me: usize) {
    for round in (1..=SLOTS_PER_RANK + 1).filter(|_| rounds.tree.is_some()) {
        wait(|| rounds.acquire_slot());
        rounds.write(me, 0, round);
        rounds.post_input(8);
        rounds.arrive(|_| {
            rounds.write(0, 0, rounds.read(0, 0) + rounds.read(1, 0));
            true
        });
        if me == 1 {
            assert!(wait(|| rounds.poll_all_inputs(8)));
            assert_eq!(rounds.read(0, 0), 2 * round);
        }
        rounds.finish_round();
    }
}

/// Rank 0 broadcasts in more rounds than it has slots.
fn bcast(rounds: &Rank, me: usize) {
    for round in 1..=SLOTS_PER_RANK + 1 {
        if me == 0 {
            wait(|| rounds.acquire_slot());
            rounds.write(0, 0, round);
            rounds.post_input(round);
        } else {
            assert_eq!((wait(|| rounds.poll_input(0)), rounds.read(0, 0)), (round, round));
        }
        rounds.finish_round();
    }
}

fn allreduce(rounds: &Rank, me: usize) {
    for round in 1..=SLOTS_PER_RANK + 1 {
        wait(|| rounds.acquire_slot());
        rounds.write(me, 0, round);
        rounds.post_input(8);
        rounds.arrive(|_| true);
        assert!(wait(|| rounds.poll_all_inputs(8)));
        assert_eq!(rounds.read(1 - me, 0), round);
        // The first round has the second stage of a long reduction.
        if round == 1 {
            rounds.write(me, 1, 7);
            rounds.post_stage([Stage::Reduced, Stage::ReductionFailed][me]);
            let stage = wait(|| rounds.poll_reduction(1 - me));
            assert_eq!(
                (stage, rounds.read(1 - me, 1)),
                ([Stage::ReductionFailed, Stage::Reduced][me], 7)
            );
        }
        rounds.finish_round();
    }
}

fn barriers(rounds: &Rank, me: usize) {
    rounds.write(me, 0, 1);
    wait(|| rounds.barrier());
    assert_eq!(rounds.read(1 - me, 0), 1);
    wait(|| rounds.barrier());
    rounds.write(me, 0, 2);
}

/// Rank 1 has a GPU from the first round. Rank 0 runs as far ahead as a broadcast lets it.
fn late_device(rounds: &Rank, me: usize) {
    const LEAD: usize = 3 * SLOTS_PER_RANK;
    for round in (0..=LEAD).filter(|_| rounds.tree.is_none()) {
        assert_eq!(rounds.agree_on_device(me == 1), round == LEAD, "the ranks disagree");
        if me == 0 {
            wait(|| rounds.acquire_slot());
        }
        rounds.finish_round();
    }
}

#[test]
fn all_ranks_learn_of_a_gpu_in_the_same_round() {
    check(|order| order, late_device);
}

#[test]
#[should_panic(expected = "the ranks disagree")]
fn the_model_finds_a_gpu_that_is_not_published() {
    check(|_| Relaxed, late_device);
}

#[test]
fn a_root_that_runs_ahead_overwrites_no_slot_in_use() {
    check(|order| order, bcast);
}

#[test]
fn a_reduction_sees_each_stage_of_each_round() {
    check(|order| order, allreduce);
}

#[test]
fn the_last_rank_to_arrive_may_write_to_the_slot_of_one_that_has_left() {
    check(|order| order, reduce_in_tree);
}

#[test]
fn a_barrier_orders_what_is_written_before_it_and_after_it() {
    check(|order| order, barriers);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_finds_a_flag_that_does_not_release() {
    check(|_| Relaxed, barriers);
}
