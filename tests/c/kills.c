/* Ranks get SIGKILL at seeded random moments while the job works and repairs itself. Each survivor
 * prints the same line, "finished after N rounds on M ranks".
 *
 *   kills at_random SEED messages|everything|from_the_start
 *
 * `everything` adds new communicators, windows and files, and `from_the_start` also kills in MPI_Init.
 */
#include "workload.h"

#include <time.h>

enum { WORK_MS = 60 };

/* Up to three ranks die. The later ones follow within 3 ms, and so mostly during the repair. */
static void arm_kill(int me, int ranks, long latest_us) {
    unsigned state = seed;
    long at_us = 1 + rand_r(&state) % latest_us;
    for (int kills = 1 + rand_r(&state) % 3; kills > 0; kills--, at_us += rand_r(&state) % 3000) {
        if (rand_r(&state) % ranks != me) continue;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
        struct itimerspec when = {.it_value = {at_us / 1000000, at_us % 1000000 * 1000}};
        timer_t timer;
        CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) && !timer_settime(timer, 0, &when, NULL));
        return;
    }
}

BARE_CASE(at_random) {
    seed = atoi(arguments[0]);
    int is_early = !strcmp(arguments[1], "from_the_start"), steps = strcmp(arguments[1], "messages") ? LENGTH(STEPS) : MESSAGE_STEPS;
    if (is_early) arm_kill(atoi(getenv("OMPI_COMM_WORLD_RANK")), atoi(getenv("OMPI_COMM_WORLD_SIZE")), 10000);
    start(MPI_THREAD_SINGLE);
    CHECK(size > 3 && size <= MOST_RANKS);
    return_errors();
    /* Some kills come when the work is over, and hit MPI_Finalize. */
    if (!is_early) arm_kill(rank, size, 1100 * WORK_MS);

    MPI_Comm comm = WORLD;
    double began = MPI_Wtime();
    int rounds = 0;
    for (int flags = GOES_ON; flags & GOES_ON || !(flags & WENT_WELL); rounds++) {
        int well = run_round(comm, rounds, steps);
        flags = agree_and_repair(&comm, well, MPI_Wtime() - began < WORK_MS / 1e3);
    }
    int survivors = size_of(comm);
    SUCCEEDS(MPI_Finalize());
    printf("finished after %d rounds on %d ranks\n", rounds, survivors);
}
