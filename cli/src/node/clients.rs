//! The socket on which MPI processes reach their agent, and the connections to it.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use bytes::Bytes;
use convoy_rte::system;
use convoy_rte::wire::{Decoder, MAX_REQUEST, Reply, Request};
use mio::{Interest, Registry};
use slab::Slab;

use super::events::{Source, adopt, unless_blocked};
use super::outbox::{Outbox, frame};

pub struct Client {
    socket: UnixStream,
    requests: Decoder,
    replies: Outbox,
    /// The local rank that it has joined as. A lifeline never joins.
    pub rank: Option<usize>,
}

pub struct Clients {
    pub address: String,
    listener: UnixListener,
    pub open: Slab<Client>,
}

impl Clients {
    pub fn listen(registry: &Registry) -> io::Result<Self> {
        let address = format!("convoy-{:016x}", u64::from_ne_bytes(system::random()?));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        adopt(registry, &listener, Source::Listener, Interest::READABLE)?;
        Ok(Self { address, listener, open: Slab::new() })
    }

    pub fn accept(&mut self, registry: &Registry) -> io::Result<()> {
        while let Some((socket, _)) = unless_blocked(self.listener.accept())? {
            let trusted = system::is_trusted(&socket)?;
            let entry = self.open.vacant_entry();
            adopt(
                registry,
                &socket,
                Source::Client(entry.key()),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            let requests = Decoder::new(MAX_REQUEST);
            let mut client = Client { socket, requests, replies: Outbox::default(), rank: None };
            if trusted {
                entry.insert(client);
            } else {
                client.send(frame(&Reply::Refused("this job belongs to another user".into())));
            }
        }
        Ok(())
    }
}

impl Client {
    pub fn send(&mut self, frame: Bytes) {
        self.replies.push(frame);
        self.flush();
    }

    pub fn flush(&mut self) {
        // A broken connection shows when it is read.
        let _ = self.replies.flush(&self.socket);
    }

    /// The next request if one has arrived; an error if there will be no more.
    pub fn receive(&mut self) -> io::Result<Option<Request>> {
        loop {
            if let Some(request) = self.requests.pop()? {
                return Ok(Some(request));
            }
            match unless_blocked(self.requests.fill(&self.socket))? {
                None => return Ok(None),
                Some(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Some(_) => {}
            }
        }
    }
}
