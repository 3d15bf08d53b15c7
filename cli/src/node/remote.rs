//! The command that runs an agent on another host.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::protocol::{AGENT_FLAG, Host, RemoteShell, Route};
use super::signals;
use crate::shell::quote;

/// A step of one task that has all of the job's share of its node, and bytes passed on as they come.
const STEP: [&str; 10] = [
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
/// Settings that users make for their own steps, and that would divert or mangle the frames.
const STEP_SETTINGS: [&str; 4] =
    ["SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE"];

pub fn command(host: &Host, shell: &RemoteShell) -> Command {
    let mut command = Command::new(&shell.command[0]);
    command.args(&shell.command[1..]);
    match shell.route {
        // It stays in our process group, so that it can ask for a password.
        Route::Login => {
            if Path::new(&shell.command[0]).ends_with("ssh") {
                // A terminal would mangle the frames.
                command.arg("-T");
            }
            let user = host.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            command.arg(user + &host.name).arg(quote(&shell.agent_path));
        }
        // Srun acts on a terminal's signals even if it is told to ignore them.
        Route::Slurm => {
            command.args(STEP).arg(format!("--nodelist={}", host.name)).arg(&shell.agent_path);
            for name in STEP_SETTINGS {
                command.env_remove(name);
            }
            command.process_group(0);
        }
    }
    command.arg(AGENT_FLAG);
    let prepare = || {
        signals::reset_in_child(signals::ours_to_handle());
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: `prepare` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    command
}
