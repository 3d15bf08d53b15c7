//! The ranks' records, added up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use crate::text::{bytes, counted, percent, time};
use crate::{Bands, Record, Tally};

pub struct Report {
    pub(crate) command: String,
    pub(crate) ranks: Vec<Record>,
    /// The costliest first.
    pub(crate) calls: Vec<(String, Tally)>,
}

impl Report {
    /// `lines` has each rank's [`Record::to_line`], in order.
    pub fn read(command: &str, lines: &str) -> serde_json::Result<Self> {
        let ranks: Vec<Record> =
            lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let mut calls = Vec::from_iter(merged(&ranks, |rank| &rank.calls));
        calls.sort_by_key(|(_, call)| Reverse(call.sum));
        Ok(Self { command: command.to_owned(), ranks, calls })
    }

    /// A few lines for a terminal.
    pub fn summary(&self) -> String {
        let mut summary = format!("{}\n", self.headline());
        for (name, call) in self.calls.iter().take(5) {
            let (count, share) = (call.count, percent(call.sum, self.rank_time()));
            summary += &format!("  {name:<24}{count:>12} calls{:>11}{share:>8}\n", time(call.sum));
        }
        summary
    }

    pub(crate) fn headline(&self) -> String {
        let hosts: BTreeSet<_> = self.ranks.iter().map(|rank| &rank.host).collect();
        let mut sent = Tally::default();
        self.ranks.iter().flat_map(|rank| rank.sizes.values()).for_each(|&class| sent += class);
        format!(
            "{} on {} ran for {}, {} of it in MPI, and sent {} in {}.",
            counted(self.ranks.len(), "rank"),
            counted(hosts.len(), "host"),
            time(self.ranks.iter().map(|rank| rank.nanoseconds).max().unwrap_or(0)),
            percent(self.ranks.iter().map(Record::in_mpi).sum(), self.rank_time()),
            bytes(sent.sum),
            counted(sent.count as usize, "message"),
        )
    }

    pub(crate) fn rank_time(&self) -> u64 {
        self.ranks.iter().map(|rank| rank.nanoseconds).sum()
    }

    pub(crate) fn bands(&self) -> Bands {
        Bands::new(self.ranks.len())
    }
}

/// The sum of one table over some ranks.
pub(crate) fn merged<K: Ord + Clone, V: AddAssign + Copy + Default>(
    ranks: &[Record],
    table: impl Fn(&Record) -> &BTreeMap<K, V>,
) -> BTreeMap<K, V> {
    let mut total = BTreeMap::new();
    for (key, &value) in ranks.iter().flat_map(table) {
        *total.entry(key.clone()).or_default() += value;
    }
    total
}
