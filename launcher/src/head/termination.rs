//! How the head passes signals on, and how it ends its job and the others of the family.

use std::time::{Duration, Instant};

use convoy_bootstrap::wire::{Failure, ToChild};
use libc::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};

use super::Head;
use super::child_jobs::ChildJobEvent;
use super::duplicate_signals::SignalReceiver;
use super::parent::Parent;
use super::tolerance::Origin;
use crate::protocol::{DownMessage, MPIEXEC_HOST, ShellKind};
use crate::signals::{self, FAILURE_GRACE_PERIOD};

/// How long mpiexec may outlive the ranks of an interrupted job, even if nobody reads its output.
const OUTPUT_GRACE: Duration = Duration::from_secs(3);
/// How long interrupted ranks may take before the user is told what mpiexec waits for.
const REMINDER_DELAY: Duration = Duration::from_secs(2);
/// How long the relay of a rendezvous has to pass a stop on, before it is stopped with this process.
/// The time is fixed, since a spawned job's stop reaches the relay through that job's own launcher,
/// and nothing tells this one when it has.
const RELAY_GRACE: Duration = Duration::from_millis(500);

impl Head {
    pub(super) fn handle_signals(&mut self) {
        for signal in std::mem::take(&mut self.node.caught_signals) {
            self.on_signal(signal, SignalReceiver::Mpiexec);
        }
        let here = &self.job.allocation.hosts[MPIEXEC_HOST as usize];
        self.signal_relay.start_if_due(self.node.registry(), here, &self.job.shell);
        for signal in self.signal_relay.take_signals() {
            self.on_signal(signal, SignalReceiver::SignalRelay);
        }
    }

    pub(super) fn on_signal(&mut self, signal: i32, receiver: SignalReceiver) {
        match signal {
            _ if self.saver.as_mut().is_some_and(|saver| saver.takes_signal(signal)) => {}
            SIGCONT => self.forward_signal(signal),
            SIGTSTP => {
                self.forward_signal(SIGSTOP);
                if self.job.shell.shell_kind == ShellKind::Rendezvous {
                    std::thread::sleep(RELAY_GRACE);
                }
                signals::send(std::process::id() as i32, SIGSTOP);
            }
            _ if !signals::is_forwarded_to_ranks(signal)
                || !self.duplicate_signals.is_new(signal, receiver.clone(), Instant::now()) => {}
            _ if self.parent.as_ref().is_some_and(Parent::is_mpiexec) => {
                if let Some(parent) = &mut self.parent {
                    parent.forward_signal_to_mpiexec(signal);
                }
            }
            _ if !signals::TERMINATING_SIGNALS.contains(&signal) => self.forward_signal(signal),
            _ if self.exit_deadline.is_none() => self.interrupt(signal, &receiver),
            SIGINT => self.end_family(SIGKILL, Duration::ZERO),
            _ => {}
        }
    }

    fn interrupt(&mut self, signal: i32, receiver: &SignalReceiver) {
        let whose = match receiver {
            SignalReceiver::Mpiexec | SignalReceiver::SignalRelay => String::new(),
            SignalReceiver::Agent(host) => {
                format!(", which the agent on {} got", self.host_name(*host))
            }
            SignalReceiver::Spawned(number) => format!(", which spawned job {number} got"),
        };
        self.console
            .print_message(&format!("ending the job on {}{whose}", signals::describe(signal)));
        let grace = Duration::from_secs(self.job.sigkill_timeout.into());
        self.remind_at = (grace > REMINDER_DELAY).then(|| Instant::now() + REMINDER_DELAY);
        self.interrupt_family(128 + signal as u8, signal, grace);
    }

    /// Ends the family for a cause that lies outside it.
    pub(super) fn interrupt_family(&mut self, status: u8, signal: i32, grace: Duration) {
        self.rank_states.mark_interrupted(status);
        if let Some(parent) = &mut self.parent {
            parent.report_failed(
                &self.dpm_server.connections.failure_message(self.rank_states.cause_of_failure()),
            );
        }
        self.end_family(signal, grace);
    }

    fn forward_signal(&mut self, signal: i32) {
        self.dpm_server.child_jobs.send_to_all(&ToChild::Signal(signal));
        self.node.handle_down(DownMessage::Signal(signal));
    }

