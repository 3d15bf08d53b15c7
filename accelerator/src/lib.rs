//! The accelerator framework's components, `cuda` and `rocm`.
//!
//! They link no vendor's library. A component starts when the program has loaded its driver, and
//! until then a call pays only for reading the [watched word](watched_word). This crate is internal:
//! its API may change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod context;
mod cuda;
mod driver;
mod framework;
mod ipc;
mod pools;
pub mod ptx;
mod rocm;
mod settings;
mod vendor;
mod watch;

pub use driver::Gpu;
pub use framework::open;
pub use settings::{DESCRIPTORS, Settings};
pub use vendor::Vendor;
pub use watch::{may_be_loaded, watched_word};
