//! Mpiexec inside a batch system's allocation.

use crate::harness::{cluster, shell, slurm};

#[test]
fn a_slurm_allocation_gives_the_hosts_and_srun_starts_the_agents() {
    let script = r#"printf '#!/bin/sh\nexit 1\n' >bin/ssh; chmod +x bin/ssh
        export KEPT=kept SLURM_LABELIO=1
        salloc -Q -N3 --ntasks-per-node=2 mpiexec rank init describe finalize | cut -d' ' -f1-3 | sort | xargs
        salloc -Q -w node1,node2 -n2 mpiexec --mca routed_radix 1 sh -c 'echo $(hostname) $KEPT' | sort | xargs
        head -c 2000000 /dev/urandom >sent
        cat sent | salloc -Q -N2 mpiexec -H node1 cat | cmp - sent
        sbatch -Q --wait -N2 -o out --wrap 'mpiexec rank init 1:abort=42 wait'; echo $?; cat out
        idle() { [[ -z $(squeue -hs) ]]; }; within 20 idle"#;
    let Some(outcome) = slurm(script) else { return };
    outcome.prints(
        "0/6 on node0 1/6 on node0 2/6 on node1 3/6 on node1 4/6 on node2 5/6 on node2\n\
         node1 kept node2 kept\n42\nmpiexec: aborted with 42\n",
    );
}

#[test]
fn killing_mpiexec_inside_an_allocation_ends_its_ranks() {
    let script = r#"echo 'mpiexec rank init pid wait >pids & within 30 has_lines 3 pids
            kill -KILL $!; within 10 all_in Z pids; echo gone' >job
        export -f within has_lines all_in state; salloc -Q -N3 bash job 2>/dev/null"#;
    let Some(outcome) = slurm(script) else { return };
    outcome.prints("gone\n");
}

#[test]
fn pbs_and_lsf_give_their_hosts() {
    let script = r#"hosts() { mpiexec "$@" sh -c 'echo $PMI_RANK$(hostname)' | sort | xargs; }
        printf '%s\n' node1 node1 node0 >nodes
        PBS_NODEFILE=nodes hosts
        PBS_NODEFILE=nodes hosts -H node1
        LSB_MCPU_HOSTS='node0 1 node1 2 ' hosts
        LSB_HOSTS='node1 node0 node0' hosts -n 2"#;
    let Some(outcome) = cluster(2, script) else { return };
    outcome.prints("0node1 1node1 2node0\n0node1 1node1\n0node0 1node1 2node1\n0node1 1node0\n");
}

#[test]
fn a_bad_allocation_names_its_variable() {
    let script = "SLURM_JOB_NODELIST='n[3-1]' mpiexec true; LSB_MCPU_HOSTS='a 1 b' mpiexec true
        PBS_NODEFILE=absent mpiexec true; LSB_HOSTS=localhost mpiexec -H other true";
    let complaints = [
        "SLURM_JOB_NODELIST: \"3-1\" is not a range",
        "LSB_MCPU_HOSTS: b has no number of slots",
        "PBS_NODEFILE: cannot read",
        "other is in --host, but not in the batch allocation",
    ];
    shell(script).ends(1, &complaints);
}
