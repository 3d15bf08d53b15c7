//! Starts and ends a process's MPI, waits on its behalf, and builds communicators.
//!
//! This is the only crate that depends on all the MCA components. It is internal: its API may
//! change in any release.

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod bsend;
mod checkpoint;
mod components;
pub mod create;
mod dynamic;
pub mod ft;
mod idling;
pub mod instrument;
mod internal_coll;
mod io_thread;
mod lifecycle;
pub mod lock;
mod modex;
mod network;
mod plugins;
mod process;
mod progress_thread;
mod settings;
mod settings_check;
mod sleepers;
mod stall;
mod threads;
mod transport_report;
mod transports;
mod wait;
mod window_thread;

pub use bsend::BsendBuffer;
pub use components::{descriptors, registry};
pub use convoy_bootstrap::system::host_name;
pub use convoy_bootstrap::{job_size_from_environment, say};
pub use create::{Edge, GroupWithLeader, Leaders, SplitType};
pub use dynamic::{SpawnCommand, Spawned};
pub use io_thread::IoThread;
pub use lifecycle::{OnFailure, ProcessHandle, abort_outside_job};

pub use plugins::{declare_plugins, try_plugin};
pub use process::{Process, ThreadLevel, is_param_check_enabled};
pub use settings::{ShareStaticData, ShmemSettings};
pub use stall::{DeadlockInhibitor, Owner};
pub use threads::program_threads;
pub use {
    convoy_accelerator as accelerator, convoy_io as io, convoy_osc as osc, convoy_tool as tool,
    convoy_topology as topology,
};
