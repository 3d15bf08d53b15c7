//! Long messages from and to a GPU's memory.
//!
//! Within a host the sender exports its buffer, and the receiver copies from device to device. In
//! any other case the bytes pass through *staging buffers* of pinned memory, whose copies overlap
//! with the BTL's work. Each copy ends with an event that is polled, so none blocks progress. While
//! there is no free staging buffer, bytes are copied as those of a short message are.

use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use zerocopy::FromBytes;

use super::State;
use super::endpoint::Endpoint;
use super::operation::{Operation, Operations, Stage};
use super::wire::{Frame, MatchHeader, Protocol};
use crate::accelerator::{Event, IpcKey};
use crate::btl::Sleep;
use crate::buffer::Buffer;
use crate::engine::Progress;
use crate::peer::Peer;

/// How many staging buffers a send fills ahead of the BTL.
const PIPELINE_DEPTH: usize = 4;
/// An event has no descriptor, so a process that waits for one sleeps for no longer than this.
const EVENT_POLL_PERIOD: Duration = Duration::from_micros(50);

/// Some bytes of a message, in a staging buffer.
pub(super) struct Staged {
    /// A send's copy that may not have ended. It is dropped before the memory that it writes.
    event: Option<Box<dyn Event>>,
    memory: Buffer,
    bytes: Range<usize>,
}

/// A copy into the buffer of a receive.
pub(super) struct IncomingCopy {
    /// It is dropped before the memory that it reads.
    event: Box<dyn Event>,
    _source: Buffer,
    receive: u32,
    /// The bytes of the message that are done when the copy is.
    len: usize,
}

impl Operation {
    /// Keeps a send's pipeline full, and returns its next unsent bytes once they are on the host.
    /// There are none if no staging buffer is free.
    pub fn poll_staged(&mut self) -> Poll<Option<Buffer>> {
        let (Some(device), Some(rendezvous)) = (self.buffer.device(), &mut self.rendezvous) else {
            return Poll::Ready(None);
        };
        let (staged, next) = (&mut rendezvous.staged, rendezvous.next_offset);
        staged.retain(|it| it.bytes.end > next);
        let mut start = staged.back().map_or(next, |last| last.bytes.end);
        while staged.len() < PIPELINE_DEPTH
            && start < self.size
            && let Some(memory) = device.clone().staging_buffer()
        {
            let bytes = start..self.size.min(start + memory.len());
            let (memory, source) = (memory.slice(0..bytes.len()), self.buffer.slice(bytes.clone()));
            // SAFETY: the operation drops the event before it is freed.
            let event = Some(unsafe { memory.start_copy_from(&source) });
            start = bytes.end;
            staged.push_back(Staged { event, memory, bytes });
        }
        let Some(first) = staged.front_mut() else { return Poll::Ready(None) };
        first.event.take_if(|event| event.has_happened());
        match first.event {
            Some(_) => Poll::Pending,
            None => {
                Poll::Ready(Some(first.memory.slice(next - first.bytes.start..first.bytes.len())))
            }
        }
    }

    fn awaits_event(&self) -> bool {
        let first = self.rendezvous.as_ref().and_then(|it| it.staged.front());
        first.is_some_and(|staged| staged.event.is_some())
    }
}

impl State {
    /// Starts to copy an exported message into a receive's buffer. Returns `None` if that buffer is
    /// on the host, or if its device cannot map the message.
    #[cold]
    pub(super) fn start_ipc_copy(
        &mut self,
        id: u32,
        from: Peer,
        header: &MatchHeader,
        key: &[u8],
    ) -> Option<()> {
        let (buffer, key) = (&self.operations[id].buffer, IpcKey::read_from_bytes(key).ok()?);
        let source = buffer.device()?.clone().import(&key, header.size().min(buffer.len()))?;
        self.record_match(id, from, header).stage = Stage::Getting;
        self.operations.begin_rendezvous(id, Protocol::Ipc).remote_id = header.send;
        self.start_incoming_copy(id, source, 0..header.size());
        Some(())
    }

    /// Gathers a fragment in a receive's staging buffer, and starts the copy of each that is full.
    #[cold]
    pub(super) fn stage_fragment(&mut self, id: u32, mut offset: usize, mut payload: &[u8]) {
        let operation = &mut self.operations[id];
        let is_last = operation.rendezvous().next_offset == operation.size;
        let mut open = operation.rendezvous().staged.pop_front();
        while !payload.is_empty() {
            let is_closed = |it: &mut Staged| it.bytes.end != offset || it.room() == 0;
            if let Some(closed) = open.take_if(is_closed) {
                self.start_incoming_copy(id, closed.memory, closed.bytes);
            }
            open = open.or_else(|| {
                let memory = self.operations[id].buffer.device()?.clone().staging_buffer()?;
                Some(Staged { event: None, memory, bytes: offset..offset })
            });
            let Some(staged) = &mut open else {
                self.operations[id].store(offset, payload);
                return self.operations.advance(id, payload.len());
            };
            let (fitting, rest) = payload.split_at(payload.len().min(staged.room()));
            staged.memory.write(staged.bytes.len(), fitting);
            staged.bytes.end += fitting.len();
            (offset, payload) = (staged.bytes.end, rest);
        }
        match open {
            Some(it) if is_last || it.room() == 0 => {
                self.start_incoming_copy(id, it.memory, it.bytes)
            }
            open => self.operations[id].rendezvous().staged.extend(open),
        }
    }

    /// Starts to copy `source` to these bytes of a message, or to those that fit in the buffer.
    fn start_incoming_copy(&mut self, id: u32, source: Buffer, bytes: Range<usize>) {
        let Operation { buffer, peer, .. } = &self.operations[id];
        let into = buffer.slice(bytes.start.min(buffer.len())..bytes.end.min(buffer.len()));
        // SAFETY: the copy keeps its source, and the receive does not end before the copy is dropped.
        let event = unsafe { into.start_copy_from(&source.slice(0..into.len())) };
        let copy = IncomingCopy { event, _source: source, receive: id, len: bytes.len() };
        self.endpoints.schedule(*peer).incoming_copies.push_back(copy);
    }

    pub(super) fn longest_sleep_for_events(&self) -> Sleep {
        let awaits_event = |endpoint: &Endpoint| {
            !endpoint.incoming_copies.is_empty()
                || endpoint.frags.front().is_some_and(|&id| self.operations[id].awaits_event())
        };
        let mut scheduled =
            self.endpoints.scheduled.iter().filter_map(|&it| self.endpoints.get(it));
        if scheduled.any(awaits_event) {
            Sleep::AtMost(EVENT_POLL_PERIOD)
        } else {
            Sleep::UntilWoken
        }
    }
}

impl Staged {
    fn room(&self) -> usize {
        self.memory.len() - self.bytes.len()
    }
}

impl Endpoint {
    /// Counts the bytes of the copies that have ended.
    #[cold]
    pub fn finish_incoming_copies(&mut self, operations: &mut Operations) -> Progress {
        let mut progress = Progress::Idle;
        while self.incoming_copies.front().is_some_and(|copy| copy.event.has_happened())
            && let Some(IncomingCopy { receive, len, .. }) = self.incoming_copies.pop_front()
        {
            let operation = &mut operations[receive];
            if operation.stage == Stage::Getting {
                operation.stage = Stage::Receiving;
                let rendezvous = operation.rendezvous();
                rendezvous.next_offset = len;
                let send = rendezvous.remote_id;
                self.control.push_back(Frame::Cts { send, receive, offset: len });
            }
            operations.advance(receive, len);
            progress = Progress::Made;
        }
        progress
    }
}
