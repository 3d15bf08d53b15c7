! Makes a few calls of each sort, for a profiler to count, and checks that they still work.
#include "interface.h"
subroutine increment(comm, key, state, old, new, flag, ierror)
  USE_MPI
  implicit none
  INCLUDE_MPI
  HANDLE(MPI_Comm) :: comm
  integer :: key, ierror
  integer(MPI_ADDRESS_KIND) :: state, old, new
  logical :: flag
  new = old + state
  flag = .true.
  ierror = MPI_SUCCESS
end subroutine

program profiled
  USE_MPI
  implicit none
  INCLUDE_MPI
  HANDLE(MPI_Comm) :: copy
  HANDLE(MPI_Request) :: request
  integer, asynchronous :: cells(2, 2)
  integer :: key, ierror
  integer(MPI_ADDRESS_KIND) :: value
  logical :: found
#ifdef F08
  procedure(MPI_Comm_copy_attr_function) :: increment
#else
  external increment
#endif

  call MPI_Init(ierror)
  call MPI_Barrier(MPI_COMM_WORLD, ierror)
  call PMPI_Barrier(MPI_COMM_WORLD, ierror)
  cells = 0
#ifdef F08
  call MPI_Irecv(cells(1, :), 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierror)
#else
  call MPI_Irecv(cells, 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, ierror)
#endif
  call MPI_Send([3, 4], 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierror)
  call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
#ifdef F08
  if (any(cells(1, :) /= [3, 4]) .or. any(cells(2, :) /= 0)) error stop 'section'
#endif
  call MPI_Allreduce(MPI_IN_PLACE, cells, 4, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, ierror)
  if (sum(cells) /= 7) error stop 'message'

  call MPI_Comm_create_keyval(increment, MPI_COMM_NULL_DELETE_FN, key, 2_MPI_ADDRESS_KIND, ierror)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 40_MPI_ADDRESS_KIND, ierror)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
  call MPI_Comm_get_attr(copy, key, value, found, ierror)
  if (value /= 42) error stop 'attribute'
  call MPI_Finalize(ierror)
end program
