//! Jobs on a cluster whose network, hosts and processes fail.

use crate::harness::Script;

const PRELUDE: &str = r#"export MPIEXEC_TIMEOUT=200
    within() { local end=$((SECONDS + $1)); until "${@:2}"; do ((SECONDS <= end)) || exit 99; sleep 0.05; done; }
    job() { exec mpiexec -H node0,node1 --bind-to none "$@"; }
    running() { [[ -s pid0 && -s pid1 ]]; }
    gone() { ! grep -qs '^State:.[^Z]' /proc/$(<pid0)/status /proc/$(<pid1)/status; }"#;

macro_rules! on_cluster {
    ($script:expr) => {{
        require_root!("the test cluster");
        Script::new(format!("{PRELUDE}\n{}", $script)).program("faults").run_on_cluster(2)
    }};
}

#[test]
fn a_host_that_is_cut_off_ends_the_job_and_its_own_ranks() {
    let outcome = on_cluster!(
        "job ./faults traffic & within 30 running
        ip -n node1 link set eth0 down; within 29 gone; wait $!"
    );
    outcome.ends(1, &["node1"]);
}

#[test]
fn an_outage_of_five_seconds_is_ridden_out() {
    on_cluster!(
        "job ./faults traffic & within 30 running
        ip -n node1 link set eth0 down; sleep 5; ip -n node1 link set eth0 up; touch stop; wait $!"
    )
    .passes(2);
}

#[test]
fn a_rank_may_compute_or_be_stopped_for_a_minute_with_its_socket_full() {
    on_cluster!(
        "for way in computing stopped; do
            mkdir $way; cd $way; job ../faults away_with_a_full_socket $way & jobs+=($!)
            within 30 running; cd ..
        done
        sleep 60; touch {computing,stopped}/go; kill -CONT $(<stopped/pid1)
        wait ${jobs[0]}; wait ${jobs[1]}"
    )
    .passes(4);
}

#[test]
fn a_suspended_job_outlasts_the_heartbeat() {
    on_cluster!(
        "job --mca plm_heartbeat_timeout 6 ./faults traffic & within 30 running
        kill -TSTP $!; sleep 10; kill -CONT $!; touch stop; wait $!"
    )
    .passes(2);
}

#[test]
fn resets_lose_nothing() {
    on_cluster!(
        "job ./faults traffic & within 30 running
        for _ in {1..400}; do ss -HKt dst node1 dport != 22 >>reset; sleep 0.005; done
        touch stop; wait $!; [[ -s reset ]]"
    )
    .passes(2);
}

#[test]
fn stray_callers_are_dropped() {
    on_cluster!(
        r#"job ./faults traffic & within 30 running
        for node in node0 node1; do
            ports=$(ip netns exec $node ss -4Hltn sport != 22 | sed -E 's/^[^:]*:([0-9]+).*/\1/'); [[ $ports ]]
            for port in $ports; do
                exec {silent}<>/dev/tcp/$node/$port {web}<>/dev/tcp/$node/$port
                echo "GET /$(seq -s/ 50) HTTP/1.0" >&$web; cat <&$web &>/dev/null || true
            done
        done
        touch stop; wait $!"#
    )
    .passes(2);
}

#[test]
fn a_rank_of_another_job_is_dropped() {
    // The second job's calls are diverted to the ports of the first, whose ranks have the same
    // numbers.
    let outcome = on_cluster!(
        "job --mca btl_tcp_port_min_v4 6000 ./faults traffic & within 30 running
        for node in node0 node1; do
            ip netns exec $node nft 'add table ip divert; add chain ip divert in { type nat hook prerouting priority 0; }
                add rule ip divert in tcp dport 7000 redirect to 6000'
        done
        (job --mca btl_tcp_port_min_v4 7000 ./faults head_to_head) || echo $?
        touch stop; wait $!"
    );
    let complaints = [":7000: answered by a process that is not that rank"];
    assert_eq!(outcome.ends(0, &complaints).stdout, "1\npassed\npassed\n");
}

#[test]
fn a_job_runs_over_whichever_network_the_firewall_leaves() {
    let outcome = on_cluster!(
        "ip -n node0 link add eth1 up type veth peer name eth1 netns node1; ip -n node1 link set eth1 up
        for node in 0 1; do ip -n node$node addr add 10.78.0.$((node + 1))/24 dev eth1; done
        nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }'; touch stop
        for closed in eth0 eth1; do
            nft flush chain ip wall in; nft add rule ip wall in iifname $closed tcp sport != 22 drop
            (job --report-transports ./faults traffic) 2>&1 | grep -o 'eth.' | sort -u
        done"
    );
    outcome.prints("eth1\neth0\n");
}

