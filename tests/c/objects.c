/* The functions that make, change and describe MPI's objects. */
#include "hints.h"

#include <sched.h>

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)
#define ROUND_TRIP(kind, handle) CHECK(MPI_##kind##_fromint(MPI_##kind##_toint(handle)) == (handle))

static int flag, number;
static char text[MPI_MAX_LIBRARY_VERSION_STRING];

/* "" for a key that is not set. */
static const char *value_of(MPI_Info info, const char *key) {
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, text, &flag);
    return flag ? text : "";
}
#define HOLDS(info, key, value) CHECK(!strcmp(value_of(info, key), value))

CASE(info_objects_keep_their_keys) {
    MPI_Info info = info_of("first", "1", NULL), copy;
    MPI_Info_set(info, "second", "22");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(copy, "first");
    MPI_Info_get_nkeys(copy, &number);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(number == 1 && !strcmp(text, "second"));
    MPI_Info_get_valuelen(copy, "second", &number, &flag);
    CHECK(flag && number == 2);
    MPI_Info_get_string(copy, "second", (number = 2, &number), text, &flag);
    CHECK(flag && number == 3 && !strcmp(text, "2"));
    HOLDS(info, "first", "1");
    ROUND_TRIP(Info, info);
    MPI_Info_create_env(2, (char *[]){"program", "word"}, &info);
    HOLDS(info, "argv", "word");
}

CASE(the_abi_and_the_library_describe_themselves) {
    MPI_Info info;
    int major, minor, yes = 9, no = 9;
    return_errors();
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    MPI_Abi_get_info(&info);
    CHECK_EQ(atoi(value_of(info, "mpi_aint_size")), sizeof(MPI_Aint));
    MPI_Abi_get_fortran_info(&info);
    HOLDS(info, "mpi_double_precision_size", "8");
    HOLDS(info, "mpi_integer8_supported", "true");
    FAILS(MPI_Abi_set_fortran_info(info_of("mpi_integer_size", "8", NULL)), MPI_ERR_ABI, "mpi_integer_size is 4");
    SUCCEEDS(MPI_Abi_set_fortran_info(info));
    FAILS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI, "before");
    MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &flag);
    CHECK(flag && yes == 1 && no == 0);
    FAILS(MPI_Abi_get_fortran_booleans(3, &yes, &no, &flag), MPI_ERR_ARG, "not 3");
    FAILS(MPI_Abi_set_fortran_booleans(sizeof yes, &(int){-1}, &no), MPI_ERR_ABI, "1 and 0");
    SUCCEEDS(MPI_Abi_set_fortran_booleans(sizeof yes, &yes, &no));

    MPI_Get_library_version(text, &number);
    CHECK(!strncmp(text, "Convoy ", 7) && number == (int)strlen(text));
    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.002 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
    CHECK(MPI_Aint_add(100, -8) == 92 && MPI_Aint_diff(100, 108) == -8);
    char *memory;
    MPI_Alloc_mem(10, info_of("mpi_minimum_memory_alignment", "4096", NULL), &memory);
    CHECK((size_t)memory % 4096 == 0);
    SUCCEEDS(MPI_Free_mem(memory));
}

/* 0 for MPI_COMM_NULL. */
static int size_of_split(int type, MPI_Info info) {
    MPI_Comm part;
    int count = 0;
    MPI_Comm_split_type(WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_size(part, &count), MPI_Comm_free(&part);
    return count;
}

/* The arguments are two CPUs. Rank 0 and rank 1 go to the first, rank 2 to the second, and rank 3 to both. */
CASE(splits_follow_the_binding) {
    cpu_set_t cpus;
    MPI_Info info;
    CPU_ZERO(&cpus);
    if (rank != 2) CPU_SET(atoi(arguments[0]), &cpus);
    if (rank >= 2) CPU_SET(atoi(arguments[1]), &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
    MPI_Get_hw_resource_info(&info);
    HOLDS(info, "hwloc://PU", rank == 3 ? "false" : "true");
    HOLDS(info, "hwloc://Machine", "true");

    const char *key = "mpi_hw_resource_type";
    int sharing_a_cpu[] = {2, 2, 1, 0};
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, info_of(key, "hwloc://PU", NULL)), sharing_a_cpu[rank]);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, info_of(key, "mpi_shared_memory", NULL)), 4);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, info_of("mpi_pset_name", "mpi://SELF", NULL)), 1);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, info_of(key, "teapot", NULL)), 0);
    CHECK_EQ(size_of_split(rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, MPI_INFO_NULL), rank ? 3 : 0);

    MPI_Info chosen = info_of("other", "key", NULL);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_UNGUIDED, chosen), sharing_a_cpu[rank]);
    if (rank < 3) HOLDS(info, strdup(value_of(chosen, key)), "true");
    CHECK_EQ(size_of_split(rank < 2 ? MPI_COMM_TYPE_HW_UNGUIDED : MPI_UNDEFINED, MPI_INFO_NULL), 0);
}

