//! Receives that wait for a message.

use super::queues::{Pattern, Queues};

#[derive(Clone, Copy)]
struct Entry {
    operation: u32,
    /// Orders receives whose patterns differ but match the same message.
    sequence: u64,
}

pub(super) struct Posted {
    queues: Queues<Entry>,
    sequence: u64,
    /// How many entries have a wildcard. With none, a message needs one look-up and not four.
    wild: usize,
}

impl Posted {
    pub fn new() -> Self {
        Self { queues: Queues::new(), sequence: 0, wild: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, operation: u32) {
        self.sequence += 1;
        self.wild += usize::from(pattern.wildcards() != 0);
        self.queues.push(pattern, Entry { operation, sequence: self.sequence });
    }

    /// Takes the earliest receive that matches a message.
    #[inline(always)]
    pub fn take(&mut self, message: &Pattern) -> Option<u32> {
        let pattern = if self.wild == 0 { *message } else { self.earliest(message)? };
        let entry = self.queues.pop(&pattern)?;
        self.wild -= usize::from(pattern.wildcards() != 0);
        Some(entry.operation)
    }

    /// The receive that `take` would take.
    pub fn peek(&self, message: &Pattern) -> Option<u32> {
        self.queues.front(&self.earliest(message)?).map(|entry| entry.operation)
    }

    pub fn cancel(&mut self, pattern: &Pattern, operation: u32) {
        if self.queues.remove(pattern, |entry| entry.operation == operation) {
            self.wild -= usize::from(pattern.wildcards() != 0);
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = Pattern> {
        self.queues.keys()
    }

    fn earliest(&self, message: &Pattern) -> Option<Pattern> {
        (0..4)
            .map(|wildcards| message.widened(wildcards))
            .filter_map(|pattern| Some((self.queues.front(&pattern)?.sequence, pattern)))
            .min_by_key(|&(sequence, _)| sequence)
            .map(|(_, pattern)| pattern)
    }
}
