! What a program imports from any MPI's `mpi_f08` beside plain routines: handles as variables, their
! operators and type descriptions, predefined callbacks, special constants and profiling names.
program portable_f08
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: rank, ranks, next, previous

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call PMPI_Comm_size(MPI_COMM_WORLD, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call handles
  call sizes
  call messages
  call special_constants
  call attributes
  call texts
  call MPI_Finalize()
  print '(a)', 'passed'

contains

  subroutine handles
    type(MPI_Comm) :: copy
    class(*), allocatable :: anything
    call MPI_Comm_dup(MPI_COMM_WORLD, copy)
    if (copy == MPI_COMM_WORLD .or. copy /= copy) error stop 'comparisons'
    allocate (anything, source=copy)
    if (storage_size(anything) /= storage_size(copy)) error stop 'a handle in class(*)'
    call MPI_Comm_free(copy)
    if (copy /= MPI_COMM_NULL) error stop 'MPI_Comm_free'
  end subroutine

  subroutine sizes
    integer :: bytes(3), ierror
    complex(8) :: grid(2, 2)
    grid = 0
    call MPI_Sizeof(1_2, bytes(1), ierror)
    call MPI_Sizeof(1.0_8, bytes(2), ierror)
    call MPI_Sizeof(grid, bytes(3), ierror)
    if (any(bytes /= [2, 8, 16])) error stop 'MPI_Sizeof'
  end subroutine

  subroutine messages
    integer, asynchronous :: got(2)
    integer :: sent(2, 2), count
    type(MPI_Request) :: request
    type(MPI_Status) :: status
    sent = reshape([rank, -1, 7, -1], [2, 2])
    call MPI_Irecv(got, 2, MPI_INTEGER, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, request)
    call PMPI_Send(sent(1, :), 2, MPI_INTEGER, next, 5, MPI_COMM_WORLD)
    call MPI_Wait(request, status)
    call MPI_Get_count(status, MPI_INTEGER, count)
    if (any(got /= [previous, 7]) .or. request /= MPI_REQUEST_NULL) error stop 'message'
    if (status%MPI_SOURCE /= previous .or. status%MPI_TAG /= 5 .or. count /= 2) error stop 'status'
  end subroutine

  subroutine special_constants
    integer, volatile :: cell
    integer :: in, out
    integer(MPI_ADDRESS_KIND) :: address(1)
    logical :: weighted
    type(MPI_Datatype) :: absolute
    type(MPI_Comm) :: graph
    cell = 1
    call MPI_Allreduce(MPI_IN_PLACE, cell, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    if (cell /= ranks) error stop 'MPI_IN_PLACE'

    call MPI_Get_address(cell, address(1))
    call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], absolute)
    call MPI_Type_commit(absolute)
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, next, 6, MPI_BOTTOM, 1, absolute, previous, 6, MPI_COMM_WORLD, &
      MPI_STATUS_IGNORE)
    if (cell /= previous) error stop 'MPI_BOTTOM'
    if (MPI_STATUS_IGNORE%MPI_TAG == 6) error stop 'MPI_STATUS_IGNORE'

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [previous], MPI_UNWEIGHTED, 1, [next], MPI_UNWEIGHTED, &
      MPI_INFO_NULL, .false., graph)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted)
    if (weighted) error stop 'MPI_UNWEIGHTED'
  end subroutine

  subroutine attributes
    integer(MPI_ADDRESS_KIND) :: value
    integer :: key
    logical :: found
    type(MPI_Comm) :: copy
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found)
    if (.not. found .or. value < 32767 .or. value > huge(key)) error stop 'MPI_TAG_UB'
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
    call MPI_Comm_set_attr(MPI_COMM_SELF, key, 5000000000_MPI_ADDRESS_KIND)
    call MPI_Comm_dup(MPI_COMM_SELF, copy)
    call MPI_Comm_get_attr(copy, key, value, found)
    if (.not. found .or. value /= 5000000000_8) error stop 'MPI_COMM_DUP_FN'
    call MPI_Comm_free(copy)
  end subroutine

  ! The routine has both a buffer and a string.
  subroutine texts
    integer(c_int8_t) :: packed(4)
    integer(MPI_ADDRESS_KIND) :: position
    position = 0
    call MPI_Pack_external('external32', 258, 1, MPI_INTEGER, packed, 4_MPI_ADDRESS_KIND, position)
    if (position /= 4 .or. any(packed /= [0, 0, 1, 2])) error stop 'MPI_Pack_external'
  end subroutine
end program
