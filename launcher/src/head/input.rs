//! Forwards mpiexec's standard input to ranks, one chunk at a time, at the pace of the slowest
//! reader.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::os::fd::{AsFd, OwnedFd};

use bytes::Bytes;
use mio::Interest;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::stdio::stdin;

use super::stream_writer::is_ready;
use crate::node::Node;
use crate::node::events::{EventSource, register_descriptor};
use crate::protocol::{DownMessage, HostId, Input, Launch};

const CHUNK_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct StdinForwarder {
    readers: BTreeMap<u32, HostId>,
    /// The readers that have not yet consumed the last chunk.
    unfinished_readers: BTreeSet<u32>,
    /// The terminal, opened again in nonblocking mode. A read could otherwise block, when a pager
    /// takes the input between the poll and the read.
    terminal: Option<OwnedFd>,
    pub forwarded_bytes: u64,
}

impl StdinForwarder {
    pub fn new(node: &Node, launch: &Launch) -> Self {
        let forwarded = (0..).zip(&launch.ranks).filter(|(_, plan)| plan.input == Input::Forwarded);
        let readers: BTreeMap<_, _> = forwarded.map(|(rank, plan)| (rank, plan.host)).collect();
        if !readers.is_empty() {
            // epoll refuses some files, such as regular ones, and those are always ready.
            let _ = register_descriptor(
                node.registry(),
                stdin(),
                EventSource::MainLoop,
                Interest::READABLE,
            );
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = stdin().is_terminal().then(|| open("/proc/self/fd/0", flags, Mode::empty()));
        Self {
            readers,
            unfinished_readers: BTreeSet::new(),
            forwarded_bytes: 0,
            terminal: terminal.and_then(Result::ok),
        }
    }

    pub fn is_over(&self) -> bool {
        self.readers.is_empty()
    }

    /// Records that a rank has consumed the last chunk.
    pub fn note_chunk_consumed(&mut self, rank: u32, wants_more: bool) {
        self.unfinished_readers.remove(&rank);
        if !wants_more {
            self.readers.remove(&rank);
        }
    }

    /// Reads and forwards the next chunk, if input is ready and every reader has consumed the last
    /// one.
    pub fn forward_next_chunk(&mut self, node: &mut Node) {
        if self.readers.is_empty()
            || !self.unfinished_readers.is_empty()
            || !is_ready(stdin(), PollFlags::IN)
        {
            return;
        }
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let source = self.terminal.as_ref().map_or(stdin(), AsFd::as_fd);
        match rustix::io::read(source, spare_capacity(&mut chunk)) {
            Err(Errno::AGAIN) => return,
            // mpiexec is in the background, so the input is meant for another process.
            Err(Errno::IO) if stdin().is_terminal() => return,
            // Any other error ends the input.
            _ => {}
        }
        let bytes = Bytes::from(chunk);
        self.forwarded_bytes += bytes.len() as u64;
        for (&rank, &host) in &self.readers {
            node.handle_down(DownMessage::Input { host, rank, bytes: bytes.clone() });
            self.unfinished_readers.insert(rank);
        }
        if bytes.is_empty() {
            self.readers.clear();
        }
    }
}
