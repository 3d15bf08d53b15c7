//! The reports that options such as `--report-bindings` ask for: on hosts, on their hardware, and
//! on ranks.

use std::collections::BTreeMap;

use convoy_topology::Level;
use convoy_topology::cpus::format_list;

use crate::job::Job;
use crate::plan::cpuset;
use crate::plan::hosts::{Allocation, HostSlots};
use crate::plan::placement::Topologies;
use crate::protocol::{Exit, HostId, Launch, RankPlan};

/// Returns the reports on the allocation and on the hosts' topologies. They are printed before the
/// ranks are placed, so that they appear even if placement fails.
pub fn hosts_report(job: &Job, topologies: &Topologies) -> String {
    let Allocation { hosts, pool, .. } = &job.allocation;
    let mut report = String::new();
    for HostSlots { host, slots, max_slots } in
        pool.iter().filter(|_| job.options.display.allocation)
    {
        let cpus = || Some(topologies.get(host)?.objects(job.policies[0].cpu_level()).len() as u32);
        let slots = slots.or_else(cpus).unwrap_or_default();
        let most = max_slots.map(|most| format!(" max_slots={most}")).unwrap_or_default();
        report += &format!("{}: slots={slots}{most}\n", hosts[*host as usize].name);
    }
    for (&host, topology) in topologies.iter().filter(|_| job.options.display.topology) {
        for (level, name) in [
            (Level::Package, "packages"),
            (Level::Numa, "NUMA nodes"),
            (Level::L3Cache, "L3 caches"),
            (Level::Core, "cores"),
        ] {
            let objects = topology.objects(level);
            let lists =
                Vec::from_iter(objects.iter().map(|it| format_list(&cpuset::sorted_ids(it))));
            report += &format!("{}: {name} [{}]\n", hosts[host as usize].name, lists.join("] ["));
        }
    }
    report
}

/// Returns a line for each rank, with its host and its CPUs.
pub fn bindings_report(launch: &Launch) -> String {
    let line = |(rank, plan): (usize, &RankPlan)| {
        let host = &launch.host_names[plan.host as usize];
        match plan.cpus.len() {
            0 => format!("rank {rank} on {host}: not bound\n"),
            1 => format!("rank {rank} on {host}: bound to CPU {}\n", plan.cpus[0]),
            _ => format!("rank {rank} on {host}: bound to CPUs {}\n", format_list(&plan.cpus)),
        }
    };
    launch.ranks.iter().enumerate().map(line).collect()
}

/// Returns each host's name and ranks, in the order of the hosts' lowest ranks.
fn ranks_by_host(launch: &Launch) -> Vec<(String, Vec<usize>)> {
    let mut hosts = BTreeMap::<HostId, Vec<usize>>::new();
    for (rank, plan) in launch.ranks.iter().enumerate() {
        hosts.entry(plan.host).or_default().push(rank);
    }
    let named = |(host, ranks)| (launch.host_names[host as usize].clone(), ranks);
    let mut hosts: Vec<(_, Vec<_>)> = hosts.into_iter().map(named).collect();
    hosts.sort_by_key(|(_, ranks)| ranks[0]);
    hosts
}

/// Returns lines such as `(alpha:0,1)`, as Intel MPI prints them.
pub fn rank_map_report(launch: &Launch) -> String {
    let line = |(host, ranks): (String, Vec<usize>)| {
        format!("({host}:{})\n", Vec::from_iter(ranks.iter().map(usize::to_string)).join(","))
    };
    ranks_by_host(launch).into_iter().map(line).collect()
}

/// Gathers the ranks' exit statuses, for `-print-all-exitcodes`.
pub struct ExitCodes {
    hosts: Vec<(String, Vec<usize>)>,
    statuses: BTreeMap<usize, u8>,
}

impl ExitCodes {
    pub fn new(launch: &Launch) -> Self {
        Self { hosts: ranks_by_host(launch), statuses: BTreeMap::new() }
    }

    pub fn record(&mut self, rank: u32, exit: Exit) {
        self.statuses.insert(rank as usize, exit.status());
    }

    /// Returns the report in Hydra's format. A rank that never started, or whose host was lost, is
    /// shown as `?`.
    pub fn report(&self) -> String {
        let status = |rank| self.statuses.get(rank).map_or("?".into(), u8::to_string);
        let hosts = self.hosts.iter().map(|(host, ranks)| {
            format!(" [{host}] {}", Vec::from_iter(ranks.iter().map(status)).join(","))
        });
        format!("Exit codes:{}\n", hosts.collect::<String>())
    }
}
