"""Unpacks, configures and builds MPICH's test suite.

The programs depend on the standard ABI alone, so one tree serves every installation that has the
same mpi.h: LD_LIBRARY_PATH chooses the library when they run.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import debian, gpu

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convoy"
TREES = CACHE / "mpich-suite"
# Starting libtool takes several times as long as the link that it then runs.
LINKER = Path(__file__).with_name("link-without-libtool")

OWN_VERDICT = 'if (errs || rank == 0) puts(errs ? " Found errors" : " No Errors"); MPI_Finalize();'
# Each edit is a glob of files, a pattern and a replacement, for a place where the suite departs from MPI 5.0.
EDITS = [
    # These tests call functions by names that the standard does not have.
    ("errhan/adderr.c", r"MPI_Delete_error_", r"MPI_Remove_error_"),
    ("dtpools/src/dtpools_custom.c", r"MPI_Type_(hvector|hindexed)\(", r"MPI_Type_create_\1("),
    # These tests keep handles in ints.
    ("coll/nonblocking2.c", r"int \*(send|recv)types", r"MPI_Datatype *\1types"),
    ("coll/nonblocking3.c", r"int \*(send|recv)types", r"MPI_Datatype *\1types"),
    # This test compares with the null handle of another kind, which has the same value in MPICH.
    ("threads/pt2pt/mt_probe_impl.c", r"\*message != MPI_REQUEST_NULL", "*message != MPI_MESSAGE_NULL"),
    # This test uses a freed handle, which MPICH happens to give to the next type.
    ("datatype/indexed_misc.c", r"err = MPI_Type_create_struct\(2,", r"types[0] = type; \g<0>"),
    # MPI_Status_set_elements counts basic elements, and not whole datatypes.
    ("datatype/large_count.c", r"(set_elements(_x)?\(&status, \(type_\)), 1\)", r"\1, (elts_))"),
    # These tests check an error's class only under MPICH.
    ("ft/*.c", r"#if defined \(MPICH\) && .*", "#if 1"),
    # These tests sum their errors over a communicator with a dead member. Each rank now prints its own.
    ("ft/agree.c", r"MTest_Finalize\(errs\);", OWN_VERDICT),
    ("ft/bcast.c", r"MTest_Finalize\(errs\);", OWN_VERDICT),
    # This test checks the result of a call that has failed.
    ("ft/revoke_shrink.c", r"(MPI_Allreduce\(.*\));", r"if (\1) continue;"),
]

CONFIGURE = [
    "--enable-strictmpi",
    "--enable-threads=multiple",
    "--enable-large-tests",
    "--disable-cxx",
    "--disable-fortran",
    "--disable-maintainer-mode",
    "--disable-shared",
    "--disable-dependency-tracking",
    "CFLAGS=-O0 -w",
]


class Tree:
    """The configured suite for one mpi.h."""

    def __init__(self, prefix: Path) -> None:
        header = (prefix / "include/mpi.h").read_text()
        recipe = repr((header, EDITS, CONFIGURE, (gpu.SOURCES / "memory.h").read_text())).encode()
        self.root = TREES / hashlib.sha256(recipe).hexdigest()[:12]
        self.mpicc = prefix / "bin/mpicc"
        self.mpiexec = prefix / "bin/mpiexec"

    def configure(self) -> None:
        """Makes the tree and its support libraries, unless an earlier run did."""
        stamp = self.root / "configured"
        if stamp.exists():
            return
        with locked(TREES):
            if stamp.exists():
                return
            print(f"Configuring MPICH's suite in {self.root}", flush=True)
            self.unpack()
            for step, command in self.steps().items():
                require(self.root, step, command)
            stamp.touch()

    def steps(self) -> dict[str, list[str]]:
        return {
            "configure": ["./configure", *CONFIGURE, *self.tools()],
            # The .dtp lists spend most of their time in dtpools, filling and checking buffers.
            "dtpools": [*self.make("dtpools"), "CFLAGS=-O2 -w"],
            "util": [*self.make("util"), f"CPPFLAGS=-DHAVE_CUDA -I{gpu.SOURCES}"],
        }

    def tools(self) -> list[str]:
        return [f"CC={self.mpicc}", f"MPICC={self.mpicc}", f"MPIEXEC={self.mpiexec}"]

    def build(self, programs: Iterable[str]) -> None:
        """Builds the programs that are missing. The errors of any that fails are in `build_log`."""
        missing = defaultdict(set)
        for program in map(Path, programs):
            if not (self.root / program).exists():
                missing[str(program.parent)].add(program.name)
        for directory, names in missing.items():
            print(f"Building {len(names)} in {directory}", flush=True)
            with locked(self.root / directory), self.build_log(directory).open("w") as log:
                command = [*self.make(directory), "--keep-going", *sorted(names)]
                subprocess.run(command, stdout=log, stderr=log, check=False)

    def build_log(self, directory: str) -> Path:
        return self.root / directory / "build.log"

    def unpack(self) -> None:
        archive = TREES / "mpich.tar"
        if not archive.exists():
            debian.fetch_source("mpich", archive)
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
        only_the_suite = ["--strip-components=3", "--wildcards", "--no-wildcards-match-slash"]
        require(self.root, "unpack", ["tar", "-xf", str(archive), *only_the_suite, "*/test/mpi"])
        for files, pattern, replacement in EDITS:
            for file in self.root.glob(files):
                file.write_text(re.sub(pattern, replacement, file.read_text()))

    def make(self, directory: str) -> list[str]:
        jobs = len(os.sched_getaffinity(0))
        link = [] if directory in ("dtpools", "util") else [f"LINK={LINKER} $(CC) $(LDFLAGS) -o $@"]
        where = str(self.root / directory)
        return ["make", "-s", f"-j{jobs}", "-C", where, f"CC={self.mpicc}", *link]


def require(directory: Path, step: str, command: list[str]) -> None:
    """Runs a step of a build in `directory`, and leaves the step's log there."""
    path = directory / f"{step}.log"
    with path.open("w") as log:
        done = subprocess.run(command, cwd=directory, stdout=log, stderr=log, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{path.read_text()[-2000:]}\n{step} failed; the whole log is {path}")


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps two runs from building in one place at once."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "build.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
