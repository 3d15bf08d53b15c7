//! Checks the ring, the FIFO and the doorbell under every interleaving and reordering that loom
//! knows.

use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};
use loom::sync::{Arc, Condvar, Mutex};

use crate::doorbell::{Doorbell, WaitsFor};
use crate::fifo::Fifo;
use crate::ring::{Consumer, Producer, RECORD_HEADER_BITS, RingMemory};
use crate::sync::{AtomicWord, Fences};

impl AtomicWord for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        // loom does not order a plain store against another thread's swap, as hardware does.
        self.swap(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn compare_exchange(&self, current: u64, new: u64, order: Ordering) -> bool {
        self.compare_exchange(current, new, order, Relaxed).is_ok()
    }
}

/// A timed fence stands for a full fence on both sides, so one model covers both kinds.
#[derive(Clone, Copy)]
struct Fenced {
    on_the_sender: bool,
}

const FENCED: Fenced = Fenced { on_the_sender: true };

impl Fences for Fenced {
    fn light(self) {
        if self.on_the_sender {
            fence(SeqCst);
        }
    }

    fn heavy(self) {
        fence(SeqCst);
    }
}

const SLOTS: usize = 2;

#[derive(Default)]
struct Memory {
    /// The first word of each slot, and of one spare slot behind the ring.
    words: [AtomicU64; SLOTS + 1],
    payloads: [UnsafeCell<u64>; SLOTS + 1],
    consumed: AtomicU64,
    producer_waits: AtomicU64,
}

impl RingMemory for Arc<Memory> {
    type AtomicWord = AtomicU64;

    fn count(&self) -> u64 {
        SLOTS as u64
    }

    fn first_word(&self, slot: u64) -> &AtomicU64 {
        &self.words[slot as usize]
    }

    fn consumed(&self) -> &AtomicU64 {
        &self.consumed
    }

    fn producer_waits(&self) -> &AtomicU64 {
        &self.producer_waits
    }
}

/// A doorbell's word, and its eventfd.
#[derive(Default)]
struct Sleeper {
    word: AtomicU64,
    rung: Mutex<bool>,
    readable: Condvar,
}

impl Sleeper {
    /// Sleeps unless `ready` after the fence. loom reports a sleep that nothing ends as a deadlock.
    fn sleep_unless(&self, ready: impl FnOnce() -> bool) {
        FENCED.heavy();
        if !ready() {
            let mut rung = self.rung.lock().unwrap();
            while !std::mem::take(&mut *rung) {
                rung = self.readable.wait(rung).unwrap();
            }
        }
        Doorbell(&self.word).disarm();
    }

    fn wake(&self, fences: Fenced) {
        if Doorbell(&self.word).must_notify(fences) {
            *self.rung.lock().unwrap() = true;
            self.readable.notify_one();
        }
    }
}

/// In a list of lengths, marks where the producer goes back to the start if it can. It is that
/// record's record header too.
const REWIND: u64 = 0;

/// Sends records of these lengths. Each end sleeps whenever it cannot go on.
fn stream(lengths: &'static [u64], fences: Fenced) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let (memory, sleepers) = (Arc::new(Memory::default()), Arc::new(<[Sleeper; 2]>::default()));
        let (producer, shared) = (Producer::new(memory.clone(), 0), sleepers.clone());
        let sender = loom::thread::spawn(move || produce(producer, lengths, &shared, fences));
        consume(Consumer::new(memory), lengths, &sleepers, fences);
        sender.join().unwrap();
    });
}

fn produce(
    mut ring: Producer<Arc<Memory>>,
    lengths: &[u64],
    [my_local_rank, peer]: &[Sleeper; 2],
    fences: Fenced,
) {
    for (number, &len) in lengths.iter().enumerate() {
        if len == REWIND {
            ring.rewind(1, REWIND);
            continue;
        }
        let after_wrap = ring.position + SLOTS as u64;
        let write = |memory: &Arc<Memory>, first: u64| {
            for slot in 0..len {
                // SAFETY: loom checks that the access is exclusive.
                memory.payloads[(first + slot) as usize]
                    .with_mut(|cell| unsafe { *cell = number as u64 });
                if slot > 0 {
                    // The worst payload: it looks like the record that will start here next.
                    memory.words[(first + slot) as usize]
                        .swap((after_wrap + slot + 1) << RECORD_HEADER_BITS, Relaxed);
                }
            }
        };
        while !ring.push(len, len, write) {
            Doorbell(&my_local_rank.word).arm(WaitsFor::FreeSlots);
            ring.request_wakeup();
            my_local_rank.sleep_unless(|| ring.has_room(len));
        }
        peer.wake(fences);
    }
}

fn consume(
    mut ring: Consumer<Arc<Memory>>,
    lengths: &[u64],
    [peer, my_local_rank]: &[Sleeper; 2],
    fences: Fenced,
) {
    for (number, &expected) in lengths.iter().enumerate().filter(|&(_, &len)| len != REWIND) {
        let (first, len) = loop {
            if let Some((slot, REWIND)) = ring.peek() {
                ring.pop(SLOTS as u64 - slot);
            }
            if let Some(record @ (_, 1..)) = ring.peek() {
                break record;
            }
            Doorbell(&my_local_rank.word).arm(WaitsFor::Frames);
            my_local_rank.sleep_unless(|| ring.peek().is_some());
        };
        assert_eq!(len, expected);
        for slot in first..first + len {
            // SAFETY: loom checks that no write races with the read.
            let payload = ring.slots.payloads[slot as usize].with(|cell| unsafe { *cell });
            assert_eq!(payload, number as u64);
        }
        ring.pop(len);
        if ring.must_wake_producer(fences) && Doorbell(&peer.word).waits_for_free_slots() {
            peer.wake(fences);
        }
    }
}

