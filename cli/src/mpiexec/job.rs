//! A job as the user described it: the options, with the parameters and the environment applied.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use convoy_core::mca::{self, COMMAND_LINE_VARIABLE, Registry, Sources, TUNE_VARIABLE};
use convoy_rte::wire::is_forwarded;
use convoy_rte::{DEFAULT_REMOTE_SHELL, MappingSettings, RemoteSettings, SlurmSettings, system};

use super::options::{Export, Options, Section, parse_seconds};
use super::spawned::Descent;
use crate::node::protocol::{Program, RemoteShell, Route};
use crate::plan::batch::{Grant, System};
use crate::plan::hosts::Allocation;
use crate::plan::policy::Policy;
use crate::{Result, own_path, prefix_of, shell};

type Variables = Vec<(OsString, OsString)>;

/// The variables that describe this host or this login, which even `-genvall` leaves here.
const LOCAL_FAMILIES: [&str; 3] = ["SSH_", "XDG_", "DBUS_"];
const LOCAL_NAMES: [&str; 2] = ["HOSTNAME", "DISPLAY"];

pub struct Job {
    pub options: Options,
    pub allocation: Allocation,
    pub policy: Policy,
    pub shell: RemoteShell,
    pub programs: Vec<Program>,
    /// In seconds.
    pub timeout: Option<u32>,
    /// How many seconds ranks have to act on a signal from outside.
    pub grace: u32,
    pub warnings: Vec<String>,
}

impl Job {
    pub fn describe(options: Options) -> Result<Self> {
        let binary = own_path()?;
        let encoded = [
            (COMMAND_LINE_VARIABLE, mca::encode_command_line(&options.mca)),
            (TUNE_VARIABLE, mca::encode_tune_files(&options.tune)),
        ];
        let mut common = Variables::new();
        for (name, value) in encoded {
            common.push((name.into(), value.map_err(|error| error.to_string())?.into()));
        }
        let home = std::env::var_os("HOME").map(PathBuf::from);
        let environment = std::env::vars_os().chain(common.iter().cloned());
        let sources = Sources::read(environment, home.as_deref(), Some(prefix_of(&binary)));
        let sources = sources.map_err(|error| error.to_string())?;

        let mut warnings = Vec::new();
        let from_file =
            |line: &mca::Export| (line.name.clone().into(), line.value.clone().map(Into::into));
        let exports: Vec<Export> = sources.exports().iter().map(from_file).collect();
        common.extend(resolve(&[exports, options.exports.clone()].concat(), &mut warnings));
        let describe = |section| program(section, &common, &options, &mut warnings);
        let programs = options.sections.iter().map(describe).collect::<Result<_>>()?;

        let registry =
            sources.into_registry(convoy_rte::DESCRIPTORS).map_err(|error| error.to_string())?;
        let agent_path = options.prefix.as_ref().map_or(binary, |prefix| prefix.join("bin/convoy"));
        let selections = options.sections.iter().map(|section| &section.hosts);
        let grant = Grant::find(|name| std::env::var(name).ok())?;
        let granted = grant.as_ref().map_or(&[][..], |grant| &grant.hosts);
        let allocation = match &options.descent {
            None => Allocation::new(&system::host_name(), granted, selections)?,
            Some(Descent { pool, .. }) => Allocation::beside(
                &system::host_name(),
                pool.as_deref().unwrap_or(granted),
                selections,
            )?,
        };
        Ok(Self {
            policy: policy(&MappingSettings::read(&registry), &options)?,
            shell: remote_shell(&registry, grant.map(|grant| grant.system), agent_path)?,
            timeout: timeout(&options)?,
            grace: convoy_rte::LocalSettings::read(&registry).sigkill_timeout,
            allocation,
            programs,
            warnings,
            options,
        })
    }
}

fn timeout(options: &Options) -> Result<Option<u32>> {
    let seconds = match (options.timeout, std::env::var("MPIEXEC_TIMEOUT").as_deref()) {
        (Some(seconds), _) => seconds,
        // MPICH's own default is -1.
        (None, Err(_) | Ok("" | "-1")) => 0,
        (None, Ok(text)) => {
            parse_seconds(text).map_err(|problem| format!("MPIEXEC_TIMEOUT: {problem}"))?
        }
    };
    Ok((seconds > 0).then_some(seconds))
}

