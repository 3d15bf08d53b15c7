//! Bounds the memory that an epoch takes at the origin and at the target, without making an access
//! wait for its target.
//!
//! An origin sends a target its requests in batches. The target acknowledges each batch, and a new
//! one may begin only when the batch before the last has been acknowledged. The origin has *credit*
//! while it may add a request to a batch. An access that cannot be issued yet joins the target's
//! queue, which a task works through. Its data is not copied there unless it is short. A call waits
//! only when the queues are full.

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::osc::{Access, LockKind, Target};
use convoy_core::pml::RequestId;
use convoy_core::task::Task;

use super::Pt2pt;
use super::target_state::{Queued, QueuedAccess, TargetState, Transfer};
use super::wire::{Ack, Opcode};
use crate::messages::{try_finish, wait};

/// A batch is full when its requests cost the target this many bytes. Two such batches fill a link
/// of 200 Gbit/s with a round trip of 150 µs.
const BATCH_BYTES: usize = 2 << 20;
/// Longer data moves by rendezvous, so it costs its receiver no more than this.
const MAX_EAGER_BYTES: usize = 32 << 10;
/// About what an operation of the pml, or an entry of a queue, takes besides its data.
const OVERHEAD_BYTES: usize = 320;
/// The most memory that a window's unfinished accesses keep at their origin.
const MAX_ORIGIN_BYTES: usize = 16 << 20;
/// A queued access of at most this length has its data copied, since programs pass a scalar and
/// then reuse it sooner than the standard allows.
const MAX_COPIED_BYTES: usize = 256;

/// Whether another request may be added to the current batch.
#[derive(PartialEq, Eq)]
enum Credit {
    Available,
    Exhausted,
}

impl Pt2pt {
    /// Issues as much of an access as can go now, and queues the rest.
    pub(super) fn start_access(&self, access: Access<Buffer>, target: Target<'_>) -> Result<()> {
        // The target of a revoked window may have freed it, and RDMA would not notice that.
        self.comm.check()?;
        let rank = target.rank;
        let offset = match self.segments.get(rank) {
            Some(segment) => Some(target.locate(segment.size, segment.disp_unit)?),
            None => None,
        };
        let is_first_in_lock_all = match &mut *self.locked_by_lock_all.borrow_mut() {
            Some(locked) => locked.insert(rank),
            None => false,
        };
        if is_first_in_lock_all {
            self.enqueue(rank, self.next_access_sequence(), Queued::Lock);
        }
        let sequence = self.next_access_sequence();
        let has_queue = self.with_target(rank, |state| state.queue_position.is_some());
        let mut issued_bytes = 0;
        if let Some(offset) = offset.filter(|_| !has_queue) {
            self.with_target(rank, |state| state.issuing_sequence = sequence);
            issued_bytes = self.issue_while_credit_lasts(&access, target, offset, 0)?;
        }
        if issued_bytes < target.len {
            let Target { displacement, count, datatype, len, .. } = target;
            let access = if len <= MAX_COPIED_BYTES { with_data_copied(access)? } else { access };
            let datatype = datatype.clone();
            let rest =
                QueuedAccess { access, displacement, count, datatype, len, offset, issued_bytes };
            self.enqueue(rank, sequence, Queued::Access(Box::new(rest)));
        }
        Ok(())
    }

    pub(super) fn is_over_memory_limit(&self) -> bool {
        self.origin_memory_in_use.get() > MAX_ORIGIN_BYTES
    }

    /// Waits until the targets have caught up by an eighth of the limit, so that the next access
    /// need not wait again.
    pub(super) async fn wait_for_memory(&self) {
        self.send_deferred_writes();
        let has_enough_memory = || {
            for (&rank, state) in self.targets.borrow_mut().iter_mut() {
                self.retire_transfers(rank, state);
            }
            self.origin_memory_in_use.get() <= MAX_ORIGIN_BYTES - MAX_ORIGIN_BYTES / 8
        };
        self.comm.engine().until(has_enough_memory).await;
    }

    /// Adds a request to the current batch, with the bytes that it brings or asks for.
    pub(super) fn add_to_batch_cost(&self, rank: usize, bytes: usize) {
        let cost = OVERHEAD_BYTES + bytes.min(MAX_EAGER_BYTES);
        self.with_target(rank, |state| state.batch_cost += cost);
    }

    /// Tracks a transfer of `len` bytes until it ends. Of those bytes, `copied` are in Convoy's own
    /// memory.
    pub(super) fn track_transfer(
        &self,
        rank: usize,
        request_id: RequestId,
        len: usize,
        copied: usize,
    ) {
        let origin_memory = OVERHEAD_BYTES + copied;
        self.origin_memory_in_use.update(|bytes| bytes + origin_memory);
        self.with_target(rank, |state| {
            self.retire_transfers(rank, state);
            state.transfers.push_back(Transfer {
                access_sequence: state.issuing_sequence,
                request_id,
                len,
                origin_memory,
            });
        });
    }

    /// Releases the oldest transfers with a target, up to the first that has not ended.
    pub(super) fn retire_transfers(&self, rank: usize, state: &mut TargetState) {
        while let Some(transfer) = state.transfers.pop_front() {
            match try_finish(&self.comm, transfer.request_id) {
                Ok(outcome) => state.record_outcome(rank, outcome, transfer.len),
                Err(request_id) => {
                    state.transfers.push_front(Transfer { request_id, ..transfer });
                    return;
                }
            }
            self.origin_memory_in_use.update(|bytes| bytes - transfer.origin_memory);
        }
    }

