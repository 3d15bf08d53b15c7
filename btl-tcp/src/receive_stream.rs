//! The byte stream from one peer, which is parsed into frames. A new connection can resume it at
//! any byte.

use std::io::{self, ErrorKind};

use convoy_core::btl::{Region, Sink, Token};
use convoy_core::peer::Peer;

use crate::buffer::PayloadBuffer;
use crate::frame::{FrameHeader, FrameKind, HEADER_LEN};
use crate::records::Records;
use crate::resources::SharedResources;
use crate::socket::Socket;

/// The most bytes that are read before their destination is known. These are the only bytes that
/// are copied twice. Programs favour powers of two, so such a payload fits with its header.
pub const READ_AHEAD_LEN: usize = (16 << 10) + HEADER_LEN;

/// The number of bytes that are read beyond a payload that goes straight to its destination. They
/// hold the next header, and few bytes of a long payload that may follow.
const READ_AHEAD_AFTER_PAYLOAD: usize = 1 << 10;

enum Destination {
    /// The receiver's buffer, which the sink has provided.
    UserBuffer(Region, Token),
    /// A buffer of the BTL's, from which the payload is delivered when it is complete.
    PayloadBuffer(PayloadBuffer),
}

// SAFETY: the sink does not touch the region until its token is reported, or the peer's failure.
unsafe impl Send for Destination {}

/// A frame whose header has arrived, and whose payload is incomplete.
struct PartialFrame {
    header: FrameHeader,
    destination: Destination,
    filled: usize,
}

impl PartialFrame {
    /// Returns the part of the destination that has not been filled yet.
    fn unfilled(&mut self) -> &mut [u8] {
        let complete = match &mut self.destination {
            // SAFETY: the sink provided the region for this frame alone, until its token is
            // reported.
            Destination::UserBuffer(region, _) => unsafe { region.as_mut() },
            Destination::PayloadBuffer(buffer) => buffer.bytes(),
        };
        &mut complete[self.filled..self.header.len]
    }
}

/// What a read has shown about the socket's remaining input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemainingInput {
    Drained,
    MayRemain,
}

pub struct ReceiveStream {
    pub from: Peer,
    /// The first `header_len` bytes of an incomplete header.
    header: [u8; HEADER_LEN],
    header_len: usize,
    partial: Option<PartialFrame>,
    /// The number of bytes of this stream that have arrived.
    pub bytes_received: u64,
    /// The number of bytes of the opposite stream that the peer has acknowledged.
    pub acknowledged_by_peer: u64,
    pub ack_wanted: bool,
    /// The peer has sent its last frame, which is a `Close` or a `Disconnect`.
    pub has_closed: bool,
    /// The peer's last frame was a [`FrameKind::Disconnect`].
    pub has_disconnected: bool,
}

impl ReceiveStream {
    pub fn new(from: Peer) -> Self {
        Self {
            from,
            header: [0; HEADER_LEN],
            header_len: 0,
            partial: None,
            bytes_received: 0,
            acknowledged_by_peer: 0,
            ack_wanted: false,
            has_closed: false,
            has_disconnected: false,
        }
    }

    pub fn is_inside_frame(&self) -> bool {
        self.partial.is_some() || self.header_len > 0
    }

    /// Drops an incomplete frame, and with it the pointer to the receiver's buffer.
    pub fn discard_partial(&mut self) {
        self.partial = None;
    }

