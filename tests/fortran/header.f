! mpif.h, in fixed form. It is also built with the peers' headers.
      program header
      implicit none
      include 'mpif.h'
      integer rank, ranks, ierror
      common /job/ rank, ranks

      call MPI_Init(ierror)
      call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
      call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
      call messages
      call collectives
      call strings
      call attributes
      call errors
      call MPI_Finalize(ierror)
      print '(a)', 'passed'
      end

      subroutine check(holds, what)
      logical holds
      character*(*) what
      if (.not. holds) then
        write (0, *) 'wrong: ', what
        stop 99
      end if
      end

      subroutine messages
      implicit none
      include 'mpif.h'
      integer rank, ranks, ierror, requests(2), which, got, count
      integer status(MPI_STATUS_SIZE), absolute
      integer(MPI_ADDRESS_KIND) address(1)
      common /received/ got
      common /job/ rank, ranks

      requests(1) = MPI_REQUEST_NULL
      call MPI_Get_address(got, address(1), ierror)
      call MPI_Type_create_struct(1, (/1/), address, (/MPI_INTEGER/),
     &    absolute, ierror)
      call MPI_Type_commit(absolute, ierror)
      call MPI_Irecv(MPI_BOTTOM, 1, absolute, MPI_ANY_SOURCE, 5,
     &    MPI_COMM_WORLD, requests(2), ierror)
      call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 5,
     &    MPI_COMM_WORLD, ierror)
      call MPI_Waitany(2, requests, which, status, ierror)
      call check(which .eq. 2, 'index')
      call check(requests(2) .eq. MPI_REQUEST_NULL, 'request')
      call check(got .eq. mod(rank + ranks - 1, ranks), 'message')
      call check(status(MPI_SOURCE) .eq. got, 'source')
      call MPI_Get_count(status, MPI_INTEGER, count, ierror)
      call check(count .eq. 1, 'count')
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
      call check(all(MPI_STATUSES_IGNORE .eq. 0), 'ignored statuses')
      call MPI_Waitany(2, requests, which, MPI_STATUS_IGNORE, ierror)
      call check(all(MPI_STATUS_IGNORE .eq. 0), 'ignored status')
      call check(which .eq. MPI_UNDEFINED, 'no index')
      end

      subroutine add(in, inout, count, type)
      implicit none
      include 'mpif.h'
      integer count, type
      double precision in(count), inout(count)
      call check(type .eq. MPI_DOUBLE_PRECISION, 'datatype')
      inout = inout + in
      end

      subroutine collectives
      implicit none
      include 'mpif.h'
      integer rank, ranks, ierror, op, i, ring, in, out
      integer ones(16), places(16), types(16), values(16)
      double precision total
      logical weighted
      external add
      common /job/ rank, ranks

      total = 1
      call MPI_Op_create(add, .true., op, ierror)
      call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION,
     &    op, MPI_COMM_WORLD, ierror)
      call check(nint(total) .eq. ranks, 'sum')

      ones = 1
      places = (/(4 * i, i = 0, 15)/)
      types = MPI_INTEGER
      values = rank
      call MPI_Alltoallw(MPI_IN_PLACE, ones, places, types, values,
     &    ones, places, types, MPI_COMM_WORLD, ierror)
      call check(all(values(:ranks) .eq. places(:ranks) / 4), 'blocks')

      call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, (/rank/),
     &    MPI_UNWEIGHTED, 1, (/rank/), MPI_UNWEIGHTED, MPI_INFO_NULL,
     &    .false., ring, ierror)
      call MPI_Dist_graph_neighbors_count(ring, in, out, weighted,
     &    ierror)
      call check(.not. weighted, 'weights')
      call check(MPI_Wtime() .gt. 0, 'time')
      end

      subroutine strings
      implicit none
      include 'mpif.h'
      integer ierror, info, length
      character*(MPI_MAX_LIBRARY_VERSION_STRING) version
      character*8 value
      logical found

      call MPI_Get_library_version(version, length, ierror)
      call check(version(:6) .eq. 'Convoy', 'library')
      call check(len_trim(version) .eq. length, 'padding')
      call MPI_Info_create(info, ierror)
      call MPI_Info_set(info, ' key ', ' a b  ', ierror)
      value = 'kept'
      call MPI_Info_get(info, 'other', 8, value, found, ierror)
      call check(.not. found .and. value .eq. 'kept', 'no value')
      length = 2
      call MPI_Info_get_string(info, 'key', length, value, found,
     &    ierror)
      call check(value .eq. 'a' .and. length .eq. 3, 'cut value')
      end

      subroutine step(comm, key, state, old, new, flag, ierror)
      implicit none
      include 'mpif.h'
      integer comm, key, ierror
      integer(MPI_ADDRESS_KIND) state, old, new
      logical flag
      call check(comm .eq. MPI_COMM_WORLD, 'communicator')
      new = old + state
      flag = .true.
      ierror = MPI_SUCCESS
      end

      subroutine attributes
      implicit none
      include 'mpif.h'
      integer ierror, key, narrow, copy, small(2)
      integer(MPI_ADDRESS_KIND) value, state
      logical found
      external step

      state = 2_8**40
      value = -3
      call MPI_Comm_create_keyval(step, MPI_COMM_NULL_DELETE_FN, key,
     &    state, ierror)
      call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value, ierror)
      call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, narrow, 0,
     &    ierror)
      call MPI_Attr_put(MPI_COMM_WORLD, narrow, -7, ierror)
      call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
      call MPI_Comm_get_attr(copy, key, value, found, ierror)
      call check(found .and. value .eq. state - 3, 'attribute')
      small = 1
      call MPI_Attr_get(copy, narrow, small(1), found, ierror)
      call check(all(small .eq. (/-7, 1/)), 'attribute of MPI-1')
      call MPI_Comm_get_attr(copy, MPI_TAG_UB, value, found, ierror)
      call check(found .and. value .eq. huge(0), 'MPI_TAG_UB')
      end

      subroutine note(comm, code)
      integer comm, code, blamed, raised
      common /noted/ blamed, raised
      blamed = comm
      raised = code
      end

      subroutine errors
      implicit none
      include 'mpif.h'
      integer ierror, handler, blamed, raised
      external note
      common /noted/ blamed, raised

      call MPI_Comm_create_errhandler(note, handler, ierror)
      call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, ierror)
      call MPI_Send(0, 1, MPI_INTEGER, 9, 0, MPI_COMM_SELF, ierror)
      call check(ierror .eq. MPI_ERR_RANK, 'ierror')
      call check(blamed .eq. MPI_COMM_SELF, 'blame')
      call check(raised .eq. ierror, 'code')
      end
