/* MPI_T's events, and its variables for each peer, BTL and algorithm. */
#include "variables.h"

enum { COMMUNICATOR, PEER, TAG, BYTES, INTERNAL, ELEMENTS };

struct log {
    long long seen, dropped, freed, last[ELEMENTS];
    MPI_Count time;
    MPI_T_event_instance instance;
    MPI_T_event_registration registration;
};

static void on_event(MPI_T_event_instance instance, MPI_T_event_registration registration,
                     MPI_T_cb_safety safety, void *data) {
    struct log *log = data;
    long long first;
    MPI_Count time;
    int source, level;
    CHECK(registration == log->registration && safety == MPI_T_CB_REQUIRE_NONE);
    SUCCEEDS(MPI_T_event_copy(instance, log->last));
    SUCCEEDS(MPI_T_event_read(instance, 0, &first));
    CHECK_EQ(first, log->last[0]);
    CHECK_EQ(MPI_T_event_read(instance, ELEMENTS, &first), MPI_T_ERR_INVALID_INDEX);
    SUCCEEDS(MPI_T_event_get_timestamp(instance, &time));
    SUCCEEDS(MPI_T_event_get_source(instance, &source));
    CHECK(time >= log->time && source == 0);
    SUCCEEDS(MPI_Query_thread(&level));
    log->seen++, log->time = time, log->instance = instance;
}

static void on_dropped(MPI_Count count, MPI_T_event_registration registration, int source,
                       MPI_T_cb_safety safety, void *data) {
    (void)registration, (void)source, (void)safety;
    ((struct log *)data)->dropped += count;
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *data) {
    (void)registration, (void)safety;
    ((struct log *)data)->freed++;
}

static void listen_to(const char *name, struct log *log) {
    int index;
    SUCCEEDS(MPI_T_event_get_index(name, &index));
    SUCCEEDS(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &log->registration));
    SUCCEEDS(MPI_T_event_set_dropped_handler(log->registration, on_dropped));
    SUCCEEDS(MPI_T_event_register_callback(log->registration, MPI_T_CB_REQUIRE_THREAD_SAFE,
                                           MPI_INFO_NULL, log, on_event));
}

CASE(events_are_described) {
    int count, category, indices[8], elements = 8, length = 64, bind;
    char name[64];
    MPI_Datatype types[8];
    MPI_Aint places[8];
    MPI_T_source_order order;
    MPI_Count ticks;
    CHECK_EQ(MPI_T_event_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    start_tools();
    SUCCEEDS(MPI_T_category_get_index("pml", &category));
    SUCCEEDS(MPI_T_category_get_num_events(category, &count));
    CHECK_EQ(count, 4);
    SUCCEEDS(MPI_T_category_get_events(category, count, indices));
    SUCCEEDS(MPI_T_event_get_info(indices[0], name, &length, NULL, types, places, &elements, NULL,
                                  NULL, NULL, NULL, &bind));
    CHECK(!strcmp(name, "pml_send_begun") && elements == ELEMENTS && bind == MPI_T_BIND_NO_OBJECT);
    CHECK(types[BYTES] == MPI_LONG_LONG && places[BYTES] == 24);
    SUCCEEDS(MPI_T_source_get_info(0, NULL, NULL, NULL, NULL, &order, &ticks, NULL, NULL));
    CHECK(order == MPI_T_SOURCE_ORDERED && ticks == 1000000000);
    CHECK_EQ(MPI_T_source_get_timestamp(1, &ticks), MPI_T_ERR_INVALID_INDEX);
    CHECK_EQ(MPI_T_event_get_index("nothing", &count), MPI_T_ERR_INVALID_NAME);
}

BARE_CASE(events_follow_a_message) {
    static struct log sent, posted, unexpected, matched, made;
    int values[3] = {0};
    MPI_Comm copy;
    start_tools();
    listen_to("pml_send_begun", &sent);
    start(MPI_THREAD_SINGLE);
    listen_to("pml_receive_posted", &posted);
    listen_to("pml_message_unexpected", &unexpected);
    listen_to("pml_message_matched", &matched);
    listen_to("mpi_comm_made", &made);

    MPI_Send(values, 2, MPI_INT, 0, 7, WORLD);
    CHECK(sent.seen == 1 && sent.last[TAG] == 7 && sent.last[BYTES] == 8 && !sent.last[INTERNAL]);
    CHECK_EQ(MPI_T_event_copy(sent.instance, sent.last), MPI_T_ERR_INVALID_HANDLE);
    MPI_Probe(0, 7, WORLD, MPI_STATUS_IGNORE);
    CHECK(unexpected.seen == 1 && matched.seen == 0);
    MPI_Recv(values, 3, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, MPI_STATUS_IGNORE);
    CHECK(posted.seen == 1 && posted.last[PEER] == -1 && posted.last[BYTES] == 12);
    CHECK(matched.seen == 1 && matched.last[PEER] == 0 && matched.last[BYTES] == 8);
    MPI_Comm_dup(WORLD, &copy);
    CHECK(made.seen == 1 && made.last[1] == size);

    long long seen = sent.seen;
    SUCCEEDS(MPI_T_event_handle_free(sent.registration, &sent, on_free));
    MPI_Send(values, 2, MPI_INT, 0, 7, WORLD);
    CHECK(sent.freed == 1 && sent.seen == seen);
    CHECK_EQ(MPI_T_event_handle_free(sent.registration, NULL, NULL), MPI_T_ERR_INVALID_HANDLE);
    SUCCEEDS(MPI_Finalize());
}

CASE(events_past_the_limit_are_counted) {
    enum { POSTED = 5000, LIMIT = 4096 };
    static struct log posted;
    static MPI_Request requests[POSTED];
    start_tools();
    listen_to("pml_receive_posted", &posted);
    for (int i = 0; i < POSTED; i++) MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, WORLD, requests + i);
    MPI_Startall(POSTED, requests);
    CHECK(posted.seen == LIMIT && posted.dropped == POSTED - LIMIT);
}

