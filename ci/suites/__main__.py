"""Runs the test suites of MPICH, mpi4py and shmem4py on the installation in CONVOY_PREFIX.

The last line counts as skipped the expected failures, the tests that need too much memory, and
those that mpi4py skips.
"""

import argparse
import os
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from . import fortran, gpu, guests, mpi4py, shmem4py, testlist
from .build import CACHE, Tree
from .job import Launcher, Outcome
from .report import Report
from .testlist import Test

DIRECTORIES = "attr coll comm datatype errhan errors ft group info init io mpi_t part pt2pt rma spawn threads topo"
SAMPLE_STRIDE = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="coll, 'coll/red*', mpi4py, mpi4py/spawn or shmem4py (all)")
    add("--fabric", default="sm,tcp", help="the BTLs to run over in turn; sm+tcp mixes (sm,tcp)")
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a setting")
    add("--mpiexec-args", default="", metavar="WORDS", help="as in --mpiexec-args='--host a,b'")
    add("--lists", default="testlist,testlist.dtp", help="MPICH's lists (testlist,testlist.dtp)")
    add("--ranks", help="the sizes of mpi4py's and shmem4py's jobs (1,2,3,4)")
    add("--quick", action="store_true", help="run a sample of MPICH's and mpi4py's suites")
    add("--time-limit", type=int, default=180, metavar="S", help="for tests that set none (180)")
    add("--memory", type=float, default=4, metavar="GB", help="skip tests that need more (4)")
    add("-j", "--jobs", type=int, default=1, help="how many tests run at once (1)")
    add("--toolchain", type=Path, metavar="DIR", help="run the Fortran tests, built by the wrappers in DIR/bin")
    add("--build-only", action="store_true", help="build the programs and stop")
    add("--this-network", action="store_true", help="make no namespace, as in a cluster or guest")
    add("--guests", action="store_true", help="run over verbs, between two emulated guests")
    add("--gpu", action="store_true", help="run the tests that put their buffers on a GPU")
    add("-v", "--verbose", action="store_true", help="print a line for every test")
    return parser.parse_intermixed_args()


def restart_with_only_loopback() -> None:
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@" --this-network'
    os.execvp("unshare", ["unshare", *as_root, "--net", "sh", "-c", script, "sh", *sys.orig_argv])


def choose(tree: Tree, names: list[str], options: argparse.Namespace) -> list[Test]:
    if names:
        tree.configure()
    if options.gpu:
        return testlist.select(tree.root, names, ["testlist.gpu"])
    tests = testlist.select(tree.root, names, ["testlist"] if options.guests else options.lists.split(","))
    small = [test for test in tests if test.is_small]
    return small[::SAMPLE_STRIDE] if options.quick else tests


def run_mpich(tests: list[Test], launcher: Launcher, options: argparse.Namespace, report: Report) -> None:
    one_at_a_time = threading.Lock()

    def attempt(case: tuple[Test, str]) -> Outcome | None:
        test, fabric = case
        too_heavy = test.gigabytes > options.memory or (options.guests and not guests.is_light(test))
        if too_heavy or report.is_never_run(test):
            return None
        # The tests of I/O all give their files the same few names.
        with one_at_a_time if test.gigabytes or test.directory.endswith("io") else nullcontext():
            return launcher.run(test, fabric)

    cases = [(test, fabric) for fabric in options.fabric.split(",") for test in tests]
    with ThreadPoolExecutor(options.jobs) as pool:
        for (test, fabric), outcome in zip(cases, pool.map(attempt, cases), strict=True):
            report.add(test, fabric, outcome)


