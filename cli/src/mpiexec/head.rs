//! Mpiexec's event loop: the root of the tree, and the one place where a job's fate is decided.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::time::{Duration, Instant};

use convoy_rte::report::{DEADLOCK, DEADLOCK_STATUS};
use convoy_rte::wire::Direction;
use libc::{
    SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
};

use super::console::Console;
use super::input::Forwarder;
use super::job::Job;
use super::kin::Kin;
use super::layout::{self, Topologies};
use super::parent::Parent;
use super::roster::{Action, Roster};
use super::watch::{SUSPICION, Verdict, Watch};
use crate::inquiry::{Account, Desk};
use crate::node::channel::Channel;
use crate::node::protocol::{Down, HERE, Host, HostId, RankEvent, Stream, Up};
use crate::node::{Node, signals};

/// ETIMEDOUT, as Open MPI has it.
const TIMED_OUT: u8 = 110;
/// How long an interrupted job may take to end, even if nobody reads its output.
const LAST_CALL: Duration = Duration::from_secs(4);
/// The most characters of a job's command that `convoy ps` shows.
const COMMAND_SHOWN: usize = 200;

pub struct Head {
    job: Job,
    node: Node,
    console: Console,
    roster: Roster,
    watch: Watch,
    desk: Desk,
    started: Instant,
    input: Forwarder,
    /// The hosts that have yet to answer.
    awaited: BTreeSet<HostId>,
    topologies: Topologies,
    warned: HashSet<String>,
    timeout_at: Option<Instant>,
    give_up_at: Option<Instant>,
    kin: Kin,
    parent: Option<Parent>,
}

impl Head {
    pub fn start(job: Job, others: Vec<Host>, tie: Option<Channel>) -> io::Result<Self> {
        let mut node = Node::new()?;
        let mut console = Console::new(node.registry(), job.options.style.clone());
        job.warnings.iter().for_each(|warning| console.say(&format!("warning: {warning}")));
        let awaited = others.iter().map(|host| host.id).chain([HERE]).collect();
        let host = job.allocation.hosts[HERE as usize].clone();
        node.obey(Down::Connect { host, below: others, shell: job.shell.clone() });
        let by_mpiexec = job.options.descent.as_ref().is_some_and(|it| it.pool.is_some());
        Ok(Self {
            parent: tie.map(|tie| Parent::new(node.registry(), tie, by_mpiexec)).transpose()?,
            kin: Kin::new(&job)?,
            timeout_at: job
                .timeout
                .map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
            desk: Desk::open(node.registry())?,
            watch: Watch::default(),
            started: Instant::now(),
            job,
            node,
            console,
            roster: Roster::default(),
            input: Forwarder::default(),
            awaited,
            topologies: Topologies::new(),
            warned: HashSet::new(),
            give_up_at: None,
        })
    }

    /// Returns the job's exit status.
    pub fn run(mut self) -> io::Result<u8> {
        loop {
            std::mem::take(&mut self.node.caught)
                .into_iter()
                .for_each(|signal| self.on_signal(signal));
            self.hear_kin();
            std::mem::take(&mut self.node.reports)
                .into_iter()
                .for_each(|report| self.on_report(report));
            let now = Instant::now();
            if self.timeout_at.take_if(|due| *due <= now).is_some() {
                self.on_timeout();
            }
            if let Some(round) = self.watch.question(now) {
                self.node.obey(Down::StillStalled { round });
            }
            self.desk.serve(|| self.account());
            self.act();
            while let Err((status, message)) = self.console.flush() {
                self.roster.fail(status, message);
                self.act();
            }
            self.input.pump(&mut self.node);

            let finished =
                self.node.is_done() && self.kin.brood.is_empty() && self.console.queued() == 0;
            if finished || self.give_up_at.is_some_and(|due| due <= now) {
                drop(self.kin);
                self.parent.into_iter().for_each(|parent| parent.ended(self.roster.status()));
                return Ok(self.roster.status());
            }
            self.node.turn(
                self.console.room(),
                [self.timeout_at, self.give_up_at, self.watch.ask_at].into_iter().flatten().min(),
            )?;
        }
    }

    fn act(&mut self) {
        for action in std::mem::take(&mut self.roster.actions) {
            match action {
                Action::Say(message) => self.say(message),
                Action::Deal(cards) => {
                    if let Some(parent) = self.parent.as_mut().filter(|_| !self.roster.is_ending())
                    {
                        parent.started(self.kin.counts.clone(), self.kin.load.clone());
                    }
                    self.node.obey(Down::Cards(cards));
                }
                Action::End => self.end(SIGTERM),
            }
        }
    }

    fn say(&mut self, message: String) {
        let message = match &mut self.parent {
            Some(parent) => parent.intercept(message),
            None => Some(message),
        };
        message.into_iter().for_each(|message| self.console.say(&message));
    }

    /// Ends the whole family, whose other jobs hear of it before their ranks can miss ours.
    fn end(&mut self, signal: i32) {
        if let (Some(parent), Some((status, died))) = (&mut self.parent, self.roster.failure()) {
            parent.failed(status, died);
        }
        self.kin.brood.direct(&Direction::End);
        self.node.obey(Down::End { signal });
    }

