//! Passes the frames that are queued for a peer to its BTL, until the BTL refuses one.

use std::task::Poll;

use zerocopy::IntoBytes;

use super::dmabuf::{DmabufCache, KeyAndOffset};
use super::endpoint::{Endpoint, Route, SendState};
use super::failure_record::Failures;
use super::operation::{Operations, RendezvousState, Stage, Waiter, token};
use super::wire::{Frame, MatchHeader, Protocol};
use super::{EagerSendId, Envelope, Pml};
use crate::btl::{Btl, BufferRelease, Header, Outcome, Refused, Urgency};
use crate::buffer::{Buffer, Payload};
use crate::engine::Progress;
use crate::peer::Peer;

impl Pml {
    /// Works on the queues of every peer that is scheduled.
    #[inline(always)]
    pub(super) fn flush(&mut self) -> Progress {
        if self.state.endpoints.scheduled.is_empty() {
            Progress::Idle
        } else {
            self.flush_scheduled()
        }
    }

    #[inline(never)]
    fn flush_scheduled(&mut self) -> Progress {
        let mut peers = std::mem::take(&mut self.state.endpoints.scheduled);
        let mut progress = Progress::Idle;
        self.state.has_unsent_cts = false;
        peers.retain(|&peer| {
            progress |= self.flush_endpoint(peer, Urgency::Now);
            let endpoint = self.state.endpoints.get_or_create(peer);
            endpoint.is_scheduled = !endpoint.is_drained();
            endpoint.is_scheduled
        });
        self.state.endpoints.scheduled = peers;
        progress
    }

    pub(super) fn flush_endpoint(&mut self, peer: Peer, urgency: Urgency) -> Progress {
        if self.is_closing {
            return Progress::Idle;
        }
        self.deregister_unused_keys();
        // A peer with no route has left a fault, which the next poll handles.
        let Some(route) = self.route(peer) else { return Progress::Made };
        let mut sender = Sender {
            btl: &mut *self.btls[route.btl].1,
            endpoint: self.state.endpoints.get_or_create(peer),
            operations: &mut self.state.operations,
            failures: &self.state.failures,
            dmabufs: &mut self.dmabufs,
            peer,
            route,
            urgency,
            progress: Progress::Idle,
        };
        if !sender.endpoint.incoming_copies.is_empty() {
            sender.progress = sender.endpoint.finish_incoming_copies(sender.operations);
        }
        sender.run_gets();
        // The first refusal ends the round, so that nothing overtakes the frame that was refused.
        let _ = sender.send_all();
        sender.progress
    }

    #[inline]
    pub(super) fn deregister_unused_keys(&mut self) {
        while let Some((reader, key)) = self.state.unused_keys.pop() {
            if let Some(route) = self.route(reader) {
                self.btls[route.btl].1.deregister(key);
            }
        }
    }
}

/// One round of work on one endpoint's queues.
struct Sender<'a> {
    btl: &'a mut dyn Btl,
    endpoint: &'a mut Endpoint,
    operations: &'a mut Operations,
    failures: &'a Failures,
    dmabufs: &'a mut DmabufCache,
    peer: Peer,
    route: Route,
    urgency: Urgency,
    progress: Progress,
}

