//! The ports of `MPI_Open_port`, at which two processes that share only the port's name exchange
//! one message each.
//!
//! The client sends a [`PortHello`], the server a `Challenge` and the client a [`PortResponse`].
//! With these, each proves that it knows the secret in the name. The server then chooses a client
//! by sending its message, and the client's own message commits the server to that client. An empty
//! message in each direction confirms the exchange. A client whose connection is reset connects
//! again, and the exchange is repeated. With encryption, a message that fails authentication counts
//! as a reset.
//!
//! Every function here blocks its thread.

mod client;
mod join;
mod messages;
mod name;
mod server;

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

pub use client::connect;
pub use join::exchange_names;
pub use name::network;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use server::Port;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::authentication::FirstMessage;
use crate::handshake::{Magic, Message, Nonce, Proof};
use crate::keys::Mode;

/// The most bytes in a message.
pub const MESSAGE_LIMIT: usize = 256 << 20;

/// How long a server waits for its chosen client to connect again, if it has the client's message
/// but not the last confirmation. The server cannot tell which of the two confirmations was lost,
/// and a client that lacks one connects at once.
const RECONNECT_GRACE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PortHello {
    /// Identifies one `MPI_Comm_connect`, and is the same in all of its attempts.
    client_id: Nonce,
    nonce: Nonce,
}

impl Message for PortHello {
    const MAGIC: Magic = *b"convoy2K";
}

impl FirstMessage for PortHello {
    const ENCRYPTED_MAGIC: Magic = *b"convoy1P";
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PortResponse(Proof);

impl Message for PortResponse {
    const MAGIC: Magic = *b"convoy2A";
}

/// Sleeps until one of `files` is ready or a signal comes. Fails with `TimedOut` at the deadline.
fn wait_for_any<'a>(
    files: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
    deadline: Option<Instant>,
) -> io::Result<()> {
    let mut polled: Vec<_> =
        files.into_iter().map(|(file, flags)| PollFd::from_borrowed_fd(file, flags)).collect();
    let left = deadline.map(|due| due.saturating_duration_since(Instant::now()));
    match poll(&mut polled, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
        Ok(0) => Err(ErrorKind::TimedOut.into()),
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn is_reset(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset)
}

fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// Explains that the other process does not have this one's `mode`.
fn describe_mismatch(mode: Mode) -> String {
    let (here, there) = if mode == Mode::Encrypted { ("on", "off") } else { ("off", "on") };
    format!(
        "mpi_encrypt is {here} here, and {there} in the other job; jobs that connect must agree on \
         it, so start both with `mpiexec --encrypt`"
    )
}

#[cfg(test)]
#[path = "../../tests/tcp/relay.rs"]
#[allow(dead_code, reason = "these tests do only some of the damage")]
mod relay;

#[cfg(test)]
mod tests {
    use std::thread;

    use convoy_core::mca::Registry;

    use super::name::PortName;
    use super::relay::{self, Damage};
    use super::*;
    use crate::Settings;

    fn settings() -> Settings {
        let values = [("btl_tcp_if_include", "127.0.0.1/32")];
        Settings::read(&Registry::with_values(&[crate::COMPONENT], values).unwrap())
    }

    /// Exchanges two messages of 8 bytes, with this damage to the first connection.
    fn exchange_despite(settings: &Settings, mode: Mode, damage: [Damage; 2]) {
        let port = Port::open(settings, mode).unwrap();
        let (mut name, mut damage) = (PortName::parse(port.name()).unwrap(), Some(damage));
        let plan = move || damage.take().unwrap_or([Damage::None; 2]);
        name.socket_addrs = vec![relay::to(name.socket_addrs[0], plan)];
        let limit = Some(Duration::from_secs(100));
        thread::scope(|scope| {
            scope.spawn(move || assert_eq!(port.accept(b"listener", limit).unwrap(), b"a caller"));
            assert_eq!(
                connect(settings, mode, &name.to_string(), b"a caller", limit).unwrap(),
                b"listener"
            );
        });
    }

    fn exchange_despite_each(mode: Mode, damages: impl Iterator<Item = Damage>) {
        let settings = &settings();
        thread::scope(|scope| {
            for damage in damages {
                for damage in [[damage, Damage::None], [Damage::None, damage]] {
                    scope.spawn(move || exchange_despite(settings, mode, damage));
                }
            }
        });
    }

    #[test]
    fn an_exchange_survives_a_reset_in_any_of_its_messages() {
        exchange_despite_each(Mode::Clear, (0..136).step_by(8).map(Damage::CutAfter));
        exchange_despite_each(Mode::Encrypted, (0..248).step_by(12).map(Damage::CutAfter));
    }

    #[test]
    fn an_encrypted_exchange_survives_a_flip_in_any_of_its_messages() {
        exchange_despite_each(Mode::Encrypted, (0..248).step_by(7).map(Damage::FlipAt));
    }

    #[test]
    fn an_encrypted_exchange_that_is_always_altered_is_an_error() {
        let settings = settings();
        let port = Port::open(&settings, Mode::Encrypted).unwrap();
        let mut name = PortName::parse(port.name()).unwrap();
        let plan = || [Damage::None, Damage::FlipAt(100)];
        name.socket_addrs = vec![relay::to(name.socket_addrs[0], plan)];
        thread::scope(|scope| {
            scope.spawn(|| assert!(port.accept(b"listener", None).is_err()));
            let result = connect(&settings, Mode::Encrypted, &name.to_string(), b"", None);
            port.close();
            assert!(result.unwrap_err().to_string().contains("failed authentication"));
        });
    }

    #[test]
    fn an_encrypted_message_may_be_longer_than_one_of_noise() {
        let (settings, message) = (settings(), Vec::from_iter((0..200_000).map(|it| it as u8)));
        let port = Port::open(&settings, Mode::Encrypted).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(port.accept(&message, None).unwrap(), message));
            let answer = connect(&settings, Mode::Encrypted, port.name(), &message, None);
            assert_eq!(answer.unwrap(), message);
        });
    }
}
