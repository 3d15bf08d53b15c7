//! The process's MPI as C sees it: the runtime, and the object behind each handle.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use convoy_core::{Error, Result, error};
use convoy_runtime::{Process, Threads, lock};
use parking_lot::{Mutex, Once};
use rustix::thread::{Pid, gettid};

use crate::errors::Blame;
use crate::objects::{
    Attachment, Comms, Datatypes, Files, Groups, Keyvals, Messages, Ops, RequestTable, Sessions,
    Windows,
};

pub struct Mpi {
    process: Process,
    /// What `MPI_Init` was asked for and by whom, or until then the first session.
    pub threads: Cell<Threads>,
    /// The kernel's id, since Rust's costs an allocation that the main thread never frees.
    pub main_thread: Cell<Pid>,
    pub comms: Comms,
    pub datatypes: Datatypes,
    pub files: Files,
    pub groups: Groups,
    pub keyvals: Keyvals,
    pub messages: Messages,
    pub ops: Ops,
    pub requests: RequestTable,
    pub sessions: Sessions,
    pub windows: Windows,
    /// For buffered sends on communicators that have no buffer of their own.
    pub attachment: RefCell<Option<Attachment>>,
    /// The object of a request that has just failed, whose handler the error goes to.
    pub blamed: RefCell<Option<Blame>>,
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

/// Makes sure that MPI is running, for `MPI_Init` or for a session.
pub fn join(threads: Threads) -> Result<()> {
    static JOINING: Mutex<()> = Mutex::new(());
    let _joining = JOINING.lock();
    if running().is_none() {
        crate::rivals::refuse()?;
        begin(Process::start(threads)?, threads);
        mpi().start_progress_thread()?;
    } else if threads == Threads::Multiple {
        // If the lock is off, this thread is the only one that may be in MPI.
        lock::enable();
    }
    Ok(())
}

pub fn initialize(threads: Threads) -> Result<()> {
    join(threads)?;
    mpi().threads.set(threads);
    mpi().main_thread.set(gettid());
    INITIALIZED.store(true, Ordering::Release);
    Ok(())
}

pub fn finalize() -> Result<()> {
    if mpi().sessions.is_empty() {
        leave()?;
    }
    FINALIZED.store(true, Ordering::Release);
    Ok(())
}

/// Has a process that has ended all its sessions leave the job when it exits.
pub fn leave_at_exit() {
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn at_exit() {
        // A child of `fork` is no rank.
        if PROCESS.load(Ordering::Relaxed) != std::process::id()
            || is_initialized() != is_finalized()
        {
            return;
        }
        let _guard = lock::enter();
        if let Some(mpi) = running().filter(|mpi| mpi.sessions.is_empty())
            && let Err(error) = leave()
        {
            mpi.abort(1, &format!("cannot leave the job: {error}"));
        }
    }
    static REGISTERED: Once = Once::new();
    PROCESS.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: the function is this library's, which is never unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}

fn begin(process: Process, threads: Threads) {
    let mpi = Mpi {
        comms: Comms::new(&process),
        process,
        threads: Cell::new(threads),
        main_thread: Cell::new(gettid()),
        datatypes: Datatypes::new(),
        files: Files::new(),
        groups: Groups::new(),
        keyvals: Keyvals::new(),
        messages: Messages::new(),
        ops: Ops::new(),
        requests: RequestTable::new(),
        sessions: Sessions::new(),
        windows: Windows::new(),
        attachment: RefCell::default(),
        blamed: RefCell::default(),
    };
    RUNNING.store(Box::into_raw(Box::new(mpi)), Ordering::Release);
}

fn leave() -> Result<()> {
    mpi().finalize()?;
    ENDED.store(RUNNING.swap(ptr::null_mut(), Ordering::AcqRel), Ordering::Release);
    // SAFETY: the function is this library's, and the C library runs it before unloading that.
    unsafe { libc::atexit(free_ended) };
    Ok(())
}

/// So that a leak checker finds only the program's own leaks. It waits for the exit because a call
/// that needs no running MPI may be looking at the state, in another thread, as MPI ends.
extern "C" fn free_ended() {
    let ended = ENDED.swap(ptr::null_mut(), Ordering::AcqRel);
    if !ended.is_null() {
        // SAFETY: it is the box from `begin`, which no call has been able to reach since `leave`.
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
