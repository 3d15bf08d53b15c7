//! The BTL over TCP.
//!
//! A process has an *endpoint* for each peer that it talks to. The endpoint holds one byte stream
//! of frames in each direction, and the connection that carries them. A stream outlives its
//! connection: both sides count its bytes, and after a reset a new connection resumes at that
//! count. The new connection may take another link, which is how a job outlives a link.
//!
//! | Module | Job |
//! |---|---|
//! | `btl`, `polling` | The trait's methods, and the choice of which polls make a system call |
//! | `state`, `endpoints`, `resources` | Everything that the BTL's mutex protects |
//! | `flush_thread` | The thread that finishes sends while the program is outside MPI |
//! | `endpoint`, `send_stream`, `receive_stream`, `frame` | One peer's two streams |
//! | `striping` | The sharing of long messages among several connections |
//! | `buffer`, `splice`, `socket` | Memory for frames, zero-copy sends, and system calls |
//! | `connector`, `acceptor`, `handshake` | Making connections |
//! | `authentication`, `keys` | Proving who is at each end |
//! | `channel`, `records`, `noise` | Encrypting a connection |
//! | `interfaces`, `listen`, `address` | The addresses of this process and of its peers |
//! | `port` | The ports of `MPI_Open_port`, through which processes of different jobs connect |

// A program may trap on any floating-point exception.
#![cfg_attr(not(test), deny(clippy::float_arithmetic))]

mod acceptor;
mod address;
mod authentication;
mod btl;
mod buffer;
mod channel;
mod connector;
mod endpoint;
mod endpoints;
mod flush_thread;
mod frame;
mod handshake;
mod interfaces;
mod keys;
mod listen;
mod noise;
mod polling;
pub mod port;
mod receive_stream;
mod records;
mod resources;
mod send_stream;
mod settings;
mod socket;
mod splice;
mod state;
mod striping;

use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::Btl;
use convoy_core::mca::{Component, Registry};

pub use address::decode as decode_addresses;
pub use keys::Mode;
pub use settings::{Counters, Settings};

/// The component's name, and the key of its address in a rank's modex entry.
pub const NAME: &str = "tcp";

pub const COMPONENT: Component =
    Component::new("btl", NAME, "Messages over TCP, on IPv4 and IPv6.")
        .parameters(Settings::DECLARED)
        .counters(Counters::DECLARED);

/// Chooses this process's addresses and listens on them.
pub fn open(registry: &Registry, rank_info: &RankInfo) -> Result<Box<dyn Btl>> {
    let (settings, counters) = (Settings::read(registry), Counters::attach(registry));
    Ok(Box::new(btl::Tcp::open(settings, counters, Mode::read(registry), rank_info)?))
}
