//! Every row of the table of options, variables and parameters does what the table says.

use crate::harness::{shell, skip};

/// The definitions that each case's script can use. Made-up hosts are reached by a fake `ssh`,
/// which runs their agents here and leaves a line in `calls`. `$a` and `$b` are the two CPUs that
/// jobs may use.
const SETUP: &str = r#"
    for name in ssh rsh qrsh blaunch srun other; do
        printf '%s\n' '#!/bin/bash' 'echo "${0##*/} ${*:1:$#-2}" >>$HOME/calls' \
            '[[ $0 == *srun ]] && exec "${@: -2}"; exec env -i HOME=$HOME PATH=$PATH "${@: -2}"' >bin/$name
        chmod +x bin/$name
    done
    echo -e 'x:2\ny' >h; echo -e 'y\nx\ny' >seq; mkdir d; echo -e '#!/bin/sh\necho found' >d/p; chmod +x d/p
    echo -e 'rank 0=localhost slot=1\nrank 1=localhost slot=0' >ranks
    me=$(hostname); taskset -pc $a,$b $$ >/dev/null
    plan() { mpiexec --do-not-launch "$@" true; }
    hosts() { plan "$@" | sed "s/.* on \(.*\): .*/\1/; s/^$me$/me/"; }
    cpus() {
        mpiexec -l "$@" awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status | sort |
            sed "s/.* //; s/^$a$/a/; s/^$b$/b/; s/^$a[-,]$b$/ab/"
    }
    calls() { : >calls; plan "$@" >/dev/null; sed 's/ --nodes.*--nodelist=/ /' calls; }
    # Where the variable V arrives: on this host, on another, or on both.
    reach() { V=v mpiexec "$@" sh -c 'echo $PMI_RANK${V:--}' | sort; }
    mca() { mpiexec -n 1 "$@" printenv CONVOY_COMMAND_LINE_MCA | sed -E 's/[0-9]{1,2}:/ /g'; }
    said() { "$@" 2>&1 | sed "s/$me/me/g"; }
    out() { said mpiexec -n 1 "$@" echo a; }
    universe() { mpiexec -n 1 "$@" printenv OMPI_UNIVERSE_SIZE; }
"#;

/// A script, and what it prints, with one blank between words.
type Case = (&'static str, &'static str);

