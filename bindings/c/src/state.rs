//! The state of the process's MPI: the runtime, and the object behind each handle.
//!
//! One global lock protects the state. The lock is disabled until a second thread may call MPI.
//! Code that holds it reaches the state through an [`Mpi`] token. The free functions that take no
//! token reach only [`Shared`], which is `Sync`.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use convoy_core::bootstrap::Startup;
use convoy_core::comm::CommId;
use convoy_core::{Error, Result, error};
use convoy_runtime::lock::{self, Held, Locked};
use convoy_runtime::{OnFailure, Owner, Process, ProcessHandle, ThreadLevel};
use parking_lot::{Mutex, Once};
use rustix::thread::{Pid, gettid};

use crate::objects::{
    AttachedBuffer, Comms, Datatypes, Files, Groups, Keyvals, Messages, Ops, RankAndSize,
    RequestTable, Sessions, Windows,
};

/// The proof that this thread holds the lock and that MPI has started. It has no size, and
/// dereferences to the [`State`].
///
/// `#[mpi]` passes it to each function that has a parameter `mpi`. Objects and closures that are
/// stored in the state keep the token that they were made with.
#[derive(Clone, Copy)]
pub struct Mpi(Held<'static>);

const _: () = assert!(size_of::<Mpi>() == 0);

impl Mpi {
    #[inline(always)]
    pub fn if_running(held: Held<'static>) -> Option<Self> {
        is_running().then_some(Self(held))
    }

    #[inline(always)]
    pub fn held(self) -> Held<'static> {
        self.0
    }

    #[inline(always)]
    pub fn state(self) -> &'static State {
        // SAFETY: `create_state` sets the pointer before any token is used, and the state is freed
        // only at exit, after MPI has ended.
        unsafe { &*STATE.get(self.0).get() }
    }
}

impl Deref for Mpi {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        self.state()
    }
}

/// The state that the lock protects.
pub struct State {
    process: Process,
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
    /// The buffer for buffered sends whose communicator and session have none of their own.
    pub attached_buffer: RefCell<Option<AttachedBuffer>>,
}

impl Deref for State {
    type Target = Process;

    #[inline(always)]
    fn deref(&self) -> &Process {
        &self.process
    }
}

/// The part of the state that any thread may use without the lock.
struct Shared {
    process: ProcessHandle<'static>,
    world: RankAndSize,
    /// The thread level and the calling thread of `MPI_Init`. Before `MPI_Init`, they are those of
    /// the first session.
    threading: Mutex<Threading>,
    /// The state that `process` borrows from, which is freed together with this.
    state: Locked<*mut State>,
}

#[derive(Clone, Copy)]
pub struct Threading {
    pub level: ThreadLevel,
    /// This is the kernel's thread id. Rust's `ThreadId` would cost an allocation that the main
    /// thread never frees.
    pub main_thread: Pid,
}

/// The state, which stays here after `MPI_Finalize` for the calls that are still in progress.
static STATE: Locked<Cell<*const State>> = Locked::new(Cell::new(ptr::null()));
/// This is null before `MPI_Init` and after `MPI_Finalize`. What it points to lasts until exit.
static RUNNING: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());
/// `MPI_Finalize` moves the pointer here, until it is freed at exit.
static ENDED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());
static INITIALIZED: AtomicBool = AtomicBool::new(false);
static FINALIZED: AtomicBool = AtomicBool::new(false);

/// Keeps threads from starting and ending MPI at the same time. It is taken before the lock.
static START_END_LOCK: Mutex<()> = Mutex::new(());

#[inline(always)]
fn shared() -> Option<&'static Shared> {
    const { assert_sync::<Shared>() };
    // SAFETY: the pointer is null or from a box that is freed only at exit.
    unsafe { RUNNING.load(Ordering::Acquire).as_ref() }
}

const fn assert_sync<T: Sync>() {}

/// Enables the lock, even if other threads are inside MPI. The caller must not hold a
/// `lock::Guard`.
pub fn enable_lock() {
    match shared() {
        Some(shared) => shared.process.enable_lock(),
        None => lock::enable(|| ()),
    }
}

/// Enables the lock, unless this is the main thread and the thread level forbids other threads to
/// call MPI.
fn enable_lock_unless_only_caller() {
    let is_only_caller = |Threading { level, main_thread }| {
        level <= ThreadLevel::Funneled && main_thread == gettid()
    };
    if !lock::is_enabled()
        && shared().is_some_and(|shared| !is_only_caller(*shared.threading.lock()))
    {
        enable_lock();
    }
}

/// Takes the lock for a function that any thread may call at any level of thread support.
pub fn enter_from_any_thread() -> lock::Guard {
    enable_lock_unless_only_caller();
    lock::enter()
}

