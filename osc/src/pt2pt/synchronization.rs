//! The origin's side of locks and flushes.
//!
//! A *segment* is the memory that one rank contributes to the window. A *deferral* is the time for
//! which a new reader gives way to a waiting writer, so that the writer does not starve (see
//! [`convoy_core::fairness`]).

use std::pin::pin;
use std::time::Duration;

use convoy_core::Result;
use convoy_core::buffer::Buffer;
use convoy_core::osc::{LockKind, Targets};
use convoy_core::pml::{Mode, RequestId};
use convoy_core::task::Task;
use smallvec::{SmallVec, smallvec};

use super::Pt2pt;
use super::segments::RemoteSegment;
use super::target_state::TargetState;
use super::wire::{Ack, Opcode};
use crate::messages::{timeout, wait};

impl Pt2pt {
    /// Returns a target's segment, after asking the target for it if this is the first time.
    pub(super) async fn fetch_segment(&self, rank: usize) -> Result<RemoteSegment> {
        if let Some(segment) = self.segments.get(rank) {
            return Ok(segment);
        }
        let reply = Buffer::of_value([0u8; size_of::<RemoteSegment>()]);
        let request = self.control_request(rank, Opcode::QuerySegment)?;
        wait(&self.comm, self.send_for_reply(request, reply.clone(), Mode::Standard)).await?;
        let segment = reply.value();
        self.segments.insert(rank, segment);
        Ok(segment)
    }

    /// Waits until a target grants its lock. A failure revokes the window, since the target may
    /// still grant a lock that nobody would release.
    pub(super) async fn lock_target(&self, rank: usize, kind: LockKind) -> Result<()> {
        self.request_lock(rank, kind).await.inspect_err(|error| self.comm.revoke(error))
    }

