//! One host's part in a job: its ranks, and the agents that it starts on other hosts.
//!
//! Mpiexec and every agent each own one [`Node`]. The owner hands it messages, calls
//! [`Node::poll_once`], and takes its reports: an agent sends them up the tree, and mpiexec acts on
//! them.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`.

mod carrier;
pub mod channel;
pub mod cipher;
mod clients;
pub mod events;
pub mod heartbeat;
pub mod limits;
mod link;
mod memory;
mod modex;
pub mod outbox;
mod output;
mod process;
mod ranks;
pub mod remote;
pub mod signal_relay;
mod spawn;
mod terminal;
mod version3;

use std::io;
use std::time::Instant;

use convoy_bootstrap::wire::Reply;
use convoy_topology::Topology;
use mio::{Events, Interest, Poll, Registry};
use rustix::process::{Rlimit, WaitOptions, getpid, set_child_subreaper, wait};

use self::events::EventSource;
use self::link::AgentLink;
use self::ranks::LocalRanks;
use crate::protocol::{
    DownMessage, Exit, Host, HostId, Launch, MPIEXEC_HOST, RemoteShell, Requester, ShellKind,
    UpMessage,
};
use crate::signals::{self, CaughtSignal, Signals};
use crate::stack::Stop;

pub struct Node {
    /// The messages from this node and its descendants in the tree, which the owner removes and
    /// handles.
    pub reports: Vec<UpMessage>,
    /// The signals that mpiexec has received, for it to take. An agent's are among its reports.
    pub caught_signals: Vec<i32>,
    host: Host,
    is_agent: bool,
    poll: Poll,
    events: Events,
    signals: Signals,
    inherited_descriptor_limit: Rlimit,
    ranks: Option<LocalRanks>,
    links: Vec<AgentLink>,
    /// Whether the ranks have been launched or the job is ending, so that no more ranks will be
    /// started.
    is_past_launch: bool,
}

impl Node {
    pub fn for_agent() -> io::Result<Self> {
        let mut node = Self::new()?;
        node.is_agent = true;
        Ok(node)
    }

