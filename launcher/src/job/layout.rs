//! Turns a job and its hosts' topologies into the [`Launch`] message that starts it.

use std::io::IsTerminal;

use convoy_bootstrap::system::random_job_id_and_secret;
use rustix::termios::tcgetwinsize;

use super::Job;
use super::options::StdinTarget;
use crate::Result;
use crate::plan::mapping::{JobMap, Mapper};
use crate::plan::placement::{JobPlacement, RankLocation, Topologies};
use crate::protocol::{DebuggedRank, Host, Input, Launch, MPIEXEC_HOST, RankPlan};

impl Job {
    fn mapper<'a>(&'a self, counts: &'a [Option<u32>]) -> Mapper<'a> {
        let used_slots =
            self.options.spawn_info.as_ref().map_or(&[][..], |spawn_info| &spawn_info.used_slots);
        let (allocation, policies) = (&self.allocation, &self.policies);
        Mapper {
            allocation,
            policies,
            counts,
            slots_used_by_other_jobs: allocation.ranks_on_each_host(used_slots),
        }
    }

    fn counts(&self) -> Vec<Option<u32>> {
        self.options.apps.iter().map(|app| app.count).collect()
    }

    /// Returns those of [`Job::hosts_to_start`] that are not mpiexec's.
    pub fn remote_hosts_to_start(&self) -> Result<Vec<Host>> {
        Ok(self.hosts_to_start()?.into_iter().filter(|host| host.id != MPIEXEC_HOST).collect())
    }

    /// Returns the hosts that will get ranks. If that depends on their hardware, it returns all that
    /// may.
    pub fn hosts_to_start(&self) -> Result<Vec<Host>> {
        let (mut wanted, counts) = (vec![false; self.allocation.hosts.len()], self.counts());
        let mapper = self.mapper(&counts);
        if mapper.depends_on_hardware() || self.options.apps.iter().any(|it| it.soft.is_some()) {
            for host_slots in self.allocation.program_slots.iter().flatten() {
                wanted[host_slots.host as usize] = true;
            }
        } else {
            let JobMap { procs, .. } = mapper.map(&Topologies::new())?;
            for proc in procs {
                wanted[proc.host as usize] = true;
            }
        }
        Ok(self.allocation.hosts.iter().filter(|host| wanted[host.id as usize]).cloned().collect())
    }

    /// Returns each program's number of ranks, with a number chosen for each program that has a
    /// `soft` key.
    fn resolve_counts(&self, topologies: &Topologies) -> Result<Vec<Option<u32>>> {
        let mut counts = self.counts();
        for (place, app) in self.options.apps.iter().enumerate() {
            let Some(soft) = &app.soft else { continue };
            // A program with no count fills the free slots, so mapping it counts them. Mapping
            // fails if there are none.
            counts[place] = None;
            let filled = self.mapper(&counts[..=place]).map(topologies);
            let procs = filled.iter().flat_map(|map| &map.procs);
            let free_slots = procs.filter(|proc| proc.program as usize == place).count() as u32;
            counts[place] = Some(soft.choose(app.count.unwrap_or(free_slots), free_slots)?);
        }
        Ok(counts)
    }

    /// Places the ranks, and returns the message that starts them.
    pub fn plan_launch(&self, topologies: &Topologies) -> Result<Launch> {
        let counts = self.resolve_counts(topologies)?;
        let JobPlacement { places, oversubscribed, universe_size } =
            self.mapper(&counts).place(topologies)?;
        let plan = |RankLocation { host, program, cpus, .. }| RankPlan {
            host,
            program,
            cpus,
            input: Input::Nothing,
        };
        let mut ranks: Vec<_> = places.into_iter().map(plan).collect();
        self.route_input(&mut ranks)?;

        let spawn_info = self.options.spawn_info.as_ref();
        let stated = self.options.universe_size.map(|size| size.max(ranks.len() as u32));
        let inherited = spawn_info.map(|spawn_info| spawn_info.universe_size(ranks.len()));
        let (id, secret) = random_job_id_and_secret().map_err(|error| error.to_string())?;
        Ok(Launch {
            id: id.0,
            secret: secret.0,
            universe_size: inherited.or(stated).unwrap_or(universe_size),
            parent_port: spawn_info.map(|spawn_info| spawn_info.parent_port.clone()),
            host_names: self.allocation.hosts.iter().map(|host| host.name.clone()).collect(),
            oversubscribed,
            programs: self.programs.clone(),
            ranks,
            search_path: std::env::var_os("PATH").unwrap_or_default(),
            interactive: std::io::stdout().is_terminal() && !self.is_savable(),
            prefix: self.options.prefix.clone().map(Into::into),
            memory: self.options.memory.clone(),
            gpus_per_rank: self.options.gpus_per_rank,
            is_fault_tolerant: self.is_fault_tolerant,
            is_savable: self.is_savable(),
            ignored_signal: self.options.saving.policy.signal,
            // CRIU traces the processes that it saves.
            watches_ranks: self.wants_stacks && !self.is_savable(),
            holds_ranks: false,
            debugged: self.options.debugged_rank.map(|rank| {
                let window = tcgetwinsize(std::io::stdin()).ok();
                DebuggedRank { rank, terminal: window.map(|it| (it.ws_row, it.ws_col)) }
            }),
        })
    }

    /// The ranks of a savable job have no descriptor from outside their agent's tree, and no terminal.
    fn is_savable(&self) -> bool {
        self.options.saving.directory.is_some()
    }

    fn route_input(&self, ranks: &mut [RankPlan]) -> Result<()> {
        let last = ranks.len() - 1;
        if let Some(rank) = self.options.debugged_rank {
            let plan = ranks.get_mut(rank as usize);
            plan.ok_or_else(|| format!("--debug {rank}: the ranks are 0 to {last}"))?.input =
                Input::Forwarded;
            return Ok(());
        }
        let StdinTarget::Ranks(readers) = &self.options.stdin else {
            for plan in ranks {
                plan.input = Input::Forwarded;
            }
            return Ok(());
        };
        for &rank in readers {
            let plan = ranks.get_mut(rank as usize);
            let plan = plan.ok_or_else(|| format!("--stdin {rank}: the ranks are 0 to {last}"))?;
            // Only the foreground process group may read a terminal, and a rank has its own group.
            let direct =
                readers.len() == 1 && plan.host == MPIEXEC_HOST && !std::io::stdin().is_terminal();
            plan.input =
                if direct && !self.is_savable() { Input::Inherited } else { Input::Forwarded };
        }
        Ok(())
    }
}