    /// Takes the next sequence number for an access.
    fn next_access_sequence(&self) -> u64 {
        self.last_access_sequence.update(|sequence| sequence + 1);
        self.last_access_sequence.get()
    }

    /// Makes requests for an access from byte `issued_bytes` on while there is credit, and returns
    /// the byte that it has reached.
    fn issue_while_credit_lasts(
        &self,
        access: &Access<Buffer>,
        target: Target<'_>,
        offset: i64,
        mut issued_bytes: usize,
    ) -> Result<usize> {
        while issued_bytes < target.len && self.obtain_credit(target.rank)? == Credit::Available {
            issued_bytes += self.issue_piece(access, target, offset, issued_bytes)?;
        }
        Ok(issued_bytes)
    }

    /// Begins a new batch if the current one is full and the previous one is acknowledged.
    fn obtain_credit(&self, rank: usize) -> Result<Credit> {
        let mut targets = self.targets.borrow_mut();
        let state = targets.entry(rank).or_default();
        if state.batch_cost < BATCH_BYTES {
            return Ok(Credit::Available);
        }
        if let Some(request_id) = state.batch_ack.take() {
            match try_finish(&self.comm, request_id) {
                Ok(outcome) => state.record_outcome(rank, outcome, 0),
                Err(request_id) => {
                    state.batch_ack = Some(request_id);
                    return Ok(Credit::Exhausted);
                }
            }
        }
        drop(targets);
        let ack = self.send_for_ack(self.control_request(rank, Opcode::NoOp)?, Ack::Flush);
        self.with_target(rank, |state| {
            state.batch_cost = 0;
            state.batch_ack = Some(ack);
        });
        Ok(Credit::Available)
    }

    pub(super) async fn wait_for_batch_ack(&self, rank: usize) {
        let ack = self.targets.borrow_mut().get_mut(&rank).and_then(|state| state.batch_ack.take());
        if let Some(ack) = ack {
            let outcome = wait(&self.comm, ack).await;
            self.with_target(rank, |state| state.record_outcome(rank, outcome, 0));
        }
    }

    /// Adds an entry to a target's queue, and starts the queue's task unless it is running.
    fn enqueue(&self, rank: usize, sequence: u64, queued: Queued) {
        self.origin_memory_in_use.update(|bytes| bytes + memory_use(&queued));
        let is_first = self.with_target(rank, |state| {
            state.queue.push_back((sequence, queued));
            *state.queue_position.get_or_insert(sequence) == sequence
        });
        if is_first {
            let (engine, module) = (self.comm.engine(), self.to_rc());
            let task = Task::new(engine.pool(), || async move {
                module.work_through_queue(rank).await;
                Ok(())
            });
            engine.tasks().release(engine.tasks().start(task));
        }
    }

    /// Runs until a target's queue is empty.
    async fn work_through_queue(&self, rank: usize) {
        let dequeue = |state: &mut TargetState| {
            let next = state.queue.pop_front();
            state.queue_position = next.as_ref().map(|&(sequence, _)| sequence);
            state.issuing_sequence = state.queue_position.unwrap_or(state.issuing_sequence);
            next.map(|(_, queued)| queued)
        };
        while let Some(queued) = self.with_target(rank, dequeue) {
            let result = match &queued {
                Queued::Lock => self.lock_target(rank, LockKind::Shared).await,
                Queued::Access(rest) => self.issue_queued(rank, rest).await,
            };
            self.origin_memory_in_use.update(|bytes| bytes - memory_use(&queued));
            if let Err(error) = result {
                self.with_target(rank, |state| state.record_error(error));
            }
        }
        // Otherwise a request that waits for local completion would depend on a later call.
        self.send_deferred_writes_to(rank);
    }

    async fn issue_queued(&self, rank: usize, rest: &QueuedAccess) -> Result<()> {
        // Nothing may reach a target whose lock was not granted. A failure to get the lock has
        // revoked the window.
        self.comm.check()?;
        let &QueuedAccess { displacement, count, len, mut issued_bytes, .. } = rest;
        let target = Target { rank, displacement, count, datatype: &rest.datatype, len };
        let offset = match rest.offset {
            Some(offset) => offset,
            None => {
                let segment = self.fetch_segment(rank).await?;
                target.locate(segment.size, segment.disp_unit)?
            }
        };
        loop {
            issued_bytes =
                self.issue_while_credit_lasts(&rest.access, target, offset, issued_bytes)?;
            if issued_bytes == len {
                return Ok(());
            }
            self.wait_for_batch_ack(rank).await;
        }
    }
}

/// Returns how many bytes an entry of a queue keeps.
fn memory_use(queued: &Queued) -> usize {
    match queued {
        Queued::Access(rest) if rest.len <= MAX_COPIED_BYTES => OVERHEAD_BYTES + rest.len,
        _ => OVERHEAD_BYTES,
    }
}

/// Replaces the buffers that an access reads with copies.
fn with_data_copied(mut access: Access<Buffer>) -> Result<Access<Buffer>> {
    match &mut access {
        Access::Get(_) => {}
        Access::Put(origin) | Access::Accumulate { origin, .. } => *origin = origin.duplicate()?,
        Access::CompareAndSwap { origin, compare, .. } => {
            *origin = origin.duplicate()?;
            *compare = compare.duplicate()?;
        }
    }
    Ok(access)
}
