//! Notes each thread's largest allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

pub fn largest_during<T>(action: impl FnOnce() -> T) -> (T, usize) {
    LARGEST.set(0);
    (action(), LARGEST.get())
}

#[global_allocator]
static ALLOCATOR: Noting = Noting;

struct Noting;

// SAFETY: every call goes to `System` unchanged. The trait's other methods are made of these two.
unsafe impl GlobalAlloc for Noting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(address, layout) }
    }
}
