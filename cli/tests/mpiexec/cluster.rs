//! Jobs on several hosts, over real ssh.

use crate::harness::cluster;

macro_rules! on_cluster {
    ($nodes:literal, $script:expr) => {
        match cluster($nodes, $script) {
            Some(outcome) => outcome,
            None => return,
        }
    };
}

#[test]
fn ranks_agree_on_their_hosts() {
    on_cluster!(
        3,
        "mpiexec -H node2:2,10.77.0.1,node1,unused -n 4 sh -c 'echo $(bin/rank init describe finalize) $(hostname)' |
            cut -d' ' -f1-5,12 | sort"
    )
    .prints("0/4 on node2 of 3 node2\n1/4 on node2 of 3 node2\n2/4 on node0 of 3 node0\n3/4 on node1 of 3 node1\n");
}

#[test]
fn a_bare_name_in_a_hostfile_is_a_slot_for_each_core() {
    let script = "echo node1 >h; echo $(($(mpiexec --hostfile h hostname | grep -c node1) > 0))
        [[ $(mpiexec --hostfile h echo) == $(mpiexec -H 'node1:*' echo) ]]";
    on_cluster!(2, script).prints("1\n");
}

#[test]
fn arguments_variables_and_the_directory_arrive_as_typed() {
    let script = r#"odd=$'a  b\'c"d$(e)`f`\\ *\n\xff!'; mkdir "it's here"; cd "it's here"
        export ODD=$odd OMPI_MCA_x=$'y z' CONVOY_MCA_u=v STAYS=1 P_1=p
        mpiexec -H node1 -x ODD -x 'P_*' sh -c 'printf "%s|" "$1" "$ODD" "$OMPI_MCA_x$CONVOY_MCA_u$STAYS$P_1" "$(pwd)"' - "$odd" |
            cmp - <(printf '%s|' "$odd" "$odd" 'y zvp' "$PWD")
        DISPLAY=:9 DISPLAY_STEP=2 mpiexec -H node1 -genvall sh -c 'echo $STAYS$DISPLAY$DISPLAY_STEP'"#;
    on_cluster!(2, script).prints("12\n");
}

#[test]
fn a_prefix_may_hold_anything_and_a_missing_directory_is_a_warning() {
    let script = r#"prefix="$PWD/a b'\$(c)"; mkdir -p "$prefix/bin"; ln -s "$(readlink bin/convoy)" "$prefix/bin"
        mpiexec --prefix "$prefix" -H node1 printenv LD_LIBRARY_PATH | cmp - <(echo "$prefix/lib")
        mkdir /dev/shm/mine; cd /dev/shm/mine; mpiexec -H node1 pwd"#;
    let outcome = on_cluster!(2, script);
    assert_eq!(
        outcome.ends(0, &["warning: cannot enter /dev/shm/mine on node1"]).stdout,
        "/root\n"
    );
}

#[test]
fn hosts_are_started_as_a_tree() {
    let script = r#"printf '#!/bin/sh\nhostname >>%s/callers; exec ssh "$@"\n' "$PWD" >logged; chmod +x logged
        job=(--mca plm_rsh_agent "$PWD/logged" --mca routed_radix 2 -H "$(echo node{1..6} | tr ' ' ,)")
        mpiexec "${job[@]}" rank init barrier describe finalize | wc -l; sort callers | xargs; rm callers
        echo deep | mpiexec "${job[@]}" --stdin 5 cat; rm callers
        mpiexec "${job[@]}" --mca plm_rsh_no_tree_spawn 1 true; uniq callers"#;
    on_cluster!(7, script).prints("6\nnode0 node0 node1 node1 node4 node4\ndeep\nnode0\n");
}

#[test]
fn a_talkative_login_shell_does_no_harm() {
    let script = r#"printf '#!/bin/sh\nseq 9000; printf Welcome; echo motd >&2; exec /bin/sh "$@"\n' >login; chmod +x login
        sed -i "/^root:/s|/bin/sh|$PWD/login|" /etc/passwd
        ssh node1 true 2>/dev/null | tail -1; echo; mpiexec -H node1 hostname"#;
    on_cluster!(2, script).prints("Welcome\nnode1\n");
}

#[test]
fn a_failed_start_names_the_host_and_starts_nothing() {
    let script = r#"try() { mpiexec "$@" echo started; echo $?; }
        try -H node0,node1,nowhere
        try -H node1 --mca plm_rsh_args '-p 23'
        try -H node1 --prefix /absent
        try -H node1 --mca plm_rsh_agent nonesuch
        mkdir -p old/bin; printf '%s\n' '#!/bin/sh' 'printf "\000convoy-agent 0.0.1\n"' >old/bin/convoy; chmod +x old/bin/convoy
        try -H node1 --prefix "$PWD/old""#;
    let complaints = [
        "cannot start on nowhere: ssh exited with status 255\n  ssh said: ssh: Could not resolve",
        "port 23: Connection refused",
        "with --prefix\n  ssh said: sh: 1: /absent/bin/convoy: not found",
        "cannot run nonesuch (plm_rsh_agent) to reach node1",
        "it has Convoy 0.0.1",
    ];
    assert_eq!(on_cluster!(2, script).ends(0, &complaints).stdout, "1\n".repeat(5));
}

