//! The requests that an origin sends to a target's server.
//!
//! A request is a [`Head`] and a body: the runs of the target's memory that it names, and then its
//! data. A long body is a message of its own, so that the server can turn to other origins while it
//! arrives. An access that is too long for one request is cut into several, except for a contiguous
//! put or get, whose data goes straight between the two memories.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use smallvec::SmallVec;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub const MOST_DATA: usize = 16 << 10;
pub const MOST_RUNS: usize = 1024;
pub const LONGEST_BODY: usize = MOST_RUNS * size_of::<Run>() + MOST_DATA;
/// The longest body that travels with its head. The two are then within every BTL's default
/// eager limit.
pub const LONGEST_ATTACHED: usize = (4 << 10) - size_of::<Head>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Verb {
    Put,
    /// Its data follows in a message of its own.
    LongPut,
    Get,
    Accumulate,
    FetchAndAccumulate,
    /// Its data is the new value, and then the one to compare with.
    CompareAndSwap,
    LockShared,
    LockExclusive,
    /// The origin has given way to a writer for as long as it was asked to.
    Insist,
    /// Only carries a sequel.
    Nothing,
    /// From a process to its own server.
    Stop,
}

/// What follows a request that has no answer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Sequel {
    None,
    /// Answered when all of the origin's requests so far have taken effect.
    Flush,
    /// A flush, after which the origin's lock is released.
    Unlock,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Head {
    pub verb: Verb,
    /// Places in `Builtin::ALL` and `Primitive::ALL`.
    pub op: u8,
    pub primitive: u8,
    pub sequel: Sequel,
    /// Of the answer.
    pub tag: i32,
    pub runs: u32,
    /// The length of the body, if that follows in a message of its own.
    pub detached: u32,
}

impl Head {
    pub fn new(verb: Verb, tag: i32) -> Self {
        Self { verb, op: 0, primitive: 0, sequel: Sequel::None, tag, runs: 0, detached: 0 }
    }

    pub fn parse(request: &Buffer) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        (request.len() >= bytes.len()).then(|| request.read(0, &mut bytes))?;
        let is_sound = |head: &Self| {
            (0..i32::MAX).contains(&head.tag) && head.detached as usize <= LONGEST_BODY
        };
        Self::try_read_from_bytes(&bytes).ok().filter(is_sound)
    }

    /// Of the message that follows it. That goes the other way, so it must not be an answer's.
    pub fn data_tag(self) -> i32 {
        self.tag + 1
    }

    /// The runs and the data of its body.
    pub fn split(self, body: &Buffer) -> Option<(SmallVec<[Run; 2]>, Buffer)> {
        let len = self.runs as usize * size_of::<Run>();
        let data = (len <= body.len()).then(|| body.slice(len..body.len()))?;
        let mut runs = SmallVec::from_elem(Run { offset: 0, len: 0 }, self.runs as usize);
        body.read(0, runs.as_mut_bytes());
        Some((runs, data))
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Run {
    pub offset: i64,
    pub len: u64,
}

pub struct Request {
    pub rank: usize,
    pub head: Head,
    /// Its first bytes are left for the head.
    pub message: Buffer,
}

impl Request {
    pub fn new(rank: usize, head: Head, runs: &[Run], data: &[Buffer]) -> Result<Self> {
        let mut at = size_of::<Head>() + size_of_val(runs);
        let message = Buffer::scratch(at + data.iter().map(Buffer::len).sum::<usize>())?;
        message.write(size_of::<Head>(), runs.as_bytes());
        for part in data {
            message.slice(at..at + part.len()).copy_from(part);
            at += part.len();
        }
        let body = message.len() - size_of::<Head>();
        let detached = if body > LONGEST_ATTACHED { body as u32 } else { 0 };
        Ok(Self { rank, head: Head { runs: runs.len() as u32, detached, ..head }, message })
    }
}