    fn forward(&mut self, signal: i32) {
        self.kin.brood.direct(&Direction::Signal(signal));
        self.node.obey(Down::Signal(signal));
    }

    fn hear_kin(&mut self) {
        while let Some(direction) = self.parent.as_mut().and_then(Parent::direction) {
            match direction {
                Direction::Signal(signal) => self.forward(signal),
                Direction::End => {
                    self.roster.follow_parent();
                    self.give_up_at.get_or_insert(Instant::now() + LAST_CALL);
                }
            }
        }
        self.kin.brood.hear(&mut self.node, &mut self.roster);
        self.act();
    }

    fn on_report(&mut self, report: Up) {
        match report {
            Up::Ready { host, topology } => {
                self.topologies.insert(host, topology);
                if self.awaited.remove(&host) && self.awaited.is_empty() && !self.roster.is_ending()
                {
                    self.launch();
                }
            }
            Up::Rank(rank, event) => {
                match event {
                    RankEvent::InputTaken { wants_more } => self.input.taken(rank, wants_more),
                    RankEvent::Exited { .. } => self.input.taken(rank, false),
                    _ => {}
                }
                let verdict = self.watch.record(rank, &event);
                self.roster.record(rank, event);
                verdict.into_iter().for_each(|verdict| self.on_verdict(verdict));
            }
            Up::Output { rank, stream, bytes } => self.console.show(rank, stream, bytes),
            Up::Warn { topic, message } => {
                if self.warned.insert(topic) {
                    self.console.say(&format!("warning: {message}"));
                }
            }
            // Its rank is about to be ended.
            Up::Errand(..) if self.roster.is_ending() => {}
            Up::Errand(from, errand) => self.kin.serve(&self.job, &mut self.node, from, errand),
            Up::Failure { status, message } => self.roster.fail(status, message),
            Up::Beat | Up::Done => {}
        }
        self.act();
    }

    fn launch(&mut self) {
        let launch = match self.job.lay_out(&self.topologies) {
            Ok(launch) => launch,
            Err(message) => return self.roster.fail(1, message),
        };
        if self.job.options.dry_run {
            self.console.print(Stream::Out, layout::report(&launch));
            return self.node.obey(Down::End { signal: SIGTERM });
        }
        if self.job.options.report_bindings {
            self.console.print(Stream::Err, layout::report(&launch));
        }
        self.roster.enrol(&launch);
        self.kin.enrol(&launch);
        self.watch = Watch::new(launch.ranks.len());
        self.input = Forwarder::new(&self.node, &launch);
        self.node.obey(Down::Launch(launch));
    }

    fn on_signal(&mut self, signal: i32) {
        match signal {
            SIGUSR1 | SIGUSR2 | SIGCONT => self.forward(signal),
            SIGTSTP => {
                self.forward(SIGSTOP);
                signals::send(std::process::id() as i32, SIGSTOP);
            }
            SIGINT if self.give_up_at.is_some() => self.node.obey(Down::End { signal: SIGKILL }),
            SIGHUP | SIGINT | SIGQUIT | SIGTERM if self.give_up_at.is_none() => {
                self.console.say(&format!("ending the job on {}", signals::name(signal)));
                self.roster.interrupt(128 + signal as u8);
                self.end(signal);
                self.give_up_at = Some(Instant::now() + LAST_CALL);
            }
            _ => {}
        }
    }

    fn on_verdict(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Deadlock => {
                self.roster.fail(DEADLOCK_STATUS, format!("{DEADLOCK}\n{}", self.report()))
            }
            Verdict::Suspect(caveat) if self.warned.insert(DEADLOCK.into()) => {
                self.console.say(&format!(
                    "warning: possible deadlock: every rank has been blocked in MPI for {} s. The job is left running, since {caveat}\n{}",
                    SUSPICION.as_secs(),
                    self.report()
                ));
            }
            Verdict::Suspect(_) => {}
        }
    }

    /// What the job is waiting for.
    fn report(&self) -> String {
        if self.awaited.is_empty() {
            return self.roster.report(self.watch.stalls());
        }
        let name = |&id: &HostId| self.job.allocation.hosts[id as usize].name.as_str();
        format!(
            "  no answer came from {}",
            Vec::from_iter(self.awaited.iter().map(name)).join(", ")
        )
    }

    fn account(&self) -> Account {
        let programs = self.job.programs.iter().map(|program| program.command.join(" ".as_ref()));
        let command = Vec::from_iter(programs).join(" : ".as_ref());
        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        Account {
            ranks: self.roster.size(),
            blocked: self.watch.stalls().len(),
            seconds: self.started.elapsed().as_secs(),
            command: command.to_string_lossy().chars().take(COMMAND_SHOWN).map(printable).collect(),
            report: self.report(),
        }
    }

    fn on_timeout(&mut self) {
        let seconds = self.job.timeout.unwrap_or_default();
        let message = format!(
            "the job ran past its time limit of {seconds} s (--timeout or MPIEXEC_TIMEOUT)\n{}",
            self.report()
        );
        self.roster.fail(TIMED_OUT, message);
        self.give_up_at.get_or_insert(Instant::now() + LAST_CALL);
    }
}
