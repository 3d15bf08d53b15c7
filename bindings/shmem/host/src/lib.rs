//! OpenSHMEM's windows and communicators. Each of Convoy's MPI libraries has this code, and exports
//! it as a [`Table`]. None of it runs in a program that does not call `shmem_init`.
//!
//! This crate is internal: its API may change in any release.

// A program may trap on any floating-point exception.
#![deny(clippy::float_arithmetic)]

mod access;
mod collective;
mod comms;
mod memory;

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::comm::{Comm, CommId};
use convoy_runtime::lock::{self, Held, Locked};
use convoy_runtime::{Owner, Process, ShareStaticData, ShmemSettings};
pub use convoy_shmem_table as table;

use self::access::Origin;
use self::comms::Comms;
use self::memory::Memory;
use self::table::{CallName, Condition, Job, Table, Text, ThreadLevel};

/// What exists between `shmem_init` and `shmem_finalize`.
struct Host {
    process: &'static Process,
    world: Rc<Comm>,
    comms: Comms,
    memory: Memory,
    origin: Origin,
}

static HOST: Locked<RefCell<Option<Rc<Host>>>> = Locked::new(RefCell::new(None));

/// Completes the functions that start and end the engine, which only an MPI library can do.
pub const fn table_with(
    open: extern "C" fn(CallName, ThreadLevel) -> Job,
    close: extern "C" fn(CallName),
    abort: extern "C" fn(i32, Text<'_>) -> !,
) -> Table {
    Table {
        version: table::VERSION,
        open,
        close,
        abort,
        warn,
        allocate: memory::allocate,
        neighbor: memory::neighbor,
        expose: memory::expose,
        access: access::access,
        quiet: access::quiet,
        poll,
        wait,
        split: comms::split,
        free: comms::free,
        collective: collective::collective,
    }
}

/// Sets OpenSHMEM up in a process that has started. The call is collective.
pub fn open(process: &'static Process, has_other_threads: bool) -> Result<Job> {
    let settings = ShmemSettings::read(convoy_runtime::registry()?);
    let (world, comms) = (process.duplicate_blocking(process.world())?, Comms::default());
    let job = Job {
        my_pe: world.rank(),
        n_pes: world.size(),
        world: comms.insert(world.clone()),
        symmetric_size: settings.symmetric_size,
        may_share_static_data: match settings.share_static_data {
            ShareStaticData::Never => false,
            ShareStaticData::Always => true,
            ShareStaticData::Auto => !has_other_threads,
        },
        is_oversubscribed: process.is_oversubscribed(),
    };
    let host = Host { process, world, comms, memory: Memory::default(), origin: Origin::default() };
    HOST.get(process.held()).replace(Some(Rc::new(host)));
    Ok(job)
}

/// Does the collective part of `shmem_finalize`.
pub fn free_windows(call: CallName) {
    enter(call, |host| host.process.block_on(host.memory.free()));
}

/// Does the local part of `shmem_finalize`.
pub fn close(held: Held<'_>) {
    HOST.get(held).take();
}

pub fn is_open(held: Held<'_>) -> bool {
    HOST.get(held).borrow().is_some()
}

/// Describes one of OpenSHMEM's communicators, for the report of a deadlock.
pub fn owner_of(held: Held<'_>, id: CommId) -> Option<Owner> {
    let host = HOST.get(held).borrow().clone()?;
    let window = host.memory.has_window_on(id).then(|| Owner::Object("symmetric memory".into()));
    window.or_else(|| host.comms.contains(id).then(|| Owner::Communicator("a team".into())))
}

/// Runs a function of the table under the lock, and ends the job if it fails.
#[inline]
fn enter<T>(call: CallName, body: impl FnOnce(&Host) -> Result<T>) -> T {
    let guard = lock::enter();
    guard.held().set_current_call(call);
    let Some(host) = HOST.get(guard.held()).borrow().clone() else {
        convoy_runtime::abort_outside_job(1, "another thread has called shmem_finalize too early")
    };
    body(&host).unwrap_or_else(|error| host.process.abort(1, format_args!("{call}: {error}")))
}

extern "C" fn warn(topic: Text<'_>, message: Text<'_>) {
    enter(&"a warning", |host| {
        host.process.engine().bootstrap().warn(topic.as_str(), message.as_str());
        Ok(())
    });
}

extern "C" fn poll(call: CallName) {
    enter(call, |host| Ok(host.process.progress_then_test(|| true)));
}

unsafe extern "C" fn wait(call: CallName, condition: Condition, argument: *mut c_void) {
    enter(call, |host| {
        // SAFETY: the caller has passed the argument that the condition takes.
        host.process.wait_for_store(&mut || unsafe { condition(argument) });
        Ok(())
    });
}