/// Runs `action` under the lock, for a function that any thread may call at any level of thread
/// support.
pub fn with_lock_from_any_thread<T: Send>(action: impl FnOnce(Held<'static>) -> T + Send) -> T {
    enable_lock_unless_only_caller();
    lock::with(action)
}

/// Runs `action` under the lock if MPI is running, for a caller that does not hold the lock.
pub fn with_mpi<T: Send>(action: impl FnOnce(Mpi) -> T + Send) -> Option<T> {
    lock::with(|held| Mpi::if_running(held).map(action))
}

/// Starts MPI unless it is running, and then runs `open` under the lock.
fn start_and_open<T: Send>(
    call: &'static &'static str,
    startup: Startup,
    level: ThreadLevel,
    on_failure: OnFailure,
    open: impl FnOnce(Mpi) -> Result<T> + Send,
) -> Result<T> {
    let _starting = START_END_LOCK.lock();
    if !is_running() {
        crate::other_mpi::ensure_not_loaded()?;
    }
    lock::with(|held| {
        if let Some(mpi) = Mpi::if_running(held) {
            if !is_in_use(mpi) {
                mpi.resume();
            }
            return open(mpi);
        }
        held.set_current_call(call);
        let mpi = create_state(Process::start_as(held, startup, on_failure)?, level);
        mpi.state().start_threads()?;
        open(mpi)
    })
}

/// Whether the program is between `MPI_Init` and `MPI_Finalize`, or has a session open.
fn is_in_use(mpi: Mpi) -> bool {
    is_initialized() && !is_finalized() || has_session(mpi)
}

/// OpenSHMEM counts as a session, so it may start and end before or after MPI does.
fn has_session(mpi: Mpi) -> bool {
    !mpi.sessions.is_empty() || convoy_shmem_host::is_open(mpi.held())
}

pub fn initialize(level: ThreadLevel, on_failure: OnFailure) -> Result<()> {
    if level == ThreadLevel::Multiple {
        enable_lock();
    }
    start_and_open(&"MPI_Init", Startup::Collective, level, on_failure, |mpi| {
        mpi.complete_world_startup()?;
        *shared().ok_or_else(not_running)?.threading.lock() =
            Threading { level, main_thread: gettid() };
        INITIALIZED.store(true, Ordering::Release);
        Ok(())
    })
}

pub fn finalize(mpi: Mpi) -> Result<()> {
    let _starting = mpi.held().unlocked(|| START_END_LOCK.lock());
    if !has_session(mpi) {
        mpi.finalize()?;
        mark_ended();
    } else {
        mpi.finalize_world()?;
    }
    FINALIZED.store(true, Ordering::Release);
    Ok(())
}

/// Starts MPI if necessary, and calls `open` to create a session. Threads may use different
/// sessions at once, so the lock must be enabled.
///
/// This waits for no other process, since `MPI_Session_init` is local (MPI 5.0, "Session Creation
/// and Destruction Methods").
pub fn open_session<T: Send>(
    level: ThreadLevel,
    on_failure: OnFailure,
    open: impl FnOnce(Mpi) -> Result<T> + Send,
) -> Result<T> {
    start_and_open(&"MPI_Session_init", Startup::Local, level, on_failure, |mpi| {
        leave_at_exit();
        open(mpi)
    })
}

/// Works as [`open_session`] does for OpenSHMEM, which all processes start together.
pub fn open_for_shmem<T: Send>(
    call: &'static &'static str,
    level: ThreadLevel,
    open: impl FnOnce(Mpi) -> Result<T> + Send,
) -> Result<T> {
    if level == ThreadLevel::Multiple {
        enable_lock();
    }
    start_and_open(call, Startup::Collective, level, OnFailure::EndJob, |mpi| {
        mpi.held().set_current_call(call);
        leave_at_exit();
        mpi.complete_world_startup()?;
        open(mpi)
    })
}

/// Calls `close` to remove a session. The process stays in its job even after the last session,
/// since the program may open another.
pub fn close_session(mpi: Mpi, close: impl FnOnce()) {
    let _starting = mpi.held().unlocked(|| START_END_LOCK.lock());
    close();
    if !is_in_use(mpi) {
        mpi.suspend();
    }
}

/// Registers an exit handler, in which a process with no session open leaves its job in good order.
fn leave_at_exit() {
    static PID: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        // A child of `fork` is not a process of the job. The launcher handles a process that exits
        // with an error before `MPI_Finalize`.
        if PID.load(Ordering::Relaxed) != std::process::id() || status != 0 && !is_finalized() {
            return;
        }
        with_mpi(|mpi| {
            if is_in_use(mpi) {
                return;
            }
            mpi.held().set_current_call(&"exit, with no session open");
            if !is_finalized()
                && mpi.has_final_report()
                && let Err(error) = mpi.finalize_world()
            {
                mpi.abort(1, format_args!("cannot leave the job: {error}"));
            }
            mpi.leave();
            mark_ended();
        });
    }
    static REGISTERED: Once = Once::new();
    PID.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: the function is this library's, which is never unloaded.
    REGISTERED.call_once(|| _ = unsafe { on_exit(at_exit, ptr::null_mut()) });
}

