//! The protocol by which the ranks of a host take turns at their slots. loom checks it.
//!
//! A *slot* is a buffer in shared memory, and a *word* is an atomic `u64` there. The ranks go
//! through the same numbered rounds, and a round uses the next of each rank's slots in turn. A rank
//! announces its data by raising the slot's flag. It also publishes how many rounds it has
//! finished, which lets the others reuse their slots.
//!
//! To learn that all have posted, a few ranks read each other's flags. Many ranks count their
//! arrivals in a [`CombiningTree`], and read the one flag that the last of them raises. A barrier
//! needs no slot, and has counters of its own.

use std::cell::Cell;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};

use super::tree::{CombiningTree, Node};

/// Names a shared word. Every word but the lengths increases monotonically.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    Flag {
        rank: usize,
        slot: usize,
    },
    Length {
        rank: usize,
        slot: usize,
    },
    RoundsFinished {
        rank: usize,
    },
    /// The arrivals in rounds at the tree's node that this rank owns.
    Arrivals {
        rank: usize,
        slot: usize,
    },
    /// The flag and the length that the last rank to arrive at the tree's root publishes.
    ResultFlag {
        slot: usize,
    },
    ResultLength {
        slot: usize,
    },
    /// The arrivals in barriers at the node that this rank owns. With no tree, all use rank 0's.
    BarrierArrivals {
        rank: usize,
    },
    BarriersEnded,
    /// The complement of the first round in which the ranks know that one of them has a GPU.
    DeviceRound,
}

/// The shared words. The tests have implementations of their own.
pub trait SharedWords {
    /// How many slots each rank has, and so by how many rounds it can run ahead of the slowest.
    const SLOTS_PER_RANK: usize;

    fn load(&self, word: Word, order: Ordering) -> u64;
    fn store(&self, word: Word, value: u64, order: Ordering);
    fn fetch_add(&self, word: Word, value: u64, order: Ordering) -> u64;
    fn fetch_max(&self, word: Word, value: u64, order: Ordering) -> u64;

    /// Wakes the other ranks that sleep for a word.
    fn notify(&self, word: Word);
}

/// How far the owner of a slot has come in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Empty,
    Input,
    /// The owner has reduced its chunk of all the inputs.
    Reduced,
    ReductionFailed,
}

/// The operation cannot go on until `word` is at least `value`.
pub struct WouldBlock {
    pub word: Word,
    pub value: u64,
}

/// The result of a step that does not block: its value, or the word to wait for.
pub type StepResult<T> = Result<T, WouldBlock>;

/// This bit is added to the length of a rank that stands for a subtree which has no valid partial
/// result. No real length has it.
const INVALID: u64 = 1 << 62;

/// One rank's state in the protocol.
pub struct Rounds<M> {
    pub memory: M,
    pub tree: Option<CombiningTree>,
    me: usize,
    rank_count: usize,
    round: Cell<u64>,
    /// How many consecutive slots this round takes at each rank. It counts as so many rounds.
    width: Cell<usize>,
    /// What this rank has posted in this round.
    stage: Cell<Stage>,
    /// Every rank is known to have finished this many rounds.
    finished_by_all: Cell<u64>,
    barriers_entered: Cell<u64>,
    is_in_barrier: Cell<bool>,
}

impl<M: SharedWords> Rounds<M> {
    /// The most slots in one round. The ranks can then still fill one half of their slots while the
    /// slowest reads the other.
    pub const MAX_WIDTH: usize = M::SLOTS_PER_RANK / 2;

    /// Every word of `memory` must be 0.
    pub fn new(memory: M, tree: Option<CombiningTree>, me: usize, rank_count: usize) -> Self {
        Self {
            memory,
            tree,
            me,
            rank_count,
            round: Cell::new(0),
            width: Cell::new(1),
            stage: Cell::new(Stage::Empty),
            finished_by_all: Cell::new(0),
            barriers_entered: Cell::new(0),
            is_in_barrier: Cell::new(false),
        }
    }

