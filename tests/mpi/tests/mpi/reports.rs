//! `mpiexec --profile` and `--trace`.

use crate::harness::Script;

#[test]
fn a_profile_has_the_calls_the_messages_and_the_algorithms() {
    let command = "mpiexec -n 3 --profile 'a b.html' --mca coll_tuned_priority 100 \
                   ./mistakes none '<b>' >/dev/null; cat 'a b.html'";
    let outcome = Script::new(command).program("mistakes").run();
    outcome.ends(0, &["a b.html: 3 ranks on 1 host ran for"]);
    assert_eq!(outcome.stderr.matches("wrote").count(), 1, "{outcome}");
    for part in [
        "<h1>mistakes none &lt;b&gt;</h1>",
        "<td>MPI_Start</td><td>6</td>",
        "<td>256 KiB to under 512 KiB</td>",
        "rank 2 → rank 0: ",
        "<td>tuned: allreduce_",
    ] {
        assert!(outcome.stdout.contains(part), "expected {part:?} from {outcome}");
    }
}

#[test]
fn a_job_that_is_ended_has_a_profile_with_the_calls_that_never_returned() {
    let program = r#"#include "check.h"
        CASE(stuck) {
            for (int i = 0; i < 7; i++) MPI_Barrier(WORLD);
            if (rank == 2) return;
            if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            sleep(3);
            if (!strcmp(*arguments, "crash")) abort();
            if (!strcmp(*arguments, "signal")) system("kill $(cat launcher)");
            pause();
        }"#;
    for (how, limit, status) in [("hang", 6, 110), ("crash", 100, 134), ("signal", 100, 143)] {
        let text = format!(
            r#"mpicc -w -I"$REPOSITORY/tests/c" stuck.c -o stuck; trap 'cat p.html' EXIT
            mpiexec -n 3 --timeout {limit} --profile p.html ./stuck stuck {how} & echo $! >launcher; wait $!"#
        );
        let outcome = Script::new(text).file("stuck.c", program).run();
        outcome.ends(status, &["p.html: 3 ranks", "1 rank in MPI_Recv, 1 rank outside MPI"]);
        for part in ["<td>MPI_Barrier</td><td>21</td>", "<td>MPI_Recv</td><td>1</td>"] {
            assert!(outcome.stdout.contains(part), "expected {part:?} from {outcome}");
        }
    }
}

#[test]
fn a_timeline_is_bounded_and_says_so() {
    let command =
        "mpiexec -n 2 --trace t.json --mca mpi_trace_limit 10 ./mistakes none; cat t.json";
    let outcome = Script::new(command).program("mistakes").run();
    outcome.ends(0, &["calls dropped; raise mpi_trace_limit"]);
    assert_eq!(outcome.stdout.matches(r#""ph":"X""#).count(), 10, "{outcome}");
    assert_eq!(outcome.stdout.matches(r#""name":"MPI_Type_commit""#).count(), 2, "{outcome}");
}

#[test]
fn a_bad_path_is_refused_at_the_start() {
    for (options, words) in [
        ("--profile absent/p.html", "absent/p.html: No such file or directory"),
        ("--profile same --trace ./same", "need different files"),
    ] {
        let script = Script::new(format!("mpiexec -n 2 {options} ./mistakes none"));
        script.program("mistakes").run().ends(1, &["MPI cannot start", words]);
    }
}
