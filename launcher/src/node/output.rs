//! Reads the ranks' output, and forwards it in whole lines.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mio::{Interest, Registry};
use rustix::buffer::spare_capacity;
use rustix::pipe::fcntl_getpipe_size;
use slab::Slab;

use super::events::{EventSource, none_if_would_block, register_nonblocking};
use crate::protocol::{Stream, UpMessage};

const READ_SIZE: usize = 64 << 10;
const TERMINAL_CAPACITY: usize = 128 << 10;
/// The longest line that is buffered. A longer one is forwarded in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// How long an unfinished line is held back. After that it is assumed to be a prompt, and is
/// forwarded.
const PARTIAL_LINE_DELAY: Duration = Duration::from_millis(300);

struct Pipe {
    rank: u32,
    stream: Stream,
    file: OwnedFd,
    unsent_bytes: Vec<u8>,
    unfinished_line_deadline: Option<Instant>,
    is_in_ready_queue: bool,
    /// Whether unfinished lines are forwarded at once, since they echo what a user types.
    is_interactive: bool,
}

#[derive(Default)]
pub struct OutputPipes {
    pipes: Slab<Pipe>,
    /// The pipes that may have more to read, served in turn.
    ready: VecDeque<usize>,
    /// A lower bound on the time at which the next unfinished line is due.
    next_due: Option<Instant>,
    scratch: Vec<u8>,
}

impl OutputPipes {
    pub fn add(
        &mut self,
        registry: &Registry,
        rank: u32,
        stream: Stream,
        file: OwnedFd,
        is_interactive: bool,
    ) -> io::Result<()> {
        let entry = self.pipes.vacant_entry();
        register_nonblocking(
            registry,
            &file,
            EventSource::Output(entry.key()),
            Interest::READABLE,
        )?;
        entry.insert(Pipe {
            rank,
            stream,
            file,
            unsent_bytes: Vec::new(),
            unfinished_line_deadline: None,
            is_in_ready_queue: false,
            is_interactive,
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.pipes.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        if self.ready.is_empty() { self.next_due } else { Some(Instant::now()) }
    }

    pub fn mark_ready(&mut self, key: usize) {
        if self
            .pipes
            .get_mut(key)
            .is_some_and(|pipe| !std::mem::replace(&mut pipe.is_in_ready_queue, true))
        {
            self.ready.push_back(key);
        }
    }

    /// Reads up to about `output_capacity` bytes, and forwards the unfinished lines whose time is
    /// up.
    pub fn read_ready(&mut self, mut output_capacity: usize, reports: &mut Vec<UpMessage>) {
        while output_capacity > 0
            && let Some(key) = self.ready.pop_front()
        {
            self.pipes[key].is_in_ready_queue = false;
            if let Some(count) = self.read(key, reports) {
                output_capacity = output_capacity.saturating_sub(count);
                self.mark_ready(key);
            }
        }
        let now = Instant::now();
        if self.next_due.is_some_and(|due| due <= now) {
            for (_, pipe) in &mut self.pipes {
                if !pipe.is_in_ready_queue
                    && pipe.unfinished_line_deadline.is_some_and(|due| due <= now)
                {
                    pipe.forward(reports);
                }
            }
            self.next_due =
                self.pipes.iter().filter_map(|(_, pipe)| pipe.unfinished_line_deadline).min();
        }
    }

    /// Forwards all that `rank` has written so far, regardless of flow control, so that its output
    /// precedes the report that follows.
    pub fn drain(&mut self, rank: u32, reports: &mut Vec<UpMessage>) {
        let keys = self.pipes.iter().filter(|(_, pipe)| pipe.rank == rank).map(|(key, _)| key);
        for key in keys.collect::<Vec<_>>() {
            self.drain_pipe(key, reports);
        }
    }

    pub fn close_all(&mut self, reports: &mut Vec<UpMessage>) {
        for key in self.pipes.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.drain_pipe(key, reports);
        }
        *self = Self::default();
    }

    fn drain_pipe(&mut self, key: usize, reports: &mut Vec<UpMessage>) {
        // The amount is bounded by the pipe's capacity, since the writer may never pause.
        let mut left = fcntl_getpipe_size(&self.pipes[key].file).unwrap_or(TERMINAL_CAPACITY);
        while left > 0
            && let Some(count) = self.read(key, reports)
        {
            left = left.saturating_sub(count);
        }
        if let Some(pipe) = self.pipes.get_mut(key) {
            pipe.forward(reports);
        }
    }

    /// Reads from a pipe once, and returns the number of bytes if there were any. At the end of the
    /// file it closes the pipe.
    fn read(&mut self, key: usize, reports: &mut Vec<UpMessage>) -> Option<usize> {
        let pipe = &mut self.pipes[key];
        self.scratch.clear();
        self.scratch.reserve(READ_SIZE);
        match none_if_would_block(rustix::io::read(&pipe.file, spare_capacity(&mut self.scratch))) {
            Ok(None) => None,
            Ok(Some(0)) | Err(_) => {
                if self.pipes[key].is_in_ready_queue {
                    self.ready.retain(|&other| other != key);
                }
                self.pipes.remove(key).forward(reports);
                None
            }
            Ok(Some(count)) => {
                pipe.append(&self.scratch, reports);
                self.next_due = self.next_due.or(pipe.unfinished_line_deadline);
                Some(count)
            }
        }
    }
}

impl Pipe {
    fn append(&mut self, mut bytes: &[u8], reports: &mut Vec<UpMessage>) {
        if let Some(newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            self.unsent_bytes.extend_from_slice(&bytes[..=newline]);
            self.forward(reports);
            bytes = &bytes[newline + 1..];
        }
        self.unsent_bytes.extend_from_slice(bytes);
        if self.unsent_bytes.len() > LONGEST_LINE || self.is_interactive {
            self.forward(reports);
        } else if !bytes.is_empty() {
            self.unfinished_line_deadline
                .get_or_insert_with(|| Instant::now() + PARTIAL_LINE_DELAY);
        }
    }

    fn forward(&mut self, reports: &mut Vec<UpMessage>) {
        self.unfinished_line_deadline = None;
        if !self.unsent_bytes.is_empty() {
            let bytes = std::mem::take(&mut self.unsent_bytes).into();
            reports.push(UpMessage::Output { rank: self.rank, stream: self.stream, bytes });
        }
    }
}
