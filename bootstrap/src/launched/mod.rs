//! A rank that Convoy's launcher started.
//!
//! The rank talks to its host's agent. An agent is Convoy's per-host daemon, like Open MPI's
//! `prted`. On its own host, mpiexec acts as the agent. A lifeline is a pipe or socket whose
//! closing makes the kernel kill a rank, so that no rank outlives its launcher.

mod connection;
mod failures;
mod saving;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::rc::Rc;
use std::task::Poll;

use convoy_core::bootstrap::{Bootstrap, Job, JobId, RankInfo, Secret};
use convoy_core::ft::{FailureDetector, Notice};
use convoy_core::stall::{DeadlockDetector, Stall};
use convoy_core::{Result, bail, ensure};

use self::connection::{Connection, connect, connect_with_own_name, connection_lost, truncate};
use self::failures::FailureNews;
pub use self::saving::SaveChannel;
use crate::wire::{
    self, AGENT_VARIABLE, DpmRequest, DpmResult, RANK_VARIABLE, Reply, Request, Welcome,
};
use crate::{ancestry, stdio, system};

pub struct Launched {
    rank_info: RankInfo,
    agent: Connection,
    parent_port: Option<String>,
    replies: RefCell<Replies>,
    is_fault_tolerant: bool,
    is_savable: bool,
    news: RefCell<FailureNews>,
}

/// The agent's replies that have arrived and have not been taken. Several requests can be open at
/// once, and the deadlock detector's requests to confirm a stall arrive between their replies.
#[derive(Default)]
struct Replies {
    /// The fence of the current round. `None` means that it has not been requested.
    fence: Option<Poll<()>>,
    /// The entries that have been requested, by rank.
    entries: HashMap<u32, Poll<Vec<u8>>>,
    /// The id of the deadlock detector's latest query, which asks whether a stall still holds.
    stall_query_id: Option<u64>,
}

impl Launched {
    pub fn join(address: &OsStr) -> Result<Self> {
        let Some(rank) = std::env::var(RANK_VARIABLE).ok().and_then(|rank| rank.parse().ok())
        else {
            bail!(
                Other,
                "{AGENT_VARIABLE} is set, but {RANK_VARIABLE} holds no rank: pass both on from \
                 mpiexec unchanged, or unset both to run as a job of one"
            );
        };
        let name = ancestry::rank_socket_name().map_err(connection_lost)?;
        let lifeline = connect_with_own_name(Some(&name), address)?;
        let agent = Connection::new(connect(address)?);
        let mut welcome =
            match agent.send_and_receive(&Request::Join { version: wire::VERSION, rank })? {
                Reply::Welcome(welcome) => welcome,
                Reply::Refused(reason) => bail!(Other, "{reason}"),
                _ => bail!(Intern, "mpiexec did not begin with a welcome"),
            };
        // The launcher signals only the rank's process group, and a wrapper such as gdb moves this
        // process out of it.
        system::arm_lifeline(lifeline.as_fd(), std::process::id() as libc::pid_t)
            .map_err(connection_lost)?;
        let _open_until_exit = lifeline.into_raw_fd();
        stdio::make_stdout_line_buffered();
        Ok(Self {
            parent_port: welcome.parent_port.take(),
            is_fault_tolerant: welcome.is_fault_tolerant,
            is_savable: welcome.is_savable,
            news: RefCell::default(),
            rank_info: placement_from_welcome(rank, welcome)?,
            agent,
            replies: RefCell::default(),
        })
    }

    /// Waits for one reply, and stores it in `replies`.
    fn receive(&self) -> Result<()> {
        let reply = self.agent.receive().map_err(connection_lost)?;
        let (mut replies, mut news) = (self.replies.borrow_mut(), self.news.borrow_mut());
        news.has_unseen_reply = true;
        match reply {
            Reply::Notice(Notice::Failed { job, ranks, cause }) => {
                // A rank that has died stays dead for the later programs of a script.
                let own = self.rank_info.job.id;
                let job = if job.has_same_launch(own) { own } else { job };
                news.notices.push(Notice::Failed { job, ranks, cause });
            }
            Reply::Notice(notice) => news.notices.push(notice),
            Reply::MayLeave => news.may_leave = true,
            Reply::Fenced => replies.fence = Some(Poll::Ready(())),
            Reply::Entry { rank, entry } => _ = replies.entries.insert(rank, Poll::Ready(entry)),
            Reply::ConfirmStall { query_id } => replies.stall_query_id = Some(query_id),
            _ => bail!(Intern, "mpiexec sent a reply that this rank did not ask for"),
        }
        Ok(())
    }

    fn receive_all_that_arrived(&self) -> Result<()> {
        while self.agent.has_input() {
            self.receive()?;
        }
        Ok(())
    }

    /// Calls `poll` after each reply, until it is ready.
    fn wait_for<T>(&self, poll: impl Fn() -> Result<Poll<T>>) -> Result<T> {
        loop {
            match poll()? {
                Poll::Ready(value) => return Ok(value),
                Poll::Pending => self.receive()?,
            }
        }
    }

