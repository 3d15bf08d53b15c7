//! The ranks of this host: starting them, watching them, and ending them.
//!
//! `index` is a rank's position among those of this host. A wrapper is a program, such as a script,
//! that is started as a rank and runs the MPI process.

mod inspection;
mod pmi;
mod requests;
mod saving;

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use convoy_bootstrap::wire::Welcome;
use convoy_core::bootstrap::HostMap;
use convoy_core::ft::{CommName, Notice};
use mio::{Interest, Registry};
use rustix::process::Rlimit;

pub(super) use self::pmi::PmiAccess;
use self::pmi::{PmiServers, pmi_job};
use super::clients::Clients;
use super::events::{EventSource, register_nonblocking};
use super::limits;
use super::memory::OomKills;
use super::modex::ModexCache;
use super::output::OutputPipes;
use super::process::{MpiProcess, RankProcess};
use super::spawn::Spawner;
use super::version3::{self, FullModex};
use crate::protocol::{Exit, Host, Launch, RankEvent, Requester, Stream, UpMessage};
use crate::signals::DUPLICATE_SIGNAL_WINDOW;
use crate::stack::Tracer;

/// How long the ranks' background processes may go on writing, once all the ranks have exited.
const BACKGROUND_OUTPUT_GRACE: Duration = Duration::from_secs(1);

pub struct LocalRanks {
    pub outputs: OutputPipes,
    pub clients: Clients,
    pub pmi: Option<PmiServers>,
    tracer: Tracer,
    watches_ranks: bool,
    /// The welcomes that are held back for a debugger, each with its rank's index.
    held_welcomes: Option<Vec<(usize, Welcome)>>,
    /// The processes, in order of rank.
    processes: Vec<RankProcess>,
    running: usize,
    welcome: Welcome,
    /// The table of host names. It is sent only to ranks that speak protocol version 3.
    host_names: Vec<String>,
    modex: ModexCache,
    /// The round of entries that ranks of protocol version 3 wait for.
    full_modex: Option<FullModex>,
    /// The failures that have been announced, for the ranks that join later.
    failures: Vec<Notice>,
    /// The revocations that mpiexec has had. Most members of a communicator revoke it at once.
    revoked: HashSet<CommName>,
    oom_kills: OomKills,
    /// This host, and the id that was given to its latest `DpmRequest`.
    last_requester: Requester,
    ending: bool,
    /// Whether the grace period also covers the processes that a rank's wrapper leaves behind in
    /// its process group.
    waits_for_process_groups: bool,
    kill_at: Option<Instant>,
    /// A signal that the ranks have got from the batch system itself, and when.
    signal_sent_by_slurm: Option<(i32, Instant)>,
    close_output_at: Option<Instant>,
    /// The earliest time at which the exit status of a lost MPI process becomes overdue.
    next_exit_status_deadline: Option<Instant>,
}

impl LocalRanks {
    pub fn new(registry: &Registry, launch: &Launch, host: &Host) -> io::Result<Self> {
        Ok(Self {
            outputs: OutputPipes::default(),
            clients: Clients::listen(registry, launch.ranks.len())?,
            pmi: None,
            tracer: Tracer::default(),
            watches_ranks: launch.watches_ranks,
            held_welcomes: launch.holds_ranks.then(Vec::new),
            processes: Vec::new(),
            running: 0,
            welcome: welcome(launch, host),
            modex: ModexCache::new(launch.ranks.iter().filter(|plan| plan.host == host.id).count()),
            host_names: version3::host_names(launch),
            full_modex: None,
            failures: Vec::new(),
            revoked: HashSet::new(),
            oom_kills: OomKills::at_job_start(&host.name),
            last_requester: Requester { host: host.id, request_id: 0 },
            ending: false,
            waits_for_process_groups: false,
            kill_at: None,
            signal_sent_by_slurm: None,
            close_output_at: None,
            next_exit_status_deadline: None,
        })
    }

