//! An endpoint: one peer's connection, and the frames that are not known to have reached it.

use std::collections::VecDeque;
use std::time::Instant;

use convoy_plugin::Name;

use crate::address::{Address, PortPair};
use crate::ibv::QueuePair;
use crate::pool::SendPool;
use crate::send_queue::SendQueue;

/// The index of the queue that carries frames. The others are on further rails.
pub const FRAME_QUEUE: usize = 0;

pub enum Phase {
    Unconnected,
    /// It waits for its turn to ask for a connection.
    Waiting,
    Requesting(Box<Request>),
    /// This process can receive, but the peer's queue pair may not be ready.
    Accepted {
        since: Instant,
        repeat_at: Instant,
    },
    Open {
        since: Instant,
    },
    /// The queue pairs are in the error state, and the end has yet to be reported.
    Draining(Box<Ending>),
}

/// A request for a queue pair, which is repeated until the peer accepts it.
pub struct Request {
    pub id: u64,
    pub queue_pair: QueuePair,
    /// The first is being tried. The others follow in turn.
    pub pairs: VecDeque<PortPair>,
    pub began: Instant,
    pub pair_began: Instant,
    /// When the peer last answered, or else when the request began.
    pub heard: Instant,
    pub repeat_at: Instant,
}

pub struct Ending {
    /// What went wrong. There is nothing if one of the two ends has chosen to close.
    pub cause: Option<String>,
    /// The number of frames that the peer has had, if it has said so.
    pub received_by_peer: Option<u64>,
    pub since: Instant,
}

/// The progress of the two `Close` messages that end a connection at `MPI_Finalize`.
#[derive(Default)]
pub struct CloseProgress {
    /// When this process last posted its `Close`, or a request that tests the link.
    pub posted_at: Option<Instant>,
    pub is_delivered: bool,
    pub is_received: bool,
}

pub struct Endpoint {
    pub name: Name,
    pub peer: u32,
    /// The address is read when this process first needs to ask the peer for a queue pair.
    pub address: Option<Box<Address>>,
    pub phase: Phase,
    pub queues: Vec<SendQueue>,
    pub frames: Frames,
    /// The frames that this connection has brought.
    pub received: u64,
    /// The state's `use_count` when the connection last carried something.
    pub last_used: u64,
    pub close: CloseProgress,
    /// The request for a queue pair on a further rail, and when another may be made.
    pub rail_request: Option<Box<Request>>,
    pub next_rail_request: Option<Instant>,
    /// The peer's requests up to this id have been answered or are void.
    pub last_request_id: u64,
    /// Since when requests for a connection have failed.
    pub unreachable_since: Option<Instant>,
    /// The connections in a row that have failed before they had carried anything.
    pub fruitless_connections: u32,
    /// Convoy wants to send, and so must hear of it if no connection can be made.
    pub is_wanted: bool,
    /// Convoy wants a connection to be made as soon as one can be.
    pub is_probing: bool,
    /// The connection is to end as soon as it is idle.
    pub is_leaving: bool,
    pub has_failed: bool,
    /// The last connection has ended after the peer's `Close`, so the peer may have exited.
    pub has_finalized: bool,
    /// The endpoint is in the list of those that have something to post.
    pub is_scheduled: bool,
}

impl Endpoint {
    pub fn new(name: Name, peer: u32) -> Self {
        Self {
            name,
            peer,
            address: None,
            phase: Phase::Unconnected,
            queues: Vec::new(),
            frames: Frames::default(),
            received: 0,
            last_used: 0,
            close: CloseProgress::default(),
            rail_request: None,
            next_rail_request: None,
            last_request_id: 0,
            unreachable_since: None,
            fruitless_connections: 0,
            is_wanted: false,
            is_probing: false,
            is_leaving: false,
            has_failed: false,
            has_finalized: false,
            is_scheduled: false,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Draining(_))
    }

    /// Returns the id of the connection, if this process's queue pair is ready.
    pub fn connection_id(&self) -> Option<u64> {
        self.queues.first().filter(|_| !self.is_draining()).map(|queue| queue.id)
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty() && self.queues.iter().all(SendQueue::is_idle)
    }
}

/// Where a frame's header and payload lie.
#[derive(Clone, Copy)]
pub struct Frame {
    pub len: u32,
    /// A frame with no slot of the send pool is short enough to be sent inline.
    pub slot: Option<u32>,
}

/// The frames to one peer that no completion has confirmed, oldest first.
#[derive(Default)]
pub struct Frames {
    all: VecDeque<Frame>,
    /// The bytes of the frames that have no slot, end to end.
    short_bytes: Vec<u8>,
    /// How many of the frames, and of `short_bytes`, have been posted.
    posted: usize,
    posted_short_len: usize,
    pub slots_held: u32,
    /// The frames that this connection is known to have delivered.
    pub confirmed: u64,
}

impl Frames {
    /// Makes room for a full queue of short messages, so that sending them allocates nothing.
    pub fn reserve(&mut self, depth: usize) {
        self.all.reserve(depth);
        self.short_bytes.reserve(64 * depth);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Adds a frame, and returns its bytes for the caller to fill.
    #[inline]
    pub fn push<'a>(&'a mut self, frame: Frame, pool: &'a mut SendPool) -> &'a mut [u8] {
        self.all.push_back(frame);
        if let Some(slot) = frame.slot {
            self.slots_held += 1;
            return pool.buffers.slot_bytes(slot, frame.len as usize);
        }
        let start = self.short_bytes.len();
        self.short_bytes.resize(start + frame.len as usize, 0);
        &mut self.short_bytes[start..]
    }

    /// Returns the first frame that has not been posted, and its bytes if it has no slot.
    #[inline]
    pub fn next_to_post(&self) -> Option<(Frame, &[u8])> {
        let frame = *self.all.get(self.posted)?;
        Some((frame, &self.short_bytes[self.posted_short_len..][..frame.short_len()]))
    }

    #[inline]
    pub fn note_posted(&mut self, frame: Frame) {
        self.posted += 1;
        self.posted_short_len += frame.short_len();
    }

    /// Frees the oldest frames, of which at most the posted ones can have arrived.
    pub fn confirm(&mut self, count: usize, pool: &mut SendPool) {
        let (count, mut short_len) = (count.min(self.posted), 0);
        for frame in self.all.drain(..count) {
            short_len += frame.short_len();
            self.slots_held -= u32::from(frame.slot.is_some());
            pool.free.extend(frame.slot);
        }
        self.short_bytes.drain(..short_len);
        self.posted -= count;
        self.posted_short_len -= short_len;
        self.confirmed += count as u64;
    }

    /// Shows each frame to `visit`, and frees it.
    pub fn give_back(self, pool: &mut SendPool, mut visit: impl FnMut(&[u8])) {
        let mut short_bytes = &self.short_bytes[..];
        for Frame { len, slot } in self.all {
            visit(match slot {
                Some(slot) => pool.buffers.slot_bytes(slot, len as usize),
                None => short_bytes.split_off(..len as usize).expect("each frame has its bytes"),
            });
            pool.free.extend(slot);
        }
    }
}

impl Frame {
    #[inline]
    fn short_len(self) -> usize {
        if self.slot.is_none() { self.len as usize } else { 0 }
    }
}
