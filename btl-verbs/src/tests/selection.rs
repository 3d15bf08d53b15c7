use crate::address::PortAddress;
use crate::address::fabric::{INFINIBAND, ROCE_V2_IPV4, ROCE_V2_LINK_LOCAL};
use crate::selection::choose_ports;

fn port(fabric: u8, gigabits: u16, is_near: bool) -> PortAddress {
    PortAddress { fabric, speed: 10 * gigabits, is_near: is_near.into(), ..Default::default() }
}

#[test]
fn only_the_best_kind_of_port_is_used_and_no_slow_one() {
    let choose = |ports: &[(u8, u16)]| {
        choose_ports(
            &Vec::from_iter(ports.iter().map(|&(fabric, speed)| port(fabric, speed, false))),
            4,
            0,
        )
    };
    assert_eq!(choose(&[(ROCE_V2_IPV4, 25), (INFINIBAND, 200)]), [1]);
    assert_eq!(choose(&[(ROCE_V2_IPV4, 200), (INFINIBAND, 200)]), [1]);
    assert_eq!(choose(&[(INFINIBAND, 10), (ROCE_V2_IPV4, 200)]), [1]);
    assert_eq!(choose(&[(ROCE_V2_LINK_LOCAL, 100), (ROCE_V2_IPV4, 25)]), [1]);
    assert_eq!(choose(&[(INFINIBAND, 40), (INFINIBAND, 100), (INFINIBAND, 200)]), [2, 1]);
}

/// It is a DGX H100: eight ports for computing, in two NUMA nodes, and two for storage.
#[test]
fn ranks_take_turns_among_the_ports_near_them_and_share_one_with_all() {
    let seen_from = |node| {
        let compute = (0..8).map(|index| port(INFINIBAND, 400, index / 4 == node));
        Vec::from_iter(compute.chain([port(ROCE_V2_IPV4, 200, true); 2]))
    };
    assert_eq!(choose_ports(&seen_from(0), 4, 1), [1, 2, 3, 0]);
    assert_eq!(choose_ports(&seen_from(1), 4, 6), [6, 7, 4, 0]);
    assert_eq!(choose_ports(&seen_from(1), 1, 5), [5]);
}
