//! The component `tuned`: an algorithm for each size of communicator and of message.
//!
//! A call takes the first rule that fits it: the algorithm that a parameter forces, then the user's
//! rules file, then the built-in rules. Between hosts, those come from a [`model`] of the network.
//!
//! A [`Catalog`] lists the algorithms of one collective. A [`Plan`] is the module, and holds the
//! rules that apply to one communicator.

mod catalog;
mod model;
mod rules;
mod table;
mod usage;

use std::cell::{OnceCell, RefCell};
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::rc::Rc;

use convoy_core::Result;
use convoy_core::coll::{
    Call, Collective, Component, Module, OVERSUBSCRIBED, Offer, Selection, Slots, Team,
};
use convoy_core::comm::CommSpec;
use convoy_core::mca::{self, Registry};
use convoy_core::peer::{Peer, ProcTable};
use convoy_core::task::Task;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::catalog::{Algorithm, Catalog, Options};
pub use self::model::Network;
use self::rules::{Distribution, Rule, Rules};
use self::table::CATALOGS;
use self::usage::AlgorithmPvars;

convoy_core::parameters! {
    struct Settings: "coll_tuned" {
        /// Of the components that offer a function, the highest serves it. Below 0, this one is
        /// off.
        priority: i32 = 30, level 6, scope AllEq, anytime;
        /// Whether forced algorithms and the rules file count. If not, the built-in rules choose.
        use_dynamic_rules: bool = true, level 5, scope AllEq, anytime;
        /// A file of rules that choose algorithms, in Open MPI's classic or JSON format.
        dynamic_rules_filename: Option<PathBuf> = None, level 5, scope AllEq, anytime;
        /// A second priority, for only the calls that a forced algorithm or the rules file covers.
        /// By default those go before han and sm. Below 0, there is none.
        dynamic_rules_priority: i32 = 38, level 5, scope AllEq, anytime;
        /// The nanoseconds for which a short message is on its way between two hosts. The choice of
        /// algorithms between hosts depends on it. With 0 it is that of 200 Gbit/s InfiniBand if
        /// verbs are in use, and otherwise that of 10 Gbit/s Ethernet.
        network_latency: u32 = 0, level 5, scope AllEq, anytime;
        /// The nanoseconds that a rank takes to send a short message between hosts, or to receive
        /// it. With 0 it is the default network's, as for coll_tuned_network_latency.
        network_overhead: u32 = 0, level 5, scope AllEq, anytime;
        /// The rate of a host's link, in Mbit/s. With 0 it is the default network's, as for
        /// coll_tuned_network_latency.
        network_bandwidth: u32 = 0, level 5, scope AllEq, anytime;
    }
}

pub const DESCRIPTOR: mca::Component =
    mca::Component::new("coll", "tuned", "An algorithm for each size of communicator and message.")
        .parameters(Settings::DECLARED);

/// A rank that uses verbs has this key in its modex entry.
const VERBS: &str = "verbs";

pub const CATALOG_DESCRIPTOR: mca::Component =
    DESCRIPTOR.parameters(table::PARAMETERS).counters(table::COUNTERS);

/// Returns one name for each distinct algorithm of a collective.
pub fn algorithms(collective: Collective) -> Vec<&'static str> {
    let catalogs = CATALOGS.iter().filter(|catalog| catalog.collective == collective);
    let names = |catalog: &'static Catalog| {
        catalog
            .algorithms
            .iter()
            .filter_map(|algorithm| catalog.names.name_of(algorithm.ids[0].into()))
    };
    catalogs.flat_map(names).collect()
}

