//! One-sided communication: the base of the `osc` framework, and its components.
//!
//! A [`Window`] keeps MPI's rules on epochs, and hands the accesses and locks to the
//! [module](convoy_core::osc::Module) of the component that was selected for it. `sm` serves
//! windows whose memory every rank can map, and `pt2pt` serves the others. To add a component,
//! implement the traits of [`convoy_core::osc`] and list it in `components.rs`.
//!
//! This crate is internal: its API may change in any release.

// A program may trap on any floating-point exception.
#![deny(clippy::float_arithmetic)]

mod base;
mod components;
mod messages;
mod pt2pt;
mod sm;

pub use base::{Conflicts, NextEpoch, PostOrder, Window};
pub use components::{Components, DESCRIPTORS};
