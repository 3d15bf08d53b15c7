/* The paths that a GPU's data takes, and what a program may do to the driver meanwhile. */
#include "../gpu/memory.h"
#include "variables.h"

#include <math.h>
#include <mpi-ext.h>
#include <pthread.h>

/* That many ints are past every eager limit. */
enum { LONG = 300000, LONG_BYTES = LONG * sizeof(int) };

static int *on_gpu(enum memory kind, int count, int first) {
    int *values = ascending(count, first), *buffer = gpu_allocate(kind, count * sizeof(int));
    gpu_copy(buffer, values, count * sizeof(int));
    free(values);
    return buffer;
}

static void check_on_gpu(const int *buffer, int count, int first) {
    int *values = zeroed(count, sizeof(int));
    gpu_copy(values, buffer, count * sizeof(int));
    CHECK_ASCENDING(values, count, first);
    free(values);
}

static void exchange(const int *from, int *into, int count, MPI_Datatype type, MPI_Comm comm) {
    SUCCEEDS(MPI_Sendrecv(from, count, type, rank ^ 1, 0, into, count, type, rank ^ 1, 0, comm, MPI_STATUS_IGNORE));
}

static void exchange_new_buffers(enum memory kind, int count, int first, MPI_Comm comm) {
    int *from = on_gpu(kind, count, first + rank), *into = on_gpu(kind, count, -1);
    exchange(from, into, count, MPI_INT, comm);
    check_on_gpu(into, count, first + (rank ^ 1));
    gpu_free(kind, from), gpu_free(kind, into);
}

static MPI_T_pvar_session session;
static MPI_T_pvar_handle copies, host_bytes, ipc_bytes, ipc_opens, reductions, waits;

static void start_counting(void) {
    gpu_select(rank), start_tools();
    session = new_session();
    copies = started_pvar(session, "accelerator_copies", MPI_T_PVAR_CLASS_COUNTER);
    host_bytes = started_pvar(session, "accelerator_host_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    ipc_bytes = started_pvar(session, "accelerator_ipc_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    ipc_opens = started_pvar(session, "accelerator_ipc_opens", MPI_T_PVAR_CLASS_COUNTER);
    reductions = started_pvar(session, "accelerator_reductions", MPI_T_PVAR_CLASS_COUNTER);
    waits = started_pvar(session, "accelerator_waits", MPI_T_PVAR_CLASS_COUNTER);
}

CASE(a_driver_may_be_loaded_late) {
    int value = 0;
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
    /* Other libraries come and go first. */
    for (int round = 0; round < 2; round++) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW);
        CHECK(library);
        MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        if (round) dlclose(library);
    }
    /* The driver is loaded but not started. */
    gpu_function("cuInit", "hipInit");
    MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
    gpu_select(rank);
    exchange_new_buffers(DEVICE, 1, 0, WORLD);
}

BARE_CASE(a_driver_may_be_loaded_first) {
    gpu_select(0);
    start(MPI_THREAD_SINGLE);
    exchange_new_buffers(DEVICE, 1, 0, WORLD);
    MPI_Finalize();
}