const HOSTS: &[Case] = &[
    (
        "hosts -n 2 -H x:2,y; hosts -hostlist x,y -n 3; hosts -hosts-group 'n[08-09]' -ppn 1",
        "x x x y x n08 n09",
    ),
    ("hosts -hosts x:2,y,x -n 6; hosts -hosts x,y,x -n 1 true : -n 1", "x x y x x x x y"),
    ("hosts -machinefile seq -l; hosts -machinefile seq -n 3; hosts -H x,y,x", "y x y y y x x x y"),
    ("echo -e 'x\\ny' >bare; hosts -machine bare; hosts -machinefile bare -l -n 3", "x y x y x"),
    ("hosts --default-hostfile h; hosts --default-hostfile h --hostfile seq -n 1", "x x y y y"),
    ("hosts -H x:2,y:2 --map-by slot:PE=2; hosts -H x:2,y:2 --cpus-per-proc 2 -n 2", "x y x y"),
    ("PRTE_MCA_mapby=node hosts -H x:2,y; hosts -H x:2,y --mapby node", "x y x x y x"),
    ("hosts -H x:2,y --prtemca rankby node; hosts -H x:2,y --mca mapby node", "x y x x y x"),
    (
        "export OMPI_MCA_orte_allocation_required=1; LSB_HOSTS=p hosts; said hosts | grep -c batch",
        "p 1",
    ),
    ("hosts --soft 1,2,5 -n 5 -H x:3", "x x"),
    ("hosts -f h -n 5; hosts --hostfile h -N 1; hosts -machine h -rr -n 3", "x x y x x x y x y x"),
    ("hosts -H x:2,y:2 --bynode; hosts -H x:2,y --map-by node --byslot", "x y x y x x y"),
    ("hosts -H x:2,y:2 --rank-by node --pernode; hosts -H x,y --ppr 2:node", "x y x x y y"),
    ("hosts -H localhost,x --nolocal; hosts -H x --oversubscribe -n 2", "x x x"),
    ("said hosts -H x -n 2 --nooversubscribe | grep -c 'do not fit'", "1"),
    (
        "hosts --hostfile seq --map-by seq -n 1 true : -n 2; hosts --map-by seq:file=seq -n 2",
        "y x y y x",
    ),
    ("hosts -H x:2,y:2 --map-by node -n 2 true : -H p:2,q --map-by slot -n 2", "x y p p"),
    ("HYDRA_HOST_FILE=h hosts -n 4; HYDRA_HOST_FILE=h hosts -H z", "x x y x z"),
    ("I_MPI_HYDRA_HOST_FILE=h I_MPI_PERHOST=1 hosts -n 3", "x y x"),
    ("I_MPI_HYDRA_HOSTS_GROUP='n[1-2]' hosts -ppn 1", "n1 n2"),
    (
        "OMPI_MCA_orte_default_hostfile=h hosts -n 3; PRTE_MCA_prte_default_hostfile=h hosts -n 1",
        "x x y x",
    ),
    (
        "hosts --prtemca prte_default_hostfile h -n 1; hosts --mca orte_default_dash_host y,x",
        "x y x",
    ),
    (
        "mkdir .prte; echo prte_default_hostfile=h >.prte/mca-params.conf; hosts -n 1; rm -r .prte",
        "x",
    ),
    ("echo '# none' >e; hosts --mca orte_default_hostfile e -n 1", "me"),
    ("HYDRA_HOST_FILE=absent said hosts | grep -c 'absent.*HYDRA_HOST_FILE'", "1"),
    (
        "hosts --mca orte_set_default_slots 3 --hostfile h; hosts --mca prte_set_default_slots 1",
        "x x y y y me",
    ),
    ("hosts --mca rmaps seq --hostfile seq", "y x y"),
    (
        "hosts -H x,y --mca rmaps_ppr_pattern 2:node; hosts -H x,y --mca rmaps_ppr_n_pernode 2",
        "x x y y x x y y",
    ),
    (
        "hosts -H x:2,y:2 --mca rmaps_ppr_pernode 1; hosts -H x:2,y --mca rmaps_base_bynode 1",
        "x y x y x",
    ),
    ("hosts -H x:2,y --mca rmaps_base_mapping_policy node --mca rmaps_base_byslot 1", "x x y"),
    ("hosts -H x:2,y --mca rmaps_base_ranking_policy node", "x y x"),
    ("hosts -H localhost,x --mca rmaps_base_no_schedule_local 1", "x"),
    ("said hosts -H x -n 2 --mca rmaps_base_no_oversubscribe 1 | grep -c 'not fit'", "1"),
    ("said hosts -H x -n 2 --mca rmaps_base_oversubscribe 0 | grep -c 'not fit'", "1"),
    ("HYDRA_MAPPING=node hosts -H x:2,y", "x y x"),
    ("export LSB_HOSTS=p; hosts; hosts -rmk user -n 1; HYDRA_RMK=user hosts -n 1", "p me me"),
    ("export LSB_HOSTS=p; hosts --mca ras ^lsf -n 1; hosts --mca ras ^tm", "me p"),
    ("export LSB_HOSTS=p; hosts --mca orte_default_hostfile h; HYDRA_HOST_FILE=h hosts", "p x x y"),
];

