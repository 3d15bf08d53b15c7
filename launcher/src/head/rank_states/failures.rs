//! The ranks of a job that may outlive some of them.

use bytes::Bytes;

use super::{Action, OnDeath, Phase, RankStates};
use crate::protocol::HostId;

impl RankStates {
    /// Ends the job, or lets it go on without these ranks.
    pub(super) fn on_death(&mut self, ranks: Vec<u32>, status: u8, cause: String) {
        // A wrapper passes on a signal as 128 plus its number. A higher status, such as that of
        // `exit(-1)`, is the program's own.
        self.has_lost_ranks |= (1..=libc::SIGRTMAX()).contains(&(i32::from(status) - 128));
        if self.on_death == OnDeath::EndJob || self.is_ending() {
            return self.fail(status, cause);
        }
        for &rank in &ranks {
            self.set_phase(rank, Phase::Failed);
        }
        self.failed.extend(&ranks);
        self.status_of_failed.get_or_insert(status);
        if self.on_death != OnDeath::GoOnSilently {
            self.actions.push(Action::Warn(format!("the job goes on, although {cause}")));
        }
        // The other ranks are told no stack.
        let cause = cause.lines().next().unwrap_or_default().to_owned();
        self.actions.push(Action::AnnounceFailure { ranks, cause });
        self.put_for_failed_ranks();
    }

    /// Gives each failed rank an empty modex entry, so that no other waits for it to start.
    pub(super) fn put_for_failed_ranks(&mut self) {
        for key in self.modex.missing_entries(&self.failed) {
            self.put(key, Bytes::new());
        }
    }

    /// Fails the ranks of hosts that are lost, and returns those that had not exited.
    pub fn lose_hosts(&mut self, hosts: &[HostId], message: String) -> Vec<u32> {
        let is_lost = |&rank: &u32| hosts.contains(&self.hosts[rank as usize]);
        let ranks = Vec::from_iter(self.running_ranks().filter(is_lost));
        self.on_death(ranks.clone(), 1, format!("mpiexec has {message}"));
        ranks
    }

    /// Notes that all ranks are about to be killed, and returns false if that is known already.
    pub fn abandon(&mut self) -> bool {
        std::mem::replace(&mut self.on_death, OnDeath::GoOnSilently) != OnDeath::GoOnSilently
    }

    pub fn has_active_ranks(&self) -> bool {
        self.active > 0
    }

    /// Whether a rank is alive, and has not been told that it may leave.
    pub fn may_need_peers(&self, rank: u32) -> bool {
        self.phases.get(rank as usize).is_some_and(|&it| it.is_active() || it == Phase::Leaving)
    }

    /// Notes that the ranks in `MPI_Finalize` may leave, and returns whether there are any.
    pub fn let_ranks_leave(&mut self) -> bool {
        let has_any = self.leaving > 0;
        for rank in (0..self.size()).take_while(|_| has_any) {
            if self.phases[rank] == Phase::Leaving {
                self.set_phase(rank as u32, Phase::Closing);
            }
        }
        has_any
    }

    /// Returns how many MPI programs the ranks have run before their current one.
    pub fn programs_before(&self) -> u64 {
        self.first_joins.len().saturating_sub(1) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_status_of_a_signal_counts_as_a_lost_rank() {
        for (status, is_lost) in [(1, false), (128, false), (129, true), (137, true), (255, false)]
        {
            let mut states = RankStates::default();
            states.on_death(vec![0], status, String::new());
            assert_eq!(states.has_lost_ranks, is_lost, "{status}");
        }
    }
}
