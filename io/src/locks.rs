//! The kernel's locks on ranges of a file, which belong to its open file description.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::io::Errno;

use crate::Direction;
use crate::storage::Storage;

pub enum TryLock {
    Acquired,
    Refused,
}

impl Storage {
    pub fn try_lock(&self, bytes: &Range<u64>, direction: Direction) -> io::Result<TryLock> {
        match self.fcntl_lock(libc::F_OFD_SETLK, lock_type(direction), bytes) {
            Ok(_) => Ok(TryLock::Acquired),
            Err(cause) => match Errno::from_io_error(&cause) {
                Some(Errno::AGAIN | Errno::ACCESS) => Ok(TryLock::Refused),
                _ => Err(cause),
            },
        }
    }

    /// Whether another process has a lock on the bytes that conflicts with such an access.
    pub fn is_locked(&self, bytes: &Range<u64>, direction: Direction) -> io::Result<bool> {
        let found = self.fcntl_lock(libc::F_OFD_GETLK, lock_type(direction), bytes)?;
        Ok(libc::c_int::from(found.l_type) != libc::F_UNLCK)
    }

    pub fn unlock(&self, bytes: &Range<u64>) -> io::Result<()> {
        self.fcntl_lock(libc::F_OFD_SETLK, libc::F_UNLCK, bytes).map(drop)
    }

    fn fcntl_lock(
        &self,
        command: libc::c_int,
        lock_type: libc::c_int,
        bytes: &Range<u64>,
    ) -> io::Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: lock_type as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: bytes.start as i64,
            l_len: (bytes.end - bytes.start) as i64,
            l_pid: 0,
        };
        self.with_file(|file| {
            // SAFETY: both commands take a pointer to this structure.
            while unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } != 0 {
                let cause = io::Error::last_os_error();
                if cause.kind() != io::ErrorKind::Interrupted {
                    return Err(cause);
                }
            }
            Ok(lock)
        })
    }
}

fn lock_type(direction: Direction) -> libc::c_int {
    match direction {
        Direction::Read => libc::F_RDLCK,
        Direction::Write => libc::F_WRLCK,
    }
}
