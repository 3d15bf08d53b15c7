//! The ranks' first exchange, from which each works out the same job.

use std::collections::{BTreeSet, HashMap};

use convoy_core::pml::MAX_RANKS;
use convoy_core::rte::{Job, JobId, Placement, Secret};
use convoy_core::{Result, ensure, error};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::{Launcher, Seat};
use crate::system;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Names tell hosts apart. Boot ids do not: containers share them.
    host: String,
    /// The CPUs that the rank may use, as the first and last of each run.
    cpus: Vec<(u16, u16)>,
    /// The job's id and secret, from rank 0.
    job: Option<(u64, [u8; 32])>,
}

pub(super) fn take(launcher: &dyn Launcher, seat: Seat) -> Result<Placement> {
    let Seat { rank, size, .. } = seat;
    ensure!(
        rank < size && size as usize <= MAX_RANKS,
        Other,
        "the launcher calls this rank {rank} of {size}; a job has 1 to {MAX_RANKS} ranks"
    );
    let draw = || Ok((u64::from_ne_bytes(system::random()?), system::random()?));
    let job = (rank == 0).then(draw).transpose();
    let job =
        job.map_err(|e: std::io::Error| error!(Other, "cannot draw the job's secret: {e}"))?;
    let own = Entry { host: system::host_name(), cpus: allowed_cpus(), job };
    let own = postcard::to_stdvec(&own).expect("an entry is plain data");

    let strange = || error!(Other, "the job's ranks do not all run the same version of Convoy");
    let entries = launcher.gather("convoy-host", &own)?;
    let entries = entries.iter().map(|bytes| postcard::from_bytes(bytes).map_err(|_| strange()));
    let entries: Vec<Entry> = entries.collect::<Result<_>>()?;
    let (id, secret) = entries[0].job.ok_or_else(strange)?;

    let (mut hosts, mut numbers) = (Vec::new(), HashMap::new());
    let host_of = (entries.iter())
        .map(|entry| {
            *numbers.entry(&entry.host).or_insert_with(|| {
                hosts.push(entry.host.clone());
                hosts.len() as u32 - 1
            })
        })
        .collect();
    let job = Job { id: JobId(id), secret: Secret(secret), hosts, host_of };
    let neighbours: Vec<_> = job.ranks_beside(rank).map(|rank| &entries[rank as usize]).collect();
    Ok(Placement {
        crowded: neighbours.len() > usable_cpus(&neighbours, &entries[rank as usize]),
        app_number: seat.app_number.unwrap_or(0),
        universe_size: seat.universe_size.unwrap_or(size).max(size),
        job,
        rank,
    })
}

fn allowed_cpus() -> Vec<(u16, u16)> {
    // Only a host with more CPUs than a set holds refuses.
    let mask = sched_getaffinity(None).ok();
    let is_allowed = |&cpu: &u16| mask.is_none_or(|mask| mask.is_set(cpu.into()));
    let cpus: Vec<u16> = (0..CpuSet::MAX_CPU as u16).filter(is_allowed).collect();
    cpus.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// How many CPUs the ranks of this host can keep busy between them.
fn usable_cpus(neighbours: &[&Entry], own: &Entry) -> usize {
    let count = |entries: &[&Entry]| {
        let runs = entries.iter().flat_map(|entry| &entry.cpus);
        runs.flat_map(|&(first, last)| first..=last).collect::<BTreeSet<_>>().len()
    };
    // Less than the mask allows means that the cgroup has a quota.
    let parallelism = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
    if parallelism < count(&[own]) { parallelism } else { count(neighbours) }
}
