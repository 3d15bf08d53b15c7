/* The interface of fault tolerance. Unless a case says otherwise, it runs on four ranks, and the last dies. */
#include "outside.h"
#include "ulfm.h"

#include <pthread.h>

#define LAST (size - 1)

/* A barrier that `last` leaves after all the others. A death would fail it on a rank that is slow to leave. */
static void barrier_left_last_by(int last) {
    SUCCEEDS(MPI_Barrier(WORLD));
    for (int other = 0; other < size; other++) {
        char event[32];
        sprintf(event, "left-%d", other);
        if (other != last && rank == other) announce(event);
        if (other != last && rank == last) stay_outside_until(event);
    }
}

static void kill_after_barrier(int victim) {
    return_errors();
    barrier_left_last_by(victim);
    if (rank == victim) raise(SIGKILL);
}

static void check_sum(MPI_Comm comm, int expected_size) {
    int one = 1, sum;
    SUCCEEDS(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK(sum == expected_size && size_of(comm) == expected_size);
}

/* This one also runs in a job that is not fault tolerant. */
CASE(nobody_dies) {
    int *is_tolerant, flag, flags[3];
    MPI_Request requests[4];
    MPI_Comm copy, later;
    return_errors();
    MPI_Comm_get_attr(WORLD, MPI_FT, &is_tolerant, &flag);
    CHECK(flag && *is_tolerant == (arguments[0] != NULL));
    CHECK(failed_count(WORLD) == 0 && MPI_ERR_REVOKED == MPIX_ERR_REVOKED);
    FAILS(MPIX_Comm_ack_failed(WORLD, -1, &flag), MPI_ERR_ARG, "num_to_ack");

    copy = shrunk(WORLD);
    for (int i = 0; i < 3; i++) {
        flags[i] = ~(1 << (rank + i));
        SUCCEEDS(MPIX_Comm_iagree(copy, &flags[i], &requests[i]));
    }
    SUCCEEDS(MPIX_Comm_ishrink(copy, &later, &requests[3]));
    SUCCEEDS(MPI_Waitall(4, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < 3; i++) CHECK_EQ(flags[i], ~(((1 << size) - 1) << i));
    CHECK_EQ(rank_in(later), rank);
    check_sum(later, size);

    if (rank == 0) SUCCEEDS(MPIX_Comm_revoke(WORLD));
    FAILS(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, "revoke");
    FAILS(MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD), MPIX_ERR_REVOKED, "revoke");
    FAILS(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPIX_ERR_REVOKED, "revoke");
    FAILS(MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED, "revoke");
    FAILS(MPI_Barrier(WORLD), MPIX_ERR_REVOKED, "revoke");
    CHECK(!MPIX_Comm_is_revoked(WORLD, &flag) && flag && !MPIX_Comm_is_revoked(copy, &flag) && !flag);
    check_sum(shrunk(WORLD), size);
}

CASE(only_calls_that_need_the_dead_rank_fail) {
    int value = rank, *long_message = ascending(1 << 20, 0);
    kill_after_barrier(LAST);
    FAILS(MPI_Recv(&value, 1, MPI_INT, LAST, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED, "signal 9");
    FAILS(MPI_Send(long_message, 1 << 20, MPI_INT, LAST, 0, WORLD), MPIX_ERR_PROC_FAILED, "rank 3");
    FAILS(MPI_Probe(LAST, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED, "rank 3");
    FAILS(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED, "rank 3");
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD), MPIX_ERR_PROC_FAILED, "rank 3");
    value = rank;
    SUCCEEDS(MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % LAST, 2, (rank + 2) % LAST, 2, WORLD, MPI_STATUS_IGNORE));
    CHECK_EQ(value, (rank + 2) % LAST);

    MPI_Group world, failed, live;
    MPI_Comm survivors;
    MPI_Comm_group(WORLD, &world);
    MPIX_Comm_get_failed(WORLD, &failed);
    MPI_Group_difference(world, failed, &live);
    FAILS(MPI_Comm_create_group(WORLD, world, 5, &survivors), MPIX_ERR_PROC_FAILED, "rank 3");
    SUCCEEDS(MPI_Comm_create_group(WORLD, live, 5, &survivors));
    check_sum(survivors, LAST);
}