static MPI_Group world_group(void) {
    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    return group;
}

/* `members` is the group's ranks in the world, as digits. */
static void check_members(MPI_Group group, const char *members) {
    int translated[4];
    MPI_Group_size(group, &number);
    CHECK_EQ(number, strlen(members));
    MPI_Group_translate_ranks(group, number, (int[]){0, 1, 2, 3}, world_group(), translated);
    for (int i = 0; i < number; i++) CHECK_EQ(translated[i], members[i] - '0');
}

CASE(groups_and_communicators_have_the_members_asked_for) {
    MPI_Group world = world_group(), some, odd, even, made;
    MPI_Comm comm, twin;
    MPI_Request request;
    MPI_Info info;
    MPI_Group_incl(world, 2, (int[]){3, 0}, &some), check_members(some, "30");
    MPI_Group_excl(world, 1, (int[]){2}, &made), check_members(made, "013");
    MPI_Group_range_incl(world, 1, (int[][3]){{3, 0, -2}}, &odd), check_members(odd, "31");
    MPI_Group_range_excl(world, 1, (int[][3]){{1, 3, 2}}, &even), check_members(even, "02");
    MPI_Group_intersection(some, odd, &made), check_members(made, "3");
    MPI_Group_difference(some, odd, &made), check_members(made, "0");
    MPI_Group_union(odd, even, &made);
    MPI_Group_compare(made, world, &number);
    CHECK_EQ(number, MPI_SIMILAR);
    MPI_Group_rank(even, &number);
    CHECK_EQ(number, rank % 2 ? MPI_UNDEFINED : rank / 2);
    ROUND_TRIP(Group, odd);

    MPI_Group ours = rank % 2 ? odd : even, theirs = rank % 2 ? even : odd;
    MPI_Comm_create(WORLD, ours, &comm);
    MPI_Comm_create_group(WORLD, ours, 3, &twin);
    MPI_Comm_compare(comm, twin, &number);
    CHECK_EQ(number, MPI_CONGRUENT);
    ROUND_TRIP(Comm, comm);
    MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "halves", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_idup_with_info(comm, info_of("mpi_assert_no_any_tag", "true", NULL), &twin, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_test_inter(twin, &flag);
    CHECK(flag);
    MPI_Comm_remote_group(twin, &made), check_members(made, rank % 2 ? "02" : "31");
    MPI_Comm_set_info(twin, info_of("mpi_assert_exact_length", "true", NULL));
    MPI_Comm_get_info(twin, &info);
    HOLDS(info, "mpi_assert_no_any_tag", "true");
    HOLDS(info, "mpi_assert_exact_length", "true");
    HOLDS(info, "mpi_memory_alloc_kinds", "mpi,system");
}

CASE(topologies_tell_their_neighbours) {
    MPI_Comm comm, row;
    int dims[2], periods[2], at[2], from, to, index[] = {1, 2, 3, 4}, edges[] = {1, 2, 3, 0}, copy[2][4];
    MPI_Cart_map(WORLD, 1, (int[]){3}, (int[]){0}, &number);
    CHECK_EQ(number, rank < 3 ? rank : MPI_UNDEFINED);
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){0, 1}, 0, &comm);
    MPI_Cart_get(comm, 2, dims, periods, at);
    CHECK(dims[0] == 2 && !periods[0] && periods[1] && at[0] == rank / 2 && at[1] == rank % 2);
    MPI_Cart_coords(comm, 2, 2, at);
    MPI_Cart_rank(comm, (int[]){1, -1}, &number);
    CHECK(at[0] == 1 && at[1] == 0 && number == 3);
    MPI_Cart_shift(comm, 0, 1, &from, &to);
    CHECK(rank < 2 ? from == MPI_PROC_NULL && to == rank + 2 : from == rank - 2 && to == MPI_PROC_NULL);
    MPI_Cart_sub(comm, (int[]){0, 1}, &row);
    MPI_Cartdim_get(row, &number);
    MPI_Topo_test(row, &flag);
    CHECK(number == 1 && flag == MPI_CART);

    MPI_Graph_map(WORLD, 4, index, edges, &number);
    CHECK_EQ(number, rank);
    MPI_Graph_create(WORLD, 4, index, edges, 0, &comm);
    MPI_Graphdims_get(comm, &from, &to);
    MPI_Graph_get(comm, 4, 4, copy[0], copy[1]);
    CHECK(from == 4 && to == 4 && !memcmp(copy[0], index, sizeof index) && !memcmp(copy[1], edges, sizeof edges));
    MPI_Graph_neighbors_count(comm, rank, &number);
    MPI_Graph_neighbors(comm, rank, 1, &to);
    CHECK(number == 1 && to == NEXT);

    for (int adjacent = 0; adjacent < 2; adjacent++) {
        int weights[2], previous = PREVIOUS, next = NEXT;
        if (adjacent) MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &previous, 1, &next, &rank, MPI_INFO_NULL, 0, &comm);
        else MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){1}, &next, &rank, MPI_INFO_NULL, 0, &comm);
        MPI_Dist_graph_neighbors_count(comm, &from, &to, &flag);
        CHECK(from == 1 && to == 1 && flag);
        MPI_Dist_graph_neighbors(comm, 1, &from, &weights[0], 1, &to, &weights[1]);
        CHECK(from == previous && to == next && weights[0] == previous && weights[1] == rank);
    }
}

