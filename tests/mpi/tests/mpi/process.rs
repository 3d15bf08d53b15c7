//! What MPI leaves alone in the program's process, and the limits under which it still runs.

use crate::harness::{FABRICS, Job, Script};

cases! { "process":
    flags_signals_and_affinity_stay on 2 & 3,
    closed_standard_streams_stay_closed on 3,
    send_buffers_are_only_read on 2 & 5,
}

fn script(text: &str) -> Script {
    Script::new(text).program("process")
}

#[test]
fn a_profile_raises_no_floating_point_flag() {
    let outcome =
        script("mpiexec --profile report.html -n 2 ./process flags_signals_and_affinity_stay")
            .run();
    assert_eq!(outcome.ends(0, &[]).stdout.matches("passed").count(), 2);
}

#[test]
fn standard_streams_that_are_closed_later_stay_closed_too() {
    Job::new("process", "closed_standard_streams_stay_closed later").passes_on_each_fabric();
}

#[test]
fn stdout_is_buffered_by_line_unless_the_program_has_chosen() {
    for (choice, written) in [("default", 2), ("none", 6), ("full", 0), ("file", 0)] {
        let case = format!("buffering_is_by_line_unless_chosen {choice} {written}");
        Job::new("process", &case).ranks(1).passes();
    }
    for (choice, written) in [("printed", 2), ("own", 0)] {
        let case = format!("buffering_is_by_line_unless_chosen {choice} {written}");
        Job::new("process", &case).ranks(1).run().prints("passpassed\n");
    }
}

#[test]
fn abort_works_from_a_signal_handler_and_from_any_thread() {
    for caller in ["fault", "timer", "thread"] {
        for level in ["funneled", "multiple"] {
            for fabric in FABRICS {
                let job = Job::new("process", &format!("abort_while_mpi_is_busy {caller} {level}"));
                job.over(fabric).run().ends(7, &["rank 0 on", "MPI_Abort with error code 7"]);
            }
        }
    }
}

#[test]
fn a_panic_ends_the_job_although_errors_return() {
    let outcome = Job::new("process", "a_send_interrupts_a_send").run();
    assert_eq!(outcome.ends(17, &["panicked at", "Convoy failed at the place shown"]).stdout, "");
}

#[test]
fn shared_memory_is_no_file_to_a_limit_on_file_size() {
    let text = "before=$(wc -l </proc/sysvipc/shm)
        for limit in 0 1024; do
            (ulimit -f $limit; mpiexec -n 3 ./process a_shared_window_needs_no_tracing)
        done
        [[ $(wc -l </proc/sysvipc/shm) == \"$before\" ]]";
    script(text).run().passes(6);
}

#[test]
fn a_rank_maps_only_the_rings_that_it_uses() {
    // The rings of all 48 ranks are over 1 GiB.
    script("mpiexec -n 48 bash -c 'ulimit -v 300000; exec ./process neighbours_talk'")
        .run()
        .passes(48);
}

#[test]
fn a_shared_window_works_among_ranks_that_cannot_see_each_other() {
    require_root!("dropping capabilities");
    let text = "case='./process a_shared_window_needs_no_tracing'
        setpriv --bounding-set -all --inh-caps -all mpiexec -n 2 $case
        mpiexec -n 2 unshare --user --map-root-user --pid --fork --mount-proc $case";
    script(text).run().passes(4);
}
