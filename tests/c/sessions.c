/* Sessions, and partitioned communication. */
#include "hints.h"

#include <pthread.h>
#include <signal.h>

static MPI_Session open_session(void) {
    MPI_Session session;
    SUCCEEDS(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    return session;
}

static void count_the_world(MPI_Session session) {
    int one = 1, ranks;
    MPI_Group group;
    MPI_Comm comm;
    FAILS(MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group), MPI_ERR_ARG, "mpi://WORLD");
    SUCCEEDS(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    SUCCEEDS(MPI_Comm_create_from_group(group, "count", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(ranks, atoi(getenv("OMPI_COMM_WORLD_SIZE")));
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

BARE_CASE(sessions_follow_each_other_with_no_init) {
    for (int round = 0; round < 3; round++) {
        MPI_Session session = open_session();
        count_the_world(session);
        SUCCEEDS(MPI_Session_finalize(&session));
    }
    int initialized;
    MPI_Initialized(&initialized);
    CHECK(!initialized);
}

BARE_CASE(sessions_come_before_and_outlast_the_world) {
    MPI_Session early = open_session();
    start(MPI_THREAD_SINGLE);
    count_the_world(early);
    SUCCEEDS(MPI_Finalize());
    count_the_world(early);
    SUCCEEDS(MPI_Session_finalize(&early));
}

BARE_CASE(a_session_begins_after_finalize) {
    start(MPI_THREAD_SINGLE);
    SUCCEEDS(MPI_Finalize());
    MPI_Session late = open_session();
    count_the_world(late);
    SUCCEEDS(MPI_Session_finalize(&late));
}

CASE(partitioned_requests_pair_in_the_order_made_and_not_started) {
    enum { PARTS = 4, EACH = 30000 };
    int *data[2];
    MPI_Request requests[2];
    for (int i = 0; i < 2; i++) {
        data[i] = rank ? zeroed(PARTS * EACH, sizeof(int)) : ascending(PARTS * EACH, i);
        if (rank) MPI_Precv_init(data[i], 1, PARTS * EACH, MPI_INT, 0, 5, WORLD, MPI_INFO_NULL, &requests[i]);
        else MPI_Psend_init(data[i], PARTS, EACH, MPI_INT, 1, 5, WORLD, MPI_INFO_NULL, &requests[i]);
    }
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 2; i++) {
            MPI_Start(&requests[i == rank]);
            if (!rank) MPI_Pready_range(0, PARTS - 1, requests[i == rank]);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 2; i++) CHECK_ASCENDING(data[i], PARTS * EACH, i);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static MPI_Comm comm_of(MPI_Session session, const char *set, const char *tag) {
    MPI_Group group;
    MPI_Comm comm;
    SUCCEEDS(MPI_Group_from_session_pset(session, set, &group));
    SUCCEEDS(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    MPI_Group_free(&group);
    return comm;
}

static void check_info(MPI_Info info, const char *key, const char *expected) {
    char value[256] = "absent";
    int room = sizeof value, found;
    MPI_Info_get_string(info, key, &room, value, &found);
    if (strcmp(value, expected)) FAIL("%s is %s, not %s", key, value, expected);
}

static void pass_numbers_round(MPI_Comm comm) {
    int own, all, got;
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &all);
    for (int i = 0; i < 3000; i++) {
        MPI_Sendrecv(&i, 1, MPI_INT, (own + 1) % all, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
}

static void *use_a_serialized_session(void *tag) {
    MPI_Session session;
    SUCCEEDS(MPI_Session_init(info_of("thread_level", "MPI_THREAD_SERIALIZED", NULL), MPI_ERRORS_RETURN, &session));
    MPI_Comm comm = comm_of(session, "mpi://WORLD", tag);
    pass_numbers_round(comm);
    MPI_Comm_free(&comm);
    return session;
}

BARE_CASE(threads_use_their_own_sessions_at_once) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) CHECK(!pthread_create(&threads[i], NULL, use_a_serialized_session, i ? "odd" : "even"));
    for (int i = 0; i < 2; i++) {
        MPI_Session session;
        pthread_join(threads[i], (void **)&session);
        SUCCEEDS(MPI_Session_finalize(&session));
    }
}

static void *act_as_a_library(void *unused) {
    int is_main, level;
    usleep(5000);
    MPI_Is_thread_main(&is_main), MPI_Query_thread(&level);
    CHECK(!is_main && level == MPI_THREAD_FUNNELED);
    MPI_Session session = use_a_serialized_session("library");
    SUCCEEDS(MPI_Session_finalize(&session));
    return NULL;
}

/* Rank 0's main thread is asleep in MPI until rank 1's library is done, which needs rank 0's. */
CASE_AT(MPI_THREAD_FUNNELED, a_library_opens_a_session_while_the_main_thread_waits) {
    pthread_t library;
    CHECK(!pthread_create(&library, NULL, act_as_a_library, NULL));
    if (rank == 0) MPI_Barrier(WORLD);
    pthread_join(library, NULL);
    if (rank != 0) MPI_Barrier(WORLD);
}

CASE_AT(MPI_THREAD_FUNNELED, a_library_opens_a_session_while_the_main_thread_works) {
    pthread_t library;
    CHECK(!pthread_create(&library, NULL, act_as_a_library, NULL));
    for (int round = 0; round < 5; round++) pass_numbers_round(WORLD);
    pthread_join(library, NULL);
}

static void count_the_world_in_a_session(void) {
    MPI_Session session = open_session();
    count_the_world(session);
    SUCCEEDS(MPI_Session_finalize(&session));
    rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
}

/* The arguments are how rank 1 ends after a session, and which set the others then use. */
BARE_CASE(a_rank_ends_with_no_session_open) {
    count_the_world_in_a_session();
    if (rank == 1) {
        CHECK(fclose(fopen("ending", "w")) == 0);
        if (!strcmp(arguments[0], "fail")) exit(3);
        if (!strcmp(arguments[0], "kill")) raise(SIGKILL);
        if (!strcmp(arguments[0], "exec")) execlp("true", "true", NULL);
        if (!strcmp(arguments[0], "_exit")) _exit(0);
        exit(0);
    }
    while (access("ending", F_OK)) usleep(1000);
    MPI_Session session = open_session();
    MPI_Comm comm = comm_of(session, arguments[1], "later");
    for (int i = 0, flag; i < 100; i++) usleep(1000), MPI_Iprobe(0, 0, comm, &flag, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&comm);
    SUCCEEDS(MPI_Session_finalize(&session));
}

static void learn_rank_from_the_launcher(void) {
    const char *number = getenv("OMPI_COMM_WORLD_RANK");
    if (!number) number = getenv("PMI_RANK");
    if (!number) number = getenv("PMIX_RANK");
    rank = atoi(number);
}

static void announce(const char *event) { CHECK(fclose(fopen(event, "w")) == 0); }

static void await(const char *event) {
    while (access(event, F_OK)) usleep(1000);
}

/* Makes a communicator of some ranks of the world, and checks that they reach each other. */
static MPI_Comm comm_of_ranks(MPI_Session session, int count, const int *ranks) {
    int sum;
    MPI_Group world, group;
    MPI_Comm comm;
    SUCCEEDS(MPI_Group_from_session_pset(session, "mpi://WORLD", &world));
    SUCCEEDS(MPI_Group_incl(world, count, ranks, &group));
    SUCCEEDS(MPI_Comm_create_from_group(group, "some", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) sum -= ranks[i];
    CHECK_EQ(sum, 0);
    MPI_Group_free(&group), MPI_Group_free(&world);
    return comm;
}

static void work_with(MPI_Session session, int count, const int *ranks) {
    MPI_Comm comm = comm_of_ranks(session, count, ranks);
    MPI_Comm_disconnect(&comm);
}

/* Ranks 0 and 1 never use MPI. */
BARE_CASE(some_ranks_never_start) {
    learn_rank_from_the_launcher();
    if (rank < 2) return await("done");
    MPI_Session session = open_session();
    work_with(session, 2, (int[]){3, 2});
    SUCCEEDS(MPI_Session_finalize(&session));
    announce("done");
}

/* Each rank starts only when the one above it has ended its session. */
BARE_CASE(ranks_start_one_after_another) {
    char event[32];
    learn_rank_from_the_launcher();
    sprintf(event, "ended%d", rank + 1);
    if (rank < 3) await(event);
    MPI_Session session = open_session();
    work_with(session, 1, &rank);
    SUCCEEDS(MPI_Session_finalize(&session));
    sprintf(event, "ended%d", rank);
    announce(event);
}

/* Ranks 2 and 3 work together before the others start, and rank 3 has exited by then. */
BARE_CASE(late_ranks_join_an_early_one) {
    learn_rank_from_the_launcher();
    if (rank < 2) await("early");
    MPI_Session session = open_session();
    if (rank >= 2) work_with(session, 2, (int[]){2, 3});
    if (rank < 3) work_with(session, 3, (int[]){0, 1, 2});
    SUCCEEDS(MPI_Session_finalize(&session));
    if (rank == 3) announce("early");
}

/* Ranks 1 and 3 begin with a session, while rank 0 waits in MPI_Init and rank 2 has not started. */
BARE_CASE(some_ranks_open_a_session_before_init) {
    MPI_Session session = MPI_SESSION_NULL;
    learn_rank_from_the_launcher();
    if (rank % 2) session = open_session();
    if (rank == 3) announce("opened");
    if (rank == 2) await("opened");
    start(MPI_THREAD_SINGLE);
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(sum, 6);
    if (session != MPI_SESSION_NULL) SUCCEEDS(MPI_Session_finalize(&session));
    SUCCEEDS(MPI_Finalize());
}

/* Rank 2 starts only when rank 1 has a message, which rank 0 must send while it waits for rank 2. */
BARE_CASE(a_rank_that_waits_for_another_to_start_makes_progress) {
    enum { COUNT = 1 << 20 };
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm pair = MPI_COMM_NULL;
    learn_rank_from_the_launcher();
    if (rank == 2) await("received");
    MPI_Session session = open_session();
    int *data = zeroed(COUNT, sizeof(int));
    if (rank < 2) pair = comm_of_ranks(session, 2, (int[]){0, 1});
    if (rank == 0) MPI_Isend(data, COUNT, MPI_INT, 1, 0, pair, &request);
    if (rank == 1) MPI_Recv(data, COUNT, MPI_INT, 0, 0, pair, MPI_STATUS_IGNORE), announce("received");
    else work_with(session, 2, (int[]){0, 2});
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank < 2) MPI_Comm_disconnect(&pair);
    SUCCEEDS(MPI_Session_finalize(&session));
}

BARE_CASE(the_first_two_ranks_work_together) {
    learn_rank_from_the_launcher();
    MPI_Session session = open_session();
    work_with(session, 2, (int[]){0, 1});
    SUCCEEDS(MPI_Session_finalize(&session));
}

static int handled;
static void count_error(MPI_Session *session, int *code, ...) { handled++; }

BARE_CASE(a_handler_that_is_an_argument_takes_the_errors) {
    MPI_Errhandler counting;
    MPI_Session session;
    MPI_Group self;
    MPI_Comm comm;
    MPI_Session_create_errhandler(count_error, &counting);
    FAILS(MPI_Session_init(MPI_INFO_NULL, counting, NULL), MPI_ERR_ARG, "session");
    CHECK_EQ(handled, 1);
    session = open_session();
    MPI_Group_from_session_pset(session, "mpi://SELF", &self);
    FAILS(MPI_Comm_create_from_group(self, "tag", MPI_INFO_NULL, MPI_ERRORS_RETURN, NULL), MPI_ERR_ARG, "newcomm");
    FAILS(MPI_Comm_create_from_group(self, NULL, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm), MPI_ERR_ARG, "stringtag");
    FAILS(MPI_Intercomm_create_from_groups(self, 0, self, 0, "tag", MPI_INFO_NULL, MPI_ERRORS_RETURN, NULL),
          MPI_ERR_ARG, "newintercomm");
    SUCCEEDS(MPI_Session_finalize(&session));
}

BARE_CASE(a_session_that_cannot_start_says_why) {
    MPI_Session session;
    setenv("CONVOY_MCA_mpi_connect_timeout", "soon", 1);
    CHECK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session) != MPI_SUCCESS);
    FAILS(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session), MPI_ERR_ARG, "mpi_connect_timeout");
}

static void check_errors_return(MPI_Comm comm) {
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(comm, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
}

BARE_CASE(the_initial_handler_returns) {
    MPI_Comm parent;
    FAILS(MPI_Barrier(WORLD), MPI_ERR_OTHER, "before MPI_Init");
    check_info(MPI_INFO_ENV, "mpi_initial_errhandler", "mpi_errors_return");
    check_info(MPI_INFO_ENV, "mpi_memory_alloc_kinds", "mpi:win_allocate,mpi,system");
    start(MPI_THREAD_SINGLE);
    check_errors_return(WORLD), check_errors_return(MPI_COMM_SELF);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) check_errors_return(parent), MPI_Comm_disconnect(&parent);
    SUCCEEDS(MPI_Finalize());
    FAILS(MPI_Barrier(WORLD), MPI_ERR_OTHER, "after MPI_Finalize");
}

CASE(a_spawn_chooses_the_initial_handler) {
    MPI_Comm child;
    MPI_Info info = info_of("mpi_initial_errhandler", "mpi_errors_return", NULL);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "mpi:win_allocate");
    char *words[] = {"the_initial_handler_returns", NULL};
    MPI_Comm_spawn("./sessions", words, 1, info, 0, WORLD, &child, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&child);
}

