/* What the tests of dynamic processes share. A program that defines PROGRAM as its own path spawns copies
 * of itself, which run the case that their parent names, silently. */
#pragma once
#include "check.h"

#define SELF MPI_COMM_SELF
#define WORDS(...) ((char *[]){__VA_ARGS__, NULL})

static MPI_Comm parent;

#define CHILD(name)                        \
    static void name##_body(void);         \
    BARE_CASE(name) {                      \
        start(MPI_THREAD_SINGLE);          \
        MPI_Comm_get_parent(&parent);      \
        CHECK(parent != MPI_COMM_NULL);    \
        name##_body();                     \
        SUCCEEDS(MPI_Finalize());          \
        exit(0);                           \
    }                                      \
    static void name##_body(void)

/* Keys and values in turn. */
static inline MPI_Info info_of(char **words) {
    MPI_Info info;
    MPI_Info_create(&info);
    for (; *words; words += 2) MPI_Info_set(info, words[0], words[1]);
    return info;
}

static inline MPI_Comm spawn(MPI_Comm comm, int ranks, char **words, MPI_Info info) {
    MPI_Comm children;
    SUCCEEDS(MPI_Comm_spawn(PROGRAM, words, ranks, info, 0, comm, &children, MPI_ERRCODES_IGNORE));
    return children;
}

static inline int remote_size(MPI_Comm inter) {
    int count;
    MPI_Comm_remote_size(inter, &count);
    return count;
}

static inline int receive(MPI_Comm comm, int from) {
    int value;
    MPI_Recv(&value, 1, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
    return value;
}

static inline void send_to(MPI_Comm comm, int to, int value) { MPI_Send(&value, 1, MPI_INT, to, 0, comm); }

/* Long and short messages between all pairs, a reduction, a window and a file. */
static inline void exercise(MPI_Comm comm, int expected_size) {
    enum { LONG = 100000 };
    int me, all, sum = 0;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &all);
    CHECK_EQ(all, expected_size);
    int *out = ascending(LONG, me), *in = zeroed(LONG, sizeof(int));
    for (int step = 0; step < all; step++) {
        int from = (me + all - step) % all;
        MPI_Sendrecv(out, LONG, MPI_INT, (me + step) % all, 0, in, LONG, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(in, LONG, from);
    }
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, all * (all - 1) / 2);

    MPI_Win win;
    int *cell;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &cell, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&me, 1, MPI_INT, (me + 1) % all, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*cell, (me + all - 1) % all);
    MPI_Win_free(&win);

    MPI_File file;
    char name[32];
    sprintf(name, "shared-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, comm);
    SUCCEEDS(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_File_write_ordered(file, &me, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_File_sync(file);
    MPI_Barrier(comm);
    SUCCEEDS(MPI_File_read_at_all(file, 0, in, all, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_ASCENDING(in, all, 0);
    MPI_File_close(&file);
    free(in), free(out);
}

static inline MPI_Comm merged(MPI_Comm inter, int high) {
    MPI_Comm both;
    SUCCEEDS(MPI_Intercomm_merge(inter, high, &both));
    return both;
}

/* Uses the two groups as one and in parts, and disconnects. */
static inline void work_together(MPI_Comm *inter, int high) {
    int ours, me, all;
    MPI_Comm_size(*inter, &ours);
    MPI_Comm both = merged(*inter, high), half, host;
    exercise(both, all = ours + remote_size(*inter));
    MPI_Comm_rank(both, &me);
    MPI_Comm_split(both, me % 2, -me, &half);
    exercise(half, (all + 1 - me % 2) / 2);

    MPI_Win win;
    int *shared;
    MPI_Comm_split_type(both, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    SUCCEEDS(MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &shared, &win));
    MPI_Win_free(&win);
    MPI_Comm *comms[] = {&host, &half, &both, inter};
    for (int i = 0; i < LENGTH(comms); i++) {
        SUCCEEDS(MPI_Comm_disconnect(comms[i]));
        CHECK(*comms[i] == MPI_COMM_NULL);
    }
}

static inline void await_file(const char *name) {
    while (access(name, F_OK)) usleep(2000);
}
