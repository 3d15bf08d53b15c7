//! Passes shared memory and descriptors over abstract Unix sockets.
//!
//! That asks nothing of the launcher, and unlike `/proc/PID/fd` it works between PID and user
//! namespaces, and for a program that cannot be traced.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::{Attachment, Backing, SharedMemory};
use crate::descriptor::with_stdio_reserved;

/// What a process tells its job, so that it can be sent to.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Address {
    name: u64,
    /// Known only within the job, so that it marks a message as the job's.
    pub cookie: u64,
}

impl Address {
    fn socket(&self) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new_abstract_name(format!("convoy-sm-{:016x}", self.name).as_bytes())?)
    }
}

/// The bytes of a message. The last two describe shared memory, and are otherwise zeros.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    cookie: u64,
    len: u64,
    segment_id: i64,
}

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

    pub fn address(&self) -> Address {
        self.address
    }

    /// Like [`Socket::send_descriptors`], it fails with `ETOOMANYREFS` while too many descriptors
    /// are in flight.
    pub fn send_memory(&self, to: &Address, memory: &SharedMemory) -> io::Result<()> {
        let header = |segment_id| Header { cookie: to.cookie, len: memory.len as u64, segment_id };
        match &memory.backing {
            Backing::File(file) => self.send(to, &header(0), &[file.as_fd()]),
            Backing::Segment(attached) => self.send(to, &header(attached.id.into()), &[]),
        }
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
        let flags = SendFlags::empty();
        retry_on_intr(|| net::sendmsg_addr(&self.descriptor, &to, &text, &mut control, flags))?;
        Ok(())
    }

    /// Passes over anything that is not from this user and this job.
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
            let (mut is_ours, mut descriptors) = (false, Vec::new());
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