#[test]
fn a_firewall_is_reported_address_by_address() {
    let outcome = on_cluster!(
        "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }
            add rule ip wall in tcp sport != 22 drop'
        job --mca btl_tcp_connect_timeout 2 ./faults traffic"
    );
    outcome.ends(1, &["cannot connect to rank", "10.77.0.", "no answer in 2 s"]);
}

#[test]
fn a_killed_rank_ends_the_others() {
    let outcome = on_cluster!(
        "job ./faults traffic & within 30 running; kill -KILL $(<pid1); within 5 gone; wait $!"
    );
    outcome.ends(137, &["rank 1 on node1"]);
}

#[test]
fn a_job_that_is_killed_anywhere_leaves_no_process_or_file() {
    let outcome = on_cluster!(
        r#"none_left() { ! grep -qsE '^(convoy|mpiexec|faults|ssh)$' /proc/[0-9]*/comm; }
        all_running() { running && [[ -s pid2 && -s pid3 ]]; }
        parent() { awk '/^PPid/ { print $2 }' /proc/$1/status; }
        files() { for node in node0 node1; do ssh $node find /tmp /dev/shm -maxdepth 1 ! -type d; done; }
        for victim in '$(<pid0)' '$(<pid3)' '$(parent $(<pid3))' '$!'; do
            job -H node0,node1 ./faults traffic & within 30 all_running; eval "kill -KILL $victim"
            within 5 none_left; wait $! || echo failed; files; rm pid?
        done"#
    );
    assert_eq!(
        outcome.ends(0, &["rank 0 on node0", "rank 3 on node1"]).stdout,
        "failed\n".repeat(4)
    );
}

#[test]
fn a_flood_takes_bounded_memory() {
    assert_eq!(on_cluster!("job ./faults flood").ends(0, &[]).stdout, "passed\n".repeat(2));
}

#[test]
fn eighty_megabytes_may_be_sent_head_to_head() {
    assert_eq!(on_cluster!("job ./faults head_to_head").ends(0, &[]).stdout, "passed\n".repeat(2));
}

#[test]
fn running_out_of_descriptors_names_the_limit() {
    on_cluster!("job ./faults out_of_descriptors").ends(1, &["ulimit"]);
}

#[test]
fn running_out_of_memory_names_the_limit() {
    for case in ["messages 8", "messages 20000", "handles"] {
        let outcome =
            on_cluster!(format!("(job ./faults out_of_memory_for_{case}) || echo failed"));
        let complaints =
            ["out of memory", "KiB of address space; raise `ulimit -v`", "rank 1 on node1"];
        assert_eq!(outcome.ends(0, &complaints).stdout, "failed\n");
    }
    on_cluster!("job ./faults out_of_memory_in_calls_that_can_fail").passes(2);
}

/// The kernel's count and the cgroup's limit are stand-ins: a test may not change the machine's
/// cgroups.
#[test]
fn a_rank_that_the_kernel_kills_for_memory_is_told_from_others() {
    let outcome = on_cluster!(
        r#"echo oom_kill 4 >vmstat
        ssh node1 "mount --bind $PWD/vmstat /proc/vmstat; mount -t tmpfs tmpfs /sys/fs/cgroup
            cd /sys/fs/cgroup; mkdir memory; echo $((64 << 20)) | tee memory.max >memory/memory.limit_in_bytes"
        for kills in 4 5; do
            job ./faults traffic 2>said & within 30 running; echo oom_kill $kills >vmstat; kill -KILL $(<pid1)
            wait $! || grep -c 'node1 ran out of memory.* rank 1: .* limited to 64 MiB (/sys/fs/cgroup/' said || true
            rm pid?
        done"#
    );
    outcome.prints("0\n1\n");
}

/// By default `sm` and `han` work in short segments, for which the rank has memory enough.
#[test]
fn a_collective_that_one_rank_has_no_memory_for_fails_on_all_and_harms_no_later_one() {
    on_cluster!(
        "for hosts in node0:3 node0:1,node1:2; do
            mpiexec -H $hosts --bind-to none --mca coll_sm_max_blocking_size 4k \
                --mca coll_han_segment_size 0 ./faults one_rank_out_of_memory_in_a_collective
        done"
    )
    .passes(6);
}

#[test]
fn a_handler_that_returns_gets_an_error_for_a_peer_that_cannot_be_reached() {
    let outcome = on_cluster!(
        "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }
            add rule ip wall in tcp sport != 22 drop'
        job --mca btl_tcp_connect_timeout 2 ./faults errors_return_for_a_peer_that_cannot_be_reached &
        within 60 running; touch stop; wait $!"
    );
    outcome.ends(7, &["10.77.0."]);
}