    async fn request_lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        let (opcode, deferral) = match kind {
            LockKind::Exclusive => (Opcode::LockExclusive, Buffer::EMPTY),
            LockKind::Shared => (Opcode::LockShared, Buffer::of_value(0u64)),
        };
        let request = self.control_request(rank, opcode)?;
        let reply_pattern = self.comm.pattern(Some(rank), Some(request.header.reply_tag));
        let reply = self.send_for_reply(request, deferral.clone(), Mode::Standard);
        if wait(&self.comm, reply).await?.size == 0 {
            return Ok(());
        }
        // The reply is the time for which this reader gives way to a writer. The grant follows.
        let (engine, time) = (self.comm.engine(), Duration::from_nanos(deferral.value()));
        let end_deferral = self.control_request(rank, Opcode::EndDeferral)?;
        let grant = engine.pml().receive(&Buffer::EMPTY, reply_pattern);
        let mut granted = pin!(wait(&self.comm, grant));
        if let Some(outcome) = timeout(engine, time, granted.as_mut()).await {
            return outcome.map(drop);
        }
        self.send(end_deferral, Mode::Standard);
        granted.await.map(drop)
    }

    pub(super) async fn unlock_target(&self, rank: usize) -> Result<()> {
        // The target must not pass the lock on while it is still sending the data of a get.
        self.wait_for_local_completion(rank, self.last_access_sequence.get()).await;
        self.complete_at_both_ends(&[rank], Ack::Unlock).await
    }

    /// Takes only this rank's own lock, since the program can load and store its segment. The lock
    /// of each other target is requested by the first access to that target.
    pub(super) async fn lock_all_lazily(&self) -> Result<()> {
        let rank = self.comm.rank();
        self.lock_target(rank, LockKind::Shared).await?;
        self.locked_by_lock_all.replace(Some([rank].into_iter().collect()));
        Ok(())
    }

    pub(super) async fn unlock_all_targets(&self) -> Result<()> {
        let locked = self.locked_by_lock_all.take();
        let mut result =
            self.complete_at_both_ends(&self.ranks_to_flush(Targets::All), Ack::Flush).await;
        for rank in locked.into_iter().flatten() {
            result = result.and(self.unlock_target(rank).await);
        }
        result
    }

    /// Lists the targets that a flush concerns. It skips those with which nothing is in progress.
    pub(super) fn ranks_to_flush(&self, targets: Targets) -> SmallVec<[usize; 4]> {
        match targets {
            Targets::One(rank) => smallvec![rank],
            Targets::All => self.targets.borrow().keys().copied().collect(),
        }
    }

    /// Completes the accesses so far to `ranks`, at both ends, and reports their first error. Even
    /// then, none of those accesses uses the program's buffers afterwards.
    pub(super) async fn complete_at_both_ends(&self, ranks: &[usize], ack: Ack) -> Result<()> {
        let (engine, last_sequence) = (self.comm.engine(), self.last_access_sequence.get());
        let (mut acks, mut result) = (SmallVec::<[_; 1]>::new(), Ok(()));
        for &rank in ranks {
            let has_issued = || {
                self.targets.borrow().get(&rank).is_none_or(|state| state.has_issued(last_sequence))
            };
            engine.until(has_issued).await;
            let needs_ack = |state: &TargetState| {
                state.has_unacked_writes() && state.last_write_sequence > state.early_ack_sequence
            };
            if ack != Ack::Unlock && !self.targets.borrow().get(&rank).is_some_and(needs_ack) {
                continue;
            }
            match self.request_ack(rank, ack) {
                Ok(request_id) => acks.push((rank, self.last_request_sequence.get(), request_id)),
                Err(error) => {
                    // The epoch ends here all the same, and the target would never learn of that.
                    self.comm.revoke(&error);
                    result = result.and(Err(error));
                }
            }
        }
        for (rank, sequence, request_id) in acks {
            let outcome = wait(&self.comm, request_id).await;
            self.with_target(rank, |state| state.record_ack(rank, sequence, outcome));
        }
        // A program may flush one target in a loop until a write to another has had its effect.
        self.send_deferred_writes();
        for &rank in ranks {
            self.wait_for_local_completion(rank, last_sequence).await;
            self.wait_for_batch_ack(rank).await;
            self.wait_for_early_ack(rank).await;
            let mut targets = self.targets.borrow_mut();
            let Some(state) = targets.get_mut(&rank) else { continue };
            if let Some(error) = state.error.take() {
                result = result.and(Err(error));
            }
            if state.is_idle() {
                targets.remove(&rank);
            }
        }
        result
    }

    /// Asks a target for an acknowledgement, with its deferred writes if it has any.
    fn request_ack(&self, rank: usize, ack: Ack) -> Result<RequestId> {
        let request = match self.take_deferred_writes(rank) {
            Some(writes) => writes,
            None => self.control_request(rank, Opcode::NoOp)?,
        };
        Ok(self.send_for_ack(request, ack))
    }

    /// Sends a target its deferred writes, if it has any, and asks for the acknowledgement with them.
    /// A flush that follows then needs no message of its own.
    pub(super) fn send_deferred_writes_with_ack(&self, rank: usize) {
        let Some(request) = self.take_deferred_writes(rank) else { return };
        let request_id = self.send_for_ack(request, Ack::Flush);
        let sequence = self.last_request_sequence.get();
        self.with_target(rank, |state| state.early_ack_sequence = sequence);
        let (engine, module) = (self.comm.engine(), self.to_rc());
        let task = Task::new(engine.pool(), || async move {
            let outcome = wait(&module.comm, request_id).await;
            module.with_target(rank, |state| state.record_ack(rank, sequence, outcome));
            Ok(())
        });
        engine.tasks().release(engine.tasks().start(task));
    }

    async fn wait_for_early_ack(&self, rank: usize) {
        let targets = &self.targets;
        let sequence = targets.borrow().get(&rank).map_or(0, |state| state.early_ack_sequence);
        let is_acked = |state: &TargetState| state.last_acked_sequence >= sequence;
        self.comm.engine().until(|| targets.borrow().get(&rank).is_none_or(is_acked)).await;
    }

    /// Completes the accesses so far to `ranks` at the origin.
    pub(super) async fn complete_locally(&self, ranks: &[usize]) -> Result<()> {
        self.send_deferred_writes();
        let (last_sequence, mut result) = (self.last_access_sequence.get(), Ok(()));
        for &rank in ranks {
            self.wait_for_local_completion(rank, last_sequence).await;
            result = result.and(self.check_no_failed_access(rank));
        }
        result
    }

    /// Fails if an access to `rank` has failed since the last flush, which will report that too.
    pub(super) fn check_no_failed_access(&self, rank: usize) -> Result<()> {
        match self.targets.borrow().get(&rank).and_then(|state| state.error.clone()) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    async fn wait_for_local_completion(&self, rank: usize, last_sequence: u64) {
        self.comm.engine().until(|| self.is_locally_complete(rank, last_sequence)).await;
    }

    /// Whether the accesses to `rank` up to the sequence number `last_sequence` are done with their
    /// buffers.
    pub(super) fn is_locally_complete(&self, rank: usize, last_sequence: u64) -> bool {
        let mut targets = self.targets.borrow_mut();
        let Some(state) = targets.get_mut(&rank) else { return true };
        self.retire_transfers(rank, state);
        state.has_issued(last_sequence)
            && state.transfers.front().is_none_or(|next| next.access_sequence > last_sequence)
    }
}
