/* Times one OpenSHMEM operation between PE 0 and PE 1, and prints the microseconds that it takes.
 * It uses only OpenSHMEM 1.4, so that it builds with other libraries too.
 *
 *   shmembench CASE     times that case
 *   shmembench          lists the cases */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LONG_BYTES = 1 << 20, BURST = 64 };
/* The number of turns doubles until they last this long. The shorter rounds warm up. */
static const double SECONDS = 0.2;

static int me;
static char *remote, *own;
static long *word, sent;

static void put_8(void) { shmem_putmem(remote, own, 8, 1), shmem_quiet(); }
static void put_1m(void) { shmem_putmem(remote, own, LONG_BYTES, 1), shmem_quiet(); }
static void get_8(void) { shmem_getmem(own, remote, 8, 1); }
static void get_1m(void) { shmem_getmem(own, remote, LONG_BYTES, 1); }
static void fetch_add(void) { shmem_long_atomic_fetch_add(word, 1, 1); }
static void compare_swap(void) { shmem_long_atomic_compare_swap(word, 0, 0, 1); }

static void put_burst(void) {
    for (int i = 0; i < BURST; i++) shmem_putmem_nbi(remote + 64 * i, own, 8, 1);
    shmem_quiet();
}

static void round_trip(void) {
    sent++;
    if (me == 0) shmem_long_p(word, sent, 1);
    if (me < 2) shmem_long_wait_until(word, SHMEM_CMP_EQ, sent);
    if (me == 1) shmem_long_p(word, sent, 0);
}

static const struct bench_case {
    const char *name;
    void (*turn)(void);
    int is_for_all;
} CASES[] = {
    {"put-8", put_8, 0},
    {"put-1m", put_1m, 0},
    {"put-burst", put_burst, 0},
    {"get-8", get_8, 0},
    {"get-1m", get_1m, 0},
    {"fetch-add", fetch_add, 0},
    {"compare-swap", compare_swap, 0},
    {"round-trip", round_trip, 1},
    {"barrier", shmem_barrier_all, 1},
    {NULL, NULL, 0},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Every PE gets PE 0's time, so that all stop after the same round. */
static double time_turns(const struct bench_case *chosen, long turns) {
    static double seconds;
    shmem_barrier_all();
    double start = now();
    if (me == 0 || chosen->is_for_all)
        for (long turn = 0; turn < turns; turn++) chosen->turn();
    seconds = now() - start;
    shmem_barrier_all();
    return shmem_double_g(&seconds, 0);
}

int main(int argc, char **argv) {
    const struct bench_case *chosen = CASES;
    for (; chosen->name && (argc < 2 || strcmp(chosen->name, argv[1])); chosen++)
        if (argc < 2) puts(chosen->name);
    if (argc < 2) return 0;
    if (!chosen->name) return fprintf(stderr, "shmembench: no case is called %s\n", argv[1]), 2;

    shmem_init();
    me = shmem_my_pe();
    if (shmem_n_pes() < 2) return fputs("shmembench: it needs at least 2 PEs\n", stderr), 2;
    remote = shmem_calloc(LONG_BYTES, 1), word = shmem_calloc(1, sizeof *word);
    own = memset(malloc(LONG_BYTES), 1, LONG_BYTES);
    long turns = 1;
    double seconds;
    while ((seconds = time_turns(chosen, turns)) < SECONDS) turns *= 2;
    if (me == 0) printf("%.4f\n", 1e6 * seconds / turns), fflush(stdout);
    shmem_finalize();
    return 0;
}
