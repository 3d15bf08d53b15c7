//! How a rank finds its job: through Convoy's launcher, through another, or else as a job of one.
//! The crate also holds what ranks and Convoy's launcher share: their protocol, the launcher's
//! parameters, published names and reports of deadlocks.
//!
//! Only libpmix starts a thread, and nothing installs a signal handler. This crate is internal:
//! its API may change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod ancestry;
mod dpm_client;
mod foreign;
mod launched;
mod names;
pub mod pmix_abi;
pub mod report;
mod settings;
mod singleton;
mod stdio;
pub mod system;
pub mod wire;

pub use ancestry::agent_socket_name;
use convoy_core::bootstrap::{Bootstrap, Job};
use convoy_core::peer::ModexEntry;
use convoy_core::{Result, ensure, error};
pub use dpm_client::{DpmClient, start_failure_reason, start_launcher};
pub use launched::SaveChannel;
pub use names::Names;
pub use settings::{
    CheckpointSettings, DEFAULT_REMOTE_SHELL, DESCRIPTORS, FtSettings, LocalSettings,
    MappingSettings, RemoteSettings, RendezvousSettings, SlurmSettings,
};
pub use stdio::say;

/// Makes a process a job of one, whatever another launcher has put in its environment.
const SINGLETON_VARIABLE: &str = "CONVOY_SINGLETON";

/// Joins the job that this process was started in.
pub fn join() -> Result<Box<dyn Bootstrap>> {
    Ok(match std::env::var_os(wire::AGENT_VARIABLE) {
        Some(agent) => Box::new(launched::Launched::join(&agent)?),
        None => match foreign::Foreign::join()? {
            Some(foreign) => Box::new(foreign),
            None => Box::new(singleton::Singleton::new()?),
        },
    })
}

/// Returns the size of the job from the environment, so it works before joining the job and after
/// leaving it.
pub fn job_size_from_environment() -> Option<u32> {
    match std::env::var_os(wire::AGENT_VARIABLE) {
        Some(_) => std::env::var(wire::SIZE_VARIABLE).ok()?.parse().ok(),
        None => foreign::job_size_from_environment(),
    }
}

/// Makes a modex entry with what [`convoy_core::peer::ProcTable`] needs to know of every rank.
pub fn new_modex_entry(job: &Job) -> Result<ModexEntry> {
    let mut entry = ModexEntry::default();
    entry.insert(ModexEntry::HOST, job.local_host_name.as_bytes())?;
    if job.secret.is_none() {
        let half = system::random::<32>()
            .map_err(|cause| error!(Other, "cannot draw a secret: {cause}"))?;
        entry.insert(ModexEntry::SECRET, &half)?;
    }
    Ok(entry)
}

fn check_entry_size(entry: &[u8]) -> Result<()> {
    let (size, most) = (entry.len(), wire::MAX_ENTRY);
    ensure!(size <= most, Other, "this rank's addresses take {size} bytes; the limit is {most}");
    Ok(())
}

/// Returns the exit status for an abort code. Only 8 bits survive, and a failure must not become
/// success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

/// Ends a process that has not joined a job, or has left it. If a launcher started the process, the
/// launcher then ends the others.
pub fn abort_outside_job(code: i32, message: &str) -> ! {
    stdio::flush();
    stdio::say(message);
    stdio::exit_at_once(code)
}
