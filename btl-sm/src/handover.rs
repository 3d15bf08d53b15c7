//! How a host's first rank gives the others the shared memory and every rank's eventfd.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use convoy_core::shm::{self, SharedMemory, Socket};
use rustix::event::EventfdFlags;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// What a rank publishes.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Address {
    pub socket: shm::Address,
    /// Where its memory holds the socket's cookie.
    pub cookie_at: u64,
    pub pid: u32,
    /// Nonzero if a peer's `membarrier` reaches it.
    pub membarrier: u32,
}

pub struct Shared {
    pub memory: SharedMemory,
    /// For each rank of the host.
    pub eventfds: Vec<OwnedFd>,
}

/// Makes them, and sends them to every rank but the first.
pub fn give(socket: &Socket, ranks: &[Address], bytes: usize) -> io::Result<Shared> {
    make_room_for(ranks.len());
    let memory = SharedMemory::create("convoy-sm", bytes)?;
    let eventfd = |_| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let eventfds = ranks.iter().map(eventfd).collect::<Result<Vec<_>, _>>()?;
    let all: Vec<_> = eventfds.iter().map(AsFd::as_fd).collect();
    for rank in &ranks[1..] {
        patiently(|| socket.send_memory(&rank.socket, &memory))?;
        for some in all.chunks(Socket::MAX_DESCRIPTORS) {
            patiently(|| socket.send_descriptors(&rank.socket, some))?;
        }
    }
    Ok(Shared { memory, eventfds })
}

/// The descriptors in flight count against a limit, until earlier ranks take theirs.
fn patiently(send: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match send() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::TOOMANYREFS) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

pub fn take(socket: &Socket, ranks: usize) -> io::Result<Shared> {
    make_room_for(ranks);
    let (memory, mut eventfds) = (socket.receive_memory()?, Vec::new());
    while eventfds.len() < ranks {
        eventfds.append(&mut socket.receive_descriptors()?);
    }
    Ok(Shared { memory, eventfds })
}

/// Keeps for the program as many descriptors as it had, where the host's ranks would take many.
fn make_room_for(descriptors: usize) {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    if let Some(current) = current.filter(|&current| descriptors as u64 > current / 8) {
        let current = Some((current + descriptors as u64).min(maximum.unwrap_or(u64::MAX)));
        // If this fails, the descriptors may fit all the same.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
