//! The settings that mpiexec's command line makes. [`super::table`] defines the options, and
//! `command_line` parses them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use convoy_bootstrap::wire::{FamilyPosition, UsedSlots};
use convoy_topology::MemoryPolicy;

use super::environment::{Environment, Export};
use super::output::{DisplayOptions, OutputStyle};
use super::remote_shell::RemoteShellOptions;
use super::saving::SaveOptions;
use crate::Result;
use crate::plan::hostfile::{Entry, Hostfile};
use crate::plan::hostlist;
use crate::plan::hosts::HostSelection;
use crate::plan::policy::Policy;
use crate::plan::soft::SoftCounts;
use crate::rendezvous::RendezvousOptions;

pub type PolicyChange = Box<dyn Fn(&mut Policy) -> Result<()>>;

/// An option that prints something and starts no job.
#[derive(Clone, Copy, PartialEq)]
pub enum InfoOption {
    Help,
    Version,
}

pub enum StdinTarget {
    Ranks(Vec<u32>),
    All,
}

impl Default for StdinTarget {
    fn default() -> Self {
        Self::Ranks(vec![0])
    }
}

impl StdinTarget {
    pub fn parse(text: &str) -> Result<Self> {
        let ranks = || {
            let numbers = hostlist::expand(&format!("[{text}]")).ok()?;
            numbers.iter().map(|rank| rank.parse().ok()).collect::<Option<_>>()
        };
        match text {
            "all" => Ok(Self::All),
            "none" => Ok(Self::Ranks(Vec::new())),
            _ => ranks()
                .map(Self::Ranks)
                .ok_or_else(|| format!("{text:?} is not a rank, all or none")),
        }
    }
}

/// The signs that a command line was written for Open MPI's mpiexec or for Hydra (MPICH's). They
/// decide the defaults on which the two differ.
#[derive(Default)]
pub struct LauncherDialect {
    /// The command line has an option that only Hydra and Intel MPI have.
    has_hydra_option: bool,
    /// Such an option, or a variable of Hydra's or Intel MPI's, names the hosts.
    pub has_hydra_hosts: bool,
    /// An option that all the launchers share names the hosts, spelt with one dash as in Hydra's
    /// manual.
    has_hosts_with_one_dash: bool,
    /// The command line has `-machinefile` or `-machine`.
    has_machinefile: bool,
    /// The command line has Open MPI's `-x`, so its author does not expect other variables to be
    /// forwarded.
    pub has_exports: bool,
}

impl LauncherDialect {
    /// Whether other hosts get the whole environment, as they do under Hydra and not under Open
    /// MPI.
    pub fn forwards_whole_environment(&self) -> bool {
        self.has_hydra_option
            || self.has_hydra_hosts
            || (self.has_hosts_with_one_dash && !self.has_exports)
    }

    /// Whether ranks follow the order of the host list and wrap around it, as under Hydra.
    pub fn follows_host_list_order(&self) -> bool {
        self.has_hydra_hosts || (self.has_hydra_option && self.has_hosts_with_one_dash)
    }

    /// Returns the slots of a hostfile line that gives no number. Hydra and Intel MPI give such a
    /// line of a machinefile one slot. `None` is Open MPI's default, a slot for each core.
    pub fn default_hostfile_slots(&self) -> Option<u32> {
        (self.has_machinefile && self.has_hydra_option).then_some(1)
    }

    pub(super) fn record_option(&mut self, typed: &str, is_hydra_only: bool, gave_hosts: bool) {
        self.has_hydra_option |= is_hydra_only;
        self.has_hydra_hosts |= is_hydra_only && gave_hosts;
        self.has_hosts_with_one_dash |= ["-host", "-hostfile", "-machinefile"].contains(&typed);
        self.has_machinefile |= ["-machine", "-machinefile"].contains(&typed);
    }
}

/// What a spawned job knows about the job that spawned it.
pub struct SpawnInfo {
    pub parent_port: String,
    pub parent_job: u64,
    pub family_position: FamilyPosition,
    pub used_slots: UsedSlots,
    /// The parent's hosts, or `None` if the parent was not started by mpiexec.
    pub pool: Option<Vec<Entry>>,
    /// The working directory of the rank that called `MPI_Comm_spawn`.
    pub directory: PathBuf,
}

impl SpawnInfo {
    /// Returns `MPI_UNIVERSE_SIZE` for a spawned job of `ranks` ranks. It is the parent's, unless
    /// more processes than that are now running.
    pub fn universe_size(&self, ranks: usize) -> u32 {
        let running = self
            .used_slots
            .iter()
            .map(|&(_, others)| others)
            .fold(ranks as u32, u32::saturating_add);
        self.family_position.universe_size.max(running).min(i32::MAX as u32)
    }
}

