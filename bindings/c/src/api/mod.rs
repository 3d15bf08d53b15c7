//! The MPI functions, a file for each part of the standard.
//!
//! `#[mpi]` makes the C entry points, and `mpi.h` is made from the same signatures. Parameters
//! have the standard's names.
//!
//! The types of the parameters are in `args` and `objects`, and they check the arguments before the
//! body runs. The parameters `mpi`, `language` and `form` are supplied by `#[mpi]`, and are not in
//! the C signature. `#[mpi(anytime)]` marks a function that may be called while MPI is not running,
//! and that does not take the global lock on entry. `#[mpi(extension)]` marks an `MPIX_` function.
//!
//! A `Raw<T>` parameter is a handle that is looked up only when the body needs the object. An
//! `Opaque<T>` is a handle in a function that does not hold the lock. `Memory` is a `void *`, and
//! `In` is a `const void *`.

mod abi_queries;
mod attribute;
mod buffered;
pub mod collective;
mod comm;
mod completion;
pub mod conversion;
pub mod datatype;
mod decoding;
mod dynamic;
mod environment;
pub mod error;
mod exchange;
mod file;
mod group;
mod hardware;
mod info;
mod init;
mod op;
mod pack;
mod partitioned;
mod receive;
mod request_set;
mod send;
mod session;
mod status;
pub mod tool;
mod topology;
mod ulfm;
mod window;

/// The imports that nearly every file of functions needs.
pub mod prelude {
    pub use convoy_core::{Result, bail, ensure, error};
    pub use convoy_macros::mpi;

    pub(crate) use crate::abi;
    pub use crate::args::*;
    pub use crate::errors::HasErrhandler;
    pub use crate::language::Language;
    pub use crate::objects::*;
    pub use crate::state::Mpi;
}
