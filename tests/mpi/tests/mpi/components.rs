//! The collective components, and a communicator's choice among them.

use crate::harness::{Job, Script};

cases! { "components":
    two_communicators_use_different_ibarrier_modules on 3,
    preferences_that_differ_are_an_error on 3,
}

#[test]
fn sm_serves_any_number_of_communicators() {
    Job::new("components", "sm_serves_any_number_of_communicators")
        .mca("coll_sm_max_size", "1g")
        .ranks(3)
        .over("sm")
        .passes();
}

#[test]
fn han_sends_at_most_a_third_of_the_network_bytes_of_a_flat_ring() {
    require_root!("the test cluster");
    let script = "mpiexec --host node0:4,node1:4,node2:4,node3:4 --map-by node --bind-to none \
        --timeout 120 --mca coll_tuned_allreduce_algorithm ring --mca coll_tuned_dynamic_rules_priority -1 \
        ./components han_spares_the_network";
    Script::new(script).program("components").run_on_cluster(4).passes(16);
}
