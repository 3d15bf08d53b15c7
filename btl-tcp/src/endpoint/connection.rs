//! An endpoint's connection: connecting, accepting, resuming after a reset, closing and failing.

use std::io::{self, ErrorKind};
use std::mem;
use std::time::{Duration, Instant};

use convoy_core::{Error, error};
use rustix::io::Errno;

use super::failover::Watch;
use super::tampering::Quiet;
use super::{Connection, Endpoint, State};
use crate::channel::Channel;
use crate::connector::{ConnectProgress, Connector, EndpointView};
use crate::handshake::{Decision, Message, StreamState};
use crate::noise::Forged;
use crate::resources::SharedResources;
use crate::send_stream::SendStream;
use crate::striping::Throughput;

/// How long after a further lane has failed to connect it is tried again.
const LANE_RETRY_DELAY: Duration = Duration::from_secs(10);

impl Endpoint {
    fn stream_state(&self) -> StreamState {
        StreamState {
            received: self.incoming.bytes_received.into(),
            responses_sent: self.responses_sent.into(),
            generation: self.generation.into(),
            peer_generation: self.peer_generation.into(),
        }
    }

    pub(super) fn is_closed_both_ways(&self) -> bool {
        self.end_position.is_some() && self.incoming.has_closed
    }

    /// Changes the state, and resets the old connection unless it has closed in order. That
    /// connection is never read again, so a count of received bytes that was sent in a handshake
    /// stays correct.
    pub(super) fn set_state(&mut self, state: State) {
        if let State::Connected(connection) = mem::replace(&mut self.state, state)
            && !matches!(self.state, State::Closed)
        {
            connection.channel.socket.abort();
        }
    }

    #[inline]
    pub fn connect_if_unused(&mut self, resources: &mut SharedResources) {
        if matches!(self.state, State::Unused) {
            self.connect(resources);
        }
    }

    /// Begins to connect a lane other than 0, unless it has failed to lately.
    pub fn connect_further_lane(&mut self, resources: &mut SharedResources) {
        if matches!(self.state, State::Unused)
            && self.unreachable_since.is_none_or(|since| since.elapsed() >= LANE_RETRY_DELAY)
        {
            self.connect(resources);
        }
    }

    /// A further lane is worth making only on its own link. Once it holds data, any link will do.
    #[cold]
    fn connect(&mut self, resources: &mut SharedResources) {
        let own_link = self.home().filter(|_| self.lane > 0);
        let mut connector = Connector::new(own_link);
        if own_link.is_none() || !self.is_expendable() {
            connector.add(self.contact.addresses().iter().copied());
        }
        self.set_state(State::Connecting(connector));
        self.advance_connector(resources);
    }

    /// Whether this is a further lane that has carried no data in either direction.
    fn is_expendable(&self) -> bool {
        self.lane > 0 && !self.has_carried_bulk && self.incoming.bytes_received == 0
    }

    /// Drops a further lane that the peer cannot have accepted yet, so that closing need not wait.
    pub(super) fn abandon_if_never_connected(&mut self) {
        if let State::Connecting(connector) = &self.state
            && self.is_expendable()
            && self.peer_generation == 0
            && !connector.has_sent_response()
        {
            self.state = State::Unused;
        }
    }

    /// Advances the endpoint's connector, or its probe if it is connected.
    pub(super) fn step_connector(&mut self, resources: &SharedResources) -> ConnectProgress {
        let mut stream_state = self.stream_state();
        let is_closed_both_ways = self.is_closed_both_ways();
        let (connector, is_connected) = match &mut self.state {
            State::Connecting(connector) => (Some(connector), false),
            State::Connected(connection) => (connection.watch.probe.as_mut(), true),
            _ => (None, false),
        };
        let Some(connector) = connector else { return ConnectProgress::Waiting };
        let progress = connector.advance(&mut EndpointView {
            contact: &self.contact,
            lane: self.lane,
            is_connected,
            event_source: self.event_source,
            stream_state: &mut stream_state,
            is_closed_both_ways,
            resources,
        });
        self.responses_sent = stream_state.responses_sent.get();
        progress
    }

    pub fn advance_connector(&mut self, resources: &mut SharedResources) {
        if !self.is_connecting() {
            return;
        }
        let is_closed_both_ways = self.is_closed_both_ways();
        match self.step_connector(resources) {
            ConnectProgress::Waiting | ConnectProgress::Answered => {}
            ConnectProgress::Connected { to, channel, stream_state } => {
                // The next connector starts with the address that worked.
                if let Some(addresses) = &mut self.contact.peer_addresses {
                    addresses.usable.sort_by_key(|&address| address != to);
                }
                self.resume_streams(channel, stream_state, resources);
            }
            // A peer that is finalizing stops listening only when it has all that was sent.
            ConnectProgress::PeerDisconnected | ConnectProgress::Failed(_)
                if is_closed_both_ways =>
            {
                self.finish_closing(resources);
            }
            progress @ (ConnectProgress::PeerDisconnected | ConnectProgress::Failed(_))
                if self.is_expendable() =>
            {
                // The peer may still hold the lane, and resume it over another link with data.
                let may_resume = matches!(progress, ConnectProgress::Failed(_))
                    && self.peer_generation != 0
                    && self.end_position.is_none();
                if may_resume {
                    self.set_state(State::Unused);
                } else {
                    self.reset(self.contact.clone(), self.peer());
                }
                self.unreachable_since = Some(Instant::now());
                resources.pending_reports.should_retry = true;
            }
            ConnectProgress::PeerDisconnected => {
                self.fail(self.connect_error("\n  it has given the link up"));
            }
            ConnectProgress::Failed(attempts) => self.fail(self.connect_error(&attempts)),
        }
    }

