//! Connects an endpoint to its peer. This is the client's part in the handshake: it sends
//! [`Hello`], reads a [`Challenge`], sends a [`Response`] and reads a [`Decision`]. The last two
//! carry each side's [`StreamState`], so that a new connection can continue the streams of a lost
//! one.
//!
//! The peer's addresses are tried in order with a short delay between them, and the first to
//! complete the handshake wins, as in Happy Eyeballs (RFC 8305).
//!
//! A *probe* is a connector that runs while the endpoint still has a connection. It stops once the
//! peer has answered, so that the old connection is given up only for one that is known to work.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::address::PeerContact;
use crate::authentication::Greeting;
use crate::channel::Channel;
use crate::handshake::{
    Challenge, Decision, Hello, Message, MessageReader, Proof, Response, StreamState, fresh_nonce,
};
use crate::keys::Mode;
use crate::noise::Forged;
use crate::resources::{EventSource, SharedResources};
use crate::socket::Socket;

/// How long an address is tried alone before the next is tried as well. A connection within a
/// cluster takes far less, so this delay runs out only if the address does not answer.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(200);

/// The delay before the first retry of an address. It doubles with each further failure.
pub const FIRST_BACKOFF: Duration = Duration::from_millis(1);
/// The longest delay before a retry.
pub const MAX_BACKOFF: Duration = Duration::from_millis(250);

/// How long a [`Decision`] may take before the kernel is told to check the link. No other address
/// can be tried meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often an address may give a wrong answer to an encrypted handshake before it is given up.
/// The answer is not authentic, so the first may be the network's doing.
const MAX_WRONG_ANSWERS: u32 = 8;

/// How long an encrypted handshake waits for an answer before it starts again, in case the network
/// has cut bytes out of it.
const RESTART_DELAY: Duration = Duration::from_secs(5);
/// The most of those restarts. Each leaves a connection in the backlog of a peer that computes.
const MAX_RESTARTS: u32 = 2;

/// The state of an attempt. No step after `Connecting` fails for lack of time, because a peer
/// answers only while it is inside MPI.
enum AttemptState {
    /// The address has not been tried, and waits for its turn.
    Untried {
        until: Instant,
    },
    /// The address waits for a retry, after an error or a refusal.
    Waiting {
        until: Instant,
    },
    Connecting {
        channel: Channel,
        greeting: Greeting<Hello>,
        since: Instant,
    },
    AwaitingChallenge {
        channel: Channel,
        greeting: Greeting<Hello>,
        reader: MessageReader,
    },
    /// The peer has proved who it is.
    Answered {
        channel: Channel,
        proof: Proof,
    },
    AwaitingDecision {
        channel: Channel,
        reader: MessageReader,
        /// When to begin checking the link, unless that has begun.
        check_at: Option<Instant>,
    },
    GivenUp,
}

/// The attempt to connect to one of the peer's addresses.
struct Attempt {
    to: SocketAddr,
    state: AttemptState,
    error: Option<io::Error>,
    backoff: Duration,
    /// The time that failures have cost so far, which counts against `btl_tcp_connect_timeout`.
    time_spent: Duration,
    /// When the last message of the handshake was sent.
    sent_at: Instant,
    restarts: u32,
    wrong_answers: u32,
}

pub enum ConnectProgress {
    Waiting,
    /// The peer has answered a probe.
    Answered,
    Connected {
        to: SocketAddr,
        channel: Channel,
        stream_state: StreamState,
    },
    /// The peer has finished disconnecting, so it has received all that was sent.
    PeerDisconnected,
    /// Every address has been given up. The text lists each address and its error.
    Failed(String),
}

/// The parts of an endpoint that its connection attempts use.
pub struct EndpointView<'a> {
    pub contact: &'a PeerContact,
    pub lane: u8,
    /// The connector is a probe.
    pub is_connected: bool,
    pub event_source: EventSource,
    pub stream_state: &'a mut StreamState,
    /// Both ends have sent their last frame.
    pub is_closed_both_ways: bool,
    pub resources: &'a SharedResources,
}

pub struct Connector(Vec<Attempt>);

impl Connector {
    pub fn new(addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        let mut connector = Self(Vec::new());
        connector.add(addresses);
        connector
    }

    /// Adds the addresses that it does not have, as the last to try.
    pub fn add(&mut self, addresses: impl IntoIterator<Item = SocketAddr>) {
        let now = Instant::now();
        for to in addresses {
            if self.0.iter().all(|attempt| attempt.to != to) {
                let until = now + NEXT_ADDRESS_DELAY * self.0.len() as u32;
                self.0.push(Attempt {
                    to,
                    state: AttemptState::Untried { until },
                    error: None,
                    backoff: FIRST_BACKOFF,
                    time_spent: Duration::ZERO,
                    sent_at: now,
                    restarts: 0,
                    wrong_answers: 0,
                });
            }
        }
    }

