"""Sorts outcomes into passed, failed and skipped, and prints them."""

import textwrap
from collections import Counter, defaultdict

from .job import Outcome
from .testlist import EXPECTED_FAILURES, Test

COLUMNS = ("passed", "failed", "expected", "too large")
TRANSCRIPT_LINES = 12


class Report:
    def __init__(self, expected: dict[str, str], verbose: bool) -> None:
        self.expected = expected
        self.verbose = verbose
        self.rows: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.failures: list[str] = []

    def add(self, test: Test, fabric: str, outcome: Outcome | None) -> None:
        """Counts a test. It has no outcome if it needs too much memory to run."""
        listed = self.expected.get(test.program) or self.expected.get(f"{test.program}:{fabric}")
        if outcome is None:
            column, detail = "too large", f"needs {test.gigabytes} GB"
        elif outcome.fault is None and listed:
            column, detail = "failed", f"passes; take it off {EXPECTED_FAILURES}"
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

    def summarise(self) -> None:
        print(*self.failures, sep="\n")
        print(f"{'fabric':8}{'directory':18}", *(f"{column:>9}" for column in COLUMNS))
        for (fabric, directory), row in self.rows.items():
            print(f"{fabric:8}{directory:18}", *(f"{row[column]:9}" for column in COLUMNS))
        total = sum(self.rows.values(), Counter[str]())
        skipped = total["expected"] + total["too large"]
        print(f"{total['passed']} passed, {total['failed']} failed, {skipped} skipped")
