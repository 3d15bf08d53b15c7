//! The socket on which MPI processes reach their agent, and the connections to it.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. On its own host, mpiexec acts as
//! the agent.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use convoy_bootstrap::system;
use convoy_bootstrap::wire::{self, Reply};
use mio::{Interest, Registry};
use slab::Slab;

use super::channel::Channel;
use super::events::{EventSource, none_if_would_block, register_nonblocking};
use super::outbox::encode_frame;
use super::version3;

pub struct Client {
    pub channel: Channel,
    /// The index, among this host's ranks, of the rank that the client has joined as. A lifeline,
    /// the connection whose closing kills the rank, never joins.
    pub local_index: Option<usize>,
    /// The version of the protocol that it has joined with.
    pub version: u32,
    /// The id of the request whose reply the client waits for.
    pub request_id: Option<u64>,
    /// The rank that takes the orders of checkpoints on this connection.
    pub saves_rank: Option<u32>,
}

pub struct Clients {
    pub address: String,
    listener: UnixListener,
    pub connections: Slab<Client>,
    has_admitted_version3: bool,
}

impl Clients {
    pub fn listen(registry: &Registry, job_size: usize) -> io::Result<Self> {
        let address = convoy_bootstrap::agent_socket_name(job_size)?;
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        register_nonblocking(registry, &listener, EventSource::Listener, Interest::READABLE)?;
        Ok(Self { address, listener, connections: Slab::new(), has_admitted_version3: false })
    }

    /// Whether a connection's requests are in version 3 of the protocol. A request to spawn or to
    /// publish a name has a connection to itself and gives no version, so it is taken to have that
    /// of the ranks that have joined.
    pub fn is_version3(&self, key: usize) -> bool {
        let speaks_version3 = |client: &Client| client.version == version3::VERSION;
        if self.connections[key].local_index.is_some() || !self.has_admitted_version3 {
            return speaks_version3(&self.connections[key]);
        }
        let clients = self.connections.iter().map(|(_, client)| client);
        let mut joined = clients.filter(|client| client.local_index.is_some()).peekable();
        joined.peek().is_some() && joined.all(speaks_version3)
    }

    pub fn note_join(&mut self, key: usize, index: usize, version: u32) {
        (self.connections[key].local_index, self.connections[key].version) = (Some(index), version);
        self.has_admitted_version3 |= version == version3::VERSION;
    }

    pub fn accept(&mut self, registry: &Registry) -> io::Result<()> {
        while let Some((socket, _)) = none_if_would_block(self.listener.accept())? {
            let trusted = system::is_trusted(&socket)?;
            let entry = self.connections.vacant_entry();
            let mut channel =
                Channel::new_registered(registry, socket, EventSource::Client(entry.key()))?;
            if trusted {
                entry.insert(Client {
                    channel,
                    local_index: None,
                    version: wire::VERSION,
                    request_id: None,
                    saves_rank: None,
                });
            } else {
                channel
                    .send(encode_frame(&Reply::Refused("this job belongs to another user".into())));
            }
        }
        Ok(())
    }
}