    fn connect_error(&self, attempts: &str) -> Error {
        let peer = &self.contact.description;
        match &self.last_error {
            Some(loss) => error!(
                ProcAborted,
                "lost the TCP connection to {peer} ({loss}) and cannot make another, so that \
                 process has probably ended or been cut off. Tried:{attempts}"
            ),
            None => error!(
                Other,
                "cannot connect to {peer} over TCP. Check that it is still running, and any \
                 firewall; btl_tcp_if_include chooses the network. Tried:{attempts}"
            ),
        }
    }

    /// Decides whether to use a connection that the peer has made and authenticated, and sends the
    /// peer the decision.
    pub fn accept(
        &mut self,
        mut channel: Channel,
        theirs: StreamState,
        resources: &mut SharedResources,
    ) {
        // If the peer is still disconnecting, the decision tells it that this end has finished.
        let is_for_old_generation = theirs.has_missed_new_generation_of(&self.stream_state());
        if !is_for_old_generation
            && self.is_open()
            && self.is_closed_both_ways()
            && self.stream_state().has_missed_new_generation_of(&theirs)
        {
            self.finish_closing(resources);
        }
        // When both ends connect at once, they keep the connection of the one with the lower name.
        let own_connection_wins = match &self.state {
            State::Connecting(connector) => {
                connector.has_sent_response() && self.contact.own_name < self.contact.peer_name
            }
            State::Failing(_) | State::Failed => return,
            State::Unused | State::Connected(_) | State::Closed => false,
        };
        let accepted = !is_for_old_generation
            && !own_connection_wins
            && theirs.responses_sent.get() > self.last_stale_response;
        let decision = Decision { accepted: accepted.into(), stream_state: self.stream_state() };
        // If this fails, the peer sees the connection end and connects again.
        let answered =
            channel.socket.reregister(&resources.epoll_registry, self.event_source.into()).is_ok()
                && decision.send(&mut channel).is_ok();
        if accepted && answered {
            self.resume_streams(channel, theirs, resources);
        }
    }

    /// Continues both streams on a new connection.
    fn resume_streams(
        &mut self,
        channel: Channel,
        theirs: StreamState,
        resources: &mut SharedResources,
    ) {
        let received = theirs.received.get();
        if self.outgoing.rewind(received).is_err() {
            let peer = &self.contact.description;
            return self.fail(error!(
                Other,
                "lost the TCP connection to {peer}, and no longer holds the data from byte \
                 {received} on; set btl_tcp_reconnect to true on every rank"
            ));
        }
        self.last_stale_response = theirs.responses_sent.get();
        if mem::replace(&mut self.peer_generation, theirs.generation.get()) == 0 {
            resources.counters.connections.add(1);
        } else {
            resources.counters.reconnections.add(1);
        }
        self.incoming.acknowledged_by_peer = received;
        self.release_sent_bytes(received, resources);
        // The handshake may have consumed the epoll events for the first frames, or for a hang-up.
        self.throughput = Throughput::default();
        self.is_watched = false;
        self.set_state(State::Connected(Connection {
            peer_ip: channel.socket.peer_address().ok().map(|address| address.ip()),
            watch: Watch::default(),
            quiet: Quiet::default(),
            channel,
            is_readable: true,
            is_writable: true,
            must_read_until_blocked: true,
            is_half_closed: false,
        }));
        self.write_queued(resources);
    }

    /// Handles the end of the connection or an error on it, by closing, reconnecting or failing.
    #[cold]
    pub(super) fn handle_error(&mut self, cause: io::Error, resources: &mut SharedResources) {
        if let Some(error) = self.note_lost_record(&cause, resources) {
            return self.fail(error);
        }
        let peer = &self.contact.description;
        let is_all_delivered =
            self.end_position.is_some_and(|end| self.incoming.acknowledged_by_peer >= end);
        let error = match (cause.kind(), Errno::from_io_error(&cause)) {
            _ if !self.is_open() => return,
            (ErrorKind::InvalidData, _) if !Forged::is_cause_of(&cause) => {
                error!(Intern, "the TCP stream from {peer} is corrupt: {cause}")
            }
            (_, Some(Errno::FAULT)) => error!(
                Buffer,
                "a message to or from {peer} runs outside this process's memory; check its \
                 buffer, count and datatype"
            ),
            _ if is_all_delivered && self.incoming.has_closed => {
                return self.finish_closing(resources);
            }
            _ if resources.settings.reconnect => {
                self.last_error = Some(cause);
                return self.connect(resources);
            }
            _ => error!(
                ProcAborted,
                "lost the TCP connection to {peer} ({cause}), and btl_tcp_reconnect is off"
            ),
        };
        self.fail(error);
    }

    fn finish_closing(&mut self, resources: &mut SharedResources) {
        self.release_sent_bytes(self.outgoing.written_position(), resources);
        self.set_state(State::Closed);
        if self.may_reopen() {
            self.reset(self.contact.clone(), self.peer());
        }
        resources.pending_reports.should_retry = true;
    }

    /// Gives the endpoint up. That resets its connection, so the kernel sends no more of the pages
    /// that were spliced to it.
    fn fail(&mut self, cause: Error) {
        self.set_state(State::Failing(cause));
    }

    /// Gives the endpoint up for good, and drops every buffer that it has borrowed. Returns the
    /// cause if the failure is this endpoint's own.
    #[cold]
    pub fn abandon(&mut self) -> Option<Error> {
        let cause =
            if let State::Failing(cause) = &self.state { Some(cause.clone()) } else { None };
        self.set_state(State::Failed);
        self.outgoing = SendStream::default();
        self.incoming.discard_partial();
        cause
    }
}
