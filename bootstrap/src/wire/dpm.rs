//! The messages of dynamic process management, which Open MPI calls DPM.
//!
//! Each spawned job has a launcher of its own, which the parent job's mpiexec starts with
//! [`SPAWNED_FLAG`]. If there is no mpiexec, the spawning rank starts it. The new launcher's
//! standard input is its control socket. There it gets a [`LaunchRequest`] and then [`ToChild`]
//! messages, and sends [`ToParent`] messages.
//!
//! A family is a launched job with all the jobs that it has spawned, directly or not.

use std::ffi::OsString;
use std::time::Duration;

use convoy_core::bootstrap::JobId;
use convoy_core::ft::Notice;
use convoy_core::peer::Name;
use serde::{Deserialize, Serialize};

/// The flag that makes `convoy` the launcher of a spawned job. The next argument is
/// [`super::VERSION`].
pub const SPAWNED_FLAG: &str = "--convoy-spawned";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum DpmRequest {
    Spawn(Spawn),
    Name(NameRequest),
    /// The rank has begun, or ceased, to share a communicator with each of these jobs.
    Connections {
        rank: u32,
        jobs: Vec<u64>,
        connected: bool,
    },
    /// The rank's profiling data so far (`--profile`), which mpiexec writes out if the job ends
    /// early. It is `None` once rank 0 has written the profile itself.
    ProfileSnapshot(Option<Snapshot>),
    /// In a fault-tolerant job, a parent has failed to connect to this job that it has spawned. The
    /// job is killed, since it would wait for that parent for ever.
    Abandon(JobId),
}

/// What a rank's profiler has so far.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub rank: u32,
    /// The absolute path of the profile's HTML file.
    pub path: OsString,
    pub command: String,
    pub record: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum NameRequest {
    Publish { service: String, port: String },
    Unpublish { service: String, port: String },
    Lookup { service: String, family_only: bool },
}

/// The outcome of a [`DpmRequest`]. An error is a sentence for the user.
pub type DpmResult = Result<DpmReply, String>;

#[derive(Serialize, Deserialize)]
pub enum DpmReply {
    /// The new job, and how many of its ranks run each program.
    Spawned(JobId, Vec<u32>),
    /// The port that was published, withdrawn or found.
    Port(String),
    /// The request has succeeded, and has no result.
    Done,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub programs: Vec<SpawnCommand>,
    /// The port at which the parents wait.
    pub port: String,
    /// The spawning rank's job.
    pub job: u64,
    /// The spawning rank's working directory.
    pub directory: OsString,
    /// The parameters in the spawning rank's environment, which the new ranks must share.
    pub variables: Vec<(OsString, OsString)>,
}

/// One program of a spawn.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SpawnCommand {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub ranks: u32,
    pub info: Vec<(String, String)>,
}

/// The slots in use, as pairs of a host's name and a number of ranks. A host may be listed more
/// than once.
pub type UsedSlots = Vec<(String, u32)>;

#[derive(Serialize, Deserialize)]
pub struct LaunchRequest {
    pub spawn: Spawn,
    pub family_position: FamilyPosition,
    /// The slots that are taken.
    pub used_slots: UsedSlots,
    /// The encoded options that the new job inherits from mpiexec. A rank that starts the launcher
    /// itself has none.
    pub inherited_options: Option<Vec<u8>>,
}

/// A job's place in its family, the tree of jobs that have spawned each other.
#[derive(Clone, Serialize, Deserialize)]
pub struct FamilyPosition {
    /// The id that all the jobs of the family share.
    pub family_id: u64,
    /// The job's number: 1 for the first job, 2, 3 and so on for its children, and 2.1 for the
    /// first child of job 2.
    pub number: String,
    pub universe_size: u32,
}

impl FamilyPosition {
    pub const FIRST: &str = "1";

    pub fn first(family_id: u64, universe_size: u32) -> Self {
        Self { family_id, number: Self::FIRST.into(), universe_size }
    }

    /// Returns the place of a child. `ordinal` is 1 for the first child.
    pub fn child(&self, ordinal: u64) -> Self {
        let number = match self.number.as_str() {
            Self::FIRST => (ordinal + 1).to_string(),
            parent => format!("{parent}.{ordinal}"),
        };
        Self { number, ..*self }
    }
}

/// What a spawned job's launcher is told. If its control socket to an mpiexec closes, it ends the
/// job too.
#[derive(Serialize, Deserialize)]
pub enum ToChild {
    Signal(i32),
    /// Ends the whole family: with `signal` at first, and after `grace` with SIGKILL.
    End {
        signal: i32,
        grace: Duration,
    },
    Failed(Failure),
    Event(FamilyEvent),
}

/// What every launcher of a fault-tolerant family hears of.
#[derive(Clone, Serialize, Deserialize)]
pub enum FamilyEvent {
    Notice(Notice),
    /// No further job is to be placed on the host with this name.
    HostLost(String),
    /// A rank cannot reach this process of another job, whose launcher must announce its failure.
    Unreachable {
        process: Name,
        report: String,
    },
    /// Whether the job has a rank that is neither finalizing nor gone.
    Active(JobId, bool),
    /// See [`DpmRequest::Abandon`].
    Abandoned(JobId),
}

/// A job is being ended. Every launcher of the family hears of it, and ends its own job if the two
/// are connected.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// The job id that mpiexec gave the ranks, if it has started them.
    pub launch: Option<u64>,
    /// The jobs that the failed job is connected to.
    pub connected: Vec<u64>,
    /// The cause, or `None` if the job ends only because a job above it does.
    pub cause_of_failure: Option<FailureCause>,
}

/// The cause of a failure, which has been shown to the user.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FailureCause {
    pub status: u8,
    /// A rank died. Otherwise a rank aborted, which may be only the effect of another job's
    /// failure.
    pub died: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ToParent {
    /// Every rank has called `MPI_Init`.
    Started {
        job: JobId,
        counts: Vec<u32>,
        used_slots: UsedSlots,
    },
    Failed(Failure),
    /// A signal has come from outside, which the first job's mpiexec acts on for the family.
    Caught(i32),
    Event(FamilyEvent),
    /// The last report about a job that started.
    Ended {
        status: u8,
        /// Some rank of the job, or of one that it spawned, has ended in good order.
        has_survivor: bool,
    },
    /// The last report about a job that did not start, with the reason.
    Refused(String),
}