CASE(requests_and_statuses_can_be_looked_at) {
    MPI_Request requests[2];
    MPI_Status statuses[2], *status = statuses;
    int values[2], places[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(&values[tag], 1, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[tag]);
    ROUND_TRIP(Request, requests[0]);
    MPI_Ssend(&size, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Request_get_status(requests[0], &flag, status), CHECK(!flag);
    MPI_Request_get_status_all(2, requests, &flag, statuses), CHECK(!flag);
    MPI_Testall(2, requests, &flag, statuses), CHECK(!flag);
    MPI_Request_get_status_any(2, requests, &number, &flag, status), CHECK(flag && number == 1);
    MPI_Request_get_status_some(2, requests, &number, places, statuses), CHECK(number == 1 && places[0] == 1);
    MPI_Testsome(2, requests, &number, places, statuses), CHECK(number == 1 && requests[1] == MPI_REQUEST_NULL);
    MPI_Send(&size, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Waitsome(2, requests, &number, places, statuses), CHECK(number == 1 && places[0] == 0 && values[0] == size);

    MPI_Issend(&size, 1, MPI_INT, 0, 0, MPI_COMM_SELF, requests);
    MPI_Cancel(requests);
    MPI_Test(requests, &flag, status), MPI_Test_cancelled(status, &number), CHECK(flag && number);

    MPI_Status_set_source(status, 5), MPI_Status_set_tag(status, 6), MPI_Status_set_error(status, 7);
    MPI_Status_get_source(status, &number), CHECK(number == 5 && status->MPI_SOURCE == 5);
    MPI_Status_get_tag(status, &number), CHECK(number == 6 && status->MPI_TAG == 6);
    MPI_Status_get_error(status, &number), CHECK(number == 7 && status->MPI_ERROR == 7);
    MPI_Count count;
    MPI_Status_set_elements_x(status, MPI_INT, 1LL << 40);
    MPI_Get_elements_x(status, MPI_INT, &count), CHECK(count == 1LL << 40);

    MPI_Barrier_init(WORLD, MPI_INFO_NULL, requests);
    if (!rank) MPI_Start(requests), MPI_Test(requests, &flag, status), CHECK(!flag);
    MPI_Barrier(WORLD);
    if (rank) MPI_Start(requests);
    MPI_Wait(requests, status);
    MPI_Request_free(requests);
}

CASE(datatypes_have_names_and_sizes) {
    MPI_Datatype type;
    MPI_Count bytes, lower, extent;
    MPI_Type_create_resized(MPI_SHORT, 4, 1LL << 40, &type);
    MPI_Type_size_x(type, &bytes), CHECK(bytes == 2);
    MPI_Type_get_extent_x(type, &lower, &extent), CHECK(lower == 4 && extent == 1LL << 40);
    MPI_Type_get_true_extent_x(type, &lower, &extent), CHECK(lower == 0 && extent == 2);
    MPI_Type_set_name(type, "sparse");
    MPI_Type_get_name(type, text, &number), CHECK(number == 6 && !strcmp(text, "sparse"));
    MPI_Type_get_name(MPI_DATATYPE_NULL, text, &number), CHECK(!strcmp(text, "MPI_DATATYPE_NULL"));
    MPI_Comm_get_name(MPI_COMM_NULL, text, &number), CHECK(!strcmp(text, "MPI_COMM_NULL"));
    MPI_Win_get_name(MPI_WIN_NULL, text, &number), CHECK(!strcmp(text, "MPI_WIN_NULL"));
    ROUND_TRIP(Type, type);
    ROUND_TRIP(Op, MPI_MAXLOC);
    MPI_Type_create_f90_integer(10, &type), MPI_Type_size(type, &number), CHECK(number == 8);
    MPI_Type_create_f90_real(6, MPI_UNDEFINED, &type), MPI_Type_size(type, &number), CHECK(number == 4);
    MPI_Type_create_f90_complex(15, 300, &type), MPI_Type_size(type, &number), CHECK(number == 16);
    MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &type), CHECK(type == MPI_INTEGER2);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type), CHECK(type == MPI_DOUBLE_INT);
}

static int deleted;
static int comm_deleted(MPI_Comm comm, int key, void *value, void *extra) { return deleted += *(int *)value, 0; }
static int type_deleted(MPI_Datatype type, int key, void *value, void *extra) { return deleted += *(int *)value, 0; }
static int win_deleted(MPI_Win win, int key, void *value, void *extra) { return deleted += *(int *)value, 0; }

#define CACHES(object, create, set, get, delete, free)                 \
    create, deleted = 0, set(object, key, &size);                      \
    get(object, key, &value, &flag), CHECK(flag && value == &size);    \
    delete(object, key), get(object, key, &value, &flag);              \
    free(&key), CHECK(!flag && deleted == size && key == MPI_KEYVAL_INVALID)

CASE(attributes_are_kept_and_deleted) {
    int key, *value;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    CACHES(WORLD, MPI_Keyval_create(MPI_NULL_COPY_FN, comm_deleted, &key, NULL), MPI_Attr_put, MPI_Attr_get, MPI_Attr_delete,
           MPI_Keyval_free);
    CACHES(WORLD, MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, comm_deleted, &key, NULL), MPI_Comm_set_attr,
           MPI_Comm_get_attr, MPI_Comm_delete_attr, MPI_Comm_free_keyval);
    CACHES(MPI_INT, MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, type_deleted, &key, NULL), MPI_Type_set_attr,
           MPI_Type_get_attr, MPI_Type_delete_attr, MPI_Type_free_keyval);
    CACHES(win, MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, win_deleted, &key, NULL), MPI_Win_set_attr, MPI_Win_get_attr,
           MPI_Win_delete_attr, MPI_Win_free_keyval);
    MPI_Win_free(&win);
}

