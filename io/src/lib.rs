//! MPI-IO, over any file system that gives POSIX's guarantees to all the ranks.
//!
//! A file holds the program's bytes and nothing else. This crate is internal: its API may change in
//! any release.

mod access;
mod file;
mod pointer;
mod position;
mod representation;
mod storage;
mod two_phase;
mod view;

pub use access::{Access, Data, Direction};
pub use file::{File, Mode};
pub use position::{Position, Whence};
pub use representation::{Representation, builtin as builtin_representation};
pub use storage::delete;
pub use view::View;
