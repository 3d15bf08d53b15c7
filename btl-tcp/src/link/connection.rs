//! A link's life: calling, admitting, resuming after a loss, and ending.

use std::io::{self, ErrorKind};
use std::mem;

use convoy_core::{Error, error};
use rustix::io::Errno;

use super::{Link, State, Wire};
use crate::dial::{Call, Dial, Progress};
use crate::handshake::{Message, Standing, Verdict};
use crate::site::Site;
use crate::socket::Socket;

impl Link {
    fn standing(&self) -> Standing {
        Standing {
            received: self.inbox.received.into(),
            responses: self.responses.into(),
            incarnation: self.incarnation.into(),
            known: self.known.into(),
        }
    }

    fn is_leaving(&self) -> bool {
        self.goodbye.is_some() && self.inbox.said_goodbye
    }

    /// A connection that is replaced is never read again, so `standing` stays true.
    fn enter(&mut self, state: State) {
        if let State::Up(wire) = mem::replace(&mut self.state, state)
            && !matches!(self.state, State::Closed)
        {
            wire.socket.abort();
        }
    }

    #[cold]
    pub(super) fn dial(&mut self, site: &mut Site) {
        self.enter(State::Dialing(Dial::new(&self.contact)));
        self.advance_dial(site);
    }

    pub fn advance_dial(&mut self, site: &mut Site) {
        let (mut standing, is_leaving) = (self.standing(), self.is_leaving());
        let State::Dialing(dial) = &mut self.state else { return };
        let (contact, source) = (&self.contact, self.source);
        let mut call = Call { contact, source, standing: &mut standing, is_leaving, site };
        let progress = dial.advance(&mut call);
        self.responses = standing.responses.get();
        match progress {
            Progress::Waiting => {}
            Progress::Admitted { route, socket, standing } => {
                // The next dial starts with the address that worked.
                self.contact.routes[..=route].rotate_right(1);
                self.resume(socket, standing, site);
            }
            // A peer that is shutting down stops listening only when it has all that was sent.
            Progress::Parted | Progress::Failed(_) if is_leaving => self.finish(site),
            Progress::Parted => self.fail(self.unreachable("\n  it has given the link up"), site),
            Progress::Failed(routes) => self.fail(self.unreachable(&routes), site),
        }
    }

    fn unreachable(&self, routes: &str) -> Error {
        let peer = &self.contact.description;
        match &self.loss {
            Some(loss) => error!(
                ProcAborted,
                "lost the TCP connection to {peer} ({loss}) and cannot make another, so that \
                 process has probably ended or been cut off. Tried:{routes}"
            ),
            None => error!(
                Other,
                "cannot connect to {peer} over TCP. Check that it is still running, and any \
                 firewall; btl_tcp_if_include chooses the network. Tried:{routes}"
            ),
        }
    }

    /// Answers a call from the peer, which has proved who it is.
    pub fn admit(&mut self, mut socket: Socket, theirs: Standing, site: &mut Site) {
        // The verdict tells a caller that is still parting that this end has finished.
        let is_late = theirs.is_behind(&self.standing());
        if !is_late && self.is_leaving() && self.standing().is_behind(&theirs) {
            self.finish(site);
        }
        // When two calls cross, both ends let the lower name's stand.
        let outranked = match &self.state {
            State::Dialing(dial) => dial.has_responded() && self.contact.me < self.contact.name,
            State::Failed => return,
            State::Unused | State::Up(_) | State::Closed => false,
        };
        let admitted = !is_late && !outranked && theirs.responses.get() > self.void_responses;
        let verdict = Verdict { admitted: admitted.into(), standing: self.standing() };
        // If this fails the peer sees the connection end, and calls again.
        let answered = socket.reregister(&site.registry, self.source.into()).is_ok()
            && verdict.send(&socket).is_ok();
        if admitted && answered {
            self.resume(socket, theirs, site);
        }
    }

    fn resume(&mut self, socket: Socket, theirs: Standing, site: &mut Site) {
        let received = theirs.received.get();
        if !self.outbox.rewind(received) {
            let peer = &self.contact.description;
            let error = error!(
                Other,
                "lost the TCP connection to {peer}, and no longer holds the data from byte \
                 {received} on; set btl_tcp_reconnect to true on every rank"
            );
            return self.fail(error, site);
        }
        self.void_responses = theirs.responses.get();
        let was_up = mem::replace(&mut self.known, theirs.incarnation.get()) != 0;
        self.inbox.acknowledged = received;
        self.release(received, site);
        match was_up {
            true => site.counters.reconnections.add(1),
            false => site.counters.connections.add(1),
        }
        // The handshake may have used up the events for the first frames, and for a hang-up.
        let wire = Wire { socket, readable: true, writable: true, drain: true, half_closed: false };
        self.enter(State::Up(wire));
        self.transmit(site);
    }

    /// Deals with the end of the connection, or an error on it.
    #[cold]
    pub(super) fn lose(&mut self, cause: io::Error, site: &mut Site) {
        let peer = &self.contact.description;
        let delivered = self.goodbye.is_some_and(|end| self.inbox.acknowledged >= end);
        let error = match (cause.kind(), Errno::from_io_error(&cause)) {
            _ if !self.is_open() => return,
            (ErrorKind::InvalidData, _) => {
                error!(Intern, "the TCP stream from {peer} is corrupt: {cause}")
            }
            (_, Some(Errno::FAULT)) => error!(
                Buffer,
                "a message to or from {peer} runs outside this process's memory; check its \
                 buffer, count and datatype"
            ),
            _ if delivered && self.inbox.said_goodbye => return self.finish(site),
            _ if site.settings.reconnect => {
                self.loss = Some(cause);
                return self.dial(site);
            }
            _ => error!(
                ProcAborted,
                "lost the TCP connection to {peer} ({cause}), and btl_tcp_reconnect is off"
            ),
        };
        self.fail(error, site);
    }

    fn finish(&mut self, site: &mut Site) {
        self.release(self.outbox.written(), site);
        self.enter(State::Closed);
        if self.may_meet_again() {
            self.renew(self.contact.clone(), self.inbox.from);
        }
        site.news.worth_retrying = true;
    }

    fn fail(&mut self, error: Error, site: &mut Site) {
        self.enter(State::Failed);
        site.news.failures.push(error);
    }
}
