! Rank 1 of three dies, and the others recover. F08 chooses the module.
program ulfm
#ifdef F08
  use mpi_f08
  use mpi_f08_ext
  implicit none
  type(MPI_Comm) :: survivors, again
  type(MPI_Group) :: failed
  type(MPI_Request) :: requests(2)
#else
  use mpi
  use mpi_ext
  implicit none
  integer :: survivors, again, failed, requests(2)
#endif
  integer :: rank, count, error
  integer, asynchronous :: flag
  integer(MPI_ADDRESS_KIND) :: is_tolerant
  logical :: holds

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, error)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_FT, is_tolerant, holds, error)
  if (.not. holds .or. is_tolerant /= 1) error stop 'MPI_FT'
  if (rank == 1) call kill(getpid(), 9)

  flag = 7 - rank
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag, error)
  if (error /= MPIX_ERR_PROC_FAILED .or. flag /= 5) error stop 'agree'
  call MPIX_Comm_get_failed(MPI_COMM_WORLD, failed, error)
  call MPI_Group_size(failed, count, error)
  if (count /= 1) error stop 'get_failed'
  call MPIX_Comm_failure_ack(MPI_COMM_WORLD, error)
  call MPIX_Comm_failure_get_acked(MPI_COMM_WORLD, failed, error)
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, 0, count, error)
  if (count /= 1) error stop 'ack_failed'

  call MPIX_Comm_revoke(MPI_COMM_WORLD, error)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, holds, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (.not. holds .or. error /= MPI_ERR_REVOKED) error stop 'revoke'

  call MPIX_Comm_shrink(MPI_COMM_WORLD, survivors, error)
  flag = 6 - rank
  call MPIX_Comm_iagree(survivors, flag, requests(1), error)
  call MPIX_Comm_ishrink(survivors, again, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Comm_size(again, count, error)
  if (flag /= 4 .or. count /= 2) error stop 'iagree and ishrink'
  call MPI_Finalize(error)
  print '(a)', 'passed'
end program
