//! The link to one child agent: the remote shell or the relay that runs the agent, and carries its
//! messages.
//!
//! An agent is Convoy's per-host daemon, like Open MPI's `prted`.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use bytes::Bytes;
use convoy_bootstrap::wire::{Decoder, MAX_FRAME};
use mio::{Interest, Registry};
use rustix::net::{Shutdown, shutdown};

use super::carrier::Carrier;
use super::cipher::Cipher;
use super::events::{EventSource, none_if_would_block, register_nonblocking};
use super::heartbeat::Heartbeat;
use super::outbox::{Outbox, encode_frame};
use super::remote;
use crate::protocol::{self, DownMessage, Exit, GREETING, Host, HostId, RemoteShell, UpMessage};
use crate::signals;

/// The most that a login shell may print before the agent starts.
const MAX_LOGIN_OUTPUT: usize = 1 << 20;
/// How many bytes of the remote shell's own output are kept, to show if it fails.
const MAX_SHELL_OUTPUT: usize = 4096;
/// How long an agent may stay silent once it has been told to end, beyond its ranks' grace period.
const END_GRACE: Duration = Duration::from_secs(2);
/// How long the remote shell may outlive its agent.
const EXIT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing is sent yet, since a login script might read it.
    AwaitingGreeting,
    Open,
    /// The agent is done, or its failure has been reported.
    Closed,
}

pub struct AgentLink {
    /// The agent's own host, then the hosts that it reaches.
    hosts: Vec<Host>,
    shell_name: String,
    carrier: Carrier,
    state: State,
    to_agent: OwnedFd,
    from_agent: OwnedFd,
    /// The cipher of a link to a tunnel. It encrypts all that follows the greeting.
    cipher: Option<Cipher>,
    inbox: Decoder,
    outbox: Outbox,
    /// The first frame for an agent that has yet to be restored. Its keeper reads the link until then.
    connect: Option<Bytes>,
    shell_output: Vec<u8>,
    /// The bytes of output that have arrived, and that no [`DownMessage::Credit`] has acknowledged
    /// yet.
    unacknowledged_output_bytes: usize,
    /// The grace period of the agent's ranks, once the agent has been told to end them.
    end_grace_period: Option<Duration>,
    kill_at: Option<Instant>,
    heartbeat: Option<Heartbeat>,
}

impl AgentLink {
    pub fn open(
        registry: &Registry,
        key: usize,
        hosts: &[Host],
        shell: &RemoteShell,
    ) -> io::Result<Self> {
        let (host, descendants) = (hosts[0].clone(), hosts[1..].to_vec());
        let (carrier, [to_agent, from_agent]) = Carrier::open(&host, shell)?;
        let source = EventSource::AgentLink(key);
        register_nonblocking(registry, &to_agent, source, Interest::WRITABLE)?;
        register_nonblocking(registry, &from_agent, source, Interest::READABLE)?;
        if let Carrier::Shell { stderr, .. } = &carrier {
            register_nonblocking(registry, stderr, source, Interest::READABLE)?;
        }

        let mut outbox = Outbox::default();
        let cipher = remote::has_tunnel(&host, shell).then(|| Cipher::initiator(None, &mut outbox));
        let is_local = remote::is_local(&host);
        let is_restored = host.keeper.as_ref().is_some_and(|keeper| keeper.saved.is_some());
        let for_keeper = host.keeper.as_ref().map(|_| encode_frame(&host));
        let connect =
            encode_frame(&DownMessage::Connect { host, descendants, shell: shell.clone() });
        let mut this = Self {
            hosts: hosts.to_vec(),
            shell_name: if is_local { "its agent".into() } else { shell.command[0].clone() },
            carrier,
            state: State::AwaitingGreeting,
            to_agent,
            from_agent,
            cipher: cipher.transpose()?,
            inbox: Decoder::new(MAX_FRAME),
            outbox,
            connect: Some(connect),
            shell_output: Vec::new(),
            unacknowledged_output_bytes: 0,
            end_grace_period: None,
            kill_at: None,
            heartbeat: Heartbeat::new(shell.heartbeat_timeout),
        };
        if let Some(frame) = for_keeper {
            this.send(frame);
        }
        if !is_restored {
            this.connect_agent();
        }
        Ok(this)
    }

