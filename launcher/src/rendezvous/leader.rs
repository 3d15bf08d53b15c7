//! The leader's side of a rendezvous: it admits the followers, and relays to their agents.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use convoy_bootstrap::system;
use convoy_bootstrap::wire::{self, MAX_REQUEST};
use mio::{Events, Interest, Poll, Waker};
use slab::Slab;

use super::connection::{Connection, Role};
use super::messages::{Hello, Message, Service, Verdict};
use super::roster::{Roster, Seat};
use super::{Failure, Members, Terms, Wait, fail_on_signal, tell};
use crate::node::events::{self, EventSource, register_descriptor, register_nonblocking};
use crate::node::limits;
use crate::protocol::{self, RelayRequest};
use crate::signals::{self, Signals};
use crate::{Result, query};

/// The most connections that have yet to be admitted. The oldest makes room for a new one, so
/// strangers cannot keep a follower out. One that is dropped tries again.
const MAX_UNADMITTED: usize = 512;
/// The most warnings about refused hosts, which a stranger could cause at will.
const MAX_WARNINGS: usize = 16;
/// How long the followers have to hear of the job's end.
const END_GRACE: Duration = Duration::from_secs(3);
/// How long a launcher of this job may take to send its [`RelayRequest`].
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

enum State {
    AwaitingVersion,
    AwaitingHello,
    Seated(Seat),
    /// The follower closes the connection once it has read the reason.
    Refused,
}

struct Caller {
    connection: Connection,
    address: IpAddr,
    state: State,
}

pub struct Leader {
    terms: Terms,
    poll: Poll,
    listener: TcpListener,
    relay_name: String,
    relay_listener: UnixListener,
    callers: Slab<Caller>,
    /// The keys of the callers that have no seat, the oldest first.
    unadmitted: VecDeque<usize>,
    roster: Roster,
    warnings: HashSet<String>,
}

