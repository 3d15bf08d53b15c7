//! Holds the installed plugin to the contract of every BTL, on the provider in `PROVIDER`.

use convoy_testkit::contract;
use convoy_testkit::plugin::opener;

#[test]
fn keeps_the_contract() {
    let provider = std::env::var("PROVIDER").expect("PROVIDER");
    contract::check_once("ofi", opener("ofi", &[("btl_ofi_provider_include", &provider)]));
}
