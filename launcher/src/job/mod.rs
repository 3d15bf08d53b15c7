//! A job as the user described it: the options, with the parameters and the environment applied.

mod command_line;
mod environment;
mod layout;
pub mod options;
pub mod output;
pub mod pattern;
mod policies;
mod remote_shell;
mod resources;
pub mod saving;
pub mod spawned;
pub mod table;
pub mod targets;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use convoy_bootstrap::{CheckpointSettings, FtSettings, LocalSettings, MappingSettings};
use convoy_core::mca::{self, COMMAND_LINE_VARIABLE, Registry, Sources, TUNE_VARIABLE};

use self::environment::{Export, Inheritance, Variables};
use self::options::{AppContext, Options};
use self::policies::PolicyDefaults;
use self::table::variables;
use crate::plan::hosts::Allocation;
use crate::plan::policy::Policy;
use crate::protocol::{Program, RemoteShell, ShellKind};
use crate::rendezvous::RendezvousOptions;
use crate::{Result, install_prefix, own_directory, own_path};

pub struct Job {
    pub options: Options,
    pub allocation: Allocation,
    /// The placement policy of each program.
    pub policies: Vec<Policy>,
    pub programs: Vec<Program>,
    pub shell: RemoteShell,
    /// The job's time limit, in seconds.
    pub timeout: Option<u32>,
    /// How many seconds the ranks have to act on a signal from outside before they are killed.
    pub sigkill_timeout: u32,
    pub is_fault_tolerant: bool,
    /// The value of `odls_base_stack_traces`.
    pub wants_stacks: bool,
    /// The value of `checkpoint_criu`.
    pub criu: String,
    pub warnings: Vec<String>,
}

impl Job {
    /// Combines the options with the MCA parameters, the environment and the batch allocation.
    pub fn describe(mut options: Options) -> Result<Self> {
        let binary = own_path()?;
        let tune = mca::encode_tune_files(&options.tune).map_err(|error| error.to_string())?;
        let (given, _) = read_parameters(&options, &tune, &binary)?;
        let from_file =
            |line: &mca::Export| (line.name.clone().into(), line.value.clone().map(Into::into));
        let file_exports: Vec<Export> = given.exports().iter().map(from_file).collect();
        let mut warnings = Vec::new();
        let exported = [file_exports, options.environment.exports.clone()].concat();
        let exported = environment::resolve_exports(&exported, &mut warnings);
        let mut visible_variables = Vec::from_iter(std::env::vars_os());
        // When two variables name one setting, the order in which they were exported must not
        // decide which wins.
        visible_variables.sort();
        visible_variables.extend_from_slice(&exported);

        let defaults = variables::default_options(&visible_variables, given.assignments())?;
        options.fill_in_defaults(&defaults);
        // The parameters are read again, since some variables of other launchers stand for
        // parameters.
        let (sources, mut job_variables) = read_parameters(&options, &tune, &binary)?;
        let registry = into_registry(sources)?;
        job_variables
            .extend(environment::resolve_exports(&defaults.environment.exports, &mut warnings));
        job_variables.extend(exported);

        let policy_defaults = PolicyDefaults {
            settings: MappingSettings::read(&registry),
            environment: &visible_variables,
            parameters: given.assignments(),
            defaults: &defaults,
        };
        let policies = policies::resolve(&options, &policy_defaults)?;
        let batch = resources::find_batch_allocation(&options, &defaults)?;
        let allocation = resources::allocate(&options, &defaults, &batch, &policies)?;
        let agent_path = options.prefix.as_ref().map_or(binary, |prefix| prefix.join("bin/convoy"));
        let shell = options.remote_shell_options.remote_shell(
            &defaults.remote_shell_options,
            &registry,
            &batch,
            agent_path,
        )?;

        // Inside a batch allocation, the other launchers all forward the environment.
        // At a rendezvous, each host has an environment of its own.
        let forwards_all = options.dialect.forwards_whole_environment() || !batch.hosts.is_empty();
        if forwards_all && shell.shell_kind != ShellKind::Rendezvous {
            options.environment.inheritance.get_or_insert(Inheritance::All);
        }
        let describe =
            |app| describe_program(app, &job_variables, &options, shell.shell_kind, &mut warnings);
        let programs = options.apps.iter().map(describe).collect::<Result<_>>()?;
        // A spawning process that no mpiexec has started would hear of no failure.
        let has_lone_parent = options.spawn_info.as_ref().is_some_and(|it| it.pool.is_none());
        let is_fault_tolerant = FtSettings::read(&registry).enable && !has_lone_parent;
        options.saving.check(is_fault_tolerant)?;
        if options.debugged_rank.is_some() && options.saving.directory.is_some() {
            return Err(
                "a job under a debugger cannot be saved; leave out --debug or --checkpoint-dir"
                    .into(),
            );
        }
        let local = LocalSettings::read(&registry);
        Ok(Self {
            is_fault_tolerant,
            wants_stacks: local.stack_traces,
            criu: CheckpointSettings::read(&registry).criu,
            timeout: options.timeout.filter(|&seconds| seconds > 0),
            sigkill_timeout: local.sigkill_timeout,
            allocation,
            policies,
            programs,
            shell,
            warnings,
            options,
        })
    }
}

