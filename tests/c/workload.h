/* Steps of every kind that check their own results. Each returns 0 if a rank has failed. */
#pragma once
#include "ulfm.h"

enum { LONGEST = 1 << 16, MOST_RANKS = 16, MESSAGE_STEPS = 4 };
static _Thread_local int sent[LONGEST], received[LONGEST];
static _Thread_local unsigned seed;

static void fill(int count, int first) {
    for (int i = 0; i < count; i++) sent[i] = first + i, received[i] = -1;
}

static int ring(MPI_Comm comm, int me, int ranks, int count) {
    int left = (me + ranks - 1) % ranks, source = count % 2 ? MPI_ANY_SOURCE : left;
    fill(count, me);
    if (!WORKS(MPI_Sendrecv(sent, count, MPI_INT, (me + 1) % ranks, 0, received, count, MPI_INT, source, 0,
                            comm, MPI_STATUS_IGNORE)))
        return 0;
    CHECK_ASCENDING(received, count, left);
    return 1;
}

static int allreduce(MPI_Comm comm, int me, int ranks, int count) {
    fill(count, me);
    if (!WORKS(MPI_Allreduce(sent, received, count, MPI_INT, MPI_SUM, comm))) return 0;
    for (int i = 0; i < count; i++) CHECK_EQ(received[i], ranks * i + ranks * (ranks - 1) / 2);
    return 1;
}

static int ibcast(MPI_Comm comm, int me, int ranks, int count) {
    MPI_Request request;
    fill(count, me);
    if (!WORKS(MPI_Ibcast(sent, count, MPI_INT, count % ranks, comm, &request))) return 0;
    if (!WORKS(MPI_Wait(&request, MPI_STATUS_IGNORE))) return 0;
    CHECK_ASCENDING(sent, count, count % ranks);
    return 1;
}

static int alltoall(MPI_Comm comm, int me, int ranks, int count) {
    int each = 1 + count / MOST_RANKS / 2;
    fill(each * ranks, me);
    if (!WORKS(MPI_Alltoall(sent, each, MPI_INT, received, each, MPI_INT, comm))) return 0;
    for (int from = 0; from < ranks; from++) CHECK_ASCENDING(received + from * each, each, from + me * each);
    return 1;
}

static int split(MPI_Comm comm, int me, int ranks, int count) {
    MPI_Comm reversed;
    if (!WORKS(MPI_Comm_split(comm, 0, -me, &reversed))) return 0;
    int well = allreduce(reversed, ranks - 1 - me, ranks, count);
    if (!well) MPIX_Comm_revoke(reversed);
    SUCCEEDS(MPI_Comm_free(&reversed));
    return well;
}

static int window(MPI_Comm comm, int me, int ranks, int count) {
    MPI_Win win;
    int *memory = zeroed(LONGEST, sizeof(int)), *own = memory, next = (me + 1) % ranks, one = 1, old;
    MPI_Aint bytes = count * sizeof(int);
    int well = count % 2 ? WORKS(MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, comm, &memory, &win))
                         : WORKS(MPI_Win_create(memory, bytes, sizeof(int), MPI_INFO_NULL, comm, &win));
    if (well) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        fill(count, me);
        well = WORKS(MPI_Win_fence(0, win)) && WORKS(MPI_Put(sent, count, MPI_INT, next, 0, count, MPI_INT, win)) &&
               WORKS(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
        if (well) CHECK_ASCENDING(memory, count, (me + ranks - 1) % ranks);
        well = well && WORKS(MPI_Barrier(comm));
        for (int turn = 0; well && turn < 20; turn++)
            well = WORKS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win)) &&
                   WORKS(MPI_Fetch_and_op(&one, &old, MPI_INT, 0, 0, MPI_SUM, win)) && WORKS(MPI_Win_unlock(0, win));
        if (!well) MPIX_Comm_revoke(comm);
        well &= WORKS(MPI_Win_free(&win));
        CHECK(win == MPI_WIN_NULL);
    }
    free(own);
    return well;
}

static int file(MPI_Comm comm, int me, int ranks, int count) {
    MPI_File handle;
    char name[32];
    MPI_Offset block = count * sizeof(int);
    int next = (me + 1) % ranks;
    snprintf(name, sizeof name, "data.%u.%d", seed, ranks);
    if (!WORKS(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &handle))) return 0;
    fill(count, me);
    int well = WORKS(MPI_File_write_at_all(handle, me * block, sent, count, MPI_INT, MPI_STATUS_IGNORE)) &&
               WORKS(MPI_Barrier(comm)) &&
               WORKS(MPI_File_read_at_all(handle, next * block, received, count, MPI_INT, MPI_STATUS_IGNORE));
    if (well) CHECK_ASCENDING(received, count, next);
    well = well && WORKS(MPI_Barrier(comm)) && WORKS(MPI_File_write_ordered(handle, sent, 1, MPI_INT, MPI_STATUS_IGNORE)) &&
           WORKS(MPI_File_write_shared(handle, sent, 1, MPI_INT, MPI_STATUS_IGNORE));
    if (!well) MPIX_Comm_revoke(comm);
    well &= WORKS(MPI_File_close(&handle));
    CHECK(handle == MPI_FILE_NULL);
    return well;
}

static int (*const STEPS[])(MPI_Comm, int, int, int) = {ring, allreduce, ibcast, alltoall, split, window, file};

/* Runs three steps, which the seed and the round choose among the first `steps`. */
static int run_round(MPI_Comm comm, int round, int steps) {
    unsigned state = seed + round;
    int count = 1 + rand_r(&state) % (LONGEST >> rand_r(&state) % 16), well = 1;
    for (int step = 0; well && step < 3; step++)
        well = STEPS[rand_r(&state) % steps](comm, rank_in(comm), size_of(comm), count + step * (count < 99));
    return well;
}

enum { WENT_WELL = 1, GOES_ON = 2 };

/* Returns the flags that hold on all ranks after a round. Unless it went well, the survivors replace `comm`. */
static inline int agree_and_repair(MPI_Comm *comm, int went_well, int goes_on) {
    if (!went_well) MPIX_Comm_revoke(*comm);
    int flags = (went_well ? WENT_WELL : 0) | (goes_on ? GOES_ON : 0);
    if (!WORKS(MPIX_Comm_agree(*comm, &flags))) flags &= ~WENT_WELL;
    if (flags & WENT_WELL) return flags;
    MPI_Comm survivors = shrunk(*comm);
    if (*comm != WORLD) SUCCEEDS(MPI_Comm_free(comm));
    *comm = survivors;
    return flags;
}
