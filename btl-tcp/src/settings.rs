//! The component's parameters and counters.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use convoy_core::btl::Limits;

use crate::endpoints::MAX_LANES;
use crate::frame::MAX_PAYLOAD_LEN;

convoy_core::enumeration! {
    pub enum Family: "btl_tcp_family" {
        None = 0 "none",
        V4 = 4 "ipv4",
        V6 = 6 "ipv6",
    }
}

convoy_core::parameters! {
    pub struct Settings: "btl_tcp" {
        /// The only interfaces to use, as names (eth0) or ranges (10.1.0.0/16), with commas
        /// between.
        if_include: Vec<String> = Vec::new(), level 1;
        /// Interfaces not to use, as names (docker0) or ranges (172.17.0.0/16), with commas
        /// between.
        if_exclude: Vec<String> = Vec::new(), level 1;
        /// An address family not to use: 4 or 6.
        disable_family: Family = Family::None, level 2;
        /// The lowest port to listen on. With 0 the kernel chooses.
        port_min_v4: u16 = 0, level 2;
        /// How many ports may be used, from btl_tcp_port_min_v4. Each rank on a host needs one.
        port_range_v4: u16 = u16::MAX, level 2, range 1..=u16::MAX;
        /// The lowest port to listen on for IPv6. With 0 the ports for IPv4 apply.
        port_min_v6: u16 = 0, level 2;
        /// How many ports may be used, from btl_tcp_port_min_v6.
        port_range_v6: u16 = u16::MAX, level 2, range 1..=u16::MAX;
        /// For how many seconds to try an address that cannot be reached.
        connect_timeout: u32 = 20, level 3, range 1..=86_400;
        /// How many connections two ranks use on each link for long messages. More than one can
        /// help on a link of 100 Gbit/s or more.
        links: usize = 1, level 4, range 1..=MAX_LANES as usize;
        /// Whether to keep what was sent until the peer acknowledges it, so that the job survives
        /// the reset of a connection.
        reconnect: bool = true, level 4;
        /// Whether the kernel reads long frames where they lie, and makes no copy. It needs
        /// btl_tcp_reconnect.
        zero_copy: bool = true, level 5;
        /// The longest message that is sent without waiting for its receiver.
        eager_limit: usize = 256 << 10, level 4, range 64..=1 << 30;
        /// How much of a longer message is sent before its receiver answers. It is held to the
        /// eager limit.
        rndv_eager_limit: usize = 63 << 10, level 5, range 0..=1 << 30;
        /// The longest frame that is sent straight from the program's buffer.
        max_send_size: usize = 1 << 20, level 5, range 4096..=MAX_PAYLOAD_LEN;
        /// The longest frame that is copied or packed before it is sent.
        max_copy_size: usize = 127 << 10, level 5, range 4096..=MAX_PAYLOAD_LEN;
        /// How many bytes of nonblocking sends may be merged into one write. With 0 none are.
        merge_limit: usize = 32 << 10, level 5, range 0..=MAX_PAYLOAD_LEN;
        /// The size of each socket's send buffer. With 0 the kernel adjusts it as needed.
        sndbuf: usize = 0, level 4, range 0..=1 << 30;
        /// The size of each socket's receive buffer. With 0 the kernel adjusts it as needed.
        rcvbuf: usize = 0, level 4, range 0..=1 << 30;
        /// The kernel's congestion control for these connections. Empty keeps the system's choice,
        /// unless that is bbr, whose pacing only adds delay inside a cluster: then cubic or reno.
        congestion: String = String::new(), level 4;
    }
}

convoy_core::counters! {
    pub struct Counters: "btl_tcp" {
        /// Frames accepted for sending over TCP.
        frames_sent: Counter;
        /// Bytes of payload in the frames accepted for sending over TCP.
        bytes_sent: Aggregate;
        /// Bytes of payload that were written to a socket with no copy by the kernel.
        zero_copy_bytes: Aggregate;
        /// Frames received over TCP.
        frames_received: Counter;
        /// Bytes of payload in the frames received over TCP.
        bytes_received: Aggregate;
        /// TCP connections that were made: one for each peer, and more if long messages are striped.
        connections: Counter;
        /// TCP connections that took the place of a lost one.
        reconnections: Counter;
        /// Connections that were moved to another link, because their own was silent or had come
        /// back.
        link_changes: Counter;
        /// Incoming connections that were dropped before they had proved the job's secret.
        strays_dropped: Counter;
        /// Encrypted records that failed authentication. Each ends its connection.
        records_rejected: Counter;
    }
}

impl Settings {
    pub(crate) fn limits(&self) -> Limits {
        Limits {
            eager: self.eager_limit,
            rendezvous_eager: self.rndv_eager_limit,
            copied_frame: self.max_copy_size / 64 * 64,
            zero_copy_frame: self.max_send_size / 64 * 64,
            zero_copy_threshold: 2 << 10,
            get: 0,
        }
    }

    pub(crate) fn connect_time_limit(&self) -> Duration {
        Duration::from_secs(self.connect_timeout.into())
    }

    pub(crate) fn allows_family_of(&self, address: IpAddr) -> bool {
        self.disable_family != if address.is_ipv4() { Family::V4 } else { Family::V6 }
    }

    /// Returns the ports to try, and the suffix of the parameters that set them. Port 0 lets the
    /// kernel choose.
    pub(crate) fn ports_for(&self, address: IpAddr) -> (RangeInclusive<u16>, &'static str) {
        let (first, count, family) = if address.is_ipv6() && self.port_min_v6 != 0 {
            (self.port_min_v6, self.port_range_v6, "v6")
        } else {
            (self.port_min_v4, self.port_range_v4, "v4")
        };
        let last = if first == 0 { 0 } else { first.saturating_add(count - 1) };
        (first..=last, family)
    }
}
