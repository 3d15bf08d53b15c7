//! The ranks' stacks, and debuggers.

use crate::harness::{Script, is_installed};

/// `at` gives a place as the reports name it. `shows` checks that the file `report` has a line.
const PRELUDE: &str = r#"source "$REPOSITORY/ci/links.sh"; mkfifo input
    at() { echo "stacks.c:$(grep -n "/\* $1 \*/" "$REPOSITORY/tests/c/stacks.c" | cut -d: -f1)"; }
    shows() { grep -qE -- "$1" report || { echo "missing: $1"; cat report; exit 9; } >&2; }
    stacks_have() { convoy why --stacks $job >report 2>&1 && grep -q -- "$1" report; }
    fails_with() { local status=0; "${@:2}" >out 2>report || status=$?; ((status == $1)) || shows "status $1"; }
    "#;

fn script(text: &str) -> Script {
    Script::new(format!("{PRELUDE}{text}")).program("stacks")
}

#[test]
fn ranks_with_one_stack_are_merged_and_then_go_on() {
    let text = r#"has_both() {
            stacks_have "ranks 0-3: $(at allreduce) in MPI_Allreduce" && grep -q "rank 4: $(at read) in .*read" report
        }
        for wrapper in '' 'timeout 100' --get-stack-traces; do
            mpiexec -n 5 $wrapper ./stacks one_reads & job=$!
            eventually has_both
            shows "^      solve at $(at allreduce)$"; shows "^      main at check.h"
            pid=$(sed -n "/^stacks:/,\$ s/^      pid \([0-9]*\) on $(uname -n)$/\1/p" report)
            grep -qz '^CONVOY_RANK=4$' /proc/$pid/environ; [[ $(</proc/$pid/comm) == stacks ]]
            echo >input; wait $job
        done"#;
    script(text).run().passes(15);
}

#[test]
fn each_thread_in_the_program_is_shown_on_every_host() {
    require_root!("the test cluster");
    let text = r#"mpiexec -H node0,node1:2 --mca mpi_async_progress 1 ./stacks a_thread_computes & job=$!
        eventually stacks_have "ranks 1-2: $(at allreduce)"; eventually stacks_have "ranks 0-2: $(at spin) in spin"
        shows '^      pids [0-9]+ on node0; [-0-9,]+ on node1$'
        (($(sed '1,/^stacks:/d' report | grep -c '^  rank') == 3)) || shows 'three stacks'
        echo >input; wait $job"#;
    script(text).run_on_cluster(2).passes(3);
}

#[test]
fn a_deadlock_and_a_time_limit_show_stacks() {
    let text = r#"fails_with 35 mpiexec -n 3 ./stacks one_misses
        shows "rank 0: $(at recv) in MPI_Recv"; shows "ranks 1-2: $(at allreduce) in MPI_Allreduce"
        fails_with 110 mpiexec -n 2 --timeout 5 --get-stack-traces ./stacks all_compute
        shows "ranks 0-1: $(at spin) in spin"
        cp -L stacks bare; strip --strip-debug bare
        fails_with 35 mpiexec -n 2 ./bare one_misses; shows 'rank 1: in MPI_Allreduce'; shows '^      solve$'"#;
    script(text).run().prints("");
}

#[test]
fn a_namespace_is_the_programs_whatever_its_name_and_a_system_header_is_not() {
    let source = "#include <mpi.h>
        #include <mutex>
        namespace core { void step(std::mutex &lock) { lock.lock(); } }
        int main() { std::mutex lock; MPI_Init(0, 0); lock.lock(); core::step(lock); }";
    let text = r#"mpicxx -g -pthread lock.cpp -o lock; mpiexec -n 1 ./lock 2>said & job=$!
        eventually stacks_have 'rank 0: lock.cpp:3 in std::mutex::lock'; kill $job; wait $job || echo $?"#;
    script(text).file("lock.cpp", source).run().prints("143\n");
}

#[test]
fn a_crash_shows_its_stack_with_no_handler() {
    let text = r#"ulimit -Sc 0
        fails_with 139 mpiexec -n 2 ./stacks one_crashes fault; shows 'to see where, give --get-stack-traces'
        for where in fault thread; do
            fails_with 139 mpiexec -n 2 --get-stack-traces ./stacks one_crashes $where
            shows 'rank 1 on .* was killed by signal 11'; shows "rank 1: $(at fault) in fault"
        done
        fails_with 139 mpiexec -n 2 --get-stack-traces ./stacks one_crashes call; shows "rank 1: $(at call) in a bad address"
        fails_with 134 mpiexec -n 2 --get-stack-traces sh -c './stacks one_crashes abort; exit $?'
        shows "rank 1: $(at abort) in abort""#;
    script(text).run().prints("");
}

