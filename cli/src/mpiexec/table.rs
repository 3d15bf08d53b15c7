//! Mpiexec's options. The parser, `--help`, the manual page and the completions all read this table.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;

use convoy_topology::Level;

use super::options::{Export, Options, Question, StdinTarget, parse_seconds, split_assignment};
use crate::Result;
use crate::plan::hostfile::{self, Slots};
use crate::plan::policy::{MapBy, PerHost, Policy};
use crate::text::count;

pub struct Flag {
    /// Its spellings, separated by blanks.
    pub names: &'static str,
    /// A word for each value that it takes.
    pub values: &'static str,
    pub help: &'static str,
    pub apply: fn(&mut Options, &[OsString]) -> Result<()>,
}

macro_rules! flags {
    ($($names:literal $values:literal $help:literal |$options:pat_param, $given:pat_param| $action:expr;)+) => {
        &[$(Flag {
            names: $names,
            values: $values,
            help: $help,
            apply: |$options, $given| {
                $action;
                Ok(())
            },
        }),+]
    };
}

pub const GROUPS: &[(&str, &[Flag])] = &[
    ("For each program", PROGRAM),
    ("Placement", PLACEMENT),
    ("Environment and parameters", ENVIRONMENT),
    ("Input and output", STREAMS),
    ("Looking into a program", WATCHING),
    ("The job", JOB),
];

const PROGRAM: &[Flag] = flags! {
    "-n -np -c" "N" "How many ranks to start. The default is one for each slot."
        |o, v| o.section.count = Some(number(&v[0])?);
    "-H --host -hosts" "A:2,B" "Hosts and their slots. A bare name is one slot."
        |o, v| o.section.hosts.list.extend(hostfile::parse_list(text(&v[0])?)?);
    "--hostfile --machinefile --default-hostfile" "FILE"
        "Lines of `name slots=4 max_slots=8` or `name:4`. A bare name is a slot for each core."
        |o, v| o.section.hosts.files.push((v[0].clone().into(), Slots::Cores));
    "-f" "FILE" "The same, but a bare name is one slot."
        |o, v| o.section.hosts.files.push((v[0].clone().into(), Slots::Count(1)));
    "--wdir -wd" "DIR" "The working directory. The default is mpiexec's."
        |o, v| o.section.directory = Some(v[0].clone().into());
    "-env" "NAME VALUE" "Set a variable."
        |o, v| o.section.exports.push(checked((v[0].clone(), Some(v[1].clone())))?);
    "-envlist" "A,B" "Pass these variables on to other hosts."
        |o, v| o.section.exports.extend(names(&v[0])?);
};

const PLACEMENT: &[Flag] = flags! {
    "--map-by" "POLICY" "slot (default), node, package, numa, core, hwthread or ppr:N:OBJECT; add :PE=N for N cores a rank."
        |o, v| change_by_text(o, &v[0], Policy::set_mapping)?;
    "--rank-by" "POLICY" "Number the placed ranks by slot, node, fill or span."
        |o, v| change_by_text(o, &v[0], Policy::set_ranking)?;
    "--bind-to" "OBJECT" "none, package, numa, core or hwthread. By default ranks share out the allowed CPUs."
        |o, v| change_by_text(o, &v[0], Policy::set_binding)?;
    "-N --npernode" "N" "N ranks on each host."
        |o, v| per_host(o, PerHost::AtMost(number(&v[0])?));
    "--pernode" "" "One rank on each host."
        |o, _| per_host(o, PerHost::AtMost(1));
    "--npersocket" "N" "N ranks on each package."
        |o, v| map_by(o, MapBy::PerObject(number(&v[0])?, Level::Package));
    "-ppn -perhost" "N" "N ranks on each host in turn, going round again if need be."
        |o, v| per_host(o, PerHost::EachRound(number(&v[0])?));
    "--use-hwthread-cpus" "" "Count hardware threads as CPUs, in place of cores."
        |o, _| change(o, |policy| policy.use_threads = true);
    "--oversubscribe" "" "Allow more ranks than slots. This is the default."
        |o, _| change(o, |policy| policy.no_oversubscription = false);
    "--nooversubscribe" "" "Refuse more ranks than slots."
        |o, _| change(o, |policy| policy.no_oversubscription = true);
    "--nolocal" "" "Put no rank on mpiexec's own host."
        |o, _| change(o, |policy| policy.no_local = true);
    "--report-bindings --display-map" "" "Show each rank's host and CPUs on standard error."
        |o, _| o.report_bindings = true;
    "--report-transports" "" "At the end, show which BTL and interface each pair of hosts used."
        |o, _| o.mca.push(("btl_base_report".into(), "true".into()));
    "--do-not-launch" "" "Show them on standard output, and start no rank."
        |o, _| o.dry_run = true;
};

