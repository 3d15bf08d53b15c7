//! The frames that this layer sends for itself.

use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::btl::Header;

/// The first bytes of such a frame. The first of them is no kind of frame that the pml has.
const MAGIC: [u8; 6] = *b"\xffroute";

/// `transfer` is the id that an interrupted get or put has at its origin.
#[derive(Clone, Copy)]
pub enum Control {
    /// The marker, which is the only frame that is not counted.
    Resume(Marker),
    /// Every frame before the marker with this id has arrived.
    Confirm {
        marker: u64,
    },
    /// Asks for bytes of the region whose key is the payload.
    Read {
        transfer: u64,
        offset: u64,
        len: u64,
    },
    /// Brings the next bytes of a `Read`.
    Data {
        transfer: u64,
    },
    /// The payload is a key, and bytes for that region. The last frame of a put gets a `Written`.
    Write {
        transfer: u64,
        offset: u64,
        is_last: bool,
    },
    Written {
        transfer: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Marker {
    /// The number of the next frame on this route.
    pub next: u64,
    /// The id for a `Confirm`, or 0 if the sender has stayed on one route and wants none.
    pub id: u64,
    /// Tells apart the times that a process of another job has begun to count.
    pub generation: u64,
    /// The sender has lost the primary, which the receiver may not have noticed.
    pub has_lost_primary: bool,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Layout {
    magic: [u8; 6],
    kind: u8,
    flag: u8,
    words: [u64; 3],
}

impl Control {
    #[inline(always)]
    pub fn is_one(header: &Header) -> bool {
        header[0].to_ne_bytes().starts_with(&MAGIC)
    }

    pub fn encode(self) -> Header {
        let (kind, flag, words) = match self {
            Self::Resume(Marker { next, id, generation, has_lost_primary }) => {
                (0, has_lost_primary, [next, id, generation])
            }
            Self::Confirm { marker } => (1, false, [marker, 0, 0]),
            Self::Read { transfer, offset, len } => (2, false, [transfer, offset, len]),
            Self::Data { transfer } => (3, false, [transfer, 0, 0]),
            Self::Write { transfer, offset, is_last } => (4, is_last, [transfer, offset, 0]),
            Self::Written { transfer } => (5, false, [transfer, 0, 0]),
        };
        transmute!(Layout { magic: MAGIC, kind, flag: flag.into(), words })
    }

    /// Returns `None` for a frame of the layer above, which refuses any that it does not know.
    pub fn decode(header: &Header) -> Option<Self> {
        let Layout { magic: MAGIC, kind, flag, words: [first, second, third] } =
            transmute!(*header)
        else {
            return None;
        };
        Some(match kind {
            0 => Self::Resume(Marker {
                next: first,
                id: second,
                generation: third,
                has_lost_primary: flag != 0,
            }),
            1 => Self::Confirm { marker: first },
            2 => Self::Read { transfer: first, offset: second, len: third },
            3 => Self::Data { transfer: first },
            4 => Self::Write { transfer: first, offset: second, is_last: flag != 0 },
            5 => Self::Written { transfer: first },
            _ => return None,
        })
    }
}
