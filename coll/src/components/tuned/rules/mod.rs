//! Rules, which choose an algorithm from the size of a communicator and of a message.

mod classic;
mod json;
mod text;

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

use convoy_core::coll::{Call, Collective, Root, Team};
use convoy_core::group::Group;
use convoy_core::locality::HostLayout;
use convoy_core::mca::Registry;
use convoy_core::peer::ProcTable;
use convoy_core::{Result, ensure, error};

use self::text::RulesText;
use super::catalog::{Catalog, Options};
use crate::parts::total_block_bytes;

/// The largest rules file, in bytes.
const MAX_FILE_SIZE: usize = 4 << 20;

/// The contents of a rules file. The first section that fits a communicator applies to it.
#[derive(Default, Hash)]
pub struct Rules(Vec<Section>);

/// The rules for one collective, on communicators of certain sizes and one distribution.
#[derive(Hash)]
struct Section {
    collective: Collective,
    comm_sizes: RangeInclusive<usize>,
    distribution: Distribution,
    rules: Vec<Rule>,
}

#[derive(Hash)]
pub struct Rule {
    pub message_sizes: RangeInclusive<usize>,
    /// The algorithm's index in its catalog. With none, the built-in rules choose for these sizes.
    pub algorithm_index: Option<usize>,
    pub options: Options,
}

/// How a communicator's ranks lie on the hosts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Distribution {
    Any,
    OneHost,
    OneOnEachHost,
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let limited = File::open(path).map(|file| file.take(MAX_FILE_SIZE as u64 + 1));
        limited.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|cause| {
            error!(
                Arg,
                "cannot read the rules file {name}: {cause}; coll_tuned_dynamic_rules_filename \
                 must name a file that every host has"
            )
        })?;
        let fits = bytes.len() <= MAX_FILE_SIZE;
        ensure!(fits, Arg, "{name}: a rules file may have at most {MAX_FILE_SIZE} bytes");
        Self::parse(&name, &String::from_utf8_lossy(&bytes))
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let text = RulesText::new(name, text)?;
        let is_json = text.as_str().trim_start().starts_with(['{', '[']);
        if is_json { json::parse(&text) } else { classic::parse(&text) }.map(Self)
    }

    /// Makes rules that apply to any communicator.
    pub fn of(rules: impl Iterator<Item = (Collective, Vec<Rule>)>) -> Self {
        let section = |(collective, rules)| Section {
            collective,
            comm_sizes: 0..=usize::MAX,
            distribution: Distribution::Any,
            rules,
        };
        Self(rules.map(section).collect())
    }

    pub fn depend_on_distribution(&self) -> bool {
        self.0.iter().any(|section| section.distribution != Distribution::Any)
    }

    /// Whether any section applies to communicators of this size.
    pub fn cover_comm_size(&self, size: usize) -> bool {
        self.0.iter().any(|section| section.comm_sizes.contains(&size))
    }

    /// Returns the rules of the first section that fits a collective and a communicator.
    pub fn for_comm(&self, catalog: &Catalog, size: usize, distribution: Distribution) -> &[Rule] {
        let fits = |section: &&Section| {
            section.collective == catalog.collective
                && section.comm_sizes.contains(&size)
                && [Distribution::Any, distribution].contains(&section.distribution)
        };
        self.0.iter().find(fits).map_or(&[], |section| &section.rules)
    }
}

impl Rule {
    /// Returns the rule that a catalog's parameters make, if they name an algorithm.
    pub fn forced(catalog: &Catalog, registry: &Registry) -> Option<Self> {
        let name = format!("coll_tuned_{}_algorithm", catalog.collective.name());
        let algorithm_index = Some(catalog.algorithm_index(registry.get(&name)?)?);
        let option = |suffix| registry.get(&format!("{name}_{suffix}")).unwrap_or(0);
        let options =
            Options { fanout: option("tree_fanout"), segment_size: option("segmentsize") };
        Some(Self { message_sizes: 0..=usize::MAX, algorithm_index, options })
    }
}

impl Distribution {
    pub fn of(group: &Group, proc_table: &ProcTable) -> Self {
        match HostLayout::of(group, proc_table).leaders.size() {
            1 => Self::OneHost,
            hosts if hosts == group.size() => Self::OneOnEachHost,
            _ => Self::Any,
        }
    }
}

/// Returns the message size that is compared with the rules. It is the same on all ranks.
#[inline]
pub fn message_size(call: &Call, team: &Team) -> usize {
    let (ranks, me) = (0..team.size(), Root::Rank(team.rank()));
    match call {
        Call::Bcast(call) => call.data.len(),
        Call::Reduce(call) => call.send.len(),
        Call::Allreduce(call) | Call::Scan(call) | Call::Exscan(call) => call.send.len(),
        Call::ReduceScatter(call) | Call::ReduceScatterBlock(call) => call.send.len(),
        Call::Allgather(call) | Call::Allgatherv(call) => total_block_bytes(&call.receive, ranks),
        Call::Alltoall(call) => total_block_bytes(&call.receive, ranks),
        Call::Gather(call) if call.root == me => total_block_bytes(&call.receive, ranks),
        Call::Gather(call) => call.send.len().saturating_mul(team.size()),
        Call::Scatter(call) if call.root == me => total_block_bytes(&call.send, ranks),
        Call::Scatter(call) => call.receive.len().saturating_mul(team.size()),
        _ => 0,
    }
}
