//! The job's hosts, and how many slots each program may fill on each.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;

use super::hostfile::{self, Entry, Slots};
use crate::Result;
use crate::node::protocol::{HERE, Host, HostId};

/// What the user said about one program's hosts.
#[derive(Clone, Default)]
pub struct Selection {
    /// Each file, with what a bare name in it means.
    pub files: Vec<(PathBuf, Slots)>,
    pub list: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub host: HostId,
    /// `None` is one for each core.
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

pub struct Allocation {
    /// Indexed by id. This host comes first, whether or not it is used.
    pub hosts: Vec<Host>,
    /// For each program, its hosts in the order given.
    pub shares: Vec<Vec<Share>>,
    /// Every host that the job, or one that it spawns, may use without naming it.
    pub pool: Vec<Share>,
    ids: HashMap<String, HostId>,
}

impl Allocation {
    pub fn new<'a>(
        own_name: &str,
        granted: &[Entry],
        selections: impl Iterator<Item = &'a Selection>,
    ) -> Result<Self> {
        let mut this = Self::of_this_host(own_name);
        for selection in selections {
            let shares = this.select(selection, granted)?;
            this.shares.push(shares);
        }
        // A program with no hosts of its own may use everyone else's.
        let mut seen = vec![false; this.hosts.len()];
        let mut all = this.shares.concat();
        all.retain(|share| !std::mem::replace(&mut seen[share.host as usize], true));
        if all.is_empty() {
            all.push(Share { host: HERE, slots: None, max_slots: None });
        }
        this.shares
            .iter_mut()
            .filter(|shares| shares.is_empty())
            .for_each(|shares| shares.clone_from(&all));
        Ok(Self { pool: all, ..this })
    }

    /// For a spawned job, whose programs use the parent's `pool` unless they name hosts. They may
    /// name any.
    pub fn beside<'a>(
        own_name: &str,
        pool: &[Entry],
        selections: impl Iterator<Item = &'a Selection>,
    ) -> Result<Self> {
        let mut this = Self::of_this_host(own_name);
        this.pool = this.merge(pool, Slots::Count(1));
        if this.pool.is_empty() {
            this.pool.push(Share { host: HERE, slots: None, max_slots: None });
        }
        for selection in selections {
            let mut shares = match selection.files.is_empty() {
                true => this.merge(&selection.list, Slots::Cores),
                false => this.select(selection, &[])?,
            };
            for share in &mut shares {
                if let Some(known) = this.pool.iter().find(|known| known.host == share.host) {
                    *share = Share { slots: share.slots.or(known.slots), ..*known };
                }
            }
            this.shares.push(if shares.is_empty() { this.pool.clone() } else { shares });
        }
        Ok(this)
    }

    fn of_this_host(own_name: &str) -> Self {
        let here = Host { id: HERE, name: own_name.to_owned(), user: None };
        Self { hosts: vec![here], shares: Vec::new(), pool: Vec::new(), ids: HashMap::new() }
    }

    /// Adds up a list of hosts' names and numbers for each of `hosts`.
    pub fn tally(&self, load: &[(String, u32)]) -> HashMap<HostId, u32> {
        let mut totals = HashMap::new();
        for (name, ranks) in load {
            let is_here = name.eq_ignore_ascii_case(&self.hosts[HERE as usize].name);
            if let Some(&host) =
                self.ids.get(&name.to_ascii_lowercase()).or(is_here.then_some(&HERE))
            {
                *totals.entry(host).or_default() += ranks;
            }
        }
        totals
    }

    /// With both a file and a list, the list picks from the file. What a batch system has
    /// `granted` stands in for a missing file.
    fn select(&mut self, selection: &Selection, granted: &[Entry]) -> Result<Vec<Share>> {
        let (mut entries, mut bare) = (Vec::new(), Slots::Cores);
        for (path, meaning) in &selection.files {
            entries.extend(hostfile::read(path)?);
            bare = *meaning;
        }
        let mut source = "the hostfile";
        if selection.files.is_empty() {
            (entries, bare, source) = (granted.to_vec(), Slots::Count(1), "the batch allocation");
        }
        let filed = self.merge(&entries, bare);
        if filed.is_empty() {
            return Ok(self.merge(&selection.list, Slots::Count(1)));
        }
        if selection.list.is_empty() {
            return Ok(filed);
        }
        let pick = |listed: Share| match filed.iter().find(|share| share.host == listed.host) {
            Some(share) => Ok(Share { slots: listed.slots.or(share.slots), ..*share }),
            None => Err(listed.host),
        };
        let picked: Result<_, _> =
            self.merge(&selection.list, Slots::Cores).into_iter().map(pick).collect();
        picked.map_err(|host| {
            format!("{} is in --host, but not in {source}", self.hosts[host as usize].name)
        })
    }

    /// The slots of a host that is named several times add up, a bare name counting as one.
    fn merge(&mut self, entries: &[Entry], bare: Slots) -> Vec<Share> {
        let (mut merged, mut places) = (Vec::<(HostId, Slots, Option<u32>)>::new(), HashMap::new());
        for entry in entries {
            let host = self.identify(entry);
            let place = *places.entry(host).or_insert(merged.len());
            let Some((_, slots, most)) = merged.get_mut(place) else {
                merged.push((host, entry.slots, entry.max_slots));
                continue;
            };
            let number = |slots| if let Slots::Count(count) = slots { count } else { 1 };
            *slots = Slots::Count(number(*slots).saturating_add(number(entry.slots)));
            *most = most.zip(entry.max_slots).map(|(one, other)| one.saturating_add(other));
        }
        let share = |(host, slots, max_slots)| match (slots, bare) {
            (Slots::Count(count), _) | (Slots::Unstated, Slots::Count(count)) => {
                Share { host, slots: Some(count), max_slots }
            }
            _ => Share { host, slots: None, max_slots },
        };
        merged.into_iter().map(share).collect()
    }

    fn identify(&mut self, entry: &Entry) -> HostId {
        *self.ids.entry(entry.name.to_ascii_lowercase()).or_insert_with_key(|name| {
            if is_this_host(name, &self.hosts[HERE as usize].name.to_ascii_lowercase()) {
                return HERE;
            }
            let id = self.hosts.len() as HostId;
            self.hosts.push(Host { id, name: entry.name.clone(), user: entry.user.clone() });
            id
        })
    }
}

fn is_this_host(name: &str, own_name: &str) -> bool {
    let short_name = own_name.split('.').next().unwrap_or_default();
    if [own_name, short_name, "localhost", "localhost.localdomain"].contains(&name) {
        return true;
    }
    if let Ok(address) = name.parse() {
        return is_own_address(address);
    }
    // Only the resolver knows whether `a.example.org` is the host that calls itself `a`.
    name.split('.').next() == Some(own_name)
        && (name, 0)
            .to_socket_addrs()
            .is_ok_and(|mut found| found.any(|at| is_own_address(at.ip())))
}

fn is_own_address(address: IpAddr) -> bool {
    address.is_loopback()
        || if_addrs::get_if_addrs()
            .is_ok_and(|all| all.iter().any(|interface| interface.ip() == address))
}
