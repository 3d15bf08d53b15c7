//! Frames: a 32-bit little-endian length, then that many bytes of postcard.

use std::io;
use std::os::fd::AsFd;

use rustix::buffer::spare_capacity;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) const HEADER: usize = size_of::<u32>();
const MIN_READ_SIZE: usize = 4096;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).expect("messages are plain data");
    // A length that does not fit is past every limit, so the reader refuses it.
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Reads one message from a source that blocks, and no byte more.
pub fn read_exactly_one<T: DeserializeOwned>(
    source: &mut impl io::Read,
    limit: usize,
) -> io::Result<T> {
    let mut decoder = Decoder::new(limit);
    loop {
        if let Some(message) = decoder.pop()? {
            return Ok(message);
        }
        let mut byte = [0];
        source.read_exact(&mut byte)?;
        decoder.buffer.extend(byte);
    }
}

/// Cuts a byte stream into messages. Its buffer grows with what arrives, never by a claimed length.
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
    limit: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), consumed: 0, limit }
    }

    /// Reads once, and returns the number of bytes: 0 at the end of the stream.
    pub fn fill(&mut self, source: impl AsFd) -> io::Result<usize> {
        self.compact();
        self.buffer.reserve(MIN_READ_SIZE);
        let read = || rustix::io::read(&source, spare_capacity(&mut self.buffer));
        Ok(rustix::io::retry_on_intr(read)?)
    }

    /// Takes bytes that have arrived in some other way.
    pub fn push(&mut self, bytes: &[u8]) {
        self.compact();
        self.buffer.extend_from_slice(bytes);
    }

    /// Returns the bytes that have arrived and are not yet decoded.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Passes over bytes that are not frames.
    pub fn skip(&mut self, count: usize) {
        self.consumed += count.min(self.unread().len());
    }

    /// Returns the next message, if all of it has arrived.
    pub fn pop<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.unread().split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*header) as usize;
        if length > self.limit {
            return Err(invalid(format!(
                "a frame of {length} bytes is past the limit of {}",
                self.limit
            )));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = match postcard::take_from_bytes(body) {
            Ok((message, [])) => message,
            Ok(_) => return Err(invalid("a frame is longer than its message".into())),
            Err(cause) => return Err(invalid(format!("a frame is malformed ({cause})"))),
        };
        self.consumed += HEADER + length;
        Ok(Some(message))
    }

    /// Waits for the next message from a source that blocks.
    pub fn receive<T: DeserializeOwned>(&mut self, source: impl AsFd) -> io::Result<T> {
        loop {
            if let Some(message) = self.pop()? {
                return Ok(message);
            }
            if self.fill(&source)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    pub fn release_memory(&mut self) {
        self.compact();
        self.buffer.shrink_to_fit();
    }

    fn compact(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
