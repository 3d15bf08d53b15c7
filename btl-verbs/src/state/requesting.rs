//! Asks peers for queue pairs. The connection manager runs all of this but the first step.
//!
//! A request tries each pair of ports in turn, since only an answer shows that a pair is joined.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::State;
use crate::address::PortPair;
use crate::connection_qp::{Hello, Kind};
use crate::endpoint::{FRAME_QUEUE, Phase, Request};
use crate::send_queue::Contact;

/// The most requests for connections that are under way. More would only overrun the peers' queues.
const MAX_REQUESTS: usize = 64;
/// The shortest and the longest time between two hellos. In between it is a quarter of the time so
/// far, so that a rank which thousands call at once can catch up.
const REPEAT_INTERVALS: (Duration, Duration) =
    (Duration::from_millis(4), Duration::from_millis(500));
/// The least time for which one of several pairs of ports is tried.
const TIME_PER_PAIR: Duration = Duration::from_millis(200);
/// A request fails after this long with no answer. The peer's manager answers even while its
/// program computes.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// The same limit if every pair has failed lately. It is also the pause between two requests for
/// a further rail.
const SHORT_SILENCE_LIMIT: Duration = Duration::from_secs(1);
/// After this long, a request that the peer is too busy for gives way to one that waits.
const TURN: Duration = Duration::from_millis(100);

/// Returns when to repeat a hello that was first sent at `began`.
pub fn next_repeat(began: Instant, now: Instant) -> Instant {
    now + ((now - began) / 4).clamp(REPEAT_INTERVALS.0, REPEAT_INTERVALS.1)
}

impl State {
    pub(super) fn wait_to_request(&mut self, index: usize) {
        self.endpoints[index].phase = Phase::Waiting;
        self.waiting.push_back(index);
        self.has_work_for_manager = true;
    }

    /// Begins, repeats and gives up what is due. Returns when the next thing will be.
    pub fn run_timers(&mut self, now: Instant) -> Option<Instant> {
        let mut timed = mem::take(&mut self.timed);
        let mut next = self.repeat_farewells(now);
        let mut note = |due: Option<Instant>| next = next.into_iter().chain(due).min();
        timed.retain(|&index| {
            let due = self.run_timers_of(index, now);
            note(due);
            due.is_some()
        });
        self.timed.extend(timed);
        while let Some(index) = self.admit_next() {
            self.begin_request(index, now);
            note(Some(now + REPEAT_INTERVALS.0));
        }
        next
    }

    fn run_timers_of(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let endpoint = &self.endpoints[index];
        match endpoint.phase {
            Phase::Unconnected if endpoint.is_probing && !self.is_closing => {
                let avoided = |contact: Contact| {
                    self.suspects.avoided_until(contact.rail, &contact.port, now)
                };
                let pairs = self.pairs_for(index, now).into_iter();
                let due = pairs.map(|pair| avoided(self.contact(index, pair))).min()?;
                if due.is_none() {
                    self.wait_to_request(index);
                }
                due
            }
            Phase::Requesting(_) => self.repeat_request(index, now).or(Some(now)),
            Phase::Accepted { .. } => self.repeat_accept(index, now),
            Phase::Open { .. } => self.repeat_rail_request(index, now),
            Phase::Unconnected | Phase::Waiting | Phase::Draining(_) => None,
        }
    }

    /// Returns the next endpoint that may ask for a connection. Half of the cache is left for
    /// connections, which can be closed to make room.
    fn admit_next(&mut self) -> Option<usize> {
        loop {
            let &index = self.waiting.front()?;
            if !matches!(self.endpoints[index].phase, Phase::Waiting) {
                self.waiting.pop_front();
                continue;
            }
            let is_requesting =
                |&&it: &&usize| matches!(self.endpoints[it].phase, Phase::Requesting(_));
            let requests = self.timed.iter().filter(is_requesting).count();
            let may_begin =
                requests < MAX_REQUESTS.min(self.cache.limit / 2) && self.ask_for_room();
            return may_begin.then(|| self.waiting.pop_front())?;
        }
    }

    /// Returns the pairs of ports to try, with those that have failed lately at the end.
    fn pairs_for(&self, index: usize, now: Instant) -> VecDeque<PortPair> {
        let theirs = self.endpoints[index].address.as_deref();
        let pairs = theirs.and_then(|theirs| self.address.port_pairs_with(theirs).ok());
        let mut pairs = pairs.unwrap_or_default();
        pairs.retain(|&(rail, _)| !self.rails[rail].is_dead);
        pairs.sort_by_key(|&pair| self.is_in_doubt(index, pair, now));
        pairs.into()
    }

    fn is_in_doubt(&self, index: usize, pair: PortPair, now: Instant) -> bool {
        self.suspects.is_in_doubt(pair.0, &self.contact(index, pair).port, now)
    }

    fn contact(&self, index: usize, (rail, remote_rail): PortPair) -> Contact {
        let address = self.endpoints[index].address.as_ref().expect("a requester has read it");
        Contact { rail, remote_rail, port: address.ports[remote_rail], password: address.password }
    }

