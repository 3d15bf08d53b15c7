//! Spawning, ports and names.

use crate::harness::{Job, Script};

cases! { "dynamic":
    parents_and_children_share_everything on 1 & 2,
    a_failed_spawn_is_an_error_on_every_rank_and_the_job_goes_on on 2,
    jobs_that_never_met_are_introduced_by_intercomm_create on 2,
    groups_of_two_jobs_make_a_communicator on 2,
    children_come_and_go_and_leave_no_descriptor on 1,
    a_group_keeps_its_strangers_known on 1,
    threads_spawn_at_once on 1,
}

cases! { "ports":
    a_wrong_stale_or_unattended_port_is_an_error on 2,
    names_reach_the_whole_family_until_they_are_withdrawn on 2,
}

fn script(text: &str) -> Script {
    Script::new(text).program("dynamic").program("disconnects").program("ports")
}

#[test]
fn a_child_that_finalizes_first_loses_no_message_and_is_no_deadlock() {
    let case = "a_child_that_finalizes_first_loses_no_message_and_is_no_deadlock";
    Job::new("dynamic", case).ranks(1).passes();
}

#[test]
fn children_that_have_gone_leave_no_memory() {
    for parting in ["", "free"] {
        // What malloc caches for each thread counts as used.
        let text = format!(
            "export GLIBC_TUNABLES=glibc.malloc.tcache_count=0
            mpiexec -n 1 ./dynamic children_that_have_gone_leave_no_memory {parting}"
        );
        script(&text).run().passes(1);
    }
}

#[test]
fn a_singleton_spawns_and_publishes() {
    let text = "./dynamic parents_and_children_share_everything
        ./dynamic a_failed_spawn_is_an_error_on_every_rank_and_the_job_goes_on
        ./ports names_reach_the_whole_family_until_they_are_withdrawn
        ./dynamic threads_spawn_at_once";
    script(text).run().passes(4);
}

#[test]
fn each_program_gets_its_arguments_and_its_info() {
    let text =
        "mkdir inner; mpiexec --host localhost:9 -x GIVEN=yes -n 1 ./dynamic several_programs";
    script(text).run().prints(
        "0/4 app 0 [:] [] [a b] [yes]\n1/4 app 1 in inner [2 3]\n2/4 app 1 in inner [2 3]\n\
         3/4 app 7 of 9\npassed\n",
    );
}

#[test]
fn a_soft_spawn_takes_the_free_slots_and_a_hard_one_obeys_nooversubscribe() {
    let text = "for soft in 1:8 8:2:-2 6,7; do
            mpiexec --host localhost:4 -n 1 ./dynamic placed 8 soft $soft | grep -c app
        done
        mpiexec --host localhost:2 --nooversubscribe -n 1 ./dynamic placed 2";
    let outcome = script(text).run();
    assert_eq!(outcome.ends(53, &["MPI_ERR_SPAWN", "2 ranks do not fit"]).stdout, "3\n2\n6\n");
}

#[test]
fn mpiexec_waits_for_spawned_jobs_and_gives_their_output_and_status() {
    let outcome = script("mpiexec --tag-output -n 1 ./disconnects fate outlive").run();
    let mut lines: Vec<_> = outcome.ends(5, &[]).stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["[1,0]<stdout>: passed", "[2,0]<stdout>: outlived"]);
}

#[test]
fn a_failure_ends_the_jobs_that_are_connected() {
    let run = |words: &str| script(&format!("mpiexec -n 1 ./disconnects fate {words}")).run();
    run("abort").ends(42, &["spawned job 2: rank 0", "MPI_Abort with error code 42"]);
    run("crash").ends(137, &["spawned job 2: rank 0", "killed by signal 9"]);
    run("wait abort").ends(17, &["MPI_Abort with error code 17"]);
    script("! ./disconnects fate abort").run().ends(0, &["MPI_Abort with error code 42"]);
    script("mpiexec -n 1 ./disconnects a_duplicate_keeps_jobs_connected exit")
        .run()
        .ends(3, &["job 2"]);
}

#[test]
fn disconnected_children_fail_alone() {
    for (how, status) in [("exit", 3), ("abort", 3), ("crash", 137)] {
        for (launch, status) in [("mpiexec -n 1", status), ("", 0)] {
            let outcome =
                script(&format!("{launch} ./disconnects disconnected_children_fail_alone {how}"))
                    .run();
            assert_eq!(outcome.ends(status, &["job 3: ", "job 4.1: "]).stdout, "passed\n");
        }
    }
}

