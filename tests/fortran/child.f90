! What `constants.F90` spawns.
program child
  use mpi_f08
  implicit none
  type(MPI_Comm) :: parent
  if (command_argument_count() /= 0) error stop 'the child has arguments'
  call MPI_Init()
  call MPI_Comm_get_parent(parent)
  call MPI_Barrier(parent)
  call MPI_Finalize()
end program
