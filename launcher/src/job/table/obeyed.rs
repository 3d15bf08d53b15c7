//! The options that mpiexec obeys.
//!
//! In a row's action, `o` is the options and `v` holds the values that were given.

use convoy_topology::Level;

use super::values::*;
use super::{Row, directives};
use crate::job::environment::Inheritance;
use crate::job::options::{InfoOption, StdinTarget};
use crate::job::pattern::Pattern;
use crate::plan::cpuset::CpuSet;
use crate::plan::hostfile::{self, Slots};
use crate::plan::policy::{MapBy, PerHost, Policy};
use crate::plan::soft::SoftCounts;
use crate::rendezvous::Address;
use crate::shell;
use crate::text::{match_keyword, parse_count};

pub const PROGRAM: &[Row] = obeyed! {
    "-n -np -c" "N" "How many ranks to start. The default is one for each slot."
        |o, v| o.current_app.count = Some(parse_positive(&v[0])?);
    "--soft" "A:B,C" "Start the most ranks that fit the slots, of those numbers up to `-n`."
        |o, v| o.current_app.soft = Some(SoftCounts::parse(as_utf8(&v[0])?)?);
    "-H --host | -hosts -hostlist" "A:2,B" "Hosts and their slots. A bare name is one slot. With a hostfile, it picks from the file."
        |o, v| o.current_app.hosts.list.extend(hostfile::parse_list(as_utf8(&v[0])?)?);
    "| -hosts-group" "RANGES" "Hosts such as `n[01-05],m`, with a slot for each core."
        |o, v| o.current_app.hosts.list.extend(parse_host_ranges(&v[0])?);
    "--hostfile --machinefile | -machine" "FILE"
        "Lines of `name slots=4 max_slots=8` or `name:4`. A bare name is a slot for each core, but one slot with `-machine`, or with `-machinefile` and an option of Hydra's own."
        |o, v| o.current_app.hosts.files.push(hostfile(&v[0], Slots::Cores));
    "| -f" "FILE" "The same, and a bare name is always one slot."
        |o, v| o.current_app.hosts.files.push(hostfile(&v[0], Slots::Count(1)));
    "--default-hostfile" "FILE" "`--hostfile`, for programs that have none."
        |o, v| o.default_hostfile = Some(hostfile(&v[0], Slots::Cores));
    "--wdir -wd" "DIR" "The working directory. The default is mpiexec's."
        |o, v| o.current_app.directory = Some(v[0].clone().into());
    "--path" "DIR:DIR" "Where to look for the program first."
        |o, v| o.current_app.search_directories.extend(std::env::split_paths(&v[0]));
    "| -env" "NAME VALUE" "Set a variable."
        |o, v| o.current_app.environment.exports.push(variable_assignment(&v[0], &v[1])?);
    "| -envlist" "A,B" "Pass only these variables on to other hosts."
        |o, v| o.current_app.environment.forward_only(parse_variable_names(&v[0])?);
    "| -envall -envuser" "" "Pass the whole environment on to other hosts."
        |o, _| o.current_app.environment.inheritance = Some(Inheritance::All);
    "| -envnone" "" "Pass none of it on, even on this host."
        |o, _| o.current_app.environment.inheritance = Some(Inheritance::Nothing);
    "| -envexcl" "A,B" "Do not pass these variables on."
        |o, v| o.current_app.environment.unset.extend(parse_variable_names(&v[0])?);
};