    /// Returns whether this process has sent its [`Response`] on some connection and awaits the
    /// [`Decision`]. The peer may accept that connection at any moment.
    pub fn has_sent_response(&self) -> bool {
        self.0.iter().any(Attempt::has_sent_response)
    }

    /// Advances every attempt as far as it can go without blocking.
    pub fn advance(&mut self, endpoint: &mut EndpointView<'_>) -> ConnectProgress {
        let now = Instant::now();
        let mut better_addresses_failed = true;
        for index in 0..self.0.len() {
            // Only one response is outstanding at a time, so the peer never accepts two
            // connections.
            if self.has_sent_response() && !self.0[index].has_sent_response() {
                continue;
            }
            let attempt = &mut self.0[index];
            // An untried address need not wait for its turn once all better ones have failed.
            if let AttemptState::Untried { until } = &mut attempt.state
                && better_addresses_failed
            {
                *until = now;
            }
            match attempt.advance(endpoint, now) {
                Ok(ConnectProgress::Waiting) => {}
                Ok(progress) => return progress,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    attempt.restart_if_unanswered(endpoint, now)
                }
                Err(error) => attempt.record_failure(error, now, endpoint),
            }
            better_addresses_failed &= attempt.error.is_some();
        }
        if self.0.iter().any(|attempt| !matches!(attempt.state, AttemptState::GivenUp)) {
            return ConnectProgress::Waiting;
        }
        let errors =
            self.0.iter().filter_map(|it| Some(format!("\n  {}: {}", it.to, it.error.as_ref()?)));
        ConnectProgress::Failed(errors.collect())
    }
}

impl Attempt {
    fn has_sent_response(&self) -> bool {
        matches!(self.state, AttemptState::AwaitingDecision { .. })
    }

    fn advance(
        &mut self,
        endpoint: &mut EndpointView<'_>,
        now: Instant,
    ) -> io::Result<ConnectProgress> {
        loop {
            match &mut self.state {
                AttemptState::GivenUp => return Ok(ConnectProgress::Waiting),
                AttemptState::Untried { until } | AttemptState::Waiting { until }
                    if now < *until =>
                {
                    return Ok(ConnectProgress::Waiting);
                }
                AttemptState::Untried { .. } | AttemptState::Waiting { .. } => {
                    self.state = endpoint.connect(self.to, now)?
                }
                AttemptState::Connecting { channel, greeting, since } => {
                    let overdue = self.time_spent + (now - *since)
                        >= endpoint.resources.settings.connect_time_limit();
                    greeting.send(channel).map_err(|error| match error.kind() {
                        ErrorKind::WouldBlock if overdue => endpoint.timeout_error(),
                        _ => error,
                    })?;
                    if let AttemptState::Connecting { channel, greeting, .. } = self.take_state() {
                        let reader = MessageReader::default();
                        self.state = AttemptState::AwaitingChallenge { channel, greeting, reader };
                        self.sent_at = now;
                    }
                }
                AttemptState::AwaitingChallenge { channel, reader, .. } => {
                    let challenge: Challenge = reader.receive(channel)?;
                    if challenge == Challenge::UNKNOWN_CLIENT {
                        if endpoint.is_closed_both_ways {
                            return Ok(ConnectProgress::PeerDisconnected);
                        }
                        // The peer does not know this job yet, or has disconnected from it.
                        return Err(io::Error::other("it has not met this process's job"));
                    }
                    if let AttemptState::AwaitingChallenge { mut channel, greeting, .. } =
                        self.take_state()
                    {
                        let proof = greeting
                            .verify(&challenge, &mut channel)
                            .map_err(|error| endpoint.explain_wrong_proof(error))?;
                        self.state = AttemptState::Answered { channel, proof };
                    }
                }
                AttemptState::Answered { .. } if endpoint.is_connected => {
                    return Ok(ConnectProgress::Answered);
                }
                AttemptState::Answered { channel, proof } => {
                    endpoint.stream_state.responses_sent += 1;
                    Response { proof: *proof, stream_state: *endpoint.stream_state }
                        .send(channel)?;
                    if let AttemptState::Answered { channel, .. } = self.take_state() {
                        let (reader, check_at) = (MessageReader::default(), Some(now + PATIENCE));
                        self.state = AttemptState::AwaitingDecision { channel, reader, check_at };
                        self.sent_at = now;
                    }
                }
                AttemptState::AwaitingDecision { channel, reader, check_at } => {
                    if endpoint.contact.addresses().len() > 1
                        && check_at.take_if(|at| *at <= now).is_some()
                    {
                        channel.socket.fail_soon_if_silent(true)?;
                    }
                    let Decision { accepted, stream_state } = reader.receive(channel)?;
                    if check_at.is_none() {
                        channel.socket.fail_soon_if_silent(false)?;
                    }
                    if endpoint.stream_state.has_missed_new_generation_of(&stream_state) {
                        return Ok(ConnectProgress::PeerDisconnected);
                    }
                    // If the peer has refused, its own connection is on its way and will replace
                    // this connector.
                    let next = AttemptState::Waiting { until: now + MAX_BACKOFF };
                    return Ok(match mem::replace(&mut self.state, next) {
                        AttemptState::AwaitingDecision { channel, .. } if accepted != 0 => {
                            ConnectProgress::Connected { to: self.to, channel, stream_state }
                        }
                        _ => ConnectProgress::Waiting,
                    });
                }
            }
        }
    }

