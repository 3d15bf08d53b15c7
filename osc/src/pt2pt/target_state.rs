//! What an origin has in progress with one target.

use std::collections::VecDeque;
use std::rc::Rc;

use convoy_core::buffer::Buffer;
use convoy_core::datatype::Datatype;
use convoy_core::osc::Access;
use convoy_core::pml::{Completion, RequestId};
use convoy_core::{Error, Result, error};

/// A send, a receive or an RDMA operation that has been started for an access.
pub struct Transfer {
    /// The sequence number of the access.
    pub access_sequence: u64,
    pub request_id: RequestId,
    /// How many bytes it should move. A reply with fewer means that the access was out of range.
    pub len: usize,
    /// How many bytes of the origin's memory it keeps.
    pub origin_memory: usize,
}

/// Something that waits in a target's queue.
pub enum Queued {
    /// The shared lock that `MPI_Win_lock_all` has put off.
    Lock,
    Access(Box<QueuedAccess>),
}

pub struct QueuedAccess {
    pub access: Access<Buffer>,
    pub displacement: i64,
    pub count: usize,
    pub datatype: Rc<Datatype>,
    pub len: usize,
    /// The offset in the target's segment, once the access has been checked against its bounds.
    pub offset: Option<i64>,
    /// How many of the bytes are in requests already.
    pub issued_bytes: usize,
}

#[derive(Default)]
pub struct TargetState {
    /// The transfers that have not been seen to end, in the order of their accesses.
    pub transfers: VecDeque<Transfer>,
    /// The sequence number of the latest access for which a request has been made.
    pub issuing_sequence: u64,
    /// The entries that wait for the lock, for the segment's description or for flow control. Each
    /// has its sequence number.
    pub queue: VecDeque<(u64, Queued)>,
    /// While a task works through the queue, the sequence number of the entry that it is at.
    pub queue_position: Option<u64>,
    /// How many bytes the requests of the current batch (see `flow_control.rs`) may cost the
    /// target.
    pub batch_cost: usize,
    /// The receive of the acknowledgement of the previous batch.
    pub batch_ack: Option<RequestId>,
    /// The sequence number of the last request that has no reply. Only an acknowledgement shows
    /// that such a request has taken effect.
    pub last_write_sequence: u64,
    /// The sequence number of the last request that an acknowledgement has covered.
    pub last_acked_sequence: u64,
    /// The same for the acknowledgements that have been asked for ahead of a flush.
    pub early_ack_sequence: u64,
    /// The first error since the last flush, which the next flush reports.
    pub error: Option<Error>,
}

impl TargetState {
    pub fn is_idle(&self) -> bool {
        self.transfers.is_empty()
            && self.queue_position.is_none()
            && self.batch_ack.is_none()
            && !self.has_unacked_writes()
    }

    pub fn has_unacked_writes(&self) -> bool {
        self.last_write_sequence > self.last_acked_sequence
    }

    /// Records an acknowledgement, or its failure, of the requests up to the number `sequence`.
    pub fn record_ack(&mut self, rank: usize, sequence: u64, outcome: Result<Completion>) {
        self.last_acked_sequence = self.last_acked_sequence.max(sequence);
        self.record_outcome(rank, outcome, 0);
    }

    /// Whether every access up to the sequence number `last_sequence` has been turned into
    /// requests.
    pub fn has_issued(&self, last_sequence: u64) -> bool {
        self.queue_position.is_none_or(|sequence| sequence > last_sequence)
    }

    /// Records the error, if any, of a transfer with `rank` that should have moved `len` bytes.
    pub fn record_outcome(&mut self, rank: usize, outcome: Result<Completion>, len: usize) {
        match outcome {
            Ok(completion) if completion.size == len => {}
            Ok(_) => self.record_error(error!(
                RmaRange,
                "an access named memory that rank {rank} has not attached to the window, and was \
                 dropped"
            )),
            Err(error) => self.record_error(error),
        }
    }

    #[cold]
    pub fn record_error(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }
}