pub const PLACEMENT: &[Row] = obeyed! {
    "--map-by --mapby" "POLICY" "`slot` (default), `node`, an object such as `numa` or `l3cache`, `ppr:N:OBJECT`, `seq` or `pe-list=LIST`. Add `:PE=N` for N cores a rank."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_mapping)?;
    "--rank-by --rankby" "POLICY" "Number the placed ranks by `slot`, `node`, `fill`, `span` or an object."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_ranking)?;
    "--bind-to --bindto" "OBJECT" "`none`, an object, `cpu-list:ordered`, `rr` or `user:0+1,2+3`. By default ranks share out the allowed CPUs."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_binding)?;
    "| -binding" "PROPERTIES" "Pin as Intel MPI does: `pin=`, `cell=`, `map=`, `domain=` and `order=`, with `;` between."
        |o, v| change_policy_with_text(o, &v[0], Policy::set_intel_binding)?;
    "--rankfile -rf" "FILE" "Lines of `rank 0=HOST slot=CORES`."
        |o, v| set_rankfile(o, &v[0]);
    "--cpu-set --cpu-list" "LIST" "Use only these cores of each host, counting the allowed ones from 0."
        |o, v| change_policy_with_value(o, CpuSet::parse_logical(as_utf8(&v[0])?)?, |policy, set| policy.cpu_set = Some(set));
    "--cpus-per-proc --cpus-per-rank" "N" "Bind each rank to N cores."
        |o, v| change_policy_with_value(o, parse_positive(&v[0])?, |policy, cpus| policy.cpus_per_rank = Some(cpus));
    "| -membind" "POLICY" "Take memory from NUMA nodes: `firsttouch` (default), `bind:LIST` or `interleave:LIST`."
        |o, v| o.memory = parse_memory_policy(as_utf8(&v[0])?)?;
    "--gpus-per-rank | -gpus-per-proc" "N" "Let each rank see only the N GPUs nearest to its cores, or with `auto` all."
        |o, v| set_gpus_per_rank(o, &v[0])?;
    "-N --npernode" "N" "N ranks on each host."
        |o, v| set_per_host(o, PerHost::AtMost(parse_positive(&v[0])?));
    "--pernode" "" "One rank on each host."
        |o, _| set_per_host(o, PerHost::AtMost(1));
    "--npersocket" "N" "N ranks on each package."
        |o, v| set_map_by(o, MapBy::PerObject(parse_positive(&v[0])?, Level::Package));
    "--ppr" "N:OBJECT" "N ranks on each object."
        |o, v| apply_option(o, "--map-by", format!("ppr:{}", as_utf8(&v[0])?))?;
    "| -ppn -perhost -grr" "N" "N ranks on each host in turn, going round again if need be."
        |o, v| set_per_host(o, parse_ppn(&v[0])?);
    "| -rr" "" "One rank on each host in turn."
        |o, _| apply_option(o, "-ppn", "1")?;
    "--byslot" "" "`--map-by slot`."
        |o, _| apply_option(o, "--map-by", "slot")?;
    "--bynode" "" "`--map-by node`."
        |o, _| apply_option(o, "--map-by", "node")?;
    "--bycore" "" "`--map-by core`."
        |o, _| apply_option(o, "--map-by", "core")?;
    "--bysocket" "" "`--map-by package`."
        |o, _| apply_option(o, "--map-by", "package")?;
    "--bind-to-core" "" "`--bind-to core`."
        |o, _| apply_option(o, "--bind-to", "core")?;
    "--bind-to-socket" "" "`--bind-to package`."
        |o, _| apply_option(o, "--bind-to", "package")?;
    "--bind-to-none" "" "`--bind-to none`."
        |o, _| apply_option(o, "--bind-to", "none")?;
    "--use-hwthread-cpus" "" "Count hardware threads as CPUs, in place of cores."
        |o, _| change_policy(o, |policy| policy.hwthreads_as_cpus = true);
    "--oversubscribe" "" "Allow more ranks than slots. This is the default."
        |o, _| change_policy(o, |policy| policy.no_oversubscription = false);
    "--nooversubscribe" "" "Refuse more ranks than slots."
        |o, _| change_policy(o, |policy| policy.no_oversubscription = true);
    "--nolocal | -skip-launch-node" "" "Put no rank on mpiexec's own host."
        |o, _| change_policy(o, |policy| policy.no_local = true);
};

