//! The system calls, and the error class of each way in which they fail.

use std::cell::Cell;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use convoy_core::buffer::Buffer;
use convoy_core::descriptor::above_stdio;
use convoy_core::{Class, Error, Result};
use rustix::fs::{Advice, AtFlags, CWD, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use crate::driver::Driver;

pub struct Storage {
    file: fs::File,
    path: PathBuf,
    is_regular: bool,
    /// The one that the ranks have agreed on.
    pub driver: Driver,
    bypasses_cache: bool,
    /// Whether this process has changed the file since it last flushed it.
    dirty: Cell<bool>,
}

/// Drops a prefix with which other libraries let a program name the kind of file system.
fn plain(path: &Path) -> &Path {
    const PREFIXES: [&str; 5] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:"];
    let bytes = path.as_os_str().as_bytes();
    let rest = PREFIXES.iter().find_map(|prefix| bytes.strip_prefix(prefix.as_bytes()));
    rest.map_or(path, |rest| Path::new(std::ffi::OsStr::from_bytes(rest)))
}

fn explain(doing: &str, path: &Path, cause: impl Into<io::Error>) -> Error {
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

/// Runs `action` on what a name stands for now. A network file system's client trusts what it
/// knows of a directory for up to a minute, in which another host may have made or replaced the file.
fn by_name<T>(path: &Path, action: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let revalidate = |directory: &Path| {
        let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
        // If the directory cannot be reached, `action` says why.
        let _ = rustix::fs::statx(CWD, directory, flags, StatxFlags::MTIME | StatxFlags::CTIME);
    };
    let path = plain(path);
    path.parent().into_iter().for_each(revalidate);
    match action(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            let directories: Vec<_> = path.ancestors().skip(1).collect();
            directories.into_iter().rev().for_each(revalidate);
            action(path)
        }
        result => result,
    }
}

pub fn delete(path: &Path) -> Result<()> {
    by_name(path, |path| fs::remove_file(path)).map_err(|cause| explain("delete", path, cause))
}

impl AsFd for Storage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Storage {
    pub fn open(path: &Path, flags: OFlags, permissions: u32) -> Result<Self> {
        let failed = |cause: io::Error| explain("open", path, cause);
        let mode = rustix::fs::Mode::from_bits_truncate(permissions);
        let open =
            |path: &Path| above_stdio(rustix::fs::open(path, flags | OFlags::CLOEXEC, mode)?);
        let file = fs::File::from(by_name(path, open).map_err(failed)?);
        let facts = file.metadata().map_err(failed)?;
        if facts.is_dir() {
            return Err(failed(Errno::ISDIR.into()));
        }
        Ok(Self {
            file,
            // The program may change its directory before the file is deleted on closing.
            path: std::path::absolute(plain(path)).map_err(failed)?,
            is_regular: facts.is_file(),
            driver: Driver::Posix,
            bypasses_cache: false,
            dirty: Cell::new(false),
        })
    }

    /// Sends every later access straight to the server, which then gets exactly the bytes written.
    pub fn bypass_cache(&mut self) -> Result<()> {
        rustix::fs::fcntl_getfl(&self.file)
            .and_then(|flags| rustix::fs::fcntl_setfl(&self.file, flags | OFlags::DIRECT))
            .map_err(|cause| explain("bypass this host's cache of", &self.path, cause))?;
        self.bypasses_cache = true;
        Ok(())
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    /// About how many bytes can be read in the time that one more read takes to begin.
    pub fn bytes_worth_a_call(&self) -> u64 {
        if self.bypasses_cache { 256 << 10 } else { 8 << 10 }
    }

    pub fn advise(&self, advice: Advice) {
        // Advice that is refused changes no result.
        let _ = rustix::fs::fadvise(&self.file, 0, None, advice);
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        self.revalidate();
        self.file
            .metadata()
            .map(|facts| facts.len())
            .map_err(|cause| explain("find the size of", &self.path, cause))
    }

    /// Has a client ask its server for the file's size, and for whether the file has changed.
    fn revalidate(&self) {
        if self.driver.is_incoherent() {
            let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH;
            // If the server cannot be reached, the next access says why.
            let _ = rustix::fs::statx(&self.file, "", flags, StatxFlags::BASIC_STATS);
        }
    }

    /// Forgets what this host has cached, so that what others have flushed is seen.
    pub fn refresh(&self) {
        self.revalidate();
        if self.driver.is_incoherent() {
            self.advise(Advice::DontNeed);
        }
    }

    /// [`Storage::refresh`], if this process reads through a cache that may be stale.
    pub fn drop_stale_cache(&self) {
        if !self.bypasses_cache {
            self.refresh();
        }
    }

    /// [`Storage::sync`], if other hosts cannot see this process's writes without it.
    pub fn flush_for_other_hosts(&self) -> Result<()> {
        if self.driver.is_incoherent() && !self.bypasses_cache { self.sync() } else { Ok(()) }
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.dirty.set(true);
        self.file.set_len(size).map_err(|cause| explain("resize", &self.path, cause))
    }

    pub fn reserve(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.dirty.set(true);
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => self.resize(size.max(self.size()?)),
            result => result.map_err(|cause| explain("allocate space for", &self.path, cause)),
        }
    }

    pub fn sync(&self) -> Result<()> {
        // A device such as /dev/null has nothing to flush.
        if self.dirty.get()
            && let Err(cause) = self.file.sync_data()
            && cause.kind() != ErrorKind::InvalidInput
        {
            return Err(explain("flush", &self.path, cause));
        }
        self.dirty.set(false);
        Ok(())
    }

    /// Some file systems report a failed write only when a descriptor is closed.
    pub fn check_writes(&self) -> Result<()> {
        // SAFETY: the duplicate belongs to nothing else.
        let closed = unsafe { libc::close(libc::dup(self.file.as_raw_fd())) } == 0;
        let cause = io::Error::last_os_error();
        if closed || Errno::from_io_error(&cause) == Some(Errno::BADF) {
            Ok(())
        } else {
            Err(explain("write", &self.path, cause))
        }
    }

    /// `bytes` is in one piece.
    pub fn write(&self, offset: u64, bytes: &Buffer) -> Result<()> {
        self.dirty.set(true);
        let written = self.transfer("write", offset, bytes, |file, from, len, offset| {
            // SAFETY: the bytes are in the buffer, and are only read.
            unsafe { libc::pwrite(file, from, len, offset) }
        })?;
        if written < bytes.len() {
            return Err(explain("write", &self.path, ErrorKind::WriteZero));
        }
        Ok(())
    }

    /// Returns how much there was before the end of the file. `into` is in one piece.
    pub fn read(&self, offset: u64, into: &Buffer) -> Result<usize> {
        let read = |from: usize| {
            let (offset, rest) = (offset + from as u64, into.slice(from..into.len()));
            self.transfer("read", offset, &rest, |file, to, len, offset| {
                // SAFETY: the bytes are in a buffer that was made to be read into.
                unsafe { libc::pread(file, to, len, offset) }
            })
        };
        let filled = read(0)?;
        if filled == into.len() || !self.driver.is_incoherent() {
            return Ok(filled);
        }
        // The client may have stopped at a size that is out of date.
        self.revalidate();
        Ok(filled + read(filled)?)
    }

    /// Repeats a system call until the buffer is done, or the call moves nothing. The call gets raw
    /// pointers, since the memory may be constant or not yet initialised.
    fn transfer(
        &self,
        doing: &str,
        offset: u64,
        buffer: &Buffer,
        call: impl Fn(libc::c_int, *mut libc::c_void, usize, i64) -> isize,
    ) -> Result<usize> {
        let start = buffer.region().expect("the buffer is in one piece").cast::<u8>().as_ptr();
        let (file, mut done) = (self.file.as_raw_fd(), 0);
        while done < buffer.len() {
            let (address, at) = (start.wrapping_add(done).cast(), (offset + done as u64) as i64);
            match usize::try_from(call(file, address, buffer.len() - done, at)) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(_) => match io::Error::last_os_error() {
                    cause if cause.kind() == ErrorKind::Interrupted => {}
                    cause if cause.kind() == ErrorKind::InvalidInput && self.bypasses_cache => {
                        return Err(with_remedy(
                            explain(doing, &self.path, cause),
                            "the file system seems to need aligned accesses for O_DIRECT; if its \
                             clients write only the bytes that they are given, set io_driver to buffered",
                        ));
                    }
                    cause => return Err(explain(doing, &self.path, cause)),
                },
            }
        }
        Ok(done)
    }
}
