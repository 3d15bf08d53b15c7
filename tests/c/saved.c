/* Jobs that the tests save and resume. They know nothing of that. */
#include "workload.h"

#include <pthread.h>

static int is_told_to_stop(MPI_Comm comm) {
    int stops = rank == 0 && access("stop", F_OK) == 0;
    SUCCEEDS(MPI_Bcast(&stops, 1, MPI_INT, 0, comm));
    return stops;
}

/* Rank 0 counts the rounds on standard output and in the file `rounds`, until the file `stop` exists.
 * The argument is how many MB each rank holds meanwhile. */
static void count_rounds(int steps) {
    int count = 250000 * (arguments[0] ? atoi(arguments[0]) : 1);
    int *held = ascending(count, rank), *late = zeroed(LONGEST, sizeof(int));
    FILE *rounds = rank == 0 ? fopen("rounds", "w") : NULL;
    MPI_Request requests[2];
    /* A long message and a short one stay unreceived throughout. */
    MPI_Isend(held, LONGEST, MPI_INT, (rank + 1) % size, 1, WORLD, &requests[0]);
    MPI_Isend(held, 1, MPI_INT, (rank + 1) % size, 2, WORLD, &requests[1]);
    double then = MPI_Wtime();
    for (int round = 1; !is_told_to_stop(WORLD); round++) {
        CHECK(run_round(WORLD, round, steps));
        CHECK(MPI_Wtime() >= then);
        then = MPI_Wtime();
        if (rank == 0) printf("%d\n", round), fprintf(rounds, "%d\n", round), fflush(rounds);
    }
    for (int tag = 1; tag <= 2; tag++) {
        MPI_Recv(late, LONGEST, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(late, LONGEST, (rank + size - 1) % size);
    }
    SUCCEEDS(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK_ASCENDING(held, count, rank);
}

CASE(counts) { count_rounds(getenv("MESSAGES") ? MESSAGE_STEPS : LENGTH(STEPS)); }

/* For a job that runs on past the checkpoint that it resumes from. The last step overwrites its file,
 * and a resume does not undo that. */
CASE(counts_and_overwrites_nothing) { count_rounds(LENGTH(STEPS) - 1); }

static void *wait_in_barrier(void *comm) {
    SUCCEEDS(MPI_Barrier(*(MPI_Comm *)comm));
    return NULL;
}

/* Rank 0 stays outside MPI, in an epoch, until the file `stop` exists. Each other rank has two threads that wait for it. */
THREADED_CASE(waits) {
    MPI_Comm copy;
    MPI_Win win;
    pthread_t thread;
    int word = 0, seven = 7;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, size - 1, 0, win);
        MPI_Put(&seven, 1, MPI_INT, size - 1, 0, 1, MPI_INT, win);
        fclose(fopen("rounds", "w"));
        while (access("stop", F_OK)) usleep(1000);
        MPI_Win_unlock(size - 1, win);
    }
    pthread_create(&thread, NULL, wait_in_barrier, &copy);
    SUCCEEDS(MPI_Barrier(WORLD));
    pthread_join(thread, NULL);
    SUCCEEDS(MPI_Win_free(&win));
    CHECK_EQ(word, rank == size - 1 ? 7 : 0);
}

CASE(has_a_port) {
    char port[MPI_MAX_PORT_NAME];
    if (rank == 1) MPI_Open_port(MPI_INFO_NULL, port), fclose(fopen("rounds", "w"));
    while (!is_told_to_stop(WORLD)) usleep(1000);
}

/* Copies standard input to the file `rounds`, slowly until the file `stop` exists. */
CASE(reads) {
    FILE *rounds = fopen("rounds", "w");
    for (char line[32]; fgets(line, sizeof line, stdin); fflush(rounds)) {
        fputs(line, rounds);
        if (access("stop", F_OK)) usleep(100);
    }
}
