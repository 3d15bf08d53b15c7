//! Passes shared memory and descriptors over abstract Unix sockets.
//!
//! That asks nothing of the launcher, and unlike `/proc/PID/fd` it works between PID and user
//! namespaces, and for a program that cannot be traced.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::{Attachment, Backing, SharedMemory};
use crate::descriptor::with_stdio_reserved;

/// The address of a [`Socket`], which a process publishes within its job.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Address {
    name: u64,
    /// A random number that only the job knows. A message that lacks it is dropped.
    pub cookie: u64,
}

impl Address {
    fn socket(&self) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new_abstract_name(format!("convoy-sm-{:016x}", self.name).as_bytes())?)
    }
}

/// The body of a message. `len` and `segment_id` describe shared memory, or else are zero.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    cookie: u64,
    len: u64,
    segment_id: i64,
}

/// Shared memory in the form in which it is sent. Unlike [`SharedMemory`], any thread may hold it.
pub struct Handle {
    /// A `memfd`. Without one, the memory is the System V segment `segment_id`.
    file: Option<OwnedFd>,
    segment_id: i64,
    len: u64,
}

impl SharedMemory {
    /// Returns a handle, which is valid for as long as this memory lives.
    pub fn handle(&self) -> io::Result<Handle> {
        let (file, segment_id) = match &self.backing {
            Backing::File(file) => (Some(with_stdio_reserved(|| file.try_clone())?), 0),
            Backing::Segment(attached) => (None, attached.id.into()),
        };
        Ok(Handle { file, segment_id, len: self.len as u64 })
    }
}

/// A socket that passes memory and descriptors between the processes of one user.
pub struct Socket {
    descriptor: OwnedFd,
    address: Address,
}

const CONTROL_BYTES: usize =
    rustix::cmsg_space!(ScmRights(Socket::MAX_DESCRIPTORS), ScmCredentials(1));

impl Socket {
    /// The kernel's limit for one message.
    pub const MAX_DESCRIPTORS: usize = 253;

    pub fn open() -> io::Result<Self> {
        let mut address = Address::default();
        getrandom(address.as_mut_bytes(), GetRandomFlags::empty())?;
        let descriptor = with_stdio_reserved(|| {
            net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
        })?;
        net::sockopt::set_socket_passcred(&descriptor, true)?;
        net::bind(&descriptor, &address.socket()?)?;
        Ok(Self { descriptor, address })
    }

    /// Takes over a connected `SOCK_SEQPACKET` socket, if its peer belongs to this user. Messages
    /// go to that peer, at the address that [`Socket::address`] returns.
    pub fn connected(descriptor: OwnedFd) -> io::Result<Self> {
        if peer_user(descriptor.as_fd())? != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("a process of another user has taken the socket's name"));
        }
        Ok(Self { descriptor, address: Address::default() })
    }

    fn is_connected(&self) -> bool {
        self.address.name == 0
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// Sends shared memory. Every kind of send fails with `ETOOMANYREFS` while too many descriptors
    /// are in flight.
    pub fn send_memory(&self, to: &Address, memory: &SharedMemory) -> io::Result<()> {
        let header = |segment_id| Header { cookie: to.cookie, len: memory.len as u64, segment_id };
        match &memory.backing {
            Backing::File(file) => self.send(to, &header(0), &[file.as_fd()]),
            Backing::Segment(attached) => self.send(to, &header(attached.id.into()), &[]),
        }
    }

    /// Does what [`Socket::send_memory`] does, for a thread that does not hold the memory.
    pub fn send_handle(&self, to: &Address, handle: &Handle) -> io::Result<()> {
        let header = Header { cookie: to.cookie, len: handle.len, segment_id: handle.segment_id };
        self.send(to, &header, handle.file.as_ref().map(AsFd::as_fd).as_slice())
    }

    /// Waits for what [`Socket::send_memory`] sends.
    pub fn receive_memory(&self) -> io::Result<SharedMemory> {
        let (Header { len, segment_id, .. }, mut descriptors) = self.receive()?;
        let len = len as usize;
        let backing = match descriptors.pop() {
            Some(file) => Backing::File(file),
            None => Backing::Segment(Attachment::attach(segment_id as _, len)?.into()),
        };
        Ok(SharedMemory { backing, len })
    }

    pub fn send_descriptors(&self, to: &Address, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send(to, &Header { cookie: to.cookie, len: 0, segment_id: 0 }, descriptors)
    }

    pub fn receive_descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        self.receive().map(|(_, descriptors)| descriptors)
    }

    fn send(&self, to: &Address, header: &Header, rights: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(rights));
        let (to, text) = (to.socket()?, [IoSlice::new(header.as_bytes())]);
        // A connected socket ignores the address.
        let flags = SendFlags::NOSIGNAL;
        retry_on_intr(|| net::sendmsg_addr(&self.descriptor, &to, &text, &mut control, flags))?;
        Ok(())
    }

    /// Waits for a message, and drops any that is not from this user and this job.
    fn receive(&self) -> io::Result<(Header, Vec<OwnedFd>)> {
        loop {
            let (mut header, mut space) =
                (Header::new_zeroed(), [MaybeUninit::uninit(); CONTROL_BYTES]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let mut parts = [IoSliceMut::new(header.as_mut_bytes())];
            let flags = RecvFlags::CMSG_CLOEXEC;
            let message = with_stdio_reserved(|| {
                retry_on_intr(|| net::recvmsg(&self.descriptor, &mut parts, &mut control, flags))
            })?;
            if self.is_connected() && message.bytes == 0 {
                return Err(Errno::CONNRESET.into());
            }
            let (mut is_ours, mut descriptors) = (self.is_connected(), Vec::new());
            for item in control.drain() {
                match item {
                    RecvAncillaryMessage::ScmRights(rights) => descriptors.extend(rights),
                    RecvAncillaryMessage::ScmCredentials(sender) => {
                        is_ours = sender.uid == rustix::process::getuid();
                    }
                    _ => {}
                }
            }
            if is_ours && header.cookie == self.address.cookie {
                return match message.flags.contains(ReturnFlags::CTRUNC) {
                    true => Err(Errno::MFILE.into()),
                    false => Ok((header, descriptors)),
                };
            }
        }
    }
}

/// Returns the effective user of a connected socket's peer. Rustix's call cannot be used: the
/// peer's process id is 0 across PID namespaces, which its type cannot hold.
pub fn peer_user(socket: BorrowedFd<'_>) -> io::Result<libc::uid_t> {
    peer_credentials(socket).map(|peer| peer.uid)
}

/// The process id is 0 if the peer is in a PID namespace that this process cannot see into.
pub fn peer_credentials(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (socket, place) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `place` points to `size` writable bytes.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size) };
    super::checked(result).map(|_| peer)
}
