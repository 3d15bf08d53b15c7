"""Builds shmem4py from its source release, and runs the suite that comes with it."""

from collections.abc import Sequence

from . import mpi4py

NAME = "shmem4py"
# shmem4py knows five libraries by their macros. In any other it imitates, or skips, what is not named here.
FEATURES = """SHMEM_CTX_INVALID shmem_alltoall shmem_alltoallmem shmem_alltoalls shmem_alltoallsmem shmem_amo_nbi
    shmem_broadcast shmem_broadcastmem shmem_collect shmem_collectmem shmem_fcollect shmem_fcollectmem
    shmem_malloc_with_hints shmem_pcontrol shmem_put_signal shmem_reduce shmem_signal_fetch
    shmem_signal_wait_until shmem_team_t shmem_wait_test_many"""
# This release fails with NumPy 2.
TOOLS = ["numpy==1.26.4", "setuptools==84.2.1", "cffi==2.0.0"]
# Without this, the PEs of one host map each other's memory, and no access uses the fabric.
BY_MESSAGES = ["--mca", "osc", "^sm"]


class Suite(mpi4py.Suite):
    """The package and its tests, for one shmem.h."""

    name, release, header = NAME, "shmem4py-1.0.0", "shmem.h"
    sha256 = "41db82b216b46b7eaa737daf17e6ad74c4ba07332779df312c06250bad847f81"
    requirements = TOOLS

    def build_variables(self) -> list[str]:
        features = " ".join(f"-DPySHMEM_HAVE_{name}=1" for name in FEATURES.split())
        return [f"OSHCC={self.prefix}/bin/oshcc", f"CFLAGS=-O0 -g0 {features}"]

    def test_arguments(self, modules: Sequence[str]) -> list[str]:
        chosen = (word for module in modules for word in ("-k", f"test_{module}.*"))
        return ["-m", "unittest", "discover", "--verbose", "--start-directory", "test", *chosen]
