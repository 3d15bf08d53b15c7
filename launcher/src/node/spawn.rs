//! Starts one rank's process.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`. On its own host, mpiexec acts as
//! the agent.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use convoy_bootstrap::system::arm_lifeline;
use convoy_bootstrap::wire::{AGENT_VARIABLE, RANK_VARIABLE, SIZE_VARIABLE};
use convoy_topology::MemoryPolicy;
use convoy_topology::cpus::Mask;
use rustix::fs::{Access, access};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::ranks::PmiAccess;
use super::{limits, terminal};
use crate::abi::{self, Substitution, variable_value};
use crate::gpus::Inventory;
use crate::own_directory;
use crate::protocol::{DebuggedRank, Host, Input, Launch, MPIEXEC_HOST, Program, UpMessage};
use crate::signals;
use crate::text::matches_name;

/// The exit statuses that a shell gives for a missing program and for one that it cannot run.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

const DEBUGGER: &str = "gdb";
const DEBUGGER_OPTIONS: [&str; 3] = ["-quiet", "-return-child-result", "--args"];

pub struct StartedProcess {
    pub pid: i32,
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// A pipe whose closing, even by this process's death, makes the kernel kill the rank's process
    /// group.
    pub lifeline: PipeWriter,
}

/// The settings that are common to all the ranks of a host.
pub struct Spawner<'a> {
    pub launch: &'a Launch,
    pub host: &'a Host,
    pub local_size: usize,
    pub agent_address: &'a str,
    pub descriptor_limit: Rlimit,
}

/// A program that has been found on this host, with its directory and its environment.
pub struct LocatedProgram {
    pub file: PathBuf,
    pub directory: PathBuf,
    pub may_load_other_mpi: bool,
    variables: Vec<(OsString, OsString)>,
    /// The variables of this process that its ranks do not inherit.
    removed_variables: Vec<OsString>,
    /// For each of the host's ranks, the variable that chooses its GPUs. It is empty if they see all.
    gpus: Vec<(String, String)>,
}

