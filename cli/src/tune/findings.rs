//! All the measurements of a run, and the files and the report that follow from them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::decide::{LEAST_SAMPLES, geometric_mean, speedup, winner};
use super::record::{Cell, Record};

/// Later releases go on reading the files of this format: the tests keep a pair.
const FORMAT: u32 = 1;
/// Above that of `han`, which the rules were measured against.
const RULES_PRIORITY: i32 = 38;

#[derive(Default)]
pub struct Findings {
    pub ranks: usize,
    hosts: usize,
    pub expected_cells: usize,
    pub cells: Vec<Cell>,
    /// For each BTL, the samples of each limit. The first is the default.
    eager: BTreeMap<String, Vec<(usize, Vec<f64>)>>,
}

impl Findings {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Job { ranks, hosts, cells } => {
                (self.ranks, self.hosts, self.expected_cells) = (ranks, hosts, cells);
            }
            Record::Cell(cell) => self.cells.push(cell),
            Record::RoundTrip { btl, eager_limit, seconds } => {
                let limits = self.eager.entry(btl).or_default();
                match limits.iter_mut().find(|(limit, _)| *limit == eager_limit) {
                    Some((_, samples)) => samples.push(seconds),
                    None => limits.push((eager_limit, vec![seconds])),
                }
            }
        }
    }

    fn by_collective(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunk_by(|one, next| one.collective == next.collective)
    }

    /// Each BTL's best limit, with its speed-up if that is not the default.
    fn eager_limits(&self) -> impl Iterator<Item = (&str, usize, Option<f64>)> {
        self.eager.iter().filter_map(|(btl, limits)| {
            let ((usual, default), others) = limits.split_first()?;
            Some(match winner(default, others) {
                Some((limit, samples)) => (&**btl, *limit, Some(speedup(default, samples))),
                None => (&**btl, *usual, None),
            })
        })
    }

    /// A rules file for communicators of the measured size.
    pub fn rules(&self) -> String {
        let entries = self.by_collective().filter_map(|cells| {
            let rules = rules_of(cells);
            let entry =
                json!({"comm_size_min": self.ranks, "comm_size_max": self.ranks, "rules": rules});
            (!rules.is_empty()).then(|| (&cells[0].collective, [entry]))
        });
        let collectives: BTreeMap<_, _> = entries.collect();
        let file = json!({"rule_file_version": 3, "module": "tuned", "collectives": collectives});
        format!("{file:#}\n")
    }

    /// A parameter file that puts the rules at `rules` in force.
    pub fn parameters(&self, rules: &Path) -> String {
        let mut text = format!(
            "# Written by convoy tune, format {FORMAT}, for {}.\n\
             coll_tuned_use_dynamic_rules = true\n\
             coll_tuned_dynamic_rules_filename = \"{}\"\n\
             coll_tuned_dynamic_rules_priority = {RULES_PRIORITY}\n",
            self.job(),
            rules.display()
        );
        for (btl, limit, _) in self.eager_limits() {
            let _ = writeln!(text, "btl_{btl}_eager_limit = {limit}");
        }
        text += "# An algorithm that another file forces would go before the rules.\n";
        for cells in self.by_collective() {
            let _ = writeln!(text, "coll_tuned_{}_algorithm = ignore", cells[0].collective);
        }
        text
    }

    pub fn report(&self) -> String {
        let mut text = format!("Measured {} cases on {}.\n", self.cells.len(), self.job());
        let mut heading =
            Some("collective      bytes  algorithm                 default      tuned  speed-up\n");
        for cell in &self.cells {
            let Some((algorithm, _)) = cell.winner() else { continue };
            let (name, bytes) = (&cell.collective, cell.bytes);
            let (default, seconds) = cell.before_and_after();
            let (before, after, gain) = (default * 1e6, seconds * 1e6, default / seconds);
            text += heading.take().unwrap_or_default();
            let _ = writeln!(
                text,
                "{name:11} {bytes:9}  {algorithm:22} {before:7.1} us {after:7.1} us {gain:8.2}x"
            );
        }
        for (btl, limit, gain) in self.eager_limits() {
            let _ = match gain {
                Some(gain) => {
                    writeln!(
                        text,
                        "btl_{btl}_eager_limit = {limit} makes long round trips {gain:.2}x as fast."
                    )
                }
                None => writeln!(text, "btl_{btl}_eager_limit stays at its default, {limit}."),
            };
        }
        let over = |gain: fn(&Cell) -> f64| geometric_mean(self.cells.iter().map(gain));
        let (default, current) = (over(Cell::gain_over_default), over(Cell::gain_over_current));
        let changed = self.cells.iter().filter_map(Cell::winner).count();
        let _ = writeln!(
            text,
            "{changed} of {} cases have a new rule. The geometric mean over all of them is \
             {default:.2}x over the defaults, {current:.2}x over your settings.\n\
             That is for calls timed alone. A program gains only in its time in those calls, on \
             communicators of {} ranks: `mpiexec --profile` shows that time.",
            self.cells.len(),
            self.ranks
        );
        let enough = self.cells.iter().filter(|cell| cell.default.len() >= LEAST_SAMPLES).count();
        let limits = self.eager.values().flatten();
        let thin = limits.filter(|(_, samples)| samples.len() < LEAST_SAMPLES).count();
        if let left @ 1.. = self.expected_cells.saturating_sub(enough) + thin {
            let _ = writeln!(
                text,
                "Time ran short for {left} cases, which keep the default: raise --budget."
            );
        }
        text
    }

    fn job(&self) -> String {
        format!(
            "{} ranks on {} host{}",
            self.ranks,
            self.hosts,
            if self.hosts == 1 { "" } else { "s" }
        )
    }
}

/// A winner's rule reaches halfway, by ratio, to the neighbouring sizes. The last reaches as far up
/// as down, since nothing is known of much longer messages.
fn rules_of(cells: &[Cell]) -> Vec<Value> {
    let mut spans: Vec<(usize, usize, &str)> = Vec::new();
    let mut from = 0_usize;
    for (index, cell) in cells.iter().enumerate() {
        let to = match cells.get(index + 1) {
            Some(next) => cell.bytes.saturating_mul(next.bytes).isqrt(),
            None => cell.bytes.saturating_mul(cell.bytes / from.max(2).saturating_sub(1)),
        };
        match (cell.winner(), spans.last_mut()) {
            (None, _) => {}
            (Some((name, _)), Some(last)) if last.2 == name && last.1 + 1 == from => last.1 = to,
            (Some((name, _)), _) => spans.push((from, to, name)),
        }
        from = to + 1;
    }
    let rule = |(from, to, name)| json!({"msg_size_min": from, "msg_size_max": to, "alg": name});
    spans.into_iter().map(rule).collect()
}
