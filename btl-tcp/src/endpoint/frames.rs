//! An endpoint's frames: queueing, writing, reading and acknowledging them.

use std::io::{self, ErrorKind};
use std::mem;
use std::time::Instant;

use convoy_core::btl::{BufferRelease, Header, Outcome, Region, Sink, Token};

use super::{Endpoint, State};
use crate::channel::Channel;
use crate::frame::{FrameHeader, FrameKind, HEADER_LEN};
use crate::receive_stream::RemainingInput;
use crate::resources::{MIN_UNACKNOWLEDGED_BYTES, SharedResources};
use crate::send_stream::SendStream;
use crate::splice;

/// The bytes that may queue beyond one eager message while the socket is full or not yet connected.
/// They let short messages follow the longest eager one without waiting.
const EXTRA_QUEUED_BYTES: usize = 64 << 10;

/// The most bytes that are sent without asking for an acknowledgement. Every frame from the peer
/// carries an acknowledgement, so only one-way traffic reaches this limit.
const ACK_INTERVAL: u64 = 256 << 10;

/// The most reads of one socket in one poll, so that a busy peer cannot starve the others.
const MAX_READS_PER_POLL: usize = 8;

impl Endpoint {
    #[inline]
    pub fn can_accept_frame(&self, resources: &SharedResources) -> bool {
        let backlog = resources.settings.eager_limit + EXTRA_QUEUED_BYTES;
        self.outgoing.unwritten_len() < backlog
            && self.outgoing.owned_len() < backlog + resources.max_unacknowledged
            && self.end_position.is_none()
            && !matches!(self.state, State::Failed)
    }

    pub fn unwritten_len(&self) -> usize {
        self.outgoing.unwritten_len()
    }

    /// Returns the bytes that the peer has yet to acknowledge, while some are striped.
    pub fn striped_backlog(&self) -> u64 {
        self.throughput.backlog(self.outgoing.end_position())
    }

    /// Precedes a frame with `len` bytes of bulk data that is one of a stripe.
    pub fn begin_stripe(&mut self, len: usize) {
        self.has_carried_bulk = true;
        let start = self.outgoing.end_position();
        self.throughput.note_queued(start..start + (HEADER_LEN + len) as u64, Instant::now());
    }

    /// Whether the frame that is being queued has had its [`Self::begin_stripe`].
    #[inline]
    fn is_timing_bulk(&self) -> bool {
        self.throughput.is_timing_beyond(self.outgoing.end_position())
    }

    /// Queues the header of a frame, and returns the stream, to which the caller appends `len`
    /// bytes of payload.
    #[inline]
    pub fn queue_header(
        &mut self,
        header: &Header,
        len: usize,
        resources: &mut SharedResources,
    ) -> &mut SendStream {
        let frame_header = self.make_data_header(header, len, self.is_timing_bulk(), resources);
        self.outgoing.append_copy(&frame_header.encode(), &mut resources.pool);
        &mut self.outgoing
    }

    /// Writes a frame from the caller's memory.
    ///
    /// A long payload whose sender can wait stays borrowed until the peer has acknowledged it. Any
    /// other is copied, in case it must be sent again. That happens after the write, while the
    /// payload is on its way. If it must wait for earlier bytes anyway, its copy is spliced.
    ///
    /// # Safety
    /// `payload` stays readable until the operation is over.
    pub unsafe fn send_zero_copy(
        &mut self,
        header: &Header,
        payload: Region,
        token: Token,
        release: BufferRelease,
        resources: &mut SharedResources,
    ) -> Outcome {
        let stays_borrowed =
            release != BufferRelease::Soon && payload.len() >= splice::MIN_PAYLOAD_LEN;
        let needs_ack = stays_borrowed || self.is_timing_bulk();
        let must_wait = self.outgoing.unwritten_len() > 0;
        let frame_header = self.make_data_header(header, payload.len(), needs_ack, resources);
        self.outgoing.append_copy(&frame_header.encode(), &mut resources.pool);
        if !stays_borrowed && must_wait && payload.len() >= splice::MIN_PAYLOAD_LEN {
            // SAFETY: the caller keeps the payload readable during this call.
            let bytes = unsafe { payload.as_ref() };
            self.outgoing.append_space(bytes.len(), &mut resources.pool).copy_from_slice(bytes);
        } else if !payload.is_empty() {
            // SAFETY: without a token, the payload is copied below. With one, the caller keeps it
            // readable until the token or the peer's failure is reported.
            unsafe { self.outgoing.append_borrowed(payload, stays_borrowed.then_some(token)) };
        }
        self.write_queued(resources);
        if stays_borrowed {
            return Outcome::Pending;
        }
        self.outgoing.copy_temporarily_borrowed_payload(&mut resources.pool);
        Outcome::Done
    }

    #[inline]
    fn make_data_header(
        &mut self,
        header: &Header,
        len: usize,
        needs_ack: bool,
        resources: &SharedResources,
    ) -> FrameHeader {
        resources.counters.frames_sent.add(1);
        resources.counters.bytes_sent.add(len as u64);
        let unacknowledged = self
            .outgoing
            .end_position()
            .saturating_sub(self.ack_requested_at.max(self.incoming.acknowledged_by_peer));
        // A frame that may reach `max_unacknowledged` must ask for an acknowledgement itself,
        // because no later frame could be sent to ask.
        let is_due =
            needs_ack || unacknowledged >= ACK_INTERVAL || len >= MIN_UNACKNOWLEDGED_BYTES / 2;
        let wants_ack = resources.settings.reconnect && is_due;
        if wants_ack {
            self.ack_requested_at = self.outgoing.end_position() + len as u64;
        }
        FrameHeader {
            kind: FrameKind::Data,
            wants_ack,
            len,
            received: self.incoming.bytes_received,
            pml_header: *header,
        }
    }

