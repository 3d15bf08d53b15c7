//! Receives signals through a signalfd, so that the event loop handles them like any other event,
//! and sets up the signals of child processes.

use std::fs::File;
use std::io::{self, Read};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use libc::{
    SIGABRT, SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN,
    SIGURG, SIGUSR1, SIGUSR2, SIGXCPU, signalfd_siginfo,
};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// The signals that are forwarded to the ranks, and that end the job.
pub const TERMINATING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The signals with which batch systems and users warn a job. They are only forwarded.
const WARNING_SIGNALS: [i32; 7] = [SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGPWR, SIGABRT];

/// How long ranks have to act on SIGTERM when their job has failed or run out of time.
pub const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// How far apart the copies of one signal may arrive, when a batch system sends it to every host.
pub const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_secs(1);

/// Returns the signals that a terminal or a batch system sends to a whole process group, and that
/// mpiexec handles on behalf of its children.
fn handled_signals() -> impl Iterator<Item = i32> + Clone {
    TERMINATING_SIGNALS.into_iter().chain(WARNING_SIGNALS).chain([SIGTSTP])
}

/// Whether a signal is forwarded to every rank, whichever host received it.
pub fn is_forwarded_to_ranks(signal: i32) -> bool {
    TERMINATING_SIGNALS.contains(&signal) || WARNING_SIGNALS.contains(&signal)
}

pub struct CaughtSignal {
    pub signal: i32,
    sender: i32,
}

impl CaughtSignal {
    /// Whether a process that stands in front of an agent must pass the signal on to it.
    pub fn is_for_agent(&self) -> bool {
        is_forwarded_to_ranks(self.signal) && !self.was_also_sent_to_ranks()
    }

    /// Whether the ranks have received the signal too. Slurm signals only a step's tasks, unless it
    /// finds the step's processes through `/proc`.
    pub fn was_also_sent_to_ranks(&self) -> bool {
        let tracks_by_proc = |line: &str| {
            let setting = line.split('#').next().unwrap_or_default().trim();
            setting.eq_ignore_ascii_case("ProctrackType=proctrack/linuxproc")
        };
        let configuration = || {
            let path = std::env::var_os("SLURM_CONF").unwrap_or("/etc/slurm/slurm.conf".into());
            std::fs::read_to_string(path).unwrap_or_default()
        };
        std::env::var_os("SLURM_STEP_ID").is_some()
            && self.sender == Pid::as_raw(getppid())
            && configuration().lines().any(tracks_by_proc)
    }
}

pub struct Signals(File);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // SAFETY: these calls get valid signal numbers and initialised sets, and install no
        // handler. The descriptor is new, so nothing else owns it.
        unsafe {
            let mut hangup: libc::sigaction = std::mem::zeroed();
            libc::sigaction(SIGHUP, std::ptr::null(), &mut hangup);
            let under_nohup = hangup.sa_sigaction == libc::SIG_IGN;

            // With SIGTTIN blocked, reading the terminal from the background fails and does not
            // stop the process.
            let all = handled_signals().chain([SIGCHLD, SIGCONT, SIGTTIN]);
            let caught = all.filter(|&signal| signal != SIGHUP || !under_nohup);
            let set = set_of(caught.clone());
            libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut());
            // An inherited SIG_IGN would pass to the ranks, and for SIGCHLD it would discard their
            // exit statuses.
            for signal in caught {
                libc::signal(signal, libc::SIG_DFL);
            }
            match libc::signalfd(-1, &set, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(File::from_raw_fd(descriptor))),
            }
        }
    }

    pub fn take(&mut self) -> Option<CaughtSignal> {
        let mut record = [0; size_of::<signalfd_siginfo>()];
        self.0.read_exact(&mut record).ok()?;
        let field = |offset: usize| record[offset..].first_chunk().copied().map(i32::from_ne_bytes);
        Some(CaughtSignal {
            signal: field(offset_of!(signalfd_siginfo, ssi_signo))?,
            sender: field(offset_of!(signalfd_siginfo, ssi_pid))?,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Undoes [`Signals::catch`] in a child process, and makes the child ignore the signals in
/// `ignored`. It is async-signal-safe.
pub fn reset_in_child(ignored: impl IntoIterator<Item = i32>) {
    // SAFETY: no handler is installed, and the set is initialised.
    unsafe {
        for signal in ignored {
            libc::signal(signal, libc::SIG_IGN);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &set_of([]), null_mut());
    }
}

/// Has a child ignore the signals that mpiexec handles on its behalf.
pub fn ignore_in_child(command: &mut Command) {
    let ignore = || {
        reset_in_child(handled_signals());
        Ok(())
    };
    // SAFETY: `ignore` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(ignore) };
}

/// Has a child die with this process, and start with no signal blocked.
pub fn tie_to_this_process(command: &mut Command) {
    let prepare = || {
        reset_in_child([]);
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: `prepare` only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Signals a process, or a process group if `target` is negative. Returns whether the signal was
/// sent.
pub fn send(target: i32, signal: i32) -> bool {
    // SAFETY: `kill` does not access this process's memory.
    unsafe { libc::kill(target, signal) == 0 }
}

pub fn describe(signal: i32) -> String {
    // SAFETY: `strsignal` returns a string for any number, and there is no other thread to
    // overwrite it.
    let meaning = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", meaning.to_string_lossy())
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}
