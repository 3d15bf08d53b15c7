//! Builds the example BTL, as it is and spoilt in several ways, and loads it.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use convoy_core::bootstrap::{Job, JobId, RankInfo, Secret};
use convoy_core::btl::Limits;
use convoy_core::mca::Registry;
use convoy_loader::{LoadError, Plugin};
use convoy_testkit::contract;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const EXAMPLE: &str = include_str!("../../../examples/btl/mca_btl_unix.c");

fn load(source: &str) -> Result<Plugin, LoadError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("plugin.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o", "mca_btl_unix.so", "plugin.c", "-I"]);
    let built = cc.arg(format!("{ROOT}/plugin/include")).current_dir(&folder).status();
    assert!(built.unwrap().success());
    convoy_loader::find(&[folder.path().into()])[0].load()
}

fn spoilt(old: &str, new: &str) -> Result<Plugin, LoadError> {
    assert!(EXAMPLE.contains(old), "{old}");
    load(&EXAMPLE.replace(old, new))
}

#[test]
fn the_example_keeps_the_contract() {
    let plugin = load(EXAMPLE).unwrap();
    let registry = Arc::new(Registry::default());
    plugin.declare(&registry).unwrap();
    contract::check("unix", |rank_info| plugin.open(&registry, rank_info, Box::new(|_, _| {})));
    assert!(registry.cell("btl_unix_frames_sent").get() > 0);
}

#[test]
fn a_value_is_checked_against_the_range_that_the_plugin_declares() {
    let registry = Registry::with_values(&[], [("btl_unix_eager_limit", "1g")]).unwrap();
    let error = load(EXAMPLE).unwrap().declare(&registry).unwrap_err().to_string();
    assert!(
        error.contains("btl_unix_eager_limit") && error.contains("a size from 0 to"),
        "{error}"
    );
}

#[test]
fn a_parameter_is_read_as_its_own_kind() {
    for (old, new) in [
        (".kind = CONVOY_BTL_SIZE", ".kind = CONVOY_BTL_TEXT"),
        ("host->number(host, &parameter)", "!host->text(host, &parameter)"),
    ] {
        let error = spoilt(old, new).unwrap().declare(&Registry::default()).unwrap_err();
        assert!(error.to_string().contains("not read as the kind that it has"), "{error}");
    }
}

#[test]
fn a_plugin_with_no_limit_is_lent_no_more_than_a_token_can_tell() {
    let plugin = spoilt("limits->eager =", "limits->get = SIZE_MAX, limits->eager =").unwrap();
    let registry = Arc::new(Registry::default());
    plugin.declare(&registry).unwrap();
    let id = JobId(std::process::id().into());
    let job = Job::on_one_host(id, Secret([0; 32]), 1, "here");
    let rank_info =
        RankInfo { job, rank: 0, app_number: 0, universe_size: 1, oversubscribed: false };
    let btl = plugin.open(&registry, &rank_info, Box::new(|_, _| {})).unwrap();
    assert_eq!(btl.limits().get, Limits::MAX_ZERO_COPY_LEN);
}

#[test]
fn a_plugin_that_cannot_be_used_says_why() {
    for (old, new, reason) in [
        (".version = CONVOY_BTL_VERSION", ".version = 2", "not built for version 1"),
        (".size = sizeof table", ".size = 24", "gives its size as 24"),
        (".poll = unix_poll,", "", "lacks `poll`"),
        ("*convoy_btl_entry(", "*another_entry(", "has no convoy_btl_entry"),
        ("return &table;", "void absent(void); absent(); return 0;", "undefined symbol: absent"),
    ] {
        let load_error = spoilt(old, new).err().expect(reason);
        assert!(
            load_error.to_string().contains(reason) && !load_error.lacks_library,
            "{load_error}"
        );
    }
}

#[test]
fn a_table_may_be_shorter_or_longer_than_this_release_has_it() {
    let size = ".size = sizeof table";
    let registry = Registry::default();
    let shorter = spoilt(size, ".size = offsetof(convoy_btl_table, declare)").unwrap();
    shorter.declare(&registry).unwrap();
    assert!(registry.parameters().is_empty(), "an entry beyond the table's size was called");
    spoilt(size, ".size = sizeof table + 64").unwrap().declare(&registry).unwrap();
    assert_eq!(registry.get("btl_unix_eager_limit"), Some(8192usize));
}

#[test]
fn the_header_and_the_rust_types_have_one_layout() {
    use convoy_plugin::abi::{Dmabuf, Host, Limits, Parameter, Sink, Table};
    let mut source = EXAMPLE.to_owned();
    macro_rules! same {
        ($rust:ident $c:literal: $($field:ident)+) => {
            source += &format!("_Static_assert(sizeof({}) == {}, \"\");\n", $c, size_of::<$rust>());
            $(let (field, at) = (stringify!($field), std::mem::offset_of!($rust, $field));
            source += &format!("_Static_assert(offsetof({}, {field}) == {at}, \"\");\n", $c);)+
        };
    }
    same!(Parameter "convoy_btl_parameter": name help kind level number least greatest text);
    same!(Limits "convoy_btl_limits": eager copied_frame in_place_frame in_place_from get);
    same!(Host "convoy_btl_host": number text counter warn explain me ranks my_name address_of
        describe find);
    same!(Sink "convoy_btl_sink": deliver lend finished failed peer_failed);
    same!(Table "convoy_btl_table": version priority help open destroy limits address reaches send
        poll descriptor arm close declare start disarm send_in_place register_memory
        deregister_memory get put atomic hint register_dmabuf get_into_dmabuf);
    same!(Dmabuf "convoy_btl_dmabuf": base len descriptor vendor ordinal);
    assert!(load(&source).is_ok());
}
