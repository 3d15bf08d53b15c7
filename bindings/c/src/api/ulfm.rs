//! User-Level Failure Mitigation, the proposed chapter on fault tolerance, with Open MPI's names.

use std::rc::Rc;

use convoy_core::request::ActiveRequest;
use convoy_core::task::Task;
use convoy_runtime::create::CommFactory;

use super::prelude::*;

#[mpi(extension)]
fn comm_revoke(mpi: Mpi, comm: Comm) -> Result<()> {
    mpi.revoke(comm.core());
    Ok(())
}

#[mpi(extension)]
fn comm_is_revoked(mpi: Mpi, comm: Comm, flag: Out<bool>) -> Result<()> {
    mpi.progress_now();
    flag.set(comm.core().check_revoked().is_err())
}

#[mpi(extension)]
fn comm_get_failed(mpi: Mpi, comm: Comm, failedgrp: Out<Group>) -> Result<()> {
    mpi.progress_now();
    failedgrp.set(Group(Rc::new(comm.core().failed()), comm.session.clone()))
}

#[mpi(extension)]
fn comm_ack_failed(comm: Comm, num_to_ack: i32, num_acked: Out<usize>) -> Result<()> {
    ensure!(num_to_ack >= 0, Arg, "num_to_ack is {num_to_ack}; pass a count, or 0 only to ask");
    num_acked.set(comm.core().acknowledge(num_to_ack as usize))
}

#[mpi(extension)]
fn comm_failure_ack(mpi: Mpi, comm: Comm) -> Result<()> {
    mpi.progress_now();
    comm.core().acknowledge(usize::MAX);
    Ok(())
}

#[mpi(extension)]
fn comm_failure_get_acked(comm: Comm, failedgrp: Out<Group>) -> Result<()> {
    failedgrp.set(Group(Rc::new(comm.core().acknowledged()), comm.session.clone()))
}

/// Begins an agreement, which stores the flag even if it ends in an error.
fn agree(comm: &Comm, flag: InOut<i32>) -> impl Future<Output = Result<()>> + use<> {
    let agreement = comm.mpi.agreements().agree(comm.core(), flag.raw());
    async move {
        let (agreed, result) = agreement.await;
        flag.set_raw(agreed);
        result
    }
}

fn start(comm: &Comm, steps: impl Future<Output = Result<()>> + 'static) -> ActiveRequest {
    let engine = comm.core().engine();
    ActiveRequest::Task(engine.tasks().start(Task::new(engine.pool(), || steps)))
}

#[mpi(extension)]
fn comm_agree(mpi: Mpi, comm: Comm, flag: InOut<i32>) -> Result<()> {
    mpi.block_on(agree(&comm, flag))
}

#[mpi(extension)]
fn comm_iagree(comm: Comm, flag: InOut<i32>, request: Out<Request>) -> Result<()> {
    request.set_active(start(&comm, agree(&comm, flag)), &comm)
}

#[mpi(extension)]
fn comm_shrink(mpi: Mpi, comm: Comm, newcomm: Out<Comm>) -> Result<()> {
    newcomm.set_child(&comm, mpi.shrink(comm.core()))
}

/// The handle is stored at once, since Fortran's is converted when the call returns.
#[mpi(extension)]
fn comm_ishrink(mpi: Mpi, comm: Comm, newcomm: Out<Comm>, request: Out<Request>) -> Result<()> {
    let survivors = mpi.agreements().shrink(&**mpi, comm.core())?;
    let placeholder = comm.child(mpi.comm_self().clone())?;
    newcomm.set(placeholder.clone())?;
    let steps = async move {
        let (id, spec) = survivors.await?.ok_or_else(|| {
            error!(ProcFailed, "every process of the remote group has failed; free the new handle")
        })?;
        mpi.make(id, spec).map(|core| placeholder.give_handle_to(core))
    };
    request.set_active(start(&comm, steps), &comm)
}
