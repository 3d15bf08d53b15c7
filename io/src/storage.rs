//! The system calls on a file, and the error class of each way in which they fail.
//!
//! Any of them may block, so they are called only through the [executor](crate::executor), and from
//! any thread.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{PoisonError, RwLock};

use convoy_core::descriptor::above_stdio;
use convoy_core::{Class, Error, Result};
use rustix::fs::{Advice, AtFlags, CWD, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::driver::Driver;
use crate::raw_bytes::RawBytes;

/// This process's descriptor of an open file.
pub struct Storage {
    /// The open file, until [`Storage::close`].
    file: RwLock<Option<fs::File>>,
    path: PathBuf,
    is_regular: bool,
    /// The driver that the ranks have agreed on.
    pub driver: Driver,
    bypasses_cache: bool,
    /// How many changes this process has made to the file, and how many of those it has flushed.
    changes: AtomicU64,
    flushed_changes: AtomicU64,
}

/// Drops a prefix with which other libraries let a program name the kind of file system.
fn without_file_system_prefix(path: &Path) -> &Path {
    const PREFIXES: [&str; 5] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:"];
    let bytes = path.as_os_str().as_bytes();
    let rest = PREFIXES.iter().find_map(|prefix| bytes.strip_prefix(prefix.as_bytes()));
    rest.map_or(path, |rest| Path::new(std::ffi::OsStr::from_bytes(rest)))
}

/// Turns a system call's error into one of MPI's classes (MPI 5.0, "I/O Error Classes").
fn to_mpi_error(doing: &str, path: &Path, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let class = match Errno::from_io_error(&cause) {
        Some(Errno::NOENT) => Class::NoSuchFile,
        Some(Errno::EXIST) => Class::FileExists,
        Some(Errno::ACCESS | Errno::PERM) => Class::Access,
        Some(Errno::ROFS) => Class::ReadOnly,
        Some(Errno::NOSPC | Errno::FBIG) => Class::NoSpace,
        Some(Errno::DQUOT) => Class::Quota,
        Some(Errno::BUSY | Errno::TXTBSY) => Class::FileInUse,
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Class::BadFile,
        _ if cause.kind() == ErrorKind::WriteZero => Class::NoSpace,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {doing} {}: {cause}", path.display()))
}

pub fn with_remedy(error: Error, remedy: &str) -> Error {
    Error::new(error.class(), format_args!("{error}; {remedy}"))
}

/// Runs `action` on the file that a name stands for now. The client of a network file system trusts
/// its cache of a directory for up to a minute, in which another host may make or replace the file.
fn with_revalidated_path<T>(path: &Path, action: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let revalidate = |directory: &Path| {
        let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
        // If the directory cannot be reached, `action` says why.
        let _ = rustix::fs::statx(CWD, directory, flags, StatxFlags::MTIME | StatxFlags::CTIME);
    };
    let path = without_file_system_prefix(path);
    if let Some(parent) = path.parent() {
        revalidate(parent);
    }
    match action(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            let directories: Vec<_> = path.ancestors().skip(1).collect();
            for directory in directories.into_iter().rev() {
                revalidate(directory);
            }
            action(path)
        }
        result => result,
    }
}

pub fn delete(path: &Path) -> Result<()> {
    with_revalidated_path(path, |path| fs::remove_file(path))
        .map_err(|cause| to_mpi_error("delete", path, cause))
}

impl Storage {
    pub fn open(path: &Path, flags: OFlags, permissions: u32) -> Result<Self> {
        let failed = |cause: io::Error| to_mpi_error("open", path, cause);
        let mode = rustix::fs::Mode::from_bits_truncate(permissions);
        let open =
            |path: &Path| above_stdio(rustix::fs::open(path, flags | OFlags::CLOEXEC, mode)?);
        let file = fs::File::from(with_revalidated_path(path, open).map_err(failed)?);
        let metadata = file.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(failed(Errno::ISDIR.into()));
        }
        Ok(Self {
            file: RwLock::new(Some(file)),
            // The program may change its directory before the file is deleted on closing.
            path: std::path::absolute(without_file_system_prefix(path)).map_err(failed)?,
            is_regular: metadata.is_file(),
            driver: Driver::Posix,
            bypasses_cache: false,
            changes: AtomicU64::new(0),
            flushed_changes: AtomicU64::new(0),
        })
    }

    /// Closes the descriptor. Some file systems report a failed write only now.
    pub fn close(&self) -> Result<()> {
        let file = self.file.write().unwrap_or_else(PoisonError::into_inner).take();
        // SAFETY: nothing else has the descriptor any more.
        if file.is_some_and(|file| unsafe { libc::close(file.into_raw_fd()) } != 0) {
            return Err(to_mpi_error("write", &self.path, io::Error::last_os_error()));
        }
        Ok(())
    }

    /// Makes system calls on the descriptor, which stays open meanwhile.
    pub fn with_file<T>(&self, calls: impl FnOnce(&fs::File) -> io::Result<T>) -> io::Result<T> {
        let file = self.file.read().unwrap_or_else(PoisonError::into_inner);
        calls(file.as_ref().ok_or(Errno::BADF)?)
    }

    /// Does the same as [`Storage::with_file`], and says in an error what was being done.
    fn with_file_or_mpi_error<T>(
        &self,
        doing: &str,
        calls: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Result<T> {
        self.with_file(calls).map_err(|cause| to_mpi_error(doing, &self.path, cause))
    }

    /// Does the same as [`Storage::with_file_or_mpi_error`], for calls that change the file.
    fn modify_file<T>(
        &self,
        doing: &str,
        calls: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Result<T> {
        let result = self.with_file_or_mpi_error(doing, calls);
        self.changes.fetch_add(1, SeqCst);
        result
    }

    /// Sends every later access straight to the server, which then gets exactly the bytes written.
    pub fn bypass_cache(&mut self) -> Result<()> {
        self.with_file_or_mpi_error("bypass this host's cache of", |file| {
            Ok(rustix::fs::fcntl_setfl(file, rustix::fs::fcntl_getfl(file)? | OFlags::DIRECT)?)
        })?;
        self.bypasses_cache = true;
        Ok(())
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    /// Returns about how many bytes can be read in the time that one more read takes to begin. That
    /// time is a system call if the cache is used, and a round trip to the server if not.
    pub fn read_overhead_bytes(&self) -> u64 {
        if self.bypasses_cache { 256 << 10 } else { 8 << 10 }
    }

    pub fn advise(&self, advice: Advice) {
        // Advice that is refused changes no result.
        let _ = self.with_file(|file| Ok(rustix::fs::fadvise(file, 0, None, advice)?));
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        self.revalidate();
        self.with_file_or_mpi_error("find the size of", |file| Ok(file.metadata()?.len()))
    }

    /// Has the client ask its server for the file's size, and for whether the file has changed.
    fn revalidate(&self) {
        if self.driver.is_incoherent() {
            let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
            // If the server cannot be reached, the next access says why.
            let _ = self
                .with_file(|file| Ok(rustix::fs::statx(file, "", flags, StatxFlags::BASIC_STATS)?));
        }
    }

    /// Drops what this host has cached, so that it sees what other hosts have flushed.
    pub fn revalidate_and_drop_cache(&self) {
        self.revalidate();
        if self.driver.is_incoherent() {
            self.advise(Advice::DontNeed);
        }
    }

    /// Whether this process goes through a cache that other hosts do not keep up to date.
    pub fn has_private_cache(&self) -> bool {
        self.driver.is_incoherent() && !self.bypasses_cache
    }

    /// Calls [`Storage::revalidate_and_drop_cache`] if this process's reads may be stale.
    pub fn drop_stale_cache(&self) {
        if self.has_private_cache() {
            self.revalidate_and_drop_cache();
        }
    }

    /// Calls [`Storage::sync`] if other hosts cannot see this process's writes without it.
    pub fn flush_for_other_hosts(&self) -> Result<()> {
        if self.has_private_cache() { self.sync() } else { Ok(()) }
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.modify_file("resize", |file| file.set_len(size))
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let allocated =
            self.modify_file("allocate space for", |file| {
                match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size) {
                    Err(Errno::OPNOTSUPP) => Ok(None),
                    result => Ok(Some(result?)),
                }
            })?;
        match allocated {
            Some(()) => Ok(()),
            None => self.resize(size.max(self.size()?)),
        }
    }

    /// Flushes this process's changes, if it has made any since the last time.
    pub fn sync(&self) -> Result<()> {
        let changes = self.changes.load(SeqCst);
        if self.flushed_changes.load(SeqCst) < changes {
            self.with_file_or_mpi_error("flush", |file| match file.sync_data() {
                // A device such as /dev/null has nothing to flush.
                Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
                result => result,
            })?;
            self.flushed_changes.fetch_max(changes, SeqCst);
        }
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: RawBytes) -> Result<()> {
        let written = self.transfer("write", offset, bytes, |file, from, len, offset| {
            // SAFETY: the bytes are valid, and are only read.
            unsafe { libc::pwrite(file, from, len, offset) }
        });
        self.changes.fetch_add(1, SeqCst);
        if written? < bytes.len() {
            return Err(to_mpi_error("write", &self.path, ErrorKind::WriteZero));
        }
        Ok(())
    }

    /// Fills `into`, and returns how many bytes there were before the end of the file.
    pub fn read(&self, offset: u64, into: RawBytes) -> Result<usize> {
        let read_from = |start: usize| {
            let (offset, rest) = (offset + start as u64, into.slice(start..into.len()));
            self.transfer("read", offset, rest, |file, to, len, offset| {
                // SAFETY: the bytes are valid, and are there to be read into.
                unsafe { libc::pread(file, to, len, offset) }
            })
        };
        let filled = read_from(0)?;
        if filled == into.len() || !self.driver.is_incoherent() {
            return Ok(filled);
        }
        // The client may have stopped at a size that is out of date.
        self.revalidate();
        Ok(filled + read_from(filled)?)
    }

    /// Reads as many of the first bytes as this host has cached, and returns how many those are.
    pub fn read_cached(&self, offset: u64, into: RawBytes) -> usize {
        let part = libc::iovec { iov_base: into.address().cast(), iov_len: into.len() };
        let read = |file: &fs::File| {
            // SAFETY: the bytes are valid, and are there to be read into.
            Ok(unsafe {
                libc::preadv2(file.as_raw_fd(), &part, 1, offset as i64, libc::RWF_NOWAIT)
            })
        };
        // The read that follows reports any error.
        if self.bypasses_cache {
            0
        } else {
            self.with_file(read).map_or(0, |count| count.max(0) as usize)
        }
    }

    /// Repeats a system call until it has moved all of `bytes` or moves nothing, and returns how
    /// many it has moved.
    fn transfer(
        &self,
        doing: &str,
        offset: u64,
        bytes: RawBytes,
        call: impl Fn(libc::c_int, *mut libc::c_void, usize, i64) -> isize,
    ) -> Result<usize> {
        let moved = self.with_file(|file| {
            let mut done = 0;
            while done < bytes.len() {
                let (rest, at) = (bytes.slice(done..bytes.len()), (offset + done as u64) as i64);
                match usize::try_from(call(file.as_raw_fd(), rest.address().cast(), rest.len(), at))
                {
                    Ok(0) => break,
                    Ok(count) => done += count,
                    Err(_) => match io::Error::last_os_error() {
                        cause if cause.kind() == ErrorKind::Interrupted => {}
                        cause => return Err(cause),
                    },
                }
            }
            Ok(done)
        });
        moved.map_err(|cause| match cause.kind() {
            ErrorKind::InvalidInput if self.bypasses_cache => with_remedy(
                to_mpi_error(doing, &self.path, cause),
                "the file system seems to need aligned accesses for O_DIRECT; if its clients write \
                 only the bytes that they are given, set io_driver to buffered",
            ),
            _ => to_mpi_error(doing, &self.path, cause),
        })
    }
}
