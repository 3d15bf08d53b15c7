//! The C program's standard streams.

use std::io::Write;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, Stat, fstat};
use rustix::io::ioctl_fionread;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
}

/// The launcher's pipe would make `printf` hold whole blocks back, and lose them when a job is ended.
pub fn buffer_by_line() {
    // SAFETY: the C library initialises `stdout` before any code of ours runs, and locks it itself.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
    }
}

/// Not `fflush(NULL)`, which would wait for any thread that is blocked reading a stream.
pub fn flush() {
    // SAFETY: as above.
    unsafe {
        libc::fflush(stdout);
        libc::fflush(stderr);
    }
}

/// Writes a message to standard error, in one call. If that is closed, there is nobody to tell.
pub fn say(message: &str) {
    let _ = std::io::stderr().write_all(format!("convoy: {}\n", message.trim_end()).as_bytes());
}

pub fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

/// Skips the program's exit handlers, which may well call MPI.
pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(crate::abort_status(code).into()) }
}

/// Gives a launcher that reads our output from pipes a moment to take it, before it kills the job.
pub fn await_reader() {
    let is_unread = |pipe| {
        let is_pipe = |status: Stat| FileType::from_raw_mode(status.st_mode) == FileType::Fifo;
        fstat(pipe).is_ok_and(is_pipe) && ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0)
    };
    let (output, errors) = (std::io::stdout(), std::io::stderr());
    let deadline = Instant::now() + Duration::from_secs(1);
    while (is_unread(output.as_fd()) || is_unread(errors.as_fd())) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}
