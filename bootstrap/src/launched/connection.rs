//! A rank's connection to its host's agent.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use convoy_core::descriptor::above_stdio;
use convoy_core::{Error, Result, error};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::ioctl_fionread;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};

use crate::wire::{self, AGENT_VARIABLE, Decoder, Reply, Request};
use crate::{stdio, system};

pub fn connect(address: &OsStr) -> Result<UnixStream> {
    connect_with_own_name(None, address)
}

pub fn connect_with_own_name(own_name: Option<&str>, address: &OsStr) -> Result<UnixStream> {
    let attempt = || {
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        if let Some(name) = own_name {
            rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        }
        let address = SocketAddrUnix::new_abstract_name(address.as_bytes())?;
        rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?;
        let socket = above_stdio(UnixStream::from(socket))?;
        if !system::is_trusted(&socket)? {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok(socket)
    };
    attempt().map_err(|cause| match cause.raw_os_error() {
        Some(libc::EMFILE) => error!(Other, "cannot reach mpiexec: {cause}; raise `ulimit -n`"),
        _ => error!(
            Other,
            "cannot reach the mpiexec that {AGENT_VARIABLE} names: {cause}. A rank must stay on its \
             host and in its network namespace; to run as a job of one, unset {AGENT_VARIABLE}"
        ),
    })
}

pub fn truncate(text: &str) -> &str {
    text.char_indices().nth(wire::MAX_TEXT).map_or(text, |(end, _)| &text[..end])
}

pub fn connection_lost(cause: io::Error) -> Error {
    error!(Other, "lost the connection to mpiexec: {cause}")
}

/// A connection to the agent. Each direction has its own lock, so that one thread can abort while
/// another awaits a reply.
pub struct Connection {
    socket: UnixStream,
    sending: Mutex<()>,
    replies: Mutex<Decoder>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, sending: Mutex::new(()), replies: Mutex::new(Decoder::new(wire::MAX_FRAME)) }
    }

    pub fn send_and_receive(&self, request: &Request) -> Result<Reply> {
        // A refusal may have been sent, and the socket closed, before the request went out.
        let sent = self.send(request);
        self.receive().map_err(|cause| connection_lost(sent.err().unwrap_or(cause)))
    }

    pub fn has_input(&self) -> bool {
        !self.replies.lock().unwrap_or_else(PoisonError::into_inner).unread().is_empty()
            || ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

    pub fn send(&self, request: &Request) -> io::Result<()> {
        let frame = wire::encode(request);
        let _guard = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        system::send_all(&self.socket, &frame)
    }

    /// Sends an abort without allocating. It fails if a signal handler has interrupted this thread
    /// in the middle of a request.
    pub fn send_abort(&self, status: i32, message: &str) -> io::Result<()> {
        let mut guard = None;
        stdio::retry_for_a_second(|| {
            guard = self.sending.try_lock().ok();
            guard.is_some()
        });
        let _guard = guard.ok_or(io::ErrorKind::Deadlock)?;
        let mut header = [0; 32];
        let used = wire::abort_header(status, message, &mut header);
        system::send_all(&self.socket, &header[..used])?;
        system::send_all(&self.socket, message.as_bytes())
    }

    pub fn await_hang_up(&self) {
        let mut polled = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut polled, None));
    }

    pub fn receive(&self) -> io::Result<Reply> {
        let mut replies = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
        let reply = replies.receive(&self.socket)?;
        replies.release_memory();
        Ok(reply)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
