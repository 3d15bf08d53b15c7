//! Turns what `convoy doctor` has observed into findings, each with its remedy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use convoy_launcher::gpus::Inventory;
use convoy_launcher::{Result, own_path};

use super::examine::{HostFacts, Interface, RdmaPort};
use super::measure::Speed;
use crate::gpus;
use crate::output::VERSION;

/// The lowest limit on locked memory that is not reported. The verbs BTL works with less, but must
/// then copy long messages in pieces.
const ENOUGH_LOCKED_BYTES: u64 = 1 << 30;
/// A host is reported as slow if the median host is this many times faster.
const SLOW_FACTOR: f64 = 3.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Fine,
    /// Jobs run, but perhaps not as well as they could.
    Note,
    Problem,
}

pub struct Finding {
    pub severity: Severity,
    what: String,
    fix: Option<String>,
}

pub fn fine(what: String) -> Finding {
    Finding { severity: Severity::Fine, what, fix: None }
}

pub fn note(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Note, what, fix: Some(fix.into()) }
}

pub fn problem(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Problem, what, fix: Some(fix.into()) }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut label = match self.severity {
            Severity::Fine => "ok",
            Severity::Note => "note",
            Severity::Problem => "PROBLEM",
        };
        for line in self.what.lines() {
            writeln!(f, "  {:8} {line}", std::mem::take(&mut label))?;
        }
        self.fix.iter().try_for_each(|fix| writeln!(f, "  {:8} fix: {fix}", ""))
    }
}

/// Judges the attempt to start a program on `host`. `outcome` holds the version that the host
/// printed, or mpiexec's error message.
pub fn check_start(host: &str, outcome: &Result<String>) -> Finding {
    let message = match outcome {
        // mpiexec refuses an agent of any other version, so success proves the version.
        Ok(_) => return fine(format!("{host} runs Convoy {VERSION}")),
        Err(message) => message,
    };
    let fixes = [
        ("Could not resolve", format!("check the spelling, or add {host} to /etc/hosts")),
        ("Host key verification", format!("run `ssh {host}` once, and check and accept its key")),
        ("Permission denied (", format!("let ssh in without a password: `ssh-copy-id {host}`")),
        ("Connection refused", format!("start sshd on {host}, or give its port in plm_rsh_args")),
        ("No route to host", format!("check that {host} is up, and on the network")),
        (
            "no answer came",
            format!("check that {host} is up, and that `ssh {host} true` asks nothing"),
        ),
        ("--prefix", format!("install Convoy {VERSION} on {host} at this path, or give --prefix")),
    ];
    let fix = fixes.into_iter().find(|(sign, _)| message.contains(sign)).map(|(_, fix)| fix);
    let what = if message.contains(host) { message.clone() } else { format!("{host}: {message}") };
    problem(what, fix.unwrap_or_else(|| format!("make `mpiexec --host {host} true` work")))
}

/// Reports another MPI's commands on `PATH`. A common mistake is to build a program with one MPI
/// and start it with another's launcher.
pub fn check_path() -> Option<Finding> {
    let (own, path) = (own_path().ok()?, std::env::var_os("PATH")?);
    let foreign = ["mpiexec", "mpirun", "mpicc"].into_iter().filter_map(|name| {
        let found = std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file())?;
        (found.canonicalize().ok()?.parent() != own.parent()).then(|| found.display().to_string())
    });
    let (foreign, ours) = (foreign.collect::<Vec<_>>().join(", "), own.parent()?.display());
    (!foreign.is_empty()).then(|| {
        note(format!("PATH leads to another MPI: {foreign}"), format!("put {ours} first in PATH"))
    })
}

pub fn job_failure(message: &str) -> Finding {
    problem(format!("a job on these hosts failed: {message}"), "do as it says, and run this again")
}

pub fn check_hosts(all: &[HostFacts]) -> Vec<Finding> {
    // A rank may need a descriptor for every other rank, and mpiexec needs five for each local
    // rank.
    let ranks: u64 = all.iter().map(|facts| facts.cpus as u64).sum();
    let mut findings = Vec::new();
    for HostFacts { host, kernel, cpus, open_files, interfaces, .. } in all {
        findings.push(match interfaces {
            Ok(interfaces) => {
                let each: Vec<_> = interfaces.iter().map(describe_interface).collect();
                let each = if each.is_empty() { "only loopback".into() } else { each.join(", ") };
                fine(format!("{host}: Linux {kernel}, {cpus} CPUs, {each}"))
            }
            Err(why) => {
                problem(format!("{host}: {why}"), "choose interfaces and ports that every host has")
            }
        });
        let wanted = ranks + 5 * *cpus as u64 + 64;
        findings.extend(open_files.filter(|&limit| limit < wanted).map(|limit| {
            note(
                format!(
                    "{host} allows {limit} open files, and a rank on every CPU may need {wanted}"
                ),
                "raise `ulimit -Hn` (nofile in /etc/security/limits.conf)",
            )
        }));
    }
    findings
}

