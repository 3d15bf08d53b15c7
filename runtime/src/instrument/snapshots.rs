//! The thread that sends the launcher snapshots of the profile, for a job that never finalizes.
//!
//! A rank can be killed at any moment, and Convoy installs no signal handler, so the snapshots are
//! sent periodically.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use convoy_bootstrap::DpmClient;
use convoy_bootstrap::wire::{DpmRequest, Snapshot};
use convoy_core::Result;

use crate::threads;

/// The pause between snapshots is the elapsed time divided by this, which bounds the fraction of a
/// run that a profile misses.
const ELAPSED_DIVISOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least this times the number of ranks, so that mpiexec gets at most 500 snapshots
/// a second.
const PAUSE_PER_RANK: Duration = Duration::from_millis(2);

pub struct Snapshots {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Snapshots {
    pub fn start(
        client: DpmClient,
        ranks: u32,
        take_snapshot: impl Fn() -> Snapshot + Send + 'static,
    ) -> Result<Self> {
        let ((stop, stopped), begun) = (mpsc::channel(), Instant::now());
        let work = move || {
            let mut keep_running = true;
            while keep_running {
                let pause =
                    (begun.elapsed() / ELAPSED_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                let waited = stopped.recv_timeout(pause.max(PAUSE_PER_RANK * ranks));
                keep_running = waited == Err(RecvTimeoutError::Timeout);
                // If this one is lost, the launcher still has the one before.
                let _ = client.run(DpmRequest::ProfileSnapshot(Some(take_snapshot())));
            }
        };
        let thread = threads::spawn("convoy-profile", work)?;
        Ok(Self { stop, thread })
    }

    /// Sends a last snapshot, and ends the thread.
    pub fn stop(self) {
        drop(self.stop);
        // A panic there has been printed already.
        let _ = self.thread.join();
    }
}
