//! The state of every rank, and what each event means for the job. It does no I/O.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. A stall is a blocked rank's
//! report of what it waits for. A modex round is one exchange of entries: a rank's Nth put belongs
//! to round N.

mod description;
mod failures;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use convoy_bootstrap::abort_status;
use convoy_bootstrap::wire::FailureCause;

use super::modex::ModexStore;
use crate::protocol::{EntryKey, Exit, HostId, Launch, RankEvent};
use crate::signals;

/// How many different abort messages are shown. Ranks often say the same with their own numbers.
const MAX_ABORT_MESSAGES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The rank has not called `MPI_Init`, and may never.
    Started,
    Joined,
    /// The rank has ended all its sessions, and may open another.
    Idle,
    Aborted,
    /// The rank of a fault-tolerant job waits in `MPI_Finalize` for the others.
    Leaving,
    /// It has been told that it may leave, and is closing its connections.
    Closing,
    Finalized,
    Exited,
    /// The rank has died, and the job goes on.
    Failed,
}

impl Phase {
    /// Whether other ranks must stay for this one.
    fn is_active(self) -> bool {
        matches!(self, Self::Started | Self::Joined | Self::Idle | Self::Aborted)
    }
}

/// What the death of a rank means for its job.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OnDeath {
    #[default]
    EndJob,
    GoOn,
    /// The job goes on, and ends with that rank's status.
    GoOnAndFail,
    /// No parent wants the spawned job any more, and its ranks are being killed.
    GoOnSilently,
}

/// Why a job is being ended. An `Abort` may only be a reaction to a rank's death, so a death that
/// is reported later replaces it as the cause.
#[derive(Clone, Copy, PartialEq)]
enum EndCause {
    Abort,
    Other,
}

/// A rank that has joined, and its version of the ranks' protocol. Another MPI library has none.
#[derive(Clone, Copy)]
struct Join {
    version: Option<u32>,
    rank: u32,
}

pub enum Action {
    PrintMessage(String),
    SendEntry {
        host: HostId,
        key: EntryKey,
        entry: Bytes,
    },
    /// Tells the agents that every rank has put its modex entry of this round.
    CompleteRound(u32),
    Warn(String),
    AnnounceFailure {
        ranks: Vec<u32>,
        cause: String,
    },
    End,
}

#[derive(Default)]
pub struct RankStates {
    /// What the caller must do next. The caller empties the list.
    pub actions: Vec<Action>,
    host_names: Vec<String>,
    hosts: Vec<HostId>,
    phases: Vec<Phase>,
    pub pids: Vec<Option<u32>>,
    /// The ranks that have crashed and not yet exited, each with its stack if that is known.
    crashes: BTreeMap<u32, Option<String>>,
    /// How many MPI programs have joined as each rank. A script may run several, one after another.
    join_counts: Vec<usize>,
    /// The first join of each of those programs.
    first_joins: Vec<Join>,
    modex: ModexStore,
    status: Option<u8>,
    /// Why the job is being ended, if it is.
    cause: Option<EndCause>,
    abort_messages: HashSet<String>,
    on_death: OnDeath,
    /// The other ranks go on when one exits with a nonzero status outside MPI.
    pub tolerates_nonzero_status: bool,
    /// How many ranks are in a phase that [is active](Phase::is_active), and how many are leaving.
    active: usize,
    leaving: usize,
    /// The ranks that the job has outlived, and the exit status of the first.
    failed: Vec<u32>,
    status_of_failed: Option<u8>,
    /// Some rank, here or in a job that this one has spawned, has ended in good order.
    pub has_survivor: bool,
    /// A rank has been killed, or lost with its host.
    pub has_lost_ranks: bool,
}

impl RankStates {
    pub fn note_launch(&mut self, launch: &Launch, on_death: OnDeath) {
        (self.on_death, self.active) = (on_death, launch.ranks.len());
        self.host_names.clone_from(&launch.host_names);
        self.hosts = launch.ranks.iter().map(|plan| plan.host).collect();
        self.phases = vec![Phase::Started; self.hosts.len()];
        self.pids = vec![None; self.hosts.len()];
        self.join_counts = vec![0; self.hosts.len()];
        self.modex = ModexStore::new(self.hosts.len());
    }

    /// Notes that every rank has been restored, in the middle of its MPI program.
    pub fn note_restored(&mut self) {
        self.phases.fill(Phase::Joined);
    }

    /// Returns the exit status, apart from the ranks that the job has outlived.
    pub fn status(&self) -> u8 {
        self.status.unwrap_or(0)
    }

    /// Returns the exit status of a whole family, which this job began.
    pub fn family_status(&self) -> u8 {
        let counts_failed = self.on_death == OnDeath::GoOnAndFail || !self.has_survivor;
        self.status.or(self.status_of_failed.filter(|_| counts_failed)).unwrap_or(0)
    }

    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    pub fn is_ending(&self) -> bool {
        self.cause.is_some()
    }

    /// Ends the job, unless it is ending already.
    pub fn fail(&mut self, status: u8, message: String) {
        if !self.is_ending() {
            self.actions.push(Action::PrintMessage(message));
            self.end(status, EndCause::Other);
        }
    }