const CPUS: &[Case] = &[
    ("cpus -n 1 --bind-to-core; cpus -n 2 --bind-to-none; cpus -n 1 --bycore", "a ab ab a"),
    ("cpus -n 2 --mca bindto none; cpus -n 2 --bindto core:no-overload", "ab ab a b"),
    ("said plan -n 3 --bind-to core:no-overload | grep -c 'would share CPUs'", "1"),
    ("cpus -n 2 --bind-to-socket; cpus -n 2 --bysocket; cpus --npersocket 1", "ab ab ab ab ab"),
    ("cpus --cpus-per-proc 2; cpus --use-hwthread-cpus; cpus --cpu-set 1", "ab a b b"),
    ("cpus --rankfile ranks --map-by core; cpus -n 2 -binding map=$b,$a", "b a b a"),
    ("cpus -n 2 --bind-to user:$b; HYDRA_BINDING=user:$b cpus -n 1", "b b b"),
    ("I_MPI_PIN_PROCESSOR_LIST=$b,$a cpus -n 2; I_MPI_PIN=off cpus -n 2", "b a ab ab"),
    (
        "export I_MPI_PIN_DOMAIN=omp; cpus -n 2; OMP_NUM_THREADS=1 cpus -n 2; cpus -n 1 --bind-to core",
        "ab ab a b a",
    ),
    (
        "cpus -n 1 -genv I_MPI_PIN_DOMAIN 1 -genv I_MPI_PIN_ORDER range -genv I_MPI_PIN_CELL core",
        "a",
    ),
    ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST=$a cpus -n 1", "b"),
    (
        "plan -n 1 -env I_MPI_PIN_PROCS $b true : -n 1 -env I_MPI_PIN_PROCS $a | sed \"s/.* $a$/a/; s/.* $b$/b/\"",
        "b a",
    ),
    ("cpus --mca orte_rankfile ranks; cpus --mca hwloc_base_cpu_list 1", "b a b"),
    (
        "echo rank 0=$me slot=$b >r; taskset -pc $b $BASHPID >/dev/null; cpus -rf r --mca rmaps_rank_file_physical 1",
        "b",
    ),
    ("cpus --mca rmaps_ppr_n_persocket 1; cpus --mca rmaps_base_cpus_per_proc 2", "ab ab"),
    ("cpus -n 1 --mca rmaps_base_bycore 1; cpus -n 1 --mca hwloc_base_bind_to_core true", "a a"),
    (
        "cpus -n 2 --mca hwloc_base_bind_to_socket 1; cpus -n 2 --mca hwloc_base_binding_policy none",
        "ab ab ab ab",
    ),
    ("cpus --mca hwloc_base_use_hwthreads_as_cpus 1", "a b"),
    (
        "mpiexec -n 1 -membind interleave:0 awk 'NR == 1 { print $2 }' /proc/self/numa_maps",
        "interleave:0",
    ),
    ("HYDRA_MEMBIND=bind:0 mpiexec -n 1 awk 'NR == 1 { print $2 }' /proc/self/numa_maps", "bind:0"),
    ("out --gpus-per-rank 99 | grep -c 'needs more GPUs'; out -gpus-per-proc auto", "1 a"),
    ("out -membind bind:1000 | grep -c 'no NUMA node'", "1"),
];

