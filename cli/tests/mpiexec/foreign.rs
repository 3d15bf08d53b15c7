//! Ranks that other launchers start.

use crate::harness::{cluster, shell, skip, slurm};

const PLACES: &str = "0/3 on node0 of 2 1/3 on node0 of 2 2/3 on node1 of 2\n";

/// The ranks agree on their places and on a secret that no other job has, and an abort ends all.
fn trial(launch: &str) -> String {
    format!(
        "{launch} $PWD/bin/rank init barrier describe finalize | cut -d' ' -f1-5 | sort | xargs
        for job in 1 2; do {launch} $PWD/bin/rank init secret finalize; done | sort | uniq -c | cut -c7 | xargs
        timeout 60 {launch} $PWD/bin/rank init 2:abort=42 wait; [[ $? =~ ^(42|137)$ ]]"
    )
}

#[test]
fn srun_starts_ranks_through_pmi2_and_pmix() {
    for protocol in ["pmi2", "pmix"] {
        let launch = format!("srun -w node0,node1 -n3 --mpi={protocol}");
        let Some(outcome) = slurm(&trial(&launch)) else { return };
        assert_eq!(outcome.ends(0, &["aborted with 42"]).stdout, format!("{PLACES}3 3\n"));
    }
}

#[test]
fn each_warning_of_start_up_shows_once_whichever_ranks_have_it() {
    let script = "for protocol in pmi2 pmix; do
            srun -w node0,node1 -n3 --mpi=$protocol $PWD/bin/rank \\
                join warn=all 1:warn=far 2:warn=far barrier warn=all finalize 2>&1 | grep -o 'about .*' | sort | xargs
        done";
    let Some(outcome) = slurm(script) else { return };
    assert_eq!(outcome.ends(0, &[]).stdout, "about all about far\n".repeat(2));
}

#[test]
fn the_size_of_the_job_is_known_before_joining_it() {
    let script =
        "for protocol in pmi2 pmix; do srun -n2 --mpi=$protocol rank size init finalize; done
        CONVOY_SINGLETON=1 srun -n2 --mpi=pmi2 rank size";
    let Some(outcome) = slurm(script) else { return };
    assert_eq!(outcome.ends(0, &[]).stdout, "Some(2)\n".repeat(4) + &"Some(1)\n".repeat(2));
}

#[test]
fn hydra_starts_ranks_through_pmi1() {
    let peers = std::env::var("HOME").unwrap_or_default() + "/.cache/convoy/peers/mpich/bin";
    let found = shell(&format!("PATH=$PATH:{peers} command -v mpiexec.hydra"));
    if found.status != 0 {
        return skip("mpiexec.hydra is not installed").unwrap_or_default();
    }
    let launch = format!("{} -hosts node0:2,node1 -n 3", found.stdout.trim());
    let Some(outcome) = cluster(2, &trial(&launch)) else { return };
    assert_eq!(outcome.ends(0, &["aborted with 42"]).stdout, format!("{PLACES}3 3\n"));
}

#[test]
fn tasks_that_cannot_find_each_other_name_the_fix() {
    let script = "srun -n2 rank init; echo $?
        srun -n1 rank init describe | cut -c1-3
        CONVOY_SINGLETON=1 srun -n2 rank init describe | cut -c1-3
        CONVOY_PMIX_LIBRARY=/absent.so srun -n1 --mpi=pmix rank init; echo $?";
    let Some(outcome) = slurm(script) else { return };
    let complaints = ["one of 2 tasks", "give srun --mpi=pmi2", "libpmix cannot be loaded"];
    assert_eq!(outcome.ends(0, &complaints).stdout, "9\n0/1\n0/1\n0/1\n9\n");
}

#[test]
fn a_descriptor_that_is_no_socket_is_left_alone() {
    let outcome = shell("PMI_FD=1 rank init; PMI_FD=99 rank init; PMI_FD=x rank init");
    let complaints = ["non-socket", "Bad file descriptor", "not a number"];
    assert_eq!(outcome.ends(9, &complaints).stdout, "");
}
