//! The keeper: the process that mpiexec starts on each host of a savable job. It starts or restores
//! the agent, and saves it on request. Its standard input and output are the link to mpiexec, on
//! which it speaks only while the agent does not.

use std::io::{self, stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use convoy_bootstrap::wire::{self, MAX_REQUEST};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::criu::Criu;
use super::handover::{self, Agent, LinkAge};
use super::images::{self, Index};
use super::{namespaces, store};
use crate::protocol::{self, DownMessage, GREETING, Host, Keeper, SaveReport, UpMessage};
use crate::signals::{self, Signals};
use crate::{Result, own_path};

const REPORT_PERIOD: Duration = Duration::from_millis(500);

/// Returns the agent's exit status.
pub fn run() -> io::Result<u8> {
    let mut signals = Signals::catch()?;
    write_all(&[GREETING, protocol::version().as_bytes(), b"\n"].concat())?;
    let host: Host = read_one_frame()?;
    let keeper = host.keeper.as_ref().ok_or_else(|| io::Error::other("the job is not savable"))?;
    let agent = match start_agent(&host, keeper) {
        Ok(Started::Agent(agent)) => agent,
        Ok(Started::Successor(pid)) => {
            return supervise(pid, &mut signals, None).map(|it| it.unwrap_or(1));
        }
        Err(cause) => {
            let what = if keeper.saved.is_some() { "resume" } else { "save jobs" };
            let message = format!("cannot {what} on {}: {cause}", host.name);
            send(&UpMessage::Failure { status: 1, message })?;
            return send(&UpMessage::Done).map(|()| 1);
        }
    };
    let mut age = LinkAge::New;
    loop {
        let connection = agent.hand_over(age, [stdin().as_fd(), stdout().as_fd()])?;
        if let Some(status) = supervise(agent.pid, &mut signals, Some(&connection))? {
            return Ok(status);
        }
        let Some(checkpoint) = handover::take_back(connection) else {
            return supervise(agent.pid, &mut signals, None).map(|it| it.unwrap_or(1));
        };
        save(&host, keeper, &agent, &checkpoint)?;
        age = LinkAge::Same;
    }
}

enum Started {
    Agent(Agent),
    /// This child is the keeper from now on, inside new namespaces.
    Successor(i32),
}

fn start_agent(host: &Host, keeper: &Keeper) -> Result<Started> {
    let (criu, heartbeat) = (Criu(&keeper.criu), || UpMessage::Heartbeat);
    while_reporting(heartbeat, || {
        store::ensure_shared(&keeper.directory, &keeper.token)?;
        super::check_host(&keeper.criu)
    })?;
    let Some((checkpoint, checksum)) = &keeper.saved else {
        let agent = Agent::start(&own_path()?);
        return agent
            .map(Started::Agent)
            .map_err(|cause| format!("cannot start an agent: {cause}"));
    };
    let folder = images::folder_of(checkpoint, host.id);
    let index = while_reporting(heartbeat, || Index::verify(&folder, checksum))?;
    while_reporting(heartbeat, await_other_hosts).map_err(|cause| cause.to_string())?;
    // SAFETY: the threads that `while_reporting` and the check have started are joined.
    if let Some(successor) = unsafe { namespaces::fork_into_new(&index.clocks) }? {
        return Ok(Started::Successor(successor));
    }
    index.reserve_ids();
    while_reporting(heartbeat, || index.restore(&criu, &keeper.directory, &folder))?;
    Ok(Started::Agent(index.agent))
}

/// Waits until all hosts have verified their parts, since restoring cuts files back.
fn await_other_hosts() -> io::Result<()> {
    send(&UpMessage::Verified)?;
    loop {
        match read_one_frame()? {
            DownMessage::Restore => return Ok(()),
            DownMessage::End { .. } => return Err(io::Error::other("the job is being ended")),
            _ => {}
        }
    }
}

fn save(host: &Host, keeper: &Keeper, agent: &Agent, checkpoint: &Path) -> io::Result<()> {
    let folder = images::folder_of(checkpoint, host.id);
    let progress =
        || UpMessage::Save(host.id, SaveReport::Written(images::size_of_folder(&folder)));
    let save = || images::save(&Criu(&keeper.criu), agent, &keeper.directory, &folder);
    let result = while_reporting(progress, save);
    send(&progress())?;
    send(&UpMessage::Save(host.id, SaveReport::Saved(result)))
}

/// Passes signals on to a child. Returns its exit status, or `None` as soon as `connection` has input.
fn supervise(
    child: i32,
    signals: &mut Signals,
    connection: Option<&UnixStream>,
) -> io::Result<Option<u8>> {
    loop {
        while let Some(caught) = signals.take() {
            if caught.is_for_agent() {
                signals::send(child, caught.signal);
            }
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid.as_raw_nonzero().get() == child {
                return Ok(Some(status.exit_status().unwrap_or(1) as u8));
            }
        }
        let watched = [signals.as_fd()].into_iter().chain(connection.map(AsFd::as_fd));
        let mut polled =
            Vec::from_iter(watched.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        if polled.get(1).is_some_and(|it| !it.revents().is_empty()) {
            return Ok(None);
        }
    }
}

/// Does long work, while another thread keeps mpiexec from taking this host for lost. The work stays
/// on this thread, since a child dies with the thread that has started it.
fn while_reporting<T>(report: impl Fn() -> UpMessage + Send, work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let reporter = scope.spawn(move || {
            while ended.recv_timeout(REPORT_PERIOD) == Err(RecvTimeoutError::Timeout) {
                if send(&report()).is_err() {
                    // mpiexec has gone. This takes CRIU and the agent with it.
                    std::process::exit(1);
                }
            }
        });
        let result = work();
        drop(working);
        reporter.join().expect("it does not panic");
        result
    })
}

fn send(report: &UpMessage) -> io::Result<()> {
    write_all(&wire::encode(report))
}

/// Writes to the link, and waits for room, since the agent has made the descriptor nonblocking.
fn write_all(mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stdout(), bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = poll(&mut [PollFd::new(&stdout(), PollFlags::OUT)], None)
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// Reads no byte too many, since the frames that follow are the agent's.
fn read_one_frame<T: serde::de::DeserializeOwned>() -> io::Result<T> {
    let mut input = std::fs::File::from(stdin().as_fd().try_clone_to_owned()?);
    wire::read_exactly_one(&mut input, MAX_REQUEST)
}
