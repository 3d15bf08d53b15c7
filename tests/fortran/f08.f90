! `use mpi_f08`: typed handles, no ierror, large counts, and sections that are not contiguous.
program f08
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  integer :: rank, ranks, next, previous, i

  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  call MPI_Comm_size(world, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call large_counts
  call detached_buffer
  call sections_in_messages
  call sections_in_collectives
  call sections_in_windows
  call MPI_Finalize()
  print '(a)', 'passed'

contains

  subroutine large_counts
    integer(MPI_COUNT_KIND), parameter :: many = 5000000000_8
    integer(MPI_COUNT_KIND) :: bytes, counts(4)
    type(MPI_Datatype) :: large
    type(MPI_Op) :: op
    integer :: combiner, total
    call MPI_Type_contiguous(many, MPI_INTEGER, large)
    call MPI_Type_size(large, bytes)
    call MPI_Type_get_envelope(large, counts(1), counts(2), counts(3), counts(4), combiner)
    if (bytes /= 4 * many .or. any(counts /= [0, 0, 1, 1])) error stop 'large datatype'
    call MPI_Type_free(large)
    if (large /= MPI_DATATYPE_NULL) error stop 'MPI_Type_free'
    call MPI_Op_create_c(add, .true., op)
    call MPI_Allreduce(1, total, 1_MPI_COUNT_KIND, MPI_INTEGER, op, world)
    if (total /= ranks) error stop 'large operation'
  end subroutine

  subroutine add(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer(MPI_COUNT_KIND) :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: in(:), inout(:)
    call c_f_pointer(invec, in, [len])
    call c_f_pointer(inoutvec, inout, [len])
    if (datatype == MPI_INTEGER) inout = inout + in
  end subroutine

  subroutine detached_buffer
    integer, target :: room(256)
    type(c_ptr) :: address
    integer :: bytes
    call MPI_Buffer_attach(room, 1024)
    call MPI_Buffer_detach(address, bytes)
    if (.not. c_associated(address, c_loc(room)) .or. bytes /= 1024) error stop 'MPI_Buffer_detach'
  end subroutine

  subroutine sections_in_messages
    integer, asynchronous :: sent(3, 4), got(8)
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    integer :: round
    ! A row goes backwards into every other element, but for the last, which changes meanwhile.
    call MPI_Recv_init(got(8:1:-2), 3, MPI_INTEGER, previous, 1, world, requests(1))
    call MPI_Send_init(sent(2, :), 3, MPI_INTEGER, next, 1, world, requests(2))
    do round = 1, 2
      sent = reshape([(100 * round + i, i = 1, 12)], [3, 4])
      got = 0
      call MPI_Startall(2, requests)
      got(2) = -1
      call MPI_Waitall(2, requests, statuses)
      if (any(got(4:8:2) /= 100 * round + [8, 5, 2])) error stop 'persistent sections'
      if (any(got(1::2) /= 0) .or. got(2) /= -1) error stop 'other elements'
    end do
    if (statuses(1)%MPI_SOURCE /= previous) error stop 'status'

    call MPI_Issend(sent(::2, ::3), 4, MPI_INTEGER, next, 2, world, requests(1))
    call MPI_Request_free(requests(1))
    call MPI_Irecv(got(::2), 4, MPI_INTEGER, previous, 2, world, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(got(::2) /= [201, 203, 210, 212])) error stop 'freed request'
  end subroutine

  subroutine sections_in_collectives
    real(8), asynchronous :: grid(3, 4)
    type(MPI_Request) :: request
    grid = 1
    call MPI_Iallreduce(grid(1, :), grid(2, :), 4, MPI_REAL8, MPI_SUM, world, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Allreduce(MPI_IN_PLACE, grid(2, :), 4, MPI_REAL8, MPI_SUM, world)
    if (any(nint(grid) /= spread([1, ranks**2, 1], 2, 4))) error stop 'reductions'
  end subroutine

  subroutine sections_in_windows
    integer, asynchronous :: exposed(4), own(2, 4)
    type(MPI_Win) :: win
    integer :: ierror
    own = reshape([(i, i = 1, 8)], [2, 4])
    call MPI_Win_create(exposed, 16_8, 4, MPI_INFO_NULL, world, win)
    call MPI_Win_fence(0, win)
    call MPI_Put(own(1, :), 4, MPI_INTEGER, next, 0_8, 4, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(own(2, 4:1:-1), 4, MPI_INTEGER, next, 0_8, 4, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    if (any(own(2, :) /= [7, 5, 3, 1])) error stop 'one-sided sections'
    call MPI_Win_free(win)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Win_create(own(1, :), 16_8, 4, MPI_INFO_NULL, world, win, ierror)
    if (ierror /= MPI_ERR_BUFFER) error stop 'a window over a section'
  end subroutine
end program
