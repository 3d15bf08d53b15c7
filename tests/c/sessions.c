/* Sessions, and partitioned communication. */
#include "check.h"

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
