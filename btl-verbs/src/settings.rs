//! The component's parameters and counters.

use convoy_plugin::abi::{BOOLEAN, EVENTS, INTEGER, LEVEL, SIZE, SUM};
use convoy_plugin_support::{counters, settings};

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
    /// The InfiniBand partition to use. With 0 it is the first of which the port is a full member.
    pkey: u16 = INTEGER 0, 0..=0xffff, level 2;
    /// Whether to try RoCE v2 between ports in different IP subnets.
    roce_routed: u8 = BOOLEAN 1, 0..=1, level 2;
    /// The greatest MTU to use: 256 to 4096 bytes, or its code from 1 to 5.
    mtu: u32 = INTEGER 4096, 1..=4096, level 4;
    /// InfiniBand's service level, or RoCE's VLAN priority.
    ib_service_level: u8 = INTEGER 0, 0..=15, level 3;
    /// The traffic class of routed packets: RoCE's DSCP times 4. With -1, RoCE v2 takes the port's
    /// own class or else 106.
    traffic_class: i32 = INTEGER -1, -1..=255, level 3;
    /// A packet is sent again after 4.096 microseconds times 2 to this power.
    ib_timeout: u8 = INTEGER 17, 1..=31, level 3;
    /// How many times a packet is sent again. On Soft-RoCE 7 counts as 6.
    ib_retry_count: u8 = INTEGER 6, 0..=7, level 3;
    /// The code for how long a sender waits when the receiver has no buffer. 10 is 0.32 ms.
    ib_min_rnr_timer: u8 = INTEGER 10, 0..=31, level 4;
    /// Whether the adapter may reorder its writes of a message: 1, 0, or -1 for only on AMD's
    /// processors, which need that to reach a link's speed.
    relaxed_ordering: i32 = INTEGER -1, -1..=1, level 4;
    /// The most queue pairs that a rank keeps. With 0 it is the rank's share of the adapter's.
    max_queue_pairs: usize = INTEGER 0, 0..=1 << 24, level 4;
    /// For how many seconds to call a peer that does not answer, if TCP cannot reach it either.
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
    /// How many send buffers a rank has, for all peers together.
    send_buffers: u32 = INTEGER 256, 4..=65_535, level 5;
    /// The most send buffers that hold frames for one peer.
    window: u32 = INTEGER 128, 4..=4096, level 5;
    /// How many work requests a queue pair holds.
    send_queue_depth: u32 = INTEGER 128, 4..=16_384, level 5;
    /// The most bytes of the program's memory to keep pinned. `ulimit -l` may lower it.
    max_pinned: usize = SIZE 4 << 30, 0..=i64::MAX, level 4;
    /// Whether to reuse registrations of ordinary memory, where userfaultfd tells of its unmapping.
    registration_cache: u8 = BOOLEAN 1, 0..=1, level 4;
}

counters! {
    /// Connections that were made with peers.
    connections: EVENTS;
    /// Connections that were closed to make room, or were lost.
    connections_ended: EVENTS;
    /// Queue pairs that exist for peers.
    queue_pairs: LEVEL;
    /// Work requests posted to send queues.
    work_requests: EVENTS;
    /// Work requests that only confirmed earlier ones, or closed a connection.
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
