//! The bootstrap of a singleton: a process that no launcher started, and that is the only rank of
//! its job.
//!
//! A rank that has been blocked in MPI for a while makes a `Stall`, a report of what it waits for.
//! Convoy's launcher collects those to detect deadlocks. A singleton has no launcher, so it judges
//! its own report.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use convoy_core::Result;
use convoy_core::bootstrap::{Bootstrap, Job, RankInfo};
use convoy_core::stall::{DeadlockDetector, Stall, nothing_in_flight};

use crate::report::{self, DEADLOCK, DEADLOCK_STATUS, Rank, State};
use crate::{stdio, system};

pub struct Singleton {
    rank_info: RankInfo,
    entry: RefCell<Vec<u8>>,
    warned: Mutex<BTreeSet<String>>,
}

impl Singleton {
    pub fn new() -> Result<Self> {
        let (id, secret) = system::random_job_id_and_secret()?;
        let job = Job::on_one_host(id, secret, 1, &system::host_name());
        let universe_size =
            std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
        let rank_info =
            RankInfo { job, rank: 0, app_number: 0, universe_size, oversubscribed: false };
        Ok(Self { rank_info, entry: RefCell::default(), warned: Mutex::default() })
    }
}

impl Bootstrap for Singleton {
    fn rank_info(&self) -> &RankInfo {
        &self.rank_info
    }

    fn put(&self, entry: &[u8]) -> Result<()> {
        self.entry.replace(entry.to_vec());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, _rank: u32) -> Result<Vec<u8>> {
        Ok(self.entry.borrow().clone())
    }

    fn warn(&self, topic: &str, message: &str) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(topic.to_owned()) {
            stdio::warn(message);
        }
    }

    fn abort(&self, status: i32, message: &str) -> ! {
        crate::abort_outside_job(status, message)
    }

    fn finalize(&self) {}

    fn deadlock_detector(&self) -> Option<&dyn DeadlockDetector> {
        Some(self)
    }
}

/// In a job of one, the rank's own stall proves a deadlock.
impl DeadlockDetector for Singleton {
    fn stalled(&self, stall: &Stall) {
        if stall.inconclusive_reason.is_none()
            && !stall.has_paused_senders
            && nothing_in_flight([stall])
        {
            let rank = Rank {
                host: &self.rank_info.job.local_host_name,
                pid: Some(std::process::id()),
                state: State::Stalled(stall),
            };
            self.abort(DEADLOCK_STATUS.into(), &format!("{DEADLOCK}\n{}", report::render(&[rank])));
        }
    }

    fn withdraw_stall(&self) {}

    fn query_descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn confirm(&self) {}

    /// A launcher asks for confirmation once every rank is blocked. The only rank is blocked now,
    /// so this answers as if a launcher had asked.
    fn dismiss_query(&self) -> bool {
        true
    }
}