const ENVIRONMENT: &[Case] = &[
    (
        "reach -H localhost,x; reach -H localhost,x -x V; reach -H localhost,x --fwd-environment",
        "0v 1- 0v 1v 0v 1v",
    ),
    (
        "reach -hosts localhost,x; reach -H x -ppn 1; reach -host x; reach -host x -x A=a",
        "0v 1v 0v 0v 0-",
    ),
    (
        "echo x >one; HYDRA_HOST_FILE=one reach; OMPI_MCA_orte_default_hostfile=one reach -n 1",
        "0v 0-",
    ),
    ("LSB_HOSTS=x reach; HYDRA_ENV=all reach -H x; I_MPI_HYDRA_ENV=none reach -n 1", "0v 0v 0-"),
    (
        "reach -hosts localhost,x -genvnone; reach -hosts x -genvnone -envall; reach -hosts x -envnone",
        "0- 1- 0v 0-",
    ),
    (
        "reach -hosts x -genvlist HOME; reach -hosts x -genvlist V; reach -hosts x -envlist HOME",
        "0- 0v 0-",
    ),
    (
        "reach -hosts localhost,x -genvexcl V; reach -n 1 -envexcl V; reach -n 1 --unset-env 'V*'",
        "0- 1- 0- 0-",
    ),
    ("reach -n 1 -genvnone -genv V g; reach -n 1 -env V e", "0g 0e"),
    ("reach -H x --prepend-env 'V[:]' p --append-env 'V[,]' q", "0p:v,q"),
    ("reach -H x --mca mca_base_env_list 'A=1;V'", "0v"),
    ("reach -H x --mca mca_base_env_list A=1+V --mca mca_base_env_list_delimiter +", "0v"),
    ("mpiexec -n 1 -gwdir d ./p : -n 1 --wdir . d/p", "found found"),
    ("mpiexec -n 1 --path d p; mpiexec -n 1 -gpath d p", "found found"),
    ("mpiexec -n 1 --abi nonesuch true 2>&1 | grep -c mpich", "1"),
    ("echo '-x V=t' >t; reach -n 1 --tune t; mca --mca a_b c", "0t a_b c"),
    (
        "mpiexec -n 1 --initial-errhandler MPI_ERRORS_RETURN printenv CONVOY_INITIAL_ERRHANDLER",
        "mpi_errors_return",
    ),
    ("out -initial-errhandler ignore | grep -c mpi_errors_are_fatal", "1"),
    (
        "mpiexec -H x --memory-alloc-kinds system,mpi printenv CONVOY_MEMORY_ALLOC_KINDS",
        "system,mpi",
    ),
    (
        "mca --profile /p --trace /t --check --report-transports",
        "mpi_profile /p mpi_trace /t mpi_check 1 btl_base_report true",
    ),
    ("out -trace -n 1 | grep -c 'needs the name of a file'", "1"),
    (
        "echo '#!/bin/sh' >script; cp /bin/true binary
        { out -trace script; out --profile binary; } | grep -c 'is a program'; cat script",
        "2 #!/bin/sh",
    ),
    ("out --exec-agent 'echo b'; out --mca orte_fork_agent 'echo c'", "b echo a c echo a"),
    ("universe -usize 9; MPIEXEC_UNIVERSE_SIZE=7 universe; universe -H x:3 -usize SYSTEM", "9 7 3"),
];

