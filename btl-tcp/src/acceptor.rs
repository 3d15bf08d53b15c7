//! Accepts connections and authenticates their clients. This is the server's part in the handshake.

use std::io::{self, ErrorKind};

use convoy_core::error;
use convoy_core::peer::ProcTable;
use mio::net::TcpListener;
use slab::Slab;

use crate::authentication::ReceivedHello;
use crate::channel::Channel;
use crate::endpoints::{Endpoints, MAX_LANES};
use crate::handshake::{Challenge, Hello, Message, MessageReader, Response, StreamState};
use crate::resources::{EventSource, SharedResources};
use crate::socket::Socket;

/// The most clients that are kept before they have sent a hello. This bounds the descriptors that
/// stray connections can take. Beyond it the oldest is dropped, and a real peer connects again.
const MAX_AWAITING_HELLO: usize = 64;
/// The same limit for clients that have named a known process, and have been challenged. It is
/// higher because many peers connect at once in a first `MPI_Alltoall`.
const MAX_AWAITING_RESPONSE: usize = 1024;

/// The most connections that one poll accepts from a listener, which bounds the poll's time.
const MAX_ACCEPTS_PER_POLL: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingHello,
    AwaitingResponse,
}

/// What the acceptor remembers of a challenge that it has sent.
struct SentChallenge {
    /// The key of the endpoint to the process that the client has named.
    endpoint: usize,
    /// The endpoint's generation at the time. The challenge is void once that has changed.
    generation: u64,
    expected_proof: blake3::Hash,
}

/// An incoming connection that is not authenticated yet.
struct Client {
    channel: Channel,
    reader: MessageReader,
    /// The client's number in order of arrival.
    arrival: u64,
    challenge: Option<SentChallenge>,
}

/// An incoming connection whose client has proved that it is the peer of `endpoint`.
pub struct AuthenticatedClient {
    pub endpoint: usize,
    pub channel: Channel,
    pub stream_state: StreamState,
}

pub struct Acceptor {
    listeners: Vec<TcpListener>,
    clients: Slab<Client>,
    arrivals: u64,
    /// Connections may be waiting in a listener's backlog.
    pub has_backlog: bool,
}

impl Acceptor {
    pub fn new(listeners: Vec<TcpListener>) -> Self {
        Self { listeners, clients: Slab::new(), arrivals: 0, has_backlog: false }
    }

    /// Stops listening, and drops every client.
    pub fn close(&mut self) {
        *self = Self::new(Vec::new());
    }

