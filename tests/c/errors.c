/* Mistakes that programs make. */
#include "check.h"

static int handled, handled_class;

static void note_error(MPI_Comm *comm, int *code, ...) {
    handled++;
    MPI_Error_class(*code, &handled_class);
}

CASE(ibarrier_reports_a_bad_communicator_to_the_handler) {
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    FAILS(MPI_Ibarrier(MPI_COMM_NULL, &request), MPI_ERR_COMM, "MPI_COMM_NULL");
    CHECK(handled == 1 && handled_class == MPI_ERR_COMM);
}

CASE(op_free_and_is_thread_main_refuse_bad_arguments) {
    MPI_Op op = MPI_SUM;
    return_errors();
    FAILS(MPI_Op_free(NULL), MPI_ERR_OP, "null");
    FAILS(MPI_Op_free(&op), MPI_ERR_OP, "predefined");
    CHECK(op == MPI_SUM);
    FAILS(MPI_Is_thread_main(NULL), MPI_ERR_COMM, "null");
}

static void no_op(void *in, void *inout, int *count, MPI_Datatype *type) {}

/* `use` must refuse a `handle` that was freed, though its place has been taken since, and ones that
 * are null, never set, or of another kind. */
#define REFUSES_BAD_HANDLES(Type, null, class, make, release, use)                       \
    do {                                                                                 \
        Type handle;                                                                     \
        SUCCEEDS(make);                                                                  \
        Type stale = handle;                                                             \
        SUCCEEDS(release);                                                               \
        SUCCEEDS(make);                                                                  \
        handle = stale;                                                                  \
        FAILS(use, class, "has been freed");                                             \
        handle = null;                                                                   \
        FAILS(use, class, #null);                                                        \
        void *wrong[] = {(void *)-1, (void *)0x7654321, MPI_WIN_NULL, &one, previous};   \
        for (int i = 0; i < LENGTH(wrong); i++) {                                        \
            handle = (Type)(intptr_t)wrong[i];                                           \
            FAILS(use, class, "");                                                       \
        }                                                                                \
        SUCCEEDS(make);                                                                  \
        previous = (void *)(intptr_t)handle;                                             \
    } while (0)

static int probe_own_message(MPI_Message *message) {
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    return MPI_Mprobe(0, 0, MPI_COMM_SELF, message, MPI_STATUS_IGNORE);
}

CASE(bad_handles) {
    int one = 1, out;
    void *previous = MPI_INT;
    return_errors();
    REFUSES_BAD_HANDLES(MPI_Comm, MPI_COMM_NULL, MPI_ERR_COMM, MPI_Comm_dup(WORLD, &handle),
                        MPI_Comm_free(&handle), MPI_Send(&one, 1, MPI_INT, 0, 0, handle));
    REFUSES_BAD_HANDLES(MPI_Datatype, MPI_DATATYPE_NULL, MPI_ERR_TYPE, MPI_Type_dup(MPI_INT, &handle),
                        MPI_Type_free(&handle), MPI_Send(&one, 1, handle, 0, 0, WORLD));
    REFUSES_BAD_HANDLES(MPI_Group, MPI_GROUP_NULL, MPI_ERR_GROUP, MPI_Comm_group(WORLD, &handle),
                        MPI_Group_free(&handle), MPI_Group_size(handle, &out));
    REFUSES_BAD_HANDLES(MPI_Op, MPI_OP_NULL, MPI_ERR_OP, MPI_Op_create(no_op, 1, &handle),
                        MPI_Op_free(&handle), MPI_Allreduce(&one, &out, 1, MPI_INT, handle, WORLD));
    REFUSES_BAD_HANDLES(MPI_Info, MPI_INFO_NULL, MPI_ERR_INFO, MPI_Info_create(&handle),
                        MPI_Info_free(&handle), MPI_Info_set(handle, "key", "value"));
    REFUSES_BAD_HANDLES(MPI_Errhandler, MPI_ERRHANDLER_NULL, MPI_ERR_ERRHANDLER,
                        MPI_Comm_create_errhandler(note_error, &handle), MPI_Errhandler_free(&handle),
                        MPI_Comm_set_errhandler(WORLD, handle));
    REFUSES_BAD_HANDLES(MPI_Request, MPI_REQUEST_NULL, MPI_ERR_REQUEST,
                        MPI_Send_init(&one, 1, MPI_INT, 0, 0, WORLD, &handle), MPI_Request_free(&handle),
                        MPI_Start(&handle));
    REFUSES_BAD_HANDLES(MPI_Message, MPI_MESSAGE_NULL, MPI_ERR_REQUEST, probe_own_message(&handle),
                        MPI_Mrecv(NULL, 0, MPI_INT, &handle, MPI_STATUS_IGNORE),
                        MPI_Mrecv(NULL, 0, MPI_INT, &handle, MPI_STATUS_IGNORE));
    REFUSES_BAD_HANDLES(int, MPI_KEYVAL_INVALID, MPI_ERR_KEYVAL,
                        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &handle, NULL),
                        MPI_Comm_free_keyval(&handle), MPI_Comm_set_attr(WORLD, handle, &one));
}

