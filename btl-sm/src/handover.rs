//! Passes the shared segment and the ranks' eventfds between the ranks of a host, as descriptors
//! over Unix sockets.
//!
//! After the fence of `MPI_Init` every rank of the host is present, so the lowest one makes them
//! and sends them to the others. A rank that starts with a session cannot wait for that, and uses
//! [`crate::server`].

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use convoy_core::descriptor::with_stdio_reserved;
use convoy_core::shm::{self, Handle, SharedMemory, Socket};
use rustix::event::EventfdFlags;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// What a rank publishes in the modex.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Address {
    pub socket: shm::Address,
    /// Nonzero if the rank waits at `socket` for the segment. Otherwise it has attached already.
    pub awaits_segment: u64,
}

/// What the ranks of a host share.
pub struct SegmentAndEventfds {
    pub memory: SharedMemory,
    /// One for each rank of the host.
    pub eventfds: Arc<[OwnedFd]>,
}

impl SegmentAndEventfds {
    pub fn create(ranks: usize, bytes: usize) -> io::Result<Self> {
        raise_fd_limit_for(ranks);
        let memory = SharedMemory::create("convoy-sm", bytes)?;
        let eventfds = (0..ranks).map(|_| eventfd()).collect::<io::Result<_>>()?;
        Ok(Self { memory, eventfds })
    }

    /// Waits for what [`send`] sends.
    pub fn receive(socket: &Socket, ranks: usize) -> io::Result<Self> {
        raise_fd_limit_for(ranks);
        let (memory, mut eventfds) = (socket.receive_memory()?, Vec::new());
        while eventfds.len() < ranks {
            eventfds.append(&mut socket.receive_descriptors()?);
        }
        Ok(Self { memory, eventfds: eventfds.into() })
    }
}

pub fn eventfd() -> io::Result<OwnedFd> {
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
    Ok(with_stdio_reserved(|| rustix::event::eventfd(0, flags))?)
}

pub fn send(
    socket: &Socket,
    to: &shm::Address,
    memory: &Handle,
    eventfds: &[OwnedFd],
) -> io::Result<()> {
    retry_on_too_many_refs(|| socket.send_handle(to, memory))?;
    for some in eventfds.chunks(Socket::MAX_DESCRIPTORS) {
        let some: Vec<_> = some.iter().map(AsFd::as_fd).collect();
        retry_on_too_many_refs(|| socket.send_descriptors(to, &some))?;
    }
    Ok(())
}

/// Repeats `send` while it fails with `ETOOMANYREFS`. Descriptors in flight count against a limit
/// until their receivers take them.
pub fn retry_on_too_many_refs(send: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match send() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::TOOMANYREFS) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

/// Raises the limit on descriptors if the eventfds would take more than an eighth of it, so that
/// the program keeps as many as it had.
fn raise_fd_limit_for(descriptors: usize) {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    if let Some(current) = current.filter(|&current| descriptors as u64 > current / 8) {
        let current = Some((current + descriptors as u64).min(maximum.unwrap_or(u64::MAX)));
        // If this fails, the descriptors may fit all the same.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
