"""Runs tests over verbs, in the emulated guests of ci/rdma-vm."""

import os
import sys
from pathlib import Path

from .testlist import Test

# Ranks take the hosts in turn, so that rank 0 and rank 1 are apart.
MPIEXEC_ARGUMENTS = ["--host", "node0:8,node1:8", "--map-by", "node", "--bind-to", "none"]
HOURS = 2

# Each moves hundreds of megabytes or a million messages, and the guests move about 5 MB a second.
TOO_HEAVY = {f"pt2pt/{name}" for name in ("huge_anysrc", "manylmt", "probe_unexp", "sendflood", "sendself")}


def is_light(test: Test) -> bool:
    return test.program not in TOO_HEAVY and not test.gigabytes


def restart_there() -> None:
    """The programs must have been built, since what a guest writes is lost."""
    script = Path(__file__).resolve().parents[1] / "rdma-vm"
    os.execv(script, [str(script), "--timeout", str(HOURS * 3600), *sys.orig_argv, "--this-network"])
