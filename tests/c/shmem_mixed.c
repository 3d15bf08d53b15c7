/* OpenSHMEM beside MPI, and the profiling interfaces of both. */
#include "pes.h"
#include <pshmem.h>

static void use_shmem(void) {
    find_place();
    int *word = symmetric(1, sizeof *word);
    shmem_int_p(word, rank, next);
    shmem_barrier_all();
    CHECK_EQ(*word, previous);
    shmem_free(word);
}

static void use_mpi(void) {
    int own, sum;
    MPI_Comm_rank(WORLD, &own);
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(own == rank && sum == size * (size - 1) / 2);
}

/* Each argument starts or ends one of the libraries. Those that are running are used after each step. */
BARE_CASE(the_libraries_start_and_end_in_order) {
    int has_mpi = 0, has_shmem = 0;
    for (char **step = arguments; *step; step++) {
        int is_mpi = !strcmp(*step, "mpi");
        if (is_mpi && !has_mpi) start(MPI_THREAD_SINGLE);
        if (is_mpi && has_mpi) SUCCEEDS(MPI_Finalize());
        if (!is_mpi) has_shmem ? shmem_finalize() : shmem_init();
        has_mpi ^= is_mpi, has_shmem ^= !is_mpi;
        if (has_shmem) use_shmem();
        if (has_mpi) use_mpi();
    }
}

/* Open MPI's shmem_init starts MPI too, and programs that were written for it rely on that. */
PE_CASE(mpi_works_after_shmem_init_alone) { use_mpi(); }

CASE(each_library_advances_while_the_other_waits) {
    enum { COUNT = 1 << 18 };
    static int flag;
    shmem_init();
    find_place();
    int *received = symmetric(COUNT, sizeof *received);
    MPI_Request request;
    /* The wildcards would catch a message of OpenSHMEM's that strayed into the world. */
    MPI_Irecv(received, COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    use_shmem();
    if (rank) shmem_int_wait_until(&flag, SHMEM_CMP_EQ, 1);
    MPI_Ssend(ascending(COUNT, rank), COUNT, MPI_INT, next, 0, WORLD);
    shmem_int_p(&flag, 1, next);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(received, COUNT, previous);
    MPI_Barrier(WORLD);
    CHECK_EQ(shmem_int_g(received, next), rank);
    shmem_finalize();
}

static int barriers, puts_seen;

void shmem_barrier_all(void) { barriers++, pshmem_barrier_all(); }

void shmem_longdouble_put(long double *dest, const long double *source, size_t count, int pe) {
    puts_seen++, pshmem_longdouble_put(dest, source, count, pe);
}

PE_CASE(a_profiler_sees_only_the_programs_calls) {
    long double *words = symmetric(2, sizeof *words), own = rank;
    shmem_longdouble_p(words, own, next);
    shmem_longdouble_put(words + 1, &own, 1, next);
    shmem_barrier_all();
    CHECK(words[0] == previous && words[1] == previous);
    shmem_free(words);
    CHECK(barriers == 1 && puts_seen == 1);
}
