//! The end of one connection, by choice or by failure. It takes three steps:
//!
//! 1. The endpoint's queue pairs move to the error state, in which the device flushes their
//!    requests.
//! 2. When the last signalled request has completed, the device no longer touches the program's
//!    buffers for that peer. The frames that have come from the peer are then delivered.
//! 3. The frames that may not have reached the peer are given back, and the end is reported.

use std::mem;
use std::time::{Duration, Instant};

use convoy_plugin::{Header, Host, Sink};
use zerocopy::FromBytes;

use super::State;
use super::farewells::Farewell;
use crate::endpoint::{CloseProgress, Ending, Endpoint, Phase};
use crate::ibv::AsyncEvent;
use crate::rail::Owner;
use crate::send_queue::{Contact, Purpose, SendQueue};

/// How long the device may take to flush an endpoint. A flush involves no other host, so a device
/// that takes this long is broken, and the job ends.
const FLUSH_TIME_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for the device to say that a queue pair will complete no more receives. An adapter
/// takes microseconds, and some versions of Soft-RoCE never say it.
const LAST_RECEIVE_TIME_LIMIT: Duration = Duration::from_millis(20);
/// A peer has failed after so many connections in a row have failed young, having carried nothing
/// but their marker. That is how a path looks that passes hellos and drops long packets.
const MAX_FRUITLESS_CONNECTIONS: u32 = 5;
const YOUNG: Duration = Duration::from_secs(60);

impl State {
    /// Ends a connection as soon as it is idle.
    pub(super) fn leave(&mut self, index: usize) {
        if !mem::replace(&mut self.endpoints[index].is_leaving, true) {
            self.ending.push(index);
        }
    }

    pub fn reset(&mut self, host: &Host, peer: u32) {
        let index = self.by_peer.get(&peer).copied();
        if let Some(index) = index.or_else(|| self.endpoint_with_address(host, peer)) {
            self.begin_draining(index, None, None, Instant::now());
        }
    }

    /// Ends a connection one of whose queue pairs has failed.
    #[cold]
    pub(super) fn lose(&mut self, index: usize, queue: usize, cause: &str) {
        let (endpoint, now) = (&mut self.endpoints[index], Instant::now());
        if let Phase::Open { since } = endpoint.phase {
            let is_fruitless = now - since < YOUNG && endpoint.frames.confirmed <= 1;
            endpoint.fruitless_connections =
                if is_fruitless { endpoint.fruitless_connections + 1 } else { 0 };
        }
        let Contact { rail, port, .. } = endpoint.queues[queue].contact;
        // A peer that has sent its `Close` needs nothing more, and may have exited.
        let is_harmless = endpoint.close.is_received && self.is_closing;
        if !is_harmless {
            self.suspects.note_lost_connection(rail, &port, now);
        }
        let cause = format!("failed on {}: {cause}", self.rails[rail].port.name());
        self.begin_draining(
            index,
            Some(cause).filter(|_| !is_harmless),
            is_harmless.then_some(u64::MAX),
            now,
        );
    }

    /// Stops the endpoint's queue pairs, which is step 1. Only the first cause counts, because the
    /// others follow from it.
    pub(super) fn begin_draining(
        &mut self,
        index: usize,
        cause: Option<String>,
        received_by_peer: Option<u64>,
        now: Instant,
    ) {
        if let Phase::Draining(ending) = &mut self.endpoints[index].phase {
            ending.received_by_peer = ending.received_by_peer.or(received_by_peer);
            return;
        }
        self.drop_request(index);
        if let Some(request) = self.endpoints[index].rail_request.take() {
            self.destroy_queue_pair(request.queue_pair);
        }
        for queue in &self.endpoints[index].queues {
            let rail = &self.rails[queue.contact.rail];
            if let (Err(error), false) = (queue.queue_pair.enter_error_state(), rail.is_dead) {
                let message =
                    format!("a queue pair on {} cannot be stopped: {error}", rail.port.name());
                self.fatal_error.get_or_insert(message);
            }
        }
        self.endpoints[index].phase =
            Phase::Draining(Box::new(Ending { cause, received_by_peer, since: now }));
        self.cache.open.remove(&index);
        self.leave(index);
        self.needs_poll = true;
    }

