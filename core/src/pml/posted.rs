//! Receives that wait for a message.
//!
//! Most messages match the oldest receive. So receives join a plain line, and one moves to the hash
//! table only when a message has passed it over.

use std::collections::VecDeque;

use super::queues::{EntryId, Pattern, Queues};

#[derive(Clone, Copy)]
struct Entry {
    operation: u32,
    /// Orders receives whose patterns differ but match the same message.
    sequence: u64,
}

pub(super) struct Posted {
    /// In the order of posting, and all later than those in `indexed`.
    line: VecDeque<(Pattern, u32)>,
    indexed: Queues<Entry>,
    /// By operation, for those in `indexed`.
    entries: Vec<EntryId>,
    sequence: u64,
    /// How many in `indexed` have a wildcard. With none, a message needs one look-up and not four.
    wild: usize,
}

impl Posted {
    pub fn new() -> Self {
        Self {
            line: VecDeque::new(),
            indexed: Queues::new(),
            entries: Vec::new(),
            sequence: 0,
            wild: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.line.is_empty() && self.indexed.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, operation: u32) {
        self.line.push_back((pattern, operation));
    }

    /// [`Posted::take`], if that needs no search.
    #[inline(always)]
    pub fn take_if_next(&mut self, message: &Pattern) -> Option<u32> {
        let &(wanted, operation) = self.line.front()?;
        (self.indexed.is_empty() && wanted.admits(message)).then(|| {
            self.line.pop_front();
            operation
        })
    }

    /// Takes the earliest receive that matches a message.
    #[inline]
    pub fn take(&mut self, message: &Pattern) -> Option<u32> {
        if let Some(operation) = self.take_indexed(message) {
            return Some(operation);
        }
        self.pass_over(|wanted| wanted.admits(message));
        self.line.pop_front().map(|(_, operation)| operation)
    }

    /// The receive that `take` would take.
    pub fn peek(&mut self, message: &Pattern) -> Option<u32> {
        if let Some(pattern) = self.earliest(message) {
            return self.indexed.front(&pattern).map(|entry| entry.operation);
        }
        self.pass_over(|wanted| wanted.admits(message));
        self.line.front().map(|&(_, operation)| operation)
    }

    pub fn cancel(&mut self, pattern: &Pattern, operation: u32) {
        self.pass_over(|_| false);
        self.indexed.remove(self.entries[operation as usize]);
        self.wild -= usize::from(pattern.wildcards() != 0);
    }

    pub fn patterns(&self) -> impl Iterator<Item = Pattern> {
        let indexed = self.indexed.iter().map(|(pattern, _)| pattern);
        indexed.chain(self.line.iter().map(|&(pattern, _)| pattern))
    }

    /// The receive that was posted last.
    pub fn latest(&self) -> Option<Pattern> {
        let indexed = || self.indexed.iter().max_by_key(|(_, entry)| entry.sequence);
        self.line.back().map(|&(pattern, _)| pattern).or_else(|| Some(indexed()?.0))
    }

    /// Indexes the receives in the line, up to the first at which to `stop`.
    #[inline]
    fn pass_over(&mut self, stop: impl Fn(&Pattern) -> bool) {
        while let Some(&(pattern, operation)) = self.line.front().filter(|(it, _)| !stop(it)) {
            self.line.pop_front();
            self.sequence += 1;
            self.wild += usize::from(pattern.wildcards() != 0);
            let entry = self.indexed.push(pattern, Entry { operation, sequence: self.sequence });
            if self.entries.len() <= operation as usize {
                self.entries.resize(operation as usize + 1, entry);
            }
            self.entries[operation as usize] = entry;
        }
    }

    #[inline]
    fn take_indexed(&mut self, message: &Pattern) -> Option<u32> {
        if self.indexed.is_empty() {
            return None;
        }
        let pattern = if self.wild == 0 { *message } else { self.earliest(message)? };
        let entry = self.indexed.pop(&pattern)?;
        self.wild -= usize::from(pattern.wildcards() != 0);
        Some(entry.operation)
    }

    fn earliest(&self, message: &Pattern) -> Option<Pattern> {
        (0..4)
            .map(|wildcards| message.widened(wildcards))
            .filter_map(|pattern| Some((self.indexed.front(&pattern)?.sequence, pattern)))
            .min_by_key(|&(sequence, _)| sequence)
            .map(|(_, pattern)| pattern)
    }
}
