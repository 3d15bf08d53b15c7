//! Waiting for a [`Mutex`] that another rank holds.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use convoy_core::{Result, error};

use super::Sm;
use super::mutex::{Guard, Mutex};

/// A waiter spins for about as long as a short access takes.
const SPINS: usize = 256;
/// It then yields so that an owner on the same CPU can finish, and sleeps after this many yields.
const YIELDS: usize = 16;
/// Nobody wakes a sleeper, since the owner would have to look for one after every access. A sleeper
/// therefore tries again after pauses that double between these bounds.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// Finding out whether the owner is alive takes several system calls, so a sleeper seldom checks.
const CHECK_OWNER_EVERY: Duration = Duration::from_millis(100);
const WARN_AFTER: Duration = Duration::from_secs(5);

impl Sm {
    /// Takes a mutex. If its owner has died, this fails, since the owner may have left the data half
    /// updated. It also frees the mutex, unless the job is fault tolerant: there every survivor must
    /// get the error.
    pub(super) async fn lock_mutex<'a>(&self, mutex: &'a Mutex) -> Result<Guard<'a>> {
        for _ in 0..YIELDS {
            for _ in 0..SPINS {
                if let Some(guard) = self.try_if_free(mutex) {
                    return Ok(guard);
                }
                std::hint::spin_loop();
            }
            std::thread::yield_now();
        }
        mutex.sleepers.fetch_add(1, Relaxed);
        let acquired = self.sleep_until_acquired(mutex).await;
        mutex.sleepers.fetch_sub(1, Relaxed);
        acquired
    }

    /// Reads before it writes, so that waiters do not take the cache line from the owner.
    fn try_if_free<'a>(&self, mutex: &'a Mutex) -> Option<Guard<'a>> {
        if mutex.owner().is_none() { mutex.try_lock(self.rank) } else { None }
    }

    async fn sleep_until_acquired<'a>(&self, mutex: &'a Mutex) -> Result<Guard<'a>> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        let (mut next_check, mut has_warned) = (CHECK_OWNER_EVERY, false);
        loop {
            if let Some(guard) = self.try_if_free(mutex) {
                return Ok(guard);
            }
            if self.is_fault_tolerant() {
                self.comm.check()?;
            }
            self.comm.engine().delay(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            let waited = began.elapsed();
            let owner = mutex.owner().filter(|&owner| owner < self.comm.size());
            let Some(owner) = owner.filter(|_| waited >= next_check) else { continue };
            next_check = waited + CHECK_OWNER_EVERY;
            if !self.is_fault_tolerant()
                && self.target_locks(owner).process.has_ended()
                && mutex.take_over(owner, self.rank).is_some()
            {
                return Err(error!(
                    ProcAborted,
                    "{} ended in the middle of an access to a window, whose memory may be half \
                     updated; look for what ended it",
                    self.describe_rank(owner)
                ));
            }
            if !has_warned && waited >= WARN_AFTER {
                has_warned = true;
                self.warn_of_wait(owner);
            }
        }
    }

    fn is_fault_tolerant(&self) -> bool {
        self.comm.engine().pml().failure_detector().is_some()
    }

    fn warn_of_wait(&self, owner: usize) {
        let message = format!(
            "{} has waited {} s for {}, process {}, to finish one access to a window. See whether \
             that process is stopped, or is paging.",
            self.describe_rank(self.rank),
            WARN_AFTER.as_secs(),
            self.describe_rank(owner),
            self.target_locks(owner).process.id()
        );
        self.comm.engine().bootstrap().warn("osc_sm_wait", &message);
    }

    fn describe_rank(&self, rank: usize) -> impl std::fmt::Display {
        self.comm.engine().proc_table().describe(self.comm.group().peer(rank))
    }
}

/// Leaves a free mutex to its sleepers until one has had the time to wake. Otherwise a rank that
/// makes long accesses in a loop would always take it first.
pub fn yield_to_sleepers(mutex: &Mutex) {
    let began = Instant::now();
    while mutex.owner().is_none()
        && mutex.sleepers.load(Relaxed) != 0
        && began.elapsed() < 2 * LONGEST_PAUSE
    {
        std::thread::yield_now();
    }
}