    /// Enters a barrier unless this rank is in it already, and leaves it if all have entered.
    #[inline]
    pub fn barrier(&self) -> StepResult<()> {
        let is_entering = !self.is_in_barrier.replace(true);
        let count = self.barriers_entered.get() + u64::from(is_entering);
        self.barriers_entered.set(count);
        if let Some(tree) = &self.tree {
            let is_last_at = |node: &Node| {
                self.is_last_to_arrive(Word::BarrierArrivals { rank: node.owner() }, node)
            };
            if is_entering && tree.path.iter().all(is_last_at) {
                self.publish(Word::BarriersEnded, count);
            }
            self.load_at_least(Word::BarriersEnded, count)?;
        } else {
            let (arrivals, all) =
                (Word::BarrierArrivals { rank: 0 }, count * self.rank_count as u64);
            if is_entering && self.memory.fetch_add(arrivals, 1, AcqRel) + 1 == all {
                self.memory.notify(arrivals);
            }
            self.load_at_least(arrivals, all)?;
        }
        self.is_in_barrier.set(false);
        Ok(())
    }

    #[inline]
    pub fn other_ranks(&self) -> impl Iterator<Item = usize> + use<M> {
        (0..self.me).chain(self.me + 1..self.rank_count)
    }

    #[inline]
    pub fn round(&self) -> u64 {
        self.round.get()
    }

    #[inline]
    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    /// The first slot that this round uses at every rank.
    #[inline]
    pub fn current_slot(&self) -> usize {
        self.round.get() as usize % M::SLOTS_PER_RANK
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.width.get()
    }

    /// Gives the round that is about to begin [`Rounds::MAX_WIDTH`] slots. Every rank must do so.
    pub fn widen_round(&self) {
        self.round.set(self.round.get().next_multiple_of(Self::MAX_WIDTH as u64));
        self.width.set(Self::MAX_WIDTH);
    }

    /// Succeeds once every rank has finished the rounds that last used this round's slots.
    #[inline]
    pub fn acquire_slot(&self) -> StepResult<()> {
        let needed =
            (self.round.get() + self.width() as u64).saturating_sub(M::SLOTS_PER_RANK as u64);
        if self.finished_by_all.get() < needed {
            let mut least = u64::MAX;
            for rank in self.other_ranks() {
                least = least.min(self.load_at_least(Word::RoundsFinished { rank }, needed)?);
            }
            self.finished_by_all.set(least);
        }
        Ok(())
    }

    /// Publishes the data in this rank's slot, with the length of its whole message.
    #[inline(always)]
    pub fn post_input(&self, len: usize) {
        self.post_input_at(self.me, len);
    }

    /// Does the same with another rank's slot, in a round in which only this rank posts.
    #[inline(always)]
    pub fn post_input_at(&self, rank: usize, len: usize) {
        self.stage.set(Stage::Input);
        self.memory.store(self.length_word(rank), len as u64, Relaxed);
        self.publish(Word::Flag { rank, slot: self.current_slot() }, self.flag_value(Stage::Input));
    }

    #[inline(always)]
    pub fn post_stage(&self, stage: Stage) {
        self.stage.set(stage);
        let flag = Word::Flag { rank: self.me, slot: self.current_slot() };
        self.publish(flag, self.flag_value(stage));
    }

    /// Follows [`Rounds::post_input`] in a round in which every rank posts.
    ///
    /// At each node of the tree where this rank is the last, and all inputs below are equally long,
    /// it calls `reduce`. That returns whether it has succeeded.
    #[inline]
    pub fn arrive(&self, mut reduce: impl FnMut(&Node) -> bool) {
        let (Some(tree), slot) = (&self.tree, self.current_slot()) else { return };
        let length = |rank| self.memory.load(self.length_word(rank), Relaxed);
        for node in &tree.path {
            if !self.is_last_to_arrive(Word::Arrivals { rank: node.owner(), slot }, node) {
                return;
            }
            let (first, len) = (node.children[0], length(node.children[0]));
            let agree = len < INVALID && node.children.iter().all(|&child| length(child) == len);
            if !(agree && reduce(node)) {
                self.memory.store(self.length_word(first), len | INVALID, Relaxed);
            }
        }
        self.memory.store(Word::ResultLength { slot }, length(tree.first_rank()), Relaxed);
        self.publish(Word::ResultFlag { slot }, self.flag_value(Stage::Input));
    }