/// Returns the communicator, window or file that uses the communicator id `id`, for diagnostics.
fn owner_of(held: Held<'static>, id: CommId) -> Option<Owner> {
    let mpi = Mpi::if_running(held)?;
    let object = || mpi.windows.describe(id).or_else(|| mpi.files.describe(id)).map(Owner::Object);
    let of_shmem = || convoy_shmem_host::owner_of(held, id);
    mpi.comms.name_of(id).map(Owner::Communicator).or_else(object).or_else(of_shmem)
}

fn create_state(process: Process, level: ThreadLevel) -> Mpi {
    // The tables only store this token. Nothing dereferences it before `STATE` is set.
    let mpi = Mpi(process.held());
    process.set_owner_lookup(owner_of);
    process.set_partitioned_lister(|held| {
        Mpi::if_running(held).map_or(Vec::new(), |mpi| mpi.requests.pending_partitioned())
    });
    let state = Box::into_raw(Box::new(State {
        comms: Comms::new(mpi, &process),
        process,
        datatypes: Datatypes::new(mpi),
        files: Files::new(),
        groups: Groups::new(),
        keyvals: Keyvals::new(mpi),
        messages: Messages::new(),
        ops: Ops::new(),
        requests: RequestTable::new(mpi),
        sessions: Sessions::new(),
        windows: Windows::new(),
        attached_buffer: RefCell::default(),
    }));
    STATE.get(mpi.held()).set(state);
    let shared = Shared {
        process: mpi.state().handle(),
        world: RankAndSize::of(mpi.world()),
        threading: Mutex::new(Threading { level, main_thread: gettid() }),
        state: Locked::new(state),
    };
    RUNNING.store(Box::into_raw(Box::new(shared)), Ordering::Release);
    mpi
}

fn mark_ended() {
    ENDED.store(RUNNING.swap(ptr::null_mut(), Ordering::AcqRel), Ordering::Release);
    // SAFETY: the function is this library's, and the C library runs it before unloading that.
    unsafe { libc::atexit(free_ended) };
}

/// Frees the state, so that a leak checker finds only the program's own leaks. It runs only at
/// exit, because another thread may be using [`Shared`] as MPI ends.
extern "C" fn free_ended() {
    let ended = ENDED.swap(ptr::null_mut(), Ordering::AcqRel);
    if !ended.is_null() {
        let guard = lock::enter();
        // SAFETY: these are the boxes from `create_state`. No new call has been able to reach them
        // since `mark_ended`.
        unsafe {
            let state = *Box::from_raw(ended).state.get(guard.held());
            drop(Box::from_raw(state));
        }
    }
}

pub fn is_initialized() -> bool {
    INITIALIZED.load(Ordering::Acquire)
}

pub fn is_finalized() -> bool {
    FINALIZED.load(Ordering::Acquire)
}

#[inline(always)]
pub fn is_running() -> bool {
    shared().is_some()
}

#[inline(always)]
pub fn world_rank_and_size() -> Option<RankAndSize> {
    shared().map(|shared| shared.world)
}

pub fn threading() -> Result<Threading> {
    shared().map(|shared| *shared.threading.lock()).ok_or_else(not_running)
}

#[cold]
pub fn not_running() -> Error {
    if is_finalized() {
        error!(Other, "called after MPI_Finalize; MPI cannot be used again in this process")
    } else {
        error!(Other, "called before MPI_Init; call MPI_Init or MPI_Init_thread first")
    }
}

/// Ends the job. It takes no lock, so any thread and any signal handler may call it.
pub fn abort(code: c_int, cause: impl Display) -> ! {
    match shared() {
        Some(shared) => shared.process.abort(code, cause),
        None => convoy_runtime::abort_outside_job(code, cause),
    }
}

/// Works as [`abort`] does, but in a fault-tolerant job it ends only this process.
pub fn abort_alone(code: c_int, cause: impl Display) -> ! {
    match shared() {
        Some(shared) => shared.process.abort_alone(code, cause),
        None => convoy_runtime::abort_outside_job(code, cause),
    }
}
