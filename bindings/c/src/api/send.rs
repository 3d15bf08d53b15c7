//! Blocking, nonblocking and persistent sends in the standard, synchronous and ready modes (MPI
//! 5.0, section 3.4). A ready send is carried out as a standard one. Buffered mode is in
//! `buffered.rs`.
//!
//! The pml's `isend` does not use `Err` for a failure. `Ok` means that the send is already
//! complete, and holds the id by which `MPI_Cancel` finds the message. That id is
//! `EagerSendId::NONE` if there is nothing to cancel. `Err` holds the pml's request for a send that
//! is still in progress.

use convoy_core::buffer::{Buffer, Payload};
use convoy_core::pml::{EagerSendId, Mode, RequestId};
use convoy_core::request::ActiveRequest;

use super::prelude::*;
use crate::args::with_payload;

/// The checked destination and tag of a send.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    /// The destination, or `None` for `MPI_PROC_NULL`.
    pub rank: Option<usize>,
    pub tag: i32,
}

impl Destination {
    #[inline(always)]
    pub fn new(dest: i32, tag: i32, comm: &Comm) -> Result<Self> {
        Ok(Self { rank: comm.checked_peer_rank(dest)?, tag: Comm::checked_tag(tag)? })
    }

    /// Starts a send, and returns its id unless it is already complete.
    #[inline(always)]
    pub fn start_send(self, data: impl Payload, comm: &Comm, mode: Mode) -> Option<RequestId> {
        comm.core().send(data, self.rank?, self.tag, mode)
    }

    /// Starts a send, and returns the operation to put in its request.
    pub fn start_for_request(self, data: &Buffer, comm: &Comm, mode: Mode) -> ActiveRequest {
        match (self.rank, mode) {
            (Some(rank), Mode::StandardNonblocking) => comm
                .core()
                .isend(data, rank, self.tag)
                .map_or_else(ActiveRequest::Send, ActiveRequest::Eager),
            _ => ActiveRequest::of_send(self.start_send(data, comm, mode)),
        }
    }

    #[inline(always)]
    fn isend(self, data: impl Payload, comm: &Comm, request: Out<Request>) -> Result<()> {
        let Some(rank) = self.rank else {
            return request.set_completed_send(EagerSendId::NONE, comm);
        };
        match comm.core().isend(data, rank, self.tag) {
            Ok(eager_id) => request.set_completed_send(eager_id, comm),
            // This is not a failure: the send is still in progress.
            Err(id) => request.set_active(ActiveRequest::Send(id), comm),
        }
    }

    #[inline(always)]
    fn send(self, data: impl Payload, comm: &Comm, mode: Mode) -> Result<()> {
        #[inline(never)]
        fn wait(mpi: Mpi, id: RequestId) -> Result<()> {
            mpi.engine().check(&mpi.wait_for_completion(id))
        }
        if self.rank.is_none() {
            return comm.check_revoked_for_null_peer();
        }
        self.start_send(data, comm, mode).map_or(Ok(()), |id| wait(comm.mpi, id))
    }

    /// Stores a persistent request for this send.
    fn init_persistent(
        self,
        data: Buffer,
        comm: &Comm,
        mode: Mode,
        request: Out<Request>,
    ) -> Result<()> {
        let captured_comm = comm.clone();
        request
            .set_persistent(comm, move || Ok(self.start_for_request(&data, &captured_comm, mode)))
    }
}

#[mpi]
#[inline(always)]
fn send(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
) -> Result<()> {
    let to = Destination::new(dest, tag, &comm)?;
    with_payload!(buf, count, datatype, |data| to.send(data, &comm, Mode::Standard))
}

#[mpi]
#[inline(always)]
fn isend(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let to = Destination::new(dest, tag, &comm)?;
    with_payload!(buf, count, datatype, |data| to.isend(data, &comm, request))
}

#[mpi]
fn send_init(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    Destination::new(dest, tag, &comm)?.init_persistent(
        buf.typed_buffer(count, datatype)?,
        &comm,
        Mode::StandardNonblocking,
        request,
    )
}

#[mpi]
fn ssend(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
) -> Result<()> {
    Destination::new(dest, tag, &comm)?.send(
        &buf.typed_buffer(count, datatype)?,
        &comm,
        Mode::Synchronous,
    )
}

#[mpi]
fn issend(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    let to = Destination::new(dest, tag, &comm)?;
    request.set_active(
        to.start_for_request(&buf.typed_buffer(count, datatype)?, &comm, Mode::Synchronous),
        &comm,
    )
}

#[mpi]
fn ssend_init(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    Destination::new(dest, tag, &comm)?.init_persistent(
        buf.typed_buffer(count, datatype)?,
        &comm,
        Mode::Synchronous,
        request,
    )
}

#[mpi]
fn rsend(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
) -> Result<()> {
    send(buf, count, datatype, dest, tag, comm)
}

#[mpi]
fn irsend(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    isend(buf, count, datatype, dest, tag, comm, request)
}

#[mpi]
fn rsend_init(
    buf: In,
    count: Count,
    datatype: Raw<Datatype>,
    dest: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result<()> {
    send_init(buf, count, datatype, dest, tag, comm, request)
}