const STREAMS: &[Case] = &[
    ("echo in | mpiexec -n 3 -l --stdin 0,2 cat | sort", "[0] in [2] in"),
    (
        "out --tag-output; out --output tag-d; out --mca orte_tag_output 1",
        "[1,0]<stdout>: a [1,0][me]<stdout>: a [1,0]<stdout>: a",
    ),
    (
        "out -prepend-pattern '%r@%h/%p/%g%%:'; out -prepend-pattern %q | grep -c 'not one of'",
        "0@me/0/0%:a 1",
    ),
    ("{ out --timestamp-output; out --mca orte_timestamp_output 1; } | grep -c '^.20.*] a'", "2"),
    (
        "mpiexec -n 1 --merge-stderr-to-stdout rank say=a; mpiexec -n 1 --output merge rank say=b",
        "a b",
    ),
    ("mpiexec -n 1 --mca iof_base_redirect_app_stderr_to_stdout 1 rank say=a 2>/dev/null", "a"),
    (
        "out --output-filename o:nocopy; out --mca orte_output_filename q; cat {o,q}/1/rank.0/stdout",
        "a a a",
    ),
    ("out --output dir=D,file=F:nocopy; cat D/1/rank.0/stdout F.0", "a a"),
    (
        "echo old >all; mpiexec -n 2 -l -outfile-pattern all -errfile-pattern e.%r rank say=e shell=echo\\ o; sort all e.1",
        "[0] o [1] e [1] o",
    ),
    ("out -outfile-pattern h/x | grep -c 'cannot write under h'", "1"),
    (
        "out --display allocation -H x:2,y; out --display-allocation -H x; out -H x --mca orte_display_alloc 1",
        "x: slots=2 y: slots=1 a x: slots=1 a x: slots=1 a",
    ),
    (
        "{ out --report-bindings; out --mca hwloc_base_report_bindings 1; } | grep -c '^rank 0 on me: bound'",
        "2",
    ),
    ("out --display-topo | grep -c -e ': packages' -e ': L3 caches' -e ': cores'", "3"),
    ("mpiexec -H y:2,x:1 --map-by node -print-rank-map true", "(y:0,2) (x:1)"),
    (
        "mpiexec -H x:2,y -print-all-exitcodes rank init finalize 1:exit=3",
        "Exit codes: [x] 0,3 [y] 0",
    ),
    ("mpiexec -n 1 --report-pid - sh -c 'echo $PPID' | uniq | wc -l", "1"),
    (
        "said mpiexec -n 1 --timeout 0:01 --get-stack-traces sleep 50 | grep -c 'before MPI_Init'",
        "1",
    ),
    ("said mpiexec -n 1 --timeout 1 --report-state-on-timeout sleep 50 | grep -c stacks", "0"),
    ("out --debug 9 | grep -c 'the ranks are 0 to 0'; out --encrypt", "1 a"),
    (
        "echo a-token-that-is-long-enough >t; unshare -rn sh -c 'ip link set lo up; mpiexec --rendezvous localhost:29400 --nodes 1 --node-rank 0 --token-file t -n 1 echo a'",
        "a",
    ),
    ("out --nodes 2 | grep -c 'need --rendezvous'; out --rendezvous x | grep -c HOST:PORT", "1 1"),
    (
        "I_MPI_JOB_TIMEOUT=1 MPIEXEC_TIMEOUT=50 said mpiexec -n 1 sleep 40 | grep -c 'limit of 1 s'",
        "1",
    ),
    ("printf '%s\\n' '-genv V c \\' -l '-n 1 printenv V' >app; mpiexec --app app", "[0] c"),
    ("out --runtime-options 'exec-agent=echo b,show-progress,recoverable=false'", "b echo a"),
    ("out --runtime-options donotlaunch | cut -d: -f1; out --rtos recover", "rank 0 on me a"),
    ("out --forward-signals SIGUSR1,alrm; out --forward-signals WINCH | grep -c 'no other'", "a 1"),
    ("out --timeout 1m; out --timeout 2h", "a a"),
    (
        "for option in '--rtos error-nonzero-status=false' '--mca orte_abort_on_non_zero_status 0'; do
            mpiexec $option -n 2 sh -c 'sleep 0.$((PMI_RANK * 3)); echo $PMI_RANK; exit $((3 - PMI_RANK * 3))' || echo $?
        done | sort",
        "0 0 1 1 3 3",
    ),
    ("out --with-ft no; out --with-ft ulfm; out --with-ft x | grep -c ulfm", "a a 1"),
    (
        "for option in --enable-recovery -dac '-dac --disable-recovery --tag-output' '--mca orte_enable_recovery 1'; do said mpiexec $option -n 1 false | grep -c 'goes on' || true; done",
        "1 1 0 1",
    ),
    ("I_MPI_FAULT_CONTINUE=on said mpiexec -n 1 false | grep -c 'goes on'", "1"),
    (
        "out --checkpoint-every 5m --checkpoint-on usr1 --restarts 2 | grep -c 'need --checkpoint-dir'",
        "1",
    ),
    (
        "mkdir full; touch full/partial; out --checkpoint-dir full | grep -c 'other files'; ls full",
        "1 partial",
    ),
    ("mpiexec -V | cut -d' ' -f2; mpiexec -h | grep -c ^Usage", "(Convoy) 1"),
];

