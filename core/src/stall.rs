//! What a rank that has slept for a while says of itself, and how that proves a deadlock.

use std::os::fd::BorrowedFd;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// The MPI function that each of its blocked threads is in, sorted.
    pub calls: Vec<String>,
    /// The first few of its unfinished operations, and how many more there are.
    pub waits: Vec<Wait>,
    pub more_waits: usize,
    /// Messages that it holds, and that differ from one of those in one respect only.
    pub near_misses: Vec<Wait>,
    /// It has a generalized request, or other work that no message will end.
    pub awaits_outsider: bool,
    /// It has asked senders to wait, and lets them go on if no rank can.
    pub holds_back: bool,
    /// Absent if it has begun something that will finish with no further MPI call.
    pub ledger: Option<Ledger>,
    /// Why the job must not be ended on this rank's word.
    pub caveat: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wait {
    pub action: Action,
    /// A rank of the job. `None` is any, here and in `tag`.
    pub peer: Option<u32>,
    pub tag: Option<i32>,
    /// The communicator, window or file.
    pub object: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    Probe,
    Receive,
    Send,
    PartitionedReceive,
    PartitionedSend {
        unready: usize,
    },
    /// A step of an access to a window or a file.
    Access,
    /// Its peers and tags are the algorithm's own business.
    Collective,
}

/// One rank's side of the traffic. Each count is raised at one end and lowered at the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// Messages sent, less those that have arrived.
    pub messages: i64,
    /// Sends that await an answer, less the messages held here that have not been given one.
    pub offers: i64,
}

/// Whether no frame is on its way that could wake any of these ranks, which are all of a job's.
///
/// This holds only if there was a moment at which every one of the stalls was true.
pub fn nothing_in_flight<'a>(stalls: impl IntoIterator<Item = &'a Stall>) -> bool {
    let add = |(messages, offers): (i64, i64), stall: &Stall| {
        let ledger = stall.ledger?;
        Some((messages.checked_add(ledger.messages)?, offers.checked_add(ledger.offers)?))
    };
    stalls.into_iter().try_fold((0, 0), add) == Some((0, 0))
}

/// A launcher that takes note of stalls.
pub trait Observer {
    fn stalled(&self, stall: &Stall);

    /// Withdraws the last stall.
    fn moving(&self);

    /// Becomes readable when the launcher asks whether the last stall still holds.
    fn questions(&self) -> Option<BorrowedFd<'_>>;

    /// Answers yes to any such question. The caller has just checked.
    fn confirm(&self);

    /// Takes any such question without answering it. True if there was one.
    fn dismiss_question(&self) -> bool;
}
