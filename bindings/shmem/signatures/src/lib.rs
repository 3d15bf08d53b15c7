//! What `#[shmem]` says of a routine, for the macro itself and for the generator of the headers.
//!
//! This crate is internal: its API may change in any release.

mod attribute;
mod types;

pub use attribute::{Attribute, Symbol, parameters};
pub use types::Type;
