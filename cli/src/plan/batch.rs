//! The hosts that a batch system has granted: Slurm, PBS or LSF.

use super::MAX_RANKS;
use super::hostfile::{self, Entry, LONGEST_NAME, Slots};
use crate::Result;
use crate::text::count;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum System {
    Slurm,
    Pbs,
    Lsf,
}

#[derive(Debug, PartialEq)]
pub struct Grant {
    pub system: System,
    /// A bare name is one slot.
    pub hosts: Vec<Entry>,
}

impl Grant {
    /// Reads the grant from the environment, if this process runs inside one.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let set = |name| variable(name).filter(|value| !value.trim().is_empty());
        let (system, name, hosts) = if let Some(nodes) = set("SLURM_JOB_NODELIST") {
            let counts = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].map(set);
            (System::Slurm, "SLURM_JOB_NODELIST", slurm(&nodes, counts.iter().flatten()))
        } else if let Some(path) = set("PBS_NODEFILE") {
            (System::Pbs, "PBS_NODEFILE", hostfile::read(path.as_ref()))
        } else if let Some(pairs) = set("LSB_MCPU_HOSTS") {
            (System::Lsf, "LSB_MCPU_HOSTS", lsf(&pairs))
        } else if let Some(names) = set("LSB_HOSTS") {
            (System::Lsf, "LSB_HOSTS", hostfile::parse_list(&names.replace(' ', ",")))
        } else {
            return Ok(None);
        };
        Ok(Some(Self { system, hosts: hosts.map_err(|problem| format!("{name}: {problem}"))? }))
    }
}

/// Reads `a 4 b 2`.
fn lsf(pairs: &str) -> Result<Vec<Entry>> {
    let words: Vec<_> = pairs.split_whitespace().collect();
    let entry = |pair: &[&str]| match pair {
        [name, slots] => hostfile::parse_host(&format!("{name}:{slots}")),
        _ => Err(format!("{} has no number of slots", pair[0])),
    };
    words.chunks(2).map(entry).collect()
}

/// Takes the first list of counts that has one for each node: inside a step, the tasks' may not.
fn slurm<'a>(nodes: &str, counts: impl Iterator<Item = &'a String>) -> Result<Vec<Entry>> {
    let names = expand_list(nodes)?;
    let mut counts = counts.filter_map(|text| expand_counts(text));
    let counts = counts.find(|counts| counts.len() == names.len());
    let entry = |(index, name): (usize, &String)| {
        let slots = counts.as_ref().map_or(Slots::Cores, |counts| Slots::Count(counts[index]));
        Ok(Entry { slots, ..hostfile::parse_host(name)? })
    };
    names.iter().enumerate().map(entry).collect()
}

/// Reads `2(x3),1`.
fn expand_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (slots, times) = repeated.unwrap_or((item, "1"));
        let length = counts.len() + count(times, 1).ok()? as usize;
        counts.resize(Some(length).filter(|&n| n <= MAX_RANKS as usize)?, count(slots, 0).ok()?);
    }
    Some(counts)
}

/// Reads `login,rack[1-2]n[08-10,15]`.
fn expand_list(list: &str) -> Result<Vec<String>> {
    let mut in_brackets = false;
    let ends_item = |letter| {
        in_brackets = (in_brackets || letter == '[') && letter != ']';
        letter == ',' && !in_brackets
    };
    let mut names = Vec::new();
    for item in list.split(ends_item) {
        names.extend(expand_item(item)?);
        within_limit(names.len())?;
    }
    Ok(names)
}

fn expand_item(item: &str) -> Result<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], item);
    while let Some((text, after)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = after.split_once(']').ok_or_else(|| format!("{item:?} lacks a `]`"))?;
        within_length(names[0].len() + text.len())?;
        let numbers = expand_ranges(ranges)?;
        within_limit(names.len().saturating_mul(numbers.len()))?;
        let extend = |name| numbers.iter().map(move |number| format!("{name}{text}{number}"));
        names = names.iter().flat_map(extend).collect();
    }
    within_length(rest.len())?;
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn expand_ranges(ranges: &str) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let ends = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let width = first.len();
        let Some((first, last)) = ends.filter(|(first, last)| first <= last && width <= 16) else {
            return Err(format!("{range:?} is not a range of numbers"));
        };
        within_limit(numbers.len() + (last - first) as usize)?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn within_limit(hosts: usize) -> Result<()> {
    if hosts > MAX_RANKS as usize {
        Err(format!("it names over {MAX_RANKS} hosts"))
    } else {
        Ok(())
    }
}

/// Checked before a text is copied into each of a range's names.
fn within_length(bytes: usize) -> Result<()> {
    if bytes > LONGEST_NAME {
        Err(format!("a name is over {LONGEST_NAME} bytes long"))
    } else {
        Ok(())
    }
}
