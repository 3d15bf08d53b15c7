//! The BTL for InfiniBand and RoCE, as a loadable plugin. `docs/verbs.md` describes the protocol.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | The transport's calls: frames, RDMA, completions |
//! | `link`, `credit` | One peer's queue pairs; who may fill the shared receive queue |
//! | `rail`, `pool` | One port's queues and buffers |
//! | `warden`, `door` | A thread that makes connections and hears the device's events |
//! | `registrations`, `unmaps` | The program's memory, and when its registration may be reused |
//! | `discovery`, `address` | Which ports to use, and which of them reach a peer's |
//! | `ibv` | libibverbs behind owning types |

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]
#![cfg(feature = "ibverbs")]

mod address;
mod credit;
mod discovery;
mod door;
mod engine;
mod ibv;
mod link;
mod pool;
mod rail;
mod registrations;
mod settings;
mod system;
#[cfg(test)]
mod tests;
mod unmaps;
mod warden;

convoy_plugin::export!(engine::Engine);
