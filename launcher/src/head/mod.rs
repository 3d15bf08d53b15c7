//! Mpiexec's event loop. It is the root of the tree of agents, and the one place that decides when
//! a job ends.
//!
//! The head is mpiexec, like Open MPI's head node process (HNP). An agent is Convoy's per-host
//! daemon, like Open MPI's `prted`. A family is a launched job with all the jobs that it has
//! spawned, directly or not.

mod checkpoints;
mod child_jobs;
mod connections;
mod console;
mod deadlock;
mod display;
mod dpm_server;
mod duplicate_signals;
mod files;
mod input;
mod launch;
mod modex;
mod mpir;
mod parent;
mod profile;
mod rank_states;
mod reports;
pub mod spawned;
mod stream_writer;
mod terminal;
mod termination;
mod tolerance;

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::time::{Duration, Instant};

use convoy_bootstrap::wire::{DpmRequest, FamilyEvent};
use convoy_core::bootstrap::JobId;
use convoy_core::ft::Notice;

use self::checkpoints::Saver;
pub use self::checkpoints::resume;
use self::console::Console;
use self::deadlock::DeadlockDetector;
use self::display::ExitCodes;
use self::dpm_server::DpmServer;
use self::duplicate_signals::{DuplicateSignalFilter, SignalReceiver};
use self::input::StdinForwarder;
use self::mpir::ProcessTable;
use self::parent::Parent;
use self::rank_states::{Action, RankStates};
use self::reports::StackRequest;
use self::terminal::RawTerminal;
use self::tolerance::{Origin, Tolerance};
use crate::job::Job;
use crate::job::options::Options;
use crate::node::channel::Channel;
use crate::node::signal_relay::SignalRelay;
use crate::node::{Node, limits, remote};
use crate::plan::placement::Topologies;
use crate::protocol::{
    DownMessage, Host, HostId, MPIEXEC_HOST, RankEvent, ShellKind, Stream, UpMessage,
};
use crate::query::QueryServer;
use crate::rendezvous;

/// Runs a job to its end, and returns mpiexec's exit status.
pub fn run(mut options: Options) -> crate::Result<u8> {
    let (meeting, is_savable) = (options.take_rendezvous()?, options.saving.directory.is_some());
    rendezvous::run_if_wanted(meeting, is_savable, |members| {
        options.remote_shell_options.members = members;
        run_job(Job::describe(options)?)
    })
}

fn run_job(mut job: Job) -> crate::Result<u8> {
    if mpir::is_being_debugged() {
        // The debugger may stop mpiexec for any length of time.
        job.shell.heartbeat_timeout = 0;
    }
    let remote_hosts = job.remote_hosts_to_start()?;
    job.options.display.report_pid()?;
    if let Some(directory) = job.options.saving.directory.clone() {
        return checkpoints::run_savable(job, &directory);
    }
    Head::start(job, remote_hosts, None, None)
        .and_then(Head::run)
        .map_err(|cause| limits::describe_error(&cause))
}

struct Head {
    job: Job,
    node: Node,
    console: Console,
    rank_states: RankStates,
    deadlock_detector: DeadlockDetector,
    query_server: QueryServer,
    stack_request: Option<StackRequest>,
    process_table: ProcessTable,
    raw_terminal: Option<RawTerminal>,
    started: Instant,
    input: StdinForwarder,
    /// The hosts that have yet to answer.
    unready_hosts: BTreeSet<HostId>,
    topologies: Topologies,
    warned_topics: HashSet<String>,
    timeout_at: Option<Instant>,
    /// When mpiexec exits at the latest. It is set once this job and all that it has spawned are
    /// being ended.
    exit_deadline: Option<Instant>,
    remind_at: Option<Instant>,
    /// How many ranks have been launched and have not exited.
    running_ranks: usize,
    exit_codes: Option<ExitCodes>,
    duplicate_signals: DuplicateSignalFilter,
    signal_relay: SignalRelay,
    dpm_server: DpmServer,
    parent: Option<Parent>,
    tolerance: Tolerance,
    /// This is set in a savable job.
    saver: Option<Saver>,
}