    /// The ids that two processes give differ in their lowest bit.
    pub(super) fn latest_request_id(&self, index: usize) -> u64 {
        self.requests_made << 1 | u64::from(self.address.name() < self.endpoints[index].name)
    }

    fn new_request(
        &mut self,
        index: usize,
        pairs: VecDeque<PortPair>,
        now: Instant,
    ) -> io::Result<Box<Request>> {
        let (rail, _) = *pairs.front().ok_or_else(|| io::Error::other("its adapter has failed"))?;
        let queue_pair = self.new_queue_pair(rail)?;
        self.requests_made += 1;
        self.timed.insert(index);
        let id = self.latest_request_id(index);
        Ok(Box::new(Request {
            id,
            queue_pair,
            pairs,
            began: now,
            pair_began: now,
            heard: now,
            repeat_at: now,
        }))
    }

    fn begin_request(&mut self, index: usize, now: Instant) {
        self.request_on(index, self.pairs_for(index, now), now);
        self.repeat_request(index, now);
    }

    fn request_on(&mut self, index: usize, pairs: VecDeque<PortPair>, now: Instant) {
        let rail = pairs.front().map_or(0, |&(rail, _)| rail);
        match self.rails[rail]
            .prepare_to_receive()
            .and_then(|()| self.new_request(index, pairs, now))
        {
            Ok(request) => self.endpoints[index].phase = Phase::Requesting(request),
            Err(_) if self.has_connection_to_close() && !self.ask_for_room() => {
                self.wait_to_request(index)
            }
            Err(error) => {
                let remedy = crate::system::MEMLOCK_REMEDY;
                let cause =
                    format!("cannot make a queue pair: {error}; if memory is short, {remedy}");
                self.fail_request(index, rail, &cause, now);
            }
        }
    }

    /// Takes an endpoint's request for a connection, if it has one, and leaves it unconnected.
    pub(super) fn take_request(&mut self, index: usize) -> Option<Box<Request>> {
        match mem::replace(&mut self.endpoints[index].phase, Phase::Unconnected) {
            Phase::Requesting(request) => Some(request),
            other => {
                self.endpoints[index].phase = other;
                None
            }
        }
    }

    pub(super) fn drop_request(&mut self, index: usize) {
        if let Some(request) = self.take_request(index) {
            self.destroy_queue_pair(request.queue_pair);
        }
    }

    /// Returns when the request is next due, or `None` if it has ended.
    fn repeat_request(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let Phase::Requesting(request) = &self.endpoints[index].phase else { return None };
        let Request { id, began, pair_began, heard, repeat_at, ref pairs, .. } = **request;
        if now < repeat_at {
            return Some(repeat_at);
        }
        let contact = self.contact(index, pairs[0]);
        let is_hopeless = pairs.iter().all(|&pair| self.is_in_doubt(index, pair, began));
        let limit = if is_hopeless { SHORT_SILENCE_LIMIT } else { SILENCE_LIMIT };
        let limit = limit.max(TIME_PER_PAIR * 2 * pairs.len() as u32);
        if now - heard >= limit.min(Duration::from_secs(self.settings.connect_timeout)) {
            self.give_up_request(index, now);
            return None;
        }
        // Later turns are longer, in case the peer is only slow.
        let is_turn_over = now - pair_began.max(heard)
            >= TIME_PER_PAIR.max((now - heard) / (1 + pairs.len() as u32));
        if pairs.len() > 1 && is_turn_over {
            let mut pairs = pairs.clone();
            pairs.rotate_left(1);
            self.suspects.note_silence(contact.rail, &contact.port, now);
            self.drop_request(index);
            self.request_on(index, pairs, now);
            if let Phase::Requesting(request) = &mut self.endpoints[index].phase {
                (request.began, request.heard) = (began, heard);
            }
            return self.repeat_request(index, now);
        }
        self.send_hello(&contact, Kind::Request, id, 0, request.queue_pair.number);
        let Phase::Requesting(request) = &mut self.endpoints[index].phase else { return None };
        request.repeat_at = next_repeat(pair_began, now);
        Some(request.repeat_at)
    }

    fn give_up_request(&mut self, index: usize, now: Instant) {
        let Some(request) = self.take_request(index) else { return };
        for &pair in &request.pairs {
            self.suspects.note_silence(pair.0, &self.contact(index, pair).port, now);
        }
        let since = *self.endpoints[index].unreachable_since.get_or_insert(request.heard);
        let mut ports = Vec::from_iter(request.pairs.iter().map(|it| self.rails[it.0].port.name()));
        ports.sort();
        ports.dedup();
        let cause = format!(
            "no answer in {} s on {}. Check that the peer is alive and that `ibv_rc_pingpong` works \
             between the hosts; see btl_verbs_if_include, btl_verbs_gid_index and btl_verbs_pkey",
            (now - since).as_secs(),
            ports.join(" or ")
        );
        self.destroy_queue_pair(request.queue_pair);
        self.report_unreachable(index, cause, now);
    }

