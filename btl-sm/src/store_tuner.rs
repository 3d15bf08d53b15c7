//! Chooses the kind of store with which a long payload is written into a ring.
//!
//! When a ring buffer wraps around, the sender overwrites cache lines that the receiver has read
//! and still has in its cache. An ordinary store must first get ownership of such a line. That is
//! fast if the two ranks share a cache. If they do not, a way that writes whole lines without
//! reading them can be twice as fast, and which one is depends on the processor.
//!
//! Ranks can move to other cores while a job runs, so the sender repeats a *trial* at intervals: it
//! times one payload with each kind of store.

use std::time::Instant;

use convoy_core::buffer::{copy, copy_by_string_instruction, copy_non_temporal};

/// The shortest payload that takes long enough to be timed.
pub const MIN_TIMED_PAYLOAD_LEN: usize = 16 << 10;
/// How many payloads are written from one trial to the next. The trial's own are included.
const WRITES_PER_TRIAL: usize = 48;
/// The kinds of store, in the order of preference. Each later one slows the receiver more, so it
/// wins only if it beats the winner so far by a fifth.
const STORES: [unsafe fn(*const u8, *mut u8, usize); 3] =
    [copy, copy_by_string_instruction, copy_non_temporal];

#[derive(Default)]
pub struct StoreTuner {
    /// The number of payloads that have been written, modulo [`WRITES_PER_TRIAL`].
    writes: usize,
    /// The nanoseconds that each kind of store has taken for a mebibyte in the current trial.
    times: [u64; STORES.len()],
    /// Indices in [`STORES`]. A kind is chosen when it has won two trials in a row, so that one
    /// trial which an interruption has distorted changes nothing.
    last_winner: usize,
    chosen: usize,
}

impl StoreTuner {
    pub fn write(&mut self, payload: &[u8], destination: &mut [u8]) {
        assert_eq!(payload.len(), destination.len());
        // SAFETY: the two are equally long, and cannot overlap.
        let mut write = |kind: usize| unsafe {
            STORES[kind](payload.as_ptr(), destination.as_mut_ptr(), payload.len())
        };
        if let Some(time) = self.times.get_mut(self.writes) {
            let start = Instant::now();
            write(self.writes);
            *time = ((start.elapsed().as_nanos() << 20) / payload.len().max(1) as u128) as u64;
        } else {
            write(self.chosen);
        }
        self.writes = (self.writes + 1) % WRITES_PER_TRIAL;
        if self.writes == STORES.len() {
            self.end_trial();
        }
    }

    fn end_trial(&mut self) {
        let better = |best: usize, next: usize| {
            if self.times[best] / 6 > self.times[next] / 5 { next } else { best }
        };
        let winner = (1..STORES.len()).fold(0, better);
        if std::mem::replace(&mut self.last_winner, winner) == winner {
            self.chosen = winner;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_two_trials_in_a_row_and_not_one() {
        let (near, far, far_without_fast_strings) =
            ([300, 280, 600], [900, 300, 280], [900, 950, 400]);
        let mut tuner = StoreTuner::default();
        let trials =
            [far, near, far, far, near, far_without_fast_strings, far_without_fast_strings];
        let choices = trials.map(|times| {
            tuner.times = times;
            tuner.end_trial();
            tuner.chosen
        });
        assert_eq!(choices, [0, 0, 0, 1, 1, 1, 2]);
    }
}
