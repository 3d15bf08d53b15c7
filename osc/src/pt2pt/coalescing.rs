//! Joins short puts and accumulates for one target into one request.
//!
//! Such a request is deferred until it is full, until another request goes to its target, or until
//! a flush or an unlock, which can then travel with it.

use convoy_core::buffer::Buffer;
use convoy_core::pml::Mode;

use super::Pt2pt;
use super::wire::{self, Header, Request, Run};

/// The longest access that is deferred. A longer one gains more from being sent at once.
pub const MAX_DEFERRED_BYTES: usize = 1 << 10;
/// The most targets with a deferred request, which are enough for the faces and edges of a cube.
const MAX_TARGETS: usize = 18;

/// The accesses of one kind that wait for one target.
pub struct DeferredWrites {
    rank: usize,
    header: Header,
    runs: Vec<Run>,
    data: Vec<u8>,
}

impl DeferredWrites {
    fn can_take(&self, header: Header, len: usize) -> bool {
        let kind = |header: Header| (header.opcode, header.op, header.primitive);
        let body_len = (self.runs.len() + 1) * size_of::<Run>() + self.data.len() + len;
        kind(self.header) == kind(header) && body_len <= wire::MAX_INLINE_BYTES
    }

    #[inline]
    fn push(&mut self, offset: i64, data: &Buffer) {
        self.runs.push(Run { offset, len: data.len() as u64 });
        let start = self.data.len();
        self.data.resize(start + data.len(), 0);
        data.read(0, &mut self.data[start..]);
    }
}

impl Pt2pt {
    /// Defers a write of `data` to the contiguous bytes at `offset`.
    pub(super) fn defer_write(&self, rank: usize, header: Header, offset: i64, data: &Buffer) {
        let mut deferred = self.deferred_writes.borrow_mut();
        if let Some(writes) = deferred.iter_mut().find(|writes| writes.rank == rank)
            && writes.can_take(header, data.len())
        {
            return writes.push(offset, data);
        }
        let oldest = deferred.first().filter(|_| deferred.len() == MAX_TARGETS).map(|it| it.rank);
        drop(deferred);
        oldest.into_iter().chain([rank]).for_each(|rank| self.send_deferred_writes_to(rank));
        let (runs, bytes) = self.spare_vectors.take();
        let mut writes = DeferredWrites { rank, header, runs, data: bytes };
        writes.push(offset, data);
        self.deferred_writes.borrow_mut().push(writes);
        self.with_target(rank, |state| {
            state.last_write_sequence = self.last_request_sequence.get()
        });
    }

    /// Takes the request that is deferred for `rank`, if any.
    pub(super) fn take_deferred_writes(&self, rank: usize) -> Option<Request> {
        let mut deferred = self.deferred_writes.borrow_mut();
        let index = deferred.iter().position(|writes| writes.rank == rank)?;
        let DeferredWrites { header, mut runs, mut data, .. } = deferred.remove(index);
        let request = Request::inline(rank, header, &runs, &data);
        self.add_to_batch_cost(rank, request.message.len());
        runs.clear();
        data.clear();
        self.spare_vectors.set((runs, data));
        Some(request)
    }

    pub(super) fn send_deferred_writes_to(&self, rank: usize) {
        if let Some(request) = self.take_deferred_writes(rank) {
            self.send(request, Mode::StandardNonblocking);
        }
    }

    pub(super) fn send_deferred_writes(&self) {
        let first_rank = || self.deferred_writes.borrow().first().map(|writes| writes.rank);
        while let Some(rank) = first_rank() {
            self.send_deferred_writes_to(rank);
        }
    }
}
