//! What the pml does with each frame that a BTL delivers.

use smallvec::SmallVec;
use zerocopy::transmute_ref;

use super::dmabuf::KeyAndOffset;
use super::endpoint::{Destination, PartialEager, SendState};
use super::failure::Fault;
use super::operation::{Operation, Stage, parse_token, token};
use super::unexpected::{Message, SendName};
use super::wire::{Frame, MatchHeader, Protocol};
use super::{Direction, Envelope, Event, State};
use crate::accelerator::IpcKey;
use crate::btl::{Header, Region, Sink, Token};
use crate::memory::Limit;
use crate::peer::Peer;
use crate::{Error, error};

/// A frame that no correct peer sends.
struct Malformed;

impl Sink for State {
    fn deliver(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        // Most frames are a whole eager message. Both branches do the same, but in the first the
        // compiler can drop the code for all other frames.
        if is_whole_eager_message(transmute_ref!(header), payload) {
            self.on_frame(from, header, payload);
        } else {
            self.on_frame_out_of_line(from, header, payload);
        }
    }

    fn has_nothing_pending(&self) -> bool {
        self.posted.is_empty() && self.unexpected.is_empty()
    }

    fn should_stop_polling(&self, from: Peer) -> bool {
        self.has_unsent_cts
            || self.has_nothing_pending()
                && self.partial_eager(from).is_none()
                && !self.operations.has_long_receives()
    }

    fn payload_destination(
        &mut self,
        from: Peer,
        header: &Header,
        len: usize,
    ) -> Option<(Region, Token)> {
        let (id, region) = match MatchHeader::parse(header) {
            Some(first) => self.match_before_payload(from, first, len)?,
            None => self.destination_of_fragment(from, header, len)?,
        };
        Some((region, token(id, len)))
    }

    fn finished(&mut self, token: Token) {
        let (id, len) = parse_token(token);
        self.operations.advance(id, len);
    }

    fn peer_failed(&mut self, peer: Peer, cause: Error) {
        self.faults.push(Fault::Peer(peer, cause));
    }

    fn failed(&mut self, error: Error) {
        self.faults.push(Fault::Fatal(error));
    }

    fn warn(&mut self, topic: &'static str, message: String) {
        self.faults.push(Fault::Warning { topic, message });
    }
}

impl State {
    #[inline(always)]
    fn on_frame(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        match MatchHeader::parse(header) {
            Some(first) => self.on_first_frame(from, first, payload),
            None => self.on_other_frame(from, header, payload),
        }
    }

    #[inline(never)]
    fn on_frame_out_of_line(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        self.on_frame(from, header, payload);
    }

    #[inline(always)]
    fn on_first_frame(&mut self, from: Peer, header: &MatchHeader, payload: &[u8]) {
        if !is_whole_eager_message(header, payload)
            && !self.is_valid_first_frame(from, header, payload)
        {
            return self.malformed(from, &header.encode());
        }
        match self.posted.take(&header.pattern(from)) {
            Some(id) => self.start_receive(id, from, header, payload),
            None => self.keep_unexpected(from, header, payload),
        }
    }

    /// Whether this payload is a valid start of a message of several frames, and no eager part from
    /// that peer is still incomplete.
    #[inline(never)]
    fn is_valid_first_frame(&self, from: Peer, header: &MatchHeader, payload: &[u8]) -> bool {
        let fits = match header.protocol() {
            Protocol::Rget => KeyAndOffset::decode(payload).is_some(),
            Protocol::Ipc => payload.len() == size_of::<IpcKey>(),
            Protocol::Eager | Protocol::Rendezvous => payload.len() <= header.eager_len(),
        };
        fits && self.partial_eager(from).is_none()
    }

