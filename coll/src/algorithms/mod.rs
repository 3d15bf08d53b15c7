//! The algorithms. Each serves the blocking, nonblocking and persistent forms of its collective.
//!
//! Unless it says otherwise, each is right at any number of ranks, in place, with buffers that are
//! not contiguous, and with operations that do not commute. In the costs, p is the number of ranks
//! and n the bytes in the whole vector.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod barrier;
pub mod bcast;
pub mod gather;
pub mod inter;
pub mod neighbor;
pub mod reduce;
pub mod reduce_scatter;
pub mod scan;
pub mod scatter;

pub use crate::parts::Branching;
