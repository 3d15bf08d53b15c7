/* MPI programs for the verbs BTL. Each argument names one to run; a rank's partner is half the
 * world away. A rank that finds something wrong aborts the job. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(truth) ((truth) ? (void)0 : fail(#truth, __LINE__))
enum { KIB = 1 << 10, MIB = 1 << 20 };

static int rank, size, partner, leads;

static void fail(const char *what, int line) {
    fprintf(stderr, "rank %d, line %d: not so: %s\n", rank, line, what);
    MPI_Abort(WORLD, 3);
}

/* Stands in front of the C library's, for the library and its plugin too. */
static _Thread_local long allocations;
extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t len) { return allocations++, __libc_malloc(len); }
void *calloc(size_t count, size_t len) { return allocations++, __libc_calloc(count, len); }
void *realloc(void *old, size_t len) { return allocations++, __libc_realloc(old, len); }

enum { REQUESTS, SIGNALS, COPIED, READ, WRITTEN, REGISTERED, REUSED, COUNTERS };
static MPI_T_pvar_session session;
static MPI_T_pvar_handle handles[COUNTERS];

static void reset_counters(void) {
    static const char *names[] = {"work_requests", "signals_sent",  "bytes_copied",        "bytes_read",
                                  "bytes_written", "registrations", "registrations_reused"};
    CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
    for (int i = 0; i < COUNTERS; i++) {
        char name[64];
        int index, count, sum = i == COPIED || i == READ || i == WRITTEN;
        snprintf(name, sizeof name, "btl_verbs_%s", names[i]);
        int class = sum ? MPI_T_PVAR_CLASS_AGGREGATE : MPI_T_PVAR_CLASS_COUNTER;
        CHECK(MPI_T_pvar_get_index(name, class, &index) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &handles[i], &count) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_start(session, handles[i]) == MPI_SUCCESS);
    }
}

static unsigned long long counter(int which) {
    unsigned long long value;
    CHECK(MPI_T_pvar_read(session, handles[which], &value) == MPI_SUCCESS);
    return value;
}

static uint64_t word(size_t index, int seed) { return (index + 1) * 0x9e3779b97f4a7c15 + seed; }

/* Buffers are whole words long. */
static void fill(uint64_t *words, size_t len, int seed) {
    for (size_t i = 0; i < (len + 7) / 8; i++) words[i] = word(i, seed);
}

static int holds(const uint64_t *words, size_t len, int seed) {
    for (size_t i = 0; i < len / 8; i++)
        if (words[i] != word(i, seed)) return 0;
    uint64_t last = word(len / 8, seed);
    return memcmp(words + len / 8, &last, len % 8) == 0;
}

/* The leader of each pair sends, and its partner checks. */
static void pass(void *buffer, int len, int seed) {
    if (leads) {
        fill(buffer, len, seed);
        MPI_Send(buffer, len, MPI_BYTE, partner, 0, WORLD);
    } else {
        MPI_Recv(buffer, len, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(buffer, len, seed));
    }
}

static void *map(void *at, size_t len) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    void *pages = mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static void sizes_to(int longest) {
    void *buffer = malloc(longest + 8);
    for (int len = 0; len <= longest; len = len ? 2 * len : 1, leads = !leads)
        for (int extra = 0; extra <= (len < MIB); extra++) pass(buffer, len + extra, len + extra);
    leads = rank < partner;
    free(buffer);
}

static void short_sizes(void) { sizes_to(128 * KIB); }
static void middle_sizes(void) { sizes_to(2 * MIB); }
static void all_sizes(void) { sizes_to(32 * MIB); }

/* A reader asks for its second rail at its first long message, and goes on without it meanwhile. This
 * waits until each rank's message takes two reads and an acknowledgement, and moves few bytes till then. */
static void await_two_rails(void) {
    enum { LEN = 64 * KIB };
    void *buffer = map(NULL, LEN);
    reset_counters();
    for (int turn = 0; turn < 2; turn++, leads = !leads)
        for (int is_striped = 0; !is_striped; usleep(50000)) {
            unsigned long long before = counter(REQUESTS);
            pass(buffer, LEN, turn);
            is_striped = leads || counter(REQUESTS) - before >= 3;
            MPI_Allreduce(MPI_IN_PLACE, &is_striped, 1, MPI_INT, MPI_LAND, WORLD);
        }
    munmap(buffer, LEN);
}

