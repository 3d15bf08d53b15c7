//! Collective operations.
//!
//! | Module | Job |
//! |---|---|
//! | [`algorithms`] | A file for each collective, and an `async fn` for each way to do it |
//! | `parts` | What algorithms are made of: trees, hypercubes, transfers in flight, reductions |
//! | `components` | Which algorithm serves which call |

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

pub mod algorithms;
mod components;
mod parts;

pub use components::{DESCRIPTORS, Network, Settings, components, tuned_algorithms};
