//! Serves ranks that speak version 3 of the protocol between a rank and its agent, which is
//! Convoy's per-host daemon, like Open MPI's `prted`.
//!
//! A Rust program contains its own copy of Convoy, so one that was built against release 92d18e1
//! still speaks that release's protocol. This module holds its messages, and translates them to and
//! from those of [`wire`]. The ranks reach each other through their own transports, so they cannot
//! share a job with ranks of another version.
//!
//! Postcard encodes variants and fields by position, so the order in these types must never change.

use std::io;

use bytes::Bytes;
use convoy_bootstrap::wire;
use convoy_core::stall;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::modex::ModexCache;
use super::outbox::encode_frame;
use crate::protocol::{EntryKey, Launch};

pub const VERSION: u32 = 3;

/// The error for a version 3 rank in a spawned job. It cannot communicate with its parents.
pub const CANNOT_BE_SPAWNED: &str = "this program contains an older release of Convoy (protocol 3), \
    so it cannot communicate with the job that spawned it: build it again";
pub const CANNOT_TOLERATE_FAILURES: &str = "this program contains an older release of Convoy \
    (protocol 3), which has no fault tolerance or checkpoints: build it again";
const CANNOT_SPAWN: &str = "this program uses an older release of Convoy (protocol 3), for which \
    this mpiexec neither spawns processes nor publishes names: build it again";

/// A rank's message. The release had one more at the end, for spawning and for the names of ports,
/// which the `convoy` crate never sends.
#[derive(Deserialize)]
enum Request {
    Join {
        version: u32,
        rank: u32,
    },
    /// Puts the rank's modex entry, fences, and gets every entry in a [`Reply::Entries`].
    Exchange(Vec<u8>),
    Warn {
        topic: String,
        message: String,
    },
    Abort {
        status: i32,
        message: String,
    },
    Finalize,
    Stalled(Stall),
    StallWithdrawn,
    StallConfirmed {
        query_id: u64,
    },
}