#[test]
fn a_disconnected_parent_fails_alone() {
    for launch in ["mpiexec -n 1", ""] {
        let text = format!("{launch} ./disconnects a_disconnected_parent_fails_alone abort | cat");
        assert_eq!(script(&text).run().ends(3, &["MPI_Abort"]).stdout, "outlived\n");
    }
}

/// The pipe to `cat` closes only when every process that holds it has gone.
#[test]
fn spawned_jobs_die_with_their_mpiexec_or_their_singleton() {
    let text = r#"for launch in "mpiexec -n 1" ""; do
            { $launch ./disconnects fate wait 3>&1 &
              until [[ -e waiting ]]; do sleep 0.01; done
              kill -9 $!; } 2>/dev/null | cat
            rm waiting
        done"#;
    script(text).run().prints("");
}

#[test]
fn separate_jobs_meet_by_name_and_part_unharmed() {
    let text = "mpiexec -n 2 ./ports server 3 & server=$!
        ./ports client dies
        mpiexec -n 2 ./ports client & ./ports client
        wait $! $server; wait $server";
    script(text).run().passes(5);
}

#[test]
fn jobs_that_meet_may_differ_in_their_profiles_and_transports() {
    let text = "mpiexec --profile server.html -n 1 ./ports server 1 2>log & server=$!
        mpiexec --mca btl_sm_max_rings 2 -n 2 ./ports client
        wait $server; test -s server.html";
    script(text).run().passes(3);
}

#[test]
fn a_name_goes_with_its_job_however_that_ends() {
    let text = "./ports publish_and_leave dies; ./ports publish_and_leave
        mpiexec -n 1 ./ports publish_and_leave; ls -A .convoy/names
        HOME=/dev/null TMPDIR=$PWD ./ports publish_and_leave; ls -A convoy-names-*";
    script(text).run().passes(3);
}

#[test]
fn two_jobs_join_over_a_socket() {
    script("./ports joining listen & mpiexec -n 1 ./ports joining; wait $!").run().passes(2);
}

#[test]
fn checks_and_profiles_cover_spawned_jobs() {
    let text = "mpiexec --check --profile p.html -n 2 ./dynamic parents_and_children_share_everything 2>log
        test -s p.html -a -s p.*.html";
    script(text).run().passes(2);
}

#[track_caller]
fn on_cluster(nodes: u32, text: &str, expected: &str) {
    require_root!("the test cluster");
    script(text).run_on_cluster(nodes).prints(expected);
}

#[test]
fn a_stale_name_does_not_open_the_port_that_took_its_address() {
    let text = "mpiexec -n 2 --mca btl_tcp_port_min_v4 5000 --mca btl_tcp_disable_family 6 \
        ./ports a_stale_name_does_not_open_the_port_that_took_its_address";
    on_cluster(1, text, "passed\npassed\n");
}

#[test]
fn meeting_and_parting_survive_resets() {
    let text = "mpiexec -n 2 ./dynamic spawning_until_told_to_stop &
        until [[ -e started ]]; do sleep 0.01; done
        for _ in {1..300}; do ss -HKt state connected >>reset; sleep 0.003; done
        touch stop; wait $!; [[ -s reset ]]";
    on_cluster(1, text, "passed\npassed\n");
}

#[test]
fn jobs_are_spawned_onto_other_hosts() {
    let text = "mpiexec --host node1:1,node0:1,node2:2 -n 1 ./dynamic placed 3
        ./dynamic placed 1 host node2
        mpiexec --host node0,node1 ./dynamic parents_and_children_share_everything host node1,node2:2
        mpiexec --host node1,node2 ./ports names_reach_the_whole_family_until_they_are_withdrawn
        mpiexec --host node1 ./ports server 1 & mpiexec --host node2 ./ports client; wait $!";
    let placed =
        "0/3 app 0 on node0\n1/3 app 0 on node2\n2/3 app 0 on node2\npassed\n0/1 app 0 on node2\n";
    on_cluster(3, text, &format!("{placed}{}", "passed\n".repeat(7)));
}

#[test]
fn ranks_that_slurm_started_can_spawn() {
    require_root!("the test cluster");
    let text = r#"unset CONVOY_MCA_btl_tcp_if_include
        "$REPOSITORY/ci/test-cluster" --slurm bash -ec '
            for launch in "srun --mpi=pmi2" "srun --mpi=pmix" mpiexec; do
                salloc -Q -N2 --ntasks-per-node=1 $launch ./dynamic parents_and_children_share_everything
            done'"#;
    script(text).run().passes(6);
}
