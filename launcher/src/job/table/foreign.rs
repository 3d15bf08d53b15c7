//! The other launchers' options that mpiexec ignores or refuses.

use super::Row;

pub const IGNORED: &[Row] = rows! { Ignored:
    "--allow-run-as-root" "" "Root needs no permission.";
    "-q --quiet | -silent-abort" "" "Mpiexec speaks only of what goes wrong.";
    "-v --verbose -d --debug-devel --debug-daemons --debug-daemons-file --leave-session-attached --show-progress" ""
        "These trace another launcher's own work. What a failing remote shell says is always shown.";
    "--no-aggregate-help" "" "It only repeats warnings for each rank.";
    "--noprefix --no-app-prefix" "" "Search paths are changed only by `--prefix`.";
    "--pmix-prefix --app-pmix-prefix" "DIR" "`CONVOY_PMIX_LIBRARY` names the PMIx library.";
    "--novm --hetero-nodes --do-not-resolve --use-regexp --fwd-mpirun-port --set-sid" ""
        "These tune Open MPI's daemons. Each of Convoy's agents reads its own host, and opens no port to the network.";
    "--personality" "NAME" "Mpiexec takes every launcher's options.";
    "--tmpdir" "DIR" "A job has no session directory.";
    "--stream-buffering" "MODE" "It changes only when output shows.";
    "--gpu-support" "BOOLEAN" "GPU buffers work once the program has loaded a driver.";
    "| -ordered-output" "" "Lines are never mixed.";
    "| -noconf" "" "Mpiexec reads no file of default options.";
    "| -localhost" "NAME" "Agents answer through the remote shell, and need no name for this host.";
    "| -enable-hostname-propagation -disable-hostname-propagation" "" "Ranks exchange addresses, not names.";
    "| -demux -topolib" "NAME" "These choose libraries that Convoy does without.";
    "| -pmi-connect" "MODE" "Ranks do not reach mpiexec through PMI.";
    "| -pmi-port -pmi-aggregate -pmi-noaggregate" "" "The same.";
    "| -rdma -RDMA -dapl -DAPL -ib -IB -tmi -TMI -mx -MX -psm -PSM -psm2 -PSM2 -opa -OPA -ofi -OFI" ""
        "Convoy takes the fastest network that it has a transport for.";
};

pub const REFUSED: &[Row] = rows! { Refused:
    "--add-host --add-hostfile" "" "Give all of the hosts with `--host` or `--hostfile`.";
    "--arch --max-vm-size | -order-nodes" "" "Name the hosts, in order, with `--host` or `--hostfile`.";
    "--file" "" "Put the programs and their options in a file for `--app`.";
    "--cartofile -cf --slot-list | -rankmap -use-app-topology" "" "Place the ranks with `--rankfile` or `--cpu-set`.";
    "| -cpu-bind" "" "List each rank's CPUs with `-bind-to user:0+1,2+3`.";
    "--preload-binary --preload-files" "" "Put the files on a shared file system, or copy them to each host first.";
    "--set-cwd-to-session-dir" "" "Name a directory with `--wdir`.";
    "--index-argv-by-rank" "" "Read the rank from `CONVOY_RANK`.";
    "| -ilp64" "" "MPI's integers have 32 bits. Declare them with `MPI_INTEGER_KIND`, and compile again.";
    "| -umask" "" "Call `umask` in a wrapper script.";
    "--pset" "" "Tell the programs apart by `MPI_APPNUM`.";
    "--xml --xml-file" "" "Use `--tag-output` or `--output-filename`.";
    "| -output-from" "" "Use `-outfile-pattern out.%r`, and read that rank's file.";
    "--xterm" "" "Start those ranks as a program of their own: `-n 1 xterm -e ./app : -n 3 ./app`.";
    "--debugger --tv | -gdb -gdba -gdb-args -tva -idb -ddt" ""
        "Give `--debug RANK`, or start mpiexec under a parallel debugger, which finds the ranks through MPIR.";
    "--stop-on-exec --stop-in-init --stop-in-app --output-proctable" ""
        "Give `--debug RANK`, or start mpiexec under a debugger that speaks MPIR. `convoy why` shows process ids.";
    "| -gtool -gtoolfile" "" "Put the tool's command before the program, with `:` between the ranks that differ.";
    "| -aps -mps -trace-imbalance -trace-collectives -trace-pt2pt" "" "Use `--profile FILE.html` or `--trace FILE.json`.";
    "--continuous --max-restarts" ""
        "No rank is restarted alone. Use `--with-ft ulfm`, or `--checkpoint-dir` with `--restarts`.";
    "--report-child-jobs-separately" "" "Have the spawned program exit with 0 if its failure is not to count.";
    "--spawn-timeout" "" "Use `--timeout`, or ssh's `ConnectTimeout` in `plm_rsh_args`.";
    "--launch-agent | -hybrid-hosts" "" "Say where Convoy is on other hosts with `--prefix`.";
    "--ompi-server --report-uri | -nameserver" ""
        "Leave it out: jobs that share a home directory find each other's published names.";
    "--report-events" "" "Watch a job with `convoy ps` and `convoy why`.";
    "--dvm --dvm-uri --hnp --terminate --system-server --daemonize --singleton --keepalive --test-suicide" ""
        "There are no lasting daemons. Run mpiexec once for each job.";
};