    /// Succeeds once a rank has posted its input, and returns the length of its whole message.
    #[inline]
    pub fn poll_input(&self, rank: usize) -> StepResult<usize> {
        let flag = Word::Flag { rank, slot: self.current_slot() };
        self.load_at_least(flag, self.flag_value(Stage::Input))?;
        Ok(self.posted_length(rank))
    }

    /// Returns the length that a rank is known to have posted.
    #[inline]
    pub fn posted_length(&self, rank: usize) -> usize {
        (self.memory.load(self.length_word(rank), Relaxed) & !INVALID) as usize
    }

    /// Succeeds once every rank has posted and [arrived](Rounds::arrive). Returns whether all have
    /// posted `len`, and no reduction in the tree has failed.
    #[inline(always)]
    pub fn poll_all_inputs(&self, len: usize) -> StepResult<bool> {
        let mut agree = true;
        if self.tree.is_some() {
            let slot = self.current_slot();
            self.load_at_least(Word::ResultFlag { slot }, self.flag_value(Stage::Input))?;
            agree = self.memory.load(Word::ResultLength { slot }, Relaxed) == len as u64;
        } else {
            for rank in self.other_ranks() {
                agree &= self.poll_input(rank)? == len;
            }
        }
        // A rank that has posted in this round has finished the earlier ones.
        self.finished_by_all.set(self.round.get());
        Ok(agree)
    }

    /// Succeeds once a rank has reduced its chunk, or has failed to.
    #[inline]
    pub fn poll_reduction(&self, rank: usize) -> StepResult<Stage> {
        let reduced = self.flag_value(Stage::Reduced);
        let flag = self.load_at_least(Word::Flag { rank, slot: self.current_slot() }, reduced)?;
        Ok(if flag == reduced { Stage::Reduced } else { Stage::ReductionFailed })
    }

    #[inline]
    pub fn finish_round(&self) {
        self.stage.set(Stage::Empty);
        self.round.set(self.round.get() + self.width.replace(1) as u64);
        self.publish(Word::RoundsFinished { rank: self.me }, self.round.get());
    }

    /// Whether some rank has said that it has a GPU. Ranks that ask between the same two rounds get
    /// the same answer, without waiting for each other.
    ///
    /// A rank names a round so far ahead that no other can get there before this one has finished
    /// another round, which publishes the word.
    #[inline]
    pub fn agree_on_device(&self, has_device: bool) -> bool {
        let mine = !(self.round() + 3 * M::SLOTS_PER_RANK as u64);
        if has_device && self.memory.load(Word::DeviceRound, Relaxed) < mine {
            self.memory.fetch_max(Word::DeviceRound, mine, Relaxed);
        }
        self.round() >= !self.memory.load(Word::DeviceRound, Relaxed)
    }

    #[inline(always)]
    fn publish(&self, word: Word, value: u64) {
        self.memory.store(word, value, Release);
        self.memory.notify(word);
    }

    #[inline]
    fn is_last_to_arrive(&self, counter: Word, node: &Node) -> bool {
        (self.memory.fetch_add(counter, 1, AcqRel) + 1).is_multiple_of(node.children.len() as u64)
    }

    #[inline(always)]
    fn load_at_least(&self, word: Word, value: u64) -> StepResult<u64> {
        let found = self.memory.load(word, Acquire);
        if found >= value { Ok(found) } else { Err(WouldBlock { word, value }) }
    }

    #[inline(always)]
    fn length_word(&self, rank: usize) -> Word {
        Word::Length { rank, slot: self.current_slot() }
    }

    #[inline]
    fn flag_value(&self, stage: Stage) -> u64 {
        self.round.get() * Stage::ReductionFailed as u64 + stage as u64
    }
}
