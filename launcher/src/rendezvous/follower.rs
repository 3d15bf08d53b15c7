//! A follower's side of a rendezvous: it joins the leader, starts agents for it, and ends with the
//! job's status.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::address::Place;
use super::connection::{Connection, Role};
use super::messages::{Message, Service, Verdict};
use super::{Failure, Terms, fail_on_signal, tell};
use crate::node::events::{self, EventSource, register_descriptor};
use crate::query::{QueryServer, Topic};
use crate::signals::{self, Signals};
use crate::{Result, agent, protocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the leader may take to answer before the follower tries again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the agents have to kill their ranks, once their links have closed.
const EXIT_GRACE: Duration = Duration::from_secs(3);

pub struct Follower {
    poll: Poll,
    connection: Connection,
    leader_name: String,
    is_savable: bool,
}

impl Follower {
    /// Makes one attempt to join, and waits until the job begins. The inner error is an obstacle that may pass.
    pub(super) fn join(
        terms: &Terms,
        place: &Place,
        signals: &mut Signals,
    ) -> Result<Result<Self>, Failure> {
        let socket = match connect(place) {
            Ok(socket) => socket,
            Err(cause) => return Ok(Err(format!("cannot connect ({cause})"))),
        };
        let (mut poll, source) = (Poll::new()?, EventSource::MainLoop);
        register_descriptor(poll.registry(), &signals, source, Interest::READABLE)?;
        let mut connection =
            Connection::new(socket, Role::Follower, terms, poll.registry(), source)?;
        connection.send(&protocol::version());
        connection.send(&terms.hello);

        let refusal =
            |reason| format!("the leader at {} refuses this host: {reason}", terms.address);
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let obstacle = loop {
            match connection.receive::<Verdict>() {
                Ok(Some(verdict)) => {
                    let leader_name = verdict.map_err(refusal)?;
                    let is_savable = terms.is_savable;
                    return Self { poll, connection, leader_name, is_savable }.await_job(signals);
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(refusal(
                        "its token is not the leader's; give every host the same".into(),
                    )
                    .into());
                }
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    break "what listens there is not an mpiexec".to_owned();
                }
                Err(cause) => break cause.to_string(),
                Ok(None) if deadline <= Instant::now() => {
                    break "what listens there is silent".into();
                }
                Ok(None) => events::wait(&mut poll, &mut Events::with_capacity(2), Some(deadline))?,
            }
            fail_on_signal(signals)?;
        };
        let hint =
            if place.is_this_host() { "; this host would lead if the port were free" } else { "" };
        Ok(Err(obstacle + hint))
    }

    /// Waits until the job begins. The inner error is the loss of the leader, which may come back.
    fn await_job(mut self, signals: &mut Signals) -> Result<Result<Self>, Failure> {
        loop {
            fail_on_signal(signals)?;
            match self.connection.advance() {
                Ok(None) => events::wait(&mut self.poll, &mut Events::with_capacity(2), None)?,
                Ok(Some(Message::Begin)) => return Ok(Ok(self)),
                Ok(Some(Message::Reminder(text))) => {
                    tell(&format!("{} is {text}", self.leader_name))
                }
                Ok(Some(message)) => return Err(explain_end(&self.leader_name, message)),
                Err(cause) => return Ok(Err(cause.to_string())),
            }
        }
    }

    /// Serves the leader, and returns the job's exit status once the agents have ended.
    pub(super) fn run(mut self, mut signals: Signals) -> Result<u8, Failure> {
        // The ranks of an agent that is killed are then reaped here. Emulators may refuse the call.
        let _ = set_child_subreaper(Some(getpid()));
        let mut agents = Vec::new();
        let outcome = self.serve(&mut signals, &mut agents);
        drop(self.connection);
        let deadline = Instant::now() + EXIT_GRACE;
        while !agents.is_empty() && Instant::now() < deadline {
            events::wait(&mut self.poll, &mut Events::with_capacity(2), Some(deadline))?;
            while signals.take().is_some() {}
            reap(&mut agents);
        }
        outcome
    }

    fn serve(&mut self, signals: &mut Signals, agents: &mut Vec<i32>) -> Result<u8, Failure> {
        let (leader, connection) = (&self.leader_name, &mut self.connection);
        let queries = QueryServer::open(self.poll.registry(), self.is_savable)?;
        let mut events = Events::with_capacity(8);
        loop {
            // An agent reports a signal to the leader, which acts on it for the whole job.
            while let Some(caught) = signals.take() {
                if caught.is_for_agent() {
                    agents.iter().for_each(|&pid| _ = signals::send(pid, caught.signal));
                    if agents.is_empty() {
                        connection.send(&Message::Signal(caught.signal));
                    }
                }
            }
            reap(agents);
            let registry = self.poll.registry();
            for topic in Topic::ALL {
                for client in queries.accept(topic) {
                    connection.open_stream(registry, client, Service::Query(topic));
                }
            }
            match connection
                .advance()
                .map_err(|cause| format!("lost the job's leader, {leader}: {cause}"))?
            {
                None => events::wait(&mut self.poll, &mut events, None)?,
                Some(Message::Open(id, Service::Agent { has_keeper })) => {
                    let (pid, socket) = agent::start_behind_socket(has_keeper)?;
                    agents.push(pid);
                    connection.answer_open(registry, id, Ok(socket));
                }
                Some(Message::End { status: 0, .. }) => return Ok(0),
                Some(message) => return Err(explain_end(leader, message)),
            }
        }
    }
}

fn explain_end(leader: &str, last_message: Message) -> Failure {
    let Message::End { status, cause } = last_message else {
        return format!("{leader} sent a message out of turn").into();
    };
    let message = match cause {
        Some(cause) => format!("the job's leader, {leader}, says: {cause}"),
        None => format!("the job ended with status {status}; its output is on {leader}"),
    };
    Failure { status, message }
}

fn connect(place: &Place) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in &place.addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT));
    }
    outcome
}

fn reap(agents: &mut Vec<i32>) {
    while let Ok(Some((ended, _))) = wait(WaitOptions::NOHANG) {
        agents.retain(|&pid| pid != ended.as_raw_nonzero().get());
    }
}
