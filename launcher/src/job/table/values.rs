//! The helpers that the table's actions use to parse values and to record settings.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use convoy_topology::{Level, MemoryPolicy};

use crate::Result;
use crate::job::environment::Export;
use crate::job::options::{Options, split_assignment};
use crate::plan::hostfile::{self, Entry, Hostfile, Slots};
use crate::plan::hosts::HostSelection;
use crate::plan::policy::{MapBy, PerHost, Policy};
use crate::plan::{cpuset, hostlist};
use crate::text::{match_keyword, parse_bool, parse_count};

pub fn as_utf8(value: &OsStr) -> Result<&str> {
    value.to_str().ok_or_else(|| format!("{} is not UTF-8 text", value.display()))
}

pub fn parse_positive(value: &OsStr) -> Result<u32> {
    parse_count(as_utf8(value)?, 1)
}

/// Reads seconds, a whole number with the unit `s`, `m`, `h` or `d`, or Open MPI's
/// `DAYS:HOURS:MINUTES:SECONDS`, whose first parts may be left out.
pub fn parse_time(text: &str) -> Result<u32> {
    let units = [("s", 1), ("m", 60), ("min", 60), ("h", 60 * 60), ("d", 24 * 60 * 60)];
    let with_unit = |(unit, seconds): (_, u32)| {
        text.strip_suffix(unit)?.trim().parse::<u32>().ok()?.checked_mul(seconds)
    };
    let mut places = [1, 60, 60 * 60, 24 * 60 * 60].into_iter();
    let add = |total: u32, part: &str| {
        total.checked_add(part.trim().parse::<u32>().ok()?.checked_mul(places.next()?)?)
    };
    let seconds = units.into_iter().find_map(with_unit).or(text.rsplit(':').try_fold(0, add));
    seconds.ok_or_else(|| {
        format!("{text:?} is not a whole number of seconds, nor a time such as 10m, 2h or 1:30:00")
    })
}

/// Returns an output file's absolute path, since the ranks may have another working directory.
pub fn absolute_output_path(path: &OsStr) -> Result<String> {
    // Hydra's `-profile` and Intel MPI's `-trace` take no value, so another option or the
    // program may follow.
    if path.as_bytes().starts_with(b"-") {
        return Err(format!("it needs the name of a file to write, not {}", path.display()));
    }
    if is_program(path.as_ref()) {
        let path = path.display();
        return Err(format!("it needs the name of a file to write, and {path} is a program"));
    }
    let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
    as_utf8(path.as_os_str()).map(Into::into)
}

/// Whether a file is a binary or a script. Its mode does not tell, since some file systems mark
/// every file as executable.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == *b"\x7fELF" || start.starts_with(b"#!"))
}

/// Applies the option `name` with this value.
pub fn apply_option(options: &mut Options, name: &str, value: impl AsRef<OsStr>) -> Result<()> {
    super::find_option(name)?.apply(options, &[value.as_ref().to_owned()])
}

/// Applies the option `name`, which takes no value.
pub fn apply_flag(options: &mut Options, name: &str) -> Result<()> {
    super::find_option(name)?.apply(options, &[])
}

/// Reads a parameter that is true or false.
pub fn parse_mca_bool(value: &OsStr) -> Result<bool> {
    as_utf8(value)?
        .parse::<i64>()
        .map(|number| number != 0)
        .or_else(|_| parse_bool(as_utf8(value)?))
}

pub fn apply_flag_if_true(options: &mut Options, name: &str, value: &OsStr) -> Result<()> {
    if parse_mca_bool(value)? { apply_flag(options, name) } else { Ok(()) }
}

pub fn set_mca_parameter(options: &mut Options, parameter: &str, value: &str) {
    options.mca.push((parameter.into(), value.into()));
}

pub fn hostfile(path: &OsStr, default_slots: Slots) -> Hostfile {
    Hostfile { path: path.into(), default_slots }
}

pub fn parse_host_ranges(list: &OsStr) -> Result<Vec<Entry>> {
    let entry = |name: &String| Ok(Entry { slots: Slots::Cores, ..hostfile::parse_host(name)? });
    hostlist::expand(as_utf8(list)?)?.iter().map(entry).collect()
}

