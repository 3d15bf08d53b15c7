//! How a send begins: in one frame at once if it can, and otherwise as an operation in a queue.

use zerocopy::transmute_ref;

use zerocopy::IntoBytes;

use super::endpoint::{Endpoint, Route, SendState};
use super::operation::{RendezvousState, Stage};
use super::wire::{MatchHeader, Protocol};
use super::{Direction, EagerSendId, Envelope, Event, Pml, RequestId, outgoing};
use crate::accelerator::IpcKey;
use crate::btl::{Header, Refused, Urgency};
use crate::buffer::{Buffer, Payload};
use crate::peer::Peer;

/// How a send behaves: MPI's send mode, and for the standard mode, whether the call is nonblocking.
/// That decides when the send may complete and how soon it must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    /// A standard-mode send that has a request, as from `MPI_Isend`. It may be cancelled. More
    /// sends are likely to follow, so the BTL may batch it with them.
    StandardNonblocking,
    /// The send completes only when a receive has matched it (MPI 5.0, section 3.4).
    Synchronous,
}

impl Pml {
    /// Starts a send, and returns its id unless it is already complete.
    #[inline(always)]
    pub fn send(
        &mut self,
        data: impl Payload,
        to: Peer,
        envelope: Envelope,
        mode: Mode,
    ) -> Option<RequestId> {
        let EagerSendId(eager_id) = if mode == Mode::StandardNonblocking {
            self.eager_send_log.next(to)
        } else {
            EagerSendId::NONE
        };
        // The slow paths read the envelope back from this header, so the fast path need not keep it
        // for them.
        let header =
            &MatchHeader::new(Protocol::Eager, envelope, data.size(), data.size(), eager_id)
                .encode();
        if self.is_observed() {
            self.emit_send(data, to, transmute_ref!(header));
        }
        if mode != Mode::Synchronous
            && self.state.failures.for_revoked(envelope.context, envelope.tag).is_none()
            && self.send_immediate(data, to, header, envelope, mode).is_ok()
        {
            return None;
        }
        self.queue_send(&data.to_buffer(), to, transmute_ref!(header), mode)
    }

    /// Returns the id of the latest [`Mode::StandardNonblocking`] send.
    #[inline(always)]
    pub fn latest_eager_id(&self) -> EagerSendId {
        self.eager_send_log.latest()
    }

    #[cold]
    #[inline(never)]
    fn emit_send(&self, data: impl Payload, to: Peer, header: &MatchHeader) {
        self.emit(Event::SendStarted(header.info(to), &data.to_buffer()));
    }

    /// Sends a message as one frame, unless it is too long or others are ahead of it.
    #[inline(always)]
    fn send_immediate(
        &mut self,
        data: impl Payload,
        to: Peer,
        header: &Header,
        envelope: Envelope,
        mode: Mode,
    ) -> Result<(), Refused> {
        match self.state.endpoints.get(to) {
            Some(Endpoint {
                route: Some(route),
                is_scheduled: false,
                state: SendState::Open,
                counts,
                ..
            }) if data.size() <= route.max_send_immediate && !data.is_long_on_device() => {
                outgoing::send_copy(
                    &mut *self.btls[route.btl].1,
                    to,
                    header,
                    data,
                    mode.urgency(),
                )?;
                counts.count(envelope.direction(), data.size());
                Ok(())
            }
            _ => Err(Refused),
        }
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        data: &Buffer,
        to: Peer,
        header: &MatchHeader,
        mode: Mode,
    ) -> Option<RequestId> {
        let envelope = header.envelope();
        let is_revoked = self.state.failures.for_revoked(envelope.context, envelope.tag).is_some();
        let route = if is_revoked { None } else { self.route(to) };
        self.handle_faults();
        if let Some(failure) = self.state.failures.for_pattern(&header.pattern(to)) {
            let stage = Stage::Failed(failure);
            return Some(RequestId(self.state.operations.insert(data, to, envelope, stage)));
        }
        let route = route.expect("a peer with no route has failed");
        self.state.endpoints.count(to, envelope.direction(), data.len());
        let exported = data.is_long_on_device().then(|| self.export(data, to, route)).flatten();
        let (mut rendezvous, data) = match &exported {
            Some((key, data)) => (RendezvousState::for_device(Protocol::Ipc, key.as_bytes()), data),
            None => (self.choose_protocol(data, to, route, mode), data),
        };
        rendezvous.queue_position = self.state.endpoints.get_or_create(to).sends.end();
        rendezvous.eager_id = EagerSendId(header.send);
        let id = self.state.operations.insert(data, to, envelope, Stage::Queued);
        self.state.operations[id].rendezvous = Some(rendezvous);
        self.state.endpoints.schedule(to).sends.push(id);
        self.flush_endpoint(to, mode.urgency());
        self.state.endpoints.unschedule_if_drained(to);
        self.finish(RequestId(id)).err()
    }

    /// Exports a buffer on a device, if the peer is on this host.
    #[cold]
    fn export(&self, data: &Buffer, to: Peer, route: Route) -> Option<(IpcKey, Buffer)> {
        let (table, me) = (&self.proc_table, self.proc_table.me());
        let is_local = match (table.host(to), table.host(me)) {
            ((job, host), (my_job, my_host)) if job == my_job => host == my_host,
            _ => table.host_name(to) == table.host_name(me),
        };
        (is_local && route.limits.copied_frame >= size_of::<IpcKey>()).then(|| data.export())?
    }

    fn choose_protocol(
        &mut self,
        data: &Buffer,
        to: Peer,
        Route { btl, limits, .. }: Route,
        mode: Mode,
    ) -> Box<RendezvousState> {
        let is_long = data.len() > limits.eager;
        if is_long
            && limits.get > 0
            && data.is_long_on_device()
            && let Some((place, entry)) = self.dmabufs.register((btl, &mut *self.btls[btl].1), data)
        {
            let mut rendezvous = RendezvousState::for_device(Protocol::Rget, place.as_bytes());
            rendezvous.dmabuf = Some(entry);
            return rendezvous;
        }
        let readable = data.region().filter(|_| is_long && limits.get > 0);
        let key = readable.and_then(|region| self.btls[btl].1.register(to, region));
        let mut rendezvous = match key {
            Some(_) => RendezvousState::new(Protocol::Rget, 0),
            // An eager part could not go through the pipeline.
            None if is_long && data.is_on_device() => RendezvousState::new(Protocol::Rendezvous, 0),
            None if is_long => RendezvousState::new(Protocol::Rendezvous, limits.rendezvous_eager),
            None if mode == Mode::Synchronous => {
                RendezvousState::new(Protocol::Rendezvous, data.len())
            }
            None => RendezvousState::new(Protocol::Eager, data.len()),
        };
        rendezvous.key = key;
        rendezvous
    }
}

impl Envelope {
    #[inline(always)]
    fn direction(self) -> Direction {
        if self.context.is_point_to_point() { Direction::Sent } else { Direction::SentInternally }
    }
}

impl Mode {
    #[inline]
    fn urgency(self) -> Urgency {
        if self == Self::StandardNonblocking { Urgency::Burst } else { Urgency::Now }
    }
}
