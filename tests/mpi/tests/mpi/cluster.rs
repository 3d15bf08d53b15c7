//! Jobs on hosts made of namespaces, over real ssh.

use crate::harness::Script;

#[track_caller]
fn passes(nodes: u32, ranks: usize, script: &str) {
    require_root!("the test cluster");
    Script::new(script).program("jobs").run_on_cluster(nodes).passes(ranks);
}

#[test]
fn eight_ranks_on_four_hosts_mix_shared_memory_and_tcp() {
    let script = "mpiexec --host node0:2,node1:2,node2:2,node3:2 --bind-to none ./jobs two_ranks_on_each_host";
    passes(4, 8, script);
}

#[test]
fn both_hosts_have_a_docker0_with_the_same_address() {
    let script = "for node in node0 node1; do
            ip -n $node link add docker0 up type veth peer name container
            ip -n $node link set container up
            ip -n $node addr add 172.17.0.1/16 dev docker0
        done
        mpiexec --host node0:2,node1:2 --bind-to none ./jobs exchange 4";
    passes(2, 4, script);
}

#[test]
fn a_container_needs_no_flag() {
    passes(1, 4, "mount -o remount,size=1m /dev/shm; mpiexec -n 4 ./jobs confined");
    passes(2, 2, "mpiexec --host node0,node1 ./jobs confined");
}

#[test]
fn slurm_runs_a_job_directly_and_through_mpiexec() {
    require_root!("the test cluster");
    let script = r#"unset CONVOY_MCA_btl_tcp_if_include
        "$REPOSITORY/ci/test-cluster" --slurm bash -ec '
            for launch in "srun --mpi=pmi2" "srun --mpi=pmix" mpiexec; do
                salloc -Q -N2 --ntasks-per-node=2 $launch ./jobs exchange 4
            done'"#;
    Script::new(script).program("jobs").run().passes(12);
}
