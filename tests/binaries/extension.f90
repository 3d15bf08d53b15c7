! A library for Python to load after mpi4py.
integer(c_int) function count_ranks(handle) bind(C)
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer(c_int), value :: handle
  count_ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, count_ranks, 1, MPI_INTEGER, MPI_SUM, MPI_Comm(handle))
end function