/// Applies a variable that names hosts. It replaces the hosts that any earlier variable named.
pub fn set_hosts_from_variable(options: &mut Options, name: &str, value: &OsStr) -> Result<()> {
    options.current_app.hosts = HostSelection::default();
    options.dialect.has_hydra_hosts = true;
    apply_option(options, name, value)
}

pub fn set_default_slots(options: &mut Options, value: &OsStr) -> Result<()> {
    if let Ok(slots) = parse_positive(value) {
        options.default_slots = Some(slots);
        return Ok(());
    }
    match match_keyword(as_utf8(value)?, "cores hwthreads none")
        .map_err(|it| it + ", nor a number")?
    {
        "cores" | "none" => Ok(()),
        _ => apply_flag(options, "--use-hwthread-cpus"),
    }
}

/// Records a change to the placement policy, to be made once the defaults are known.
pub fn change_policy(options: &mut Options, change: impl Fn(&mut Policy) + 'static) {
    options.policy_changes.push(Box::new(move |policy| {
        change(policy);
        Ok(())
    }));
}

pub fn change_policy_with_value<T: Clone + 'static>(
    options: &mut Options,
    value: T,
    set: fn(&mut Policy, T),
) {
    change_policy(options, move |policy| set(policy, value.clone()));
}

pub fn change_policy_with_text(
    options: &mut Options,
    value: &OsStr,
    set: fn(&mut Policy, &str) -> Result<()>,
) -> Result<()> {
    let value = as_utf8(value)?.to_owned();
    // The value is tried now, so that an error can name the option.
    set(&mut Policy::default(), &value)?;
    options.policy_changes.push(Box::new(move |policy| set(policy, &value)));
    Ok(())
}

pub fn set_map_by(options: &mut Options, map_by: MapBy) {
    change_policy(options, move |policy| policy.map_by = Some(map_by));
}

pub fn set_per_host(options: &mut Options, per_host: PerHost) {
    change_policy(options, move |policy| policy.per_host = Some(per_host));
}

pub fn set_gpus_per_rank(options: &mut Options, value: &OsStr) -> Result<()> {
    let count = (value != "auto").then(|| parse_positive(value)).transpose()?;
    if !options.apps.is_empty() && options.gpus_per_rank != count {
        return Err("it is for the whole job, so give it once, before the first program".into());
    }
    options.gpus_per_rank = count;
    Ok(())
}

pub fn set_rankfile(options: &mut Options, path: &OsStr) {
    change_policy_with_value(options, PathBuf::from(path), |policy, path| {
        policy.rankfile = Some(path)
    });
}

/// Reads the value of `-ppn`.
pub fn parse_ppn(value: &OsStr) -> Result<PerHost> {
    Ok(match as_utf8(value)? {
        "all" => PerHost::EachRound(1, Level::Thread),
        "allcores" => PerHost::EachRound(1, Level::Core),
        ranks => PerHost::EachRound(parse_count(ranks, 1)?, Level::Host),
    })
}

/// Reads `OMP_NUM_THREADS`, whose first number is for the outermost team. An invalid value is left
/// for the OpenMP runtime to report.
pub fn parse_omp_threads(value: &OsStr) -> Option<u32> {
    parse_count(value.to_str()?.split(',').next()?, 1).ok()
}

pub fn parse_memory_policy(text: &str) -> Result<Option<MemoryPolicy>> {
    let (name, nodes) = text.split_once(':').unwrap_or((text, ""));
    Ok(match match_keyword(name, "none firsttouch bind interleave")? {
        "bind" => Some(MemoryPolicy::Bind(cpuset::parse_number_list(nodes)?)),
        "interleave" => Some(MemoryPolicy::Interleave(cpuset::parse_number_list(nodes)?)),
        _ => None,
    })
}

fn nonempty_variable_name(name: OsString) -> Result<OsString> {
    if name.is_empty() { Err("a variable needs a name".into()) } else { Ok(name) }
}

pub fn variable_assignment(name: &OsStr, value: &OsStr) -> Result<Export> {
    Ok((nonempty_variable_name(name.into())?, Some(value.into())))
}

