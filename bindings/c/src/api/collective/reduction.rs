//! The collectives that combine data (MPI 5.0, "Global Reduction Operations").

use convoy_core::buffer::Buffer;
use convoy_core::coll::{Allreduce, Call, Reduce, ReduceScatter, Root};
use convoy_core::datatype::Primitive;
use convoy_core::op::Builtin;

use super::{Role, in_place};
use crate::api::prelude::*;

/// Describes the `count` elements that a rank contributes, for a rank that also has a receive
/// buffer.
#[inline(always)]
fn send_operand(
    sendbuf: In,
    recvbuf: Memory,
    count: usize,
    datatype: &Datatype,
    comm: &Comm,
) -> Result<Buffer> {
    let send = if in_place(sendbuf, comm) { recvbuf } else { sendbuf }.elements(count, datatype)?;
    check!(
        sendbuf != recvbuf || send.is_empty(),
        Buffer,
        "sendbuf and recvbuf are the same buffer; pass MPI_IN_PLACE as sendbuf"
    );
    Ok(send)
}

#[mpi(collective)]
fn reduce(
    sendbuf: In,
    recvbuf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    op: Raw<Op>,
    root: i32,
    comm: &Comm,
) -> Result<Call> {
    let Role { root, is_root, has_block } = Role::new(root, comm)?;
    let (count, datatype, op) = match root {
        // Only the root and the communicator are significant at a rank that passes `MPI_PROC_NULL`.
        Root::Other => (
            0,
            Datatype::predefined(comm.mpi, Primitive::Int),
            Op::predefined(comm.mpi, Builtin::Sum),
        ),
        _ => (count.get()?, datatype.get()?, op.get()?),
    };
    let send = match (has_block, is_root) {
        (false, _) => Buffer::EMPTY,
        (true, true) => send_operand(sendbuf, recvbuf, count, &datatype, comm)?,
        (true, false) => sendbuf.elements(count, &datatype)?,
    };
    let receive = if is_root { recvbuf.elements(count, &datatype)? } else { Buffer::EMPTY };
    Ok(Call::Reduce(Reduce { send, receive, reducer: op.reducer(&datatype)?, root }))
}

/// Checks the arguments of an allreduce or a scan.
#[inline(always)]
fn allreduce_arguments(
    sendbuf: In,
    recvbuf: Memory,
    count: Count,
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<Allreduce> {
    let count = count.get()?;
    Ok(Allreduce {
        send: send_operand(sendbuf, recvbuf, count, datatype, comm)?,
        receive: recvbuf.elements(count, datatype)?,
        reducer: op.reducer(datatype)?,
    })
}

#[mpi(collective)]
fn allreduce(
    sendbuf: In,
    recvbuf: Memory,
    count: Count,
    datatype: Datatype,
    op: Op,
    comm: &Comm,
) -> Result<Call> {
    allreduce_arguments(sendbuf, recvbuf, count, &datatype, &op, comm).map(Call::Allreduce)
}

#[mpi(collective)]
fn scan(
    sendbuf: In,
    recvbuf: Memory,
    count: Count,
    datatype: Datatype,
    op: Op,
    comm: &Comm,
) -> Result<Call> {
    comm.require_intra()?;
    allreduce_arguments(sendbuf, recvbuf, count, &datatype, &op, comm).map(Call::Scan)
}

#[mpi(collective)]
fn exscan(
    sendbuf: In,
    recvbuf: Memory,
    count: Count,
    datatype: Datatype,
    op: Op,
    comm: &Comm,
) -> Result<Call> {
    if comm.require_intra()?.rank() == 0 && !sendbuf.is_in_place() {
        // The receive buffer of rank 0 is not significant, and may be null (MPI 5.0, "Exclusive
        // Scan").
        let (send, reducer) = (sendbuf.elements(count.get()?, &datatype)?, op.reducer(&datatype)?);
        return Ok(Call::Exscan(Allreduce { send, receive: Buffer::EMPTY, reducer }));
    }
    allreduce_arguments(sendbuf, recvbuf, count, &datatype, &op, comm).map(Call::Exscan)
}

fn reduce_scatter_arguments(
    sendbuf: In,
    recvbuf: Memory,
    counts: &[i64],
    datatype: &Datatype,
    op: &Op,
    comm: &Comm,
) -> Result<ReduceScatter> {
    let mut total = 0usize;
    let mut end_of = |&count: &i64| {
        total = total.saturating_add(Count(count).get()?);
        Ok(total.saturating_mul(datatype.size()))
    };
    let ends = counts.iter().map(&mut end_of).collect::<Result<_>>()?;
    let send = send_operand(sendbuf, recvbuf, total, datatype, comm)?;
    let mut receive = recvbuf.elements(counts[comm.core().rank()] as usize, datatype)?;
    if in_place(sendbuf, comm) {
        // The algorithms tell that the two overlap only if one is a slice of the other.
        receive = send.slice(0..receive.len());
    }
    Ok(ReduceScatter { send, receive, reducer: op.reducer(datatype)?, ends })
}

#[mpi(collective)]
fn reduce_scatter(
    sendbuf: In,
    recvbuf: Memory,
    recvcounts: Counts,
    datatype: Datatype,
    op: Op,
    comm: &Comm,
) -> Result<Call> {
    let counts = recvcounts.get(comm.core().size())?;
    reduce_scatter_arguments(sendbuf, recvbuf, &counts, &datatype, &op, comm)
        .map(Call::ReduceScatter)
}

#[mpi(collective)]
fn reduce_scatter_block(
    sendbuf: In,
    recvbuf: Memory,
    recvcount: Count,
    datatype: Datatype,
    op: Op,
    comm: &Comm,
) -> Result<Call> {
    let counts = vec![recvcount.0; comm.core().size()];
    reduce_scatter_arguments(sendbuf, recvbuf, &counts, &datatype, &op, comm)
        .map(Call::ReduceScatterBlock)
}