pub fn open(registry: &Registry) -> Result<Box<dyn Component>> {
    let settings = Settings::read(registry);
    let networks = [Network::ETHERNET, Network::INFINIBAND].map(|usual| {
        let or_usual = |value: u32, usual| if value == 0 { usual } else { value.into() };
        Network {
            latency: or_usual(settings.network_latency, usual.latency),
            overhead: or_usual(settings.network_overhead, usual.overhead),
            megabits_per_second: or_usual(settings.network_bandwidth, usual.megabits_per_second),
            ..usual
        }
    });
    let Settings {
        priority,
        use_dynamic_rules,
        dynamic_rules_filename,
        dynamic_rules_priority,
        ..
    } = settings;
    let file = dynamic_rules_filename.filter(|_| use_dynamic_rules);
    let forced = |catalog: &Catalog| Rule::forced(catalog, registry).filter(|_| use_dynamic_rules);
    let counters = |catalog: &Catalog| {
        catalog
            .algorithms
            .iter()
            .map(|algorithm| AlgorithmPvars::attach(registry, algorithm.calls_pvar_name))
            .collect()
    };
    Ok(Box::new(Tuned {
        priority,
        forced_priority: dynamic_rules_priority,
        slots: Slots::of(&CATALOGS.iter().map(|catalog| catalog.collective).collect::<Vec<_>>()),
        forced_rules: CATALOGS.iter().map(forced).collect(),
        user_rules: file.map(|path| Rules::read(&path)).transpose()?.unwrap_or_default(),
        oversubscribed_rules: Rules::parse(
            "oversubscribed.json",
            include_str!("oversubscribed.json"),
        )?,
        built_in_rules: Rules::parse("built-in.json", include_str!("built-in.json"))?,
        networks,
        counters: CATALOGS.iter().map(counters).collect(),
        plans: RefCell::default(),
    }))
}

struct Tuned {
    priority: i32,
    forced_priority: i32,
    slots: Slots,
    /// For each catalog, the rule that its parameters force.
    forced_rules: Vec<Option<Rule>>,
    user_rules: Rules,
    /// These rules go before the built-in ones where ranks share CPUs. There each round waits for
    /// the scheduler, and no idle CPU absorbs the cost of a message.
    oversubscribed_rules: Rules,
    built_in_rules: Rules,
    /// The network between hosts without verbs, and with them.
    networks: [Network; 2],
    /// The counters of each algorithm of each catalog.
    counters: Vec<Vec<Rc<AlgorithmPvars>>>,
    /// Communicators that have the same key share a plan.
    plans: RefCell<FxHashMap<RuleKey, Rc<Plan>>>,
}

/// Everything about a communicator that the rules depend on. The ranks of a communicator agree on
/// it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RuleKey {
    size: usize,
    distribution: Distribution,
    rules: RuleSet,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RuleSet {
    UserOnly,
    /// The user's rules come first, and then the built-in ones.
    All,
    /// As in `All`, with the rules for oversubscribed hosts in between.
    AllOversubscribed,
    /// As in `All`, with the rules that the model gives for this network in between.
    AllBetweenHosts(Network),
}

impl Component for Tuned {
    fn name(&self) -> &'static str {
        DESCRIPTOR.name
    }

    fn query(&self, comm: &CommSpec, selection: &Selection<'_>) -> Option<Offer> {
        self.offer(comm, selection.proc_table, RuleSet::All)
    }

    fn query_forced(&self, comm: &CommSpec, selection: &Selection<'_>) -> Option<Offer> {
        (self.forced_priority >= 0)
            .then(|| self.offer(comm, selection.proc_table, RuleSet::UserOnly))?
    }

    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(&self.user_rules)
    }
}

impl Tuned {
    fn offer(&self, comm: &CommSpec, proc_table: &ProcTable, rules: RuleSet) -> Option<Offer> {
        let size = comm.group.size();
        if comm.remote.is_some() || size < 2 {
            return None;
        }
        let actual_distribution = || Distribution::of(&comm.group, proc_table);
        let distribution = if self.user_rules.depend_on_distribution() {
            actual_distribution()
        } else {
            Distribution::Any
        };
        let plan = |rules| {
            let key = RuleKey { size, distribution, rules };
            self.plans.borrow_mut().entry(key).or_insert_with(|| self.plan(key)).clone()
        };
        if rules == RuleSet::UserOnly {
            let covered = CATALOGS.iter().zip(&self.forced_rules).filter(|(catalog, forced)| {
                forced.is_some()
                    || !self.user_rules.for_comm(catalog, size, distribution).is_empty()
            });
            let slots = Slots::of(&covered.map(|(it, _)| it.collective).collect::<Vec<_>>());
            return Some(Offer { priority: self.forced_priority, slots, module: plan(rules) });
        }
        let by_first_rank = |key, rules: [RuleSet; 2]| {
            let (plans, first_peer) = (rules.map(plan), comm.group.peer(0));
            Rc::new(PlanByFirstRank { plans, first_peer, key, has_key: OnceCell::new() })
        };
        // The first test spares most communicators a pass over their ranks.
        let host = |rank| proc_table.host(comm.group.peer(rank));
        let has_host_for_each_rank =
            host(0) != host(1) && actual_distribution() == Distribution::OneOnEachHost;
        // Ranks that each have a host to themselves do not compete with each other for CPUs.
        let module: Rc<dyn Module> = if has_host_for_each_rank {
            let rules = self.networks.map(RuleSet::AllBetweenHosts);
            // Ranks of different jobs talk over TCP, and do not see each other's verbs addresses.
            match comm.group.peers().any(|peer| proc_table.is_foreign(peer)) {
                true => plan(rules[0]),
                false => by_first_rank(VERBS, rules),
            }
        } else if self.oversubscribed_rules.cover_comm_size(size) {
            by_first_rank(OVERSUBSCRIBED, [RuleSet::All, RuleSet::AllOversubscribed])
        } else {
            plan(rules)
        };
        Some(Offer { priority: self.priority, slots: self.slots, module })
    }

