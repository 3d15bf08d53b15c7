//! Stops and resumes the threads of this process's descendants with ptrace.
//!
//! A process is traced only while its stacks are read, unless it is watched. The kernel stops a
//! watched process at each signal, so its stack can be read before the signal kills it.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use libc::{
    PTRACE_CONT, PTRACE_DETACH, PTRACE_EVENT_STOP, PTRACE_GETREGSET, PTRACE_INTERRUPT,
    PTRACE_LISTEN, PTRACE_O_TRACECLONE, PTRACE_SEIZE, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
    SIGSYS, SIGTRAP,
};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::image::{RegisterSet, Registers};

/// How long the threads have to stop, counted from the last one that did.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(1);
/// The signals with which a program's own fault kills it.
const CRASH_SIGNALS: [i32; 7] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS];

/// A traced thread that waits to be resumed.
pub struct Stop {
    pub thread: i32,
    /// The signal, with ptrace's event in the bits above it.
    code: i32,
}

impl Stop {
    /// Takes the status that `waitpid` has given for a thread that has stopped.
    pub fn new(thread: i32, status: i32) -> Self {
        Self { thread, code: status >> 8 }
    }

    pub fn process(&self) -> Option<i32> {
        status_field(self.thread, "Tgid")?.parse().ok()
    }

    /// Whether the signal that the thread is about to get is a fault that will kill its process.
    pub fn is_crash(&self) -> bool {
        CRASH_SIGNALS.contains(&self.code) && !has_handler(self.thread, self.code)
    }

    pub(super) fn registers(&self) -> io::Result<Registers> {
        let mut set: RegisterSet = [0; _];
        let mut buffer =
            libc::iovec { iov_base: set.as_mut_ptr().cast(), iov_len: size_of_val(&set) };
        let kind = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel writes at most `iov_len` bytes, into `set`.
        match unsafe { libc::ptrace(PTRACE_GETREGSET, self.thread, kind, &raw mut buffer) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(set.into()),
        }
    }
}

#[derive(Default)]
pub struct Tracer {
    watched: HashSet<i32>,
}

impl Tracer {
    /// Watches a process from now on, if the system allows it. A process that handles SIGSEGV is left
    /// alone: it has a sanitizer, which cannot work under ptrace, or a runtime that prints stacks.
    pub fn watch(&mut self, pid: i32) {
        if !has_handler(pid, SIGSEGV) {
            self.watched.insert(pid);
            for thread in threads_of(pid).unwrap_or_default() {
                let _ = request(PTRACE_SEIZE, thread, PTRACE_O_TRACECLONE);
            }
        }
    }

    /// Stops the threads of each process, and returns those that did stop, the main one first. One
    /// that stops later is reported by `waitpid`, and must be resumed too.
    pub(super) fn stop_all(&self, pids: &[i32]) -> Vec<io::Result<Vec<Stop>>> {
        let interrupted = Vec::from_iter(pids.iter().map(|&pid| interrupt(pid)));
        let mut deadline = Instant::now() + STOP_TIMEOUT;
        let collect = |(threads, &pid): (io::Result<Vec<i32>>, _)| {
            let stops = threads?.into_iter().filter_map(|it| await_stop(it, &mut deadline));
            match Vec::from_iter(stops) {
                stops if !stops.is_empty() => Ok(stops),
                _ => Err(unless_ended(pid, io::ErrorKind::TimedOut)),
            }
        };
        interrupted.into_iter().zip(pids).map(collect).collect()
    }

    /// Lets a thread go on as if it had not been traced.
    pub fn resume(&self, stop: Stop) {
        let (event, signal) = (stop.code >> 8, stop.code & 0xff);
        let is_watched =
            !self.watched.is_empty() && stop.process().is_some_and(|it| self.watched.contains(&it));
        let (how, signal) = match (is_watched, event) {
            (false, 0) => (PTRACE_DETACH, signal),
            (false, _) => (PTRACE_DETACH, 0),
            (true, 0) => (PTRACE_CONT, signal),
            // The process is stopped by job control, and stays so until SIGCONT.
            (true, PTRACE_EVENT_STOP) if signal != SIGTRAP => (PTRACE_LISTEN, 0),
            (true, _) => (PTRACE_CONT, 0),
        };
        // The request fails only if the thread has been killed.
        let _ = request(how, stop.thread, signal);
    }
}

/// Asks a process's threads to stop, and returns those that will.
fn interrupt(pid: i32) -> io::Result<Vec<i32>> {
    let mut threads = threads_of(pid)?;
    threads.retain(|&thread| {
        // This fails for a thread that is traced already, and the next then tells by whom.
        let _ = request(PTRACE_SEIZE, thread, 0);
        request(PTRACE_INTERRUPT, thread, 0).is_ok()
    });
    if threads.is_empty() {
        Err(unless_ended(pid, io::ErrorKind::PermissionDenied))
    } else {
        Ok(threads)
    }
}

/// A process that is exiting has let go of its memory.
fn unless_ended(pid: i32, kind: io::ErrorKind) -> io::Error {
    status_field(pid, "VmSize").map_or(io::ErrorKind::NotFound, |_| kind).into()
}

/// Waits for a stop and never for an exit, which is the event loop's to reap.
fn await_stop(thread: i32, deadline: &mut Instant) -> Option<Stop> {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
    loop {
        if let Some(status) = waitid(WaitId::Pid(Pid::from_raw(thread)?), options).ok()? {
            *deadline = Instant::now() + STOP_TIMEOUT;
            return Some(Stop { thread, code: status.trapping_signal()? });
        }
        if *deadline <= Instant::now() {
            return None;
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

fn request(request: libc::c_uint, thread: i32, data: i32) -> io::Result<()> {
    // SAFETY: the callers' requests take a number, and access no memory.
    match unsafe { libc::ptrace(request, thread, 0usize, data as usize) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn threads_of(pid: i32) -> io::Result<Vec<i32>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

fn has_handler(thread: i32, signal: i32) -> bool {
    let caught = status_field(thread, "SigCgt").and_then(|it| u64::from_str_radix(&it, 16).ok());
    caught.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

fn status_field(thread: i32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}
