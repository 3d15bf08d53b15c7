//! Chooses the program that starts the agents on other hosts.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. Only in the parameter
//! `plm_rsh_agent` does the word have Open MPI's meaning, the remote shell.

use std::path::{Path, PathBuf};

use convoy_bootstrap::{DEFAULT_REMOTE_SHELL, FtSettings, RemoteSettings, SlurmSettings};
use convoy_core::mca::Registry;
use serde::{Deserialize, Serialize};

use crate::plan::batch::BatchAllocation;
use crate::protocol::{RemoteShell, ShellKind};
use crate::rendezvous::Members;
use crate::text::match_keyword;
use crate::{Result, shell};

/// From Slurm 23.11, srun needs this flag to give a step all of the job's resources on a host.
/// Older versions refuse it.
const EXTERNAL_LAUNCHER: &str = "--external-launcher";
/// The variables in which a Slurm that knows the flag advertises it. Several are checked, since a
/// user's script may overwrite some.
const SLURM_ARGUMENT_VARIABLES: [&str; 4] = [
    "OMPI_MCA_plm_slurm_args",
    "PRTE_MCA_plm_slurm_args",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Launcher {
    /// The program that `plm_rsh_agent` names.
    Ssh,
    Rsh,
    Slurm,
    GridEngine,
    Lsf,
    Fork,
}

/// The choice of remote shell that Hydra's options, such as `-launcher`, or their variables make.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RemoteShellOptions {
    kind: Option<Launcher>,
    pub program: Option<String>,
    pub arguments: Vec<String>,
    pub forward_x11: Option<bool>,
    /// The hosts of a rendezvous, which need no remote shell.
    pub members: Option<Members>,
}

impl RemoteShellOptions {
    pub fn set_launcher(&mut self, name: &str) -> Result<()> {
        let names = "ssh rsh slurm srun sge qrsh lsf blaunch fork pbs pbsdsh pdsh ll";
        self.kind = Some(match match_keyword(name, names)? {
            "rsh" => Launcher::Rsh,
            "slurm" | "srun" => Launcher::Slurm,
            "sge" | "qrsh" => Launcher::GridEngine,
            "lsf" | "blaunch" => Launcher::Lsf,
            "fork" => Launcher::Fork,
            // The other launchers cannot carry an agent's standard input, and ssh reaches the same
            // hosts.
            _ => Launcher::Ssh,
        });
        Ok(())
    }

