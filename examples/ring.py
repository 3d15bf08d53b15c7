"""Passes a greeting round the ranks, with mpi4py."""

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

world = MPI.COMM_WORLD
heard = world.sendrecv(f"rank {world.rank}", dest=(world.rank + 1) % world.size)
if world.rank == 0:
    print(f"{MPI.Get_library_version().split()[0]} passed a greeting from {heard}")