fn describe_interface(Interface { name, address, mtu, .. }: &Interface) -> String {
    format!("{name} {address}{}", mtu.map(|mtu| format!(" (MTU {mtu})")).unwrap_or_default())
}

pub fn check_network(all: &[HostFacts]) -> Vec<Finding> {
    // The hosts that had the same errors in connecting to one host share a finding.
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for caller in all {
        for it in caller.failures.iter().filter(|it| all[it.rank].interfaces.is_ok()) {
            groups.entry((it.reached, it.rank, &it.errors)).or_default().push(&caller.host);
        }
    }
    let mut findings = Vec::new();
    if all.len() > 1
        && all.iter().all(|it| it.is_connected_to(&all[0]))
        && groups.keys().all(|it| it.0)
    {
        findings.push(fine("every host reaches every other over TCP".into()));
    }
    for ((reached, rank, errors), callers) in groups {
        let (host, callers) = (&all[rank].host, callers.join(", "));
        let tried: String = errors.iter().map(|(to, error)| format!("\n  {to}: {error}")).collect();
        let interfaces = all[rank].interfaces.iter().flatten();
        let failed_interfaces =
            interfaces.filter(|it| errors.iter().any(|(to, _)| *to == it.address));
        let failed_interfaces =
            Vec::from_iter(BTreeSet::from_iter(failed_interfaces.map(|it| it.name.as_str())))
                .join(",");
        findings.push(if reached {
            note(
                format!("{host} answers {callers}, but not at every address{tried}"),
                format!(
                    "none is needed; `--mca btl_tcp_if_exclude {failed_interfaces}` saves trying"
                ),
            )
        } else if errors.is_empty() {
            problem(
                format!("{host} listens on no address that {callers} could call"),
                "give it one, or check btl_tcp_if_include and btl_tcp_if_exclude",
            )
        } else {
            problem(
                format!("{host} cannot be reached from {callers}{tried}"),
                format!(
                    "let TCP through {host}'s firewall; btl_tcp_port_min_v4 and \
                     btl_tcp_port_range_v4 keep jobs to the ports that you open"
                ),
            )
        });
    }
    findings.extend(differing_mtus(all));
    findings
}

fn differing_mtus(all: &[HostFacts]) -> Vec<Finding> {
    let mut by_name = BTreeMap::<&str, BTreeMap<u32, &str>>::new();
    for facts in all {
        for Interface { name, mtu, .. } in facts.interfaces.iter().flatten() {
            by_name.entry(name).or_default().extend(mtu.map(|mtu| (mtu, facts.host.as_str())));
        }
    }
    let describe = |(name, mtus): (&str, BTreeMap<u32, &str>)| {
        let each: Vec<_> = mtus.iter().map(|(mtu, host)| format!("{mtu} on {host}")).collect();
        let what = format!("the MTU of {name} is {}", each.join(" and "));
        (mtus.len() > 1).then(|| note(what, "if they share a network, give them one MTU"))
    };
    by_name.into_iter().filter_map(describe).collect()
}

pub fn check_rdma(all: &[HostFacts]) -> Vec<Finding> {
    if all.iter().all(|facts| facts.encrypts) {
        let what = "mpi_encrypt is on, so jobs use encrypted TCP between hosts, and no RDMA";
        return vec![fine(what.into())];
    }
    if let Some(HostFacts { host, .. }) = all.iter().find(|facts| facts.encrypts) {
        let what = format!("mpi_encrypt is on for {host} but not for every host, so no job starts");
        return vec![problem(what, "give it the same value in every host's parameter files")];
    }
    if all.iter().all(|facts| facts.ports.is_empty() && facts.ofi.is_err() && !facts.wants_ofi) {
        return vec![fine("no host has an RDMA port, so jobs use TCP between hosts".into())];
    }
    all.iter().flat_map(check_host_rdma).collect()
}