impl Options {
    /// Returns the options and the parameters of a rendezvous, if there is to be one.
    pub fn take_rendezvous(&mut self) -> Result<Option<(RendezvousOptions, Registry)>> {
        if !self.rendezvous.is_wanted() {
            return Ok(None);
        }
        let tune = mca::encode_tune_files(&self.tune).map_err(|error| error.to_string())?;
        let (sources, _) = read_parameters(self, &tune, &own_path()?)?;
        Ok(Some((std::mem::take(&mut self.rendezvous), into_registry(sources)?)))
    }
}

fn into_registry(sources: Sources) -> Result<Registry> {
    let components = [convoy_bootstrap::DESCRIPTORS, &[convoy_core::encryption::COMPONENT]];
    sources.into_registry(&components.concat()).map_err(|error| error.to_string())
}

/// Returns the parameters as the ranks will see them, and the variables that carry `--mca` and
/// `--tune` to the ranks.
fn read_parameters(options: &Options, tune: &str, binary: &Path) -> Result<(Sources, Variables)> {
    let command_line = mca::encode_command_line(&options.mca).map_err(|error| error.to_string())?;
    let mca_variables: Variables = vec![
        (COMMAND_LINE_VARIABLE.into(), command_line.into()),
        (TUNE_VARIABLE.into(), tune.into()),
    ];
    let home = std::env::var_os("HOME").map(PathBuf::from);
    let environment = std::env::vars_os().chain(mca_variables.iter().cloned());
    let sources = Sources::read(environment, home.as_deref(), Some(install_prefix(binary)));
    Ok((sources.map_err(|error| error.to_string())?, mca_variables))
}

fn describe_program(
    app: &AppContext,
    job_variables: &Variables,
    options: &Options,
    shell_kind: ShellKind,
    warnings: &mut Vec<String>,
) -> Result<Program> {
    let chosen = app.directory.as_ref().or(options.directory.as_ref());
    let directory = match (chosen, &options.spawn_info) {
        (Some(given), _) if given.is_absolute() => given.clone(),
        (Some(given), _) => own_directory()?.join(given),
        (None, Some(spawn_info)) => spawn_info.directory.clone(),
        (None, None) if shell_kind == ShellKind::Rendezvous => PathBuf::new(),
        (None, None) => own_directory()?,
    };
    let (own, shared) = (&app.environment, &options.environment);
    let wrapper = options.wrapper.iter().map(OsString::from);
    let mut program = Program {
        command: wrapper.chain(app.command.iter().cloned()).collect(),
        directory: directory.into(),
        directory_required: chosen.is_some(),
        search_directories: app
            .search_directories
            .iter()
            .chain(&options.search_directories)
            .map(Into::into)
            .collect(),
        app_number: app.app_number,
        variables: [job_variables.clone(), environment::resolve_exports(&own.exports, warnings)]
            .concat(),
        unset: [&shared.unset[..], &own.unset].concat(),
        forwarded: Vec::new(),
        unset_on_mpiexec_host: Vec::new(),
    };
    let inheritance = own.inheritance.or(shared.inheritance).unwrap_or(Inheritance::Local);
    environment::apply_inheritance(&mut program, inheritance, shell_kind);
    Ok(program)
}
