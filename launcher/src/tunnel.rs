//! The process that a remote shell runs in a job with `--encrypt`. It starts the agent, and
//! encrypts the link between that and the agent's parent, which is on its own standard streams.
//!
//! The agent does not do this itself, since a checkpoint must not hold a cipher's state.

use std::io::{self, BufRead, BufReader, Write, stdin, stdout};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use mio::{Events, Interest, Poll};
use rustix::process::{WaitOptions, wait};

use crate::agent;
use crate::node::cipher::Cipher;
use crate::node::events::{
    self, EventSource, none_if_would_block, read_chunk, register_nonblocking,
};
use crate::node::outbox::Outbox;
use crate::signals::{self, Signals};

/// Returns the agent's exit status.
pub fn run(has_keeper: bool) -> io::Result<u8> {
    let mut signals = Signals::catch()?;
    let (pid, agent) = agent::start_behind_socket(has_keeper)?;
    // The greeting ends what a login shell has printed, so it goes in the clear. The agent says no
    // more until it is spoken to.
    let mut greeting = Vec::new();
    BufReader::new(&agent).read_until(b'\n', &mut greeting)?;
    stdout().write_all(&greeting)?;

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(4));
    let (registry, source) = (poll.registry(), EventSource::MainLoop);
    register_nonblocking(registry, stdin(), source, Interest::READABLE)?;
    register_nonblocking(registry, stdout(), source, Interest::WRITABLE)?;
    register_nonblocking(registry, &agent, source, Interest::READABLE | Interest::WRITABLE)?;
    register_nonblocking(registry, &signals, source, Interest::READABLE)?;
    let (to_agent, to_parent) = (Outbox::default(), Outbox::default());
    let mut tunnel = Tunnel { agent, cipher: Cipher::responder(None)?, to_agent, to_parent };
    while tunnel.advance()? == AgentState::Running {
        events::wait(&mut poll, &mut events, None)?;
        while let Some(caught) = signals.take() {
            if caught.is_for_agent() {
                signals::send(pid, caught.signal);
            }
        }
    }
    let status = wait(WaitOptions::empty())?.and_then(|(_, status)| status.exit_status());
    Ok(status.unwrap_or(1) as u8)
}

#[derive(PartialEq)]
enum AgentState {
    Running,
    /// It has ended, and all that it said has been passed on.
    Ended,
}

struct Tunnel {
    agent: UnixStream,
    cipher: Cipher,
    to_agent: Outbox,
    to_parent: Outbox,
}

impl Tunnel {
    fn advance(&mut self) -> io::Result<AgentState> {
        let Self { agent, cipher, to_agent, to_parent } = self;
        let mut deliver = |text: &[u8]| to_agent.push(Bytes::copy_from_slice(text));
        while let Some(count) =
            none_if_would_block(cipher.receive(stdin(), to_parent, &mut deliver))?
        {
            if count == 0 {
                agent.shutdown(Shutdown::Write)?;
                break;
            }
        }
        // If the agent has ended, the next read says so.
        let _ = to_agent.flush(&agent);
        loop {
            to_parent.flush(stdout())?;
            if !to_parent.is_empty() {
                return Ok(AgentState::Running);
            }
            match read_chunk(&agent) {
                None => return Ok(AgentState::Running),
                Some(chunk) if chunk.is_empty() => return Ok(AgentState::Ended),
                Some(chunk) => cipher.send(&chunk, to_parent),
            }
        }
    }
}