const ENVIRONMENT: &[Flag] = flags! {
    "-x" "NAME[=VALUE]" "Set a variable, or pass it on to other hosts; NAME* passes on all that match. After `:`, for that program only."
        |o, v| export(o, &v[0])?;
    "--abi" "NAME" "Put Convoy under a script or interpreter that uses the mpich, openmpi or standard ABI."
        |o, v| o.exports.push(crate::abi::choice(&v[0])?);
    "-genv" "NAME VALUE" "Set a variable for every program."
        |o, v| o.exports.push(checked((v[0].clone(), Some(v[1].clone())))?);
    "-genvlist" "A,B" "Pass these variables on to other hosts, for every program."
        |o, v| o.exports.extend(names(&v[0])?);
    "-genvall -envall" "" "Pass the whole environment on to other hosts."
        |o, _| o.export_all = true;
    "--mca --gmca --prtemca --pmixmca" "NAME VALUE" "Set an MCA parameter."
        |o, v| o.mca.push((text(&v[0])?.into(), text(&v[1])?.into()));
    "--tune" "FILE,..." "Read MCA parameters and -x lines from files."
        |o, v| o.tune.extend(text(&v[0])?.split(',').map(Into::into));
};

const STREAMS: &[Flag] = flags! {
    "--stdin" "RANK" "Who gets standard input: a rank (default 0), all or none."
        |o, v| o.stdin = stdin_target(text(&v[0])?)?;
    "--tag-output" "" "Begin each line with [1,RANK]<stdout>:"
        |o, _| o.style.tag = true;
    "-l -prepend-rank" "" "Begin each line with [RANK]."
        |o, _| o.style.prepend_rank = true;
    "--timestamp-output" "" "Begin each line with the time."
        |o, _| o.style.timestamp = true;
    "--merge-stderr-to-stdout" "" "Send the ranks' standard error to standard output."
        |o, _| o.style.merge_stderr = true;
    "--output-filename" "DIR" "Also write output to DIR/1/rank.N/stdout and stderr."
        |o, v| o.style.directory = Some(v[0].clone().into());
};

const WATCHING: &[Flag] = flags! {
    "--profile" "FILE.html" "Write a page of where the time went, and who sent what to whom."
        |o, v| o.mca.push(("mpi_profile".into(), absolute(&v[0])?));
    "--trace" "FILE.json" "Write a timeline of the MPI calls, which Perfetto opens."
        |o, v| o.mca.push(("mpi_trace".into(), absolute(&v[0])?));
    "--check" "" "End the job at a mistake in its use of MPI, and name the ranks and calls."
        |o, _| o.mca.push(("mpi_check".into(), "1".into()));
};

const JOB: &[Flag] = flags! {
    "--timeout" "SECONDS" "End the job after this long, with status 110. The default is MPIEXEC_TIMEOUT; 0 is never."
        |o, v| o.timeout = Some(parse_seconds(text(&v[0])?)?);
    "--app -configfile" "FILE" "Read programs and their options from a file, one a line."
        |o, v| o.appfile = Some(v[0].clone().into());
    "--prefix" "DIR" "Where Convoy is installed on other hosts. The default is the same path as here."
        |o, v| o.prefix = Some(v[0].clone().into());
    "--allow-run-as-root -q --quiet" "" "Accepted, and not needed."
        |_, _| {};
    "-V --version" "" "Show the version."
        |o, _| o.question = Some(Question::Version);
    "-h --help" "" "Show this help."
        |o, _| o.question = Some(Question::Help);
};

