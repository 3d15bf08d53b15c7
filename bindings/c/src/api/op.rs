//! Reduction operations (MPI 5.0, "User-Defined Reduction Operations").

use super::prelude::*;

#[mpi]
fn op_create(
    mpi: Mpi,
    language: Language,
    user_fn: UserFunction,
    commute: bool,
    op: Out<Op>,
) -> Result<()> {
    let made = Op::user(mpi, commute, move |operands| user_fn.call(language, operands));
    mpi.ops.insert(made, Some(user_fn)).map(|handle| op.set_raw(handle))
}

#[mpi]
fn op_free(mpi: Mpi, op: Option<InOut<Op>>) -> Result<()> {
    let op = op.ok_or_else(|| error!(Op, "the argument op is a null pointer"))?;
    mpi.ops.free(mpi, op.raw()).map(|()| op.set_raw(abi::OP_NULL))
}

#[mpi]
fn op_commutative(op: Op, commute: Out<bool>) -> Result<()> {
    commute.set(op.0.commutes())
}

#[mpi]
fn reduce_local(
    inbuf: In,
    inoutbuf: Memory,
    count: Count,
    datatype: Datatype,
    op: Op,
) -> Result<()> {
    let (reducer, count) = (op.reducer(&datatype)?, count.get()?);
    let (input, inout) = (inbuf.elements(count, &datatype)?, inoutbuf.elements(count, &datatype)?);
    check!(
        input.is_empty() || !input.aliases(&inout),
        Buffer,
        "inbuf and inoutbuf are the same buffer"
    );
    reducer.combine(&input, &inout, &inout)
}