    /// Chooses the remote shell. The options override `plm_rsh_agent`, which overrides the
    /// variables in `default`, since batch systems set those without being asked.
    pub fn remote_shell(
        &self,
        default: &Self,
        registry: &Registry,
        batch: &BatchAllocation,
        agent_path: PathBuf,
    ) -> Result<RemoteShell> {
        let settings = RemoteSettings::read(registry);
        let is_encrypted = convoy_core::encryption::Settings::read(registry).encrypt;
        if let Some(members) = &self.members {
            return Ok(RemoteShell {
                command: vec![members.relay.clone()],
                shell_kind: ShellKind::Rendezvous,
                agent_path: agent_path.into(),
                radix: usize::MAX,
                heartbeat_timeout: settings.heartbeat_timeout,
                is_encrypted,
            });
        }
        let has_rsh_agent = settings.agent != DEFAULT_REMOTE_SHELL;
        // Outside a Slurm job, srun would request a new allocation.
        let is_outside_slurm_job = !batch.is_slurm && std::env::var_os("SLURM_JOB_ID").is_none();
        let ignores_default = has_rsh_agent
            || (default.kind == Some(Launcher::Slurm) && is_outside_slurm_job)
            || (self.kind.is_some() && self.kind != default.kind && default.kind.is_some())
            || (self.kind.is_none() && self.program.is_some());
        let chosen = if ignores_default { &Self::default() } else { default };
        let program = self.program.as_ref().or(chosen.program.as_ref());
        let implied = match program {
            Some(program) if Path::new(program).ends_with("srun") => Launcher::Slurm,
            None if batch.is_slurm && !has_rsh_agent => Launcher::Slurm,
            _ => Launcher::Ssh,
        };
        let kind = self.kind.or(chosen.kind).unwrap_or(implied);
        if kind == Launcher::Slurm && is_outside_slurm_job {
            return Err(
                "srun can start agents only inside salloc or sbatch; give -launcher ssh".into()
            );
        }

        let (shell_kind, mut command) = match kind {
            Launcher::Ssh => (ShellKind::Login, login_command(&settings.agent)?),
            Launcher::Rsh => (ShellKind::Login, vec!["rsh".into()]),
            Launcher::GridEngine => {
                (ShellKind::Login, ["qrsh", "-inherit", "-V"].map(Into::into).into())
            }
            Launcher::Lsf => (ShellKind::Login, vec!["blaunch".into()]),
            Launcher::Slurm => (ShellKind::Slurm, vec!["srun".into()]),
            Launcher::Fork => (ShellKind::Fork, vec![agent_path.to_string_lossy().into_owned()]),
        };
        if shell_kind != ShellKind::Fork {
            command[0] = program.unwrap_or(&command[0]).clone();
            command.extend(self.arguments(default, kind, registry)?);
        }
        // Only the job's first host may call these systems' launchers, or name the components of a
        // heterogeneous job, so the agents cannot form a tree. In a tree, a host that dies would
        // also take the hosts below it from a fault-tolerant job.
        let is_flat = settings.no_tree_spawn
            || FtSettings::read(registry).enable
            || matches!(kind, Launcher::GridEngine | Launcher::Lsf)
            || (shell_kind == ShellKind::Slurm && !batch.het_groups.is_empty());
        Ok(RemoteShell {
            command,
            shell_kind,
            agent_path: agent_path.into(),
            radix: if is_flat { usize::MAX } else { settings.radix as usize },
            heartbeat_timeout: settings.heartbeat_timeout,
            is_encrypted,
        })
    }

    fn arguments(
        &self,
        default: &Self,
        kind: Launcher,
        registry: &Registry,
    ) -> Result<Vec<String>> {
        let mut arguments = match kind {
            Launcher::Slurm => {
                split_parameter("plm_slurm_args", &SlurmSettings::read(registry).args)?
            }
            _ => split_parameter("plm_rsh_args", &RemoteSettings::read(registry).args)?,
        };
        arguments.extend(default.arguments.iter().chain(&self.arguments).cloned());
        let is_external = arguments.iter().any(|word| word == EXTERNAL_LAUNCHER)
            || SLURM_ARGUMENT_VARIABLES
                .iter()
                .flat_map(std::env::var)
                .any(|it| it.contains(EXTERNAL_LAUNCHER));
        arguments.retain(|word| word != EXTERNAL_LAUNCHER);
        arguments.extend(match (kind, self.forward_x11) {
            (Launcher::Slurm, _) if is_external => Some(EXTERNAL_LAUNCHER.into()),
            (Launcher::Ssh, Some(forward)) => Some(if forward { "-X" } else { "-x" }.into()),
            _ => None,
        });
        Ok(arguments)
    }
}

fn split_parameter(parameter: &str, text: &str) -> Result<Vec<String>> {
    shell::split(text).map_err(|problem| format!("the parameter {parameter}: {problem}"))
}

/// Returns the first of the commands in `plm_rsh_agent` that is installed.
fn login_command(agents: &str) -> Result<Vec<String>> {
    let mut agent = split_parameter("plm_rsh_agent", agents)?;
    // A single word such as `ssh:rsh` is split at its colons. Longer values are split only at a
    // lone `:`, since an argument such as `-J gate:22` has a colon too.
    if let [only] = &agent[..] {
        agent = only.split(':').flat_map(|name| [name.to_owned(), ":".to_owned()]).collect();
    }
    let mut choices = agent.split(|word| word == ":").filter(|choice| !choice.is_empty());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |choice: &&[String]| {
        std::env::split_paths(&path).any(|place| place.join(&choice[0]).is_file())
    };
    let choice = choices.clone().find(is_installed).or_else(|| choices.next());
    Ok(choice.ok_or("the parameter plm_rsh_agent names no program")?.to_vec())
}
