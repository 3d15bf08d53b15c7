/* Every call that takes a buffer leaves the same bytes in a GPU's memory as in the host's. */
#include "../gpu/memory.h"
#include "check.h"

#define NEXT ((rank + 1) % size)
#define PREVIOUS ((rank + size - 1) % size)
enum { MAX_RANKS = 16 };

/* What the calls work on. Each buffer holds a block of `count` elements for each rank, and one more. */
static char *in, *out;
static int count, block_bytes, counts[MAX_RANKS], displacements[MAX_RANKS];
static MPI_Datatype type;
static MPI_Op op;
static MPI_Comm ring, bridge;
static MPI_Request requests[2];
static MPI_Win window;
static MPI_File file;

static void finish(int how_many) { MPI_Waitall(how_many, requests, MPI_STATUSES_IGNORE); }

static void start_and_free(int how_many) {
    MPI_Startall(how_many, requests), finish(how_many);
    for (int i = 0; i < how_many; i++) MPI_Request_free(&requests[i]);
}

static void receive_then(int (*send)(const void *, int, MPI_Datatype, int, int, MPI_Comm)) {
    MPI_Irecv(out, count, type, PREVIOUS, 0, WORLD, requests), MPI_Barrier(WORLD);
    send(in, count, type, NEXT, 0, WORLD), finish(1);
}

static void buffered_send(void) {
    int bytes;
    void *buffer;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0), receive_then(MPI_Bsend), MPI_Buffer_detach(&buffer, &bytes);
}