    pub fn new() -> io::Result<Self> {
        let inherited_descriptor_limit = limits::raise_descriptor_limit();
        let (poll, signals) = (Poll::new()?, Signals::catch()?);
        events::register_descriptor(
            poll.registry(),
            &signals,
            EventSource::Signals,
            Interest::READABLE,
        )?;
        // As a subreaper, this process reaps the ranks' orphans, and so learns when a process group
        // is empty. Emulators may refuse the call.
        let _ = set_child_subreaper(Some(getpid()));
        Ok(Self {
            reports: Vec::new(),
            caught_signals: Vec::new(),
            host: Host { id: MPIEXEC_HOST, ..Host::default() },
            is_agent: false,
            poll,
            events: Events::with_capacity(256),
            signals,
            inherited_descriptor_limit,
            ranks: None,
            links: Vec::new(),
            is_past_launch: false,
        })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn is_done(&self) -> bool {
        self.is_past_launch
            && self.reports.is_empty()
            && self.ranks.as_ref().is_none_or(LocalRanks::is_done)
            && self.links.iter().all(AgentLink::has_ended)
    }

    /// Passes a message to the agents below that it concerns, and then acts on it on this host.
    pub fn handle_down(&mut self, message: DownMessage) {
        let concerns = |link: &&mut AgentLink| match message {
            DownMessage::Connect { .. } | DownMessage::Credit(_) | DownMessage::Heartbeat => false,
            DownMessage::Input { host, .. }
            | DownMessage::Entry { host, .. }
            | DownMessage::Dpm { to: Requester { host, .. }, .. } => link.leads_to(host),
            _ => true,
        };
        let mut frame = None;
        for link in self.links.iter_mut().filter(concerns) {
            link.send(frame.get_or_insert_with(|| outbox::encode_frame(&message)).clone());
        }
        if let DownMessage::End { grace, .. } = message {
            self.is_past_launch = true;
            for link in &mut self.links {
                link.end(grace);
            }
        }
        match (message, &mut self.ranks) {
            (DownMessage::Connect { host, descendants, shell }, _) => {
                self.connect(host, &descendants, &shell)
            }
            (DownMessage::Launch(launch), _) if !self.is_past_launch => {
                self.is_past_launch = true;
                if let Err(cause) = self.launch(&launch) {
                    self.fail("cannot start ranks", &cause);
                }
            }
            (DownMessage::Fenced { round }, Some(ranks)) => {
                ranks.complete_round(round, &mut self.reports)
            }
            (DownMessage::AllEntries { round, entries }, Some(ranks)) => {
                ranks.pmi.iter_mut().for_each(|pmi| pmi.end_fence(round, &entries))
            }
            (DownMessage::GetStacks, Some(ranks)) => {
                self.reports.push(UpMessage::Stacks(ranks.stacks()))
            }
            (DownMessage::Release, Some(ranks)) => ranks.release(),
            (DownMessage::Entry { host, key, entry }, Some(ranks)) if host == self.host.id => {
                ranks.store_entry(key, entry)
            }
            (DownMessage::ConfirmStall { query_id }, Some(ranks)) => {
                ranks.send_to_all(&Reply::ConfirmStall { query_id })
            }
            (DownMessage::Input { rank, bytes, .. }, Some(ranks)) => {
                ranks.queue_input(rank, bytes, &mut self.reports)
            }
            (DownMessage::Dpm { to, answer }, Some(ranks)) => ranks.send_dpm_reply(to, answer),
            (DownMessage::Notice(notice), Some(ranks)) => ranks.notify(notice),
            (DownMessage::MayLeave, Some(ranks)) => ranks.send_to_all(&Reply::MayLeave),
            (DownMessage::Kill { rank }, Some(ranks)) => ranks.kill(rank),
            (DownMessage::Restore, _) => self.links.iter_mut().for_each(AgentLink::connect_agent),
            (DownMessage::SaveOrder(order), Some(ranks)) => ranks.send_save_order(order),
            (DownMessage::ContinueRanks, Some(ranks)) => {
                ranks.continue_after_checkpoint(&self.host)
            }
            (DownMessage::Signal(signal), Some(ranks)) => ranks.forward_signal(signal),
            (DownMessage::End { signal, grace }, Some(ranks)) => {
                ranks.end(signal, grace, &mut self.reports)
            }
            _ => {}
        }
    }

    /// Notes that the agents below have restored their ranks, so that none will be launched.
    pub fn skip_launch(&mut self) {
        self.is_past_launch = true;
    }

    /// Stops this host's ranks for a checkpoint, and returns the host's id if it has any.
    pub fn stop_ranks(&mut self) -> Option<HostId> {
        self.ranks.as_mut().filter(|ranks| !ranks.is_done())?.stop(&mut self.reports);
        Some(self.host.id)
    }

    fn connect(&mut self, host: Host, descendants: &[Host], shell: &RemoteShell) {
        self.host = host;
        let mut rest = descendants;
        for branches_left in (1..=shell.radix.min(descendants.len())).rev() {
            let branch;
            (branch, rest) = rest.split_at(rest.len().div_ceil(branches_left));
            match AgentLink::open(self.poll.registry(), self.links.len(), branch, shell) {
                Ok(link) => self.links.push(link),
                Err(cause) => {
                    let (program, target) = (&shell.command[0], &branch[0].name);
                    let what = match shell.shell_kind {
                        ShellKind::Rendezvous => format!("cannot reach {target}"),
                        _ => format!("cannot run {program} (plm_rsh_agent) to reach {target}"),
                    };
                    return self.fail(&what, &cause);
                }
            }
        }
        match Topology::of_this_host() {
            _ if self.is_only_a_root() => {}
            Ok(topology) => self.reports.push(UpMessage::Ready { host: self.host.id, topology }),
            Err(cause) => self.fail("cannot read the CPU affinity mask", &cause),
        }
    }

    /// Whether this is the mpiexec of a savable job, whose own host's ranks are under an agent too.
    fn is_only_a_root(&self) -> bool {
        self.links.iter().any(AgentLink::has_keeper)
    }

    fn launch(&mut self, launch: &Launch) -> io::Result<()> {
        if self.is_only_a_root() {
            return Ok(());
        }
        let registry = self.poll.registry();
        let ranks = self.ranks.insert(LocalRanks::new(registry, launch, &self.host)?);
        ranks.start(
            registry,
            launch,
            &self.host,
            self.inherited_descriptor_limit,
            &mut self.reports,
        )
    }

    fn fail(&mut self, what: &str, cause: &io::Error) {
        let message = format!("on {}: {what}: {}", self.host.name, limits::describe_error(cause));
        self.reports.push(UpMessage::Failure { status: 1, message });
    }

    /// Sleeps until something happens or `wake_at` comes, and handles it. The owner can accept
    /// `output_capacity` more bytes of output.
    pub fn poll_once(
        &mut self,
        output_capacity: usize,
        wake_at: Option<Instant>,
    ) -> io::Result<()> {
        if output_capacity > 0 {
            for link in &mut self.links {
                link.grant_credit();
            }
        }
        let now = Instant::now();
        let deadlines = [
            wake_at,
            (!self.reports.is_empty()).then_some(now),
            self.ranks.as_ref().and_then(|ranks| ranks.deadline(output_capacity > 0)),
        ];
        let deadline =
            deadlines.into_iter().chain(self.links.iter().map(AgentLink::deadline)).flatten().min();
        events::wait(&mut self.poll, &mut self.events, deadline)?;
        let sources: Vec<EventSource> =
            self.events.iter().map(|event| event.token().into()).collect();
        for source in sources {
            self.handle_event(source);
        }
        self.advance(output_capacity);
        Ok(())
    }

    fn advance(&mut self, output_capacity: usize) {
        if let Some(ranks) = &mut self.ranks {
            ranks.advance(output_capacity, &mut self.reports);
        }
        let now = Instant::now();
        for link in &mut self.links {
            link.advance(now, &mut self.reports);
        }
    }

    fn handle_event(&mut self, source: EventSource) {
        match (source, &mut self.ranks) {
            (EventSource::Signals, _) => {
                while let Some(caught) = self.signals.take() {
                    self.on_signal(caught);
                }
            }
            (EventSource::AgentLink(key), _) => self.links[key].serve(&mut self.reports),
            (EventSource::Listener, Some(ranks)) => {
                if let Err(cause) = ranks.clients.accept(self.poll.registry()) {
                    self.fail("cannot admit a rank", &cause);
                }
            }
            (EventSource::Client(key), Some(ranks)) => ranks.serve(key, &mut self.reports),
            (EventSource::Output(key), Some(ranks)) => ranks.outputs.mark_ready(key),
            (EventSource::Input(index), Some(ranks)) => ranks.flush_input(index, &mut self.reports),
            (EventSource::Pmi(index), Some(ranks)) => ranks.serve_pmi(index, &mut self.reports),
            (EventSource::Pmix, Some(ranks)) => match ranks.start_pmix(self.poll.registry()) {
                Ok(()) => ranks.serve_pmix(&mut self.reports),
                Err(cause) => self.fail("cannot start a PMIx server", &cause),
            },
            (EventSource::MainLoop, _) | (_, None) => {}
        }
    }

    fn on_signal(&mut self, caught: CaughtSignal) {
        match caught.signal {
            libc::SIGCHLD => self.reap(),
            signal if !self.is_agent => self.caught_signals.push(signal),
            signal if signals::is_forwarded_to_ranks(signal) => {
                if let Some(ranks) = self.ranks.as_mut().filter(|_| caught.was_also_sent_to_ranks())
                {
                    ranks.note_signal_sent_by_slurm(signal);
                }
                self.reports.push(UpMessage::Caught { host: self.host.id, signal });
            }
            _ => {}
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get();
            // Only a thread that is traced is reported when it stops.
            if let Some(ranks) = self.ranks.as_mut().filter(|_| status.stopped()) {
                ranks.on_traced_stop(Stop::new(pid, status.as_raw()), &mut self.reports);
                continue;
            }
            let exit = match status.terminating_signal() {
                Some(signal) => Exit::Signal(signal as u8),
                None => Exit::Code(status.exit_status().unwrap_or(1) as u8),
            };
            if let Some(link) = self.links.iter_mut().find(|link| link.shell_pid() == Some(pid)) {
                link.on_child_exit(exit, &mut self.reports);
            } else if let Some(ranks) = &mut self.ranks {
                ranks.on_child_exit(pid, exit, &mut self.reports);
            }
        }
    }
}

/// Kills whatever the ranks have left running in their process groups.
impl Drop for Node {
    fn drop(&mut self) {
        if let Some(ranks) = &mut self.ranks {
            ranks.signal(libc::SIGKILL);
        }
    }
}