    pub(super) fn end_ranks(&mut self) {
        self.node.handle_down(DownMessage::End { signal: SIGTERM, grace: FAILURE_GRACE_PERIOD });
    }

    /// Ends the ranks. The connected jobs are told first, before their ranks can notice that ours
    /// have gone.
    pub(super) fn end_with_connected_jobs(&mut self) {
        let failure =
            self.dpm_server.connections.failure_message(self.rank_states.cause_of_failure());
        if let Some(parent) = &mut self.parent {
            parent.report_failed(&failure);
        }
        self.dpm_server.child_jobs.send_to_all(&ToChild::Failed(failure));
        self.end_ranks();
    }

    fn end_family(&mut self, signal: i32, grace: Duration) {
        self.dpm_server.child_jobs.send_to_all(&ToChild::End { signal, grace });
        self.node.handle_down(DownMessage::End { signal, grace });
        self.set_exit_deadline(Instant::now() + grace + OUTPUT_GRACE);
    }

    fn set_exit_deadline(&mut self, due: Instant) {
        self.exit_deadline = Some(self.exit_deadline.map_or(due, |earlier| earlier.min(due)));
    }

    /// Reminds the user of the grace period, and shortens the wait once only output is left.
    pub(super) fn track_grace_period(&mut self, now: Instant) {
        let only_output_is_left = self.running_ranks == 0
            && self.dpm_server.child_jobs.is_empty()
            && (self.node.is_done() || self.console.output_capacity() == 0);
        if self.exit_deadline.is_some() && only_output_is_left {
            self.remind_at = None;
            self.set_exit_deadline(now + OUTPUT_GRACE);
        }
        if self.remind_at.take_if(|due| *due <= now).is_some() {
            self.console.print_message(&format!(
                "the ranks have {} s to end (odls_base_sigkill_timeout); Ctrl-C kills them now",
                self.job.sigkill_timeout
            ));
        }
    }

    pub(super) fn handle_spawned_jobs(&mut self) {
        while let Some(message) = self.parent.as_mut().and_then(Parent::receive) {
            match message {
                ToChild::Signal(signal) => self.forward_signal(signal),
                ToChild::Event(event) => self.on_family_event(event, Origin::Parent),
                ToChild::End { signal, grace } => {
                    self.rank_states.mark_ending_with_other_job();
                    self.end_family(signal, grace);
                }
                ToChild::Failed(failure) => {
                    self.dpm_server.child_jobs.send_to_all(&ToChild::Failed(failure.clone()));
                    self.on_failure(&Failure { cause_of_failure: None, ..failure });
                }
            }
        }
        for (number, event) in
            self.dpm_server.child_jobs.poll(&mut self.node, &mut self.rank_states)
        {
            match event {
                ChildJobEvent::Caught(signal) => {
                    self.on_signal(signal, SignalReceiver::Spawned(number))
                }
                ChildJobEvent::Family(event) => self.on_family_event(event, Origin::Child(&number)),
                ChildJobEvent::Ended { status, has_survivor } => {
                    self.rank_states.on_child_job_ended(status, has_survivor)
                }
                ChildJobEvent::Failed(failure) => {
                    if let Some(parent) = &mut self.parent {
                        parent.report_failed(&failure);
                    }
                    self.dpm_server
                        .child_jobs
                        .send_to_others(&number, &ToChild::Failed(failure.clone()));
                    self.on_failure(&failure);
                }
            }
        }
        self.run_actions();
    }

    /// Ends this job if it is connected to another job of the family that has failed.
    fn on_failure(&mut self, failure: &Failure) {
        match failure.cause_of_failure {
            _ if !self.dpm_server.connections.is_connected_to_failed_job(failure) => {}
            Some(cause_of_failure) => self.rank_states.on_child_job_failed(cause_of_failure),
            None if self.rank_states.is_ending() => {}
            None => {
                self.rank_states.mark_ending_with_other_job();
                // A job tells the others only if it must. If each of many spawned jobs told all the
                // others, the number of messages would be quadratic.
                if self.dpm_server.connections.is_connected_to_other_jobs(failure)
                    || !self.dpm_server.child_jobs.is_empty()
                {
                    self.end_with_connected_jobs();
                } else {
                    self.end_ranks();
                }
            }
        }
    }
}
