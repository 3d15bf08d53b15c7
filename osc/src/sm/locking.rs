//! Waiting for a target's [`RwLock`](super::rwlock::RwLock).
//!
//! A rank in a queue waits for an empty message, which the rank that grants it the lock sends. It
//! can therefore sleep, and its wait fails like any other receive if a holder dies.
//!
//! A *deferral* is the time for which a new reader gives way to a waiting writer, so that the
//! writer does not starve (see [`convoy_core::fairness`]).

use std::time::Duration;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::osc::{FIRST_MODULE_TAG, LockKind};
use convoy_core::pml::Mode;
use rustix::time::{ClockId, clock_gettime};

use super::Sm;
use super::rwlock::{Attempt, JoinOutcome, LockedQueue};
use crate::messages::{timeout, wait};

const GRANT_TAG: i32 = FIRST_MODULE_TAG;
/// How often a thread tries for a lock while another thread uses its rank's queue entry.
const RETRY_EVERY: Duration = Duration::from_micros(100);

impl Sm {
    /// Waits for a target's lock. A failure revokes the window, since this rank may still be
    /// granted a lock that it would never release.
    pub(super) async fn lock_target(&self, target: usize, kind: LockKind) -> Result<()> {
        self.wait_for_lock(target, kind).await.inspect_err(|error| self.comm.revoke(error))
    }

    async fn wait_for_lock(&self, target: usize, kind: LockKind) -> Result<()> {
        while self.target_locks(target).lock.try_lock(self.rank, kind) == Attempt::Failed {
            if !self.is_queue_entry_in_use.replace(true) {
                let granted = self.wait_in_queue(target, kind).await;
                self.is_queue_entry_in_use.set(false);
                return granted;
            }
            // This thread cannot join the queue, so it overtakes the waiting ranks whenever it can.
            if self.lock_queue(target).await?.try_overtake(kind) == Attempt::Succeeded {
                break;
            }
            self.comm.check()?;
            self.comm.engine().delay(RETRY_EVERY).await;
        }
        Ok(())
    }

    pub(super) async fn unlock_target(&self, target: usize, kind: LockKind) -> Result<()> {
        if self.target_locks(target).lock.try_unlock(self.rank, kind) == Attempt::Succeeded {
            return Ok(());
        }
        let queue = self.lock_queue(target).await.inspect_err(|error| self.comm.revoke(error));
        let granted = queue?.unlock(kind, monotonic_nanos());
        // A grant may queue behind the program's sends, and must be sent before this rank returns
        // from MPI.
        let send = |rank| self.comm.send(&Buffer::EMPTY, rank, GRANT_TAG, Mode::Standard);
        let sends: Vec<_> = granted.into_iter().filter_map(send).collect();
        let mut result = Ok(());
        for request_id in sends {
            result = result.and(wait(&self.comm, request_id).await.map(drop));
        }
        result
    }

    /// Takes a shared lock on every rank, or on none if it fails.
    pub(super) async fn lock_all_targets(&self) -> Result<()> {
        for target in 0..self.comm.size() {
            if let Err(error) = self.lock_target(target, LockKind::Shared).await {
                // The first error is the one to report.
                let _ = self.unlock_targets_below(target).await;
                return Err(error);
            }
        }
        Ok(())
    }

    /// Releases the shared locks on the ranks below `end`.
    pub(super) async fn unlock_targets_below(&self, end: usize) -> Result<()> {
        let mut result = Ok(());
        for target in 0..end {
            result = result.and(self.unlock_target(target, LockKind::Shared).await);
        }
        result
    }

    async fn wait_in_queue(&self, target: usize, kind: LockKind) -> Result<()> {
        let joined = self.lock_queue(target).await?.join(kind, monotonic_nanos());
        // A receive from the writer lets the report of a deadlock name that rank.
        let source = match joined {
            JoinOutcome::Acquired => return Ok(()),
            JoinOutcome::BehindWriter(writer) => Some(writer),
            JoinOutcome::Deferred(_) | JoinOutcome::Queued => None,
        };
        let engine = self.comm.engine();
        let grant =
            engine.pml().receive(&Buffer::EMPTY, self.comm.pattern(source, Some(GRANT_TAG)));
        let mut result = Ok(());
        if let JoinOutcome::Deferred(time) = joined {
            timeout(engine, time, engine.until(|| engine.pml().is_over(&grant))).await;
            match self.lock_queue(target).await.map(|queue| queue.end_deferral()) {
                Ok(Attempt::Failed) => {}
                ended => {
                    engine.pml().cancel(&grant);
                    result = ended.map(drop);
                }
            }
        }
        result.and(wait(&self.comm, grant).await.map(drop))
    }

    /// Takes the mutex of the queue of a target's lock.
    async fn lock_queue(&self, target: usize) -> Result<LockedQueue<'_>> {
        let lock = &self.target_locks(target).lock;
        let guard = self.lock_mutex(&lock.queue_mutex).await?;
        let entries = self.header.queue_entries();
        Ok(LockedQueue { lock, target, entries, rank: self.rank, _guard: guard })
    }
}

/// Returns the nanoseconds on a clock that the host's processes share.
fn monotonic_nanos() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
