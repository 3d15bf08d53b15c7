//! The encrypted TCP connection between the leader and a follower. It carries any number of
//! streams, each of which is a Unix socket at both ends.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use convoy_bootstrap::wire::{self, Decoder, MAX_FRAME};
use mio::{Interest, Registry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};

use super::Terms;
use super::messages::{Message, Service, StreamId};
use crate::node::cipher::Cipher;
use crate::node::events::{EventSource, none_if_would_block, read_chunk, register_nonblocking};
use crate::node::outbox::Outbox;

const KEEPALIVE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Role {
    Leader = 0,
    Follower = 1,
}

pub struct Connection {
    socket: TcpStream,
    /// What wakes the owner for the socket, and for each stream.
    source: EventSource,
    cipher: Cipher,
    inbox: Decoder,
    outbox: Outbox,
    streams: BTreeMap<StreamId, Stream>,
    next_stream: StreamId,
}

struct Stream {
    socket: UnixStream,
    /// The protocols on the streams limit what is in flight, so this needs no bound of its own.
    outbox: Outbox,
    /// The other end has closed the stream, and this end follows once the outbox is empty.
    is_closing: bool,
}

impl Connection {
    pub fn new(
        socket: TcpStream,
        role: Role,
        terms: &Terms,
        registry: &Registry,
        source: EventSource,
    ) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // The kernel watches the connection, since it also answers for a process that is stopped.
        if terms.silence_limit.is_some() {
            let period = KEEPALIVE_PERIOD;
            let options = SockRef::from(&socket);
            options
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(period).with_interval(period))?;
            options.set_tcp_user_timeout(terms.silence_limit)?;
        }
        register_nonblocking(registry, &socket, source, Interest::READABLE | Interest::WRITABLE)?;
        let mut outbox = Outbox::default();
        let cipher = match role {
            Role::Leader => Cipher::responder(Some(&terms.key))?,
            Role::Follower => Cipher::initiator(Some(&terms.key), &mut outbox)?,
        };
        let (inbox, streams) = (Decoder::new(MAX_FRAME), BTreeMap::new());
        Ok(Self { socket, source, cipher, inbox, outbox, streams, next_stream: role as StreamId })
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.cipher.send(&wire::encode(message), &mut self.outbox);
        self.flush();
    }

    fn flush(&mut self) {
        // The next read reports a broken connection.
        let _ = self.outbox.flush(&self.socket);
    }

    /// Returns the next frame if it has arrived. An error means that the connection has ended.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.inbox.pop()? {
                return Ok(Some(message));
            }
            if self.read()?.is_none() {
                return Ok(None);
            }
        }
    }

    /// Drops what has arrived, which may be in another version's form.
    pub fn skip_input(&mut self) -> io::Result<()> {
        while self.read()?.is_some() {
            self.inbox.skip(usize::MAX);
        }
        Ok(())
    }

    /// Reads once, unless that would block.
    fn read(&mut self) -> io::Result<Option<()>> {
        let deliver = |text: &[u8]| self.inbox.push(text);
        let read = self.cipher.receive(&self.socket, &mut self.outbox, deliver);
        self.flush();
        match none_if_would_block(read)? {
            Some(0) => Err(io::Error::other("it closed the connection")),
            count => Ok(count.map(drop)),
        }
    }

    /// Has the other end connect `socket` to a service.
    pub fn open_stream(&mut self, registry: &Registry, socket: UnixStream, service: Service) {
        let id = self.next_stream;
        self.next_stream += 2;
        self.send(&Message::Open(id, service));
        self.answer_open(registry, id, Ok(socket));
    }

    /// Attaches the socket of a new stream, or closes the stream if there is none.
    pub fn answer_open(
        &mut self,
        registry: &Registry,
        id: StreamId,
        socket: io::Result<UnixStream>,
    ) {
        let interest = Interest::READABLE | Interest::WRITABLE;
        match socket
            .and_then(|it| register_nonblocking(registry, &it, self.source, interest).map(|()| it))
        {
            Ok(socket) => {
                self.streams
                    .insert(id, Stream { socket, outbox: Outbox::default(), is_closing: false });
            }
            Err(_) => self.send(&Message::Close(id)),
        }
    }

    /// Moves the streams' bytes both ways, and returns the next message that is for the owner.
    pub fn advance(&mut self) -> io::Result<Option<Message>> {
        while let Some(message) = self.receive()? {
            match message {
                Message::Data(id, bytes) => {
                    self.streams.entry(id).and_modify(|stream| stream.outbox.push(bytes));
                }
                Message::Close(id) => {
                    self.streams.entry(id).and_modify(|stream| stream.is_closing = true);
                }
                other => return Ok(Some(other)),
            }
        }
        self.streams.retain(|_, stream| {
            // If the stream's process has gone, the next read says so.
            let _ = stream.outbox.flush(&stream.socket);
            !(stream.is_closing && stream.outbox.is_empty())
        });
        for id in Vec::from_iter(self.streams.keys().copied()) {
            self.forward(id);
        }
        Ok(None)
    }

    /// Sends what a stream's process has written, for as long as the network takes it.
    fn forward(&mut self, id: StreamId) {
        while self.outbox.is_empty()
            && let Some(chunk) = read_chunk(&self.streams[&id].socket)
        {
            if chunk.is_empty() {
                self.streams.remove(&id);
                return self.send(&Message::Close(id));
            }
            self.send(&Message::Data(id, chunk));
        }
    }
}
