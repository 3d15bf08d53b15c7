//! Convoy's engine, and the traits that its components implement.
//!
//! The engine owns no socket and no global, so a test can run thousands of engines in one
//! thread. This crate is internal: its API may change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

pub mod accelerator;
pub mod bootstrap;
pub mod btl;
pub mod buffer;
pub mod coll;
pub mod comm;
mod copy;
pub mod datatype;
pub mod descriptor;
pub mod encryption;
pub mod engine;
pub mod error;
pub mod fairness;
pub mod float;
pub mod ft;
pub mod group;
pub mod info;
pub mod loader;
pub mod locality;
pub mod mca;
pub mod memory;
pub mod op;
pub mod osc;
pub mod partitioned;
pub mod peer;
pub mod pml;
pub mod prefetch;
pub mod request;
pub mod shared;
pub mod shm;
pub mod stall;
pub mod task;
pub mod thread;
pub mod topology;

pub use error::{Class, Error, Result};