    /// Accepts a bounded number of connections from each listener.
    pub fn accept(
        &mut self,
        endpoints: &mut Endpoints,
        proc_table: &ProcTable,
        resources: &mut SharedResources,
    ) {
        use ErrorKind::*;
        self.has_backlog = false;
        'listeners: for listener in 0..self.listeners.len() {
            for _ in 0..MAX_ACCEPTS_PER_POLL {
                let error = match Socket::accept(&self.listeners[listener]) {
                    Ok(socket) => {
                        self.add_client(socket, endpoints, proc_table, resources);
                        continue;
                    }
                    Err(error) => error,
                };
                match (error.kind(), self.oldest(Phase::AwaitingHello)) {
                    (WouldBlock, _) => continue 'listeners,
                    // accept(2) passes on the errors of a connection that has already failed.
                    (ConnectionAborted | ConnectionReset, _) => {}
                    (HostUnreachable | NetworkUnreachable | NetworkDown, _) => {}
                    // The process is out of descriptors, and a silent client holds one.
                    (QuotaExceeded, Some(oldest)) => self.drop_client(oldest, resources),
                    _ => {
                        let error = error!(Other, "cannot accept a TCP connection: {error}");
                        resources.pending_reports.failures.push(error);
                        continue 'listeners;
                    }
                }
            }
            self.has_backlog = true;
        }
    }

    fn add_client(
        &mut self,
        mut socket: Socket,
        endpoints: &mut Endpoints,
        proc_table: &ProcTable,
        resources: &SharedResources,
    ) {
        let key = self.clients.vacant_key();
        if socket.register(&resources.epoll_registry, EventSource::Client(key).into()).is_err() {
            resources.counters.strays_dropped.add(1);
            return;
        }
        self.arrivals += 1;
        let (channel, reader) = (socket.into(), MessageReader::default());
        self.clients.insert(Client { channel, reader, arrival: self.arrivals, challenge: None });
        self.read_hello(key, endpoints, proc_table, resources);
        self.enforce_limit(Phase::AwaitingHello, MAX_AWAITING_HELLO, resources);
    }

    fn clients_in(&self, phase: Phase) -> impl Iterator<Item = (usize, &Client)> {
        self.clients.iter().filter(move |(_, client)| client.phase() == phase)
    }

    fn oldest(&self, phase: Phase) -> Option<usize> {
        self.clients_in(phase).min_by_key(|(_, client)| client.arrival).map(|(key, _)| key)
    }

    /// Drops the oldest client in `phase`, if more than `limit` are in it.
    fn enforce_limit(&mut self, phase: Phase, limit: usize, resources: &SharedResources) {
        if self.clients_in(phase).count() > limit
            && let Some(oldest) = self.oldest(phase)
        {
            self.drop_client(oldest, resources);
        }
    }

    fn drop_client(&mut self, key: usize, resources: &SharedResources) {
        self.clients.remove(key);
        resources.counters.strays_dropped.add(1);
    }

    /// Reads a client's hello if that is still due, and answers a complete one with a challenge.
    pub fn read_hello(
        &mut self,
        key: usize,
        endpoints: &mut Endpoints,
        proc_table: &ProcTable,
        resources: &SharedResources,
    ) {
        let Some(client @ Client { challenge: None, .. }) = self.clients.get_mut(key) else {
            return;
        };
        match client.answer_hello(endpoints, proc_table) {
            Ok(challenge) => {
                client.challenge = Some(challenge);
                self.enforce_limit(Phase::AwaitingResponse, MAX_AWAITING_RESPONSE, resources);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.drop_client(key, resources),
        }
    }

    /// Reads a challenged client's response. Hands the client over if its proof is right, and drops
    /// it if its proof is wrong.
    pub fn read_response(
        &mut self,
        key: usize,
        endpoints: &Endpoints,
        resources: &SharedResources,
    ) -> Option<AuthenticatedClient> {
        let client = self.clients.get_mut(key)?;
        let &SentChallenge { endpoint, generation, expected_proof } = client.challenge.as_ref()?;
        match client.reader.receive(&mut client.channel) {
            Ok(Response { proof, stream_state })
                if expected_proof == proof && endpoints[endpoint].generation == generation =>
            {
                let channel = self.clients.remove(key).channel;
                return Some(AuthenticatedClient { endpoint, channel, stream_state });
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.drop_client(key, resources),
        }
        None
    }

    /// Returns the key of each client that has been challenged, with the key of its endpoint.
    pub fn challenged_clients(&self) -> impl Iterator<Item = (usize, usize)> {
        self.clients
            .iter()
            .filter_map(|(key, client)| Some((key, client.challenge.as_ref()?.endpoint)))
    }
}

impl Client {
    fn phase(&self) -> Phase {
        if self.challenge.is_some() { Phase::AwaitingResponse } else { Phase::AwaitingHello }
    }

    fn answer_hello(
        &mut self,
        endpoints: &mut Endpoints,
        proc_table: &ProcTable,
    ) -> io::Result<SentChallenge> {
        let mode = endpoints.keyring.mode;
        let received = ReceivedHello::<Hello>::read(&mut self.reader, &mut self.channel, mode)?;
        let hello = received.hello;
        if proc_table.name(proc_table.me()) != hello.to.into() {
            Challenge::WRONG_PROCESS.send(&mut self.channel)?;
            return Err(ErrorKind::NotFound.into());
        }
        let Some(peer) = proc_table.find(hello.from.into()) else {
            Challenge::UNKNOWN_CLIENT.send(&mut self.channel)?;
            return Err(ErrorKind::NotFound.into());
        };
        if peer == proc_table.me() || hello.lane >= MAX_LANES {
            return Err(ErrorKind::NotFound.into());
        }
        let key = endpoints.keyring.key_for(peer, proc_table);
        let expected_proof = received.challenge(&key, &mut self.channel)?;
        let endpoint = endpoints.find_or_add(peer, hello.lane, proc_table);
        let generation = endpoints[endpoint].generation;
        Ok(SentChallenge { endpoint, generation, expected_proof })
    }
}
