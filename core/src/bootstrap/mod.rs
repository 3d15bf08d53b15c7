//! The bootstrap framework: how a rank finds its job, and talks to the launcher that started it.

mod host_map;

use std::fmt;
use std::rc::Rc;
use std::task::Poll;

pub use host_map::{Block, HostMap};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::ft::FailureDetector;
use crate::stall::DeadlockDetector;

/// A number that tells jobs apart. It is not secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl JobId {
    /// Whether one launch has started both jobs. The programs that a script runs one after another
    /// are jobs whose ids count up from the launch's, which is random.
    pub fn has_same_launch(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).min(other.0.wrapping_sub(self.0)) <= u32::MAX.into()
    }
}

/// A key that a process must prove that it knows before a peer accepts its connection.
#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What a rank knows about its job without asking any other rank.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    /// The secret that the launcher gave to every rank. PMI and PMIx give none, so there each pair
    /// of ranks derives one from the modex: see [`crate::peer::ProcTable::secret`].
    pub secret: Option<Secret>,
    /// The host of each rank. The launcher alone decides what counts as one host.
    pub hosts: HostMap,
    /// The name of this process's host. The names of other hosts are in their ranks' modex entries.
    pub local_host_name: String,
}

impl Job {
    /// Describes a job whose ranks all run on this host.
    pub fn on_one_host(id: JobId, secret: Secret, size: u32, host_name: &str) -> Self {
        let hosts = HostMap::by_slot(size, size);
        Self { id, secret: Some(secret), hosts, local_host_name: host_name.to_owned() }
    }

    pub fn size(&self) -> u32 {
        self.hosts.size()
    }

    pub fn host_count(&self) -> usize {
        self.hosts.host_count() as usize
    }

    /// Returns the ranks that share a host with `rank`, itself included, in ascending order.
    pub fn ranks_on_host_of(&self, rank: u32) -> impl Iterator<Item = u32> {
        self.hosts.ranks_on(self.hosts.host_of(rank))
    }
}

/// What a process knows about itself at start-up: its job, its rank and its resources. It is like
/// Open MPI's `ompi_process_info`.
#[derive(Clone, Debug)]
pub struct RankInfo {
    pub job: Job,
    pub rank: u32,
    /// Which of the launcher's programs this is (`MPI_APPNUM`).
    pub app_number: u32,
    /// How many ranks the job's hosts have slots for (`MPI_UNIVERSE_SIZE`).
    pub universe_size: u32,
    /// The host is oversubscribed: its ranks outnumber their CPUs, so waiting must not spin.
    pub oversubscribed: bool,
}

/// How a process starts MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Startup {
    /// Every rank of the job is starting too, and the process calls [`Bootstrap::fence`]. This is
    /// how `MPI_Init` starts.
    Collective,
    /// The process waits for no other, since some may start much later or never. This is how
    /// `MPI_Session_init` starts.
    Local,
}

/// A rank's connection to its launcher.
///
/// Ranks learn each other's addresses through the modex, which is Open MPI's word for the exchange
/// of modules' data at start-up. Each rank puts one entry, and gets only the entries that it needs.
/// A rank that puts again begins a new round, and its later fences and gets refer to that round.
pub trait Bootstrap {
    fn rank_info(&self) -> &RankInfo;

    /// Publishes this rank's modex entry, without waiting for any other rank.
    fn put(&self, entry: &[u8]) -> Result<()>;

    /// Makes the entry that was just put visible to other ranks without a fence, if the launcher
    /// needs a separate step for that. A rank calls it if it will fence much later or never.
    fn commit(&self) -> Result<()> {
        Ok(())
    }

    /// Waits until every rank has put its entry. If one rank calls it, all must. Further calls in
    /// the same round return at once.
    fn fence(&self) -> Result<()>;

    /// Returns a rank's entry, and first waits for that rank to put it.
    fn get(&self, rank: u32) -> Result<Vec<u8>>;

    /// Begins or continues a [`Bootstrap::fence`], without waiting for any other rank.
    fn poll_fence(&self) -> Result<Poll<()>> {
        self.fence().map(Poll::Ready)
    }

    /// Begins or continues a [`Bootstrap::get`], without waiting for any other rank.
    fn poll_get(&self, rank: u32) -> Result<Poll<Vec<u8>>> {
        self.get(rank).map(Poll::Ready)
    }

    /// Shows a warning to the user. Of all a job's warnings with one `topic`, only the first shows.
    fn warn(&self, topic: &str, message: &str);

    /// Shows `message`, and ends the whole job with exit status `status`. Any thread may call it,
    /// without the lock, and so may a signal handler.
    fn abort(&self, status: i32, message: &str) -> !;

    /// Tells the launcher that this rank has finalized, so that its exit is no longer a fault.
    fn finalize(&self);

    /// Tells the launcher whether this rank has no session open, and so may exit.
    fn set_idle(&self, _idle: bool) {}

    /// Returns the port at which the processes that spawned this job wait for it.
    fn parent_port(&self) -> Option<&str> {
        None
    }

    /// Returns the launcher's deadlock detector, if it has one.
    fn deadlock_detector(&self) -> Option<&dyn DeadlockDetector> {
        None
    }

    /// Whether the launcher may save the job in a checkpoint.
    fn is_savable(&self) -> bool {
        false
    }

    /// Returns the launcher's failure detector, if the job is fault tolerant.
    fn failure_detector(self: Rc<Self>) -> Option<Rc<dyn FailureDetector>> {
        None
    }

    /// Shows `message`, and ends only this process if the job is fault tolerant. The others then
    /// see it as failed. In any other job this is [`Bootstrap::abort`].
    fn abort_alone(&self, status: i32, message: &str) -> ! {
        self.abort(status, message)
    }
}
