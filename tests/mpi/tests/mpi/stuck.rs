//! Deadlock reports, `convoy ps` and `convoy why`.

use crate::harness::{FABRICS, Job, Script};

const DEADLOCK: i32 = 35;

fn script(text: &str) -> Script {
    Script::new(format!("source \"$REPOSITORY/ci/links.sh\"\n{text}")).program("stuck")
}

#[track_caller]
fn deadlocks(case: &str, ranks: usize, report: &[&str]) {
    std::thread::scope(|scope| {
        for fabric in FABRICS {
            let job = Job::new("stuck", case).ranks(ranks).over(fabric);
            scope.spawn(move || assert_eq!(job.run().ends(DEADLOCK, report).stdout, ""));
        }
    });
}

#[test]
fn a_message_with_the_wrong_tag_is_pointed_out() {
    let rank_1 = "in MPI_Recv\n      receiving from rank 0 with tag 8 on MPI_COMM_WORLD\n      \
                  nearly matched by a message from rank 0 with tag 7 on MPI_COMM_WORLD\n";
    deadlocks("wrong_tag", 2, &["mpiexec: deadlock", "receiving from rank 1 with tag 8", rank_1]);
}

#[test]
fn so_is_one_from_the_wrong_source_or_on_the_wrong_communicator() {
    let near = "nearly matched by a message from rank 0 with tag 7 on";
    deadlocks("wrong_source", 3, &["receiving from rank 2 with tag 7", near]);
    deadlocks("wrong_communicator", 2, &[&format!("{near} solver")]);
}

#[test]
fn a_deadlock_is_reported_once_and_within_ten_seconds() {
    let outcome = script("mpiexec --timeout 10 -n 2 ./stuck wrong_tag").run();
    assert_eq!(outcome.ends(DEADLOCK, &[]).stderr.matches("deadlock").count(), 1);
}

#[test]
fn a_ring_is_folded_into_one_paragraph() {
    let state = "in MPI_Send\n      sending to its own rank + 1 with tag 3 on MPI_COMM_WORLD\n";
    deadlocks("ring_of_long_sends", 5, &["ranks 0-4 on", state]);
}

#[test]
fn the_rank_that_misses_a_collective_stands_out() {
    let most = "in MPI_Allreduce\n      waiting in a collective on solver\n";
    let odd = "in MPI_Probe\n      probing for a message from any rank with any tag on solver\n";
    deadlocks("one_misses_a_collective", 4, &["ranks 0-1,3 on", most, "rank 2 on", odd]);
}

#[test]
fn a_wait_on_a_finalized_rank_is_reported() {
    deadlocks("peer_finalizes", 2, &["but that rank has called MPI_Finalize"]);
    deadlocks("extra_barrier", 2, &["in MPI_Barrier", "in MPI_Finalize"]);
}

#[test]
fn cancelled_and_dropped_messages_hide_no_deadlock() {
    deadlocks("after_lost_messages", 2, &["with tag 9"]);
    script("./stuck after_lost_messages").run().ends(DEADLOCK, &["from rank 0 with tag 9"]);
}

#[test]
fn a_deadlock_of_every_thread_is_proved_and_each_call_is_named() {
    let state = "a thread in MPI_Probe, a thread in MPI_Recv\n      \
                 probing for a message from rank 1 with tag 5 on MPI_COMM_WORLD\n      \
                 receiving from rank 1 with tag 4 on MPI_COMM_WORLD\n";
    deadlocks("every_thread_blocks", 2, &[state]);
}

#[test]
fn the_progress_thread_hides_no_deadlock() {
    let job = Job::new("stuck", "wrong_tag").mca("mpi_async_progress", "1");
    job.run().ends(DEADLOCK, &["in MPI_Recv\n"]);
}

