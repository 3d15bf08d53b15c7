! Parts of an array's elements as buffers of `mpi_f08`: components, substrings and parts of complex
! numbers, in each kind of call that returns before it is done with them.
program parts
  use mpi_f08
  implicit none
  type cell
    character(3) :: name
    integer :: id
    complex(8) :: z
  end type
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  ! More than any eager limit.
  integer, parameter :: n = 40000
  type(cell), target, asynchronous :: a(n), b(n)
  type(MPI_Request) :: requests(2)
  integer :: rank, ranks, next, previous, i

  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  call MPI_Comm_size(world, ranks)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  call messages
  call substrings
  call allocated_array
  call persistent_and_matched
  call collectives
  call windows
  call files
  call addresses_and_refusals
  call MPI_Finalize()
  print '(a)', 'passed'

contains

  subroutine reset
    a = [(cell('abc', 10 * i + rank, cmplx(i, -i, 8)), i = 1, n)]
    b = cell('...', 0, 0)
  end subroutine

  ! The ids in b are those of a rank's a, and nothing else in b has changed.
  subroutine expect_ids_of(owner, what)
    integer, intent(in) :: owner
    character(*), intent(in) :: what
    if (any(b%id /= a%id - rank + owner) .or. any(b%name /= '...') .or. any(abs(b%z) > 0)) error stop what
    call reset
  end subroutine

  subroutine messages
    integer, pointer, asynchronous :: ids(:)
    logical :: done
    call reset
    call MPI_Irecv(b(n:1:-1)%id, n, MPI_INTEGER, previous, 0, world, requests(1))
    call MPI_Isend(a(n:1:-1)%id, n, MPI_INTEGER, next, 0, world, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call expect_ids_of(previous, 'MPI_Irecv')

    ids => b%id
    call MPI_Isendrecv(a%id, n, MPI_INTEGER, next, 0, ids, n, MPI_INTEGER, previous, 0, world, requests(1))
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(requests(1), done, MPI_STATUS_IGNORE)
    end do
    call expect_ids_of(previous, 'MPI_Request_get_status')
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(b%id /= 0)) error stop 'a second delivery'

    call MPI_Sendrecv(a%id, n, MPI_INTEGER, next, 0, b%id, n, MPI_INTEGER, previous, 0, world, MPI_STATUS_IGNORE)
    call expect_ids_of(previous, 'MPI_Sendrecv')
  end subroutine

  subroutine substrings
    character(5), asynchronous :: words(2, 2)
    words = '.....'
    call MPI_Irecv(words(:, :)(2:3), 8, MPI_CHARACTER, previous, 0, world, requests(1))
    call MPI_Isend(a(:4)%name(2:3), 8, MPI_CHARACTER, next, 0, world, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (any(words /= '.bc..')) error stop 'substrings'
  end subroutine

  ! gfortran needs the colon here: see docs/fortran.md.
  subroutine allocated_array
    type(cell), allocatable, asynchronous :: c(:)
    allocate(c, source=b)
    call MPI_Irecv(c(:)%id, n, MPI_INTEGER, previous, 0, world, requests(1))
    call MPI_Isend(a%id, n, MPI_INTEGER, next, 0, world, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    b = c
    call expect_ids_of(previous, 'an allocatable array')
  end subroutine

  subroutine persistent_and_matched
    type(MPI_Message) :: message
    call MPI_Recv_init(b%id, n, MPI_INTEGER, previous, 0, world, requests(1))
    call MPI_Send_init(a%id, n, MPI_INTEGER, next, 0, world, requests(2))
    a%id = a%id + 3
    call MPI_Startall(2, requests)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call expect_ids_of(previous, 'MPI_Recv_init')
    call MPI_Request_free(requests(1))

    call MPI_Start(requests(2))
    call MPI_Mprobe(previous, 0, world, message, MPI_STATUS_IGNORE)
    call MPI_Imrecv(b%id, n, MPI_INTEGER, message, requests(1))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call expect_ids_of(previous, 'MPI_Imrecv')
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine collectives
    complex(8), asynchronous :: z(3)
    call MPI_Iallreduce(a%id, b%id, int(n, MPI_COUNT_KIND), MPI_INTEGER, MPI_MAX, world, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call expect_ids_of(ranks - 1, 'MPI_Iallreduce')

    z = (1, 2)
    call MPI_Allreduce_init(MPI_IN_PLACE, z%im, 3, MPI_REAL8, MPI_SUM, world, MPI_INFO_NULL, requests(1))
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_Request_free(requests(1))
    if (any(abs(z - cmplx(1, 2 * ranks, 8)) > 0)) error stop 'imaginary parts'
  end subroutine

  subroutine windows
    integer, allocatable, asynchronous :: exposed(:)
    type(MPI_Win) :: win
    allocate(exposed(n))
    call MPI_Win_create(exposed, 4_8 * n, 4, MPI_INFO_NULL, world, win)
    call MPI_Win_fence(0, win)
    call MPI_Put(a%id, n, MPI_INTEGER, next, 0_8, n, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(b%id, n, MPI_INTEGER, next, 0_8, n, MPI_INTEGER, win)
    call MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
    call MPI_F_sync_reg(b%id)
    call expect_ids_of(rank, 'MPI_Get')

    call MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win)
    call MPI_Rget_accumulate(a%id, n, MPI_INTEGER, b%id, n, MPI_INTEGER, next, 0_8, n, MPI_INTEGER, MPI_SUM, &
      win, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call expect_ids_of(rank, 'MPI_Rget_accumulate')
    call MPI_Win_unlock(next, win)
    call MPI_Win_free(win)
  end subroutine

  subroutine files
    type(MPI_File) :: file
    integer(MPI_OFFSET_KIND) :: place
    place = 4_8 * n * rank
    call MPI_File_open(world, 'parts', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_iwrite_at_all(file, place, a%id, n, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_File_iread_at(file, place, b%id, n, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call expect_ids_of(rank, 'MPI_File_iread_at')

    a%id = -a%id
    call MPI_File_write_at_all_begin(file, place, a%id, n, MPI_INTEGER)
    call MPI_File_write_at_all_end(file, a%id, MPI_STATUS_IGNORE)
    call MPI_File_read_at_all_begin(file, place, b%id, n, MPI_INTEGER)
    call MPI_File_read_at_all_end(file, b%id, MPI_STATUS_IGNORE)
    call expect_ids_of(rank, 'split collectives')
    call MPI_File_close(file)
  end subroutine

  subroutine addresses_and_refusals
    integer(MPI_ADDRESS_KIND) :: of_all, of_first
    integer :: ierror
    call MPI_Get_address(a%id, of_all)
    call MPI_Get_address(a(1)%id, of_first)
    if (of_all /= of_first) error stop 'MPI_Get_address'
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
    call MPI_Buffer_attach(a%id, 4 * n, ierror)
    if (ierror /= MPI_ERR_BUFFER) error stop 'a component as an attached buffer'
    call MPI_Psend_init(a%id, 1, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, requests(1), ierror)
    if (ierror /= MPI_ERR_BUFFER) error stop 'a component as a partitioned message'

    call reset
    call MPI_Irecv(b%id, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
    call MPI_Request_free(requests(1), ierror)
    if (ierror /= MPI_ERR_REQUEST) error stop 'a receive that is freed too early'
    call MPI_Ssend(a%id, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
    call MPI_Sendrecv_replace(ierror, 1, MPI_INTEGER, 0, 1, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE)
    call MPI_Request_free(requests(1))
    call expect_ids_of(rank, 'a receive that is freed once it is over')
  end subroutine
end program
