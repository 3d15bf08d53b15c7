//! Opens the BTLs that a rank needs, and no others: a job on one host touches no network.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use convoy_core::bootstrap::{Bootstrap, RankInfo, Startup};
use convoy_core::btl::{Btl, Loopback};
use convoy_core::mca::{ComponentList, Registry, Verbosity};
use convoy_core::peer::Peer;
use convoy_core::pml::Btls;
use convoy_core::{Result, ensure};

use crate::plugins::{self, PluginFile};
use crate::settings::{BtlSettings, SelfSettings, Settings};

pub const BUILT_IN: [&str; 3] = ["self", "sm", "tcp"];

/// Open MPI's BTLs for high-speed networks, which Convoy lacks. A user who names one of them wants
/// the best network that there is.
const FAST_NETWORKS: [&str; 5] = ["ofi", "uct", "ugni", "usnic", "portals4"];

/// The priorities of the built-in BTLs, which `convoy_btl.h` documents for the authors of plugins.
const SM_PRIORITY: i32 = 80;
const TCP_PRIORITY: i32 = 20;

/// Opens the BTLs, and returns them with the most preferred first.
pub fn open(
    registry: &Arc<Registry>,
    bootstrap: &Rc<dyn Bootstrap>,
    startup: Startup,
) -> Result<Btls> {
    let rank_info @ RankInfo { job, rank, .. } = bootstrap.rank_info();
    let settings = BtlSettings::read(registry);
    let verbose = settings.base_verbose >= Verbosity::COMPONENT;
    let loadable = plugins::discover(registry);
    let available: Vec<_> =
        BUILT_IN.into_iter().chain(loadable.iter().map(PluginFile::name)).collect();
    let allowed = allowed_btls(registry, &available)?;
    let on_this_host = job.ranks_on_host_of(*rank).count();
    let uses_sm = allowed.contains(&"sm") && on_this_host > 1;
    let needs_network = if uses_sm { on_this_host } else { 1 } < job.size() as usize;

    let loopback = Loopback::new(Peer(*rank), SelfSettings::read(registry).eager_limit);
    let mut btls = vec![(i32::MAX, "self", Box::new(loopback) as Box<dyn Btl>)];
    if uses_sm {
        btls.push((SM_PRIORITY, "sm", convoy_btl_sm::open(registry, rank_info, startup)?));
    }
    if needs_network {
        let (local_btl_count, mut reasons) = (btls.len(), String::new());
        for plugin in loadable.iter().filter(|plugin| allowed.contains(&plugin.name())) {
            let name = plugin.name();
            match open_plugin(plugin, registry, bootstrap)? {
                Ok((priority, btl)) => btls.push((priority, name, btl)),
                Err(reason) => reasons += &format!("\n  {name}: {reason}"),
            }
        }
        if settings.components.requests("verbs") && !available.contains(&"verbs") {
            reasons += "\n  verbs: this installation has no lib/convoy/mca_btl_verbs.so";
        }
        if verbose && !reasons.is_empty() {
            convoy_bootstrap::say(&format!("rank {rank} passes over:{reasons}"));
        }
        if allowed.contains(&"tcp") {
            // A rank that yields after every poll cannot afford one that overlooks a socket.
            let oversubscribed =
                rank_info.oversubscribed || Settings::read(registry).yield_when_idle;
            let rank_info = RankInfo { oversubscribed, ..rank_info.clone() };
            btls.push((TCP_PRIORITY, "tcp", convoy_btl_tcp::open(registry, &rank_info)?));
        }
        let others =
            if on_this_host < job.size() as usize { "on other hosts" } else { "on this host" };
        ensure!(
            btls.len() > local_btl_count,
            Other,
            "the parameter `btl` allows only {}, which cannot reach the ranks {others}; add tcp to \
             it, or leave it unset{reasons}",
            allowed.join(",")
        );
    }
    btls.sort_by_key(|&(priority, ..)| Reverse(priority));
    if verbose {
        let names: Vec<_> = btls.iter().map(|&(_, name, _)| name).collect();
        convoy_bootstrap::say(&format!("rank {rank} uses the BTLs {}", names.join(", ")));
    }
    Ok(btls.into_iter().map(|(_, name, btl)| (name.to_owned(), btl)).collect())
}

/// Returns the BTLs that the user allows. Open MPI can also carry messages without BTLs, over UCX
/// or an MTL. A job script that chooses those leaves BTLs out only because they would be idle, so
/// Convoy then keeps them all.
fn allowed_btls<'a>(registry: &Registry, available: &[&'a str]) -> Result<Vec<&'a str>> {
    let [pml, mtl] = ["pml", "mtl"]
        .map(|name| registry.get_undeclared::<ComponentList>(name).unwrap_or_default());
    let btl = BtlSettings::read(registry).components;
    let uses_btls = pml.allows("ob1") && !pml.allows("ucx");
    let wants_fast_network = FAST_NETWORKS.iter().any(|name| btl.requests(name))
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

/// A plugin's priority and its BTL, or the reason to do without it.
type OpenOutcome = Result<(i32, Box<dyn Btl>), String>;

fn open_plugin(
    file: &PluginFile,
    registry: &Arc<Registry>,
    bootstrap: &Rc<dyn Bootstrap>,
) -> Result<OpenOutcome> {
    let plugin = match file.load(registry)? {
        Ok(plugin) => plugin,
        Err(load_error) => {
            if !load_error.lacks_library {
                bootstrap.warn(file.name(), &load_error.to_string());
            }
            return Ok(Err(load_error.to_string()));
        }
    };
    let warner = bootstrap.clone();
    let warn = Box::new(move |topic: &str, message: &str| warner.warn(topic, message));
    let btl = plugin.open(registry, bootstrap.rank_info(), warn);
    Ok(btl.map(|btl| (plugin.priority(), btl)).map_err(|reason| reason.to_string()))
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
