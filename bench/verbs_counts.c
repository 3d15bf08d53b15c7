/* Counts what two ranks ask of libibverbs and of Soft-RoCE, under any MPI library.
 *
 * Rank 0 prints a line for each pattern: its name, the packets on the wire, and the two ranks' sums
 * of doorbells, signalled requests and registrations. The last figure is the most reads that were
 * under way at a rank. Link with -rdynamic, so that the functions here take the library's place. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_reg_mr
#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libibverbs.so.1", RTLD_NOW), #name))
#define WORLD MPI_COMM_WORLD

enum { DOORBELLS, SIGNALLED, REGISTRATIONS, SUMS };
enum { BURST = 64, BURST_BYTES = 64 << 10 };

static long sums[SUMS], reads, most_reads;
static struct ibv_context_ops real;
static int rank;
static char *buffer;
static MPI_Win window;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused) {
    sums[DOORBELLS]++;
    for (struct ibv_send_wr *work = first; work; work = work->next) {
        sums[SIGNALLED] += !!(work->send_flags & IBV_SEND_SIGNALED);
        if (work->opcode == IBV_WR_RDMA_READ && ++reads > most_reads) most_reads = reads;
    }
    return real.post_send(pair, first, refused);
}

static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *into) {
    int count = real.poll_cq(queue, most, into);
    for (int i = 0; i < count; i++) reads -= into[i].opcode == IBV_WC_RDMA_READ;
    return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) real = context->ops, context->ops.post_send = post_send, context->ops.poll_cq = poll_cq;
    return context;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t len, uint64_t iova, unsigned access) {
    static __typeof__(&ibv_reg_mr_iova2) call;
    sums[REGISTRATIONS]++;
    return (call = call ?: REAL(ibv_reg_mr_iova2))(domain, start, len, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t len, int access) {
    return ibv_reg_mr_iova2(domain, start, len, (uintptr_t)start, access);
}

static long packets(void) {
    long sum = 0, count;
    for (int i = 0; i < 2; i++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s_pkts", i ? "sent" : "rcvd");
        FILE *file = fopen(path, "r");
        if (!file || fscanf(file, "%ld", &count) != 1 || fclose(file)) MPI_Abort(WORLD, 1);
        sum += count;
    }
    return sum;
}

static void bounce(int bytes, int messages) {
    for (int i = 0; i < messages; i++) {
        if (i % 2 == rank) MPI_Send(buffer, bytes, MPI_BYTE, !rank, 0, WORLD);
        else MPI_Recv(buffer, bytes, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void burst(int bytes) {
    MPI_Request requests[BURST];
    for (int i = 0; i < BURST; i++) {
        if (rank == 0) MPI_Isend(buffer + i * bytes, bytes, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        else MPI_Irecv(buffer + i * bytes, bytes, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    bounce(0, 2);
}

static void first_messages(void) { bounce(8, 2); }
static void bounces_8(void) { bounce(8, 1000); }
static void bounces_4k(void) { bounce(4 << 10, 200); }
static void bounces_1m(void) { bounce(1 << 20, 4); }
static void bursts_8(void) { for (int i = 0; i < 10; i++) burst(8); }
static void burst_64k(void) { burst(BURST_BYTES); }

static void locked_accumulates(void) {
    for (long i = 0; i < 100 && rank == 0; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Accumulate(&i, 1, MPI_LONG, 1, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_unlock(1, window);
    }
    bounce(0, 2);
}

/* The pauses let the kernel renew its counts, and keep the packets of other patterns out of them. */
static void measure(const char *name, void (*pattern)(void)) {
    usleep(400000);
    long before = packets();
    memset(sums, 0, sizeof sums), most_reads = 0;
    if (rank == 0) usleep(400000);
    pattern();
    long mine[SUMS], all[SUMS], my_reads = most_reads, all_reads;
    memcpy(mine, sums, sizeof sums);
    usleep(400000);
    long moved = packets() - before;
    if (rank == 1) usleep(400000);
    MPI_Allreduce(mine, all, SUMS, MPI_LONG, MPI_SUM, WORLD);
    MPI_Allreduce(&my_reads, &all_reads, 1, MPI_LONG, MPI_MAX, WORLD);
    if (rank == 0)
        printf("%s %ld %ld %ld %ld %ld\n", name, moved, all[DOORBELLS], all[SIGNALLED], all[REGISTRATIONS], all_reads);
}

int main(int argc, char **argv) {
    long *word;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    buffer = memset(malloc(BURST * BURST_BYTES), 1, BURST * BURST_BYTES);
    measure("first-2", first_messages);
    bounce(8, 200);
    measure("1000x8", bounces_8);
    measure("200x4k", bounces_4k);
    measure("4x1m", bounces_1m);
    measure("burst-640x8", bursts_8);
    measure("burst-64x64k", burst_64k);
    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, WORLD, &word, &window);
    measure("100-locks", locked_accumulates);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
