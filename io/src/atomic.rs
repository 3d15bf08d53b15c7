//! Atomic mode, by locks on ranges of the file (MPI 5.0, "File Consistency").
//!
//! A single job of the [executor](crate::executor) tries the lock, makes the access and releases
//! the lock. So a rank that waits for a lock goes on serving the others, and no lock is held across
//! a wait.
//!
//! The kernel keeps no queue of the processes that try a lock without blocking. A rank that is
//! refused therefore locks a *marker*, which is the same range moved far beyond the file's data.
//! Other ranks give way while they see a marker that overlaps theirs.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use convoy_core::coll::{Form, Team};
use convoy_core::fairness::deferral;
use convoy_core::{Error, Result, error};

use crate::agreement::barrier;
use crate::batch::Batch;
use crate::locks::TryLock;
use crate::storage::Storage;
use crate::{Direction, File};

/// The offset at which the markers begin.
const MARKERS_OFFSET: u64 = 1 << 62;
/// The offset, above the markers, of the bytes that [`File::test_locks`] locks.
const LOCK_TEST_OFFSET: u64 = (1 << 63) - (1 << 33);

/// The pause between two attempts doubles between these bounds, from about the time of a short
/// access to about a scheduler's time slice.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
const WARN_AFTER: Duration = Duration::from_secs(30);

const REMEDY: &str = "atomic mode needs locks that all hosts see: mount NFS without `nolock` and \
    `local_lock`, or Lustre with `flock`";

#[derive(Default)]
pub struct AtomicMode {
    pub is_on: Cell<bool>,
    /// Whether the ranks have seen that their locks exclude each other.
    has_tested_locks: Cell<bool>,
    /// The kernel's locks belong to the descriptor, and do not keep its threads apart. Each attempt
    /// therefore holds this mutex.
    fairness: Arc<Mutex<Fairness>>,
}

/// The state by which a rank decides how long to give way to the markers of other ranks.
#[derive(Default)]
struct Fairness {
    /// The time since which every check has found another rank's marker.
    giving_way_since: Option<Instant>,
}

/// A batch that must run while no other process has a conflicting lock on `bytes`.
struct AtomicBatch {
    batch: Batch,
    bytes: Range<u64>,
    has_marker: AtomicBool,
    fairness: Arc<Mutex<Fairness>>,
}

enum Attempt {
    /// The batch has moved this many bytes.
    Moved(usize),
    Refused,
}

