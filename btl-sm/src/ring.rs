//! A ring buffer of records for one producer and one consumer. It is an array of slots, each of one
//! cache line. A *position* counts slots from the first record on, and does not wrap around.
//!
//! A record's first word holds its record header and a sequence number made from its position. That
//! word is written last. The consumer polls only that word, so a short record reaches it in one
//! cache miss. A record is never split: one that starts near the end continues into spare slots
//! after the ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicWord, Fences};

/// The memory that the two ends share.
pub trait RingMemory: Clone {
    type AtomicWord: AtomicWord;

    /// Returns the number of slots, which is a power of two below 2^24.
    fn count(&self) -> u64;
    fn first_word(&self, slot: u64) -> &Self::AtomicWord;
    /// Returns the word that holds the position up to which the consumer has finished.
    fn consumed(&self) -> &Self::AtomicWord;
    /// Returns the word that is nonzero while a producer sleeps because the ring is full.
    fn producer_waits(&self) -> &Self::AtomicWord;

    #[inline(always)]
    fn slot_at(&self, position: u64) -> u64 {
        position & (self.count() - 1)
    }
}

/// How many bits of a record's first word hold the record header, which the ring does not
/// interpret.
pub const RECORD_HEADER_BITS: u32 = 40;

/// Returns the sequence number of a position, shifted above the record header. It is never zero
/// before the ring first wraps around, so zeroed memory holds no record.
#[inline(always)]
fn sequence_number(position: u64) -> u64 {
    (position + 1) << RECORD_HEADER_BITS
}

/// Returns the record header in `word`, if that is the first word of a record at `position`.
#[inline(always)]
fn record_header_in(word: u64, position: u64) -> Option<u64> {
    Some(word ^ sequence_number(position))
        .filter(|record_header| record_header >> RECORD_HEADER_BITS == 0)
}

#[inline(always)]
fn record_at(slots: &impl RingMemory, position: u64) -> Option<(u64, u64)> {
    let slot = slots.slot_at(position);
    record_header_in(slots.first_word(slot).load(Acquire), position)
        .map(|record_header| (slot, record_header))
}

pub struct Producer<L> {
    pub slots: L,
    pub position: u64,
    /// The position up to which the ring is known to be free. The consumer's position is read only
    /// when that is not enough, because the read may miss the cache.
    known_free_until: u64,
}

impl<L: RingMemory> Producer<L> {
    pub fn new(slots: L, position: u64) -> Self {
        Self { slots, position, known_free_until: 0 }
    }

    #[inline(always)]
    pub fn has_room(&mut self, len: u64) -> bool {
        self.position + len <= self.known_free_until || {
            self.known_free_until = self.slots.consumed().load(Acquire) + self.slots.count();
            self.position + len <= self.known_free_until
        }
    }

    /// Adds a record of `len` slots, and returns false if there is no room. `write` gets the
    /// record's first slot, and fills in all but the first word.
    #[inline(always)]
    pub fn push(&mut self, len: u64, header_bits: u64, write: impl FnOnce(&L, u64)) -> bool {
        if !self.has_room(len) {
            return false;
        }
        let (slots, position, next) = (self.slots.clone(), self.position, self.position + len);
        // The consumer will poll the slot after this record, where old payload bytes could look
        // like a valid sequence number. If the ring is full, that slot starts an unread record,
        // whose sequence number is older and so does not match.
        let next_word = slots.first_word(slots.slot_at(next));
        if record_header_in(next_word.load(Relaxed), next).is_some() {
            next_word.store(!sequence_number(next), Relaxed);
        }
        let slot = slots.slot_at(position);
        write(&slots, slot);
        slots.first_word(slot).store(sequence_number(position) | header_bits, Release);
        self.position = next;
        true
    }

    /// Pads the ring up to its end, if the producer is past the first `min_slot` slots and the
    /// consumer is close behind. At least half of those slots are then free.
    pub fn rewind(&mut self, min_slot: u64, header_bits: u64) {
        let slot = self.slots.slot_at(self.position);
        if slot >= min_slot && self.position - self.slots.consumed().load(Acquire) <= min_slot / 2 {
            self.push(self.slots.count() - slot, header_bits, |_, _| {});
        }
    }

    /// Returns the first slot and the record header of a record that another producer has finished
    /// here.
    pub fn record_at_position(&self) -> Option<(u64, u64)> {
        record_at(&self.slots, self.position)
    }

    /// Asks the consumer for a wake-up when it makes room. The caller then makes a heavy fence, and
    /// looks for room once more.
    pub fn request_wakeup(&self) {
        self.slots.producer_waits().store(1, Release);
    }
}

pub struct Consumer<L> {
    pub slots: L,
    position: u64,
}

impl<L: RingMemory> Consumer<L> {
    pub fn new(slots: L) -> Self {
        Self { slots, position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Returns the first slot and the record header of the oldest record.
    #[inline(always)]
    pub fn peek(&self) -> Option<(u64, u64)> {
        record_at(&self.slots, self.position)
    }

    /// Hands the oldest record's `len` slots back to the producer.
    #[inline(always)]
    pub fn pop(&mut self, len: u64) {
        self.position += len;
        self.slots.consumed().store(self.position, Release);
    }

    /// Returns whether a producer is waiting for free slots, and clears its request for a wake-up.
    #[inline(always)]
    pub fn must_wake_producer(&self, fences: impl Fences) -> bool {
        fences.light();
        self.slots.producer_waits().load(Relaxed) != 0
            && self.slots.producer_waits().swap(0, Acquire) != 0
    }
}