    fn fail_request(&mut self, index: usize, rail: usize, cause: &str, now: Instant) {
        self.endpoints[index].unreachable_since.get_or_insert(now);
        for pair in self.pairs_for(index, now) {
            self.suspects.note_silence(pair.0, &self.contact(index, pair).port, now);
        }
        self.report_unreachable(
            index,
            format!("on {}, {cause}", self.rails[rail].port.name()),
            now,
        );
    }

    fn report_unreachable(&mut self, index: usize, cause: String, now: Instant) {
        self.endpoints[index].phase = Phase::Unconnected;
        self.timed.insert(index);
        if self.endpoints[index].is_wanted {
            self.begin_draining(index, Some(format!("cannot be made: {cause}")), None, now);
        }
    }

    pub(super) fn handle_busy(&mut self, index: usize, hello: &Hello, now: Instant) {
        let endpoint = &mut self.endpoints[index];
        if let Some(request) = endpoint.rail_request.take_if(|it| it.id == hello.id) {
            return self.destroy_queue_pair(request.queue_pair);
        }
        let Phase::Requesting(request) = &mut endpoint.phase else { return };
        if request.id == hello.id {
            (request.heard, endpoint.unreachable_since) = (now, None);
            if now - request.began >= TURN && !self.waiting.is_empty() {
                self.drop_request(index);
                self.wait_to_request(index);
            }
        }
    }

    pub(super) fn handle_accept(
        &mut self,
        index: usize,
        contact: Contact,
        hello: &Hello,
        now: Instant,
    ) {
        let endpoint = &mut self.endpoints[index];
        if let Some(request) = endpoint.rail_request.take_if(|it| it.id == hello.id) {
            // The rail is asked for again by a later transfer if this fails.
            let _ = self.add_queue(index, request.queue_pair, contact, hello, false);
            self.endpoints[index].next_rail_request = None;
        } else if matches!(&endpoint.phase, Phase::Requesting(request) if request.id == hello.id) {
            endpoint.last_request_id = endpoint.last_request_id.max(hello.argument);
            let request = self.take_request(index).expect("it is there");
            if let Err(error) = self.add_queue(index, request.queue_pair, contact, hello, false) {
                let cause = format!("its queue pair cannot be connected: {error}");
                return self.fail_request(index, contact.rail, &cause, now);
            }
            self.open(index);
            self.send_hello(&contact, Kind::Ready, hello.id, 0, 0);
        } else if endpoint.connection_id() == Some(hello.id) {
            self.send_hello(&contact, Kind::Ready, hello.id, 0, 0);
        } else if endpoint.queues.iter().all(|queue| queue.id != hello.id) {
            // This process has dropped the request, and no connection with this id has begun since.
            self.send_hello(&contact, Kind::Bye, hello.id, 0, 0);
        }
    }

    /// Asks for a queue pair on a rail that an open endpoint does not use, unless it has lately.
    pub(super) fn request_further_rail(&mut self, index: usize) {
        let (endpoint, now) = (&mut self.endpoints[index], Instant::now());
        if endpoint.rail_request.is_some() || endpoint.next_rail_request.is_some_and(|at| now < at)
        {
            return;
        }
        endpoint.next_rail_request = Some(now + SHORT_SILENCE_LIMIT);
        let used = || self.endpoints[index].queues.iter().filter(|queue| !queue.is_passive);
        let is_free = |&pair: &PortPair| {
            used().all(|it| it.contact.rail != pair.0 && it.contact.remote_rail != pair.1)
                && self
                    .suspects
                    .avoided_until(pair.0, &self.contact(index, pair).port, now)
                    .is_none()
        };
        let pair = self.pairs_for(index, now).into_iter().find(is_free);
        // Connections come first, so a further rail takes only room that is plentiful.
        if let Some(pair) = pair.filter(|_| self.cache.is_half_free()) {
            self.endpoints[index].rail_request = self.new_request(index, [pair].into(), now).ok();
            self.has_work_for_manager = true;
        }
    }

    fn repeat_rail_request(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let pair = self.endpoints[index].rail_request.as_ref()?.pairs[0];
        let (contact, endpoint) = (self.contact(index, pair), &mut self.endpoints[index]);
        if let Some(request) = endpoint.rail_request.take_if(|it| now - it.began >= SILENCE_LIMIT) {
            if !self.suspects.is_in_doubt(contact.rail, &contact.port, request.began) {
                self.unanswered.push((endpoint.peer, contact.rail));
                self.needs_poll = true;
            }
            self.suspects.note_silence(contact.rail, &contact.port, now);
            self.destroy_queue_pair(request.queue_pair);
            return None;
        }
        let (request, connection) =
            (endpoint.rail_request.as_mut()?, endpoint.queues[FRAME_QUEUE].id);
        if now < request.repeat_at {
            return Some(request.repeat_at);
        }
        request.repeat_at = next_repeat(request.began, now);
        let (id, number, due) = (request.id, request.queue_pair.number, request.repeat_at);
        self.send_hello(&contact, Kind::RequestRail, id, connection, number);
        Some(due)
    }
}
