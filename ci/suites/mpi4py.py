"""Builds mpi4py from its source release, and runs the suite that comes with it."""

import hashlib
import os
import re
import shutil
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import gpu
from .build import CACHE, locked, require
from .job import GRACE_SECONDS, Launcher, execute
from .testlist import NOT_RUN, expected_failures

NAME = "mpi4py"
RELEASE = "mpi4py-4.1.2"
SHA256 = "56860286dc45f20e8821e93cb06669e30462348bf866f685553fa4b712d58d02"
TOOLS = ["cython==3.3.2", "numpy==2.4.6", "setuptools==84.2.1", "cffi==2.0.0"]
# The number of tests that the whole suite skips under MPICH 5.0.2, for each number of ranks.
MOST_SKIPS = {2: 75}
SAMPLE = "dynproc spawn comm_inter file io p2p_obj p2p_buf_part session ulfm win"
TIME_LIMIT = 3600
# mpi4py looks for these only in an MPI that calls itself MPICH or Open MPI, and otherwise imitates them.
ULFM = """ERR_REVOKED ERR_PROC_FAILED ERR_PROC_FAILED_PENDING Comm_revoke Comm_is_revoked Comm_get_failed
    Comm_ack_failed Comm_agree Comm_iagree Comm_shrink Comm_ishrink"""
ULFM_FLAGS = " ".join(f"-DPyMPI_HAVE_MPIX_{name}=1" for name in ULFM.split())
# This is added to the module that lists the tests' kinds of array.
GPU_ARRAYS = """
if "GPU_LIBRARY" in __import__("os").environ:
    ArrayBackends[:] = [__import__("gpu_arrays").backend(ArrayNumPy)]
"""


@dataclass
class Results:
    """The results that the ranks of one run reported. `fault` says why the run did not finish."""

    ran: int = 0
    failed: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    fault: str | None = None


class Suite:
    """The package and its tests, for one mpi.h."""

    name, release, sha256, header = NAME, RELEASE, SHA256, "mpi.h"
    requirements = TOOLS

    def __init__(self, prefix: Path) -> None:
        recipe = repr(((prefix / "include" / self.header).read_text(), self.release, GPU_ARRAYS)).encode()
        self.cache = CACHE / f"{self.name}-suite"
        self.tools = self.cache / f"tools-{hashlib.sha256(repr(self.requirements).encode()).hexdigest()[:12]}"
        self.python = str(self.tools / "bin/python")
        self.root = self.cache / hashlib.sha256(recipe).hexdigest()[:12]
        self.prefix = prefix

    def build_variables(self) -> list[str]:
        return [f"MPICC={self.prefix}/bin/mpicc", f"CFLAGS=-O0 -g0 {ULFM_FLAGS}"]

    def test_arguments(self, modules: Sequence[str]) -> list[str]:
        return [
            *("test/main.py", "--verbose", "--no-builddir"),
            *(word for module in modules for word in ("-i", rf"^test_{module}\.py$")),
            *(word for test in not_run() for word in ("-x", test)),
        ]

    def build(self) -> None:
        """Installs the tools and builds the package, unless an earlier run has done so."""
        with locked(self.cache):
            if not (self.tools / "installed").exists():
                require(self.cache, "venv", [sys.executable, "-m", "venv", str(self.tools)])
                require(self.cache, "tools", [self.python, "-m", "pip", "install", *self.requirements])
                (self.tools / "installed").touch()
            if not (self.root / "built").exists():
                print(f"Building {self.release} in {self.root}", flush=True)
                self.unpack()
                build = [self.python, "setup.py", "build", "--build-lib", "site"]
                require(self.root, "build", ["env", *self.build_variables(), *build])
                (self.root / "built").touch()

    def unpack(self) -> None:
        archive = self.cache / f"{self.release}.tar.gz"
        if not archive.exists():
            options = ["--no-deps", "--no-binary", self.name, "--no-build-isolation"]
            download = [self.python, "-m", "pip", "download", *options, self.release.replace("-", "==")]
            require(self.cache, "download", download)
        if hashlib.sha256(archive.read_bytes()).hexdigest() != self.sha256:
            raise SystemExit(f"{archive} is not the release that was expected; remove it")
        shutil.rmtree(self.root, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=self.cache) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch)
            Path(scratch, self.release).rename(self.root)
        if (arrays := self.root / "test/arrayimpl.py").exists():
            arrays.write_text(arrays.read_text() + GPU_ARRAYS)

    def run(self, launcher: Launcher, modules: Sequence[str], ranks: int, fabric: str) -> Results:
        """Runs the named modules, or all if none is named. Each rank's output is kept under `logs`."""
        logs = self.logs(ranks, fabric)
        shutil.rmtree(logs, ignore_errors=True)
        variables = [f"PYTHONPATH={self.root / 'site'}:{gpu.SOURCES}", f"PATH={launcher.prefix}/bin:{os.defpath}"]
        command = [
            *launcher.mpiexec(fabric, TIME_LIMIT, variables),
            *("--output-filename", str(logs), "-n", str(ranks)),
            *(self.python, "-B", *self.test_arguments(modules)),
        ]
        status, output = execute(command, self.root, TIME_LIMIT + GRACE_SECONDS)
        results = Results()
        for rank in range(ranks):
            file = logs / f"1/rank.{rank}/stderr"
            read(file.read_text(errors="replace") if file.exists() else "", results)
        if status != 0 and not results.failed or results.fault:
            results.fault = f"exit status {status}, after:\n{output[-1000:]}"
        return results

    def logs(self, ranks: int, fabric: str) -> Path:
        return self.root / "logs" / f"{fabric}-{ranks}"


def not_run() -> list[str]:
    return [test for test, reason in expected_failures(NAME).items() if reason.startswith(NOT_RUN)]


def read(text: str, results: Results) -> None:
    """Adds one rank's report to `results`. The skips are those of the rank that skipped the most."""
    ran = re.search(r"(?m)^Ran (\d+) tests? in ", text)
    if not ran or ran[1] == "0":
        results.fault = "a rank did not reach the end"
        return
    results.ran = int(ran[1])
    results.failed.update(re.findall(r"(?m)^(?:FAIL|ERROR): \S+ \((\S+)\)", text))
    skipped = Counter(re.findall(r"(?m)\bskipped ['\"](.*)['\"]$", text))
    results.skipped = max(results.skipped, skipped, key=Counter.total)
