//! The options of a spawned job, which come from `MPI_Comm_spawn` and from its parent's.
//!
//! A family is a launched job with all the jobs that it has spawned, directly or not.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use convoy_bootstrap::wire::{LaunchRequest, Spawn, SpawnCommand};
use serde::{Deserialize, Serialize};

use super::Job;
use super::environment::Environment;
use super::options::{AppContext, Options, SpawnInfo, StdinTarget};
use super::output::OutputStyle;
use super::remote_shell::RemoteShellOptions;
use super::table;
use crate::Result;
use crate::plan::hostfile::{Entry, Slots};
use crate::plan::policy::BindTo;
use crate::text::parse_count;

/// The info keys that are other spellings of mpiexec's options.
const KEYS_AS_OPTIONS: [(&str, &str); 14] = [
    ("host", "--host"),
    ("hosts", "--host"),
    ("add-host", "--host"),
    ("hostfile", "--hostfile"),
    ("add-hostfile", "--hostfile"),
    ("wdir", "--wdir"),
    ("path", "--path"),
    ("soft", "--soft"),
    ("map_by", "--map-by"),
    ("rank_by", "--rank-by"),
    ("bind_to", "--bind-to"),
    ("npernode", "--npernode"),
    ("mpi_initial_errhandler", "--initial-errhandler"),
    ("mpi_memory_alloc_kinds", "--memory-alloc-kinds"),
];

/// The options that hold for all of a family of jobs.
#[derive(Serialize, Deserialize)]
pub struct InheritedOptions {
    pool: Vec<Entry>,
    environment: Environment,
    remote_shell_options: RemoteShellOptions,
    ignore_batch_allocation: bool,
    mca: Vec<(String, String)>,
    tune: Vec<PathBuf>,
    prefix: Option<PathBuf>,
    style: OutputStyle,
    /// The options for placement, if they are to be inherited.
    placement_options: Vec<(String, Vec<OsString>)>,
    no_oversubscription: bool,
    no_local: bool,
    hwthreads_as_cpus: bool,
}

impl InheritedOptions {
    pub fn from_job(
        Job { options, allocation, policies, .. }: &Job,
        lost_hosts: &BTreeSet<String>,
    ) -> Self {
        let policy = &policies[0];
        let is_inherited = policy.is_inherited && !policy.has_line_per_rank();
        let entry = |host_slots: &crate::plan::hosts::HostSlots| {
            let host = allocation.hosts[host_slots.host as usize].clone();
            let slots = host_slots.slots.map_or(Slots::Cores, Slots::Count);
            let (name, user, port) = (host.name, host.user, host.port);
            Entry {
                name,
                user,
                port,
                slots,
                max_slots: host_slots.max_slots,
                has_open_mpi_syntax: true,
            }
        };
        Self {
            pool: allocation
                .pool
                .iter()
                .map(entry)
                .filter(|it| !lost_hosts.contains(&it.name))
                .collect(),
            environment: options.environment.clone(),
            remote_shell_options: options.remote_shell_options.clone(),
            ignore_batch_allocation: options.ignore_batch_allocation,
            mca: options.mca.clone(),
            tune: options.tune.clone(),
            prefix: options.prefix.clone(),
            style: options.style.clone(),
            placement_options: if is_inherited {
                options.placement_options.clone()
            } else {
                Vec::new()
            },
            no_oversubscription: policy.no_oversubscription,
            no_local: policy.no_local,
            hwthreads_as_cpus: policy.hwthreads_as_cpus,
        }
    }

