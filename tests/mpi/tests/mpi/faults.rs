//! Jobs on a cluster whose network, hosts and processes fail.

use crate::harness::Script;

const PRELUDE: &str = r#"export MPIEXEC_TIMEOUT=200
    within() { local end=$((SECONDS + $1)); until "${@:2}"; do ((SECONDS <= end)) || exit 99; sleep 0.05; done; }
    job() { exec mpiexec -H node0,node1 --bind-to none "$@"; }
    running() { [[ -s pid0 && -s pid1 ]]; }
    gone() { ! grep -qs '^State:.[^Z]' /proc/$(<pid0)/status /proc/$(<pid1)/status; }"#;

macro_rules! on_cluster {
    ($script:expr) => {{
        require!(rustix::process::geteuid().is_root(), "the test cluster needs root");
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
fn a_rank_may_be_stopped_for_a_minute_with_its_socket_full() {
    on_cluster!(
        "job ./faults stopped_with_a_full_socket & within 30 running
        sleep 60; kill -CONT $(<pid1); wait $!"
    )
    .passes(2);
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
        for _ in {1..20}; do ss -HKt dst node1 dport != 22 >>reset; sleep 0.1; done
        touch stop; wait $!; [[ -s reset ]]"
    )
    .passes(2);
}

#[test]
fn stray_callers_are_dropped() {
    on_cluster!(
        r#"job ./faults traffic & within 30 running
        ports=$(ip netns exec node1 ss -4Hltn sport != 22 | sed -E 's/^[^:]*:([0-9]+).*/\1/'); [[ $ports ]]
        for port in $ports; do
            exec {silent}<>/dev/tcp/node1/$port {web}<>/dev/tcp/node1/$port
            echo "GET /$(seq -s/ 50) HTTP/1.0" >&$web; cat <&$web &>/dev/null || true
        done
        touch stop; wait $!"#
    )
    .passes(2);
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
