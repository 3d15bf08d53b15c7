//! The clocks, the links, and the frames that are on their way.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};

use convoy_coll::Network;
use convoy_core::btl::{AwaitedWords, Header, WordId};
use convoy_core::peer::Peer;

use crate::network::Lines;

/// The cost of a frame through shared memory to each of its two ranks, and its latency.
const LOCAL_OVERHEAD: u64 = 50;
const LOCAL_LATENCY: u64 = 150;
/// A link refuses frames while this many bytes wait for it, as a full socket does.
const LINK_QUEUE_BYTES: u64 = 64 << 10;
/// The bytes on the link besides a frame's payload.
const HEADER_BYTES: usize = 96;

pub fn time_to_copy(bytes: usize) -> u64 {
    bytes as u64 / Network::BYTES_COPIED_PER_NANOSECOND
}

pub struct Frame {
    pub from: Peer,
    pub header: Header,
    pub len: usize,
    /// The payload, if it is short enough to be moved.
    pub payload: Option<Vec<u8>>,
}

enum Event {
    Wake,
    /// A frame for this peer has been handed to its sender's link. A rank's clock runs ahead during
    /// its turn, so only as events do the frames of a host's ranks take the link in order of time.
    Departure(Peer, Frame),
    /// The first byte of a frame has come to its receiver's link.
    AtLink(Frame),
    Arrival(Frame),
}

#[derive(Default)]
pub struct Core {
    clock: u64,
    pub inbox: VecDeque<Frame>,
    pub awaited_words: AwaitedWords,
    pub area: OnceCell<Box<[Lines]>>,
    /// When the rank is woken to retry the frames that its link has refused.
    retry_at: u64,
    /// The time from which the link would be free if only this rank used it.
    own_outgoing: u64,
}

/// The times from which a host's link is free in each direction.
#[derive(Clone, Default)]
struct Link {
    outgoing: u64,
    incoming: u64,
}

pub struct Fabric {
    pub network: Network,
    pub cores: Vec<Core>,
    links: Vec<Link>,
    ranks_per_host: usize,
    /// Each event with its rank, by its time and then by its number.
    events: BTreeMap<(u64, u64), (usize, Event)>,
    event_count: u64,
}

impl Fabric {
    pub fn new(hosts: usize, ranks_per_host: usize, network: Network) -> Self {
        let cores = (0..hosts * ranks_per_host).map(|_| Core::default()).collect();
        let links = vec![Link::default(); hosts];
        Self { network, cores, links, ranks_per_host, events: BTreeMap::new(), event_count: 0 }
    }

    pub fn clock(&self, rank: usize) -> u64 {
        self.cores[rank].clock
    }

    pub fn spend(&mut self, rank: usize, time: u64) {
        self.cores[rank].clock += time;
    }

    pub fn is_local(&self, one: Peer, other: Peer) -> bool {
        one.index() / self.ranks_per_host == other.index() / self.ranks_per_host
    }

    /// Wakes every rank at the time of the latest, which it returns.
    pub fn wake_all(&mut self) -> u64 {
        let now = self.cores.iter().map(|core| core.clock).max().unwrap_or(0);
        for rank in 0..self.cores.len() {
            self.cores[rank].clock = now;
            self.wake_now(rank);
        }
        now
    }

    pub fn wake_now(&mut self, rank: usize) {
        self.schedule(self.clock(rank), rank, Event::Wake);
    }

    pub fn notify(&mut self, writer: Peer, word: WordId) {
        let (first, time) = (
            writer.index() / self.ranks_per_host * self.ranks_per_host,
            self.clock(writer.index()),
        );
        for rank in first..first + self.ranks_per_host {
            if [AwaitedWords::One(word), AwaitedWords::Several]
                .contains(&self.cores[rank].awaited_words)
            {
                self.schedule(time + LOCAL_LATENCY, rank, Event::Wake);
            }
        }
    }

    /// Runs the events up to the next that gives a rank something to do, and returns that rank.
    pub fn next_turn(&mut self) -> Option<usize> {
        loop {
            let ((time, _), (rank, event)) = self.events.pop_first()?;
            match event {
                Event::Departure(to, frame) => {
                    let on_link = self.time_on_link(&frame);
                    let link = &mut self.links[rank / self.ranks_per_host];
                    let start = link.outgoing.max(time);
                    link.outgoing = start + on_link;
                    self.schedule(start + self.network.latency, to.index(), Event::AtLink(frame));
                    continue;
                }
                Event::AtLink(frame) => {
                    let on_link = self.time_on_link(&frame);
                    let link = &mut self.links[rank / self.ranks_per_host];
                    link.incoming = link.incoming.max(time) + on_link;
                    let arrival = link.incoming;
                    self.schedule(arrival, rank, Event::Arrival(frame));
                    continue;
                }
                Event::Arrival(frame) => self.cores[rank].inbox.push_back(frame),
                Event::Wake => {}
            }
            self.cores[rank].clock = self.clock(rank).max(time);
            return Some(rank);
        }
    }

    /// Whether a frame can be sent now. If not, the sender is woken when it can.
    pub fn has_room(&mut self, from: Peer, to: Peer) -> bool {
        let (rank, queue) = (from.index(), self.network.time_on_link(LINK_QUEUE_BYTES));
        let outgoing = self.links[rank / self.ranks_per_host].outgoing;
        let free_at = outgoing.max(self.cores[rank].own_outgoing).saturating_sub(queue);
        let has_room = free_at <= self.clock(rank) || self.is_local(from, to);
        if !has_room && self.cores[rank].retry_at <= self.clock(rank) {
            self.cores[rank].retry_at = free_at;
            self.schedule(free_at, rank, Event::Wake);
        }
        has_room
    }

    pub fn send(&mut self, to: Peer, frame: Frame) {
        let from = frame.from.index();
        if self.is_local(frame.from, to) {
            self.spend(from, LOCAL_OVERHEAD + time_to_copy(frame.len));
            return self.schedule(
                self.clock(from) + LOCAL_LATENCY,
                to.index(),
                Event::Arrival(frame),
            );
        }
        self.spend(from, self.network.overhead);
        let (now, on_link) = (self.clock(from), self.time_on_link(&frame));
        self.cores[from].own_outgoing = self.cores[from].own_outgoing.max(now) + on_link;
        self.schedule(now, from, Event::Departure(to, frame));
    }

    /// Charges a rank for a frame that it receives.
    pub fn spend_on_arrival(&mut self, me: Peer, frame: &Frame, is_in_place: bool) {
        let time = match self.is_local(me, frame.from) {
            true => LOCAL_OVERHEAD + time_to_copy(frame.len),
            false => self.network.overhead + if is_in_place { 0 } else { time_to_copy(frame.len) },
        };
        self.spend(me.index(), time);
    }

    fn time_on_link(&self, frame: &Frame) -> u64 {
        self.network.time_on_link((HEADER_BYTES + frame.len) as u64)
    }

    fn schedule(&mut self, time: u64, rank: usize, event: Event) {
        self.event_count += 1;
        self.events.insert((time, self.event_count), (rank, event));
    }
}
