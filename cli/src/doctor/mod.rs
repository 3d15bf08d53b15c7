//! `convoy doctor`, which checks that hosts are ready for jobs, and says how to fix those that are
//! not.
//!
//! It runs three kinds of job, each on the hosts that passed the one before: a trivial program on
//! each host, an examination of the hosts that needs only the launcher, and an MPI job that
//! measures latency and bandwidth.

mod diagnosis;
mod examine;
mod measure;
mod routes;

use std::ffi::OsString;

use convoy_launcher::job::targets::TargetHosts;
use convoy_launcher::protocol::{Host, MPIEXEC_HOST};
use convoy_launcher::{Result, own_path};
use lexopt::Arg::Long;
use serde::de::DeserializeOwned;

use self::diagnosis::{Finding, Severity};
use self::examine::HostFacts;
use self::measure::Speed;
use crate::arguments::{ParseStop, Parser, parse_and_run, unexpected};
use crate::output::print_line;

const USAGE: &str = "\
Usage: convoy doctor [--host A,B | --hostfile FILE] [--fabric] [--mca NAME VALUE] [--prefix DIR]

Checks the hosts that mpiexec would use with the same options: that it can start there, the versions,
the interfaces and which of them reach each other, the RDMA ports, the limit on locked memory and the
GPUs. It measures latency and bandwidth, and says how to fix what it finds. The status is 1 if there is a
problem.

  convoy doctor                  This host, or inside a batch job its allocation
  convoy doctor --host a,b,c     Those hosts
  convoy doctor -H a,b --fabric  Also each route by itself: latency, bandwidth and message rate, against
                                 the link's speed";

/// The flags that make this program a rank of the examining job or of the measuring job.
const EXAMINER_FLAG: &str = "--as-examiner";
const MEASURER_FLAG: &str = "--as-measurer";
/// The time that one host has to start a program. A job on all hosts has twice this time, and a
/// second more for each host.
const START_TIMEOUT_SECONDS: usize = 30;
/// The most mpiexecs that run at one time, which bounds the threads and the remote shells.
const STARTS_AT_ONCE: usize = 32;

/// What this process is to do.
enum Mode {
    /// Check the hosts that these options of mpiexec's select.
    Check {
        options: Vec<OsString>,
        times_each_route: bool,
    },
    ExaminingRank,
    MeasuringRank,
}

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let as_rank = |ended: convoy_core::Result<()>| ended.map(|()| 0).map_err(|e| e.to_string());
    parse_and_run(arguments, USAGE, parse, |mode| match mode {
        Mode::Check { options, times_each_route } => Doctor::new(&options)?.check(times_each_route),
        Mode::ExaminingRank => as_rank(examine::run()),
        Mode::MeasuringRank => as_rank(measure::run()),
    })
}

fn parse(parser: &mut Parser) -> Result<Mode, ParseStop> {
    let (mut options, mut times_each_route) = (Vec::new(), false);
    loop {
        match parser.next_own_option(&["--fabric", EXAMINER_FLAG, MEASURER_FLAG], &mut options)? {
            None => return Ok(Mode::Check { options, times_each_route }),
            Some(Long("fabric")) => times_each_route = true,
            Some(Long("as-examiner")) => return Ok(Mode::ExaminingRank),
            Some(Long("as-measurer")) => return Ok(Mode::MeasuringRank),
            Some(other) => return Err(unexpected(other)),
        }
    }
}

struct Doctor {
    targets: TargetHosts,
    /// The options for mpiexec, without `--host`, since each job gives a list of its own.
    options: Vec<OsString>,
    problems: usize,
}

