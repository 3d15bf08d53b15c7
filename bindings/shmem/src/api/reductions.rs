//! The reductions (OpenSHMEM 1.5, "Reductions").

use convoy_shmem_table::Op;

use super::prelude::*;
use crate::active_set::active_set;
use crate::collective::Buffers;
use crate::number::Reducible;

#[shmem("shmem_{bitwise_reduce}_and_reduce", op = Op::And)]
#[shmem("shmem_{bitwise_reduce}_or_reduce", op = Op::Or)]
#[shmem("shmem_{bitwise_reduce}_xor_reduce", op = Op::Xor)]
#[shmem("shmem_{rma}_max_reduce", op = Op::Max)]
#[shmem("shmem_{rma}_min_reduce", op = Op::Min)]
#[shmem("shmem_{rma,complex}_sum_reduce", op = Op::Sum)]
#[shmem("shmem_{rma,complex}_prod_reduce", op = Op::Prod)]
#[shmem(open_mpi = "shmem_{old_amo}_and_reduce", op = Op::And)]
#[shmem(open_mpi = "shmem_{old_amo}_or_reduce", op = Op::Or)]
#[shmem(open_mpi = "shmem_{old_amo}_xor_reduce", op = Op::Xor)]
fn reduce<T: Reducible>(
    call: Call,
    team: Team,
    dest: Out<T>,
    source: In<T>,
    nreduce: usize,
    op: Op,
) -> c_int {
    let buffers = Buffers::new(call, dest, source, nreduce);
    status(team.get(call).map(|team| team.group.reduce::<T>(call, buffers, op)))
}

#[shmem("shmem_{old_integer}_and_to_all", op = Op::And)]
#[shmem("shmem_{old_integer}_or_to_all", op = Op::Or)]
#[shmem("shmem_{old_integer}_xor_to_all", op = Op::Xor)]
#[shmem("shmem_{old_integer,real}_max_to_all", op = Op::Max)]
#[shmem("shmem_{old_integer,real}_min_to_all", op = Op::Min)]
#[shmem("shmem_{old_integer,real,complex}_sum_to_all", op = Op::Sum)]
#[shmem("shmem_{old_integer,real,complex}_prod_to_all", op = Op::Prod)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_and_to_all", op = Op::And)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_xor_to_all", op = Op::Xor)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_max_to_all", op = Op::Max)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_min_to_all", op = Op::Min)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_sum_to_all", op = Op::Sum)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_prod_to_all", op = Op::Prod)]
#[shmem(open_mpi = "shmemx_{int16,int32,int64}_or_to_all", op = Op::Or)]
#[shmem(open_mpi = "shmem_{int16,int32,int64}_xor_to_all", op = Op::Xor)]
fn reduce_in_set<T: Reducible>(
    call: Call,
    dest: Out<T>,
    source: In<T>,
    nreduce: c_int,
    pe_start: c_int,
    log_pe_stride: c_int,
    pe_size: c_int,
    _p_wrk: Out<T>,
    _p_sync: Out<c_long>,
    op: Op,
) {
    require!(call, nreduce >= 0, "nreduce is {nreduce}; it must not be negative");
    let buffers = Buffers::new(call, dest, source, nreduce as usize);
    active_set(call, pe_start, log_pe_stride, pe_size).reduce::<T>(call, buffers, op);
}
