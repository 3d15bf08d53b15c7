//! Turns a job and its hosts' hardware into the order that starts it.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use convoy_rte::system::random;

use super::job::Job;
use super::options::StdinTarget;
use crate::Result;
use crate::node::protocol::{HERE, Host, HostId, Input, Launch, RankPlan};
use crate::plan::binding::bind;
use crate::plan::mapping::{Map, Mapper};
use crate::topology::{Topology, format_list};

pub type Topologies = BTreeMap<HostId, Topology>;

impl Job {
    fn with_mapper<T>(&self, action: impl FnOnce(Mapper<'_>) -> T) -> T {
        let counts: Vec<_> = self.options.sections.iter().map(|section| section.count).collect();
        action(Mapper { policy: &self.policy, shares: &self.allocation.shares, counts: &counts })
    }

    /// The other hosts that will get ranks, or all of them if only they can tell which will.
    pub fn hosts_to_reach(&self) -> Result<Vec<Host>> {
        let mut wanted = vec![false; self.allocation.hosts.len()];
        self.with_mapper(|mapper| {
            if mapper.depends_on_hardware() {
                mapper.shares.iter().flatten().for_each(|share| wanted[share.host as usize] = true);
            } else {
                mapper
                    .map(|_, _| 1)?
                    .seats
                    .iter()
                    .for_each(|seat| wanted[seat.host as usize] = true);
            }
            let others = self.allocation.hosts.iter().filter(|host| host.id != HERE);
            Ok(others.filter(|host| wanted[host.id as usize]).cloned().collect())
        })
    }

    pub fn lay_out(&self, topologies: &Topologies) -> Result<Launch> {
        let objects = |host, level| {
            topologies.get(&host).map_or(1, |known| known.objects(level).len() as u32)
        };
        let Map { seats, universe_size } = self.with_mapper(|mapper| mapper.map(objects))?;
        let hosts = &self.allocation.hosts;
        let mut crowded = vec![false; hosts.len()];
        let mut ranks: Vec<_> = (seats.iter())
            .map(|seat| RankPlan {
                host: seat.host,
                program: seat.program,
                cpus: Vec::new(),
                input: Input::Nothing,
            })
            .collect();

        let mut by_host: Vec<_> = (0..seats.len()).collect();
        by_host.sort_by_key(|&rank| (seats[rank].host, seats[rank].ordinal));
        for neighbours in by_host.chunk_by(|&one, &next| seats[one].host == seats[next].host) {
            let theirs: Vec<_> = neighbours.iter().map(|&rank| seats[rank]).collect();
            let host = theirs[0].host;
            let binding = bind(&self.policy, &topologies[&host], &theirs)
                .map_err(|problem| format!("on {}: {problem}", hosts[host as usize].name))?;
            crowded[host as usize] = binding.crowded;
            neighbours.iter().zip(binding.cpus).for_each(|(&rank, cpus)| ranks[rank].cpus = cpus);
        }
        self.route_input(&mut ranks)?;

        let no_randomness = |cause| format!("cannot draw the job's secret: {cause}");
        Ok(Launch {
            id: u64::from_ne_bytes(random().map_err(no_randomness)?),
            secret: random().map_err(no_randomness)?,
            universe_size,
            host_names: hosts.iter().map(|host| host.name.clone()).collect(),
            crowded,
            programs: self.programs.clone(),
            ranks,
            search_path: std::env::var_os("PATH").unwrap_or_default(),
            interactive: std::io::stdout().is_terminal(),
            prefix: self.options.prefix.clone().map(Into::into),
        })
    }

    fn route_input(&self, ranks: &mut [RankPlan]) -> Result<()> {
        let last = ranks.len() - 1;
        match self.options.stdin {
            StdinTarget::Nobody => {}
            StdinTarget::All => ranks.iter_mut().for_each(|plan| plan.input = Input::Forwarded),
            StdinTarget::Rank(rank) => {
                let plan = ranks.get_mut(rank as usize);
                let plan =
                    plan.ok_or_else(|| format!("--stdin {rank}: the ranks are 0 to {last}"))?;
                // Only the foreground process group may read a terminal, and a rank has its own group.
                let direct = plan.host == HERE && !std::io::stdin().is_terminal();
                plan.input = if direct { Input::Inherited } else { Input::Forwarded };
            }
        }
        Ok(())
    }
}

/// A line for each rank.
pub fn report(launch: &Launch) -> String {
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