def run_mpi4py(names: list[str], launcher: Launcher, options: argparse.Namespace, report: Report) -> None:
    suite = mpi4py.Suite(launcher.prefix)
    modules = [name.partition("/")[2] for name in names]
    if "" in modules and options.gpu:
        modules = (gpu.MPI4PY_SAMPLE if options.quick else gpu.MPI4PY_MODULES).split()
    elif "" in modules:
        modules = mpi4py.SAMPLE.split() if options.quick else []
    for fabric in options.fabric.split(","):
        for ranks in map(int, (options.ranks or ("2" if options.quick else "1,2,3,4")).split(",")):
            print(f"Running mpi4py's suite; its output is in {suite.logs(ranks, fabric)}", flush=True)
            tally = suite.run(launcher, modules, ranks, fabric)
            report.add_mpi4py(tally, ranks, fabric, whole=not modules)


def run_shmem4py(names: list[str], launcher: Launcher, options: argparse.Namespace, report: Report) -> None:
    suite = shmem4py.Suite(launcher.prefix)
    modules = [name.partition("/")[2] for name in names]
    by_messages = replace(launcher, arguments=shmem4py.BY_MESSAGES + launcher.arguments)
    for fabric in options.fabric.split(","):
        for ranks in map(int, (options.ranks or "1,2,3,4").split(",")):
            print(f"Running shmem4py's suite; its output is in {suite.logs(ranks, fabric)}", flush=True)
            chosen = launcher if "sm" in fabric.split("+") else by_messages
            report.add_shmem4py(suite.run(chosen, [] if "" in modules else modules, ranks, fabric), ranks, fabric)


def main() -> int:
    options = parse_arguments()
    prefix = Path(os.environ.get("CONVOY_PREFIX", "")).resolve()
    if not (prefix / "include/mpi.h").exists():
        raise SystemExit("set CONVOY_PREFIX to an installation, or run `make conformance`")

    # A sample leaves out Fortran and shmem4py, since building them would take longer than all the rest.
    slow_to_build = [] if options.quick else [*fortran.DIRECTORIES, shmem4py.NAME]
    usual = [*DIRECTORIES.split(), *slow_to_build]
    if options.gpu:
        usual = gpu.MPICH_SAMPLE if options.quick else gpu.MPICH_DIRECTORIES
    names = options.names or (fortran.DIRECTORIES if options.toolchain else [*usual, mpi4py.NAME])
    shmem4py_names = [name for name in names if name.partition("/")[0] == shmem4py.NAME]
    mpi4py_names = [name for name in names if name.partition("/")[0] == mpi4py.NAME]
    fortran_names = [name for name in names if name.partition("/")[0] in fortran.DIRECTORIES]
    directories = [name for name in names if name not in mpi4py_names + shmem4py_names + fortran_names]
    # Every suite is fetched now, before the restart in a namespace that has only loopback.
    trees = {Tree(prefix): directories, fortran.FortranTree(prefix, options.toolchain): fortran_names}
    chosen = {tree: choose(tree, names, options) for tree, names in trees.items()}
    if mpi4py_names:
        mpi4py.Suite(prefix).build()
    if shmem4py_names:
        shmem4py.Suite(prefix).build()
    if not (options.guests and options.this_network):
        for tree, tests in chosen.items():
            tree.build(test.program for test in tests)
    if options.build_only:
        return 0
    if not options.this_network:
        (guests.restart_there if options.guests else restart_with_only_loopback)()

    if options.gpu:
        gpu.set_up(prefix, CACHE / "gpu")
    settings = [word for setting in options.mca for word in ("--mca", *setting)]
    arguments = settings + shlex.split(options.mpiexec_args)
    if options.guests:
        options.fabric, arguments = "verbs", arguments + guests.MPIEXEC_ARGUMENTS
    report = Report(options.verbose, options.toolchain)
    for tree, tests in chosen.items():
        launcher = Launcher(prefix, tree, arguments, options.time_limit)
        run_mpich(tests, launcher, options, report)
    if mpi4py_names:
        run_mpi4py(mpi4py_names, launcher, options, report)
    if shmem4py_names:
        run_shmem4py(shmem4py_names, launcher, options, report)
    report.summarise()
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
