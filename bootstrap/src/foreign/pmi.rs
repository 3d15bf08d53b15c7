//! What PMI-1 and PMI-2 share: a socket, replies made of `name=value` fields, and a store of short
//! strings.
//!
//! The store shows a value only after a barrier of all ranks. A rank that starts with a session
//! cannot wait for that, and so also publishes its value with the launcher's name service, which
//! shows it at once. That service is one list in one process, so every rank turns to the store as
//! soon as it has fenced.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use convoy_core::bootstrap::HostMap;
use convoy_core::{Error, Result, bail, ensure, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};

use super::{JobInfo, Launcher, env_number, placement};
use crate::wire::MAX_ENTRY;
use crate::{SINGLETON_VARIABLE, system};

pub const SOCKET_VARIABLE: &str = "PMI_FD";
/// The most bytes in a reply. Servers keep to about 1 KiB.
const MAX_REPLY: usize = 64 << 10;
/// The bytes in one entry of the store. In hexadecimal, with the command, they fit a line of 1 KiB.
const PIECE_BYTES: usize = 320;

/// The pause between two lookups of a rank that has not started.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub struct Socket(Mutex<BufReader<UnixStream>>);

impl Socket {
    /// Takes the socket that the launcher left open, and agrees on a version of the protocol.
    pub fn open(version: u32) -> Result<Self> {
        let stream = inherited_socket().map_err(|cause| {
            error!(
                Other,
                "{SOCKET_VARIABLE} names no socket to the launcher: {cause}. A wrapper must leave \
                 it open; to run as a job of one, set {SINGLETON_VARIABLE}=1"
            )
        })?;
        let socket = Self(Mutex::new(BufReader::new(stream)));
        let subversion = u32::from(version == 1);
        socket.send(&format!("cmd=init pmi_version={version} pmi_subversion={subversion}\n"))?;
        ReplyFields::parse(&socket.read_line()?, ' ').expect_reply("response_to_init")?;
        Ok(socket)
    }