    /// Takes the current step's state, from which the caller makes the next.
    fn take_state(&mut self) -> AttemptState {
        mem::replace(&mut self.state, AttemptState::GivenUp)
    }

    /// The peer sees a restart as a reset, so it needs `btl_tcp_reconnect`.
    fn restart_if_unanswered(&mut self, endpoint: &EndpointView<'_>, now: Instant) {
        use AttemptState::{AwaitingChallenge, AwaitingDecision};
        if endpoint.is_encrypted()
            && endpoint.resources.settings.reconnect
            && matches!(self.state, AwaitingChallenge { .. } | AwaitingDecision { .. })
            && self.restarts < MAX_RESTARTS
            && now - self.sent_at >= RESTART_DELAY
        {
            self.restarts += 1;
            self.state = AttemptState::Waiting { until: now };
        }
    }

    /// Records a failed try. After a transient error, such as a reset, the address is retried until
    /// the time limit. After a permanent one, such as a closed port or an answer from the wrong
    /// process, it is given up.
    fn record_failure(&mut self, error: io::Error, now: Instant, endpoint: &EndpointView<'_>) {
        use ErrorKind::{ConnectionRefused, InvalidData, QuotaExceeded};
        if let AttemptState::Connecting { since, .. } = self.state {
            self.time_spent += now - since;
        }
        self.time_spent += self.backoff;
        self.wrong_answers += u32::from(error.kind() == InvalidData);
        let is_permanent = match error.kind() {
            InvalidData => !endpoint.is_encrypted() || self.wrong_answers >= MAX_WRONG_ANSWERS,
            kind => matches!(kind, ConnectionRefused | QuotaExceeded),
        };
        let time_limit = endpoint.resources.settings.connect_time_limit();
        self.state = if is_permanent || self.time_spent >= time_limit {
            AttemptState::GivenUp
        } else {
            AttemptState::Waiting { until: now + self.backoff }
        };
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        // The time limit may have cut the last try short, so an earlier error tells the user more.
        if self.error.is_none() || error.kind() != ErrorKind::TimedOut {
            self.error = Some(error);
        }
    }
}

impl EndpointView<'_> {
    fn connect(&self, to: SocketAddr, now: Instant) -> io::Result<AttemptState> {
        let mut socket = Socket::connect(to, &self.resources.settings)?;
        socket.register(&self.resources.epoll_registry, self.event_source.into())?;
        let PeerContact { own_name, peer_name, .. } = *self.contact;
        let (lane, nonce) = (self.lane, fresh_nonce()?);
        let hello = Hello { from: own_name.into(), to: peer_name.into(), lane, nonce };
        let greeting = Greeting::new(hello, &self.contact.key)?;
        Ok(AttemptState::Connecting { channel: socket.into(), greeting, since: now })
    }

    fn is_encrypted(&self) -> bool {
        self.contact.key.mode() == Mode::Encrypted
    }

    fn timeout_error(&self) -> io::Error {
        let seconds = self.resources.settings.connect_timeout;
        let why = format!("no answer in {seconds} s (btl_tcp_connect_timeout)");
        io::Error::new(ErrorKind::TimedOut, why)
    }

    fn explain_wrong_proof(&self, error: io::Error) -> io::Error {
        if !Forged::is_cause_of(&error) {
            return error;
        }
        let why = "answered by a process that is not that rank, or lacks the job's secret";
        let other = if self.is_encrypted() { ", or the network alters the handshake" } else { "" };
        io::Error::new(ErrorKind::InvalidData, format!("{why}{other}"))
    }
}
