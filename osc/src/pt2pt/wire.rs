//! The requests that an origin sends to a target's server.
//!
//! A request is a [`Head`], the runs of the target's memory that it names, and then its data. An
//! access that is too long for one request is cut into several, except for a contiguous put or get,
//! whose data travels in a message of its own.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub const MOST_DATA: usize = 16 << 10;
pub const MOST_RUNS: usize = 1024;
pub const LONGEST: usize = size_of::<Head>() + MOST_RUNS * size_of::<Run>() + MOST_DATA;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Verb {
    Put,
    /// Its data follows under the request's tag.
    LongPut,
    Get,
    Accumulate,
    FetchAndAccumulate,
    /// Its data is the new value, and then the one to compare with.
    CompareAndSwap,
    LockShared,
    LockExclusive,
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
    pub runs: u64,
}

impl Head {
    pub fn new(verb: Verb, tag: i32) -> Self {
        Self { verb, op: 0, primitive: 0, sequel: Sequel::None, tag, runs: 0 }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Run {
    pub offset: i64,
    pub len: u64,
}

/// The head, the runs and the data of a request.
pub fn parse(request: &[u8]) -> Option<(Head, &[Run], &[u8])> {
    let (head, rest) = Head::try_read_from_prefix(request).ok()?;
    let (runs, data) =
        <[Run]>::ref_from_prefix_with_elems(rest, head.runs.try_into().ok()?).ok()?;
    (head.tag >= 0).then_some((head, runs, data))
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
        Ok(Self { rank, head: Head { runs: runs.len() as u64, ..head }, message })
    }
}
