//! The BTL contract, with each arrangement of rings.

use convoy_btl_sm::{COMPONENT, open};
use convoy_core::mca::Registry;

fn check(values: &[(&str, &str)]) {
    convoy_testkit::contract::check(COMPONENT.name, |placement| {
        open(&Registry::with_values(&[COMPONENT], values.iter().copied())?, placement)
    });
}

#[test]
fn with_the_defaults() {
    check(&[]);
}

#[test]
fn with_only_the_shared_inbox() {
    check(&[("btl_sm_max_rings", "0"), ("btl_sm_single_copy_mechanism", "none")]);
}

#[test]
fn with_one_small_ring_that_senders_compete_for() {
    check(&[("btl_sm_max_rings", "1"), ("btl_sm_ring_size", "8k"), ("btl_sm_max_send_size", "4k")]);
}
