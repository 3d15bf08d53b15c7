//! The caller's side of a port.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use convoy_core::{Error, Result, bail, ensure, error};
use rustix::event::PollFlags;

use super::name::{Name, network};
use super::{
    Answer, Knock, LINGER, MESSAGE_LIMIT, await_any, deadline, is_reset, receive_message,
    send_message,
};
use crate::address::{self, Local};
use crate::dial::{FIRST_PAUSE, LONGEST_PAUSE};
use crate::handshake::{Arriving, Challenge, Message, Nonce, PairKey, fresh_nonce};
use crate::settings::Settings;
use crate::socket::Socket;

/// Waits for the port's owner to accept, gives it `ours`, and returns its message.
pub fn call(
    settings: &Settings,
    name: &str,
    ours: &[u8],
    timeout: Option<Duration>,
) -> Result<Vec<u8>> {
    let (name, mut patience) = (Name::parse(name)?, Patience { timeout, until: deadline(timeout) });
    let call = fresh_nonce().map_err(|why| error!(Port, "cannot draw a nonce: {why}"))?;
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(socket) = reach(settings, &name, call, &patience)? {
            match swap(&socket, ours, &mut patience) {
                Ok(theirs) => return Ok(theirs),
                Err(why) if is_reset(&why) => pause = FIRST_PAUSE,
                Err(why) if why.kind() == ErrorKind::TimedOut => return Err(patience.explain(&why)),
                Err(why) => bail!(Port, "the port was closed before it accepted this call ({why})"),
            }
        }
        if patience.until.is_some_and(|until| until <= Instant::now()) {
            return Err(patience.explain(&ErrorKind::TimedOut.into()));
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn swap(socket: &Socket, ours: &[u8], patience: &mut Patience) -> io::Result<Vec<u8>> {
    let is_chosen = || rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0);
    await_any([(socket.as_fd(), PollFlags::IN)], patience.until)
        .or_else(|why| if is_chosen() { Ok(()) } else { Err(why) })?;
    let theirs = receive_message(socket, MESSAGE_LIMIT)?;
    let confirmed = send_message(socket, ours).and_then(|()| receive_message(socket, 0));
    // The listener may be bound even if this failed, so there must be time to ask again.
    patience.until = patience.until.map(|until| until.max(Instant::now() + LINGER));
    confirmed?;
    // Without this the listener only waits a little longer.
    let _ = send_message(socket, &[]);
    Ok(theirs)
}

struct Patience {
    timeout: Option<Duration>,
    until: Option<Instant>,
}

impl Patience {
    fn explain(&self, why: &io::Error) -> Error {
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

/// Tries all the addresses at once, and answers the first listener that proves to be the port.
/// None if a reset came in the way.
fn reach(
    settings: &Settings,
    name: &Name,
    call: Nonce,
    patience: &Patience,
) -> Result<Option<Socket>> {
    let routes = Local::find(settings)?.routes(name.endpoints.clone(), name.network == network());
    ensure!(
        !routes.is_empty(),
        Port,
        "the port is at [{}], where this host cannot call: loopback serves only one host, and both \
         need addresses of one family; check btl_tcp_if_include and btl_tcp_disable_family",
        String::from_utf8_lossy(&address::encode(&name.endpoints))
    );
    let (key, unreachable_at) = (name.key(), Instant::now() + settings.patience());
    let mut attempts: Vec<_> =
        routes.iter().map(|&to| Attempt::begin(to, call, settings)).collect();
    loop {
        for place in 0..attempts.len() {
            let Ok(attempt) = &mut attempts[place] else { continue };
            match attempt.advance(&key, unreachable_at) {
                Ok(()) => return Ok(attempts.swap_remove(place).ok().map(|it| it.socket)),
                Err(why) if why.kind() == ErrorKind::WouldBlock => {}
                Err(why) => attempts[place] = Err(why),
            }
        }
        let live = || attempts.iter().flatten();
        if live().next().is_none() && attempts.iter().any(|it| it.as_ref().is_err_and(is_reset)) {
            return Ok(None);
        }
        if live().next().is_none() {
            let errors = routes.iter().zip(attempts.iter().filter_map(|it| it.as_ref().err()));
            let tried: String = errors.map(|(to, why)| format!("\n  {to}: {why}")).collect();
            bail!(Port, "the port has been closed, or its process has ended or is cut off:{tried}");
        }
        let connecting = live().any(|attempt| !attempt.has_knocked).then_some(unreachable_at);
        let wake_at = patience.until.into_iter().chain(connecting).min();
        if let Err(why) = await_any(live().map(|it| (it.socket.as_fd(), it.awaits())), wake_at)
            && (wake_at == patience.until || why.kind() != ErrorKind::TimedOut)
        {
            return Err(patience.explain(&why));
        }
    }
}

struct Attempt {
    socket: Socket,
    knock: Knock,
    has_knocked: bool,
    arriving: Arriving,
}

impl Attempt {
    fn begin(to: SocketAddr, call: Nonce, settings: &Settings) -> io::Result<Self> {
        let (socket, knock) =
            (Socket::connect(to, settings)?, Knock { call, nonce: fresh_nonce()? });
        Ok(Self { socket, knock, has_knocked: false, arriving: Arriving::default() })
    }

    fn awaits(&self) -> PollFlags {
        if self.has_knocked { PollFlags::IN } else { PollFlags::OUT }
    }

    /// Fails with `WouldBlock` until it has answered a challenge.
    fn advance(&mut self, key: &PairKey, unreachable_at: Instant) -> io::Result<()> {
        if !self.has_knocked {
            self.knock.send(&self.socket).map_err(|why| match why.kind() {
                ErrorKind::WouldBlock if Instant::now() >= unreachable_at => {
                    io::Error::new(ErrorKind::TimedOut, "no answer (btl_tcp_connect_timeout)")
                }
                _ => why,
            })?;
            self.has_knocked = true;
        }
        let challenge: Challenge = self.arriving.receive(&self.socket)?;
        let proofs = key.proofs(&self.knock, &challenge.nonce);
        if proofs.listener != challenge.proof {
            return Err(io::Error::new(ErrorKind::InvalidData, "answered by another port"));
        }
        Answer(proofs.caller.into()).send(&self.socket)
    }
}
