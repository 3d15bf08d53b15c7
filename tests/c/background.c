/* mpi_async_progress: operations go on while the program is outside MPI. Two ranks, which tell
 * each other through files, since an MPI call would make progress. */
#include <fcntl.h>

#include "check.h"

enum { LONG = 1 << 20 };

static void announce(const char *name) { CHECK(close(creat(name, 0600)) == 0); }

static void await(const char *name) {
    while (access(name, F_OK)) usleep(1000);
    CHECK(unlink(name) == 0);
}

CASE(a_collective_finishes_while_a_rank_is_away) {
    int *data = ascending(LONG, rank), *greatest = zeroed(LONG, sizeof(int));
    MPI_Request request;
    MPI_Iallreduce(data, greatest, LONG, MPI_INT, MPI_MAX, WORLD, &request);
    if (rank == 1) await("reduced");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) announce("reduced");
    CHECK_ASCENDING(greatest, LONG, 1);
}

CASE(a_receive_finishes_while_its_rank_is_away) {
    int *data = ascending(LONG, 7 * rank);
    if (rank == 0) {
        MPI_Ssend(data, LONG, MPI_INT, 1, 0, WORLD);
        return announce("sent");
    }
    MPI_Request request;
    MPI_Irecv(data, LONG, MPI_INT, 0, 0, WORLD, &request);
    await("sent");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(data, LONG, 0);
}
