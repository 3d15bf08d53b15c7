//! Error handlers.

use std::ffi::c_int;
use std::rc::Rc;

use convoy_core::Result;

use super::table::Counted;
use super::{Kind, Object};
use crate::abi::{self, Handle};
use crate::args::{IntoC, passed_as_is};
use crate::state::{self, mpi};

pub type ErrhandlerFunction = unsafe extern "C-unwind" fn(*mut Handle, *mut c_int, ...);

passed_as_is!(Option<ErrhandlerFunction>);

#[derive(Clone)]
pub enum Errhandler {
    Fatal,
    Abort,
    Return,
    User(Rc<UserHandler>),
}

pub struct UserHandler {
    pub function: ErrhandlerFunction,
    handle: Handle,
}

impl Drop for UserHandler {
    fn drop(&mut self) {
        state::running().inspect(|mpi| mpi.errhandlers.0.dropped(self.handle));
    }
}

pub struct Errhandlers(Counted<UserHandler>);

impl Errhandlers {
    pub fn new() -> Self {
        Self(Counted::new(Kind::Errhandler))
    }

    pub fn create(&self, function: ErrhandlerFunction) -> Result<Handle> {
        self.0.insert_with(|handle| UserHandler { function, handle })
    }

    /// A predefined handler may be freed, since `MPI_Comm_get_errhandler` returns it.
    pub fn free(&self, handle: Handle) -> Result<()> {
        match Errhandler::resolve(handle)? {
            Errhandler::User(_) => {
                self.0.release(handle).map(drop).ok_or_else(|| Kind::Errhandler.invalid(handle))
            }
            _ => Ok(()),
        }
    }
}

impl Object for Errhandler {
    const KIND: Kind = Kind::Errhandler;

    fn find(handle: Handle) -> Option<Self> {
        match handle {
            abi::ERRORS_ARE_FATAL => Some(Self::Fatal),
            abi::ERRORS_ABORT => Some(Self::Abort),
            abi::ERRORS_RETURN => Some(Self::Return),
            _ => mpi().errhandlers.0.get(handle).map(Self::User),
        }
    }
}

impl IntoC for Errhandler {
    fn into_c(self) -> Result<Handle> {
        Ok(match self {
            Self::Fatal => abi::ERRORS_ARE_FATAL,
            Self::Abort => abi::ERRORS_ABORT,
            Self::Return => abi::ERRORS_RETURN,
            Self::User(user) => {
                mpi().errhandlers.0.hold(user.handle);
                user.handle
            }
        })
    }
}