    /// Returns the remote shell's process id, until it is reaped.
    pub fn shell_pid(&self) -> Option<i32> {
        match self.carrier {
            Carrier::Shell { pid, .. } => pid,
            Carrier::Relay => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.shell_pid().is_none() && self.state == State::Closed
    }

    pub fn has_keeper(&self) -> bool {
        self.hosts[0].keeper.is_some()
    }

    pub fn connect_agent(&mut self) {
        if let Some(frame) = self.connect.take() {
            self.send(frame);
        }
    }

    pub fn leads_to(&self, host: HostId) -> bool {
        self.hosts.iter().any(|other| other.id == host)
    }

    pub fn send(&mut self, frame: Bytes) {
        if self.state != State::Closed {
            match &mut self.cipher {
                Some(cipher) => cipher.send(&frame, &mut self.outbox),
                None => self.outbox.push(frame),
            }
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.state == State::Open {
            // A write error is ignored, since the remote shell's exit reports the failure.
            let _ = self.outbox.flush(&self.to_agent);
        }
    }

    /// Lets the agent send more output. The caller must be able to accept it.
    pub fn grant_credit(&mut self) {
        if self.unacknowledged_output_bytes > 0 {
            let credit = DownMessage::Credit(std::mem::take(&mut self.unacknowledged_output_bytes));
            self.send(encode_frame(&credit));
            self.restart_kill_timer();
        }
    }

    /// Starts the time in which the agent must finish. The caller has sent it [`DownMessage::End`].
    pub fn end(&mut self, grace: Duration) {
        self.end_grace_period = Some(grace);
        if self.state == State::AwaitingGreeting {
            self.close();
        }
        self.restart_kill_timer();
    }

    fn restart_kill_timer(&mut self) {
        if let (Some(grace), State::Open) = (self.end_grace_period, self.state) {
            // An agent that waits for credit may be unable to send, so the timer does not run.
            self.kill_at =
                (self.unacknowledged_output_bytes == 0).then(|| Instant::now() + grace + END_GRACE);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let heartbeat = self.heartbeat.as_ref().filter(|_| self.state == State::Open);
        self.kill_at.into_iter().chain(heartbeat.map(|heartbeat| heartbeat.due)).min()
    }

    /// Sends a heartbeat if one is due, and fails the link if the agent has been silent for too
    /// long.
    pub fn advance(&mut self, now: Instant, reports: &mut Vec<UpMessage>) {
        if self.kill_at.is_some_and(|due| due <= now) {
            return self.fail("it stopped answering", reports);
        }
        if self.state == State::Open
            && let Some(heartbeat) = &mut self.heartbeat
            && heartbeat.tick(now)
        {
            // An agent that is ending sends no heartbeats. `kill_at` limits its time instead.
            if heartbeat.has_timed_out() && self.end_grace_period.is_none() {
                let cause = format!(
                    "nothing has come from it for {} s (plm_heartbeat_timeout); it is down, or cut off from the network",
                    heartbeat.limit.as_secs()
                );
                return self.fail(&cause, reports);
            }
            self.send(encode_frame(&DownMessage::Heartbeat));
        }
    }

    pub fn serve(&mut self, reports: &mut Vec<UpMessage>) {
        let mut shell_text = [0; MAX_SHELL_OUTPUT];
        while let Carrier::Shell { stderr, .. } = &self.carrier
            && let Ok(count @ 1..) = rustix::io::read(stderr, &mut shell_text)
        {
            self.keep_shell_output(&shell_text[..count]);
        }
        if let Err(cause) = self.receive(reports) {
            self.fail(&cause.to_string(), reports);
        }
        self.flush();
    }

    fn receive(&mut self, reports: &mut Vec<UpMessage>) -> io::Result<()> {
        while self.state != State::Closed
            && let Some(count) = none_if_would_block(self.fill_inbox())?
        {
            if count == 0 && matches!(self.carrier, Carrier::Relay) {
                return Err(io::Error::other(match self.state {
                    State::AwaitingGreeting => "it has no mpiexec at the rendezvous",
                    _ => "its mpiexec or its agent has gone",
                }));
            }
            if count == 0 {
                // The remote shell's exit status will tell more.
                self.kill_at.get_or_insert_with(|| Instant::now() + EXIT_GRACE);
                break;
            }
            if let Some(heartbeat) = &mut self.heartbeat {
                heartbeat.reset();
            }
            if self.state == State::AwaitingGreeting {
                self.look_for_greeting()?;
            }
            while self.state == State::Open
                && let Some(report) = self.inbox.pop()?
            {
                match &report {
                    UpMessage::Output { bytes, .. } => {
                        self.unacknowledged_output_bytes += bytes.len()
                    }
                    UpMessage::Heartbeat => continue,
                    UpMessage::Done => {
                        self.state = State::Closed;
                        self.kill_at = Some(Instant::now() + EXIT_GRACE);
                        break;
                    }
                    _ => {}
                }
                reports.push(report);
            }
            self.restart_kill_timer();
        }
        Ok(())
    }

    fn fill_inbox(&mut self) -> io::Result<usize> {
        match self.cipher.as_mut().filter(|_| self.state == State::Open) {
            Some(cipher) => {
                cipher.receive(&self.from_agent, &mut self.outbox, |text| self.inbox.push(text))
            }
            None => self.inbox.fill(&self.from_agent),
        }
    }

    fn look_for_greeting(&mut self) -> io::Result<()> {
        let text = self.inbox.unread();
        let start = text.windows(GREETING.len()).position(|window| window == GREETING);
        let rest = start.map_or(&[][..], |start| &text[start + GREETING.len()..]);
        let Some(length) = rest.iter().position(|&byte| byte == b'\n') else {
            if text.len() > MAX_LOGIN_OUTPUT {
                return Err(io::Error::other(
                    "its login shell printed over 1 MiB; quieten its start-up files",
                ));
            }
            return Ok(());
        };
        let (theirs, ours) =
            (String::from_utf8_lossy(&rest[..length]).into_owned(), protocol::version());
        self.inbox.skip(text.len() - rest.len() + length + 1);
        if theirs.ends_with('\r') {
            return Err(io::Error::other(
                "the remote shell opened a terminal; give ssh -T in plm_rsh_args",
            ));
        }
        if theirs != ours {
            return Err(io::Error::other(format!(
                "it has Convoy {theirs}, and this is {ours}; install one version everywhere, or give --prefix"
            )));
        }
        if self.cipher.is_some() && !self.inbox.unread().is_empty() {
            return Err(io::Error::other("bytes came from it that were not encrypted"));
        }
        self.shell_output.clear();
        self.state = State::Open;
        Ok(())
    }

    pub fn on_child_exit(&mut self, exit: Exit, reports: &mut Vec<UpMessage>) {
        if let Carrier::Shell { pid, .. } = &mut self.carrier {
            *pid = None;
        }
        self.serve(reports);
        let shell = &self.shell_name;
        let cause = match exit {
            Exit::Signal(signal) => {
                format!("{shell} was killed by {}", signals::describe(signal.into()))
            }
            Exit::Code(126 | 127) if self.state == State::AwaitingGreeting => {
                "Convoy is not at that path there; install it, or give its path there with --prefix"
                    .to_owned()
            }
            Exit::Code(code) => format!("{shell} exited with status {code}"),
        };
        self.fail(&cause, reports);
    }

    fn keep_shell_output(&mut self, shell_text: &[u8]) {
        self.shell_output.extend_from_slice(shell_text);
        self.shell_output.drain(..self.shell_output.len().saturating_sub(MAX_SHELL_OUTPUT));
    }

    fn fail(&mut self, cause: &str, reports: &mut Vec<UpMessage>) {
        let host = &self.hosts[0].name;
        let mut message = match self.state {
            State::Closed => return self.close(),
            State::Open => format!("lost {host} and its ranks: {cause}"),
            State::AwaitingGreeting => {
                let message = format!("cannot start on {host}: {cause}");
                let printed = self.inbox.unread().to_vec();
                let shell_text = std::mem::take(&mut self.shell_output);
                self.keep_shell_output(&[printed, shell_text].concat());
                message
            }
        };
        for line in String::from_utf8_lossy(&self.shell_output)
            .lines()
            .filter(|line| !line.trim().is_empty())
        {
            message += &format!("\n  {} said: {}", self.shell_name, line.trim_end());
        }
        reports.push(match self.state {
            State::Open => {
                UpMessage::HostsLost { hosts: self.hosts.iter().map(|it| it.id).collect(), message }
            }
            _ => UpMessage::Failure { status: 1, message },
        });
        self.close();
    }

    /// Kills the remote shell, or hangs up on the relay.
    fn close(&mut self) {
        self.state = State::Closed;
        self.kill_at = None;
        match self.carrier {
            Carrier::Shell { pid: Some(pid), .. } => _ = signals::send(pid, libc::SIGKILL),
            Carrier::Shell { pid: None, .. } => {}
            Carrier::Relay => _ = shutdown(&self.to_agent, Shutdown::Both),
        }
    }
}
