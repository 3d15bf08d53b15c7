//! The component `tuned`: an algorithm for each size of communicator and of message.
//!
//! A call takes the first rule that fits it: the algorithm that a parameter forces, then the user's
//! rules file, then the built-in rules.

mod menu;
mod rules;
mod table;
mod usage;

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{CROWDED, Call, Collective, Component, Module, Offer, Slots, Team};
use convoy_core::comm::Shape;
use convoy_core::mca::{self, Registry};
use convoy_core::peer::Directory;
use convoy_core::task::Task;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::menu::{Algorithm, Knobs, Menu};
use self::rules::{Rule, Rules, Spread};
use self::table::MENUS;
use self::usage::Usage;

convoy_core::parameters! {
    struct Settings: "coll_tuned" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is off.
        priority: i32 = 30, level 6, scope AllEq, anytime;
        /// Whether forced algorithms and the rules file count. If not, the built-in rules choose.
        use_dynamic_rules: bool = true, level 5, scope AllEq, anytime;
        /// A file of rules that choose algorithms, in Open MPI's classic or JSON format.
        dynamic_rules_filename: Option<PathBuf> = None, level 5, scope AllEq, anytime;
        /// A second priority, for only the calls that a forced algorithm or the rules file covers.
        /// By default those go before han and sm. Below 0, there is none.
        dynamic_rules_priority: i32 = 38, level 5, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("coll", "tuned", "An algorithm for each size of communicator and message.")
        .parameters(Settings::DECLARED);

pub const MENU_DESCRIPTOR: mca::Component =
    DESCRIPTOR.parameters(table::PARAMETERS).counters(table::COUNTERS);

/// One name for each of the different algorithms of a collective.
pub fn algorithms(collective: Collective) -> Vec<&'static str> {
    let menus = MENUS.iter().filter(|menu| menu.collective == collective);
    let names = |menu: &'static Menu| {
        menu.algorithms.iter().filter_map(|algorithm| menu.names.name_of(algorithm.ids[0].into()))
    };
    menus.flat_map(names).collect()
}

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    let Settings { priority, use_dynamic_rules, dynamic_rules_filename, dynamic_rules_priority } =
        Settings::read(registry);
    let file = dynamic_rules_filename.filter(|_| use_dynamic_rules);
    let forced = |menu: &Menu| Rule::forced(menu, registry).filter(|_| use_dynamic_rules);
    let counters = |menu: &Menu| {
        menu.algorithms.iter().map(|algorithm| Usage::attach(registry, algorithm.counter)).collect()
    };
    Ok(Box::new(Tuned {
        priority,
        directed_priority: dynamic_rules_priority,
        slots: Slots::of(&MENUS.iter().map(|menu| menu.collective).collect::<Vec<_>>()),
        forced: MENUS.iter().map(forced).collect(),
        users: file.map(|path| Rules::read(&path)).transpose()?.unwrap_or_default(),
        crowded: Rules::parse("crowded.json", include_str!("crowded.json"))?,
        built_in: Rules::parse("built-in.json", include_str!("built-in.json"))?,
        counters: MENUS.iter().map(counters).collect(),
        plans: RefCell::default(),
    }))
}

struct Tuned {
    priority: i32,
    directed_priority: i32,
    slots: Slots,
    /// For each menu.
    forced: Vec<Option<Rule>>,
    users: Rules,
    /// What goes before the built-in rules where ranks share CPUs: there a round costs a turn of the
    /// scheduler, and every message costs time that no other CPU can absorb.
    crowded: Rules,
    built_in: Rules,
    /// For each algorithm of each menu.
    counters: Vec<Vec<Rc<Usage>>>,
    /// Communicators in the same circumstances share a module.
    plans: RefCell<FxHashMap<Circumstances, Rc<dyn Module>>>,
}

/// All that the rules know of a communicator. Its ranks agree on it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Circumstances {
    size: usize,
    spread: Spread,
    crowded: bool,
    /// Only the user's rules count.
    directed: bool,
}

impl Component for Tuned {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &Shape, directory: &Directory) -> Option<Offer> {
        self.offer(comm, directory, false)
    }

    fn query_directed(&self, comm: &Shape, directory: &Directory) -> Option<Offer> {
        (self.directed_priority >= 0).then(|| self.offer(comm, directory, true))?
    }

    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(&self.users)
    }
}

impl Tuned {
    fn offer(&self, comm: &Shape, directory: &Directory, directed: bool) -> Option<Offer> {
        if comm.remote.is_some() || comm.group.size() < 2 {
            return None;
        }
        let asked = self.users.mention_spread();
        let circumstances = Circumstances {
            size: comm.group.size(),
            spread: if asked { Spread::of(&comm.group, directory) } else { Spread::Any },
            // Hosts may differ, and the ranks must not, so the first rank's host decides.
            crowded: directory.published(comm.group.peer(0), CROWDED).is_some(),
            directed,
        };
        let mut plans = self.plans.borrow_mut();
        let module = plans.entry(circumstances).or_insert_with(|| self.plan(circumstances)).clone();
        let priority = if directed { self.directed_priority } else { self.priority };
        let covered = MENUS.iter().zip(&self.forced).filter(|(menu, forced)| {
            let Circumstances { size, spread, .. } = circumstances;
            forced.is_some() || !self.users.for_comm(menu, size, spread).is_empty()
        });
        let slots = match directed {
            true => Slots::of(&covered.map(|(menu, _)| menu.collective).collect::<Vec<_>>()),
            false => self.slots,
        };
        Some(Offer { priority, slots, module })
    }

    fn plan(&self, circumstances: Circumstances) -> Rc<dyn Module> {
        let Circumstances { size, spread, crowded, directed } = circumstances;
        let mut plan = Plan(Default::default());
        for (index, menu) in MENUS.iter().enumerate() {
            let sources = [
                Some(&self.users),
                (crowded && !directed).then_some(&self.crowded),
                (!directed).then_some(&self.built_in),
            ];
            let rules =
                sources.into_iter().flatten().flat_map(|it| it.for_comm(menu, size, spread));
            let choices = self.forced[index].iter().chain(rules).filter_map(|rule| {
                let (least, most) = (*rule.bytes.start(), *rule.bytes.end());
                let (algorithm, knobs) = (&menu.algorithms[rule.algorithm?], rule.knobs);
                let usage = self.counters[index][rule.algorithm?].clone();
                Some(Choice { least, most, algorithm, knobs, usage })
            });
            plan.0[menu.collective as usize] = choices.collect();
        }
        Rc::new(plan)
    }
}

/// For each collective, the rules that apply to a communicator.
struct Plan([Box<[Choice]>; Collective::ALL.len()]);

struct Choice {
    least: usize,
    most: usize,
    algorithm: &'static Algorithm,
    knobs: Knobs,
    usage: Rc<Usage>,
}

impl Module for Plan {
    fn start(&self, mut team: Team, call: &Call) -> Result<Task, Team> {
        let bytes = rules::bytes_of(call, &team);
        for choice in &self.0[call.collective() as usize] {
            if (choice.least..=choice.most).contains(&bytes) {
                let start = |team| (choice.algorithm.start)(team, call, choice.knobs);
                match choice.usage.account(team, start) {
                    Ok(task) => return Ok(task),
                    Err(declined) => team = declined,
                }
            }
        }
        Err(team)
    }
}
