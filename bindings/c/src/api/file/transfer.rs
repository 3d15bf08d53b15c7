//! What the calls that read and write files have in common.
//!
//! The begin call of a split collective does the whole transfer, as the standard allows (MPI 5.0,
//! "Split Collective Data Access Routines"). The end call only reports the result.

use convoy_core::request::Status;
use convoy_runtime::io::{Access, Data, Direction, Position};

use super::progress_for_pollers;
use crate::api::prelude::*;

/// An access that has been checked, with the file that its errors are raised on.
pub struct Transfer {
    file: File,
    access: Access,
}

impl Transfer {
    pub fn independent(
        file: File,
        direction: Direction,
        position: Position,
        buf: Memory,
        count: Count,
        datatype: Datatype,
    ) -> Result<Self> {
        progress_for_pollers(file.mpi);
        let data = checked_data(buf, count, &datatype)?;
        let access =
            file.mpi.block_on(file.core.check_independent_access(direction, position, data))?;
        Ok(Self { file, access })
    }

    /// Makes a collective transfer. An invalid argument is not reported here, but on every rank
    /// when the transfer ends.
    pub fn collective(
        file: File,
        direction: Direction,
        position: Position,
        buf: Memory,
        count: Count,
        datatype: Datatype,
    ) -> Self {
        progress_for_pollers(file.mpi);
        let data = checked_data(buf, count, &datatype);
        let access =
            file.mpi.block_on(file.core.check_collective_access(direction, position, data));
        Self { file, access }
    }

    pub fn run_blocking(self, status: StatusOut) -> Result<()> {
        status.set(&Status::FileAccess(0));
        status.set(&Status::FileAccess(self.file.mpi.block_on(self.access.run())?));
        Ok(())
    }

    pub fn start_nonblocking(self, request: Out<Request>) -> Result<()> {
        request.set(Request::on_file(self.access.start(), self.file))
    }
}

fn checked_data(buf: Memory, count: Count, datatype: &Datatype) -> Result<Data> {
    let buffer = buf.elements(count.get()?, datatype)?;
    // SAFETY: the buffer is that of these elements.
    Ok(unsafe { Data::new(buf.0, count.get()?, datatype.get().clone(), buffer) })
}

pub fn begin_split_collective(file: &File, transfer: impl FnOnce(File) -> Transfer) -> Result<()> {
    ensure!(
        file.split_collective.get().is_none(),
        Io,
        "a split collective is open on the file; end it first"
    );
    file.split_collective.set(Some(file.mpi.block_on(transfer(file.clone()).access.run())?));
    Ok(())
}

pub fn end_split_collective(file: &File, status: StatusOut) -> Result<()> {
    let bytes = file
        .split_collective
        .take()
        .ok_or_else(|| error!(Io, "no split collective was begun on the file"))?;
    status.set(&Status::FileAccess(bytes));
    Ok(())
}
