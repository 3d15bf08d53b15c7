//! How mpiexec saves a job, and how it resumes or restarts one.

mod input;
mod resuming;
mod saving;

use std::collections::BTreeMap;

pub use resuming::resume;
pub(super) use resuming::run_savable;
pub(super) use saving::Saver;
use serde::{Deserialize, Serialize};

use self::input::InputPosition;
use crate::checkpoint::store::Store;
use crate::job::saving::SavePolicy;
use crate::protocol::{Checksum, Host, HostId, Launch};

/// What mpiexec adds to the hosts' parts of a checkpoint.
#[derive(Serialize, Deserialize)]
struct SavedJob {
    launch: Launch,
    policy: SavePolicy,
    /// The hosts that have ranks. Their ids stay the same wherever the job resumes.
    hosts: Vec<Host>,
    indices: BTreeMap<HostId, Checksum>,
    /// This is set if the input is a file that the ranks had not been given all of.
    input: Option<InputPosition>,
}

/// What lasts through the restarts of a savable job.
pub(super) struct Savable {
    store: Store,
    policy: SavePolicy,
    /// This is set once the ranks have been placed.
    job: Option<SavedJob>,
    /// The number of this job's last checkpoint.
    latest: Option<u64>,
}
