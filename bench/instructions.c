/* The small-message path, arranged so that callgrind counts the same on every run.
 *
 *   instructions PHASE [watched]      on 2 ranks
 *
 * Only `measured` is counted, and only in the rank that does PHASE. The ranks take turns, and wait
 * for each other outside MPI, so no call ever polls in vain. With `watched`, a tool has started
 * every counter.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MESSAGES = 64, ROUNDS = 50, WARMING_ROUNDS = 3 };
#define WORLD MPI_COMM_WORLD

static int rank;
static long values[MESSAGES];
static MPI_Request requests[MESSAGES];
static atomic_int *turn;
static MPI_Win win;

static void isend(void) {
    for (int i = 0; i < MESSAGES; i++) MPI_Isend(values + i, 1, MPI_LONG, 1, 0, WORLD, requests + i);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void send(void) {
    for (int i = 0; i < MESSAGES; i++) MPI_Send(values + i, 1, MPI_LONG, 1, 0, WORLD);
}

static void irecv(void) {
    for (int i = 0; i < MESSAGES; i++) MPI_Irecv(values + i, 1, MPI_LONG, 0, 0, WORLD, requests + i);
}

static void waitall(void) { MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE); }

/* All but the first of these find their message among the unexpected. */
static void recv(void) {
    for (int i = 0; i < MESSAGES; i++) MPI_Recv(values + i, 1, MPI_LONG, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void put(void) {
    for (int i = 0; i < MESSAGES; i++) MPI_Put(values + i, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win), MPI_Win_flush(1, win);
}

static void fetch_and_op(void) {
    long one = 1;
    for (int i = 0; i < MESSAGES; i++) MPI_Fetch_and_op(&one, values + i, MPI_LONG, 1, 0, MPI_SUM, win), MPI_Win_flush(1, win);
}

static const struct phase {
    const char *name;
    int rank;
    void (*run)(void);
} PHASES[] = {
    {"irecv", 1, irecv}, {"isend", 0, isend}, {"waitall", 1, waitall}, {"send", 0, send},
    {"recv", 1, recv},   {"put", 0, put},     {"fetch-op", 0, fetch_and_op},
};
enum { PHASE_COUNT = sizeof PHASES / sizeof *PHASES };

__attribute__((noipa)) void measured(void (*run)(void)) { run(); }

static void start_every_counter(void) {
    int provided, count, class, length;
    MPI_Comm comm = WORLD;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_num(&count);
    for (int i = 0; i < count; i++) {
        MPI_T_pvar_get_info(i, NULL, NULL, NULL, &class, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
        if (class == MPI_T_PVAR_CLASS_COUNTER || class == MPI_T_PVAR_CLASS_AGGREGATE || class == MPI_T_PVAR_CLASS_SIZE)
            MPI_T_pvar_handle_alloc(session, i, &comm, &handle, &length);
    }
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
}

int main(int argc, char **argv) {
    long *word;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    if (argc > 2) start_every_counter();
    int file = open("turn", O_RDWR | O_CREAT, 0600);
    if (ftruncate(file, sizeof *turn)) MPI_Abort(WORLD, 1);
    turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    MPI_Win_allocate(sizeof *word, 1, MPI_INFO_NULL, WORLD, &word, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    MPI_Barrier(WORLD);
    for (int step = 0; step < (WARMING_ROUNDS + ROUNDS) * PHASE_COUNT; step++) {
        const struct phase *phase = &PHASES[step % PHASE_COUNT];
        if (phase->rank != rank) continue;
        while (*turn != step) usleep(200);
        int counts = step >= WARMING_ROUNDS * PHASE_COUNT && !strcmp(phase->name, argv[1]);
        /* On a network, a target must be inside MPI to serve its window. */
        if (!(getenv("NO_WINDOW") && (phase->run == put || phase->run == fetch_and_op))) counts ? measured(phase->run) : phase->run();
        ++*turn;
    }
    while (*turn != (WARMING_ROUNDS + ROUNDS) * PHASE_COUNT) usleep(200);
    if (rank == 0) printf("%d\n", ROUNDS * MESSAGES);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
