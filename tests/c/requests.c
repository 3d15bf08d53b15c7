/* Progress, cancellation and lifetimes. */
#include "check.h"

#include <sys/stat.h>
#include <time.h>

enum { LONG = 1 << 20 };

CASE(ibarrier_advances_in_test_and_iprobe) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int over = 0; !over;) MPI_Test(&request, &over, MPI_STATUS_IGNORE);

    /* Each rank in turn only probes, for a message that is sent after the barrier. */
    for (int prober = 0; prober < size; prober++) {
        MPI_Ibarrier(WORLD, &request);
        for (int r = 1; rank == prober && r < size; r++) {
            for (int found = 0; !found;) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
            MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank != prober) MPI_Send(NULL, 0, MPI_INT, prober, 0, WORLD);
    }
}

CASE(iprobe_finds_an_isend_to_self) {
    for (int count = 1; count <= LONG; count *= 32) {
        int *got = zeroed(count, sizeof *got);
        MPI_Request request;
        MPI_Isend(ascending(count, 1), count, MPI_INT, rank, 0, WORLD, &request);
        for (int found = 0; !found;) MPI_Iprobe(rank, 0, WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Recv(got, count, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(got, count, 1);
    }
}

CASE(a_request_outlives_its_communicator_and_type) {
    for (int count = 4; count <= LONG; count *= 64) {
        int *data = ascending(2 * count, rank == 0 ? 0 : 7);
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Request request;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Type_vector(count, 1, 2, MPI_INT, &type);
        MPI_Type_commit(&type);
        if (rank == 0) MPI_Issend(data, 1, type, 1, 0, comm, &request);
        else MPI_Irecv(data, 1, type, 0, 0, comm, &request);
        MPI_Comm_free(&comm);
        MPI_Type_free(&type);
        type = committed_contiguous(3, MPI_CHAR);
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_dup(WORLD, &comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; rank == 1 && i < 2 * count; i++) CHECK_EQ(data[i], i % 2 ? i + 7 : i);
    }
}

CASE(a_stale_message_never_matches) {
    for (int round = 0; round < 100; round++) {
        int got, stale = -1;
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Sendrecv(&round, 1, MPI_INT, !rank, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(got, round);
        MPI_Send(&stale, 1, MPI_INT, !rank, 0, comm);
        if (round % 2) MPI_Barrier(WORLD); /* It arrives before the communicator goes, or after. */
        MPI_Comm_free(&comm);
    }
}

static void receive_late(void) {
    int *got = zeroed(LONG, sizeof *got);
    usleep(100000);
    MPI_Recv(got, LONG, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(got, LONG, 1);
}

CASE(finalize_delivers_a_bsend) {
    int bytes = LONG * sizeof(int) + MPI_BSEND_OVERHEAD;
    if (rank == 1) return receive_late();
    MPI_Buffer_attach(zeroed(bytes, 1), bytes);
    MPI_Bsend(ascending(LONG, 1), LONG, MPI_INT, 1, 0, WORLD);
}

CASE(finalize_delivers_a_freed_isend) {
    MPI_Request request;
    if (rank == 1) return receive_late();
    MPI_Isend(ascending(LONG, 1), LONG, MPI_INT, 1, 0, WORLD, &request);
    MPI_Request_free(&request);
}

CASE(cancel) {
    int got, flag;
    MPI_Request requests[2];
    MPI_Issend(&rank, 1, MPI_INT, rank, 1, WORLD, &requests[0]);
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &requests[1]);
    for (int i = 0; i < LENGTH(requests); i++) {
        MPI_Status status;
        MPI_Cancel(&requests[i]);
        MPI_Wait(&requests[i], &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);
    }
    MPI_Iprobe(rank, 1, WORLD, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
}

/* Starts a send in one of the ways that give a request. */
static void start_send(int way, const int *data, int count, int to, MPI_Request *request) {
    if (way == 0) MPI_Isend(data, count, MPI_INT, to, way, WORLD, request);
    if (way == 1) MPI_Ibsend(data, count, MPI_INT, to, way, WORLD, request);
    if (way == 2) MPI_Send_init(data, count, MPI_INT, to, way, WORLD, request), MPI_Start(request);
    if (way == 3) MPI_Bsend_init(data, count, MPI_INT, to, way, WORLD, request), MPI_Start(request);
}

static int was_cancelled(MPI_Request *request) {
    int flag;
    MPI_Status status;
    MPI_Request copy = *request;
    MPI_Cancel(&copy);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &flag);
    if (*request != MPI_REQUEST_NULL) MPI_Request_free(request);
    return flag;
}

/* Of three equal sends, the first is received before it is cancelled, and the last is never cancelled. */
CASE(a_send_of_any_size_is_cancelled_or_received) {
    int *data[3], *got = zeroed(LONG, sizeof(int)), flag, next = (rank + 1) % size;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int i = 0; i < 3; i++) data[i] = ascending(LONG, i);
    for (int count = 1; count <= LONG; count *= 11)
        for (int way = 0; way < 4; way++) {
            MPI_Request requests[3];
            for (int i = 0; i < 3; i++) start_send(way, data[i], count, next, &requests[i]);
            MPI_Recv(got, count, MPI_INT, MPI_ANY_SOURCE, way, WORLD, MPI_STATUS_IGNORE);
            MPI_Barrier(WORLD);
            CHECK(!was_cancelled(&requests[0]));
            CHECK(was_cancelled(&requests[1]));
            MPI_Barrier(WORLD);
            MPI_Recv(got, count, MPI_INT, MPI_ANY_SOURCE, way, WORLD, MPI_STATUS_IGNORE);
            CHECK_ASCENDING(got, count, 2);
            MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
            MPI_Iprobe(MPI_ANY_SOURCE, way, WORLD, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
        }
}

CASE(one_receive_of_several_is_truncated) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int count = 4; count <= LONG; count *= 64) {
        int *got[3];
        MPI_Request requests[3];
        MPI_Status statuses[3];
        for (int i = 0; i < 3; i++) {
            got[i] = zeroed(count, sizeof(int));
            if (rank == 0) SUCCEEDS(MPI_Send(ascending(count, 1), count, MPI_INT, 1, i, WORLD));
            else MPI_Irecv(got[i], i == 1 ? count - 1 : count, MPI_INT, 0, i, WORLD, &requests[i]);
        }
        if (rank == 0) continue;
        FAILS(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS, "");
        FAILS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE, "");
        CHECK_EQ(got[1][count - 1], 0);
        for (int i = 0; i < 3; i += 2) {
            SUCCEEDS(statuses[i].MPI_ERROR);
            CHECK_ASCENDING(got[i], count, 1);
        }
    }
}

