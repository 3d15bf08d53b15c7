//! Starts Convoy's own threads, and tells them from the program's.
//!
//! The name of each begins with `convoy-`, which is how [`program_threads`] knows it.

use std::io;
use std::thread::{Builder, JoinHandle};

use convoy_core::thread::spawn_with_signals_blocked;
use convoy_core::{Error, Result, error};

/// Starts a thread that receives none of the program's signals.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    spawn_with_signals_blocked(Builder::new().name(name.into()), work).map_err(cannot_start)
}

pub(crate) fn cannot_start(cause: io::Error) -> Error {
    error!(Other, "cannot start a thread: {cause}; raise `ulimit -u`")
}

/// Counts the threads of the process, apart from Convoy's own.
pub fn program_threads() -> Option<usize> {
    let main_name = std::fs::read("/proc/self/comm").ok()?;
    let mut count = 0;
    for task in std::fs::read_dir("/proc/self/task").ok()? {
        let name = std::fs::read(task.ok()?.path().join("comm")).ok()?;
        // A program's threads inherit its name, which may begin as the names of Convoy's do.
        count += usize::from(name == main_name || !name.starts_with(b"convoy-"));
    }
    Some(count)
}
