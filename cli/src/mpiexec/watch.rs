//! Proves a deadlock from what the ranks say of their stalls. It does no I/O.
//!
//! The stalls were told at different times. Once they add up to a deadlock, every rank is asked
//! whether its own still holds. If all say yes, and none has withdrawn one in between, then all
//! held at the moment of asking, and nothing can ever wake any rank.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use convoy_core::stall::{Stall, nothing_in_flight};

use crate::node::protocol::RankEvent;

/// How long a job that cannot be proved deadlocked must look so before the user is warned.
pub const SUSPICION: Duration = Duration::from_secs(10);

pub enum Verdict {
    Deadlock,
    /// With the reason why it may not be one.
    Suspect(String),
}

#[derive(Default)]
pub struct Watch {
    size: usize,
    stalls: BTreeMap<u32, Stall>,
    /// Changes with `stalls`, so that an answer about earlier ones counts for nothing.
    round: u64,
    confirmed: BTreeSet<u32>,
    pub ask_at: Option<Instant>,
}

impl Watch {
    pub fn new(size: usize) -> Self {
        Self { size, ..Self::default() }
    }

    pub fn stalls(&self) -> &BTreeMap<u32, Stall> {
        &self.stalls
    }

    /// The round to ask the ranks about, if it is time.
    pub fn question(&mut self, now: Instant) -> Option<u64> {
        self.ask_at.take_if(|due| *due <= now).map(|_| self.round)
    }

    pub fn record(&mut self, rank: u32, event: &RankEvent) -> Option<Verdict> {
        match event {
            RankEvent::InputTaken { .. } => return None,
            RankEvent::Still { round } => {
                let is_last = *round == self.round
                    && self.confirmed.insert(rank)
                    && self.confirmed.len() == self.size;
                return is_last.then(|| self.caveat().map_or(Verdict::Deadlock, Verdict::Suspect));
            }
            RankEvent::Stalled(stall) => self.stalls.insert(rank, Stall::clone(stall)),
            _ => self.stalls.remove(&rank),
        };
        self.round += 1;
        self.confirmed.clear();
        let adds_up = self.stalls.len() == self.size && nothing_in_flight(self.stalls.values());
        self.ask_at =
            adds_up.then(|| Instant::now() + self.caveat().map_or(Duration::ZERO, |_| SUSPICION));
        None
    }

    fn caveat(&self) -> Option<String> {
        self.stalls.values().find_map(|stall| stall.caveat.clone())
    }
}
