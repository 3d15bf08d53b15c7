//! Serves the ranks of a program that runs on another MPI library, such as a container's own.
//!
//! MPICH and Intel MPI speak PMI-1 or PMI-2 on a socket that they inherit. Open MPI speaks PMIx,
//! which a helper process serves. Either way, a fence (a barrier, in PMI-1) ends a round of the
//! modex, after which every host gets every entry.

mod command;
pub mod pmix;
mod server;

pub use command::Reader;
pub use server::{PmiJob, Server};

/// The variable that names a rank's socket.
pub const SOCKET_VARIABLE: &str = "PMI_FD";

/// What a rank has done, in any of the protocols.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Event {
    /// The text names the protocol.
    Joined(String),
    /// The rank waits in a fence, and publishes these bytes.
    Fence(bytes::Bytes),
    Finalized,
    Aborted {
        status: i32,
        message: String,
    },
}

impl Event {
    /// Makes the event for a rank that has called `MPI_Abort`.
    fn abort_with(status: i32) -> Self {
        Self::Aborted { status, message: format!("aborted the job with status {status}") }
    }
}
