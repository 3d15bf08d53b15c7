"""A long calculation whose answer depends on every message. ci/checkpoint-soak saves and kills it."""

import hashlib

import numpy as np  # type: ignore[import-not-found, unused-ignore]
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

STEPS = 20_000
world = MPI.COMM_WORLD
right, left = (world.rank + 1) % world.size, (world.rank - 1) % world.size
field = np.random.default_rng(world.rank).random(20_000)
arrived, digest = np.empty_like(field), hashlib.sha256()
for step in range(STEPS):
    world.Sendrecv(field, right, recvbuf=arrived, source=left)
    field = (3 * field + np.roll(arrived, step)) % 1
    if step % 10 == 0:
        digest.update(repr(world.allgather({"step": step, "first": float(field[0])})).encode())
if world.rank == 0:
    print("answer", digest.hexdigest())
