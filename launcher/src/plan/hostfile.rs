//! Parses host lists, as Open MPI and Hydra write them in files and on the command line.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::text::{parse_count, read_file};

pub(super) const LONGEST_NAME: usize = 255;

/// One host, as a line of a hostfile or an item of a `--host` list describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub user: Option<String>,
    /// The port of the host's ssh server.
    pub port: Option<u16>,
    pub slots: Slots,
    pub max_slots: Option<u32>,
    /// Whether the line uses `slots=`. Only Open MPI reads that syntax, so the ranks of such a file
    /// are not placed line by line as in Hydra.
    pub has_open_mpi_syntax: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Slots {
    /// The entry is a bare host name, with no number.
    Unstated,
    /// The host has one slot for each of its cores.
    Cores,
    Count(u32),
}

/// A hostfile's path, and the slots of each of its lines that gives no number.
#[derive(Clone)]
pub struct Hostfile {
    pub path: PathBuf,
    pub default_slots: Slots,
}

impl Hostfile {
    pub fn read(&self) -> Result<Vec<Entry>> {
        read(&self.path).map(|entries| self.with_default_slots(entries))
    }

    /// Reads a file that may name no host, since Open MPI installs a default hostfile that has only
    /// comments.
    pub fn read_allowing_empty(&self) -> Result<Vec<Entry>> {
        read_with(&self.path, parse_entries).map(|entries| self.with_default_slots(entries))
    }

    fn with_default_slots(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        for entry in entries.iter_mut().filter(|entry| entry.slots == Slots::Unstated) {
            entry.slots = self.default_slots;
        }
        entries
    }
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    read_with(path, parse)
}

fn read_with(path: &Path, parse: fn(&str) -> Result<Vec<Entry>>) -> Result<Vec<Entry>> {
    parse(&read_file("hostfile", path)?)
        .map_err(|problem| format!("the hostfile {}{problem}", path.display()))
}

/// Parses the text of a hostfile. The caller puts the file's name before an error.
pub fn parse(text: &str) -> Result<Vec<Entry>> {
    let entries = parse_entries(text)?;
    if entries.is_empty() { Err(" names no host".into()) } else { Ok(entries) }
}

fn parse_entries(text: &str) -> Result<Vec<Entry>> {
    let (mut entries, mut excluded) = (Vec::new(), HashSet::new());
    for (line, number) in numbered_lines(text) {
        let parse = |line| parse_line(line).map_err(|it| format!(", line {number}: {it}"));
        match line.strip_prefix('^') {
            Some(rest) => drop(excluded.insert(parse(rest)?.name.to_ascii_lowercase())),
            None => entries.push(parse(line)?),
        }
    }
    let had_any = !entries.is_empty();
    entries.retain(|entry| !excluded.contains(&entry.name.to_ascii_lowercase()));
    if had_any && entries.is_empty() { Err(" names no host".into()) } else { Ok(entries) }
}

/// Returns the lines that are not empty once their comments are removed, with their line numbers.
pub(super) fn numbered_lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let uncommented = text.lines().filter_map(|line| line.split('#').next()?.split("//").next());
    uncommented.map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty())
}

/// Reads `a:2,b`.
pub fn parse_list(list: &str) -> Result<Vec<Entry>> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let entries = items.map(parse_host).collect::<Result<Vec<_>>>()?;
    if entries.is_empty() { Err("the list names no host".into()) } else { Ok(entries) }
}

fn parse_line(line: &str) -> Result<Entry> {
    let spaced = line.replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let mut entry = parse_host(words.first().unwrap_or(&""))?;
    for setting in words[1..].chunks(3) {
        let &[key, "=", value] = setting else {
            return Err(format!(
                "expected slots=N in place of {:?}; write one host a line",
                setting[0]
            ));
        };
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "count" | "cpu" => {
                (entry.slots, entry.has_open_mpi_syntax) = (parse_slots(value)?, true)
            }
            "max_slots" | "slots_max" | "max_count" | "max_cpu" => {
                entry.max_slots = Some(parse_count(value, 0)?)
            }
            "user" | "username" | "user_name" => entry.user = Some(checked_name("user", value)?),
            "port" => {
                let port = value.parse().ok().filter(|&port| port > 0);
                entry.port = Some(port.ok_or_else(|| format!("{value:.60?} is not a port"))?);
            }
            "binding" => return Err("a host cannot have its own binding=; use --rankfile".into()),
            "ifhn" => return Err("a host cannot have its own ifhn=; use -iface".into()),
            _ => return Err(format!("{key:?} is not one of slots, max_slots, user and port")),
        }
    }
    match (entry.slots, entry.max_slots) {
        (Slots::Count(slots), Some(most)) if slots > most => {
            Err(format!("slots={slots} is more than max_slots={most}"))
        }
        (Slots::Unstated, Some(most)) => Ok(Entry { slots: Slots::Count(most), ..entry }),
        _ => Ok(entry),
    }
}

/// Reads `[user@]name[:slots]`, where an IPv6 address needs brackets if slots follow.
pub fn parse_host(text: &str) -> Result<Entry> {
    if text.starts_with(['+', '!']) {
        return Err(format!("{text:.60?} picks hosts by place or by exclusion; give their names"));
    }
    let (user, rest) =
        text.rsplit_once('@').map_or((None, text), |(user, rest)| (Some(user), rest));
    let (name, slots) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) if is_ipv6(address) => (address, None),
        Some((address, after)) if is_ipv6(address) && after.starts_with(':') => {
            (address, Some(&after[1..]))
        }
        _ if is_ipv6(rest) => (rest, None),
        None if rest.contains('[') => {
            return Err(format!("{text:.60?} is not a host name; give a range to -hosts-group"));
        }
        _ => rest.rsplit_once(':').map_or((rest, None), |(name, slots)| (name, Some(slots))),
    };
    Ok(Entry {
        name: if is_ipv6(name) { name.to_owned() } else { checked_name("host", name)? },
        user: user.map(|user| checked_name("user", user)).transpose()?,
        slots: slots.map_or(Ok(Slots::Unstated), parse_slots)?,
        port: None,
        max_slots: None,
        has_open_mpi_syntax: false,
    })
}

fn parse_slots(text: &str) -> Result<Slots> {
    match text {
        "*" | "auto" => Ok(Slots::Cores),
        _ => parse_count(text, 0).map(Slots::Count),
    }
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').unwrap_or((text, "none"));
    address.parse::<Ipv6Addr>().is_ok() && is_safe_name(zone)
}

/// Whether a host or user name is safe. It becomes an argument of ssh, so it must not look like an
/// option or contain shell syntax.
fn is_safe_name(text: &str) -> bool {
    (1..=LONGEST_NAME).contains(&text.len())
        && !text.starts_with('-')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn checked_name(kind: &str, text: &str) -> Result<String> {
    if is_safe_name(text) {
        return Ok(text.to_owned());
    }
    let shown: String = text.chars().take(60).collect();
    Err(format!(
        "{shown:?} is not a {kind} name, which has only letters, digits, `.`, `_` and inner `-`"
    ))
}
