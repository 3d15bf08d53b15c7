//! The agent, Convoy's per-host daemon, like Open MPI's `prted`. It runs a remote host's [`Node`].
//! Its parent in the tree is at the other end of a link: its standard input and output, or in a
//! savable job the descriptors that its [keeper](crate::checkpoint) lends it.

use std::io::{self, stdin, stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use convoy_bootstrap::wire::{Decoder, MAX_FRAME};
use libc::{SIGCONT, SIGSTOP};
use mio::Interest;
use mio::unix::SourceFd;

use crate::checkpoint::files;
use crate::checkpoint::handover::{KeptLink, LinkAge};
use crate::node::Node;
use crate::node::events::{EventSource, none_if_would_block, register_nonblocking};
use crate::node::heartbeat::Heartbeat;
use crate::node::outbox::{Outbox, encode_frame};
use crate::protocol::{
    self, AGENT_FLAG, DownMessage, GREETING, KEEPER_ARGUMENT, OUTPUT_WINDOW, SaveReport, UpMessage,
};
use crate::signals;

/// Runs the agent's event loop. Returning, for whatever reason, kills the ranks and the remote
/// shells that are left.
pub fn run() -> io::Result<()> {
    let (mut node, mut parent) = (Node::for_agent()?, Parent::new());
    parent.outbox.push([GREETING, protocol::version().as_bytes(), b"\n"].concat().into());
    parent.serve(&mut node, [stdin().as_fd(), stdout().as_fd()]).map(drop)
}

/// Runs the loop of an agent that a keeper has started. A saved agent is restored in the middle of it.
pub fn run_kept() -> io::Result<()> {
    let (mut node, mut parent) = (Node::for_agent()?, Parent::new());
    loop {
        let (link, age) = KeptLink::receive()?;
        if age == LinkAge::New {
            parent = Parent::new();
        }
        let ends = [link.input.as_fd(), link.output.as_fd()];
        let Some(folder) = parent.serve(&mut node, ends)? else { return Ok(()) };
        // The keeper's copies would keep the descriptors in the epoll set.
        for end in ends {
            node.registry().deregister(&mut SourceFd(&end.as_raw_fd()))?;
        }
        link.give_back(&folder)?;
    }
}

/// Starts an agent on this host. Returns its process id, and its parent's end of the link.
pub fn start_behind_socket(has_keeper: bool) -> io::Result<(i32, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(AGENT_FLAG).args(has_keeper.then_some(KEEPER_ARGUMENT)).process_group(0);
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
    signals::tie_to_this_process(&mut command);
    Ok((command.spawn()?.id() as i32, ours))
}

/// The state of the link to the parent.
struct Parent {
    inbox: Decoder,
    outbox: Outbox,
    unacknowledged_output_bytes: usize,
    heartbeat: Option<Heartbeat>,
    is_suspended: bool,
    is_ending: bool,
    is_done: bool,
    /// The checkpoint into which this agent is about to be saved.
    checkpoint: Option<PathBuf>,
}

impl Parent {
    fn new() -> Self {
        Self {
            inbox: Decoder::new(MAX_FRAME),
            outbox: Outbox::default(),
            unacknowledged_output_bytes: 0,
            heartbeat: None,
            is_suspended: false,
            is_ending: false,
            is_done: false,
            checkpoint: None,
        }
    }

    /// Runs the node until it is done, or else returns the checkpoint into which it must be saved.
    fn serve(
        &mut self,
        node: &mut Node,
        [input, output]: [BorrowedFd<'_>; 2],
    ) -> io::Result<Option<PathBuf>> {
        register_nonblocking(node.registry(), input, EventSource::MainLoop, Interest::READABLE)?;
        register_nonblocking(node.registry(), output, EventSource::MainLoop, Interest::WRITABLE)?;
        loop {
            self.outbox.flush(output)?;
            if self.outbox.is_empty() && (self.is_done || self.checkpoint.is_some()) {
                return Ok(self.checkpoint.take());
            }
            node.poll_once(
                OUTPUT_WINDOW.saturating_sub(self.unacknowledged_output_bytes),
                self.heartbeat.as_ref().map(|heartbeat| heartbeat.due),
            )?;
            self.receive(node, input)?;
            self.beat()?;
            self.report(node);
        }
    }

    fn receive(&mut self, node: &mut Node, input: BorrowedFd<'_>) -> io::Result<()> {
        while let Some(count) = none_if_would_block(self.inbox.fill(input))? {
            if count == 0 {
                return Err(io::Error::other("mpiexec has gone"));
            }
            if let Some(heartbeat) = &mut self.heartbeat {
                heartbeat.reset();
            }
            while let Some(message) = self.inbox.pop()? {
                self.handle(node, message);
            }
        }
        Ok(())
    }

    fn handle(&mut self, node: &mut Node, message: DownMessage) {
        match &message {
            DownMessage::Credit(bytes) => {
                self.unacknowledged_output_bytes =
                    self.unacknowledged_output_bytes.saturating_sub(*bytes)
            }
            DownMessage::Connect { shell, .. } => {
                self.heartbeat = Heartbeat::new(shell.heartbeat_timeout)
            }
            DownMessage::Signal(signal @ (SIGSTOP | SIGCONT)) => {
                self.is_suspended = *signal == SIGSTOP
            }
            DownMessage::End { .. } => self.is_ending = true,
            DownMessage::StopRanks => {
                if let Some(host) = node.stop_ranks() {
                    node.reports
                        .push(UpMessage::Save(host, SaveReport::Stopped(files::sync_written())));
                }
            }
            DownMessage::SaveInto(folder) if !node.is_done() => {
                self.checkpoint = Some(folder.clone())
            }
            _ => {}
        }
        node.handle_down(message);
    }

    fn beat(&mut self) -> io::Result<()> {
        if let Some(heartbeat) = &mut self.heartbeat
            && heartbeat.tick(Instant::now())
        {
            // After Ctrl-Z, mpiexec is stopped and may stay silent for any length of time.
            if heartbeat.has_timed_out() && !self.is_suspended {
                return Err(io::Error::other("mpiexec has gone silent (plm_heartbeat_timeout)"));
            }
            if !self.is_ending && !self.is_done {
                self.outbox.push(encode_frame(&UpMessage::Heartbeat));
            }
        }
        Ok(())
    }

    fn report(&mut self, node: &mut Node) {
        for report in node.reports.drain(..) {
            if let UpMessage::Output { bytes, .. } = &report {
                self.unacknowledged_output_bytes += bytes.len();
            }
            self.outbox.push(encode_frame(&report));
        }
        if !self.is_done && node.is_done() {
            self.is_done = true;
            self.outbox.push(encode_frame(&UpMessage::Done));
        }
    }
}
