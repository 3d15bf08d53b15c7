//! Runs an agent on another host: with a remote shell, or through a rendezvous.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use convoy_bootstrap::{system, wire};

use crate::protocol::{AGENT_FLAG, Host, RelayRequest, RemoteShell, ShellKind};
use crate::shell::quote;
use crate::signals;

/// srun's options for a step of one task, which gets all of the job's resources on its host, and
/// whose streams are not buffered.
const SRUN_STEP_OPTIONS: [&str; 10] = [
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--overlap",
    "--whole",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
    "--unbuffered",
    "--quiet",
];
/// The prefixes of the variables that srun reads as options, which the user set for their own
/// steps. The first four would redirect or corrupt the agent's frames. The rest would give the
/// agent, and so all of its ranks, only one task's CPUs, memory and GPUs.
const SRUN_OPTION_VARIABLES: [&str; 19] = [
    "SLURM_LABELIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPU_BIND",
    "SLURM_MEM_BIND",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
];

/// Whether a variable is removed from srun's environment, so that mpiexec must forward it to the
/// ranks itself.
pub fn is_hidden_from_srun(name: &OsStr) -> bool {
    // `SLURM_GPUS` counts the GPUs of the whole job, which no single host has.
    name == "SLURM_GPUS"
        || SRUN_OPTION_VARIABLES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
}

/// Returns how a host is reached. Mpiexec's own, in a savable job, needs no remote shell.
pub fn kind_for(host: &Host, shell: &RemoteShell) -> ShellKind {
    if is_local(host) { ShellKind::Fork } else { shell.shell_kind }
}

pub fn is_local(host: &Host) -> bool {
    host.keeper.as_ref().is_some_and(|keeper| keeper.is_local)
}

pub fn has_tunnel(host: &Host, shell: &RemoteShell) -> bool {
    shell.is_encrypted && matches!(kind_for(host, shell), ShellKind::Login | ShellKind::Slurm)
}

/// Returns a socket that the relay of a rendezvous connects to a new agent on `host`.
pub fn connect_through_relay(host: &Host, shell: &RemoteShell) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&shell.command[0])?)?;
    let request = RelayRequest { host: host.name.clone(), has_keeper: host.keeper.is_some() };
    system::send_all(&socket, &wire::encode(&request))?;
    Ok(socket)
}

/// Returns the remote shell's command, to which the caller adds the agent's own arguments.
pub fn command(host: &Host, shell: &RemoteShell) -> Command {
    let is_local = is_local(host);
    let own_path = crate::own_path().ok().filter(|_| is_local);
    let mut command = Command::new(own_path.unwrap_or_else(|| shell.command[0].clone().into()));
    command.args(shell.command[1..].iter().filter(|_| !is_local));
    match kind_for(host, shell) {
        // The remote shell stays in this process group, so that it can ask for a password.
        ShellKind::Login => {
            if Path::new(&shell.command[0]).ends_with("ssh") {
                // A pseudo-terminal would corrupt the frames.
                command.arg("-T");
            }
            command.args(host.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
            let user = host.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            command.arg(user + &host.name).arg(quote(&shell.agent_path));
        }
        // srun gets its own process group, since it acts on a terminal's signals even when told to
        // ignore them.
        ShellKind::Slurm => {
            command.args(host.het_group.map(|group| format!("--het-group={group}")));
            command
                .args(SRUN_STEP_OPTIONS)
                .arg(format!("--nodelist={}", host.name))
                .arg(&shell.agent_path);
            for (name, _) in std::env::vars_os().filter(|(name, _)| is_hidden_from_srun(name)) {
                command.env_remove(name);
            }
            command.process_group(0);
        }
        // A terminal's signals must reach the agent only through mpiexec.
        ShellKind::Fork | ShellKind::Rendezvous => drop(command.process_group(0)),
    }
    command.arg(AGENT_FLAG);
    if matches!(kind_for(host, shell), ShellKind::Login | ShellKind::Slurm) {
        // Signals are for mpiexec to pass on. An agent must not inherit this, since it would take an
        // ignored SIGHUP for `nohup`.
        signals::ignore_in_child(&mut command);
    }
    signals::tie_to_this_process(&mut command);
    command
}
