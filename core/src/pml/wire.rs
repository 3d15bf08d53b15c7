//! The headers of the point-to-point protocol.
//!
//! The first frame of a message has a [`MatchHeader`], and carries the start of its *eager part*.
//! `EagerFrag` frames bring the rest of that part, before any later message begins. An eager
//! message is all eager part. A rendezvous then waits for `Cts`, and sends the rest in `Frag`s,
//! which are bulk data and arrive in any order.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute, transmute_ref};

use super::{MessageInfo, Pattern};
use crate::Class;
use crate::btl::Header;
use crate::peer::Peer;

/// The most ranks in a communicator, since a rank travels in 24 bits.
pub const MAX_RANKS: usize = 1 << 24;
/// The longest eager part, and so the most memory that one unexpected message takes.
pub const MAX_EAGER: usize = 64 << 20;

/// A context id. A communicator has one for each kind of traffic, such as point-to-point or
/// collective, and a message matches only within its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

/// What a receive selects a message by (MPI 5.0, section 3.2.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub context: Context,
    /// The sender's rank in the communicator, which the receiver's status reports.
    pub source: u32,
    pub tag: i32,
}

impl Envelope {
    /// The envelope of an operation that no receive matches, such as a put.
    pub(super) const NONE: Self = Self { context: Context(0), source: 0, tag: 0 };
}

/// The first byte of each header.
mod kind {
    pub const MATCH: u8 = 0;
    pub const RTS: u8 = 1;
    pub const RGET: u8 = 2;
    pub const EAGER_FRAG: u8 = 3;
    pub const CTS: u8 = 4;
    pub const FRAG: u8 = 5;
    pub const CANCEL: u8 = 6;
    pub const CANCELLED: u8 = 7;
    pub const PAUSE: u8 = 8;
    pub const RESUME: u8 = 9;
    pub const CANCEL_EAGER: u8 = 10;
    pub const SENDS_QUEUED: u8 = 11;
    pub const REVOKE: u8 = 12;
    pub const IPC: u8 = 13;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Protocol {
    Eager = kind::MATCH,
    /// The first frame is a request to send (RTS), and the receiver answers with a CTS.
    Rendezvous = kind::RTS,
    /// The first frame carries a key, with which the receiver reads the sender's buffer.
    Rget = kind::RGET,
    /// The first frame carries an IPC key, with which the receiver's GPU reads a buffer on a GPU of
    /// this host.
    Ipc = kind::IPC,
}

/// The header of a message's first frame.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct MatchHeader {
    kind: u8,
    source: [u8; 3],
    eager_len: u32,
    tag: i32,
    /// The sender's operation, which the CTS names. An eager message gets no CTS, and has its
    /// [eager send id](super::EagerSendId) or 0 here.
    pub send: u32,
    context: u64,
    size: u64,
}

impl MatchHeader {
    #[inline(always)]
    pub fn new(
        protocol: Protocol,
        Envelope { context: Context(context), source, tag }: Envelope,
        size: usize,
        eager_len: usize,
        send: u32,
    ) -> Self {
        let [source @ .., _] = source.to_le_bytes();
        let (eager_len, size) = (eager_len as u32, size as u64);
        Self { kind: protocol as u8, source, eager_len, tag, send, context, size }
    }

    /// Returns `None` for a frame of another kind, and for a header that no correct peer sends.
    #[inline(always)]
    pub fn parse(header: &Header) -> Option<&Self> {
        let header: &Self = transmute_ref!(header);
        let (size, eager_len) = (header.size(), header.eager_len());
        let is_consistent = match header.kind {
            kind::MATCH => eager_len == size,
            kind::RTS => eager_len <= size && size as isize >= 0,
            kind::RGET | kind::IPC => eager_len == 0 && size as isize >= 0,
            _ => false,
        };
        (is_consistent && eager_len <= MAX_EAGER && header.tag >= 0).then_some(header)
    }

    #[inline(always)]
    pub fn encode(self) -> Header {
        transmute!(self)
    }

    #[inline(always)]
    pub fn protocol(&self) -> Protocol {
        match self.kind {
            kind::MATCH => Protocol::Eager,
            kind::RTS => Protocol::Rendezvous,
            kind::RGET => Protocol::Rget,
            _ => Protocol::Ipc,
        }
    }

