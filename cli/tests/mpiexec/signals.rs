//! Signals from outside, and the time that ranks get to act on them.

use crate::harness::{cluster, shell, slurm};

/// A program that needs longer to save its state than the ranks of a failed job are given.
const SAVER: &str = r#"printf '%s\n' '#!/bin/bash' 'trap "sleep 4; echo saved; exit" TERM' \
    'echo >>ready; sleep 100 & wait' >saver; chmod +x saver
    "#;

#[test]
fn ranks_have_time_to_save_even_under_a_wrapper_that_dies_at_once() {
    for program in ["./saver", "sh -c './saver; :'"] {
        let script = format!(
            "{SAVER} mpiexec -n 2 {program} & within 30 has_lines 2 ready; kill $!; wait $!"
        );
        assert_eq!(shell(&script).ends(143, &["have 30 s to end"]).stdout, "saved\nsaved\n");
    }
}

#[test]
fn remote_ranks_have_that_time_too_when_their_agent_gets_the_signal() {
    let script = format!(
        "{SAVER} mpiexec -H node0 ./saver : -H node1 sh -c 'echo $PPID >agent; exec ./saver' &
        within 30 has_lines 2 ready; kill $(<agent); wait $!"
    );
    let Some(outcome) = cluster(2, &script) else { return };
    assert_eq!(outcome.ends(143, &["the agent on node1 got"]).stdout, "saved\nsaved\n");
}

#[test]
fn the_grace_period_can_be_set_and_a_second_interrupt_ends_it() {
    let job = "-n 1 sh -c 'trap \"\" TERM INT; echo >ready; sleep 20; echo survived' 2>log &
        within 30 has_lines 1 ready";
    shell(&format!("mpiexec --mca odls_base_sigkill_timeout 0 {job}; kill $!; wait $!; echo $?"))
        .prints("143\n");
    let twice = "kill -INT $!; within 30 has_lines 1 log; kill -INT $!; wait $!; echo $?";
    shell(&format!("mpiexec {job}; {twice}")).prints("130\n");
}

#[test]
fn a_signal_from_slurm_reaches_each_rank_once() {
    let script = r#"printf '%s\n' 'trap "echo $(hostname) >>got" USR1; trap exit USR2' \
            'echo >>ready; while :; do sleep 1 & wait; done' >program
        has_steps() { (($(squeue -hs | grep -vc batch) >= $1)) && has_lines 3 ready; }
        for nodes in 1 2; do
            job=$(sbatch --parsable -N$nodes -n3 -o /dev/null --wrap 'mpiexec bash program')
            within 60 has_steps 1
            # A step is listed before its task runs.
            within 60 pgrep -f '^[^ ]*convoy --convoy-agent' >/dev/null; sleep 1
            scancel --signal=USR1 $job; within 30 has_lines 3 got; sleep 1
            scancel --signal=USR2 $job
            is_over() { [[ -z $(squeue -h) ]]; }; within 60 is_over
            sort got | xargs; rm got ready
        done"#;
    let Some(outcome) = slurm(script) else { return };
    outcome.prints("node0 node0 node0\nnode0 node0 node1\n");
}

#[test]
fn the_copies_of_a_signal_count_as_one_and_a_second_signal_as_another() {
    let script = r#"mpiexec -H node0,node1,node2 bash -c 'trap "echo >>got" ALRM; echo $PPID >>launchers
            until [[ -e stop ]]; do sleep 0.05 & wait; done' 2>/dev/null &
        within 30 has_lines 3 launchers
        for count in 3 6; do
            kill -ALRM $(<launchers); within 30 has_lines $count got; sleep 1.2; wc -l <got
        done
        touch stop; wait $!"#;
    let Some(outcome) = cluster(3, script) else { return };
    outcome.prints("3\n6\n");
}
