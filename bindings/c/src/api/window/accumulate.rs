//! Accumulates and atomics.

use convoy_core::buffer::Buffer;
use convoy_core::datatype::{self, Primitive};
use convoy_core::op::Builtin;
use convoy_runtime::osc::{Access, Update};

use super::aim::{Aim, check_fits, predefined, spot, with_request};
use crate::api::prelude::*;

#[mpi]
fn accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let update = aim.update(op, &[&origin_datatype])?;
    ensure!(update.op != Builtin::NoOp, Op, "MPI_NO_OP is only for accumulates that fetch");
    let origin = origin_addr.elements(origin_count.get()?, &origin_datatype)?;
    let len = origin.len();
    check_fits(len, aim.len())?;
    aim.begin(&Access::Accumulate { update, origin, result: Buffer::EMPTY }, len)
}

#[mpi]
fn raccumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        accumulate(
            origin_addr,
            origin_count,
            origin_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            op,
            win,
        )
    })
}

#[mpi]
fn get_accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    result_addr: Memory,
    result_count: Count,
    result_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
) -> Result<()> {
    let aim = Aim::new(target_rank, target_disp, target_count, target_datatype, &win)?;
    let (update, origin, len) = if op.0.as_builtin() == Some(Builtin::NoOp) {
        let update = aim.update(op, &[&result_datatype])?;
        (update, Buffer::EMPTY, aim.len())
    } else {
        let update = aim.update(op, &[&result_datatype, &origin_datatype.get()?])?;
        let origin = origin_addr.typed(origin_count, origin_datatype)?;
        let len = origin.len();
        (update, origin, len)
    };
    let result = result_addr.elements(result_count.get()?, &result_datatype)?;
    check_fits(len, aim.len().min(result.len()))?;
    aim.begin(&Access::Accumulate { update, origin, result: result.slice(0..len) }, len)
}

#[mpi]
fn rget_accumulate(
    origin_addr: In,
    origin_count: Count,
    origin_datatype: Raw<Datatype>,
    result_addr: Memory,
    result_count: Count,
    result_datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    target_count: Count,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    request: Out<Request>,
) -> Result<()> {
    with_request(&win.clone(), target_rank, request, || {
        get_accumulate(
            origin_addr,
            origin_count,
            origin_datatype,
            result_addr,
            result_count,
            result_datatype,
            target_rank,
            target_disp,
            target_count,
            target_datatype,
            op,
            win,
        )
    })
}

#[mpi]
fn fetch_and_op(
    origin_addr: In,
    result_addr: Memory,
    datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    op: Op,
    win: Win,
) -> Result<()> {
    let primitive = datatype.homogeneous().filter(|one| one.size() == datatype.size());
    let primitive = primitive
        .ok_or_else(|| error!(Type, "MPI_Fetch_and_op takes only a predefined datatype"))?;
    let (builtin, kernel) = (predefined(&op)?, op.0.reducer(datatype.get())?.kernel());
    if let Some(kernel) = kernel
        && (origin_addr.is_ordinary() || builtin == Builtin::NoOp)
        && result_addr.is_ordinary()
        && let Some(spot) = spot(Count(1), &datatype, target_rank, target_disp, &win)
    {
        // SAFETY: the program passed one such element at each.
        unsafe { spot.fetch_and_update(kernel, origin_addr.0, result_addr.0) };
        return Ok(());
    }
    let aim = Aim::new(target_rank, target_disp, Count(1), datatype, &win)?;
    aim.fetch_and_update(Update { op: builtin, primitive, kernel }, origin_addr, result_addr)
}

#[mpi]
fn compare_and_swap(
    origin_addr: In,
    compare_addr: In,
    result_addr: Memory,
    datatype: Datatype,
    target_rank: i32,
    target_disp: Aint,
    win: Win,
) -> Result<()> {
    use datatype::Kind::{Byte, Logical, Signed, Unsigned};
    let comparable = |one: Primitive| {
        one.size() == datatype.size() && matches!(one.kind(), Signed | Unsigned | Logical | Byte)
    };
    ensure!(
        datatype.homogeneous().is_some_and(comparable),
        Type,
        "MPI_Compare_and_swap takes only a predefined integer, logical or byte"
    );
    let one = |memory: Memory| memory.elements(1, &datatype);
    let access = Access::CompareAndSwap {
        origin: one(origin_addr)?,
        compare: one(compare_addr)?,
        result: one(result_addr)?,
    };
    let len = datatype.size();
    Aim::new(target_rank, target_disp, Count(1), datatype, &win)?.begin(&access, len)
}
