//! Finds a job's hosts: in its options, in the defaults that variables and parameters give, or in a
//! batch allocation.

use convoy_bootstrap::system;

use super::options::Options;
use crate::Result;
use crate::plan::batch::BatchAllocation;
use crate::plan::hostfile::{self, Entry, Hostfile, Slots};
use crate::plan::hosts::{Allocation, HostSelection};
use crate::plan::policy::{MapBy, Policy};
use crate::plan::rankfile::{self, HostName, Line};

/// Returns the batch allocation, which has no hosts outside a batch job. The hosts of a rendezvous
/// take its place.
pub fn find_batch_allocation(options: &Options, defaults: &Options) -> Result<BatchAllocation> {
    if let Some(members) = &options.remote_shell_options.members {
        let entry = |name: &String| Entry {
            name: name.clone(),
            user: None,
            port: None,
            slots: Slots::Cores,
            max_slots: None,
            has_open_mpi_syntax: true,
        };
        let hosts = members.hosts.iter().map(entry).collect();
        return Ok(BatchAllocation { hosts, ..BatchAllocation::default() });
    }
    if options.ignore_batch_allocation || defaults.ignore_batch_allocation {
        return Ok(BatchAllocation::default());
    }
    let excluded = Vec::from_iter(defaults.excluded_batch_systems.split(','));
    match BatchAllocation::find(|name| std::env::var(name).ok(), &excluded)? {
        None if defaults.needs_batch_allocation => {
            Err("prte_allocation_required is set; run this inside a batch job, or unset it".into())
        }
        batch => Ok(batch.unwrap_or_default()),
    }
}

pub fn allocate(
    options: &Options,
    defaults: &Options,
    batch: &BatchAllocation,
    policies: &[Policy],
) -> Result<Allocation> {
    let default_slots = defaults.default_slots.or(options.dialect.default_hostfile_slots());
    let with_slots = |file: &Hostfile| match (file.default_slots, default_slots) {
        (Slots::Cores, Some(slots)) => {
            Hostfile { default_slots: Slots::Count(slots), ..file.clone() }
        }
        _ => file.clone(),
    };
    let selections = Vec::from_iter(options.apps.iter().map(|app| HostSelection {
        files: app.hosts.files.iter().map(with_slots).collect(),
        list: app.hosts.list.clone(),
    }));
    let pool = options.spawn_info.as_ref().and_then(|spawn_info| spawn_info.pool.as_deref());
    let lines = read_per_rank_file(policies)?;
    let has_default_hosts = pool.is_none() && options.remote_shell_options.members.is_none();
    let default = if has_default_hosts && selections.iter().any(HostSelection::is_empty) {
        let file = defaults.default_hostfile.as_ref().filter(|_| batch.hosts.is_empty());
        default_hosts(&defaults.current_app.hosts, file.map(with_slots))?
    } else {
        Vec::new()
    };

    let (own_name, granted) = (system::host_name(), &batch.hosts[..]);
    let mut allocation = if options.spawn_info.is_some() {
        let pool = pool.unwrap_or(if default.is_empty() { granted } else { &default });
        Allocation::for_spawned_job(&own_name, pool, selections.iter())?
    } else {
        Allocation::new(&own_name, granted, &default, selections.iter())?
    };
    if let Some(lines) = lines {
        allocation.add_rankfile(lines)?;
    } else if let Some(slots) = defaults.default_slots {
        allocation.set_default_slots(slots);
    }
    for host in &mut allocation.hosts {
        host.het_group = batch.het_groups.get(&host.name).copied();
    }
    Ok(allocation)
}

/// Returns the hosts of a program that names none. Hydra's variables override Open MPI's default
/// hostfile, which an administrator may have set for all users.
fn default_hosts(named: &HostSelection, file: Option<Hostfile>) -> Result<Vec<Entry>> {
    match (named.files.first(), file) {
        (Some(named), _) => named.read().map_err(|problem| {
            format!("{problem} (HYDRA_HOST_FILE or I_MPI_HYDRA_HOST_FILE names it)")
        }),
        (None, Some(file)) if named.list.is_empty() => file
            .read_allowing_empty()
            .map_err(|problem| format!("{problem} (orte_default_hostfile names it)")),
        (None, _) => Ok(named.list.clone()),
    }
}

/// Reads the rankfile, or the file of `--map-by seq`, if there is one.
fn read_per_rank_file(policies: &[Policy]) -> Result<Option<Vec<Line>>> {
    let mut listing = policies.iter().filter(|policy| policy.per_rank_file().is_some());
    if policies.iter().any(|it| it.mapping() == MapBy::Rankfile && it.per_rank_file().is_none()) {
        return Err("--map-by rankfile needs :FILE=PATH".into());
    }
    let Some((first, path)) =
        listing.next().and_then(|policy| Some((policy, policy.per_rank_file()?)))
    else {
        return Ok(None);
    };
    if listing.any(|other| other.per_rank_file() != Some(path)) {
        return Err(
            "a job can have only one rankfile, which lists the ranks of all its programs".into()
        );
    }
    if first.mapping() == MapBy::Rankfile {
        return rankfile::read(path).map(Some);
    }
    let line = |entry| Line { host: HostName::Absolute(entry), cpus: None };
    Ok(Some(hostfile::read(path)?.into_iter().map(line).collect()))
}
