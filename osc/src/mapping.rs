//! Memory that a window allocates: one process's own, or shared by the ranks of a host.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Mapping {
    base: *mut u8,
    len: usize,
}

/// Tells another process of the host where to find a `memfd`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ticket {
    /// 0 if there is none.
    pid: u32,
    descriptor: i32,
    /// In another PID namespace the numbers would name some other file.
    inode: u64,
}

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        let len = len.max(1);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), len, ACCESS, MapFlags::PRIVATE) }?;
        Ok(Self { base: base.cast(), len })
    }

    /// Makes memory to share. The ticket is good while the descriptor is open.
    pub fn offer(len: usize) -> io::Result<(OwnedFd, Ticket)> {
        let file = rustix::fs::memfd_create("convoy-window", MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, len as u64)?;
        let inode = rustix::fs::fstat(&file)?.st_ino;
        let ticket = Ticket { pid: std::process::id(), descriptor: file.as_raw_fd(), inode };
        Ok((file, ticket))
    }

    pub fn shared(Ticket { pid, descriptor, inode }: Ticket, len: usize) -> io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        if rustix::fs::stat(&path)?.st_ino != inode {
            return Err(io::Error::other("the ranks are in different PID namespaces"));
        }
        let file = rustix::fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap(ptr::null_mut(), len, ACCESS, MapFlags::SHARED, &file, 0) }?;
        Ok(Self { base: base.cast(), len })
    }

    /// Aligned to a page.
    pub fn base(&self) -> *mut u8 {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the window is gone, and the program may no longer use its memory.
        let _ = unsafe { rustix::mm::munmap(self.base.cast(), self.len) };
    }
}
