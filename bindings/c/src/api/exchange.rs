//! The calls that send and receive at once (MPI 5.0, "Blocking Send-Receive").

use convoy_core::buffer::{Buffer, Payload};
use convoy_core::pml::{Mode, Pattern};
use convoy_core::request::ActiveRequest;

use super::prelude::*;
use super::receive::{blocking_receive, checked_pattern, post_receive, wait_and_set_status};
use super::send::Destination;
use crate::args::out_of_line;

/// The checked ranks and tags of a call that sends and receives.
#[derive(Clone, Copy)]
struct SendRecv {
    to: Destination,
    /// The source and tag that the receive matches, or `None` for `MPI_PROC_NULL`.
    pattern: Option<Pattern>,
}

impl SendRecv {
    #[inline(always)]
    fn new(dest: i32, sendtag: i32, source: i32, recvtag: i32, comm: &Comm) -> Result<Self> {
        Ok(Self {
            to: Destination::new(dest, sendtag, comm)?,
            pattern: checked_pattern(source, recvtag, comm)?,
        })
    }

    fn start(self, data: &Buffer, into: &Buffer, comm: &Comm) -> ActiveRequest {
        match (
            self.to.start_for_request(data, comm, Mode::Standard),
            post_receive(into, self.pattern, comm),
        ) {
            (ActiveRequest::Sent, receive) => receive,
            (send, receive) => ActiveRequest::Exchange(Box::new([send, receive])),
        }
    }

    #[inline(always)]
    fn run_blocking(
        self,
        data: impl Payload,
        into: impl Payload,
        comm: &Comm,
        status: StatusOut,
    ) -> Result<()> {
        let Some(send) = self.to.start_send(data, comm, Mode::Standard) else {
            return blocking_receive(into, self.pattern, comm, status);
        };
        out_of_line(move || {
            let both = [ActiveRequest::Send(send), post_receive(into, self.pattern, comm)];
            wait_and_set_status(comm.mpi, ActiveRequest::Exchange(Box::new(both)), status)
        })
    }

    /// Returns what to send from a buffer that the receive overwrites.
    fn copy_if_overwritten(self, buffer: &Buffer) -> Result<Buffer> {
        if self.to.rank.is_some() && self.pattern.is_some() {
            buffer.duplicate_beside()
        } else {
            Ok(buffer.clone())
        }
    }
}

#[mpi]
fn sendrecv(
    sendbuf: In,
    sendcount: Count,
    sendtype: Raw<Datatype>,
    dest: i32,
    sendtag: i32,
    recvbuf: Memory,
    recvcount: Count,
    recvtype: Raw<Datatype>,
    source: i32,
    recvtag: i32,
    comm: Comm,
    status: StatusOut,
) -> Result<()> {
    let exchange = SendRecv::new(dest, sendtag, source, recvtag, &comm)?;
    match (sendbuf.span(sendcount, sendtype), recvbuf.span(recvcount, recvtype)) {
        (Some(data), Some(into)) => exchange.run_blocking(data, into, &comm, status),
        _ => out_of_line(move || {
            let data = sendbuf.typed_buffer(sendcount, sendtype)?;
            exchange.run_blocking(&data, &recvbuf.typed_buffer(recvcount, recvtype)?, &comm, status)
        }),
    }
}

#[mpi]
fn isendrecv(
    sendbuf: In,
    sendcount: Count,
    sendtype: Raw<Datatype>,
    dest: i32,
    sendtag: i32,
    recvbuf: Memory,
    recvcount: Count,
    recvtype: Raw<Datatype>,
    source: i32,
    recvtag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let exchange = SendRecv::new(dest, sendtag, source, recvtag, &comm)?;
    let (data, into) =
        (sendbuf.typed_buffer(sendcount, sendtype)?, recvbuf.typed_buffer(recvcount, recvtype)?);
    request.set_active(exchange.start(&data, &into, &comm), &comm)
}

#[mpi]
fn sendrecv_replace(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Comm,
    status: StatusOut,
) -> Result<()> {
    let exchange = SendRecv::new(dest, sendtag, source, recvtag, &comm)?;
    let into = buf.typed_buffer(count, datatype)?;
    exchange.run_blocking(&exchange.copy_if_overwritten(&into)?, &into, &comm, status)
}

#[mpi]
fn isendrecv_replace(
    buf: Memory,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let exchange = SendRecv::new(dest, sendtag, source, recvtag, &comm)?;
    let into = buf.typed_buffer(count, datatype)?;
    request.set_active(exchange.start(&exchange.copy_if_overwritten(&into)?, &into, &comm), &comm)
}
