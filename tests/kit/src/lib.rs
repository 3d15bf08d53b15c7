//! What the tests of Convoy's components share.

pub mod allocation;
pub mod contract;
pub mod plugin;