pub fn parse_variable_names(list: &OsStr) -> Result<Vec<OsString>> {
    as_utf8(list)?.split(',').map(|name| nonempty_variable_name(name.into())).collect()
}

pub fn add_export(options: &mut Options, word: &OsStr) -> Result<()> {
    let (name, value) = split_assignment(word);
    options.current_environment().exports.push((nonempty_variable_name(name)?, value));
    options.dialect.has_exports = true;
    Ok(())
}

pub fn export_value(options: &mut Options, variable: &str, value: &str) {
    options.current_environment().exports.push((variable.into(), Some(value.into())));
}

/// Applies `--prepend-env` or `--append-env`. `join` puts the old value, the separator and the new
/// value in order.
pub fn extend_variable(
    options: &mut Options,
    values: &[OsString],
    join: for<'a> fn(&'a OsStr, &'a OsStr, &'a OsStr) -> [&'a OsStr; 3],
) -> Result<()> {
    let parts = as_utf8(&values[0])?.strip_suffix(']').and_then(|rest| rest.split_once('['));
    let (name, separator) = parts.ok_or("write the separator after the name, as in PATH[:]")?;
    let exports =
        options.environment.exports.iter().chain(&options.current_app.environment.exports);
    let given = exports.rev().find(|(other, _)| other == name).and_then(|(_, value)| value.clone());
    let value = match given.or_else(|| std::env::var_os(name)).filter(|old| !old.is_empty()) {
        Some(old) => join(&old, separator.as_ref(), &values[1]).into_iter().collect(),
        None => values[1].clone(),
    };
    options.current_environment().exports.push((nonempty_variable_name(name.into())?, Some(value)));
    Ok(())
}

/// Returns the full name of an initial error handler. Open MPI also accepts the last word of each
/// name.
pub fn full_error_handler_name(name: &OsStr) -> Result<String> {
    Ok(match as_utf8(name)?.to_ascii_lowercase().as_str() {
        "fatal" => "mpi_errors_are_fatal".into(),
        short @ ("abort" | "return") => format!("mpi_errors_{short}"),
        full => full.into(),
    })
}

pub fn set_output_directory(options: &mut Options, value: &OsStr) {
    let directory = value.as_bytes().strip_suffix(b":nocopy");
    options.style.writes_only_to_files = directory.is_some();
    options.style.directory = Some(directory.map_or(value, OsStr::from_bytes).into());
}

pub fn set_branch_count(options: &mut Options, value: &OsStr) -> Result<()> {
    match as_utf8(value)?.parse::<i32>() {
        Ok(..=0) => set_mca_parameter(options, "plm_rsh_no_tree_spawn", "true"),
        _ => set_mca_parameter(options, "routed_radix", &parse_positive(value)?.to_string()),
    }
    Ok(())
}

/// Applies a range of TCP ports. `0:0` is MPICH's default, which leaves the choice to the kernel.
pub fn set_tcp_port_range(options: &mut Options, range: &str) -> Result<()> {
    let port = |text: &str| text.trim().parse::<u16>().ok();
    match range.split_once([':', ',', '-']).and_then(|(low, high)| port(low).zip(port(high))) {
        Some((0, 0)) => {}
        Some((low, high)) if low <= high => {
            set_mca_parameter(options, "btl_tcp_port_min_v4", &low.max(1).to_string());
            set_mca_parameter(
                options,
                "btl_tcp_port_range_v4",
                &(high - low.max(1) + 1).to_string(),
            );
        }
        _ => return Err(format!("{range:.60?} is not LOW:HIGH")),
    }
    Ok(())
}

pub fn parse_universe_size(value: &OsStr) -> Result<Option<u32>> {
    match match_keyword(as_utf8(value)?, "system infinite") {
        Ok(_) => Ok(None),
        Err(_) => parse_count(as_utf8(value)?, 0).map(Some),
    }
}

pub fn set_fault_tolerance(options: &mut Options, kind: &str) -> Result<()> {
    let is_on = parse_bool(kind)
        .or_else(|_| Ok::<_, String>(match_keyword(kind, "ulfm mpi no")? != "no"))?;
    set_mca_parameter(options, "mpi_ft_enable", if is_on { "1" } else { "0" });
    Ok(())
}
