"""Sorts outcomes into passed, failed and skipped, and prints them."""

import textwrap
from collections import Counter, defaultdict
from pathlib import Path

from . import mpi4py, shmem4py
from .job import Outcome
from .testlist import EXPECTED_FAILURES, NOT_RUN, Test, expected_failures

COLUMNS = ("passed", "failed", "expected", "skipped")
PASSES_UNEXPECTEDLY = f"passes; take it off its list in {EXPECTED_FAILURES}"
TRANSCRIPT_LINES = 12


class Report:
    def __init__(self, verbose: bool, toolchain: Path | None) -> None:
        # A toolchain has a list of its own if its failures differ from the usual ones.
        own = f"toolchains/{toolchain.name}" if toolchain else None
        fortran = own if own and (EXPECTED_FAILURES / f"{own}.txt").exists() else "mpich-fortran"
        self.expected = expected_failures("mpich") | expected_failures(fortran)
        self.verbose = verbose
        self.rows: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.failures: list[str] = []

    def is_never_run(self, test: Test) -> bool:
        return self.expected.get(test.program, "").startswith(NOT_RUN)

    def add(self, test: Test, fabric: str, outcome: Outcome | None) -> None:
        """Counts a test. `outcome` is None if the test was not run."""
        listed = self.expected.get(test.program) or self.expected.get(f"{test.program}:{fabric}")
        if outcome is None and listed:
            column, detail = "expected", listed
        elif outcome is None:
            column, detail = "skipped", f"needs {test.gigabytes} GB" if test.gigabytes else "too slow here"
        elif outcome.fault is None and listed:
            column, detail = "failed", PASSES_UNEXPECTEDLY
        elif outcome.fault is None:
            column, detail = "passed", f"{outcome.seconds:.1f} s"
        elif listed:
            column, detail = "expected", listed
        else:
            column, detail = "failed", outcome.fault
        self.rows[fabric, test.directory][column] += 1

        line = f"{column:9} {fabric:5} {test}: {detail}"
        if self.verbose or column == "failed":
            print(line, flush=True)
        if outcome and column == "failed":
            self.failures.append(line)
            head = outcome.transcript.splitlines(keepends=True)[:TRANSCRIPT_LINES]
            print(textwrap.indent("".join(head), "    "), flush=True)

    def add_mpi4py(self, results: mpi4py.Results, ranks: int, fabric: str, whole: bool) -> None:
        """Counts one run, which is of the `whole` suite or of some of its modules."""
        name, skips = f"{mpi4py.NAME} -n {ranks}", results.skipped.total()
        left_out = mpi4py.not_run()
        listed = expected_failures(mpi4py.NAME).keys() - left_out
        faults = sorted(results.failed - listed) + ([results.fault] if results.fault else [])
        if whole and not results.fault:
            faults += [f"{test} {PASSES_UNEXPECTEDLY}" for test in sorted(listed - results.failed)]
            if skips > mpi4py.MOST_SKIPS.get(ranks, skips):
                faults.append(f"skips {skips} tests, and MPICH only {mpi4py.MOST_SKIPS[ranks]}")
        self.rows[fabric, name].update(
            passed=max(results.ran - skips - len(results.failed), 0),
            failed=len(faults),
            expected=len(results.failed & listed) + whole * len(left_out),
            skipped=skips,
        )
        self.failures += [f"{'failed':9} {fabric:5} {name}: {fault}" for fault in faults]
        for reason, count in results.skipped.most_common() if self.verbose else []:
            print(f"{'skipped':9} {fabric:5} {name}: {count} for {reason}", flush=True)

    def add_shmem4py(self, results: mpi4py.Results, ranks: int, fabric: str) -> None:
        """Counts one run. The library has all that the suite tests, so a skip is a fault."""
        name, skips = f"{shmem4py.NAME} -n {ranks}", results.skipped.total()
        faults = sorted(results.failed) + ([results.fault] if results.fault else [])
        faults += [f"skips {count} tests for {reason}" for reason, count in results.skipped.items()]
        self.rows[fabric, name].update(passed=max(results.ran - skips - len(results.failed), 0), failed=len(faults))
        self.failures += [f"{'failed':9} {fabric:5} {name}: {fault}" for fault in faults]

    def summarise(self) -> None:
        print(*self.failures, sep="\n")
        print(f"{'fabric':8}{'directory':18}", *(f"{column:>9}" for column in COLUMNS))
        for (fabric, directory), row in self.rows.items():
            print(f"{fabric:8}{directory:18}", *(f"{row[column]:9}" for column in COLUMNS))
        total = sum(self.rows.values(), Counter[str]())
        skipped = total["expected"] + total["skipped"]
        print(f"{total['passed']} passed, {total['failed']} failed, {skipped} skipped")
