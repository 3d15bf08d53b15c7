//! An endpoint: the two streams between this process and one peer, and the connection that carries
//! them.
//!
//! An endpoint can be used again after a disconnection. It then starts a new *generation*, with
//! empty streams.

mod connection;
mod failover;
mod frames;
mod tampering;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use convoy_core::Error;
use convoy_core::peer::Peer;
use mio::event::Event;

use self::failover::Watch;
use self::tampering::{FruitlessConnections, Quiet};
use crate::address::PeerContact;
use crate::channel::Channel;
use crate::connector::Connector;
use crate::receive_stream::ReceiveStream;
use crate::resources::{EventSource, SharedResources};
use crate::send_stream::SendStream;
use crate::striping::Throughput;

/// An established connection. Epoll is edge-triggered, so the socket's readiness is kept here.
struct Connection {
    channel: Channel,
    /// The peer's address on the link that the connection takes.
    peer_ip: Option<IpAddr>,
    watch: Watch,
    quiet: Quiet,
    is_readable: bool,
    is_writable: bool,
    /// Reading must go on after a short read, because the end of the stream or an error may follow.
    must_read_until_blocked: bool,
    is_half_closed: bool,
}

enum State {
    /// The endpoint has had no connection in this generation, and has nothing to send.
    Unused,
    Connecting(Connector),
    Connected(Connection),
    /// Each end has received all that the other sent.
    Closed,
    /// The endpoint has failed, and the next poll reports that. Until then it accepts frames, which
    /// are lost like those before them.
    Failing(Error),
    /// The failure has been reported. The endpoint holds no memory, and refuses every frame.
    Failed,
}

pub struct Endpoint {
    pub contact: PeerContact,
    pub lane: u8,
    pub throughput: Throughput,
    event_source: EventSource,
    state: State,
    outgoing: SendStream,
    incoming: ReceiveStream,
    /// The position at which the last frame that asked for an acknowledgement ends.
    ack_requested_at: u64,
    /// The position at which the outgoing stream ends, once its last frame has been queued.
    end_position: Option<u64>,
    /// That last frame is a `Disconnect`, and not a `Close`.
    has_disconnected: bool,
    /// Bulk data has been queued, so that the loss of this lane would lose some.
    has_carried_bulk: bool,
    /// When this lane, which is not lane 0, last failed to connect.
    unreachable_since: Option<Instant>,
    /// The flush thread checks the link, or the connection is one that needs no check.
    is_watched: bool,
    /// The number of handshake responses that this process has sent.
    responses_sent: u64,
    /// The peer's responses up to this count belong to connections that it has abandoned.
    last_stale_response: u64,
    /// The generation numbers of this endpoint and of the peer's, as in
    /// [`StreamState`](crate::handshake::StreamState).
    pub generation: u64,
    peer_generation: u64,
    /// The error that ended the last connection.
    last_error: Option<io::Error>,
    fruitless: FruitlessConnections,
    /// The endpoint has refused a frame, so the pml must be told when there is room.
    pub has_refused_frame: bool,
    /// The number of the last burst of sends in which the endpoint had a frame. See `TcpState`.
    pub last_burst: u64,
    /// The endpoint is among those that the next poll serves.
    pub is_scheduled: bool,
}

impl Endpoint {
    pub fn new(contact: PeerContact, event_source: EventSource, peer: Peer) -> Self {
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);
        Self {
            contact,
            lane: 0,
            throughput: Throughput::default(),
            has_carried_bulk: false,
            unreachable_since: None,
            is_watched: false,
            event_source,
            state: State::Unused,
            outgoing: SendStream::default(),
            incoming: ReceiveStream::new(peer),
            ack_requested_at: 0,
            end_position: None,
            has_disconnected: false,
            responses_sent: 0,
            last_stale_response: 0,
            generation: NEXT_GENERATION.fetch_add(1, Ordering::Relaxed),
            peer_generation: 0,
            last_error: None,
            fruitless: FruitlessConnections::default(),
            has_refused_frame: false,
            last_burst: 0,
            is_scheduled: false,
        }
    }

    /// Begins a new generation with empty streams, under the same key.
    pub fn reset(&mut self, contact: PeerContact, peer: Peer) {
        *self = Self {
            lane: self.lane,
            is_scheduled: self.is_scheduled,
            has_refused_frame: self.has_refused_frame,
            ..Self::new(contact, self.event_source, peer)
        };
    }

    pub fn peer(&self) -> Peer {
        self.incoming.from
    }

    pub fn handle_event(&mut self, event: &Event, resources: &mut SharedResources) {
        let State::Connected(connection) = &mut self.state else {
            return self.advance_connector(resources);
        };
        connection.must_read_until_blocked |= event.is_read_closed() || event.is_error();
        connection.is_readable |= event.is_readable() || connection.must_read_until_blocked;
        connection.is_writable |= event.is_writable();
        if connection.watch.is_probing() {
            self.advance_probe(resources);
        }
    }

    /// Makes the next [`Self::receive`] read the socket, even if no epoll event has come.
    #[inline]
    pub fn assume_readable(&mut self) {
        if let State::Connected(connection) = &mut self.state {
            connection.is_readable = true;
        }
    }

    /// Returns whether a poll can do something here without waiting for an epoll event.
    #[inline]
    pub fn has_work(&self) -> bool {
        match &self.state {
            State::Connected(connection) => connection.is_readable || self.can_write(),
            _ => self.has_unreported_failure(),
        }
    }

    #[inline]
    pub fn can_write(&self) -> bool {
        self.outgoing.unwritten_len() > 0
            && matches!(&self.state, State::Connected(connection) if connection.is_writable)
    }

    /// Returns whether the peer may be waiting for this process to connect or to write.
    #[inline]
    pub fn needs_flush(&self) -> bool {
        match self.state {
            State::Connected(_) => self.outgoing.unwritten_len() > 0,
            State::Connecting(_) => true,
            State::Unused | State::Closed | State::Failing(_) | State::Failed => false,
        }
    }

    /// Returns this end's address, if the endpoint is connected.
    pub fn local_address(&self) -> Option<IpAddr> {
        let State::Connected(connection) = &self.state else { return None };
        connection.channel.socket.local_address().ok().map(|address| address.ip())
    }

    /// Returns the peer's address on the link that this lane belongs on, if it has such a link.
    fn home(&self) -> Option<SocketAddr> {
        let links = self.contact.links();
        usize::from(self.lane).checked_rem(links.len()).map(|index| links[index])
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting(_))
    }

    pub fn is_disconnecting(&self) -> bool {
        self.is_open() && self.end_position.is_some()
    }

    /// Returns whether the two processes may use the endpoint again after it has closed.
    fn may_reopen(&self) -> bool {
        self.contact.is_foreign || self.has_disconnected || self.incoming.has_disconnected
    }

    fn is_open(&self) -> bool {
        matches!(self.state, State::Connecting(_) | State::Connected(_))
    }

    #[inline]
    pub fn has_unreported_failure(&self) -> bool {
        matches!(self.state, State::Failing(_))
    }

    /// Returns whether the endpoint still has frames to move or a failure to report.
    pub fn is_active(&self) -> bool {
        self.is_open() || self.has_unreported_failure()
    }
}
