//! Error handlers.

use std::ffi::c_int;
use std::rc::Rc;
use std::sync::LazyLock;

use convoy_core::{Result, bail, error};
use convoy_runtime::OnFailure;
use convoy_runtime::lock::{Held, Locked};

use super::table::RefCountedTable;
use super::{Kind, Object};
use crate::abi::{self, Handle};
use crate::args::{IntoC, passed_as_is};
use crate::language::Language;

pub type ErrhandlerFunction = unsafe extern "C-unwind" fn(*mut usize, *mut c_int, ...);

passed_as_is!(Option<ErrhandlerFunction>);

#[derive(Clone)]
pub enum Errhandler {
    Fatal,
    Abort,
    /// Errors are returned. This has the handler's handle, since MPICH has a second one.
    Return(Handle),
    User(Rc<UserHandler>),
}

pub struct UserHandler {
    pub function: ErrhandlerFunction,
    pub language: Language,
    /// The kind of object on which the handler may be set.
    object_kind: Kind,
    handle: Handle,
    held: Held<'static>,
}

impl Drop for UserHandler {
    fn drop(&mut self) {
        TABLE.get(self.held).remove_dropped(self.handle);
    }
}

/// The names by which mpiexec and a spawn choose the initial handler (MPI 5.0, "Error Handling").
const INITIAL_NAMES: [&str; 3] = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];

/// The table is separate from MPI's other state, since a session is given a handler before MPI
/// starts.
static TABLE: Locked<RefCountedTable<UserHandler>> =
    Locked::new(RefCountedTable::new(Kind::Errhandler));

impl Errhandler {
    pub fn create(
        held: Held<'static>,
        function: Option<ErrhandlerFunction>,
        language: Language,
        object_kind: Kind,
    ) -> Result<Handle> {
        let function =
            function.ok_or_else(|| error!(Arg, "the handler's function is a null pointer"))?;
        TABLE.get(held).insert_with(|handle| UserHandler {
            function,
            language,
            object_kind,
            handle,
            held,
        })
    }

    /// Frees a handle. That of a predefined handler may be freed too, since
    /// `MPI_Comm_get_errhandler` returns it (MPI 5.0, "Error Handling").
    pub fn free(held: Held<'static>, handle: Handle) -> Result<()> {
        match Errhandler::resolve(held, handle)? {
            Errhandler::User(_) => TABLE
                .get(held)
                .release(handle)
                .map(drop)
                .ok_or_else(|| Kind::Errhandler.invalid_handle_error(handle)),
            _ => Ok(()),
        }
    }

    /// Returns the name of the initial handler, if the launcher has chosen one.
    pub fn initial_name() -> Option<&'static str> {
        static CHOSEN: LazyLock<Option<&str>> = LazyLock::new(|| {
            let chosen = std::env::var("CONVOY_INITIAL_ERRHANDLER").ok()?;
            INITIAL_NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(&chosen))
        });
        *CHOSEN
    }

    /// Returns the initial handler, which applies to the predefined communicators and to errors
    /// while MPI is not running.
    pub fn initial() -> Self {
        match Self::initial_name() {
            Some(name) if name == INITIAL_NAMES[1] => Self::Abort,
            Some(name) if name == INITIAL_NAMES[2] => Self::Return(abi::ERRORS_RETURN),
            _ => Self::Fatal,
        }
    }

    /// Returns what a failure to start MPI leads to under this handler.
    pub fn on_failure_to_start(&self) -> OnFailure {
        match self {
            Self::Fatal | Self::Abort => OnFailure::EndJob,
            Self::Return(_) | Self::User(_) => OnFailure::Return,
        }
    }

    /// Checks that the handler can be set on an object of this kind.
    pub fn checked_for(self, kind: Kind) -> Result<Self> {
        match &self {
            Self::User(user) if user.object_kind != kind => {
                bail!(
                    Errhandler,
                    "the error handler is for the kind {:?}, and not {kind:?}",
                    user.object_kind
                )
            }
            _ => Ok(self),
        }
    }
}

impl Object for Errhandler {
    const KIND: Kind = Kind::Errhandler;

    fn find(held: Held<'static>, handle: Handle) -> Option<Self> {
        match handle {
            _ if handle == abi::ERRORS_ARE_FATAL => Some(Self::Fatal),
            _ if handle == abi::ERRORS_ABORT => Some(Self::Abort),
            _ if handle == abi::ERRORS_RETURN => Some(Self::Return(handle)),
            #[cfg(abi = "mpich")]
            abi::ERRORS_THROW_EXCEPTIONS => Some(Self::Return(handle)),
            _ => TABLE.get(held).get(handle).map(Self::User),
        }
    }
}

impl IntoC for Errhandler {
    fn into_c(self, held: Held<'static>) -> Result<Handle> {
        Ok(match self {
            Self::Fatal => abi::ERRORS_ARE_FATAL,
            Self::Abort => abi::ERRORS_ABORT,
            Self::Return(handle) => handle,
            Self::User(user) => {
                TABLE.get(held).retain(user.handle);
                user.handle
            }
        })
    }
}
