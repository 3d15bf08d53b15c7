! A library that passes each of the ten special constants, and reads the clock. It names every kind, so
! that flags which change the default ones make no difference. `child` must be in the working directory.
#include "interface.h"
subroutine run() bind(C)
  USE_MPI
  implicit none
  INCLUDE_MPI
  integer(MPI_INTEGER_KIND), parameter :: zero = 0, one = 1, tag = 7, many = 1000, own(1) = 0, ones(1) = 1
  integer(MPI_INTEGER_KIND) :: ierror

  call MPI_Init(ierror)
  call buffers
  call statuses
  call weights
  call spawning
  call clock
  call MPI_Finalize(ierror)
  print '(a)', 'passed'

contains

  subroutine buffers
    integer(MPI_INTEGER_KIND), volatile :: cell
    integer(MPI_INTEGER_KIND) :: block(many)
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: absolute
    cell = 5
    call MPI_Allreduce(MPI_IN_PLACE, cell, one, MPI_INTEGER4, MPI_SUM, MPI_COMM_SELF, ierror)
    if (cell /= 5) error stop 'MPI_IN_PLACE'

    block = 9
    call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, zero, ierror)
    call MPI_Bsend(block, many, MPI_INTEGER4, zero, tag, MPI_COMM_SELF, ierror)
    call MPI_Recv(block, many, MPI_INTEGER4, zero, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierror)

    call MPI_Get_address(cell, address(1), ierror)
    call MPI_Type_create_struct(one, ones, address, [MPI_INTEGER4], absolute, ierror)
    call MPI_Type_commit(absolute, ierror)
    call MPI_Allgather(block, one, MPI_INTEGER4, MPI_BOTTOM, one, absolute, MPI_COMM_SELF, ierror)
    if (cell /= 9) error stop 'MPI_BOTTOM'
  end subroutine

  subroutine statuses
    integer(MPI_INTEGER_KIND) :: cell
    HANDLE(MPI_Request) :: requests(1)
    call MPI_Irecv(cell, one, MPI_INTEGER4, zero, tag, MPI_COMM_SELF, requests(1), ierror)
    call MPI_Send(one, one, MPI_INTEGER4, zero, tag, MPI_COMM_SELF, ierror)
    call MPI_Waitall(one, requests, MPI_STATUSES_IGNORE, ierror)
    if (TAG_OF(MPI_STATUS_IGNORE) /= 0) error stop 'MPI_STATUS_IGNORE'
    if (FIRST_TAG_OF(MPI_STATUSES_IGNORE) /= 0) error stop 'MPI_STATUSES_IGNORE'
  end subroutine

  subroutine weights
    HANDLE(MPI_Comm) :: graph
    integer(MPI_INTEGER_KIND) :: in, out
    logical(MPI_INTEGER_KIND) :: weighted
    logical(MPI_INTEGER_KIND), parameter :: no = .false.
    call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, one, own, MPI_UNWEIGHTED, one, own, &
      MPI_UNWEIGHTED, MPI_INFO_NULL, no, graph, ierror)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, ierror)
    if (weighted) error stop 'MPI_UNWEIGHTED'
    call MPI_Comm_set_errhandler(graph, MPI_ERRORS_RETURN, ierror)
    call MPI_Dist_graph_create_adjacent(graph, one, own, MPI_WEIGHTS_EMPTY, one, own, &
      MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, no, graph, ierror)
    if (ierror /= MPI_ERR_ARG) error stop 'MPI_WEIGHTS_EMPTY as the weight of an edge'
  end subroutine

  subroutine spawning
    HANDLE(MPI_Comm) :: children
    ! If they were read as arrays, the children would get arguments.
    MPI_ARGV_NULL = 'x'
    MPI_ARGVS_NULL = 'x'
    MPI_ERRCODES_IGNORE = -1
    call MPI_Comm_spawn('./child', MPI_ARGV_NULL, one, MPI_INFO_NULL, zero, MPI_COMM_SELF, children, &
      MPI_ERRCODES_IGNORE, ierror)
    call MPI_Barrier(children, ierror)
    call MPI_Comm_spawn_multiple(one, ['./child'], MPI_ARGVS_NULL, ones, [MPI_INFO_NULL], zero, &
      MPI_COMM_SELF, children, MPI_ERRCODES_IGNORE, ierror)
    call MPI_Barrier(children, ierror)
    if (MPI_ERRCODES_IGNORE(1) /= -1) error stop 'MPI_ERRCODES_IGNORE'
  end subroutine

  subroutine clock
    if (kind(MPI_Wtime()) /= 8 .or. kind(PMPI_Wtick()) /= 8) error stop 'the kind of a time'
    if (MPI_Wtime() <= 0 .or. MPI_Wtick() <= 0 .or. MPI_Wtick() > 0.01) error stop 'MPI_Wtime'
  end subroutine
end subroutine
