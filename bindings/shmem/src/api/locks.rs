//! Distributed locks (OpenSHMEM 1.5, "Distributed Locking Routines").
//!
//! A lock is the queue of Mellor-Crummey and Scott (1991), so PEs get it in the order in which they
//! ask, and each waits on its own memory. The program's `long` is two words. One PE's first word is
//! the *tail* of the queue, and every PE's second word is its *entry*. Both name a PE by its number
//! plus one.

use convoy_shmem_table::{Atomic, ThreadLevel};

use super::prelude::*;

/// The bit of an entry that a thread of its PE sets while it holds the lock or waits for it.
const CLAIMED: u32 = 1 << 31;
/// The bit of an entry that the PE before it in the queue sets to hand the lock over.
const GRANTED: u32 = 1 << 30;
/// The bits of an entry that name the next PE in the queue.
const SUCCESSOR: u32 = GRANTED - 1;

struct Lock {
    call: Call,
    tail: Symmetric<u32>,
    entry: Symmetric<u32>,
    /// The PE that has the tail. The locks of an array are spread over the PEs.
    home: c_int,
    me: c_int,
}

impl Lock {
    fn new(call: Call, lock: Symmetric<c_long>) -> Self {
        let (_, offset) = call.check_symmetric(lock.address(), size_of::<c_long>());
        let (state, words) = (call.state(), lock.0.cast::<u32>());
        Self {
            call,
            tail: Symmetric(words),
            entry: Symmetric(words.wrapping_add(1)),
            home: (offset / size_of::<c_long>() % state.n_pes) as c_int,
            me: state.my_pe as c_int,
        }
    }

    fn own_name(&self) -> u64 {
        self.me as u64 + 1
    }

    fn own_entry(&self, atomic: Atomic) -> u32 {
        self.call.fetch(self.entry, atomic, self.me)
    }

    /// Takes this PE's entry, unless one of its threads has it.
    fn claim(&self) -> Option<()> {
        let old = self.own_entry(Atomic::CompareSwap { expected: 0, new: CLAIMED.into() });
        require!(
            self.call,
            old == 0 || old & CLAIMED != 0,
            "the lock must be 0 before its first use"
        );
        (old == 0).then_some(())
    }

    /// Waits until the entry has any of these bits, and returns those.
    fn wait_for(&self, bits: u32) -> u32 {
        self.call.wait_for(|| Some(self.own_entry(Atomic::Fetch) & bits).filter(|&it| it != 0))
    }

    /// Sets bits in the entry of the PE with this name.
    fn notify(&self, name: u32, bits: u64) {
        let is_pe = name as usize <= self.call.state().n_pes;
        require!(self.call, is_pe, "the lock must be 0 before its first use, and not be written");
        self.call.update(self.entry, Atomic::Or(bits), name as c_int - 1);
    }

    fn swap_tail_if(&self, expected: u64, new: u64) -> Option<()> {
        let old = self.call.fetch(self.tail, Atomic::CompareSwap { expected, new }, self.home);
        (u64::from(old) == expected).then_some(())
    }
}

#[shmem("shmem_set_lock")]
fn set_lock(call: Call, lock: Symmetric<c_long>) {
    let lock = Lock::new(call, lock);
    while lock.claim().is_none() {
        let has_threads = call.state().thread_level == ThreadLevel::Multiple;
        require!(call, has_threads, "this PE holds the lock already; call shmem_clear_lock first");
        call.wait_for(|| (lock.own_entry(Atomic::Fetch) == 0).then_some(()));
    }
    let predecessor = call.fetch(lock.tail, Atomic::Swap(lock.own_name()), lock.home);
    if predecessor != 0 {
        let is_other = u64::from(predecessor) != lock.own_name();
        require!(call, is_other, "the lock must be 0 before its first use");
        lock.notify(predecessor, lock.own_name());
        lock.wait_for(GRANTED);
    }
}

#[shmem("shmem_test_lock")]
fn test_lock(call: Call, lock: Symmetric<c_long>) -> c_int {
    let lock = Lock::new(call, lock);
    if lock.claim().is_some() {
        if lock.swap_tail_if(0, lock.own_name()).is_some() {
            return 0;
        }
        lock.own_entry(Atomic::Swap(0));
    }
    call.poll();
    1
}

#[shmem("shmem_clear_lock")]
fn clear_lock(call: Call, lock: Symmetric<c_long>) {
    let lock = Lock::new(call, lock);
    let entry = lock.own_entry(Atomic::Fetch);
    require!(
        call,
        entry & CLAIMED != 0,
        "this PE does not hold the lock; call shmem_set_lock first"
    );
    call.quiet();
    if entry & SUCCESSOR != 0 || lock.swap_tail_if(lock.own_name(), 0).is_none() {
        lock.notify(lock.wait_for(SUCCESSOR), GRANTED.into());
        // The successor must get the lock even if this PE now computes for a long time.
        call.quiet();
    }
    lock.own_entry(Atomic::Swap(0));
}
