//! Holds the installed plugin to the contract of every BTL, on the host's RDMA device.

mod peer_failure;

use convoy_core::Result;
use convoy_core::bootstrap::RankInfo;
use convoy_core::btl::{Btl, failover};
use convoy_core::peer::Peer;
use convoy_testkit::contract::{self, SendCall, Trial};

fn opener(values: &[(&str, &str)]) -> impl Fn(&RankInfo) -> Result<Box<dyn Btl>> + Sync + use<> {
    convoy_testkit::plugin::opener("verbs", values)
}

/// So few buffers that twelve ranks must take turns with them.
const FEW_BUFFERS: [(&str, &str); 3] = [
    ("btl_verbs_receive_buffers", "32"),
    ("btl_verbs_send_buffers", "16"),
    ("btl_openib_max_send_size", "2k"),
];

#[test]
fn keeps_the_contract() {
    contract::check_once("verbs", opener(&FEW_BUFFERS));
}

#[test]
fn keeps_the_contract_with_fewer_queue_pairs_than_peers() {
    let open = opener(&[&FEW_BUFFERS[..], &[("btl_verbs_max_queue_pairs", "4")]].concat());
    contract::check_once("verbs", |rank_info| Ok(failover::protect(open(rank_info)?, None).0));
}

#[test]
fn a_peer_that_vanishes_is_named() {
    let open = opener(&[("btl_verbs_ib_timeout", "16")]);
    Trial::new("verbs", &open).run(|rank| {
        rank.send(rank.partner(), 8, SendCall::NOW);
        rank.receive(rank.partner(), 1);
        rank.barrier();
        if rank.me == Peer(1) {
            rank.die();
            return rank.barrier_without_polling();
        }
        rank.barrier_without_polling();
        assert!(rank.try_send(Peer(1), 8, SendCall::NOW));
        let message = rank.failure().to_string();
        for part in ["rank 1 on testhost", "0:1", "retry counter exceeded", "Check that"] {
            assert!(message.contains(part), "{message}");
        }
        rank.die();
    });
}
