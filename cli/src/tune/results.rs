//! Collects the measurements of a run, and makes the files and the report from them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::decide::{MIN_SAMPLES, geometric_mean, speedup, winner};
use super::record::{Case, Record};

/// The version of the files that are written. Later releases must still read it, and
/// `tests/tune/format-1` holds an example.
const FORMAT: u32 = 1;
/// The priority of the rules. It is above that of `han`, against which the rules were measured.
const RULES_PRIORITY: i32 = 38;

#[derive(Default)]
pub struct Results {
    pub ranks: usize,
    hosts: usize,
    pub expected_cases: usize,
    pub cases: Vec<Case>,
    /// The samples of each eager limit, for each BTL. The first limit is the default.
    eager_limit_samples: BTreeMap<String, Vec<(usize, Vec<f64>)>>,
}

impl Results {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Job { ranks, hosts, cases } => {
                (self.ranks, self.hosts, self.expected_cases) = (ranks, hosts, cases);
            }
            Record::Case(case) => self.cases.push(case),
            Record::RoundTrip { btl, eager_limit, seconds } => {
                let limits = self.eager_limit_samples.entry(btl).or_default();
                match limits.iter_mut().find(|(limit, _)| *limit == eager_limit) {
                    Some((_, samples)) => samples.push(seconds),
                    None => limits.push((eager_limit, vec![seconds])),
                }
            }
        }
    }

    fn by_collective(&self) -> impl Iterator<Item = &[Case]> {
        self.cases.chunk_by(|one, next| one.collective == next.collective)
    }

    /// Returns each BTL's best eager limit, with its speed-up if that limit is not the default.
    fn eager_limits(&self) -> impl Iterator<Item = (&str, usize, Option<f64>)> {
        self.eager_limit_samples.iter().filter_map(|(btl, limits)| {
            let ((default_limit, default), others) = limits.split_first()?;
            Some(match winner(default, others) {
                Some((limit, samples)) => (&**btl, *limit, Some(speedup(default, samples))),
                None => (&**btl, *default_limit, None),
            })
        })
    }

    /// Returns the text of a rules file for communicators of the measured size.
    pub fn rules(&self) -> String {
        let entries = self.by_collective().filter_map(|cases| {
            let rules = collective_rules(cases);
            let entry =
                json!({"comm_size_min": self.ranks, "comm_size_max": self.ranks, "rules": rules});
            (!rules.is_empty()).then(|| (&cases[0].collective, [entry]))
        });
        let collectives: BTreeMap<_, _> = entries.collect();
        let file = json!({"rule_file_version": 3, "module": "tuned", "collectives": collectives});
        format!("{file:#}\n")
    }

    /// Returns the text of a parameter file that puts the rules file `rules` in force.
    pub fn parameters(&self, rules: &Path) -> String {
        let mut text = format!(
            "# Written by convoy tune, format {FORMAT}, for {}.\n\
             coll_tuned_use_dynamic_rules = true\n\
             coll_tuned_dynamic_rules_filename = \"{}\"\n\
             coll_tuned_dynamic_rules_priority = {RULES_PRIORITY}\n",
            self.describe_job(),
            rules.display()
        );
        for (btl, limit, _) in self.eager_limits() {
            let _ = writeln!(text, "btl_{btl}_eager_limit = {limit}");
        }
        text += "# An algorithm that another file forces would go before the rules.\n";
        for cases in self.by_collective() {
            let _ = writeln!(text, "coll_tuned_{}_algorithm = ignore", cases[0].collective);
        }
        text
    }

    pub fn report(&self) -> String {
        let mut text = format!("Measured {} cases on {}.\n", self.cases.len(), self.describe_job());
        let mut heading =
            Some("collective      bytes  algorithm                 default      tuned  speed-up\n");
        for case in &self.cases {
            let Some((algorithm, _)) = case.winner() else { continue };
            let (name, bytes) = (&case.collective, case.bytes);
            let (default, seconds) = case.before_and_after();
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
        let over = |gain: fn(&Case) -> f64| geometric_mean(self.cases.iter().map(gain));
        let (default, current) = (over(Case::gain_over_default), over(Case::gain_over_current));
        let changed = self.cases.iter().filter_map(Case::winner).count();
        let _ = writeln!(
            text,
            "{changed} of {} cases have a new rule. The geometric mean over all of them is \
             {default:.2}x over the defaults, {current:.2}x over your settings.\n\
             That is for calls timed alone. A program gains only in its time in those calls, on \
             communicators of {} ranks: `mpiexec --profile` shows that time.",
            self.cases.len(),
            self.ranks
        );
        let enough = self.cases.iter().filter(|case| case.default.len() >= MIN_SAMPLES).count();
        let limits = self.eager_limit_samples.values().flatten();
        let undersampled = limits.filter(|(_, samples)| samples.len() < MIN_SAMPLES).count();
        if let left @ 1.. = self.expected_cases.saturating_sub(enough) + undersampled {
            let _ = writeln!(
                text,
                "Time ran short, so the default stays in {left} of the cases: raise --budget."
            );
        }
        text
    }

    fn describe_job(&self) -> String {
        format!(
            "{} ranks on {} host{}",
            self.ranks,
            self.hosts,
            if self.hosts == 1 { "" } else { "s" }
        )
    }
}

/// Returns the rules for one collective. A winner's rule covers the sizes up to the geometric mean
/// with each neighbouring measured size. The rule for the largest size reaches up by the same
/// factor as it reaches down, since much longer messages were not measured.
fn collective_rules(cases: &[Case]) -> Vec<Value> {
    let mut spans: Vec<(usize, usize, &str)> = Vec::new();
    let mut from = 0_usize;
    for (index, case) in cases.iter().enumerate() {
        let to = match cases.get(index + 1) {
            Some(next) => case.bytes.saturating_mul(next.bytes).isqrt(),
            None => case.bytes.saturating_mul(case.bytes / from.max(2).saturating_sub(1)),
        };
        match (case.winner(), spans.last_mut()) {
            (None, _) => {}
            (Some((name, _)), Some(last)) if last.2 == name && last.1 + 1 == from => last.1 = to,
            (Some((name, _)), _) => spans.push((from, to, name)),
        }
        from = to + 1;
    }
    let rule = |(from, to, name)| json!({"msg_size_min": from, "msg_size_max": to, "alg": name});
    spans.into_iter().map(rule).collect()
}
