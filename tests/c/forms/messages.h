static int outgoing[2], incoming[3];
#define OUTGOING outgoing, 2, MPI_INT, NEXT, 4
#define INCOMING incoming, 3, MPI_INT, PREVIOUS, 4

static void check_arrival(void) {
    CHECK(incoming[0] == PREVIOUS && incoming[1] == 7 && ints_in_status() == 2);
    CHECK(status.MPI_SOURCE == PREVIOUS && status.MPI_TAG == 4);
    memset(incoming, 0, sizeof incoming);
}

/* The receive is posted first, as a ready send needs. */
#define SEND_IN_EACH_FORM(blocking, nonblocking)                                            \
    for (int form = 0; form < 3; form++) {                                                  \
        MPI_Request receive;                                                                \
        TWIN(Irecv)(INCOMING, WORLD, &receive);                                             \
        MPI_Barrier(WORLD);                                                                 \
        if (form == 0) TWIN(blocking)(OUTGOING, WORLD);                                     \
        if (form == 1) TWIN(nonblocking)(OUTGOING, WORLD, &request), finish();              \
        if (form == 2) TWIN(blocking##_init)(OUTGOING, WORLD, &request), start_and_finish(); \
        MPI_Wait(&receive, &status);                                                        \
        check_arrival();                                                                    \
    }

CASE(messages_go_in_every_mode) {
    static char space[4 * MPI_BSEND_OVERHEAD];
    void *detached;
    Count room;
    outgoing[0] = rank, outgoing[1] = 7;
    TWIN(Buffer_attach)(space, sizeof space);
    SEND_IN_EACH_FORM(Send, Isend)
    SEND_IN_EACH_FORM(Ssend, Issend)
    SEND_IN_EACH_FORM(Rsend, Irsend)
    SEND_IN_EACH_FORM(Bsend, Ibsend)
    TWIN(Buffer_detach)(&detached, &room);
    CHECK(detached == space && room == sizeof space);

    for (int way = 0; way < 4; way++) {
        MPI_Request send;
        MPI_Message message;
        int found = 0;
        MPI_Isend(OUTGOING, WORLD, &send);
        while (way >= 2 && !found) MPI_Improbe(PREVIOUS, 4, WORLD, &found, &message, &status);
        if (found) message = MPI_Message_fromint(MPI_Message_toint(message));
        if (way == 0) TWIN(Recv)(INCOMING, WORLD, &status);
        if (way == 1) TWIN(Recv_init)(INCOMING, WORLD, &request), start_and_finish();
        if (way == 2) TWIN(Mrecv)(incoming, 3, MPI_INT, &message, &status);
        if (way == 3) TWIN(Imrecv)(incoming, 3, MPI_INT, &message, &request), finish();
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        check_arrival();
    }
    for (int way = 0; way < 4; way++) {
        memcpy(incoming, outgoing, sizeof outgoing);
        if (way == 0) TWIN(Sendrecv)(OUTGOING, INCOMING, WORLD, &status);
        if (way == 1) TWIN(Isendrecv)(OUTGOING, INCOMING, WORLD, &request), finish();
        if (way == 2) TWIN(Sendrecv_replace)(incoming, 2, MPI_INT, NEXT, 4, PREVIOUS, 4, WORLD, &status);
        if (way == 3) TWIN(Isendrecv_replace)(incoming, 2, MPI_INT, NEXT, 4, PREVIOUS, 4, WORLD, &request), finish();
        check_arrival();
    }
}

enum { BUFFERED = 1 << 18 };

/* The buffer holds one message that is too long to leave unasked. */
static void fill_buffer(MPI_Comm comm, int *sent) {
    SUCCEEDS(MPI_Bsend(sent, BUFFERED, MPI_INT, NEXT, 0, comm));
    FAILS(MPI_Bsend(sent, BUFFERED, MPI_INT, NEXT, 0, comm), MPI_ERR_BUFFER, "does not fit");
    MPI_Barrier(comm);
    MPI_Recv(sent, BUFFERED, MPI_INT, PREVIOUS, 0, comm, &status);
    CHECK_ASCENDING(sent, BUFFERED, 0);
}

CASE(communicators_and_sessions_have_buffers_of_their_own) {
    int *sent = ascending(BUFFERED, 0), bytes = BUFFERED * sizeof(int) + MPI_BSEND_OVERHEAD;
    void *space = zeroed(bytes, 1), *detached;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    Count room;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);

#define FILL_AND_FLUSH(attach, flush, iflush, detach)                        \
    SUCCEEDS(attach);                                                        \
    fill_buffer(comm, sent), flush, MPI_Barrier(comm);                       \
    fill_buffer(comm, sent), iflush, finish(), MPI_Barrier(comm);            \
    fill_buffer(comm, sent), detach;                                         \
    CHECK(detached == space && room == bytes);                               \
    FAILS(MPI_Bsend(sent, 1, MPI_INT, NEXT, 0, comm), MPI_ERR_BUFFER, "no buffer");

    FILL_AND_FLUSH(TWIN(Buffer_attach)(space, bytes), MPI_Buffer_flush(), MPI_Buffer_iflush(&request),
                   TWIN(Buffer_detach)(&detached, &room))
    FILL_AND_FLUSH(TWIN(Comm_attach_buffer)(comm, space, bytes), MPI_Comm_flush_buffer(comm),
                   MPI_Comm_iflush_buffer(comm, &request), TWIN(Comm_detach_buffer)(comm, &detached, &room))
    FILL_AND_FLUSH(TWIN(Session_attach_buffer)(session, space, bytes), MPI_Session_flush_buffer(session),
                   MPI_Session_iflush_buffer(session, &request), TWIN(Session_detach_buffer)(session, &detached, &room))
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

CASE(partitions_arrive) {
    int *sent = ascending(6, rank), received[6], arrived = 0;
    MPI_Request both[2];
    TWIN(Psend_init)(sent, 3, 2, MPI_INT, NEXT, 0, WORLD, MPI_INFO_NULL, &both[0]);
    TWIN(Precv_init)(received, 2, 3, MPI_INT, PREVIOUS, 0, WORLD, MPI_INFO_NULL, &both[1]);
    MPI_Startall(2, both);
    MPI_Pready(1, both[0]);
    MPI_Pready_list(2, (int[]){2, 0}, both[0]);
    while (!arrived) MPI_Parrived(both[1], 1, &arrived);
    CHECK_ASCENDING(received + 3, 3, PREVIOUS + 3);
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 2; i++) MPI_Request_free(&both[i]);
}