const REMOTE: &[Case] = &[
    ("for name in ssh rsh sge lsf slurm pbs fork; do SLURM_JOB_ID=1 calls -H x -launcher $name; done", "ssh -T x rsh x qrsh -inherit -V x blaunch x srun x ssh -T x"),
    ("calls -H x -launcher-exec other -bootstrap-exec-args '-a 1'", "other -a 1 x"),
    ("I_MPI_HYDRA_BOOTSTRAP=slurm calls -H x; out -launcher slurm | grep -c salloc", "ssh -T x 1"),
    ("calls -H x -enable-x; calls -H x -disable-x", "ssh -X -T x ssh -x -T x"),
    ("echo 'u@x port=2222' >p; calls -f p", "ssh -T -p 2222 u@x"),
    ("export HYDRA_LAUNCHER=rsh; calls -H x; calls -H x --mca plm_rsh_agent other; calls -H x -launcher ssh", "rsh x other x ssh -T x"),
    ("HYDRA_LAUNCHER_EXEC=other HYDRA_LAUNCHER_EXTRA_ARGS=-a calls -H x --mca plm_rsh_args -b", "other -b -a x"),
    ("mca -branch-count 4; I_MPI_HYDRA_BRANCH_COUNT=-1 mca", "routed_radix 4 plm_rsh_no_tree_spawn true"),
    ("HYDRA_IFACE=e0 mca -iface lo", "btl_tcp_if_include e0 btl_tcp_if_include lo"),
    ("MPIEXEC_PORT_RANGE=7:9 mpiexec -n 1 printenv CONVOY_COMMAND_LINE_MCA", "19:btl_tcp_port_min_v41:721:btl_tcp_port_range_v41:3"),
    ("mpiexec -H x --prefix . printenv LD_LIBRARY_PATH", "./lib"),
    ("export SLURM_JOB_NODELIST=x; calls; calls --mca plm rsh; calls --mca plm ^tm", "srun x ssh -T x srun x"),
    // From 23.11, Slurm sets these in every job.
    (
        "export SLURM_JOB_NODELIST=x {OMPI,PRTE}_MCA_plm_slurm_args=--external-launcher \
            HYDRA_BOOTSTRAP=slurm HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher
        calls; calls --mca plm_slurm_args -v; OMPI_MCA_plm_slurm_args=-v calls; calls -launcher ssh",
        "srun --external-launcher x srun -v --external-launcher x srun -v --external-launcher x ssh -T x",
    ),
];

const ALL: [&[Case]; 5] = [HOSTS, CPUS, ENVIRONMENT, STREAMS, REMOTE];