/* The sender stays outside MPI until the receiver has made a file. */
CASE(a_long_isend_is_received_while_its_sender_computes) {
    MPI_Request request;
    MPI_Barrier(WORLD);
    if (rank == 1) {
        receive_late();
        CHECK(fopen("received", "w"));
        return;
    }
    MPI_Isend(ascending(LONG, 1), LONG, MPI_INT, 1, 0, WORLD, &request);
    while (access("received", F_OK)) usleep(1000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static double host_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

CASE(a_burst_arrives_while_its_sender_is_away) {
    enum { BURSTS = 5, MESSAGES = 20 };
    double quickest = 1e9, sent[MESSAGES];
    MPI_Request requests[MESSAGES];
    for (int burst = 0; burst < BURSTS; burst++) {
        MPI_Barrier(WORLD);
        for (int i = 0; i < MESSAGES; i++) {
            sent[i] = host_time();
            if (rank == 0) MPI_Isend(sent + i, 1, MPI_DOUBLE, 1, 0, WORLD, requests + i);
            else MPI_Irecv(sent + i, 1, MPI_DOUBLE, 0, 0, WORLD, requests + i);
        }
        /* A file tells the sender when to go on, since an MPI call would send what is left. */
        while (rank == 0 && rmdir("arrived")) usleep(1000);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        double delay = host_time() - sent[MESSAGES - 1];
        if (delay < quickest) quickest = delay;
        if (rank == 1) CHECK(mkdir("arrived", 0700) == 0);
    }
    /* A busy machine can delay some of them by any amount. */
    if (rank == 1) CHECK(quickest < 0.05);
}

/* The receiver keeps up and falls behind in turn, over many laps of a ring. */
CASE(messages_of_every_short_length_keep_their_bytes_and_order) {
    enum { MESSAGES = 20000, LONGEST = 3000 };
    unsigned char bytes[LONGEST + 1];
    for (int i = 0; i < MESSAGES; i++) {
        int len = i % 97 ? i % 41 : i % LONGEST, received;
        MPI_Status status;
        for (int at = 0; at <= len; at++) bytes[at] = rank == 0 ? i + at : 0;
        if (rank == 0) MPI_Send(bytes, len, MPI_BYTE, 1, i, WORLD);
        if (rank == 1) {
            if (i % 3000 == 0) usleep(2000);
            MPI_Recv(bytes, LONGEST, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
            MPI_Get_count(&status, MPI_BYTE, &received);
            CHECK(status.MPI_TAG == i && received == len && bytes[len] == 0);
            for (int at = 0; at < len; at++) CHECK_EQ(bytes[at], (i + at) % 256);
        }
        if (i % 5000 < 2500 && i % 50 == 0) MPI_Barrier(WORLD);
    }
}

CASE(one_iprobe_sees_past_a_message_that_ends_a_receive) {
    for (int round = 0, found; round < 40; round++) {
        MPI_Request request;
        if (rank == 1) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        if (rank == 0) {
            while (rmdir("away")) usleep(100);
            for (int tag = 0; tag < 2; tag++) MPI_Send(NULL, 0, MPI_INT, 1, tag, WORLD);
            CHECK(mkdir("sent", 0700) == 0);
            continue;
        }
        CHECK(mkdir("away", 0700) == 0);
        while (rmdir("sent")) usleep(100);
        MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
        /* Until the sender has a ring of its own, a notice of that may come in between. */
        CHECK(found || round < 20);
        MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 comes last to every barrier, and so never waits in one. */
CASE(collectives_that_never_wait_still_serve_a_receive) {
    MPI_Comm pair;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank == 2, 0, &pair);
    for (int i = 0; i < 10; i++) MPI_Barrier(pair);
    if (rank == 0) MPI_Irecv(NULL, 0, MPI_INT, 2, 0, WORLD, &request);
    if (rank == 2) {
        usleep(20000);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
        CHECK(mkdir("received", 0700) == 0);
    }
    for (int received = rank == 2; !received; MPI_Barrier(pair)) {
        if (rank == 0) usleep(500), received = rmdir("received") == 0;
        MPI_Bcast(&received, 1, MPI_INT, 0, pair);
        if (rank == 0) usleep(500);
    }
    if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
}
