//! Remembers which pairs of ports have failed lately. All the ranks behind a port share its record,
//! so one rank's timeout spares the others theirs.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::address::PortAddress;

/// How long a pair is avoided after one failure. It doubles each time that a connection on the pair
/// fails again, since a link that passes hellos and drops long packets would stall every retry.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(512);

struct Record {
    until: Instant,
    /// The pause after the next failure of a connection.
    next_pause: Duration,
}

#[derive(Default)]
pub struct Suspects(FxHashMap<(usize, [u8; 16]), Record>);

impl Suspects {
    /// Returns the time until which a pair is avoided, unless that has passed.
    pub fn avoided_until(
        &self,
        rail: usize,
        remote: &PortAddress,
        now: Instant,
    ) -> Option<Instant> {
        self.0.get(&(rail, remote.gid)).map(|record| record.until).filter(|&until| until > now)
    }

    /// Whether a pair has failed so lately that it is likely to be silent still.
    pub fn is_in_doubt(&self, rail: usize, remote: &PortAddress, now: Instant) -> bool {
        self.0.get(&(rail, remote.gid)).is_some_and(|record| now < record.until + 5 * FIRST_PAUSE)
    }

    pub fn note_silence(&mut self, rail: usize, remote: &PortAddress, now: Instant) {
        let record = self.record(rail, remote, now);
        record.until = record.until.max(now + FIRST_PAUSE);
    }

    pub fn note_lost_connection(&mut self, rail: usize, remote: &PortAddress, now: Instant) {
        let record = self.record(rail, remote, now);
        if now >= record.until + LONGEST_PAUSE {
            record.next_pause = FIRST_PAUSE;
        }
        if now >= record.until {
            record.until = now + record.next_pause;
            record.next_pause = LONGEST_PAUSE.min(2 * record.next_pause);
        }
    }

    fn record(&mut self, rail: usize, remote: &PortAddress, now: Instant) -> &mut Record {
        self.0.entry((rail, remote.gid)).or_insert(Record { until: now, next_pause: FIRST_PAUSE })
    }
}