#[test]
fn records_arrive_whole_and_no_wake_up_is_lost_as_the_ring_fills() {
    stream(&[1, 1, 1], FENCED);
}

#[test]
fn an_old_payload_never_passes_for_a_record() {
    stream(&[2, 1, 1], FENCED);
}

#[test]
fn a_record_may_run_past_the_end_of_the_ring() {
    stream(&[1, 2, 1], FENCED);
}

#[test]
fn a_producer_may_give_up_the_rest_of_a_lap() {
    stream(&[1, REWIND, 1, 1], FENCED);
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_finds_the_wake_up_that_is_lost_without_the_senders_fence() {
    stream(&[1], Fenced { on_the_sender: false });
}

/// Adds a record of one slot under the FIFO's lock, with `sender` for its record header and its
/// payload.
fn push_to_fifo(ring: &mut Producer<Arc<Memory>>, sender: u64) -> bool {
    ring.push(1, sender, |memory, slot| {
        // SAFETY: loom checks that the access is exclusive.
        memory.payloads[slot as usize].with_mut(|cell| unsafe { *cell = sender });
    })
}

/// Sends one record as a rank does: it sleeps while the FIFO is full, and never on the lock.
fn send_to_fifo(fifo: &Fifo<AtomicU64>, memory: Arc<Memory>, sender: usize, ranks: &[Sleeper]) {
    let mut ring = Producer::new(memory, 0);
    loop {
        while !fifo.try_lock(sender) {
            loom::thread::yield_now();
        }
        if fifo.write_and_unlock(&mut ring, |ring| push_to_fifo(ring, sender as u64)) {
            return ranks[0].wake(FENCED);
        }
        Doorbell(&ranks[sender].word).arm(WaitsFor::FreeSlots);
        ring.request_wakeup();
        ranks[sender].sleep_unless(|| {
            ring.position = fifo.position();
            ring.has_room(1)
        });
    }
}

/// Takes `count` records as rank 0, and returns their senders in ascending order.
fn receive_from_fifo(memory: Arc<Memory>, count: usize, ranks: &[Sleeper]) -> Vec<u64> {
    let (mut ring, mut senders) = (Consumer::new(memory), Vec::new());
    while senders.len() < count {
        let Some((slot, sender)) = ring.peek() else {
            Doorbell(&ranks[0].word).arm(WaitsFor::Frames);
            ranks[0].sleep_unless(|| ring.peek().is_some());
            continue;
        };
        // SAFETY: loom checks that no write races with the read.
        assert_eq!(ring.slots.payloads[slot as usize].with(|cell| unsafe { *cell }), sender);
        senders.push(sender);
        ring.pop(1);
        if ring.must_wake_producer(FENCED) {
            for rank in ranks.iter().filter(|rank| Doorbell(&rank.word).waits_for_free_slots()) {
                rank.wake(FENCED);
            }
        }
    }
    senders.sort_unstable();
    senders
}

/// Ranks 1 and 2 each run `begin` and then send a record, to a FIFO that `prepare` has set up.
fn share_fifo(
    prepare: fn(&Fifo<AtomicU64>, &mut Producer<Arc<Memory>>),
    begin: fn(&Fifo<AtomicU64>, &mut Producer<Arc<Memory>>, usize),
    expected: &'static [u64],
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let (memory, fifo) = (Arc::new(Memory::default()), Arc::new(Fifo::default()));
        let ranks = Arc::new(<[Sleeper; 3]>::default());
        prepare(&fifo, &mut Producer::new(memory.clone(), 0));
        let senders = [1, 2].map(|sender| {
            let (memory, fifo, ranks) = (memory.clone(), fifo.clone(), ranks.clone());
            loom::thread::spawn(move || {
                begin(&fifo, &mut Producer::new(memory.clone(), 0), sender);
                send_to_fifo(&fifo, memory, sender, &*ranks);
            })
        });
        assert_eq!(receive_from_fifo(memory, expected.len(), &*ranks), expected);
        for sender in senders {
            sender.join().unwrap();
        }
    });
}

/// A third sender, which has finished or died before the other two begin.
const EARLIER: usize = 3;

#[test]
fn senders_share_an_inbox_and_no_wake_up_is_lost_as_it_fills() {
    let send_one = |fifo: &Fifo<_>, ring: &mut Producer<_>| {
        assert!(fifo.try_lock(EARLIER));
        assert!(fifo.write_and_unlock(ring, |ring| push_to_fifo(ring, EARLIER as u64)));
    };
    share_fifo(send_one, |_, _, _| {}, &[1, 2, 3]);
}

#[test]
fn one_of_two_senders_recovers_the_lock_of_a_dead_holder() {
    let recover = |fifo: &Fifo<_>, ring: &mut Producer<_>, sender| {
        fifo.recover(EARLIER, sender, ring, |_, _, _| 1);
    };
    share_fifo(|fifo, _| assert!(fifo.try_lock(EARLIER)), recover, &[1, 2]);
    let die_after_writing = |fifo: &Fifo<_>, ring: &mut Producer<_>| {
        assert!(fifo.try_lock(EARLIER) && push_to_fifo(ring, EARLIER as u64));
    };
    share_fifo(die_after_writing, recover, &[1, 2, 3]);
}