    pub(super) fn queue_control_frame(&mut self, kind: FrameKind, resources: &mut SharedResources) {
        let wants_ack = kind != FrameKind::Ack;
        let frame_header = FrameHeader {
            kind,
            wants_ack,
            len: 0,
            received: self.incoming.bytes_received,
            pml_header: [0; 4],
        };
        self.outgoing.append_copy(&frame_header.encode(), &mut resources.pool);
    }

    /// Starts to close the endpoint in such a way that a later frame opens it again.
    pub fn disconnect(&mut self, resources: &mut SharedResources) {
        self.abandon_if_never_connected();
        self.has_disconnected |= self.is_open() && self.end_position.is_none();
        self.close(resources);
    }

    /// Queues the last frame of the outgoing stream, unless the endpoint is closing already.
    pub fn close(&mut self, resources: &mut SharedResources) {
        self.abandon_if_never_connected();
        if self.is_open() && self.end_position.is_none() {
            self.queue_control_frame(
                if self.has_disconnected { FrameKind::Disconnect } else { FrameKind::Close },
                resources,
            );
            self.end_position = Some(self.outgoing.end_position());
            self.write_queued(resources);
        }
    }

    /// Writes as much as the socket takes.
    #[inline]
    pub fn write_queued(&mut self, resources: &mut SharedResources) {
        self.watch(resources);
        let is_closed_both_ways = self.is_closed_both_ways();
        let State::Connected(connection) = &mut self.state else { return };
        let Channel { socket, records } = &mut connection.channel;
        let mut result = match records {
            None => self.outgoing.write(socket, resources),
            Some(records) => {
                self.outgoing.write_records(socket, records, &mut resources.record_pool)
            }
        };
        connection.is_writable = result.is_ok();
        // The peer may ask for acknowledgements until its own last frame, so the half-close waits
        // for that.
        if is_closed_both_ways && connection.is_writable && !connection.is_half_closed {
            connection.is_half_closed = true;
            result = socket.half_close();
        }
        if !resources.settings.reconnect {
            self.release_sent_bytes(self.outgoing.written_position(), resources);
        }
        self.handle_io_result(result, resources);
    }

    /// Reads from the socket and delivers the frames. Returns the number of bytes that were read.
    #[inline]
    pub fn receive(
        &mut self,
        read_ahead: &mut [u8],
        resources: &mut SharedResources,
        sink: &mut dyn Sink,
    ) -> u64 {
        let State::Connected(connection) = &mut self.state else { return 0 };
        let before = self.incoming.bytes_received;
        let Channel { socket, records } = &mut connection.channel;
        let is_encrypted = records.is_some();
        let mut result = Ok(());
        for turn in 0..MAX_READS_PER_POLL {
            if !connection.is_readable || turn > 0 && sink.should_stop_polling(self.incoming.from) {
                break;
            }
            let input = match records {
                None => self.incoming.read(socket, read_ahead, resources, sink),
                Some(records) => {
                    self.incoming.read_records(socket, records, read_ahead, resources, sink)
                }
            };
            connection.is_readable = match input {
                Ok(RemainingInput::MayRemain) => true,
                Ok(RemainingInput::Drained) => connection.must_read_until_blocked,
                Err(_) => false,
            };
            result = input.map(drop);
        }
        connection.must_read_until_blocked &= result.is_ok();
        let received = self.incoming.bytes_received - before;
        // The peer's last frame is answered even when the end of the stream comes with it.
        let processed = if received > 0 { self.handle_acks_and_close(resources) } else { Ok(()) };
        self.handle_io_result(processed.and(result), resources);
        if is_encrypted {
            self.attend_to_records(resources);
        }
        received
    }

    /// Acts on what the frames that were just read have acknowledged and asked for.
    #[inline]
    fn handle_acks_and_close(&mut self, resources: &mut SharedResources) -> io::Result<()> {
        let (acknowledged, written) =
            (self.incoming.acknowledged_by_peer, self.outgoing.written_position());
        if acknowledged > written {
            let why = format!("it acknowledges {acknowledged} bytes, of {written} that were sent");
            return Err(io::Error::new(ErrorKind::InvalidData, why));
        }
        self.release_sent_bytes(acknowledged, resources);
        self.throughput.note_acknowledged(acknowledged, Instant::now);
        self.watch(resources);
        if mem::take(&mut self.incoming.ack_wanted) {
            self.queue_control_frame(FrameKind::Ack, resources);
            self.write_queued(resources);
        }
        // A peer that finalizes gets this rank's last frame when this rank finalizes too. A peer
        // that only disconnects must not wait that long, so it gets the frame now.
        if self.incoming.has_closed && self.may_reopen() {
            self.close(resources);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn release_sent_bytes(&mut self, position: u64, resources: &mut SharedResources) {
        self.outgoing.release_up_to(
            position,
            &mut resources.pending_reports.finished,
            &mut resources.pool,
        );
    }

    #[inline]
    fn handle_io_result(&mut self, result: io::Result<()>, resources: &mut SharedResources) {
        match result {
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                self.handle_error(error, resources)
            }
            _ => {}
        }
    }
}