static void strided(void) {
    enum { COUNT = 30000 };
    static int spread[3 * COUNT], packed[COUNT];
    MPI_Datatype vector;
    MPI_Type_vector(COUNT, 1, 3, MPI_INT, &vector);
    MPI_Type_commit(&vector);
    for (int i = 0; i < 3 * COUNT; i++) spread[i] = i + rank;
    MPI_Sendrecv(spread, 1, vector, partner, 0, packed, COUNT, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK(packed[i] == 3 * i + partner);
    memset(spread, 0, sizeof spread);
    MPI_Sendrecv(packed, COUNT, MPI_INT, partner, 0, spread, 1, vector, partner, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3 * COUNT; i++) CHECK(spread[i] == (i % 3 ? 0 : i + rank));
    MPI_Type_free(&vector);
}

static void collectives(void) {
    enum { COUNT = 48000 };
    static int mine[COUNT], result[COUNT];
    int share = COUNT / size;
    for (int i = 0; i < COUNT; i++) mine[i] = i + rank;
    MPI_Allreduce(mine, result, COUNT, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < COUNT; i++) CHECK(result[i] == size * i + size * (size - 1) / 2);
    MPI_Alltoall(mine, share, MPI_INT, result, share, MPI_INT, WORLD);
    for (int i = 0; i < share * size; i++) CHECK(result[i] == rank * share + i % share + i / share);
    MPI_Bcast(mine, COUNT, MPI_INT, size - 1, WORLD);
    for (int i = 0; i < COUNT; i++) CHECK(mine[i] == i + size - 1);
}

static void *exchange(void *number) {
    int tag = (intptr_t)number;
    uint64_t *out = malloc(64 * KIB), *in = malloc(64 * KIB);
    for (int len = 1; len <= 64 * KIB; len *= 2) {
        fill(out, len, tag + len);
        MPI_Sendrecv(out, len, MPI_BYTE, partner, tag, in, len, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, len, tag + len));
    }
    free(out), free(in);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (intptr_t i = 0; i < 4; i++) CHECK(pthread_create(&all[i], NULL, exchange, (void *)(i + 1)) == 0);
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

static void forks(void) {
    enum { LEN = 128 * KIB };
    void *buffer = map(NULL, LEN);
    int status, hold[2];
    pass(buffer, LEN, 1);
    CHECK(pipe(hold) == 0);
    pid_t child = fork();
    if (child == 0) _exit(read(hold[0], &status, 1) == 1 && holds(buffer, LEN, 1) ? 0 : 1);
    /* The parent writes to registered pages while the child has them too. */
    pass(buffer, LEN, 2);
    CHECK(write(hold[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(system("true") == 0);
    pass(buffer, LEN, 3);
    munmap(buffer, LEN);
}

/* New pages come to the same address in each way that they can. */
static void remaps(void) {
    enum { LEN = 64 * KIB };
    char *buffer = map(NULL, LEN);
    pass(buffer, LEN, 1);
    /* This interrupts every thread, whatever signals it blocks. */
    CHECK(setegid(getegid()) == 0);
    munmap(buffer, LEN);
    pass(map(buffer, LEN), LEN, 2);
    pass(map(buffer, LEN), LEN, 3);
    map(buffer + LEN / 2, LEN / 2);
    pass(buffer, LEN, 4);
    madvise(buffer + LEN / 2, LEN / 2, MADV_DONTNEED);
    pass(buffer, LEN, 5);
    pass(mremap(map(NULL, LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, buffer), LEN, 6);
    munmap(buffer, LEN);
}

/* The kernel replaces these pages, and tells nobody. */
static void punched_hole(void) {
    enum { LEN = 64 * KIB };
    int file = memfd_create("buffer", 0);
    CHECK(ftruncate(file, LEN) == 0);
    void *buffer = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pass(buffer, LEN, 1);
    CHECK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, LEN) == 0);
    pass(buffer, LEN, 2);
    munmap(buffer, LEN), close(file);
}

static long huge_kib(void) {
    char line[200];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "AnonHugePages: %ld", &kib);
    return fclose(file), kib;
}

static void huge_pages(void) {
    enum { LEN = 16 * MIB };
    char *buffer = (char *)((uintptr_t)map(NULL, LEN + 2 * MIB) | (2 * MIB - 1)) + 1;
    CHECK(madvise(buffer, LEN, MADV_HUGEPAGE) == 0);
    memset(buffer, 1, LEN);
    long before = huge_kib();
    for (int turn = 0; turn < 3; turn++) pass(buffer + 4096, LEN - 8192, turn);
    CHECK(before > 0 && huge_kib() >= before);
}

/* More buffers than a small cache would hold are all found again. */
static void many_buffers(void) {
    enum { COUNT = 3000, LEN = 16 * KIB };
    char *buffers = memset(map(NULL, COUNT * LEN), 0, COUNT * LEN);
    for (int round = 0; round < 2; round++) {
        reset_counters();
        for (int i = 0; i < COUNT; i++) pass(buffers + i * LEN, LEN, i);
    }
    CHECK(counter(REGISTERED) == 0 && counter(REUSED) == COUNT);
}

/* The receives are posted once their messages have been announced. */
static void long_burst(void) {
    enum { COUNT = 64, LEN = 16 * KIB };
    char *buffers = map(NULL, COUNT * LEN);
    MPI_Request requests[COUNT];
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT && leads; i++) MPI_Isend(buffers + i * LEN, LEN, MPI_BYTE, partner, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < COUNT && !leads; i++) MPI_Irecv(buffers + i * LEN, LEN, MPI_BYTE, partner, 0, WORLD, &requests[i]);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
}

/* Every rank sends to every other at once, in each protocol. */
static void dense(void) {
    enum { LEN = 20 * KIB };
    char *out = map(NULL, size * LEN), *in = map(NULL, size * LEN);
    MPI_Request *requests = malloc(2 * size * sizeof *requests);
    for (int len = 5; len <= LEN; len *= 64) {
        for (int peer = 0; peer < size; peer++) {
            fill((void *)(out + peer * LEN), len, len + rank * size + peer);
            MPI_Irecv(in + peer * LEN, len, MPI_BYTE, peer, 0, WORLD, &requests[peer]);
            MPI_Isend(out + peer * LEN, len, MPI_BYTE, peer, 0, WORLD, &requests[size + peer]);
        }
        MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < size; peer++) CHECK(holds((void *)(in + peer * LEN), len, len + peer * size + rank));
    }
}

