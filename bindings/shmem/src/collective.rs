//! The collectives, for teams and for active sets alike. The host's coll modules move the data.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use convoy_shmem_table::{Collective, Comm, Number, Op, Table};

use crate::args::{In, Out, byte_len};
use crate::call::{Call, require};
use crate::number::Reducible;
use crate::transfer::copy_strided;

/// The PEs that take part in a collective.
#[derive(Clone, Copy)]
pub struct Group {
    pub comm: Comm,
    pub rank: usize,
    pub size: usize,
}

/// Whether a broadcast writes to the root's destination. One on an active set does not.
#[derive(PartialEq, Eq)]
pub enum AtRoot {
    Copy,
    Leave,
}

/// The buffers of a collective, with the length of one PE's block.
#[derive(Clone, Copy)]
pub struct Buffers {
    dest: *mut u8,
    source: *const u8,
    len: usize,
    width: usize,
}

impl Buffers {
    #[inline]
    pub fn new<T>(call: Call, dest: Out<T>, source: In<T>, nelems: usize) -> Self {
        let len = byte_len(call, nelems, size_of::<T>());
        let (dest, source) = (dest.bytes(call, len), source.bytes(call, len));
        Self { dest, source, len, width: size_of::<T>() }
    }
}

/// # Safety
/// The memory that the collective names is valid.
#[inline]
unsafe fn run(call: Call, host: &Table, comm: Comm, collective: Collective) {
    // The collective may go over a network, which orders no access to memory.
    fence(Release);
    // SAFETY: as the caller promises.
    unsafe { (host.collective)(call.0, comm, &collective) };
    fence(Acquire);
}

/// Returns the greatest of the PEs' values, element by element.
pub fn max<const N: usize>(call: Call, host: &Table, comm: Comm, own: [usize; N]) -> [usize; N] {
    let mut result = [0; N];
    let (dest, source, len) = (result.as_mut_ptr().cast(), own.as_ptr().cast(), size_of_val(&own));
    let (op, number) = (Op::Max, Number::Uint64);
    // SAFETY: both arrays have `len` bytes.
    unsafe { run(call, host, comm, Collective::Allreduce { dest, source, len, op, number }) };
    result
}

impl Call {
    #[inline]
    pub fn barrier_all(self) {
        self.quiet();
        self.sync(self.state().world);
    }

    #[inline]
    pub fn sync(self, comm: Comm) {
        // SAFETY: a barrier has no memory.
        unsafe { run(self, self.state().host, comm, Collective::Barrier) }
    }
}

// The blocks below rely on the program for buffers as long as the standard says.
impl Group {
    pub fn broadcast(self, call: Call, buffers: Buffers, root: c_int, at_root: AtRoot) {
        let (Buffers { dest, source, len, .. }, last) = (buffers, self.size - 1);
        require!(call, root as usize <= last, "the root is {root}; it must be from 0 to {last}");
        let root = root as usize;
        let data = if self.rank == root { source.cast_mut() } else { dest };
        // SAFETY: both buffers have `len` bytes, and the root only reads its own.
        unsafe {
            run(call, call.state().host, self.comm, Collective::Broadcast { data, len, root });
            if self.rank == root && at_root == AtRoot::Copy && len > 0 {
                ptr::copy(source, dest, len);
            }
        }
    }

    pub fn fcollect(self, call: Call, Buffers { dest, source, len, .. }: Buffers) {
        byte_len(call, len, self.size);
        // SAFETY: the destination has a block for each PE.
        unsafe {
            run(call, call.state().host, self.comm, Collective::Allgather { dest, source, len })
        }
    }

    pub fn collect(self, call: Call, Buffers { dest, source, len, .. }: Buffers) {
        let mut lens = vec![0usize; self.size];
        let (own, width) = ((&raw const len).cast(), size_of::<usize>());
        self.fcollect(
            call,
            Buffers { dest: lens.as_mut_ptr().cast(), source: own, len: width, width },
        );
        let has_room = !dest.is_null() || lens.iter().all(|&len| len == 0);
        require!(call, has_room, "the destination is a null pointer; it must hold all the blocks");
        let collective = Collective::Allgatherv { dest, source, lens: lens.as_ptr() };
        // SAFETY: the destination has room for all the blocks.
        unsafe { run(call, call.state().host, self.comm, collective) }
    }

    /// The strides are those of the destination and the source, in elements.
    pub fn alltoall(self, call: Call, buffers: Buffers, [dst, sst]: [isize; 2]) {
        require!(
            call,
            dst > 0 && sst > 0,
            "the strides are {dst} and {sst}; both must be positive"
        );
        let (Buffers { dest, source, len, width }, host) = (buffers, call.state().host);
        let total = byte_len(call, len, self.size);
        if [dst, sst] == [1, 1] {
            // SAFETY: both buffers have a block for each PE.
            return unsafe {
                run(call, host, self.comm, Collective::Alltoall { dest, source, len })
            };
        }
        let mut packed = Vec::<u8>::new();
        let has_memory = packed.try_reserve_exact(total.saturating_mul(2)).is_ok();
        require!(call, has_memory, "there is no memory for two copies of {total} bytes; send less");
        let (sent, count) = (packed.as_mut_ptr(), total / width);
        // SAFETY: the program's buffers have `count` elements at their strides, and the vector has
        // room for twice as many.
        unsafe {
            let received = sent.add(total);
            copy_strided((source, sst), (sent, 1), count, width);
            run(call, host, self.comm, Collective::Alltoall { dest: received, source: sent, len });
            copy_strided((received, 1), (dest, dst), count, width);
        }
    }

    #[inline]
    pub fn reduce<T: Reducible>(
        self,
        call: Call,
        Buffers { dest, source, len, .. }: Buffers,
        op: Op,
    ) {
        let collective = Collective::Allreduce { dest, source, len, op, number: T::NUMBER };
        // SAFETY: both buffers have `len` bytes.
        unsafe { run(call, call.state().host, self.comm, collective) }
    }
}