pub const ENVIRONMENT: &[Row] = obeyed! {
    "-x --set-env" "NAME[=VALUE]" "Set a variable, or pass it on to other hosts; `NAME*` passes on all that match. After `:`, for that program only."
        |o, v| add_export(o, &v[0])?;
    "--unset-env" "NAME" "Keep a variable from the ranks, or with `NAME*` all that match."
        |o, v| o.current_environment().unset.push(v[0].clone());
    "--prepend-env" "NAME[:] VALUE" "Put a value and that separator before mpiexec's value of a variable."
        |o, v| extend_variable(o, v, |old, separator, new| [new, separator, old])?;
    "--append-env" "NAME[:] VALUE" "The same, but after it."
        |o, v| extend_variable(o, v, |old, separator, new| [old, separator, new])?;
    "| -genv" "NAME VALUE" "Set a variable for every program."
        |o, v| o.environment.exports.push(variable_assignment(&v[0], &v[1])?);
    "| -genvlist" "A,B" "`-envlist` for every program."
        |o, v| o.environment.forward_only(parse_variable_names(&v[0])?);
    "--fwd-environment | -genvall -genvuser" "" "`-envall` for every program."
        |o, _| o.environment.inheritance = Some(Inheritance::All);
    "| -genvnone" "" "`-envnone` for every program."
        |o, _| o.environment.inheritance = Some(Inheritance::Nothing);
    "| -genvexcl" "A,B" "`-envexcl` for every program."
        |o, v| o.environment.unset.extend(parse_variable_names(&v[0])?);
    "| -gwdir" "DIR" "`--wdir` for every program."
        |o, v| o.directory = Some(v[0].clone().into());
    "| -gpath" "DIR:DIR" "`--path` for every program."
        |o, v| o.search_directories.extend(std::env::split_paths(&v[0]));
    "--abi" "NAME" "Put Convoy under a script or interpreter that uses the `mpich`, `openmpi` or `standard` ABI."
        |o, v| o.environment.exports.push(crate::abi::export_for_option(&v[0])?);
    "--mca --gmca --omca --gomca --prtemca --pmixmca --gpmixmca" "NAME VALUE" "Set an MCA parameter."
        |o, v| set_mca_parameter(o, as_utf8(&v[0])?, as_utf8(&v[1])?);
    "--tune --am --amca" "FILE,..." "Read MCA parameters and `-x` lines from files, which other hosts need not have."
        |o, v| o.tune.extend(as_utf8(&v[0])?.split(',').map(Into::into));
    "--initial-errhandler" "NAME" "The first error handler: `mpi_errors_are_fatal`, `mpi_errors_abort` or `mpi_errors_return`."
        |o, v| {
            let names = "mpi_errors_are_fatal mpi_errors_abort mpi_errors_return";
            export_value(o, "CONVOY_INITIAL_ERRHANDLER", match_keyword(&full_error_handler_name(&v[0])?, names)?)
        };
    "--memory-alloc-kinds" "LIST" "The kinds of memory that the program asks MPI to support."
        |o, v| export_value(o, "CONVOY_MEMORY_ALLOC_KINDS", as_utf8(&v[0])?);
};

pub const STREAMS: &[Row] = obeyed! {
    "--stdin | -s" "RANKS" "Who gets standard input: ranks such as `0,2-3` (default 0), `all` or `none`."
        |o, v| o.stdin = StdinTarget::parse(as_utf8(&v[0])?)?;
    "--output" "LIST" "Any of `tag`, `tag-detailed`, `timestamp`, `merge`, `dir=DIR` and `file=NAME`. Add `:nocopy` to write only the files."
        |o, v| directives::apply_output_directives(o, as_utf8(&v[0])?)?;
    "--tag-output" "" "Begin each line with `[1,RANK]<stdout>:`."
        |o, _| o.style.tag = true;
    "| -l -prepend-rank" "" "Begin each line with `[RANK]`."
        |o, _| o.style.prefix = Some(Pattern::parse("[%r] ")?);
    "| -prepend-pattern" "PATTERN" "Begin each line with this, where `%r` is the rank, `%h` its host, `%p` the host's number, `%g` the job's and `%t` the time."
        |o, v| o.style.prefix = Some(Pattern::parse(as_utf8(&v[0])?)?);
    "--timestamp-output | -prepend-timestamp" "" "Begin each line with the time."
        |o, _| o.style.timestamp = true;
    "--merge-stderr-to-stdout" "" "Send the ranks' standard error to standard output."
        |o, _| o.style.merge_stderr = true;
    "--output-filename --output-directory" "DIR" "Also write output to `DIR/1/rank.N/stdout` and `stderr`. `DIR:nocopy` writes it only there."
        |o, v| set_output_directory(o, &v[0]);
    "| -outfile-pattern -outfile" "PATTERN" "Send standard output to files with such names."
        |o, v| o.style.stdout = Some(Pattern::parse(as_utf8(&v[0])?)?);
    "| -errfile-pattern -errfile" "PATTERN" "The same for standard error."
        |o, v| o.style.stderr = Some(Pattern::parse(as_utf8(&v[0])?)?);
};

