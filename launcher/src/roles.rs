//! Chooses what a process that the launcher has started does, by the arguments that follow
//! [`AGENT_FLAG`](crate::protocol::AGENT_FLAG).

use std::ffi::OsString;

use crate::checkpoint::{handover, keeper};
use crate::node::signal_relay;
use crate::pmi::pmix;
use crate::protocol::{KEEPER_ARGUMENT, TUNNEL_ARGUMENT};
use crate::{Result, agent, tunnel};

/// Plays the role to its end, and returns the process's exit status.
pub fn run(arguments: &[OsString]) -> Result<u8> {
    let word = |index: usize| arguments.get(index).and_then(|word| word.to_str());
    let outcome = match word(0) {
        Some(TUNNEL_ARGUMENT) => tunnel::run(word(1) == Some(KEEPER_ARGUMENT)),
        Some(KEEPER_ARGUMENT) => keeper::run(),
        Some(handover::ARGUMENT) => agent::run_kept().map(|()| 0),
        Some(pmix::ARGUMENT) => pmix::run().map(|()| 0),
        Some(signal_relay::ARGUMENT) => signal_relay::run().map(|()| 0),
        _ => agent::run().map(|()| 0),
    };
    outcome.map_err(|cause| cause.to_string())
}
