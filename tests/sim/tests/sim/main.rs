//! The pml and the collectives, against naive models.

mod collectives;
mod components;
mod creation;
mod failover;
mod failures;
mod faults;
mod files;
mod matching;
mod memory;
mod model;
mod protocols;
mod remote;
mod rounds;
mod selection;
mod shared;
mod tolerance;
mod windows;