impl Doctor {
    fn new(arguments: &[OsString]) -> Result<Self> {
        let (mut options, mut words) = (Vec::new(), arguments.iter());
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let name = text.split('=').next().unwrap_or_default();
            if !(name.starts_with('-')
                && ["H", "host", "hosts"].contains(&name.trim_start_matches('-')))
            {
                options.push(word.clone());
            } else if name == text {
                words.next();
            }
        }
        Ok(Self { targets: TargetHosts::from_options(arguments)?, options, problems: 0 })
    }

    fn check(mut self, times_each_route: bool) -> Result<u8> {
        let hosts = self.try_start_on_each_host()?;
        if let Some(facts) = self.collect_records::<HostFacts>(&hosts, EXAMINER_FLAG, "Hosts")? {
            self.print_findings("Hosts", diagnosis::check_hosts(&facts))?;
            self.print_findings("Network", diagnosis::check_network(&facts))?;
            self.print_findings("RDMA", diagnosis::check_rdma(&facts))?;
            let gpus = diagnosis::check_gpus(&facts);
            if !gpus.is_empty() {
                self.print_findings("GPUs", gpus)?;
            }
            self.print_findings("Checkpoints", diagnosis::check_checkpoints(&facts))?;
            let joined = facts.iter().filter(|it| it.is_connected_to(&facts[0]));
            let joined = Vec::from_iter(joined);
            let mut hosts: Vec<_> = joined.iter().map(|it| hosts[it.rank].clone()).collect();
            if let [only] = &hosts[..] {
                hosts.push(only.clone());
            }
            if let Some(speeds) = self.collect_records::<Speed>(&hosts, MEASURER_FLAG, "Speed")? {
                self.print_findings("Speed", diagnosis::check_speeds(&speeds))?;
            }
            if times_each_route {
                self.time_each_route(&hosts, &joined)?;
            }
        }
        print_line(match self.problems {
            0 => "No problem was found.".into(),
            1 => "1 problem was found.".into(),
            count => format!("{count} problems were found."),
        })?;
        Ok(u8::from(self.problems > 0))
    }

    /// Times each route from the first host to the others that have it, with a job of its own.
    fn time_each_route(&mut self, hosts: &[Host], facts: &[&HostFacts]) -> Result<()> {
        let mut findings = Vec::new();
        for route in routes::shared_with_first(facts) {
            let hosts = Vec::from_iter(route.ends.iter().map(|end| hosts[end.host].clone()));
            match self.run_for_records::<Speed>(&hosts, MEASURER_FLAG, &route.options) {
                Ok(speeds) => findings.extend(route.judge(&speeds)),
                Err(message) => findings.push(route.failure(&message)),
            }
        }
        if findings.is_empty() {
            findings.push(routes::none_found());
        }
        self.print_findings("Routes", findings)
    }

    /// Runs a separate job on each host, so that one host's failure does not hide another's.
    /// Returns the hosts on which the job ran.
    fn try_start_on_each_host(&mut self) -> Result<Vec<Host>> {
        let start = |host| {
            self.run_job(std::slice::from_ref(host), &[], &["--version"], START_TIMEOUT_SECONDS)
        };
        let mut outcomes = Vec::new();
        for batch in self.targets.hosts.chunks(STARTS_AT_ONCE) {
            std::thread::scope(|scope| {
                let jobs: Vec<_> =
                    batch.iter().map(|host| scope.spawn(move || start(host))).collect();
                outcomes
                    .extend(jobs.into_iter().map(|job| job.join().expect("a job does not panic")));
            });
        }
        let starts = || self.targets.hosts.iter().zip(&outcomes);
        let started = starts().filter(|(_, it)| it.is_ok()).map(|(host, _)| host.clone()).collect();
        let findings = starts().map(|(host, outcome)| diagnosis::check_start(&host.name, outcome));
        self.print_findings("Starting", findings.chain(diagnosis::check_path()).collect())?;
        Ok(started)
    }

    /// Runs one of the doctor's jobs, and returns the records that it prints, in order of rank. If
    /// the job fails, this shows the failure under `title` and returns `None`.
    fn collect_records<T: DeserializeOwned>(
        &mut self,
        hosts: &[Host],
        flag: &str,
        title: &str,
    ) -> Result<Option<Vec<T>>> {
        if hosts.is_empty() {
            return Ok(None);
        }
        match self.run_for_records(hosts, flag, &[]) {
            Ok(records) => Ok(Some(records)),
            Err(message) => {
                self.print_findings(title, vec![diagnosis::job_failure(&message)]).map(|()| None)
            }
        }
    }

    fn run_for_records<T: DeserializeOwned>(
        &self,
        hosts: &[Host],
        flag: &str,
        options: &[String],
    ) -> Result<Vec<T>> {
        let seconds = 2 * START_TIMEOUT_SECONDS + hosts.len();
        let text = self.run_job(hosts, options, &["doctor", flag], seconds)?;
        // An option such as --tag-output puts a prefix before the JSON.
        let records = text.find("[{").and_then(|start| serde_json::from_str(&text[start..]).ok());
        records.ok_or_else(|| format!("its ranks printed {text:.200}"))
    }

    /// Runs this program with one rank for each entry of `hosts`. Returns the job's standard output
    /// if it succeeds, and its standard error if it fails.
    fn run_job(
        &self,
        hosts: &[Host],
        options: &[String],
        arguments: &[&str],
        seconds: usize,
    ) -> Result<String> {
        let own_path = own_path()?;
        let mut command = crate::mpiexec::command(&self.options)?;
        command.args(options).args(["--timeout", &seconds.to_string()]);
        let list: Vec<_> = hosts.iter().map(host_list_entry).collect();
        command.args(["--host", &list.join(","), "-n", &hosts.len().to_string()]);
        // With --prefix, the path that the other hosts use may not exist on this host.
        let is_local = hosts.iter().all(|host| host.id == MPIEXEC_HOST);
        command.arg(if is_local { own_path.as_os_str() } else { &self.targets.agent_path });
        let output = command.args(arguments).output();
        let output = output.map_err(|cause| format!("cannot start mpiexec: {cause}"))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().replace("mpiexec: ", "");
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn print_findings(&mut self, title: &str, findings: Vec<Finding>) -> Result<()> {
        self.problems += findings.iter().filter(|it| it.severity == Severity::Problem).count();
        let lines: String = findings.iter().map(Finding::to_string).collect();
        if lines.is_empty() { Ok(()) } else { print_line(format!("{title}\n{lines}")).map(drop) }
    }
}

/// Returns the entry of a `--host` list that gives this host one slot.
fn host_list_entry(Host { name, user, .. }: &Host) -> String {
    let user = user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
    if name.contains(':') { format!("{user}[{name}]:1") } else { format!("{user}{name}:1") }
}