pub fn find(spelling: &str) -> Result<&'static Flag> {
    let wanted = spelling.trim_start_matches('-');
    let flags = GROUPS.iter().flat_map(|(_, flags)| *flags);
    let spellings = flags.flat_map(|flag| flag.names.split(' ').map(move |name| (name, flag)));
    let distance = |name: &str| strsim::osa_distance(name.trim_start_matches('-'), wanted);
    if let Some((_, flag)) =
        spellings.clone().find(|(name, _)| name.trim_start_matches('-') == wanted)
    {
        return Ok(flag);
    }
    let nearest = spellings.map(|(name, _)| name).min_by_key(|name| distance(name));
    Err(match nearest.filter(|name| distance(name) <= wanted.len() / 3) {
        Some(name) => format!("there is no option {spelling}; did you mean {name}?"),
        None => format!("there is no option {spelling}; --help lists them"),
    })
}

pub fn help() -> String {
    const INDENT: usize = 28;
    const WIDTH: usize = 100;
    let mut help = String::from(
        "Usage: mpiexec [OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...\n\n\
         Starts an MPI job, on this host or over ssh. Every option takes one dash or two.\n\n  \
         mpiexec -n 4 ./solver\n  mpiexec --host a:2,b:2 -x OMP_NUM_THREADS=4 ./solver",
    );
    for (title, flags) in GROUPS {
        let _ = write!(help, "\n\n{title}:");
        for flag in *flags {
            let mut line = format!("  {} {}", flag.names.replace(' ', ", "), flag.values)
                .trim_end()
                .to_owned();
            for (index, word) in flag.help.split(' ').enumerate() {
                if (index == 0 && line.len() >= INDENT) || line.len() + word.len() >= WIDTH {
                    let _ = write!(help, "\n{}", std::mem::take(&mut line));
                }
                line = format!("{line:INDENT$} {word}");
            }
            let _ = write!(help, "\n{line}");
        }
    }
    help
}

fn text(value: &OsStr) -> Result<&str> {
    value.to_str().ok_or_else(|| format!("{} is not UTF-8 text", value.display()))
}

/// The ranks may have another working directory.
fn absolute(path: &OsStr) -> Result<String> {
    let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
    text(path.as_os_str()).map(Into::into)
}

fn number(value: &OsStr) -> Result<u32> {
    count(text(value)?, 1)
}

fn checked(export: Export) -> Result<Export> {
    if export.0.is_empty() { Err("a variable needs a name".into()) } else { Ok(export) }
}

fn names(list: &OsStr) -> Result<Vec<Export>> {
    text(list)?.split(',').map(|name| checked((name.into(), None))).collect()
}

fn export(options: &mut Options, word: &OsStr) -> Result<()> {
    let exports = if options.sections.is_empty() {
        &mut options.exports
    } else {
        &mut options.section.exports
    };
    exports.push(checked(split_assignment(word))?);
    Ok(())
}

fn stdin_target(text: &str) -> Result<StdinTarget> {
    match text {
        "all" => Ok(StdinTarget::All),
        "none" => Ok(StdinTarget::Nobody),
        _ => text
            .parse()
            .map(StdinTarget::Rank)
            .map_err(|_| format!("{text:?} is not a rank, all or none")),
    }
}

pub fn change(options: &mut Options, change: impl Fn(&mut Policy) + 'static) {
    options.policy.push(Box::new(move |policy| {
        change(policy);
        Ok(())
    }));
}

fn map_by(options: &mut Options, map_by: MapBy) {
    change(options, move |policy| policy.map_by = map_by);
}

fn per_host(options: &mut Options, per_host: PerHost) {
    change(options, move |policy| policy.per_host = Some(per_host));
}

fn change_by_text(
    options: &mut Options,
    value: &OsStr,
    set: fn(&mut Policy, &str) -> Result<()>,
) -> Result<()> {
    let value = text(value)?.to_owned();
    // Tried now, so that an error names the option.
    set(&mut Policy::default(), &value)?;
    options.policy.push(Box::new(move |policy| set(policy, &value)));
    Ok(())
}