impl Sender<'_> {
    /// The most `Frag` frames in one round. Two peers that stream to each other must stop to poll,
    /// or both ring buffers stay full.
    const FRAGS_PER_ROUND: usize = 4;
    /// The most receives that read from one peer at a time. For the shortest rendezvous, that many
    /// fill a link of 400 Gbit/s during a round trip of 15 µs.
    const MAX_RECEIVES_GETTING: usize = 64;

    fn send_all(&mut self) -> Result<(), Refused> {
        self.send_control()?;
        self.send_eager_parts()?;
        self.send_frags()
    }

    fn send_control(&mut self) -> Result<(), Refused> {
        while let Some(&frame) = self.endpoint.control.front() {
            let cause = match frame {
                Frame::Revoke { context, tag, .. } => self.failures.describe_revoked(context, tag),
                _ => String::new(),
            };
            let len = cause.len().min(self.route.limits.copied_frame);
            self.send_short(&frame.encode(), &cause.as_bytes()[..len])?;
            self.endpoint.control.pop_front();
        }
        Ok(())
    }

    fn send_eager_parts(&mut self) -> Result<(), Refused> {
        while let Some(id) = self.endpoint.sends.front() {
            let operation = &mut self.operations[id];
            let (size, envelope) = (operation.size, operation.envelope);
            let is_first_frame = operation.stage == Stage::Queued;
            let RendezvousState { protocol, eager_len, key, eager_id, .. } =
                *operation.rendezvous();
            if is_first_frame && self.endpoint.state == SendState::Paused {
                let program_has_moved_on =
                    eager_id != EagerSendId::NONE || self.endpoint.sends.has_several();
                return if program_has_moved_on { self.report_queued_sends() } else { Ok(()) };
            }
            let send = if protocol == Protocol::Eager { eager_id.0 } else { id };
            let first = MatchHeader::new(protocol, envelope, size, eager_len, send);
            let header = if is_first_frame { first.encode() } else { Frame::EagerFrag.encode() };
            let device_key = operation.rendezvous().device_key.clone();
            let done = match (key, device_key) {
                (Some(key), _) => self.send_short(&header, key.as_bytes()).map(|()| 0)?,
                (_, Some(key)) => self.send_short(&header, &key).map(|()| 0)?,
                (None, None) => {
                    let release = match protocol {
                        Protocol::Eager => BufferRelease::Soon,
                        _ => BufferRelease::OnReceive,
                    };
                    self.send_next(id, &header, eager_len, self.urgency, release)?
                }
            };
            if is_first_frame {
                let stage = if first.needs_cts() { Stage::AwaitingCts } else { Stage::Sending };
                self.operations[id].stage = stage;
            }
            if self.operations[id].rendezvous().next_offset == eager_len {
                self.end_eager_part(id, eager_len);
            }
            self.operations.advance(id, done);
        }
        Ok(())
    }

    #[cold]
    fn report_queued_sends(&mut self) -> Result<(), Refused> {
        if !self.endpoint.has_reported_queued_sends {
            self.send_short(&Frame::SendsQueued.encode(), &[])?;
            self.endpoint.has_reported_queued_sends = true;
        }
        Ok(())
    }

    fn end_eager_part(&mut self, id: u32, eager_len: usize) {
        self.endpoint.sends.pop();
        let operation = &mut self.operations[id];
        if operation.stage == Stage::Sending {
            self.endpoint.frags.extend((eager_len < operation.size).then_some(id));
        } else if operation.rendezvous().stage_if_cancelled.is_some() {
            self.endpoint.control.push_back(Frame::Cancel { send: id });
        }
    }

    fn send_frags(&mut self) -> Result<(), Refused> {
        for _ in 0..Self::FRAGS_PER_ROUND {
            let Some(&id) = self.endpoint.frags.front() else { break };
            let operation = &mut self.operations[id];
            let (size, rendezvous) = (operation.size, operation.rendezvous());
            let frame =
                Frame::Frag { receive: rendezvous.remote_id, offset: rendezvous.next_offset };
            let (start, header) = (rendezvous.next_offset, &frame.encode());
            let end = size.min(start.saturating_add(self.btl.stripe_len(self.peer)));
            let staged = match operation.buffer.is_on_device() {
                true => operation.poll_staged(),
                false => Poll::Ready(None),
            };
            let done = match staged {
                Poll::Pending => break,
                Poll::Ready(None) => {
                    self.send_next(id, header, end, Urgency::Bulk, BufferRelease::Bulk)?
                }
                Poll::Ready(Some(bytes)) => {
                    let len =
                        self.send_staged(header, &bytes.slice(0..bytes.len().min(end - start)))?;
                    self.operations[id].rendezvous().next_offset += len;
                    len
                }
            };
            if self.operations[id].rendezvous().next_offset == size {
                self.endpoint.frags.pop_front();
            }
            self.operations.advance(id, done);
        }
        Ok(())
    }

    /// Sends one frame of the unsent bytes before `end`, and returns how many bytes the BTL has
    /// already finished with.
    fn send_next(
        &mut self,
        id: u32,
        header: &Header,
        end: usize,
        urgency: Urgency,
        release: BufferRelease,
    ) -> Result<usize, Refused> {
        let (operation, limits) = (&mut self.operations[id], &self.route.limits);
        let start = operation.rendezvous().next_offset;
        let longest = (end - start).min(limits.zero_copy_frame);
        let region = operation.buffer.region_of(start..start + longest);
        let (len, outcome) =
            match region.filter(|_| longest > 0 && longest >= limits.zero_copy_threshold) {
                // SAFETY: the operation keeps its buffer, and lasts until these bytes are done.
                Some(region) => unsafe {
                    let token = token(id, longest);
                    (longest, self.btl.send_zero_copy(self.peer, header, region, token, release))
                },
                None => {
                    let len = (end - start).min(limits.copied_frame);
                    let bytes = operation.buffer.slice(start..start + len);
                    send_copy(self.btl, self.peer, header, &bytes, urgency)?;
                    (len, Outcome::Done)
                }
            };
        if outcome == Outcome::Refused {
            return Err(Refused);
        }
        operation.rendezvous().next_offset += len;
        self.progress = Progress::Made;
        Ok(if outcome == Outcome::Done { len } else { 0 })
    }

    /// Sends one frame of the first bytes of a staging buffer, and returns its length. The send's own
    /// buffer is then done with those bytes.
    #[cold]
    fn send_staged(&mut self, header: &Header, bytes: &Buffer) -> Result<usize, Refused> {
        let limits = &self.route.limits;
        let longest = bytes.len().min(limits.zero_copy_frame);
        let is_worth_it = |_: &_| longest > 0 && longest >= limits.zero_copy_threshold;
        let len = match bytes.region_of(0..longest).filter(is_worth_it) {
            Some(region) => {
                let frame = bytes.slice(0..longest);
                let id = self.operations.insert(&frame, self.peer, Envelope::NONE, Stage::Sending);
                self.operations[id].waiter = Waiter::Nobody;
                let (token, release) = (token(id, longest), BufferRelease::Bulk);
                // SAFETY: the new operation keeps the staging buffer until these bytes are done.
                let outcome =
                    unsafe { self.btl.send_zero_copy(self.peer, header, region, token, release) };
                if outcome != Outcome::Pending {
                    self.operations.remove(id);
                }
                Refused::unless(outcome != Outcome::Refused).map(|()| longest)?
            }
            None => {
                let frame = bytes.slice(0..bytes.len().min(limits.copied_frame));
                send_copy(self.btl, self.peer, header, &frame, Urgency::Bulk)
                    .map(|()| frame.len())?
            }
        };
        self.progress = Progress::Made;
        Ok(len)
    }

    fn send_short(&mut self, header: &Header, payload: &[u8]) -> Result<(), Refused> {
        self.btl.send(self.peer, header, payload, Urgency::Now)?;
        self.progress = Progress::Made;
        Ok(())
    }

    /// Reads the sender's buffer for each RGET receive, and then sends a CTS for what is left.
    fn run_gets(&mut self) {
        let mut getting = 0;
        while getting < Self::MAX_RECEIVES_GETTING
            && let Some(&id) = self.endpoint.gets.get(getting)
        {
            self.start_gets(id);
            let operation = &mut self.operations[id];
            let RendezvousState { remote_id: send, next_offset, .. } = *operation.rendezvous();
            // The CTS lets the sender deregister its buffer, so it waits for every get.
            if operation.bytes_done < next_offset {
                getting += 1;
                continue;
            }
            operation.stage = Stage::Receiving;
            self.endpoint.gets.remove(getting);
            self.endpoint.control.push_back(Frame::Cts { send, receive: id, offset: next_offset });
            self.operations.advance(id, 0);
            self.progress = Progress::Made;
        }
    }

    fn start_gets(&mut self, id: u32) {
        let operation = &mut self.operations[id];
        while let Some(key) = operation.rendezvous().key {
            let start = operation.rendezvous().next_offset;
            let len = (operation.size - start).min(self.route.limits.get);
            let at = operation.rendezvous().key_offset.wrapping_add(start);
            let outcome = match operation.direct_region(start..start + len) {
                _ if len == 0 => Outcome::Refused,
                // SAFETY: the operation keeps its buffer, and lasts until these bytes are done.
                Some(into) => unsafe { self.btl.get(self.peer, &key, at, into, token(id, len)) },
                None => {
                    match self.dmabufs.register((self.route.btl, self.btl), &operation.buffer) {
                        Some((KeyAndOffset { key: local, offset }, entry)) => {
                            operation.rendezvous().dmabuf = Some(entry);
                            let into = (&local, offset + start..offset + start + len);
                            // SAFETY: as above, and the operation keeps the registration too.
                            unsafe {
                                self.btl.get_into_dmabuf(self.peer, &key, at, into, token(id, len))
                            }
                        }
                        None => Outcome::Refused,
                    }
                }
            };
            match outcome {
                Outcome::Refused => return operation.rendezvous().key = None,
                Outcome::Done => operation.bytes_done += len,
                Outcome::Pending => {}
            }
            operation.rendezvous().next_offset += len;
        }
    }
}

/// Sends all of `data` as one copied frame.
#[inline(always)]
pub(super) fn send_copy(
    btl: &mut dyn Btl,
    to: Peer,
    header: &Header,
    data: impl Payload,
    urgency: Urgency,
) -> Result<(), Refused> {
    match data.contiguous() {
        // SAFETY: a buffer's region is valid while the buffer is in use.
        Some(region) => btl.send(to, header, unsafe { region.as_ref() }, urgency),
        None => btl.send_with(to, header, data.size(), urgency, &mut |slot| data.pack(slot)),
    }
}
