//! The addresses that a process publishes, and the order in which it tries a peer's.

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use convoy_core::Result;
use convoy_core::peer::{Name, Peer, ProcTable};
use convoy_topology::Binding;
use ipnet::IpNet;

use crate::NAME;
use crate::interfaces::{self, Interface};
use crate::keys::{Key, Keyring};
use crate::settings::Settings;

/// The speed in Mbit/s of a link whose two ends report none, as those of virtual machines do.
const DEFAULT_SPEED: u32 = 1000;
/// A link carries bulk data unless the best is more than this many times faster. A slower one would
/// add little, and is often the management network.
const MAX_SPEED_RATIO: u32 = 4;

/// This separates a process's addresses from its public key, if it publishes one.
const KEY_SEPARATOR: &str = ";";

/// How good an interface is for one process.
#[derive(Clone, Copy, Default)]
pub struct Quality {
    /// The speed in Mbit/s.
    speed: Option<u32>,
    /// The adapter is in the process's NUMA node.
    is_near: bool,
}

/// One address of a process, which it publishes as text such as `10.0.0.2:4021/25000/near`.
#[derive(Clone, Copy)]
pub struct Published {
    pub socket_addr: SocketAddr,
    pub quality: Quality,
}

impl From<SocketAddr> for Published {
    fn from(socket_addr: SocketAddr) -> Self {
        Self { socket_addr, quality: Quality::default() }
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.socket_addr)?;
        self.quality.speed.iter().try_for_each(|speed| write!(f, "/{speed}"))?;
        f.write_str(if self.quality.is_near { "/near" } else { "" })
    }
}

impl Published {
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('/');
        let mut published = Self::from(fields.next()?.parse::<SocketAddr>().ok()?);
        for field in fields {
            match field {
                "near" => published.quality.is_near = true,
                speed => published.quality.speed = Some(speed.parse().ok()?),
            }
        }
        Some(published)
    }
}

pub fn encode(addresses: &[impl ToString]) -> Vec<u8> {
    Vec::from_iter(addresses.iter().map(ToString::to_string)).join(",").into_bytes()
}

pub fn with_public_key(addresses: Vec<u8>, key: Option<&[u8]>) -> Vec<u8> {
    let Some(key) = key else { return addresses };
    [&addresses, KEY_SEPARATOR.as_bytes(), hex::encode(key).as_bytes()].concat()
}

pub fn public_key(published: &[u8]) -> Option<Vec<u8>> {
    hex::decode(str::from_utf8(published).ok()?.split_once(KEY_SEPARATOR)?.1).ok()
}

fn parse_list(published: &[u8]) -> Option<Vec<Published>> {
    let addresses = str::from_utf8(published).ok()?.split(KEY_SEPARATOR).next()?;
    addresses.split_terminator(',').map(Published::parse).collect()
}

/// Returns the socket addresses in what a process has published, or `None` if that is malformed.
pub fn decode(published: &[u8]) -> Option<Vec<SocketAddr>> {
    Some(parse_list(published)?.iter().map(|it| it.socket_addr).collect())
}

pub struct LocalAddress {
    pub net: IpNet,
    pub quality: Quality,
}

/// This process's IP addresses.
pub struct LocalAddresses {
    /// The addresses that this process listens on.
    pub selected: Vec<LocalAddress>,
    /// All the addresses of this host.
    pub all: Vec<IpAddr>,
}

/// The addresses at which this process can reach one peer.
#[derive(Clone, Default)]
pub struct PeerAddresses {
    /// The peer's addresses that are worth trying, best first.
    pub usable: Vec<SocketAddr>,
    /// The peer's address on each link that carries bulk data. The first is the best address. The
    /// list is empty if nothing shows that one address is better than another.
    pub links: Vec<SocketAddr>,
}

/// One of a peer's addresses, as this process sees it.
struct Candidate {
    to: SocketAddr,
    speed: u32,
    /// How many of the two processes are near their adapters.
    near_ends: u8,
    /// The subnet, if this process is on it too.
    subnet: Option<IpNet>,
}

impl LocalAddresses {
    pub fn find(settings: &Settings) -> Result<Self> {
        let interfaces = interfaces::list()?;
        let selected = interfaces::select(&interfaces, settings)?;
        // Asking a driver for its speed takes a lock of the whole host, so it needs a reason.
        let has_choice = selected.iter().filter(|it| !it.net.addr().is_loopback()).count() > 1;
        let binding = has_choice.then(Binding::current);
        let examine = |interface: &Interface| {
            let quality =
                |binding| Quality { speed: interface.speed(), is_near: interface.is_near(binding) };
            LocalAddress {
                net: interface.net,
                quality: binding.as_ref().map(quality).unwrap_or_default(),
            }
        };
        Ok(Self {
            selected: selected.iter().map(examine).collect(),
            all: interfaces.iter().map(|interface| interface.net.addr()).collect(),
        })
    }

