//! The simulator: real engines in one thread, joined by a BTL that misbehaves under a seed.
//!
//! A [`Job`] runs an `async` program on each rank. Ranks take turns, and one whose engine says that
//! it may sleep gets no turn until the network has something for it, so a lost wake-up is a hang.
//! A hang fails the test at once, and so does a job that passes its limit on steps.
//!
//! A [`TimedJob`] has a well-behaved network, and a clock.

mod bootstrap;
mod btl;
mod detector;
mod fabric;
mod fault;
mod job;
mod launch;
mod network;
mod rank;
mod timed;

pub use bootstrap::Aborted;
pub use fabric::Outages;
pub use fault::Fault;
pub use job::Job;
pub use network::Conditions;
pub use rank::Rank;
pub use timed::TimedJob;
