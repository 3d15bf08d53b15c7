//! The component's parameters and counters.

use convoy_plugin::abi::{BOOLEAN, EVENTS, INTEGER, LEVEL, SIZE, SUM};
use convoy_plugin::{Counter, Host};

macro_rules! settings {
    (
        lists { $(#[doc = $list_help:literal] $list:ident;)+ }
        $($(#[doc = $help:literal])+
        $name:ident: $type:ty = $kind:ident $default:expr, $range:expr, level $level:literal;)+
    ) => {
        #[derive(Clone)]
        pub struct Settings {
            $(pub $list: String,)+
            $(pub $name: $type,)+
        }

        impl Settings {
            pub fn read(host: &Host) -> Self {
                Self {
                    $($list: host.text((stringify!($list), 1, $list_help), c""),)+
                    $($name: {
                        let about = (stringify!($name), $level, concat!($($help),+));
                        host.number(about, $kind, $default, $range) as $type
                    },)+
                }
            }
        }
    };
}

settings! {
    lists {
        /// The only devices (mlx5_0) or ports (mlx5_0:1) to use, with commas between.
        if_include;
        /// Devices or ports not to use, with commas between.
        if_exclude;
    }
    /// How many ports a rank uses at most. Large messages are striped over them.
    max_btls: usize = INTEGER 4, 1..=4, level 3;
    /// The entry of the port's GID table to use. With -1 the best is chosen.
    gid_index: i32 = INTEGER -1, -1..=255, level 2;
    /// Whether RoCE v2 ports in different IP subnets reach each other.
    roce_routed: u8 = BOOLEAN 0, 0..=1, level 2;
    /// The greatest MTU to use: 256 to 4096 bytes, or its code from 1 to 5.
    mtu: u32 = INTEGER 4096, 1..=4096, level 4;
    /// InfiniBand's service level, or RoCE's VLAN priority.
    ib_service_level: u8 = INTEGER 0, 0..=15, level 3;
    /// The traffic class of routed packets: RoCE's DSCP times 4.
    traffic_class: u8 = INTEGER 0, 0..=255, level 3;
    /// A packet is sent again after 4.096 microseconds times 2 to this power.
    ib_timeout: u8 = INTEGER 18, 1..=31, level 3;
    /// How many times a packet is sent again. On Soft-RoCE 7 counts as 6.
    ib_retry_count: u8 = INTEGER 6, 0..=7, level 3;
    /// For how many seconds to call a peer that does not answer.
    connect_timeout: u64 = INTEGER 20, 1..=86_400, level 3;
    /// The longest message that is sent without waiting for its receiver.
    eager_limit: usize = SIZE 12 << 10, 64..=1 << 30, level 4;
    /// The payload of a send or receive buffer. Ranks that differ in it do not use verbs.
    max_send_size: usize = SIZE 12 << 10, 256..=1 << 20, level 5;
    /// The longest frame to write into the work request itself, if the device allows.
    max_inline_data: u32 = SIZE 256, 0..=1024, level 5;
    /// The pieces in which a long message is registered and read. With 0 it is copied instead.
    rdma_pipeline_frag_size: usize = SIZE 1 << 20, 0..=1 << 30, level 5;
    /// How many receive buffers a port has, for all peers together.
    receive_buffers: u32 = INTEGER 512, 16..=65_535, level 5;
    /// How many send buffers a port has, for all peers together.
    send_buffers: u32 = INTEGER 128, 4..=65_535, level 5;
    /// The most receive buffers that one peer may fill.
    window: u32 = INTEGER 32, 4..=4096, level 5;
    /// How many work requests a queue pair holds.
    send_queue_depth: u32 = INTEGER 64, 4..=16_384, level 5;
    /// The most bytes of the program's memory to keep pinned. `ulimit -l` may lower it.
    max_pinned: usize = SIZE 4 << 30, 0..=i64::MAX, level 4;
    /// Whether to reuse registrations of ordinary memory, where userfaultfd tells of its unmapping.
    registration_cache: u8 = BOOLEAN 1, 0..=1, level 4;
}

macro_rules! counters {
    ($(#[doc = $help:literal] $name:ident: $kind:ident;)+) => {
        #[derive(Clone)]
        pub struct Counters {
            $(pub $name: Counter,)+
        }

        impl Counters {
            pub fn attach(host: &Host) -> Self {
                Self { $($name: host.counter(stringify!($name), $kind, $help),)+ }
            }
        }
    };
}

counters! {
    /// Peers with which queue pairs were connected.
    connections: EVENTS;
    /// Work requests posted to send queues.
    work_requests: EVENTS;
    /// Work requests that carried only flow control.
    signals_sent: EVENTS;
    /// Bytes of payload copied into frames.
    bytes_copied: SUM;
    /// Bytes read from peers by RDMA.
    bytes_read: SUM;
    /// Bytes written to peers by RDMA.
    bytes_written: SUM;
    /// Registrations of the program's memory.
    registrations: EVENTS;
    /// Times that a registration was reused.
    registrations_reused: EVENTS;
    /// Bytes of the program's memory that are pinned.
    pinned_bytes: LEVEL;
}
