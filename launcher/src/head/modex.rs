//! Mpiexec's store of modex entries. It does no I/O.
//!
//! Every entry comes here, so that it stays available after its rank and its agent have ended. An
//! entry goes down the tree only to the hosts that ask for it.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. A modex round is one exchange of
//! entries: a rank's Nth put belongs to round N.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::protocol::EntryKey;

#[derive(Default)]
pub struct ModexStore {
    entries: BTreeMap<EntryKey, Bytes>,
    /// For each rank, the round of its latest entry.
    latest_rounds: Vec<u32>,
    /// How many entries each incomplete round has.
    entry_counts: BTreeMap<u32, usize>,
    /// The latest round in which every rank has put its entry.
    last_complete_round: u32,
    /// The ranks that wait for each missing entry.
    waiting_ranks: BTreeMap<EntryKey, BTreeSet<u32>>,
    /// The ranks that wait in a fence, as pairs of the round and the rank.
    fence_waiters: BTreeSet<(u32, u32)>,
    /// The ranks that have exited, as pairs of the round of the last entry and the rank.
    exited: BTreeSet<(u32, u32)>,
}

/// What follows from a put.
pub struct PutOutcome {
    /// The ranks that were waiting for the entry.
    pub waiting_ranks: BTreeSet<u32>,
    /// The entry was the last of its round.
    pub completes_round: bool,
}

/// What a rank waits for.
#[derive(Clone, Copy)]
pub enum ModexWait {
    Fence,
    EntryOf(u32),
}

impl ModexStore {
    pub fn new(size: usize) -> Self {
        Self { latest_rounds: vec![0; size], ..Self::default() }
    }

    pub fn put(&mut self, key: EntryKey, entry: Bytes) -> PutOutcome {
        self.entries.insert(key, entry);
        self.latest_rounds[key.rank as usize] = key.round;
        let count = self.entry_counts.entry(key.round).or_default();
        *count += 1;
        let completes_round = *count == self.latest_rounds.len();
        if completes_round {
            self.last_complete_round = key.round;
            self.entry_counts.remove(&key.round);
            // A rank gets only entries of its own round, and no rank is in an earlier one now.
            self.entries = self.entries.split_off(&EntryKey { rank: 0, ..key });
            self.fence_waiters.retain(|&(round, _)| round > key.round);
        }
        PutOutcome {
            waiting_ranks: self.waiting_ranks.remove(&key).unwrap_or_default(),
            completes_round,
        }
    }

    /// Lists the entries that ranks which have failed will never put, in the rounds that have begun.
    pub fn missing_entries(&self, failed: &[u32]) -> Vec<EntryKey> {
        let latest = self.entry_counts.keys().next_back().copied().unwrap_or(0);
        let rounds = |rank: u32| self.latest_rounds[rank as usize] + 1..=latest;
        failed
            .iter()
            .flat_map(|&rank| rounds(rank).map(move |round| EntryKey { round, rank }))
            .collect()
    }

    /// Returns an entry, or else notes that `waiting_rank` waits for it.
    pub fn get(&mut self, waiting_rank: u32, key: EntryKey) -> Option<Bytes> {
        let entry = self.entries.get(&key).cloned();
        if entry.is_none() {
            self.waiting_ranks.entry(key).or_default().insert(waiting_rank);
        }
        entry
    }

    /// Returns the entries of the last complete round, in order of rank.
    pub fn entries_of(&self, round: u32) -> Vec<Bytes> {
        let keys = EntryKey { round, rank: 0 }..=EntryKey { round, rank: u32::MAX };
        self.entries.range(keys).map(|(_, entry)| entry.clone()).collect()
    }

    pub fn enter_fence(&mut self, rank: u32) {
        let round = self.latest_rounds[rank as usize];
        if round > self.last_complete_round {
            self.fence_waiters.insert((round, rank));
        }
    }

    pub fn note_exit(&mut self, rank: u32) {
        self.exited.insert((self.latest_rounds[rank as usize], rank));
    }

    /// Returns a rank that has exited without putting an entry that another rank waits for.
    pub fn exited_while_awaited(&self) -> Option<u32> {
        let &(lowest_round, furthest_behind) = self.exited.first()?;
        if self.fence_waiters.last().is_some_and(|&(round, _)| round > lowest_round) {
            return Some(furthest_behind);
        }
        let has_exited =
            |&rank: &u32| self.exited.contains(&(self.latest_rounds[rank as usize], rank));
        self.waiting_ranks.keys().map(|key| key.rank).find(has_exited)
    }

    /// Returns what each waiting rank waits for.
    pub fn waits(&self) -> BTreeMap<u32, ModexWait> {
        let gets = self.waiting_ranks.iter().flat_map(|(key, waiting_ranks)| {
            waiting_ranks.iter().map(|&waiting_rank| (waiting_rank, ModexWait::EntryOf(key.rank)))
        });
        gets.chain(self.fence_waiters.iter().map(|&(_, rank)| (rank, ModexWait::Fence))).collect()
    }
}
