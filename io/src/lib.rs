//! MPI-IO, with a driver for each kind of file system.
//!
//! A file holds the program's bytes and nothing else. This crate is internal: its API may change in
//! any release.

// A program may trap on any floating-point exception.
#![deny(clippy::float_arithmetic)]

mod access;
mod agreement;
mod atomic;
mod batch;
mod driver;
mod executor;
mod file;
mod hints;
mod independent;
mod locks;
mod open;
mod pieces;
mod plan;
mod pointer;
mod position;
mod raw_bytes;
mod representation;
mod rounds;
mod storage;
mod two_phase;
mod view;

pub use access::Access;
pub use batch::Direction;
use convoy_core::mca::Component;
pub use executor::{Executor, Job};
pub use file::{File, delete};
pub use open::Mode;
pub use position::{Position, Whence};
pub use representation::{Data, Encoding, Representation, builtin as builtin_representation};
pub use view::View;

use crate::driver::Driver;

convoy_core::parameters! {
    pub(crate) struct Settings: "io" {
        /// How to keep the hosts' views of a file consistent. `auto` chooses by the kind of file
        /// system. Any driver but `direct` loses data on NFS.
        driver: Driver = Driver::Auto, level 4;
    }
}

pub const DESCRIPTORS: &[Component] =
    &[Component::framework("io", "MPI-IO.").parameters(Settings::DECLARED)];
