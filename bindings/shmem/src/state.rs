//! The library's state, from `shmem_init` to `shmem_finalize`.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

use convoy_shmem_table::{Comm, Table, ThreadLevel};

use crate::active_set::ActiveSets;
use crate::call::Call;
use crate::context::ContextState;
use crate::handles::Handles;
use crate::heap::Heap;
use crate::memory::Memory;
use crate::team::Teams;
use crate::{environment, host};

/// A wait that only a store from this host can end looks so many times before it involves the
/// engine. That outlasts the trip of a cache line to another core and back.
const SPINS_BEFORE_POLLING: u32 = 256;

pub struct State {
    pub memory: Memory,
    pub host: &'static Table,
    pub my_pe: usize,
    pub n_pes: usize,
    pub world: Comm,
    pub thread_level: ThreadLevel,
    pub spins_before_polling: u32,
    pub heap: Mutex<Heap>,
    pub teams: Teams,
    pub contexts: Handles<ContextState>,
    pub active_sets: ActiveSets,
}

/// The state, which is never freed, since another thread may be reading it as the program ends.
static RUNNING: AtomicPtr<State> = AtomicPtr::new(ptr::null_mut());
static ENDED: AtomicPtr<State> = AtomicPtr::new(ptr::null_mut());
/// The process that has called `shmem_init`. A child of `fork` is not a PE.
static PID: AtomicU32 = AtomicU32::new(0);
static START_END_LOCK: Mutex<()> = Mutex::new(());

/// Takes a lock. A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
pub fn running() -> Option<&'static State> {
    // SAFETY: the pointer is null or from a leaked box, and what threads change in it has a lock.
    unsafe { RUNNING.load(Acquire).as_ref() }
}

pub fn has_ended() -> bool {
    !ENDED.load(Acquire).is_null()
}

/// Starts the library, unless it is running. The call is collective.
pub fn start(call: Call, thread_level: ThreadLevel) {
    let _starting = lock(&START_END_LOCK);
    if has_ended() {
        call.fail_not_running();
    } else if running().is_some() {
        return;
    }
    let host = host::table().unwrap_or_else(|cause| call.fail(cause));
    let job = (host.open)(call.0, thread_level);
    let (memory, neighbors) = Memory::new(call, host, &job);
    let may_spin = !job.is_oversubscribed && neighbors.pes.len() == job.n_pes;
    let state = State {
        host,
        my_pe: job.my_pe,
        n_pes: job.n_pes,
        world: job.world,
        thread_level,
        spins_before_polling: if may_spin { SPINS_BEFORE_POLLING } else { 0 },
        heap: Mutex::new(Heap::new(memory.heap.len)),
        teams: Teams::new(&job, neighbors),
        contexts: Handles::new(),
        active_sets: ActiveSets::default(),
        memory,
    };
    environment::print_requested(&state);
    RUNNING.store(Box::into_raw(Box::new(state)), Release);
    end_at_exit();
    call.barrier_all();
}

/// Ends the library, unless it has ended. The call is collective.
pub fn end(call: Call) {
    let _ending = lock(&START_END_LOCK);
    if has_ended() {
        return;
    }
    let state = call.state();
    call.barrier_all();
    // The static data keeps the host's shared memory alive, so the heap's pages are given back here.
    // SAFETY: no PE uses the heap any more.
    unsafe {
        libc::madvise(state.memory.heap.base.cast(), state.memory.heap.len, libc::MADV_REMOVE)
    };
    ENDED.store(RUNNING.swap(ptr::null_mut(), Release), Release);
    (state.host.close)(call.0);
}

/// Programs that were written for `start_pes` never call `shmem_finalize`.
fn end_at_exit() {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        // A PE that fails does not wait for the others, and the launcher ends them.
        if status == 0 && PID.load(Relaxed) == std::process::id() {
            end(Call(&"exit, which calls shmem_finalize"));
        }
    }
    PID.store(std::process::id(), Relaxed);
    // SAFETY: the function is this library's, which is never unloaded.
    unsafe { on_exit(at_exit, ptr::null_mut()) };
}
