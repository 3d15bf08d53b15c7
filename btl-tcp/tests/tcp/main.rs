//! The TCP BTL over loopback.

mod addresses;
mod admission;
mod encryption;
mod faults;
mod peer_failure;
mod relay;
mod unattended;

use std::net::SocketAddr;

use convoy_btl_tcp::{COMPONENT, Counters, NAME};
use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::Btl;
use convoy_core::mca::Registry;
use convoy_core::peer::{ModexEntry, Peer};
use convoy_testkit::contract::{self, Modex, Rank, SendCall, Trial};

/// Returns parameters for listening on 127.0.0.1 alone, unless `values` say otherwise.
fn registry(values: &[(&str, &str)]) -> Registry {
    const INCLUDE: &str = "btl_tcp_if_include";
    let named = values.iter().any(|(name, _)| *name == INCLUDE);
    let default = (!named).then_some((INCLUDE, "127.0.0.1"));
    let components = [COMPONENT, convoy_core::encryption::COMPONENT];
    Registry::with_values(&components, values.iter().copied().chain(default)).unwrap()
}

fn opener(values: &[(&str, &str)]) -> impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync {
    |rank_info| convoy_btl_tcp::open(&registry(values), rank_info)
}

/// Returns a function that opens each rank's BTL, and each rank's counters.
fn counted(ranks: u32) -> (impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync, Vec<Counters>) {
    counted_with(ranks, &[])
}

fn counted_with(
    ranks: u32,
    values: &[(&str, &str)],
) -> (impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync + use<>, Vec<Counters>) {
    let registries: Vec<_> = (0..ranks).map(|_| registry(values)).collect();
    let counters = registries.iter().map(Counters::attach).collect();
    let open = move |it: &RankInfo| convoy_btl_tcp::open(&registries[it.rank as usize], it);
    (open, counters)
}

fn endpoints(address: &[u8]) -> Vec<SocketAddr> {
    convoy_btl_tcp::decode_addresses(address).unwrap()
}

fn endpoint_of(peer: Peer, modex: &Modex) -> SocketAddr {
    endpoints(modex.entries[peer.index()].get(NAME).unwrap())[0]
}

fn publish(peer: Peer, endpoints: &[SocketAddr], modex: &mut Modex) {
    let each: Vec<_> = endpoints.iter().map(SocketAddr::to_string).collect();
    let mut entry = ModexEntry::default();
    entry.insert(NAME, each.join(",").as_bytes()).unwrap();
    modex.entries[peer.index()] = entry;
}

/// Each rank of two sends the other a frame, and receives one.
fn exchange(rank: &mut Rank<'_>) {
    let partner = rank.partner();
    rank.send(partner, 100, SendCall::NOW);
    rank.receive(partner, rank.sent(partner));
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}

#[test]
fn keeps_the_contract() {
    contract::check(NAME, opener(&[]));
}

#[test]
fn keeps_the_contract_without_retention() {
    contract::check(NAME, opener(&[("btl_tcp_reconnect", "false")]));
}

#[test]
fn keeps_the_contract_without_zero_copy() {
    contract::check(NAME, opener(&[("btl_tcp_zero_copy", "false")]));
}

#[test]
fn keeps_the_contract_with_small_limits() {
    let values = [
        ("btl_tcp_eager_limit", "1k"),
        ("btl_tcp_max_copy_size", "5000"),
        ("btl_tcp_max_send_size", "100k"),
        ("btl_tcp_merge_limit", "200"),
        ("btl_tcp_sndbuf", "128k"),
    ];
    contract::check(NAME, opener(&values));
}

#[test]
fn frames_longer_than_what_is_retained_flow_one_way() {
    let values = [("btl_tcp_eager_limit", "1k"), ("btl_tcp_max_copy_size", "4m")];
    Trial::new(NAME, &opener(&values)).run(|rank| {
        if rank.me == Peer(0) {
            for len in [200 << 10, 4 << 20, 4 << 20] {
                rank.send(Peer(1), len, SendCall::NOW);
            }
        } else {
            rank.receive(Peer(0), 3);
        }
    });
}
