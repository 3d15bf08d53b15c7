! The routines of `use mpi` that give new memory, each called with a `type(c_ptr)`.
program c_pointer
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND) :: bytes = 4
  type(c_ptr) :: base
  integer, pointer :: cell
  integer :: rank, win, unit, ierror

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Alloc_mem(bytes, MPI_INFO_NULL, base, ierror)
  call c_f_pointer(base, cell)
  cell = 1
  call MPI_Free_mem(cell, ierror)

  call MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, ierror)
  call c_f_pointer(base, cell)
  cell = 2
  call MPI_Win_free(win, ierror)

  call MPI_Win_allocate_shared(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, ierror)
  call c_f_pointer(base, cell)
  cell = 7 + rank
  call MPI_Win_fence(0, win, ierror)
  call MPI_Win_shared_query(win, 0, bytes, unit, base, ierror)
  call c_f_pointer(base, cell)
  if (cell /= 7) error stop 'shared memory'
  call MPI_Win_free(win, ierror)
  call MPI_Finalize(ierror)
  print '(a)', 'passed'
end program
