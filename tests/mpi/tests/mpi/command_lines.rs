//! Command lines of the kinds that job scripts and vendors' guides hold, on a real MPI program.

use convoy_topology::{Level, Topology, group};

use crate::harness::Script;

/// Each rank runs an MPI job, and then says what it was given. Mpiexec has the CPUs `$a` and `$b`.
const SETUP: &str = r#"
    taskset -pc "$a,$b" $$ >/dev/null
    echo -e 'rank 0=localhost slot=1\nrank 1=localhost slot=0' >rankfile
    printf '%s\n' '#!/bin/bash' './jobs exchange 2 >/dev/null || exit' 'eval "$1"' >app; chmod +x app
    cpus="taskset -pc \$\$ | sed 's/.* //; s/^$a$/a/; s/^$b$/b/; s/^$a[-,]$b$/ab/; s/^/'\$PMI_RANK/"
    export KEPT=kept; me=$(hostname)
    tidy() { sed -E "s/$me/me/; s/CPU $a$/CPU a/; s/CPU $b$/CPU b/; s/^.20[-0-9 :.]+] /TIME /" | sort | xargs -d '\n'; }
"#;

const CPUS: &str = r#""$cpus""#;
const USES_SM: &str = "convoy: rank 0 uses the BTLs self, sm convoy: rank 1 uses the BTLs self, sm";
const VERBOSE: &str = "export CONVOY_MCA_btl_base_verbose=10";

/// What comes before mpiexec, its options, what follows the program, and the sorted output.
const LINES: &[(&str, &str, &str, &str)] = &[
    ("", "--map-by l3cache", CPUS, "0ab 1ab"),
    ("", "--map-by ppr:2:l3cache:pe=1 --bind-to core", CPUS, "0a 1b"),
    ("", "--bind-to l2cache", CPUS, "0a 1b"),
    ("", "--map-by numa:span", CPUS, "0ab 1ab"),
    ("", "--rankfile rankfile", CPUS, "0b 1a"),
    ("", "--map-by rankfile:file=rankfile", CPUS, "0b 1a"),
    ("", "--cpu-set 0,1 --bind-to core", CPUS, "0a 1b"),
    ("", "--cpu-list 0,1 --bind-to cpu-list:ordered", CPUS, "0a 1b"),
    ("", "--cpu-list 1,0 --bind-to cpu-list:ordered", CPUS, "0b 1a"),
    ("", "--map-by pe-list=0,1", CPUS, "0ab 1ab"),
    (
        "",
        "--display map,bindings",
        ":",
        "rank 0 on me: bound to CPU a rank 1 on me: bound to CPU b",
    ),
    ("", "--display-allocation", ":", "me: slots=2"),
    ("", "--output tag,timestamp", "'echo x'", "TIME [1,0]<stdout>: x TIME [1,1]<stdout>: x"),
    ("", "--report-pid pid.txt", "'grep -cx $PPID pid.txt'", "1 1"),
    ("", "--timeout 30 --get-stack-traces --report-state-on-timeout", "'echo x'", "x x"),
    (VERBOSE, "--mca pml ucx --mca btl ^vader,tcp,openib,uct -x UCX_TLS=rc,sm,self", ":", USES_SM),
    (
        VERBOSE,
        "--mca pml ob1 --mca btl ^openib --mca coll ^hcoll --mca coll_hcoll_enable 0",
        ":",
        USES_SM,
    ),
    (VERBOSE, "--mca pml cm --mca mtl ofi", ":", USES_SM),
    (VERBOSE, "--mca io romio321 --mca osc ucx", ":", USES_SM),
    ("", "-launcher ssh", CPUS, "0a 1b"),
    (
        "export CONVOY_MCA_btl=self,tcp CONVOY_MCA_btl_tcp_if_include=absent0 CONVOY_MCA_btl_base_report=1",
        "-launcher fork -iface lo",
        ": 2>&1 | grep -o ' lo\\b' | uniq",
        " lo",
    ),
    ("", "-bootstrap ssh -bootstrap-exec ssh", CPUS, "0a 1b"),
    ("", "-bind-to user:$b,$a", CPUS, "0b 1a"),
    ("", "-bind-to core -map-by l3cache -membind firsttouch", CPUS, "0a 1b"),
    (
        "export OMP_NUM_THREADS=2",
        "-genv I_MPI_PIN_DOMAIN omp -genv I_MPI_FABRICS shm:ofi -print-rank-map",
        CPUS,
        "(me:0,1) 0ab 1ab",
    ),
    (
        "",
        "-outfile-pattern out.%r -errfile-pattern err.%r",
        "'echo o$PMI_RANK; echo e$PMI_RANK >&2'; grep . out.? err.?",
        "err.0:e0 err.1:e1 out.0:o0 out.1:o1",
    ),
    ("", "-prepend-pattern %r: -print-all-exitcodes", "'echo x'", "0:x 1:x Exit codes: [me] 0,0"),
    ("", "-genvnone", "'echo ${KEPT-gone}'", "gone gone"),
];

/// Two CPUs that share a NUMA node and an L3 cache, but no L2 cache.
fn two_cpus() -> Option<[u32; 2]> {
    let host = Topology::of_this_host().ok().filter(|host| host.parallelism >= 2)?;
    let cache = group(&host.objects(Level::Numa)[0], Level::L3Cache).swap_remove(0);
    let [first, second, ..] = &group(&cache, Level::L2Cache)[..] else { return None };
    Some([first[0].id, second[0].id])
}

#[test]
fn each_line_runs_and_does_what_it_says() {
    require!(two_cpus().is_some(), "it needs two cores with an L2 cache each and one L3 cache");
    let [a, b] = two_cpus().unwrap();
    let commands = LINES.iter().map(|(before, options, after, _)| {
        format!("({before}\n mpiexec {options} -n 2 ./app {after}) 2>&1 | tidy || true\n")
    });
    let script = format!("a={a} b={b}{SETUP}{}", commands.collect::<String>());
    let outcome = Script::new(script).program("jobs").run();
    let printed = Vec::from_iter(outcome.stdout.lines());
    assert_eq!(printed.len(), LINES.len(), "{outcome}");
    let wrong = Vec::from_iter(LINES.iter().zip(printed).filter(|(line, got)| line.3 != *got));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn settings_for_another_stack_leave_convoy_its_network() {
    require_root!("the test cluster");
    let script = "for line in 'pml ucx --mca btl ^vader,tcp,openib,uct' 'btl ^openib,tcp' 'mtl psm2 --mca btl self'; do
            mpiexec -H node0:2,node1 --mca $line --mca btl_base_verbose 10 ./jobs exchange 3 2>&1 |
                grep 'rank 0 uses' | cut -d' ' -f7-
        done";
    Script::new(script).program("jobs").run_on_cluster(2).prints(&"self, sm, tcp\n".repeat(3));
}

#[test]
fn a_spawned_job_inherits_the_placement_only_if_asked() {
    let script = "for line in '' '--mca rmaps_base_inherit 1' '--map-by :inherit'; do
            mpiexec -H localhost:9 -n 1 --map-by ppr:2:node $line ./dynamic placed 2 2>&1 |
                grep -c 'ppr places only 1' || true
        done";
    Script::new(script).program("dynamic").run().prints("0\n1\n1\n");
}
