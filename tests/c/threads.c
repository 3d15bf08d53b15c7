/* MPI_THREAD_MULTIPLE, on two ranks. */
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "check.h"

enum { THREADS = 6, LONG = 200000 };

/* Each thread has a communicator of its own. */
static MPI_Comm comms[THREADS];
static pthread_t threads[THREADS];
static void (*work)(int thread);

static void *run_work(void *thread) {
    work((intptr_t)thread);
    return NULL;
}

static void fork_threads(void (*body)(int thread)) {
    work = body;
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, &comms[t]);
    for (intptr_t t = 0; t < THREADS; t++) CHECK(!pthread_create(&threads[t], NULL, run_work, (void *)t));
}

static void join_threads(void) {
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
}

/* Long enough for the threads that wait to go to sleep. */
static void let_waiters_sleep(void) { usleep(20000); }

static void *initialise(void *unused) {
    int is_main;
    start(MPI_THREAD_MULTIPLE);
    MPI_Is_thread_main(&is_main);
    CHECK(is_main);
    return NULL;
}

static void check_not_main(int thread) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
}

/* Later threads may reuse the pthread_t of the one that initialised, which has ended. */
BARE_CASE(the_main_thread_is_the_one_that_initialised) {
    pthread_create(&threads[0], NULL, initialise, NULL);
    pthread_join(threads[0], NULL);
    check_not_main(0);
    fork_threads(check_not_main);
    join_threads();
    MPI_Finalize();
}

