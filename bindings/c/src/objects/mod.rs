//! The objects behind handles. Most wrap an object of `convoy_core` or `convoy_runtime`, in a field
//! named `core`, and add what only the bindings need, such as a name, attributes and an error
//! handler.

mod attributes;
mod bound_markers;
mod comm;
mod comm_ranks;
mod datatype;
mod errhandler;
mod file;
mod group;
mod info;
pub mod memory_kinds;
mod message;
mod op;
mod request;
mod session;
pub mod staged;
mod table;

mod window;

pub use attributes::{AttributeValue, Attributes, CopyFunction, DeleteFunction, Keyvals};
pub use bound_markers::struct_with_bound_markers;
pub use comm::{AttachedBuffer, Comm, Comms};
pub use comm_ranks::RankAndSize;
use convoy_core::{Class, Error, Result};
use convoy_runtime::lock::Held;
pub use datatype::{Datatype, Datatypes};
pub use errhandler::{Errhandler, ErrhandlerFunction};
pub use file::{File, FileHandle, Files};
pub use group::{Group, Groups};
pub use info::{Hints, Info};
pub use memory_kinds::MemoryKinds;
pub use message::{Message, Messages};
#[cfg(abi = "mpich")]
pub use op::Operands;
pub use op::{Op, Ops, UserFunction};
pub use request::{Generalized, Partitions, Request, RequestTable, Search};
pub use session::{Session, Sessions};
pub use table::Kind;

pub use window::{Win, Windows};

use crate::abi::{self, Handle};
use crate::args::{CType, Out, Raw, StrOut};
use crate::state::Mpi;

/// An object that the program refers to by a handle.
pub trait Object: CType + Sized {
    const KIND: Kind;

    fn find(access: Self::Access, handle: Handle) -> Option<Self>;

    #[inline(always)]
    fn resolve(access: Self::Access, handle: Handle) -> Result<Self> {
        Self::find(access, handle).ok_or_else(|| Self::KIND.invalid_handle_error(handle))
    }
}

/// Makes object types usable as parameters of `#[mpi]` functions, whose handles are checked on
/// entry. `$access` is the [`Access`](crate::args::Access) token that is needed to look a handle
/// up.
macro_rules! parameters {
    ($access:ty: $($object:ty),+) => {$(
        impl crate::args::CType for $object {
            type Raw = Handle;
            type Access = $access;
        }

        impl crate::args::FromC for $object {
            #[inline(always)]
            unsafe fn from_c(access: $access, raw: Handle, _: crate::args::Name) -> Result<Self> {
                Self::resolve(access, raw)
            }
        }
    )+};
}
parameters!(Mpi: Comm, Datatype, Group, Op, Session, Win);
parameters!(Held<'static>: Errhandler);
parameters!((): Hints, Info);

impl<T: Object> Raw<T> {
    /// Stores an object's name. Since MPI 4.1 a null handle has a name too (MPI 5.0, "Naming
    /// Objects").
    pub fn store_name(
        self,
        name_of: fn(&T) -> String,
        into: StrOut,
        length: Out<usize>,
    ) -> Result<()> {
        let KindInfo { null, null_name, .. } = T::KIND.info();
        let name = if self.0 == null { null_name.into() } else { name_of(&self.get()?) };
        length.set(into.set(&name, crate::abi::MAX_OBJECT_NAME as usize)?)
    }
}

/// What error messages and conversions need to know of a kind of handle.
struct KindInfo {
    class: Class,
    noun: &'static str,
    null: Handle,
    null_name: &'static str,
}

impl Kind {
    #[inline(always)]
    fn info(self) -> KindInfo {
        use crate::abi::*;
        let (class, noun, null, null_name) = match self {
            Self::Comm => (Class::Comm, "communicator", COMM_NULL, "MPI_COMM_NULL"),
            Self::Group => (Class::Group, "group", GROUP_NULL, "MPI_GROUP_NULL"),
            Self::Datatype => (Class::Type, "datatype", DATATYPE_NULL, "MPI_DATATYPE_NULL"),
            Self::Op => (Class::Op, "operation", OP_NULL, "MPI_OP_NULL"),
            Self::Request => (Class::Request, "request", REQUEST_NULL, "MPI_REQUEST_NULL"),
            Self::Keyval => {
                let invalid = attributes::keyval_handle(KEYVAL_INVALID);
                (Class::Keyval, "attribute key", invalid, "MPI_KEYVAL_INVALID")
            }
            Self::Info => (Class::Info, "info object", INFO_NULL, "MPI_INFO_NULL"),
            Self::Errhandler => {
                (Class::Errhandler, "error handler", ERRHANDLER_NULL, "MPI_ERRHANDLER_NULL")
            }
            Self::File => (Class::File, "file", FILE_NULL, "MPI_FILE_NULL"),
            Self::Session => (Class::Session, "session", SESSION_NULL, "MPI_SESSION_NULL"),
            Self::Win => (Class::Win, "window", WIN_NULL, "MPI_WIN_NULL"),
            Self::Message => (Class::Request, "message", MESSAGE_NULL, "MPI_MESSAGE_NULL"),
        };
        KindInfo { class, noun, null, null_name }
    }

    #[inline(always)]
    pub fn null(self) -> Handle {
        self.info().null
    }

    /// Converts the integer form of a handle of this kind back to the handle.
    #[inline(always)]
    pub fn handle_from_int(self, int: i32) -> Handle {
        abi::handle_from_int(int, self.null())
    }

    /// Returns the error for a handle that refers to no object of this kind.
    #[cold]
    pub fn invalid_handle_error(self, handle: Handle) -> Error {
        let KindInfo { class, noun, null, null_name } = self.info();
        let word = abi::handle_to_word(handle);
        if handle == null {
            Error::new(class, format_args!("the {noun} is {null_name}"))
        } else if self.is_table_handle(handle) {
            Error::new(class, format_args!("the {noun} ({word:#x}) has been freed"))
        } else {
            crate::other_mpi::warn_if_loaded();
            Error::new(
                class,
                format_args!(
                    "{word:#x} is no {noun}; check that the variable was set, and that the same \
                     mpicc compiled every file"
                ),
            )
        }
    }
}
