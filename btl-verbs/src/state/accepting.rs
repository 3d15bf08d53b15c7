//! Answers the peers' hellos, and opens connections.

use std::io;
use std::time::Instant;

use super::State;
use super::requesting::{SILENCE_LIMIT, next_repeat};
use crate::address::MAX_RAILS;
use crate::connection_qp::{Hello, Kind};
use crate::endpoint::{FRAME_QUEUE, Phase};
use crate::ibv::QueuePair;
use crate::rail::Owner;
use crate::send_queue::{Contact, SendQueue};

/// The most requests that one batch of hellos is granted. A queue pair takes a millisecond or more
/// to make, and the other callers must hear that this process is alive.
const MAX_ACCEPTS_PER_BATCH: usize = 16;

impl State {
    pub fn handle_hellos(&mut self, rail: usize, hellos: &[Hello], now: Instant) {
        let (password, most) = (self.address.password, self.cache.made + MAX_ACCEPTS_PER_BATCH);
        for hello in
            hellos.iter().filter(|it| it.password == password && (it.rail as usize) < MAX_RAILS)
        {
            let (port, remote_rail) = (hello.port, hello.rail as usize);
            let contact = Contact { rail, remote_rail, port, password: hello.sender_password };
            let may_accept = self.cache.made < most;
            match (hello.kind, self.caller(hello)) {
                (Kind::Request, Some(index)) => {
                    self.handle_request(index, contact, hello, may_accept, now)
                }
                (Kind::RequestRail, Some(index)) => self.handle_rail_request(index, contact, hello),
                (Kind::Request | Kind::RequestRail, None) => {
                    self.send_hello(&contact, Kind::Busy, hello.id, 0, 0)
                }
                (Kind::Accept, Some(index)) => self.handle_accept(index, contact, hello, now),
                (Kind::Busy, Some(index)) => self.handle_busy(index, hello, now),
                (Kind::Ready, Some(index)) => {
                    let endpoint = &self.endpoints[index];
                    if endpoint.connection_id() == Some(hello.id) && !endpoint.is_open() {
                        self.open(index);
                    }
                }
                (Kind::Bye, index) => self.handle_bye(index, contact, hello, now),
                (Kind::ByeReceived, _) => self.end_farewell(hello),
                (Kind::Accept | Kind::Busy | Kind::Ready, None) => {}
            }
        }
    }

    /// Returns the endpoint of a hello's sender. A request makes one, but for a process of another
    /// job that takes a poll, since only Convoy knows its number.
    fn caller(&mut self, hello: &Hello) -> Option<usize> {
        let name = hello.sender();
        if let Some(&index) = self.by_name.get(&name) {
            return Some(index);
        }
        if hello.kind != Kind::Request {
            return None;
        }
        if name.job == self.address.job {
            return Some(self.add_endpoint(name, name.rank as u32));
        }
        if !self.strangers.contains(&name) {
            self.strangers.push(name);
            self.needs_poll = true;
        }
        None
    }

    fn handle_request(
        &mut self,
        index: usize,
        contact: Contact,
        hello: &Hello,
        may_accept: bool,
        now: Instant,
    ) {
        let endpoint = &self.endpoints[index];
        if endpoint.connection_id() == Some(hello.id) {
            return self.send_accept(index, FRAME_QUEUE);
        }
        if hello.id < endpoint.last_request_id || endpoint.has_failed {
            return;
        }
        let can_accept = match endpoint.phase {
            // The request was granted and that connection has ended, or it crossed one that won.
            _ if hello.id == endpoint.last_request_id => {
                return self.send_hello(&contact, Kind::Bye, hello.id, 0, 0);
            }
            // When both ends ask at once, the request of the one with the lower name wins.
            Phase::Requesting(_) => self.address.name() >= endpoint.name,
            // The peer has dropped the connection. Its frames come before those of the next.
            Phase::Accepted { .. } | Phase::Open { .. } => {
                self.begin_draining(index, None, None, now);
                false
            }
            Phase::Draining(_) => false,
            Phase::Unconnected | Phase::Waiting => true,
        };
        if can_accept && may_accept {
            self.drop_request(index);
            if self.ask_for_room() && self.accept(index, contact, hello).is_ok() {
                self.endpoints[index].last_request_id = hello.id;
                self.endpoints[index].phase =
                    Phase::Accepted { since: now, repeat_at: next_repeat(now, now) };
                self.timed.insert(index);
                return self.send_accept(index, FRAME_QUEUE);
            }
            let endpoint = &self.endpoints[index];
            if matches!(endpoint.phase, Phase::Unconnected) && endpoint.is_wanted {
                self.wait_to_request(index);
            }
            // A process that cannot make even one queue pair stays silent, so that the peer gives up.
            if !self.cache.is_room_wanted {
                return;
            }
        }
        self.send_hello(&contact, Kind::Busy, hello.id, 0, 0);
    }

