//! `convoy doctor`, on healthy hosts and on misconfigured ones.

use crate::harness::{Outcome, cluster, shell, slurm};

#[track_caller]
fn finds(outcome: &Outcome, status: i32, findings: &[&str]) {
    assert_eq!(outcome.ends(status, &[]).stderr, "");
    for finding in findings {
        assert!(outcome.stdout.contains(finding), "no {finding:?} in\n{}", outcome.stdout);
    }
}

#[test]
fn healthy_hosts_are_described_and_measured() {
    let Some(outcome) = cluster(3, "convoy doctor --host node0:4,node1 -H=node2") else { return };
    let findings = [
        "ok       node2 runs Convoy ",
        "CPUs, eth0 10.77.0.2 (MTU 1500)\n",
        "ok       every host reaches every other",
        "node0 to node1: ",
        "node0 to node2: ",
        "MB/s, by tcp over eth0",
        "No problem was found.\n",
    ];
    finds(&outcome, 0, &findings);
}

#[test]
fn one_host_is_measured_over_shared_memory() {
    let script = "mkdir other; touch other/mpicc
        PATH=$PATH:$PWD/other convoy doctor --mca btl_tcp_if_include lo";
    finds(
        &shell(script),
        0,
        &["only loopback", "MB/s, by sm", "note     PATH leads to another MPI"],
    );
    shell("convoy doctor ./app").ends(1, &["without a program"]);
    shell("convoy doctor --hots a").ends(1, &["did you mean"]);
}

#[test]
fn an_allocation_gives_the_hosts() {
    let Some(outcome) = slurm("salloc -Q -w node1,node2 convoy doctor") else { return };
    finds(&outcome, 0, &["node1 to node2: "]);
}

#[test]
fn each_host_that_cannot_start_gets_its_own_fix() {
    let script = r#"cat >ssh <<'END'
#!/bin/sh
case $1 in
node2) exec ssh -p 23 "$@" ;;
node3) printf '\000convoy-agent 0.0.1\n' ;;
node4) exec ssh -o UserKnownHostsFile=/dev/null "$@" ;;
*) exec ssh "$@" ;;
esac
END
chmod +x ssh; mv ssh remote; printf '%s\n' node{0..4} nowhere >hosts
convoy doctor --hostfile hosts --mca plm_rsh_agent "$PWD/remote""#;
    let Some(outcome) = cluster(5, script) else { return };
    let findings = [
        "port 23: Connection refused\n           fix: start sshd on node2",
        "node3: it has Convoy 0.0.1",
        "fix: install Convoy",
        "fix: run `ssh node4` once",
        "add nowhere to /etc/hosts",
        "node0 to node1: ",
        "4 problems were found.",
    ];
    finds(&outcome, 1, &findings);
}

#[test]
fn a_firewall_a_decoy_and_an_odd_mtu_are_found() {
    let script = "for node in node0 node1; do
            ip -n $node link add docker0 up type veth peer name container; ip -n $node link set container up
            ip -n $node addr add 172.17.0.1/16 dev docker0
        done
        ip -n node1 link set docker0 mtu 1400
        ip netns exec node2 nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }
            add rule ip wall in tcp dport != 22 tcp flags syn reject with tcp reset'
        convoy doctor -H node0,node1,node2
        convoy doctor -H node0,node2 --mca btl_tcp_if_include docker0";
    let Some(outcome) = cluster(3, script) else { return };
    let findings = [
        "PROBLEM  node2 cannot be reached from node0, node1\n             10.77.0.3: Connection refused",
        "fix: let TCP through node2's firewall",
        "note     node1 answers node0, but not at every address\n             172.17.0.1: the caller's own docker0",
        "`--mca btl_tcp_if_exclude docker0`",
        "the MTU of docker0 is 1400 on node1 and 1500 on node0",
        "node0 to node1: ",
        "PROBLEM  node2: btl_tcp_if_include = docker0 matches no usable interface",
    ];
    finds(&outcome, 1, &findings);
}

/// The RDMA ports are faked by files with the layout of the kernel's sysfs.
#[test]
fn rdma_ports_and_locked_memory_are_checked() {
    let script = r#"port() {
            echo "mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0/ports/1; cd /sys/class/*/*/*/1
                echo '$1' >state; echo InfiniBand >link_layer; echo '100 Gb/sec (4X EDR)' >rate"
        }
        sh -c "$(port '4: ACTIVE')"; ssh node1 "$(port '2: INIT')"
        ulimit -l 64; convoy doctor -H node0,node1,node2"#;
    let Some(outcome) = cluster(3, script) else { return };
    let findings = [
        "ok       node0 mlx5_0:1 is active: InfiniBand, 100 Gb/sec (4X EDR)",
        "PROBLEM  node0 lets a process lock only 64 KiB of memory\n           fix: raise `ulimit -l`",
        "PROBLEM  node0 cannot use its RDMA ports: this installation has no lib/convoy/mca_btl_verbs.so",
        "PROBLEM  node1 mlx5_0:1 is INIT\n           fix: start a subnet manager",
        "note     node2 has no RDMA port",
    ];
    finds(&outcome, 1, &findings);
}

#[test]
fn a_slow_link_stands_out() {
    let script = "tc -n node2 qdisc add dev eth0 root tbf rate 30mbit burst 64k latency 1s
        convoy doctor -H node0,node1,node2";
    let Some(outcome) = cluster(3, script) else { return };
    finds(&outcome, 0, &["note     node0 to node2: ", "node2 is much slower than the rest"]);
}

#[test]
fn each_route_is_timed_against_its_link() {
    let script = r#"ip -n node0 link add eth1 up type veth peer name eth1 netns node1; ip -n node1 link set eth1 up
        for host in 0 1; do
            ip -n node$host address add 10.77.1.$((host + 1))/24 dev eth1
            tc -n node$host qdisc add dev eth1 root tbf rate 200mbit burst 64k latency 1s
        done
        echo 10 >speed; for host in node0 node1; do ssh $host "mount --bind $PWD/speed /sys/class/net/eth0/speed"; done
        convoy doctor -H node0,node1 --fabric --mca btl self,tcp"#;
    let Some(outcome) = cluster(2, script) else { return };
    let findings = [
        "Routes\n  ok       tcp over eth0, node0 to node1: ",
        "thousand messages a second",
        "PROBLEM  tcp over eth1, node0 to node1: ",
        "% of the link's 10 Gbit/s\n           fix: ",
        "1 problem was found.",
    ];
    finds(&outcome, 1, &findings);
}
