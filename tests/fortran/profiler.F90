! A profiler in Fortran, which prints the calls that it sees.
#ifdef F08
subroutine MPI_Barrier_f08(comm, ierror)
  use mpi_f08, only: MPI_Comm, PMPI_Barrier
  type(MPI_Comm), intent(in) :: comm
  integer, optional, intent(out) :: ierror
  write (0, '(a)') 'Fortran: MPI_Barrier'
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine MPI_Irecv_f08ts(buf, count, datatype, source, tag, comm, request, ierror)
  use mpi_f08, replaced => MPI_Irecv_f08ts
  type(*), asynchronous :: buf(..)
  integer, intent(in) :: count, source, tag
  type(MPI_Datatype), intent(in) :: datatype
  type(MPI_Comm), intent(in) :: comm
  type(MPI_Request), intent(out) :: request
  integer, optional, intent(out) :: ierror
  if (size(buf) /= 2 .or. is_contiguous(buf)) error stop 'the descriptor'
  write (0, '(a)') 'Fortran: MPI_Irecv'
  call PMPI_Irecv(buf, count, datatype, source, tag, comm, request, ierror)
end subroutine
#else
subroutine MPI_Barrier(comm, ierror)
  integer :: comm, ierror
  write (0, '(a)') 'Fortran: MPI_Barrier'
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine MPI_Irecv(buf, count, datatype, source, tag, comm, request, ierror)
  integer :: buf(*), count, datatype, source, tag, comm, request, ierror
  write (0, '(a)') 'Fortran: MPI_Irecv'
  call PMPI_Irecv(buf, count, datatype, source, tag, comm, request, ierror)
end subroutine
#endif
