"""Runs MPICH's test suite on the installation in CONVOY_PREFIX.

The last line counts as skipped the expected failures and the tests that need too much memory.
"""

import argparse
import os
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from . import testlist
from .build import Tree
from .job import Launcher, Outcome
from .report import Report
from .testlist import Test

DIRECTORIES = "attr coll comm datatype errhan group info init mpi_t pt2pt topo"
SAMPLE_STRIDE = 8


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"coll, or 'coll/red*' (default: {DIRECTORIES})")
    add("--fabric", default="sm,tcp", help="the BTLs to run over, one by one (default: sm,tcp)")
    add("--mca", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a setting")
    add("--mpiexec-args", default="", metavar="WORDS", help="as in --mpiexec-args='--host a,b'")
    add("--lists", default="testlist", help="the lists to read, as in testlist,testlist.dtp")
    add("--quick", action="store_true", help=f"run one small test in {SAMPLE_STRIDE}")
    add("--time-limit", type=int, default=180, metavar="S", help="for tests that set none (180)")
    add("--memory", type=float, default=4, metavar="GB", help="skip tests that need more (4)")
    add("-j", "--jobs", type=int, default=1, help="how many tests run at once (1)")
    add("--build-only", action="store_true", help="build the programs and stop")
    add("--this-network", action="store_true", help="make no namespace, as in a cluster or guest")
    add("-v", "--verbose", action="store_true", help="print a line for every test")
    return parser.parse_intermixed_args()


def restart_with_only_loopback() -> None:
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@" --this-network'
    os.execvp("unshare", ["unshare", *as_root, "--net", "sh", "-c", script, "sh", *sys.orig_argv])


def run(tests: list[Test], launcher: Launcher, options: argparse.Namespace) -> Report:
    one_large_test = threading.Lock()

    def attempt(case: tuple[Test, str]) -> Outcome | None:
        test, fabric = case
        if test.gigabytes > options.memory:
            return None
        with one_large_test if test.gigabytes else nullcontext():
            return launcher.run(test, fabric)

    report = Report(testlist.expected_failures(), options.verbose)
    cases = [(test, fabric) for fabric in options.fabric.split(",") for test in tests]
    with ThreadPoolExecutor(options.jobs) as pool:
        for (test, fabric), outcome in zip(cases, pool.map(attempt, cases), strict=True):
            report.add(test, fabric, outcome)
    return report


def main() -> int:
    options = parse_arguments()
    prefix = Path(os.environ.get("CONVOY_PREFIX", "")).resolve()
    if not (prefix / "include/mpi.h").exists():
        raise SystemExit("set CONVOY_PREFIX to an installation, or run `make conformance`")

    tree = Tree(prefix)
    tree.configure()
    names = options.names or DIRECTORIES.split()
    tests = testlist.select(tree.root, names, options.lists.split(","))
    if options.quick:
        small = [test for test in tests if not test.gigabytes and not test.one("timeLimit")]
        tests = small[::SAMPLE_STRIDE]
    if not options.this_network and not options.build_only:
        restart_with_only_loopback()
    tree.build(test.program for test in tests)
    if options.build_only:
        return 0

    settings = [word for setting in options.mca for word in ("--mca", *setting)]
    arguments = settings + shlex.split(options.mpiexec_args)
    report = run(tests, Launcher(prefix, tree, arguments, options.time_limit), options)
    report.summarise()
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
