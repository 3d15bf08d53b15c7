//! Work requests.

use std::mem::zeroed;

use convoy_plugin::Atomic;
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{atomic_t, ibv_send_flags, ibv_send_wr, ibv_sge, rdma_t};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RdmaDirection {
    Read,
    Write,
}

/// A work request for a send queue, with at most one scatter/gather entry.
pub struct WorkRequest {
    pub(super) request: ibv_send_wr,
    pub(super) sge: ibv_sge,
}

impl WorkRequest {
    #[inline]
    fn new(opcode: Type, sge: Option<ibv_sge>) -> Self {
        // SAFETY: both structures hold only integers and pointers, for which zero is valid.
        let (mut request, nothing): (ibv_send_wr, _) = unsafe { (zeroed(), zeroed()) };
        (request.opcode, request.num_sge) = (opcode, sge.is_some().into());
        Self { request, sge: sge.unwrap_or(nothing) }
    }

    #[inline]
    pub fn send(sge: Option<ibv_sge>) -> Self {
        Self::new(IBV_WR_SEND, sge)
    }

    /// Makes an inline send. The bytes are copied when the request is posted, and need no
    /// registration.
    #[inline]
    pub fn send_inline(bytes: &[u8]) -> Self {
        let sge = ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 };
        let mut work = Self::send(Some(sge));
        work.request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        work
    }

    /// Makes an empty RDMA write. It completes after all earlier requests, and the peer does not
    /// see it.
    pub fn empty_rdma_write() -> Self {
        Self::new(IBV_WR_RDMA_WRITE, None)
    }

    pub fn rdma(direction: RdmaDirection, sge: ibv_sge, remote_addr: u64, rkey: u32) -> Self {
        let opcode = match direction {
            RdmaDirection::Read => IBV_WR_RDMA_READ,
            RdmaDirection::Write => IBV_WR_RDMA_WRITE,
        };
        let mut work = Self::new(opcode, Some(sge));
        work.request.wr.rdma = rdma_t { remote_addr, rkey };
        work
    }

    pub fn atomic(operation: Atomic, previous: ibv_sge, remote_addr: u64, rkey: u32) -> Self {
        let (opcode, compare_add, swap) = match operation {
            Atomic::FetchAdd(amount) => (IBV_WR_ATOMIC_FETCH_AND_ADD, amount, 0),
            Atomic::CompareSwap { expected, new } => (IBV_WR_ATOMIC_CMP_AND_SWP, expected, new),
        };
        let mut work = Self::new(opcode, Some(previous));
        work.request.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey };
        work
    }

    /// Sets the id, under which a failure is reported even if the request is not signalled.
    #[inline]
    pub fn set_id(&mut self, id: u64) {
        self.request.wr_id = id;
    }

    /// Asks for a completion even if the request succeeds.
    #[inline]
    pub fn set_signalled(&mut self) {
        self.request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
    }
}

impl Clone for WorkRequest {
    fn clone(&self) -> Self {
        // SAFETY: both structures are plain data, whose pointers are set anew for each post.
        unsafe { std::ptr::read(self) }
    }
}
