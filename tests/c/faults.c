/* Checked traffic, for scripts that break things under it. */
#include <signal.h>
#include <sys/resource.h>

#include "check.h"

static void write_pid(void) {
    char name[32];
    snprintf(name, sizeof name, "pid%d", rank);
    FILE *file = fopen(name, "w");
    CHECK(file && fprintf(file, "%d\n", getpid()) > 0 && fclose(file) == 0);
}

/* Passes numbered messages of many sizes round a ring, until the script makes the file `stop`. */
CASE(traffic) {
    int stop = 0;
    for (int round = 0; !stop; round++) {
        int count = 1 << round % 21, *out = ascending(count, round), *in = zeroed(count, sizeof *in);
        MPI_Sendrecv(out, count, MPI_INT, (rank + 1) % size, 0, in, count, MPI_INT,
                     (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(in, count, round);
        free(out), free(in);
        if (round == 0) write_pid();
        stop = !access("stop", F_OK);
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
        usleep(2000);
    }
}

/* Rank 1 is stopped while rank 0 fills its socket. The script lets it go on. */
CASE(stopped_with_a_full_socket) {
    enum { COUNT = 8192, MESSAGES = 1000 };
    int *values = ascending(COUNT, 0);
    MPI_Barrier(WORLD);
    write_pid();
    if (rank == 1) raise(SIGSTOP);
    for (int i = 0; i < MESSAGES; i++) {
        values[0] = rank == 0 ? i : -1;
        if (rank == 0) MPI_Send(values, COUNT, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(values, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(values[0], i);
    }
}

CASE(flood) {
    enum { MESSAGES = 5000000, BURST = 1000, MOST_KIB = 200 << 10 };
    int values[BURST], found;
    MPI_Request requests[BURST];
    for (int first = 0; first < MESSAGES; first += BURST) {
        for (int i = 0; i < BURST && rank == 0; i++) {
            values[i] = first + i;
            MPI_Isend(values + i, 1, MPI_INT, 1, 0, WORLD, requests + i);
        }
        if (rank == 0) MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < BURST && rank == 1; i++) {
            /* At first it takes in far more than it consumes. */
            if (first < 2 * BURST) {
                usleep(500);
                MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
            }
            MPI_Recv(values, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(values[0], first + i);
        }
    }
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < MOST_KIB);
}

CASE(head_to_head) {
    enum { COUNT = 250, MESSAGES = 80000 };
    int *values = ascending(COUNT, 0);
    for (values[0] = 0; values[0] < MESSAGES; values[0]++) MPI_Send(values, COUNT, MPI_INT, 1 - rank, 0, WORLD);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(values, COUNT, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(values[0], i);
    }
}

CASE(out_of_descriptors) {
    struct rlimit few = {64, 64};
    CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
    while (dup(0) >= 0) {}
    MPI_Barrier(WORLD);
}
