//! Describes the ranks for a report.

use std::collections::BTreeMap;

use convoy_bootstrap::report::{self, Rank, State};
use convoy_core::stall::Stall;

use super::{Phase, RankStates};
use crate::head::modex::ModexWait;

impl RankStates {
    /// Describes what every rank is doing.
    pub fn report(&self, stalls: &BTreeMap<u32, Stall>) -> String {
        let waits = self.modex.waits();
        let state = |rank: usize| match (stalls.get(&(rank as u32)), self.phases[rank]) {
            (Some(stall), _) => State::Stalled(stall),
            (_, Phase::Started) => State::Other("before MPI_Init"),
            (_, Phase::Joined) if waits.contains_key(&(rank as u32)) => match waits[&(rank as u32)]
            {
                ModexWait::Fence => {
                    State::Other("in MPI_Init or a session, waiting for all ranks to start")
                }
                ModexWait::EntryOf(peer) => State::AwaitsStartOf(peer),
            },
            (_, Phase::Joined) => {
                State::Other("not blocked in MPI (computing, polling or communicating)")
            }
            (_, Phase::Aborted) => State::Other("aborting"),
            (_, Phase::Leaving | Phase::Closing) => State::Other("in MPI_Finalize"),
            (_, Phase::Failed) => State::Other("failed"),
            (_, Phase::Finalized) => State::Other("after MPI_Finalize"),
            (_, Phase::Idle) => State::Other("outside MPI, with no session open"),
            (_, Phase::Exited) => State::Exited,
        };
        report::render(&self.for_report(state))
    }

    /// Describes the stacks, each with the ranks that have it.
    pub fn report_stacks(&self, ranks_by_stack: BTreeMap<String, Vec<usize>>) -> String {
        report::render_stacks(&self.for_report(|_| State::Other("")), ranks_by_stack)
    }

    fn for_report<'a>(&'a self, state: impl Fn(usize) -> State<'a>) -> Vec<Rank<'a>> {
        let describe = |rank: usize| Rank {
            host: self.host_name_of(rank as u32),
            pid: self.pids[rank].filter(|_| self.is_running(rank)),
            state: state(rank),
        };
        (0..self.size()).map(describe).collect()
    }

    fn is_running(&self, rank: usize) -> bool {
        !matches!(self.phases[rank], Phase::Exited | Phase::Failed)
    }

    pub fn running_ranks(&self) -> impl Iterator<Item = u32> {
        (0..self.size() as u32).filter(|&rank| self.is_running(rank as usize))
    }
}
