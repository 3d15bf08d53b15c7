//! The one description of a host: its packages, NUMA nodes, caches, cores and hardware threads.
//!
//! The launcher places ranks on a [`Topology`], and a rank asks its [`Binding`] which objects it
//! lies within. Both come from sysfs. This crate is internal: its API may change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod binding;
pub mod cpus;
mod host;
mod level;
mod memory;
mod sysfs;

pub use binding::{Binding, Confinement};
pub use host::{Cpu, Topology, group};
pub use level::Level;
pub use memory::MemoryPolicy;
pub use sysfs::Sysfs;
