//! The BTL for InfiniBand and RoCE, as a loadable plugin.
//!
//! A *rail* is one port of a local device, and an *endpoint* is all that is kept for one peer. An
//! endpoint's *connection* is one queue pair, which carries frames and RDMA. Long transfers add a
//! queue pair on each further rail. Connections come and go: the frames of one that ends are given
//! back to Convoy, which sends them again.
//!
//! | Module | Job |
//! |---|---|
//! | `btl`, `manager` | The plugin's entry points, and the thread that connects |
//! | `state` | What those two share: frames, RDMA, completions, handshakes and the cache of connections |
//! | `endpoint`, `send_queue` | One peer's frames and queue pairs |
//! | `rail`, `pool` | One port's queues, and registered buffers |
//! | `connection_qp` | The datagrams by which two processes agree on a connection |
//! | `registrations`, `unmap_monitor` | The registration cache, and what keeps it from going stale |
//! | `discovery`, `selection`, `address` | Finding ports, choosing some, and pairing them with a peer's |
//! | `ibv` | Owning wrappers for libibverbs |

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]
#![cfg(feature = "ibverbs")]

mod address;
mod btl;
mod connection_qp;
mod discovery;
mod endpoint;
mod ibv;
mod manager;
mod pool;
mod rail;
mod registrations;
mod selection;
mod send_queue;
mod settings;
mod state;
mod system;
#[cfg(test)]
mod tests;
mod unmap_monitor;

convoy_plugin::export!(btl::VerbsBtl);