    #[inline(always)]
    pub fn needs_cts(&self) -> bool {
        self.kind != kind::MATCH
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline(always)]
    pub fn eager_len(&self) -> usize {
        self.eager_len as usize
    }

    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        let [low, middle, high] = self.source;
        let source = u32::from_le_bytes([low, middle, high, 0]);
        Envelope { context: Context(self.context), source, tag: self.tag }
    }

    #[inline(always)]
    pub fn pattern(&self, from: Peer) -> Pattern {
        Pattern { context: Context(self.context), source: from, tag: self.tag }
    }

    #[inline(always)]
    pub fn info(&self, from: Peer) -> MessageInfo {
        MessageInfo { peer: from, envelope: self.envelope(), size: self.size() }
    }
}

/// Any frame but the first of a message. `send` is the id of the sender's operation, and `receive`
/// is the id of the receiver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    /// Continues the eager part of the sender's latest message.
    EagerFrag,
    /// Clear to send: the message is matched, and the receiver lacks the bytes from `offset` on.
    /// After an RGET that read everything, this does the work of Open MPI's FIN.
    Cts {
        send: u32,
        receive: u32,
        offset: usize,
    },
    Frag {
        receive: u32,
        offset: usize,
    },
    /// Asks the receiver to drop a rendezvous that it has not matched.
    Cancel {
        send: u32,
    },
    /// Asks the same for an eager message. If a receive has matched it, the answer is `Cts`.
    CancelEager {
        send: u32,
        eager_id: u32,
    },
    /// The message was not matched, and now never will be.
    Cancelled {
        send: u32,
    },
    /// The receiver has too many unexpected bytes, so no message may begin until `Resume`.
    Pause,
    Resume,
    /// A paused sender tells the receiver that its program has returned from a send that is still
    /// queued. That program may never block, so the deadlock detector may never see it.
    SendsQueued,
    /// The sender has given up the messages with this context and tag. The payload says why.
    Revoke {
        context: Context,
        tag: i32,
        class: Class,
    },
}

/// The layout of every [`Frame`] but `Revoke`. A field that a kind does not use is zero.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
struct ControlHeader {
    kind: u8,
    _reserved: [u8; 7],
    receive: u32,
    send: u32,
    eager_id: u32,
    _padding: u32,
    offset: u64,
}

#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
struct RevokeHeader {
    kind: u8,
    class: u8,
    _reserved: u16,
    tag: i32,
    context: u64,
    _padding: [u64; 2],
}

impl Frame {
    pub fn encode(self) -> Header {
        let of = |kind| ControlHeader { kind, ..ControlHeader::default() };
        transmute!(match self {
            Self::EagerFrag => of(kind::EAGER_FRAG),
            Self::Cts { send, receive, offset } => {
                ControlHeader { send, receive, offset: offset as u64, ..of(kind::CTS) }
            }
            Self::Frag { receive, offset } => {
                ControlHeader { receive, offset: offset as u64, ..of(kind::FRAG) }
            }
            Self::Cancel { send } => ControlHeader { send, ..of(kind::CANCEL) },
            Self::CancelEager { send, eager_id } => {
                ControlHeader { send, eager_id, ..of(kind::CANCEL_EAGER) }
            }
            Self::Cancelled { send } => ControlHeader { send, ..of(kind::CANCELLED) },
            Self::Pause => of(kind::PAUSE),
            Self::Resume => of(kind::RESUME),
            Self::SendsQueued => of(kind::SENDS_QUEUED),
            Self::Revoke { context: Context(context), tag, class } => {
                let (kind, class) = (kind::REVOKE, class as u8);
                let header = RevokeHeader { kind, class, tag, context, ..RevokeHeader::default() };
                return transmute!(header);
            }
        })
    }

    /// Returns `None` for a message's first frame, and for a header that no correct peer sends.
    #[inline]
    pub fn decode(header: &Header) -> Option<Self> {
        let ControlHeader { kind, receive, send, eager_id, offset, .. } = transmute!(*header);
        let offset = offset as usize;
        Some(match kind {
            kind::EAGER_FRAG => Self::EagerFrag,
            kind::CTS => Self::Cts { send, receive, offset },
            kind::FRAG => Self::Frag { receive, offset },
            kind::CANCEL => Self::Cancel { send },
            kind::CANCEL_EAGER => Self::CancelEager { send, eager_id },
            kind::CANCELLED => Self::Cancelled { send },
            kind::PAUSE => Self::Pause,
            kind::RESUME => Self::Resume,
            kind::SENDS_QUEUED => Self::SendsQueued,
            kind::REVOKE => {
                let RevokeHeader { class, tag, context, .. } = transmute!(*header);
                let class = *Class::ALL.get(usize::from(class))?;
                Self::Revoke { context: Context(context), tag, class }
            }
            _ => return None,
        })
    }
}