impl Spawner<'_> {
    /// Finds a program on this host, and prepares its environment. An error is the report for
    /// mpiexec.
    pub fn locate(
        &self,
        program: &Program,
        reports: &mut Vec<UpMessage>,
    ) -> Result<LocatedProgram, UpMessage> {
        let directory = self.working_directory(program, reports)?;
        let variables = self.variables(program, &directory);
        let name = Path::new(&program.command[0]);
        let (host, shown) = (&self.host.name, name.display());

        let has_directory = name.as_os_str().as_bytes().contains(&b'/');
        let path = variable_value(&variables, "PATH").unwrap_or_default();
        let places =
            if has_directory { Vec::new() } else { std::env::split_paths(&path).collect() };
        let last_places =
            std::env::split_paths(&self.launch.search_path).filter(|_| !has_directory);
        let first_places = program.search_directories.iter().map(PathBuf::from);
        let found = (first_places.chain(places).chain([PathBuf::new()]).chain(last_places))
            .map(|place| directory.join(place).join(name))
            .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok());
        match found {
            Some(file) => {
                match abi::substitute(&file, &program.command[1..], &directory, &variables) {
                    Ok(Substitution { added, may_load_other_mpi }) => {
                        let gpus = self.share_out_gpus(&variables)?;
                        let variables = [variables, added].concat();
                        Ok(LocatedProgram {
                            file,
                            directory,
                            may_load_other_mpi,
                            variables,
                            removed_variables: self.removed_variables(program),
                            gpus,
                        })
                    }
                    Err(problem) => Err(UpMessage::Failure {
                        status: NOT_EXECUTABLE,
                        message: format!("cannot run {shown} on {host}: {problem}"),
                    }),
                }
            }
            None if directory.join(name).exists() => Err(UpMessage::Failure {
                status: NOT_EXECUTABLE,
                message: format!("cannot run {shown} on {host}: it is not an executable file"),
            }),
            None => Err(UpMessage::Failure {
                status: NOT_FOUND,
                message: format!(
                    "cannot run {shown} on {host}: {} {}",
                    if has_directory {
                        "no such file, looking from"
                    } else {
                        "it is neither on PATH nor in"
                    },
                    directory.display()
                ),
            }),
        }
    }

    fn share_out_gpus(
        &self,
        variables: &[(OsString, OsString)],
    ) -> Result<Vec<(String, String)>, UpMessage> {
        let Some(each) = self.launch.gpus_per_rank else { return Ok(Vec::new()) };
        let local = self.launch.ranks.iter().filter(|plan| plan.host == self.host.id);
        let ranks = Vec::from_iter(local.map(|plan| &plan.cpus[..]));
        let shares =
            Inventory::seen_with(variables).and_then(|it| it.share_out(&ranks, each as usize));
        shares.map_err(|why| UpMessage::Failure {
            status: 1,
            message: format!("--gpus-per-rank {each} needs more GPUs on {}: {why}", self.host.name),
        })
    }

    fn working_directory(
        &self,
        program: &Program,
        reports: &mut Vec<UpMessage>,
    ) -> Result<PathBuf, UpMessage> {
        let wanted = Path::new(&program.directory);
        if program.directory.is_empty() {
            return own_directory().map_err(|message| UpMessage::Failure { status: 1, message });
        }
        let Err(cause) = access(wanted.join("."), Access::EXEC_OK) else {
            return Ok(wanted.into());
        };
        let message = format!("cannot enter {} on {}: {cause}", wanted.display(), self.host.name);
        match std::env::current_dir() {
            Ok(home) if !program.directory_required => {
                let message = format!("{message}; its ranks start in {}", home.display());
                reports.push(UpMessage::Warn { topic: "working directory".into(), message });
                Ok(home)
            }
            _ => Err(UpMessage::Failure { status: 1, message }),
        }
    }

    fn is_on_mpiexec_host(&self) -> bool {
        self.host.keeper.as_ref().map_or(self.host.id == MPIEXEC_HOST, |keeper| keeper.is_local)
    }

    fn variables(&self, program: &Program, directory: &Path) -> Vec<(OsString, OsString)> {
        let remote = !self.is_on_mpiexec_host();
        let mut variables = if remote { program.forwarded.clone() } else { Vec::new() };
        variables.extend_from_slice(&program.variables);
        variables.push(("PWD".into(), directory.into()));
        if remote && let Some(prefix) = &self.launch.prefix {
            for (name, folder) in [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")] {
                let mut value = Path::new(prefix).join(folder).into_os_string();
                if let Some(rest) = variable_value(&variables, name).filter(|rest| !rest.is_empty())
                {
                    value.extend([OsStr::new(":"), &rest]);
                }
                variables.push((name.into(), value));
            }
        }
        variables
    }

    fn removed_variables(&self, program: &Program) -> Vec<OsString> {
        let names = std::env::vars_os().map(|(name, _)| name);
        let unset = names.filter(|name| program.unset.iter().any(|it| matches_name(it, name)));
        let unset_on_mpiexec_host =
            program.unset_on_mpiexec_host.iter().filter(|_| self.is_on_mpiexec_host());
        unset.chain(unset_on_mpiexec_host.cloned()).collect()
    }

    pub fn start(
        &self,
        located: &LocatedProgram,
        rank: usize,
        local_rank: usize,
        pmi: Option<PmiAccess>,
    ) -> Result<StartedProcess, UpMessage> {
        self.try_start(located, rank, local_rank, pmi).map_err(|cause| {
            let (status, reason) = match cause.kind() {
                io::ErrorKind::NotFound if self.debugging(rank).is_some() => {
                    (NOT_FOUND, format!("--debug needs {DEBUGGER} there; install it"))
                }
                io::ErrorKind::NotFound => {
                    (NOT_FOUND, "its interpreter or loader is missing".into())
                }
                io::ErrorKind::InvalidInput if self.launch.memory.is_some() => {
                    (1, "-membind names no NUMA node that has memory for it".into())
                }
                _ if limits::is_resource_exhaustion(&cause) => (1, limits::describe_error(&cause)),
                _ => (NOT_EXECUTABLE, cause.to_string()),
            };
            let (file, host) = (located.file.display(), &self.host.name);
            UpMessage::Failure {
                status,
                message: format!("cannot start rank {rank} ({file}) on {host}: {reason}"),
            }
        })
    }

    fn debugging(&self, rank: usize) -> Option<DebuggedRank> {
        self.launch.debugged.filter(|debugged| debugged.rank as usize == rank)
    }

    fn try_start(
        &self,
        located: &LocatedProgram,
        rank: usize,
        local_rank: usize,
        pmi: Option<PmiAccess>,
    ) -> io::Result<StartedProcess> {
        let plan = &self.launch.ranks[rank];
        let words = &self.launch.programs[plan.program as usize].command;
        let debugging = self.debugging(rank);
        let mut command = Command::new(debugging.map_or(&*located.file, |_| Path::new(DEBUGGER)));
        match debugging {
            Some(_) => command.args(DEBUGGER_OPTIONS).arg(&located.file),
            None => command.arg0(&words[0]),
        };
        command.args(&words[1..]).current_dir(&located.directory);
        for name in &located.removed_variables {
            command.env_remove(name);
        }
        // The program's own variables come later, and so win.
        command.envs(pmi.iter().flat_map(|pmi| pmi.variables.clone()));
        command.envs(located.variables.iter().map(|(name, value)| (name, value)));
        command.envs(located.gpus.get(local_rank).cloned());
        command.env(AGENT_VARIABLE, self.agent_address);
        let numbers: [(&[&str], usize); 5] = [
            (&[RANK_VARIABLE, "OMPI_COMM_WORLD_RANK", "PMI_RANK"], rank),
            (&[SIZE_VARIABLE, "PMI_SIZE"], self.launch.ranks.len()),
            (
                &["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"],
                local_rank,
            ),
            (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], self.local_size),
            (&["OMPI_UNIVERSE_SIZE"], self.launch.universe_size as usize),
        ];
        for (names, number) in numbers {
            command.envs(names.iter().map(|name| (name, number.to_string())));
        }
        // The host may run out of pseudo-terminals, and then a pipe is used.
        let terminal = self.launch.interactive.then(terminal::for_output).and_then(Result::ok);
        let (stdout, their_stdout) = terminal.map_or_else(pipe, Ok)?;
        let (stderr, their_stderr) = pipe()?;
        command.stdout(their_stdout).stderr(their_stderr).stdin(match plan.input {
            Input::Nothing => Stdio::null(),
            Input::Inherited => Stdio::inherit(),
            Input::Forwarded => Stdio::piped(),
        });

        let window = debugging.and_then(|debugged| debugged.terminal);
        let (stdout, keyboard) = match window {
            Some(window) => {
                terminal::give_to(&mut command, window).map(|(out, keys)| (out, Some(keys)))?
            }
            None => {
                command.process_group(0);
                (stdout, None)
            }
        };

        let (lifeline_reader, lifeline) = io::pipe()?;
        let (mask, limit) = (Mask::of(&plan.cpus), self.descriptor_limit);
        let ignored_signal = self.launch.ignored_signal;
        let set_memory_policy = self.launch.memory.as_ref().map(MemoryPolicy::to_setter);
        let prepare = move || {
            signals::reset_in_child(ignored_signal);
            arm_lifeline(lifeline_reader.as_fd(), -(std::process::id() as i32))?;
            fcntl_setfd(&lifeline_reader, FdFlags::empty())?;
            if let Some(pmi) = &pmi {
                fcntl_setfd(&pmi.socket, FdFlags::empty())?;
            }
            // The parent-death signal covers a program that closes the descriptors it inherits.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            setrlimit(Resource::Nofile, limit)?;
            if let Some(set) = &set_memory_policy {
                set()?;
            }
            mask.bind()
        };
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(StartedProcess {
            pid: child.id() as i32,
            stdin: keyboard.or(child.stdin.map(Into::into)),
            stdout,
            stderr,
            lifeline,
        })
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}