static void unexpected(void) {
    MPI_Message message;
    MPI_Isend(in, count, type, NEXT, 0, WORLD, requests);
    MPI_Mprobe(PREVIOUS, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(out, 2 * count, type, &message, MPI_STATUS_IGNORE), finish(1);
}

static void partitioned(void) {
    MPI_Psend_init(in, 2, count, type, NEXT, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(out, 2, count, type, PREVIOUS, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests), MPI_Pready_range(0, 1, requests[0]), finish(2);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

/* One datatype names a block of each buffer by its address. */
static void from_bottom(void) {
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(in, &addresses[0]), MPI_Get_address(out, &addresses[1]);
    MPI_Type_create_hindexed_block(2, count, addresses, type, &both), MPI_Type_commit(&both);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, both, NEXT, 0, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&both);
}

static void alltoallw(void) {
    int offsets[MAX_RANKS];
    MPI_Datatype types[MAX_RANKS];
    for (int i = 0; i < size; i++) offsets[i] = i * block_bytes, types[i] = type;
    MPI_Alltoallw(in, counts, offsets, types, out, counts, offsets, types, WORLD);
}

static void pack_and_unpack(void) {
    int position = 0;
    MPI_Pack(in, count, type, out, block_bytes, &position, WORLD), position = 0;
    MPI_Unpack(out, block_bytes, &position, in + block_bytes, count, type, WORLD);
}

static void pack_and_unpack_external(void) {
    MPI_Aint position = 0;
    MPI_Pack_external("external32", in, count, type, out, block_bytes, &position), position = 0;
    MPI_Unpack_external("external32", out, block_bytes, &position, in + block_bytes, count, type);
}

/* The window is `out`. */
static void open_window(void) { MPI_Win_create(out, 2 * block_bytes, 1, MPI_INFO_NULL, WORLD, &window), MPI_Win_fence(0, window); }
static void close_window(void) { MPI_Win_fence(0, window), MPI_Win_free(&window); }
#define FENCED(access) (open_window(), access, close_window())

static void dynamic_window(void) {
    MPI_Aint own, theirs;
    MPI_Get_address(out, &own);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window), MPI_Win_attach(window, out, block_bytes);
    MPI_Sendrecv(&own, 1, MPI_AINT, PREVIOUS, 0, &theirs, 1, MPI_AINT, NEXT, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, NEXT, 0, window);
    MPI_Rput(in, count, type, NEXT, theirs, count, type, window, requests), finish(1);
    MPI_Win_unlock(NEXT, window), MPI_Barrier(WORLD), MPI_Win_detach(window, out), MPI_Win_free(&window);
}

static void allocated_window(void) {
    void *base;
    MPI_Win_allocate(block_bytes, 1, MPI_INFO_NULL, WORLD, &base, &window);
    memset(base, 0, block_bytes), MPI_Win_fence(0, window);
    MPI_Put(in, count, type, NEXT, 0, count, type, window), MPI_Win_fence(0, window);
    MPI_Accumulate(in, count, type, rank, 0, count, type, MPI_SUM, window), MPI_Win_fence(0, window);
    MPI_Fetch_and_op(in, out + block_bytes, MPI_INT, NEXT, 0, MPI_SUM, window), MPI_Win_fence(0, window);
    MPI_Get(out, count, type, PREVIOUS, 0, count, type, window), close_window();
}

static void through_file(const char *representation, int is_collective) {
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, representation, MPI_INFO_NULL);
    (is_collective ? MPI_File_write_at_all : MPI_File_write_at)(file, rank * block_bytes, in, count, type, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    (is_collective ? MPI_File_iread_at_all : MPI_File_iread_at)(file, NEXT * block_bytes, out, count, type, requests), finish(1);
    MPI_Barrier(WORLD);
}

#define CALLS(X)                                                                                                       \
    X(receive_then(MPI_Send)) X(receive_then(MPI_Ssend)) X(receive_then(MPI_Rsend)) X(buffered_send()) X(unexpected()) \
    X(MPI_Sendrecv(in, count, type, 0, 0, out, count, type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE))                   \
    X(MPI_Sendrecv(in, count, type, NEXT, 0, out, block_bytes / 4, MPI_INT, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE))    \
    X(MPI_Sendrecv_replace(out, count, type, NEXT, 0, PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE))                          \
    X(MPI_Isendrecv_replace(out, count, type, NEXT, 0, PREVIOUS, 0, WORLD, requests), finish(1))                       \
    X(MPI_Send_init(in, count, type, NEXT, 0, WORLD, &requests[0]),                                                    \
      MPI_Recv_init(out, count, type, PREVIOUS, 0, WORLD, &requests[1]), start_and_free(2))                            \
    X(partitioned()) X(from_bottom())                                                                                  \
    X(MPI_Bcast(out, count, type, size - 1, WORLD))                                                                    \
    X(MPI_Ibcast(out, count, type, 0, WORLD, requests), finish(1))                                                     \
    X(MPI_Gather(in, count, type, out, count, type, size - 1, WORLD))                                                  \
    X(MPI_Gatherv(in, count, type, out, counts, displacements, type, 0, WORLD))                                        \
    X(MPI_Scatter(in, count, type, out, count, type, size - 1, WORLD))                                                 \
    X(MPI_Scatterv(in, counts, displacements, type, out, count, type, 0, WORLD))                                       \
    X(MPI_Allgather(in, count, type, out, count, type, WORLD))                                                         \
    X(MPI_Allgatherv(MPI_IN_PLACE, 0, type, out, counts, displacements, type, WORLD))                                  \
    X(MPI_Alltoall(in, count, type, out, count, type, WORLD))                                                          \
    X(MPI_Alltoall(MPI_IN_PLACE, 0, type, out, count, type, WORLD))                                                    \
    X(MPI_Alltoallv(in, counts, displacements, type, out, counts, displacements, type, WORLD)) X(alltoallw())          \
    X(MPI_Reduce(in, out, count, type, op, size - 1, WORLD))                                                           \
    X(MPI_Allreduce(in, out, count, type, op, WORLD))                                                                  \
    X(MPI_Allreduce(in, out, count, type, op, MPI_COMM_SELF))                                                          \
    X(MPI_Allreduce(in, out, count / 2, MPI_2INT, MPI_MAXLOC, WORLD))                                                  \
    X(MPI_Iallreduce(MPI_IN_PLACE, out, count, type, op, WORLD, requests), finish(1))                                  \
    X(MPI_Allreduce_init(in, out, count, type, op, WORLD, MPI_INFO_NULL, requests), start_and_free(1))                 \
    X(MPI_Reduce_scatter(in, out, counts, type, op, WORLD))                                                            \
    X(MPI_Reduce_scatter_block(in, out, count, type, op, WORLD))                                                       \
    X(MPI_Scan(in, out, count, type, op, WORLD)) X(MPI_Exscan(in, out, count, type, op, WORLD))                        \
    X(MPI_Reduce_local(in, out, count, type, op))                                                                      \
    X(MPI_Neighbor_allgather(in, count, type, out, count, type, ring))                                                 \
    X(MPI_Neighbor_alltoall(in, count, type, out, count, type, ring))                                                  \
    X(MPI_Allreduce(in, out, count, type, op, bridge)) X(MPI_Allgather(in, count, type, out, count, type, bridge))     \
    X(pack_and_unpack()) X(pack_and_unpack_external())                                                                 \
    X(FENCED(MPI_Put(in, count, type, NEXT, 0, count, type, window)))                                                  \
    X(FENCED(MPI_Put(in, count, type, rank, block_bytes, count, type, window)))                                        \
    X(FENCED(MPI_Get(in, count, type, NEXT, block_bytes, count, type, window)))                                        \
    X(FENCED(MPI_Accumulate(in, count, type, 0, 0, count, type, MPI_SUM, window)))                                     \
    X(FENCED(MPI_Get_accumulate(in, count, type, in + block_bytes, count, type, NEXT, 0, count, type, MPI_MAX, window))) \
    X(FENCED(MPI_Fetch_and_op(in, in + 4, MPI_INT, NEXT, 0, MPI_SUM, window)))                                         \
    X(FENCED(MPI_Compare_and_swap(in, out + 4, in + 4, MPI_INT, rank, 4, window)))                                     \
    X(dynamic_window()) X(allocated_window())                                                                          \
    X(through_file("native", 0)) X(through_file("native", 1)) X(through_file("external32", 0))

/* The strided type is 3 pairs of ints, 4 apart, in an extent of 13. */
enum { STRIDED_INTS = 6, STRIDED_EXTENT = 13 };

static void add_strided(void *left, void *right, int *length, MPI_Datatype *unused) {
    for (int i = 0; i < *length * STRIDED_INTS; i++) {
        int at = i / STRIDED_INTS * STRIDED_EXTENT + i % STRIDED_INTS / 2 * 4 + i % 2;
        ((int *)right)[at] += ((int *)left)[at];
    }
}

/* Where the two buffers are, on even and on odd ranks. The first is the reference. */
static const enum memory PLACES[][4] = {
    {HOST, HOST, HOST, HOST},     {DEVICE, DEVICE, DEVICE, DEVICE}, {MANAGED, POOL, POOL, MANAGED},
    {HOST, DEVICE, DEVICE, PINNED}, {HOST, HOST, DEVICE, DEVICE},
};

static void compare_all_calls(void) {
    size_t bytes = (size_t)(size + 1) * block_bytes;
    char *buffers[LENGTH(PLACES)][2], *initial = (char *)ascending(bytes / 2, 1000 * rank), *expected = malloc(2 * bytes), *found = malloc(2 * bytes);
    for (int i = 0; i < size; i++) counts[i] = count, displacements[i] = (size - 1 - i) * count;
    for (int place = 0; place < LENGTH(PLACES); place++)
        for (int i = 0; i < 2; i++) buffers[place][i] = gpu_allocate(PLACES[place][rank % 2 * 2 + i], bytes);
#define COMPARE(...)                                                                                                 \
    for (int place = 0; place < LENGTH(PLACES); place++) {                                                           \
        gpu_copy(in = buffers[place][0], initial, bytes), gpu_copy(out = buffers[place][1], initial + bytes, bytes); \
        __VA_ARGS__;                                                                                                 \
        char *result = place ? found : expected;                                                                     \
        gpu_copy(result, in, bytes), gpu_copy(result + bytes, out, bytes);                                           \
        if (memcmp(result, expected, 2 * bytes)) FAIL("%s differs for %d elements in place %d", #__VA_ARGS__, count, place); \
    }
    CALLS(COMPARE)
    for (int place = 0; place < LENGTH(PLACES); place++)
        for (int i = 0; i < 2; i++) gpu_free(PLACES[place][rank % 2 * 2 + i], buffers[place][i]);
    free(initial), free(expected), free(found);
}

/* The arguments are the ints in a block. */
CASE(every_call) {
    MPI_Datatype vector, strided;
    MPI_Op strided_sum;
    MPI_Comm half;
    gpu_select(rank);
    CHECK(size > 1 && size <= MAX_RANKS && *arguments);
    MPI_Type_vector(3, 2, 4, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, STRIDED_EXTENT * sizeof(int), &strided), MPI_Type_commit(&strided);
    MPI_Op_create(add_strided, 1, &strided_sum);
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    MPI_Comm_split(WORLD, rank % 2, 0, &half), MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &bridge);
    SUCCEEDS(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    for (; *arguments; arguments++) {
        count = atoi(*arguments), block_bytes = count * sizeof(int), type = MPI_INT, op = MPI_SUM;
        compare_all_calls();
        count = count / STRIDED_INTS + 1, block_bytes = count * STRIDED_EXTENT * sizeof(int), type = strided, op = strided_sum;
        compare_all_calls();
    }
    MPI_File_close(&file);
}