    /// Marks the job as ending, for a caller that ends the ranks itself.
    pub fn mark_interrupted(&mut self, status: u8) {
        self.status.get_or_insert(status);
        self.cause = Some(EndCause::Other);
    }

    /// Notes that a job which this one spawned is being ended. Unless one of that job's ranks died,
    /// the first cause may lie in this job, and may not have been reported yet.
    pub fn on_child_job_failed(&mut self, FailureCause { status, died }: FailureCause) {
        if died && self.cause == Some(EndCause::Abort) {
            (self.cause, self.status) = (None, None);
        }
        if !self.is_ending() {
            self.end(status, if died { EndCause::Other } else { EndCause::Abort });
        }
    }

    pub fn on_child_job_ended(&mut self, status: u8, has_survivor: bool) {
        self.has_survivor |= has_survivor;
        self.status = self.status.or((status != 0).then_some(status));
    }

    /// Marks the job as ending along with another, for a caller that ends the ranks itself.
    pub fn mark_ending_with_other_job(&mut self) {
        self.cause.get_or_insert(EndCause::Abort);
    }

    /// Returns the cause of the job's failure, if that lies in this job or in one that it spawned.
    pub fn cause_of_failure(&self) -> Option<FailureCause> {
        Some(FailureCause { status: self.status?, died: self.cause? == EndCause::Other })
    }

    fn end(&mut self, status: u8, cause: EndCause) {
        self.status.get_or_insert(status);
        self.cause = Some(cause);
        self.actions.push(Action::End);
    }

    pub fn record(&mut self, rank: u32, event: RankEvent) {
        let Some(&phase) = self.phases.get(rank as usize) else {
            return self
                .fail(1, format!("an agent spoke of rank {rank}, which the job does not have"));
        };
        match event {
            // Its wrapper may still exit, or try to run another program.
            _ if phase == Phase::Failed => {}
            RankEvent::Joined { version } => {
                self.set_phase(rank, Phase::Joined);
                self.check_version(Join { version: Some(version), rank });
            }
            RankEvent::JoinedOnOtherLibrary { .. } => {
                self.set_phase(rank, Phase::Joined);
                self.check_version(Join { version: None, rank });
            }
            RankEvent::Crashed(stack) => drop(self.crashes.insert(rank, stack)),
            RankEvent::Idle(false) => self.set_phase(rank, Phase::Joined),
            RankEvent::Idle(true) => self.set_phase(rank, Phase::Idle),
            RankEvent::Leaving => self.set_phase(rank, Phase::Leaving),
            RankEvent::Finalized => {
                self.has_survivor = true;
                self.set_phase(rank, Phase::Finalized);
            }
            RankEvent::Put { round, entry } => {
                self.put(EntryKey { round, rank }, entry);
                self.put_for_failed_ranks();
            }
            RankEvent::Fence => self.modex.enter_fence(rank),
            RankEvent::Get(key) if key.rank as usize >= self.hosts.len() => {
                self.fail(
                    1,
                    format!(
                        "{} asked for rank {}, which the job does not have",
                        self.describe_rank(rank),
                        key.rank
                    ),
                );
            }
            RankEvent::Get(key) => {
                if let Some(entry) = self.modex.get(rank, key) {
                    let host = self.hosts[rank as usize];
                    self.actions.push(Action::SendEntry { host, key, entry });
                }
            }
            RankEvent::Aborted { status, message } => {
                self.set_phase(rank, Phase::Aborted);
                self.on_abort(status, message);
            }
            RankEvent::DisconnectedWithoutFinalize => {
                let (who, crash) = (self.describe_rank(rank), self.describe_crash(rank));
                self.on_death(
                    vec![rank],
                    1,
                    format!("{who} ended without calling MPI_Finalize{crash}"),
                );
            }
            RankEvent::Exited { exit, was_told_to_end } => {
                self.set_phase(rank, Phase::Exited);
                self.on_exit(rank, phase, exit, was_told_to_end);
            }
            RankEvent::InputConsumed { .. }
            | RankEvent::Unreachable { .. }
            | RankEvent::Revoked(_)
            | RankEvent::Savable
            | RankEvent::Stepped { .. }
            | RankEvent::Stalled(_)
            | RankEvent::StallConfirmed { .. }
            | RankEvent::StallWithdrawn => {}
        }
        if let Some(gone) = self.modex.exited_while_awaited().filter(|_| !self.is_ending()) {
            let who = self.describe_rank(gone);
            self.fail(
                1,
                format!("{who} exited without calling MPI_Init, where other ranks wait for it"),
            );
        }
    }

    fn set_phase(&mut self, rank: u32, phase: Phase) {
        let old = std::mem::replace(&mut self.phases[rank as usize], phase);
        self.active = self.active + usize::from(phase.is_active()) - usize::from(old.is_active());
        self.leaving += usize::from(phase == Phase::Leaving);
        self.leaving -= usize::from(old == Phase::Leaving);
    }