#[derive(Serialize)]
enum Reply<'a> {
    Refused(&'a str),
    Welcome(Welcome<'a>),
    Entries(&'a [Bytes]),
    ConfirmStall { query_id: u64 },
    Dpm(Result<(), &'a str>),
}

#[derive(Serialize)]
struct Welcome<'a> {
    id: u64,
    secret: [u8; 32],
    host_names: &'a [String],
    /// Each rank's host, as an index into `host_names`.
    host_of: Vec<u32>,
    app_number: u32,
    universe_size: u32,
    oversubscribed: bool,
    parent_port: Option<&'a str>,
}

#[derive(Deserialize)]
struct Stall {
    /// The MPI function that the rank is in, or `None` if its threads may be in several.
    call: Option<String>,
    waits: Vec<Wait>,
    more_waits: usize,
    near_misses: Vec<Wait>,
    in_flight: Option<InFlightCounts>,
    caveat: Option<String>,
}

#[derive(Deserialize)]
struct Wait {
    action: Action,
    peer: Option<u32>,
    tag: Option<i32>,
    communicator: String,
}

#[derive(Deserialize)]
enum Action {
    Probe,
    Receive,
    Send,
    Collective,
}

#[derive(Deserialize)]
struct InFlightCounts {
    messages: i64,
    awaiting_cts: i64,
}

/// Receives a rank's next request as [`Channel::receive`] does, and translates it. The caller must
/// follow each [`wire::Request::Put`] with a fence, and answer that with a [`FullModex`].
pub fn receive(channel: &mut Channel) -> io::Result<Option<wire::Request>> {
    let received = channel.receive::<Request>();
    // A request to spawn or to publish a name fails to decode, and its sender waits for a reply.
    if received.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::InvalidData) {
        channel.send(encode_frame(&Reply::Dpm(Err(CANNOT_SPAWN))));
    }
    Ok(received?.map(Into::into))
}

/// Returns the frame of a reply, or `None` if version 3 has no such reply. `host_names` is the
/// result of [`host_names`].
pub fn encode(reply: &wire::Reply, host_names: &[String]) -> Option<Bytes> {
    let reply = match reply {
        wire::Reply::Welcome(welcome) => Reply::Welcome(Welcome {
            id: welcome.id,
            secret: welcome.secret,
            host_names,
            host_of: (0..welcome.hosts.size()).map(|rank| welcome.hosts.host_of(rank)).collect(),
            app_number: welcome.app_number,
            universe_size: welcome.universe_size,
            oversubscribed: welcome.oversubscribed,
            parent_port: None,
        }),
        &wire::Reply::ConfirmStall { query_id } => Reply::ConfirmStall { query_id },
        wire::Reply::Refused(reason) => Reply::Refused(reason),
        _ => return None,
    };
    Some(encode_frame(&reply))
}

/// Returns the names of the hosts that have ranks, in the order of their first ranks. A `HostMap`
/// numbers them in the same way.
pub fn host_names(launch: &Launch) -> Vec<String> {
    let mut unlisted = Vec::from_iter(launch.host_names.iter().map(Some));
    launch.ranks.iter().filter_map(|plan| unlisted[plan.host as usize].take()).cloned().collect()
}

/// Collects every modex entry of a complete round, once for all the ranks of this host.
pub struct FullModex {
    /// The local ranks that wait for the entries.
    pub waiting: Vec<usize>,
    round: u32,
    job_size: u32,
    /// The entries of the first ranks, up to one whose entry has not arrived.
    entries: Vec<Bytes>,
}

impl FullModex {
    pub fn new(waiting: Vec<usize>, round: u32, job_size: u32) -> Self {
        Self { waiting, round, job_size, entries: Vec::new() }
    }

    /// Returns the entries that mpiexec must be asked for.
    pub fn missing(&self, cache: &ModexCache) -> impl Iterator<Item = EntryKey> {
        self.remaining().filter(|&key| cache.entry(key).is_none())
    }

    /// Returns the frame for the waiting ranks, once the cache has every entry.
    pub fn poll(&mut self, cache: &ModexCache) -> Option<Bytes> {
        for key in self.remaining() {
            self.entries.push(cache.entry(key)?.clone());
        }
        Some(encode_frame(&Reply::Entries(&self.entries)))
    }

    fn remaining(&self) -> impl Iterator<Item = EntryKey> + use<> {
        let round = self.round;
        (self.entries.len() as u32..self.job_size).map(move |rank| EntryKey { round, rank })
    }
}

impl From<Request> for wire::Request {
    fn from(request: Request) -> Self {
        match request {
            Request::Join { version, rank } => Self::Join { version, rank },
            Request::Exchange(entry) => Self::Put(entry),
            Request::Warn { topic, message } => Self::Warn { topic, message },
            Request::Abort { status, message } => Self::Abort { status, message },
            Request::Finalize => Self::Finalize,
            Request::Stalled(stall) => Self::Stalled(stall.into()),
            Request::StallWithdrawn => Self::StallWithdrawn,
            Request::StallConfirmed { query_id } => Self::StallConfirmed { query_id },
        }
    }
}

impl From<Stall> for stall::Stall {
    fn from(stall: Stall) -> Self {
        Self {
            calls: vec![stall.call.unwrap_or_else(|| "an MPI call".into())],
            waits: stall.waits.into_iter().map(Into::into).collect(),
            more_waits: stall.more_waits,
            near_misses: stall.near_misses.into_iter().map(Into::into).collect(),
            awaits_external_event: false,
            has_paused_senders: false,
            in_flight: stall.in_flight.map(|InFlightCounts { messages, awaiting_cts }| {
                stall::InFlightCounts { messages, awaiting_cts }
            }),
            inconclusive_reason: stall.caveat,
        }
    }
}

impl From<Wait> for stall::Wait {
    fn from(Wait { action, peer, tag, communicator }: Wait) -> Self {
        let action = match action {
            Action::Probe => stall::Action::Probe,
            Action::Receive => stall::Action::Receive,
            Action::Send => stall::Action::Send,
            Action::Collective => stall::Action::Collective,
        };
        Self { action, peer, tag, object: communicator }
    }
}
