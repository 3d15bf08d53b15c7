//! Mpiexec as the failure detector of a fault-tolerant job.
//!
//! It announces each failure and each revocation to every rank of its family, the launched job with
//! all the jobs that it has spawned. A process that a peer cannot reach is a *suspect*. It is killed
//! before it is announced, so that no rank ever takes a live process for dead.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use convoy_bootstrap::wire::{FamilyEvent, ToChild};
use convoy_core::bootstrap::JobId;
use convoy_core::ft::{CommName, Notice, Revocation};
use convoy_core::peer::Name;

use super::Head;
use crate::protocol::{DownMessage, HostId};

/// How long a suspect may take to be seen dead. Most are dying already, and should be reported with
/// their own cause.
const SUSPECT_GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Tolerance {
    /// When each suspect is to be killed, and what the user is then told.
    suspects: BTreeMap<u32, (Instant, String)>,
    /// The processes of the family's other jobs that ranks cannot reach, and the causes.
    foreign_suspects: BTreeMap<Name, String>,
    failed: HashSet<Name>,
    revoked: HashSet<CommName>,
    /// The family's jobs that have a rank which is neither finalizing nor gone.
    active_jobs: BTreeSet<JobId>,
    /// The failures and the lost hosts so far, which a job that starts later must know too.
    history: Vec<FamilyEvent>,
}

impl Tolerance {
    pub fn deadline(&self) -> Option<Instant> {
        self.suspects.values().map(|&(due, _)| due).min()
    }

    /// Lists what a new job's launcher must be told.
    pub fn events_so_far(&self) -> impl Iterator<Item = FamilyEvent> {
        let active = self.active_jobs.iter().map(|&job| FamilyEvent::Active(job, true));
        self.history.iter().cloned().chain(active)
    }

    fn is_active(&self, job: JobId) -> bool {
        self.active_jobs.iter().any(|active| active.has_same_launch(job))
    }
}

/// The neighbour in the family's tree of launchers from which an event has come.
pub enum Origin<'a> {
    Here,
    Parent,
    Child(&'a str),
}

impl Head {
    fn launch_id(&self) -> Option<JobId> {
        self.dpm_server.connections.launch_id.map(JobId)
    }

    fn is_own(&self, job: JobId) -> bool {
        self.launch_id().is_some_and(|own| own.has_same_launch(job))
    }

    /// Passes an event on to the rest of the family, and acts on it.
    pub(super) fn on_family_event(&mut self, event: FamilyEvent, origin: Origin<'_>) {
        if let FamilyEvent::Notice(Notice::Revoked(Revocation { comm, .. })) = event
            && !self.tolerance.revoked.insert(comm)
        {
            return;
        }
        if let Some(parent) = self.parent.as_mut().filter(|_| !matches!(origin, Origin::Parent)) {
            parent.report_event(event.clone());
        }
        let except = if let Origin::Child(number) = origin { number } else { "" };
        self.dpm_server.child_jobs.send_to_others(except, &ToChild::Event(event.clone()));
        match event {
            FamilyEvent::Notice(notice) => self.notify_ranks(notice),
            FamilyEvent::HostLost(ref name) => {
                self.dpm_server.lost_hosts.insert(name.clone());
                self.tolerance.history.push(event);
            }
            FamilyEvent::Unreachable { process, report } if self.is_own(process.job) => {
                self.suspect(process, report)
            }
            FamilyEvent::Active(job, true) => _ = self.tolerance.active_jobs.insert(job),
            FamilyEvent::Active(job, false) => _ = self.tolerance.active_jobs.remove(&job),
            FamilyEvent::Abandoned(job) if self.is_own(job) => self.kill_abandoned_job(),
            FamilyEvent::Unreachable { .. } | FamilyEvent::Abandoned(_) => {}
        }
    }

    fn notify_ranks(&mut self, notice: Notice) {
        if let &Notice::Failed { job, ref ranks, .. } = &notice {
            for process in ranks.iter().map(|&rank| Name { job, rank }) {
                self.tolerance.failed.insert(process);
                self.tolerance.foreign_suspects.remove(&process);
            }
            self.tolerance.history.push(FamilyEvent::Notice(notice.clone()));
        }
        self.node.handle_down(DownMessage::Notice(notice));
    }

    /// Tells the ranks that have just been launched of the failures before.
    pub(super) fn replay_failures(&mut self) {
        for event in &self.tolerance.history {
            if let FamilyEvent::Notice(notice) = event {
                self.node.handle_down(DownMessage::Notice(notice.clone()));
            }
        }
    }

