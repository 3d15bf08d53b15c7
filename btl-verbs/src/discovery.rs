//! Finds the ports to use, and the address of each.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use if_addrs::IfAddr;
use rdma_sys::{IBV_GID_TYPE_ROCE_V2, ibv_port_attr, ibv_port_state};

use crate::address::{Port, fabric};
use crate::ibv::{self, Device, Gid};
use crate::settings::Settings;

const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

/// An active port. Each has its own context, so its events are its own.
#[derive(Clone)]
pub struct Site {
    pub device: Arc<Device>,
    pub number: u8,
    pub gid_index: u8,
    pub longest_message: usize,
    pub port: Port,
}

impl Site {
    pub fn name(&self) -> String {
        format!("{}:{}", self.device.name, self.number)
    }
}

/// The best ports first. With none, says why each was passed over.
pub fn sites(settings: &Settings) -> Result<Vec<Site>, String> {
    let (mut sites, mut reasons) = (Vec::new(), Vec::new());
    for name in ibv::device_names() {
        let open = || Device::open(&name).map_err(|e| format!("cannot open {name}: {e}"));
        let ports = open().map(|device| device.limits.phys_port_cnt);
        for number in 1..=ports.unwrap_or_else(|reason| (reasons.push(reason), 0).1) {
            let port = format!("{name}:{number}");
            let listed =
                |list: &str| list.split(',').any(|it| [&*name, &*port].contains(&it.trim()));
            let Settings { if_include, if_exclude, .. } = settings;
            if listed(if_exclude) || !(if_include.is_empty() || listed(if_include)) {
                reasons.push(format!("btl_verbs_if_include or _if_exclude leaves out {port}"));
                continue;
            }
            let of_port = |reason| format!("{port} {reason}");
            match open().and_then(|device| examine(device, number, settings).map_err(of_port)) {
                Ok(site) => sites.push(site),
                Err(reason) => reasons.push(reason),
            }
        }
    }
    sites.sort_by_key(|site| site.port.fabric);
    sites.truncate(settings.max_btls);
    match (&sites[..], &reasons[..]) {
        ([], []) => Err("this host has no RDMA device (`ibv_devices` lists none)".into()),
        ([], _) => Err(reasons.join("; ")),
        _ => Ok(sites),
    }
}

fn examine(device: Arc<Device>, number: u8, settings: &Settings) -> Result<Site, String> {
    let attributes = device.port(number).map_err(|e| format!("cannot be queried: {e}"))?;
    if attributes.state != ibv_port_state::IBV_PORT_ACTIVE {
        return Err("is not active".into());
    }
    if device.limits.max_srq == 0 || device.is_iwarp() {
        return Err("is neither InfiniBand nor RoCE with shared receive queues".into());
    }
    let table = (0..attributes.gid_tbl_len.min(256)).filter_map(|at| device.gid(number, at as u8));
    let (gid_index, mut port) = address(&attributes, table, settings.gid_index)
        .ok_or("has no such GID; see btl_verbs_gid_index and `ibv_devinfo -v`")?;
    let limits = &device.limits;
    port.reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8;
    port.mtu = port.mtu.min(mtu_code(settings.mtu));
    port.routed = settings.roce_routed;
    Ok(Site { device, number, gid_index, longest_message: attributes.max_msg_sz as usize, port })
}

/// Chooses from a GID table, unless `wanted` is an index.
pub fn address(
    attributes: &ibv_port_attr,
    table: impl Iterator<Item = Gid>,
    wanted: i32,
) -> Option<(u8, Port)> {
    let fabric_of = |gid: &Gid| match Ipv6Addr::from(gid.bytes).to_canonical() {
        _ if attributes.link_layer != LINK_LAYER_ETHERNET => fabric::INFINIBAND,
        _ if gid.kind != IBV_GID_TYPE_ROCE_V2 => fabric::ROCE_V1,
        IpAddr::V4(_) => fabric::ROCE_V2_IPV4,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => fabric::ROCE_V2_LINK_LOCAL,
        IpAddr::V6(_) => fabric::ROCE_V2_IPV6,
    };
    let allowed = |gid: &Gid| gid.bytes != [0; 16] && (wanted < 0 || wanted == gid.index.into());
    let gid = table.filter(allowed).min_by_key(fabric_of)?;
    let fabric = fabric_of(&gid);
    let port = Port {
        gid: gid.bytes,
        lid: attributes.lid,
        fabric,
        prefix: if fabric == fabric::INFINIBAND { 64 } else { prefix_of(gid.bytes) },
        mtu: attributes.active_mtu as u8,
        needs_grh: attributes.flags & GRH_REQUIRED,
        ..Port::default()
    };
    Some((gid.index, port))
}

/// The length of the netmask of the interface that has this address, as bits of a GID.
fn prefix_of(gid: [u8; 16]) -> u8 {
    let ip = Ipv6Addr::from(gid).to_canonical();
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces.find(|it| it.ip() == ip).map_or(64, |it| match it.addr {
        IfAddr::V4(address) => 96 + address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    })
}

pub fn mtu_code(mtu: u32) -> u8 {
    if mtu <= 5 { mtu as u8 } else { (mtu.max(256).ilog2() - 7) as u8 }
}
