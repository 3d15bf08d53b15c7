//! The job's hosts, and how many slots each program may fill on each.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, ToSocketAddrs};

use convoy_topology::Topology;

use super::cpuset::CpuSet;
use super::hostfile::{Entry, Hostfile, Slots};
use super::rankfile::{HostName, Line};
use crate::Result;
use crate::protocol::{Host, HostId, MPIEXEC_HOST};

/// The hardware of each host that has reported it.
pub type Topologies = BTreeMap<HostId, Topology>;

/// The only host of a job that names none.
const MPIEXEC_HOST_SLOTS: HostSlots =
    HostSlots { host: MPIEXEC_HOST, slots: None, max_slots: None };

/// The hostfiles and the `--host` list that the user gave for one program.
#[derive(Clone, Default)]
pub struct HostSelection {
    pub files: Vec<Hostfile>,
    pub list: Vec<Entry>,
}

impl HostSelection {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.list.is_empty()
    }
}

/// The slots that a program may use on one host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostSlots {
    pub host: HostId,
    /// The number of slots. `None` means one for each core.
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

/// One line of a hostfile, or one item of a list of hosts.
#[derive(Clone, Copy, PartialEq)]
pub struct HostLine {
    pub host: HostId,
    /// The number of ranks that Hydra places on this line's host before it moves to the next line.
    /// It is `None` if the line uses Open MPI's `slots=`, which Hydra cannot read.
    pub ranks_per_round: Option<u32>,
}

/// The host and the CPUs that a rankfile gives one rank.
pub struct RankfileEntry {
    pub host: HostId,
    pub cpus: Option<CpuSet>,
}

/// The hosts that a job may use, and their slots.
#[derive(Default)]
pub struct Allocation {
    /// The hosts, indexed by id. This host comes first, whether or not it is used.
    pub hosts: Vec<Host>,
    /// For each program, its hosts in the order given.
    pub program_slots: Vec<Vec<HostSlots>>,
    /// For each program, the lines of its hostfile, in which a host may come several times.
    pub lines: Vec<Vec<HostLine>>,
    /// The rankfile's entries, indexed by rank. It is empty if there is no rankfile.
    pub rankfile_entries: Vec<RankfileEntry>,
    /// The hosts that this job and its spawned jobs may use without naming them.
    pub pool: Vec<HostSlots>,
    /// Whether no option, hostfile or batch system named a host. The job then runs on mpiexec's
    /// host, unless a rankfile names others.
    pub has_no_named_hosts: bool,
    id_by_name: HashMap<String, HostId>,
    own_addresses: OnceCell<Vec<IpAddr>>,
}

