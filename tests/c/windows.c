/* One-sided communication, on each flavour of window. */
#include "check.h"

enum { LONG = 100000 };
enum { CREATED, ALLOCATED, SHARED, DYNAMIC, FLAVOURS };

/* A window of `count` ints at each rank, which are zero. `origin[r]` is the displacement of rank r's first. */
struct window {
    MPI_Win win;
    int *mine;
    MPI_Aint origin[16];
};

static struct window open_window(int flavour, int count) {
    struct window it = {0};
    MPI_Aint bytes = count * sizeof(int), address;
    if (flavour == CREATED) MPI_Win_create(it.mine = zeroed(count, sizeof(int)), bytes, 1, MPI_INFO_NULL, WORLD, &it.win);
    if (flavour == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &it.mine, &it.win);
    if (flavour == SHARED) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &it.mine, &it.win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &it.win);
        MPI_Win_attach(it.win, it.mine = zeroed(count, sizeof(int)), bytes);
        MPI_Get_address(it.mine, &address);
        MPI_Allgather(&address, 1, MPI_AINT, it.origin, 1, MPI_AINT, WORLD);
    }
    memset(it.mine, 0, bytes);
    MPI_Barrier(WORLD);
    return it;
}

/* Ranks on several hosts can have no shared window. */
static int is_possible(int flavour) {
    MPI_Comm host;
    int neighbours;
    if (flavour != SHARED) return 1;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_free(&host);
    return neighbours == size;
}

#define EACH_WINDOW(it, count)                           \
    for (int flavour = 0; flavour < FLAVOURS; flavour++) \
        if (is_possible(flavour))                        \
            for (struct window it = open_window(flavour, count); it.win != MPI_WIN_NULL; MPI_Win_free(&it.win))

CASE(fences_order_long_and_strided_accesses) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int *data = ascending(LONG, rank), *back = zeroed(LONG, sizeof(int));
    MPI_Datatype odd;
    MPI_Type_vector(LONG, 1, 2, MPI_INT, &odd);
    MPI_Type_commit(&odd);
    EACH_WINDOW(it, 3 * LONG) {
        MPI_Aint strided = it.origin[next] + LONG * sizeof(int);
        MPI_Win_fence(0, it.win);
        MPI_Put(data, LONG, MPI_INT, next, it.origin[next], LONG, MPI_INT, it.win);
        MPI_Accumulate(data, LONG, MPI_INT, next, strided, 1, odd, MPI_SUM, it.win);
        MPI_Win_fence(0, it.win);
        CHECK_ASCENDING(it.mine, LONG, previous);
        for (int i = 0; i < 2 * LONG; i++) CHECK_EQ(it.mine[LONG + i], i % 2 ? 0 : previous + i / 2);
        MPI_Get(back, LONG, MPI_INT, next, strided, 1, odd, it.win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, it.win);
        CHECK_ASCENDING(back, LONG, rank);
    }
}

CASE(locks_exclude_and_atomics_lose_no_update) {
    enum { ROUNDS = 100 };
    EACH_WINDOW(it, 2) {
        for (int round = 0; round < ROUNDS; round++) {
            int value, one = 1;
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, it.win);
            MPI_Get(&value, 1, MPI_INT, 0, it.origin[0], 1, MPI_INT, it.win);
            MPI_Win_flush(0, it.win);
            value++;
            MPI_Put(&value, 1, MPI_INT, 0, it.origin[0], 1, MPI_INT, it.win);
            MPI_Win_unlock(0, it.win);
            MPI_Win_lock_all(0, it.win);
            MPI_Fetch_and_op(&one, &value, MPI_INT, 0, it.origin[0] + sizeof(int), MPI_SUM, it.win);
            MPI_Win_unlock_all(it.win);
        }
        MPI_Barrier(WORLD);
        for (int i = 0; i < 2 && rank == 0; i++) CHECK_EQ(it.mine[i], ROUNDS * size);
    }
}

CASE(an_access_out_of_range_fails_and_writes_nothing) {
    int data[2] = {7, 7}, next = (rank + 1) % size;
    EACH_WINDOW(it, 4) {
        MPI_Win_set_errhandler(it.win, MPI_ERRORS_RETURN);
        FAILS(MPI_Put(data, 2, MPI_INT, next, it.origin[next], 2, MPI_INT, it.win), MPI_ERR_RMA_SYNC, "no access epoch");
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, it.win);
        int put = MPI_Put(data, 2, MPI_INT, next, it.origin[next] + 3 * sizeof(int), 2, MPI_INT, it.win);
        int unlocked = MPI_Win_unlock(next, it.win);
        /* Only the target knows what is attached to a dynamic window. */
        FAILS(flavour == DYNAMIC ? unlocked : put, MPI_ERR_RMA_RANGE, "window");
        MPI_Barrier(WORLD);
        CHECK_EQ(it.mine[3], 0);
    }
}
