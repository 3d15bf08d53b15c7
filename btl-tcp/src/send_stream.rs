//! The byte stream to one peer. It holds what is still to be written, and what the peer has not
//! acknowledged and may need again.
//!
//! A position counts bytes from the beginning of the stream, across all the connections that have
//! carried it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::iter;
use std::os::fd::AsFd;

use bytes::Buf;
use convoy_core::btl::{Region, Token};

use crate::buffer::{BufferPool, CopyBuffer, PayloadBuffer};
use crate::receive_stream::READ_AHEAD_LEN;
use crate::records::{RecordPool, Records};
use crate::resources::SharedResources;
use crate::socket::Socket;
use crate::splice;

/// The most slices in one vectored write. A header and its payload are two, so this covers four
/// frames.
const MAX_SLICES: usize = 8;

/// A slice that is shorter than this, such as a header, is copied into one record with the bytes
/// that follow it. A longer one is sealed where it lies.
const GATHERED_LEN: usize = READ_AHEAD_LEN;

/// A payload that is part of the stream, but lies outside the stream's copy buffer.
struct ExternalPayload {
    /// The position of the payload's first byte.
    position: u64,
    region: Region,
    owner: PayloadOwner,
}

enum PayloadOwner {
    /// The sender's buffer, which is borrowed until the peer has acknowledged all of it.
    Sender(Token),
    /// The sender's buffer, which is borrowed only until the send call returns.
    SenderUntilCallReturns,
    /// A copy that the stream owns.
    PayloadBuffer(PayloadBuffer),
}

// SAFETY: the owner does not change the region while the stream holds it, so any thread may read
// it.
unsafe impl Send for ExternalPayload {}

impl ExternalPayload {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the caller of `append_borrowed` keeps the region readable while the stream holds
        // it.
        unsafe { self.region.as_ref() }
    }

    fn end(&self) -> u64 {
        self.position + self.region.len() as u64
    }

    fn can_be_spliced(&self) -> bool {
        self.region.len() >= splice::MIN_PAYLOAD_LEN
            && !matches!(self.owner, PayloadOwner::SenderUntilCallReturns)
    }
}

/// The stream has freed the bytes that were asked for, or has never written them.
pub struct PositionNotHeld;

/// The bytes of the stream from `start` to `end`. They are those of `copied`, with the `external`
/// payloads inserted at their positions.
#[derive(Default)]
pub struct SendStream {
    copied: CopyBuffer,
    external: VecDeque<ExternalPayload>,
    /// The total length of the external payloads that the stream owns.
    payload_buffer_bytes: usize,
    /// The position of the first byte that the stream still holds.
    start: u64,
    /// The position of the next byte to write to the socket.
    written: u64,
    end: u64,
}

impl SendStream {
    pub fn written_position(&self) -> u64 {
        self.written
    }

    pub fn end_position(&self) -> u64 {
        self.end
    }

    pub fn unwritten_len(&self) -> usize {
        (self.end - self.written) as usize
    }

    /// Returns the number of bytes that the stream holds in its own memory.
    pub fn owned_len(&self) -> usize {
        self.copied.bytes.len() + self.payload_buffer_bytes
    }

    #[inline]
    pub fn append_copy(&mut self, bytes: &[u8], pool: &mut BufferPool) {
        self.copied.reserve(bytes.len(), pool);
        self.copied.bytes.extend_from_slice(bytes);
        self.end += bytes.len() as u64;
    }

    /// Appends `len` bytes for the caller to fill.
    pub fn append_space(&mut self, len: usize, pool: &mut BufferPool) -> &mut [u8] {
        if len >= splice::MIN_PAYLOAD_LEN {
            return self.append_payload_buffer(PayloadBuffer::new(len, pool));
        }
        let from = self.copied.bytes.len();
        self.copied.reserve(len, pool);
        self.copied.bytes.resize(from + len, 0);
        self.end += len as u64;
        &mut self.copied.bytes[from..]
    }

    fn append_payload_buffer(&mut self, mut buffer: PayloadBuffer) -> &mut [u8] {
        let mut region = Region::from(buffer.bytes());
        self.payload_buffer_bytes += region.len();
        self.append_external(region, PayloadOwner::PayloadBuffer(buffer));
        // SAFETY: the stream owns the buffer, and nothing reads it while the stream is borrowed.
        unsafe { region.as_mut() }
    }

    fn append_external(&mut self, region: Region, owner: PayloadOwner) {
        self.external.push_back(ExternalPayload { position: self.end, region, owner });
        self.end += region.len() as u64;
    }

    /// Appends a payload without copying it.
    ///
    /// # Safety
    /// With a token, `region` stays readable until [`Self::release_up_to`] yields the token or the
    /// stream is dropped. Without one, it stays readable until
    /// [`Self::copy_temporarily_borrowed_payload`].
    pub unsafe fn append_borrowed(&mut self, region: Region, token: Option<Token>) {
        self.append_external(
            region,
            token.map_or(PayloadOwner::SenderUntilCallReturns, PayloadOwner::Sender),
        );
    }

    /// If the last payload was borrowed without a token, replaces what the stream still holds of it
    /// by a copy.
    pub fn copy_temporarily_borrowed_payload(&mut self, pool: &mut BufferPool) {
        if let Some(payload @ ExternalPayload { owner: PayloadOwner::SenderUntilCallReturns, .. }) =
            self.external.back()
        {
            self.copied.reserve(payload.region.len(), pool);
            self.copied.bytes.extend_from_slice(payload.bytes());
            self.external.pop_back();
        }
    }