    fn accept(&mut self, index: usize, contact: Contact, hello: &Hello) -> io::Result<()> {
        let is_further = hello.kind == Kind::RequestRail;
        if !is_further {
            self.rails[contact.rail].prepare_to_receive()?;
        }
        let queue_pair = self.new_queue_pair(contact.rail)?;
        self.add_queue(index, queue_pair, contact, hello, is_further)
    }

    fn handle_rail_request(&mut self, index: usize, contact: Contact, hello: &Hello) {
        let queues = &self.endpoints[index].queues;
        let is_current = self.endpoints[index].connection_id() == Some(hello.argument);
        if let Some(queue) = queues.iter().position(|it| is_current && it.id == hello.id) {
            return self.send_accept(index, queue);
        }
        // A peer asks anew if it has missed the answers, and this bounds what it leaves behind.
        let (count, has_room) =
            (queues.len(), queues.len() < 3 * MAX_RAILS && self.cache.is_half_free());
        if is_current && has_room && self.accept(index, contact, hello).is_ok() {
            return self.send_accept(index, count);
        }
        self.send_hello(&contact, Kind::Busy, hello.id, 0, 0);
    }

    fn send_accept(&mut self, index: usize, queue: usize) {
        let SendQueue { contact, id, ref queue_pair, .. } = self.endpoints[index].queues[queue];
        self.send_hello(
            &contact,
            Kind::Accept,
            id,
            self.latest_request_id(index),
            queue_pair.number,
        );
    }

    /// Returns when the `Accept` is next due, or `None` if the peer has been given up.
    pub(super) fn repeat_accept(&mut self, index: usize, now: Instant) -> Option<Instant> {
        let Phase::Accepted { since, repeat_at } = &mut self.endpoints[index].phase else {
            return None;
        };
        if now - *since >= SILENCE_LIMIT {
            self.begin_draining(index, None, None, now);
            return None;
        }
        if now < *repeat_at {
            return Some(*repeat_at);
        }
        *repeat_at = next_repeat(*since, now);
        let due = *repeat_at;
        self.send_accept(index, FRAME_QUEUE);
        Some(due)
    }

    /// Connects a queue pair to the one that a hello names, and gives it to an endpoint.
    pub(super) fn add_queue(
        &mut self,
        index: usize,
        queue_pair: QueuePair,
        contact: Contact,
        hello: &Hello,
        is_passive: bool,
    ) -> io::Result<()> {
        const PSN_BITS: u32 = 24;
        let first_psn =
            (hello.id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PSN_BITS)) as u32;
        let rail = &mut self.rails[contact.rail];
        let connected = queue_pair.connect(
            &rail.port,
            &contact.port,
            hello.queue_pair,
            first_psn,
            &self.settings,
        );
        if let Err(error) = connected {
            self.destroy_queue_pair(queue_pair);
            return Err(error);
        }
        let queues = &mut self.endpoints[index].queues;
        rail.owners.insert(queue_pair.number, Owner { endpoint: index, queue: queues.len() });
        queues.push(SendQueue::new(queue_pair, hello.id, contact, is_passive));
        Ok(())
    }

    /// Opens a connection whose two queue pairs are ready, and posts the frames that have waited.
    #[cold]
    pub(super) fn open(&mut self, index: usize) {
        let endpoint = &mut self.endpoints[index];
        endpoint.phase = Phase::Open { since: Instant::now() };
        (endpoint.unreachable_since, endpoint.is_probing, endpoint.has_finalized) =
            (None, false, false);
        endpoint.frames.reserve(self.settings.send_queue_depth as usize);
        self.cache.open.insert(index);
        self.counters.connections.add(1);
        self.needs_poll = true;
        self.note_use(index);
        self.post_all(index);
    }
}
