//! Distributed locks (OpenSHMEM 1.5, "Distributed Locking Routines").

use convoy_shmem_table::{Atomic, ThreadLevel};

use super::prelude::*;
use crate::lock::{Lock, Misuse};

/// The program's `long` is two words. One PE's first word is the tail, and every PE's second word is
/// its entry.
struct SymmetricLock {
    call: Call,
    tail: Symmetric<u32>,
    entry: Symmetric<u32>,
    /// The PE that has the tail. The locks of an array are spread over the PEs.
    home: c_int,
}

impl SymmetricLock {
    fn new(call: Call, lock: Symmetric<c_long>) -> Self {
        let (_, offset) = call.check_symmetric(lock.address(), size_of::<c_long>());
        let words = lock.0.cast::<u32>();
        Self {
            call,
            tail: Symmetric(words),
            entry: Symmetric(words.wrapping_add(1)),
            home: (offset / size_of::<c_long>() % call.state().n_pes) as c_int,
        }
    }
}

impl Lock for SymmetricLock {
    fn my_pe(&self) -> u32 {
        self.call.state().my_pe as u32
    }

    fn n_pes(&self) -> u32 {
        self.call.state().n_pes as u32
    }

    fn apply_to_tail(&self, atomic: Atomic) -> u32 {
        self.call.fetch(self.tail, atomic, self.home)
    }

    fn apply_to_own_entry(&self, atomic: Atomic) -> u32 {
        self.call.fetch(self.entry, atomic, self.my_pe() as c_int)
    }

    fn set_in_entry(&self, pe: u32, bits: u32) {
        self.call.update(self.entry, Atomic::Or(bits.into()), pe as c_int);
    }

    fn wait_for_entry(&self, condition: impl Fn(u32) -> bool) -> u32 {
        self.call
            .wait_for(|| Some(self.apply_to_own_entry(Atomic::Fetch)).filter(|&it| condition(it)))
    }

    fn quiet(&self) {
        self.call.quiet();
    }
}

fn checked<T>(call: Call, result: Result<T, Misuse>) -> T {
    result.unwrap_or_else(|misuse| {
        call.fail(match misuse {
            Misuse::Overwritten => "the lock must be 0 before its first use, and not be written",
            Misuse::NotHeld => "this PE does not hold the lock; call shmem_set_lock first",
        })
    })
}

#[shmem("shmem_set_lock")]
fn set_lock(call: Call, lock: Symmetric<c_long>) {
    let lock = SymmetricLock::new(call, lock);
    while !checked(call, lock.claim_entry()) {
        let has_threads = call.state().thread_level == ThreadLevel::Multiple;
        require!(call, has_threads, "this PE holds the lock already; call shmem_clear_lock first");
        lock.wait_for_entry(|entry| entry == 0);
    }
    checked(call, lock.acquire());
}

#[shmem("shmem_test_lock")]
fn test_lock(call: Call, lock: Symmetric<c_long>) -> c_int {
    if checked(call, SymmetricLock::new(call, lock).try_acquire()) {
        return 0;
    }
    call.poll();
    1
}

#[shmem("shmem_clear_lock")]
fn clear_lock(call: Call, lock: Symmetric<c_long>) {
    checked(call, SymmetricLock::new(call, lock).release());
}