    /// Acts on the death of ranks that the job outlives.
    pub(super) fn announce_failure(&mut self, ranks: Vec<u32>, cause: String) {
        let Some(job) = self.current_job_id() else { return };
        for &rank in &ranks {
            self.tolerance.suspects.remove(&rank);
            self.deadlock_detector.note_failure(rank);
            self.dpm_server.note_failure(rank, self.rank_states.host_name_of(rank));
        }
        let number = self.job.options.spawn_info.as_ref().map(|it| &it.family_position.number);
        let cause = number.map_or(String::new(), |it| format!("in spawned job {it}, ")) + &cause;
        let notice = Notice::Failed { job, ranks, cause };
        self.on_family_event(FamilyEvent::Notice(notice), Origin::Here);
    }

    /// Returns the id of the MPI program that the ranks run now.
    fn current_job_id(&self) -> Option<JobId> {
        let JobId(launch) = self.launch_id()?;
        Some(JobId(launch.wrapping_add(self.rank_states.programs_before())))
    }

    pub(super) fn on_hosts_lost(&mut self, hosts: &[HostId], message: String) {
        if self.saver.is_some() {
            self.rank_states.has_lost_ranks = true;
            self.dpm_server
                .lost_hosts
                .extend(Vec::from_iter(hosts.iter().map(|&it| self.host_name(it).to_owned())));
        }
        if !self.job.is_fault_tolerant || self.launch_id().is_none() {
            return self.rank_states.fail(1, message);
        }
        for &host in hosts {
            let name = self.job.allocation.hosts[host as usize].name.clone();
            self.on_family_event(FamilyEvent::HostLost(name), Origin::Here);
        }
        for rank in self.rank_states.lose_hosts(hosts, message) {
            self.input.note_chunk_consumed(rank, false);
            self.running_ranks = self.running_ranks.saturating_sub(1);
        }
    }

    /// Acts on a rank's report that it cannot reach a process. The rank waits for an announcement.
    pub(super) fn on_unreachable(&mut self, by: u32, process: Name, cause: &str) {
        // Of two ranks that cannot reach each other, the first to say so stays.
        if self.tolerance.suspects.contains_key(&by) || !self.rank_states.may_need_peers(by) {
            return;
        }
        let report = format!("{} cannot reach it: {cause}", self.rank_states.describe_rank(by));
        if self.is_own(process.job) {
            self.suspect(process, report);
        } else if !self.tolerance.failed.contains(&process)
            && self.tolerance.foreign_suspects.insert(process, report.clone()).is_none()
        {
            self.on_family_event(FamilyEvent::Unreachable { process, report }, Origin::Here);
        }
    }

    fn suspect(&mut self, process @ Name { job, rank }: Name, report: String) {
        if self.rank_states.may_need_peers(rank) {
            self.tolerance.suspects.entry(rank).or_insert((Instant::now() + SUSPECT_GRACE, report));
        } else if !self.tolerance.failed.contains(&process) {
            let cause = format!("rank {rank} has left its job, and {report}");
            let notice = Notice::Failed { job, ranks: vec![rank], cause };
            self.on_family_event(FamilyEvent::Notice(notice), Origin::Here);
        }
    }

    fn kill_abandoned_job(&mut self) {
        if self.rank_states.abandon() {
            self.node.handle_down(DownMessage::Signal(libc::SIGKILL));
        }
    }

    /// Does whatever is due: kills suspects, and lets the ranks leave `MPI_Finalize`.
    pub(super) fn advance_tolerance(&mut self, now: Instant) {
        let Some((launch, job)) = self.launch_id().zip(self.current_job_id()) else { return };
        let is_due = |(_, (due, _)): &(u32, (Instant, String))| *due <= now;
        let overdue: BTreeMap<_, _>;
        (overdue, self.tolerance.suspects) =
            std::mem::take(&mut self.tolerance.suspects).into_iter().partition(is_due);
        for (rank, (_, report)) in overdue {
            if self.rank_states.may_need_peers(rank) {
                let who = self.rank_states.describe_rank(rank);
                self.console.print_message(&format!("warning: killing {who}, since {report}"));
                self.node.handle_down(DownMessage::Kill { rank });
            } else {
                self.suspect(Name { job, rank }, report);
            }
        }
        let is_active = self.rank_states.has_active_ranks();
        if is_active != self.tolerance.is_active(launch) {
            self.on_family_event(FamilyEvent::Active(launch, is_active), Origin::Here);
        }
        // No launcher of the family will answer for a process of a job that is not active.
        let suspects = std::mem::take(&mut self.tolerance.foreign_suspects);
        for (process @ Name { job, rank }, report) in suspects {
            if self.tolerance.is_active(job) {
                self.tolerance.foreign_suspects.insert(process, report);
            } else {
                let cause = format!("rank {rank} of another job is lost, since {report}");
                self.notify_ranks(Notice::Failed { job, ranks: vec![rank], cause });
            }
        }
        let mut connected = self.dpm_server.connections.jobs();
        if !is_active
            && !connected.any(|job| self.tolerance.is_active(job))
            && self.rank_states.let_ranks_leave()
        {
            self.node.handle_down(DownMessage::MayLeave);
        }
    }
}
