//! MPI_T's events, and its variables for each peer, BTL and algorithm.

use crate::harness::Job;

cases! { "events":
    events_are_described on 1,
    events_follow_a_message on 1,
    events_past_the_limit_are_counted on 1,
    peers_and_btls_are_counted on 2,
    each_peer_has_a_level_a_watermark_and_a_timer on 2,
}

#[test]
fn algorithms_are_timed() {
    let job = Job::new("events", "algorithms_are_timed").mca("coll_tuned_priority", "100");
    job.mca("coll_tuned_barrier_algorithm", "linear").passes();
}
