/* The collective components, and a communicator's choice among them. */
#include "variables.h"

#define KEY "convoy_coll_preference"

static int duplicate_preferring(const char *components, MPI_Comm *comm) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, KEY, components);
    int code = MPI_Comm_dup_with_info(WORLD, info, comm);
    MPI_Info_free(&info);
    return code;
}

static int has_module(MPI_Comm comm, const char *entry) {
    int index, count, bind;
    MPI_T_cvar_handle handle;
    SUCCEEDS(MPI_T_cvar_get_index("coll_base_modules", &index));
    SUCCEEDS(MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, NULL, NULL, NULL, &bind, NULL));
    CHECK_EQ(bind, MPI_T_BIND_MPI_COMM);
    SUCCEEDS(MPI_T_cvar_handle_alloc(index, &comm, &handle, &count));
    char text[count];
    SUCCEEDS(MPI_T_cvar_read(handle, text));
    CHECK_EQ(MPI_T_cvar_write(handle, "barrier=basic"), MPI_T_ERR_CVAR_SET_NEVER);
    SUCCEEDS(MPI_T_cvar_handle_free(&handle));
    return strstr(text, entry) != NULL;
}

static void sum_and_check(MPI_Comm comm, int count) {
    int *values = ascending(count, rank);
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) CHECK_EQ(values[i], size * i + size * (size - 1) / 2);
    free(values);
}

CASE(two_communicators_use_different_ibarrier_modules) {
    start_tools();
    MPI_Comm basic, tuned;
    MPI_Request requests[2];
    SUCCEEDS(duplicate_preferring("basic", &basic));
    SUCCEEDS(duplicate_preferring("tuned", &tuned));
    CHECK(has_module(basic, ",ibarrier=basic,") && has_module(tuned, ",ibarrier=tuned,"));
    MPI_Ibarrier(basic, &requests[0]);
    MPI_Ibarrier(tuned, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);

    MPI_Info used;
    char value[16];
    int length = sizeof value, found;
    MPI_Comm_get_info(basic, &used);
    MPI_Info_get_string(used, KEY, &length, value, &found);
    CHECK(found && !strcmp(value, "basic"));
}

CASE(preferences_that_differ_are_an_error) {
    MPI_Comm comm;
    return_errors();
    FAILS(duplicate_preferring(rank == 1 ? "basic" : "", &comm), MPI_ERR_NOT_SAME, KEY);
    MPI_Barrier(WORLD);
}

/* More communicators than there is shared memory for, and ranks so late that the others sleep. */
CASE(sm_serves_any_number_of_communicators) {
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle calls = started_pvar(session, "coll_sm_calls", MPI_T_PVAR_CLASS_COUNTER);
    MPI_Comm comms[24];
    long long served[2];
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < LENGTH(comms); i++) {
            SUCCEEDS(duplicate_preferring("sm", &comms[i]));
            for (int call = 0; call < 5; call++) MPI_Barrier(comms[i]);
            int count = i % 4 ? i : 100000, *values = ascending(count, rank);
            if (i < 2 * size && rank == i / 2) usleep(30000);
            MPI_Bcast(values, count, MPI_INT, i % size, comms[i]);
            CHECK_ASCENDING(values, count, i % size);
            free(values);
            sum_and_check(comms[i], count);
        }
        for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_free(&comms[i]);
        MPI_Barrier(WORLD);
        served[pass] = counted(session, calls);
    }
    CHECK(served[0] > 0 && served[0] < 3 * LENGTH(comms));
    CHECK_EQ(served[1], 2 * served[0]);
}

static long long network_bytes_of_allreduce(MPI_Comm comm) {
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle sent = started_pvar(session, "btl_tcp_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE);
    sum_and_check(comm, (1 << 20) / sizeof(int));
    long long bytes = counted(session, sent);
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG_LONG, MPI_SUM, WORLD);
    return bytes;
}

/* On 4 hosts, placed round-robin, with the ring forced for `tuned`. */
CASE(han_spares_the_network) {
    start_tools();
    MPI_Comm flat;
    SUCCEEDS(duplicate_preferring("^han", &flat));
    CHECK(has_module(WORLD, ",allreduce=han,"));
    long long ring = network_bytes_of_allreduce(flat), han = network_bytes_of_allreduce(WORLD);
    CHECK_EQ(ring >> 20, 2 * (size - 1));
    CHECK_EQ(han >> 20, 2 * (4 - 1));
    CHECK(3 * han <= ring);
}
