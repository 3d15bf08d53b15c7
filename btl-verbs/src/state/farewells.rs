//! The `Bye` by which a process tells a peer that their connection has ended, and its answer.

use std::mem;
use std::time::{Duration, Instant};

use convoy_plugin::Name;

use super::State;
use super::requesting::next_repeat;
use crate::connection_qp::{Hello, Kind};
use crate::endpoint::Phase;
use crate::send_queue::Contact;

/// How long a `Bye` is repeated. A peer that misses it finds out by its next send.
const FAREWELL_TIME_LIMIT: Duration = Duration::from_millis(500);

/// A `Bye` that the peer has not answered.
pub struct Farewell {
    pub to: Name,
    contact: Contact,
    id: u64,
    received: u64,
    began: Instant,
    repeat_at: Instant,
}

impl Farewell {
    /// `received` is the number of frames that the connection `id` has brought.
    pub fn new(to: Name, contact: Contact, id: u64, received: u64, now: Instant) -> Self {
        Self { to, contact, id, received, began: now, repeat_at: now }
    }
}

impl State {
    pub(super) fn handle_bye(
        &mut self,
        index: Option<usize>,
        contact: Contact,
        hello: &Hello,
        now: Instant,
    ) {
        self.send_hello(&contact, Kind::ByeReceived, hello.id, 0, 0);
        let Some(index) = index else { return };
        let endpoint = &self.endpoints[index];
        if endpoint.queues.first().is_some_and(|queue| queue.id == hello.id) {
            self.begin_draining(index, None, Some(hello.argument), now);
        } else if matches!(&endpoint.phase, Phase::Requesting(request) if request.id == hello.id) {
            self.drop_request(index);
            self.wait_to_request(index);
        }
    }

    /// Returns when a `Bye` is next due.
    pub(super) fn repeat_farewells(&mut self, now: Instant) -> Option<Instant> {
        let mut farewells = mem::take(&mut self.farewells);
        self.needs_poll |=
            farewells.extract_if(.., |it| now - it.began >= FAREWELL_TIME_LIMIT).count() > 0;
        for farewell in farewells.iter_mut().filter(|it| it.repeat_at <= now) {
            farewell.repeat_at = next_repeat(farewell.began, now);
            self.send_hello(&farewell.contact, Kind::Bye, farewell.id, farewell.received, 0);
        }
        self.farewells = farewells;
        self.farewells.iter().map(|farewell| farewell.repeat_at).min()
    }

    pub(super) fn end_farewell(&mut self, hello: &Hello) {
        let is_answered = |it: &mut Farewell| it.to == hello.sender() && it.id == hello.id;
        self.needs_poll |= self.farewells.extract_if(.., is_answered).count() > 0;
    }
}