/// One program of the command line, with the options that apply only to it.
#[derive(Default)]
pub struct AppContext {
    pub command: Vec<OsString>,
    pub count: Option<u32>,
    /// The acceptable numbers of ranks, up to `count`.
    pub soft: Option<SoftCounts>,
    pub hosts: HostSelection,
    /// The program's placement options in order, each with the names of its row in the table.
    pub policy_changes: Vec<(&'static str, PolicyChange)>,
    pub directory: Option<PathBuf>,
    /// The directories in which to look for the program first.
    pub search_directories: Vec<PathBuf>,
    pub environment: Environment,
    /// The value of `MPI_APPNUM`, which only a spawn can set.
    pub app_number: Option<u32>,
}

#[derive(Default)]
pub struct Options {
    pub info_option: Option<InfoOption>,
    pub apps: Vec<AppContext>,
    /// The app context that is being read.
    pub current_app: AppContext,
    pub dialect: LauncherDialect,
    pub environment: Environment,
    pub directory: Option<PathBuf>,
    pub search_directories: Vec<PathBuf>,
    /// A command to put before each program's command.
    pub wrapper: Vec<String>,
    pub mca: Vec<(String, String)>,
    pub tune: Vec<PathBuf>,
    /// The changes to make to every program's policy, before the program's own options.
    pub policy_changes: Vec<PolicyChange>,
    /// The first program's placement options as they were typed, which spawned jobs may inherit.
    pub placement_options: Vec<(String, Vec<OsString>)>,
    pub memory: Option<MemoryPolicy>,
    pub gpus_per_rank: Option<u32>,
    pub universe_size: Option<u32>,
    pub ignore_batch_allocation: bool,
    pub default_hostfile: Option<Hostfile>,
    /// The batch systems to ignore, separated by commas. Only MCA parameters set this field and the
    /// next three.
    pub excluded_batch_systems: String,
    /// Whether to refuse to run outside a batch allocation.
    pub needs_batch_allocation: bool,
    /// The slots of a hostfile line that gives no number.
    pub default_slots: Option<u32>,
    /// The character that separates the items of `mca_base_env_list`.
    pub env_list_delimiter: Option<char>,
    pub remote_shell_options: RemoteShellOptions,
    pub rendezvous: RendezvousOptions,
    pub prefix: Option<PathBuf>,
    pub display: DisplayOptions,
    pub dry_run: bool,
    pub stdin: StdinTarget,
    pub style: OutputStyle,
    pub timeout: Option<u32>,
    /// The rank of `--debug`.
    pub debugged_rank: Option<u32>,
    /// Whether a rank that a fault-tolerant job has outlived sets the exit status, as under Hydra.
    pub failed_ranks_set_status: bool,
    /// Whether the other ranks go on when one exits with a nonzero status outside MPI.
    pub tolerates_nonzero_status: Option<bool>,
    pub saving: SaveOptions,
    pub appfile: Option<PathBuf>,
    pub spawn_info: Option<SpawnInfo>,
}

impl Options {
    /// Returns the environment that Open MPI's options now apply to: the job's before the first
    /// `:`, and the current program's after it.
    pub fn current_environment(&mut self) -> &mut Environment {
        if self.apps.is_empty() { &mut self.environment } else { &mut self.current_app.environment }
    }

    /// Fills in what the command line left unset from `defaults`, the options that variables and
    /// parameters stand for. Default hosts, placement and remote shells are merged elsewhere, by
    /// rules of their own.
    pub fn fill_in_defaults(&mut self, defaults: &Self) {
        self.mca.splice(..0, defaults.mca.iter().cloned());
        let inheritance = &mut self.environment.inheritance;
        *inheritance = inheritance.or(defaults.environment.inheritance);
        self.timeout = self.timeout.or(defaults.timeout);
        self.tolerates_nonzero_status =
            self.tolerates_nonzero_status.or(defaults.tolerates_nonzero_status);
        self.universe_size = self.universe_size.or(defaults.universe_size);
        self.memory = self.memory.take().or(defaults.memory.clone());
        if self.wrapper.is_empty() {
            self.wrapper.clone_from(&defaults.wrapper);
        }
        self.display.allocation |= defaults.display.allocation;
        self.display.bindings |= defaults.display.bindings;
        self.style.tag |= defaults.style.tag;
        self.style.merge_stderr |= defaults.style.merge_stderr;
        self.style.timestamp |= defaults.style.timestamp;
        self.style.writes_only_to_files |= defaults.style.writes_only_to_files;
        self.style.directory = self.style.directory.take().or(defaults.style.directory.clone());
        let uses_default_hosts = self.apps.iter().any(|app| app.hosts.is_empty());
        self.dialect.has_hydra_hosts |= uses_default_hosts && defaults.dialect.has_hydra_hosts;
    }
}

/// Splits `NAME=VALUE` at the first `=`.
pub fn split_assignment(word: &OsStr) -> Export {
    let mut parts = word
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(|part| OsStr::from_bytes(part).to_owned());
    (parts.next().unwrap_or_default(), parts.next())
}