impl Head {
    pub fn start(
        job: Job,
        remote_hosts: Vec<Host>,
        control: Option<Channel>,
        saver: Option<Saver>,
    ) -> io::Result<Self> {
        let mut node = Node::new()?;
        let mut console = Console::new(node.registry(), job.options.style.clone());
        for warning in &job.warnings {
            console.print_message(&format!("warning: {warning}"));
        }
        let starts_no_slurm_step = remote_hosts.iter().all(remote::is_local)
            && matches!(job.shell.shell_kind, ShellKind::Slurm);
        let needs_relay = starts_no_slurm_step && job.options.spawn_info.is_none();
        let own = saver.is_none().then_some(MPIEXEC_HOST);
        let unready_hosts = remote_hosts.iter().map(|host| host.id).chain(own).collect();
        let host = job.allocation.hosts[MPIEXEC_HOST as usize].clone();
        node.handle_down(DownMessage::Connect {
            host,
            descendants: remote_hosts,
            shell: job.shell.clone(),
        });
        let parent = control.zip(job.options.spawn_info.as_ref());
        Ok(Self {
            parent: parent
                .map(|(control, it)| Parent::new(node.registry(), control, it))
                .transpose()?,
            dpm_server: DpmServer::new(&job)?,
            timeout_at: job
                .timeout
                .map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
            query_server: QueryServer::open(node.registry(), saver.is_some())?,
            deadlock_detector: DeadlockDetector::default(),
            stack_request: None,
            process_table: ProcessTable::default(),
            raw_terminal: None,
            started: Instant::now(),
            job,
            node,
            console,
            rank_states: RankStates::default(),
            input: StdinForwarder::default(),
            unready_hosts,
            topologies: Topologies::new(),
            warned_topics: HashSet::new(),
            exit_deadline: None,
            remind_at: None,
            running_ranks: 0,
            exit_codes: None,
            tolerance: Tolerance::default(),
            saver,
            duplicate_signals: DuplicateSignalFilter::default(),
            signal_relay: if needs_relay {
                SignalRelay::after_delay()
            } else {
                SignalRelay::Absent
            },
        })
    }

    /// Returns the job's exit status.
    pub fn run(self) -> io::Result<u8> {
        let (status, Self { dpm_server, parent, rank_states, node: _node, .. }) =
            self.run_to_end()?;
        drop(dpm_server);
        if let Some(parent) = parent {
            parent.report_ended(rank_states.status(), rank_states.has_survivor);
        }
        Ok(status)
    }

    fn run_to_end(mut self) -> io::Result<(u8, Self)> {
        loop {
            self.handle_signals();
            self.handle_spawned_jobs();
            for report in std::mem::take(&mut self.node.reports) {
                self.on_report(report);
            }
            let now = Instant::now();
            if self.timeout_at.take_if(|due| *due <= now).is_some() {
                self.on_timeout();
            }
            self.track_grace_period(now);
            if self.job.is_fault_tolerant {
                self.advance_tolerance(now);
            }
            self.advance_checkpoint(now);
            if let Some(query_id) = self.deadlock_detector.query_to_send(now) {
                self.node.handle_down(DownMessage::ConfirmStall { query_id });
            }
            if self.process_table.break_if_due(now) {
                self.node.handle_down(DownMessage::Release);
            }
            self.serve_queries();
            self.finish_reports(now);
            self.run_actions();
            if let Some(codes) = self.exit_codes.take_if(|_| self.node.is_done()) {
                self.console.print(Stream::Out, codes.report());
            }
            if self.node.is_done()
                && let Some(report) =
                    self.dpm_server.snapshots.write_profile(self.rank_states.size())
            {
                self.console.print_message(&report);
            }
            while let Err((status, message)) = self.console.flush() {
                self.rank_states.fail(status, message);
                self.run_actions();
            }
            if self.saver.as_ref().is_none_or(Saver::lets_input_through) {
                self.input.forward_next_chunk(&mut self.node);
            }

            if self.console.queued_bytes() == 0
                && (self.node.is_done() || !self.rank_states.is_ending())
                && let Some(parent) = &mut self.parent
            {
                parent.terminate_spawning_rank();
            }
            let finished = self.node.is_done()
                && self.dpm_server.child_jobs.is_empty()
                && self.console.queued_bytes() == 0;
            if finished || self.exit_deadline.is_some_and(|due| due <= now) {
                return Ok((self.rank_states.family_status(), self));
            }
            let deadlines = [
                self.timeout_at,
                self.exit_deadline,
                self.remind_at,
                self.deadlock_detector.confirm_at,
                self.signal_relay.deadline(),
                self.tolerance.deadline(),
                self.stack_request.as_ref().map(|request| request.deadline),
                self.process_table.breakpoint_at,
                self.saver.as_ref().and_then(Saver::deadline),
            ];
            self.node
                .poll_once(self.console.output_capacity(), deadlines.into_iter().flatten().min())?;
        }
    }

