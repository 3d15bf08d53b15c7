use std::net::Ipv6Addr;

use rdma_sys::{IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2, ibv_port_attr};

use crate::address::{Address, Path, PortAddress};
use crate::discovery::{choose_gid, choose_pkey, mtu_code, roce_traffic_class};
use crate::ibv::Gid;

fn choose(
    link_layer: u8,
    flags: u8,
    table: &[(u32, &str)],
    wanted: i32,
) -> Option<(u8, PortAddress)> {
    // SAFETY: the attributes are integers.
    let blank = unsafe { std::mem::zeroed() };
    let attributes = ibv_port_attr { link_layer, flags, lid: 7, active_mtu: 5, ..blank };
    let gid = |(index, &(kind, text)): (u8, &(u32, &str))| Gid {
        index,
        kind,
        bytes: text.parse::<Ipv6Addr>().unwrap().octets(),
    };
    let (index, port) = choose_gid(&attributes, (0..).zip(table).map(gid), wanted)?;
    Some((index, PortAddress { pkey: 0xffff, ..port }))
}

fn infiniband(gid: &str, flags: u8) -> PortAddress {
    choose(1, flags, &[(IBV_GID_TYPE_IB, gid)], -1).unwrap().1
}

fn roce(gid: &str) -> PortAddress {
    PortAddress {
        subnet_prefix_len: 120,
        ..choose(2, 0, &[(IBV_GID_TYPE_ROCE_V2, gid)], -1).unwrap().1
    }
}

fn process(rank: u64, ports: &[PortAddress]) -> Address {
    let mut address = Address { rank, port_count: ports.len() as u32, ..Address::default() };
    address.ports[..ports.len()].copy_from_slice(ports);
    address
}

#[test]
fn infiniband_is_addressed_by_lid_with_a_route_header_only_where_a_port_needs_one() {
    let (here, there) =
        (infiniband("fe80::1", 0), PortAddress { lid: 9, mtu: 4, ..infiniband("fe80::2", 0) });
    assert_eq!(here.path_to(&there), Path { lid: 9, gid: None, mtu: 4 });
    let strict = infiniband("fe80::3", 1);
    assert_eq!(here.path_to(&strict), Path { lid: 7, gid: Some(strict.gid), mtu: 5 });
    assert_eq!(strict.path_to(&here).gid, Some(here.gid));
}

#[test]
fn roce_takes_its_best_gid_and_always_has_a_route_header() {
    let (v1, v2) = (IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2);
    let ipv4 = "::ffff:192.0.2.1";
    let table = [(v1, ipv4), (v2, "fe80::1"), (v2, "::"), (v2, "2001:db8::1"), (v2, ipv4)];
    let index = |len: usize, wanted| choose(2, 0, &table[..len], wanted).map(|it| it.0);
    assert_eq!(
        [5, 4, 3, 1, 0].map(|len| index(len, -1)),
        [Some(4), Some(3), Some(1), Some(0), None]
    );
    assert_eq!([index(5, 1), index(5, 2)], [Some(1), None]);
    let port = roce(ipv4);
    assert_eq!(port.path_to(&port), Path { lid: 0, gid: Some(port.gid), mtu: 5 });
}

#[test]
fn both_ends_pair_the_ports_that_share_a_fabric_and_a_subnet() {
    let a =
        process(0, &[infiniband("fe80::1", 0), infiniband("fec0::1", 0), roce("::ffff:192.0.2.1")]);
    let b = process(1, &[roce("::ffff:192.0.2.2"), infiniband("fec0::2", 0), roce("fe80::2")]);
    assert_eq!(a.port_pairs_with(&b), Ok(vec![(1, 1), (2, 0)]));
    assert_eq!(b.port_pairs_with(&a), Ok(vec![(1, 1), (0, 2)]));
}

#[test]
fn roce_crosses_subnets_only_if_both_ends_say_that_it_is_routed() {
    let (near, far) = (roce("::ffff:192.0.2.1"), roce("::ffff:198.51.100.1"));
    let pairs = |a, b| {
        process(0, &[PortAddress { routed: a, ..near }])
            .port_pairs_with(&process(1, &[PortAddress { routed: b, ..far }]))
    };
    assert!(pairs(1, 0).unwrap_err().contains("RoCE v2 198.51.100.1"));
    assert_eq!(pairs(1, 1), Ok(vec![(0, 0)]));
}

#[test]
fn every_pair_that_may_be_joined_is_listed_with_the_likeliest_first() {
    let port = |speed, is_near| PortAddress { speed, is_near, ..infiniband("fe80::1", 0) };
    let two = process(0, &[port(1000, 0), port(1000, 0)]);
    assert_eq!(two.port_pairs_with(&two), Ok(vec![(0, 0), (1, 1), (0, 1), (1, 0)]));
    let one = process(1, &[port(2000, 0)]);
    let mixed = process(0, &[port(1000, 1), port(2000, 0), port(2000, 1)]);
    assert_eq!(mixed.port_pairs_with(&one), Ok(vec![(2, 0), (1, 0), (0, 0)]));
}

#[test]
fn the_partition_is_the_first_with_full_membership_unless_one_is_named() {
    let choose = |wanted| choose_pkey([0x7fff, 0, 0x8005, 0x8006].into_iter(), wanted);
    let expected = [Some((2, 0x8005)), Some((3, 0x8006)), Some((0, 0x7fff)), None];
    assert_eq!([0, 6, 0xffff, 7].map(choose), expected);
    assert_eq!(choose_pkey([0, 0x7fff].into_iter(), 0), Some((1, 0x7fff)));
    let member = |pkey| process(0, &[PortAddress { pkey, ..infiniband("fe80::1", 0) }]);
    let joins = |(one, other)| member(one).port_pairs_with(&member(other)).is_ok();
    assert_eq!(
        [(0xffff, 0x7fff), (0x7fff, 0x7fff), (0x8005, 0xffff)].map(joins),
        [true, false, false]
    );
}

#[test]
fn roce_takes_the_sites_traffic_class_or_the_lossless_one() {
    let shown = ["Global tclass=160\n", "", "src_ip=1.1.1.2,tclass=16\n"];
    assert_eq!(shown.map(roce_traffic_class), [160, 106, 106]);
}

#[test]
fn an_mtu_is_bytes_or_a_code() {
    assert_eq!([4, 100, 256, 1500, 4096].map(mtu_code), [4, 1, 1, 3, 5]);
}
