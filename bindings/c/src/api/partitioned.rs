//! Partitioned communication (MPI 5.0, chapter 4).

use convoy_core::buffer::Buffer;
use convoy_core::partitioned::{Receiver, Sender};
use convoy_core::request::ActiveRequest;

use super::prelude::*;

fn all_partitions(
    buf: Memory,
    partitions: usize,
    count: Count,
    datatype: Raw<Datatype>,
) -> Result<Buffer> {
    buf.typed_buffer(Count((count.get()? as i64).saturating_mul(partitions as i64)), datatype)
}

#[mpi]
fn psend_init(
    buf: In,
    partitions: usize,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    _info: Hints,
    request: Out<Request>,
) -> Result<()> {
    let data = all_partitions(buf, partitions, count, datatype)?;
    let (to, tag) = (comm.checked_peer_rank(dest)?, Comm::checked_tag(tag)?);
    let sender = Sender::new(comm.core(), data, partitions, to, tag)?;
    let pattern = to.map(|to| comm.core().pattern(Some(to), Some(tag)));
    let parts = Partitions { count: partitions, pattern, sender: Some(sender.clone()) };
    request.set(Request::partitioned(parts, comm, move || Ok(sender.start())))
}

#[mpi]
fn precv_init(
    buf: Memory,
    partitions: usize,
    count: Count,
    datatype: Raw<Datatype>,
    source: i32,
    tag: i32,
    comm: Comm,
    _info: Hints,
    request: Out<Request>,
) -> Result<()> {
    let (into, tag) = (all_partitions(buf, partitions, count, datatype)?, Comm::checked_tag(tag)?);
    let from = comm.checked_peer_rank(source)?;
    let pattern = from.map(|from| comm.core().pattern(Some(from), Some(tag)));
    let receiver = from.map(|from| Receiver::new(comm.core(), into, from, tag)).transpose()?;
    let start =
        move || Ok(receiver.as_ref().map_or(ActiveRequest::NothingToReceive, Receiver::start));
    let parts = Partitions { count: partitions, pattern, sender: None };
    request.set(Request::partitioned(parts, comm, start))
}

fn check_partition(partition: i32, count: usize) -> Result<usize> {
    let valid = usize::try_from(partition).ok().filter(|&partition| partition < count);
    valid.ok_or_else(|| error!(Arg, "there is no partition {partition}; the request has {count}"))
}

fn mark_ready(request: Raw<Request>, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
    let Raw(handle, mpi) = request;
    mpi.requests.with_partitions(handle, |Partitions { count, sender, .. }| {
        let sender = sender.as_ref().ok_or_else(|| {
            error!(Request, "the request is a receive; only a send's partitions become ready")
        })?;
        partitions
            .into_iter()
            .try_for_each(|partition| sender.mark_ready(check_partition(partition, *count)?))
    })
}

#[mpi]
fn pready(partition: i32, request: Raw<Request>) -> Result<()> {
    mark_ready(request, [partition])
}

#[mpi]
fn pready_range(partition_low: i32, partition_high: i32, request: Raw<Request>) -> Result<()> {
    mark_ready(request, partition_low..=partition_high)
}

#[mpi]
fn pready_list(
    length: usize,
    array_of_partitions: Array<i32>,
    request: Raw<Request>,
) -> Result<()> {
    mark_ready(request, array_of_partitions.get(length)?)
}

#[mpi]
fn parrived(mpi: Mpi, request: Raw<Request>, partition: i32, flag: Out<bool>) -> Result<()> {
    if request.0 != abi::REQUEST_NULL {
        mpi.requests.with_partitions(request.0, |Partitions { count, sender, .. }| {
            ensure!(
                sender.is_none(),
                Request,
                "the request is a send; only a receive's partitions arrive"
            );
            check_partition(partition, *count).map(drop)
        })?;
    }
    let is_over = mpi.test_with_progress(|| !mpi.requests.is_pending(request.0));
    let result = if is_over && request.0 != abi::REQUEST_NULL {
        mpi.requests.check_not_failed(request.0)
    } else {
        Ok(())
    };
    flag.set(is_over && result.is_ok()).and(result)
}
