//! The layout of a record, which is one entry of a ring buffer and takes one or more 64-byte slots.
//! Its first word holds the ring's sequence number and the [`RecordHeader`]. The pml's [`Header`]
//! and the payload follow.

use convoy_core::btl::Header;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ring::{Producer, RECORD_HEADER_BITS};
use crate::segment::Ring;

pub const SLOT_SIZE: usize = 64;
const PML_HEADER_OFFSET: usize = size_of::<u64>();

/// The longest payload of a record that is one slot.
pub const MAX_ONE_SLOT_PAYLOAD_LEN: usize = SLOT_SIZE - PML_HEADER_OFFSET - size_of::<Header>();

/// Returns a payload's offset in its record. A short payload shares the first slot, and a long one
/// is aligned for fast copies.
#[inline(always)]
fn payload_offset(len: usize) -> usize {
    if len <= 4 * SLOT_SIZE { PML_HEADER_OFFSET + size_of::<Header>() } else { SLOT_SIZE }
}

#[inline(always)]
pub fn slots_for_payload(len: usize) -> u64 {
    if len <= MAX_ONE_SLOT_PAYLOAD_LEN {
        1
    } else {
        (payload_offset(len) + len).div_ceil(SLOT_SIZE) as u64
    }
}

/// The BTL's own header of a record. It is packed into the record's first word.
#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub len: usize,
    /// The sender's index among the host's ranks.
    pub sender: usize,
    pub kind: RecordKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordKind {
    Frame,
    /// A frame whose payload lies in a fragment buffer. The record's own payload is a
    /// [`FragBufferRef`].
    FrameInFragBuffer,
    /// A [`Notice`] about a fast box, in place of the pml header.
    Notice,
    /// Padding up to the end of the ring, so that the next record is at the ring's start.
    Rewind,
}

/// What two ranks tell each other about a fast box. A notice always goes through the FIFO, and so
/// is in order with the sender's frames there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The sender's later frames are in the fast box with this ring index.
    Claimed(usize),
    /// The sender is busy, and has found no free fast box.
    Wanted,
    /// The receiver of the notice is asked to leave its fast box at the sender.
    Recalled,
    /// The sender has left its fast box, and its later frames are in the FIFO.
    Left,
}

impl Notice {
    pub fn encode(self) -> Header {
        match self {
            Self::Claimed(ring) => [0, ring as u64, 0, 0],
            Self::Wanted => [1, 0, 0, 0],
            Self::Recalled => [2, 0, 0, 0],
            Self::Left => [3, 0, 0, 0],
        }
    }

    pub fn decode(&[kind, ring, ..]: &Header) -> Option<Self> {
        let notices = [Self::Claimed(ring as usize), Self::Wanted, Self::Recalled, Self::Left];
        notices.get(kind as usize).copied()
    }

    /// Adds the notice to a ring, and returns false if there is no room.
    pub fn write(self, sender: usize, fifo: &mut Producer<Ring>) -> bool {
        let record_header = RecordHeader { len: 0, sender, kind: RecordKind::Notice };
        // SAFETY: the record has no payload.
        unsafe { write(fifo, record_header, &self.encode(), |_| {}) }
    }
}

/// The index of a fragment buffer, and the length of the payload in it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FragBufferRef {
    pub frag_buffer: u32,
    pub len: u32,
}

impl RecordHeader {
    const LEN_BITS: u32 = 23;
    const KIND_BITS: u32 = 2;
    pub const MAX_SENDERS: usize = 1 << (RECORD_HEADER_BITS - Self::LEN_BITS - Self::KIND_BITS);

    #[inline(always)]
    pub fn encode(self) -> u64 {
        (self.len | (self.sender << Self::KIND_BITS | self.kind as usize) << Self::LEN_BITS) as u64
    }

    #[inline(always)]
    pub fn decode(bits: u64) -> Self {
        let (len, rest) = (bits as usize % (1 << Self::LEN_BITS), bits as usize >> Self::LEN_BITS);
        let kind = match rest % (1 << Self::KIND_BITS) {
            0 => RecordKind::Frame,
            1 => RecordKind::FrameInFragBuffer,
            2 => RecordKind::Notice,
            _ => RecordKind::Rewind,
        };
        Self { len, sender: rest >> Self::KIND_BITS, kind }
    }
}

/// Adds a record, and returns false if there is no room.
///
/// # Safety
/// `record_header.len` is at most the frame size that the ring was laid out for.
#[inline(always)]
pub unsafe fn write(
    producer: &mut Producer<Ring>,
    record_header: RecordHeader,
    header: &Header,
    fill: impl FnOnce(&mut [u8]),
) -> bool {
    producer.push(
        slots_for_payload(record_header.len),
        record_header.encode(),
        #[inline(always)]
        move |ring, slot| {
            let record = ring.address(slot);
            // SAFETY: the record's slots are the producer's until it publishes them. The pml header
            // goes last, so that the slot which the consumer is watching is written in one go.
            unsafe {
                fill(std::slice::from_raw_parts_mut(
                    record.add(payload_offset(record_header.len)),
                    record_header.len,
                ));
                // The caller has just stored these words, and a load wider than one word would
                // stall until those stores finish. The volatile writes keep the copy word by word.
                for (index, &word) in header.iter().enumerate() {
                    record.add(PML_HEADER_OFFSET).cast::<u64>().add(index).write_volatile(word);
                }
            }
        },
    )
}

/// Returns the pml header and the payload of the record at `slot`.
///
/// # Safety
/// The consumer has seen the record's sequence number, and does not pop it while the result is in
/// use. `len` is at most the frame size that the ring was laid out for.
#[inline(always)]
pub unsafe fn read(ring: &Ring, slot: u64, len: usize) -> (&Header, &[u8]) {
    let record = ring.address(slot);
    // SAFETY: as the caller promises; the producer leaves the record alone until it is popped.
    unsafe {
        let payload = std::slice::from_raw_parts(record.add(payload_offset(len)), len);
        (&*record.add(PML_HEADER_OFFSET).cast(), payload)
    }
}
