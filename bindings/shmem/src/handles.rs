//! A table of objects that any thread can look up by handle, with no lock.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use crate::state::lock;

/// The most objects of one kind that a PE can have at once.
pub const CAPACITY: usize = 1 << 14;

/// A handle is a serial number times [`CAPACITY`], plus the index of a slot. Teams and contexts share
/// the numbers, which are never reused, so a stale handle or one of the wrong kind finds nothing.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(1);

pub struct Handles<T> {
    slots: OnceLock<Box<[Slot<T>]>>,
    /// The indices of the free slots, with the next to be used last.
    free: Mutex<Vec<usize>>,
}

struct Slot<T> {
    /// The handle of the object, or 0.
    handle: AtomicUsize,
    object: AtomicPtr<T>,
}

impl<T> Handles<T> {
    pub fn new() -> Self {
        Self { slots: OnceLock::new(), free: Mutex::default() }
    }

    /// Returns the new object's handle, or `None` if the table is full.
    pub fn insert(&self, object: T) -> Option<usize> {
        let slots = self.slots.get_or_init(|| {
            lock(&self.free).extend((0..CAPACITY).rev());
            let empty = |_| Slot { handle: AtomicUsize::new(0), object: AtomicPtr::default() };
            (0..CAPACITY).map(empty).collect()
        });
        let index = lock(&self.free).pop()?;
        let handle = NEXT_SERIAL.fetch_add(1, Relaxed) * CAPACITY + index;
        slots[index].object.store(Box::into_raw(Box::new(object)), Relaxed);
        slots[index].handle.store(handle, Release);
        Some(handle)
    }

    #[inline]
    pub fn get(&self, handle: usize) -> Option<&T> {
        let slot = &self.slots.get()?[handle % CAPACITY];
        if slot.handle.load(Acquire) != handle {
            return None;
        }
        // SAFETY: the pointer is null or from a box, which only `remove` frees.
        unsafe { slot.object.load(Relaxed).as_ref() }
    }

    /// # Safety
    /// No reference from [`Handles::get`] to this object is used afterwards.
    pub unsafe fn remove(&self, handle: usize) -> Option<Box<T>> {
        let slot = &self.slots.get().filter(|_| handle != 0)?[handle % CAPACITY];
        slot.handle.compare_exchange(handle, 0, Acquire, Relaxed).ok()?;
        let object = slot.object.swap(ptr::null_mut(), Relaxed);
        lock(&self.free).push(handle % CAPACITY);
        // SAFETY: the exchange has made this thread the only owner of the box from `insert`.
        Some(unsafe { Box::from_raw(object) })
    }
}
