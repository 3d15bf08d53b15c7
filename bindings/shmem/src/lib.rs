//! OpenSHMEM 1.5, as `libconvoy_shmem.so.1`.
//!
//! Each routine is written once for all its types, in [`api`]. One that reaches a PE on this host
//! loads and stores that PE's memory, and takes no lock. All else goes through a table to the engine
//! of the process's MPI library, the *host*.

// A program may trap on any floating-point exception.
#![deny(clippy::float_arithmetic)]
// The standard fixes the routines' parameters.
#![allow(clippy::too_many_arguments)]

mod active_set;
mod api;
mod args;
mod atomic;
mod call;
mod collective;
mod context;
mod environment;
mod handles;
mod heap;
mod host;
mod lock;
mod memory;
mod number;
mod state;
mod static_data;
mod team;
mod transfer;
