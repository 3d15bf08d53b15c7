//! The process's MPI as C sees it: the runtime, and the object behind each handle.

use std::cell::RefCell;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::thread::ThreadId;

use convoy_core::{Error, error};
use convoy_runtime::{Process, Threads};

use crate::objects::{
    Attachment, Comm, Comms, Datatypes, Errhandlers, Groups, Keyvals, Messages, Ops, RequestTable,
};

pub struct Mpi {
    process: Process,
    pub threads: Threads,
    pub main_thread: ThreadId,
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

/// Null before `MPI_Init` and after `MPI_Finalize`. What it points to is never freed.
static RUNNING: AtomicPtr<Mpi> = AtomicPtr::new(ptr::null_mut());
static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

pub fn begin(process: Process, threads: Threads) {
    let mpi = Mpi {
        comms: Comms::new(&process),
        process,
        threads,
        main_thread: std::thread::current().id(),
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
    RUNNING.store(ptr::null_mut(), Ordering::Release);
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
    // SAFETY: the pointer is null or from a box that is never freed.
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
