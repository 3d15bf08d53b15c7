/* MPI_T, on two ranks. */
#include <pthread.h>

#include "variables.h"

static int name_of_cvar(int index, char *name, int *length) {
    return MPI_T_cvar_get_info(index, name, length, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
}

BARE_CASE(tools_outlive_mpi) {
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle sent = started_pvar(session, "pml_messages_sent", MPI_T_PVAR_CLASS_COUNTER);
    start(MPI_THREAD_SINGLE);
    MPI_Barrier(WORLD);
    MPI_Finalize();
    CHECK(counted(session, sent) > 0);
    CHECK_EQ(cvar_value("mpi_param_check"), 1);
    SUCCEEDS(MPI_T_finalize());
}

BARE_CASE(tools_end_before_init_and_in_mid_run) {
    start_tools();
    SUCCEEDS(MPI_T_finalize());
    start(MPI_THREAD_SINGLE);
    start_tools();
    started_pvar(new_session(), "pml_messages_sent", MPI_T_PVAR_CLASS_COUNTER);
    MPI_Barrier(WORLD);
    SUCCEEDS(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    MPI_Barrier(WORLD);
    MPI_Finalize();
}

CASE(cvar_get_info_checks_its_arguments) {
    int count, index, length;
    char name[64];
    CHECK_EQ(name_of_cvar(0, NULL, NULL), MPI_T_ERR_NOT_INITIALIZED);
    start_tools();
    MPI_T_cvar_get_num(&count);
    CHECK_EQ(name_of_cvar(-1, NULL, NULL), MPI_T_ERR_INVALID_INDEX);
    CHECK_EQ(name_of_cvar(count, NULL, NULL), MPI_T_ERR_INVALID_INDEX);
    SUCCEEDS(name_of_cvar(count - 1, NULL, NULL));

    MPI_T_cvar_get_index("mpi_param_check", &index);
    strcpy(name, "untouched");
    SUCCEEDS(name_of_cvar(index, name, (length = 0, &length)));
    CHECK(length == sizeof "mpi_param_check" && !strcmp(name, "untouched"));
    SUCCEEDS(name_of_cvar(index, NULL, (length = 5, &length)));
    CHECK_EQ(length, sizeof "mpi_param_check");
    SUCCEEDS(name_of_cvar(index, name, (length = 4, &length)));
    CHECK(!strcmp(name, "mpi") && !strcmp(name + 4, "uched"));
    SUCCEEDS(name_of_cvar(index, name, (length = sizeof name, &length)));
    CHECK(length == sizeof "mpi_param_check" && !strcmp(name, "mpi_param_check"));
}

static void *describe_every_cvar(void *unused) {
    int count, described = 0;
    MPI_T_cvar_get_num(&count);
    for (int index = 0; index < count; index++) {
        char name[256], help[4096];
        int name_length = sizeof name, help_length = sizeof help, verbosity, binding, scope;
        MPI_Datatype type;
        MPI_T_enum items;
        SUCCEEDS(MPI_T_cvar_get_info(index, name, &name_length, &verbosity, &type, &items, help, &help_length,
                                     &binding, &scope));
        CHECK(help_length > 1 && help_length == strlen(help) + 1);
        CHECK_EQ(binding, strcmp(name, "coll_base_modules") ? MPI_T_BIND_NO_OBJECT : MPI_T_BIND_MPI_COMM);
        if (!strcmp(name, "mpi_param_check")) {
            CHECK(type == MPI_INT && items != MPI_T_ENUM_NULL);
            CHECK(verbosity == MPI_T_VERBOSITY_USER_ALL && scope == MPI_T_SCOPE_LOCAL);
            described++;
        } else if (!strcmp(name, "btl_sm_ring_size")) {
            CHECK(type == MPI_UNSIGNED_LONG_LONG && items == MPI_T_ENUM_NULL);
            CHECK(verbosity == MPI_T_VERBOSITY_TUNER_DETAIL && scope == MPI_T_SCOPE_ALL_EQ);
            described++;
        }
    }
    CHECK_EQ(described, 2);
    return NULL;
}

BARE_CASE(cvars_are_described_from_any_thread) {
    pthread_t threads[4];
    start_tools();
    for (int i = 0; i < LENGTH(threads); i++) pthread_create(&threads[i], NULL, describe_every_cvar, NULL);
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
    MPI_Finalize();
}

static int completes_with_no_receive(int bytes) {
    static char out[1024], in[1024];
    int over;
    MPI_Request request;
    MPI_Isend(out, bytes, MPI_CHAR, rank, 0, WORLD, &request);
    MPI_Test(&request, &over, MPI_STATUS_IGNORE);
    MPI_Recv(in, bytes, MPI_CHAR, rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return over;
}

BARE_CASE(cvar_writes_take_effect_or_are_refused) {
    start_tools();
    MPI_T_cvar_handle eager = cvar("btl_self_eager_limit");
    CHECK_EQ(MPI_T_cvar_write(eager, &(unsigned long long){1ULL << 40}), MPI_T_ERR_INVALID);
    SUCCEEDS(MPI_T_cvar_write(eager, &(unsigned long long){512}));
    start(MPI_THREAD_SINGLE);
    CHECK_EQ(MPI_T_cvar_write(eager, &(unsigned long long){1024}), MPI_T_ERR_CVAR_SET_NOT_NOW);
    CHECK(completes_with_no_receive(512) && !completes_with_no_receive(513));

    return_errors();
    FAILS(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, -7, WORLD), MPI_ERR_TAG, "-7");
    SUCCEEDS(MPI_T_cvar_write(cvar("mpi_param_check"), &(int){0}));
    SUCCEEDS(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, -7, WORLD));
    MPI_Finalize();
}

static void swap_ints(int count) {
    int *data = ascending(count, 0);
    MPI_Sendrecv_replace(data, count, MPI_INT, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    free(data);
}

CASE(sessions_count_independently) {
    start_tools();
    MPI_T_pvar_session first = new_session(), second = new_session();
    MPI_T_pvar_handle early = started_pvar(first, "pml_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      late = pvar(second, "pml_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      received = started_pvar(second, "pml_messages_received", MPI_T_PVAR_CLASS_COUNTER);
    swap_ints(1);
    MPI_T_pvar_start(second, late);
    swap_ints(100000);
    MPI_T_pvar_stop(first, early);
    swap_ints(10);
    CHECK_EQ(counted(first, early), 400004);
    SUCCEEDS(MPI_T_pvar_reset(first, early));
    CHECK_EQ(counted(first, early), 0);
    CHECK_EQ(counted(second, late), 400040);
    CHECK_EQ(counted(second, received), 3);
    CHECK_EQ(MPI_T_pvar_stop(first, late), MPI_T_ERR_INVALID_HANDLE);
}

CASE(pvar_stop) {
    start_tools();
    MPI_T_pvar_session session = new_session(), other = new_session();
    MPI_T_pvar_handle continuous = pvar(session, "posted_recvq_length", MPI_T_PVAR_CLASS_LEVEL),
                      stopped = pvar(session, "pml_messages_sent", MPI_T_PVAR_CLASS_COUNTER),
                      sent = started_pvar(session, "pml_messages_sent", MPI_T_PVAR_CLASS_COUNTER),
                      received = started_pvar(session, "pml_messages_received", MPI_T_PVAR_CLASS_COUNTER),
                      elsewhere = started_pvar(other, "pml_messages_sent", MPI_T_PVAR_CLASS_COUNTER);
    CHECK_EQ(MPI_T_pvar_stop(session, continuous), MPI_T_ERR_PVAR_NO_STARTSTOP);
    swap_ints(1);
    SUCCEEDS(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES));
    swap_ints(1);
    CHECK(counted(session, stopped) == 0 && counted(session, sent) == 1 && counted(session, received) == 1);
    CHECK_EQ(counted(other, elsewhere), 2);
}

static void check_queue(const char *total_name, const char *by_peer_name, unsigned expected) {
    unsigned total, by_peer[2];
    MPI_T_pvar_session session = new_session();
    SUCCEEDS(MPI_T_pvar_read(session, pvar(session, total_name, MPI_T_PVAR_CLASS_LEVEL), &total));
    SUCCEEDS(MPI_T_pvar_read(session, pvar(session, by_peer_name, MPI_T_PVAR_CLASS_SIZE), by_peer));
    CHECK_EQ(total, expected);
    CHECK(by_peer[!rank] == expected && by_peer[rank] == 0);
}

CASE(queue_lengths_are_for_each_communicator) {
    MPI_Comm other;
    MPI_Request requests[3];
    start_tools();
    MPI_Comm_dup(WORLD, &other);
    for (int i = 0; i < 3; i++) MPI_Irecv(NULL, 0, MPI_INT, !rank, 1, i ? WORLD : other, &requests[i]);
    for (int i = 0; i < 4; i++) MPI_Send(NULL, 0, MPI_INT, !rank, 2, i ? WORLD : other);
    MPI_Barrier(other);
    check_queue("posted_recvq_length", "pml_ob1_posted_recvq_length", 2);
    check_queue("unexpected_recvq_length", "pml_ob1_unexpected_msgq_length", 3);
    MPI_Barrier(other);

    for (int i = 0; i < 3; i++) MPI_Send(NULL, 0, MPI_INT, !rank, 1, i ? WORLD : other);
    for (int i = 0; i < 4; i++) MPI_Recv(NULL, 0, MPI_INT, !rank, 2, i ? WORLD : other, MPI_STATUS_IGNORE);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    check_queue("posted_recvq_length", "pml_ob1_posted_recvq_length", 0);
    check_queue("unexpected_recvq_length", "pml_ob1_unexpected_msgq_length", 0);
    MPI_Barrier(other);
}

CASE(print_cvar) {
    start_tools();
    if (rank == 0) printf("%d\n", cvar_value(arguments[0]));
}
