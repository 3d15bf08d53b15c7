//! Memory that the processes of a host share, and how it gets from one to the others.
//!
//! It has no name in any file system, and goes when its last user does.

mod handover;
mod process;

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;

pub use handover::{Address, Handle, Socket, peer_credentials, peer_user};
pub use process::Process;
use rustix::fs::MemfdFlags;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::descriptor::above_stdio;

pub struct SharedMemory {
    backing: Backing,
    len: usize,
}

enum Backing {
    File(OwnedFd),
    /// A System V segment, for memory that is larger than `ulimit -f`. A `memfd` counts as a file,
    /// and growing one past that limit raises SIGXFSZ. A segment has no such limit, but must be
    /// mapped whole, and is visible only in its IPC namespace.
    Segment(Rc<Attachment>),
}

impl SharedMemory {
    /// Creates zeroed memory, whose pages cost nothing until they are touched. `name` shows in
    /// `/proc/PID/maps`.
    pub fn create(name: &str, len: usize) -> io::Result<Self> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| len as u64 > limit) {
            return Ok(Self { backing: Backing::Segment(Attachment::create(len)?.into()), len });
        }
        let file = above_stdio(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?)?;
        rustix::fs::ftruncate(&file, len as u64)?;
        Ok(Self { backing: Backing::File(file), len })
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Maps part of the memory. `bytes` is not empty, and begins on a page.
    pub fn map(&self, bytes: Range<usize>) -> io::Result<Mapping> {
        assert!(bytes.end <= self.len, "a mapping lies outside its memory");
        match &self.backing {
            Backing::File(file) => Mapping::from_mmap(bytes.len(), |len| {
                let (place, offset) = (ptr::null_mut(), bytes.start as u64);
                // SAFETY: the kernel chooses the address, so nothing is replaced.
                unsafe { rustix::mm::mmap(place, len, READ_WRITE, MapFlags::SHARED, file, offset) }
            }),
            Backing::Segment(whole) => Ok(Mapping {
                // SAFETY: it lies in the attachment.
                base: unsafe { whole.base.add(bytes.start) },
                len: bytes.len(),
                containing_segment: Some(whole.clone()),
            }),
        }
    }
}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Memory that can be read and written for as long as this lives.
pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
    containing_segment: Option<Rc<Attachment>>,
}

impl Mapping {
    /// Maps zeroed memory that no other process sees.
    pub fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        Self::from_mmap(len.max(1), |len| unsafe {
            rustix::mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE)
        })
    }

    fn from_mmap<T>(
        len: usize,
        mmap: impl FnOnce(usize) -> rustix::io::Result<*mut T>,
    ) -> io::Result<Self> {
        let base = NonNull::new(mmap(len)?.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { base, len, containing_segment: None })
    }

    /// Returns the start of the mapping, which is aligned to a page.
    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.containing_segment.is_none() {
            // SAFETY: the mapping is this value's own, and its users are done with it.
            let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.len) };
        }
    }
}

/// A System V segment that is mapped here.
struct Attachment {
    id: c_int,
    base: NonNull<u8>,
}

impl Attachment {
    fn create(len: usize) -> io::Result<Self> {
        // SAFETY: it takes only numbers.
        let id =
            checked(unsafe { libc::shmget(libc::IPC_PRIVATE, len, libc::SHM_NORESERVE | 0o600) })?;
        let attached = Self::attach(id, len);
        // Linux lets others attach a removed segment, and frees it when the last has detached.
        // SAFETY: this command takes no buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        attached
    }

    fn attach(id: c_int, len: usize) -> io::Result<Self> {
        // SAFETY: zeros are a valid `shmid_ds`, and the pointer is to a live one.
        let size = unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            checked(libc::shmctl(id, libc::IPC_STAT, &mut status)).map(|_| status.shm_segsz)
        };
        if size.ok() != Some(len) {
            return Err(io::Error::other(
                "it is larger than `ulimit -f`, and the ranks have different IPC namespaces",
            ));
        }
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { libc::shmat(id, ptr::null(), 0) };
        let base = NonNull::new(base.cast()).filter(|base| base.addr().get() != usize::MAX);
        Ok(Self { id, base: base.ok_or_else(io::Error::last_os_error)? })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: every mapping of a part of it has gone.
        unsafe { libc::shmdt(self.base.as_ptr().cast()) };
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
