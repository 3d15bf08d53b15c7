//! Keeps the queue pairs within a bound, by closing the connections that were used longest ago.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::State;
use crate::endpoint::Phase;
use crate::ibv::{Device, QueuePair};
use crate::settings::Settings;

/// The most queue pairs by default. On ConnectX adapters each pins 64 KiB for its send queue.
const DEFAULT_LIMIT: usize = 1536;
/// The fewest with which a request and a connection can exist together.
const LEAST_LIMIT: usize = 2;
/// A limit that has been lowered doubles again after this long.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(5);
/// A connection lasts at least this long, so that it can carry what it was made for.
const LEAST_AGE: Duration = Duration::from_millis(10);
/// The most connections that are closed at a time, and the least time between two such batches.
const BATCH: usize = 32;
const BATCH_INTERVAL: Duration = Duration::from_millis(1);

pub struct ConnectionCache {
    pub limit: usize,
    /// The limit unless the device has refused a queue pair, and when it was last changed for that.
    full_limit: usize,
    changed_at: Instant,
    /// The queue pairs that exist for peers, and that have ever been made.
    in_use: usize,
    pub made: usize,
    /// The endpoints that are in [`Phase::Open`].
    pub open: FxHashSet<usize>,
    /// A queue pair was wanted, and there was no room.
    pub is_room_wanted: bool,
    last_batch: Option<Instant>,
}

impl ConnectionCache {
    pub fn new(devices: &[Arc<Device>], settings: &Settings, ranks_on_host: u32) -> Self {
        // An eighth of an adapter's queue pairs is left for datagrams, file systems and other jobs.
        let share = |device: &Arc<Device>| {
            device.attributes.max_qp as usize / 8 * 7 / ranks_on_host as usize
        };
        let limit = match settings.max_queue_pairs {
            0 => devices.iter().map(share).fold(DEFAULT_LIMIT, usize::min),
            limit => limit,
        };
        Self {
            limit: limit.max(LEAST_LIMIT),
            full_limit: limit.max(LEAST_LIMIT),
            changed_at: Instant::now(),
            in_use: 0,
            made: 0,
            open: FxHashSet::default(),
            is_room_wanted: false,
            last_batch: None,
        }
    }

    pub fn has_room_for(&self, count: usize) -> bool {
        self.in_use + count <= self.limit
    }

    pub fn is_half_free(&self) -> bool {
        self.in_use < self.limit / 2
    }
}

impl State {
    /// Returns whether a queue pair may be made. If not, a poll will close some connections.
    pub(super) fn ask_for_room(&mut self) -> bool {
        let cache = &mut self.cache;
        if cache.limit < cache.full_limit && cache.changed_at.elapsed() >= RECOVERY_INTERVAL {
            (cache.limit, cache.changed_at) =
                (cache.full_limit.min(2 * cache.limit), Instant::now());
        }
        let is_full = !cache.has_room_for(1);
        self.needs_poll |= is_full && !self.cache.is_room_wanted;
        self.cache.is_room_wanted |= is_full;
        !is_full
    }

    pub(super) fn has_connection_to_close(&self) -> bool {
        self.cache.in_use >= LEAST_LIMIT
    }

    /// Queues count against the limit on locked memory, so idle registrations give way to them. If
    /// the device still refuses, the bound is lowered to half of what it has allowed, which leaves
    /// some for the host's other ranks.
    pub(super) fn new_queue_pair(&mut self, rail: usize) -> io::Result<QueuePair> {
        let mut result = self.rails[rail].new_queue_pair(&self.settings);
        if result.is_err() && self.registrations.evict_all_idle() > 0 {
            result = self.rails[rail].new_queue_pair(&self.settings);
        }
        if result.is_ok() {
            self.cache.in_use += 1;
            self.cache.made += 1;
            self.counters.queue_pairs.set(self.cache.in_use as u64);
        } else if self.has_connection_to_close() {
            self.cache.limit = self.cache.limit.min(self.cache.in_use / 2).max(LEAST_LIMIT);
            self.cache.changed_at = Instant::now();
            self.ask_for_room();
        }
        result
    }

    pub(super) fn destroy_queue_pair(&mut self, queue_pair: QueuePair) {
        drop(queue_pair);
        self.note_destroyed_queue_pair();
    }

    pub(super) fn note_destroyed_queue_pair(&mut self) {
        self.cache.in_use -= 1;
        self.counters.queue_pairs.set(self.cache.in_use as u64);
        self.has_work_for_manager |= !self.waiting.is_empty();
    }

    /// Begins to close the least recently used connections, if room is wanted.
    pub(super) fn make_room(&mut self) {
        let (cache, now) = (&mut self.cache, Instant::now());
        cache.is_room_wanted &= cache.in_use >= cache.limit;
        if !cache.is_room_wanted || cache.last_batch.is_some_and(|at| now - at < BATCH_INTERVAL) {
            return;
        }
        cache.last_batch = Some(now);
        let may_close = |&index: &usize| {
            let endpoint = &self.endpoints[index];
            matches!(endpoint.phase, Phase::Open { since } if now - since >= LEAST_AGE)
                && !endpoint.is_leaving
                && endpoint.queues.iter().all(|queue| !queue.awaits_completion())
        };
        let mut oldest = Vec::from_iter(cache.open.iter().copied().filter(may_close));
        oldest.sort_unstable_by_key(|&index| self.endpoints[index].last_used);
        oldest.truncate((cache.limit / 8).clamp(1, BATCH));
        oldest.into_iter().for_each(|index| self.leave(index));
    }
}