impl Allocation {
    /// Makes the allocation of a job. A program that names no host gets `default_hosts`. If that
    /// list is empty, it gets `batch_hosts`, which the batch system has allocated.
    pub fn new<'a>(
        own_name: &str,
        batch_hosts: &[Entry],
        default_hosts: &[Entry],
        selections: impl Iterator<Item = &'a HostSelection>,
    ) -> Result<Self> {
        let mut this = Self::with_only_this_host(own_name);
        for selection in selections {
            let uses_default = selection.is_empty() && !default_hosts.is_empty();
            let (program_slots, lines) = this
                .select_hosts(selection, if uses_default { default_hosts } else { batch_hosts })?;
            this.program_slots.push(program_slots);
            this.lines.push(lines);
        }
        // A program that still has no hosts may use those of all the other programs.
        let mut seen = HashSet::new();
        this.pool = this
            .program_slots
            .iter()
            .flatten()
            .filter(|it| seen.insert(it.host))
            .copied()
            .collect();
        this.has_no_named_hosts = this.pool.is_empty();
        if this.has_no_named_hosts {
            this.pool.push(MPIEXEC_HOST_SLOTS);
        }
        let first_program_lines = this.lines.iter().find(|lines| !lines.is_empty()).cloned();
        for (program_slots, lines) in this.program_slots.iter_mut().zip(&mut this.lines) {
            if program_slots.is_empty() {
                program_slots.clone_from(&this.pool);
                *lines = first_program_lines
                    .clone()
                    .unwrap_or(vec![HostLine { host: MPIEXEC_HOST, ranks_per_round: None }]);
            }
        }
        Ok(this)
    }

    /// Makes the allocation of a spawned job. A program uses the parent's `pool` unless it names
    /// hosts, which need not be in the pool.
    pub fn for_spawned_job<'a>(
        own_name: &str,
        pool: &[Entry],
        selections: impl Iterator<Item = &'a HostSelection>,
    ) -> Result<Self> {
        let mut this = Self::with_only_this_host(own_name);
        this.pool = this.sum_slots_by_host(pool, Slots::Count(1));
        if this.pool.is_empty() {
            this.pool.push(MPIEXEC_HOST_SLOTS);
        }
        let pool_slots = by_host(&this.pool);
        for selection in selections {
            let (mut program_slots, lines) = match selection.files.is_empty() {
                true => (
                    this.sum_slots_by_host(&selection.list, Slots::Cores),
                    this.host_lines(&selection.list),
                ),
                false => this.select_hosts(selection, &[])?,
            };
            for host_slots in &mut program_slots {
                if let Some(pool_slots) = pool_slots.get(&host_slots.host) {
                    *host_slots =
                        HostSlots { slots: host_slots.slots.or(pool_slots.slots), ..*pool_slots };
                }
            }
            this.program_slots.push(if program_slots.is_empty() {
                this.pool.clone()
            } else {
                program_slots
            });
            this.lines.push(lines);
        }
        Ok(this)
    }

    fn with_only_this_host(own_name: &str) -> Self {
        let here = Host { id: MPIEXEC_HOST, name: own_name.to_owned(), ..Host::default() };
        Self { hosts: vec![here], ..Self::default() }
    }

    /// Sets the slots of this host, if the job runs here only because nothing named a host.
    pub fn set_default_slots(&mut self, slots: u32) {
        if self.has_no_named_hosts {
            self.pool[0].slots = Some(slots);
            self.program_slots.fill(self.pool.clone());
        }
    }

    /// Records the host and the CPUs that a rankfile gives each rank. If the job has no hosts yet,
    /// it takes the rankfile's. Otherwise the rankfile's hosts must be among the job's.
    pub fn add_rankfile(&mut self, lines: Vec<Line>) -> Result<()> {
        if self.has_no_named_hosts {
            let entry = |line: &Line| match &line.host {
                HostName::Absolute(entry) => Some(entry.clone()),
                HostName::Relative(_) => None,
            };
            if let Some(entries) = lines.iter().map(entry).collect::<Option<Vec<_>>>() {
                self.pool = self.sum_slots_by_host(&entries, Slots::Count(1));
                self.program_slots.fill(self.pool.clone());
            }
        }
        let pool_slots = by_host(&self.pool);
        for (rank, Line { host, cpus }) in lines.into_iter().enumerate() {
            let (host_slots, name) = match host {
                HostName::Absolute(entry) => (pool_slots.get(&self.host_id(&entry)), entry.name),
                HostName::Relative(index) => (self.pool.get(index as usize), format!("+n{index}")),
            };
            let unknown =
                || format!("rank {rank} is on {name}, which is not among the job's hosts");
            self.rankfile_entries
                .push(RankfileEntry { host: host_slots.ok_or_else(unknown)?.host, cpus });
        }
        Ok(())
    }

    /// Adds up `used_slots`, whose items are a host name and a number of ranks, for each host of
    /// this job. Items that name any other host are ignored.
    pub fn ranks_on_each_host(&self, used_slots: &[(String, u32)]) -> HashMap<HostId, u32> {
        let mut totals = HashMap::new();
        for (name, ranks) in used_slots {
            let is_here = name.eq_ignore_ascii_case(&self.hosts[MPIEXEC_HOST as usize].name);
            if let Some(&host) =
                self.id_by_name.get(&name.to_ascii_lowercase()).or(is_here.then_some(&MPIEXEC_HOST))
            {
                *totals.entry(host).or_default() += ranks;
            }
        }
        totals
    }

    /// Returns one program's slots and host lines. If there is both a hostfile and a `--host` list,
    /// the list selects hosts from the file. If there is no hostfile, `batch_hosts` takes its
    /// place.
    fn select_hosts(
        &mut self,
        selection: &HostSelection,
        batch_hosts: &[Entry],
    ) -> Result<(Vec<HostSlots>, Vec<HostLine>)> {
        let HostSelection { files, list } = selection;
        let (entries, source) =
            match files.iter().map(Hostfile::read).collect::<Result<Vec<_>>>()? {
                read if read.is_empty() => (batch_hosts.to_vec(), "the batch allocation"),
                read => (read.concat(), "the hostfile"),
            };
        let lines = self.host_lines(if list.is_empty() { &entries } else { list });
        let from_files = self.sum_slots_by_host(&entries, Slots::Count(1));
        if from_files.is_empty() {
            return Ok((self.sum_slots_by_host(list, Slots::Count(1)), lines));
        }
        if list.is_empty() {
            return Ok((from_files, lines));
        }
        let (from_files, list_slots) =
            (by_host(&from_files), self.sum_slots_by_host(list, Slots::Cores));
        let pick = |list_slots: HostSlots| match from_files.get(&list_slots.host) {
            Some(host_slots) => {
                Ok(HostSlots { slots: list_slots.slots.or(host_slots.slots), ..*host_slots })
            }
            None => {
                let name = &self.hosts[list_slots.host as usize].name;
                Err(format!("{name} is in --host, but not in {source}"))
            }
        };
        Ok((list_slots.into_iter().map(pick).collect::<Result<_>>()?, lines))
    }

    /// Returns one item for each host. If a host has several entries, their slots are added, and an
    /// entry with no number counts as one. A host whose only entry has no number gets
    /// `default_slots`.
    fn sum_slots_by_host(&mut self, entries: &[Entry], default_slots: Slots) -> Vec<HostSlots> {
        let (mut merged, mut index_by_host) =
            (Vec::<(HostId, Slots, Option<u32>)>::new(), HashMap::new());
        for entry in entries {
            let host = self.host_id(entry);
            let index = *index_by_host.entry(host).or_insert(merged.len());
            let Some((_, slots, max_slots)) = merged.get_mut(index) else {
                merged.push((host, entry.slots, entry.max_slots));
                continue;
            };
            let number = |slots| if let Slots::Count(count) = slots { count } else { 1 };
            *slots = Slots::Count(number(*slots).saturating_add(number(entry.slots)));
            *max_slots =
                max_slots.zip(entry.max_slots).map(|(one, other)| one.saturating_add(other));
        }
        let host_slots = |(host, slots, max_slots)| match (slots, default_slots) {
            (Slots::Count(count), _) | (Slots::Unstated, Slots::Count(count)) => {
                HostSlots { host, slots: Some(count), max_slots }
            }
            _ => HostSlots { host, slots: None, max_slots },
        };
        merged.into_iter().map(host_slots).collect()
    }

    fn host_lines(&mut self, entries: &[Entry]) -> Vec<HostLine> {
        let line = |entry: &Entry| {
            let ranks = if let Slots::Count(count) = entry.slots { count } else { 1 };
            HostLine {
                host: self.host_id(entry),
                ranks_per_round: (!entry.has_open_mpi_syntax).then_some(ranks),
            }
        };
        entries.iter().map(line).collect()
    }

    /// Returns the id of an entry's host, and adds the host if it is new.
    fn host_id(&mut self, entry: &Entry) -> HostId {
        let key = entry.name.to_ascii_lowercase();
        if let Some(&id) = self.id_by_name.get(&key) {
            return id;
        }
        let id = if self.is_this_host(&key) { MPIEXEC_HOST } else { self.hosts.len() as HostId };
        if id != MPIEXEC_HOST {
            let Entry { name, user, port, .. } = entry.clone();
            self.hosts.push(Host { id, name, user, port, het_group: None, keeper: None });
        }
        self.id_by_name.insert(key, id);
        id
    }

    fn is_this_host(&self, name: &str) -> bool {
        let own_name = &*self.hosts[MPIEXEC_HOST as usize].name.to_ascii_lowercase();
        let short_name = own_name.split('.').next().unwrap_or_default();
        if [own_name, short_name, "localhost", "localhost.localdomain"].contains(&name) {
            return true;
        }
        if let Ok(address) = name.parse() {
            return self.is_own_address(address);
        }
        // Only the resolver knows whether `a.example.org` is the host that calls itself `a`.
        name.split('.').next() == Some(own_name)
            && (name, 0)
                .to_socket_addrs()
                .is_ok_and(|mut found| found.any(|at| self.is_own_address(at.ip())))
    }

    fn is_own_address(&self, address: IpAddr) -> bool {
        let find = || if_addrs::get_if_addrs().iter().flatten().map(|it| it.ip()).collect();
        address.is_loopback() || self.own_addresses.get_or_init(find).contains(&address)
    }
}

fn by_host(program_slots: &[HostSlots]) -> HashMap<HostId, HostSlots> {
    program_slots.iter().map(|&host_slots| (host_slots.host, host_slots)).collect()
}
