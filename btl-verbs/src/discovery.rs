//! Finds the device ports that could be used, and the address of each.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use convoy_topology::Binding;
use if_addrs::IfAddr;
use rdma_sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_DOWN};
use rdma_sys::{IBV_GID_TYPE_ROCE_V2, ibv_port_attr};

use crate::address::{FULL_MEMBER, PortAddress, fabric};
use crate::ibv::{self, Device, Gid};
use crate::settings::Settings;

const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;
/// DSCP 26 with ECN, which switches are usually set to keep lossless for RoCE.
const LOSSLESS_TRAFFIC_CLASS: u8 = 106;
const SYSFS: &str = "/sys/class/infiniband";

/// An active port of a local device.
#[derive(Clone)]
pub struct LocalPort {
    pub device: Arc<Device>,
    pub number: u8,
    pub gid_index: u8,
    pub pkey_index: u16,
    pub traffic_class: u8,
    pub max_message_len: usize,
    pub address: PortAddress,
}

impl LocalPort {
    pub fn name(&self) -> String {
        format!("{}:{}", self.device.name, self.number)
    }
}

/// What a host has.
#[derive(Default)]
pub struct Inventory {
    pub usable: Vec<LocalPort>,
    /// Why each port that seems meant for use cannot be used.
    pub faulty: Vec<String>,
    /// The ports with no link, of which adapters often have a second.
    pub unplugged: Vec<String>,
    /// The ports that the user has left out.
    pub excluded: Vec<String>,
}

impl Inventory {
    pub fn take(settings: &Settings) -> Self {
        let (mut inventory, binding) = (Self::default(), Binding::current());
        let names = ibv::device_names();
        if names.is_empty() && fs::read_dir(SYSFS).is_ok_and(|mut entries| entries.next().is_some())
        {
            let reason = "the kernel has an RDMA device that libibverbs does not list (install its \
                          provider, such as ibverbs-providers, or give the container /dev/infiniband)";
            inventory.faulty.push(reason.into());
        }
        for name in names {
            let is_listed = |list: &str, port: &str| {
                list.split(',').any(|it| [&*name, port].contains(&it.trim()))
            };
            let Settings { if_include, if_exclude, .. } = settings;
            let mut included = if_include.split(',').map(|it| it.trim().split(':').next());
            if is_listed(if_exclude, &name)
                || !(if_include.is_empty() || included.any(|it| it == Some(&name)))
            {
                inventory.exclude(&name);
                continue;
            }
            let device = match Device::open(&name) {
                Ok(device) => device,
                Err(cause) => {
                    inventory.faulty.push(format!("cannot open {name}: {cause}"));
                    continue;
                }
            };
            for number in 1..=device.attributes.phys_port_cnt {
                let port = format!("{name}:{number}");
                if is_listed(if_exclude, &port)
                    || !(if_include.is_empty() || is_listed(if_include, &port))
                {
                    inventory.exclude(&port);
                    continue;
                }
                match examine_port(&device, number, &binding, settings) {
                    Ok(Some(local_port)) => inventory.usable.push(local_port),
                    Ok(None) => {
                        inventory.unplugged.push(format!("{port} is down (check its cable)"))
                    }
                    Err(reason) => inventory.faulty.push(format!("{port} {reason}")),
                }
            }
        }
        inventory
    }

    fn exclude(&mut self, name: &str) {
        self.excluded.push(format!("btl_verbs_if_include or _if_exclude leaves out {name}"));
    }
}

/// Returns `None` for a port that is down.
fn examine_port(
    device: &Arc<Device>,
    number: u8,
    binding: &Binding,
    settings: &Settings,
) -> Result<Option<LocalPort>, String> {
    let attributes = device.query_port(number).map_err(|e| format!("cannot be queried: {e}"))?;
    match attributes.state {
        IBV_PORT_ACTIVE => {}
        IBV_PORT_DOWN => return Ok(None),
        _ => {
            return Err(
                "has a link but is not active (start a subnet manager, such as opensm)".into()
            );
        }
    }
    if device.attributes.max_srq == 0 || !device.has_infiniband_transport() {
        return Err(
            "is neither InfiniBand nor RoCE with shared receive queues (for such an adapter, \
                    install libfabric and use the ofi BTL)"
                .into(),
        );
    }
    let table =
        (0..attributes.gid_tbl_len.min(256)).filter_map(|at| device.query_gid(number, at as u8));
    let (gid_index, mut port) = choose_gid(&attributes, table, settings.gid_index)
        .ok_or("has no such GID (see btl_verbs_gid_index and `ibv_devinfo -v`)")?;
    let pkeys = (0..attributes.pkey_tbl_len).map_while(|at| device.query_pkey(number, at));
    let pkey_index;
    (pkey_index, port.pkey) = choose_pkey(pkeys, settings.pkey).ok_or(
        "is in no such partition (see btl_verbs_pkey, and the subnet manager's partitions)",
    )?;
    let (limits, folder) = (&device.attributes, Path::new(SYSFS).join(&device.name));
    port.max_rd_atomic = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8;
    port.mtu = port.mtu.min(mtu_code(settings.mtu));
    port.routed = settings.roce_routed;
    port.is_near = binding.is_near(&folder.join("device")).into();
    let site_class = || fs::read_to_string(folder.join(format!("tc/{number}/traffic_class")));
    let traffic_class = match (u8::try_from(settings.traffic_class), port.fabric) {
        (Ok(class), _) => class,
        (_, fabric::INFINIBAND | fabric::ROCE_V1) => 0,
        _ => roce_traffic_class(&site_class().unwrap_or_default()),
    };
    Ok(Some(LocalPort {
        device: device.clone(),
        number,
        gid_index,
        pkey_index,
        traffic_class,
        max_message_len: attributes.max_msg_sz as usize,
        address: port,
    }))
}

