//! What the leader and a follower say to each other, inside the encryption.
//!
//! A follower sends its version as a string and then its [`Hello`]. The leader answers with a
//! [`Verdict`], and [`Message`]s follow. The version and the verdict never change their form, so
//! that any two releases can tell that they differ.

use std::ffi::OsString;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::query::Topic;

/// The leader's host name, or else its reason to refuse the follower.
pub type Verdict = Result<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub host: String,
    pub node_rank: Option<NodeRank>,
    pub command: Vec<OsString>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeRank {
    pub number: u32,
    /// The option or variable that gave it.
    pub source: String,
}

/// Names one of the byte streams that share a connection. The leader's are even.
pub type StreamId = u64;

#[derive(Serialize, Deserialize)]
pub enum Message {
    Open(StreamId, Service),
    Data(StreamId, Bytes),
    Close(StreamId),
    /// A line for the follower to show while the leader waits for other hosts.
    Reminder(String),
    /// All hosts have come.
    Begin,
    /// A follower that has no agent to report it has got this signal.
    Signal(i32),
    /// The job is over. The text says why it could not start.
    End {
        status: u8,
        cause: Option<String>,
    },
}

/// What a new stream is connected to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Service {
    /// A new agent on the follower's host.
    Agent { has_keeper: bool },
    /// One of the leader's sockets for `convoy ps`, `convoy why` and `convoy checkpoint`.
    Query(Topic),
}