    /// Applies these options to a spawned job's, and returns the hosts that the job may use.
    fn apply_to_spawned_job(self, options: &mut Options) -> Result<Vec<Entry>> {
        let Self { no_oversubscription, no_local, hwthreads_as_cpus, .. } = self;
        table::change_policy(options, move |policy| {
            policy.no_oversubscription = no_oversubscription;
            (policy.no_local, policy.hwthreads_as_cpus) = (no_local, hwthreads_as_cpus);
        });
        options.environment = self.environment;
        (options.remote_shell_options, options.ignore_batch_allocation) =
            (self.remote_shell_options, self.ignore_batch_allocation);
        (options.mca, options.tune) = (self.mca, self.tune);
        (options.prefix, options.style) = (self.prefix, self.style);
        // The first job's time limit covers the family.
        options.timeout = Some(0);
        for (name, values) in &self.placement_options {
            table::find_option(name)?.apply(options, values)?;
        }
        options
            .policy_changes
            .extend(options.current_app.policy_changes.drain(..).map(|(_, change)| change));
        options.placement_options = self.placement_options;
        Ok(self.pool)
    }
}

pub fn spawned_job_options(
    LaunchRequest { spawn, family_position, used_slots, inherited_options }: LaunchRequest,
) -> Result<Options> {
    let Spawn { programs, port, job, directory, variables } = spawn;
    let (mut options, directory) = (Options::default(), PathBuf::from(directory));
    // Spawned ranks are unbound by default, since the CPUs are already divided among the parent
    // job's ranks.
    table::change_policy(&mut options, |policy| policy.bind_to = Some(BindTo::Nothing));
    let inherited_options =
        inherited_options.map(|bytes| postcard::from_bytes::<InheritedOptions>(&bytes)).transpose();
    let inherited_options =
        inherited_options.map_err(|cause| format!("cannot read mpiexec's options: {cause}"))?;
    let pool = inherited_options
        .map(|inherited_options| inherited_options.apply_to_spawned_job(&mut options))
        .transpose()?;
    let exports = &mut options.environment.exports;
    exports.retain(|(name, _)| variables.iter().all(|(other, _)| other != name));
    exports.extend(variables.into_iter().map(|(name, value)| (name, Some(value))));
    options.stdin = StdinTarget::Ranks(Vec::new());
    options.style.spawned_job_number = Some(family_position.number.clone());
    for spawn_command in programs {
        add_program(&mut options, spawn_command, &directory)?;
    }
    options.spawn_info = Some(SpawnInfo {
        parent_port: port,
        parent_job: job,
        family_position,
        used_slots,
        pool,
        directory,
    });
    Ok(options)
}

fn add_program(options: &mut Options, spawn_command: SpawnCommand, directory: &Path) -> Result<()> {
    let SpawnCommand { command, ranks, info } = spawn_command;
    if command.first().is_none_or(|program| program.is_empty()) {
        return Err("a program's name is empty".into());
    }
    options.current_app = AppContext { command, count: Some(ranks), ..AppContext::default() };
    for (key, value) in &info {
        apply_info_key(options, key, value)
            .map_err(|problem| format!("the info key {key}: {problem}"))?;
    }
    let mut app = std::mem::take(&mut options.current_app);
    let files = app.hosts.files.iter_mut().map(|file| &mut file.path);
    for path in files.chain(&mut app.directory).chain(&mut app.search_directories) {
        *path = directory.join(&path);
    }
    options.apps.push(app);
    Ok(())
}

/// Applies one info key. An unknown key is ignored (MPI 5.0, "The Info Object").
fn apply_info_key(options: &mut Options, key: &str, value: &str) -> Result<()> {
    let mut apply =
        |option, value: &str| table::find_option(option)?.apply(options, &[value.into()]);
    match (key, KEYS_AS_OPTIONS.iter().find(|(known, _)| *known == key)) {
        (_, Some(&(_, option))) => apply(option, value)?,
        ("appnum", _) => options.current_app.app_number = Some(parse_count(value, 0)?),
        ("env", _) => {
            let lines = value.lines().filter(|line| !line.is_empty());
            let assignments = lines.map(|line| super::options::split_assignment(line.as_ref()));
            options.current_app.environment.exports.extend(assignments);
        }
        _ => {}
    }
    Ok(())
}
