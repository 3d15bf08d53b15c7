//! Point-to-point messages, their datatypes and their requests.

use crate::harness::Job;

cases! { "datatypes":
    overlapping_extents on 2,
    empty_types on 2,
    elements_straddle_fragments on 2,
}

cases! { "requests":
    ibarrier_advances_in_test_and_iprobe on 2 & 5,
    iprobe_finds_an_isend_to_self on 2,
    a_request_outlives_its_communicator_and_type on 2,
    a_stale_message_never_matches on 2,
    finalize_delivers_a_bsend on 2,
    finalize_delivers_a_freed_isend on 2,
    cancel on 2,
    a_send_of_any_size_is_cancelled_or_received on 1 & 3,
    collectives_that_never_wait_still_serve_a_receive on 3,
    a_burst_arrives_while_its_sender_is_away on 2,
    messages_of_every_short_length_keep_their_bytes_and_order on 2,
    one_receive_of_several_is_truncated on 2,
}

#[test]
fn a_long_isend_is_received_while_its_sender_computes() {
    Job::new("requests", "a_long_isend_is_received_while_its_sender_computes").over("sm").passes();
}

#[test]
fn one_iprobe_sees_past_a_message_that_ends_a_receive() {
    Job::new("requests", "one_iprobe_sees_past_a_message_that_ends_a_receive").over("sm").passes();
}

#[test]
fn a_long_message_over_tcp_is_never_copied() {
    for (limit, early) in [("0", 0), ("63k", 63 << 10), ("1m", 256 << 10)] {
        let job = Job::new("jobs", &format!("a_long_message_is_never_copied {early}"));
        job.over("tcp").mca("btl_tcp_rndv_eager_limit", limit).passes();
    }
}
