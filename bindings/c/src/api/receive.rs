//! Receives and probes (MPI 5.0, "Blocking Receive" and "Probe and Cancel").
//!
//! A `Pattern` is what a receive matches: a communicator, a source and a tag, of which the last two
//! may be wildcards. `None` in place of a pattern stands for `MPI_PROC_NULL`.

use convoy_core::buffer::{Buffer, Payload};
use convoy_core::pml::Pattern;
use convoy_core::request::{ActiveRequest, Status};

use super::prelude::*;
use crate::args::with_payload;

/// Checks the source and tag of a receive or a probe. Returns `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn checked_pattern(source: i32, tag: i32, comm: &Comm) -> Result<Option<Pattern>> {
    let tag = if tag == abi::ANY_TAG { None } else { Some(Comm::checked_tag(tag)?) };
    if source == abi::ANY_SOURCE {
        return Ok(Some(comm.core().pattern(None, tag)));
    }
    Ok(comm.checked_peer_rank(source)?.map(|rank| comm.core().pattern(Some(rank), tag)))
}

/// Posts a receive, unless `pattern` is `None`, which stands for `MPI_PROC_NULL`.
pub(super) fn post_receive(
    into: impl Payload,
    pattern: Option<Pattern>,
    comm: &Comm,
) -> ActiveRequest {
    match pattern {
        Some(pattern) => ActiveRequest::Receive(comm.core().engine().pml().receive(into, pattern)),
        None => ActiveRequest::NothingToReceive,
    }
}

#[inline(always)]
pub(super) fn blocking_receive(
    into: impl Payload,
    pattern: Option<Pattern>,
    comm: &Comm,
    status: StatusOut,
) -> Result<()> {
    let Some(pattern) = pattern else {
        comm.check_revoked_for_null_peer()?;
        return wait_and_set_status(comm.mpi, ActiveRequest::NothingToReceive, status);
    };
    let id = comm.core().engine().pml().receive(into, pattern);
    let (outcome, result) =
        Status::of_receive(comm.mpi.wait_for_completion(id), comm.core().engine());
    status.set(&outcome);
    result
}

#[inline(never)]
pub(super) fn wait_and_set_status(
    mpi: Mpi,
    active: ActiveRequest,
    status: StatusOut,
) -> Result<()> {
    let (outcome, result) = mpi.wait_for(active);
    status.set(&outcome);
    result
}

#[mpi]
#[inline(always)]
fn recv(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    source: i32,
    tag: i32,
    comm: Comm,
    status: StatusOut,
) -> Result<()> {
    let pattern = checked_pattern(source, tag, &comm)?;
    with_payload!(buf, count, datatype, |into| blocking_receive(into, pattern, &comm, status))
}

#[mpi]
#[inline(always)]
fn irecv(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    source: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let pattern = checked_pattern(source, tag, &comm)?;
    with_payload!(buf, count, datatype, |into| {
        let Some(pattern) = pattern else {
            return request.set_active(ActiveRequest::NothingToReceive, &comm);
        };
        let id = comm.core().engine().pml().receive(into, pattern);
        request.set_table_entry(|| ActiveRequest::Receive(id), Some(comm))
    })
}

#[mpi]
fn recv_init(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    source: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let (into, pattern) =
        (buf.typed_buffer(count, datatype)?, checked_pattern(source, tag, &comm)?);
    let captured_comm = comm.clone();
    request.set_persistent(&comm, move || Ok(post_receive(&into, pattern, &captured_comm)))
}

/// Describes the message that a receive would match now, or gives the error that would end it.
fn find_message(pattern: Option<Pattern>, comm: &Comm) -> Option<(Status, Result<()>)> {
    let Some(pattern) = pattern else { return Some((Status::ProcNull, Ok(()))) };
    let found = comm.core().engine().pml().probe(&pattern)?;
    Some(Status::of_receive(found, comm.core().engine()))
}

/// Removes the message that a probe has just found from matching, so that no other receive gets it.
fn remove_probed_message(pattern: Option<Pattern>, comm: &Comm) -> Message {
    let probed = pattern.and_then(|pattern| comm.core().engine().pml().mprobe(&pattern));
    Message(probed.map(|(message, _)| (message, comm.clone())))
}

/// Polls for a message, stores in `flag` whether one was found, and returns the same answer.
fn probe_once(
    pattern: Option<Pattern>,
    comm: &Comm,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<bool> {
    let mut result = Ok(());
    let is_found = comm.mpi.test_with_progress(|| {
        let Some((found, error)) = find_message(pattern, comm) else { return false };
        status.set(&found);
        result = error;
        true
    });
    flag.set(is_found && result.is_ok()).and(result).map(|()| is_found)
}

fn probe_until_found(pattern: Option<Pattern>, comm: &Comm, status: StatusOut) -> Result<()> {
    if let Some(pattern) = pattern {
        comm.mpi.wait_for_message(pattern);
    }
    let (found, result) =
        find_message(pattern, comm).expect("the wait has ended on a message or an error");
    status.set(&found);
    result
}

#[mpi]
fn iprobe(source: i32, tag: i32, comm: Comm, flag: Out<bool>, status: StatusOut) -> Result<()> {
    probe_once(checked_pattern(source, tag, &comm)?, &comm, flag, status).map(drop)
}

#[mpi]
fn probe(source: i32, tag: i32, comm: Comm, status: StatusOut) -> Result<()> {
    checked_pattern(source, tag, &comm)
        .and_then(|pattern| probe_until_found(pattern, &comm, status))
}

#[mpi]
fn improbe(
    source: i32,
    tag: i32,
    comm: Comm,
    flag: Out<bool>,
    message: Out<Message>,
    status: StatusOut,
) -> Result<()> {
    let pattern = checked_pattern(source, tag, &comm)?;
    message.set_raw(abi::MESSAGE_NULL);
    if probe_once(pattern, &comm, flag, status)? {
        message.set(remove_probed_message(pattern, &comm))
    } else {
        Ok(())
    }
}

#[mpi]
fn mprobe(
    source: i32,
    tag: i32,
    comm: Comm,
    message: Out<Message>,
    status: StatusOut,
) -> Result<()> {
    let pattern = checked_pattern(source, tag, &comm)?;
    probe_until_found(pattern, &comm, status)?;
    message.set(remove_probed_message(pattern, &comm))
}

fn post_probed(into: Buffer, message: InOut<Message>) -> Result<(ActiveRequest, Option<Comm>)> {
    let Message(probed) = message.access.messages.take(message.raw())?;
    message.set_raw(abi::MESSAGE_NULL);
    Ok(probed.map_or((ActiveRequest::NothingToReceive, None), |(message, comm)| {
        let id = comm.core().engine().pml().mrecv(into, message);
        (ActiveRequest::Receive(id), Some(comm))
    }))
}

#[mpi]
fn mrecv(
    mpi: Mpi,
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    message: InOut<Message>,
    status: StatusOut,
) -> Result<()> {
    let (active, comm) = post_probed(buf.typed_buffer(count, datatype)?, message)?;
    let result = wait_and_set_status(mpi, active, status);
    // The call has no communicator argument, so its error is raised on the message's.
    if let (Err(_), Some(comm)) = (&result, comm) {
        comm.error_target().select_for_current_call();
    }
    result
}

#[mpi]
fn imrecv(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    message: InOut<Message>,
    request: Out<Request>,
) -> Result<()> {
    let (active, comm) = post_probed(buf.typed_buffer(count, datatype)?, message)?;
    request.set_table_entry(|| active, comm)
}
