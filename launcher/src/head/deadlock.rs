//! Detects a deadlock from the ranks' reports of what they wait for (their stalls). It does no I/O.
//!
//! The reports were made at different times. Once they add up to a deadlock, every rank is asked
//! whether its stall still holds. If all confirm, and none has withdrawn its stall in between, then
//! all the stalls held at the moment of asking, and nothing can ever wake any rank.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use convoy_core::stall::{Stall, nothing_in_flight};

use crate::protocol::RankEvent;

/// How long a job must appear deadlocked before the user is warned, when the deadlock cannot be
/// proved.
pub const SUSPECTED_DEADLOCK_DELAY: Duration = Duration::from_secs(10);

/// How long a rank may wait for one that has exited before the job is ended. A last message from
/// the rank that exited may still be on its way.
const WAIT_FOR_EXITED: Duration = Duration::from_secs(3);

pub enum DeadlockVerdict {
    Deadlock,
    /// The job appears deadlocked, and the text says why it may not be.
    Suspected(String),
}

#[derive(Default)]
pub struct DeadlockDetector {
    job_size: usize,
    stalls: BTreeMap<u32, Stall>,
    /// The ranks that have no session open.
    idle: BTreeSet<u32>,
    /// The idle ranks that have exited, and the ranks that a fault-tolerant job has lost.
    exited: BTreeSet<u32>,
    has_lost_ranks: bool,
    /// A number that grows with each change to `stalls`, so that confirmations of earlier stalls
    /// are ignored.
    query_id: u64,
    /// The ranks that have confirmed their stall in answer to the latest query.
    confirmed: BTreeSet<u32>,
    /// When the ranks are to be asked to confirm their stalls.
    pub confirm_at: Option<Instant>,
}

impl DeadlockDetector {
    pub fn new(job_size: usize) -> Self {
        Self { job_size, ..Self::default() }
    }

    pub fn stalls(&self) -> &BTreeMap<u32, Stall> {
        &self.stalls
    }

    /// Returns the id of the query that asks the ranks to confirm their stalls, if it is due.
    pub fn query_to_send(&mut self, now: Instant) -> Option<u64> {
        self.confirm_at.take_if(|due| *due <= now).map(|_| self.query_id)
    }

    /// Records a rank's event. Returns a verdict once the last rank has confirmed its stall.
    pub fn record(&mut self, rank: u32, event: &RankEvent) -> Option<DeadlockVerdict> {
        match event {
            RankEvent::InputConsumed { .. } => return None,
            RankEvent::StallConfirmed { query_id } => {
                let is_last = *query_id == self.query_id
                    && self.confirmed.insert(rank)
                    && self.confirmed.len() + self.exited.len() == self.job_size;
                return is_last.then(|| {
                    self.reason_for_doubt()
                        .map_or(DeadlockVerdict::Deadlock, DeadlockVerdict::Suspected)
                });
            }
            RankEvent::Stalled(stall) => self.stalls.insert(rank, Stall::clone(stall)),
            _ => self.stalls.remove(&rank),
        };
        match event {
            RankEvent::Idle(true) => self.idle.insert(rank),
            RankEvent::Idle(false) | RankEvent::Joined { .. } => self.idle.remove(&rank),
            RankEvent::Exited { .. } if self.idle.contains(&rank) => self.exited.insert(rank),
            _ => false,
        };
        self.begin_next_query();
        None
    }

    pub fn note_failure(&mut self, rank: u32) {
        self.stalls.remove(&rank);
        self.exited.insert(rank);
        self.has_lost_ranks = true;
        self.begin_next_query();
    }

    fn begin_next_query(&mut self) {
        self.query_id += 1;
        self.confirmed.clear();
        self.confirm_at = self.confirmation_delay().map(|delay| Instant::now() + delay);
    }

    /// Returns how long to wait before asking for confirmation, or `None` if some rank may still
    /// make progress.
    fn confirmation_delay(&self) -> Option<Duration> {
        if self.stalls.len() + self.exited.len() < self.job_size {
            return None;
        }
        let stalls = || self.stalls.values();
        // A rank that has paused its senders for flow control resumes them when it is asked to
        // confirm, and does not confirm.
        if stalls().any(|stall| stall.has_paused_senders) {
            return Some(Duration::ZERO);
        }
        // Messages to a rank that has exited never arrive, so the counts of messages sent and
        // received cannot be compared.
        let mut peers = stalls().flat_map(|stall| &stall.waits).filter_map(|wait| wait.peer);
        let delay = match self.exited.is_empty() {
            _ if self.has_lost_ranks => SUSPECTED_DEADLOCK_DELAY,
            true => nothing_in_flight(stalls()).then_some(Duration::ZERO)?,
            false => peers.any(|peer| self.exited.contains(&peer)).then_some(WAIT_FOR_EXITED)?,
        };
        Some(self.reason_for_doubt().map_or(delay, |_| SUSPECTED_DEADLOCK_DELAY))
    }

    /// Returns a reason that some rank has given why its stall may not be final.
    fn reason_for_doubt(&self) -> Option<String> {
        let after_failure = "nothing tells how many messages were lost with the ranks that failed";
        (self.stalls.values().find_map(|stall| stall.inconclusive_reason.clone()))
            .or_else(|| self.has_lost_ranks.then(|| after_failure.into()))
    }
}