    /// Starts the ranks of this host. It stops at the first that cannot be started, and reports
    /// why.
    pub fn start(
        &mut self,
        registry: &Registry,
        launch: &Launch,
        host: &Host,
        descriptor_limit: Rlimit,
        reports: &mut Vec<UpMessage>,
    ) -> io::Result<()> {
        let local_plans: Vec<_> =
            launch.ranks.iter().enumerate().filter(|(_, plan)| plan.host == host.id).collect();
        limits::check_descriptors(local_plans.len())?;
        let agent_address = &self.clients.address;
        let spawner = Spawner {
            launch,
            host,
            local_size: local_plans.len(),
            agent_address,
            descriptor_limit,
        };
        for group in local_plans.chunk_by(|(_, one), (_, next)| one.program == next.program) {
            let program = group[0].1.program;
            let located = spawner.locate(&launch.programs[program as usize], reports);
            let Ok(located) = located.map_err(|failure| reports.push(failure)) else {
                return Ok(());
            };
            if located.may_load_other_mpi && self.pmi.is_none() {
                let job = pmi_job(launch, host, self.welcome.hosts.clone());
                self.pmi = Some(PmiServers::new(registry, job, launch)?);
            }
            for &(rank, _) in group {
                let index = self.processes.len();
                let pmi = self.pmi.as_mut().filter(|_| located.may_load_other_mpi);
                let pmi = pmi.map(|servers| servers.admit(registry, index)).transpose()?;
                let started = spawner.start(&located, rank, index, pmi);
                let Ok(started) = started.map_err(|failure| reports.push(failure)) else {
                    return Ok(());
                };
                let rank = rank as u32;
                if let Some(stdin) = &started.stdin {
                    register_nonblocking(
                        registry,
                        stdin,
                        EventSource::Input(index),
                        Interest::WRITABLE,
                    )?;
                }
                self.processes.push(RankProcess::new(
                    rank,
                    launch.programs[program as usize].app_number.unwrap_or(program),
                    started.pid,
                    located.directory.clone(),
                    started.stdin,
                    started.lifeline,
                ));
                self.running += 1;
                reports.push(UpMessage::Process {
                    rank,
                    pid: started.pid,
                    program: located.file.clone(),
                });
                let is_interactive = launch.debugged.is_some_and(|it| it.rank == rank);
                self.outputs.add(registry, rank, Stream::Out, started.stdout, is_interactive)?;
                self.outputs.add(registry, rank, Stream::Err, started.stderr, is_interactive)?;
            }
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.have_ended() && self.outputs.is_empty()
    }

    fn have_ended(&self) -> bool {
        let is_in_grace_period = self.waits_for_process_groups && self.kill_at.is_some();
        self.running == 0 && !(is_in_grace_period && self.processes.iter().any(|it| it.group_alive))
    }

    pub fn deadline(&self, accepts_output: bool) -> Option<Instant> {
        let only_output_is_open = self.have_ended() && !self.outputs.is_empty();
        let close_output_at =
            only_output_is_open.then(|| self.close_output_at.unwrap_or_else(Instant::now));
        let for_output =
            [self.outputs.deadline(), close_output_at].into_iter().filter(|_| accepts_output);
        for_output.chain([self.kill_at, self.next_exit_status_deadline]).flatten().min()
    }

    /// Reads up to about `output_capacity` bytes of output, and does whatever is due.
    pub fn advance(&mut self, output_capacity: usize, reports: &mut Vec<UpMessage>) {
        let now = Instant::now();
        if self.kill_at.take_if(|due| *due <= now).is_some() {
            self.signal(libc::SIGKILL);
        }
        if self.next_exit_status_deadline.take_if(|due| *due <= now).is_some() {
            self.report_missing_exit_statuses(now, reports);
        }
        if output_capacity == 0 {
            self.close_output_at = None;
            return;
        }
        self.outputs.read_ready(output_capacity, reports);
        if self.have_ended()
            && *self.close_output_at.get_or_insert(now + BACKGROUND_OUTPUT_GRACE) <= now
        {
            self.outputs.close_all(reports);
        }
    }

    fn report_missing_exit_statuses(&mut self, now: Instant, reports: &mut Vec<UpMessage>) {
        for process in self.processes.iter_mut().filter(|process| process.running) {
            let MpiProcess::Lost(Some(due)) = process.mpi_process else { continue };
            if due <= now {
                process.mpi_process = MpiProcess::Lost(None);
                reports.push(UpMessage::Rank(process.rank, RankEvent::DisconnectedWithoutFinalize));
            } else {
                self.next_exit_status_deadline =
                    Some(self.next_exit_status_deadline.map_or(due, |next| next.min(due)));
            }
        }
    }

    /// Records a child's exit. The child is a rank, or an orphaned descendant of one.
    pub fn on_child_exit(&mut self, pid: i32, exit: Exit, reports: &mut Vec<UpMessage>) {
        let Some(index) = self.processes.iter().position(|p| p.running && p.pid == pid) else {
            for process in self.processes.iter_mut().filter(|it| !it.running) {
                process.signal(0);
            }
            return;
        };
        self.drain_requests(index, reports);
        self.serve_pmi(index, reports);
        self.serve_pmix(reports);
        self.report_core(index, exit, reports);
        let process = &mut self.processes[index];
        process.running = false;
        process.signal(0);
        self.running -= 1;
        self.outputs.drain(process.rank, reports);
        if !process.was_told_to_end {
            reports.extend(self.oom_kills.warning_if_oom_killed(process.rank, exit));
        }
        reports.push(UpMessage::Rank(
            process.rank,
            RankEvent::Exited { exit, was_told_to_end: process.was_told_to_end },
        ));
    }

    pub fn signal(&mut self, signal: i32) {
        for process in &mut self.processes {
            process.signal(signal);
        }
    }

    pub fn kill(&mut self, rank: u32) {
        if let Some(index) = self.index_of(rank) {
            self.processes[index].signal(libc::SIGKILL);
        }
    }

    pub fn note_signal_sent_by_slurm(&mut self, signal: i32) {
        self.signal_sent_by_slurm = Some((signal, Instant::now()));
    }

    /// Signals the ranks, unless they have just got that signal.
    pub fn forward_signal(&mut self, signal: i32) {
        let is_duplicate = |&mut (other, at): &mut (i32, Instant)| {
            other == signal && at.elapsed() < DUPLICATE_SIGNAL_WINDOW
        };
        if self.signal_sent_by_slurm.take_if(is_duplicate).is_none() {
            self.signal(signal);
        }
    }

    pub fn end(&mut self, signal: i32, grace: Duration, reports: &mut Vec<UpMessage>) {
        if !self.ending {
            for index in 0..self.processes.len() {
                self.drain_requests(index, reports);
                let process = &mut self.processes[index];
                process.was_told_to_end = !matches!(process.mpi_process, MpiProcess::Lost(_));
            }
            self.ending = true;
            // On SIGINT and SIGQUIT, a wrapper shell waits for its foreground program before it
            // exits, and its background jobs ignore the signal. So there is no need to wait for the
            // rest of the process group.
            self.waits_for_process_groups = !matches!(signal, libc::SIGINT | libc::SIGQUIT);
        }
        self.kill_at = self.kill_at.into_iter().chain([Instant::now() + grace]).min();
        self.forward_signal(signal);
        self.signal(libc::SIGCONT);
    }

    pub fn queue_input(&mut self, rank: u32, bytes: Bytes, reports: &mut Vec<UpMessage>) {
        if let Some(index) = self.index_of(rank) {
            self.processes[index].queue_input(bytes, reports);
        }
    }

    pub fn flush_input(&mut self, index: usize, reports: &mut Vec<UpMessage>) {
        self.processes[index].flush_input(reports);
    }

    fn index_of(&self, rank: u32) -> Option<usize> {
        self.processes.binary_search_by_key(&rank, |process| process.rank).ok()
    }
}

fn welcome(launch: &Launch, host: &Host) -> Welcome {
    Welcome {
        id: launch.id,
        secret: launch.secret,
        hosts: HostMap::from_hosts(launch.ranks.iter().map(|plan| plan.host)),
        host_name: launch.host_names[host.id as usize].clone(),
        app_number: 0,
        universe_size: launch.universe_size,
        oversubscribed: launch.oversubscribed[host.id as usize],
        parent_port: launch.parent_port.clone(),
        is_fault_tolerant: launch.is_fault_tolerant,
        is_savable: launch.is_savable,
    }
}
