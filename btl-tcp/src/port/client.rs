//! The client's side of a port, for `MPI_Comm_connect`.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use convoy_core::{Error, Result, bail, ensure, error};
use rustix::event::PollFlags;

use super::name::{PortName, network};
use super::{
    MESSAGE_LIMIT, PortHello, PortResponse, RECONNECT_GRACE_PERIOD, deadline_after, is_reset,
    receive_message, send_message, wait_for_any,
};
use crate::address::{self, LocalAddresses};
use crate::connector::{FIRST_BACKOFF, MAX_BACKOFF};
use crate::handshake::{Challenge, Message, MessageReader, Nonce, PairKey, fresh_nonce};
use crate::settings::Settings;
use crate::socket::Socket;

/// Waits for the port's owner to accept, sends it `own_message`, and returns the owner's message.
pub fn connect(
    settings: &Settings,
    name: &str,
    own_message: &[u8],
    timeout: Option<Duration>,
) -> Result<Vec<u8>> {
    let (name, mut deadline) =
        (PortName::parse(name)?, Deadline { timeout, until: deadline_after(timeout) });
    let client_id = fresh_nonce().map_err(|why| error!(Port, "cannot draw a nonce: {why}"))?;
    let mut backoff = FIRST_BACKOFF;
    loop {
        if let Some(socket) = connect_to_any(settings, &name, client_id, &deadline)? {
            match exchange(&socket, own_message, &mut deadline) {
                Ok(peer_message) => return Ok(peer_message),
                Err(why) if is_reset(&why) => backoff = FIRST_BACKOFF,
                Err(why) if why.kind() == ErrorKind::TimedOut => {
                    return Err(deadline.error_for(&why));
                }
                Err(why) => bail!(Port, "the port was closed before it accepted this call ({why})"),
            }
        }
        if deadline.until.is_some_and(|until| until <= Instant::now()) {
            return Err(deadline.error_for(&ErrorKind::TimedOut.into()));
        }
        std::thread::sleep(backoff);
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

fn exchange(socket: &Socket, own_message: &[u8], deadline: &mut Deadline) -> io::Result<Vec<u8>> {
    let is_chosen = || rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0);
    wait_for_any([(socket.as_fd(), PollFlags::IN)], deadline.until)
        .or_else(|why| if is_chosen() { Ok(()) } else { Err(why) })?;
    let peer_message = receive_message(socket, MESSAGE_LIMIT)?;
    let confirmed = send_message(socket, own_message).and_then(|()| receive_message(socket, 0));
    // The server may be committed even if the confirmation failed, so the client needs time to
    // connect again.
    deadline.until = deadline.until.map(|until| until.max(Instant::now() + RECONNECT_GRACE_PERIOD));
    confirmed?;
    // If this last confirmation is lost, the server only waits a little longer.
    let _ = send_message(socket, &[]);
    Ok(peer_message)
}

/// The program's timeout, and the time at which it runs out.
struct Deadline {
    timeout: Option<Duration>,
    until: Option<Instant>,
}

impl Deadline {
    fn error_for(&self, why: &io::Error) -> Error {
        match self.timeout.filter(|_| why.kind() == ErrorKind::TimedOut) {
            Some(time) => error!(
                Port,
                "the port's owner did not call MPI_Comm_accept in {} s; the info key `timeout` or \
                 the parameter mpi_connect_timeout allows longer",
                convoy_core::float::seconds(time)
            ),
            None => error!(Port, "cannot wait for the port's owner: {why}"),
        }
    }
}

/// Tries all the addresses at once, and returns a connection to the first server that proves to be
/// the port. Returns `None` if a connection was reset and none succeeded, and the caller then tries
/// again.
fn connect_to_any(
    settings: &Settings,
    name: &PortName,
    client_id: Nonce,
    deadline: &Deadline,
) -> Result<Option<Socket>> {
    let published = name.socket_addrs.iter().map(|&socket_addr| socket_addr.into()).collect();
    let addresses =
        LocalAddresses::find(settings)?.rank(published, name.network == network()).addresses;
    ensure!(
        !addresses.is_empty(),
        Port,
        "the port is at [{}], which this host cannot reach: loopback serves only one host, and both \
         need addresses of one family; check btl_tcp_if_include and btl_tcp_disable_family",
        String::from_utf8_lossy(&address::encode(&name.socket_addrs))
    );
    let (key, unreachable_at) = (name.key(), Instant::now() + settings.connect_time_limit());
    let mut attempts: Vec<_> =
        addresses.iter().map(|&to| Attempt::begin(to, client_id, settings)).collect();
    loop {
        for index in 0..attempts.len() {
            let Ok(attempt) = &mut attempts[index] else { continue };
            match attempt.advance(&key, unreachable_at) {
                Ok(()) => return Ok(attempts.swap_remove(index).ok().map(|it| it.socket)),
                Err(why) if why.kind() == ErrorKind::WouldBlock => {}
                Err(why) => attempts[index] = Err(why),
            }
        }
        let live = || attempts.iter().flatten();
        if live().next().is_none() && attempts.iter().any(|it| it.as_ref().is_err_and(is_reset)) {
            return Ok(None);
        }
        if live().next().is_none() {
            let errors = addresses.iter().zip(attempts.iter().filter_map(|it| it.as_ref().err()));
            let tried: String = errors.map(|(to, why)| format!("\n  {to}: {why}")).collect();
            bail!(Port, "the port has been closed, or its process has ended or is cut off:{tried}");
        }
        let connecting = live().any(|attempt| !attempt.has_sent_hello).then_some(unreachable_at);
        let wake_at = deadline.until.into_iter().chain(connecting).min();
        if let Err(why) =
            wait_for_any(live().map(|it| (it.socket.as_fd(), it.awaited_events())), wake_at)
            && (wake_at == deadline.until || why.kind() != ErrorKind::TimedOut)
        {
            return Err(deadline.error_for(&why));
        }
    }
}

struct Attempt {
    socket: Socket,
    hello: PortHello,
    has_sent_hello: bool,
    reader: MessageReader,
}

impl Attempt {
    fn begin(to: SocketAddr, client_id: Nonce, settings: &Settings) -> io::Result<Self> {
        let (socket, hello) =
            (Socket::connect(to, settings)?, PortHello { client_id, nonce: fresh_nonce()? });
        Ok(Self { socket, hello, has_sent_hello: false, reader: MessageReader::default() })
    }

    fn awaited_events(&self) -> PollFlags {
        if self.has_sent_hello { PollFlags::IN } else { PollFlags::OUT }
    }

    /// Advances the handshake. Fails with `WouldBlock` until the server's challenge has been
    /// answered.
    fn advance(&mut self, key: &PairKey, unreachable_at: Instant) -> io::Result<()> {
        if !self.has_sent_hello {
            self.hello.send(&self.socket).map_err(|why| match why.kind() {
                ErrorKind::WouldBlock if Instant::now() >= unreachable_at => {
                    io::Error::new(ErrorKind::TimedOut, "no answer (btl_tcp_connect_timeout)")
                }
                _ => why,
            })?;
            self.has_sent_hello = true;
        }
        let challenge: Challenge = self.reader.receive(&self.socket)?;
        let proofs = key.proofs(&self.hello, &challenge.nonce);
        if proofs.server != challenge.proof {
            return Err(io::Error::new(ErrorKind::InvalidData, "answered by another port"));
        }
        PortResponse(proofs.client.into()).send(&self.socket)
    }
}
