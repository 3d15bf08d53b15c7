//! Two hosts with several TCP links, which differ in speed or fail.

use crate::harness::Script;

/// `eth0` is left to ssh. `job` starts a case of `links.c` in the background, and `finish` ends it.
const PRELUDE: &str = r#"source "$REPOSITORY/ci/links.sh"; add_link 1; add_link 2
    run() { mpiexec --host node0,node1 --mca btl_tcp_if_include "${LINKS:-eth1,eth2}" "$@"; }
    job() { run "$@" 2>errors & }
    finish() { touch stop; wait $! || { cat errors >&2; exit 1; }; }
    warnings() { grep -c warning errors || true; }
    # The file in sysfs is covered by one of the script's own.
    report_speed() {
        echo "$2" >"$1.speed"
        for host in node0 node1; do ssh $host "mount --bind $PWD/$1.speed /sys/class/net/$1/speed"; done
    }
    "#;

#[track_caller]
fn passes(script: &str) {
    require_root!("the test cluster");
    Script::new(format!("{PRELUDE}{script}")).program("links").run_on_cluster(2).passes(2);
}

#[test]
fn long_messages_are_shared_among_links_by_their_real_speed() {
    passes(
        "limit_rate eth1 50mbit; limit_rate eth2 200mbit; run ./links stream
        (($(sent_on eth1) > 5000000 && $(sent_on eth2) > 2 * $(sent_on eth1)))",
    );
}

#[test]
fn a_slow_interface_that_is_listed_first_is_not_used() {
    passes(
        "report_speed eth1 1000; report_speed eth2 100000; run ./links stream
        (($(sent_on eth1) < 10000 && $(sent_on eth2) > 48000000))",
    );
}

#[test]
fn one_link_can_have_several_connections() {
    passes(
        "LINKS=eth1 job --mca btl_tcp_links 4 ./links traffic; advances
        has_four() { (($(ss -Htn state established dst 10.77.1.2 | wc -l) == 4)); }
        eventually has_four; advances; finish",
    );
}

#[test]
fn a_second_link_that_leads_nowhere_costs_no_warning() {
    passes("silence eth2; job ./links traffic; advances; finish; (($(warnings) == 0))");
}

#[test]
fn traffic_leaves_a_silent_link_and_comes_back() {
    passes(
        "job ./links traffic; carries eth2
        silence eth1; advances; restore eth1; carries eth1
        ip link set eth2 down; advances; ip link set eth2 up; carries eth2
        finish; (($(warnings) == 1)); grep -q 'link to rank . on node. at 10.77.1.. does not answer' errors",
    );
}

#[test]
fn a_far_slower_link_is_a_reserve() {
    passes(
        "report_speed eth1 1000; report_speed eth2 100000; job ./links traffic; advances
        silence eth2; carries eth1; restore eth2; carries eth2; finish",
    );
}

#[test]
fn a_flap_moves_nothing() {
    passes(
        "job ./links traffic; carries eth2
        connections() { ss -Htn state established dst 10.77.1.2 | awk '{print $3}'; }
        before=$(connections); silence eth1; sleep 0.5; restore eth1; advances
        [[ $(connections) == \"$before\" ]]; finish; (($(warnings) == 0))",
    );
}

/// The sender's probes of the closed window are far apart by the time that the link fails.
#[test]
fn a_peer_that_computes_with_its_socket_full_is_not_taken_for_a_failed_link() {
    passes(
        "job ./links full_window; eventually has_rounds 0; sleep 7; (($(warnings) == 0))
        silence eth1; finish; (($(warnings) == 1))",
    );
}

#[test]
fn a_buffer_size_that_the_kernel_cuts_short_draws_a_warning() {
    Script::new(
        "mpiexec -n 2 --mca btl self,tcp --mca btl_tcp_sndbuf 1g ./links stream 2>errors
        grep -q 'btl_tcp_sndbuf is 1073741824, but net.core.wmem_max holds it to' errors",
    )
    .program("links")
    .run()
    .passes(2);
}
