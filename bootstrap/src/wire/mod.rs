//! What a rank and its host's agent say to each other.
//!
//! The agent listens on an abstract Unix socket, which survives wrappers that close descriptors and
//! leaves no file. Each side checks the other's user. A rank connects twice: one connection carries
//! these messages, and the other carries nothing. That one is the lifeline, whose closing makes the
//! kernel kill the rank (see [`crate::system::arm_lifeline`]).
//!
//! To extend the protocol, append variants and raise [`VERSION`]. [`Request::Join`] and
//! [`Reply::Refused`] keep their place and shape, so that any two versions can tell that they
//! differ. The launcher also serves version 3, which it translates to these messages in
//! `node/version3.rs`.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. On its own host, mpiexec acts as
//! the agent. A stall is a blocked rank's report of what it waits for.

mod dpm;
mod frame;

use std::ffi::OsStr;

use convoy_core::bootstrap::HostMap;
use convoy_core::ft::{Notice, Revocation};
use convoy_core::peer::Name;
use convoy_core::stall::Stall;
pub use dpm::*;
pub use frame::{Decoder, encode, read_exactly_one};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 6;

/// The source of these messages, some of which mpiexec and its agents pass on to each other.
pub const DEFINITIONS: &str = concat!(include_str!("mod.rs"), include_str!("dpm.rs"));

/// The variable that holds the name of the agent's socket, which is no secret.
pub const AGENT_VARIABLE: &str = "CONVOY_AGENT";
pub const RANK_VARIABLE: &str = "CONVOY_RANK";
pub const SIZE_VARIABLE: &str = "OMPI_COMM_WORLD_SIZE";
pub const ABI_VARIABLE: &str = "CONVOY_ABI";

/// Whether a variable always reaches other hosts, and spawned jobs.
pub fn is_forwarded(variable: &OsStr) -> bool {
    let prefixes = ["CONVOY_MCA_", "OMPI_MCA_", "PRTE_MCA_", ABI_VARIABLE];
    prefixes.iter().any(|start| variable.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// The most bytes in one rank's modex entry.
pub const MAX_ENTRY: usize = 64 << 10;
/// The most characters in a warning or an abort message; the rest is cut off.
pub const MAX_TEXT: usize = 64 << 10;
/// The most bytes in a frame from a rank.
pub const MAX_REQUEST: usize = 1 << 20;
/// The most bytes in any other frame.
pub const MAX_FRAME: usize = 256 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Joins the job. The agent answers with [`Reply::Welcome`] or [`Reply::Refused`].
    Join {
        version: u32,
        rank: u32,
    },
    /// Publishes the rank's modex entry, and begins its next round of the modex.
    Put(Vec<u8>),
    Warn {
        topic: String,
        message: String,
    },
    Abort {
        status: i32,
        message: String,
    },
    Finalize,
    /// The rank has been blocked in MPI for a while. The stall holds until it sends anything but
    /// [`Request::StallConfirmed`].
    Stalled(Stall),
    /// The rank is making progress again, so its last stall no longer holds.
    StallWithdrawn,
    /// Answers [`Reply::ConfirmStall`]: the rank's last stall still holds.
    StallConfirmed {
        query_id: u64,
    },
    /// A request for dynamic process management, which is sent on a separate connection. The agent
    /// answers with [`Reply::Dpm`].
    Dpm(DpmRequest),
    /// Whether the rank has no session open. While it has none, it may exit.
    Idle(bool),
    /// Answered by [`Reply::Fenced`], once every rank has put its entry of this rank's round.
    Fence,
    /// Answered by [`Reply::Entry`], once `rank` has put its entry of this rank's round.
    Get {
        rank: u32,
    },
    /// The rank of a fault-tolerant job has lost a peer. It waits for a [`Reply::Notice`] of that
    /// peer's failure, or for [`Reply::MayLeave`].
    Unreachable {
        process: Name,
        cause: String,
    },
    Revoke(Revocation),
    /// The rank of a fault-tolerant job is in `MPI_Finalize`. Answered by [`Reply::MayLeave`].
    Leave,
    /// Makes a separate connection the one on which the rank gets each [`Reply::Save`].
    Savable {
        rank: u32,
    },
    /// Answers a [`SaveOrder::Step`].
    Stepped {
        attempt: u32,
        result: Result<(), String>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum SaveOrder {
    Step {
        attempt: u32,
        step: SaveStep,
    },
    /// The checkpoint is over or given up. The process may have been restored on another host.
    Continue {
        host_name: String,
        /// Whether the host's CPUs are the agent's alone, so that the old bindings still suit.
        may_bind: bool,
    },
}

/// What a rank does before it can be saved, in order.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum SaveStep {
    /// Keeps the program out of MPI.
    Pause,
    /// Waits until the peers have what it has sent over the network.
    Drain,
    Close,
    /// Frees the sockets and adapters.
    Release,
}

/// Writes the frame of a [`Request::Abort`] up to its message, without allocating, and returns the
/// length.
pub(crate) fn abort_header(status: i32, message: &str, buffer: &mut [u8; 32]) -> usize {
    const VARIANT: u32 = 3;
    let (length, body) = buffer.split_at_mut(frame::HEADER);
    let used = postcard::to_slice(&(VARIANT, status, message.len()), body).map_or(0, |it| it.len());
    length.copy_from_slice(&((used + message.len()) as u32).to_le_bytes());
    frame::HEADER + used
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Refused(String),
    Welcome(Welcome),
    Fenced,
    Entry {
        rank: u32,
        entry: Vec<u8>,
    },
    /// The deadlock detector asks whether the rank's last stall still holds.
    ConfirmStall {
        query_id: u64,
    },
    Dpm(DpmResult),
    Notice(Notice),
    /// Every connected process is finalizing or gone.
    MayLeave,
    Save(SaveOrder),
}

/// A [`convoy_core::bootstrap::RankInfo`], on the wire.
#[derive(Clone, Serialize, Deserialize)]
pub struct Welcome {
    pub id: u64,
    pub secret: [u8; 32],
    pub hosts: HostMap,
    /// The name of the rank's own host.
    pub host_name: String,
    pub app_number: u32,
    pub universe_size: u32,
    pub oversubscribed: bool,
    pub parent_port: Option<String>,
    pub is_fault_tolerant: bool,
    pub is_savable: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abort_made_in_place_is_the_usual_frame() {
        for (status, message) in [(0, String::new()), (i32::MIN, "é".repeat(MAX_TEXT))] {
            let mut buffer = [0; 32];
            let used = abort_header(status, &message, &mut buffer);
            let frame = [&buffer[..used], message.as_bytes()].concat();
            assert!(frame == encode(&Request::Abort { status, message }));
        }
    }
}
