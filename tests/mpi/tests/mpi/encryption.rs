//! Jobs with `mpi_encrypt`.

use crate::harness::{Job, Script};

/// `markers COMMAND` prints the markers and the ports' names that node0's network carries meanwhile.
const CAPTURE: &str = r#"source "$REPOSITORY/ci/links.sh"
    markers() {
        rm -f capture captured; ./encryption capture & local tap=$!
        eventually test -e capture; "$@" >/dev/null; touch captured; wait $tap
        (($(stat -c %s capture) > 2000000))
        { grep -aoE 'MARKER-[a-z]+\.|convoy[:+][0-9a-f]{56}@' capture || true; } |
            sed -E 's/MARKER-|\.//g; s/convoy.*/name/' | sort -u | xargs
    }
    "#;

fn script(text: &str) -> Script {
    Script::new(text).program("encryption")
}

/// The second link gives long messages a further lane.
#[test]
fn no_marker_shows_in_a_capture() {
    require_root!("the test cluster");
    let text = r#"add_link 1
        jobs() {
            run() { mpiexec --mca mpi_encrypt $encrypt "$@"; }
            run --host node0,node1 ./encryption within_a_job
            run --host node0,node1 -n 1 ./encryption spawning node1
            run --host node0 ./encryption accepting & run --host node1 ./encryption connecting; wait $!
            run --host node0 ./encryption joining node0 & run --host node1 ./encryption joining; wait $!
        }
        for encrypt in 0 1; do markers jobs; done"#;
    script(&format!("{CAPTURE}{text}"))
        .run_on_cluster(2)
        .prints("connect eager get join long name packed put short spawn\n\n");
}

#[test]
fn no_marker_shows_under_srun() {
    require_root!("the test cluster");
    let steps = r#"job() { CONVOY_MCA_mpi_encrypt=$1 srun -Q --mpi=$2 -N2 ./encryption within_a_job; }
        markers job 0 pmi2; markers job 1 pmi2; markers job 1 pmix"#;
    let text = r#"unset CONVOY_MCA_btl_tcp_if_include
        "$REPOSITORY/ci/test-cluster" --slurm bash -euo pipefail steps"#;
    script(text)
        .file("steps", &format!("{CAPTURE}{steps}"))
        .run()
        .prints("eager get long packed put short\n\n\n");
}

#[test]
fn a_job_outlasts_resets_and_a_silent_link() {
    require_root!("the test cluster");
    let text = r#"source "$REPOSITORY/ci/links.sh"; add_link 1; add_link 2
        mpiexec --host node0,node1 --mca mpi_encrypt 1 --mca btl_tcp_if_include eth1,eth2 ./links traffic 2>errors &
        carries eth2
        for _ in {1..50}; do ss -HKt '( dst 10.77.1.2 or dst 10.77.2.2 )' >>reset; sleep 0.01; done
        [[ -s reset ]]; carries eth1; silence eth1; advances; restore eth1
        touch stop; wait $! || { cat errors >&2; exit 1; }
        [[ $(grep -c warning errors) == 1 ]]; grep -q 'at 10.77.1.. does not answer' errors"#;
    Script::new(text).program("links").run_on_cluster(2).passes(2);
}

/// The firewall overwrites one word in one long packet of a hundred, and mends the checksum.
#[test]
fn a_network_that_alters_packets_costs_one_warning() {
    require_root!("the test cluster");
    let text = r#"source "$REPOSITORY/ci/links.sh"; add_link 1
        nft 'add table ip damage; add chain ip damage out { type filter hook output priority 0; }
            add rule ip damage out oifname eth1 meta length > 2000 numgen inc mod 100 == 0 @th,8000,32 set 0'
        mpiexec --host node0,node1 --mca mpi_encrypt 1 --mca btl_tcp_if_include eth1 ./links stream 2>errors
        [[ $(grep -c warning errors) == 1 ]]; grep -q 'from rank 0 on node0 failed authentication' errors"#;
    Script::new(text).program("links").run_on_cluster(2).passes(2);
}

#[test]
fn sessions_spawning_and_fault_tolerance_work() {
    let job = |program, case| Job::new(program, case).over("tcp").mca("mpi_encrypt", "1");
    job("sessions", "sessions_follow_each_other_with_no_init").ranks(3).passes();
    job("sessions", "ranks_start_one_after_another").ranks(4).passes();
    job("dynamic", "jobs_that_never_met_are_introduced_by_intercomm_create").passes();
    let tolerant = job("ulfm", "only_calls_that_need_the_dead_rank_fail").mca("mpi_ft_enable", "1");
    assert_eq!(tolerant.ranks(4).run().ends(0, &["the job goes on"]).stdout, "passed\n".repeat(3));
    script("CONVOY_MCA_mpi_encrypt=1 ./encryption spawning localhost").run().passes(1);
}

#[test]
fn ranks_that_disagree_are_told_so() {
    let text = "mpiexec -n 1 ./$0 $1 : -n 1 env CONVOY_MCA_mpi_encrypt=1 ./$0 $1";
    for case in ["encryption within_a_job", "sessions sessions_follow_each_other_with_no_init"] {
        let outcome = script(&format!("sh -c '{text}' {case}")).program("sessions").run();
        outcome.ends(1, &["the parameter mpi_encrypt is ", "must be the same on every rank"]);
    }
}

#[test]
fn jobs_that_disagree_are_told_so() {
    for (server, client, complaint) in
        [(1, 0, "off here, and on in"), (0, 1, "on here, and off in")]
    {
        let text = format!(
            "CONVOY_MCA_mpi_encrypt={server} ./encryption accepting &
            ! CONVOY_MCA_mpi_encrypt={client} ./encryption connecting; kill $!"
        );
        script(&text).run().ends(0, &["MPI_ERR_PORT", "mpi_encrypt is ", complaint]);
    }
    script("CONVOY_MCA_mpi_encrypt=1 ./encryption joining localhost & ! ./encryption joining; ! wait $!")
        .run()
        .ends(0, &["mpi_encrypt is on here", "mpi_encrypt is off here"]);
}

#[test]
fn a_plugin_is_not_used_and_one_line_says_so() {
    let text = r#"mkdir plugins
        cc -shared -fPIC -I"$PREFIX/include" "$REPOSITORY"/examples/btl/mca_btl_unix.c -o plugins/mca_btl_unix.so
        run() {
            mpiexec -n 2 --mca mca_base_component_path "$PWD/plugins" --report-transports \
                --mca mpi_encrypt $1 --mca btl self,$2 ./encryption within_a_job 2>said >/dev/null
        }
        run 0 unix; grep -c ': unix' said
        run 1 unix,tcp; grep -c ': tcp' said; grep -c 'does not use unix, which cannot encrypt' said
        run 1 unix || grep -m1 -o 'unix: it cannot encrypt' said"#;
    script(text).run().prints("1\n1\n1\nunix: it cannot encrypt\n");
}

#[test]
fn the_doctor_says_that_jobs_encrypt() {
    script("convoy doctor --mca mpi_encrypt 1 | grep -c 'jobs use encrypted TCP'")
        .run()
        .prints("1\n");
}
