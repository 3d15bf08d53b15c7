//! Forms one job from an mpiexec on each host, with no remote shell (`--rendezvous`).
//!
//! The mpiexec on the host that the address names is the leader, and runs the job as any mpiexec
//! does. Each of the others is a follower, which keeps one encrypted connection to the leader and
//! starts agents when asked. A thread of the leader, the relay, owns those connections. It gives
//! the launchers of the job and of its spawned jobs a Unix socket to each agent.

mod address;
mod connection;
mod follower;
mod leader;
mod messages;
mod options;
mod roster;
mod token;

use std::io::Write;
use std::time::{Duration, Instant};

pub use address::Address;
use convoy_bootstrap::{RemoteSettings, RendezvousSettings, system};
use convoy_core::mca::Registry;
pub use options::RendezvousOptions;
use serde::{Deserialize, Serialize};

use self::follower::Follower;
use self::leader::Leader;
use self::messages::Hello;
use crate::Result;
use crate::node::cipher::Key;
use crate::node::limits;
use crate::signals::{self, Signals, TERMINATING_SIGNALS};

/// How long a follower waits before its first and its latest further attempts to reach the leader.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
const FIRST_REMINDER: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// The hosts that have met, as the leader's job sees them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Members {
    /// The names of the hosts, in the order in which they get ranks.
    pub hosts: Vec<String>,
    /// The name of the relay's socket.
    pub relay: String,
}

/// What one mpiexec brings to the rendezvous.
struct Terms {
    address: Address,
    host_count: u32,
    key: Key,
    hello: Hello,
    /// How long a connection may be silent.
    silence_limit: Option<Duration>,
    is_savable: bool,
}

/// Why an mpiexec ends without the job's own status.
struct Failure {
    status: u8,
    message: String,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { status: 1, message }
    }
}

impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Self {
        limits::describe_error(&cause).into()
    }
}

/// Meets the other hosts if the options say so, and returns the job's exit status. Any mpiexec but a
/// follower runs the job with `lead`. The process must have no other thread yet.
pub fn run_if_wanted(
    meeting: Option<(RendezvousOptions, Registry)>,
    is_savable: bool,
    lead: impl FnOnce(Option<Members>) -> Result<u8>,
) -> Result<u8> {
    let Some((options, registry)) = meeting else { return lead(None) };
    let (address, host_count) = options.address_and_host_count()?;
    let key = token::take_key(options.token_file.as_deref())?;
    let node_rank = options.node_rank(host_count)?;
    let hello = Hello { host: system::host_name(), node_rank, command: options.command };
    let silence_limit = limit(RemoteSettings::read(&registry).heartbeat_timeout);
    let terms = Terms { address, host_count, key, hello, silence_limit, is_savable };
    let wait = Wait::new(limit(RendezvousSettings::read(&registry).timeout));
    meet(terms, wait, |members| lead(Some(members))).or_else(|Failure { status, message }| {
        tell(&message);
        Ok(status)
    })
}

fn meet(
    terms: Terms,
    mut wait: Wait,
    lead: impl FnOnce(Members) -> Result<u8>,
) -> Result<u8, Failure> {
    // The first process of a container would otherwise ignore SIGTERM.
    let mut signals = Signals::catch()?;
    let [mut delay, longest_delay] = RETRY_DELAYS;
    loop {
        let obstacle = match terms.address.resolve() {
            Err(obstacle) => obstacle,
            Ok(place) => match place.listen()? {
                Some(listener) => return Leader::new(terms, listener)?.run(wait, signals, lead),
                None => match Follower::join(&terms, &place, &mut signals)? {
                    Ok(follower) => return follower.run(signals),
                    Err(obstacle) => obstacle,
                },
            },
        };
        std::thread::sleep(delay);
        delay = longest_delay.min(delay * 2);
        fail_on_signal(&mut signals)?;
        let describe = || format!("the mpiexec that leads at {}: {obstacle}", terms.address);
        wait.check(describe)?.inspect(|reminder| tell(reminder));
    }
}

/// The time limit of the wait for other hosts, and the reminders until then.
struct Wait {
    started: Instant,
    limit: Option<Duration>,
    remind_after: Duration,
}

impl Wait {
    fn new(limit: Option<Duration>) -> Self {
        Self { started: Instant::now(), limit, remind_after: FIRST_REMINDER }
    }

    fn deadline(&self) -> Instant {
        self.started + self.limit.map_or(self.remind_after, |it| it.min(self.remind_after))
    }

    /// Fails if the time is up, and returns a reminder if one is due.
    fn check(&mut self, awaited: impl Fn() -> String) -> Result<Option<String>> {
        let waited = self.started.elapsed();
        if self.limit.is_some_and(|limit| limit <= waited) {
            let (seconds, awaited) = (waited.as_secs(), awaited());
            return Err(format!("waited {seconds} s (plm_rendezvous_timeout) for {awaited}"));
        }
        if waited < self.remind_after {
            return Ok(None);
        }
        self.remind_after = waited + waited.min(LONGEST_SILENCE);
        Ok(Some(format!("waiting for {}", awaited())))
    }
}

/// In the parameters, 0 seconds means no limit.
fn limit(seconds: u32) -> Option<Duration> {
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}

fn fail_on_signal(signals: &mut Signals) -> Result<(), Failure> {
    let mut caught = std::iter::from_fn(|| signals.take()).map(|caught| caught.signal);
    caught.find(|signal| TERMINATING_SIGNALS.contains(signal)).map_or(Ok(()), |signal| {
        let message = format!("leaving the rendezvous on {}", signals::describe(signal));
        Err(Failure { status: 128 + signal as u8, message })
    })
}

fn tell(message: &str) {
    let _ = std::io::stderr().write_all(format!("mpiexec: {message}\n").as_bytes());
}
