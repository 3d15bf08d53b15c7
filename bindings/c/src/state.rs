//! The process's MPI as C sees it: the runtime, and the object behind each handle.

use std::cell::RefCell;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use convoy_core::{Error, error};
use convoy_runtime::{Process, Threads};
use rustix::thread::{Pid, gettid};

use crate::objects::{
    Attachment, Comm, Comms, Datatypes, Errhandlers, Groups, Keyvals, Messages, Ops, RequestTable,
};

pub struct Mpi {
    process: Process,
    pub threads: Threads,
    /// The kernel's id, since Rust's costs an allocation that the main thread never frees.
    pub main_thread: Pid,
    pub comms: Comms,
    pub datatypes: Datatypes,
    pub errhandlers: Errhandlers,
    pub groups: Groups,
    pub keyvals: Keyvals,
    pub messages: Messages,
    pub ops: Ops,
    pub requests: RequestTable,
    /// For buffered sends on communicators that have no buffer of their own.
    pub attachment: RefCell<Option<Attachment>>,
    /// The communicator of a request that has just failed, whose handler the error goes to.
    pub blamed: RefCell<Option<Comm>>,
}

impl Deref for Mpi {
    type Target = Process;

    #[inline(always)]
    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Null before `MPI_Init` and after `MPI_Finalize`. What it points to lasts until exit.
static RUNNING: AtomicPtr<Mpi> = AtomicPtr::new(ptr::null_mut());
/// The same, after `MPI_Finalize`.
static ENDED: AtomicPtr<Mpi> = AtomicPtr::new(ptr::null_mut());
static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

pub fn begin(process: Process, threads: Threads) {
    let mpi = Mpi {
        comms: Comms::new(&process),
        process,
        threads,
        main_thread: gettid(),
        datatypes: Datatypes::new(),
        errhandlers: Errhandlers::new(),
        groups: Groups::new(),
        keyvals: Keyvals::new(),
        messages: Messages::new(),
        ops: Ops::new(),
        requests: RequestTable::new(),
        attachment: RefCell::default(),
        blamed: RefCell::default(),
    };
    RUNNING.store(Box::into_raw(Box::new(mpi)), Ordering::Release);
    INITIALIZED.store(true, Ordering::Release);
}

pub fn end() {
    FINALIZED.store(true, Ordering::Release);
    ENDED.store(RUNNING.swap(ptr::null_mut(), Ordering::AcqRel), Ordering::Release);
    // SAFETY: the function is this library's, and the C library runs it before unloading that.
    unsafe { libc::atexit(free_ended) };
}

/// So that a leak checker finds only the program's own leaks. It waits for the exit because a call
/// that needs no running MPI may be looking at the state, in another thread, as MPI ends.
extern "C" fn free_ended() {
    let ended = ENDED.swap(ptr::null_mut(), Ordering::AcqRel);
    if !ended.is_null() {
        // SAFETY: it is the box from `begin`, which no call has been able to reach since `end`.
        drop(unsafe { Box::from_raw(ended) });
    }
}

pub fn is_initialized() -> bool {
    INITIALIZED.load(Ordering::Acquire)
}

pub fn is_finalized() -> bool {
    FINALIZED.load(Ordering::Acquire)
}

/// The caller holds the lock, or uses only what never changes.
#[inline(always)]
pub fn running() -> Option<&'static Mpi> {
    // SAFETY: the pointer is null or from a box that is freed only at exit.
    unsafe { RUNNING.load(Ordering::Acquire).as_ref() }
}

/// For the code of a function that needs MPI to be running, whose entry point has checked that.
#[inline(always)]
pub fn mpi() -> &'static Mpi {
    running().expect("MPI was finalized during another MPI call")
}

#[cold]
pub fn not_running() -> Error {
    if is_finalized() {
        error!(Other, "called after MPI_Finalize; MPI cannot be used again in this process")
    } else {
        error!(Other, "called before MPI_Init; call MPI_Init or MPI_Init_thread first")
    }
}
