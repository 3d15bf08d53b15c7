//! The address that a process publishes, and the pairing of its device ports with a peer's.

use std::cmp::Reverse;
use std::net::Ipv6Addr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most device ports that a process uses. A remote key has room for one `rkey` for each.
pub const MAX_RAILS: usize = 4;

/// The bit of a partition key that makes its holder a full member.
pub const FULL_MEMBER: u16 = 0x8000;

pub type Password = [u8; 16];

/// The kinds of address, with the most preferred first. Two ports can reach each other only if they
/// are of the same kind.
pub mod fabric {
    pub const INFINIBAND: u8 = 0;
    pub const ROCE_V2_IPV4: u8 = 1;
    pub const ROCE_V2_IPV6: u8 = 2;
    pub const ROCE_V2_LINK_LOCAL: u8 = 3;
    pub const ROCE_V1: u8 = 4;
}

/// What a peer must know to send to one device port.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct PortAddress {
    pub gid: [u8; 16],
    /// The number of the datagram queue pair over which connections are made.
    pub connection_qp: u32,
    pub lid: u16,
    /// The partition key. Its top bit is set for a full member.
    pub pkey: u16,
    /// The link's speed in units of 100 Mbit/s.
    pub speed: u16,
    pub fabric: u8,
    /// The number of leading bits of the GID that name its subnet.
    pub subnet_prefix_len: u8,
    /// The MTU, as a value of `enum ibv_mtu`.
    pub mtu: u8,
    /// The most RDMA reads and atomics that a queue pair has outstanding, as initiator or as
    /// target.
    pub max_rd_atomic: u8,
    /// The port requires a global route header on every packet.
    pub needs_grh: u8,
    /// The value of `btl_verbs_roce_routed`.
    pub routed: u8,
    /// The adapter is in the process's NUMA node.
    pub is_near: u8,
    pub _padding: [u8; 3],
}

/// What a process publishes in the modex.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Address {
    pub job: u64,
    pub rank: u64,
    /// A random value that only the job learns. A peer must send it in order to connect.
    pub password: Password,
    /// The value of `btl_verbs_max_send_size`, on which both ends must agree.
    pub max_send_size: u32,
    /// The number of entries of `ports` that are in use.
    pub port_count: u32,
    pub ports: [PortAddress; MAX_RAILS],
}

/// The index of a local port, and the index of the peer's port that it is paired with.
pub type PortPair = (usize, usize);

/// The fields of an address vector that depend on both ports.
#[derive(Debug, PartialEq, Eq)]
pub struct Path {
    pub lid: u16,
    /// The destination's GID, if packets need a global route header.
    pub gid: Option<[u8; 16]>,
    pub mtu: u8,
}

impl PortAddress {
    pub fn path_to(&self, other: &Self) -> Path {
        let infiniband = self.fabric == fabric::INFINIBAND;
        let global = !infiniband || self.needs_grh != 0 || other.needs_grh != 0;
        Path {
            lid: if infiniband { other.lid } else { 0 },
            gid: global.then_some(other.gid),
            mtu: self.mtu.min(other.mtu),
        }
    }

    /// Two limited members of a partition cannot talk to each other.
    fn shares_partition(&self, other: &Self) -> bool {
        self.pkey | FULL_MEMBER == other.pkey | FULL_MEMBER
            && (self.pkey | other.pkey) & FULL_MEMBER != 0
    }

    fn shares_subnet(&self, other: &Self) -> bool {
        let common_bits =
            (u128::from_be_bytes(self.gid) ^ u128::from_be_bytes(other.gid)).leading_zeros();
        self.fabric == other.fabric
            && common_bits >= self.subnet_prefix_len.max(other.subnet_prefix_len).into()
    }

    fn routes_to(&self, other: &Self) -> bool {
        let routable = matches!(self.fabric, fabric::ROCE_V2_IPV4 | fabric::ROCE_V2_IPV6);
        routable && self.fabric == other.fabric && self.routed & other.routed != 0
    }

    fn describe(&self) -> String {
        let gid = Ipv6Addr::from(self.gid).to_canonical();
        match self.fabric {
            fabric::INFINIBAND => format!("InfiniBand {gid} with pkey {:#06x}", self.pkey),
            fabric::ROCE_V1 => format!("RoCE v1 {gid}"),
            _ => format!("RoCE v2 {gid}"),
        }
    }
}

impl Address {
    pub fn name(&self) -> convoy_plugin::Name {
        convoy_plugin::Name { job: self.job, rank: self.rank }
    }

    pub fn ports(&self) -> &[PortAddress] {
        &self.ports[..MAX_RAILS.min(self.port_count as usize)]
    }

    /// Returns every pair of ports that may join two processes, best first, or explains why there
    /// is none. Only an answer shows that a pair really does.
    pub fn port_pairs_with(&self, other: &Self) -> Result<Vec<PortPair>, String> {
        if self.max_send_size != other.max_send_size {
            return Err("the two differ in btl_verbs_max_send_size".into());
        }
        let ports = |&(i, j): &PortPair| (&self.ports[i], &other.ports[j]);
        let may_join = |pair: &PortPair| {
            let (here, there) = ports(pair);
            here.shares_partition(there) && (here.shares_subnet(there) || here.routes_to(there))
        };
        let all =
            (0..self.ports().len()).flat_map(|i| (0..other.ports().len()).map(move |j| (i, j)));
        let mut pairs: Vec<_> = all.filter(may_join).collect();
        pairs.sort_by_key(|pair| {
            let (here, there) = ports(pair);
            let (speed, near_ends) = (here.speed.min(there.speed), here.is_near + there.is_near);
            (
                Reverse(speed),
                !here.shares_subnet(there),
                Reverse(near_ends),
                pair.0.abs_diff(pair.1),
            )
        });
        if pairs.is_empty() {
            let list = |it: &Self| {
                it.ports().iter().map(PortAddress::describe).collect::<Vec<_>>().join(", ")
            };
            return Err(format!(
                "no port here ({}) shares a subnet and a partition with one there ({}); see \
                 btl_verbs_pkey, btl_verbs_gid_index and btl_verbs_roce_routed",
                list(self),
                list(other)
            ));
        }
        Ok(pairs)
    }
}
