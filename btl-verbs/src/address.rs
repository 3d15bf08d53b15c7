//! What a process publishes, and which of its ports reach another's.

use std::net::Ipv6Addr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_RAILS: usize = 4;

/// The kinds of address, the most preferred first. Only ports of one kind reach each other.
pub mod fabric {
    pub const INFINIBAND: u8 = 0;
    pub const ROCE_V2_IPV4: u8 = 1;
    pub const ROCE_V2_IPV6: u8 = 2;
    pub const ROCE_V2_LINK_LOCAL: u8 = 3;
    pub const ROCE_V1: u8 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Port {
    pub gid: [u8; 16],
    /// The datagram queue pair that takes calls.
    pub door: u32,
    pub lid: u16,
    pub fabric: u8,
    /// How many leading bits of the GID name its subnet.
    pub prefix: u8,
    /// The MTU's code.
    pub mtu: u8,
    /// How many reads and atomics a queue pair has under way, as either end.
    pub reads: u8,
    pub needs_grh: u8,
    pub routed: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Address {
    pub job: u64,
    pub rank: u64,
    /// Known only to the job, and asked of every caller.
    pub password: [u8; 16],
    pub frame: u32,
    pub rails: u32,
    pub ports: [Port; MAX_RAILS],
}

/// The indices of a port here and of the peer's port that it talks to.
pub type Pair = (usize, usize);

/// How to address a port.
#[derive(Debug, PartialEq, Eq)]
pub struct Path {
    pub lid: u16,
    /// With a GID, packets have a global route header.
    pub gid: Option<[u8; 16]>,
    pub mtu: u8,
}

impl Port {
    pub fn path_to(&self, other: &Self) -> Path {
        let infiniband = self.fabric == fabric::INFINIBAND;
        let global = !infiniband || self.needs_grh != 0 || other.needs_grh != 0;
        Path {
            lid: if infiniband { other.lid } else { 0 },
            gid: global.then_some(other.gid),
            mtu: self.mtu.min(other.mtu),
        }
    }

    fn shares_subnet(&self, other: &Self) -> bool {
        let alike =
            (u128::from_be_bytes(self.gid) ^ u128::from_be_bytes(other.gid)).leading_zeros();
        self.fabric == other.fabric && alike >= self.prefix.max(other.prefix).into()
    }

    fn routes_to(&self, other: &Self) -> bool {
        let routable = matches!(self.fabric, fabric::ROCE_V2_IPV4 | fabric::ROCE_V2_IPV6);
        routable && self.fabric == other.fabric && self.routed & other.routed != 0
    }

    fn describe(&self) -> String {
        let gid = Ipv6Addr::from(self.gid).to_canonical();
        match self.fabric {
            fabric::INFINIBAND => format!("InfiniBand {gid}"),
            fabric::ROCE_V1 => format!("RoCE v1 {gid}"),
            _ => format!("RoCE v2 {gid}"),
        }
    }
}

impl Address {
    pub fn name(&self) -> convoy_plugin::Name {
        convoy_plugin::Name { job: self.job, rank: self.rank }
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports[..MAX_RAILS.min(self.rails as usize)]
    }

    /// The pairs of ports that join two processes. Both ends find the same, in the same order.
    pub fn pairs(&self, other: &Self) -> Result<Vec<Pair>, String> {
        if self.frame != other.frame {
            return Err("the two differ in btl_verbs_max_send_size".into());
        }
        let swapped = other.name() < self.name();
        let (first, second) = if swapped { (other, self) } else { (self, other) };
        let mut pairs: Vec<Pair> = Vec::new();
        for reaches in [Port::shares_subnet, Port::routes_to] {
            for (i, here) in first.ports().iter().enumerate() {
                for (j, there) in second.ports().iter().enumerate() {
                    if reaches(here, there) && pairs.iter().all(|pair| pair.0 != i && pair.1 != j) {
                        pairs.push((i, j));
                    }
                }
            }
        }
        if pairs.is_empty() {
            let list =
                |it: &Self| it.ports().iter().map(Port::describe).collect::<Vec<_>>().join(", ");
            return Err(format!(
                "no port here ({}) shares a subnet with one there ({}); if RoCE is routed between \
                 them, set btl_verbs_roce_routed",
                list(self),
                list(other)
            ));
        }
        Ok(pairs.into_iter().map(|(i, j)| if swapped { (j, i) } else { (i, j) }).collect())
    }
}
