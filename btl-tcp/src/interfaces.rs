//! This host's network interfaces, and the choice among them that the parameters make.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use convoy_core::{Result, ensure, error};
use convoy_topology::Binding;
use if_addrs::IfAddr;
use ipnet::IpNet;

use crate::settings::Settings;
use crate::socket::open_raising_fd_limit;

#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    /// The address, with the length of its subnet's prefix.
    pub net: IpNet,
}

impl Interface {
    /// Returns the link's speed in Mbit/s, if its driver knows it. That of a bridge is made up.
    pub fn speed(&self) -> Option<u32> {
        let folder = Some(self.sysfs_folder()).filter(|folder| !folder.join("bridge").exists())?;
        fs::read_to_string(folder.join("speed")).ok()?.trim().parse().ok().filter(|&it| it > 0)
    }

    pub fn is_near(&self, binding: &Binding) -> bool {
        binding.is_near(&self.sysfs_folder().join("device"))
    }

    /// The alias `eth0:1` has the folder of `eth0`.
    fn sysfs_folder(&self) -> PathBuf {
        Path::new("/sys/class/net").join(self.name.split(':').next().unwrap_or_default())
    }
}

/// Lists this host's addresses, except IPv6 link-local ones, which a peer cannot use without a
/// scope.
pub fn list() -> Result<Vec<Interface>> {
    let found = open_raising_fd_limit(if_addrs::get_if_addrs)
        .map_err(|why| error!(Other, "cannot list this host's network interfaces: {why}"))?;
    let usable = found.into_iter().filter_map(|interface| {
        let net = match interface.addr {
            IfAddr::V4(v4) => IpNet::new(v4.ip.into(), v4.prefixlen),
            IfAddr::V6(v6) if v6.ip.is_unicast_link_local() => return None,
            IfAddr::V6(v6) => IpNet::new(v6.ip.into(), v6.prefixlen),
        };
        Some(Interface { name: interface.name, net: net.ok()? })
    });
    Ok(usable.collect())
}

/// Returns the addresses that `settings` allow.
pub fn select(interfaces: &[Interface], settings: &Settings) -> Result<Vec<Interface>> {
    let include = parse_patterns("btl_tcp_if_include", &settings.if_include)?;
    let exclude = parse_patterns("btl_tcp_if_exclude", &settings.if_exclude)?;
    let chosen: Vec<_> = interfaces
        .iter()
        .filter(|interface| settings.allows_family_of(interface.net.addr()))
        .filter(|interface| include.is_empty() || include.iter().any(|it| it.matches(interface)))
        .filter(|interface| !exclude.iter().any(|it| it.matches(interface)))
        .cloned()
        .collect();
    ensure!(
        include.is_empty() || !chosen.is_empty(),
        Other,
        "btl_tcp_if_include = {} matches no usable interface; this host has {}",
        settings.if_include.join(","),
        describe(interfaces)
    );
    Ok(chosen)
}

fn describe(interfaces: &[Interface]) -> String {
    let each: Vec<_> = interfaces.iter().map(|it| format!("{} ({})", it.name, it.net)).collect();
    if each.is_empty() { "none".into() } else { each.join(", ") }
}

enum Pattern<'a> {
    Name(&'a str),
    Range(IpNet),
}

impl Pattern<'_> {
    fn matches(&self, interface: &Interface) -> bool {
        match *self {
            // The name `eth0` also matches its alias `eth0:1`.
            Self::Name(name) => interface
                .name
                .strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(':')),
            Self::Range(range) => range.contains(&interface.net.addr()),
        }
    }
}

fn parse_patterns<'a>(parameter: &str, list: &'a [String]) -> Result<Vec<Pattern<'a>>> {
    let parse = |word: &'a str| match word.parse::<IpAddr>() {
        Ok(address) => Ok(Pattern::Range(address.into())),
        Err(_) if !word.contains('/') => Ok(Pattern::Name(word)),
        Err(_) => word.parse().map(Pattern::Range).map_err(|_| {
            error!(Other, "{parameter}: {word} is not a range such as 10.1.0.0/16 or fd00::/64")
        }),
    };
    list.iter().map(String::as_str).map(parse).collect()
}
