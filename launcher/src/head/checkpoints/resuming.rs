//! Starts a savable job: afresh, from a checkpoint, or again after it has lost a rank.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use convoy_bootstrap::system::random_job_id_and_secret;

use super::{Savable, SavedJob, Saver};
use crate::Result;
use crate::checkpoint::store::{Loaded, Store};
use crate::head::Head;
use crate::job::Job;
use crate::job::options::Options;
use crate::job::table::values::apply_option;
use crate::node::limits;
use crate::protocol::{Host, HostId, Keeper, MPIEXEC_HOST};
use crate::rendezvous::{self, Members};

pub(in crate::head) fn run_savable(job: Job, directory: &Path) -> Result<u8> {
    let (store, policy) = (Store::create(directory)?, job.options.saving.policy);
    run_with_restarts(job, Savable { store, policy, job: None, latest: None })
}

/// Runs `convoy resume`. The folder stands where mpiexec's command line has the program.
pub fn resume(arguments: &[OsString]) -> Result<u8> {
    let meeting = Options::parse(arguments)?.take_rendezvous()?;
    rendezvous::run_if_wanted(meeting, true, |members| resume_among(arguments, members))
}

fn resume_among(arguments: &[OsString], members: Option<Members>) -> Result<u8> {
    let describe = |hosts: Option<String>| {
        let mut options = Options::parse(arguments)?;
        options.remote_shell_options.members.clone_from(&members);
        let directory = match &options.apps[..] {
            [app] if app.command.len() == 1 => app.command[0].clone(),
            _ => return Err("give one folder of checkpoints, and no program".to_owned()),
        };
        let app = &options.apps[0];
        let has_variables =
            !(options.environment.exports.is_empty() && app.environment.exports.is_empty());
        if app.count.is_some()
            || app.directory.is_some()
            || has_variables
            || options.saving.directory.is_some()
        {
            return Err("a resumed job keeps its ranks, variables and folders, so -n, -x, --wdir and --checkpoint-dir cannot be given".into());
        }
        if let Some(hosts) = hosts {
            apply_option(&mut options, "--host", hosts)?;
            options.apps[0].hosts = std::mem::take(&mut options.current_app.hosts);
        }
        options.saving.directory = Some(directory.into());
        options.style.appends = true;
        Job::describe(options)
    };
    let mut job = describe(None)?;
    let directory = job.options.saving.directory.clone().unwrap_or_default();
    let store = Store::open(&directory)?;
    let number = store.newest();
    let number = number.ok_or_else(|| store.why_empty())?;
    let saved: SavedJob = match store.load(number)? {
        Loaded::Job(saved) => saved,
        Loaded::Launcher(program) if members.is_some() => {
            return Err(format!(
                "another version saved the job; resume it with {}",
                program.display()
            ));
        }
        Loaded::Launcher(program) => {
            let cause = Command::new(&program).arg0("convoy").arg("resume").args(arguments).exec();
            return Err(format!("cannot run {}, which saved the job: {cause}", program.display()));
        }
    };
    if job.allocation.has_no_named_hosts {
        job = describe(Some(Vec::from_iter(saved.hosts.iter().map(|it| &*it.name)).join(",")))?;
        for host in &mut job.allocation.hosts {
            if let Some(old) = saved.hosts.iter().find(|old| old.name == host.name) {
                (host.user, host.port) = (old.user.clone(), old.port);
            }
        }
    }
    job.programs.clone_from(&saved.launch.programs);
    let policy = job.options.saving.policy.or(saved.policy);
    run_with_restarts(job, Savable { store, policy, job: Some(saved), latest: Some(number) })
}

