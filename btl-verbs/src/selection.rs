//! Chooses which of a host's ports a rank uses.

use std::cmp::Reverse;

use crate::address::{PortAddress, fabric};

/// A port is left out if the best is more than this many times faster. It would add little, and is
/// often on the management network.
const MAX_SPEED_RATIO: u32 = 4;

/// Returns the indices of at most `count` ports, best first. Ranks that give different values of
/// `turn` take turns among the ports that are equally good for them.
pub fn choose_ports(ports: &[PortAddress], count: usize, turn: usize) -> Vec<usize> {
    // RoCE with no IP address is seldom meant for use, and reaches no further than its switch.
    let is_configured = |port: &PortAddress| port.fabric < fabric::ROCE_V2_LINK_LOCAL;
    let merit = |port: &&PortAddress| (!is_configured(port), Reverse(port.speed), port.fabric);
    let Some(best) = ports.iter().min_by_key(merit) else { return Vec::new() };
    let is_good = |&index: &usize| {
        let port = &ports[index];
        port.fabric == best.fabric && u32::from(port.speed) * MAX_SPEED_RATIO >= best.speed.into()
    };
    let mut chosen: Vec<_> = (0..ports.len()).filter(is_good).collect();
    let common = chosen[0];
    let order = |&index: &usize| (Reverse(ports[index].speed), Reverse(ports[index].is_near));
    chosen.sort_by_key(order);
    for equals in chosen.chunk_by_mut(|one, other| order(one) == order(other)) {
        equals.rotate_left(turn % equals.len());
    }
    chosen.truncate(count);
    // Where each rail is a network of its own, ranks in different NUMA nodes need one in common.
    if count > 1 && !chosen.contains(&common) {
        chosen[count - 1] = common;
    }
    chosen
}
