/* Ranks that are in known places. The tests find each place's line by its comment. */
#include <pthread.h>

#include "check.h"

#define APART __attribute__((noinline))

static volatile int done, *volatile nowhere;

static APART void solve(void) {
    int sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD); /* allreduce */
    CHECK_EQ(sum, size);
}

static APART void load(void) {
    char byte;
    FILE *input = fopen("input", "r+");
    CHECK(input);
    CHECK_EQ(read(fileno(input), &byte, 1), 1); /* read */
}

static APART void *spin(void *unused) {
    while (!done) continue; /* spin */
    return unused;
}

static APART void *fault(void *unused) {
    *nowhere = 1; /* fault */
    return unused;
}

/* The last rank waits for a byte from the named pipe `input`. */
CASE(one_reads) {
    if (rank == size - 1) load();
    solve();
}

CASE(all_compute) {
    MPI_Barrier(WORLD);
    spin(NULL);
}

THREADED_CASE(a_thread_computes) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, spin, NULL), 0);
    if (rank == 0) load();
    solve();
    done = 1;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

CASE(one_misses) {
    int word;
    if (rank == 0) MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE); /* recv */
    solve();
}

CASE(one_crashes) {
    pthread_t thread;
    if (rank == 1 && !strcmp(arguments[0], "fault")) fault(NULL);
    if (rank == 1 && !strcmp(arguments[0], "abort")) abort(); /* abort */
    void (*volatile nothing)(void) = NULL;
    if (rank == 1 && !strcmp(arguments[0], "call")) nothing(); /* call */
    if (rank == 1 && !strcmp(arguments[0], "thread")) {
        CHECK_EQ(pthread_create(&thread, NULL, fault, NULL), 0);
        pthread_join(thread, NULL);
    }
    solve();
}
