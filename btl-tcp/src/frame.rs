//! What precedes each payload in the stream between two processes.

use convoy_core::btl::Header;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest payload that a peer may announce, whatever its parameters.
pub const PAYLOAD_LIMIT: usize = 16 << 20;

pub const HEAD_LEN: usize = size_of::<Encoded>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A frame of the layer above.
    Data = 0xDA7A,
    /// Says only how much has been received.
    Ack = 0xAC4E,
    /// No data follows.
    Goodbye = 0xB7E0,
    /// A goodbye that wants its answer now, from a process that may come back.
    Parting = 0xB7E1,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub kind: Kind,
    /// The sender holds memory that it wants back, so the receiver answers without delay.
    pub wants_ack: bool,
    pub len: usize,
    /// How many bytes of the opposite stream the sender had received.
    pub received: u64,
    pub header: Header,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Encoded {
    kind: U16,
    wants_ack: U16,
    len: U32,
    received: U64,
    header: [U64; 4],
}

impl Head {
    #[inline]
    pub fn encode(&self) -> [u8; HEAD_LEN] {
        zerocopy::transmute!(Encoded {
            kind: U16::new(self.kind as u16),
            wants_ack: U16::new(self.wants_ack.into()),
            len: U32::new(self.len as u32),
            received: U64::new(self.received),
            header: self.header.map(U64::new),
        })
    }

    #[inline]
    pub fn decode(bytes: [u8; HEAD_LEN]) -> Result<Self, String> {
        let encoded: Encoded = zerocopy::transmute!(bytes);
        let code = encoded.kind.get();
        let kind = [Kind::Data, Kind::Ack, Kind::Goodbye, Kind::Parting]
            .into_iter()
            .find(|&kind| kind as u16 == code)
            .ok_or_else(|| format!("a frame is of unknown kind {code:#06x}"))?;
        let len = encoded.len.get() as usize;
        let limit = if kind == Kind::Data { PAYLOAD_LIMIT } else { 0 };
        if len > limit {
            return Err(format!("a frame announces {len} bytes, and the limit is {limit}"));
        }
        Ok(Self {
            kind,
            wants_ack: encoded.wants_ack.get() != 0,
            len,
            received: encoded.received.get(),
            header: encoded.header.map(U64::get),
        })
    }
}
