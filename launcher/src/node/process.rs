//! One rank's process group, and its standard input.
//!
//! A lifeline is a pipe or socket whose closing makes the kernel kill a rank, so that no rank
//! outlives its launcher.

use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::outbox::Outbox;
use crate::protocol::{RankEvent, UpMessage};
use crate::signals;

/// The state of the MPI process that acts as a rank. That is the process that was started, or one
/// of its descendants.
#[derive(Clone, Copy, PartialEq)]
pub enum MpiProcess {
    /// No MPI process has connected yet, or the last one has finalized.
    Absent,
    /// The MPI process is connected, as the client with this key.
    Joined(usize),
    /// The MPI process disconnected without finalizing. Its exit status is expected by the given
    /// time, which becomes `None` once the missing status has been reported.
    Lost(Option<Instant>),
}

pub struct RankProcess {
    pub rank: u32,
    pub app_number: u32,
    pub pid: i32,
    /// The last process to have called `MPI_Init` as the rank, and its directory then. At first they
    /// are those of the process that was started.
    pub mpi_pid: i32,
    pub directory: PathBuf,
    pub has_reported_crash: bool,
    pub running: bool,
    /// Whether the process group may still have members. Once a group is empty its id may be
    /// reused, and must not be signalled.
    pub group_alive: bool,
    /// Whether the rank was still healthy when the launcher told it to end.
    pub was_told_to_end: bool,
    pub mpi_process: MpiProcess,
    /// Whether the rank has no session open, and so may exit without finalizing.
    pub is_idle: bool,
    /// How many MPI processes have connected as this rank, one after another.
    pub join_count: u64,
    stdin: Option<OwnedFd>,
    input: Outbox,
    has_all_input: bool,
    _lifeline: PipeWriter,
}

impl RankProcess {
    pub fn new(
        rank: u32,
        app_number: u32,
        pid: i32,
        directory: PathBuf,
        stdin: Option<OwnedFd>,
        lifeline: PipeWriter,
    ) -> Self {
        Self {
            rank,
            app_number,
            pid,
            mpi_pid: pid,
            directory,
            has_reported_crash: false,
            running: true,
            group_alive: true,
            was_told_to_end: false,
            mpi_process: MpiProcess::Absent,
            is_idle: false,
            join_count: 0,
            stdin,
            input: Outbox::default(),
            has_all_input: false,
            _lifeline: lifeline,
        }
    }

    /// Returns the MPI process if it lives, and else the process that was started.
    pub fn pid_to_inspect(&self) -> i32 {
        if matches!(self.mpi_process, MpiProcess::Joined(_)) { self.mpi_pid } else { self.pid }
    }

    /// Signals the rank's process group. Signal 0 only checks whether the group still has members.
    pub fn signal(&mut self, signal: i32) {
        let reached = self.group_alive && signals::send(-self.pid, signal);
        if self.running && !reached {
            // The process has moved to another process group.
            signals::send(self.pid, signal);
        }
        self.group_alive = reached;
    }

    /// Waits until a process that has been sent SIGSTOP has stopped or ended.
    pub fn wait_until_stopped(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        if let Some(pid) = Pid::from_raw(self.pid).filter(|_| self.running) {
            let _ = waitid(WaitId::Pid(pid), options);
        }
    }

    /// Queues bytes for the rank's standard input. An empty chunk closes it.
    pub fn queue_input(&mut self, bytes: Bytes, reports: &mut Vec<UpMessage>) {
        if bytes.is_empty() {
            self.has_all_input = true;
        } else {
            self.input.push(bytes);
        }
        self.flush_input(reports);
    }

    pub fn flush_input(&mut self, reports: &mut Vec<UpMessage>) {
        if let Some(stdin) = &self.stdin
            && !self.input.is_empty()
        {
            let wants_more = self.input.flush(stdin).is_ok();
            if self.input.is_empty() {
                reports.push(UpMessage::Rank(self.rank, RankEvent::InputConsumed { wants_more }));
            }
        }
        // A restored agent may get the end of the input while it still has a chunk from before.
        self.stdin.take_if(|_| self.has_all_input && self.input.is_empty());
    }
}
