//! Error handlers, classes and codes (MPI 5.0, "Error Handling" and "Error Codes and Classes").

use convoy_core::Error;

use super::prelude::*;
use crate::error_codes::{CodeKind, ERROR_CODES};

type CommErrhandlerFunction = Option<ErrhandlerFunction>;

#[mpi]
pub(crate) fn comm_create_errhandler(
    mpi: Mpi,
    language: Language,
    comm_errhandler_fn: CommErrhandlerFunction,
    errhandler: Out<Errhandler>,
) -> Result<()> {
    Errhandler::create(mpi.held(), comm_errhandler_fn, language, Kind::Comm)
        .map(|handle| errhandler.set_raw(handle))
}

#[mpi]
pub(crate) fn comm_set_errhandler(comm: Comm, errhandler: Errhandler) -> Result<()> {
    comm.set_errhandler(errhandler.checked_for(Kind::Comm)?);
    Ok(())
}

#[mpi]
pub(crate) fn comm_get_errhandler(comm: Comm, errhandler: Out<Errhandler>) -> Result<()> {
    errhandler.set(comm.errhandler())
}

#[mpi]
fn comm_call_errhandler(_comm: Comm, errorcode: i32) -> Result<()> {
    raise(errorcode)
}

/// Returns the error that makes the entry point call the object's handler with `code`.
pub(super) fn raise(code: i32) -> Result<()> {
    Err(Error::with_code(code, ERROR_CODES.lock().text_of(code).unwrap_or_default()))
}

#[mpi(anytime)]
fn errhandler_free(errhandler: InOut<Opaque<Errhandler>>) -> Result<()> {
    let handle = errhandler.raw();
    crate::state::with_lock_from_any_thread(|held| Errhandler::free(held, handle))?;
    errhandler.set_raw(abi::ERRHANDLER_NULL);
    Ok(())
}

#[mpi(anytime)]
fn error_class(errorcode: i32, errorclass: Out<i32>) -> Result<()> {
    errorclass.set(ERROR_CODES.lock().class_of(errorcode)?)
}

#[mpi(anytime)]
fn error_string(errorcode: i32, string: StrOut, resultlen: Out<usize>) -> Result<()> {
    resultlen
        .set(string.set(&ERROR_CODES.lock().text_of(errorcode)?, abi::MAX_ERROR_STRING as usize)?)
}

#[mpi(anytime)]
fn add_error_class(errorclass: Out<i32>) -> Result<()> {
    errorclass.set(ERROR_CODES.lock().add(None)?)
}

#[mpi(anytime)]
fn add_error_code(errorclass: i32, errorcode: Out<i32>) -> Result<()> {
    errorcode.set(ERROR_CODES.lock().add(Some(errorclass))?)
}

#[mpi(anytime)]
fn add_error_string(errorcode: i32, string: Str) -> Result<()> {
    let (text, max_len) = (string.get(), abi::MAX_ERROR_STRING as usize);
    ensure!(
        text.len() <= max_len,
        Arg,
        "an error string has at most {max_len} bytes, and this has {}",
        text.len()
    );
    ERROR_CODES.lock().replace_text(errorcode, Some(text.into_owned())).map(drop)
}

#[mpi(anytime)]
fn remove_error_class(errorclass: i32) -> Result<()> {
    ERROR_CODES.lock().remove(errorclass, CodeKind::Class)
}

#[mpi(anytime)]
fn remove_error_code(errorcode: i32) -> Result<()> {
    ERROR_CODES.lock().remove(errorcode, CodeKind::Code)
}

#[mpi(anytime)]
fn remove_error_string(errorcode: i32) -> Result<()> {
    let removed = ERROR_CODES.lock().replace_text(errorcode, None)?;
    removed.map(drop).ok_or_else(|| error!(Arg, "error code {errorcode} has no string"))
}
