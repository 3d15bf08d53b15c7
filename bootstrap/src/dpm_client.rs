//! Carries out a rank's requests for dynamic processes: through Convoy's launcher if that started
//! the rank, and otherwise in the rank itself.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. On its own host, mpiexec acts as
//! the agent. A family is a launched job with all the jobs that it has spawned, directly or not.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use convoy_core::bootstrap::RankInfo;
use convoy_core::descriptor::with_stdio_reserved;

use crate::names::Names;
use crate::wire::{
    self, Decoder, DpmReply, DpmRequest, DpmResult, FamilyPosition, LaunchRequest, MAX_REQUEST,
    SPAWNED_FLAG, Spawn, ToParent, UsedSlots,
};
use crate::{launched, stdio, system};

/// A rank's way to spawn jobs and to publish names. Its calls block, and any thread may make them.
pub struct DpmClient(Backend);

enum Backend {
    /// Requests go to the agent, whose socket has this name.
    Agent(OsString),
    Local(Local),
}

/// The state of a rank that has no agent, and so starts launchers and publishes names itself.
struct Local {
    /// The path of the `convoy` program.
    launcher: PathBuf,
    family_position: FamilyPosition,
    /// The slots that this process's own job takes.
    used_slots: OnceLock<UsedSlots>,
    names: Mutex<Names>,
    child_jobs: Mutex<ChildJobs>,
}

#[derive(Default)]
struct ChildJobs {
    /// How many spawns have been attempted. The count gives each new job its number.
    spawn_count: u64,
    running: Vec<ChildJob>,
}

/// The launcher of a spawned job.
struct ChildJob {
    process: Child,
    control: UnixStream,
    decoder: Decoder,
    /// The job's [`FamilyPosition::number`].
    number: String,
    used_slots: UsedSlots,
}

impl DpmClient {
    /// Makes the client. `launcher` returns the path of this installation's `convoy` program.
    pub fn new(rank_info: &RankInfo, launcher: impl FnOnce() -> PathBuf) -> Self {
        if let Some(address) = std::env::var_os(wire::AGENT_VARIABLE) {
            return Self(Backend::Agent(address));
        }
        let RankInfo { job, universe_size, .. } = rank_info;
        Self(Backend::Local(Local {
            launcher: launcher(),
            family_position: FamilyPosition::first(job.id.0, *universe_size),
            used_slots: OnceLock::new(),
            names: Mutex::new(Names::new(job.id.0)),
            child_jobs: Mutex::default(),
        }))
    }

    /// Returns a second client of the same agent, or `None` if Convoy's launcher did not start this
    /// process.
    pub fn clone_if_launched_by_convoy(&self) -> Option<Self> {
        let Backend::Agent(address) = &self.0 else { return None };
        Some(Self(Backend::Agent(address.clone())))
    }

    /// Records the slots that this process's own job uses, unless mpiexec keeps track of them.
    pub fn record_used_slots(&self, used_slots: impl FnOnce() -> UsedSlots) {
        if let Backend::Local(local) = &self.0 {
            local.used_slots.get_or_init(used_slots);
        }
    }

    pub fn run(&self, request: DpmRequest) -> DpmResult {
        match (&self.0, request) {
            (Backend::Agent(address), request) => launched::send_dpm_request(address, request),
            (Backend::Local(local), DpmRequest::Name(request)) => lock(&local.names).serve(request),
            // There is nothing to record. Each spawned job's launcher learns of connections from
            // its own ranks. Only a job that mpiexec has started can be fault tolerant.
            (Backend::Local(_), DpmRequest::Connections { .. } | DpmRequest::Abandon(_)) => {
                Ok(DpmReply::Done)
            }
            (Backend::Local(_), DpmRequest::ProfileSnapshot(_)) => {
                Err("there is no mpiexec to keep it".into())
            }
            (Backend::Local(local), DpmRequest::Spawn(spawn)) => local.spawn(spawn),
        }
    }

    /// Waits for the jobs that this process launched, and then unpublishes its names, as mpiexec
    /// would. It does nothing if mpiexec started this process.
    pub fn close(&self) {
        if let Backend::Local(local) = &self.0 {
            lock(&local.child_jobs).running.drain(..).for_each(ChildJob::wait);
            *lock(&local.names) = Names::new(local.family_position.family_id);
        }
    }
}

impl Local {
    fn spawn(&self, spawn: Spawn) -> DpmResult {
        let request = {
            let mut child_jobs = lock(&self.child_jobs);
            child_jobs.running.extract_if(.., ChildJob::has_ended).for_each(ChildJob::wait);
            child_jobs.spawn_count += 1;
            let used_slots = child_jobs
                .running
                .iter()
                .flat_map(|job| &job.used_slots)
                .chain(self.used_slots.get().into_iter().flatten());
            let family_position = self.family_position.child(child_jobs.spawn_count);
            LaunchRequest {
                spawn,
                family_position,
                used_slots: used_slots.cloned().collect(),
                inherited_options: None,
            }
        };
        let (process, control) = start_launcher(Command::new(&self.launcher), &request)?;
        let (decoder, number) = (Decoder::new(MAX_REQUEST), request.family_position.number);
        let mut job = ChildJob { process, control, decoder, number, used_slots: UsedSlots::new() };
        match job.next_report() {
            Some(ToParent::Started { job: id, counts, used_slots }) => {
                lock(&self.child_jobs).running.push(ChildJob { used_slots, ..job });
                Ok(DpmReply::Spawned(id, counts))
            }
            last_report => {
                job.wait();
                Err(start_failure_reason(last_report))
            }
        }
    }
}

impl ChildJob {
    fn next_report(&mut self) -> Option<ToParent> {
        self.decoder.receive(&self.control).ok()
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    fn wait(mut self) {
        while let Some(report) = self.next_report() {
            if let ToParent::Ended { status: status @ 1.., .. } = report {
                stdio::say(&format!("spawned job {} ended with status {status}", self.number));
            }
        }
        // The wait fails if the program has reaped the child itself.
        let _ = self.process.wait();
    }
}

/// Starts `convoy` as the launcher of a spawned job, and returns it with its control socket.
pub fn start_launcher(
    mut convoy: Command,
    request: &LaunchRequest,
) -> Result<(Child, UnixStream), String> {
    let program = PathBuf::from(convoy.get_program());
    let start = move || -> io::Result<_> {
        let (control, theirs) = with_stdio_reserved(UnixStream::pair)?;
        convoy.args([SPAWNED_FLAG, &wire::VERSION.to_string()]).stdin(OwnedFd::from(theirs));
        let process = convoy.spawn()?;
        drop(convoy);
        // If the launcher has exited already, its last report tells why.
        let _ = system::send_all(&control, &wire::encode(request));
        Ok((process, control))
    };
    start().map_err(|cause| format!("cannot run {}, which starts jobs: {cause}", program.display()))
}

/// Returns the reason why a job did not start, given its launcher's last report.
pub fn start_failure_reason(last_report: Option<ToParent>) -> String {
    match last_report {
        Some(ToParent::Refused(reason)) => reason,
        _ => "the new job's launcher ended before the job had started".into(),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
