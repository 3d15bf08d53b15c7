/* Operations go on while the program is outside MPI, by mpi_async_progress or by the thread that
 * serves windows. Two ranks, which tell each other through files, since an MPI call would make progress. */
#include <pthread.h>

#include "outside.h"

enum { LONG = 1 << 20 };

CASE(a_collective_finishes_while_a_rank_is_away) {
    int *data = ascending(LONG, rank), *greatest = zeroed(LONG, sizeof(int));
    MPI_Request request;
    MPI_Iallreduce(data, greatest, LONG, MPI_INT, MPI_MAX, WORLD, &request);
    if (rank == 1) stay_outside_until("reduced");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) announce("reduced");
    CHECK_ASCENDING(greatest, LONG, 1);
}

CASE(a_receive_finishes_while_its_rank_is_away) {
    int *data = ascending(LONG, 7 * rank);
    if (rank == 0) {
        MPI_Ssend(data, LONG, MPI_INT, 1, 0, WORLD);
        return announce("sent");
    }
    MPI_Request request;
    MPI_Irecv(data, LONG, MPI_INT, 0, 0, WORLD, &request);
    stay_outside_until("sent");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(data, LONG, 0);
}

/* Rank 0 uses every kind of access, short and long, on a window of ascending ints at rank 1. */
static void access_all_ways(MPI_Win window, MPI_Aint base) {
    int *ones = zeroed(LONG, sizeof(int)), *back = zeroed(LONG, sizeof(int)), minus = -1, old;
    for (int i = 0; i < LONG; i++) ones[i] = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Get(back, LONG, MPI_INT, 1, base, LONG, MPI_INT, window);
    MPI_Win_flush(1, window);
    CHECK_ASCENDING(back, LONG, back[0]);
    MPI_Put(back, LONG, MPI_INT, 1, base, LONG, MPI_INT, window);
    MPI_Win_flush(1, window);
    MPI_Accumulate(&minus, 1, MPI_INT, 1, base, 1, MPI_INT, MPI_REPLACE, window);
    MPI_Accumulate(ones, LONG, MPI_INT, 1, base, LONG, MPI_INT, MPI_SUM, window);
    for (int i = 0; i < 1000; i++) MPI_Accumulate(ones, 1, MPI_INT, 1, base, 1, MPI_INT, MPI_SUM, window);
    int first = back[0] + 1;
    MPI_Fetch_and_op(&first, &old, MPI_INT, 1, base, MPI_REPLACE, window);
    MPI_Win_unlock(1, window);
    CHECK_EQ(old, 1000);
    free(ones), free(back);
}

CASE(an_access_does_not_wait_for_a_target_that_is_away) {
    for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
        int *memory = ascending(LONG, 0);
        MPI_Aint base = 0;
        MPI_Win window;
        if (is_dynamic) {
            MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
            MPI_Win_attach(window, memory, LONG * sizeof(int));
            MPI_Get_address(memory, &base);
            MPI_Bcast(&base, 1, MPI_AINT, 1, WORLD);
        } else
            MPI_Win_create(memory, LONG * sizeof(int), 1, MPI_INFO_NULL, WORLD, &window);
        for (int round = 1; round <= 3; round++) {
            /* In the second round, the target has just slept inside MPI. */
            if (round == 2 && rank == 0) usleep(50000);
            MPI_Barrier(WORLD);
            if (rank == 0) access_all_ways(window, base), announce("accessed");
            if (rank == 1) stay_outside_until("accessed");
            MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
            CHECK_ASCENDING(memory, LONG, rank * round);
            MPI_Win_unlock(rank, window);
        }
        MPI_Win_free(&window);
        free(memory);
        /* The thread ends with the last window, and starts again with the next. */
        usleep(150000);
    }
}

static pthread_t main_thread;

static void add_on_the_main_thread(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    CHECK(pthread_equal(pthread_self(), main_thread));
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

CASE(the_thread_for_windows_runs_no_callback) {
    int memory = 5, one = 1, sum, got;
    MPI_Win window;
    MPI_Op add;
    MPI_Request request;
    main_thread = pthread_self();
    MPI_Op_create(add_on_the_main_thread, 1, &add);
    MPI_Win_create(&memory, sizeof memory, 1, MPI_INFO_NULL, WORLD, &window);
    if (rank == 0) stay_outside_until("begun");
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, add, WORLD, &request);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        MPI_Get(&got, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
        MPI_Win_unlock(1, window);
        CHECK_EQ(got, 5);
        announce("got");
    } else
        announce("begun"), stay_outside_until("got");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sum, 2);
    MPI_Win_free(&window);
    MPI_Op_free(&add);
}
