//! `mpiexec --profile` and `--trace`.

use crate::harness::Script;

#[test]
fn a_profile_has_the_calls_the_messages_and_the_algorithms() {
    let command = "mpiexec -n 3 --profile 'a b.html' --mca coll_tuned_priority 100 \
                   ./mistakes none '<b>' >/dev/null; cat 'a b.html'";
    let outcome = Script::new(command).program("mistakes").run();
    outcome.ends(0, &["a b.html: 3 ranks on 1 host ran for"]);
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
fn a_timeline_is_bounded_and_says_so() {
    let command =
        "mpiexec -n 2 --trace t.json --mca mpi_trace_limit 10 ./mistakes none; cat t.json";
    let outcome = Script::new(command).program("mistakes").run();
    outcome.ends(0, &["calls dropped; raise mpi_trace_limit"]);
    assert_eq!(outcome.stdout.matches(r#""ph":"X""#).count(), 10, "{outcome}");
    assert_eq!(outcome.stdout.matches(r#""name":"MPI_Comm_rank""#).count(), 2, "{outcome}");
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
