//! The namespaces in which processes are restored: there their ids are free, their clocks go on from
//! where they stopped, and Convoy's files can be those that they were saved with.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::cannot;
use crate::Result;

/// The seconds on the clocks that count from a host's boot.
#[derive(Serialize, Deserialize)]
pub struct Clocks {
    monotonic: i64,
    boottime: i64,
}

impl Clocks {
    pub fn now() -> Self {
        let [monotonic, boottime] =
            [ClockId::Monotonic, ClockId::Boottime].map(|clock| clock_gettime(clock).tv_sec);
        Self { monotonic, boottime }
    }
}

const NAMESPACES: UnshareFlags =
    UnshareFlags::NEWPID.union(UnshareFlags::NEWNS).union(UnshareFlags::NEWTIME);

/// Fails if this process may not make the namespaces.
pub fn check() -> Result<()> {
    // SAFETY: no descriptor table is unshared. The thread ends at once, and has no children.
    let attempt = std::thread::spawn(|| unsafe { unshare_unsafe(NAMESPACES) });
    attempt.join().expect("it does not panic").map_err(|cause| cannot_make(cause.into()))
}

fn cannot_make(cause: io::Error) -> String {
    format!(
        "cannot make PID, mount and time namespaces: {cause}; they need CAP_SYS_ADMIN and Linux 5.6"
    )
}

/// Forks, and returns the child's id in the parent. The child gets `None`, and is the first process
/// of new namespaces, whose clocks read a little more than `saved`.
///
/// # Safety
/// The process has one thread.
pub unsafe fn fork_into_new(saved: &Clocks) -> Result<Option<i32>> {
    let fork = || {
        // SAFETY: no descriptor table is unshared.
        unsafe { unshare_unsafe(NAMESPACES) }?;
        // A clock must never go back, and both readings are rounded down.
        let now = Clocks::now();
        let offsets = [saved.monotonic - now.monotonic + 1, saved.boottime - now.boottime + 1];
        let offsets = format!("monotonic {} 0\nboottime {} 0\n", offsets[0], offsets[1]);
        fs::write("/proc/self/timens_offsets", offsets)?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        // SAFETY: the caller promises that no other thread holds a lock.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                mount("proc", "/proc", "proc", MountFlags::empty(), None)?;
                Ok(None)
            }
            child => Ok(Some(child)),
        }
    };
    fork().map_err(cannot_make)
}

/// Makes `path` show another file, in this mount namespace only.
pub fn cover(path: &Path, copy: &Path) -> Result<()> {
    mount_bind(copy, path).map_err(|cause| cannot("mount its saved copy over", path)(cause.into()))
}

pub fn continue_ids_after(highest: u32) {
    // If this fails the ids stay small, and are seldom those of a saved process.
    let _ = fs::write("/proc/sys/kernel/ns_last_pid", highest.to_string());
}
