//! Sessions, the handlers that a program gives at its start, and partitioned communication.

use crate::harness::{FABRICS, Job, Script, peers};

cases! { "sessions":
    sessions_follow_each_other_with_no_init on 3,
    sessions_come_before_and_outlast_the_world on 3,
    some_ranks_never_start on 4,
    ranks_start_one_after_another on 4,
    late_ranks_join_an_early_one on 4,
    some_ranks_open_a_session_before_init on 4,
    a_rank_that_waits_for_another_to_start_makes_progress on 3,
    a_session_begins_after_finalize on 3,
    threads_use_their_own_sessions_at_once on 2,
    a_library_opens_a_session_while_the_main_thread_waits on 2,
    a_library_opens_a_session_while_the_main_thread_works on 2,
    a_handler_that_is_an_argument_takes_the_errors on 1,
    a_session_that_cannot_start_says_why on 1 & 3,
    memory_kinds_are_reported_back on 1,
    partitioned_requests_pair_in_the_order_made_and_not_started on 2,
    an_active_partitioned_request_is_neither_cancelled_nor_freed on 2,
}

fn ending(how: &str, set: &str) -> Job {
    Job::new("sessions", &format!("a_rank_ends_with_no_session_open {how} mpi://{set}")).ranks(3)
}

#[test]
fn a_rank_with_no_session_open_may_end_in_any_way() {
    for how in ["exit", "_exit", "exec"] {
        FABRICS.iter().for_each(|fabric| ending(how, "SELF").over(fabric).run().passes(2));
    }
}

#[test]
fn its_failure_ends_the_job_with_its_status() {
    ending("fail", "WORLD").run().ends(3, &["rank 1 on", "exited with status 3"]);
    ending("kill", "WORLD").run().ends(137, &["rank 1 on", "signal 9"]);
}

#[test]
fn those_who_wait_for_it_are_told_that_it_has_gone() {
    ending("exit", "WORLD").run().ends(35, &["but rank 1 has exited"]);
}

/// Runs a rank that needs rank 1, with `other` as that rank, and a third that does not use MPI.
fn beside(options: &str, other: &str) -> Script {
    let rank = "./sessions the_first_two_ranks_work_together";
    Script::new(format!(
        "mpiexec {options} -n 1 {rank} : -n 1 {} : -n 1 true",
        other.replace("RANK", rank)
    ))
    .program("sessions")
}

#[test]
fn a_rank_that_waits_for_one_that_never_starts_is_told_so() {
    beside("", "true").run().ends(1, &["rank 1 on", "exited without calling MPI_Init"]);
    beside("--timeout 5", "sleep 100").run().ends(110, &["waiting for rank 1 to call MPI_Init"]);
}

#[test]
fn sessions_with_different_settings_get_an_error() {
    for fabric in FABRICS {
        beside(&format!("--mca btl self,{fabric}"), "env CONVOY_MCA_btl_base_report=1 RANK")
            .run()
            .ends(1, &["the parameter btl_base_report is"]);
    }
}

const APART: &str = "ranks_start_one_after_another late_ranks_join_an_early_one \
    some_ranks_open_a_session_before_init some_ranks_never_start";

/// Runs each case on two hosts with two ranks each, in a directory of its own.
fn on_two_hosts(launch: &str, cases: &str) {
    let text = format!(
        r#"export PEERS
        "$REPOSITORY/ci/test-cluster" --slurm bash -ec 'for case in {cases}; do
            (mkdir $case && cd $case && timeout 120 {launch} -n 4 ../sessions $case </dev/null)
        done' 2>errors || {{ cat errors >&2; exit 1; }}"#
    );
    let script = Script::new(peers::prelude() + "unset CONVOY_MCA_btl_tcp_if_include\n" + &text);
    script.program("sessions").run().passes(4 * cases.split_whitespace().count());
}

#[test]
fn ranks_start_apart_on_two_hosts_and_under_srun() {
    require_root!("the test cluster");
    on_two_hosts("mpiexec --host node0:2,node1:2", APART);
    on_two_hosts("srun -O -N2 --mpi=pmi2", APART);
    on_two_hosts("srun -O -N2 --mpi=pmix", APART);
}

#[test]
fn ranks_start_apart_under_the_launchers_of_mpich_and_open_mpi() {
    require_root!("the test cluster");
    let launchers = "ls $PEERS/mpich/bin/mpiexec.hydra $PEERS/openmpi/bin/mpirun &>/dev/null && echo found; true";
    let found = Script::new(peers::prelude() + launchers).run();
    require!(!found.output().is_empty(), "run `bench/peers mpich openmpi` first");
    on_two_hosts("$PEERS/mpich/bin/mpiexec.hydra -hosts node0:2,node1:2", APART);
    // Open MPI's launcher itself fails a job in which only some ranks start MPI.
    on_two_hosts(
        "$PEERS/openmpi/bin/mpirun --allow-run-as-root --oversubscribe --prefix $PEERS/openmpi \
         --host node0:2,node1:2",
        APART.trim_end_matches("some_ranks_never_start"),
    );
}

#[test]
fn mpiexec_and_a_spawn_choose_the_initial_handler_and_the_memory_kinds() {
    let text =
        "mpiexec -initial-errhandler mpi_errors_return -memory-alloc-kinds mpi:win_allocate \
            -n 1 ./sessions the_initial_handler_returns
        mpiexec -n 1 ./sessions a_spawn_chooses_the_initial_handler";
    Script::new(text).program("sessions").run().passes(3);
}