/* The leader's first message arrives while neither of the two is inside MPI. */
static void unattended(void) {
    uint64_t message;
    if (leads) pass(&message, 8, 1), fclose(fopen("sent", "w"));
    while (access(leads ? "received" : "sent", F_OK) != 0) usleep(1000);
    if (!leads) pass(&message, 8, 1), fclose(fopen("received", "w"));
}

static void deny_userfaultfd(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
}

/* To be run with DENY_USERFAULTFD set. */
static void uncached(void) {
    void *buffer = map(NULL, MIB);
    reset_counters();
    pass(buffer, 64 * KIB, 1);
    CHECK(counter(REGISTERED) == 0);
    pass(buffer, MIB, 2), pass(buffer, MIB, 3);
    CHECK(counter(REGISTERED) == 2);
}

static void round_trips(int count) {
    uint64_t message;
    for (int turn = 0; turn < 2 * count; turn++, leads = !leads) pass(&message, 8, turn);
}

static long packets(void) {
    long sum = 0, count;
    for (int i = 0; i < 2; i++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s_pkts", i ? "sent" : "rcvd");
        FILE *file = fopen(path, "r");
        CHECK(file && fscanf(file, "%ld", &count) == 1 && fclose(file) == 0);
        sum += count;
    }
    return sum;
}

/* Prints the packets that Soft-RoCE moves for 1,000 messages. The pauses let the kernel renew its
 * counts, and keep the packets of meeting and parting out of them. */
static void packet_count(void) {
    round_trips(100);
    usleep(300000);
    long before = packets();
    if (leads) usleep(300000);
    round_trips(500);
    usleep(300000);
    if (rank == 0) printf("packets %ld\n", packets() - before);
    round_trips(1);
}

/* Has each rank sleep and get an unexpected message, so that timing cannot make it do either first later. */
static void warm_up(void) {
    uint64_t message;
    for (int turn = 0; turn < 2; turn++, leads = !leads) {
        if (leads) usleep(100000);
        else MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
        pass(&message, 8, turn);
    }
    round_trips(20);
}

