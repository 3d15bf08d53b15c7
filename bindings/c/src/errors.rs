//! Error codes and classes, and the invocation of error handlers (MPI 5.0, "Error Handling").

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use convoy_core::{Class, Error, Result, ensure, error};
use parking_lot::Mutex;

use crate::abi::{self, Handle};
use crate::args::{CType, InOut};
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
        let recorded = mpi.and_then(|mpi| mpi.error_target.take());
        let target = ERROR_TARGET.take().or(recorded).or(argument).unwrap_or_else(default);
        ERROR_CODES.lock().latest_cause.insert(code, format!("{function}: {error}"));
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

/// Returns the code that the program sees: the error's class, or the value that one of the
/// program's callbacks returned.
pub fn error_code(error: &Error) -> c_int {
    error.user_code().unwrap_or(abi::ERROR_CLASSES[error.class() as usize])
}

fn predefined_class(code: c_int) -> Option<Class> {
    abi::ERROR_CLASSES.iter().position(|&class| class == code).map(|index| Class::ALL[index])
}

fn class_name(code: c_int) -> String {
    predefined_class(code).map_or_else(|| format!("error {code}"), |class| class.name().to_owned())
}

/// Returns the string of an error class that only MPICH's or Open MPI's extensions have.
fn describe_extension_class(code: c_int) -> Option<String> {
    let (_, name) = abi::EXTRA_ERROR_CLASSES.iter().find(|(class, _)| *class == code)?;
    Some(format!("{name}: an error of an extension that Convoy does not have"))
}

/// The error classes and codes that the program has added (MPI 5.0, "Error Classes, Error Codes,
/// and Error Handlers").
pub struct ErrorCodes {
    added: BTreeMap<c_int, AddedCode>,
    /// The cause of each code's latest error, for `MPI_Error_string`.
    latest_cause: BTreeMap<c_int, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeKind {
    Class,
    Code,
}

struct AddedCode {
    class: c_int,
    text: Option<String>,
}

pub static ERROR_CODES: Mutex<ErrorCodes> =
    Mutex::new(ErrorCodes { added: BTreeMap::new(), latest_cause: BTreeMap::new() });

impl ErrorCodes {
    /// Returns the greatest error class, which is the value of `MPI_LASTUSEDCODE`.
    pub fn last_class(&self) -> c_int {
        self.added.values().map(|added| added.class).fold(abi::ERR_LASTCODE, c_int::max)
    }

    /// Adds a code to `class`, or adds a new class if none is given.
    pub fn add(&mut self, class: Option<c_int>) -> Result<c_int> {
        if let Some(class) = class {
            ensure!(
                self.class_of(class)? == class,
                Arg,
                "{class} is an error code, and not an error class"
            );
        }
        let last = self.added.keys().next_back().map_or(abi::ERR_LASTCODE, |&last| last);
        let code =
            last.checked_add(1).ok_or_else(|| error!(Other, "every error code is in use"))?;
        self.added.insert(code, AddedCode { class: class.unwrap_or(code), text: None });
        Ok(code)
    }

    pub fn remove(&mut self, code: c_int, kind: CodeKind) -> Result<()> {
        let AddedCode { class, text } = self.added(code)?;
        let is_class = kind == CodeKind::Class;
        let kind = if is_class { "class" } else { "code" };
        ensure!((*class == code) == is_class, Arg, "{code} is not an error {kind}");
        ensure!(text.is_none(), Arg, "error {kind} {code} still has a string; remove that first");
        let members = self.added.values().filter(|added| added.class == code).count();
        ensure!(members <= 1, Arg, "error class {code} still has codes; remove those first");
        self.added.remove(&code);
        Ok(())
    }

    /// Sets or removes a code's string, and returns the previous one.
    pub fn replace_text(&mut self, code: c_int, text: Option<String>) -> Result<Option<String>> {
        Ok(std::mem::replace(&mut self.added(code)?.text, text))
    }

    pub fn class_of(&self, code: c_int) -> Result<c_int> {
        match self.added.get(&code) {
            Some(added) => Ok(added.class),
            None => self.text_of(code).map(|_| code),
        }
    }

    pub fn text_of(&self, code: c_int) -> Result<String> {
        if let Some(added) = self.added.get(&code) {
            return Ok(added.text.clone().unwrap_or_default());
        }
        match (predefined_class(code), self.latest_cause.get(&code)) {
            (Some(class), Some(cause)) => Ok(format!("{}: {cause}", class.name())),
            (Some(class), None) => Ok(format!("{}: {}", class.name(), class.meaning())),
            _ if code == abi::SUCCESS => Ok("MPI_SUCCESS: no error".into()),
            _ if code == abi::ERR_LASTCODE => {
                Ok("MPI_ERR_LASTCODE: the last predefined code".into())
            }
            _ => crate::api::tool::error_string(code)
                .or_else(|| describe_extension_class(code))
                .ok_or_else(|| error!(Arg, "{code} is not an error code")),
        }
    }

    fn added(&mut self, code: c_int) -> Result<&mut AddedCode> {
        let added = self.added.get_mut(&code);
        added.ok_or_else(|| {
            error!(Arg, "{code} is not an error code or class that the program has added")
        })
    }
}
