//! The system calls, and the error class of each way in which they fail.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use convoy_core::{Class, Error, Result};
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;

pub struct Storage {
    file: fs::File,
    path: PathBuf,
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

pub fn delete(path: &Path) -> Result<()> {
    fs::remove_file(plain(path)).map_err(|cause| explain("delete", path, cause))
}

impl Storage {
    pub fn open(path: &Path, flags: OFlags, permissions: u32) -> Result<Self> {
        let failed = |cause: io::Error| explain("open", path, cause);
        let mode = rustix::fs::Mode::from_bits_truncate(permissions);
        let file = rustix::fs::open(plain(path), flags | OFlags::CLOEXEC, mode);
        let file = fs::File::from(file.map_err(|cause| failed(cause.into()))?);
        if file.metadata().map_err(failed)?.is_dir() {
            return Err(failed(Errno::ISDIR.into()));
        }
        // The program may change its directory before the file is deleted on closing.
        Ok(Self { file, path: std::path::absolute(plain(path)).map_err(failed)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        self.file
            .metadata()
            .map(|facts| facts.len())
            .map_err(|cause| explain("find the size of", &self.path, cause))
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.file.set_len(size).map_err(|cause| explain("resize", &self.path, cause))
    }

    pub fn reserve(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => self.resize(size.max(self.size()?)),
            result => result.map_err(|cause| explain("allocate space for", &self.path, cause)),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self.file.sync_data() {
            // A device such as /dev/null has nothing to flush.
            Err(cause) if cause.kind() != ErrorKind::InvalidInput => {
                Err(explain("flush", &self.path, cause))
            }
            _ => Ok(()),
        }
    }

    /// A network file system reports a failed write only when a descriptor is closed.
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

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|cause| explain("write", &self.path, cause))
    }

    /// Returns how much there was before the end of the file.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < bytes.len() {
            match self.file.read_at(&mut bytes[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(explain("read", &self.path, cause)),
            }
        }
        Ok(filled)
    }

    /// Runs `access` while no other process writes these bytes, or if `writes` reads them either.
    pub fn exclusively<T>(
        &self,
        bytes: Range<u64>,
        writes: bool,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.lock(&bytes, if writes { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let result = access();
        self.lock(&bytes, libc::F_UNLCK).and(result)
    }

    fn lock(&self, bytes: &Range<u64>, kind: libc::c_int) -> Result<()> {
        let (l_start, l_len) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
        let lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start,
            l_len,
            l_pid: 0,
        };
        // SAFETY: the command takes a pointer to this structure.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &lock) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::Interrupted {
                return Err(explain("lock", &self.path, cause)
                    .context("atomic mode needs a file system with locks"));
            }
        }
        Ok(())
    }
}
