//! The limits on descriptors and processes.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The descriptors that each local rank costs the launcher: two output pipes, its connection, and
/// the two pipes whose closing kills its process group and its MPI process.
const DESCRIPTORS_PER_RANK: u64 = 5;

/// Raises this process's limit on descriptors to the hard limit. Returns the limit that the
/// process began with, which is restored for the ranks.
pub fn raise_descriptor_limit() -> Rlimit {
    static INHERITED: OnceLock<Rlimit> = OnceLock::new();
    let inherited = *INHERITED.get_or_init(|| getrlimit(Resource::Nofile));
    // If this is refused the job may still fit, and `describe_error` names the limit if it does
    // not.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..inherited });
    inherited
}

/// Fails if the limit on descriptors is too low for `ranks`, so that none of them is started.
pub fn check_descriptors(ranks: usize) -> io::Result<()> {
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < ranks as u64 * DESCRIPTORS_PER_RANK => {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        }
        _ => Ok(()),
    }
}

pub fn is_resource_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN | libc::ENOMEM))
}

/// Describes an error, with the limit behind it if there is one.
pub fn describe_error(error: &io::Error) -> String {
    let limit =
        |resource| getrlimit(resource).current.map_or("unlimited".into(), |n| n.to_string());
    match error.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "out of descriptors: the limit is {}, and the launcher needs {DESCRIPTORS_PER_RANK} for \
             each rank of a host; raise the hard limit (`ulimit -Hn`)",
            limit(Resource::Nofile)
        ),
        Some(libc::EAGAIN) => format!(
            "out of processes: raise `ulimit -u` (now {}) or the cgroup's pids.max",
            limit(Resource::Nproc)
        ),
        _ => error.to_string(),
    }
}
