//! Chooses the object on which an error is raised, and calls its error handler
//! (MPI 5.0, "Error Handling").

use std::cell::Cell;
use std::ffi::c_int;

use convoy_core::Error;

use crate::abi::{self, Handle};
use crate::args::{CType, InOut};
use crate::error_codes::{ERROR_CODES, class_name, error_code};
use crate::objects::{Errhandler, ErrhandlerFunction, Object};
use crate::state::{self, Mpi};

/// The object on which an error is raised, with that object's error handler.
pub struct ErrorTarget {
    pub handle: Handle,
    pub errhandler: Errhandler,
}

thread_local! {
    static ERROR_TARGET: Cell<Option<ErrorTarget>> = const { Cell::new(None) };
}

impl ErrorTarget {
    /// Raises the error that this thread's call is about to return on this object, instead of on
    /// the one among the call's arguments.
    pub fn select_for_current_call(self) {
        ERROR_TARGET.set(Some(self));
    }
}

/// An object that has an error handler.
pub trait HasErrhandler: Object<Raw: Into<Handle>, Access = Mpi> {
    fn error_target(&self) -> ErrorTarget;

    /// Returns the target for an error whose handle is invalid. With `None`, the error is raised on
    /// the default communicator.
    fn fallback(_: Mpi) -> Option<ErrorTarget> {
        None
    }
}

/// A parameter that names the object on which a call's errors are raised.
pub trait ErrhandlerArgument: CType {
    /// # Safety
    /// As for `FromC::from_c`.
    unsafe fn error_target(mpi: Mpi, raw: Self::Raw) -> Option<ErrorTarget>;
}

impl<T: HasErrhandler> ErrhandlerArgument for T {
    unsafe fn error_target(mpi: Mpi, raw: T::Raw) -> Option<ErrorTarget> {
        T::find(mpi, raw.into())
            .as_ref()
            .map(HasErrhandler::error_target)
            .or_else(|| T::fallback(mpi))
    }
}

impl<T: HasErrhandler> ErrhandlerArgument for InOut<T> {
    unsafe fn error_target(mpi: Mpi, raw: *mut T::Raw) -> Option<ErrorTarget> {
        // SAFETY: the program passed null, or a pointer to a handle.
        let named = unsafe { raw.as_ref() }.and_then(|&handle| T::find(mpi, handle.into()));
        named.as_ref().map(HasErrhandler::error_target).or_else(|| T::fallback(mpi))
    }
}

/// The call of a program's error handler, which is prepared under the lock and made without it.
#[derive(Clone, Copy)]
pub struct HandlerCall {
    code: c_int,
    /// This is false in the `MPI_*_call_errhandler` functions, which return `MPI_SUCCESS`.
    is_failure: bool,
    /// The program's function and the handle to pass to it, or `None` for `MPI_ERRORS_RETURN`.
    handler: Option<(ErrhandlerFunction, usize)>,
}

impl HandlerCall {
    /// Chooses the error's handler. If that is `MPI_ERRORS_ARE_FATAL` or `MPI_ERRORS_ABORT`, this
    /// ends the job.
    pub fn prepare(
        mpi: Option<Mpi>,
        function: &str,
        error: Error,
        argument: Option<ErrorTarget>,
    ) -> Self {
        let code = error_code(&error);
        let default = || match mpi {
            Some(mpi) => HasErrhandler::error_target(&mpi.comms.default_for_errors()),
            None => ErrorTarget { handle: abi::COMM_SELF, errhandler: Errhandler::initial() },
        };
        let target = ERROR_TARGET.take().or(argument).unwrap_or_else(default);
        ERROR_CODES.lock().set_latest_cause(code, format!("{function}: {error}"));
        let handler = match target.errhandler {
            Errhandler::Return(_) => None,
            Errhandler::User(handler) => {
                Some((handler.function, handler.language.callback_handle(target.handle)))
            }
            _ if mpi.is_none() => state::abort(code, format!("{function}: {error}")),
            Errhandler::Fatal | Errhandler::Abort => {
                state::abort(code, format!("{function} failed with {}: {error}", class_name(code)))
            }
        };
        let is_call_errhandler =
            function.ends_with("_call_errhandler") && error.user_code().is_some();
        Self { code, is_failure: !is_call_errhandler, handler }
    }

    /// Calls the handler and returns the error code, which the handler may have changed. MPICH and
    /// Open MPI do the same.
    pub fn run(mut self) -> c_int {
        if let Some((function, mut handle)) = self.handler {
            // SAFETY: the program gave this function as an error handler.
            unsafe { function(&raw mut handle, &raw mut self.code) };
        }
        if self.is_failure { self.code } else { abi::SUCCESS }
    }
}
