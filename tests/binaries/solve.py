"""Solves a system with PETSc and MUMPS, passes it through parallel HDF5, and prints its digest."""

import importlib

h5py = importlib.import_module("h5py")
MPI = importlib.import_module("mpi4py.MPI")
PETSc = importlib.import_module("petsc4py.PETSc")

SIDE = 30
UNKNOWNS = SIDE * SIDE

matrix = PETSc.Mat().createAIJ([UNKNOWNS, UNKNOWNS], nnz=(5, 5))
first, end = matrix.getOwnershipRange()
for row in range(first, end):
    matrix[row, row] = 4
    for column in (row - SIDE, row - 1, row + 1, row + SIDE):
        if 0 <= column < UNKNOWNS:
            matrix[row, column] = -1
matrix.assemble()
solution, source = matrix.createVecs()
source.array[:] = [row % 7 for row in range(first, end)]

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("preonly")
solver.getPC().setType("lu")
solver.getPC().setFactorSolverType("mumps")
solver.solve(source, solution)

with h5py.File("solution.h5", "w", driver="mpio", comm=MPI.COMM_WORLD) as file:
    data = file.create_dataset("solution", (UNKNOWNS,), "f8")
    with data.collective:
        data[first:end] = solution.array

norm = solution.norm()
if MPI.COMM_WORLD.rank == 0:
    with h5py.File("solution.h5", "r") as file:
        samples = file["solution"][::97]
    print(MPI.COMM_WORLD.size, *(f"{value:.8g}" for value in (norm, *samples)))
