/* A program that is built with another MPI, and runs on that library. */
#include "check.h"

/* The arguments are the numbers of ranks in the job and on each host. */
CASE(runs) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, neighbours, *app_number, found;
    MPI_Get_library_version(version, &length);
    CHECK(!strstr(version, "Convoy"));
    CHECK_EQ(size, atoi(arguments[0]));

    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    CHECK_EQ(neighbours, atoi(arguments[1]));
    MPI_Comm_free(&host);
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &app_number, &found);
    CHECK(found && *app_number == (arguments[2] ? atoi(arguments[2]) : 0));

    int *ranks = zeroed(size, sizeof *ranks);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, WORLD);
    CHECK_ASCENDING(ranks, size, 0);
}

CASE(aborts) {
    if (rank == 1) MPI_Abort(WORLD, 7);
    MPI_Barrier(WORLD);
}

CASE(leaves) {
    if (rank == 1) _exit(0);
    for (;;) pause();
}