static int raised;
#define HANDLER(kind) \
    static void on_##kind(MPI_##kind *object, int *code, ...) { raised = *code; }
HANDLER(Comm) HANDLER(File) HANDLER(Session) HANDLER(Win)

#define RAISES(kind, object, code)                                        \
    do {                                                                  \
        MPI_Errhandler made, found;                                       \
        MPI_##kind##_create_errhandler(on_##kind, &made);                 \
        MPI_##kind##_set_errhandler(object, made);                        \
        MPI_##kind##_get_errhandler(object, &found);                      \
        ROUND_TRIP(Errhandler, found);                                    \
        ROUND_TRIP(kind, object);                                         \
        SUCCEEDS(MPI_##kind##_call_errhandler(object, code));             \
        CHECK(found == made && raised == code);                           \
    } while (0)

static void forgive(MPI_Comm *comm, int *code, ...) { *code = MPI_SUCCESS; }

CASE(a_handler_can_change_what_the_call_returns) {
    MPI_Errhandler handler;
    MPI_Comm grid = WORLD;
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    SUCCEEDS(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, (int[]){0}, 0, &grid));
    CHECK(grid == MPI_COMM_NULL);
}

CASE(error_classes_are_added_raised_and_removed) {
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "our own");
    FAILS(code, class, "our own");
    RAISES(Comm, WORLD, code);
    return_errors();
    FAILS(MPI_Win_call_errhandler(MPI_WIN_NULL, code), MPI_ERR_WIN, "MPI_WIN_NULL");
    CHECK(MPI_Remove_error_class(class) != MPI_SUCCESS);
    SUCCEEDS(MPI_Remove_error_string(code));
    MPI_Error_string(code, text, &number), CHECK(number == 0);
    SUCCEEDS(MPI_Remove_error_code(code));
    SUCCEEDS(MPI_Remove_error_class(class));
    CHECK(MPI_Error_class(code, &number) != MPI_SUCCESS && MPI_Error_class(class, &number) != MPI_SUCCESS);
}

