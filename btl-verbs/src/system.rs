//! The plugin's calls to the operating system.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

pub const MEMLOCK_REMEDY: &str = "raise `ulimit -l` to unlimited on every host (memlock in \
    /etc/security/limits.conf, or LimitMEMLOCK for the batch system's daemon)";

/// Raises the soft limit on locked memory to the hard limit, and returns it. Returns `None` if no
/// limit applies to this process.
pub fn lockable_bytes() -> Option<usize> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    let exempt = capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt).map(|bytes| bytes as usize)
}

pub fn page_size() -> usize {
    // SAFETY: the call has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whether the processor is one of AMD's.
pub fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}
