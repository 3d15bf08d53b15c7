//! Memory that the ranks of a window share.

use std::io;
use std::rc::Rc;

use convoy_core::coll::Form;
use convoy_core::comm::Comm;
use convoy_core::memory::Limit;
use convoy_core::shm::{Mapping, SharedMemory, Socket};
use convoy_core::{Error, Result, error};
use rustix::io::Errno;

/// Maps the same `len` zeros in every rank of `comm`, which are on one host, or fails in all.
pub async fn map_together(comm: &Rc<Comm>, len: usize) -> Result<Mapping> {
    let team = || comm.next_team(Form::Blocking);
    let socket = Socket::open();
    let own = socket.as_ref().map(Socket::address).unwrap_or_default();
    let addresses = team().gather_all(own).await?;
    let offer = socket.and_then(|socket| {
        if comm.rank() > 0 {
            return Ok((socket, None));
        }
        let memory = SharedMemory::create("convoy-window", len)?;
        addresses[1..].iter().try_for_each(|to| socket.send_memory(to, &memory))?;
        Ok((socket, Some(memory)))
    });
    // After this each rank's message is in its socket, so no rank blocks outside MPI.
    let (socket, made) = team().agree(offer.map_err(|cause| explain(&cause, len))).await?;
    let mapping = made.map_or_else(|| socket.receive_memory(), Ok).and_then(|it| it.map(0..len));
    team().agree(mapping.map_err(|cause| explain(&cause, len))).await
}

fn explain(cause: &io::Error, len: usize) -> Error {
    let remedy = match Errno::from_io_error(cause) {
        Some(Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS) => "; raise `ulimit -n`".into(),
        Some(Errno::CONNREFUSED) => "; the ranks must share a network namespace".into(),
        Some(Errno::NOMEM) => format!("; {Limit}"),
        _ => String::new(),
    };
    error!(RmaShared, "cannot share {len} bytes: {cause}{remedy}")
}