    /// Keeps only the addresses in `listening`, and returns what to publish for them.
    pub fn publish(&mut self, listening: &[SocketAddr]) -> Vec<u8> {
        let find = |local: &LocalAddress| {
            let &socket_addr = listening.iter().find(|it| it.ip() == local.net.addr())?;
            Some(Published { socket_addr, quality: local.quality })
        };
        self.selected.retain(|local| find(local).is_some());
        encode(&Vec::from_iter(self.selected.iter().filter_map(find)))
    }

    /// Orders a peer's addresses. If one end of a pair has none that it can use, so has the other.
    /// The two ends put the links that join them in the same order.
    pub fn order(&self, theirs: Vec<Published>, same_host: bool) -> PeerAddresses {
        let mut candidates: Vec<_> =
            theirs.iter().filter_map(|address| self.candidate(address, same_host)).collect();
        // An address such as docker0's leads back to this host, where any user could answer and
        // relay the handshake. Only a peer that has no other can really be here.
        let leads_back = |it: &Candidate| !same_host && self.all.contains(&it.to.ip());
        if !candidates.iter().all(leads_back) {
            candidates.retain(|it| !leads_back(it));
        }
        candidates.sort_by_key(|&Candidate { to, speed, near_ends, subnet }| {
            let is_routed = subnet.is_none();
            let kind = (is_routed, to.is_ipv6());
            (!to.ip().is_loopback(), Reverse(speed), kind, Reverse(near_ends), subnet)
        });
        let links = if same_host { Vec::new() } else { links(&candidates) };
        PeerAddresses { usable: candidates.iter().map(|it| it.to).collect(), links }
    }

    fn candidate(&self, theirs: &Published, same_host: bool) -> Option<Candidate> {
        let Published { socket_addr: to, quality } = *theirs;
        let is_usable =
            |ip: IpAddr| (same_host || !ip.is_loopback()) && ip.is_ipv4() == to.is_ipv4();
        let ours = self.selected.iter().filter(|it| is_usable(it.net.addr()) && is_usable(to.ip()));
        let ours = ours.max_by_key(|it| (it.net.contains(&to.ip()), it.quality.speed))?;
        let speeds = [quality.speed, ours.quality.speed];
        Some(Candidate {
            to,
            speed: speeds.into_iter().flatten().min().unwrap_or(DEFAULT_SPEED),
            near_ends: u8::from(quality.is_near) + u8::from(ours.quality.is_near),
            subnet: ours.net.contains(&to.ip()).then(|| ours.net.trunc()),
        })
    }

    /// Reads the peer's addresses from the modex and orders them, or explains why TCP cannot reach
    /// the peer.
    pub fn addresses_of(
        &self,
        peer: Peer,
        proc_table: &ProcTable,
    ) -> Result<PeerAddresses, String> {
        let published = proc_table.modex_value(peer, NAME).ok_or("the peer does not use it")?;
        let theirs = parse_list(&published).ok_or("the peer's published address is malformed")?;
        let addresses = self.order(theirs, proc_table.is_loopback_reachable(peer));
        if addresses.usable.is_empty() {
            let ours: Vec<_> = self.selected.iter().map(|it| it.net.addr().to_string()).collect();
            return Err(format!(
                "this rank listens on [{}] and the peer on [{}], but they need addresses of one \
                 family, and loopback serves only one host; check btl_tcp_if_include, \
                 btl_tcp_if_exclude and btl_tcp_disable_family",
                ours.join(","),
                String::from_utf8_lossy(&published)
            ));
        }
        Ok(addresses)
    }
}

/// Returns the best of the sorted `candidates`, and one address on each other subnet that is fast
/// enough. Addresses of the other family are left out, since they are on the same wires.
fn links(candidates: &[Candidate]) -> Vec<SocketAddr> {
    let [best, others @ ..] = candidates else { return Vec::new() };
    if best.subnet.is_none() && others.iter().all(|other| other.speed == best.speed) {
        return Vec::new();
    }
    let mut links = vec![best];
    for other in others {
        if other.subnet.is_some()
            && other.to.is_ipv4() == best.to.is_ipv4()
            && other.speed.saturating_mul(MAX_SPEED_RATIO) >= best.speed
            && links.iter().all(|link| link.subnet != other.subnet)
        {
            links.push(other);
        }
    }
    links.iter().map(|link| link.to).collect()
}

