//! The requests that an origin sends to a target's server.
//!
//! A request is a [`Head`], the runs of the target's memory that it names, and then its data. An
//! access that is too long for one request is cut into several, except for a contiguous put or get,
//! whose data travels in a message of its own.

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
    /// Answered when all of the origin's earlier requests have taken effect.
    Flush,
    /// A flush, after which the origin's lock is released.
    Unlock,
    /// From a process to its own server.
    Stop,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Head {
    pub verb: Verb,
    /// Places in `Builtin::ALL` and `Primitive::ALL`.
    pub op: u8,
    pub primitive: u8,
    pub _unused: u8,
    /// Of the answer.
    pub tag: i32,
    pub runs: u64,
}

impl Head {
    pub fn new(verb: Verb, tag: i32) -> Self {
        Self { verb, op: 0, primitive: 0, _unused: 0, tag, runs: 0 }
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
