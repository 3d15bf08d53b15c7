//! Work requests.

use std::mem::zeroed;

use convoy_plugin::Atomic;
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{atomic_t, ibv_send_flags, ibv_send_wr, ibv_sge, rdma_t};

/// A request for a send queue, with at most one piece of local memory.
pub struct Work {
    pub(super) request: ibv_send_wr,
    pub(super) memory: ibv_sge,
}

impl Work {
    #[inline]
    fn new(opcode: Type, memory: Option<ibv_sge>) -> Self {
        // SAFETY: both are integers and pointers.
        let (mut request, nothing): (ibv_send_wr, _) = unsafe { (zeroed(), zeroed()) };
        (request.opcode, request.num_sge) = (opcode, memory.is_some().into());
        Self { request, memory: memory.unwrap_or(nothing) }
    }

    #[inline]
    pub fn send(memory: Option<ibv_sge>, immediate: u32) -> Self {
        let mut work = Self::new(IBV_WR_SEND_WITH_IMM, memory);
        work.request.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
        work
    }

    /// The bytes are copied as the request is posted, and need no registration.
    #[inline]
    pub fn send_inline(bytes: &[u8], immediate: u32) -> Self {
        let memory = ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 };
        let mut work = Self::send(Some(memory), immediate);
        work.request.send_flags = ibv_send_flags::IBV_SEND_INLINE.0;
        work
    }

    /// Completes when all before it have, and the peer sees nothing.
    pub fn flush() -> Self {
        Self::new(IBV_WR_RDMA_WRITE, None)
    }

    pub fn transfer(write: bool, memory: ibv_sge, remote_addr: u64, rkey: u32) -> Self {
        let opcode = if write { IBV_WR_RDMA_WRITE } else { IBV_WR_RDMA_READ };
        let mut work = Self::new(opcode, Some(memory));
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

    /// A failure is reported under `id` whether or not a completion is asked for.
    #[inline]
    pub fn label(&mut self, id: u64, signalled: bool) {
        self.request.wr_id = id;
        self.request.send_flags |= if signalled { ibv_send_flags::IBV_SEND_SIGNALED.0 } else { 0 };
    }
}