impl Leader {
    pub(super) fn new(terms: Terms, listener: TcpListener) -> io::Result<Self> {
        let relay_name = format!("convoy-relay-{:x}", u64::from_ne_bytes(system::random()?));
        let relay_listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&relay_name)?)?;
        let poll = Poll::new()?;
        register_nonblocking(
            poll.registry(),
            &listener,
            EventSource::Listener,
            Interest::READABLE,
        )?;
        register_nonblocking(
            poll.registry(),
            &relay_listener,
            EventSource::Listener,
            Interest::READABLE,
        )?;
        Ok(Self {
            roster: Roster::new(terms.hello.clone(), terms.host_count),
            terms,
            poll,
            listener,
            relay_name,
            relay_listener,
            callers: Slab::new(),
            unadmitted: VecDeque::new(),
            warnings: HashSet::new(),
        })
    }

    /// Waits for the followers, runs the job with `lead`, and tells them how it has ended.
    pub(super) fn run(
        mut self,
        wait: Wait,
        signals: Signals,
        lead: impl FnOnce(Members) -> Result<u8>,
    ) -> Result<u8, Failure> {
        let outcome =
            self.gather(wait, signals).and_then(|members| self.relay_during(|| lead(members)));
        let end = match &outcome {
            Ok(status) => Message::End { status: *status, cause: None },
            Err(it) => Message::End { status: it.status, cause: Some(it.message.clone()) },
        };
        self.tell_followers(&end);
        // Closing a connection that has unread input could lose the last message.
        let deadline = Instant::now() + END_GRACE;
        while self.callers.len() > self.unadmitted.len() && Instant::now() < deadline {
            self.serve(Some(deadline))?;
        }
        outcome
    }

    fn gather(&mut self, mut wait: Wait, mut signals: Signals) -> Result<Members, Failure> {
        limits::raise_descriptor_limit();
        register_descriptor(
            self.poll.registry(),
            &signals,
            EventSource::Signals,
            Interest::READABLE,
        )?;
        while !self.roster.is_full() {
            fail_on_signal(&mut signals)?;
            if let Some(reminder) = wait.check(|| self.roster.describe_missing())? {
                tell(&reminder);
                self.tell_followers(&Message::Reminder(reminder));
            }
            self.serve(Some(wait.deadline()))?;
        }
        self.tell_followers(&Message::Begin);
        Ok(Members { hosts: self.roster.close(), relay: self.relay_name.clone() })
    }

    /// Runs the job on this thread, and the relay on another, which inherits the blocked signals.
    fn relay_during(&mut self, job: impl FnOnce() -> Result<u8>) -> Result<u8, Failure> {
        let waker = Waker::new(self.poll.registry(), EventSource::MainLoop.into())?;
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let relay = move || {
                while ended.try_recv() == Err(mpsc::TryRecvError::Empty) {
                    self.serve(None)?;
                }
                io::Result::Ok(())
            };
            let relay = std::thread::Builder::new().spawn_scoped(scope, relay)?;
            let status = job();
            drop(running);
            waker.wake()?;
            relay.join().expect("the relay does not panic")?;
            Ok(status?)
        })
    }

    fn tell_followers(&mut self, message: &Message) {
        for (_, caller) in &mut self.callers {
            if matches!(caller.state, State::Seated(_)) {
                caller.connection.send(message);
            }
        }
    }

    /// Sleeps until something happens or `deadline` comes, and handles it.
    fn serve(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        events::wait(&mut self.poll, &mut events, deadline)?;
        for event in &events {
            match event.token().into() {
                EventSource::Listener => {
                    self.accept_launchers();
                    self.accept_callers()?;
                }
                EventSource::Client(key) => self.serve_caller(key),
                _ => {}
            }
        }
        Ok(())
    }

    /// Accepts a limited number, so that a flood of connections leaves time for the job.
    fn accept_callers(&mut self) -> io::Result<()> {
        for _ in 0..MAX_UNADMITTED / 8 {
            let (socket, address) = match self.listener.accept() {
                Ok(accepted) => accepted,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(cause) if limits::is_resource_exhaustion(&cause) => {
                    match self.unadmitted.front() {
                        Some(&oldest) => self.drop_caller(oldest),
                        None if self.roster.is_full() => return Ok(()),
                        None => return Err(cause),
                    }
                    continue;
                }
                // The caller has hung up already.
                Err(_) => continue,
            };
            if self.unadmitted.len() == MAX_UNADMITTED {
                self.drop_caller(self.unadmitted[0]);
            }
            let (entry, registry) = (self.callers.vacant_entry(), self.poll.registry());
            let source = EventSource::Client(entry.key());
            if let Ok(connection) =
                Connection::new(socket, Role::Leader, &self.terms, registry, source)
            {
                self.unadmitted.push_back(entry.key());
                let address = address.ip().to_canonical();
                entry.insert(Caller { connection, address, state: State::AwaitingVersion });
            }
        }
        events::rearm(self.poll.registry(), &self.listener, EventSource::Listener)
    }

    /// Connects each launcher that asks to a new agent. It closes the socket of one that it cannot.
    fn accept_launchers(&mut self) {
        while let Ok((socket, _)) = self.relay_listener.accept() {
            if let Some(RelayRequest { host, has_keeper }) = read_request(&socket)
                && let Some(key) = self.roster.connection_to(&host)
            {
                let connection = &mut self.callers[key].connection;
                connection.open_stream(self.poll.registry(), socket, Service::Agent { has_keeper });
            }
        }
    }

    fn serve_caller(&mut self, key: usize) {
        if self.callers.contains(key)
            && let Err(cause) = self.converse(key)
        {
            if cause.kind() == io::ErrorKind::PermissionDenied {
                self.warn_of_refusal(key, "its token is not this one's");
            }
            self.drop_caller(key);
        }
    }

    /// Handles all that a caller has sent. An error ends the connection.
    fn converse(&mut self, key: usize) -> io::Result<()> {
        loop {
            let Caller { connection, state, .. } = &mut self.callers[key];
            match state {
                State::AwaitingVersion => match connection.receive::<String>()? {
                    None => return Ok(()),
                    Some(theirs) if theirs == protocol::version() => *state = State::AwaitingHello,
                    Some(theirs) => self.answer(key, Err(format!(
                        "it has Convoy {theirs}, and the leader has {}; install one version everywhere",
                        protocol::version()
                    ))),
                },
                State::AwaitingHello => {
                    let Some(hello) = connection.receive::<Hello>()? else { return Ok(()) };
                    let seat = self.roster.admit(hello, key);
                    self.answer(key, seat);
                }
                State::Seated(_) => match connection.advance()? {
                    None => return Ok(()),
                    Some(Message::Open(id, Service::Query(topic))) => {
                        let socket = query::connect_to_own_job(topic);
                        connection.answer_open(self.poll.registry(), id, socket);
                    }
                    Some(Message::Signal(signal)) if signals::is_forwarded_to_ranks(signal) => {
                        signals::send(std::process::id() as i32, signal);
                    }
                    Some(_) => return Err(io::ErrorKind::InvalidData.into()),
                },
                State::Refused => return connection.skip_input(),
            }
        }
    }

    fn answer(&mut self, key: usize, seat: Result<Seat>) {
        let verdict: Verdict = seat.clone().map(|_| self.terms.hello.host.clone());
        self.callers[key].connection.send(&verdict);
        self.callers[key].state = match seat {
            Ok(seat) => {
                self.unadmitted.retain(|&other| other != key);
                if self.roster.is_closed() {
                    self.callers[key].connection.send(&Message::Begin);
                }
                State::Seated(seat)
            }
            Err(reason) => {
                self.warn_of_refusal(key, &reason);
                State::Refused
            }
        };
    }

    fn warn_of_refusal(&mut self, key: usize, reason: &str) {
        let warning =
            format!("warning: refused the mpiexec at {}: {reason}", self.callers[key].address);
        if self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.clone()) {
            tell(&warning);
        }
    }

    fn drop_caller(&mut self, key: usize) {
        match self.callers.remove(key).state {
            State::Seated(seat) => self.roster.leave(&seat),
            _ => self.unadmitted.retain(|&other| other != key),
        }
    }
}

fn read_request(mut socket: &UnixStream) -> Option<RelayRequest> {
    system::is_trusted(socket).ok()?.then_some(())?;
    socket.set_read_timeout(Some(REQUEST_TIMEOUT)).ok()?;
    wire::read_exactly_one(&mut socket, MAX_REQUEST).ok()
}