pub const REPORTS: &[Row] = obeyed! {
    "--display" "LIST" "Any of `allocation`, `map`, `bindings` and `topo`."
        |o, v| directives::apply_display_directives(o, as_utf8(&v[0])?)?;
    "--report-bindings --display-map --display-devel-map --display-diffable-map" "" "Show each rank's host and CPUs on standard error."
        |o, _| o.display.bindings = true;
    "--display-allocation --display-devel-allocation" "" "Show the hosts and their slots there."
        |o, _| o.display.allocation = true;
    "--display-topo" "" "Show the hosts' packages, NUMA nodes, caches and cores there."
        |o, _| o.display.topology = true;
    "--do-not-launch" "" "Show each rank's host and CPUs on standard output, and start no rank."
        |o, _| o.dry_run = true;
    "| -print-rank-map" "" "Show each host's ranks on standard output."
        |o, _| o.display.rank_map = true;
    "| -print-all-exitcodes" "" "At the end, show each rank's exit status there."
        |o, _| o.display.exit_codes = true;
    "--report-transports | -prot" "" "At the end, show which BTL and interface each pair of hosts used."
        |o, _| set_mca_parameter(o, "btl_base_report", "true");
    "--report-pid" "FILE" "Write mpiexec's process id to a file, to standard output (`-`) or to standard error (`+`)."
        |o, v| o.display.pid_file = Some(v[0].clone().into());
    "--report-state-on-timeout" "" "At the time limit, show what each rank waits for, as `convoy why` does. This is the default."
        |_, _| {};
};

pub const TOOLS: &[Row] = obeyed! {
    "--profile" "FILE.html" "Write a page of where the time went, and who sent what to whom."
        |o, v| set_mca_parameter(o, "mpi_profile", &absolute_output_path(&v[0])?);
    "--trace" "FILE.json" "Write a timeline of the MPI calls, which Perfetto opens."
        |o, v| set_mca_parameter(o, "mpi_trace", &absolute_output_path(&v[0])?);
    "--check | -check-mpi" "" "End the job at a mistake in its use of MPI, and name the ranks and calls."
        |o, _| set_mca_parameter(o, "mpi_check", "1");
    "--get-stack-traces" "" "Show the ranks' stacks at the time limit, and that of a rank that crashes."
        |o, _| set_mca_parameter(o, "odls_base_stack_traces", "1");
    "--debug" "RANK" "Run this rank under gdb, on the terminal."
        |o, v| o.debugged_rank = Some(parse_count(as_utf8(&v[0])?, 0)?);
    "--exec-agent" "COMMAND" "Run each rank under this command."
        |o, v| o.wrapper = shell::split(as_utf8(&v[0])?)?;
};

pub const REMOTE: &[Row] = obeyed! {
    "| -launcher -bootstrap" "NAME" "How to reach other hosts: `ssh`, `rsh`, `slurm`, `sge`, `lsf`, or `fork`, which runs them all here."
        |o, v| o.remote_shell_options.set_launcher(as_utf8(&v[0])?)?;
    "| -launcher-exec -bootstrap-exec -rsh" "FILE" "The program that does so."
        |o, v| o.remote_shell_options.program = Some(as_utf8(&v[0])?.into());
    "| -bootstrap-exec-args" "ARGUMENTS" "More arguments for it."
        |o, v| o.remote_shell_options.arguments.extend(shell::split(as_utf8(&v[0])?)?);
    "| -enable-x" "" "Have ssh forward X11."
        |o, _| o.remote_shell_options.forward_x11 = Some(true);
    "| -disable-x" "" "Have it not do so."
        |o, _| o.remote_shell_options.forward_x11 = Some(false);
    "| -branch-count" "N" "How many hosts each host logs in to. With 0 or less, mpiexec's logs in to all."
        |o, v| set_branch_count(o, &v[0])?;
    "| -rmk" "NAME" "With `user`, pass over a batch system's allocation. Any other is found unasked."
        |o, v| o.ignore_batch_allocation = match_keyword(as_utf8(&v[0])?, "user slurm pbs lsf sge ll cobalt flux")? == "user";
    "| -iface" "NAME" "The network interface for TCP."
        |o, v| set_mca_parameter(o, "btl_tcp_if_include", as_utf8(&v[0])?);
    "--prefix" "DIR" "Where Convoy is installed on other hosts. Its `bin` and `lib` join the ranks' search paths there."
        |o, v| o.prefix = Some(v[0].clone().into());
    "--encrypt" "" "Encrypt and authenticate all traffic between hosts."
        |o, _| set_mca_parameter(o, convoy_core::encryption::PARAMETER, "1");
};