CASE(peers_and_btls_are_counted) {
    unsigned long long each[2];
    double seconds;
    int values[3] = {0};
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle
        bytes = started_pvar(session, "pml_monitoring_messages_size", MPI_T_PVAR_CLASS_SIZE),
        sent = started_pvar(session, "pml_monitoring_self_messages_sent", MPI_T_PVAR_CLASS_COUNTER),
        level = started_pvar(session, "pml_monitoring_self_unexpected", MPI_T_PVAR_CLASS_LEVEL),
        peak = started_pvar(session, "pml_monitoring_self_unexpected_peak", MPI_T_PVAR_CLASS_HIGHWATERMARK),
        timer = started_pvar(session, "pml_monitoring_self_unexpected_time", MPI_T_PVAR_CLASS_TIMER);

    for (int tag = 0; tag < 3; tag++) MPI_Send(values, 1, MPI_INT, rank, tag, MPI_COMM_WORLD);
    MPI_Probe(rank, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(counted(session, level), 3);
    usleep(2000);
    for (int tag = 0; tag < 3; tag++) MPI_Recv(values, 1, MPI_INT, rank, tag, WORLD, MPI_STATUS_IGNORE);
    CHECK(counted(session, sent) == 3 && counted(session, level) == 0 && counted(session, peak) == 3);
    SUCCEEDS(MPI_T_pvar_read(session, timer, &seconds));
    CHECK(seconds >= 0.002);

    MPI_Sendrecv_replace(values, 2, MPI_INT, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(values, 3, MPI_INT, 0, WORLD);
    SUCCEEDS(MPI_T_pvar_read(session, bytes, each));
    CHECK(each[rank] == 12 && each[!rank] == 8);
}

CASE(each_peer_has_a_level_a_watermark_and_a_timer) {
    unsigned levels[2];
    unsigned long long peaks[2];
    double seconds[2];
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle
        level = started_pvar(session, "pml_monitoring_unexpected", MPI_T_PVAR_CLASS_LEVEL),
        peak = started_pvar(session, "pml_monitoring_unexpected_peak", MPI_T_PVAR_CLASS_HIGHWATERMARK),
        timer = started_pvar(session, "pml_monitoring_unexpected_time", MPI_T_PVAR_CLASS_TIMER);

    for (int tag = 0; tag < 3; tag++) MPI_Send(NULL, 0, MPI_INT, !rank, tag, WORLD);
    MPI_Probe(!rank, 2, WORLD, MPI_STATUS_IGNORE);
    usleep(2000);
    for (int tag = 0; tag < 2; tag++) MPI_Recv(NULL, 0, MPI_INT, !rank, tag, WORLD, MPI_STATUS_IGNORE);
    SUCCEEDS(MPI_T_pvar_read(session, level, levels));
    SUCCEEDS(MPI_T_pvar_readreset(session, peak, peaks));
    SUCCEEDS(MPI_T_pvar_read(session, timer, seconds));
    /* The other rank may have reached the barrier below. */
    CHECK(levels[!rank] >= 1 && levels[!rank] <= 2 && peaks[!rank] >= 3 && seconds[!rank] >= 0.002);
    CHECK(levels[rank] == 0 && peaks[rank] == 0 && seconds[rank] == 0);
    SUCCEEDS(MPI_T_pvar_read(session, peak, peaks));
    CHECK_EQ(peaks[!rank], levels[!rank]);
    MPI_Recv(NULL, 0, MPI_INT, !rank, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

CASE(algorithms_are_timed) {
    MPI_Request requests[2];
    double seconds;
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle
        level = started_pvar(session, "coll_tuned_barrier_linear_active", MPI_T_PVAR_CLASS_LEVEL),
        peak = started_pvar(session, "coll_tuned_barrier_linear_active_peak", MPI_T_PVAR_CLASS_HIGHWATERMARK),
        timer = started_pvar(session, "coll_tuned_barrier_linear_active_time", MPI_T_PVAR_CLASS_TIMER);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) MPI_Ibarrier(WORLD, requests + i);
    if (rank == 0) usleep(2000), MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    SUCCEEDS(MPI_T_pvar_read(session, timer, &seconds));
    CHECK_EQ(counted(session, level), 0);
    CHECK(rank == 1 || (counted(session, peak) == 2 && seconds >= 0.002));
}
