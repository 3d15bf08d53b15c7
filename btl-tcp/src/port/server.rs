//! The server's side of a port, for `MPI_Comm_accept`.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use convoy_core::{Result, ensure, error};
use mio::net::TcpListener;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::net::Shutdown;

use super::messages::{receive_message, send_message};
use super::name::PortName;
use super::{
    MESSAGE_LIMIT, PortHello, PortResponse, RECONNECT_GRACE_PERIOD, deadline_after, is_reset,
    wait_for_any,
};
use crate::address::LocalAddresses;
use crate::authentication::ReceivedHello;
use crate::channel::Channel;
use crate::handshake::{MessageReader, Nonce};
use crate::keys::{Key, Mode};
use crate::listen::{Listeners, listen};
use crate::settings::Settings;
use crate::socket::Socket;

/// The most clients that are kept before they have sent a hello, which bounds the descriptors that
/// stray connections can take. Beyond that the oldest is dropped.
const MAX_AWAITING_HELLO: usize = 64;

pub struct Port {
    name: String,
    key: Key,
    listeners: Vec<TcpListener>,
    /// The clients in order of arrival. Those that one `accept` does not choose wait for the next.
    clients: Mutex<VecDeque<Client>>,
}

struct Client {
    channel: Channel,
    reader: MessageReader,
    /// The client's id and the proof that it must give, once it has been challenged.
    challenged: Option<(Nonce, blake3::Hash)>,
    is_authenticated: bool,
}

impl Port {
    pub fn open(settings: &Settings, mode: Mode) -> Result<Self> {
        let Listeners { listeners, socket_addrs } =
            listen(&LocalAddresses::find(settings)?.selected, settings)?;
        ensure!(
            !listeners.is_empty(),
            Port,
            "this host has no address to listen on; check btl_tcp_if_exclude and \
             btl_tcp_disable_family, and that the interface lo is up"
        );
        let name = PortName::new(socket_addrs, mode)?;
        Ok(Self { name: name.to_string(), key: name.key(), listeners, clients: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stops listening, which also ends an `accept` in another thread.
    pub fn close(&self) {
        for listener in &self.listeners {
            // The call fails only if the socket has been shut down already.
            let _ = rustix::net::shutdown(listener, Shutdown::Both);
        }
    }

    /// Sends `own_message` to the first client that knows the port's name, and returns that
    /// client's message.
    pub fn accept(&self, own_message: &[u8], timeout: Option<Duration>) -> Result<Vec<u8>> {
        self.serve(own_message, timeout).map_err(|why| match (why.kind(), timeout) {
            (ErrorKind::TimedOut, Some(time)) => {
                let seconds = convoy_core::float::seconds(time);
                error!(Port, "no process connected to the port in {seconds} s")
            }
            (ErrorKind::InvalidInput, _) => error!(Port, "another thread has closed the port"),
            _ => error!(Port, "cannot accept a connection at the port: {why}"),
        })
    }

    fn serve(&self, own_message: &[u8], timeout: Option<Duration>) -> io::Result<Vec<u8>> {
        let (mut deadline, mut clients) = (deadline_after(timeout), self.clients.lock());
        // This holds the id and the message of the client that the server is committed to.
        let mut committed: Option<(Nonce, Vec<u8>)> = None;
        loop {
            for _ in 0..clients.len() {
                let Some(mut client) = clients.pop_front() else { break };
                let client_id = match client.authenticate(&self.key) {
                    Ok(client_id)
                        if committed.as_ref().is_none_or(|(chosen, _)| *chosen == client_id) =>
                    {
                        client_id
                    }
                    // The client has given up, or does not know the name.
                    Err(why) if why.kind() != ErrorKind::WouldBlock => {
                        client.dismiss(&why, &self.key);
                        continue;
                    }
                    _ => {
                        clients.push_back(client);
                        continue;
                    }
                };
                let peer_message = match client.exchange(own_message) {
                    Ok(peer_message) => peer_message,
                    Err(why) => {
                        client.dismiss(&why, &self.key);
                        continue;
                    }
                };
                match client.confirm() {
                    Ok(()) => return Ok(peer_message),
                    Err(why) => client.dismiss(&why, &self.key),
                }
                (committed, deadline) = (
                    Some((client_id, peer_message)),
                    Some(Instant::now() + RECONNECT_GRACE_PERIOD),
                );
            }
            let listeners = self.listeners.iter().map(AsFd::as_fd);
            // An authenticated client sends nothing more until it is chosen, so it is not polled.
            let unauthenticated = clients.iter().filter(|client| !client.is_authenticated);
            let all = listeners.chain(unauthenticated.map(|client| client.channel.socket.as_fd()));
            let accepted =
                wait_for_any(all.map(|file| (file, PollFlags::IN)), deadline).and_then(|()| {
                    self.listeners
                        .iter()
                        .try_for_each(|listener| accept_one(listener, &mut clients))
                });
            if let Err(why) = accepted {
                return committed.map(|(_, peer_message)| peer_message).ok_or(why);
            }
        }
    }
}

/// Accepts one connection, if there is any. The others stay in the backlog, where they cost no
/// descriptor.
fn accept_one(listener: &TcpListener, clients: &mut VecDeque<Client>) -> io::Result<()> {
    let socket = match Socket::accept(listener) {
        Ok(socket) => socket,
        Err(why) if why.kind() == ErrorKind::WouldBlock || is_reset(&why) => return Ok(()),
        Err(why) => return Err(why),
    };
    let mut silent = (0..clients.len()).filter(|&index| clients[index].challenged.is_none());
    if let Some(oldest) = silent.next().filter(|_| silent.count() >= MAX_AWAITING_HELLO) {
        clients.remove(oldest);
    }
    clients.push_back(Client {
        channel: socket.into(),
        reader: MessageReader::default(),
        challenged: None,
        is_authenticated: false,
    });
    Ok(())
}

impl Client {
    /// Returns the client's id. Fails with `WouldBlock` until the client has proved that it knows
    /// the name.
    fn authenticate(&mut self, key: &Key) -> io::Result<Nonce> {
        let (client_id, expected) = match self.challenged {
            Some(challenged) => challenged,
            None => {
                let received = ReceivedHello::<PortHello>::read(
                    &mut self.reader,
                    &mut self.channel,
                    key.mode(),
                )?;
                let expected = received.challenge(key, &mut self.channel)?;
                *self.challenged.insert((received.hello.client_id, expected))
            }
        };
        if !self.is_authenticated {
            let PortResponse(proof) = self.reader.receive(&mut self.channel)?;
            self.is_authenticated = expected == proof;
        }
        if self.is_authenticated { Ok(client_id) } else { Err(ErrorKind::InvalidData.into()) }
    }

    fn exchange(&mut self, own_message: &[u8]) -> io::Result<Vec<u8>> {
        send_message(&mut self.channel, own_message)?;
        receive_message(&mut self.channel, MESSAGE_LIMIT)
    }

    fn confirm(&mut self) -> io::Result<()> {
        send_message(&mut self.channel, &[])?;
        receive_message(&mut self.channel, 0).map(drop)
    }

    /// Drops the client. If the network may have altered its bytes, a reset makes it connect again.
    fn dismiss(self, why: &io::Error, key: &Key) {
        if key.mode() == Mode::Encrypted && why.kind() == ErrorKind::InvalidData {
            self.channel.socket.abort();
        }
    }
}
