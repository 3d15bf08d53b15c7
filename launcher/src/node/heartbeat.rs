//! Detects that the other end of a link between launcher processes has gone silent.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Node;
use super::outbox::encode_frame;
use crate::protocol::DownMessage;

const PERIOD: Duration = Duration::from_secs(2);

/// One end's heartbeat timer. Silence is counted in this end's own ticks and not by the clock, so
/// time during which this process is stopped, as when a batch system suspends the job, does not
/// count against the other end.
pub struct Heartbeat {
    pub due: Instant,
    silence: Duration,
    pub limit: Duration,
}

impl Heartbeat {
    /// Returns a timer with a limit of `seconds`, or `None` for 0, which turns heartbeats off.
    pub fn new(seconds: u32) -> Option<Self> {
        let limit = Duration::from_secs(seconds.into()).max(2 * PERIOD);
        (seconds > 0).then(|| Self { due: Instant::now() + PERIOD, silence: Duration::ZERO, limit })
    }

    /// Records that something has arrived from the other end.
    pub fn reset(&mut self) {
        self.silence = Duration::ZERO;
    }

    /// Advances the timer, and returns whether a heartbeat should be sent now.
    pub fn tick(&mut self, now: Instant) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.due = now + PERIOD;
            self.silence += PERIOD;
        }
        is_due
    }

    pub fn has_timed_out(&self) -> bool {
        self.silence > self.limit
    }
}

impl Node {
    /// Does work that may wait long for a file system, and meanwhile keeps the agents from taking
    /// this process for lost.
    pub fn while_beating<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let (working, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _working = working;
                work()
            });
            while ended.recv_timeout(PERIOD / 2) == Err(RecvTimeoutError::Timeout) {
                let heartbeat = encode_frame(&DownMessage::Heartbeat);
                self.links.iter_mut().for_each(|link| link.send(heartbeat.clone()));
            }
            worker.join().expect("the work does not panic")
        })
    }
}
