//! A link: the messages to and from one peer, their order, and their end.
//!
//! A provider matches messages in order, but may complete a long one after a later short one. So
//! messages are numbered. A *generation* of numbers ends with a `Bye`, which the peer answers with
//! its own. After that exchange either process may exit, or forget the other.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How long a process waits for the answer to its `Bye` once its sends have completed. A peer that
/// has never seen a message of this process's may have exited.
const ANSWER_TIME_LIMIT: Duration = Duration::from_secs(10);
/// How long it waits for a send to complete after the exchange. The acknowledgement may have been
/// lost when the peer exited.
const LINGER: Duration = Duration::from_secs(2);
/// How long a provider may refuse a peer's first message, as most do until they have a connection.
pub const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(30);

pub mod kind {
    pub const FRAME: u32 = 0;
    /// The sender is finalizing. The receiver answers when it finalizes too.
    pub const FINAL_BYE: u32 = 1;
    /// The receiver answers at once, unless this is the answer.
    pub const BYE: u32 = 2;
}

/// The first bytes of every message.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Prefix {
    /// A random value of the receiver's, which only its peers learn.
    pub password: u64,
    pub job: u64,
    pub rank: u32,
    pub kind: u32,
    pub position: Position,
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Position {
    pub generation: u32,
    pub number: u32,
}

/// Where a peer's messages go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: u64,
    pub password: u64,
}

#[derive(Default)]
pub struct Link {
    pub destination: Option<Destination>,
    pub next_to_send: Position,
    /// The slots and lengths of the messages that the provider has not taken yet.
    pub unposted: VecDeque<(usize, usize)>,
    /// The slots that hold this peer's messages, and the reads from it that are under way.
    pub slots_held: usize,
    pub reads: usize,
    /// The messages that have been sent with no completion since the last that had one.
    pub injected: u32,
    /// When the provider first refused the peer's first message.
    refused_since: Option<Instant>,
    /// The position of the next message to come, or `None` between two generations.
    expected: Option<Position>,
    early: FxHashMap<Position, Vec<u8>>,
    /// The `Bye`s that were sent, less those that were received.
    unanswered_byes: i32,
    must_answer_now: bool,
    /// When the last `Bye` left or came.
    last_bye: Option<Instant>,
    pub is_leaving: bool,
    /// The link is in the list of those that have something to post or to report.
    pub is_scheduled: bool,
    /// Why the peer has failed, and whether that has been reported.
    pub failure: Option<(String, bool)>,
}

impl Link {
    /// Counts a message if it is the next, and returns whether it is.
    #[inline]
    pub fn accept(&mut self, prefix: &Prefix) -> bool {
        let position = prefix.position;
        if self.expected.map_or(position.number != 0, |expected| expected != position) {
            return false;
        }
        self.expected = Some(Position { number: position.number.wrapping_add(1), ..position });
        if prefix.kind != kind::FRAME {
            (self.expected, self.last_bye) = (None, Some(Instant::now()));
            self.unanswered_byes -= 1;
            self.must_answer_now = prefix.kind == kind::BYE;
        }
        true
    }

    /// Notes that the provider has refused a message, and returns whether to give the peer up.
    pub fn has_timed_out_connecting(&mut self) -> bool {
        let is_first = self.next_to_send.number as usize == self.unposted.len();
        let since = self.refused_since.filter(|_| is_first).unwrap_or_else(Instant::now);
        self.refused_since = Some(since).filter(|_| is_first && self.last_bye.is_none());
        since.elapsed() >= CONNECT_TIME_LIMIT
    }

    pub fn hold(&mut self, position: Position, message: &[u8]) {
        self.early.insert(position, message.into());
    }

    /// Returns the next message, if it has come early.
    #[inline]
    pub fn take_held(&mut self) -> Option<Vec<u8>> {
        if self.early.is_empty() {
            return None;
        }
        let firsts =
            || self.early.keys().filter(|it| it.number == 0).min_by_key(|it| it.generation);
        let next = self.expected.or_else(|| firsts().copied())?;
        self.early.remove(&next)
    }

    /// Whether this process owes the peer a `Bye`.
    pub fn is_bye_due(&self) -> bool {
        match self.unanswered_byes {
            _ if self.failure.is_some() => false,
            ..0 => self.is_leaving || self.must_answer_now,
            0 => self.is_leaving && (self.next_to_send.number > 0 || self.expected.is_some()),
            1.. => false,
        }
    }

    pub fn note_bye_sent(&mut self, next_generation: u32) {
        self.next_to_send = Position { generation: next_generation, number: 0 };
        self.unanswered_byes += 1;
        self.last_bye = Some(Instant::now());
    }

    /// Whether a link that is leaving has nothing more to wait for.
    pub fn has_left(&self) -> bool {
        let waited = self.last_bye.map_or(Duration::ZERO, |at| at.elapsed());
        match (self.unanswered_byes, self.slots_held) {
            _ if self.failure.is_some() => true,
            _ if self.is_bye_due() => false,
            (0, held) => held == 0 || waited >= LINGER,
            // Only the `Bye` itself can be left when one slot is.
            (_, held) => held <= 1 && waited >= ANSWER_TIME_LIMIT,
        }
    }
}
