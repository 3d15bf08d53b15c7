//! Chooses a provider, and one of its adapters or interfaces.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use convoy_topology::Binding;

use crate::fi::Offer;
use crate::settings::Settings;

/// The providers that join only one host's processes, or that are kept for tests.
const NOT_FOR_JOBS: [&str; 4] = ["shm", "sm2", "lnx", "sockets"];

/// Returns the providers for those of a host's adapters that the verbs BTL serves badly or not at
/// all. `classes` is a folder like `/sys/class`.
pub fn for_hardware(classes: &Path) -> Vec<&'static str> {
    let devices = |class| fs::read_dir(classes.join(class)).into_iter().flatten().flatten();
    let mut providers = Vec::from_iter(devices("cxi").take(1).map(|_| "cxi"));
    for device in devices("infiniband").map(|entry| entry.path()) {
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        let mut ports = fs::read_dir(device.join("ports")).into_iter().flatten().flatten();
        if !ports.any(|port| read(&port.path().join("state")).contains("ACTIVE")) {
            continue;
        }
        let driver = fs::read_link(device.join("device/driver")).unwrap_or_default();
        let wanted: &[_] = match driver.file_name().and_then(|name| name.to_str()) {
            Some("efa") => &["efa"],
            Some("hfi1") => &["opx", "psm2"],
            Some("ice" | "irdma") => &["psm3", "verbs"],
            _ if read(&device.join("node_type")).contains("RNIC") => &["verbs"],
            _ => &[],
        };
        let new = Vec::from_iter(wanted.iter().filter(|it| !providers.contains(it)));
        providers.extend(new);
    }
    providers
}

/// Chooses among what libfabric offers for one name. Ranks that give different values of `turn` take
/// turns among the adapters that are equally near.
pub fn choose(
    mut offers: Vec<Offer>,
    name: Option<&str>,
    settings: &Settings,
    turn: usize,
) -> Option<Offer> {
    let domains = &settings.domain_include;
    offers.retain(|offer| {
        (domains.is_empty() || domains.split(',').any(|domain| domain.trim() == offer.domain()))
            && (name.is_some() || !NOT_FOR_JOBS.contains(&&*offer.provider()))
    });
    // A name such as `tcp` also brings the providers that are layered on that one.
    let best = offers.iter().min_by_key(|offer| {
        (offer.domain() == "lo", is_bridge(&offer.domain()), Some(&*offer.provider()) != name)
    })?;
    let (provider, format, domain) = (best.provider(), best.address_format(), best.domain());
    offers.retain(|offer| offer.provider() == provider && offer.address_format() == format);
    // Interfaces may be on different networks, while the adapters of a fast one are all joined.
    if runs_on_ip(&provider) {
        return offers.into_iter().find(|offer| offer.domain() == domain);
    }
    let binding = Binding::current();
    let is_near = |offer: &Offer| {
        offer
            .pci_address()
            .is_some_and(|it| binding.is_near(&Path::new("/sys/bus/pci/devices").join(it)))
    };
    if offers.iter().any(is_near) {
        offers.retain(is_near);
    }
    offers.dedup_by_key(|offer| offer.domain());
    Some(offers.swap_remove(turn % offers.len()))
}

/// Says why [`choose`] has found nothing among these offers.
pub fn why_none_suits(offers: &[Offer], name: Option<&str>, settings: &Settings) -> String {
    let domains = Vec::from_iter(BTreeSet::from_iter(offers.iter().map(Offer::domain)));
    if domains.is_empty() || settings.domain_include.is_empty() {
        return format!(
            "libfabric offers no provider {} (see `fi_info`)",
            name.unwrap_or("at all")
        );
    }
    let (wanted, domains) = (&settings.domain_include, domains.join(", "));
    format!("btl_ofi_domain_include = {wanted} names none of the domains here, which are {domains}")
}

/// Asking a provider for a GPU's memory makes it load the GPU's driver, so only hosts with one ask.
pub fn wants_gpus(settings: &Settings) -> bool {
    let has_gpu = || ["/dev/nvidiactl", "/dev/kfd"].iter().any(|it| Path::new(it).exists());
    settings.dmabuf == 1 || settings.dmabuf < 0 && has_gpu()
}

pub fn serves_one_host(offer: &Offer) -> bool {
    offer.domain() == "lo" || ["shm", "sm2"].contains(&&*offer.provider())
}

/// A bridge such as `docker0` mostly joins containers, and has the same address on every host.
fn is_bridge(interface: &str) -> bool {
    Path::new("/sys/class/net").join(interface).join("bridge").exists()
}

fn runs_on_ip(provider: &str) -> bool {
    ["tcp", "net", "udp", "verbs", "psm3"].contains(&provider.split(';').next().unwrap_or_default())
}

/// Returns the default length of a buffer, and the default eager limit. Where the kernel carries the
/// data, a system call and a round trip cost as much as copying tens of kilobytes.
pub fn default_sizes(provider: &str) -> (usize, usize) {
    match provider {
        "tcp" | "net" => (65 << 10, 256 << 10),
        "tcp;ofi_rxm" | "udp;ofi_rxd" | "psm3" => (16 << 10, 128 << 10),
        // EFA does not cache the registrations that a program asks for.
        "efa" => (64 << 10, 1 << 20),
        _ => (16 << 10, (16 << 10) - 64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_active_adapters_that_need_libfabric_call_for_it() {
        let classes = tempfile::tempdir().unwrap();
        let add = |name: &str, driver: &str, state: &str| {
            let device = classes.path().join("infiniband").join(name);
            fs::create_dir_all(device.join("ports/1")).unwrap();
            fs::create_dir(device.join("device")).unwrap();
            fs::write(device.join("ports/1/state"), state).unwrap();
            std::os::unix::fs::symlink(
                format!("../drivers/{driver}"),
                device.join("device/driver"),
            )
            .unwrap();
            for_hardware(classes.path())
        };
        assert_eq!(add("mlx5_0", "mlx5_core", "4: ACTIVE"), [""; 0]);
        assert_eq!(add("hfi1_0", "hfi1", "1: DOWN"), [""; 0]);
        assert_eq!(add("rdmap0s6", "efa", "4: ACTIVE"), ["efa"]);
        assert_eq!(add("rdmap0s7", "efa", "4: ACTIVE"), ["efa"]);
        fs::create_dir_all(classes.path().join("cxi/cxi0")).unwrap();
        assert_eq!(for_hardware(classes.path()), ["cxi", "efa"]);
    }
}
