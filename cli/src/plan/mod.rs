//! Decides where each rank runs. Nothing here starts a process.

pub mod batch;
pub mod binding;
pub mod hostfile;
pub mod hosts;
pub mod mapping;
pub mod policy;
pub mod soft;

/// The most ranks in a job.
pub const MAX_RANKS: u32 = 1 << 20;
