//! The routines, with a module for each chapter of the standard. `shmem.h` is made from these files.

mod atomics;
mod collectives;
mod contexts;
mod heap;
mod locks;
mod ordering;
mod reductions;
mod rma;
mod setup;
mod signals;
mod teams;
mod waits;

mod prelude {
    pub use std::ffi::{c_int, c_long, c_void};

    pub use convoy_shmem_macros::shmem;

    pub use crate::args::{ConstSymmetric, In, Out, Symmetric};
    pub use crate::call::Call;
    pub(crate) use crate::call::require;
    pub use crate::context::Ctx;
    pub use crate::team::Team;

    /// What a routine that can fail returns.
    pub fn status(outcome: Option<()>) -> c_int {
        outcome.map_or(1, |()| 0)
    }
}