/// Returns the class that a site has set for a whole port, which its driver shows as `Global
/// tclass=N`, or else the usual one.
pub fn roce_traffic_class(shown: &str) -> u8 {
    let global = shown.lines().find_map(|line| line.trim().strip_prefix("Global tclass="));
    global.and_then(|class| class.parse().ok()).unwrap_or(LOSSLESS_TRAFFIC_CLASS)
}

/// Chooses an entry of a port's partition table: the partition `wanted`, or with 0 the first of
/// which the port is a full member, or else the first.
pub fn choose_pkey(table: impl Iterator<Item = u16>, wanted: u16) -> Option<(u16, u16)> {
    let is_allowed = |&(_, pkey): &(u16, u16)| {
        pkey & !FULL_MEMBER != 0 && (wanted == 0 || pkey | FULL_MEMBER == wanted | FULL_MEMBER)
    };
    let mut limited = None;
    // The table is long, and each entry is a file in sysfs.
    for entry in (0..).zip(table).filter(is_allowed) {
        if entry.1 & FULL_MEMBER != 0 {
            return Some(entry);
        }
        limited.get_or_insert(entry);
    }
    limited
}

/// Returns a link's speed in units of 100 Mbit/s, from the codes of ibv_query_port(3).
fn link_speed(attributes: &ibv_port_attr) -> u16 {
    let decode = |code: u8, values: &[u16]| {
        code.checked_ilog2().and_then(|bit| values.get(bit as usize)).copied().unwrap_or(values[0])
    };
    decode(attributes.active_speed, &[25, 50, 100, 100, 140, 250, 500, 1000])
        * decode(attributes.active_width, &[1, 4, 8, 12, 2])
}

/// Chooses an entry of a port's GID table: the one at index `wanted_index`, or the best if
/// `wanted_index` is negative.
pub fn choose_gid(
    attributes: &ibv_port_attr,
    table: impl Iterator<Item = Gid>,
    wanted_index: i32,
) -> Option<(u8, PortAddress)> {
    let fabric_of = |gid: &Gid| match Ipv6Addr::from(gid.bytes).to_canonical() {
        _ if attributes.link_layer != LINK_LAYER_ETHERNET => fabric::INFINIBAND,
        _ if gid.kind != IBV_GID_TYPE_ROCE_V2 => fabric::ROCE_V1,
        IpAddr::V4(_) => fabric::ROCE_V2_IPV4,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => fabric::ROCE_V2_LINK_LOCAL,
        IpAddr::V6(_) => fabric::ROCE_V2_IPV6,
    };
    let allowed =
        |gid: &Gid| gid.bytes != [0; 16] && (wanted_index < 0 || wanted_index == gid.index.into());
    let gid = table.filter(allowed).min_by_key(fabric_of)?;
    let fabric = fabric_of(&gid);
    let port = PortAddress {
        gid: gid.bytes,
        lid: attributes.lid,
        speed: link_speed(attributes),
        fabric,
        subnet_prefix_len: if fabric == fabric::INFINIBAND {
            64
        } else {
            subnet_prefix_len(gid.bytes)
        },
        mtu: attributes.active_mtu as u8,
        needs_grh: attributes.flags & GRH_REQUIRED,
        ..PortAddress::default()
    };
    Some((gid.index, port))
}

/// Returns the prefix length of the interface that has this address, counted in bits of a GID.
fn subnet_prefix_len(gid: [u8; 16]) -> u8 {
    let ip = Ipv6Addr::from(gid).to_canonical();
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces.find(|it| it.ip() == ip).map_or(64, |it| match it.addr {
        IfAddr::V4(address) => 96 + address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    })
}

/// Converts an MTU in bytes to a value of `enum ibv_mtu`. Open MPI's users may give that value
/// directly.
pub fn mtu_code(mtu: u32) -> u8 {
    if mtu <= 5 { mtu as u8 } else { (mtu.max(256).ilog2() - 7) as u8 }
}
