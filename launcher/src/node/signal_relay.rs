//! A Slurm step that only relays signals to mpiexec, for a job whose ranks all run on mpiexec's
//! host.
//!
//! `scancel --signal` and `sbatch --signal` reach a job's steps and not its batch script, so a job
//! with no agent in a step would never receive them.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`.

use std::io::{self, PipeReader, Read, Write, stdin, stdout};
use std::process::{ChildStdin, Stdio};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Registry};

use super::events::{
    self, EventSource, none_if_would_block, register_descriptor, register_nonblocking,
};
use super::remote;
use crate::protocol::{Host, RemoteShell};
use crate::signals::{self, Signals};

/// The argument that follows the agent's flag to select this role.
pub const ARGUMENT: &str = "listen";
/// The prefix of each line that the step prints, which distinguishes it from the output of a task
/// prolog.
const LINE_PREFIX: &str = "convoy-caught ";
/// How long a job runs before the step is started. A script of many short jobs must not use up the
/// steps that Slurm allows it.
const START_DELAY: Duration = Duration::from_millis(200);

pub enum SignalRelay {
    Absent,
    Due(Instant),
    /// The step ends when its input closes.
    Running {
        _input: Option<ChildStdin>,
        output: PipeReader,
        unread: Vec<u8>,
    },
}

impl SignalRelay {
    pub fn after_delay() -> Self {
        Self::Due(Instant::now() + START_DELAY)
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Self::Due(due) = self { Some(*due) } else { None }
    }

    /// Starts the step if it is time. A failure is ignored, since the job can run without the step.
    pub fn start_if_due(&mut self, registry: &Registry, host: &Host, shell: &RemoteShell) {
        let start = || -> io::Result<_> {
            let (output, theirs) = io::pipe()?;
            register_nonblocking(registry, &output, EventSource::MainLoop, Interest::READABLE)?;
            let mut srun = remote::command(host, shell);
            srun.arg(ARGUMENT).stdin(Stdio::piped()).stdout(theirs).stderr(Stdio::null());
            // The node's handler for SIGCHLD reaps the process.
            Ok(Self::Running { _input: srun.spawn()?.stdin, output, unread: Vec::new() })
        };
        if self.deadline().is_some_and(|due| due <= Instant::now()) {
            *self = start().unwrap_or(Self::Absent);
        }
    }

    /// Returns the signals that the step has received since the last call.
    pub fn take_signals(&mut self) -> Vec<i32> {
        let Self::Running { output, unread, .. } = self else { return Vec::new() };
        // `read_to_end` stops at `WouldBlock`, and keeps what it has read.
        let _ = output.read_to_end(unread);
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let lines = Vec::from_iter(unread.drain(..whole));
        let signal = |line: &str| line.strip_prefix(LINE_PREFIX)?.parse().ok();
        String::from_utf8_lossy(&lines).lines().filter_map(signal).collect()
    }
}

/// Runs the step's only task, which prints each signal until its standard input closes.
pub fn run() -> io::Result<()> {
    let (mut poll, mut signals) = (Poll::new()?, Signals::catch()?);
    register_descriptor(poll.registry(), &signals, EventSource::Signals, Interest::READABLE)?;
    register_nonblocking(poll.registry(), stdin(), EventSource::MainLoop, Interest::READABLE)?;
    let mut events = Events::with_capacity(2);
    while none_if_would_block(rustix::io::read(stdin(), &mut [0]))? != Some(0) {
        events::wait(&mut poll, &mut events, None)?;
        while let Some(caught) = signals.take() {
            if signals::is_forwarded_to_ranks(caught.signal) {
                writeln!(stdout(), "{LINE_PREFIX}{}", caught.signal)?;
            }
        }
    }
    Ok(())
}