static void counts(void) {
    warm_up();
    reset_counters();
    for (int trip = 0; trip < 100; trip++) {
        long before = allocations;
        double start = MPI_Wtime();
        round_trips(1);
        /* A rank that waits for a second allocates its report to mpiexec, and a guest can pause that long. */
        CHECK(allocations == before || MPI_Wtime() - start >= 1);
    }
    CHECK(counter(REQUESTS) == 100 && counter(SIGNALS) == 0 && counter(REGISTERED) == 0);

    void *buffer = map(NULL, 4 * MIB);
    reset_counters();
    pass(buffer, 4 * MIB, 1);
    /* What the sender copies is the key to its memory. */
    CHECK(counter(COPIED) == (leads ? 32 : 0) && counter(READ) == (leads ? 0 : 4 * MIB));
    reset_counters();
    pass(buffer, MIB, 2);
    CHECK(counter(REGISTERED) == 0 && counter(REUSED) == 1);
    munmap(buffer, 4 * MIB);
}

/* To be run with the registration cache off. */
static void allocated(void) {
    for (int round = 0; round < 2; round++) {
        void *buffer;
        MPI_Alloc_mem(256 * KIB, MPI_INFO_NULL, &buffer);
        reset_counters();
        for (int turn = 0; turn < 3; turn++) pass(buffer, 256 * KIB, 3 * round + turn);
        CHECK(counter(REGISTERED) == 1 && counter(REUSED) == 2);
        MPI_Free_mem(buffer);
    }
}

/* The target stays outside MPI until it sees the last word, so only RDMA can have brought it. */
static void one_sided(void) {
    enum { LEN = 3 * MIB / 2, WORDS = LEN / 8 };
    uint64_t *memory = map(NULL, LEN + 8), *data = map(NULL, LEN), *back = map(NULL, LEN), last = 1;
    MPI_Win win;
    round_trips(1);
    MPI_Win_create(memory, LEN + 8, 8, MPI_INFO_NULL, WORLD, &win);
    reset_counters();
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (leads) {
        fill(data, LEN, rank);
        MPI_Put(data, WORDS, MPI_UINT64_T, partner, 0, WORDS, MPI_UINT64_T, win);
        MPI_Win_flush(partner, win);
        MPI_Get(back, WORDS, MPI_UINT64_T, partner, 0, WORDS, MPI_UINT64_T, win);
        MPI_Get(data, 1, MPI_UINT64_T, partner, 7, 1, MPI_UINT64_T, win);
        MPI_Win_flush(partner, win);
        CHECK(holds(back, LEN, rank) && data[0] == word(7, rank));
        MPI_Put(&last, 1, MPI_UINT64_T, partner, WORDS, 1, MPI_UINT64_T, win);
        MPI_Win_flush(partner, win);
        CHECK(counter(WRITTEN) == LEN + 8 && counter(READ) == LEN + 8 && counter(COPIED) == 16);
    } else {
        while (!((volatile uint64_t *)memory)[WORDS]) usleep(1000);
        CHECK(holds(memory, LEN, partner));
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    munmap(memory, LEN + 8), munmap(data, LEN), munmap(back, LEN);
}

static void link_down(void) {
    round_trips(2);
    if (rank == 0) CHECK(system("ip link set eth1 down") == 0);
    for (;;) round_trips(1);
}

static void silence(void) {
    round_trips(2);
    if (rank == 0) CHECK(system("tc qdisc add dev eth1 root netem loss 100%") == 0);
    for (;;) round_trips(1);
}

static void killed(void) {
    round_trips(2);
    if (rank == 1) raise(SIGKILL);
    for (;;) round_trips(1);
}

int main(int argc, char **argv) {
#define NAMED(program) {#program, program}
    static const struct { const char *name; void (*run)(void); } programs[] = {
        NAMED(short_sizes), NAMED(middle_sizes), NAMED(all_sizes), NAMED(strided), NAMED(collectives),
        NAMED(threads), NAMED(forks), NAMED(remaps), NAMED(packet_count), NAMED(counts),
        NAMED(allocated), NAMED(one_sided), NAMED(link_down), NAMED(silence), NAMED(killed),
        NAMED(punched_hole), NAMED(huge_pages), NAMED(many_buffers), NAMED(long_burst), NAMED(dense),
        NAMED(unattended), NAMED(uncached), NAMED(await_two_rails), {NULL, NULL}};
    int provided;
    if (getenv("DENY_USERFAULTFD")) deny_userfaultfd();
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size % 2 == 0);
    partner = (rank + size / 2) % size;
    leads = rank < partner;
    for (int i = 1; i < argc; i++) {
        int which = 0;
        while (programs[which].name && strcmp(programs[which].name, argv[i])) which++;
        CHECK(programs[which].name);
        programs[which].run();
    }
    MPI_Barrier(WORLD);
    if (rank == 0) puts("all is well");
    MPI_T_finalize();
    return MPI_Finalize();
}
