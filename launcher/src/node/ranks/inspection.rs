//! What an agent finds out about its ranks from outside: their stacks, alive and at their death.

use super::LocalRanks;
use crate::protocol::{Exit, RankEvent, RankStacks, UpMessage};
use crate::stack::{self, Stop};

/// The signals that dump a core.
const CORE_SIGNALS: [i32; 10] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
    libc::SIGQUIT,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

impl LocalRanks {
    pub fn stacks(&self) -> RankStacks {
        let running = Vec::from_iter(self.processes.iter().filter(|process| process.running));
        let pids = Vec::from_iter(running.iter().map(|process| process.pid_to_inspect()));
        let mut ranks_by_stack = RankStacks::new();
        for (process, stacks) in running.iter().zip(stack::of_processes(&self.tracer, &pids)) {
            for stack in stacks {
                ranks_by_stack.entry(stack).or_default().push(process.rank);
            }
        }
        ranks_by_stack
    }

    /// Notes which process has called `MPI_Init` as a rank. It may be a wrapper's descendant.
    pub(super) fn note_mpi_pid(&mut self, index: usize, pid: i32, reports: &mut Vec<UpMessage>) {
        let process = &mut self.processes[index];
        if std::mem::replace(&mut process.mpi_pid, pid) != pid {
            let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            reports.push(UpMessage::Process { rank: process.rank, pid, program });
        }
        process.directory = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        if self.watches_ranks {
            self.tracer.watch(pid);
        }
    }

    pub fn on_traced_stop(&mut self, stop: Stop, reports: &mut Vec<UpMessage>) {
        if stop.is_crash()
            && let Some(pid) = stop.process()
            && let Some(process) = self.processes.iter_mut().find(|it| it.mpi_pid == pid)
            && let Some(stack) = stack::of_thread(&stop)
        {
            process.has_reported_crash = true;
            reports.push(UpMessage::Rank(process.rank, RankEvent::Crashed(Some(stack))));
        }
        self.tracer.resume(stop);
    }

    /// Reports where a rank has died, if it may have left a core.
    pub(super) fn report_core(&self, index: usize, exit: Exit, reports: &mut Vec<UpMessage>) {
        let process = &self.processes[index];
        let signal = match exit {
            Exit::Signal(signal) => signal,
            // A wrapper passes on a signal as a status above 128.
            Exit::Code(code) if process.mpi_pid != process.pid => code.saturating_sub(128),
            Exit::Code(_) => return,
        };
        if CORE_SIGNALS.contains(&signal.into())
            && !process.was_told_to_end
            && !process.has_reported_crash
        {
            let stack = stack::of_core(process.mpi_pid, &process.directory);
            reports.push(UpMessage::Rank(process.rank, RankEvent::Crashed(stack)));
        }
    }
}
