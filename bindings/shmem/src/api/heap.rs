//! The symmetric heap (OpenSHMEM 1.5, "Memory Management Routines").

use std::ptr;

use super::prelude::*;
use crate::collective;
use crate::memory::HEAP_ALIGNMENT;
use crate::state::lock;

const NULL: Symmetric<c_void> = Symmetric(ptr::null_mut());

/// A block as long as a cache line begins on one, which makes copies faster.
fn natural_alignment(size: usize) -> usize {
    if size >= 64 { 64 } else { 16 }
}

fn address_of(call: Call, offset: usize) -> *mut u8 {
    call.state().memory.heap.base.wrapping_add(offset)
}

/// Returns the offset and the length of a block.
fn find_block(call: Call, block: Symmetric<c_void>) -> (usize, usize) {
    let state = call.state();
    let offset = state.memory.heap.offset_of(block.address(), 1);
    offset.and_then(|it| Some((it, lock(&state.heap).block_len(it)?))).unwrap_or_else(|| {
        let address = block.address();
        call.fail(format_args!("{address:#x} is not from shmem_malloc, or has been freed already"))
    })
}

/// Does what `shmem_barrier_all` does, and in the same messages compares the PEs' blocks.
fn barrier_comparing(call: Call, offset: Option<usize>) {
    let (state, offset) = (call.state(), offset.unwrap_or(usize::MAX));
    call.quiet();
    // The maximum of the complements is the complement of the minimum.
    let [highest, complement] = collective::max(call, state.host, state.world, [offset, !offset]);
    require!(
        call,
        highest == !complement,
        "the block is not at the same place on all PEs; every PE must make the same calls on the \
         symmetric heap, with the same arguments"
    );
}

/// Ends an allocation of `size` bytes.
fn publish(call: Call, offset: Option<usize>, size: usize) -> Symmetric<c_void> {
    barrier_comparing(call, offset);
    let Some(offset) = offset else {
        let state = call.state();
        let (total, gap) = (state.memory.heap.len, lock(&state.heap).largest_gap());
        call.warn(
            "shmem_heap_full",
            format_args!(
                "returns NULL for {size} bytes, since the largest free block of the symmetric heap \
                 has {gap} of its {total}; raise SHMEM_SYMMETRIC_SIZE"
            ),
        );
        return NULL;
    };
    Symmetric(address_of(call, offset).cast())
}

#[shmem("shmem_malloc", "shmalloc")]
fn malloc(call: Call, size: usize) -> Symmetric<c_void> {
    align(call, 1, size)
}

/// All of the heap is alike, so the hints change nothing.
#[shmem("shmem_malloc_with_hints", open_mpi = "shmemx_malloc_with_hint")]
fn malloc_with_hints(call: Call, size: usize, _hints: c_long) -> Symmetric<c_void> {
    malloc(call, size)
}

#[shmem("shmem_align", "shmemalign")]
fn align(call: Call, alignment: usize, size: usize) -> Symmetric<c_void> {
    let heap = &call.state().heap;
    if size == 0 {
        return NULL;
    } else if !alignment.is_power_of_two() || alignment > HEAP_ALIGNMENT {
        let remedy = format_args!("pass a power of two up to {HEAP_ALIGNMENT}");
        call.warn("shmem_align", format_args!("returns NULL for alignment {alignment}; {remedy}"));
        call.barrier_all();
        return NULL;
    }
    let offset = lock(heap).allocate(size, alignment.max(natural_alignment(size)));
    publish(call, offset, size)
}

#[shmem("shmem_calloc")]
fn calloc(call: Call, count: usize, size: usize) -> Symmetric<c_void> {
    let (heap, size) = (&call.state().heap, count.saturating_mul(size));
    if size == 0 {
        return NULL;
    }
    let offset = lock(heap).allocate(size, natural_alignment(size));
    if let Some(offset) = offset {
        // SAFETY: the block has this size, and no PE uses it before the barrier.
        unsafe { address_of(call, offset).write_bytes(0, size) };
    }
    publish(call, offset, size)
}

#[shmem("shmem_realloc", "shrealloc")]
fn realloc(call: Call, ptr: Symmetric<c_void>, size: usize) -> Symmetric<c_void> {
    if ptr.0.is_null() {
        return malloc(call, size);
    } else if size == 0 {
        free(call, ptr);
        return NULL;
    }
    let (old, old_len) = find_block(call, ptr);
    barrier_comparing(call, Some(old));
    let new = lock(&call.state().heap).reallocate(old, size, natural_alignment(size));
    if let Some(new) = new.filter(|&new| new != old) {
        // SAFETY: both blocks have this many bytes, and no PE uses them between the barriers.
        unsafe { ptr::copy(address_of(call, old), address_of(call, new), old_len.min(size)) };
    }
    publish(call, new, size)
}

#[shmem("shmem_free", "shfree")]
fn free(call: Call, ptr: Symmetric<c_void>) {
    if !ptr.0.is_null() {
        let (offset, _) = find_block(call, ptr);
        barrier_comparing(call, Some(offset));
        lock(&call.state().heap).free(offset);
    }
}