/* Receives in a way that depends on the thread. */
static void receive(int thread, int *data, int count) {
    int index;
    MPI_Comm comm = comms[thread];
    MPI_Request request;
    MPI_Message message;
    switch (thread) {
    case 0:
        MPI_Probe(MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        /* fall through */
    case 1:
        MPI_Recv(data, count, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        return;
    case 2:
        MPI_Mprobe(MPI_ANY_SOURCE, 0, comm, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(data, count, MPI_INT, &message, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Irecv(data, count, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    if (thread == 3) MPI_Wait(&request, MPI_STATUS_IGNORE);
    else if (thread == 4) MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    else MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
}

static int length;

static void receive_once(int thread) {
    int *data = zeroed(length, sizeof *data);
    receive(thread, data, length);
    CHECK_ASCENDING(data, length, thread);
}

/* Each sleeper must wake for its own message alone, whether it is in the kernel or parked. */
THREADED_CASE(sleepers_wake_for_messages_from_peer_and_self) {
    for (int round = 0; round < 4; round++) {
        length = round % 2 ? LONG : 1;
        fork_threads(receive_once);
        for (int turn = 0; turn < THREADS; turn++) {
            int t = (turn * 5 + round) % THREADS;
            let_waiters_sleep();
            MPI_Send(ascending(length, t), length, MPI_INT, round / 2 ? rank : !rank, 0, comms[t]);
            pthread_join(threads[t], NULL);
        }
    }
}

/* The pauses straddle the time for which a waiter stays awake. */
static void play_ping_pong(int thread) {
    unsigned seed = thread + rank * THREADS;
    for (int round = 0; round < 200; round++) {
        int count = round % 20 < 2 ? LONG : 1, sends = round % 2 == rank;
        int *data = ascending(count, sends ? round : -1);
        if (rand_r(&seed) % 4 == 0) usleep(rand_r(&seed) % 2000);
        if (sends) MPI_Send(data, count, MPI_INT, !rank, 0, comms[thread]);
        else receive(thread, data, count);
        CHECK_ASCENDING(data, count, round);
        free(data);
    }
}

THREADED_CASE(ping_pong_in_every_thread) {
    fork_threads(play_ping_pong);
    join_threads();
}

/* The main thread leaves MPI with its sends unfinished, so only the sleepers can finish them. */
THREADED_CASE(sleepers_finish_what_another_thread_started) {
    MPI_Request requests[THREADS];
    length = LONG * 10;
    fork_threads(receive_once);
    let_waiters_sleep();
    for (int t = 0; t < THREADS; t++) MPI_Isend(ascending(length, t), length, MPI_INT, !rank, 0, comms[t], &requests[t]);
    join_threads();
    MPI_Waitall(THREADS, requests, MPI_STATUSES_IGNORE);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void duplicate_and_reduce(int thread) {
    MPI_Op op = MPI_SUM;
    if (thread % 2) MPI_Op_create(add, 1, &op);
    for (int round = 0; round < 40; round++) {
        int count = round % 10 ? 1 : LONG, *data = ascending(count, thread);
        MPI_Comm copy;
        MPI_Request request = MPI_REQUEST_NULL;
        if (round % 20 == thread + rank) let_waiters_sleep();
        MPI_Comm_dup(comms[thread], &copy);
        if (round % 3) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, op, copy);
        else MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_INT, op, copy, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++) CHECK_EQ(data[i], size * (thread + i));
        MPI_Barrier(copy);
        MPI_Comm_free(&copy);
        free(data);
    }
}

THREADED_CASE(collectives_and_dups_run_side_by_side) {
    fork_threads(duplicate_and_reduce);
    join_threads();
}

static sem_t op_entered, op_may_leave;

static void add_when_allowed(void *in, void *inout, int *count, MPI_Datatype *type) {
    sem_post(&op_entered);
    sem_wait(&op_may_leave);
    add(in, inout, count, type);
}

static void *receive_then_allow(void *unused) {
    sem_wait(&op_entered);
    MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    sem_post(&op_may_leave);
    return NULL;
}

/* A waiting thread polls for the others, but not while it runs the program's operation. */
THREADED_CASE(a_callback_that_blocks_holds_up_no_other_thread) {
    int sum;
    MPI_Op op;
    MPI_Request request;
    sem_init(&op_entered, 0, 0);
    sem_init(&op_may_leave, 0, rank != 0);
    MPI_Op_create(add_when_allowed, 1, &op);
    if (rank == 0) pthread_create(&threads[0], NULL, receive_then_allow, NULL);
    else let_waiters_sleep();
    MPI_Iallreduce(&size, &sum, 1, MPI_INT, op, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sum, 4);
    let_waiters_sleep();
    if (rank == 0) pthread_join(threads[0], NULL);
    else MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
}

static MPI_Request awaited[THREADS];

static int query(void *state, MPI_Status *status) { return MPI_Status_set_cancelled(status, 0); }
static int release(void *state) { return MPI_SUCCESS; }
static int abandon(void *state, int complete) { return MPI_SUCCESS; }

static void await(int thread) {
    int cancelled;
    MPI_Request request = awaited[thread];
    MPI_Status status;
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK_EQ(cancelled, thread % 2);
}

THREADED_CASE(another_thread_completes_or_cancels_a_request) {
    for (int t = 0; t < THREADS; t++) {
        if (t % 2) MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &awaited[t]);
        else MPI_Grequest_start(query, release, abandon, NULL, &awaited[t]);
    }
    fork_threads(await);
    for (int t = 0; t < THREADS; t++) {
        let_waiters_sleep();
        if (t % 2) MPI_Cancel(&awaited[t]);
        else MPI_Grequest_complete(awaited[t]);
        pthread_join(threads[t], NULL);
    }
}

static int errors_on[THREADS];

static void count_error(MPI_Comm *comm, int *code, ...) {
    for (int t = 0; t < THREADS; t++) errors_on[t] += *comm == comms[t];
}

static void *send_to_nobody(void *unused) {
    MPI_Send(NULL, 0, MPI_INT, size, 0, comms[1]);
    return NULL;
}

static int query_while_another_thread_fails(void *state, MPI_Status *status) {
    pthread_create(&threads[0], NULL, send_to_nobody, NULL);
    pthread_join(threads[0], NULL);
    CHECK(errors_on[0] == 0 && errors_on[1] == 1);
    return query(state, status);
}

/* The other thread fails after MPI_Waitall has met the truncated message, and before it returns. */
THREADED_CASE(each_threads_error_reaches_its_own_handler) {
    MPI_Errhandler handler;
    MPI_Request requests[2];
    MPI_Comm_create_errhandler(count_error, &handler);
    for (int t = 0; t < 2; t++) MPI_Comm_dup(MPI_COMM_SELF, &comms[t]), MPI_Comm_set_errhandler(comms[t], handler);
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, comms[0], &requests[0]);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, comms[0]);
    MPI_Grequest_start(query_while_another_thread_fails, release, abandon, NULL, &requests[1]);
    MPI_Grequest_complete(requests[1]);
    CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) != MPI_SUCCESS);
    CHECK(errors_on[0] == 1 && errors_on[1] == 1);
}

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void wait_three_seconds_for_rank_0(int thread) {
    double before = cpu_seconds();
    if (rank == 0) sleep(3);
    MPI_Barrier(comms[thread]);
    double used = cpu_seconds() - before;
    if (used >= 0.05) FAIL("waiting took %.3f s of CPU", used);
}

CASE(a_blocked_rank_uses_no_cpu) {
    MPI_Comm_dup(WORLD, &comms[0]);
    wait_three_seconds_for_rank_0(0);
}

CASE(a_blocked_rank_with_a_window_uses_no_cpu) {
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Comm_dup(WORLD, &comms[0]);
    wait_three_seconds_for_rank_0(0);
    MPI_Win_free(&window);
}

THREADED_CASE(blocked_threads_use_no_cpu) {
    fork_threads(wait_three_seconds_for_rank_0);
    join_threads();
}