#[test]
fn remote_failures_keep_their_status_and_last_words() {
    let script = "for step in abort=42 exit=3 raise=9; do
            mpiexec -H node0,node1 rank init 1:say=last-$step 1:$step wait; echo $?
        done";
    let complaints = [
        "last-abort=42\nmpiexec: aborted with 42",
        "last-exit=3\nmpiexec: rank 1 on node1 exited with status 3",
        "last-raise=9\nmpiexec: rank 1 on node1 was killed",
    ];
    assert_eq!(on_cluster!(2, script).ends(0, &complaints).stdout, "42\n3\n137\n");
}

#[test]
fn streams_cross_hosts_whole_under_back_pressure() {
    let script = "head -c 5000000 /dev/urandom >sent
        cat sent | mpiexec -H node1 sh -c 'sleep 0.2; cat' | { sleep 1; cmp - sent; }
        mkfifo pipe; exec 3<>pipe
        mpiexec --mca routed_radix 1 -H node1,node2 sh -c 'echo $PPID >>agents; exec yes' >pipe 2>/dev/null &
        within 30 has_lines 2 agents; sleep 1
        for pid in $! $(<agents); do echo $(($(peak_memory $pid) < 20000)); done; kill $!; wait $!; echo $?";
    on_cluster!(3, script).prints("1\n1\n1\n143\n");
}

#[test]
fn sigkill_anywhere_ends_everything() {
    let script = r#"ours() { grep -lE '^(convoy|mpiexec|rank|ssh|sleeper)$' /proc/[0-9]*/comm 2>/dev/null; }
        none_left() { [[ -z $(ours) ]]; }
        ln -s "$(command -v sleep)" bin/sleeper
        for victim in '$!' '$(<agent1)' '$(<agent2)' '$(tail -1 pids)'; do
            mpiexec --mca routed_radix 1 -H node0,node1,node2 \
                sh -c 'echo $PPID >agent$PMI_RANK; bin/sleeper 100 & bin/rank init pid wait; exit' >pids &
            within 30 has_lines 3 pids; eval "kill -KILL $victim"
            within 5 none_left; wait $!; echo $?; rm pids
        done
        for node in 0 1 2; do ssh node$node find /tmp /dev/shm -maxdepth 1 ! -type d; done"#;
    let outcome = on_cluster!(3, script);
    assert_eq!(
        outcome.ends(0, &["lost node1 and its ranks", "lost node2 and its ranks"]).stdout,
        "137\n1\n1\n137\n"
    );
}

#[test]
fn ctrl_c_and_user_signals_reach_other_hosts() {
    // A terminal signals the whole process group, ssh included.
    let script = r#"setsid mpiexec -H node1 sh -c 'trap "echo usr1" USR1; trap "echo int; exit" INT; echo ready
            while :; do sleep 1 & wait; done 2>/dev/null' >out &
        within 30 has_lines 1 out; kill -USR1 -$!; within 30 has_lines 2 out; kill -INT -$!; wait $!; echo $?; cat out"#;
    assert_eq!(on_cluster!(2, script).ends(0, &["Interrupt"]).stdout, "130\nready\nusr1\nint\n");
}

#[test]
fn a_silent_host_cannot_hold_up_the_end() {
    let script = "mpiexec -H node0,node1 rank init pid wait >pids & within 30 has_lines 2 pids
        ip -n node1 link set eth0 down; kill $!; wait $!; echo $?
        mpiexec --timeout 1 -H node0,node1 true; echo $?";
    assert_eq!(on_cluster!(2, script).ends(0, &["no answer came from node1"]).stdout, "143\n110\n");
}

#[test]
fn an_encrypted_link_shows_nothing_and_notices_a_change() {
    // The remote shell keeps a copy of what it carries, as a listener on an rsh or srun link could.
    let script = r#"printf '#!/bin/sh\ntee -a %s/seen | ssh "$@" | tee -a %s/seen\n' "$PWD" "$PWD" >spy; chmod +x spy
        job=(--mca routed_radix 1 -H node1,node2 --stdin 1 -x SECRET=marker); head -c 3000000 /dev/urandom >sent
        for flag in --noprefix --encrypt; do
            mpiexec $flag --mca plm_rsh_agent "$PWD/spy" "${job[@]}" sh -c 'echo $SECRET >&2; cat' <sent 2>said | cmp - sent
            echo $(<said) $(grep -aq marker seen && echo seen); rm seen
        done
        printf '#!/bin/sh\nssh "$@" | { dd bs=1 count=9000 2>/dev/null; printf x; cat; }\n' >changer; chmod +x changer
        mpiexec --encrypt --mca plm_rsh_agent "$PWD/changer" -H node1 head -c 20000 /dev/zero | tr -d '\0'; echo $?
        mpiexec --encrypt -H node1 sh -c 'trap "echo hup; exit" HUP; echo ready; while :; do sleep 0.1; done' >out 2>said &
        within 30 has_lines 1 out; kill -HUP $!; wait $!; echo $? $(<out)"#;
    let outcome = on_cluster!(3, script);
    let expected = "marker marker seen\nmarker marker\n1\n129 ready hup\n";
    assert_eq!(
        outcome.ends(0, &["lost node1 and its ranks: encrypted bytes were changed"]).stdout,
        expected
    );
}