    fn plan(&self, RuleKey { size, distribution, rules }: RuleKey) -> Rc<Plan> {
        let mut plan = Plan(Default::default());
        let modelled_rules = match rules {
            RuleSet::AllBetweenHosts(network) => Some(network.rules(size)),
            _ => None,
        };
        for (index, catalog) in CATALOGS.iter().enumerate() {
            let sources = [
                Some(&self.user_rules),
                (rules == RuleSet::AllOversubscribed).then_some(&self.oversubscribed_rules),
                modelled_rules.as_ref(),
                (rules != RuleSet::UserOnly).then_some(&self.built_in_rules),
            ];
            let rules = sources
                .into_iter()
                .flatten()
                .flat_map(|it| it.for_comm(catalog, size, distribution));
            let resolved_rules = self.forced_rules[index].iter().chain(rules).filter_map(|rule| {
                let (min_bytes, max_bytes) =
                    (*rule.message_sizes.start(), *rule.message_sizes.end());
                let (algorithm, options) =
                    (&catalog.algorithms[rule.algorithm_index?], rule.options);
                let pvars = self.counters[index][rule.algorithm_index?].clone();
                Some(ResolvedRule { min_bytes, max_bytes, algorithm, options, pvars })
            });
            plan.0[catalog.collective as usize] = resolved_rules.collect();
        }
        Rc::new(plan)
    }
}

/// For each collective, the rules that apply to a communicator.
struct Plan([Box<[ResolvedRule]>; Collective::ALL.len()]);

/// A rule, with its algorithm and counters looked up.
struct ResolvedRule {
    min_bytes: usize,
    max_bytes: usize,
    algorithm: &'static Algorithm,
    options: Options,
    pvars: Rc<AlgorithmPvars>,
}

impl Module for Plan {
    fn start(&self, mut team: Team, call: &Call) -> Result<Task, Team> {
        let bytes = rules::message_size(call, &team);
        for resolved in &self.0[call.collective() as usize] {
            if (resolved.min_bytes..=resolved.max_bytes).contains(&bytes) {
                let start = |team| (resolved.algorithm.start)(team, call, resolved.options);
                match resolved.pvars.count_call(team, start) {
                    Ok(task) => return Ok(task),
                    Err(declined) => team = declined,
                }
            }
        }
        Err(team)
    }
}

/// Two plans, of which the second applies if the first rank has `key` in its modex entry.
///
/// Hosts may differ, but all ranks must use the same plan, so the first rank's host decides. The
/// lookup is put off until the first call, since it waits for that rank to have started MPI.
struct PlanByFirstRank {
    plans: [Rc<Plan>; 2],
    first_peer: Peer,
    key: &'static str,
    has_key: OnceCell<bool>,
}

impl Module for PlanByFirstRank {
    fn start(&self, team: Team, call: &Call) -> Result<Task, Team> {
        let look_up =
            || team.comm().engine().proc_table().modex_value(self.first_peer, self.key).is_some();
        self.plans[usize::from(*self.has_key.get_or_init(look_up))].start(team, call)
    }
}
