//! A Unix socket that carries framed messages in both directions.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use convoy_bootstrap::wire::{Decoder, MAX_REQUEST};
use mio::{Interest, Registry};
use serde::de::DeserializeOwned;

use super::events::{EventSource, none_if_would_block, register_nonblocking};
use super::outbox::Outbox;

pub struct Channel {
    socket: UnixStream,
    inbox: Decoder,
    outbox: Outbox,
}

impl Channel {
    /// Wraps a socket, which stays blocking until it is registered with the event loop.
    pub fn new(socket: UnixStream, frame_limit: usize) -> Self {
        Self { socket, inbox: Decoder::new(frame_limit), outbox: Outbox::default() }
    }

    pub fn register(self, registry: &Registry, source: EventSource) -> io::Result<Self> {
        register_nonblocking(
            registry,
            &self.socket,
            source,
            Interest::READABLE | Interest::WRITABLE,
        )
        .map(|()| self)
    }

    pub fn new_registered(
        registry: &Registry,
        socket: UnixStream,
        source: EventSource,
    ) -> io::Result<Self> {
        Self::new(socket, MAX_REQUEST).register(registry, source)
    }

    /// Returns the id of the process at the other end, if this process can see that one.
    pub fn peer_pid(&self) -> Option<i32> {
        let peer = convoy_core::shm::peer_credentials(self.socket.as_fd()).ok()?;
        (peer.pid > 0).then_some(peer.pid)
    }

    pub fn send(&mut self, frame: Bytes) {
        self.outbox.push(frame);
        self.flush();
    }

    /// Sends a last frame, blocks until it has been written, and closes the socket.
    pub fn close_with(mut self, frame: Bytes) {
        let _ = self.socket.set_nonblocking(false);
        self.send(frame);
    }

    fn flush(&mut self) {
        // The next read reports a broken connection.
        let _ = self.outbox.flush(&self.socket);
    }

    /// Writes pending frames, and returns the next message if one has arrived. An error means that
    /// the connection has ended.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.flush();
        none_if_would_block(self.inbox.receive(&self.socket))
    }
}
