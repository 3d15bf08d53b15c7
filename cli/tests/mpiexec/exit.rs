//! How jobs end.

use crate::harness::shell;

#[test]
fn programs_need_not_call_init() {
    shell("mpiexec -n 2 echo hello; mpirun -np 1 true; convoy run -n1 true")
        .prints("hello\nhello\n");
    shell("mpiexec -n 1 sleep 100 : -n 1 sh -c 'exit 7'").ends(7, &["rank 1 on", "status 7"]);
}

#[test]
fn the_status_is_the_same_every_time() {
    shell(
        "for _ in $(seq 200); do mpiexec -n 2 rank init exit=3 2>/dev/null; echo $?; done | uniq",
    )
    .prints("3\n");
}

#[test]
fn a_line_written_just_before_an_abort_appears_before_it() {
    let script = "for _ in $(seq 50); do mpiexec -n 3 rank init 1:say=last 1:abort=42 wait 2>&1; echo $?; done";

    shell(script).prints(&"last\nmpiexec: aborted with 42\n42\n".repeat(50));
}

#[test]
fn an_abort_flushes_c_streams() {
    assert_eq!(shell("mpiexec -n 1 rank init printf abort=5").ends(5, &[]).stdout, "from printf");
    assert_eq!(
        shell("rank init printf abort=5").ends(5, &["aborted with 5"]).stdout,
        "from printf"
    );
}

#[test]
fn abort_codes_never_wrap_to_success() {
    shell("for code in 0 256 -1; do mpiexec -n 1 rank init abort=$code 2>/dev/null; echo $?; done")
        .prints("0\n1\n255\n");
}

#[test]
fn what_many_ranks_say_is_shown_once() {
    let outcome = shell("mpiexec -n 8 rank init warn=a warn=b warn=a barrier abort=4");
    assert_eq!(
        outcome.ends(4, &["about a", "about b", "aborted with 4"]).stderr.lines().count(),
        3
    );
    assert_eq!(shell("rank init warn=a warn=a").stderr, "convoy: warning: about a\n");
}

#[test]
fn a_death_is_named() {
    shell("mpiexec -n 3 rank init 2:raise=9 wait").ends(137, &["rank 2 on", "signal 9 (Killed)"]);
    shell("mpiexec -n 3 rank init 1:exit=0 wait")
        .ends(1, &["rank 1 on", "without calling MPI_Finalize"]);
    shell("mpiexec -n 2 rank 0:exit=0 init").ends(1, &["rank 0 on", "without calling MPI_Init"]);
    shell("mpiexec -n 2 rank 0:sleep=200 0:exit=0 init")
        .ends(1, &["rank 0 on", "without calling MPI_Init"]);
}

#[test]
fn a_death_under_a_wrapper_that_lives_on_ends_the_job() {
    shell("mpiexec -n 2 sh -c 'rank init 1:exit=0 wait; sleep 100'")
        .ends(1, &["rank 1 on", "MPI_Finalize"]);
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let outcome = shell("mpiexec -n 2 rank init finalize 0:exit=6 sleep=300 say=finished");
    assert_eq!(outcome.ends(6, &[]).stderr, "finished\n");
}

#[test]
fn a_time_limit_ends_even_ranks_that_ignore_sigterm() {
    shell("mpiexec --timeout 1 -n 2 sh -c 'trap \"\" TERM; sleep 100'")
        .ends(110, &["time limit of 1 s"]);
    shell("MPIEXEC_TIMEOUT=1 mpiexec -n 1 rank init wait").ends(110, &["time limit"]);
}

#[test]
fn an_interrupt_reaches_the_ranks() {
    let script =
        "mpiexec -n 2 sh -c 'trap \"echo caught; exit\" INT; echo $$ >>pids; sleep 100 & wait' &
        within 30 has_lines 2 pids; kill -INT $!; wait $!";
    assert_eq!(shell(script).ends(130, &["Interrupt"]).stdout, "caught\ncaught\n");
}

#[test]
fn user_signals_are_passed_on() {
    shell(
        "mpiexec -n 2 sh -c 'trap \"echo one\" USR1; trap \"echo two; exit 0\" USR2; echo ready
            while :; do sleep 1 & wait; done 2>/dev/null' >out &
        within 30 has_lines 2 out; kill -USR1 $!; within 30 has_lines 4 out; kill -USR2 $!; wait $! && uniq out",
    )
    .prints("ready\none\ntwo\n");
}

#[test]
fn suspending_mpiexec_suspends_the_ranks() {
    let script = "mpiexec -n 2 rank init pid wait >pids & within 30 has_lines 2 pids; echo $! >own
        kill -TSTP $!; within 30 all_in T pids; within 30 all_in T own
        kill -CONT $!; within 30 all_in S pids; kill $!; wait $!";
    shell(script).ends(143, &[]);
}

#[test]
fn killing_mpiexec_leaves_nothing() {
    shell(
        "mpiexec -n 1 rank init pid wait : -n 1 sh -c 'sleep 100 & echo $!; setsid rank init pid wait; :' \
            : -n 1 rank init finalize pid wait >pids &
        within 30 has_lines 4 pids; disown; kill -KILL $!; within 5 all_in Z pids",
    )
    .prints("");
}

#[test]
fn what_a_rank_leaves_running_ends_with_the_job() {
    shell("mpiexec -n 2 sh -c 'sleep 100 & echo $!' >pids && within 5 all_in Z pids").prints("");
}

#[test]
fn programs_that_cannot_start_are_named() {
    shell("mpiexec -n 2 nonesuch").ends(127, &["cannot run nonesuch", "PATH"]);
    shell("touch plain; mpiexec -n 2 ./plain").ends(126, &["not an executable"]);
    shell("echo '#!/nonesuch' >s; chmod +x s; mpiexec -n 2 s").ends(127, &["interpreter"]);
    shell("mpiexec --wdir /nonesuch -n 1 true").ends(1, &["cannot enter /nonesuch"]);
}

#[test]
fn the_descriptor_limit_is_raised_for_the_launcher_alone_or_named() {
    shell("ulimit -Sn 40; mpiexec -n 30 sh -c 'rank init finalize; ulimit -Sn' | uniq")
        .prints("40\n");
    for ranks in [7, 8, 30] {
        shell(&format!("ulimit -n 40; mpiexec -n {ranks} rank init wait"))
            .ends(1, &["limit is 40", "ulimit -Hn"]);
    }
}
