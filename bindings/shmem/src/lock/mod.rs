//! The protocol of a distributed lock. loom checks it.
//!
//! A lock is the queue of Mellor-Crummey and Scott (1991), so PEs get it in the order in which they
//! ask, and each waits on its own memory. One PE has the *tail* of the queue, and every PE has an
//! *entry*. Both name a PE by its number plus one.

#[cfg(test)]
mod model;

use convoy_shmem_table::Atomic;

/// The bit of an entry that a thread of its PE sets while it holds the lock or waits for it.
const CLAIMED: u32 = 1 << 31;
/// The bit of an entry that the PE before it in the queue sets to hand the lock over.
const GRANTED: u32 = 1 << 30;
/// The bits of an entry that name the next PE in the queue.
const SUCCESSOR: u32 = GRANTED - 1;

/// How a program has misused a lock.
#[derive(Debug)]
pub enum Misuse {
    /// Its words were not 0 at first, or the program has written to them.
    Overwritten,
    NotHeld,
}

/// One PE's view of a lock. An implementation gives access to the words, and gets the protocol.
pub trait Lock {
    fn my_pe(&self) -> u32;
    fn n_pes(&self) -> u32;
    /// Applies an atomic to the tail, and returns the old value.
    fn apply_to_tail(&self, atomic: Atomic) -> u32;
    fn apply_to_own_entry(&self, atomic: Atomic) -> u32;
    /// Sets bits in another PE's entry, by the next quiet.
    fn set_in_entry(&self, pe: u32, bits: u32);
    /// Waits until this PE's entry meets a condition, and returns it.
    fn wait_for_entry(&self, condition: impl Fn(u32) -> bool) -> u32;
    fn quiet(&self);

    /// Takes this PE's entry, and says whether it was free. Another of the PE's threads may have it.
    fn claim_entry(&self) -> Result<bool, Misuse> {
        match self.apply_to_own_entry(Atomic::CompareSwap { expected: 0, new: CLAIMED.into() }) {
            0 => Ok(true),
            old if old & CLAIMED != 0 => Ok(false),
            _ => Err(Misuse::Overwritten),
        }
    }

    /// Joins the queue with an entry that has been claimed, and waits for the lock.
    fn acquire(&self) -> Result<(), Misuse> {
        let predecessor = self.apply_to_tail(Atomic::Swap(name(self).into()));
        if predecessor != 0 {
            notify(self, predecessor, name(self))?;
            self.wait_for_entry(|entry| entry & GRANTED != 0);
        }
        Ok(())
    }

    /// Takes the lock if it is free, and says whether it was.
    fn try_acquire(&self) -> Result<bool, Misuse> {
        if !self.claim_entry()? {
            return Ok(false);
        }
        let was_free = swap_tail_if(self, 0, name(self));
        if !was_free {
            self.apply_to_own_entry(Atomic::Swap(0));
        }
        Ok(was_free)
    }

    /// Completes this PE's accesses, and hands the lock to the next in the queue.
    fn release(&self) -> Result<(), Misuse> {
        let entry = self.apply_to_own_entry(Atomic::Fetch);
        if entry & CLAIMED == 0 {
            return Err(Misuse::NotHeld);
        }
        self.quiet();
        if entry & SUCCESSOR != 0 || !swap_tail_if(self, name(self), 0) {
            let successor = self.wait_for_entry(|entry| entry & SUCCESSOR != 0) & SUCCESSOR;
            notify(self, successor, GRANTED)?;
            // The successor must get the lock even if this PE now computes for a long time.
            self.quiet();
        }
        self.apply_to_own_entry(Atomic::Swap(0));
        Ok(())
    }
}

fn name(lock: &(impl Lock + ?Sized)) -> u32 {
    lock.my_pe() + 1
}

fn swap_tail_if(lock: &(impl Lock + ?Sized), expected: u32, new: u32) -> bool {
    lock.apply_to_tail(Atomic::CompareSwap { expected: expected.into(), new: new.into() })
        == expected
}

/// Sets bits in the entry of the PE that a word of the lock has named.
fn notify(lock: &(impl Lock + ?Sized), other: u32, bits: u32) -> Result<(), Misuse> {
    if other == name(lock) || other > lock.n_pes() {
        return Err(Misuse::Overwritten);
    }
    lock.set_in_entry(other - 1, bits);
    Ok(())
}