fn policy(settings: &MappingSettings, options: &Options) -> Result<Policy> {
    let mut policy = Policy { no_oversubscription: !settings.oversubscribe, ..Policy::default() };
    let mut apply = |name: &str, text: &str, set: fn(&mut Policy, &str) -> Result<()>| match text {
        "" => Ok(()),
        _ => set(&mut policy, text).map_err(|problem| format!("the parameter {name}: {problem}")),
    };
    apply("rmaps_base_mapping_policy", &settings.mapping_policy, Policy::set_mapping)?;
    apply("rmaps_base_ranking_policy", &settings.ranking_policy, Policy::set_ranking)?;
    apply("hwloc_base_binding_policy", &settings.binding_policy, Policy::set_binding)?;
    options.policy.iter().try_for_each(|change| change(&mut policy))?;
    Ok(policy)
}

fn remote_shell(
    registry: &Registry,
    batch: Option<System>,
    agent_path: PathBuf,
) -> Result<RemoteShell> {
    let settings = RemoteSettings::read(registry);
    let (route, command) = if batch == Some(System::Slurm) && settings.agent == DEFAULT_REMOTE_SHELL
    {
        let arguments = words("plm_slurm_args", &SlurmSettings::read(registry).args)?;
        (Route::Slurm, [vec!["srun".to_owned()], arguments].concat())
    } else {
        (Route::Login, login_command(&settings)?)
    };
    let radix = if settings.no_tree_spawn { usize::MAX } else { settings.radix as usize };
    Ok(RemoteShell {
        command,
        route,
        agent_path: agent_path.into(),
        radix,
        heartbeat_timeout: settings.heartbeat_timeout,
    })
}

fn words(parameter: &str, text: &str) -> Result<Vec<String>> {
    shell::split(text).map_err(|problem| format!("the parameter {parameter}: {problem}"))
}

fn login_command(settings: &RemoteSettings) -> Result<Vec<String>> {
    let mut agent = words("plm_rsh_agent", &settings.agent)?;
    // `ssh:rsh` has no blanks, but neither has an argument such as `-J gate:22`.
    if let [only] = &agent[..] {
        agent = only.split(':').flat_map(|name| [name.to_owned(), ":".to_owned()]).collect();
    }
    let mut choices = agent.split(|word| word == ":").filter(|choice| !choice.is_empty());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |choice: &&[String]| {
        std::env::split_paths(&path).any(|place| place.join(&choice[0]).is_file())
    };
    let choice = choices.clone().find(is_installed).or_else(|| choices.next());
    let mut command = choice.ok_or("the parameter plm_rsh_agent names no program")?.to_vec();
    command.extend(words("plm_rsh_args", &settings.args)?);
    Ok(command)
}

fn program(
    section: &Section,
    common: &Variables,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Program> {
    let directory = match (&section.directory, &options.descent) {
        (Some(given), _) if given.is_absolute() => given.clone(),
        (Some(given), _) => working_directory()?.join(given),
        (None, Some(descent)) => descent.directory.clone(),
        (None, None) => working_directory()?,
    };
    let travels = |(name, _): &(OsString, OsString)| {
        let is_local = LOCAL_NAMES.iter().any(|local| name == local)
            || LOCAL_FAMILIES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
        is_forwarded(name) || (options.export_all && !is_local)
    };
    Ok(Program {
        command: section.command.clone(),
        directory: directory.into(),
        directory_required: section.directory.is_some(),
        search: section.search.iter().map(Into::into).collect(),
        app_number: section.app_number,
        forwarded: std::env::vars_os().filter(travels).collect(),
        variables: [common.clone(), resolve(&section.exports, warnings)].concat(),
    })
}

/// By the name that the user knows, which is more likely to exist on other hosts than its target.
fn working_directory() -> Result<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match std::env::var_os("PWD").map(PathBuf::from) {
        Some(named)
            if named.is_absolute()
                && identity(&named).is_some_and(|id| Some(id) == identity(".".as_ref())) =>
        {
            Ok(named)
        }
        _ => std::env::current_dir()
            .map_err(|cause| format!("cannot find the working directory: {cause}")),
    }
}

fn resolve(exports: &[Export], warnings: &mut Vec<String>) -> Variables {
    let mut variables = Variables::new();
    for (name, value) in exports {
        if let (None, Some(start)) = (value, name.as_bytes().strip_suffix(b"*")) {
            variables
                .extend(std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(start)));
        } else if let Some(value) = value.clone().or_else(|| std::env::var_os(name)) {
            variables.push((name.clone(), value));
        } else {
            warnings.push(format!("{} is not set, so it is not passed on", name.display()));
        }
    }
    variables
}
