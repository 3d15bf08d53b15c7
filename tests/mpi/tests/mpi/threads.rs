//! Threads, and waiting. A lost wake-up shows as a job that runs out of time.

use crate::harness::Job;

cases! { "threads":
    the_main_thread_is_the_one_that_initialised on 2,
    sleepers_wake_for_messages_from_peer_and_self on 2,
    ping_pong_in_every_thread on 2,
    sleepers_finish_what_another_thread_started on 2,
    collectives_and_dups_run_side_by_side on 2 & 3,
    a_callback_that_blocks_holds_up_no_other_thread on 2,
    another_thread_completes_or_cancels_a_request on 2,
    each_threads_error_reaches_its_own_handler on 1,
    a_blocked_rank_uses_no_cpu on 2,
    blocked_threads_use_no_cpu on 2,
}

#[test]
fn no_wake_up_is_lost_when_every_wait_sleeps() {
    for case in [
        "ping_pong_in_every_thread",
        "sleepers_finish_what_another_thread_started",
        "collectives_and_dups_run_side_by_side",
    ] {
        Job::new("threads", case)
            .mca("mpi_spin_microseconds", "0")
            .mca("mpi_yield_when_idle", "1")
            .mca("btl_sm_single_copy_mechanism", "none")
            .passes_on_each_fabric();
    }
}