CASE(sessions_list_their_sets) {
    MPI_Session session;
    MPI_Info info;
    int room = sizeof text;
    MPI_Session_init(info_of("thread_level", "MPI_THREAD_FUNNELED", NULL), MPI_ERRORS_RETURN, &session);
    MPI_Session_get_info(session, &info);
    HOLDS(info, "thread_level", "MPI_THREAD_FUNNELED");
    HOLDS(info, "mpi_memory_alloc_kinds", "mpi,system");
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &number), CHECK(number == 2);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &room, text), CHECK(!strcmp(text, "mpi://WORLD"));
    MPI_Session_get_pset_info(session, text, &info);
    CHECK_EQ(atoi(value_of(info, "mpi_size")), size);
    RAISES(Session, session, MPI_ERR_SESSION);
    MPI_Session_finalize(&session);
}

CASE(files_tell_their_state) {
    MPI_File file;
    MPI_Group group;
    MPI_Info info;
    MPI_Offset offset;
    MPI_Datatype element, pattern;
    MPI_File_open(WORLD, "state.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_get_amode(file, &number), CHECK(number == (MPI_MODE_CREATE | MPI_MODE_RDWR));
    MPI_File_get_group(file, &group), check_members(group, "01");
    MPI_File_set_atomicity(file, 1), MPI_File_get_atomicity(file, &flag), CHECK(flag);
    MPI_File_set_info(file, info_of("cb_buffer_size", "65536", NULL)), MPI_File_get_info(file, &info);
    HOLDS(info, "cb_buffer_size", "65536");
    HOLDS(info, "mpi_memory_alloc_kinds", "mpi,system");
    MPI_File_preallocate(file, 500), MPI_File_get_size(file, &offset), CHECK(offset == 500);
    MPI_Barrier(WORLD);
    MPI_File_set_size(file, 48), MPI_File_get_size(file, &offset), CHECK(offset == 48);
    MPI_File_set_view(file, 8, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL);
    MPI_File_get_view(file, &offset, &element, &pattern, text);
    CHECK(offset == 8 && element == MPI_INT && pattern == MPI_INT && !strcmp(text, "external32"));
    MPI_File_seek(file, -1, MPI_SEEK_END), MPI_File_get_position(file, &offset), CHECK(offset == 9);
    MPI_File_get_byte_offset(file, offset, &offset), CHECK(offset == 44);
    RAISES(File, file, MPI_ERR_IO);
    MPI_File_close(&file);
    if (!rank) MPI_File_delete("state.data", MPI_INFO_NULL), CHECK(access("state.data", F_OK));
}

CASE(windows_tell_their_state_and_pair_up) {
    MPI_Win win;
    MPI_Group group, other;
    MPI_Info info;
    MPI_Aint here, there;
    int cell = -1, partner = 1 - rank;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_name(win, "pair"), MPI_Win_get_name(win, text, &number), CHECK(!strcmp(text, "pair"));
    MPI_Win_set_info(win, info_of("accumulate_ordering", "none", NULL)), MPI_Win_get_info(win, &info);
    HOLDS(info, "accumulate_ordering", "none");
    HOLDS(info, "mpi_memory_alloc_kinds", "mpi,system");
    MPI_Win_get_group(win, &group), check_members(group, "01");
    MPI_Group_incl(group, 1, &partner, &other);
    MPI_Win_attach(win, &cell, sizeof cell);
    MPI_Get_address(&cell, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, partner, 0, &there, 1, MPI_AINT, partner, 0, WORLD, MPI_STATUS_IGNORE);
    for (int round = 0; round < 2; round++) {
        int value = 10 * round + rank;
        MPI_Win_post(other, 0, win);
        MPI_Win_start(other, 0, win);
        MPI_Put(&value, 1, MPI_INT, partner, there, 1, MPI_INT, win);
        MPI_Win_complete(win);
        if (round) MPI_Win_wait(win);
        else for (flag = 0; !flag;) MPI_Win_test(win, &flag);
        CHECK_EQ(cell, 10 * round + partner);
    }
    SUCCEEDS(MPI_Win_detach(win, &cell));
    RAISES(Win, win, MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_detach(win, &cell) != MPI_SUCCESS);
    MPI_Win_free(&win);
}

BARE_CASE(the_tool_interface_lists_what_it_has) {
    int categories, cvars, pvars, children, total, members[999], length, listed = 0, before, after;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    MPI_T_category_changed(&before);
    MPI_T_category_get_num(&categories);
    MPI_T_pvar_get_num(&total);
    for (int category = 0; category < categories; category++) {
        SUCCEEDS(MPI_T_category_get_info(category, text, &(int){sizeof text}, NULL, NULL, &cvars, &pvars, &children));
        MPI_T_category_get_index(text, &number), CHECK(number == category);
        SUCCEEDS(MPI_T_category_get_categories(category, children, members));
        for (int i = 0; i < children; i++) CHECK(members[i] != category && members[i] < categories);
        SUCCEEDS(MPI_T_category_get_cvars(category, cvars, members));
        MPI_T_cvar_get_num(&number);
        for (int i = 0; i < cvars; i++) CHECK(members[i] < number);
        SUCCEEDS(MPI_T_category_get_pvars(category, pvars, members));
        listed += pvars;
    }
    MPI_T_category_changed(&after);
    CHECK(categories > 5 && listed == total && before == after);

    MPI_T_enum choices;
    MPI_T_cvar_handle variable;
    SUCCEEDS(MPI_T_cvar_handle_alloc(0, NULL, &variable, &number));
    MPI_T_cvar_handle_free(&variable), CHECK(variable == MPI_T_CVAR_HANDLE_NULL);
    MPI_T_cvar_get_index("btl_tcp_disable_family", &number);
    MPI_T_cvar_get_info(number, NULL, NULL, NULL, NULL, &choices, NULL, NULL, NULL, NULL);
    MPI_T_enum_get_info(choices, &number, NULL, NULL), CHECK(number == 3);
    MPI_T_enum_get_item(choices, 2, &number, text, (length = sizeof text, &length));
    CHECK(number == 6 && !strcmp(text, "ipv6"));

    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long long value = 5;
    int index, read_only;
    MPI_T_pvar_get_index("mpi_sleeps", MPI_T_PVAR_CLASS_COUNTER, &index);
    MPI_T_pvar_get_info(index, text, &(int){sizeof text}, NULL, &number, NULL, NULL, NULL, NULL, NULL, &read_only, NULL, NULL);
    CHECK(!strcmp(text, "mpi_sleeps") && number == MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &number);
    CHECK_EQ(MPI_T_pvar_write(session, handle, &value), read_only ? MPI_T_ERR_PVAR_NO_WRITE : MPI_SUCCESS);
    MPI_T_pvar_read(session, handle, &value), CHECK(value == (read_only ? 0 : 5));
    MPI_T_pvar_handle_free(session, &handle), CHECK(handle == MPI_T_PVAR_HANDLE_NULL);
    MPI_T_pvar_session_free(&session), CHECK(session == MPI_T_PVAR_SESSION_NULL);
    MPI_T_finalize();
}

static void on_event(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *data) {}

/* Convoy uses no hint about events, and so reports none. */
CASE(event_registrations_take_hints) {
    MPI_T_event_registration registration;
    MPI_Info used, hint = info_of("unknown", "hint", NULL);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    MPI_T_source_get_num(&number), CHECK(number == 1);
    SUCCEEDS(MPI_T_event_handle_alloc(0, &(MPI_Comm){WORLD}, MPI_INFO_NULL, &registration));
    SUCCEEDS(MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, NULL, on_event));
    SUCCEEDS(MPI_T_event_handle_set_info(registration, hint));
    SUCCEEDS(MPI_T_event_handle_get_info(registration, &used));
    HOLDS(used, "unknown", "");
    SUCCEEDS(MPI_T_event_callback_set_info(registration, MPI_T_CB_REQUIRE_NONE, hint));
    SUCCEEDS(MPI_T_event_callback_get_info(registration, MPI_T_CB_REQUIRE_NONE, &used));
    HOLDS(used, "unknown", "");
    SUCCEEDS(MPI_T_event_handle_free(registration, NULL, NULL));
    CHECK_EQ(MPI_T_event_handle_set_info(registration, hint), MPI_T_ERR_INVALID_HANDLE);
    MPI_T_finalize();
}

