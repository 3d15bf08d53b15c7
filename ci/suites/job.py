"""Runs one test as an MPI job, and judges it as MPICH's own harness does."""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .build import Tree
from .testlist import Test

# How long mpiexec may outlive its own time limit.
GRACE_SECONDS = 15
# The test lists set these variables for MPICH, and Convoy has them under other names.
RENAMED = {"MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT": "CONVOY_MCA_mpi_connect_timeout"}
# Where MPI_UNIVERSE_SIZE leaves no room, the tests of spawning pass without doing anything.
SPARE_SLOTS = ["--host", "localhost:64"]


@dataclass
class Outcome:
    """The result of one test. `fault` is None if the test passed."""

    fault: str | None
    transcript: str = ""
    seconds: float = 0


@dataclass
class Launcher:
    prefix: Path
    tree: Tree
    arguments: list[str]
    time_limit: int

    def run(self, test: Test, fabric: str) -> Outcome:
        if not (self.tree.root / test.program).exists():
            return Outcome(f"does not build; see {self.tree.build_log(test.directory)}")
        limit = int(test.one("timeLimit") or self.time_limit)
        started = time.monotonic()
        command = self.command(test, fabric, limit)
        status, output = execute(command, self.tree.root / test.directory, limit + GRACE_SECONDS)
        seconds = time.monotonic() - started
        # A test that sets a limit and expects the job to fail is a test of the limit.
        late = seconds >= limit and not (test.one("timeLimit") and test.one("resultTest"))
        if status is None or (late and status != 0):
            fault: str | None = f"ran past {limit} s"
        else:
            fault = judge(test.one("resultTest"), status, output)
        return Outcome(fault, f"$ {shlex.join(command)}\n{output}", seconds)

    def command(self, test: Test, fabric: str, limit: int) -> list[str]:
        assignments = (variable.partition("=") for variable in test.all("env"))
        variables = [f"{RENAMED.get(name, name)}={value}" for name, _, value in assignments]
        return [
            *self.mpiexec(fabric, limit, variables),
            *(SPARE_SLOTS if "spawn" in test.directory and not self.arguments_name_hosts() else []),
            *test.all("mpiexecarg"),
            *("-n", str(test.ranks), str(self.tree.root / test.program)),
            *test.all("arg"),
        ]

    def arguments_name_hosts(self) -> bool:
        return any("host" in word for word in self.arguments)

    def mpiexec(self, fabric: str, limit: int, variables: list[str]) -> list[str]:
        libraries = filter(None, [str(self.prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")])
        variables = [f"LD_LIBRARY_PATH={':'.join(libraries)}", *variables]
        return [
            str(self.prefix / "bin/mpiexec"),
            *("--timeout", str(limit), "--mca", "btl", ",".join(["self", *fabric.split("+")])),
            *(word for variable in variables for word in ("-x", variable)),
            *self.arguments,
        ]


def execute(command: list[str], directory: Path, limit: int) -> tuple[int | None, str]:
    """Runs a command, and returns its exit status and output. The status is None if it had to be killed."""
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=limit,
            check=False,
        )
    except subprocess.TimeoutExpired as expired:
        return None, (expired.output or b"").decode(errors="replace")
    return done.returncode, done.stdout.decode(errors="replace")


def judge(kind: str | None, status: int, output: str) -> str | None:
    """Returns a test's fault, if any. An ordinary test prints only "No Errors", and other kinds must fail."""
    if (status == 0) != (kind is None):
        return f"exit status {status}"
    if kind in ("TestStatus", "TestErrFatal"):
        return None
    # mpiexec reports each rank that dies.
    output = re.sub(r"(?m)^mpiexec: warning: the job goes on.*$", "", output)
    clean = re.fullmatch(r"(\s*Test Passed)*\s*No [Ee]rrors(\s*Test Passed)*\s*", output)
    return None if clean else 'printed something other than "No Errors"'
