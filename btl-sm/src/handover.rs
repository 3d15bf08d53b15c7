//! How a host's first rank gives the others the shared memory and every rank's eventfd.
//!
//! Each rank listens on an abstract Unix socket, so nothing is left in the file system, and nothing
//! is asked of the launcher.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::EventfdFlags;
use rustix::fs::MemfdFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, Rlimit};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// What a rank publishes.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Address {
    /// Names its socket.
    pub name: u64,
    /// Known only within the job, so that it marks a message as the job's.
    pub cookie: u64,
    /// Where its memory holds the cookie.
    pub cookie_at: u64,
    pub pid: u32,
    /// Nonzero if a peer's `membarrier` reaches it.
    pub membarrier: u32,
}

impl Address {
    fn socket(&self) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new_abstract_name(format!("convoy-sm-{:016x}", self.name).as_bytes())?)
    }
}

pub struct Descriptors {
    pub memory: OwnedFd,
    /// For each rank of the host.
    pub eventfds: Vec<OwnedFd>,
}

/// The kernel's limit for one message.
const DESCRIPTORS_A_MESSAGE: usize = 253;
const CONTROL_BYTES: usize =
    rustix::cmsg_space!(ScmRights(DESCRIPTORS_A_MESSAGE), ScmCredentials(1));

pub fn listen(address: &Address) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_socket_passcred(&socket, true)?;
    net::bind(&socket, &address.socket()?)?;
    Ok(socket)
}

/// Makes the descriptors, and sends them to every rank but the first.
pub fn give(socket: &OwnedFd, ranks: &[Address], bytes: usize) -> io::Result<Descriptors> {
    make_room_for(ranks.len());
    let memory = rustix::fs::memfd_create("convoy-sm", MemfdFlags::CLOEXEC)?;
    rustix::fs::ftruncate(&memory, bytes as u64)?;
    let eventfd = |_| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let eventfds = ranks.iter().map(eventfd).collect::<Result<Vec<_>, _>>()?;
    let all: Vec<_> = [&memory].into_iter().chain(&eventfds).map(AsFd::as_fd).collect();
    for rank in &ranks[1..] {
        for some in all.chunks(DESCRIPTORS_A_MESSAGE) {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(some));
            let (to, text) = (rank.socket()?, [IoSlice::new(rank.cookie.as_bytes())]);
            // The descriptors in flight count against a limit, until earlier ranks take theirs.
            while let Err(error) =
                net::sendmsg_addr(socket, &to, &text, &mut control, SendFlags::empty())
            {
                match error {
                    Errno::TOOMANYREFS | Errno::INTR => {
                        std::thread::sleep(Duration::from_millis(1))
                    }
                    _ => return Err(error.into()),
                }
            }
        }
    }
    Ok(Descriptors { memory, eventfds })
}

/// Waits for the descriptors, ignoring anything that is not from this user and this job.
pub fn take(socket: &OwnedFd, cookie: u64, ranks: usize) -> io::Result<Descriptors> {
    make_room_for(ranks);
    let mut all = Vec::new();
    while all.len() <= ranks {
        let (mut text, mut space) = (0u64, [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut parts = [IoSliceMut::new(text.as_mut_bytes())];
        let message = retry_on_intr(|| {
            net::recvmsg(socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let (mut ours, mut some) = (false, Vec::new());
        for item in control.drain() {
            match item {
                RecvAncillaryMessage::ScmRights(descriptors) => some.extend(descriptors),
                RecvAncillaryMessage::ScmCredentials(sender) => {
                    ours = sender.uid == rustix::process::getuid()
                }
                _ => {}
            }
        }
        if ours && text == cookie {
            if message.flags.contains(ReturnFlags::CTRUNC) {
                return Err(Errno::MFILE.into());
            }
            all.append(&mut some);
        }
    }
    Ok(Descriptors { memory: all.remove(0), eventfds: all })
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