impl File {
    /// Runs a batch while no other process writes `bytes`, or reads them if the batch writes.
    pub(crate) async fn run_atomically(
        &self,
        form: Form,
        bytes: Range<u64>,
        batch: Batch,
    ) -> Result<usize> {
        let fairness = self.atomic.fairness.clone();
        let batch = Arc::new(AtomicBatch { batch, bytes, has_marker: false.into(), fairness });
        let (began, mut pause, mut has_warned) = (Instant::now(), FIRST_PAUSE, false);
        loop {
            let shared = batch.clone();
            let attempt =
                self.run_syscalls_in_form(form, move |storage| shared.attempt(storage)).await?;
            if let Attempt::Moved(count) = attempt {
                return Ok(count);
            }
            if !has_warned && began.elapsed() > WARN_AFTER {
                has_warned = true;
                self.warn_of_wait(&batch.bytes);
            }
            self.comm.engine().delay(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn warn_of_wait(&self, bytes: &Range<u64>) {
        let engine = self.comm.engine();
        let message = format!(
            "{} has waited {} s for a lock on bytes {} to {} of {}, which is in atomic mode. \
             `lslocks` on each host shows who holds one.",
            engine.proc_table().describe(engine.proc_table().me()),
            WARN_AFTER.as_secs(),
            bytes.start,
            bytes.end - 1,
            self.path().display()
        );
        engine.bootstrap().warn("io_lock_wait", &message);
    }

    /// Fails on every rank unless each can see a lock that rank 0 holds. Some mounts grant locks
    /// that count only on their own host.
    pub(crate) async fn test_locks(&self, team: &Team) -> Result<()> {
        if self.atomic.has_tested_locks.get() {
            return Ok(());
        }
        let byte = LOCK_TEST_OFFSET + (self.comm.id().0 % u64::from(u32::MAX));
        let (byte, is_root) = (byte..byte + 1, team.rank() == 0);
        let tried = self.run_syscalls(|storage| {
            if is_root && storage.is_regular() {
                storage.try_lock(&byte, Direction::Write)
            } else {
                Ok(TryLock::Refused)
            }
        });
        let is_holder = matches!(tried, Ok(TryLock::Acquired));
        let test = async {
            // If another program's lock is in the way, the test can show nothing.
            let is_held = team.max_values([is_holder.into()]).await? != [0];
            let is_visible = match tried {
                Ok(_) if is_held && !is_root => {
                    self.run_syscalls(|it| it.is_locked(&byte, Direction::Write))
                }
                tried => tried.map(|_| true),
            };
            let outcome = match is_visible {
                Ok(true) => Ok(()),
                Ok(false) => Err(locking_error(&self.storage, "each host sees only its own locks")),
                Err(cause) => Err(locking_error(&self.storage, cause)),
            };
            // A lock also vanishes when rank 0 dies or gives up. Rank 0 takes part in the barrier
            // only after every rank has looked, so it has held the lock throughout if that
            // succeeds.
            if team.max_values([outcome.is_err().into()]).await? == [0] {
                return Ok(());
            }
            barrier(team).await?;
            if let Err(error) = &outcome {
                // Few programs look at what a call on a file returns.
                self.comm.engine().bootstrap().warn("io_locks", &error.to_string());
            }
            team.agree(outcome).await
        };
        let outcome = test.await;
        if is_holder {
            // Closing the file releases the lock at the latest, and no data lies under it.
            let _ = self.run_syscalls(|storage| storage.unlock(&byte));
        }
        self.atomic.has_tested_locks.set(outcome.is_ok());
        outcome
    }
}

impl AtomicBatch {
    fn attempt(&self, storage: &Storage) -> Result<Attempt> {
        let mut fairness = self.fairness.lock().unwrap_or_else(PoisonError::into_inner);
        let (direction, marker) = (self.batch.direction, self.marker());
        let has_marker = self.has_marker.load(Relaxed);
        let locked = if has_marker || !fairness.must_give_way(storage, &marker, direction) {
            storage.try_lock(&self.bytes, direction)
        } else {
            Ok(TryLock::Refused)
        };
        if let Ok(TryLock::Refused) = locked {
            if !has_marker && matches!(storage.try_lock(&marker, direction), Ok(TryLock::Acquired))
            {
                self.has_marker.store(true, Relaxed);
            }
            return Ok(Attempt::Refused);
        }
        if has_marker {
            fairness.giving_way_since = None;
            // Closing the file releases the marker at the latest, and until then it only delays
            // others.
            let _ = storage.unlock(&marker);
        }
        locked.map_err(|cause| locking_error(storage, cause))?;
        storage.drop_stale_cache();
        let moved = self.batch.execute(storage);
        let flushed = storage.flush_for_other_hosts();
        storage.unlock(&self.bytes).map_err(|cause| locking_error(storage, cause))?;
        moved.and_then(|count| flushed.map(|()| Attempt::Moved(count)))
    }

    fn marker(&self) -> Range<u64> {
        let moved =
            |offset: u64| MARKERS_OFFSET + offset.min(LOCK_TEST_OFFSET - MARKERS_OFFSET - 1);
        moved(self.bytes.start)..moved(self.bytes.end - 1) + 1
    }
}

impl Fairness {
    fn must_give_way(
        &mut self,
        storage: &Storage,
        marker: &Range<u64>,
        direction: Direction,
    ) -> bool {
        if !storage.is_locked(marker, direction).unwrap_or(false) {
            self.giving_way_since = None;
            return false;
        }
        !deferral(self.giving_way_since.get_or_insert_with(Instant::now).elapsed()).is_zero()
    }
}

fn locking_error(storage: &Storage, cause: impl std::fmt::Display) -> Error {
    error!(UnsupportedOperation, "cannot lock {}: {cause}; {REMEDY}", storage.path().display())
}