CASE(a_host_s_ranks_copy_from_gpu_to_gpu) {
    start_counting();
    int *from = on_gpu(DEVICE, LONG, rank), *into = on_gpu(DEVICE, LONG, 0);
    for (int round = 0; round < 5; round++) exchange(from + round, into, LONG - 5, MPI_INT, WORLD);
    check_on_gpu(into, LONG - 5, (rank ^ 1) + 4);
    CHECK_EQ(counted(session, ipc_opens), 1);
    CHECK_EQ(counted(session, ipc_bytes), 5 * (LONG - 5) * sizeof(int));
    CHECK_EQ(counted(session, copies), 5);
    CHECK_EQ(counted(session, waits), 0);
    exchange_new_buffers(MANAGED, LONG, 0, WORLD), exchange_new_buffers(POOL, LONG, 0, WORLD);
    MPI_Bcast(into, LONG, MPI_INT, 0, WORLD), MPI_Alltoall(from, LONG / size, MPI_INT, into, LONG / size, MPI_INT, WORLD);
    if (!gpu_is_rocm()) MPI_Allreduce(from, into, LONG, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(counted(session, host_bytes), 0);
}

CASE(a_recycled_address_is_a_new_buffer) {
    gpu_select(rank);
    for (int round = 0; round < 6; round++) exchange_new_buffers(DEVICE, LONG >> round % 2, 10 * round, WORLD);
}

/* The caches' limits are 0. */
CASE(only_mappings_in_use_exceed_the_limit) {
    start_counting();
    int *from[] = {on_gpu(DEVICE, LONG, 0), on_gpu(DEVICE, LONG, 0)}, *into = on_gpu(DEVICE, LONG, 0);
    for (int round = 0; round < 6; round++) exchange(from[round % 2], into, LONG, MPI_INT, WORLD);
    /* A busy machine may leave a mapping idle for long enough to be closed. */
    long long opens = counted(session, ipc_opens);
    CHECK(opens < 6);
    usleep(1100000);
    exchange(from[0], into, LONG, MPI_INT, WORLD);
    CHECK_EQ(counted(session, ipc_opens), opens + 1);
}

CASE(sums_on_the_host_keep_their_bits) {
    enum { COUNT = 1 << 14 };
    static float mine[COUNT], first[COUNT], later[COUNT];
    for (int i = 0; i < COUNT; i++) mine[i] = 1.0f / (i + 3 * rank + 1);
    MPI_Allreduce(mine, first, COUNT, MPI_FLOAT, MPI_SUM, WORLD);
    start_counting();
    int *buffer = on_gpu(DEVICE, LONG, 0);
    for (int round = 0; round < 20; round++) {
        MPI_Allreduce(mine, later, COUNT, MPI_FLOAT, MPI_SUM, WORLD);
        CHECK(memcmp(first, later, sizeof first) == 0);
    }
    MPI_Bcast(buffer, LONG, MPI_INT, 0, WORLD);
    CHECK_EQ(counted(session, host_bytes), 0);
}

CASE(blocks_may_adjoin_in_different_allocations) {
    enum { COUNT = 1 << 16 };
    MPI_Aint addresses[2];
    MPI_Datatype both;
    gpu_select(rank);
    int *parts[] = {on_gpu(DEVICE, COUNT, rank), on_gpu(DEVICE, COUNT, rank + COUNT)}, *into = on_gpu(DEVICE, 2 * COUNT, 0);
    MPI_Get_address(parts[0], &addresses[0]), MPI_Get_address(parts[1], &addresses[1]);
    MPI_Type_create_hindexed_block(2, COUNT, addresses, MPI_INT, &both), MPI_Type_commit(&both);
    MPI_Sendrecv(MPI_BOTTOM, 1, both, rank ^ 1, 0, into, 2 * COUNT, MPI_INT, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
    check_on_gpu(into, 2 * COUNT, rank ^ 1);
}

CASE(copies_through_the_host_block_nothing) {
    start_counting();
    exchange_new_buffers(DEVICE, 4 * LONG, 0, WORLD);
    CHECK_EQ(counted(session, host_bytes), 8 * LONG_BYTES);
    CHECK_EQ(counted(session, copies), 2 * (4 * LONG_BYTES / (512 << 10) + 1));
    CHECK_EQ(counted(session, waits), 0);
}

/* The argument is the BTL. */
CASE(the_adapter_reads_a_gpu_s_memory) {
    char name[64];
    start_counting();
    snprintf(name, sizeof name, "btl_%s_registrations", arguments[0]);
    MPI_T_pvar_handle registrations = started_pvar(session, name, MPI_T_PVAR_CLASS_COUNTER);
    int *from = on_gpu(DEVICE, LONG, rank), *into = on_gpu(DEVICE, LONG, 0);
    for (int round = 0; round < 5; round++) exchange(from + round, into + 5 - round, LONG - 5, MPI_INT, WORLD);
    check_on_gpu(into + 1, LONG - 5, (rank ^ 1) + 4);
    CHECK_EQ(counted(session, registrations), 2);
    for (int round = 0; round < 6; round++) exchange_new_buffers(DEVICE, LONG >> round % 2, 10 * round, WORLD);
    CHECK_EQ(counted(session, copies), 0);
}

/* It goes on until a file called `stop` exists, and adds a line to `rounds` for each round. */
CASE(traffic) {
    gpu_select(rank);
    for (int round = 0, is_over = 0; !is_over; round++) {
        exchange_new_buffers(DEVICE, LONG, round, WORLD);
        is_over = access("stop", F_OK) == 0;
        MPI_Bcast(&is_over, 1, MPI_INT, 0, WORLD);
        FILE *rounds = rank == 0 ? fopen("rounds", "a") : NULL;
        if (rounds) fprintf(rounds, "%d\n", round), fclose(rounds);
    }
}

static void check_copies(MPI_Datatype type, int count, int most) {
    int *from = on_gpu(DEVICE, LONG, 0), *into = on_gpu(DEVICE, LONG, 0);
    long long before = counted(session, copies);
    MPI_Type_commit(&type);
    exchange(from, into, count, type, WORLD);
    if (counted(session, copies) - before > most) FAIL("%lld copies, not %d", counted(session, copies) - before, most);
    check_on_gpu(into, LONG, 0);
}

CASE(a_strided_type_takes_few_copies) {
    MPI_Datatype type, fields;
    start_counting();
    MPI_Type_vector(LONG / 10, 3, 10, MPI_INT, &type);
    check_copies(type, 1, 2);
    /* A face and a block of a cube. */
    MPI_Type_create_subarray(3, (int[]){60, 60, 60}, (int[]){60, 60, 1}, (int[]){0, 0, 7}, MPI_ORDER_C, MPI_INT, &type);
    check_copies(type, 1, 2);
    MPI_Type_create_subarray(3, (int[]){60, 60, 60}, (int[]){4, 50, 50}, (int[]){1, 2, 3}, MPI_ORDER_C, MPI_INT, &type);
    check_copies(type, 1, 2 * 4);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &fields);
    MPI_Type_create_resized(fields, 0, 24, &type);
    check_copies(type, LONG / 6, 2 * 2);
    /* The rows run backwards. */
    MPI_Type_create_hindexed_block(3, 2000, (MPI_Aint[]){90000, 40000, 0}, MPI_INT, &type);
    check_copies(type, 1, 2 * 3);
}

static void check_reduction(MPI_Op op, MPI_Datatype type, int is_real) {
    enum { BYTES = 16000 };
    static const double SPECIAL[] = {0.0, -0.0, INFINITY, -INFINITY, 1e-40, 1e-310, 3.5, -1e30};
    unsigned char operands[2][BYTES] __attribute__((aligned(16))), found[BYTES];
    int bytes_each;
    MPI_Type_size(type, &bytes_each);
    for (int i = 0; i < 2 * BYTES; i++) operands[i / BYTES][i % BYTES] = i / 8 % 5 == 0 ? 0 : type == MPI_C_BOOL ? rand() % 2 : rand();
    for (int i = 0; is_real && i < 2 * BYTES / is_real; i++) {
        /* The sum of opposite infinities and the product of one with 0 are NaNs, whose bits may differ. */
        double value = rand() % 2 && (op == MPI_MIN || op == MPI_MAX) ? SPECIAL[rand() % LENGTH(SPECIAL)] : rand() / 3.0 - 1e8;
        if (is_real == sizeof(float)) ((float *)operands)[i] = value;
        else ((double *)operands)[i] = value;
    }
    char *both = gpu_allocate(DEVICE, sizeof operands);
    gpu_copy(both, operands, sizeof operands);
    MPI_Reduce_local(both, both + BYTES, BYTES / bytes_each, type, op);
    MPI_Reduce_local(operands[0], operands[1], BYTES / bytes_each, type, op);
    gpu_copy(found, both + BYTES, BYTES);
    CHECK(memcmp(found, operands[1], BYTES) == 0);
    gpu_free(DEVICE, both);
}

/* The argument is `gpu` or `host`, which is where the reductions must run. */
CASE(kernels_agree_with_the_host) {
    MPI_Op ops[] = {MPI_MIN, MPI_MAX, MPI_SUM, MPI_PROD, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
    MPI_Datatype integers[] = {MPI_INT8_T, MPI_UINT8_T, MPI_INT16_T, MPI_UINT16_T, MPI_INT, MPI_UNSIGNED, MPI_INT64_T, MPI_UINT64_T};
    int calls = 0;
    start_counting();
    for (int op = 0; op < LENGTH(ops); op++) {
        for (int type = 0; type < LENGTH(integers); type++) check_reduction(ops[op], integers[type], 0), calls++;
        if (op < 4) check_reduction(ops[op], MPI_FLOAT, sizeof(float)), check_reduction(ops[op], MPI_DOUBLE, sizeof(double)), calls += 2;
        if (op >= 4) check_reduction(ops[op], op < 7 ? MPI_BYTE : MPI_C_BOOL, 0), calls++;
    }
    check_reduction(MPI_SUM, MPI_C_DOUBLE_COMPLEX, sizeof(double)), calls++;
    /* These have no kernels. */
    check_reduction(MPI_PROD, MPI_C_FLOAT_COMPLEX, sizeof(float)), check_reduction(MPI_MINLOC, MPI_2INT, 0);
    CHECK_EQ(counted(session, reductions), strcmp(arguments[0], "gpu") || gpu_is_rocm() ? 0 : calls);
}

static uintptr_t current_context(void) {
    uintptr_t current = 0;
    GPU_CALL("cuCtxGetCurrent", "hipGetDevice", (uintptr_t)&current);
    return current;
}

CASE(buffers_may_be_on_a_gpu_that_is_not_current) {
    gpu_select(0);
    int *from = on_gpu(DEVICE, LONG, rank);
    gpu_select(1);
    int *into = on_gpu(DEVICE, LONG, 0), *sum = on_gpu(DEVICE, LONG, 0);
    uintptr_t current = current_context();
    for (int count = 1; count <= LONG; count += LONG - 1) {
        exchange(from, into, count, MPI_INT, WORLD), check_on_gpu(into, count, rank ^ 1);
        MPI_Allreduce(from, sum, count, MPI_INT, MPI_MAX, WORLD), check_on_gpu(sum, count, size - 1);
    }
    CHECK_EQ(current_context(), current);
}

CASE(a_context_may_be_destroyed) {
    gpu_select(0);
    for (int round = 0; round < 3; round++) {
        uintptr_t context = 0;
        if (!gpu_is_rocm()) GPU_CALL("cuCtxCreate_v2", NULL, (uintptr_t)&context, 0, 0);
        exchange_new_buffers(DEVICE, 1, round, WORLD), exchange_new_buffers(POOL, LONG, round, WORLD);
        exchange_new_buffers(MANAGED, LONG, round, WORLD), exchange_new_buffers(DEVICE, LONG, round, WORLD);
        /* No call of Convoy's has left an error for the program to find. */
        if (gpu_is_rocm()) GPU_CALL(NULL, "hipGetLastError", 0);
        GPU_CALL("cuCtxDestroy_v2", "hipDeviceReset", context);
    }
}

struct lane { pthread_t thread; MPI_Comm comm; int *from, *into, count; };

/* The thread has no current context. */
static void *exchange_often(void *argument) {
    struct lane *lane = argument;
    for (int round = 0; round < 20; round++) exchange(lane->from, lane->into, lane->count, MPI_INT, lane->comm);
    return NULL;
}

THREADED_CASE(threads_share_the_gpus) {
    struct lane lanes[4];
    for (int i = 0; i < LENGTH(lanes); i++) {
        gpu_select(i / 2);
        int count = i % 2 ? LONG : 10;
        lanes[i] = (struct lane){.from = on_gpu(DEVICE, count, i + rank), .into = on_gpu(DEVICE, count, 0), count};
        MPI_Comm_dup(WORLD, &lanes[i].comm);
        pthread_create(&lanes[i].thread, NULL, exchange_often, &lanes[i]);
    }
    for (int i = 0; i < LENGTH(lanes); i++) pthread_join(lanes[i].thread, NULL), check_on_gpu(lanes[i].into, lanes[i].count, i + (rank ^ 1));
}

CASE(a_short_buffer_is_not_overrun) {
    gpu_select(rank), return_errors();
    for (int count = 10; count <= LONG; count *= 30000) {
        int *buffer = on_gpu(DEVICE, count, 7 * rank);
        if (rank == 0) MPI_Send(buffer, count, MPI_INT, 1, 0, WORLD);
        if (rank != 1) continue;
        FAILS(MPI_Recv(buffer, count / 2, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "");
        check_on_gpu(buffer, count / 2, 0), check_on_gpu(buffer + count / 2, count / 2, 7 + count / 2);
    }
}

CASE(a_send_can_be_cancelled) {
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    gpu_select(rank);
    int *buffer = on_gpu(MANAGED, LONG, 0);
    MPI_Isend(buffer, LONG, MPI_INT, rank ^ 1, 1, WORLD, &request);
    MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
    gpu_free(MANAGED, buffer);
    exchange_new_buffers(MANAGED, LONG, 0, WORLD);
}

CASE(a_count_past_the_allocation) {
    gpu_select(0);
    MPI_Allreduce(on_gpu(DEVICE, 100, 0), zeroed(200, sizeof(int)), 200, MPI_INT, MPI_SUM, MPI_COMM_SELF);
}

/* Prints the answers to the queries, and the kinds that a session grants. */
BARE_CASE(queries) {
    char kinds[256];
    int length = sizeof kinds, is_set;
    MPI_Info info;
    MPI_Session kinds_session;
    printf("%d %d ", MPIX_Query_cuda_support(), MPIX_Query_rocm_support());
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "cuda:device,rocm,cuda:nonsense,level_zero");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &kinds_session), MPI_Session_get_info(kinds_session, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &length, kinds, &is_set);
    printf("%s ", kinds);
    MPI_Session_finalize(&kinds_session);
}
