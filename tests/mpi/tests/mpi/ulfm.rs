//! Jobs that go on when ranks die.

use crate::fortran::{NO_FORTRAN, has_fortran, script};
use crate::harness::{FABRICS, Job, Script};

const KILLED: &str = "the job goes on, although rank";

#[track_caller]
fn survivors_pass(case: &str, survivors: usize, warning: &str) {
    for fabric in FABRICS {
        let job = Job::new("ulfm", case).ranks(4).over(fabric).mca("mpi_ft_enable", "1");
        assert_eq!(job.run().ends(0, &[warning]).stdout, "passed\n".repeat(survivors));
    }
}

macro_rules! one_of_four_dies {
    ($($case:ident,)+) => {$(
        #[test]
        fn $case() {
            survivors_pass(stringify!($case), 3, KILLED);
        }
    )+};
}

one_of_four_dies! {
    only_calls_that_need_the_dead_rank_fail,
    a_wildcard_stays_pending_until_the_failure_is_acknowledged,
    agreement_fails_until_all_have_acknowledged,
    an_intercommunicator_agrees_and_shrinks,
    a_file_fails_and_can_be_closed,
    polling_and_disconnecting_report_the_failure,
    threads_recover_side_by_side,
}

cases!("ulfm": nobody_dies on 1 & 5,);

#[test]
fn every_way_to_ask_for_it_works() {
    let text =
        "for option in '--with-ft ulfm' '--with-ft mpi' -disable-auto-cleanup --enable-recovery; do
        mpiexec $option -n 3 ./ulfm nobody_dies tolerant
    done";
    Script::new(text).program("ulfm").run().passes(12);
}

#[test]
fn survivors_spawn_replacements() {
    survivors_pass("survivors_spawn_replacements", 4, KILLED);
}

#[test]
fn a_window_fails_and_can_be_freed() {
    for flavor in ["allocate", "create"] {
        survivors_pass(&format!("a_window_fails_and_can_be_freed {flavor}"), 3, KILLED);
    }
}

#[test]
fn any_end_of_one_rank_is_a_failure() {
    for (end, cause) in [("exit", "status 3"), ("crash", "signal 6"), ("abort_self", "MPI_Abort")] {
        survivors_pass(&format!("a_rank_ends {end}"), 3, cause);
    }
}

#[test]
fn an_abort_or_a_fatal_handler_ends_the_whole_job() {
    let run = |case| Job::new("ulfm", case).ranks(4).mca("mpi_ft_enable", "1").run();
    run("a_rank_ends abort_world").ends(5, &["MPI_Abort"]);
    run("the_default_handler_ends_the_job")
        .ends(101, &["MPI_Barrier failed with MPIX_ERR_PROC_FAILED"]);
}

#[test]
fn without_the_option_a_death_ends_the_job() {
    assert_eq!(Job::new("ulfm", "a_rank_ends crash").ranks(4).run().ends(134, &[]).stdout, "");
}

#[test]
fn a_job_outlives_a_host_that_falls_silent() {
    require_root!("the test cluster");
    let text = r#"source "$REPOSITORY/ci/links.sh"
        mpiexec --with-ft ulfm --mca plm_heartbeat_timeout 5 --host node0:2,node1:2,node2:2 ./ulfm a_rank_ends later &
        eventually test -e running; ip -n node1 link set eth0 down; wait $!"#;
    let outcome = Script::new(text).program("ulfm").run_on_cluster(3);
    assert_eq!(outcome.ends(0, &["the job goes on", "node1"]).stdout, "passed\n".repeat(4));
}

#[test]
fn random_kills_never_keep_a_job_from_finishing() {
    let outcome = Script::new("$REPOSITORY/ci/kill-soak $PREFIX 24").run();
    assert!(outcome.output().contains("24 of 24 jobs finished"), "{outcome}");
}

#[test]
fn the_example_recovers() {
    let text = "mpicc -Wall -Werror $REPOSITORY/examples/recover.c -o recover -lm
        mpiexec --with-ft ulfm -n 5 ./recover 0";
    let outcome = Script::new(text).run();
    assert_eq!(outcome.ends(0, &[KILLED]).stdout, "4 ranks finished, and the answer is right\n");
}

#[test]
fn fortran_recovers_in_every_abi() {
    require!(has_fortran(), "{NO_FORTRAN}");
    let text = "for abi in $ABIS; do for interface in -DMODULE -DF08; do
        mpifort --abi $abi -O2 $interface $SOURCES/ulfm.F90 -o program
        [[ $(mpiexec --with-ft ulfm -n 3 ./program | grep -c passed) == 2 ]]
    done; done";
    script(text).run().ends(0, &[KILLED]);
}