    /// Ends the job if two ranks that must communicate have different releases' transports.
    fn check_version(&mut self, join: Join) {
        let program = self.join_counts[join.rank as usize];
        self.join_counts[join.rank as usize] += 1;
        let Some(&first) = self.first_joins.get(program) else {
            return self.first_joins.push(join);
        };
        if first.version != join.version {
            let (old, new) =
                if join.version < first.version { (join, first) } else { (first, join) };
            let (older, newer) = (self.describe_rank(old.rank), self.describe_rank(new.rank));
            let message = match old.version.zip(new.version) {
                Some((old, new)) => format!(
                    "the program of {older} contains an older release of Convoy (protocol {old}), so \
                     it cannot communicate with {newer} (protocol {new}): build it again"
                ),
                None => format!(
                    "{older} runs on another MPI library, so it cannot communicate with {newer}, \
                     which runs on Convoy: give --abi"
                ),
            };
            self.fail(1, message);
        }
    }

    /// Returns the entries of a round that has just ended, if the ranks' library needs them all.
    pub fn entries_for_other_library(&self, round: u32) -> Option<Vec<Bytes>> {
        self.first_joins.last()?.version.is_none().then(|| self.modex.entries_of(round))
    }

    /// Whether a rank has joined, or has exited without joining.
    pub fn has_arrived(&self, rank: u32) -> bool {
        self.phases.get(rank as usize).is_some_and(|&phase| phase != Phase::Started)
    }

    /// Returns the lines that follow the news of a rank's death.
    fn describe_crash(&mut self, rank: u32) -> String {
        match self.crashes.remove(&rank) {
            Some(Some(stack)) => format!("\n  rank {rank}: {stack}"),
            Some(None) => "\n  to see where, give --get-stack-traces, or allow core files with `ulimit -c unlimited`".into(),
            None => String::new(),
        }
    }

    fn put(&mut self, key: EntryKey, entry: Bytes) {
        let stored = self.modex.put(key, entry.clone());
        let hosts =
            stored.waiting_ranks.into_iter().map(|waiting_rank| self.hosts[waiting_rank as usize]);
        for host in BTreeSet::from_iter(hosts) {
            self.actions.push(Action::SendEntry { host, key, entry: entry.clone() });
        }
        if stored.completes_round {
            self.actions.push(Action::CompleteRound(key.round));
        }
    }

    /// Shows an abort's message, and ends the job. A message that many ranks give is shown once.
    fn on_abort(&mut self, status: i32, message: String) {
        if self.cause != Some(EndCause::Other)
            && self.abort_messages.len() < MAX_ABORT_MESSAGES
            && self.abort_messages.insert(message.clone())
        {
            self.actions.push(Action::PrintMessage(message));
        }
        if !self.is_ending() {
            self.end(abort_status(status), EndCause::Abort);
        }
    }

    fn on_exit(&mut self, rank: u32, phase: Phase, exit: Exit, was_told_to_end: bool) {
        let (who, crash) = (self.describe_rank(rank), self.describe_crash(rank));
        let status = exit.status();
        let what = match exit {
            Exit::Code(code) => format!("{who} exited with status {code}"),
            Exit::Signal(signal) => {
                format!("{who} was killed by {}", signals::describe(signal.into()))
            }
        };
        match (phase, exit) {
            _ if was_told_to_end => {}
            (Phase::Started | Phase::Idle | Phase::Finalized, Exit::Code(0)) => {
                self.has_survivor = true
            }
            (Phase::Started | Phase::Idle, Exit::Code(_)) if self.tolerates_nonzero_status => {
                self.status.get_or_insert(status);
            }
            (Phase::Aborted | Phase::Exited | Phase::Failed, _) => {}
            (Phase::Started | Phase::Idle, _) => self.on_death(vec![rank], status, what + &crash),
            (Phase::Finalized, _) => {
                if matches!(exit, Exit::Signal(_)) && !self.is_ending() {
                    self.actions
                        .push(Action::PrintMessage(format!("{what}, after MPI_Finalize{crash}")));
                }
                let is_tolerated =
                    matches!(exit, Exit::Signal(_)) && self.on_death != OnDeath::EndJob;
                if is_tolerated { &mut self.status_of_failed } else { &mut self.status }
                    .get_or_insert(status);
            }
            (Phase::Joined | Phase::Leaving | Phase::Closing, _) => {
                // A peer can report the loss of a rank before that rank's exit status is in.
                if self.cause == Some(EndCause::Abort) && status != 0 {
                    (self.cause, self.status) = (None, None);
                }
                let detail = if matches!(exit, Exit::Code(_)) {
                    " without calling MPI_Finalize"
                } else {
                    ""
                };
                self.on_death(vec![rank], status.max(1), format!("{what}{detail}{crash}"));
            }
        }
        if self.phases[rank as usize] == Phase::Exited {
            self.modex.note_exit(rank);
        }
    }

    pub fn describe_rank(&self, rank: u32) -> String {
        format!("rank {rank} on {}", self.host_name_of(rank))
    }

    pub fn host_name_of(&self, rank: u32) -> &str {
        &self.host_names[self.hosts[rank as usize] as usize]
    }
}
