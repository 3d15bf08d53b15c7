"""Convoy and its peers, and how the benchmarks run a job under each.

Every job runs in a network namespace that has only loopback, or on test hosts. Both need root.
"""

import csv
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOOPBACK_ONLY = ["unshare", "-nu", "sh", "-c", 'ip link set lo up; hostname localhost; exec "$@"', "-"]

HOSTS = [f"node{index}" for index in range(8)]
SLOW_LINK = ["root", "tbf", "rate", "200mbit", "burst", "32k", "limit", "8m"]
# This is set for the commands that run on the test hosts.
ON_TEST_HOSTS = "CONVOY_BENCH_ON_TEST_HOSTS"
RANKS = {"sm": 2, "tcp": 2, "crowded": 8, "full": 64, "hosts": 16}
SETTINGS = """
  sm, tcp   2 ranks
  crowded   8 ranks over shared memory, on fewer cores
  full      64 ranks likewise, so that the time is all the work that a full node does
  hosts     16 ranks on 8 test hosts, whose links are slowed to 200 Mbit/s each way, so that
            the time is the algorithm's and not that of the few cores
"""

Command = list[str | Path]


@dataclass
class Job:
    command: Command
    env: dict[str, str] = field(default_factory=dict)

    def output(self, arguments: Iterable[str], limit: float, folder: str) -> str | None:
        """None if it fails, or takes over `limit` seconds."""
        network = [] if ON_TEST_HOSTS in os.environ else LOOPBACK_ONLY
        done = subprocess.run(
            ["timeout", "-k2", str(limit), *network, *self.command, *arguments],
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
    # The flags that follow `flags` for a job whose ranks are bound, and for one whose are not.
    bound: list[str] = field(default_factory=list)
    unbound: list[str] = field(default_factory=list)

    def build(self, source: Path, binary: Path) -> None:
        lib = self.prefix / "lib"
        compiler = [self.prefix / "bin/mpicc"] if self.name == "convoy" else ["cc"]
        link = [] if self.name == "convoy" else [f"-I{self.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi"]
        subprocess.run([*compiler, "-O2", "-pthread", source, "-o", binary, *link], check=True)

    def launch(self, ranks: int, *program: str | Path, bind: bool = True) -> Job:
        binding = self.bound if bind else self.unbound
        command: Command = [self.prefix / "bin/mpiexec", *self.flags, *binding, "-n", str(ranks), *program]
        return Job(command, {**self.env, "PATH": f"{self.prefix}/bin:{os.environ['PATH']}"})


def runtimes(convoy: Path | None, setting: str) -> list[Runtime]:
    """Each runtime with the options that its own manual gives for this setting."""
    peers = Path(subprocess.check_output([HERE / "peers"], text=True).strip())
    tcp, hosts, crowded = setting == "tcp", setting == "hosts", RANKS[setting] > 2
    interface, unbound = "eth0" if hosts else "lo", ["--bind-to", "none"]
    btls = "self,sm,tcp" if hosts else "self,tcp" if tcp else "self,sm"
    mca = ["--mca", "btl", btls, "--mca", "btl_tcp_if_include", interface, *["--oversubscribe"] * crowded]
    if hosts:
        mca += ["--host", ",".join(f"{host}:2" for host in HOSTS), "--mca", "mpi_yield_when_idle", "1", *unbound]
    no_ucx = ["--mca", "pml", "ob1", *["--mca", "osc", "^ucx"] * (tcp or hosts)]  # or windows bypass TCP
    ofi = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": interface}
    openmpi, intel = peers / "openmpi", peers / "intel"
    found = [
        Runtime("openmpi", openmpi, ["--allow-run-as-root", "--prefix", str(openmpi), *no_ucx, *mca], unbound=unbound),
        Runtime(
            "mpich",
            peers / "mpich",
            [],
            {**ofi, "MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": str(int(tcp))},
            bound=["-bind-to", "core"],
        ),
        Runtime(
            "intel",
            intel,
            ["-hosts", ",".join(HOSTS), "-ppn", "2"] * hosts,
            {
                **ofi,
                "I_MPI_FABRICS": "shm:ofi" if hosts else "ofi" if tcp else "shm",
                "I_MPI_ROOT": str(intel),
                **({"I_MPI_COLL_INTRANODE": "pt2pt"} if tcp else {}),  # or collectives bypass TCP
                "FI_PROVIDER_PATH": f"{intel}/lib",
                "LD_LIBRARY_PATH": f"{intel}/lib",
                **({"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1", "I_MPI_PIN": "0"} if crowded else {}),
            },
            unbound=["-genv", "I_MPI_PIN", "0"],
        ),
    ]
    # MPICH only spins, and on shared cores takes up to a thousand times as long as the others.
    found = [runtime for runtime in found if not (crowded and runtime.name == "mpich")]
    return found + ([Runtime("convoy", convoy, mca, unbound=unbound)] if convoy else [])


def enter(setting: str) -> None:
    """For the setting `hosts`, runs this script again on the first of the test hosts, and slows their links."""
    if setting != "hosts":
        return
    if ON_TEST_HOSTS not in os.environ:
        cluster = [str(HERE / "../ci/test-cluster"), "--nodes", str(len(HOSTS))]
        again = ["env", "-C", os.getcwd(), f"{ON_TEST_HOSTS}=1", os.path.abspath(sys.argv[0]), *sys.argv[1:]]
        sys.exit(subprocess.call([*cluster, *again]))
    for host in HOSTS:
        subprocess.run(["tc", "-n", host, "qdisc", "add", "dev", "eth0", *SLOW_LINK], check=True)
        # The switch's end of each link is in the namespace of process 1.
        subprocess.run(["nsenter", "--target", "1", "--net", "tc", "qdisc", "add", "dev", host, *SLOW_LINK], check=True)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """The test hosts each have a /tmp of their own, and share /var/tmp."""
    return tempfile.TemporaryDirectory(dir="/var/tmp")


def save(table: Path | None, rows: Iterable[Iterable[object]]) -> None:
    """Writes what `bench/plot` reads, if the user has asked for it."""
    if table:
        with table.open("w") as file:
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
