//! The failure detector of a fault-tolerant job.
//!
//! The launcher is the only judge of who has failed. It announces a process once that is dead, and
//! every other process learns of it. An agreement needs both properties. The launcher also carries
//! revocations, so that one reaches all members whoever dies meanwhile.

use std::os::fd::BorrowedFd;

use serde::{Deserialize, Serialize};

use crate::Class;
use crate::bootstrap::JobId;
use crate::comm::CommId;
use crate::peer::Name;

/// What the launcher tells every process of a job, and of the jobs that it has spawned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Failed { job: JobId, ranks: Vec<u32>, cause: String },
    Revoked(Revocation),
}

impl Notice {
    pub fn announces_failure_of(&self, process: Name) -> bool {
        matches!(self, Self::Failed { job, ranks, .. } if *job == process.job && ranks.contains(&process.rank))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revocation {
    pub comm: CommName,
    /// The class and the text of the error with which the communicator's operations fail.
    pub class: Class,
    pub cause: String,
}

/// Names a communicator alike in all processes. The id alone does not, since communicators with no
/// member in common may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommName {
    pub id: CommId,
    /// Rank 0. For an intercommunicator, it is the lesser of the two.
    pub leader: Name,
}

pub trait FailureDetector {
    /// Takes the notices that have arrived. Every poll calls this, so it may overlook a notice for
    /// a few milliseconds, except right after [`FailureDetector::refresh`].
    fn take_notices(&self) -> Vec<Notice>;

    /// Looks for notices now, and returns whether any is waiting to be taken.
    fn refresh(&self) -> bool;

    /// Returns a descriptor that becomes readable when a notice arrives.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Reports a process that this one cannot reach, and waits until its failure is announced. If it
    /// is still alive, the launcher ends one of the two.
    fn confirm_failure(&self, process: Name, cause: &str);

    fn announce(&self, revocation: Revocation);

    /// Begins or continues the wait in `MPI_Finalize`. Returns true once every connected process
    /// is finalizing or has failed, so that none can need this one any more.
    fn may_leave(&self) -> bool;
}
