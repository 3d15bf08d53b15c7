! `use mpi`: buffers of any type, keywords, memory, windows, files and callbacks.
program module
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer :: rank, ranks, ierror

  call MPI_Init(ierror)
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank, ierror=ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  call buffers
  call windows
  call files
  call generalized_request
  call MPI_Finalize(ierror)
  print '(a)', 'passed'

contains

  subroutine buffers
    character(5) :: word
    complex(8) :: grid(2, 2)
    integer :: bytes, requests(3), done, indices(3)
    integer :: statuses(MPI_STATUS_SIZE, 3)
    type(MPI_Status) :: status
    word = merge('hello', '     ', rank == 0)
    call MPI_Bcast(word, 5, MPI_CHARACTER, 0, MPI_COMM_WORLD, ierror)
    if (word /= 'hello') error stop 'characters'
    grid = (1, 2)
    call MPI_Allreduce(MPI_IN_PLACE, grid, 4, MPI_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD, ierror)
    if (any(nint(grid%im) /= 2 * ranks)) error stop 'complex numbers'
    call MPI_Sizeof(grid, bytes, ierror)
    if (bytes /= 16) error stop 'MPI_Sizeof'

    requests = MPI_REQUEST_NULL
    call MPI_Irecv(bytes, 1, MPI_INTEGER, 0, 4, MPI_COMM_SELF, requests(3), ierror)
    call MPI_Send(rank, 1, MPI_INTEGER, 0, 4, MPI_COMM_SELF, ierror)
    call MPI_Waitsome(3, requests, done, indices, statuses, ierror)
    call MPI_Status_f2f08(statuses(:, 1), status, ierror)
    if (done /= 1 .or. indices(1) /= 3 .or. status%MPI_TAG /= 4) error stop 'MPI_Waitsome'
  end subroutine

  subroutine windows
    type(c_ptr) :: base
    integer, pointer :: cell
    integer :: win
    integer(MPI_ADDRESS_KIND) :: bytes
    logical :: found
    call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, ierror)
    call c_f_pointer(base, cell)
    call MPI_Win_fence(0, win, ierror)
    call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win, ierror)
    call MPI_Win_fence(0, win, ierror)
    call MPI_F_sync_reg(cell)
    if (cell /= modulo(rank - 1, ranks)) error stop 'MPI_Put'
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, bytes, found, ierror)
    if (bytes /= 4) error stop 'MPI_WIN_SIZE'
    call MPI_Win_free(win, ierror)
    if (win /= MPI_WIN_NULL) error stop 'MPI_Win_free'
  end subroutine

  subroutine files
    integer :: file, first, info
    character(8) :: name
    logical :: found
    call MPI_Register_datarep('negated', negate, MPI_CONVERSION_FN_NULL, four_bytes, 6_8, ierror)
    call MPI_File_open(MPI_COMM_WORLD, 'data  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierror)
    call MPI_File_set_view(file, 4_8 * rank, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL, ierror)
    call MPI_File_write_at(file, 0_8, rank + 1, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    call MPI_File_read_at(file, 0_8, first, 1, MPI_INTEGER, MPI_STATUS_IGNORE, ierror)
    if (ierror /= MPI_SUCCESS .or. first /= -rank - 1) error stop 'data representation'
    call MPI_File_get_info(file, info, ierror)
    call MPI_Info_get(info, 'filename', len(name), name, found, ierror)
    if (name /= 'data') error stop 'the name of the file'
    call MPI_File_close(file, ierror)
  end subroutine

  subroutine negate(user, datatype, count, stored, position, state, code)
    integer :: user(*), datatype, count, stored(*), code
    integer(8) :: position, state
    user(position + 1:position + count) = -stored(:count)
    code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 6)
  end subroutine

  subroutine four_bytes(datatype, extent, state, code)
    integer :: datatype, code
    integer(8) :: extent, state
    extent = 4
    code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 6)
  end subroutine

  subroutine generalized_request
    integer :: request, status(MPI_STATUS_SIZE)
    integer(MPI_ADDRESS_KIND), volatile :: state
    state = 10
    call MPI_Grequest_start(query, count_up, cancel, state, request, ierror)
    call MPI_Cancel(request, ierror)
    call MPI_Grequest_complete(request, ierror)
    call MPI_Wait(request, status, ierror)
    if (status(MPI_TAG) /= 20 .or. state /= 21) error stop 'generalized request'
  end subroutine

  subroutine query(state, status, code)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), code
    status(MPI_TAG) = int(state)
    code = MPI_SUCCESS
  end subroutine

  subroutine count_up(state, code)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: code
    state = state + 1
    code = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, code)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: code
    if (.not. complete) state = 2 * state
    code = MPI_SUCCESS
  end subroutine
end program
