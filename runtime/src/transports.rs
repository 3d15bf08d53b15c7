//! Opens the BTLs that a rank needs, and no others: a job on one host touches no network.

use convoy_core::btl::{Btl, Loopback};
use convoy_core::mca::{Registry, Verbosity};
use convoy_core::peer::Peer;
use convoy_core::pml::Btls;
use convoy_core::rte::Placement;
use convoy_core::{Result, error};

use crate::settings::{BtlSettings, SelfSettings};

/// The most preferred first.
pub fn open(registry: &Registry, placement: &Placement) -> Result<Btls> {
    let Placement { job, rank, .. } = placement;
    let allowed = registry.select("btl", &["self", "sm", "tcp"])?;
    let on_this_host = job.ranks_beside(*rank).count();
    let uses_sm = allowed.contains(&"sm") && on_this_host > 1;
    let reached = if uses_sm { on_this_host } else { 1 };

    let loopback = Loopback::new(Peer(*rank), SelfSettings::read(registry).eager_limit);
    let mut btls = vec![("self".to_owned(), Box::new(loopback) as Box<dyn Btl>)];
    if uses_sm {
        btls.push(("sm".to_owned(), convoy_btl_sm::open(registry, placement)?));
    }
    if reached < job.size() as usize {
        if !allowed.contains(&"tcp") {
            let others =
                if on_this_host < job.size() as usize { "on other hosts" } else { "on this host" };
            return Err(error!(
                Other,
                "the parameter `btl` allows only {}, which cannot reach the ranks {others}; add tcp \
                 to it, or leave it unset",
                allowed.join(",")
            ));
        }
        btls.push(("tcp".to_owned(), convoy_btl_tcp::open(registry, placement)?));
    }
    if BtlSettings::read(registry).base_verbose >= Verbosity::COMPONENT {
        let names: Vec<_> = btls.iter().map(|(name, _)| name.as_str()).collect();
        convoy_rte::say(&format!("rank {rank} uses the BTLs {}", names.join(", ")));
    }
    Ok(btls)
}