    fn run_actions(&mut self) {
        for action in std::mem::take(&mut self.rank_states.actions) {
            match action {
                Action::PrintMessage(message) => self.print_message(message),
                Action::SendEntry { host, key, entry } => {
                    self.node.handle_down(DownMessage::Entry { host, key, entry })
                }
                Action::CompleteRound(round) => {
                    if let Some(parent) =
                        self.parent.as_mut().filter(|_| !self.rank_states.is_ending())
                    {
                        parent.report_started(
                            JobId(self.dpm_server.connections.launch_id.unwrap_or_default()),
                            self.dpm_server.ranks_per_program.clone(),
                            self.dpm_server.used_slots.clone(),
                        );
                    }
                    self.node.handle_down(
                        match self.rank_states.entries_for_other_library(round) {
                            Some(entries) => DownMessage::AllEntries { round, entries },
                            None => DownMessage::Fenced { round },
                        },
                    );
                }
                Action::Warn(message) => self.console.print_message(&format!("warning: {message}")),
                Action::AnnounceFailure { ranks, cause } => self.announce_failure(ranks, cause),
                Action::End => {
                    mpir::report_abort();
                    self.end_with_connected_jobs()
                }
            }
        }
    }

    fn print_message(&mut self, message: String) {
        let message = match &mut self.parent {
            Some(parent) => parent.hold_if_starting(message),
            None => Some(message),
        };
        if let Some(message) = message {
            self.console.print_message(&message);
        }
    }

