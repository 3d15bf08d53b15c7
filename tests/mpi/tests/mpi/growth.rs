//! Time and memory that grow no faster than the program's own work.

use crate::harness::{FABRICS, Job};

fn job(case: &str) -> Job {
    Job::new("growth", case)
}

#[test]
fn long_lists_take_linear_time() {
    let cases = [
        "wildcards_pass_over_other_messages",
        "receives_are_cancelled_newest_first",
        "sends_are_cancelled_newest_first",
        "attributes_come_and_go",
        "info_keys_come_and_go",
    ];
    for case in cases {
        job(case).ranks(1).mca("pml_unexpected_limit", "1g").passes();
    }
}

#[test]
fn so_do_outstanding_collectives() {
    job("collectives_are_all_outstanding").passes();
}

#[test]
fn a_freed_handle_stays_stale() {
    job("a_freed_handle_stays_stale").ranks(1).passes();
}

#[test]
fn a_program_that_needs_no_buffering_never_raises_the_budget() {
    for case in ["reductions_wait_for_a_slow_rank", "a_wildcard_waits_for_a_slow_rank"] {
        let job = job(case).ranks(3).mca("pml_unexpected_limit", "256k");
        job.mca("coll", "^sm").passes_on_each_fabric();
    }
}

#[test]
fn one_that_needs_it_through_other_ranks_gets_it_with_a_warning() {
    passes_with_a_warning("a_ring_of_floods_ends");
}

#[test]
fn so_does_one_that_needs_it_for_a_wildcard() {
    passes_with_a_warning("a_wildcard_waits_behind_a_flood");
    passes_with_a_warning("a_wildcard_waits_behind_a_sender_that_polls");
    passes_with_a_warning("a_wildcard_polls_behind_a_flood");
}

fn passes_with_a_warning(case: &str) {
    std::thread::scope(|scope| {
        for fabric in FABRICS {
            let job = job(case).ranks(3).mca("pml_unexpected_limit", "4m");
            scope.spawn(move || {
                let outcome = job.over(fabric).run();
                assert_eq!(outcome.ends(0, &["pml_unexpected_limit"]).stdout, "passed\n".repeat(3));
            });
        }
    });
}
