//! The progress thread and the thread for windows. Without them, these cases wait for ever.

use crate::harness::Job;

cases! { "background":
    an_access_does_not_wait_for_a_target_that_is_away on 2,
    the_thread_for_windows_runs_no_callback on 2,
}

cases! { "threads":
    a_blocked_rank_with_a_window_uses_no_cpu on 2,
}

fn passes(program: &'static str, case: &str) {
    Job::new(program, case).mca("mpi_async_progress", "1").passes_on_each_fabric();
}

#[test]
fn a_collective_finishes_while_a_rank_is_away() {
    passes("background", "a_collective_finishes_while_a_rank_is_away");
}

#[test]
fn a_receive_finishes_while_its_rank_is_away() {
    passes("background", "a_receive_finishes_while_its_rank_is_away");
}

#[test]
fn the_thread_uses_no_cpu_while_nothing_happens() {
    passes("threads", "a_blocked_rank_uses_no_cpu");
}

#[test]
fn the_thread_works_beside_the_programs_own() {
    passes("threads", "collectives_and_dups_run_side_by_side");
}
