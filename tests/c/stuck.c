/* Jobs that are deadlocked, and jobs that only look it. */
#include <pthread.h>

#include "check.h"

static int word;

static void send_to(int peer, int tag) { MPI_Send(&word, 1, MPI_INT, peer, tag, WORLD); }

static void receive_from(int peer, int tag) {
    MPI_Recv(&word, 1, MPI_INT, peer, tag, WORLD, MPI_STATUS_IGNORE);
}

/* Tells the test's script that this rank has come so far, and waits for it to act. */
static void meet_script(void) {
    CHECK(fclose(fopen("arrived", "w")) == 0);
    while (access("go", F_OK)) usleep(10000);
}

CASE(wrong_tag) {
    if (rank == 0) send_to(1, 7);
    receive_from(1 - rank, 8);
}

CASE(wrong_source) {
    if (rank == 0) send_to(1, 7);
    if (rank == 1) receive_from(2, 7);
}

CASE(wrong_communicator) {
    MPI_Comm solver;
    MPI_Comm_dup(WORLD, &solver);
    MPI_Comm_set_name(solver, "solver");
    if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 7, solver);
    receive_from(1 - rank, 7);
}

CASE(ring_of_long_sends) {
    enum { LONG = 1 << 20 };
    MPI_Send(zeroed(LONG, 1), LONG, MPI_BYTE, (rank + 1) % size, 3, WORLD);
}

CASE(one_misses_a_collective) {
    MPI_Comm solver;
    MPI_Comm_dup(WORLD, &solver);
    MPI_Comm_set_name(solver, "solver");
    if (rank == 2) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, solver, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, solver);
}

CASE(peer_finalizes) {
    if (rank == 0) receive_from(1, 0);
}

CASE(extra_barrier) {
    if (rank == 0) MPI_Barrier(WORLD);
}

/* Messages that are never received must not pass for ones in flight. */
CASE(after_lost_messages) {
    MPI_Comm brief;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &brief);
    MPI_Send(&word, 1, MPI_INT, size - 1 - rank, 0, brief);
    MPI_Issend(&word, 1, MPI_INT, size - 1 - rank, 1, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(&word, 1, MPI_INT, size - 1 - rank, 2, size - 1 - rank, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_free(&brief);
    receive_from(size - 1 - rank, 9);
}

static void *stay_outside_mpi(void *unused) {
    pause();
    return NULL;
}

THREADED_CASE(threaded) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, stay_outside_mpi, NULL));
    receive_from(1 - rank, 0);
}

static void *probe_late(void *unused) {
    usleep(1200000);
    MPI_Probe(1 - rank, 5, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

THREADED_CASE(every_thread_blocks) {
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, probe_late, NULL));
    receive_from(1 - rank, 4);
}

CASE(one_partition_is_forgotten) {
    int data[2] = {0};
    MPI_Request request;
    if (rank) MPI_Precv_init(data, 2, 1, MPI_INT, 0, 7, WORLD, MPI_INFO_NULL, &request);
    else MPI_Psend_init(data, 2, 1, MPI_INT, 1, 7, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (!rank) MPI_Pready(0, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(a_window_and_a_file_are_left_waiting) {
    MPI_Win window;
    MPI_File file;
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_name(window, "halo");
    SUCCEEDS(MPI_File_open(WORLD, "results", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    if (rank == 0) MPI_Win_fence(0, window), MPI_Win_free(&window);
    else MPI_File_close(&file);
}

/* For all that MPI knows, a thread of the program's will complete the request. */
CASE(generalized_request) {
    MPI_Request request;
    MPI_Grequest_start(NULL, NULL, NULL, NULL, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(one_is_slow) {
    if (rank == 0) meet_script();
    MPI_Barrier(WORLD);
}

/* In these two, the script holds the network back, and both ranks block meanwhile. */
CASE(message_in_flight) {
    MPI_Barrier(WORLD);
    meet_script();
    if (rank == 0) send_to(1, 0);
    receive_from(1 - rank, 0);
    if (rank == 1) send_to(0, 0);
}

CASE(answer_in_flight) {
    if (rank == 0) {
        MPI_Ssend(&word, 1, MPI_INT, 1, 0, WORLD);
        send_to(1, 1);
    } else {
        MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        meet_script();
        receive_from(0, 0);
        receive_from(0, 1);
    }
}
