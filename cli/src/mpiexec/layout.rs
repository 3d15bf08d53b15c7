//! Turns a job and its hosts' hardware into the order that starts it.

use std::collections::{BTreeMap, HashMap};
use std::io::IsTerminal;

use convoy_rte::system::draw_job;
use convoy_topology::Topology;
use convoy_topology::cpus::format_list;

use super::job::Job;
use super::options::StdinTarget;
use crate::Result;
use crate::node::protocol::{HERE, Host, HostId, Input, Launch, RankPlan};
use crate::plan::binding::bind;
use crate::plan::mapping::{Map, Mapper};

pub type Topologies = BTreeMap<HostId, Topology>;

impl Job {
    fn mapper<'a>(&'a self, counts: &'a [Option<u32>]) -> Mapper<'a> {
        Mapper { policy: &self.policy, shares: &self.allocation.shares, counts }
    }

    fn counts(&self) -> Vec<Option<u32>> {
        self.options.sections.iter().map(|section| section.count).collect()
    }

    /// How many slots of each host the jobs before this one have taken.
    fn taken(&self) -> HashMap<HostId, u32> {
        self.allocation.tally(self.options.descent.as_ref().map_or(&[], |descent| &descent.load))
    }

    /// The other hosts that will get ranks, or all of them if only they can tell which will.
    pub fn hosts_to_reach(&self) -> Result<Vec<Host>> {
        let (mut wanted, counts) = (vec![false; self.allocation.hosts.len()], self.counts());
        let mapper = self.mapper(&counts);
        if mapper.depends_on_hardware() || self.options.sections.iter().any(|it| it.soft.is_some())
        {
            mapper.shares.iter().flatten().for_each(|share| wanted[share.host as usize] = true);
        } else {
            let Map { seats, .. } = mapper.map_beside(self.taken(), |_, _| 1)?;
            seats.iter().for_each(|seat| wanted[seat.host as usize] = true);
        }
        let others = self.allocation.hosts.iter().filter(|host| host.id != HERE);
        Ok(others.filter(|host| wanted[host.id as usize]).cloned().collect())
    }

    fn map(&self, topologies: &Topologies) -> Result<Map> {
        let objects = |host, level| {
            topologies.get(&host).map_or(1, |known| known.objects(level).len() as u32)
        };
        let mut counts = self.counts();
        for (place, section) in self.options.sections.iter().enumerate() {
            let (Some(soft), Some(most)) = (&section.soft, section.count) else { continue };
            // With no count, a program fills the free slots, and fails if there are none.
            counts[place] = None;
            let filled = self.mapper(&counts[..=place]).map_beside(self.taken(), objects);
            let seats = filled.iter().flat_map(|map| &map.seats);
            let room = seats.filter(|seat| seat.program as usize == place).count();
            counts[place] = Some(soft.choose(most, room as u32)?);
        }
        self.mapper(&counts).map_beside(self.taken(), objects)
    }

    pub fn lay_out(&self, topologies: &Topologies) -> Result<Launch> {
        let Map { seats, universe_size } = self.map(topologies)?;
        let (descent, taken) = (self.options.descent.as_ref(), self.taken());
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
            let everyone = theirs.len() + taken.get(&host).map_or(0, |&others| others as usize);
            crowded[host as usize] = binding.crowded || everyone > topologies[&host].parallelism;
            neighbours.iter().zip(binding.cpus).for_each(|(&rank, cpus)| ranks[rank].cpus = cpus);
        }
        self.route_input(&mut ranks)?;

        let (id, secret) = draw_job().map_err(|error| error.to_string())?;
        Ok(Launch {
            id: id.0,
            secret: secret.0,
            universe_size: descent.map_or(universe_size, |it| it.universe_size(seats.len())),
            parent_port: descent.map(|descent| descent.parent_port.clone()),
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