    fn take_confirmation_request(&self) -> Option<u64> {
        self.receive_all_that_arrived().ok()?;
        self.replies.borrow_mut().stall_query_id.take()
    }
}

impl Bootstrap for Launched {
    fn rank_info(&self) -> &RankInfo {
        &self.rank_info
    }

    fn put(&self, entry: &[u8]) -> Result<()> {
        crate::check_entry_size(entry)?;
        // The replies of the last round are of no more use.
        self.receive_all_that_arrived()?;
        self.replies.take();
        self.agent.send(&Request::Put(entry.to_vec())).map_err(connection_lost)
    }

    fn fence(&self) -> Result<()> {
        self.wait_for(|| self.poll_fence())
    }

    fn get(&self, rank: u32) -> Result<Vec<u8>> {
        self.wait_for(|| self.poll_get(rank))
    }

    fn poll_fence(&self) -> Result<Poll<()>> {
        self.receive_all_that_arrived()?;
        let fence = &mut self.replies.borrow_mut().fence;
        if fence.is_none() {
            self.agent.send(&Request::Fence).map_err(connection_lost)?;
        }
        Ok(*fence.get_or_insert(Poll::Pending))
    }

    fn poll_get(&self, rank: u32) -> Result<Poll<Vec<u8>>> {
        self.receive_all_that_arrived()?;
        let entries = &mut self.replies.borrow_mut().entries;
        match entries.remove(&rank) {
            Some(Poll::Ready(entry)) => return Ok(Poll::Ready(entry)),
            Some(Poll::Pending) => {}
            None => self.agent.send(&Request::Get { rank }).map_err(connection_lost)?,
        }
        entries.insert(rank, Poll::Pending);
        Ok(Poll::Pending)
    }

    fn warn(&self, topic: &str, message: &str) {
        let request =
            Request::Warn { topic: truncate(topic).into(), message: truncate(message).into() };
        if self.agent.send(&request).is_err() {
            stdio::warn(message);
        }
    }

    fn abort(&self, status: i32, message: &str) -> ! {
        stdio::flush();
        match self.agent.send_abort(status, truncate(message)) {
            // The rank waits to be killed with the others. If it exited first, its peers would
            // report its loss.
            Ok(()) => self.agent.await_hang_up(),
            Err(_) => stdio::say(message),
        }
        stdio::exit_at_once(status)
    }

    fn finalize(&self) {
        // This fails only if the launcher is gone, and then the lifeline is ending us.
        let _ = self.agent.send(&Request::Finalize);
    }

    fn set_idle(&self, idle: bool) {
        let _ = self.agent.send(&Request::Idle(idle));
    }

    fn parent_port(&self) -> Option<&str> {
        self.parent_port.as_deref()
    }

    fn deadlock_detector(&self) -> Option<&dyn DeadlockDetector> {
        Some(self)
    }

    fn is_savable(&self) -> bool {
        self.is_savable
    }

    fn failure_detector(self: Rc<Self>) -> Option<Rc<dyn FailureDetector>> {
        self.is_fault_tolerant.then_some(self)
    }

    fn abort_alone(&self, status: i32, message: &str) -> ! {
        if self.is_fault_tolerant {
            crate::abort_outside_job(status, message);
        }
        self.abort(status, message)
    }
}

/// A failed send needs no handling here: the launcher has gone, and the lifeline is ending this
/// process.
impl DeadlockDetector for Launched {
    fn stalled(&self, stall: &Stall) {
        let _ = self.agent.send(&Request::Stalled(stall.clone()));
    }

    fn withdraw_stall(&self) {
        let _ = self.agent.send(&Request::StallWithdrawn);
    }

    fn query_descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.agent.as_fd())
    }

    fn confirm(&self) {
        if let Some(query_id) = self.take_confirmation_request() {
            let _ = self.agent.send(&Request::StallConfirmed { query_id });
        }
    }

    fn dismiss_query(&self) -> bool {
        self.take_confirmation_request().is_some()
    }
}

/// Sends a request and waits for the reply, on a new connection, so that the rank's own connection
/// stays free.
pub fn send_dpm_request(address: &OsStr, request: DpmRequest) -> DpmResult {
    let request = Request::Dpm(request);
    let (size, limit) = (wire::encode(&request).len(), wire::MAX_REQUEST);
    if size > limit {
        return Err(format!(
            "the commands and their arguments take {size} bytes; the limit is {limit}"
        ));
    }
    match connect(address).and_then(|socket| Connection::new(socket).send_and_receive(&request)) {
        Ok(Reply::Dpm(answer)) => answer,
        Ok(_) => Err("mpiexec answered another question".into()),
        Err(error) => Err(error.to_string()),
    }
}

fn placement_from_welcome(rank: u32, welcome: Welcome) -> Result<RankInfo> {
    let Welcome { id, secret, hosts, host_name, app_number, universe_size, oversubscribed, .. } =
        welcome;
    ensure!(rank < hosts.size(), Intern, "mpiexec described a job that has no rank {rank}");
    let job =
        Job { id: JobId(id), secret: Some(Secret(secret)), hosts, local_host_name: host_name };
    Ok(RankInfo { job, rank, app_number, universe_size, oversubscribed })
}
