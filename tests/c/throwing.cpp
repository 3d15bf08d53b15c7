// Throws from an error handler, through the library, and goes on using MPI from another thread.
#include <mpi.h>

#include <iostream>
#include <thread>

struct Failure { int code; };

static void throw_failure(MPI_Comm *, int *code, ...) { throw Failure{*code}; }

int main() {
    int provided, caught = 0;
    MPI_Errhandler handler;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_create_errhandler(throw_failure, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    for (int i = 0; i < 3; i++) {
        try {
            MPI_Send(nullptr, 0, MPI_INT, 17, 0, MPI_COMM_WORLD);
        } catch (Failure failure) {
            caught += failure.code == MPI_ERR_RANK;
        }
        std::thread(MPI_Barrier, MPI_COMM_WORLD).join();
    }
    MPI_Finalize();
    std::cout << (caught == 3 ? "passed\n" : "failed\n");
}
