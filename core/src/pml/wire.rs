//! The frames of the point-to-point protocol.
//!
//! A message opens with an [`Opening`], which brings the first bytes of its *prefix*; `More` frames
//! bring the rest of the prefix, before any later opening. An eager message is all prefix. Any
//! other waits for `Accept`, and then sends what the receiver still lacks in `Data` frames.

use crate::btl::Header;

/// The most ranks in a communicator: a rank travels in 24 bits.
pub const MAX_RANKS: usize = 1 << 24;
/// The longest prefix, and so the most that one unexpected message makes its receiver hold.
pub const MAX_PREFIX: usize = 64 << 20;

/// What keeps the messages of one communicator, or of one use of it, from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub context: Context,
    /// The sender's rank in the communicator, for the receiver's status.
    pub source: u32,
    pub tag: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Eager = 0,
    Rendezvous = 1,
    /// A rendezvous with no prefix, whose payload is the key with which to get the message.
    Keyed = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Opening {
    pub protocol: Protocol,
    pub envelope: Envelope,
    pub size: usize,
    pub prefix: usize,
    /// The sender's operation, for the receiver's answer to name. An eager message gets no answer,
    /// and has its [serial number](super::Serial) here, or 0.
    pub send: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Open(Opening),
    More,
    /// The message is matched, and the receiver has or will get everything before `offset`.
    Accept {
        send: u32,
        receive: u32,
        offset: usize,
    },
    Data {
        receive: u32,
        offset: usize,
    },
    /// The sender would like to cancel.
    Retract {
        send: u32,
    },
    /// The same for an eager message. If that has been matched, the answer is `Accept`.
    Recall {
        send: u32,
        serial: u32,
    },
    /// The message was not matched, and now never will be.
    Retracted {
        send: u32,
    },
    /// The receiver holds too many unexpected bytes: open no message until `Resume`.
    Hold,
    Resume,
    /// A sender that is held back has gone on past a send, and so may not block.
    Backlog,
}

impl Frame {
    #[inline(always)]
    pub fn encode(self) -> Header {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        match self {
            Self::Open(Opening { protocol, envelope, size, prefix, send }) => [
                pair(protocol as u32 | envelope.source << 8, prefix as u32),
                pair(envelope.tag as u32, send),
                envelope.context.0,
                size as u64,
            ],
            Self::More => [3, 0, 0, 0],
            Self::Accept { send, receive, offset } => [4, pair(receive, send), 0, offset as u64],
            Self::Data { receive, offset } => [5, pair(receive, 0), 0, offset as u64],
            Self::Retract { send } => [6, pair(0, send), 0, 0],
            Self::Retracted { send } => [7, pair(0, send), 0, 0],
            Self::Hold => [8, 0, 0, 0],
            Self::Resume => [9, 0, 0, 0],
            Self::Recall { send, serial } => [10, pair(serial, send), 0, 0],
            Self::Backlog => [11, 0, 0, 0],
        }
    }

    /// None for a header that no correct peer sends.
    #[inline(always)]
    pub fn decode(&[first, second, context, last]: &Header) -> Option<Self> {
        let (low, send, offset) = (second as u32, (second >> 32) as u32, last as usize);
        let open = |protocol| {
            let (size, prefix, tag) = (last as usize, (first >> 32) as usize, low as i32);
            let sound = match protocol {
                Protocol::Eager => prefix == size,
                Protocol::Rendezvous => prefix <= size && size as isize >= 0,
                Protocol::Keyed => prefix == 0 && size as isize >= 0,
            };
            let envelope = Envelope { context: Context(context), source: first as u32 >> 8, tag };
            let opening = Opening { protocol, envelope, size, prefix, send };
            (sound && prefix <= MAX_PREFIX && tag >= 0).then_some(Self::Open(opening))
        };
        match first as u8 {
            0 => open(Protocol::Eager),
            1 => open(Protocol::Rendezvous),
            2 => open(Protocol::Keyed),
            3 => Some(Self::More),
            4 => Some(Self::Accept { send, receive: low, offset }),
            5 => Some(Self::Data { receive: low, offset }),
            6 => Some(Self::Retract { send }),
            7 => Some(Self::Retracted { send }),
            8 => Some(Self::Hold),
            9 => Some(Self::Resume),
            10 => Some(Self::Recall { send, serial: low }),
            11 => Some(Self::Backlog),
            _ => None,
        }
    }
}

impl Opening {
    /// What [`Frame::decode`] gives, if the frame's `len` bytes are all of an eager message.
    #[inline(always)]
    pub fn whole(header: &Header, len: usize) -> Option<Self> {
        let is_eager = header[0] as u8 == Protocol::Eager as u8;
        match is_eager.then(|| Frame::decode(header))? {
            Some(Frame::Open(opening)) if opening.size == len => Some(opening),
            _ => None,
        }
    }

    #[inline]
    pub fn awaits_answer(&self) -> bool {
        self.protocol != Protocol::Eager
    }
}
