//! The algorithms. Each serves the blocking, nonblocking and persistent forms of its collective.
//!
//! An algorithm runs on a [`Team`](convoy_core::coll::Team), which holds the ranks and the tag of
//! one call. Unless its comment says otherwise, an algorithm is correct at any number of ranks, in
//! place, with buffers that are not contiguous, and with operations that do not commute. In the
//! costs, p is the number of ranks and n the bytes in the whole vector. The papers cited are these:
//!
//! - Barnett and others, "Interprocessor Collective Communication Library (InterCom)", 1994
//! - Bruck and others, "Efficient Algorithms for All-to-All Communications in Multiport
//!   Message-Passing Systems", 1997
//! - Hensgen, Finkel and Manber, "Two Algorithms for Barrier Synchronization", 1988
//! - Hillis and Steele, "Data Parallel Algorithms", 1986
//! - Patarasuk and Yuan, "Bandwidth Optimal All-reduce Algorithms for Clusters of
//!   Workstations", 2009
//! - Rabenseifner, "Optimization of Collective Reduction Operations", 2004
//! - Thakur, Rabenseifner and Gropp, "Optimization of Collective Communication Operations in
//!   MPICH", 2005

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod barrier;
pub mod bcast;
pub mod gather;
pub mod inter;
pub mod neighbor;
pub mod plain;
pub mod reduce;
pub mod reduce_scatter;
pub mod ring;
pub mod scan;
pub mod scatter;

pub use crate::parts::Branching;
