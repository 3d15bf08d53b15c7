//! The records in which an encrypted connection carries its two streams.
//!
//! A record is a Noise message after its length, which takes two bytes in big-endian order, as
//! section 13 of the Noise specification recommends. Records know nothing of frames.
//!
//! If bytes are cut out of the last record, its reader would wait for the rest without end. So it
//! sends a [`Filler`], and the peer answers with another. That is a record of the greatest length.
//! It completes whatever its reader is waiting for, which then fails authentication.

use std::io;
use std::ops::Range;

use crate::noise::{Cipher, Forged, TAG_LEN};
use crate::receive_stream::RemainingInput;
use crate::socket::Socket;

const PREFIX_LEN: usize = size_of::<u16>();

/// The most bytes of a stream in one record. The record then fits one segment on loopback.
pub const MAX_DATA_LEN: usize = (64 << 10) - 128;
/// A filler is known by its length, and its first byte says which it is.
const FILLER_LEN: usize = MAX_DATA_LEN + 1;
/// The longest Noise message, which is also the room that [`Records::open_next`] needs.
pub const MAX_SEALED_LEN: usize = FILLER_LEN + TAG_LEN;

/// A read asks for this many bytes at least, so that many short records take one system call.
const MIN_READ_LEN: usize = 17 << 10;
/// A read stops this far beyond a long record, since the bytes that follow it must be moved.
const READ_AHEAD_LEN: usize = 256;
const BUFFER_LEN: usize = PREFIX_LEN + MAX_SEALED_LEN + READ_AHEAD_LEN;
/// Only a few connections are inside a record at a time.
const MAX_POOLED_BUFFERS: usize = 8;

/// The memory for records. A connection holds a buffer only while it is inside one.
#[derive(Default)]
pub struct RecordPool(Vec<Box<[u8]>>);

impl RecordPool {
    #[inline]
    pub fn take(&mut self) -> Box<[u8]> {
        self.0.pop().unwrap_or_else(|| vec![0; BUFFER_LEN].into())
    }

    #[inline]
    pub fn recycle(&mut self, buffer: Box<[u8]>) {
        if self.0.len() < MAX_POOLED_BUFFERS {
            self.0.push(buffer);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filler {
    Answer = 0,
    Request = 1,
}

/// A buffer, and the part of it that has yet to be sent or opened.
struct Pending {
    buffer: Box<[u8]>,
    range: Range<usize>,
}

impl Pending {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    /// Returns the length of the first record with its prefix, once the prefix has arrived.
    #[inline]
    fn record_len(&self) -> Result<Option<usize>, Forged> {
        let Some(&prefix) = self.bytes().first_chunk() else { return Ok(None) };
        match u16::from_be_bytes(prefix).into() {
            len @ TAG_LEN..=MAX_SEALED_LEN => Ok(Some(PREFIX_LEN + len)),
            _ => Err(Forged),
        }
    }
}

pub struct Records {
    pub cipher: Cipher,
    /// The record that is being sent, and how many bytes of the stream it holds.
    outgoing: Option<(Pending, usize)>,
    incoming: Option<Pending>,
    /// The filler that precedes the next record.
    pub due_filler: Option<Filler>,
    /// The peer has asked for a filler.
    pub is_filler_wanted: bool,
}

impl Records {
    pub fn new(cipher: Cipher) -> Self {
        Self { cipher, outgoing: None, incoming: None, due_filler: None, is_filler_wanted: false }
    }

    /// Returns whether the socket has yet to take all of a record.
    #[inline]
    pub fn is_sending(&self) -> bool {
        self.outgoing.is_some()
    }

    /// Makes the next record from the start of `data`, unless a filler is due.
    #[inline]
    pub fn seal(&mut self, data: &[u8], pool: &mut RecordPool) -> io::Result<()> {
        let data = &data[..data.len().min(MAX_DATA_LEN)];
        self.outgoing = Some(match self.due_filler.take() {
            None => (self.make_record(data, pool)?, data.len()),
            Some(filler) => (self.make_record(&vec![filler as u8; FILLER_LEN], pool)?, 0),
        });
        Ok(())
    }

    #[inline]
    fn make_record(&mut self, plaintext: &[u8], pool: &mut RecordPool) -> io::Result<Pending> {
        let mut buffer = pool.take();
        let len = self.cipher.seal(plaintext, &mut buffer[PREFIX_LEN..])?;
        buffer[..PREFIX_LEN].copy_from_slice(&(len as u16).to_be_bytes());
        Ok(Pending { buffer, range: 0..PREFIX_LEN + len })
    }

    /// Sends the rest of the record and returns how many bytes of the stream it held, or fails with
    /// `WouldBlock`.
    #[inline]
    pub fn send(&mut self, socket: &Socket, pool: &mut RecordPool) -> io::Result<usize> {
        while let Some((record, _)) = self.outgoing.as_mut().filter(|it| !it.0.range.is_empty()) {
            record.range.start += socket.send(record.bytes())?;
        }
        Ok(self.outgoing.take().map_or(0, |(record, data_len)| {
            pool.recycle(record.buffer);
            data_len
        }))
    }

    #[inline]
    pub fn is_inside_record(&self) -> bool {
        self.incoming.is_some()
    }

    /// Reads from the socket once. Every complete record must have been opened.
    #[inline]
    pub fn read(&mut self, socket: &Socket, pool: &mut RecordPool) -> io::Result<RemainingInput> {
        let input =
            self.incoming.get_or_insert_with(|| Pending { buffer: pool.take(), range: 0..0 });
        if input.range.start > 0 {
            input.buffer.copy_within(input.range.clone(), 0);
            input.range = 0..input.range.len();
        }
        let limit = MIN_READ_LEN.max(input.record_len()?.unwrap_or(0) + READ_AHEAD_LEN);
        let result = socket.receive(&mut input.buffer[input.range.end..limit]).map(|count| {
            input.range.end += count;
            if input.range.end == limit {
                RemainingInput::MayRemain
            } else {
                RemainingInput::Drained
            }
        });
        self.recycle_if_consumed(pool);
        result
    }

    /// Returns the stream's bytes in the next record, if all of that has been read.
    #[inline]
    pub fn open_next<'a>(
        &mut self,
        scratch: &'a mut [u8],
        pool: &mut RecordPool,
    ) -> Result<Option<&'a [u8]>, Forged> {
        let Some(input) = &mut self.incoming else { return Ok(None) };
        let Some(record) = input.record_len()?.and_then(|len| input.bytes().get(..len)) else {
            return Ok(None);
        };
        let plaintext = self.cipher.open(&record[PREFIX_LEN..], scratch)?;
        input.range.start += record.len();
        self.recycle_if_consumed(pool);
        if plaintext.len() == FILLER_LEN {
            self.is_filler_wanted |= plaintext[0] == Filler::Request as u8;
            return Ok(Some(&[]));
        }
        Ok(Some(plaintext))
    }

    #[inline]
    fn recycle_if_consumed(&mut self, pool: &mut RecordPool) {
        if let Some(input) = self.incoming.take_if(|input| input.range.is_empty()) {
            pool.recycle(input.buffer);
        }
    }
}
