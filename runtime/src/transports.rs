//! Opens the BTLs that a rank needs, and no others: a job on one host touches no network.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use convoy_core::bootstrap::{Bootstrap, RankInfo, Startup};
use convoy_core::btl::Loopback;
use convoy_core::mca::{ComponentList, Registry, Verbosity};
use convoy_core::peer::Peer;
use convoy_core::pml::Btls;
use convoy_core::{Result, ensure};

use crate::network::{Network, OpenBtl};
use crate::plugins::{self, PluginFile};
use crate::settings::{BtlSettings, SelfSettings};

pub const BUILT_IN: [&str; 3] = ["self", "sm", "tcp"];
pub const WITHIN_HOST: [&str; 2] = ["self", "sm"];

/// Open MPI's BTLs for high-speed networks. A user who names one that Convoy lacks, or that cannot
/// run here, wants the best network that there is.
const FAST_NETWORKS: [&str; 5] = ["ofi", "uct", "ugni", "usnic", "portals4"];

/// `convoy_btl.h` documents this for the authors of plugins.
const SM_PRIORITY: i32 = 80;

/// Opens the BTLs, and returns them with the most preferred first.
pub fn open(
    registry: &Arc<Registry>,
    bootstrap: &Rc<dyn Bootstrap>,
    startup: Startup,
) -> Result<Btls> {
    let rank_info @ RankInfo { job, rank, .. } = bootstrap.rank_info();
    let on_this_host = job.ranks_on_host_of(*rank).count();
    let uses_sm = |allowed: &[&str]| allowed.contains(&"sm") && on_this_host > 1;
    let needs_network =
        |allowed: &[&str]| if uses_sm(allowed) { on_this_host } else { 1 } < job.size() as usize;
    let open_network = |allowed: &[&str]| {
        needs_network(allowed).then(|| Network::open(registry, bootstrap, allowed)).transpose()
    };
    let (settings, mut available) = (BtlSettings::read(registry), available_btls(registry));
    let mut allowed = allowed_btls(registry, &available)?;
    let mut network = open_network(&allowed)?;
    let has_failed = |name: &&str| {
        FAST_NETWORKS.contains(name)
            && settings.components.requests(name)
            && network.iter().any(|it| !it.has(name))
    };
    if available.extract_if(.., |name| has_failed(name)).count() > 0 {
        drop(network);
        allowed = allowed_btls(registry, &available)?;
        network = open_network(&allowed)?;
    }

    let loopback = Loopback::new(Peer(*rank), SelfSettings::read(registry).eager_limit);
    let mut btls = vec![OpenBtl { priority: i32::MAX, name: "self", btl: Box::new(loopback) }];
    let verbose = settings.base_verbose >= Verbosity::COMPONENT;
    if let Some(Network { btls: found, reasons }) = network {
        if verbose && !reasons.is_empty() {
            convoy_bootstrap::say(&format!("rank {rank} passes over:{reasons}"));
        }
        let others =
            if on_this_host < job.size() as usize { "on other hosts" } else { "on this host" };
        ensure!(
            !found.is_empty(),
            Other,
            "the parameter `btl` allows only {}, which cannot reach the ranks {others}; add tcp to \
             it, or leave it unset{reasons}",
            allowed.join(",")
        );
        btls.extend(found);
    }
    if uses_sm(&allowed) {
        // A collective start has the host's ranks wait for each other, and one may die meanwhile.
        let is_tolerant = bootstrap.clone().failure_detector().is_some();
        let startup = if is_tolerant { Startup::Local } else { startup };
        let btl = convoy_btl_sm::open(registry, rank_info, startup)?;
        btls.insert(1, OpenBtl { priority: SM_PRIORITY, name: "sm", btl });
    }
    btls.sort_by_key(|btl| Reverse(btl.priority));
    if verbose {
        let names: Vec<_> = btls.iter().map(|btl| btl.name).collect();
        convoy_bootstrap::say(&format!("rank {rank} uses the BTLs {}", names.join(", ")));
    }
    Ok(named(btls))
}

