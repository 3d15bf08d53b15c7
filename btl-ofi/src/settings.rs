//! The component's parameters and counters.

use convoy_plugin::abi::{EVENTS, INTEGER, SIZE, SUM};

convoy_plugin_support::settings! {
    lists {
        /// The providers to try (efa, or tcp;ofi_rxm), with commas between. Empty suits the host.
        provider_include;
        /// The only domains (cxi0, eth1) to use, with commas between.
        domain_include;
    }
    /// The longest message that is sent without waiting for its receiver. With 0 it suits the
    /// provider.
    eager_limit: usize = SIZE 0, 0..=1 << 30, level 4;
    /// The length of a send or receive buffer. With 0 it suits the provider. Ranks that differ in it
    /// do not use libfabric.
    max_send_size: usize = SIZE 0, 0..=1 << 20, level 5;
    /// How many receive buffers a rank has, and as many for sends, for all peers together.
    buffers: usize = INTEGER 128, 8..=65_535, level 5;
    /// Whether to ask the provider to take a GPU's memory. With -1 a host that has a GPU asks.
    dmabuf: i32 = INTEGER -1, -1..=1, level 5;
}

convoy_plugin_support::counters! {
    /// Frames accepted for sending over libfabric.
    frames_sent: EVENTS;
    /// Bytes read from peers' memory.
    bytes_read: SUM;
    /// Registrations of the program's memory.
    registrations: EVENTS;
}
