//! MCA parameters, as a user sets them.

use crate::harness::{Job, Script};

const SHOW: &str = "./tools print_cvar mpi_spin_microseconds";

#[test]
fn each_source_beats_those_below_it() {
    let script = format!(
        r#"show() {{ "$@" {SHOW} | grep -v passed; }}
        mkdir .openmpi .convoy
        echo 'mpi_spin_microseconds = 1' >.openmpi/mca-params.conf; show mpiexec -n 2
        echo 'mpi_spin_microseconds = 2' >.convoy/mca-params.conf; show mpiexec -n 2; show env
        echo '--mca mpi_spin_microseconds 3' >tuned; show mpiexec -n 2 --tune tuned
        export OMPI_MCA_mpi_spin_microseconds=4; show mpiexec -n 2 --tune tuned
        export CONVOY_MCA_mpi_spin_microseconds=5; show mpiexec -n 2; show env
        show mpiexec -n 2 --mca mpi_spin_microseconds 6k"#
    );
    Script::new(script).program("tools").run().prints("1\n2\n2\n3\n4\n5\n5\n6144\n");
}

#[test]
fn a_bad_value_names_the_parameter_the_value_and_the_origin() {
    for (launch, origin) in [
        ("mpiexec -n 2 --mca btl_sm_eager_limit banana", "--mca"),
        ("OMPI_MCA_btl_sm_eager_limit=banana mpiexec -n 2", "OMPI_MCA_btl_sm_eager_limit"),
        ("CONVOY_MCA_btl_sm_eager_limit=banana", "CONVOY_MCA_btl_sm_eager_limit"),
        ("mpiexec -n 2 --mca mca_base_param_files bad.conf", "bad.conf"),
    ] {
        let script = Script::new(format!("{launch} {SHOW}")).program("tools");
        let outcome = script.file("bad.conf", "btl_sm_eager_limit = banana\n").run();
        outcome.ends(1, &["\"banana\" for btl_sm_eager_limit", origin]);
        assert_eq!(outcome.stderr.matches("banana").count(), 1, "{outcome}");
    }
}

#[test]
fn an_unknown_name_warns_once_for_the_job() {
    let outcome = Job::new("jobs", "exchange 4").ranks(4).mca("btl_tcp_eager_limt", "1").run();
    outcome.ends(0, &["btl_tcp_eager_limt", "the nearest name is btl_tcp_eager_limit"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn settings_for_open_mpi_pass_in_silence() {
    let job = Job::new("jobs", "exchange 2").mca("pml", "ob1").mca("mtl", "^ofi");
    job.mca("btl", "self,vader").mca("opal_warn_on_missing_libcuda", "0").passes();
}

#[test]
fn ranks_that_disagree_get_an_error() {
    let run = |first: &str, second: &str| {
        let rank = |setting| format!("-n 1 env CONVOY_MCA_{setting} ./jobs exchange 2");
        Script::new(format!("mpiexec {} : {}", rank(first), rank(second))).program("jobs").run()
    };
    run("coll_basic_priority=10", "coll_basic_priority=90").ends(1, &["coll_basic_priority is 90"]);
    run("btl_sm_ring_size=256k", "btl_sm_ring_size=1m").ends(1, &["btl_sm_ring_size"]);
    run("btl=self,sm", "btl=self,tcp").ends(1, &["no transport reaches", "`btl`"]);
}

#[test]
fn coll_base_verbose_prints_each_table() {
    let outcome = Job::new("jobs", "composite_calls").mca("coll_base_verbose", "10").run();
    outcome.ends(0, &["MPI_COMM_WORLD, size 2", "MPI_COMM_SELF, size 1", "ibarrier"]);
    // The world and its duplicate.
    assert_eq!(outcome.stderr.matches(", size 2").count(), 2, "{outcome}");
}