    fn on_report(&mut self, report: UpMessage) {
        match report {
            UpMessage::Ready { host, topology } => {
                self.topologies.insert(host, topology);
                if self.unready_hosts.remove(&host)
                    && self.unready_hosts.is_empty()
                    && !self.rank_states.is_ending()
                {
                    self.launch();
                }
            }
            UpMessage::Rank(rank, event) => {
                match event {
                    RankEvent::InputConsumed { wants_more } => {
                        self.input.note_chunk_consumed(rank, wants_more)
                    }
                    RankEvent::Exited { exit, .. } => {
                        if let Some(codes) = &mut self.exit_codes {
                            codes.record(rank, exit);
                        }
                        self.input.note_chunk_consumed(rank, false);
                        self.stack_request.iter_mut().for_each(|request| request.forget(rank));
                        self.raw_terminal.take_if(|_| self.job.options.debugged_rank == Some(rank));
                        self.running_ranks = self.running_ranks.saturating_sub(1);
                    }
                    RankEvent::JoinedOnOtherLibrary { ref protocol } => {
                        self.on_other_library(protocol)
                    }
                    RankEvent::Unreachable { process, ref cause } => {
                        self.on_unreachable(rank, process, cause)
                    }
                    RankEvent::Revoked(ref revocation) => {
                        let notice = Notice::Revoked(revocation.clone());
                        self.on_family_event(FamilyEvent::Notice(notice), Origin::Here);
                    }
                    _ => {}
                }
                if let Some(saver) = &mut self.saver {
                    saver.on_rank_event(rank, &event);
                }
                let verdict = self.deadlock_detector.record(rank, &event);
                let had_arrived = self.rank_states.has_arrived(rank);
                self.rank_states.record(rank, event);
                if !had_arrived && self.rank_states.has_arrived(rank) {
                    self.process_table.note_arrival();
                }
                if let Some(verdict) = verdict {
                    self.on_deadlock(verdict);
                }
            }
            UpMessage::Process { rank, pid, program }
                if (rank as usize) < self.rank_states.size() =>
            {
                self.rank_states.pids[rank as usize] = Some(pid as u32);
                self.process_table.record(rank, self.rank_states.host_name_of(rank), pid, &program);
            }
            UpMessage::Stacks(stacks) => {
                if let Some(request) = &mut self.stack_request {
                    request.record(stacks);
                }
            }
            UpMessage::Output { rank, stream, bytes } => {
                self.console.write_rank_output(rank, stream, bytes)
            }
            UpMessage::Warn { topic, message } => {
                if self.warned_topics.insert(topic) {
                    self.console.print_message(&format!("warning: {message}"));
                }
            }
            UpMessage::Caught { host, signal } => {
                self.on_signal(signal, SignalReceiver::Agent(host))
            }
            UpMessage::Dpm(to, DpmRequest::Spawn(_)) if self.rank_states.is_ending() => {
                self.node.handle_down(DownMessage::Dpm {
                    to,
                    answer: Err("the job is being ended".into()),
                });
            }
            UpMessage::Dpm(from, request) => {
                if let DpmRequest::Abandon(job) = request {
                    self.on_family_event(FamilyEvent::Abandoned(job), Origin::Here);
                }
                let past_events = self.tolerance.events_so_far();
                self.dpm_server.serve(&self.job, &mut self.node, (from, request), past_events)
            }
            UpMessage::HostsLost { hosts, message } => self.on_hosts_lost(&hosts, message),
            UpMessage::Failure { status, message } => self.rank_states.fail(status, message),
            UpMessage::Save(host, report) => {
                if let Some(saver) = &mut self.saver {
                    saver.on_host_report(host, report);
                }
            }
            UpMessage::Verified => {
                if self.saver.as_mut().is_some_and(Saver::was_last_to_verify) {
                    self.node.handle_down(DownMessage::Restore);
                }
            }
            UpMessage::Process { .. } | UpMessage::Heartbeat | UpMessage::Done => {}
        }
        self.run_actions();
    }

    fn on_other_library(&mut self, protocol: &str) {
        let fact =
            format!("this job is running on another MPI library than Convoy, over {protocol}");
        let needs = [
            (self.job.shell.is_encrypted, "--encrypt"),
            (self.job.is_fault_tolerant, "--with-ft"),
            (self.saver.is_some(), "--checkpoint-dir"),
        ];
        match needs.iter().find(|(is_needed, _)| *is_needed) {
            Some((_, option)) => {
                self.rank_states.fail(1, format!("{fact}, and {option} needs Convoy; give --abi"))
            }
            None if self.warned_topics.insert("another library".into()) => {
                self.console.print_message(&fact)
            }
            None => {}
        }
    }

    fn is_debugged(&self) -> bool {
        self.job.options.debugged_rank.is_some() || mpir::is_being_debugged()
    }

    /// Returns a host's name. The hosts of a resumed job keep their ids, which are then not those of
    /// the allocation.
    fn host_name(&self, id: HostId) -> &str {
        let hosts = self.saver.as_ref().map_or(&self.job.allocation.hosts, |saver| &saver.hosts);
        hosts.iter().find(|host| host.id == id).map_or("a host", |host| &host.name)
    }
}
