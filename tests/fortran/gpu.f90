! Arrays and their sections in a GPU's memory, which only the driver and MPI may touch.
program gpu
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    interface
        function allocate_on_gpu(bytes) bind(c)
            import
            integer(c_size_t), value :: bytes
            type(c_ptr) :: allocate_on_gpu
        end function
        subroutine copy_with_gpu(to, from, bytes) bind(c)
            import
            type(c_ptr), value :: to, from
            integer(c_size_t), value :: bytes
        end subroutine
    end interface
    integer, parameter :: n = 120
    integer, target :: expected(n, n), found(n, n)
    integer, pointer :: on_gpu(:, :)
    type(c_ptr) :: memory
    integer :: rank, ranks, i

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    expected = reshape([(i + 7 * rank, i = 1, n * n)], [n, n])
    memory = allocate_on_gpu(c_sizeof(expected))
    call c_f_pointer(memory, on_gpu, [n, n])
    call copy_with_gpu(memory, c_loc(expected), c_sizeof(expected))
    call communicate(on_gpu)
    call communicate(expected)
    call copy_with_gpu(c_loc(found), memory, c_sizeof(found))
    if (any(found /= expected)) error stop 'the GPU and the host differ'
    call MPI_Finalize()
    print '(a)', 'passed'
contains
    subroutine communicate(a)
        integer, asynchronous :: a(:, :)
        type(MPI_Request) :: requests(2)
        type(MPI_Win) :: window
        integer :: next
        next = mod(rank + 1, ranks)
        call MPI_Irecv(a(1, :), n - 1, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests(1))
        call MPI_Isend(a(2, n:1:-1), n - 1, MPI_INTEGER, next, 0, MPI_COMM_WORLD, requests(2))
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
        call MPI_Allreduce(a(3::2, :), a(4::2, :), (n / 2 - 1) * n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
        call MPI_Bcast(a(:, n / 2:), n * 20, MPI_INTEGER, 0, MPI_COMM_WORLD)
        call MPI_Win_create(a(:, 1), 4_MPI_ADDRESS_KIND * n, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window)
        call MPI_Win_fence(0, window)
        call MPI_Put(a(5, 2:), n / 2, MPI_INTEGER, next, 0_MPI_ADDRESS_KIND, n / 2, MPI_INTEGER, window)
        call MPI_Win_fence(0, window)
        call MPI_Win_free(window)
    end subroutine
end program
