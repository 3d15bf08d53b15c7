//! Which CPUs each rank of one host may use.

use std::collections::BTreeSet;

use convoy_topology::{Cpu, Level, Topology, group};

use super::mapping::Seat;
use super::policy::{MapBy, Policy};
use crate::Result;

const FROM_THE_TOP: &[Level] = &[Level::Package, Level::Numa, Level::Core, Level::Thread];

#[derive(Debug)]
pub struct Binding {
    /// For each seat, its CPUs in ascending order; none if it is not bound.
    pub cpus: Vec<Vec<u32>>,
    /// Some ranks have to take turns on a CPU.
    pub crowded: bool,
}

/// `seats` are all of the host's, in order of ordinal.
pub fn bind(policy: &Policy, topology: &Topology, seats: &[Seat]) -> Result<Binding> {
    let ranks = seats.len();
    let mapped_to = match policy.map_by {
        MapBy::Object(level) | MapBy::PerObject(_, level) => level,
        _ => Level::Host,
    };
    let level = match (policy.bind_to, policy.cpus_per_rank) {
        (Some(level), _) => Some(level),
        (None, Some(_)) => Some(policy.cpu()),
        (None, None) if ranks > topology.parallelism => Some(Level::Host),
        (None, None) => Some(mapped_to).filter(|&level| level != Level::Host),
    };
    let sets = match level {
        Some(Level::Host) => {
            return Ok(Binding {
                cpus: vec![Vec::new(); ranks],
                crowded: ranks > topology.parallelism,
            });
        }
        Some(level) => to_objects(policy, topology, seats, mapped_to, level)?,
        None => share_out(&topology.cpus, ranks, FROM_THE_TOP),
    };
    let ids =
        |set: &Vec<Cpu>| Vec::from_iter(set.iter().map(|cpu| cpu.id).collect::<BTreeSet<_>>());
    let cpus: Vec<_> = sets.iter().map(ids).collect();
    Ok(Binding { crowded: ranks > topology.parallelism || is_overloaded(&cpus), cpus })
}

/// Gives each rank its own part of `cpus`, which are enough, splitting as few objects as it can.
fn share_out(cpus: &[Cpu], ranks: usize, levels: &[Level]) -> Vec<Vec<Cpu>> {
    let Some((&level, lower)) = levels.split_first().filter(|_| ranks > 1) else {
        return vec![cpus.to_vec(); ranks];
    };
    let objects = group(cpus, level);
    if ranks <= objects.len() && level != Level::Package && level != Level::Numa {
        let bound = |rank: usize| rank * objects.len() / ranks;
        return (0..ranks).map(|rank| objects[bound(rank)..bound(rank + 1)].concat()).collect();
    }
    if ranks < objects.len() {
        return share_out(cpus, ranks, lower);
    }
    // One each; then each next rank goes where it gets the most CPUs.
    let mut counts = vec![1; objects.len()];
    for _ in objects.len()..ranks {
        let roomier = |&one: &usize, &other: &usize| {
            (objects[other].len() * (counts[one] + 1))
                .cmp(&(objects[one].len() * (counts[other] + 1)))
        };
        let roomiest = (0..objects.len()).min_by(roomier).unwrap_or(0);
        counts[roomiest] += 1;
    }
    objects.iter().zip(counts).flat_map(|(object, count)| share_out(object, count, lower)).collect()
}

/// Gives each rank the least used objects at `level` that overlap the object it was mapped to.
fn to_objects(
    policy: &Policy,
    topology: &Topology,
    seats: &[Seat],
    mapped_to: Level,
    level: Level,
) -> Result<Vec<Vec<Cpu>>> {
    let mapped_to = match (mapped_to, policy.cpus_per_rank) {
        // Several CPUs cannot come out of one, so take them from the whole host.
        (Level::Core | Level::Thread, Some(2..))
            if mapped_to == level || level == Level::Thread =>
        {
            Level::Host
        }
        (Level::Host, None) => policy.cpu(),
        _ => mapped_to,
    };
    let by_ordinal = !matches!(policy.map_by, MapBy::PerObject(_, level) if level == mapped_to);
    let (homes, targets) = (topology.objects(mapped_to), topology.objects(level));
    let overlapping = |home: &Vec<Cpu>| {
        let overlaps = |&target: &usize| targets[target].iter().any(|cpu| home.contains(cpu));
        (0..targets.len()).filter(overlaps).collect()
    };
    let candidates: Vec<Vec<usize>> = homes.iter().map(overlapping).collect();
    // `PE` counts CPUs, so with a larger object it is the object that counts.
    let is_cpu = matches!(level, Level::Core | Level::Thread);
    let wanted = policy.cpus_per_rank.filter(|_| is_cpu).unwrap_or(1) as usize;

    let mut loads = vec![0_u32; targets.len()];
    let choose = |seat: &Seat| {
        let home = if by_ordinal { seat.ordinal } else { seat.object };
        let mut chosen = candidates[home as usize % homes.len()].clone();
        if chosen.len() < wanted {
            let there = chosen.len();
            return Err(format!(
                "each rank is to have {wanted} CPUs (PE), but only {there} are allowed where it goes"
            ));
        }
        chosen.sort_by_key(|&target| loads[target]);
        chosen.truncate(wanted);
        chosen.iter().for_each(|&target| loads[target] += 1);
        Ok(chosen.iter().flat_map(|&target| targets[target].clone()).collect())
    };
    seats.iter().map(choose).collect()
}

fn is_overloaded(sets: &[Vec<u32>]) -> bool {
    let mut sorted: Vec<_> = sets.iter().collect();
    sorted.sort_unstable();
    sorted.chunk_by(|one, other| one == other).any(|sharers| sharers.len() > sharers[0].len())
}
