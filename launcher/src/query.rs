//! The socket on which each mpiexec answers `convoy ps` and `convoy why`, and the client for it.
//!
//! The socket is in the abstract namespace, so it leaves no file, and the kernel's list of sockets
//! serves as the list of jobs. Each end checks that the other belongs to the same user. A client
//! sends nothing: mpiexec replies to every connection with a [`JobSummary`].
//!
//! A savable job has a second socket, on which `convoy checkpoint` sends a [`SaveRequest`].

use std::collections::BTreeSet;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use convoy_bootstrap::system;
use convoy_bootstrap::wire::{self, Decoder, MAX_REQUEST};
use mio::{Interest, Registry};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::node::channel::Channel;
use crate::node::events::{EventSource, register_nonblocking};

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// What an mpiexec reports about its job.
#[derive(Serialize, Deserialize)]
pub struct JobSummary {
    pub ranks: usize,
    pub blocked: usize,
    /// How long the job has been running.
    pub seconds: u64,
    pub command: String,
    /// The text that `convoy why` prints.
    pub report: String,
}

/// Returns the prefix of this user's socket names. It is followed by mpiexec's process id, a dash,
/// and a random number, so that no other process can take the name in advance.
fn socket_name_prefix() -> String {
    format!("convoy-job-{}-", rustix::process::geteuid().as_raw())
}

#[derive(Serialize, Deserialize)]
pub struct SaveRequest {
    pub stops: bool,
}

#[derive(Serialize, Deserialize)]
pub enum SaveNews {
    Progress(String),
    Ended(Result<String>),
}

fn name_for_saving(name: &str) -> String {
    format!("save-{name}")
}

pub struct QueryServer {
    queries: UnixListener,
    savers: Option<UnixListener>,
}

impl QueryServer {
    pub fn open(registry: &Registry, is_savable: bool) -> io::Result<Self> {
        let listen = |name: &str| {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
            register_nonblocking(registry, &listener, EventSource::MainLoop, Interest::READABLE)
                .map(|()| listener)
        };
        let unique = u64::from_ne_bytes(system::random()?);
        let name = format!("{}{}-{unique:x}", socket_name_prefix(), std::process::id());
        let savers = is_savable.then(|| listen(&name_for_saving(&name))).transpose()?;
        Ok(Self { queries: listen(&name)?, savers })
    }

    /// Returns the new connections of `convoy checkpoint`.
    pub fn accept_savers(&self, registry: &Registry) -> Vec<Channel> {
        let clients = self.savers.iter().flat_map(|it| it.incoming().map_while(io::Result::ok));
        let trusted = clients.filter(|client| system::is_trusted(client).unwrap_or(false));
        trusted
            .flat_map(|it| Channel::new_registered(registry, it, EventSource::MainLoop))
            .collect()
    }

    /// Answers every waiting client. Errors are ignored, since a query must not disturb the job.
    pub fn serve(&self, summary: impl Fn() -> JobSummary) {
        while let Ok((client, _)) = self.queries.accept() {
            if system::is_trusted(&client).unwrap_or(false) && client.set_nonblocking(true).is_ok()
            {
                let _ = system::send_all(&client, &wire::encode(&summary()));
            }
        }
    }
}

/// Returns this user's jobs on this host, each as its mpiexec's process id and its socket's name.
pub fn find_jobs() -> Result<BTreeSet<(u32, String)>> {
    let sockets = std::fs::read("/proc/net/unix")
        .map_err(|cause| format!("cannot read /proc/net/unix to find jobs: {cause}"))?;
    let start = socket_name_prefix();
    let job = |line: &str| {
        let name = line.rsplit_once(" @")?.1;
        let (number, _) = name.strip_prefix(&start)?.split_once('-')?;
        Some((number.parse().ok()?, name.to_owned()))
    };
    Ok(String::from_utf8_lossy(&sockets).lines().filter_map(job).collect())
}

fn connect(name: &str) -> io::Result<UnixStream> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    for direction in [Timeout::Send, Timeout::Recv] {
        set_socket_timeout(&socket, direction, Some(REPLY_TIMEOUT))?;
    }
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    let socket = UnixStream::from(socket);
    if system::is_trusted(&socket)? {
        Ok(socket)
    } else {
        Err(io::Error::other("it belongs to another user"))
    }
}

/// Has a job saved, and returns mpiexec's description of the checkpoint. `show` gets each new line of
/// progress.
pub fn request_checkpoint(name: &str, stops: bool, show: impl Fn(&str)) -> Result<String> {
    let converse = || {
        let (socket, mut decoder) = (connect(&name_for_saving(name))?, Decoder::new(MAX_REQUEST));
        socket.set_read_timeout(None)?;
        system::send_all(&socket, &wire::encode(&SaveRequest { stops }))?;
        let mut shown = String::new();
        loop {
            match decoder.receive(&socket)? {
                SaveNews::Ended(result) => return Ok(result),
                SaveNews::Progress(line) if line == shown => {}
                SaveNews::Progress(line) => {
                    show(&line);
                    shown = line;
                }
            }
        }
    };
    converse().unwrap_or_else(|cause: io::Error| match cause.kind() {
        io::ErrorKind::ConnectionRefused => Err("it was not started with --checkpoint-dir".into()),
        _ => Err(format!("lost its mpiexec: {cause}")),
    })
}

pub fn request_summary(name: &str) -> io::Result<JobSummary> {
    let (socket, mut decoder) = (connect(name)?, Decoder::new(MAX_REQUEST));
    loop {
        if let Some(summary) = decoder.pop()? {
            return Ok(summary);
        }
        if decoder.fill(&socket)? == 0 {
            return Err(io::Error::other("it hung up"));
        }
    }
}
