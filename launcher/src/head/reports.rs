//! The reports of where a job's ranks are: for `convoy why`, a deadlock and the time limit. Those
//! with stacks wait until the agents have sent them.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use convoy_bootstrap::report::{DEADLOCK, DEADLOCK_STATUS};
use libc::SIGTERM;

use super::Head;
use super::deadlock::{DeadlockVerdict, SUSPECTED_DEADLOCK_DELAY};
use crate::protocol::{DownMessage, HostId, RankStacks};
use crate::query::{self, JobSummary, STACKS_TIMEOUT, Topic};
use crate::signals::FAILURE_GRACE_PERIOD;

/// The exit status of a job that runs out of time: `ETIMEDOUT`, as in Open MPI.
const TIMED_OUT: u8 = 110;
/// The most characters of a job's command that `convoy ps` shows.
const MAX_COMMAND_CHARS: usize = 200;

/// What a report is for.
enum Purpose {
    Query(UnixStream),
    Deadlock,
    Warning,
    Timeout,
}

/// The stacks that have come so far, and the reports that wait for the rest.
pub struct StackRequest {
    pub deadline: Instant,
    awaited_ranks: BTreeSet<u32>,
    ranks_by_stack: BTreeMap<String, Vec<usize>>,
    /// Each report's text is from before the ranks were disturbed.
    reports: Vec<(Purpose, String)>,
}

impl StackRequest {
    pub fn record(&mut self, stacks: RankStacks) {
        for (stack, ranks) in &stacks {
            let awaited = ranks.iter().filter(|rank| self.awaited_ranks.contains(rank));
            let awaited = Vec::from_iter(awaited.map(|&rank| rank as usize));
            if !awaited.is_empty() {
                self.ranks_by_stack.entry(stack.clone()).or_default().extend(awaited);
            }
        }
        stacks.values().flatten().for_each(|&rank| self.forget(rank));
    }

    pub fn forget(&mut self, rank: u32) {
        self.awaited_ranks.remove(&rank);
    }
}

impl Head {
    pub(super) fn serve_queries(&mut self) {
        for client in self.query_server.accept(Topic::Summary) {
            query::answer(client, &self.summary(self.describe_waits()));
        }
        for client in self.query_server.accept(Topic::Stacks) {
            self.report_with_stacks(Purpose::Query(client), self.describe_waits());
        }
    }

    pub(super) fn on_deadlock(&mut self, verdict: DeadlockVerdict) {
        let (finding, reason) = match verdict {
            // Ranks that wait for each other will never act on the signal.
            DeadlockVerdict::Deadlock if self.exit_deadline.is_some() => return self.end_ranks(),
            DeadlockVerdict::Deadlock if self.is_debugged() => {
                (DEADLOCK.into(), "it is being debugged".into())
            }
            DeadlockVerdict::Deadlock => {
                let text = format!("{DEADLOCK}\n{}", self.describe_waits());
                return self.report_with_stacks(Purpose::Deadlock, text);
            }
            DeadlockVerdict::Suspected(reason) => {
                let seconds = SUSPECTED_DEADLOCK_DELAY.as_secs();
                (
                    format!(
                        "possible deadlock: every rank has been blocked in MPI for {seconds} s"
                    ),
                    reason,
                )
            }
        };
        if self.warned_topics.insert(DEADLOCK.into()) {
            let text = format!(
                "warning: {finding}. The job is left running, since {reason}\n{}",
                self.describe_waits()
            );
            self.report_with_stacks(Purpose::Warning, text);
        }
    }

    pub(super) fn on_timeout(&mut self) {
        let seconds = self.job.timeout.unwrap_or_default();
        let text = format!(
            "the job ran past its time limit of {seconds} s (--timeout or MPIEXEC_TIMEOUT)\n{}",
            self.describe_waits()
        );
        if self.job.wants_stacks {
            self.report_with_stacks(Purpose::Timeout, text);
        } else {
            self.deliver(Purpose::Timeout, text);
        }
    }

    fn report_with_stacks(&mut self, purpose: Purpose, text: String) {
        let request = self.stack_request.get_or_insert_with(|| {
            self.node.handle_down(DownMessage::GetStacks);
            StackRequest {
                deadline: Instant::now() + STACKS_TIMEOUT,
                awaited_ranks: self.rank_states.running_ranks().collect(),
                ranks_by_stack: BTreeMap::new(),
                reports: Vec::new(),
            }
        });
        request.reports.push((purpose, text));
    }

    /// Delivers the reports that wait for stacks, once all have come or the time is up.
    pub(super) fn finish_reports(&mut self, now: Instant) {
        let is_done = self.node.is_done();
        let is_over =
            |it: &mut StackRequest| it.awaited_ranks.is_empty() || it.deadline <= now || is_done;
        let Some(mut request) = self.stack_request.take_if(is_over) else { return };
        if !request.awaited_ranks.is_empty() {
            let silent = request.awaited_ranks.iter().map(|&rank| rank as usize).collect();
            request
                .ranks_by_stack
                .insert("no stack, since its host has not answered".into(), silent);
        }
        let stacks = self.rank_states.report_stacks(request.ranks_by_stack);
        for (purpose, text) in request.reports {
            self.deliver(purpose, text + &stacks);
        }
    }

    fn deliver(&mut self, purpose: Purpose, text: String) {
        match purpose {
            Purpose::Query(client) => query::answer(client, &self.summary(text)),
            Purpose::Deadlock => self.rank_states.fail(DEADLOCK_STATUS, text),
            Purpose::Warning => self.console.print_message(&text),
            Purpose::Timeout => {
                self.print_message(text);
                self.interrupt_family(TIMED_OUT, SIGTERM, FAILURE_GRACE_PERIOD);
            }
        }
    }

    /// Describes what the job is waiting for.
    pub(super) fn describe_waits(&self) -> String {
        if self.unready_hosts.is_empty() {
            return self.rank_states.report(self.deadlock_detector.stalls());
        }
        let name = |&id: &HostId| self.host_name(id);
        format!(
            "  no answer came from {}",
            Vec::from_iter(self.unready_hosts.iter().map(name)).join(", ")
        )
    }

    fn summary(&self, report: String) -> JobSummary {
        let programs = self.job.programs.iter().map(|program| program.command.join(" ".as_ref()));
        let command = Vec::from_iter(programs).join(" : ".as_ref());
        JobSummary {
            ranks: self.rank_states.size(),
            blocked: self.deadlock_detector.stalls().len(),
            seconds: self.started.elapsed().as_secs(),
            command: command
                .to_string_lossy()
                .replace('\n', " ")
                .chars()
                .take(MAX_COMMAND_CHARS)
                .collect(),
            report,
        }
    }
}
