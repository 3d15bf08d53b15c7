//! The sockets on which each mpiexec answers `convoy ps`, `convoy why` and `convoy checkpoint`, and
//! their client.
//!
//! The sockets are in the abstract namespace, so they leave no file, and the kernel's list of
//! sockets serves as the list of jobs. A job answers its own user and root. There is a socket for
//! each [`Topic`].

use std::collections::BTreeSet;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::Duration;

use convoy_bootstrap::system;
use convoy_bootstrap::wire::{self, Decoder, MAX_REQUEST};
use mio::{Interest, Registry};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::node::channel::Channel;
use crate::node::events::{EventSource, register_nonblocking};

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long mpiexec waits for the hosts to send their ranks' stacks.
pub const STACKS_TIMEOUT: Duration = Duration::from_secs(15);
/// A job's name goes on with the ids of its user and of its mpiexec, and a random number.
const NAME_PREFIX: &str = "convoy-job-";

/// The name of the job that this process runs, which changes when the job is restarted.
static OWN_JOB: Mutex<String> = Mutex::new(String::new());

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

/// What a client asks by connecting.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    /// The reply is a [`JobSummary`].
    Summary,
    /// The reply is a [`JobSummary`] whose report also has the ranks' stacks.
    Stacks,
    /// The client sends a [`SaveRequest`], and gets [`SaveNews`]. Only a savable job listens.
    Saving,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Summary, Self::Stacks, Self::Saving];

    fn socket_name(self, job: &str) -> String {
        match self {
            Self::Summary => job.into(),
            Self::Stacks => format!("stacks-{job}"),
            Self::Saving => format!("save-{job}"),
        }
    }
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

pub struct QueryServer {
    listeners: Vec<(Topic, UnixListener)>,
}

impl QueryServer {
    pub fn open(registry: &Registry, is_savable: bool) -> io::Result<Self> {
        // The random part keeps any other process from taking the name in advance.
        let (user, unique) = (geteuid().as_raw(), u64::from_ne_bytes(system::random()?));
        let job = format!("{NAME_PREFIX}{user}-{}-{unique:x}", std::process::id());
        let listen = |topic: Topic| {
            let address = SocketAddr::from_abstract_name(topic.socket_name(&job))?;
            let listener = UnixListener::bind_addr(&address)?;
            register_nonblocking(registry, &listener, EventSource::MainLoop, Interest::READABLE)
                .map(|()| (topic, listener))
        };
        // The summary's socket comes last, since it makes the job visible.
        let topics = Topic::ALL.into_iter().rev().filter(|&it| is_savable || it != Topic::Saving);
        let listeners = topics.map(listen).collect::<io::Result<_>>()?;
        *OWN_JOB.lock().expect("nothing panics with it") = job;
        Ok(Self { listeners })
    }

    /// Returns the new clients. Errors are ignored, since a query must not disturb the job.
    pub fn accept(&self, topic: Topic) -> Vec<UnixStream> {
        let listeners = self.listeners.iter().filter(|(other, _)| *other == topic);
        let clients = listeners.flat_map(|(_, it)| it.incoming().map_while(io::Result::ok));
        clients.filter(|client| system::is_trusted(client).unwrap_or(false)).collect()
    }

    /// Returns the new connections of `convoy checkpoint`.
    pub fn accept_savers(&self, registry: &Registry) -> Vec<Channel> {
        let register = |client| Channel::new_registered(registry, client, EventSource::MainLoop);
        self.accept(Topic::Saving).into_iter().flat_map(register).collect()
    }
}

/// Answers a client, if it takes the reply without making the job wait.
pub fn answer(client: UnixStream, summary: &JobSummary) {
    if client.set_nonblocking(true).is_ok() {
        let _ = system::send_all(&client, &wire::encode(summary));
    }
}

/// Returns the jobs on this host that this user may ask about, each as its mpiexec's process id and
/// its name.
pub fn find_jobs() -> Result<BTreeSet<(u32, String)>> {
    let sockets = std::fs::read("/proc/net/unix")
        .map_err(|cause| format!("cannot read /proc/net/unix to find jobs: {cause}"))?;
    let own_user = geteuid();
    let job = |line: &str| {
        let name = line.rsplit_once(" @")?.1;
        let mut numbers = name.strip_prefix(NAME_PREFIX)?.split('-').map(str::parse::<u32>);
        let (user, pid) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        (user == own_user.as_raw() || own_user.is_root()).then(|| (pid, name.to_owned()))
    };
    Ok(String::from_utf8_lossy(&sockets).lines().filter_map(job).collect())
}

/// Connects to the job that this process runs, from another of its threads.
pub fn connect_to_own_job(topic: Topic) -> io::Result<UnixStream> {
    let job = OWN_JOB.lock().expect("nothing panics with it").clone();
    connect(&job, topic)
}

fn connect(job: &str, topic: Topic) -> io::Result<UnixStream> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let name = topic.socket_name(job);
    for direction in [Timeout::Send, Timeout::Recv] {
        set_socket_timeout(&socket, direction, Some(REPLY_TIMEOUT))?;
    }
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    let socket = UnixStream::from(socket);
    if geteuid().is_root() || system::is_trusted(&socket)? {
        Ok(socket)
    } else {
        Err(io::Error::other("it belongs to another user"))
    }
}

/// Has a job saved, and returns mpiexec's description of the checkpoint. `show` gets each new line of
/// progress.
pub fn request_checkpoint(name: &str, stops: bool, show: impl Fn(&str)) -> Result<String> {
    let converse = || {
        let (socket, mut decoder) = (connect(name, Topic::Saving)?, Decoder::new(MAX_REQUEST));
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

/// Asks for [`Topic::Summary`] or [`Topic::Stacks`].
pub fn request_summary(name: &str, topic: Topic) -> io::Result<JobSummary> {
    let (socket, mut decoder) = (connect(name, topic)?, Decoder::new(MAX_REQUEST));
    if topic == Topic::Stacks {
        socket.set_read_timeout(Some(STACKS_TIMEOUT + REPLY_TIMEOUT))?;
    }
    loop {
        if let Some(summary) = decoder.pop()? {
            return Ok(summary);
        }
        if decoder.fill(&socket)? == 0 {
            return Err(io::Error::other("it hung up"));
        }
    }
}
