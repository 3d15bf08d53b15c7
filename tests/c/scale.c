/* Many objects and large messages, on two ranks. */
#include <sys/mman.h>

#include "check.h"

CASE(many_communicators) {
    /* In batches, since ranks in lockstep crawl on a busy machine. */
    enum { MANY = 100000, BATCH = 500 };
    static MPI_Comm comms[MANY];
    for (int first = 0; first < MANY; first += BATCH) {
        MPI_Request requests[BATCH - 1];
        MPI_Comm_dup(WORLD, &comms[first]);
        for (int i = 1; i < BATCH; i++) MPI_Comm_idup(comms[first], &comms[first + i], &requests[i - 1]);
        MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; rank == 0 && i < MANY; i++) MPI_Send(&i, 1, MPI_INT, 1, 0, comms[i]);
    for (int i = MANY - 1, got; rank == 1 && i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, 0, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
    for (int i = 0; i < MANY; i++) MPI_Comm_free(&comms[i]);
}

/* At rank 0 each word holds its index, inverted. */
static uint64_t *large_buffer(size_t bytes) {
    uint64_t *words = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(words != MAP_FAILED);
    madvise(words, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; rank == 0 && i < bytes / 8; i++) words[i] = ~i;
    return words;
}

static void check_large_buffer(const uint64_t *words, size_t bytes) {
    for (size_t i = 0; rank != 0 && i < bytes / 8; i++) CHECK_EQ(words[i], ~i);
}

CASE(three_gibibytes) {
    MPI_Count bytes = 3LL << 30, count;
    uint64_t *words = large_buffer(bytes);
    int small_count;
    MPI_Status status;
    if (rank == 0) {
        MPI_Send_c(words, bytes, MPI_BYTE, 1, 0, WORLD);
        return;
    }
    MPI_Recv_c(words, bytes, MPI_BYTE, 0, 0, WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    MPI_Get_count(&status, MPI_BYTE, &small_count);
    CHECK(count == bytes && small_count == MPI_UNDEFINED);
    check_large_buffer(words, bytes);
}

CASE(broadcast_of_two_gibibytes) {
    uint64_t *words = large_buffer(sizeof(int) << 29);
    MPI_Bcast(words, 1 << 29, MPI_INT, 0, WORLD);
    check_large_buffer(words, sizeof(int) << 29);
}
