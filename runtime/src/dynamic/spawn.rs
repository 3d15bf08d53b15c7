//! Spawns a job, and connects a spawned job to its parents.

use std::rc::Rc;

pub use convoy_bootstrap::wire::SpawnCommand;
use convoy_bootstrap::wire::{DpmReply, DpmRequest, Spawn, UsedSlots, is_forwarded};
use convoy_core::bootstrap::JobId;
use convoy_core::coll::Form;
use convoy_core::comm::Comm;
use convoy_core::info::Info;
use convoy_core::peer::Peer;
use convoy_core::{Class, Error, Result, error};

use crate::Process;
use crate::internal_coll;

/// The outcome of a spawn, which every rank of the parents gets.
pub struct Spawned {
    pub comm: Result<Rc<Comm>>,
    /// For each program, how many ranks were asked for and how many were started.
    pub counts: Vec<(u32, u32)>,
}

impl Process {
    /// Implements `MPI_Comm_spawn_multiple`. Only `root` calls `programs`. An `Err` means that the
    /// arguments are wrong, and a failure to launch is in the [`Spawned`].
    pub fn spawn(
        &self,
        comm: &Rc<Comm>,
        root: usize,
        programs: impl FnOnce() -> Result<Vec<SpawnCommand>>,
    ) -> Result<Spawned> {
        let (team, mut port) = (comm.next_team(Form::Blocking), None);
        let mut commands = Vec::new();
        let count = || {
            commands = programs()?;
            Ok(commands.iter().map(|spawn_command| spawn_command.ranks).collect())
        };
        let requested: Vec<u32> = self.block_on(internal_coll::bcast_result(&team, root, count))?;
        let mut children = None;
        let launch = || {
            let launched = self.launch(commands, port.insert(self.open_port()?));
            launched.inspect(|&(job, _)| children = Some(job))
        };
        let started = self.block_on(internal_coll::bcast_result(&team, root, launch));
        let connected = started.and_then(|(job, started)| {
            children = Some(job);
            let port = port.as_deref().unwrap_or_default();
            Ok((self.accept_children(comm, root, port, job)?, started))
        });
        if let Some(job) = children.filter(|_| connected.is_err() && self.is_fault_tolerant()) {
            let client = self.dpm_client();
            // Without mpiexec there is no job left to end.
            let _ = self.in_helper_thread(|| client.run(DpmRequest::Abandon(job)));
        }
        if let Some(port) = port {
            self.close_port(&port)?;
        }
        let (comm, started) = match connected {
            Ok((comm, started)) => (Ok(comm), started),
            Err(error) => (Err(error), vec![0; requested.len()]),
        };
        Ok(Spawned { comm, counts: requested.into_iter().zip(started).collect() })
    }

    /// Waits until the new ranks have all called `MPI_Init`, and returns their job and how many run
    /// each program.
    fn launch(&self, programs: Vec<SpawnCommand>, port: &str) -> Result<(JobId, Vec<u32>)> {
        let directory = std::env::current_dir()
            .map_err(|cause| error!(Spawn, "cannot find the working directory: {cause}"))?;
        let variables = std::env::vars_os().filter(|(name, _)| is_forwarded(name));
        let (port, directory, variables) = (port.into(), directory.into(), variables.collect());
        let spawn = Spawn { programs, port, job: self.rank_info().job.id.0, directory, variables };
        let client = self.dpm_client();
        client.record_used_slots(|| self.used_slots());
        match self.in_helper_thread(|| client.run(DpmRequest::Spawn(spawn)))? {
            Ok(DpmReply::Spawned(job, counts)) => Ok((job, counts)),
            Ok(_) => Err(error!(Intern, "mpiexec answered another question")),
            Err(reason) => Err(Error::new(Class::Spawn, reason)),
        }
    }

    /// Returns how many ranks this job has on each of its hosts.
    fn used_slots(&self) -> UsedSlots {
        let (proc_table, hosts) = (self.engine().proc_table(), &self.rank_info().job.hosts);
        let name_and_rank_count = |host| {
            let first = hosts.ranks_on(host).next()?;
            Some((proc_table.host_name(Peer(first)), hosts.ranks_on(host).count() as u32))
        };
        (0..hosts.host_count()).filter_map(name_and_rank_count).collect()
    }

    /// Connects to the job that spawned this one, if any, while MPI starts.
    pub(crate) fn connect_to_parents(&self) -> Result<()> {
        let Some(port) = self.engine().bootstrap().parent_port() else { return Ok(()) };
        let parent = self.connect(self.world(), 0, || Ok((port.into(), Info::new())));
        let parent =
            parent.map_err(|error| error.context("cannot join the job that spawned this"))?;
        self.dpm.parent.set(Some(parent));
        Ok(())
    }

    /// Returns the intercommunicator to the parents. Only the first call gets it.
    pub fn take_parent(&self) -> Option<Rc<Comm>> {
        self.dpm.parent.take()
    }
}
