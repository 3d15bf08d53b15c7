//! Registration with the process's one epoll set, and the meaning of its tokens.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use bytes::Bytes;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::buffer::spare_capacity;

const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum EventSource {
    /// A descriptor of mpiexec's or the agent's own loop. The event only wakes that loop, which
    /// then checks all its descriptors.
    MainLoop,
    Signals,
    Listener,
    Client(usize),
    Output(usize),
    Input(usize),
    AgentLink(usize),
    Pmi(usize),
    Pmix,
}

const KINDS: usize = 16;

impl From<EventSource> for Token {
    fn from(source: EventSource) -> Self {
        let (kind, index) = match source {
            EventSource::MainLoop => (0, 0),
            EventSource::Signals => (1, 0),
            EventSource::Listener => (2, 0),
            EventSource::Client(index) => (3, index),
            EventSource::Output(index) => (4, index),
            EventSource::Input(index) => (5, index),
            EventSource::AgentLink(index) => (6, index),
            EventSource::Pmi(index) => (7, index),
            EventSource::Pmix => (8, 0),
        };
        Self(index * KINDS + kind)
    }
}

impl From<Token> for EventSource {
    fn from(Token(token): Token) -> Self {
        let index = token / KINDS;
        match token % KINDS {
            1 => Self::Signals,
            2 => Self::Listener,
            3 => Self::Client(index),
            4 => Self::Output(index),
            5 => Self::Input(index),
            6 => Self::AgentLink(index),
            7 => Self::Pmi(index),
            8 => Self::Pmix,
            _ => Self::MainLoop,
        }
    }
}

/// Registers a descriptor. Events are edge-triggered, and stop when the descriptor is closed.
pub fn register_descriptor(
    registry: &Registry,
    file: impl AsFd,
    source: EventSource,
    interest: Interest,
) -> io::Result<()> {
    registry.register(&mut SourceFd(&file.as_fd().as_raw_fd()), source.into(), interest)
}

/// Makes a descriptor nonblocking and registers it. No other process may share the descriptor.
pub fn register_nonblocking(
    registry: &Registry,
    file: impl AsFd,
    source: EventSource,
    interest: Interest,
) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&file, true)?;
    register_descriptor(registry, file, source, interest)
}

/// Turns `WouldBlock` into `None`.
pub fn none_if_would_block<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

/// Has a readable descriptor give another event, although it has not been emptied.
pub fn rearm(registry: &Registry, file: impl AsFd, source: EventSource) -> io::Result<()> {
    registry.reregister(&mut SourceFd(&file.as_fd().as_raw_fd()), source.into(), Interest::READABLE)
}

/// Sleeps until there are events or `deadline` comes. It may return early with none.
pub fn wait(poll: &mut Poll, events: &mut Events, deadline: Option<Instant>) -> io::Result<()> {
    let timeout = deadline.map(|due| due.saturating_duration_since(Instant::now()));
    match poll.poll(events, timeout) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        result => result,
    }
}

/// Reads once, unless that would block. The chunk is empty if the stream has ended or broken.
pub fn read_chunk(file: impl AsFd) -> Option<Bytes> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    let read = none_if_would_block(rustix::io::read(file, spare_capacity(&mut chunk)));
    read.unwrap_or(Some(0)).map(|_| chunk.into())
}
