//! The `sm` component: every rank maps the whole window, and a target takes no part in anything.

use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use convoy_core::Result;
use convoy_core::buffer::{Buffer, copy};
use convoy_core::comm::Comm;
use convoy_core::op::Kernel;
use convoy_core::pml::Mode;

use crate::access::Access;
use crate::{LockKind, tag};

/// What the ranks share about each target, at the start of the mapping.
#[repr(C, align(128))]
struct Control {
    /// Held during each atomic access, whatever its length, so that all are atomic to each other.
    accumulating: AtomicU64,
    /// `EXCLUSIVE`, or the number of shared locks.
    holders: AtomicU64,
    /// How many ranks wait for a lock on this target.
    waiters: AtomicU64,
    /// 1 + the target whose lock this rank waits for, or 0.
    waits_for: AtomicU64,
}

const EXCLUSIVE: u64 = u64::MAX;

impl Control {
    #[inline(always)]
    fn atomically<T>(&self, access: impl FnOnce() -> T) -> T {
        while self.accumulating.swap(1, Acquire) != 0 {
            wait_briefly(|| self.accumulating.load(Relaxed) == 0);
        }
        let result = access();
        self.accumulating.store(0, Release);
        result
    }
}

/// Some bytes of a target, in one piece, that may be accessed now.
pub struct Spot<'a> {
    control: &'a Control,
    address: *mut u8,
    len: usize,
}

impl Spot<'_> {
    /// # Safety
    /// `origin` has as many bytes.
    #[inline(always)]
    pub unsafe fn put(self, origin: *const u8) {
        // SAFETY: as the caller promises.
        unsafe { copy(origin, self.address, self.len) }
    }

    /// # Safety
    /// `result` has as many bytes.
    #[inline(always)]
    pub unsafe fn get(&self, result: *mut u8) {
        // SAFETY: as the caller promises.
        unsafe { copy(self.address, result, self.len) }
    }

    /// # Safety
    /// `result` has as many bytes, which are whole elements for `kernel`. So has `origin`, if
    /// `kernel` reads it.
    #[inline(always)]
    pub unsafe fn fetch_and_update(self, kernel: Kernel, origin: *const u8, result: *mut u8) {
        // SAFETY: as the caller promises, and the kernel's result replaces one of its operands.
        self.control.atomically(|| unsafe {
            self.get(result);
            kernel(origin, self.address, self.address, self.len);
        });
    }
}

pub struct Sm {
    comm: Rc<Comm>,
    controls: *const Control,
    ranks: usize,
}

impl Sm {
    /// How much of the mapping comes before the ranks' own memory.
    pub fn overhead(ranks: usize) -> usize {
        (ranks * size_of::<Control>()).next_multiple_of(rustix::param::page_size())
    }

    /// # Safety
    /// `mapping` is shared by the ranks, begins with [`Sm::overhead`] zeros, and outlives the result.
    pub unsafe fn new(comm: Rc<Comm>, mapping: *mut u8) -> Self {
        Self { ranks: comm.size(), comm, controls: mapping.cast() }
    }

    #[inline]
    fn control(&self, rank: usize) -> &Control {
        assert!(rank < self.ranks);
        // SAFETY: the mapping holds a control for each rank, and a control holds only atomics.
        unsafe { &*self.controls.add(rank) }
    }

    pub fn access(&self, access: &Access, rank: usize, target: &Buffer) -> Result<()> {
        if access.is_atomic() {
            self.control(rank).atomically(|| access.apply(target))
        } else {
            access.apply(target)
        }
    }

    /// # Safety
    /// The `len` bytes at `address` are in the part of `rank`.
    #[inline(always)]
    pub unsafe fn spot(&self, rank: usize, address: *mut u8, len: usize) -> Spot<'_> {
        Spot { control: self.control(rank), address, len }
    }

    /// A shared lock is granted whenever nobody holds an exclusive one. Were it to queue behind
    /// those who wait for one, two ranks that each lock two targets could deadlock.
    pub async fn lock(&self, rank: usize, kind: LockKind) {
        let (target, me) = (self.control(rank), self.control(self.comm.rank()));
        let next = |holders| match kind {
            LockKind::Exclusive => (holders == 0).then_some(EXCLUSIVE),
            LockKind::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
        };
        let try_lock = || target.holders.fetch_update(SeqCst, SeqCst, next).is_ok();
        while !try_lock() {
            // One thread at a time asks to be told. Any other looks again when that one has been.
            if me.waits_for.compare_exchange(0, rank as u64 + 1, SeqCst, SeqCst).is_err() {
                self.comm.engine().until(|| me.waits_for.load(SeqCst) == 0).await;
                continue;
            }
            target.waiters.fetch_add(1, SeqCst);
            let locked = try_lock();
            // Whoever clears the word owes, or is owed, no message.
            if !locked || me.waits_for.swap(0, AcqRel) == 0 {
                let freed = self.comm.pattern(None, Some(tag::FIRST_ANSWER));
                let ticket = self.comm.engine().pml().receive(Buffer::EMPTY, freed);
                self.comm.engine().transfer(ticket).await;
            }
            target.waiters.fetch_sub(1, SeqCst);
            if locked {
                return;
            }
        }
    }

    /// Those who wait may be asleep, so each is sent a message.
    pub fn unlock(&self, rank: usize, kind: LockKind) {
        let target = self.control(rank);
        let share = if kind == LockKind::Exclusive { EXCLUSIVE } else { 1 };
        if target.holders.fetch_sub(share, SeqCst) != share || target.waiters.load(SeqCst) == 0 {
            return;
        }
        for waiter in 0..self.ranks {
            if self
                .control(waiter)
                .waits_for
                .compare_exchange(rank as u64 + 1, 0, SeqCst, SeqCst)
                .is_ok()
            {
                self.comm.send_detached(&Buffer::EMPTY, waiter, tag::FIRST_ANSWER, Mode::Standard);
            }
        }
    }

    #[inline]
    pub fn flush(&self) {
        fence(SeqCst);
    }
}

/// The holder is in the middle of one access, though it may have lost its CPU.
#[cold]
fn wait_briefly(done: impl Fn() -> bool) {
    const SPINS: usize = 256;
    if !(0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| done()) {
        std::thread::yield_now();
    }
}