fn check_host_rdma(
    HostFacts { host, ports, locked_bytes, verbs, ofi, wants_ofi, .. }: &HostFacts,
) -> Vec<Finding> {
    if let (Err(why), true) = (ofi, wants_ofi) {
        let fix = "check btl_ofi_provider_include and btl_ofi_domain_include";
        return vec![problem(format!("{host} cannot use libfabric: {why}"), fix)];
    }
    if ports.is_empty() && ofi.is_err() {
        let what = format!("{host} has no RDMA port, so its messages go over TCP");
        return vec![note(what, "if it has an adapter, load the driver")];
    }
    let has_active = ports.iter().any(RdmaPort::is_active);
    let check_port = |port @ RdmaPort { name, state, link_layer, rate }: &RdmaPort| {
        if port.is_active() {
            return fine(format!("{host} {name} is active: {link_layer}, {rate}"));
        }
        let fix = match state.as_str() {
            "INIT" | "ARMED" => "start a subnet manager, such as opensm, on the fabric",
            _ => "check its cable and its switch port, and for RoCE that its interface is up",
        };
        // Adapters often have a second port that nobody uses.
        let severity = if has_active { Severity::Note } else { Severity::Problem };
        Finding { severity, ..note(format!("{host} {name} is {state}"), fix) }
    };
    let mut findings: Vec<_> = ports.iter().map(check_port).collect();
    match verbs {
        _ if ofi.is_ok() => findings.push(fine(format!("{host} uses libfabric"))),
        Ok(warnings) => findings.extend(warnings.iter().map(|warning| {
            note(
                format!("{host}: {warning}"),
                "mend that, or name the port in btl_verbs_if_exclude",
            )
        })),
        Err(why) if has_active => findings.push(problem(
            format!("{host} cannot use its RDMA ports: {why}"),
            "install rdma-core there, and build Convoy where libibverbs-dev, librdmacm-dev, \
             libfabric-dev and libclang-dev are; EFA, iWARP and Omni-Path also need libfabric",
        )),
        // Each port has its own finding.
        Err(_) => {}
    }
    findings.push(match *locked_bytes {
        Some(bytes) if bytes < ENOUGH_LOCKED_BYTES => problem(
            format!("{host} lets a process lock only {} KiB of memory", bytes >> 10),
            "raise `ulimit -l` to unlimited (memlock in /etc/security/limits.conf, or \
             LimitMEMLOCK for the batch system's daemon)",
        ),
        Some(bytes) => fine(format!("{host} lets a process lock {} MiB of memory", bytes >> 20)),
        None => fine(format!("{host} has no limit on locked memory")),
    });
    findings
}

/// There are no findings if no host has a GPU's driver.
pub fn check_gpus(all: &[HostFacts]) -> Vec<Finding> {
    let most = all.iter().map(|facts| facts.gpus.gpus.len()).max().unwrap_or_default();
    let mut findings = Vec::new();
    for HostFacts { host, gpus: Inventory { gpus, faults }, verbs, ofi, encrypts, .. } in all {
        findings.extend(gpus.iter().map(|gpu| fine(format!("{host} {}", gpus::describe(gpu)))));
        let has_rdma = Some((verbs.is_ok() || ofi.is_ok()) && !encrypts);
        let paths = gpus.first().map(|gpu| gpus::describe_paths(gpu, has_rdma));
        findings.extend(paths.map(|paths| fine(format!("{host}: {paths}"))));
        findings.extend(faults.iter().map(|fault| {
            note(
                format!("{host}: {fault}"),
                "if it has GPUs, make `nvidia-smi` or `rocminfo` work there",
            )
        }));
        if gpus.len() < most && faults.is_empty() {
            let what = format!("{host} has {} GPUs, and another host has {most}", gpus.len());
            findings.push(note(
                what,
                "if it should have more, check its driver and the job's allocation",
            ));
        }
    }
    findings
}

pub fn check_checkpoints(all: &[HostFacts]) -> Vec<Finding> {
    let mut hosts_by_outcome = BTreeMap::<_, Vec<&str>>::new();
    for facts in all {
        hosts_by_outcome.entry(&facts.checkpoints).or_default().push(&facts.host);
    }
    let judge = |(outcome, hosts): (&Result<(), String>, Vec<&str>)| match outcome {
        Ok(()) => fine(format!("jobs can be saved on {}", hosts.join(", "))),
        Err(why) => note(
            format!("jobs cannot be saved on {}: {why}", hosts.join(", ")),
            "that matters only for --checkpoint-dir",
        ),
    };
    hosts_by_outcome.into_iter().map(judge).collect()
}

pub fn check_speeds(speeds: &[Speed]) -> Vec<Finding> {
    let median = |figure: fn(&Speed) -> f64| {
        let mut figures: Vec<_> = speeds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    let (usual_latency, usual_bandwidth) =
        (median(|it| it.latency), median(|it| it.bytes_a_second));
    let judge = |Speed { from, to, transport, latency, bytes_a_second, .. }: &Speed| {
        let what = format!(
            "{from} to {to}: {:.2} µs, {:.1} MB/s, by {transport}",
            latency * 1e6,
            bytes_a_second / 1e6
        );
        if *latency > usual_latency * SLOW_FACTOR || bytes_a_second * SLOW_FACTOR < usual_bandwidth
        {
            note(
                what,
                format!("{to} is much slower than the rest: check its link's speed and its load"),
            )
        } else {
            fine(what)
        }
    };
    speeds.iter().map(judge).collect()
}
