//! How a rank finds its job: through Convoy's launcher, or else as a job of one.
//!
//! Nothing here starts a thread or installs a signal handler. This crate is internal: its API may
//! change in any release.

mod launched;
mod settings;
mod singleton;
mod stdio;
pub mod system;
pub mod wire;

use convoy_core::Result;
use convoy_core::rte::Rte;
pub use settings::{DESCRIPTORS, MappingSettings, RemoteSettings};
pub use stdio::say;

/// Joins the job that this process was started in.
pub fn join() -> Result<Box<dyn Rte>> {
    Ok(match std::env::var_os(wire::AGENT_VARIABLE) {
        Some(agent) => Box::new(launched::Launched::join(&agent)?),
        None => Box::new(singleton::Singleton::new()?),
    })
}

/// The exit status for an abort code. Only 8 bits survive, and a failure must not become success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

/// Ends a process that is not in a job now. If a launcher started it, that ends the others.
pub fn abort_alone(code: i32, message: &str) -> ! {
    stdio::flush();
    stdio::say(message);
    stdio::exit_at_once(code)
}
