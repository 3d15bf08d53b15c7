//! Shares a peer's bulk data out among its lanes, each of which is a connection of its own.
//!
//! A frame takes the lane on which it would arrive first. That follows from the lanes' measured
//! rates, since the speed that a driver reports says nothing of switches, limits or other traffic.

use std::ops::Range;
use std::time::{Duration, Instant};

use convoy_core::peer::ProcTable;

use crate::endpoint::Endpoint;
use crate::endpoints::MAX_LANES;
use crate::state::TcpState;

/// A stripe takes about this long on the fastest lane, so the lanes finish that close together.
const STRIPES_PER_SECOND: u64 = 10_000;
/// Below this length, a frame's system calls and its acknowledgement cost more than its bytes.
const MIN_STRIPE_LEN: usize = 64 << 10;
/// A shorter frame, such as a message's tail, would time an idle lane's latency and not its rate. A
/// trickle of those would keep a lane that once seemed slow from ever being timed again.
const MIN_TIMED_LEN: usize = 8 << 10;
/// A lane may hold this many bytes, and as many again as it has been timed on. So a lane that turns
/// out to be slow has been given little.
const INITIAL_WINDOW: u64 = 128 << 10;
/// A rate covers about this many of the latest bytes.
const MEMORY_BYTES: u64 = 16 << 20;
/// A rate is measured anew after this long, or one bad moment would keep a lane unused for good.
const MAX_AGE: Duration = Duration::from_secs(10);

/// Measures how fast the peer acknowledges one lane's bulk data.
#[derive(Default)]
pub struct Throughput {
    /// The positions in the stream of the bytes that are being timed.
    unacknowledged: Range<u64>,
    /// When `unacknowledged` last began or shrank.
    updated: Option<Instant>,
    bytes: u64,
    busy_time: Duration,
}

impl Throughput {
    pub fn note_queued(&mut self, frame: Range<u64>, now: Instant) {
        if self.unacknowledged.is_empty() {
            (self.unacknowledged.start, self.updated) = (frame.start, Some(now));
        }
        self.unacknowledged.end = frame.end;
    }

    /// It reads the `clock` only if bytes that are being timed have been acknowledged.
    #[inline]
    pub fn note_acknowledged(&mut self, position: u64, clock: impl FnOnce() -> Instant) {
        let position = position.min(self.unacknowledged.end);
        if position <= self.unacknowledged.start {
            return;
        }
        let now = clock();
        self.bytes += position - std::mem::replace(&mut self.unacknowledged.start, position);
        self.busy_time += now - self.updated.replace(now).unwrap_or(now);
        if self.bytes > MEMORY_BYTES {
            (self.bytes, self.busy_time) = (self.bytes / 2, self.busy_time / 2);
        }
    }

    #[inline]
    pub fn is_timing_beyond(&self, position: u64) -> bool {
        self.unacknowledged.end > position
    }

    /// Returns the bytes that are ahead of a frame which begins at `position`.
    pub fn backlog(&self, position: u64) -> u64 {
        if self.unacknowledged.is_empty() { 0 } else { position - self.unacknowledged.start }
    }

    fn forget_if_old(&mut self, now: Instant) {
        if self.unacknowledged.is_empty() && self.updated.is_some_and(|it| now - it > MAX_AGE) {
            *self = Self::default();
        }
    }

    fn bytes_per_second(&self) -> Option<u64> {
        let rate = (u128::from(self.bytes) * 1_000_000_000).checked_div(self.busy_time.as_nanos());
        rate.map(|rate| rate.max(1) as u64)
    }
}

impl TcpState {
    /// Begins to connect a peer's further lanes, and returns the length of its next stripe. `first`
    /// is the key of its lane 0.
    pub fn prepare_stripe(&mut self, first: usize, proc_table: &ProcTable) -> usize {
        let (peer, lane_count) = (self.endpoints[first].peer(), self.lane_count(first));
        if lane_count == 1 {
            return usize::MAX;
        }
        for lane in 1..lane_count {
            let key = self.endpoints.find_or_add(peer, lane, proc_table);
            self.endpoints.resolve_addresses(key, proc_table);
            self.endpoints[key].connect_further_lane(&mut self.resources);
            self.schedule_remaining_work(key);
        }
        let now = Instant::now();
        for key in self.endpoints.lanes(peer).keys() {
            self.endpoints[key].throughput.forget_if_old(now);
        }
        let len = (self.fastest_rate(first) / STRIPES_PER_SECOND) as usize;
        len.max(MIN_STRIPE_LEN).next_multiple_of(64)
    }

    /// Returns the key of the lane that takes a frame of bulk data, or `None` if the frame must wait
    /// for an acknowledgement.
    pub fn lane_for_bulk(&mut self, first: usize, len: usize) -> Option<usize> {
        if self.lane_count(first) == 1 {
            return Some(first);
        }
        let fastest = self.fastest_rate(first);
        let arrival_time = |endpoint: &Endpoint| {
            let rate = endpoint.throughput.bytes_per_second().unwrap_or(fastest);
            (u128::from(endpoint.striped_backlog() + len as u64) << u64::BITS) / u128::from(rate)
        };
        let is_open = |&key: &usize| {
            let Endpoint { throughput, .. } = &self.endpoints[key];
            // A lane that has yet to be timed may be the slowest, so the others do not wait for it.
            throughput.bytes > 0 || self.endpoints[key].striped_backlog() < INITIAL_WINDOW
        };
        let suits_length = |&key: &usize| {
            let endpoint = &self.endpoints[key];
            let rate = endpoint.throughput.bytes_per_second();
            len >= MIN_TIMED_LEN
                || endpoint.striped_backlog() > 0
                || rate.map_or(key == first, |rate| rate == fastest)
        };
        let usable = self.usable_lanes(first).filter(is_open).filter(suits_length);
        let key = usable.min_by_key(|&key| arrival_time(&self.endpoints[key]))?;
        let endpoint = &mut self.endpoints[key];
        if endpoint.striped_backlog() >= INITIAL_WINDOW + endpoint.throughput.bytes {
            return None;
        }
        if endpoint.can_accept_frame(&self.resources) {
            endpoint.begin_stripe(len);
        }
        Some(key)
    }

    /// Rates are measured by acknowledgements, so striping needs `btl_tcp_reconnect`.
    fn lane_count(&self, first: usize) -> u8 {
        let settings = &self.resources.settings;
        let links = self.endpoints[first].contact.links().len().max(1);
        let wanted = if settings.reconnect { links * settings.links } else { 1 };
        wanted.min(MAX_LANES.into()) as u8
    }

    fn usable_lanes(&self, first: usize) -> impl Iterator<Item = usize> {
        let lanes = self.endpoints.lanes(self.endpoints[first].peer());
        lanes.keys().filter(move |&key| key == first || self.endpoints[key].is_on_its_link())
    }

    fn fastest_rate(&self, first: usize) -> u64 {
        let rate = |key| self.endpoints[key].throughput.bytes_per_second();
        self.usable_lanes(first).filter_map(rate).max().unwrap_or(1)
    }
}