fn run_with_restarts(mut job: Job, mut savable: Savable) -> Result<u8> {
    let (mut restarts, mut lost_hosts) = (0, BTreeSet::new());
    job.shell.radix = usize::MAX;
    loop {
        let hosts = hosts_to_start(&job, &mut savable, &lost_hosts)?;
        if let Some(input) = savable.job.as_ref().and_then(|saved| saved.input.as_ref()) {
            input.go_back()?;
        }
        let saver = Saver::new(savable, &hosts);
        let ended = Head::start(job, hosts, None, Some(saver)).and_then(Head::run_to_end);
        let (status, head) = ended.map_err(|cause| limits::describe_error(&cause))?;
        let has_lost_ranks = head.rank_states.has_lost_ranks && head.exit_deadline.is_none();
        let Head { job: old_job, saver, dpm_server, timeout_at, input, .. } = head;
        let saver = saver.expect("the job is savable");
        let can_replay_input = saver.can_replay_input(input.forwarded_bytes);
        (job, savable) = (old_job, saver.finish());
        if let Some(number) = savable.latest.filter(|_| status == 0) {
            savable.store.retire(number);
        }
        let allowed = savable.policy.restarts.unwrap_or(0);
        if !has_lost_ranks || restarts == allowed || savable.job.is_none() {
            return Ok(status);
        }
        if !can_replay_input {
            return Err("the job is not restarted, since input that it has been given cannot be read again; give standard input as a file".into());
        }
        restarts += 1;
        lost_hosts.extend(dpm_server.lost_hosts);
        let left = timeout_at.map(|due| due.saturating_duration_since(std::time::Instant::now()));
        job.timeout = left.map(|left| left.as_secs() as u32 + 1);
        let from = savable.latest.map_or("the beginning".into(), |it| format!("checkpoint {it}"));
        job.warnings = vec![format!("restarting the job from {from} ({restarts} of {allowed})")];
        job.options.style.appends = true;
    }
}

/// Chooses the hosts of the next run, and gives each its keeper's orders.
fn hosts_to_start(job: &Job, savable: &mut Savable, lost: &BTreeSet<String>) -> Result<Vec<Host>> {
    let Savable { store, job: saved, latest, .. } = savable;
    let places = match saved {
        Some(saved) => place_again(job, saved, lost),
        None => job.hosts_to_start()?.iter().map(|host| (host.id, host.id)).collect(),
    };
    let with_keeper = |(&id, &place): (&HostId, &HostId)| {
        let index = saved.as_ref().and_then(|saved| saved.indices.get(&id).copied());
        let keeper = Keeper {
            is_local: place == MPIEXEC_HOST,
            is_alone: places.values().filter(|&&other| other == place).count() == 1,
            criu: job.criu.clone(),
            directory: store.directory.clone(),
            token: store.token.clone(),
            saved: latest.map(|number| store.folder(number)).zip(index),
        };
        Host { id, keeper: Some(keeper), ..job.allocation.hosts[place as usize].clone() }
    };
    let hosts = Vec::from_iter(places.iter().map(with_keeper));
    if let Some(saved) = saved {
        move_to(saved, &hosts, latest.is_none())?;
    }
    Ok(hosts)
}

/// Maps each saved host to one of the allocation. A host stays where it was if it can. The others
/// go, the largest first, to the host with the fewest ranks so far.
fn place_again(job: &Job, saved: &SavedJob, lost: &BTreeSet<String>) -> BTreeMap<HostId, HostId> {
    let name = |id: HostId| &job.allocation.hosts[id as usize].name;
    let offered = Vec::from_iter(job.allocation.program_slots.iter().flatten().map(|it| it.host));
    // If all have been lost once, some may be back.
    let is_any_left = offered.iter().any(|&id| !lost.contains(name(id)));
    let usable = offered.into_iter().filter(|&id| !is_any_left || !lost.contains(name(id)));
    let mut loads = BTreeMap::from_iter(usable.map(|id| (id, 0)));
    let mut ranks = BTreeMap::<HostId, usize>::new();
    saved.launch.ranks.iter().for_each(|plan| *ranks.entry(plan.host).or_default() += 1);

    let mut order = Vec::from_iter(&saved.hosts);
    let can_stay = |host: &Host| loads.keys().any(|&id| *name(id) == host.name);
    order.sort_by_key(|host| (!can_stay(host), std::cmp::Reverse(ranks[&host.id])));
    let place = |host: &Host| {
        let best = loads.iter_mut().min_by_key(|(id, load)| (**load, *name(**id) != host.name));
        let (&id, load) = best.expect("a job has a host");
        *load += ranks[&host.id];
        (host.id, id)
    };
    order.into_iter().map(place).collect()
}

/// Notes the job's new hosts. `is_afresh` means that its ranks are started, and not restored.
fn move_to(saved: &mut SavedJob, hosts: &[Host], is_afresh: bool) -> Result<()> {
    let launch = &mut saved.launch;
    for host in hosts {
        let old_name =
            std::mem::replace(&mut launch.host_names[host.id as usize], host.name.clone());
        if old_name != host.name || host.keeper.as_ref().is_some_and(|it| !it.is_alone) {
            launch.ranks.iter_mut().filter(|it| it.host == host.id).for_each(|it| it.cpus.clear());
        }
    }
    if is_afresh {
        let (id, secret) = random_job_id_and_secret().map_err(|error| error.to_string())?;
        (launch.id, launch.secret) = (id.0, secret.0);
    }
    saved.hosts = hosts.into();
    Ok(())
}
