//! The client's side of a port, for `MPI_Comm_connect`.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use convoy_core::{Error, Result, bail, ensure, error};
use rustix::event::PollFlags;

use super::messages::{receive_message, send_message};
use super::name::{PortName, network};
use super::{
    MESSAGE_LIMIT, PortHello, PortResponse, RECONNECT_GRACE_PERIOD, deadline_after,
    describe_mismatch, is_reset, wait_for_any,
};
use crate::address::{self, LocalAddresses};
use crate::authentication::Greeting;
use crate::channel::Channel;
use crate::connector::{FIRST_BACKOFF, MAX_BACKOFF};
use crate::handshake::{Challenge, Message, MessageReader, Nonce, fresh_nonce};
use crate::keys::{Key, Mode};
use crate::noise::Forged;
use crate::settings::Settings;
use crate::socket::Socket;

/// The most tries of an encrypted exchange, so that a network that alters each of them is reported.
const MAX_ENCRYPTED_TRIES: u32 = 100;

/// Waits for the port's owner to accept, sends it `own_message`, and returns the owner's message.
pub fn connect(
    settings: &Settings,
    mode: Mode,
    name: &str,
    own_message: &[u8],
    timeout: Option<Duration>,
) -> Result<Vec<u8>> {
    let (name, mut deadline) =
        (PortName::parse(name)?, Deadline { timeout, until: deadline_after(timeout) });
    ensure!(name.mode == mode, Port, "{}", describe_mismatch(mode));
    let client_id = fresh_nonce().map_err(|why| error!(Port, "cannot draw a nonce: {why}"))?;
    let (mut backoff, mut tries) = (FIRST_BACKOFF, 0);
    loop {
        let why = match connect_to_any(settings, &name, client_id, &deadline)? {
            Ok(mut channel) => match exchange(&mut channel, own_message, &mut deadline) {
                Ok(peer_message) => return Ok(peer_message),
                Err(why) if is_worth_retrying(&why, mode) => {
                    backoff = FIRST_BACKOFF;
                    why
                }
                Err(why) if why.kind() == ErrorKind::TimedOut => {
                    return Err(deadline.error_for(&why));
                }
                Err(why) => bail!(Port, "the port was closed before it accepted this call ({why})"),
            },
            Err(why) => why,
        };
        // A stale name gets a wrong answer every time, and its error should not take long.
        if why.kind() == ErrorKind::InvalidData {
            backoff = FIRST_BACKOFF;
        }
        tries += 1;
        ensure!(
            mode == Mode::Clear || tries < MAX_ENCRYPTED_TRIES,
            Port,
            "{tries} encrypted connections to the port have failed ({why}); either the port has \
             been closed, or something on the network alters traffic"
        );
        if deadline.until.is_some_and(|until| until <= Instant::now()) {
            return Err(deadline.error_for(&ErrorKind::TimedOut.into()));
        }
        std::thread::sleep(backoff);
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// With encryption, bytes that make no sense may be the network's doing, as a reset is.
fn is_worth_retrying(why: &io::Error, mode: Mode) -> bool {
    is_reset(why) || mode == Mode::Encrypted && why.kind() == ErrorKind::InvalidData
}

fn exchange(
    channel: &mut Channel,
    own_message: &[u8],
    deadline: &mut Deadline,
) -> io::Result<Vec<u8>> {
    wait_for_any([(channel.socket.as_fd(), PollFlags::IN)], deadline.until)
        .or_else(|why| if channel.socket.has_input() { Ok(()) } else { Err(why) })?;
    let peer_message = receive_message(channel, MESSAGE_LIMIT)?;
    let confirmed = send_message(channel, own_message).and_then(|()| receive_message(channel, 0));
    // The server may be committed even if the confirmation failed, so the client needs time to
    // connect again.
    deadline.until = deadline.until.map(|until| until.max(Instant::now() + RECONNECT_GRACE_PERIOD));
    confirmed?;
    // If this last confirmation is lost, the server only waits a little longer.
    let _ = send_message(channel, &[]);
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
/// the port. The inner error is one after which the caller tries again, such as a reset.
fn connect_to_any(
    settings: &Settings,
    name: &PortName,
    client_id: Nonce,
    deadline: &Deadline,
) -> Result<io::Result<Channel>> {
    let published = name.socket_addrs.iter().map(|&socket_addr| socket_addr.into()).collect();
    let addresses =
        LocalAddresses::find(settings)?.order(published, name.network == network()).usable;
    ensure!(
        !addresses.is_empty(),
        Port,
        "the port is at [{}], which this host cannot reach: loopback serves only one host, and both \
         need addresses of one family; check btl_tcp_if_include and btl_tcp_disable_family",
        String::from_utf8_lossy(&address::encode(&name.socket_addrs))
    );
    let (key, unreachable_at) = (name.key(), Instant::now() + settings.connect_time_limit());
    let mut attempts: Vec<_> =
        addresses.iter().map(|&to| Attempt::begin(to, client_id, &key, settings)).collect();
    loop {
        for index in 0..attempts.len() {
            let Ok(attempt) = &mut attempts[index] else { continue };
            match attempt.advance(unreachable_at) {
                Ok(()) => return Ok(attempts.swap_remove(index).map(|it| it.channel)),
                Err(why) if why.kind() == ErrorKind::WouldBlock => {}
                Err(why) => attempts[index] = Err(why),
            }
        }
        let is_transient = |attempt: &io::Result<Attempt>| {
            attempt.as_ref().is_err_and(|why| is_worth_retrying(why, name.mode))
        };
        if attempts.iter().all(io::Result::is_err)
            && let Some(index) = attempts.iter().position(is_transient)
        {
            return Ok(attempts.swap_remove(index).map(|it| it.channel));
        }
        let live = || attempts.iter().flatten();
        if live().next().is_none() {
            let errors = addresses.iter().zip(attempts.iter().filter_map(|it| it.as_ref().err()));
            let tried: String = errors.map(|(to, why)| format!("\n  {to}: {why}")).collect();
            bail!(Port, "the port has been closed, or its process has ended or is cut off:{tried}");
        }
        let connecting = live().any(|attempt| !attempt.has_sent_hello).then_some(unreachable_at);
        let wake_at = deadline.until.into_iter().chain(connecting).min();
        if let Err(why) =
            wait_for_any(live().map(|it| (it.channel.socket.as_fd(), it.awaited_events())), wake_at)
            && (wake_at == deadline.until || why.kind() != ErrorKind::TimedOut)
        {
            return Err(deadline.error_for(&why));
        }
    }
}

struct Attempt {
    channel: Channel,
    /// This is taken when the challenge comes.
    greeting: Option<Greeting<PortHello>>,
    has_sent_hello: bool,
    reader: MessageReader,
}

impl Attempt {
    fn begin(to: SocketAddr, client_id: Nonce, key: &Key, settings: &Settings) -> io::Result<Self> {
        let channel = Socket::connect(to, settings)?.into();
        let greeting = Some(Greeting::new(PortHello { client_id, nonce: fresh_nonce()? }, key)?);
        Ok(Self { channel, greeting, has_sent_hello: false, reader: MessageReader::default() })
    }

    fn awaited_events(&self) -> PollFlags {
        if self.has_sent_hello { PollFlags::IN } else { PollFlags::OUT }
    }

    /// Advances the handshake. Fails with `WouldBlock` until the server's challenge has been
    /// answered.
    fn advance(&mut self, unreachable_at: Instant) -> io::Result<()> {
        if let Some(greeting) = self.greeting.as_ref().filter(|_| !self.has_sent_hello) {
            greeting.send(&mut self.channel).map_err(|why| match why.kind() {
                ErrorKind::WouldBlock if Instant::now() >= unreachable_at => {
                    io::Error::new(ErrorKind::TimedOut, "no answer (btl_tcp_connect_timeout)")
                }
                _ => why,
            })?;
            self.has_sent_hello = true;
        }
        let challenge: Challenge = self.reader.receive(&mut self.channel)?;
        let greeting = self.greeting.take().expect("an attempt ends with its challenge");
        match greeting.verify(&challenge, &mut self.channel) {
            Ok(proof) => PortResponse(proof).send(&mut self.channel),
            Err(why) if Forged::is_cause_of(&why) => {
                Err(io::Error::new(ErrorKind::InvalidData, "answered by another port"))
            }
            Err(why) => Err(why),
        }
    }
}
