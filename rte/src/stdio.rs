//! The C program's standard streams.

use std::io::Write;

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

/// Skips the program's exit handlers, which may well call MPI.
pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(crate::abort_status(code).into()) }
}