BARE_CASE(event_types_are_counted_and_their_source_has_a_clock) {
    int count;
    MPI_Count before, after, ticks_per_second;
    SUCCEEDS(MPI_T_init_thread(MPI_THREAD_SINGLE, &number));
    SUCCEEDS(MPI_T_event_get_num(&count));
    SUCCEEDS(MPI_T_event_get_index("pml_send_begun", &number));
    CHECK(number < count);
    SUCCEEDS(MPI_T_event_get_info(count - 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
    CHECK_EQ(MPI_T_event_get_info(count, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
             MPI_T_ERR_INVALID_INDEX);

    SUCCEEDS(MPI_T_source_get_info(0, NULL, NULL, NULL, NULL, NULL, &ticks_per_second, NULL, NULL));
    SUCCEEDS(MPI_T_source_get_timestamp(0, &before));
    usleep(10000);
    SUCCEEDS(MPI_T_source_get_timestamp(0, &after));
    CHECK(after - before >= ticks_per_second / 100);
    SUCCEEDS(MPI_T_finalize());
}

BARE_CASE(a_process_describes_its_host) {
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Info resources;
    SUCCEEDS(MPI_Init(NULL, NULL));
    SUCCEEDS(MPI_Pcontrol(1));
    SUCCEEDS(MPI_Get_processor_name(text, &number));
    CHECK(!gethostname(host, sizeof host) && number > 0 && number == (int)strlen(text));
    CHECK(!strncmp(text, host, number));
    SUCCEEDS(MPI_Get_hw_resource_info(&resources));
    SUCCEEDS(MPI_Info_get_nkeys(resources, &number));
    CHECK(number > 0);
    MPI_Info_free(&resources);
    SUCCEEDS(MPI_Finalize());
}

CASE(duplicates_are_congruent_and_have_names_of_their_own) {
    MPI_Comm first, second;
    MPI_Request request;
    SUCCEEDS(MPI_Comm_dup_with_info(WORLD, info_of("mpi_assert_no_any_tag", "true", NULL), &first));
    SUCCEEDS(MPI_Comm_set_name(first, "first"));
    SUCCEEDS(MPI_Comm_idup(first, &second, &request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_compare(second, WORLD, &number);
    CHECK_EQ(number, MPI_CONGRUENT);
    MPI_Comm_get_name(first, text, &number);
    CHECK(!strcmp(text, "first"));
    MPI_Comm_get_name(second, text, &number);
    CHECK_EQ(number, 0);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
}