    fn stream(&self) -> MutexGuard<'_, BufReader<UnixStream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, text: &str) -> Result<()> {
        system::send_all(self.stream().get_ref(), text.as_bytes()).map_err(connection_lost)
    }

    /// Whether a read would return at once.
    fn has_input(&self) -> bool {
        let stream = self.stream();
        let mut polled = [PollFd::new(stream.get_ref(), PollFlags::IN)];
        !stream.buffer().is_empty() || poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    }

    pub fn read_line(&self) -> Result<String> {
        let mut line = String::new();
        (&mut *self.stream())
            .take(MAX_REPLY as u64)
            .read_line(&mut line)
            .map_err(connection_lost)?;
        ensure!(line.len() < MAX_REPLY, Other, "the launcher sent a line of over 64 KiB");
        if line.ends_with('\n') {
            Ok(line)
        } else {
            Err(connection_lost(io::ErrorKind::UnexpectedEof.into()))
        }
    }

    pub fn read_text(&self, length: usize) -> Result<String> {
        ensure!(length <= MAX_REPLY, Other, "the launcher sent a reply of over 64 KiB");
        let mut bytes = vec![0; length];
        self.stream().read_exact(&mut bytes).map_err(connection_lost)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn inherited_socket() -> io::Result<UnixStream> {
    let raw = env_number(SOCKET_VARIABLE).and_then(|raw| RawFd::try_from(raw).ok());
    let raw = raw.ok_or_else(|| io::Error::other("it is not a number"))?;
    // SAFETY: the borrow ends with this function, and a closed descriptor only makes its calls
    // fail.
    let socket = unsafe { BorrowedFd::borrow_raw(raw) };
    rustix::net::sockopt::socket_type(socket)?;
    // A program that this rank runs must not inherit the socket, and act as the rank.
    fcntl_setfd(socket, FdFlags::CLOEXEC)?;
    Ok(socket.try_clone_to_owned()?.into())
}

fn connection_lost(cause: io::Error) -> Error {
    error!(Other, "lost the PMI connection to the launcher: {cause}")
}

/// The fields of a reply.
pub struct ReplyFields(Vec<(String, String)>);

impl ReplyFields {
    pub fn parse(text: &str, separator: char) -> Self {
        let pairs = text.split(separator).filter_map(|field| field.trim().split_once('='));
        Self(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.find(name).ok_or_else(|| error!(Other, "the launcher's PMI reply has no {name}"))
    }

    /// Returns a numeric field, or `None` if it is missing or is the -1 that means "unknown".
    pub fn number(&self, name: &str) -> Option<u32> {
        self.find(name)?.parse().ok()
    }

    /// Checks that this is the reply `command`, and that it reports success.
    pub fn expect_reply(self, command: &str) -> Result<Self> {
        let got = self.get("cmd")?;
        ensure!(got == command, Other, "the launcher sent the PMI reply {got}, not {command}");
        self.check_success()
    }

    fn check_success(self) -> Result<Self> {
        let (got, code) = (self.get("cmd")?, self.find("rc").unwrap_or("0"));
        let reason = self.find("msg").or(self.find("errmsg")).unwrap_or("no reason given");
        ensure!(code == "0", Other, "the launcher's PMI reply {got} is error {code}: {reason}");
        Ok(self)
    }
}

/// One version's commands. Keys and values hold nothing that would need escaping.
pub trait PmiProtocol {
    fn socket(&self) -> &Socket;
    /// Returns the value of `PMI_process_mapping`, if the launcher has one.
    fn process_mapping(&self) -> Result<Option<String>>;
    fn put(&self, key: &str, value: &str) -> Result<()>;
    /// Sends the request for a barrier, after which every value that has been put is visible.
    fn enter_barrier(&self) -> Result<()>;
    /// Waits for the reply to [`PmiProtocol::enter_barrier`].
    fn leave_barrier(&self) -> Result<()>;
    fn get(&self, key: &str) -> Result<String>;
    /// Returns the launcher's reply, which is an error if it has no name service.
    fn publish_name(&self, name: &str, value: &str) -> Result<ReplyFields>;
    /// Returns `None` if the name has not been published.
    fn look_up_name(&self, name: &str) -> Result<Option<String>>;
    fn abort(&self, status: u8) -> Result<()>;
    fn finalize(&self) -> Result<()>;
}

pub struct Client<C> {
    protocol: C,
    rank: u32,
    size: u32,
    /// The prefix of this job's names, since several jobs may share a name service.
    name_prefix: String,
    /// The keys and the values of the last put.
    pieces: RefCell<Vec<(String, String)>>,
    phase: Cell<Phase>,
}

/// How far this rank is in the current round.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Its value is only in the store, so the other ranks need it to enter the barrier.
    Stored,
    /// Its value is also in the name service.
    Published,
    InBarrier,
    Fenced,
}

impl<C: PmiProtocol> Client<C> {
    pub(super) fn new(protocol: C, info: &JobInfo) -> Self {
        Self {
            protocol,
            rank: info.rank,
            size: info.size,
            name_prefix: format!("{:016x}-", info.id().0),
            pieces: RefCell::default(),
            phase: Cell::new(Phase::Fenced),
        }
    }

    fn enter_barrier(&self) -> Result<()> {
        if matches!(self.phase.get(), Phase::Stored | Phase::Published) {
            self.phase.set(Phase::InBarrier);
            self.protocol.enter_barrier()?;
        }
        Ok(())
    }
}

impl<C: PmiProtocol> Launcher for Client<C> {
    fn host_map(&self) -> Result<Option<HostMap>> {
        let mapping = self.protocol.process_mapping()?;
        Ok(mapping.and_then(|text| placement::parse_mapping(self.size, &text)))
    }

    /// Stores the value in pieces. A piece begins with `m` if more follow, and with `l` if it is
    /// the last.
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let last = value.len() / PIECE_BYTES;
        let piece = |index: usize| {
            let bytes = &value[index * PIECE_BYTES..value.len().min((index + 1) * PIECE_BYTES)];
            let mark = if index == last { 'l' } else { 'm' };
            (format!("{key}-{}-{index}", self.rank), format!("{mark}{}", hex::encode(bytes)))
        };
        self.pieces.replace((0..=last).map(piece).collect());
        for (key, value) in self.pieces.borrow().iter() {
            self.protocol.put(key, value)?;
        }
        self.phase.set(Phase::Stored);
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        for (key, value) in self.pieces.take() {
            let name = format!("{}{key}", self.name_prefix);
            if self.protocol.publish_name(&name, &value)?.check_success().is_err() {
                // Without a name service, the first get waits for all ranks to start.
                return self.enter_barrier();
            }
        }
        self.phase.set(Phase::Published);
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.enter_barrier()?;
        match self.phase.replace(Phase::Fenced) {
            Phase::InBarrier => self.protocol.leave_barrier(),
            _ => Ok(()),
        }
    }

    fn get(&self, key: &str, rank: u32) -> Result<Vec<u8>> {
        if self.phase.get() != Phase::Published {
            self.fence()?;
        }
        loop {
            match self.poll_get(key, rank)? {
                Poll::Ready(value) => return Ok(value),
                Poll::Pending => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    fn poll_fence(&self) -> Result<Poll<()>> {
        self.enter_barrier()?;
        if self.phase.get() == Phase::InBarrier && !self.protocol.socket().has_input() {
            return Ok(Poll::Pending);
        }
        self.fence().map(Poll::Ready)
    }

    fn poll_get(&self, key: &str, rank: u32) -> Result<Poll<Vec<u8>>> {
        let key = format!("{key}-{rank}");
        if self.phase.get() == Phase::Published {
            let name = format!("{}{key}", self.name_prefix);
            return join_pieces(&name, |name| self.protocol.look_up_name(name));
        }
        match self.poll_fence()? {
            Poll::Ready(()) => join_pieces(&key, |key| self.protocol.get(key).map(Some)),
            Poll::Pending => Ok(Poll::Pending),
        }
    }

    fn abort(&self, status: u8) {
        // A launcher that has gone is ending the job already.
        let _ = self.protocol.abort(status);
    }

    fn finalize(&self) {
        // Hydra ends the job if a host's ranks have all gone when a barrier completes.
        if self.phase.get() == Phase::InBarrier {
            let _ = self.fence();
        }
        let _ = self.protocol.finalize();
    }
}

/// Puts a value together. `get` returns `None` for a piece that is not there yet.
fn join_pieces(key: &str, get: impl Fn(&str) -> Result<Option<String>>) -> Result<Poll<Vec<u8>>> {
    let mut value = Vec::new();
    // The longest value is a modex entry with the topics of warnings beside it.
    for index in 0..=2 * MAX_ENTRY / PIECE_BYTES {
        let Some(entry) = get(&format!("{key}-{index}"))? else { return Ok(Poll::Pending) };
        let Some((mark @ ("l" | "m"), piece)) = entry.split_at_checked(1) else { break };
        let Ok(piece) = hex::decode(piece) else { break };
        value.extend(piece);
        if mark == "l" {
            return Ok(Poll::Ready(value));
        }
    }
    bail!(Other, "the launcher's store has garbled the entry {key}")
}