pub const RENDEZVOUS: &[Row] = obeyed! {
    "--rendezvous" "HOST:PORT" "Form one job with the same command on other hosts, and no ssh. HOST leads it. All need the same secret in `CONVOY_TOKEN`."
        |o, v| o.rendezvous.address = Some(Address::parse(as_utf8(&v[0])?)?);
    "--nodes" "N" "How many hosts meet there."
        |o, v| o.rendezvous.host_count = Some(parse_positive(&v[0])?);
    "--node-rank" "N" "This host's place among them, from 0. The default is the platform's, or else the order of their names."
        |o, v| o.rendezvous.node_rank = Some(parse_count(as_utf8(&v[0])?, 0)?);
    "--token-file" "FILE" "Read the secret from this file."
        |o, v| o.rendezvous.token_file = Some(v[0].clone().into());
};

pub const SAVING: &[Row] = obeyed! {
    "--checkpoint-dir" "DIR" "Make the job savable, into this folder on a shared file system."
        |o, v| o.saving.directory = Some(absolute_output_path(&v[0])?.into());
    "--checkpoint-every" "TIME" "Save it this often: seconds, `30m`, `2h` or `1:30:00`."
        |o, v| o.saving.policy.every_seconds = Some(parse_time(as_utf8(&v[0])?)?);
    "--checkpoint-on" "SIGNAL" "On this signal, such as `USR1` or `TERM`, save it and stop with status 75."
        |o, v| o.saving.policy.signal = Some(directives::parse_warning_signal(as_utf8(&v[0])?)?);
    "--restarts" "N" "When it loses a rank or a host, resume it from its last checkpoint, up to N times."
        |o, v| o.saving.policy.restarts = Some(parse_count(as_utf8(&v[0])?, 0)?);
};

pub const JOB: &[Row] = obeyed! {
    "--timeout" "TIME" "End the job after this long (seconds, `30m` or `1:30:00`), with status 110. The default is `MPIEXEC_TIMEOUT`; 0 is never."
        |o, v| o.timeout = Some(parse_time(as_utf8(&v[0])?)?);
    "--app | -configfile" "FILE" "Read programs and their options from a file, one a line."
        |o, v| o.appfile = Some(v[0].clone().into());
    "| -usize" "N" "`MPI_UNIVERSE_SIZE`. The default, also for `SYSTEM` and `INFINITE`, is the number of slots."
        |o, v| o.universe_size = parse_universe_size(&v[0])?;
    "--runtime-options --rtos" "LIST" "Any of `donotlaunch`, `timeout=`, `exec-agent=`, `fwd-environment` and Open MPI's others, each as the option of that name."
        |o, v| directives::apply_runtime_directives(o, as_utf8(&v[0])?)?;
    "--forward-signals" "LIST" "Check that mpiexec passes these signals on to the ranks."
        |_, v| directives::check_forward_signals(as_utf8(&v[0])?)?;
    "--with-ft" "ulfm" "With `ulfm` or `mpi`, go on when ranks or hosts die. `no` is the default."
        |o, v| set_fault_tolerance(o, as_utf8(&v[0])?)?;
    "--enable-recovery" "" "`--with-ft ulfm`."
        |o, _| set_fault_tolerance(o, "ulfm")?;
    "| -disable-auto-cleanup -dac" "" "The same, but the first rank to die sets the exit status."
        |o, _| {
            set_fault_tolerance(o, "ulfm")?;
            o.failed_ranks_set_status = true;
        };
    "--disable-recovery | -enable-auto-cleanup" "" "`--with-ft no`."
        |o, _| set_fault_tolerance(o, "no")?;
    "-V --version | -info" "" "Show the version."
        |o, _| o.info_option = Some(InfoOption::Version);
    "-h --help" "" "Show this help."
        |o, _| o.info_option = Some(InfoOption::Help);
};
