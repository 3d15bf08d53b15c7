/* Uses the features that its arguments name, all at once, for ci/feature-soak.
 *
 *   features together SEED [threads] [spawn] [windows] [files] [device]
 *
 * It runs until the file `stop` exists, and repairs itself if a rank dies. The first rank adds a line to
 * `rounds` after each round, and every rank writes its process id to `rank.N`.
 */
#include "../gpu/memory.h"
#include "workload.h"

#include <pthread.h>

enum { ROUNDS_PER_SPAWN = 8 };

static int uses(const char *feature) {
    for (char **word = arguments; *word; word++)
        if (!strcmp(*word, feature)) return 1;
    return 0;
}

/* A message, a reduction and, with windows, a put, all between buffers on the GPU. */
static int on_device(MPI_Comm comm, int me, int ranks, int count) {
    int bytes = count * sizeof(int), left = (me + ranks - 1) % ranks, right = (me + 1) % ranks;
    int *out = gpu_allocate(DEVICE, bytes), *in = gpu_allocate(DEVICE, bytes);
    fill(count, me);
    gpu_copy(out, sent, bytes);
    int well = WORKS(MPI_Sendrecv(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0, comm, MPI_STATUS_IGNORE));
    gpu_copy(received, in, bytes);
    if (well) CHECK_ASCENDING(received, count, left);
    well = well && WORKS(MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, comm));
    gpu_copy(received, in, bytes);
    if (well) CHECK_ASCENDING(received, count, ranks - 1);

    MPI_Win win;
    if (well && uses("windows") && (well = WORKS(MPI_Win_create(in, bytes, sizeof(int), MPI_INFO_NULL, comm, &win)))) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        well = WORKS(MPI_Win_fence(0, win)) && WORKS(MPI_Put(out, count, MPI_INT, right, 0, count, MPI_INT, win)) &&
               WORKS(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
        gpu_copy(received, in, bytes);
        if (well) CHECK_ASCENDING(received, count, left);
        if (!well) MPIX_Comm_revoke(comm);
        well &= WORKS(MPI_Win_free(&win));
    }
    gpu_free(DEVICE, out), gpu_free(DEVICE, in);
    return well;
}

/* Runs one step of each kind that is in use. */
static int run_steps(MPI_Comm comm, int round) {
    unsigned state = seed + round;
    int me = rank_in(comm), ranks = size_of(comm), count = 1 + rand_r(&state) % (LONGEST >> rand_r(&state) % 12);
    return run_round(comm, round, MESSAGE_STEPS + 1) && (!uses("windows") || window(comm, me, ranks, count)) &&
           (!uses("files") || file(comm, me, ranks, count)) && (!uses("device") || on_device(comm, me, ranks, count));
}

/* The parents and the child run the steps as one group, and part. */
static int work_with(MPI_Comm inter, int is_child) {
    MPI_Comm both;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    int well = WORKS(MPI_Intercomm_merge(inter, is_child, &both));
    if (well) {
        int round = rand();
        well = WORKS(MPI_Bcast(&round, 1, MPI_INT, 0, both)) && run_steps(both, round);
        if (!well) MPIX_Comm_revoke(both);
        well &= WORKS(MPI_Comm_disconnect(&both));
    }
    if (!well) MPIX_Comm_revoke(inter);
    return WORKS(MPI_Comm_disconnect(&inter)) && well;
}

static int spawn(MPI_Comm comm) {
    MPI_Comm inter;
    return WORKS(MPI_Comm_spawn("./features", arguments - 1, 1, MPI_INFO_NULL, 0, comm, &inter, MPI_ERRCODES_IGNORE)) &&
           work_with(inter, 0);
}

static void prepare_thread(int thread) {
    seed = 2 * atoi(arguments[0]) + thread;
    if (uses("device")) gpu_select(rank);
}

static void run_rounds(MPI_Comm comm, int is_main) {
    for (int round = 0, flags = GOES_ON; flags != WENT_WELL; round++) {
        int well = run_steps(comm, round);
        if (is_main && uses("spawn") && round % ROUNDS_PER_SPAWN == 0) well = well && spawn(comm);
        flags = agree_and_repair(&comm, well, access("stop", F_OK) != 0);
        if (!(flags & WENT_WELL)) {
            /* No call may fail unless a rank has died. */
            CHECK(size_of(comm) < size);
        } else if (is_main && rank_in(comm) == 0) {
            FILE *rounds = fopen("rounds", "a");
            CHECK(fprintf(rounds, "%d\n", size_of(comm)) > 0 && !fclose(rounds));
        }
    }
    SUCCEEDS(MPI_Comm_free(&comm));
}

static void *second_thread(void *comm) {
    prepare_thread(1);
    run_rounds(*(MPI_Comm *)comm, 0);
    return NULL;
}

BARE_CASE(together) {
    MPI_Comm parent, comms[2];
    start(uses("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    return_errors();
    prepare_thread(0);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        work_with(parent, 1);
        exit(MPI_Finalize());
    }

    char name[32];
    sprintf(name, "rank.%d", rank);
    FILE *id = fopen(name, "w");
    CHECK(fprintf(id, "%d\n", getpid()) > 0 && !fclose(id));
    pthread_t other;
    for (int thread = 0; thread <= uses("threads"); thread++) SUCCEEDS(MPI_Comm_dup(WORLD, &comms[thread]));
    if (uses("threads")) CHECK(!pthread_create(&other, NULL, second_thread, &comms[1]));
    run_rounds(comms[0], 1);
    if (uses("threads")) CHECK(!pthread_join(other, NULL));
    SUCCEEDS(MPI_Finalize());
}
