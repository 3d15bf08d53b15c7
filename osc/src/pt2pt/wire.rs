//! The requests that an origin sends to a target's server.
//!
//! A request is a [`Header`] and a body. The body lists the *runs*, which are the contiguous ranges
//! of the target's memory that the request accesses, and then holds its data. A long body is a
//! message of its own, so that the server can turn to other origins while it arrives. An access
//! that is too long for one request is split into several, except for a contiguous put, get
//! or accumulate, whose data goes straight between the two memories.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::osc::FIRST_MODULE_TAG;
use smallvec::SmallVec;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The tag of every header. An empty message with this tag stops the server.
pub const REQUEST_TAG: i32 = FIRST_MODULE_TAG;
/// From this tag up, each request has two tags: one for its reply, and one for its data.
const FIRST_REPLY_TAG: i32 = REQUEST_TAG + 1;

/// The most data and the most runs in one request. They bound what the server allocates for it.
pub const MAX_DATA_BYTES: usize = 16 << 10;
pub const MAX_RUNS: usize = 1024;
const MAX_BODY_BYTES: usize = MAX_RUNS * size_of::<Run>() + MAX_DATA_BYTES;
/// The longest body that travels with its header. The two together are within every BTL's default
/// eager limit.
pub const MAX_INLINE_BYTES: usize = (4 << 10) - size_of::<Header>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Opcode {
    Put,
    /// A put whose data follows in a message of its own.
    LongPut,
    /// Short puts, each of which is one run.
    CoalescedPut,
    Get,
    Accumulate,
    /// An accumulate whose data follows in a message of its own.
    LongAccumulate,
    /// Short accumulates, each of which is one run. They take effect in their order.
    CoalescedAccumulate,
    GetAccumulate,
    /// The data is the new value, and then the value to compare with.
    CompareAndSwap,
    LockShared,
    LockExclusive,
    /// The origin has given way to a writer for as long as the server asked it to.
    EndDeferral,
    /// Asks for the target's `RemoteSegment`.
    QuerySegment,
    /// Only asks for an acknowledgement.
    NoOp,
}

/// The acknowledgement that a request asks for, if it has no reply of its own. The acknowledgement
/// is empty, or has one byte if the server has dropped an access that was out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub enum Ack {
    None,
    /// The server replies when all of the origin's requests so far have taken effect.
    Flush,
    /// The server does a flush, and then releases the origin's lock.
    Unlock,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub opcode: Opcode,
    /// For an accumulate, an index in `Builtin::ALL`.
    pub op: u8,
    /// For an accumulate, an index in `Primitive::ALL`.
    pub primitive: u8,
    pub ack: Ack,
    pub reply_tag: i32,
    pub run_count: u32,
    /// The length of the body if that follows in a message of its own, and otherwise 0.
    pub separate_body_len: u32,
}

impl Header {
    /// Makes the header of an origin's request with this sequence number.
    pub fn new(opcode: Opcode, sequence: u64) -> Self {
        const TAG_PAIRS: u64 = (i32::MAX - FIRST_REPLY_TAG) as u64 / 2;
        let reply_tag = FIRST_REPLY_TAG + 2 * (sequence % TAG_PAIRS) as i32;
        Self {
            opcode,
            op: 0,
            primitive: 0,
            ack: Ack::None,
            reply_tag,
            run_count: 0,
            separate_body_len: 0,
        }
    }

    /// Reads the header at the start of a message, unless it is malformed.
    pub fn parse(message: &Buffer) -> Option<Self> {
        let mut bytes = [0; size_of::<Self>()];
        if message.len() < bytes.len() {
            return None;
        }
        message.read(0, &mut bytes);
        Self::try_read_from_bytes(&bytes).ok().filter(|header| {
            (0..i32::MAX).contains(&header.reply_tag)
                && header.separate_body_len as usize <= MAX_BODY_BYTES
        })
    }

    /// Returns the tag of the message that follows the header. That message goes from origin to
    /// target, so its tag must differ from those of the replies that the origin gives as a target.
    pub fn data_tag(self) -> i32 {
        self.reply_tag + 1
    }

    /// Splits the request's body into its runs and its data.
    pub fn split_body(self, body: &Buffer) -> Option<(Runs, Buffer)> {
        let len = self.run_count as usize * size_of::<Run>();
        let data = (len <= body.len()).then(|| body.slice(len..body.len()))?;
        let mut runs = Runs::from_elem(Run { offset: 0, len: 0 }, self.run_count as usize);
        body.read(0, runs.as_mut_bytes());
        Some((runs, data))
    }
}

/// Some contiguous bytes of a target's segment.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Run {
    pub offset: i64,
    pub len: u64,
}

pub type Runs = SmallVec<[Run; 2]>;

/// A request that has been packed and not yet sent.
pub struct Request {
    pub rank: usize,
    pub header: Header,
    /// Space for the header, followed by the body. The header can still change until it is sent.
    pub message: Buffer,
}

impl Request {
    /// Makes a request whose body travels with its header, which cannot fail.
    pub fn inline(rank: usize, mut header: Header, runs: &[Run], data: &[u8]) -> Self {
        let data_start = size_of::<Header>() + size_of_val(runs);
        let message = Buffer::small(data_start + data.len());
        message.write(size_of::<Header>(), runs.as_bytes());
        message.write(data_start, data);
        header.run_count = runs.len() as u32;
        Self { rank, header, message }
    }

    pub fn new(rank: usize, mut header: Header, runs: &[Run], data: &[Buffer]) -> Result<Self> {
        let mut at = size_of::<Header>() + size_of_val(runs);
        let message = Buffer::scratch(at + data.iter().map(Buffer::len).sum::<usize>())?;
        message.write(size_of::<Header>(), runs.as_bytes());
        for part in data {
            message.slice(at..at + part.len()).copy_from(part);
            at += part.len();
        }
        let body_len = message.len() - size_of::<Header>();
        header.run_count = runs.len() as u32;
        header.separate_body_len = if body_len > MAX_INLINE_BYTES { body_len as u32 } else { 0 };
        Ok(Self { rank, header, message })
    }
}
