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
use convoy_core::mca::Registry;
use convoy_core::peer::Directory;
use convoy_core::{Result, ensure, error};
use rustc_hash::FxHashSet;

use self::text::Text;
use super::menu::{Knobs, Menu};
use crate::parts::bytes_in;

/// The largest rules file, in bytes.
const MAX_FILE_SIZE: usize = 4 << 20;

/// The first section that fits a communicator applies to it.
#[derive(Default, Hash)]
pub struct Rules(Vec<Section>);

#[derive(Hash)]
struct Section {
    collective: Collective,
    sizes: RangeInclusive<usize>,
    spread: Spread,
    rules: Vec<Rule>,
}

#[derive(Hash)]
pub struct Rule {
    pub bytes: RangeInclusive<usize>,
    /// Its index in the menu. None leaves these sizes to the built-in rules.
    pub algorithm: Option<usize>,
    pub knobs: Knobs,
}

/// How a communicator's ranks lie on the hosts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Spread {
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
        let text = Text::new(name, text)?;
        let is_json = text.as_str().trim_start().starts_with(['{', '[']);
        if is_json { json::parse(&text) } else { classic::parse(&text) }.map(Self)
    }

    pub fn mention_spread(&self) -> bool {
        self.0.iter().any(|section| section.spread != Spread::Any)
    }

    pub fn for_comm(&self, menu: &Menu, size: usize, spread: Spread) -> &[Rule] {
        let fits = |section: &&Section| {
            section.collective == menu.collective
                && section.sizes.contains(&size)
                && [Spread::Any, spread].contains(&section.spread)
        };
        self.0.iter().find(fits).map_or(&[], |section| &section.rules)
    }
}

impl Rule {
    /// The rule that a menu's parameters make, if they name an algorithm.
    pub fn forced(menu: &Menu, registry: &Registry) -> Option<Self> {
        let name = format!("coll_tuned_{}_algorithm", menu.collective.name());
        let algorithm = Some(menu.algorithm(registry.get(&name)?)?);
        let knob = |suffix| registry.get(&format!("{name}_{suffix}")).unwrap_or(0);
        let knobs = Knobs { fanout: knob("tree_fanout"), segment: knob("segmentsize") };
        Some(Self { bytes: 0..=usize::MAX, algorithm, knobs })
    }
}

impl Spread {
    pub fn of(group: &Group, directory: &Directory) -> Self {
        match group.peers().map(|peer| directory.host(peer)).collect::<FxHashSet<_>>().len() {
            1 => Self::OneHost,
            hosts if hosts == group.size() => Self::OneOnEachHost,
            _ => Self::Any,
        }
    }
}

/// The size of a call as the rules mean it, on which all its ranks agree.
#[inline]
pub fn bytes_of(call: &Call, team: &Team) -> usize {
    let (ranks, me) = (0..team.size(), Root::Rank(team.rank()));
    match call {
        Call::Bcast(call) => call.data.len(),
        Call::Reduce(call) => call.send.len(),
        Call::Allreduce(call) | Call::Scan(call) | Call::Exscan(call) => call.send.len(),
        Call::ReduceScatter(call) | Call::ReduceScatterBlock(call) => call.send.len(),
        Call::Allgather(call) | Call::Allgatherv(call) => bytes_in(&call.receive, ranks),
        Call::Alltoall(call) => bytes_in(&call.receive, ranks),
        Call::Gather(call) if call.root == me => bytes_in(&call.receive, ranks),
        Call::Gather(call) => call.send.len().saturating_mul(team.size()),
        Call::Scatter(call) if call.root == me => bytes_in(&call.send, ranks),
        Call::Scatter(call) => call.receive.len().saturating_mul(team.size()),
        _ => 0,
    }
}
