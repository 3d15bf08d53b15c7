//! Which host each rank goes to, and which of the host's objects.

use std::collections::HashMap;

use convoy_topology::Level;

use super::MAX_RANKS;
use super::hosts::Share;
use super::policy::{MapBy, PerHost, Policy, RankBy};
use crate::Result;
use crate::node::protocol::{HERE, HostId};

/// One rank's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat {
    pub program: u32,
    pub host: HostId,
    /// How many ranks were placed on the host before this one.
    pub ordinal: u32,
    /// Which of the host's objects it was mapped to, if the policy names a kind.
    pub object: u32,
}

pub struct Map {
    /// Indexed by rank.
    pub seats: Vec<Seat>,
    pub universe_size: u32,
}

pub struct Mapper<'a> {
    pub policy: &'a Policy,
    /// For each program, its hosts.
    pub shares: &'a [Vec<Share>],
    /// For each program, its ranks. `None` is as many as there is room for.
    pub counts: &'a [Option<u32>],
}

/// What is left of a host for one program.
struct Room {
    host: HostId,
    free: u32,
    most: u32,
    given: u32,
}

impl Mapper<'_> {
    /// Whether the hosts' hardware decides which of them get ranks.
    pub fn depends_on_hardware(&self) -> bool {
        matches!(self.policy.map_by, MapBy::PerObject(_, level) if level != Level::Host)
            || self.shares.iter().flatten().any(|share| share.slots.is_none())
    }

    /// `objects` says how many objects of a kind a host has, which is at least one.
    pub fn map(&self, objects: impl Fn(HostId, Level) -> u32) -> Result<Map> {
        self.map_beside(HashMap::new(), objects)
    }

    /// The same, on hosts where other jobs have `used` some slots.
    pub fn map_beside(
        &self,
        mut used: HashMap<HostId, u32>,
        objects: impl Fn(HostId, Level) -> u32,
    ) -> Result<Map> {
        let policy = self.policy;
        let (mut seats, mut universe) = (Vec::new(), HashMap::new());
        for (program, (shares, &count)) in self.shares.iter().zip(self.counts).enumerate() {
            let room = |share: &Share| {
                let cpus = || {
                    (objects(share.host, policy.cpu()) / policy.cpus_per_rank.unwrap_or(1)).max(1)
                };
                let slots = share.slots.unwrap_or_else(cpus);
                universe
                    .entry(share.host)
                    .and_modify(|most| *most = slots.max(*most))
                    .or_insert(slots);
                let mut most = share.max_slots.unwrap_or(MAX_RANKS);
                if policy.no_oversubscription || slots == 0 {
                    most = most.min(slots);
                }
                let wanted = self.capacity(|level| objects(share.host, level)).unwrap_or(slots);
                let used = used.get(&share.host).copied().unwrap_or(0);
                let most = most.saturating_sub(used);
                Room {
                    host: share.host,
                    free: wanted.saturating_sub(used).min(most),
                    most,
                    given: 0,
                }
            };
            let usable = shares.iter().filter(|share| share.host != HERE || !policy.no_local);
            let mut rooms: Vec<_> = usable.map(room).collect();
            let count = self.check_count(count, &rooms, seats.len())?;

            let first = seats.len();
            for host in self.deal(count, &mut rooms) {
                let used = used.entry(host).or_insert(0);
                let object = match policy.map_by {
                    MapBy::Object(level) => *used % objects(host, level),
                    MapBy::PerObject(each, _) => *used / each,
                    _ => 0,
                };
                seats.push(Seat { program: program as u32, host, ordinal: *used, object });
                *used += 1;
            }
            if let Some(rank_by) = policy.rank_by {
                reorder(&mut seats[first..], rank_by, shares);
            }
        }
        let slots = universe.into_values().fold(0, u32::saturating_add);
        Ok(Map { universe_size: slots.clamp(seats.len() as u32, i32::MAX as u32), seats })
    }

    /// How many ranks a host gets, where the policy says so and its slots do not.
    fn capacity(&self, objects: impl Fn(Level) -> u32) -> Option<u32> {
        let by_objects = match self.policy.map_by {
            MapBy::PerObject(each, level) => Some(each.saturating_mul(objects(level))),
            _ => None,
        };
        let by_host =
            self.policy.per_host.map(|(PerHost::AtMost(each) | PerHost::EachRound(each))| each);
        by_objects.into_iter().chain(by_host).min()
    }

    fn check_count(&self, count: Option<u32>, rooms: &[Room], placed: usize) -> Result<u32> {
        let total = |part: fn(&Room) -> u32| rooms.iter().map(part).fold(0, u32::saturating_add);
        let (free, most) = (total(|room| room.free), total(|room| room.most));
        let count = count.unwrap_or(free);
        let is_exact = matches!(self.policy.map_by, MapBy::PerObject(..))
            || matches!(self.policy.per_host, Some(PerHost::AtMost(_)));
        if count == 0 {
            Err("the hosts have no free slot; give -n, or more hosts".into())
        } else if placed + count as usize > MAX_RANKS as usize {
            Err(format!("a job can have at most {MAX_RANKS} ranks"))
        } else if count > most {
            let limit = if self.policy.no_oversubscription {
                "without oversubscribing"
            } else {
                "(max_slots)"
            };
            Err(format!(
                "{count} ranks do not fit: the hosts take {most} {limit}; ask for fewer, or add hosts"
            ))
        } else if count > free && is_exact {
            Err(format!(
                "{count} ranks do not fit: -N or --map-by ppr places only {free}; raise it, or add hosts"
            ))
        } else {
            Ok(count)
        }
    }

    /// The hosts of `count` ranks, which are known to fit, in order.
    fn deal(&self, count: u32, rooms: &mut [Room]) -> Vec<HostId> {
        let mut dealt = Vec::new();
        let (first_helping, later_helping) = match (self.policy.map_by, self.policy.per_host) {
            (MapBy::Node, _) => (1, 1),
            (_, Some(PerHost::EachRound(each))) => (each, each),
            _ => (u32::MAX, 1),
        };
        let mut go_round = |helping: u32, limit: fn(&Room) -> u32| {
            let mut open: Vec<_> = rooms.iter_mut().collect();
            while dealt.len() < count as usize && !open.is_empty() {
                open.retain_mut(|room| {
                    let given =
                        helping.min(limit(room) - room.given).min(count - dealt.len() as u32);
                    dealt.extend(std::iter::repeat_n(room.host, given as usize));
                    room.given += given;
                    room.given < limit(room)
                });
            }
        };
        go_round(first_helping, |room| room.free);
        go_round(later_helping, |room| room.most);
        if first_helping < u32::MAX {
            return dealt;
        }
        // The ranks beyond the slots join their hosts' others.
        rooms.iter().flat_map(|room| std::iter::repeat_n(room.host, room.given as usize)).collect()
    }
}

fn reorder(seats: &mut [Seat], rank_by: RankBy, shares: &[Share]) {
    let places: HashMap<_, _> = shares.iter().map(|share| share.host).zip(0_u32..).collect();
    let mut counters = HashMap::new();
    let mut next =
        |host, object| *counters.entry((host, object)).and_modify(|n| *n += 1).or_insert(0);
    let key = |&Seat { host, object, .. }: &Seat| match rank_by {
        RankBy::Slot => (places[&host], 0, 0),
        RankBy::Node => (next(host, 0), places[&host], 0),
        RankBy::Fill => (places[&host], object, 0),
        RankBy::Object => (places[&host], next(host, object), object),
        RankBy::Span => (next(host, object), places[&host], object),
    };
    let mut keyed: Vec<_> = seats.iter().map(key).zip(seats.iter().copied()).collect();
    keyed.sort_by_key(|&(key, _)| key);
    seats.iter_mut().zip(keyed).for_each(|(seat, (_, sorted))| *seat = sorted);
}