BARE_CASE(memory_kinds_are_reported_back) {
    const char *kinds = "mpi_memory_alloc_kinds", *assertion = "mpi_assert_memory_alloc_kinds";
    const char *granted = "system,mpi:alloc_mem,mpi";
    MPI_Session session;
    MPI_Info used;
    MPI_Win window;
    MPI_File file;
    MPI_Session_init(info_of(kinds, "system,cuda:device,mpi:alloc_mem,mpi:nonsense", NULL), MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &used), check_info(used, kinds, granted);
    MPI_Comm comm = comm_of(session, "mpi://SELF", "kinds");
    MPI_Comm_set_info(comm, info_of(assertion, "cuda:device", NULL));
    MPI_Comm_get_info(comm, &used), check_info(used, kinds, granted), check_info(used, assertion, "absent");
    MPI_Comm_set_info(comm, info_of(assertion, "system", NULL));
    MPI_Comm_get_info(comm, &used), check_info(used, assertion, "system");
    MPI_Win_create(NULL, 0, 1, info_of(assertion, "mpi", NULL), comm, &window);
    MPI_Win_get_info(window, &used), check_info(used, kinds, granted), check_info(used, assertion, "mpi");
    SUCCEEDS(MPI_File_open(comm, "kinds", MPI_MODE_CREATE | MPI_MODE_RDWR, info_of(assertion, "mpi", NULL), &file));
    MPI_File_get_info(file, &used), check_info(used, kinds, granted), check_info(used, assertion, "mpi");
    MPI_File_close(&file), MPI_Win_free(&window), MPI_Comm_free(&comm);
    SUCCEEDS(MPI_Session_finalize(&session));
}

CASE(an_active_partitioned_request_is_neither_cancelled_nor_freed) {
    int word = 0;
    MPI_Request request;
    return_errors();
    if (rank) MPI_Precv_init(&word, 1, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
    else MPI_Psend_init(&word, 1, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    FAILS(MPI_Cancel(&request), MPI_ERR_REQUEST, "cannot be cancelled");
    FAILS(MPI_Request_free(&request), MPI_ERR_REQUEST, "cannot be freed");
    if (!rank) MPI_Pready(0, request);
    SUCCEEDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_Request_free(&request));
}
