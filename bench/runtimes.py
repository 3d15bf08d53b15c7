"""Convoy and its peers, and how the benchmarks run a job under each.

Every job runs in a network namespace that has only loopback, which needs root.
"""

import csv
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOOPBACK_ONLY = ["unshare", "-nu", "sh", "-c", 'ip link set lo up; hostname localhost; exec "$@"', "-"]

Command = list[str | Path]


@dataclass
class Job:
    command: Command
    env: dict[str, str] = field(default_factory=dict)

    def output(self, arguments: Iterable[str], limit: float, folder: str) -> str | None:
        """None if it fails, or takes over `limit` seconds."""
        done = subprocess.run(
            ["timeout", "-k2", str(limit), *LOOPBACK_ONLY, *self.command, *arguments],
            env={**os.environ, **self.env},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            print(self.command[0], *arguments, f"exit {done.returncode}: {done.stderr[:300]}", file=sys.stderr)
            return None
        return done.stdout


@dataclass
class Runtime:
    name: str
    prefix: Path
    flags: list[str]
    env: dict[str, str] = field(default_factory=dict)

    def build(self, source: Path, binary: Path) -> None:
        lib = self.prefix / "lib"
        compiler = [self.prefix / "bin/mpicc"] if self.name == "convoy" else ["cc"]
        link = [] if self.name == "convoy" else [f"-I{self.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi"]
        subprocess.run([*compiler, "-O2", "-pthread", source, "-o", binary, *link], check=True)

    def launch(self, ranks: int, *program: str | Path) -> Job:
        command: Command = [self.prefix / "bin/mpiexec", *self.flags, "-n", str(ranks), *program]
        return Job(command, {**self.env, "PATH": f"{self.prefix}/bin:{os.environ['PATH']}"})


def runtimes(convoy: Path | None, fabric: str, ranks: int) -> list[Runtime]:
    """Each runtime with the settings that its own manual gives for this fabric."""
    peers = Path(subprocess.check_output([HERE / "peers"], text=True).strip())
    tcp, crowded = fabric == "tcp", ranks > len(os.sched_getaffinity(0))
    mca = ["--mca", "btl", f"self,{fabric}", "--mca", "btl_tcp_if_include", "lo", *["--oversubscribe"] * crowded]
    no_ucx = ["--mca", "osc", "^ucx"] * tcp  # or windows bypass TCP
    ofi = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    intel = peers / "intel"
    found = [
        Runtime("openmpi", peers / "openmpi", ["--allow-run-as-root", "--mca", "pml", "ob1", *no_ucx, *mca]),
        Runtime(
            "mpich",
            peers / "mpich",
            [] if crowded else ["-bind-to", "core"],
            {**ofi, "MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": str(int(tcp))},
        ),
        Runtime(
            "intel",
            intel,
            [],
            {
                **ofi,
                "I_MPI_FABRICS": "ofi" if tcp else "shm",
                "I_MPI_ROOT": str(intel),
                **({"I_MPI_COLL_INTRANODE": "pt2pt"} if tcp else {}),  # or collectives bypass TCP
                "FI_PROVIDER_PATH": f"{intel}/lib",
                "LD_LIBRARY_PATH": f"{intel}/lib",
                **({"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"} if crowded else {}),
            },
        ),
    ]
    return found + ([Runtime("convoy", convoy, mca)] if convoy else [])


def save(table: Path | None, rows: Iterable[Iterable[object]]) -> None:
    """Writes what `bench/plot` reads, if the user has asked for it."""
    if table:
        with table.open("w") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