CASE(a_wildcard_stays_pending_until_the_failure_is_acknowledged) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Group acknowledged;
    int values[2], count, flag;
    kill_after_barrier(LAST);
    MPI_Irecv(&values[0], 1, MPI_INT, rank, 0, WORLD, &requests[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[1]);
    FAILS(MPI_Wait(&requests[1], MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING, "MPIX_Comm_ack_failed");
    FAILS(MPI_Test(&requests[1], &flag, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING, "rank 3");
    CHECK(!flag);
    FAILS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, "request 1");
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED_PENDING);

    CHECK(!MPIX_Comm_ack_failed(WORLD, 0, &count) && count == 0);
    SUCCEEDS(MPIX_Comm_failure_ack(WORLD));
    CHECK(!MPIX_Comm_failure_get_acked(WORLD, &acknowledged) && !MPI_Group_size(acknowledged, &count) && count == 1);
    CHECK(!MPI_Test(&requests[1], &flag, MPI_STATUS_IGNORE) && !flag);
    SUCCEEDS(MPIX_Comm_agree(WORLD, &flag));
    MPI_Send(&rank, 1, MPI_INT, rank, 0, WORLD);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % LAST, 1, WORLD);
    SUCCEEDS(MPI_Waitall(2, requests, statuses));
    CHECK(values[0] == rank && values[1] == (rank + 2) % LAST);
}

CASE(agreement_fails_until_all_have_acknowledged) {
    int count, flag;
    kill_after_barrier(0);
    for (int acknowledging = 1; acknowledging < size; acknowledging++) {
        flag = ~(1 << rank);
        FAILS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED, "acknowledged");
        CHECK(flag == ~0xe && failed_count(WORLD) == 1);
        if (rank == acknowledging) CHECK(!MPIX_Comm_ack_failed(WORLD, size, &count) && count == 1);
    }
    SUCCEEDS(MPIX_Comm_agree(WORLD, &flag));
    CHECK_EQ(rank_in(shrunk(WORLD)), rank - 1);
}

CASE(an_intercommunicator_agrees_and_shrinks) {
    MPI_Comm half, inter, merged;
    int flag = ~(1 << rank), remote_size;
    return_errors();
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
    kill_after_barrier(LAST);
    FAILS(MPIX_Comm_agree(inter, &flag), MPIX_ERR_PROC_FAILED, "rank 3");
    CHECK_EQ(flag, rank % 2 ? ~5 : ~2);
    inter = shrunk(inter);
    CHECK(!MPI_Comm_remote_size(inter, &remote_size) && remote_size == 1 + rank % 2);
    SUCCEEDS(MPI_Intercomm_merge(inter, 0, &merged));
    check_sum(merged, 3);
}

/* Returns the survivors of `comm` together with a new process for each rank that is missing. */
static MPI_Comm replenished(MPI_Comm comm, int wanted, char *role) {
    MPI_Comm survivors = shrunk(comm), children, merged;
    char *words[] = {"survivors_spawn_replacements", role, NULL};
    if (!WORKS(MPI_Comm_spawn("./ulfm", words, wanted - size_of(survivors), MPI_INFO_NULL, 0, survivors, &children,
                              MPI_ERRCODES_IGNORE)))
        return MPI_COMM_NULL;
    SUCCEEDS(MPI_Intercomm_merge(children, 0, &merged));
    return merged;
}

/* The last rank dies, then rank 0, and then the first replacement. */
CASE(survivors_spawn_replacements) {
    MPI_Comm parent, comm;
    int round = arguments[0] ? atoi(arguments[0]) : 0;
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        kill_after_barrier(LAST);
        comm = replenished(WORLD, 4, "0");
    } else {
        MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN);
        SUCCEEDS(MPI_Intercomm_merge(parent, 1, &comm));
    }
    for (; round < 2; round++) {
        int flag = 1;
        check_sum(comm, 4);
        WORKS(MPIX_Comm_agree(comm, &flag));
        if (rank_in(comm) == 2 * round) raise(SIGKILL);
        CHECK(!WORKS(MPI_Barrier(comm)));
        MPIX_Comm_revoke(comm);
        comm = replenished(comm, 4, round ? "2" : "1");
    }
    check_sum(comm, 4);
}

/* The child's MPI_Finalize must wait for the parent, which is late with a long message for it. Over
 * verbs, nothing would tell the parent that the child had gone. */
BARE_CASE(jobs_stay_connected_when_a_disconnect_fails) {
    static char data[1 << 20];
    MPI_Comm parent, inter;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&parent);
    char *words[] = {"jobs_stay_connected_when_a_disconnect_fails", NULL}, program[4096] = "";
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    if (parent != MPI_COMM_NULL) inter = parent;
    else MPI_Comm_spawn(program, words, 1, MPI_INFO_NULL, 0, WORLD, &inter, MPI_ERRCODES_IGNORE);
    return_errors();
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    if (parent != MPI_COMM_NULL) {
        MPI_Send(NULL, 0, MPI_BYTE, 1, 0, inter);
        CHECK(!WORKS(MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, inter, MPI_STATUS_IGNORE)));
        MPIX_Comm_revoke(inter);
        CHECK(!WORKS(MPI_Comm_disconnect(&inter)));
        announce("finalizing");
        exit(MPI_Finalize());
    }
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, inter, MPI_STATUS_IGNORE), raise(SIGKILL);
    stay_outside_until("finalizing");
    sleep(1);
    CHECK(!WORKS(MPI_Send(data, sizeof data, MPI_BYTE, 0, 0, inter)));
    CHECK(!WORKS(MPI_Comm_disconnect(&inter)));
    SUCCEEDS(MPI_Finalize());
}