#[test]
fn waits_on_partitions_windows_and_files_are_called_that() {
    let send =
        "sending partitions to rank 1 with tag 7 on MPI_COMM_WORLD, of which 1 lack MPI_Pready\n";
    let receive =
        "in MPI_Wait\n      receiving partitions from rank 0 with tag 7 on MPI_COMM_WORLD\n";
    deadlocks("one_partition_is_forgotten", 2, &[send, receive]);
    deadlocks(
        "a_window_and_a_file_are_left_waiting",
        2,
        &["on the window halo", "on the file results"],
    );
}

#[test]
fn what_cannot_be_proved_is_a_warning_and_kills_nothing() {
    let text = "mpiexec -n 2 ./stuck threaded 2>threads & first=$!
        mpiexec --mca mpi_abort_on_deadlock off -n 2 ./stuck wrong_tag 2>off & second=$!
        mpiexec --timeout 3 -n 2 ./stuck generalized_request 2>generalized || echo $?
        grep -c deadlock generalized || true
        eventually grep -sq 'possible deadlock.*MPI_THREAD_MULTIPLE' threads
        eventually grep -sq 'possible deadlock.*mpi_abort_on_deadlock' off
        kill $first $second; wait $first || echo $?; wait $second || echo $?";
    script(text).run().prints("110\n0\n143\n143\n");
}

#[test]
fn a_slow_job_can_be_asked_why_and_is_left_alone() {
    let text = r#"mpiexec -n 3 ./stuck one_is_slow & job=$!
        listed() { [[ $(convoy ps) =~ \ $job\ +3\ +2\ .*one_is_slow ]]; }; eventually listed
        convoy why $job | sed "s/ on $(uname -n)//; s/$job/N/; /pids* /s/[-0-9,]\+/N/"
        if convoy why 0 2>complaint; then exit 1; fi; grep -q 'no such job' complaint
        sleep 1; touch go; wait $job"#;
    script(text).run().prints(
        "job N: ./stuck one_is_slow\n  \
         rank 0: not blocked in MPI (computing, polling or communicating)\n      pid N\n  \
         ranks 1-2: in MPI_Barrier\n      waiting in a collective on MPI_COMM_WORLD\n      pids N\n\
         passed\npassed\npassed\n",
    );
}

#[test]
fn another_user_is_told_nothing() {
    require_root!("changing user");
    let text = r#"mpiexec -n 1 ./stuck one_is_slow & job=$!; eventually test -e arrived
        exec 3<"$PREFIX/bin/convoy"
        setpriv --reuid 65534 /proc/self/fd/3 why $job || echo $?; touch go; wait $job"#;
    assert_eq!(script(text).run().ends(0, &["no such job"]).stdout, "1\npassed\n");
}

#[test]
fn a_time_limit_gives_the_same_report() {
    let outcome = script("mpiexec --timeout 7 -n 2 ./stuck one_is_slow").run();
    outcome.ends(110, &["time limit", "not blocked in MPI", "in MPI_Barrier"]);
}

#[test]
fn a_frame_that_the_network_holds_back_is_no_deadlock() {
    require_root!("the test cluster");
    // Ssh is let through, so mpiexec hears that every rank is blocked.
    let text = r#"blocked() { [[ $(convoy ps) =~ \ 2\ +2\  ]]; }
        for case in message_in_flight answer_in_flight; do
            mpiexec -H node0,node1 --bind-to none ./stuck $case & eventually test -e arrived; sleep 0.3
            nft 'add table ip hold; add chain ip hold in { type filter hook input priority 0; }
                add chain ip hold out { type filter hook output priority 0; }
                add rule ip hold in tcp sport != 22 drop; add rule ip hold out tcp dport != 22 drop'
            touch go; eventually blocked; sleep 1
            nft delete table ip hold; wait $!; rm go arrived
        done
        mpiexec -H node0,node1 --bind-to none ./stuck wrong_tag"#;
    let outcome = script(text).run_on_cluster(2);
    assert_eq!(
        outcome.ends(DEADLOCK, &["rank 1 on node1: in MPI_Recv"]).stdout,
        "passed\n".repeat(4)
    );
}
