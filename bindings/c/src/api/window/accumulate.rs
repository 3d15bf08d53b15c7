//! Accumulates and atomics.

use convoy_core::datatype::{self, Primitive};
use convoy_core::op::Builtin;
use convoy_core::osc::{Access, Operand, Update};
use convoy_runtime::accelerator;

use super::target::{
    CheckedTarget, Locator, access_out_of_line, check_fits, is_fast_path, locator, operand,
    progress_for_pollers, with_request,
};
use crate::api::prelude::*;

#[inline(always)]
fn builtin_op(op: &Op) -> Result<Builtin> {
    op.0.as_builtin().ok_or_else(|| error!(Op, "an accumulate takes only predefined operations"))
}

/// Binds `op` to the predefined type that the target's datatype is made of. The `others` must be
/// made of the same one (MPI 5.0, "Accumulate Functions").
fn checked_update(op: &Op, target: CheckedTarget<'_>, others: &[&Datatype]) -> Result<Update> {
    let builtin = builtin_op(op)?;
    // With no data, the datatypes do not matter.
    if target.len() == 0 {
        return Ok(Update { op: builtin, primitive: Primitive::Byte, kernel: None });
    }
    let kernel = op.0.reducer(target.datatype.get())?.kernel();
    let primitive = target.datatype.sole_primitive();
    let are_alike = others.iter().all(|it| it.size() == 0 || it.sole_primitive() == primitive);
    ensure!(
        are_alike && (primitive.is_some() || builtin.is_one_sided_only()),
        Type,
        "the datatypes of an accumulate must be made of one predefined type"
    );
    Ok(Update { op: builtin, primitive: primitive.unwrap_or(Primitive::Byte), kernel })
}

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
    progress_for_pollers(win.mpi);
    let target =
        CheckedTarget::new(target_rank, target_disp, target_count, &target_datatype, &win)?;
    let update = checked_update(&op, target, &[&origin_datatype])?;
    ensure!(update.op != Builtin::NoOp, Op, "MPI_NO_OP is only for accumulates that fetch");
    let origin = operand(origin_addr, origin_count, &origin_datatype, locator(win.mpi))?;
    check_fits(origin.len(), target.len())?;
    let access = Access::Accumulate { update, origin, result: Operand::EMPTY };
    // SAFETY: the origin's bytes fit in the target's elements.
    unsafe { target.start(access, origin.len()) }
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
    progress_for_pollers(win.mpi);
    let target =
        CheckedTarget::new(target_rank, target_disp, target_count, &target_datatype, &win)?;
    let datatype;
    // With `MPI_NO_OP` the origin's arguments are ignored, so they need not be valid.
    let (update, origin, len) = if op.0.as_builtin() == Some(Builtin::NoOp) {
        (checked_update(&op, target, &[&result_datatype])?, Operand::EMPTY, target.len())
    } else {
        datatype = origin_datatype.get()?;
        let update = checked_update(&op, target, &[&result_datatype, &datatype])?;
        let origin = operand(origin_addr, origin_count, &datatype, locator(win.mpi))?;
        (update, origin, origin.len())
    };
    let result = operand(result_addr, result_count, &result_datatype, locator(win.mpi))?;
    check_fits(len, target.len().min(result.len()))?;
    // SAFETY: the bytes fit in the target's elements, and the result has been cut to their length.
    unsafe {
        target.start(Access::Accumulate { update, origin, result: result.truncated(len) }, len)
    }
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
    // A duplicate of a predefined type, or one from `MPI_Type_create_f90_real`, has no name.
    let unnamed = || datatype.sole_primitive().filter(|one| one.size() == datatype.size());
    let primitive = datatype.named().or_else(unnamed);
    let primitive = primitive
        .ok_or_else(|| error!(Type, "MPI_Fetch_and_op takes only a predefined datatype"))?;
    let (builtin, kernel) = (builtin_op(&op)?, op.0.kernel(datatype.get())?);
    let (datatype, win) = (&datatype, &win);
    // With `MPI_NO_OP` the origin is ignored, so it need not be valid.
    let origin_addr = if builtin == Builtin::NoOp { result_addr } else { origin_addr };
    let update = Update { op: builtin, primitive, kernel };
    if !accelerator::may_be_loaded()
        && origin_addr.is_real_address()
        && is_fast_path(result_addr, Count(1), datatype, win)
    {
        fetch_and_update(
            update,
            (origin_addr, result_addr, None),
            datatype,
            (target_rank, target_disp),
            win,
        )
    } else {
        access_out_of_line(move || {
            fetch_and_update(
                update,
                (origin_addr, result_addr, locator(win.mpi)),
                datatype,
                (target_rank, target_disp),
                win,
            )
        })
    }
}

#[inline(always)]
fn fetch_and_update(
    update: Update,
    (origin_addr, result_addr, locator): (In, Memory, Locator),
    datatype: &Datatype,
    (target_rank, target_disp): (i32, Aint),
    win: &Win,
) -> Result<()> {
    let target = CheckedTarget::new(target_rank, target_disp, Count(1), datatype, win)?;
    let origin = operand(origin_addr, Count(1), datatype, locator)?;
    let origin = if update.op == Builtin::NoOp { origin.truncated(0) } else { origin };
    let result = operand(result_addr, Count(1), datatype, locator)?;
    // SAFETY: every buffer is one element of the target's type.
    unsafe { target.start(Access::Accumulate { update, origin, result }, datatype.size()) }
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
    progress_for_pollers(win.mpi);
    let is_comparable = |one: Primitive| {
        one.size() == datatype.size() && matches!(one.kind(), Signed | Unsigned | Logical | Byte)
    };
    ensure!(
        datatype.sole_primitive().is_some_and(is_comparable),
        Type,
        "MPI_Compare_and_swap takes only a predefined integer, logical or byte"
    );
    let one = |memory| operand(memory, Count(1), &datatype, locator(win.mpi));
    let access = Access::CompareAndSwap {
        origin: one(origin_addr)?,
        compare: one(compare_addr)?,
        result: one(result_addr)?,
    };
    let target = CheckedTarget::new(target_rank, target_disp, Count(1), &datatype, &win)?;
    // SAFETY: every buffer is one element of the target's type.
    unsafe { target.start(access, datatype.size()) }
}