/* The argument is how the window is made. The rank dies while it holds a lock. */
CASE(a_window_fails_and_can_be_freed) {
    MPI_Win win;
    int word = 0, *memory = &word, seen;
    if (strcmp(arguments[0], "allocate")) MPI_Win_create(memory, sizeof word, 1, MPI_INFO_NULL, WORLD, &win);
    else MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == LAST) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), MPI_Get(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_Win_flush(0, win);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, win);
    kill_after_barrier(LAST);
    if (rank == 1) {
        /* This stands for a loop that waits for a word that the dead rank would have written. */
        while (WORKS(MPI_Fetch_and_op(NULL, &seen, MPI_INT, 2, 0, MPI_NO_OP, win)) && WORKS(MPI_Win_flush(2, win))) {}
    } else {
        CHECK(!(WORKS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win)) && WORKS(MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, win)) &&
                WORKS(MPI_Win_unlock(0, win))));
    }
    WORKS(MPI_Win_free(&win));
    CHECK(win == MPI_WIN_NULL);
}

CASE(a_file_fails_and_can_be_closed) {
    MPI_File file;
    int value = -1;
    SUCCEEDS(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    kill_after_barrier(0);
    await_failures(WORLD, 1);
    SUCCEEDS(MPI_File_write_at(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(!WORKS(MPI_File_set_size(file, 100)));
    CHECK(!WORKS(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE)));
    WORKS(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
    SUCCEEDS(MPI_File_open(shrunk(WORLD), "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_File_read_at_all(file, 4 * rank, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(value, rank);
    SUCCEEDS(MPI_File_close(&file));
}

CASE(polling_and_disconnecting_report_the_failure) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm copy;
    int values[2], flag, error;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    barrier_left_last_by(LAST);
    if (rank == LAST) raise(SIGKILL);

    MPI_Precv_init(values, 1, 1, MPI_INT, LAST, 0, copy, MPI_INFO_NULL, &requests[0]);
    MPI_Start(&requests[0]);
    while (!(error = MPI_Parrived(requests[0], 0, &flag))) CHECK(!flag);
    CHECK(error == MPIX_ERR_PROC_FAILED && !flag && !WORKS(MPI_Wait(&requests[0], MPI_STATUS_IGNORE)));
    MPI_Request_free(&requests[0]);

    MPI_Irecv(&values[0], 1, MPI_INT, rank, 0, copy, &requests[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, LAST, 0, copy, &requests[1]);
    FAILS(MPI_Testall(2, requests, &flag, statuses), MPI_ERR_IN_STATUS, "request 1");
    CHECK(!flag && statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED);
    CHECK(!MPI_Cancel(&requests[0]) && !MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    FAILS(MPI_Comm_disconnect(&copy), MPIX_ERR_PROC_FAILED, "rank 3");
}

static void *recover(void *comm) {
    CHECK(!WORKS(MPI_Barrier(*(MPI_Comm *)comm)));
    check_sum(shrunk(*(MPI_Comm *)comm), LAST);
    return NULL;
}

THREADED_CASE(threads_recover_side_by_side) {
    MPI_Comm comms[3];
    pthread_t threads[3];
    return_errors();
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, &comms[i]);
    kill_after_barrier(LAST);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, recover, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

/* The argument is how the last rank ends. With `later`, the test ends it or its host. */
CASE(a_rank_ends) {
    return_errors();
    barrier_left_last_by(LAST);
    if (rank == LAST && !strcmp(arguments[0], "exit")) exit(3);
    if (rank == LAST && !strcmp(arguments[0], "crash")) abort();
    if (rank == LAST && !strcmp(arguments[0], "abort_self")) MPI_Abort(MPI_COMM_SELF, 4);
    if (rank == LAST && !strcmp(arguments[0], "abort_world")) MPI_Abort(WORLD, 5);
    if (rank == LAST) announce("running");
    while (WORKS(MPI_Barrier(WORLD))) usleep(1000);
    MPIX_Comm_revoke(WORLD);
    MPI_Comm survivors = shrunk(WORLD);
    check_sum(survivors, size - failed_count(WORLD));
}

CASE(the_default_handler_ends_the_job) {
    MPI_Barrier(WORLD);
    if (rank == LAST) raise(SIGKILL);
    MPI_Barrier(WORLD);
}
