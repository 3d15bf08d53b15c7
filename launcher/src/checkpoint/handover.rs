//! How a keeper and its agent pass the link to mpiexec between them.
//!
//! CRIU can save an agent only if nothing joins it to a process outside its tree. So the agent closes
//! the link and its connection to the keeper, and waits on a socket that it listens on. The keeper,
//! or the one that has restored it, connects to that and sends the link's descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, stdin};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use convoy_bootstrap::{system, wire};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use serde::{Deserialize, Serialize};

use crate::protocol::AGENT_FLAG;

/// Follows [`AGENT_FLAG`] for an agent that a keeper starts.
pub const ARGUMENT: &str = "kept";

/// What a keeper knows of its agent.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Agent {
    pub pid: i32,
    pub installation: PathBuf,
    socket_name: String,
}

/// Whether the link is the one that the agent had before.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkAge {
    Same,
    New,
}

impl Agent {
    /// Starts an agent, which inherits nothing but the socket that it listens on.
    pub fn start(program: &Path) -> io::Result<Self> {
        let socket_name = format!("convoy-kept-{:x}", u64::from_ne_bytes(system::random()?));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?)?;
        let mut command = Command::new(program);
        command.args([AGENT_FLAG, ARGUMENT]).stdin(OwnedFd::from(listener));
        let prepare = || {
            // SAFETY: the call only sets a flag on descriptors.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            setsid()?;
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        command.stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        let pid = unsafe { command.pre_exec(prepare) }.spawn()?.id() as i32;
        Ok(Self { pid, installation: crate::install_prefix(program).into(), socket_name })
    }

    /// Sends the link, and returns the connection on which the agent gives it back.
    pub fn hand_over(&self, age: LinkAge, ends: [BorrowedFd<'_>; 2]) -> io::Result<UnixStream> {
        let agent = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.socket_name)?)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut descriptors = SendAncillaryBuffer::new(&mut space);
        descriptors.push(SendAncillaryMessage::ScmRights(&ends));
        sendmsg(&agent, &[IoSlice::new(&[age as u8])], &mut descriptors, SendFlags::NOSIGNAL)?;
        Ok(agent)
    }
}

/// Waits until the agent has closed its connection, and returns the folder in which it asked to be
/// saved, unless it has ended.
pub(super) fn take_back(mut agent: UnixStream) -> Option<PathBuf> {
    let mut decoder = wire::Decoder::new(wire::MAX_REQUEST);
    let folder = decoder.receive(&agent).ok()?;
    agent.read_to_end(&mut Vec::new()).ok().map(|_| folder)
}

/// The agent's end of the link.
pub struct KeptLink {
    pub input: OwnedFd,
    pub output: OwnedFd,
    keeper: UnixStream,
}

impl KeptLink {
    /// Waits for a keeper to send the link.
    pub fn receive() -> io::Result<(Self, LinkAge)> {
        let keeper = loop {
            let accept = || rustix::net::accept_with(stdin(), rustix::net::SocketFlags::CLOEXEC);
            let client = UnixStream::from(rustix::io::retry_on_intr(accept)?);
            if system::is_trusted(&client)? {
                break client;
            }
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let (mut descriptors, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let flags = RecvFlags::CMSG_CLOEXEC;
        recvmsg(keeper.as_fd(), &mut [IoSliceMut::new(&mut byte)], &mut descriptors, flags)?;
        let ends = match descriptors.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut ends)) => ends.next().zip(ends.next()),
            _ => None,
        };
        let (input, output) = ends.ok_or_else(|| io::Error::other("the keeper sent no link"))?;
        let age = if byte == [LinkAge::Same as u8] { LinkAge::Same } else { LinkAge::New };
        Ok((Self { input, output, keeper }, age))
    }

    /// Closes the link, and asks the keeper to save this process and its ranks.
    pub fn give_back(self, folder: &Path) -> io::Result<()> {
        drop((self.input, self.output));
        system::send_all(&self.keeper, &wire::encode(&folder))
    }
}