    /// Takes each ending endpoint as far as it can go, and returns whether any has ended.
    pub(super) fn advance_endings(&mut self, host: &Host, sink: &mut Sink) -> bool {
        let (now, mut flushed) = (Instant::now(), Vec::new());
        // A program that has been computing may have left the flush's completions unread.
        let is_overdue = |&index: &usize| matches!(&self.endpoints[index].phase, Phase::Draining(it) if now - it.since >= FLUSH_TIME_LIMIT);
        if self.ending.iter().any(is_overdue) {
            self.poll_until_empty(sink);
        }
        for index in mem::take(&mut self.ending) {
            let endpoint = &self.endpoints[index];
            if endpoint.is_idle() {
                self.begin_draining(index, None, None, now);
            } else {
                self.confirm_frames(index);
            }
            let endpoint = &self.endpoints[index];
            let is_flushing = |queue: &SendQueue| {
                queue.awaits_completion() && !self.rails[queue.contact.rail].is_dead
            };
            let may_receive = endpoint.queues.first().is_some_and(|it| !it.has_had_last_receive);
            match &endpoint.phase {
                Phase::Draining(ending)
                    if may_receive && now - ending.since < LAST_RECEIVE_TIME_LIMIT =>
                {
                    self.ending.push(index)
                }
                Phase::Draining(_) if !endpoint.queues.iter().any(is_flushing) => {
                    flushed.push(index)
                }
                Phase::Draining(ending) if now - ending.since >= FLUSH_TIME_LIMIT => {
                    let peer = host.describe(endpoint.peer);
                    self.fatal_error.get_or_insert(format!(
                        "the adapter has not flushed its requests to {peer}. Check the kernel's log."
                    ));
                }
                _ => self.ending.push(index),
            }
        }
        if flushed.is_empty() {
            return false;
        }
        self.poll_until_empty(sink);
        flushed.into_iter().for_each(|index| self.report_end(index, host, sink, now));
        true
    }

    /// Gives back the unconfirmed frames and reports the end, which is step 3.
    fn report_end(&mut self, index: usize, host: &Host, sink: &mut Sink, now: Instant) {
        let endpoint = &mut self.endpoints[index];
        let Phase::Draining(ending) = mem::replace(&mut endpoint.phase, Phase::Unconnected) else {
            unreachable!("only a draining endpoint has been flushed");
        };
        let (mut frames, queues) =
            (mem::take(&mut endpoint.frames), mem::take(&mut endpoint.queues));
        let Endpoint { name, peer, received, .. } = *endpoint;
        endpoint.has_finalized |= endpoint.close.is_received;
        (endpoint.received, endpoint.close) = (0, CloseProgress::default());
        (endpoint.is_leaving, endpoint.is_wanted, endpoint.next_rail_request) =
            (false, false, None);
        let time_limit = Duration::from_secs(self.settings.connect_timeout);
        // Nobody has called the peer while this end waited for a poll.
        endpoint.unreachable_since = endpoint.unreachable_since.map(|it| it + (now - ending.since));
        let is_final = ending.cause.is_some()
            && (endpoint.unreachable_since.is_some_and(|it| now - it >= time_limit)
                || endpoint.fruitless_connections >= MAX_FRUITLESS_CONNECTIONS);
        endpoint.has_failed |= is_final;

        if let (Some(&SendQueue { contact, id, .. }), None) =
            (queues.first(), ending.received_by_peer)
        {
            self.farewells.push(Farewell::new(name, contact, id, received, now));
        }
        self.counters.connections_ended.add(queues.len().min(1) as u64);
        for queue in queues {
            let rail = queue.contact.rail;
            for purpose in queue.destroy(&mut self.rails[rail]) {
                if let Purpose::Piece(transfer) = purpose {
                    self.cancel_piece(transfer);
                }
            }
            self.note_destroyed_queue_pair();
        }
        let arrived = ending.received_by_peer.unwrap_or(0).saturating_sub(frames.confirmed);
        frames.confirm(arrived as usize, &mut self.send_pool);
        frames.give_back(&mut self.send_pool, |frame| {
            let (header, payload) = Header::read_from_prefix(frame).expect("a frame has a header");
            sink.undelivered(peer, &header, payload);
        });
        let message = ending
            .cause
            .map(|cause| format!("the verbs connection to {} {cause}.", host.describe(peer)));
        match &message {
            Some(message) if is_final => sink.peer_failed(peer, message),
            message => sink.route_lost(peer, message.as_deref()),
        }
        self.timed.insert(index);
        self.has_work_for_manager = true;
    }

    /// Acts on an asynchronous event of a device. `rail` is any of that device's rails.
    pub fn handle_event(&mut self, rail: usize, event: AsyncEvent) {
        let owner_of = |number| {
            let rails =
                self.rails.iter().filter(|it| it.device_index == self.rails[rail].device_index);
            { rails }.find_map(|rail| rail.owners.get(&number)).copied()
        };
        match event {
            AsyncEvent::LastReceive { queue_pair } => {
                if let Some(Owner { endpoint, queue }) = owner_of(queue_pair) {
                    self.endpoints[endpoint].queues[queue].has_had_last_receive = true;
                    self.needs_poll = true;
                }
            }
            AsyncEvent::Error { description, queue_pair } => {
                let cause = format!("the device reports \"{description}\". Check the kernel's log");
                match queue_pair.map(owner_of) {
                    None => self.give_up_device(rail, &cause),
                    Some(Some(owner)) => self.lose(owner.endpoint, owner.queue, &cause),
                    Some(None) => {}
                }
            }
        }
    }

    /// Stops using the rails of a device, one of which is `rail`.
    #[cold]
    pub(super) fn give_up_device(&mut self, rail: usize, cause: &str) {
        let (device_index, mut owners) = (self.rails[rail].device_index, Vec::new());
        for rail in self.rails.iter_mut().filter(|rail| rail.device_index == device_index) {
            rail.is_dead = true;
            owners.extend(rail.owners.values().copied());
        }
        self.registrations.give_up_device(device_index);
        for owner in owners {
            self.lose(owner.endpoint, owner.queue, cause);
        }
    }
}
