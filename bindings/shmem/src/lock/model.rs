//! Checks a [`Lock`] in shared memory under every interleaving and reordering that loom knows, with
//! the orderings that OpenSHMEM's atomics have.

use std::sync::atomic::Ordering::SeqCst;

use convoy_shmem_table::Atomic;
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32, fence};
use loom::thread;

use super::Lock;
use crate::atomic::apply_to;

#[derive(Default)]
struct Memory {
    tail: AtomicU32,
    entries: [AtomicU32; 2],
    /// Loom fails the test if two accesses to it race.
    data: UnsafeCell<usize>,
}

struct Pe(Arc<Memory>, u32);

impl Lock for Pe {
    fn my_pe(&self) -> u32 {
        self.1
    }

    fn n_pes(&self) -> u32 {
        2
    }

    fn apply_to_tail(&self, atomic: Atomic) -> u32 {
        apply_to!(self.0.tail, atomic)
    }

    fn apply_to_own_entry(&self, atomic: Atomic) -> u32 {
        apply_to!(self.0.entries[self.1 as usize], atomic)
    }

    fn set_in_entry(&self, pe: u32, bits: u32) {
        apply_to!(self.0.entries[pe as usize], Atomic::Or(bits.into()));
    }

    fn wait_for_entry(&self, condition: impl Fn(u32) -> bool) -> u32 {
        loop {
            match self.apply_to_own_entry(Atomic::Fetch) {
                entry if condition(entry) => return entry,
                _ => thread::yield_now(),
            }
        }
    }

    fn quiet(&self) {
        fence(SeqCst);
    }
}

impl Pe {
    fn increment(&self) {
        // SAFETY: loom checks that the access is exclusive.
        self.0.data.with_mut(|value| unsafe { *value += 1 });
    }

    fn set_lock(&self) {
        while !self.claim_entry().unwrap() {
            self.wait_for_entry(|entry| entry == 0);
        }
        self.acquire().unwrap();
        self.increment();
        self.release().unwrap();
    }

    fn set_lock_twice(&self) {
        self.set_lock();
        self.set_lock();
    }

    fn test_lock(&self) {
        if self.try_acquire().unwrap() {
            self.increment();
            self.release().unwrap();
        }
    }
}

/// Runs two threads, the first on PE 0, and checks that they leave the lock free.
fn check(first: fn(&Pe), second: fn(&Pe), second_pe: u32) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let own = Pe(Arc::default(), 0);
        let theirs = Pe(own.0.clone(), second_pe);
        let other = thread::spawn(move || second(&theirs));
        first(&own);
        other.join().unwrap();
        let Memory { tail, entries: [zero, one], .. } = &*own.0;
        assert_eq!([tail, zero, one].map(|word| word.load(SeqCst)), [0; 3]);
    });
}

#[test]
fn a_lock_is_handed_over_and_can_be_set_again() {
    check(Pe::set_lock_twice, Pe::set_lock, 1);
}

#[test]
fn a_test_takes_only_a_free_lock() {
    check(Pe::test_lock, Pe::set_lock, 1);
}

#[test]
fn a_lock_excludes_the_threads_of_one_pe() {
    check(Pe::set_lock, Pe::set_lock, 0);
    check(Pe::test_lock, Pe::set_lock, 0);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_notices_a_write_without_the_lock() {
    check(Pe::increment, Pe::set_lock, 1);
}