    /// Gives receive `id` a message, with as much of its payload as has arrived.
    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        id: u32,
        from: Peer,
        header: &MatchHeader,
        payload: &[u8],
    ) {
        if is_whole_eager_message(header, payload) {
            let operation = self.record_match(id, from, header);
            operation.store(0, payload);
            operation.stage = Stage::Complete;
            let waiter = operation.waiter;
            self.operations.wake_waiter(id, waiter);
        } else {
            self.start_long_receive(id, from, header, payload);
        }
    }

    #[inline(never)]
    fn start_long_receive(&mut self, id: u32, from: Peer, header: &MatchHeader, payload: &[u8]) {
        if let Some(failure) = self.failures.for_peer(from) {
            self.record_match(id, from, header);
            return self.operations.end(id, Stage::Failed(failure));
        }
        if header.protocol() == Protocol::Rget {
            return self.request_rest(id, from, header, KeyAndOffset::decode(payload));
        }
        if header.protocol() == Protocol::Ipc {
            let started = self.start_ipc_copy(id, from, header, payload);
            return started.unwrap_or_else(|| self.request_rest(id, from, header, None));
        }
        self.begin_eager(from, Destination::Receive(id), payload.len(), header);
        self.request_rest(id, from, header, None);
        self.operations[id].store(0, payload);
        self.operations.advance(id, payload.len());
    }

    /// Matches a first frame whose `len` bytes the BTL is about to read, if they can go straight
    /// to the buffer of a posted receive.
    fn match_before_payload(
        &mut self,
        from: Peer,
        header: &MatchHeader,
        len: usize,
    ) -> Option<(u32, Region)> {
        let is_in_order = len <= header.eager_len() && self.partial_eager(from).is_none();
        if !is_in_order || self.failures.for_peer(from).is_some() {
            return None;
        }
        let id = self.posted.peek(&header.pattern(from))?;
        let region = self.operations[id].direct_region(0..len)?;
        self.posted.take(&header.pattern(from));
        self.begin_eager(from, Destination::Receive(id), len, header);
        self.request_rest(id, from, header, None);
        Some((id, region))
    }

    fn destination_of_fragment(
        &mut self,
        from: Peer,
        header: &Header,
        len: usize,
    ) -> Option<(u32, Region)> {
        match Frame::decode(header)? {
            Frame::EagerFrag => {
                let PartialEager { destination, offset, end } = self.partial_eager(from)?;
                let Destination::Receive(id) = destination else { return None };
                let next = end_within(offset, len, end).ok()?;
                let region = self.operations[id].direct_region(offset..next)?;
                self.expect_eager(from, destination, next, end);
                Some((id, region))
            }
            Frame::Frag { receive, offset } => {
                let operation = self.receive_for_frag(from, receive, offset, len).ok()?;
                let region = operation.direct_region(offset..offset + len)?;
                operation.rendezvous().next_offset += len;
                Some((receive, region))
            }
            _ => None,
        }
    }

    /// Records that a receive has matched a message. Then it schedules a get, or queues a CTS, for
    /// the bytes that the sender does not send eagerly.
    fn request_rest(
        &mut self,
        id: u32,
        from: Peer,
        header: &MatchHeader,
        key: Option<KeyAndOffset>,
    ) {
        let operation = self.record_match(id, from, header);
        operation.stage = Stage::Receiving;
        let can_get = key.is_some()
            && (operation.direct_region(0..header.size()).is_some()
                || operation.buffer.is_on_device() && header.size() <= operation.buffer.len());
        if can_get || header.eager_len() < header.size() {
            let rendezvous = self.operations.begin_rendezvous(id, header.protocol());
            (rendezvous.key, rendezvous.remote_id) = (key.map(|it| it.key), header.send);
            rendezvous.key_offset = key.map_or(0, |it| it.offset);
            rendezvous.next_offset = header.eager_len();
        }
        if can_get {
            self.operations[id].stage = Stage::Getting;
            self.endpoints.schedule(from).gets.push_back(id);
        } else if header.needs_cts() {
            let cts = Frame::Cts { send: header.send, receive: id, offset: header.eager_len() };
            self.endpoints.queue_control(from, cts);
            self.has_unsent_cts = true;
        }
    }

    #[inline(always)]
    pub(super) fn record_match(
        &mut self,
        id: u32,
        from: Peer,
        header: &MatchHeader,
    ) -> &mut Operation {
        self.endpoints.count(from, Direction::Received, header.size());
        self.emit(|| Event::Matched(header.info(from)));
        let operation = &mut self.operations[id];
        operation.peer = from;
        operation.envelope = header.envelope();
        operation.size = header.size();
        operation
    }

    #[inline(never)]
    fn keep_unexpected(&mut self, from: Peer, header: &MatchHeader, payload: &[u8]) {
        let mut copy = SmallVec::new();
        if copy.try_reserve_exact(header.eager_len()).is_err() {
            let bytes = self.unexpected.bytes();
            return self.failed(error!(
                NoMem,
                "out of memory with {bytes} bytes of messages that no receive has matched \
                 (post receives earlier): {Limit}"
            ));
        }
        copy.extend_from_slice(payload);
        let id = self.unexpected.push(from, *header, copy);
        self.begin_eager(from, Destination::Unexpected(id), payload.len(), header);
        self.counters.unexpected_messages.add(1);
        self.emit_queue_event(|| Event::Queued(header.info(from)));
        let bytes = self.unexpected.message(id).footprint();
        self.flow_control.on_queued(from, bytes, self.unexpected.bytes(), &mut self.endpoints);
        let Envelope { context, tag, .. } = header.envelope();
        if !header.needs_cts() && self.failures.for_revoked(context, tag).is_some() {
            self.discard_unexpected(id);
        }
    }

    #[inline]
    pub(super) fn take_unexpected(&mut self, id: u32) -> Message {
        let message = self.unexpected.remove(id);
        self.emit_queue_event(|| Event::Dequeued(message.info()));
        let total = self.unexpected.bytes();
        self.flow_control.on_dequeued(
            message.from,
            message.footprint(),
            total,
            &mut self.endpoints,
        );
        message
    }

    /// Drops an unexpected message, and the fragments of its eager part that are yet to come.
    pub(super) fn discard_unexpected(&mut self, id: u32) -> Message {
        let message = self.take_unexpected(id);
        self.begin_eager(
            message.from,
            Destination::Discard,
            message.payload.len(),
            &message.header,
        );
        self.never_received += 1;
        message
    }

    #[inline(never)]
    fn on_other_frame(&mut self, from: Peer, header: &Header, payload: &[u8]) {
        // A failed peer's frames are dropped, since the operations that they name have ended.
        if self.failures.for_peer(from).is_some() {
            return;
        }
        let frame = Frame::decode(header).ok_or(Malformed);
        if frame.and_then(|frame| self.dispatch(from, frame, payload)).is_err() {
            self.malformed(from, header);
        }
    }

    #[cold]
    fn malformed(&mut self, from: Peer, header: &Header) {
        if self.failures.for_peer(from).is_none() {
            self.faults.push(Fault::Malformed(from, *header));
        }
    }

    fn dispatch(&mut self, from: Peer, frame: Frame, payload: &[u8]) -> Result<(), Malformed> {
        match frame {
            Frame::EagerFrag => self.on_eager_frag(from, payload)?,
            Frame::Frag { receive, offset } => {
                let operation = self.receive_for_frag(from, receive, offset, payload.len())?;
                operation.rendezvous().next_offset += payload.len();
                if operation.buffer.is_on_device() {
                    self.stage_fragment(receive, offset, payload);
                } else {
                    operation.store_fragment(offset, payload);
                    self.operations.advance(receive, payload.len());
                }
            }
            Frame::Cts { send, receive, offset } => self.on_cts(from, send, receive, offset)?,
            Frame::Cancel { send } => {
                // If a receive has matched the message, its CTS is the answer.
                if let Some(id) = self.unexpected.find_by_send_name(SendName::Operation(from, send))
                {
                    self.confirm_cancel(id, from, send);
                }
            }
            Frame::CancelEager { send, eager_id } => {
                match self.unexpected.find_by_send_name(SendName::Eager(from, eager_id)) {
                    Some(id) => self.confirm_cancel(id, from, send),
                    None => self
                        .endpoints
                        .queue_control(from, Frame::Cts { send, receive: 0, offset: 0 }),
                }
            }
            Frame::Cancelled { send } => self.on_cancelled(from, send)?,
            Frame::Pause => self.endpoints.get_or_create(from).state = SendState::Paused,
            Frame::Resume => {
                let endpoint = self.endpoints.get_or_create(from);
                endpoint.state = SendState::Open;
                endpoint.has_reported_queued_sends = false;
            }
            Frame::SendsQueued => self.endpoints.get_or_create(from).usage.has_queued_sends = true,
            Frame::Revoke { context, tag, class } => {
                let cause = Error::new(class, String::from_utf8_lossy(payload));
                self.never_received += 1;
                self.faults.push(Fault::Revoked { by: from, context, tag, cause });
            }
        }
        Ok(())
    }

    fn confirm_cancel(&mut self, message: u32, from: Peer, send: u32) {
        self.discard_unexpected(message);
        self.endpoints.queue_control(from, Frame::Cancelled { send });
    }

    fn on_cancelled(&mut self, from: Peer, send: u32) -> Result<(), Malformed> {
        let operation = self.operations.find(send, from, Stage::AwaitingCts).ok_or(Malformed)?;
        let (size, rendezvous) = (operation.size, operation.rendezvous());
        rendezvous.final_stage = rendezvous.stage_if_cancelled.ok_or(Malformed)?;
        self.on_cts(from, send, 0, size)
    }

    fn on_eager_frag(&mut self, from: Peer, payload: &[u8]) -> Result<(), Malformed> {
        let PartialEager { destination, offset, end } =
            self.partial_eager(from).ok_or(Malformed)?;
        self.expect_eager(from, destination, end_within(offset, payload.len(), end)?, end);
        match destination {
            Destination::Receive(id) => {
                self.operations[id].store(offset, payload);
                self.operations.advance(id, payload.len());
            }
            Destination::Unexpected(id) => {
                self.unexpected.message(id).payload.extend_from_slice(payload);
            }
            Destination::Discard => {}
        }
        Ok(())
    }

    /// Returns the receive that a `Frag` names, if it still lacks that many bytes. Fragments come in
    /// any order.
    fn receive_for_frag(
        &mut self,
        from: Peer,
        id: u32,
        offset: usize,
        len: usize,
    ) -> Result<&mut Operation, Malformed> {
        let operation = self.operations.find(id, from, Stage::Receiving).ok_or(Malformed)?;
        let accounted_for = operation.rendezvous.as_ref().ok_or(Malformed)?.next_offset;
        end_within(offset.max(accounted_for), len, operation.size)?;
        Ok(operation)
    }

    fn on_cts(
        &mut self,
        from: Peer,
        send: u32,
        receive: u32,
        offset: usize,
    ) -> Result<(), Malformed> {
        let operation = self.operations.find(send, from, Stage::AwaitingCts).ok_or(Malformed)?;
        let (size, rendezvous) = (operation.size, operation.rendezvous());
        let skipped = offset.checked_sub(rendezvous.eager_len).filter(|_| offset <= size);
        let skipped = skipped.ok_or(Malformed)?;
        // The receiver may skip bytes only if it has read them itself, or has dropped the message.
        let is_readable = rendezvous.key.is_some() || rendezvous.device_key.is_some();
        if skipped > 0 && !is_readable && rendezvous.final_stage == Stage::Complete {
            return Err(Malformed);
        }
        rendezvous.remote_id = receive;
        self.unused_keys.extend(rendezvous.key.take().map(|key| (from, key)));
        // A send that is still in its eager part goes on to the rest by itself.
        if rendezvous.next_offset == rendezvous.eager_len {
            rendezvous.next_offset = offset;
            self.endpoints.schedule(from).frags.extend((offset < size).then_some(send));
        } else if skipped > 0 {
            return Err(Malformed);
        }
        operation.stage = Stage::Sending;
        self.operations.advance(send, skipped);
        Ok(())
    }

    fn partial_eager(&self, from: Peer) -> Option<PartialEager> {
        self.endpoints.get(from)?.partial_eager
    }

    /// Directs the rest of a message's eager part to `destination`. The first `arrived` bytes are
    /// here already.
    #[inline]
    fn begin_eager(
        &mut self,
        from: Peer,
        destination: Destination,
        arrived: usize,
        header: &MatchHeader,
    ) {
        // If the eager part is complete, `partial_eager` must be left alone: it may describe a
        // later message of that peer.
        if arrived < header.eager_len() {
            self.expect_eager(from, destination, arrived, header.eager_len());
        }
    }

    /// Notes that bytes `offset..end` of an eager part are still to come.
    fn expect_eager(&mut self, from: Peer, destination: Destination, offset: usize, end: usize) {
        self.endpoints.get_or_create(from).partial_eager =
            (offset < end).then_some(PartialEager { destination, offset, end });
    }
}

/// Whether this payload is all of an eager message.
#[inline(always)]
fn is_whole_eager_message(header: &MatchHeader, payload: &[u8]) -> bool {
    !header.needs_cts() && payload.len() == header.size()
}

/// Returns the end of `len` bytes from `offset`, which must not be past `limit`.
fn end_within(offset: usize, len: usize, limit: usize) -> Result<usize, Malformed> {
    offset.checked_add(len).filter(|&end| end <= limit).ok_or(Malformed)
}
