//! Every function of the standard ABI: it is exported, and a test calls it.

use std::collections::BTreeSet;

use crate::harness::{Job, Script};
use crate::header::{NO_REFERENCE, prototypes, reference, standard_functions};

macro_rules! forms {
    ($module:ident $program:literal) => {
        mod $module {
            cases! { $program:
                collectives_move_data on 3,
                collectives_reduce on 2 & 3,
                collectives_reach_neighbours on 3,
                messages_go_in_every_mode on 3,
                communicators_and_sessions_have_buffers_of_their_own on 2,
                partitions_arrive on 2,
                each_constructor_picks_its_elements on 1,
                datatypes_tell_their_bounds_and_their_making on 1,
                files_are_accessed_in_every_way on 3,
                a_registered_representation_converts_every_access on 2,
                windows_of_each_flavour_take_every_access on 3,
            }
        }
    };
}
forms!(plain "forms");
forms!(large "large_forms");

cases! { "objects":
    info_objects_keep_their_keys on 1,
    the_abi_and_the_library_describe_themselves on 1,
    groups_and_communicators_have_the_members_asked_for on 4,
    topologies_tell_their_neighbours on 4,
    requests_and_statuses_can_be_looked_at on 2,
    datatypes_have_names_and_sizes on 1,
    attributes_are_kept_and_deleted on 1,
    a_handler_can_change_what_the_call_returns on 1,
    error_classes_are_added_raised_and_removed on 1,
    sessions_list_their_sets on 2,
    files_tell_their_state on 2,
    windows_tell_their_state_and_pair_up on 2,
    the_tool_interface_lists_what_it_has on 1,
    event_registrations_take_hints on 1,
}

#[test]
fn splits_follow_the_binding() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..1024).filter(|&cpu| allowed.is_set(cpu)).collect();
    require!(cpus.len() > 1, "it needs two CPUs");
    let case = format!("splits_follow_the_binding {} {}", cpus[0], cpus[1]);
    Job::new("objects", &case).ranks(4).passes();
}

fn symbols(script: Script) -> BTreeSet<String> {
    script.run().output().lines().map(String::from).collect()
}

#[test]
fn every_standard_function_is_exported_under_both_names() {
    require!(reference().is_some(), "{NO_REFERENCE}");
    let standard = standard_functions(&reference().unwrap());
    assert!(standard.len() >= 664, "found only {} functions", standard.len());
    let exported = symbols(Script::new(r#"nm -D --defined-only -j "$PREFIX/lib/libmpi_abi.so.1""#));
    let both_names = standard.iter().flat_map(|name| [name.clone(), format!("P{name}")]);
    let missing: Vec<_> = both_names.filter(|name| !exported.contains(name)).collect();
    assert!(missing.is_empty(), "not exported: {missing:?}");
}

#[test]
fn every_function_is_called_by_a_test_program() {
    const PROGRAMS: &str = "collectives components datatypes dynamic errors events files forms jobs \
        large_forms objects ports requests scale sessions stuck threads tools windows";
    let listing = Script::new("nm -D --undefined-only -j ./* | cut -d@ -f1");
    let called = symbols(PROGRAMS.split(' ').fold(listing, Script::program));
    let declared = prototypes().into_iter().map(|prototype| prototype.name);
    let untested: Vec<_> =
        declared.filter(|name| name.starts_with("MPI_") && !called.contains(name)).collect();
    assert!(untested.is_empty(), "no test calls {untested:?}");
}