fn check(cases: &[Case]) {
    let topology = convoy_topology::Topology::of_this_host().unwrap();
    let package = topology.objects(convoy_topology::Level::Package).swap_remove(0);
    let cores = convoy_topology::group(&package, convoy_topology::Level::Core);
    let ([first, second, ..], 2..) = (&cores[..], topology.parallelism) else {
        return skip("binding needs two cores in one package").unwrap_or(());
    };
    let scripts =
        cases.iter().map(|(script, _)| format!("({script}\n) 2>&1 | tr -s ' \\n' ' '; echo"));
    let scripts = Vec::from_iter(scripts).join("\n");
    let outcome = shell(&format!("a={} b={}\n{SETUP}\n{scripts}", first[0].id, second[0].id));
    let printed = Vec::from_iter(outcome.ends(0, &[]).stdout.lines().map(str::trim));
    assert_eq!(printed.len(), cases.len(), "{outcome:#?}");
    let wrong = Vec::from_iter(cases.iter().zip(printed).filter(|(case, got)| case.1 != *got));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn settings_for_hosts_are_obeyed() {
    check(HOSTS);
}

#[test]
fn settings_for_cpus_and_memory_are_obeyed() {
    check(CPUS);
}

#[test]
fn settings_for_the_environment_are_obeyed() {
    check(ENVIRONMENT);
}

#[test]
fn settings_for_output_and_reports_are_obeyed() {
    check(STREAMS);
}

#[test]
fn settings_for_reaching_hosts_are_obeyed() {
    check(REMOTE);
}

struct Row {
    names: Vec<String>,
    values: usize,
    help: String,
}

/// Returns the rows of the tables that have this heading over their second column.
fn rows(heading: &str) -> Vec<Row> {
    let row = |line: &str| {
        let (names, help) = line.trim_matches(['|', ' ']).split_once(" | ").unwrap();
        let cells = Vec::from_iter(names.trim_matches('`').split("`, `"));
        let names = cells.iter().map(|cell| cell.split(' ').next().unwrap().into()).collect();
        Row { names, values: cells[0].matches(' ').count(), help: help.into() }
    };
    let tables = shell("convoy manual tables").stdout;
    let chosen = tables.split("\n\n").filter(|it| it.starts_with(&format!("| Name | {heading}")));
    let rows = Vec::from_iter(chosen.flat_map(|table| table.lines().skip(2)).map(row));
    assert!(rows.len() > 20, "{tables}");
    rows
}

/// Returns a command that runs `job` with an option, a variable or a parameter set.
fn with_setting(name: &str, values: usize, job: &str) -> String {
    let name = name.replace('*', "other");
    if name.starts_with('-') {
        format!("mpiexec {name} {} {job}", "value ".repeat(values))
    } else if name.starts_with(char::is_uppercase) {
        format!("{name}=1 mpiexec {job}")
    } else {
        format!("mpiexec --mca {name} 1 {job}")
    }
}

#[test]
fn every_row_that_is_obeyed_has_a_case() {
    let scripts = ALL.iter().copied().flatten().map(|case| case.0).chain([SETUP]);
    let words = scripts.flat_map(|script| script.split([' ', '=', ';']));
    let words = Vec::from_iter(words.map(|word| word.trim_start_matches("OMPI_MCA_")));
    // These need a real cluster or a spawn, and are tested with those.
    let words = [words, vec!["routed_radix", "rmaps_base_inherit"]].concat();
    let is_tested = |name: &String| words.contains(&name.as_str());
    let untested = rows("Meaning").into_iter().filter(|row| !row.names.iter().any(is_tested));
    assert_eq!(Vec::from_iter(untested.map(|row| row.names)), [[""; 0]; 0]);
}

#[test]
fn what_is_passed_over_changes_nothing() {
    let job = "-n 2 sh -c 'grep Cpus_allowed /proc/self/status' | sort";
    let mut script = format!("mpiexec {job} >plain\n");
    for Row { names, values, .. } in rows("Why") {
        for name in names {
            script +=
                &format!("{} | cmp -s - plain || echo {name}\n", with_setting(&name, values, job));
        }
    }
    shell(&script).prints("");
}

#[test]
fn what_is_refused_starts_nothing_and_names_a_remedy() {
    for Row { names, help, .. } in rows("Remedy") {
        let commands =
            names.iter().map(|name| with_setting(name, 0, "echo started") + " && exit\n");
        let outcome = shell(&commands.collect::<String>());
        assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""), "{outcome:#?}");
        assert_eq!(outcome.stderr.lines().count(), names.len(), "{outcome:#?}");
        for (line, name) in outcome.stderr.lines().zip(&names) {
            assert!(line.contains(name.trim_end_matches('*')) && line.ends_with(&help), "{line}");
        }
    }
}

#[test]
fn no_name_has_two_rows() {
    let rows = ["Meaning", "Why", "Remedy"].into_iter().flat_map(rows);
    // An option is the same with one dash or two, and is distinct from a parameter of the same
    // name.
    let names = rows.flat_map(|row| row.names).map(|name| name.replacen("--", "-", 1));
    let mut names = Vec::from_iter(names);
    names.sort();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[test]
fn the_docs_have_the_tables() {
    let docs = [
        include_str!("../../../docs/mpiexec.md"),
        include_str!("../../../docs/other-launchers.md"),
    ];
    for table in shell("convoy manual tables").stdout.split("### ").skip(1) {
        let table = format!("### {}\n", table.trim_end());
        assert!(docs.iter().any(|page| page.contains(&table)), "put this in the docs:\n{table}");
    }
}