    /// Writes until nothing is left, or fails with `WouldBlock`.
    #[inline]
    pub fn write(&mut self, socket: &Socket, resources: &SharedResources) -> io::Result<()> {
        while self.written < self.end {
            let skip = (self.written - self.start) as usize;
            let count = if self.external.is_empty() {
                socket.send(&self.copied.bytes[skip..])?
            } else {
                self.write_with_external(socket, resources)?
            };
            self.written += count as u64;
        }
        Ok(())
    }

    /// Does the work of [`Self::write`] on an encrypted connection. A record's bytes count as
    /// written only once the socket has taken all of it.
    #[inline(never)]
    pub fn write_records(
        &mut self,
        socket: &Socket,
        records: &mut Records,
        pool: &mut RecordPool,
    ) -> io::Result<()> {
        while self.written < self.end {
            if !records.is_sending() {
                self.seal_next(records, pool)?;
            }
            self.written += records.send(socket, pool)? as u64;
        }
        Ok(())
    }

    fn seal_next(&self, records: &mut Records, pool: &mut RecordPool) -> io::Result<()> {
        if self.external.is_empty() {
            return records.seal(&self.copied.bytes[(self.written - self.start) as usize..], pool);
        }
        let mut slices = self.unwritten_slices(self.end).peekable();
        let is_worth_a_record = |it: &&[u8]| it.len() >= GATHERED_LEN.min(self.unwritten_len());
        if let Some(slice) = slices.next_if(is_worth_a_record) {
            return records.seal(slice, pool);
        }
        let (mut gathered, mut len) = (pool.take(), 0);
        while let Some(slice) = slices.next_if(|_| len < GATHERED_LEN) {
            let part = &slice[..slice.len().min(GATHERED_LEN - len)];
            gathered[len..][..part.len()].copy_from_slice(part);
            len += part.len();
        }
        let sealed = records.seal(&gathered[..len], pool);
        pool.recycle(gathered);
        sealed
    }

    /// Splices the next payload if it can be spliced. Otherwise writes up to the first payload that
    /// can.
    fn write_with_external(
        &self,
        socket: &Socket,
        resources: &SharedResources,
    ) -> io::Result<usize> {
        let next_spliceable =
            self.external.iter().find(|it| it.end() > self.written && it.can_be_spliced());
        let Some((payload, pipe)) =
            next_spliceable.and_then(|payload| Some((payload, resources.splice_pipe()?)))
        else {
            return self.write_slices(socket, self.end);
        };
        let Some(skip) = self.written.checked_sub(payload.position) else {
            return self.write_slices(socket, payload.position);
        };
        match pipe.send(socket.as_fd(), &payload.bytes()[skip as usize..], payload.end() < self.end)
        {
            Some(result) => {
                let sent = result?;
                resources.counters.zero_copy_bytes.add(sent as u64);
                Ok(sent)
            }
            None => self.write_slices(socket, payload.end()),
        }
    }

    /// Makes one vectored write that stops at or before `end`, which must be the end of a slice.
    fn write_slices(&self, socket: &Socket, end: u64) -> io::Result<usize> {
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        let mut count = 0;
        for (entry, slice) in iter::zip(&mut slices, self.unwritten_slices(end)) {
            *entry = IoSlice::new(slice);
            count += 1;
        }
        socket.send_vectored(&slices[..count], end < self.end)
    }

    /// Returns the unwritten bytes up to `end`, which must be the end of a slice.
    fn unwritten_slices(&self, end: u64) -> impl Iterator<Item = &[u8]> {
        let mut next = self.start;
        self.slices().filter_map(move |slice| {
            let skip = self.written.saturating_sub(next) as usize;
            next += slice.len() as u64;
            (skip < slice.len() && next <= end).then(|| &slice[skip..])
        })
    }

    /// Returns all the bytes that the stream holds, in order.
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let (mut position, mut copied) = (self.start, &self.copied.bytes[..]);
        self.external.iter().map(Some).chain([None]).flat_map(move |payload| {
            let Some(payload) = payload else { return [copied, &[]] };
            let before;
            (before, copied) = copied.split_at((payload.position - position) as usize);
            position = payload.end();
            [before, payload.bytes()]
        })
    }

    /// Frees the bytes before `position`, which must have been written. Adds the token of each
    /// buffer that is no longer borrowed to `finished`.
    #[inline]
    pub fn release_up_to(
        &mut self,
        position: u64,
        finished: &mut Vec<Token>,
        pool: &mut BufferPool,
    ) {
        if position <= self.start {
            return;
        }
        let mut copied = (position - self.start) as usize;
        while let Some(payload) =
            self.external.front_mut().filter(|payload| payload.position < position)
        {
            if payload.end() > position {
                let released = (position - payload.position) as usize;
                copied -= released;
                payload.region = Region::from(&payload.bytes()[released..]);
                payload.position = position;
                break;
            }
            copied -= payload.region.len();
            match self.external.pop_front().map(|payload| payload.owner) {
                Some(PayloadOwner::Sender(token)) => finished.push(token),
                Some(PayloadOwner::PayloadBuffer(mut buffer)) => {
                    self.payload_buffer_bytes -= buffer.bytes().len();
                    buffer.recycle(pool);
                }
                Some(PayloadOwner::SenderUntilCallReturns) | None => {}
            }
        }
        self.start = position;
        self.copied.bytes.advance(copied);
        self.copied.shrink(pool);
    }

    /// Makes the next write start at `position`, unless the stream does not hold the bytes from
    /// there on.
    pub fn rewind(&mut self, position: u64) -> Result<(), PositionNotHeld> {
        if !(self.start..=self.written).contains(&position) {
            return Err(PositionNotHeld);
        }
        self.written = position;
        Ok(())
    }
}
