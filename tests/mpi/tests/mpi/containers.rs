//! Ranks in containers: on the MPI that each brings, and on Convoy.

use crate::harness::{Outcome, Script, peers};

/// Stands in for Apptainer. It gives a rank namespaces of its own, and hides Convoy's installation.
const APPTAINER: &str = r#"#!/bin/sh
shift 2
exec unshare --mount sh -c 'mount -t tmpfs tmpfs "$PREFIX" && exec "$@"' sh "$@"
"#;

const PRELUDE: &str = r#"chmod +x apptainer; PATH=$PWD:$PATH
    for peer in mpich openmpi; do peer_cc $peer "$REPOSITORY/tests/c/containers.c" -o $peer; done
    export UCX_TLS=tcp,self,sm OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm,tcp OMPI_MCA_mpi_yield_when_idle=1
    fails_with() { local status=0; "${@:3}" >out 2>said || status=$?; ((status == $1)) && grep -q -- "$2" said || { echo "$*: $status"; cat said; exit 9; } >&2; }
    "#;

fn run(nodes: u32, text: &str) -> Outcome {
    let script = Script::new(format!("{}{PRELUDE}{text}", peers::prelude()));
    script.file("apptainer", APPTAINER).program("jobs").run_on_cluster(nodes)
}

#[test]
fn programs_run_on_their_own_libraries_over_each_protocol() {
    require_peers!();
    require_root!("the test cluster");
    let text = r#"cc -Wall -Werror "$REPOSITORY/tests/c/pmi2_client.c" -o pmi2 -lpmi2
        for program in mpich pmi2 openmpi; do
            inside="apptainer exec image ./$program runs 4 2"
            mpiexec -genvall -H node0:2,node1:2 --map-by ppr:2:node --rank-by node -n 4 $inside 2>&1 | sort | uniq -c | sed 's/^ *//'
            [[ $program == pmi2 ]] || mpiexec -n 1 ${inside% 4 2} 2 2 0 : -n 1 ${inside% 4 2} 2 2 1 &>said || cat said
        done"#;
    let says = |protocol| {
        format!(
            "1 mpiexec: this job is running on another MPI library than Convoy, over {protocol}\n4 passed\n"
        )
    };
    run(2, text).prints(&["PMI-1", "PMI-2", "PMIx"].map(says).concat());
}

#[test]
fn their_failures_end_the_job_and_name_the_cause() {
    require_peers!();
    require_root!("the test cluster");
    let text = r#"for peer in mpich openmpi; do
            inside="apptainer exec image ./$peer"
            fails_with 7 'rank 1 on node0 aborted the job with status 7' mpiexec -n 2 $inside aborts
            fails_with 1 'rank 1 on node0 exited with status 0 without calling MPI_Finalize' mpiexec -n 2 $inside leaves
            fails_with 1 'rank 1 on node0 exited without calling MPI_Init' mpiexec -n 1 $inside leaves : -n 1 true
            fails_with 1 'rank 0 on node0 runs on another MPI library' mpiexec -n 1 $inside leaves : -n 1 ./jobs exchange 2
            fails_with 1 'and --encrypt needs Convoy' mpiexec --encrypt -n 2 $inside leaves
        done
        CONVOY_PMIX_LIBRARY=absent fails_with 1 'libpmix cannot be loaded' mpiexec -n 2 $inside leaves
        say() { mpiexec -n 1 bash -c 'printf "$0" >&$PMI_FD; sleep 50' "$1"; }
        fails_with 1 'made the request "spawn"' say 'mcmd=spawn\n'
        fails_with 1 'with no key' say 'cmd=put value=1\n'
        fails_with 1 'of over 64 KiB' say '%70000s'
        fails_with 1 'has no length' say 'cmd=init pmi_version=2\ncmd=finalize;'"#;
    run(1, text).prints("");
}

#[test]
fn another_user_cannot_join_through_the_pmix_port() {
    require_root!("changing user");
    let text = r#"export CONVOY_PMIX_LIBRARY=absent
        call='exec 3<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI4##*:}; cat <&3; echo closed'
        mpiexec -n 1 setpriv --reuid 65534 bash -c "$call""#;
    Script::new(text).run().prints("closed\n");
}

#[test]
fn ranks_on_convoy_share_memory_between_containers() {
    require_root!("the test cluster");
    let text = r#"mpiexec -H node0:2,node1:2 unshare --user --map-root-user --pid --fork --mount-proc --ipc --uts \
        sh -c 'hostname pod$PMI_RANK; mount -t tmpfs tmpfs /dev/shm; ./jobs two_ranks_on_each_host'"#;
    Script::new(text).program("jobs").run_on_cluster(2).passes(4);
}
