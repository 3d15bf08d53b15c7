//! Collectives with awkward arguments.

use std::collections::BTreeSet;

use crate::harness::{FABRICS, Job, Script};

cases! { "collectives":
    signatures_differ_in_broadcasts on 3,
    signatures_differ_in_allgatherv on 3,
    in_place_reduce on 2 & 5,
    in_place_alltoall on 2 & 5,
    in_place_allgatherv_with_gaps on 2 & 5,
    nothing_is_counted_in_two_ways on 2 & 5,
    integers_at_their_limits on 2 & 3,
    in_place_reduce_scatter_of_a_padded_type on 3 & 4 & 5,
    a_gathered_block_that_is_too_long_fails_a_root_that_comes_last on 3,
    a_receive_count_may_be_larger_than_what_is_sent on 2 & 4,
    balanced_dims on 1,
    ibarrier_waits_for_the_last_rank on 2 & 5,
    a_bystander_of_a_reduction_passes_nothing on 3,
    short_and_long_collectives_take_turns on 2 & 5 & 18,
    a_leaders_bad_argument_fails_its_whole_group on 3,
    a_freed_op_finishes_its_work on 3,
}

#[test]
fn rounding_is_the_same_on_every_rank_and_in_every_run() {
    let job = Job::new("collectives", "rounding").ranks(5);
    for fabric in FABRICS {
        let printed = [(); 2].map(|()| job.over(fabric).run().output().to_owned()).concat();
        let hashes: Vec<_> = printed.lines().filter(|&line| line != "passed").collect();
        assert_eq!(hashes.len(), 5 * 2);
        assert_eq!(BTreeSet::from_iter(&hashes).len(), 1, "{hashes:?}");
    }
}

#[test]
fn a_receive_count_may_be_larger_than_what_is_sent_between_hosts() {
    require_root!("the test cluster");
    let script = "for hosts in node0:2,node1:2 node0:1,node1:3; do
        mpiexec -H $hosts --bind-to none ./collectives a_receive_count_may_be_larger_than_what_is_sent
    done";
    Script::new(script).program("collectives").run_on_cluster(2).passes(8);
}