/// The data that is needed to connect to a peer or to authenticate it. It is copied from the proc
/// table, which the flush thread may not use.
#[derive(Clone)]
pub struct PeerContact {
    pub own_name: Name,
    pub peer_name: Name,
    pub key: Key,
    /// The peer belongs to another job, and so may exit while this process goes on.
    pub is_foreign: bool,
    /// These are read from the modex only when this process first sends to the peer or has
    /// authenticated it.
    pub peer_addresses: Option<PeerAddresses>,
    /// The peer's name in messages, such as "rank 3 on node1". It is set with `peer_addresses`.
    pub description: String,
}

impl PeerContact {
    pub fn new(peer: Peer, keyring: &Keyring, proc_table: &ProcTable) -> Self {
        Self {
            own_name: proc_table.name(proc_table.me()),
            peer_name: proc_table.name(peer),
            key: keyring.key_for(peer, proc_table),
            is_foreign: proc_table.is_foreign(peer),
            peer_addresses: None,
            description: String::new(),
        }
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        self.peer_addresses.as_ref().map_or(&[], |addresses| &addresses.usable)
    }

    pub fn links(&self) -> &[SocketAddr] {
        self.peer_addresses.as_ref().map_or(&[], |addresses| &addresses.links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the addresses and the links. `ours` are written as a peer's, with the length of the
    /// subnet's prefix in place of the port.
    fn ordered(ours: &str, theirs: &str, same_host: bool) -> [String; 2] {
        let local = |Published { socket_addr, quality }| LocalAddress {
            net: IpNet::new(socket_addr.ip(), socket_addr.port() as u8).unwrap(),
            quality,
        };
        let selected: Vec<_> =
            parse_list(ours.as_bytes()).unwrap().into_iter().map(local).collect();
        let all = selected.iter().map(|it| it.net.addr()).collect();
        let addresses = LocalAddresses { all, selected }
            .order(parse_list(theirs.as_bytes()).unwrap(), same_host);
        [addresses.usable, addresses.links].map(|list| String::from_utf8(encode(&list)).unwrap())
    }

    const OURS: &str = "127.0.0.1:8,172.17.0.1:16,10.0.0.1:24";

    #[test]
    fn another_host_is_tried_on_our_subnet_first_and_never_on_our_own_address() {
        let theirs = "127.0.0.1:1,172.17.0.1:1,[fd00::2]:1,10.9.0.2:1,10.0.0.2:1";
        assert_eq!(ordered(OURS, theirs, false), ["10.0.0.2:1,10.9.0.2:1", "10.0.0.2:1"]);
    }

    #[test]
    fn a_host_with_two_names_reaches_itself() {
        assert_eq!(ordered(OURS, "127.0.0.1:1,10.0.0.1:1", false)[0], "10.0.0.1:1");
    }

    #[test]
    fn this_host_is_tried_on_loopback_first() {
        assert_eq!(ordered(OURS, "10.0.0.1:1,127.0.0.1:1", true), ["127.0.0.1:1,10.0.0.1:1", ""]);
    }

    #[test]
    fn a_host_with_only_loopback_neither_reaches_nor_is_reached() {
        assert_eq!(ordered("127.0.0.1:8", "10.0.0.1:1", false)[0], "");
        assert_eq!(ordered(OURS, "127.0.0.1:1", false)[0], "");
    }

    #[test]
    fn a_link_is_as_fast_as_its_slower_end_and_a_far_slower_one_is_only_a_reserve() {
        let ours = "10.0.0.1:24/1000,10.1.0.1:24/25000,10.2.0.1:24/100000,10.3.0.1:24/100000";
        let theirs = "10.0.0.2:1/1000,10.1.0.2:1/25000,10.2.0.2:1/10000,10.3.0.2:1/100000";
        let best_first = "10.3.0.2:1,10.1.0.2:1,10.2.0.2:1,10.0.0.2:1";
        assert_eq!(ordered(ours, theirs, false), [best_first, "10.3.0.2:1,10.1.0.2:1"]);
    }

    #[test]
    fn a_fast_routed_network_beats_a_slow_flat_one() {
        let (ours, theirs) =
            ("10.0.0.1:16/1000,10.1.0.1:24/100000", "10.0.0.2:1/1000,10.1.7.2:1/100000");
        assert_eq!(ordered(ours, theirs, false), ["10.1.7.2:1,10.0.0.2:1", "10.1.7.2:1"]);
    }

    #[test]
    fn both_ends_prefer_the_adapters_that_are_near_them() {
        let one = "10.0.0.1:24/9,10.1.0.1:24/9/near,10.2.0.1:24/9";
        let other = "10.2.0.2:24/9,10.1.0.2:24/9,10.0.0.2:24/9";
        assert_eq!(ordered(one, other, false)[1], "10.1.0.2:24,10.0.0.2:24,10.2.0.2:24");
        assert_eq!(ordered(other, one, false)[1], "10.1.0.1:24,10.0.0.1:24,10.2.0.1:24");
    }
}