#[test]
fn so_does_one_that_leaves_a_core_file() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    require!(!pattern.starts_with(['|', '@', '/']), "cores go to {pattern}");
    let text = r#"ulimit -Sc hard
        fails_with 139 mpiexec -n 2 ./stacks one_crashes thread; shows "rank 1: $(at fault) in fault"
        fails_with 134 mpiexec -n 2 sh -c './stacks one_crashes abort; exit $?'; shows "rank 1: $(at abort) in abort""#;
    script(text).run().prints("");
}

#[test]
fn a_watched_rank_still_stops_continues_and_takes_signals() {
    let text = r#"mpiexec -n 1 --get-stack-traces ./stacks all_compute 2>said & job=$!
        eventually stacks_have spin; pid=$(sed -n 's/^      pid \([0-9]*\) .*/\1/p' report | uniq)
        is() { grep -qE "^State:\s[$1]" /proc/$pid/status; }
        kill -STOP $pid; eventually is tT; stacks_have spin; sleep 0.2; is tT
        kill -CONT $pid; eventually is R; kill -USR1 $pid; wait $job || echo $?"#;
    script(text).run().prints("138\n");
}

#[test]
fn root_can_ask_about_any_job() {
    require_root!("changing user");
    let text = r#"copy=$(mktemp -d); trap 'rm -r "$copy"' EXIT; chmod 755 "$copy"; cp "$PREFIX/bin/convoy" "$copy"; cd "$copy"
        HOME=/ setpriv --reuid 65534 ./convoy run -n 2 sleep 100 2>said & job=$!
        eventually stacks_have 'ranks 0-1: in .*sleep'; convoy ps >report; shows "^ *$job +2 .*sleep 100"
        kill $job; wait $job || echo $?"#;
    script(text).run().prints("143\n");
}

#[test]
fn a_debugger_reads_the_mpir_table_while_the_ranks_are_held() {
    require_root!("this");
    require!(is_installed("gdb"), "this needs gdb");
    let commands = r#"set language c
        starti
        set MPIR_being_debugged = 1
        break MPIR_Breakpoint
        continue
        printf "state %d size %d\n", MPIR_debug_state, MPIR_proctable_size
        set $i = 0
        while $i < MPIR_proctable_size
            set $entry = MPIR_proctable[$i++]
            printf "on %s: %s\n", $entry.host_name, $entry.executable_name
            eval "shell gdb -batch -ex bt -p %d 2>&1 | grep -cm 1 'MPI_Init_thread'", $entry.pid
        end
        shell sleep 7; test -e ran || echo held
        continue"#;
    let text = r#"gdb -batch -x commands --args mpiexec -H node0,node1:2 --mca plm_heartbeat_timeout 4 \
            sh -c './stacks one_crashes none; touch ran' >report 2>&1
        shows 'state 1 size 3'; shows '^held'; shows 'exited normally'
        grep -E '^(on |[0-9]$|passed)' report | sed 's|/.*/||'"#;
    let entry = |host| format!("on {host}: program-stacks\n1\n");
    let table = ["node0", "node1", "node1"].map(entry).concat();
    script(text)
        .file("commands", commands)
        .run_on_cluster(2)
        .prints(&(table + &"passed\n".repeat(3)));
}

#[test]
fn one_rank_runs_under_gdb_and_the_others_wait() {
    require!(is_installed("gdb"), "install gdb");
    let text = r#"{ printf '%s\n' 'break solve' run 'print rank'; sleep 8; echo continue; } |
            mpiexec -n 3 --debug 1 ./stacks one_crashes none >report 2>&1
        shows '\$1 = 1'; ! grep deadlock report; grep -o passed report
        fails_with 1 mpiexec -n 2 --debug 2 ./stacks; shows 'the ranks are 0 to 1'"#;
    script(text).run().passes(3);
}

#[test]
fn the_terminal_and_ctrl_c_reach_gdb_on_another_host() {
    require_root!("this");
    require!(is_installed("gdb"), "this needs gdb");
    let text = r#"type_after() { eventually grep -q -- "$1" report; printf "$2"; }; touch report
        has_started() { convoy why 2>&1 | grep -q 'rank 0.*in MPI_Allreduce'; }
        {
            type_after '(gdb)' 'run\r'; eventually has_started; printf '\003'
            type_after SIGINT 'print 6 * 7\r'; type_after '= 42' 'continue\r'; echo >input
            type_after 'exited normally' 'quit\r'; eventually grep -q '^status' report
        } | script -qc 'before=$(stty -g); mpiexec -H node0,node1 --debug 1 ./stacks one_reads
            echo status $? $([ $before = $(stty -g) ] && echo restored)' /dev/null >report
        shows 'status 0 restored'; grep -o passed report"#;
    script(text).run_on_cluster(2).passes(2);
}
