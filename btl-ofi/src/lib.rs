//! The BTL on libfabric, as a loadable plugin. It serves EFA, Slingshot, Omni-Path and any other
//! network that has a provider.
//!
//! A process has one reliable datagram endpoint for all its peers. Frames are untagged messages, and
//! a long message is read from its sender's memory.
//!
//! | Module | Job |
//! |---|---|
//! | `btl`, `progress_thread` | The plugin's entry points, and the thread that drives the provider meanwhile |
//! | `state`, `link` | Frames, reads and completions, and what is kept for one peer |
//! | `provider` | The choice of a provider and of an adapter |
//! | `fi` | Loading libfabric, and owning wrappers for its objects |

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]
#![cfg(feature = "libfabric")]

mod btl;
mod fi;
mod link;
mod progress_thread;
mod provider;
mod settings;
mod state;

convoy_plugin::export!(btl::OfiBtl);