CASE(a_completed_request_cannot_be_waited_for_again) {
    MPI_Request request, copy;
    return_errors();
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &request);
    MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
    copy = request;
    SUCCEEDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    FAILS(MPI_Wait(&copy, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "has been freed");
    FAILS(MPI_Waitall(1, &copy, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST, "has been freed");
}

CASE(messages_name_the_cause) {
    double value = 0, out;
    MPI_Comm world = WORLD;
    return_errors();
    FAILS(MPI_Send(&value, 1, MPI_DOUBLE, 17, 0, WORLD), MPI_ERR_RANK, "17");
    FAILS(MPI_Send(&value, -3, MPI_DOUBLE, 0, 0, WORLD), MPI_ERR_COUNT, "-3");
    FAILS(MPI_Bcast(&value, 1, MPI_DOUBLE, 23, WORLD), MPI_ERR_ROOT, "23");
    FAILS(MPI_Allreduce(&value, &out, 1, MPI_DOUBLE, MPI_BXOR, WORLD), MPI_ERR_OP, "MPI_BXOR");
    FAILS(MPI_Bsend(&value, 1, MPI_DOUBLE, 0, 0, WORLD), MPI_ERR_BUFFER, "MPI_Buffer_attach");
    FAILS(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "rank is a null pointer");
    FAILS(MPI_Pack(&value, 1, MPI_DOUBLE, NULL, 64, &(int){8}, WORLD), MPI_ERR_ARG, "null pointer");
    FAILS(MPI_Unpack(NULL, 64, &(int){8}, &out, 1, MPI_DOUBLE, WORLD), MPI_ERR_ARG, "null pointer");
    FAILS(MPI_Comm_free(&world), MPI_ERR_COMM, "MPI_COMM_WORLD");
    FAILS(MPI_Init(NULL, NULL), MPI_ERR_OTHER, "already");
}

static int count_deletion(MPI_Datatype type, int key, void *deletions, void *state) {
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

CASE(contents_that_do_not_fit_keep_no_datatype_alive) {
    int key, count, deletions = 0;
    MPI_Datatype inner = committed_contiguous(2, MPI_INT), outer = committed_contiguous(2, inner);
    return_errors();
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_set_attr(inner, key, &deletions);
    FAILS(MPI_Type_get_contents(outer, 1, 0, 0, &count, NULL, NULL), MPI_ERR_ARG, "room for 0");
    MPI_Type_free(&outer), MPI_Type_free(&inner);
    CHECK_EQ(deletions, 1);
}

/* Each mistake is harmless here, so that it can go unchecked. */
#define CHECKED_IF(checks, call, class, words) FAILS(call, (checks) ? class : MPI_SUCCESS, (checks) ? words : "")

static void make_optional_mistakes(int checks) {
    int pair[2] = {0};
    MPI_Datatype uncommitted;
    return_errors();
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    CHECKED_IF(checks, MPI_Send(pair, 2, MPI_INT, MPI_PROC_NULL, -7, WORLD), MPI_ERR_TAG, "-7");
    CHECKED_IF(checks, MPI_Send(pair, 1, uncommitted, MPI_PROC_NULL, 0, WORLD), MPI_ERR_TYPE, "MPI_Type_commit");
    CHECKED_IF(checks, MPI_Send(NULL, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD), MPI_ERR_BUFFER, "null");
    CHECKED_IF(checks, MPI_Allreduce(pair, pair, 2, MPI_INT, MPI_SUM, MPI_COMM_SELF), MPI_ERR_BUFFER, "MPI_IN_PLACE");
}

CASE(arguments_are_checked) { make_optional_mistakes(1); }

CASE(arguments_are_not_checked) { make_optional_mistakes(0); }

CASE(fatal_error) {
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 17, 0, WORLD);
    MPI_Barrier(WORLD);
}

BARE_CASE(before_init) { MPI_Barrier(WORLD); }

BARE_CASE(after_finalize) {
    start(MPI_THREAD_SINGLE);
    MPI_Finalize();
    MPI_Comm_rank(WORLD, &rank);
}

BARE_CASE(init_after_finalize) {
    start(MPI_THREAD_SINGLE);
    MPI_Finalize();
    MPI_Init(NULL, NULL);
}

static void make_calls_that_need_no_init(int initialized, int finalized) {
    int flag, version, subversion;
    MPI_Info info;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, initialized);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, finalized);
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    SUCCEEDS(MPI_Info_create(&info));
    SUCCEEDS(MPI_Info_free(&info));
    FAILS(MPI_ERR_TAG, MPI_ERR_TAG, "MPI_ERR_TAG");
}

BARE_CASE(some_calls_work_at_any_time) {
    make_calls_that_need_no_init(0, 0);
    start(MPI_THREAD_SINGLE);
    make_calls_that_need_no_init(1, 0);
    MPI_Finalize();
    make_calls_that_need_no_init(1, 1);
}
