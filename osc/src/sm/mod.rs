//! The `sm` component: every rank maps the whole window, and a target takes no part in anything.

mod lock;
mod mutex;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use convoy_core::Result;
use convoy_core::buffer::{Buffer, copy};
use convoy_core::comm::Comm;
use convoy_core::op::Kernel;
use convoy_core::shm::Process;

use self::lock::{Lock, Place};
use self::mutex::Mutex;
use crate::access::Access;

/// What the ranks share about each of them, at the start of the mapping.
#[repr(C, align(128))]
struct Control {
    /// Held during each atomic access, whatever its length, so that all are atomic to each other.
    accumulating: Mutex,
    lock: Lock,
    place: Place,
    process: Process,
}

/// Some bytes of a target, in one piece, that may be accessed now.
pub struct Spot<'a> {
    sm: &'a Sm,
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
        self.control.accumulating.hold(self.sm, || unsafe {
            self.get(result);
            kernel(origin, self.address, self.address, self.len);
        });
    }
}

pub struct Sm {
    comm: Rc<Comm>,
    controls: *const Control,
    ranks: usize,
    /// What this process writes into a [`Mutex`] that it takes.
    mark: u32,
    /// Whether one of this process's threads is using its [`Place`].
    place_in_use: Cell<bool>,
}

impl Sm {
    /// How much of the mapping comes before the ranks' own memory.
    pub fn overhead(ranks: usize) -> usize {
        (ranks * size_of::<Control>()).next_multiple_of(rustix::param::page_size())
    }

    /// # Safety
    /// `mapping` is shared by the ranks, begins with [`Sm::overhead`] zeros, and outlives the result.
    pub unsafe fn new(comm: Rc<Comm>, mapping: *mut u8) -> Self {
        let (ranks, me, controls) = (comm.size(), comm.rank(), mapping.cast());
        let sm =
            Self { comm, controls, ranks, mark: me as u32 + 1, place_in_use: Cell::new(false) };
        sm.control(me).process.describe_self();
        sm
    }

    #[inline]
    fn control(&self, rank: usize) -> &Control {
        assert!(rank < self.ranks);
        // SAFETY: the mapping holds a control for each rank, and a control holds only atomics.
        unsafe { &*self.controls.add(rank) }
    }

    pub fn access(&self, access: &Access, rank: usize, target: &Buffer) -> Result<()> {
        if access.is_atomic() {
            let accumulating = &self.control(rank).accumulating;
            accumulating.give_way();
            accumulating.hold(self, || access.apply(target))
        } else {
            access.apply(target)
        }
    }

    /// # Safety
    /// The `len` bytes at `address` are in the part of `rank`.
    #[inline(always)]
    pub unsafe fn spot(&self, rank: usize, address: *mut u8, len: usize) -> Spot<'_> {
        Spot { sm: self, control: self.control(rank), address, len }
    }

    #[inline]
    pub fn flush(&self) {
        fence(SeqCst);
    }
}
