//! The launcher, which plans a job, starts it and watches it.
//!
//! mpiexec starts an agent (a daemon like Open MPI's `prted`) on each other host, learns what
//! hardware every host has, places the ranks, and then has each host start its own. On its own
//! host, mpiexec does the agent's work.
//!
//! Each module imports only those that come before it in this list:
//!
//! - [`protocol`] has the messages between mpiexec and its agents.
//! - `signals` catches signals, and sets up those of child processes.
//! - [`abi`] puts Convoy's library in the place of the one that a program was built for.
//! - [`plan`] maps, binds and ranks processes.
//! - [`gpus`] shares a host's GPUs out among its ranks.
//! - `stack` reads the stacks of processes.
//! - `pmi` serves programs that run on another MPI library.
//! - `node` runs one host's ranks, and the remote shells that reach further hosts.
//! - [`checkpoint`] saves and restores one host's processes.
//! - `agent` is the event loop of a remote host, like Open MPI's `prted`.
//! - `tunnel` encrypts an agent's link.
//! - [`roles`] chooses which of these a process that the launcher has started runs.
//! - [`query`] has the sockets behind `convoy ps`, `convoy why` and `convoy checkpoint`.
//! - `rendezvous` forms a job from an mpiexec on each host.
//! - [`job`] turns options, variables and parameters into the description of a job.
//! - [`head`] is the event loop of mpiexec, like Open MPI's head node process.

pub mod abi;
mod agent;
pub mod checkpoint;
pub mod gpus;
pub mod head;
pub mod job;
mod node;
pub mod plan;
mod pmi;
pub mod protocol;
pub mod query;
mod rendezvous;
pub mod roles;
pub mod shell;
mod signals;
mod stack;
mod text;
mod tunnel;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// An error is a sentence for the user.
pub type Result<T, E = String> = std::result::Result<T, E>;

/// Returns the path of the running program.
pub fn own_path() -> Result<PathBuf> {
    std::env::current_exe().map_err(|cause| format!("cannot find this program's own path: {cause}"))
}

/// Returns the install tree that holds `binary` in its `bin/`.
pub fn install_prefix(binary: &Path) -> &Path {
    binary.ancestors().nth(2).unwrap_or(Path::new("/"))
}

/// Returns the working directory, by the name in `$PWD` if that is valid. A path through a symbolic
/// link is more likely to exist on other hosts than the link's target is.
fn own_directory() -> Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match std::env::var_os("PWD").map(PathBuf::from) {
        Some(named)
            if named.is_absolute()
                && identity(&named).is_some_and(|id| Some(id) == identity(".".as_ref())) =>
        {
            Ok(named)
        }
        _ => std::env::current_dir()
            .map_err(|cause| format!("cannot find the working directory: {cause}")),
    }
}
