//! Serves a job's requests for dynamic processes: it spawns jobs, and keeps published names,
//! connections between jobs and the profiler's snapshots.
//!
//! A family is a launched job with all the jobs that it has spawned, directly or not.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use convoy_bootstrap::wire::{
    DpmReply, DpmRequest, FamilyEvent, FamilyPosition, LaunchRequest, Spawn, UsedSlots,
};
use convoy_bootstrap::{Names, system};

use super::child_jobs::ChildJobs;
use super::connections::Connections;
use super::profile::Snapshots;
use crate::Result;
use crate::job::Job;
use crate::job::spawned::InheritedOptions;
use crate::node::Node;
use crate::protocol::{DownMessage, Launch, Requester};

pub struct DpmServer {
    pub child_jobs: ChildJobs,
    pub connections: Connections,
    pub snapshots: Snapshots,
    /// How many of this job's ranks run each program.
    pub ranks_per_program: Vec<u32>,
    /// How many of this job's ranks run on each host.
    pub used_slots: UsedSlots,
    /// The hosts that a fault-tolerant family has lost, which get no further job.
    pub lost_hosts: BTreeSet<String>,
    family_position: FamilyPosition,
    names: Names,
}

impl DpmServer {
    pub fn new(job: &Job) -> io::Result<Self> {
        let family_position = match &job.options.spawn_info {
            Some(spawn_info) => spawn_info.family_position.clone(),
            None => FamilyPosition::first(u64::from_ne_bytes(system::random()?), 0),
        };
        let (names, ranks_per_program) =
            (Names::new(family_position.family_id), vec![0; job.programs.len()]);
        let mut connections = Connections::default();
        // The parents wait for this job from the start.
        if let Some(spawn_info) = &job.options.spawn_info {
            connections.set_connected(0, spawn_info.parent_job, true);
        }
        Ok(Self {
            child_jobs: ChildJobs::default(),
            connections,
            snapshots: Snapshots::default(),
            ranks_per_program,
            used_slots: UsedSlots::new(),
            lost_hosts: BTreeSet::new(),
            family_position,
            names,
        })
    }

    pub fn note_launch(&mut self, launch: &Launch) {
        let mut used_slots = BTreeMap::<_, u32>::new();
        for plan in &launch.ranks {
            self.ranks_per_program[plan.program as usize] += 1;
            *used_slots.entry(plan.host as usize).or_default() += 1;
        }
        let named = |(host, ranks): (usize, _)| (launch.host_names[host].clone(), ranks);
        self.used_slots = used_slots.into_iter().map(named).collect();
        self.family_position.universe_size = launch.universe_size;
        self.connections.launch_id = Some(launch.id);
    }

    /// Frees the slot of a rank that has died, for its replacement.
    pub fn note_failure(&mut self, rank: u32, host: &str) {
        self.connections.remove_rank(rank);
        if let Some((_, used)) = self.used_slots.iter_mut().find(|(name, _)| name == host) {
            *used = used.saturating_sub(1);
        }
    }

    /// Answers a request. A new job's launcher is told of `past_events`.
    pub fn serve(
        &mut self,
        job: &Job,
        node: &mut Node,
        (from, request): (Requester, DpmRequest),
        past_events: impl Iterator<Item = FamilyEvent>,
    ) {
        let answer = match request {
            // The head has passed it on to the family.
            DpmRequest::Abandon(_) => Ok(DpmReply::Done),
            DpmRequest::Name(request) => self.names.serve(request),
            DpmRequest::Connections { rank, jobs, connected } => {
                for job in jobs {
                    self.connections.set_connected(rank, job, connected);
                }
                Ok(DpmReply::Done)
            }
            DpmRequest::ProfileSnapshot(snapshot) => {
                self.snapshots.update(snapshot);
                Ok(DpmReply::Done)
            }
            DpmRequest::Spawn(spawn) => {
                let launch = self.launch_request(job, spawn);
                let started = launch.and_then(|launch| {
                    self.child_jobs.start(node.registry(), launch, from, past_events)
                });
                // If the launcher starts, the reply follows its first report.
                let Err(reason) = started else { return };
                Err(reason)
            }
        };
        node.handle_down(DownMessage::Dpm { to: from, answer });
    }

    fn launch_request(&self, job: &Job, spawn: Spawn) -> Result<LaunchRequest> {
        let ancestors = job.options.spawn_info.iter().flat_map(|spawn_info| &spawn_info.used_slots);
        let inherited_options =
            postcard::to_stdvec(&InheritedOptions::from_job(job, &self.lost_hosts)).map_err(
                |_| "a path among mpiexec's options is not UTF-8, and cannot be passed on",
            )?;
        Ok(LaunchRequest {
            spawn,
            family_position: self.family_position.child(self.child_jobs.spawn_count + 1),
            used_slots: ancestors
                .chain(&self.used_slots)
                .chain(self.child_jobs.used_slots())
                .cloned()
                .collect(),
            inherited_options: Some(inherited_options),
        })
    }
}
