/* How much of a 16 MiB Iallreduce is left for the Wait, after a sleep of twice the blocking call's
 * time. Run it with and without `--mca mpi_async_progress 1`. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 2 << 20, ROUNDS = 11 };
static double mine[COUNT], sums[COUNT];

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median, over the rounds, of the slowest rank's time. With no pause, the call is blocking. */
static double measure(double pause, int size) {
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        mine[COUNT - 1] = round;
        MPI_Barrier(MPI_COMM_WORLD);
        if (pause > 0) {
            MPI_Iallreduce(mine, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
            usleep(pause * 1e6);
        }
        double start = MPI_Wtime();
        if (pause > 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
        else MPI_Allreduce(mine, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        seconds[round] = MPI_Wtime() - start;
        if (sums[COUNT - 1] != round * size) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, seconds, ROUNDS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(seconds, ROUNDS, sizeof *seconds, ascending);
    return seconds[ROUNDS / 2];
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) mine[i] = i;
    double blocking = measure(0, size), waiting = measure(2 * blocking, size);
    if (rank == 0)
        printf("blocking %.0f us, wait %.0f us, ratio %.3f\n", blocking * 1e6, waiting * 1e6, waiting / blocking);
    MPI_Finalize();
    return 0;
}