    /// Reads from the socket once, and reports the frames that are then complete.
    ///
    /// A malformed stream fails with `InvalidData`.
    #[inline]
    pub fn read(
        &mut self,
        socket: &Socket,
        read_ahead: &mut [u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) -> io::Result<RemainingInput> {
        let (read_directly, count, capacity) = match &mut self.partial {
            None => (0, socket.receive(read_ahead)?, read_ahead.len()),
            Some(frame) => {
                let unfilled = frame.unfilled();
                let count = socket
                    .receive_vectored(unfilled, &mut read_ahead[..READ_AHEAD_AFTER_PAYLOAD])?;
                let read_directly = count.min(unfilled.len());
                (read_directly, count - read_directly, READ_AHEAD_AFTER_PAYLOAD)
            }
        };
        self.bytes_received += (read_directly + count) as u64;
        self.advance_partial(read_directly, resources, sink);
        self.parse(&read_ahead[..count], resources, sink).map_err(malformed)?;
        Ok(if count == capacity || self.partial.is_some() {
            RemainingInput::MayRemain
        } else {
            RemainingInput::Drained
        })
    }

    /// Does the work of [`Self::read`] on an encrypted connection. It reads until it has a whole
    /// record, or the socket has no more.
    ///
    /// A record is opened in `scratch`, so the receiver's buffer never holds a byte that is not
    /// authentic. That buffer may be a window, which the program can read at any time.
    #[inline(never)]
    pub fn read_records(
        &mut self,
        socket: &Socket,
        records: &mut Records,
        scratch: &mut [u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) -> io::Result<RemainingInput> {
        let before = self.bytes_received;
        loop {
            let remaining = records.read(socket, &mut resources.record_pool)?;
            while let Some(bytes) = records.open_next(scratch, &mut resources.record_pool)? {
                self.bytes_received += bytes.len() as u64;
                let rest = self.fill_partial(bytes, resources, sink);
                self.parse(rest, resources, sink).map_err(malformed)?;
            }
            if remaining == RemainingInput::Drained || self.bytes_received > before {
                return Ok(if self.partial.is_some() {
                    RemainingInput::MayRemain
                } else {
                    remaining
                });
            }
        }
    }

    /// Copies the start of `bytes` to the incomplete frame, if there is one, and returns the rest.
    fn fill_partial<'a>(
        &mut self,
        bytes: &'a [u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) -> &'a [u8] {
        let Some(unfilled) = self.partial.as_mut().map(PartialFrame::unfilled) else {
            return bytes;
        };
        let (part, rest) = bytes.split_at(bytes.len().min(unfilled.len()));
        unfilled[..part.len()].copy_from_slice(part);
        self.advance_partial(part.len(), resources, sink);
        rest
    }

    #[inline(always)]
    fn parse(
        &mut self,
        mut bytes: &[u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) -> Result<(), String> {
        while let Some(header) = self.take_header(&mut bytes) {
            let header = FrameHeader::decode(header)?;
            if header.kind == FrameKind::Data && self.has_closed {
                return Err("a frame follows the last one".into());
            }
            self.acknowledged_by_peer = self.acknowledged_by_peer.max(header.received);
            let Some((payload, rest)) = bytes.split_at_checked(header.len) else {
                self.begin_partial(header, bytes, resources, sink);
                break;
            };
            if header.kind == FrameKind::Data {
                sink.deliver(self.from, &header.pml_header, payload);
            }
            self.finish_frame(&header, resources);
            bytes = rest;
        }
        Ok(())
    }

    /// Takes a header from the front of `bytes`. If they do not complete one, it keeps them all for
    /// the next call.
    #[inline]
    fn take_header(&mut self, bytes: &mut &[u8]) -> Option<[u8; HEADER_LEN]> {
        if let (0, Some((header, rest))) = (self.header_len, bytes.split_first_chunk()) {
            *bytes = rest;
            return Some(*header);
        }
        let (part, rest) = bytes.split_at(bytes.len().min(HEADER_LEN - self.header_len));
        *bytes = rest;
        self.header[self.header_len..][..part.len()].copy_from_slice(part);
        self.header_len += part.len();
        (self.header_len == HEADER_LEN).then(|| {
            self.header_len = 0;
            self.header
        })
    }

    fn begin_partial(
        &mut self,
        header: FrameHeader,
        first: &[u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) {
        let destination = match sink.payload_destination(self.from, &header.pml_header, header.len)
        {
            Some((region, token)) => Destination::UserBuffer(region, token),
            None => Destination::PayloadBuffer(PayloadBuffer::new(header.len, &mut resources.pool)),
        };
        let frame = self.partial.insert(PartialFrame { header, destination, filled: 0 });
        frame.unfilled()[..first.len()].copy_from_slice(first);
        frame.filled = first.len();
    }

    /// Counts bytes that were read straight into the incomplete frame, and reports the frame if
    /// they complete it.
    #[inline]
    fn advance_partial(
        &mut self,
        count: usize,
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) {
        let complete = self.partial.take_if(|frame| {
            frame.filled += count;
            frame.filled == frame.header.len
        });
        let Some(PartialFrame { header, destination, .. }) = complete else { return };
        match destination {
            Destination::UserBuffer(_, token) => sink.finished(token),
            Destination::PayloadBuffer(mut buffer) => {
                sink.deliver(self.from, &header.pml_header, buffer.bytes());
                buffer.recycle(&mut resources.pool);
            }
        }
        self.finish_frame(&header, resources);
    }

    #[inline]
    fn finish_frame(&mut self, header: &FrameHeader, resources: &SharedResources) {
        self.ack_wanted |= header.wants_ack;
        self.has_disconnected |= header.kind == FrameKind::Disconnect;
        self.has_closed |= self.has_disconnected || header.kind == FrameKind::Close;
        if header.kind == FrameKind::Data {
            resources.counters.frames_received.add(1);
            resources.counters.bytes_received.add(header.len as u64);
        }
    }
}

fn malformed(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
