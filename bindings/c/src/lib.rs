//! The C and Fortran bindings. Three crates (`convoy-c-standard` and those for the ABIs of MPICH
//! and Open MPI) compile this same source. The build script sets `cfg(abi)` for each.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]
// Some items serve only the Fortran entry points.
#![cfg_attr(not(feature = "fortran"), allow(dead_code))]

#[cfg_attr(abi = "standard", path = "../../abi/src/linked/standard.rs")]
#[cfg_attr(abi = "mpich", path = "../../abi/src/linked/mpich.rs")]
#[cfg_attr(abi = "openmpi", path = "../../abi/src/linked/openmpi.rs")]
mod abi;
mod api;
mod args;
mod compat;
mod entry;
mod error_codes;
mod errors;
#[cfg(feature = "fortran")]
mod fortran;
mod instrumented_call;
mod language;
mod loader;
mod objects;
mod other_mpi;
mod shmem;
mod state;
