//! The jobs that this job is connected to. If one of them fails, this job is ended (MPI 5.0,
//! "Releasing Connections").

use std::collections::{BTreeMap, BTreeSet};

use convoy_bootstrap::wire::{Failure, FailureCause};
use convoy_core::bootstrap::JobId;

#[derive(Default)]
pub struct Connections {
    /// This job's `Launch::id`, once it has been launched.
    pub launch_id: Option<u64>,
    /// For each other job, the ranks of this one that share a communicator with it.
    ranks: BTreeMap<u64, BTreeSet<u32>>,
}

impl Connections {
    pub fn set_connected(&mut self, rank: u32, job: u64, connected: bool) {
        let ranks = self.ranks.entry(job).or_default();
        if connected {
            ranks.insert(rank);
        } else {
            ranks.remove(&rank);
        }
        if ranks.is_empty() {
            self.ranks.remove(&job);
        }
    }

    /// Drops the connections of a rank that has died.
    pub fn remove_rank(&mut self, rank: u32) {
        self.ranks.retain(|_, ranks| {
            ranks.remove(&rank);
            !ranks.is_empty()
        });
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.ranks.keys().map(|&job| JobId(job))
    }

    /// Whether this job is connected to the failed one. Either job's record suffices, since one may
    /// fail before the other has reported.
    pub fn is_connected_to_failed_job(&self, failure: &Failure) -> bool {
        self.ranks.keys().any(|&job| belongs_to_launch(job, failure.launch))
            || failure.connected.iter().any(|&job| belongs_to_launch(job, self.launch_id))
    }

    /// Whether this job is connected to any job but the failed one.
    pub fn is_connected_to_other_jobs(&self, failure: &Failure) -> bool {
        self.ranks.keys().any(|&job| !belongs_to_launch(job, failure.launch))
    }

    pub fn failure_message(&self, cause_of_failure: Option<FailureCause>) -> Failure {
        Failure {
            launch: self.launch_id,
            connected: self.ranks.keys().copied().collect(),
            cause_of_failure,
        }
    }
}

fn belongs_to_launch(job: u64, launch: Option<u64>) -> bool {
    launch.is_some_and(|launch| JobId(job).has_same_launch(JobId(launch)))
}