/// Opens the BTLs that a process needs in order to meet another job, given the networks that it has.
pub fn open_for_other_jobs(
    registry: &Arc<Registry>,
    bootstrap: &Rc<dyn Bootstrap>,
    open: &[String],
) -> Result<Btls> {
    if open.iter().any(|name| name == "tcp") {
        return Ok(Vec::new());
    }
    let mut wanted = vec!["tcp"];
    if open.is_empty() {
        wanted.extend(allowed_btls(registry, &available_btls(registry))?);
    }
    Ok(named(Network::open(registry, bootstrap, &wanted)?.btls))
}

/// Opens the network again after a checkpoint. The new hosts may lack the adapters of the old, so TCP
/// is allowed if nothing else opens.
pub fn reopen_network(registry: &Arc<Registry>, bootstrap: &Rc<dyn Bootstrap>) -> Result<Btls> {
    let mut network =
        Network::open(registry, bootstrap, &allowed_btls(registry, &available_btls(registry))?)?;
    if network.btls.is_empty() {
        network = Network::open(registry, bootstrap, &["tcp"])?;
    }
    Ok(named(network.btls))
}

fn named(btls: Vec<OpenBtl>) -> Btls {
    btls.into_iter().map(|OpenBtl { name, btl, .. }| (name.to_owned(), btl)).collect()
}

fn available_btls(registry: &Registry) -> Vec<&'static str> {
    BUILT_IN.into_iter().chain(plugins::discover(registry).iter().map(PluginFile::name)).collect()
}

/// Returns the BTLs that the user allows. Open MPI can also carry messages without BTLs, over UCX
/// or an MTL. A job script that chooses those leaves BTLs out only because they would be idle, so
/// Convoy then keeps them all.
fn allowed_btls<'a>(registry: &Registry, available: &[&'a str]) -> Result<Vec<&'a str>> {
    let [pml, mtl] = ["pml", "mtl"]
        .map(|name| registry.get_undeclared::<ComponentList>(name).unwrap_or_default());
    let btl = BtlSettings::read(registry).components;
    let uses_btls = pml.allows("ob1") && !pml.allows("ucx");
    let wants_fast_network =
        FAST_NETWORKS.iter().any(|name| btl.requests(name) && !available.contains(name))
            || (!uses_btls
                && (pml.is_include_list()
                    || pml.excludes("ob1")
                    || mtl.is_include_list()
                    || (btl.excludes("openib") && btl.excludes("tcp"))));
    if wants_fast_network {
        // Here a plugin is excluded only if the user gave Convoy's name for it, such as `^verbs`.
        // Open MPI's name, such as `^openib`, does not exclude it.
        let is_allowed = |name: &&str| BUILT_IN.contains(name) || !btl.excludes(name);
        return Ok(available.iter().copied().filter(is_allowed).collect());
    }
    let mut allowed = registry.select("btl", available)?;
    // Without openib, Open MPI's BTLs use no RDMA, but its UCX still does.
    allowed.retain(|&name| !(name == "verbs" && uses_btls && btl.excludes("openib")));
    Ok(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_ask_for_the_fast_network_keep_it() {
        const ALL: &str = "self sm tcp verbs";
        for (settings, expected) in [
            ("pml=ucx btl=^vader,tcp,openib,uct", ALL),
            ("pml=ucx btl=self", ALL),
            ("pml=^ob1 btl=^tcp", ALL),
            ("pml=cm mtl=ofi btl=^tcp", ALL),
            ("mtl=psm2 btl=self,vader", ALL),
            ("btl=^vader,tcp,openib,uct", ALL),
            ("btl=^openib", ALL),
            ("pml=ob1 btl=self,vader,ofi", ALL),
            ("pml=ucx btl=^verbs", "self sm tcp"),
            ("pml=ob1 btl=^openib", "self sm tcp"),
            ("pml=^ucx btl=^openib", "self sm tcp"),
            ("pml=ob1 mtl=ofi btl=self,tcp", "self tcp"),
            ("mtl=^ofi btl=self,tcp", "self tcp"),
            ("btl=^tcp", "self sm verbs"),
            ("btl=self,openib", "self verbs"),
        ] {
            let values = settings.split(' ').filter_map(|setting| setting.split_once('='));
            let registry = Registry::with_values(&[crate::settings::BTL], values).unwrap();
            let allowed = allowed_btls(&registry, &Vec::from_iter(ALL.split(' '))).unwrap();
            assert_eq!(allowed.join(" "), expected, "{settings}");
        }
    }
}
