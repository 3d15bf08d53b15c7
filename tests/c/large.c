/* Jobs that are too wide or too long for `make test`. ci/large-jobs runs them. */
#include <sys/stat.h>

#include "variables.h"

/* Its own pages and its share of those of shared memory, in KiB. The pages of files are the cache's. */
static long private_memory(void) {
    char line[128];
    long total = 0, kibibytes;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (sscanf(line, "Anonymous: %ld", &kibibytes) + sscanf(line, "Pss_Shmem: %ld", &kibibytes))
            total += kibibytes;
    fclose(file);
    CHECK(total > 0);
    return total;
}

static long greatest(long value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG, MPI_MAX, WORLD);
    return value;
}

/* Returns the KiB of the host's shared memory that have been touched, by any rank. */
static long touched_shared_memory(void) {
    for (int descriptor = 0; descriptor < 4096; descriptor++) {
        char path[32], target[64] = "";
        struct stat status;
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:convoy-sm") && !fstat(descriptor, &status))
            return status.st_blocks / 2;
    }
    FAIL("%s", "the rank has no shared memory");
}

/* Dense exchanges on one host, both as collectives and as messages. */
CASE(full) {
    enum { EACH = 4 << 10 };
    int *out = ascending(size * EACH, rank), *in = zeroed(size * EACH, sizeof *in);
    for (int round = 0; round < 8; round++) {
        MPI_Alltoall(round % 2 ? MPI_IN_PLACE : out, EACH, MPI_INT, in, EACH, MPI_INT, WORLD);
        for (int peer = 0; peer < size && round % 2 == 0; peer++) CHECK_ASCENDING(in + peer * EACH, EACH, peer + rank * EACH);
    }
    for (int distance = 1; distance <= 20; distance++)
        for (int round = 0; round < 40; round++)
            MPI_Sendrecv(out, 4 * EACH, MPI_INT, (rank + distance) % size, 0, in, 4 * EACH, MPI_INT, MPI_ANY_SOURCE, 0, WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 0) printf("shared %ld\n", touched_shared_memory() / size);
}

/* Prints the most private memory that any rank had after MPI_Init, and after the collectives. */
CASE(wide) {
    long at_start = private_memory();
    for (int each = 1; each <= 1024; each *= 32) {
        int *out = ascending(each * size, rank * each * size), *in = zeroed(each * size, sizeof *in);
        MPI_Alltoall(out, each, MPI_INT, in, each, MPI_INT, WORLD);
        for (int r = 0; r < size; r++) CHECK_ASCENDING(in + r * each, each, (r * size + rank) * each);
        for (int i = 0; i < each * size; i++) out[i] = rank + i;
        MPI_Allreduce(out, in, each * size, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < each * size; i++) CHECK_EQ(in[i], size * (size - 1) / 2 + size * i);
        free(out), free(in);
    }
    long at_end = greatest(private_memory());
    at_start = greatest(at_start);
    if (rank == 0) printf("memory %ld %ld\n", at_start, at_end);
}

enum { MESSAGES = 48, LONGEST = 1 << 18, TAGS = 3 };

struct message {
    int from, to, tag, words, synchronous;
    uint64_t first;
};

/* Every rank draws the same numbers, and so knows what the others send. */
static uint64_t draw(void) {
    static uint64_t state = 1;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state >> 8;
}

static struct message draw_message(void) {
    struct message message;
    message.from = draw() % size;
    message.to = draw() % size;
    message.tag = draw() % TAGS;
    int magnitude = LONGEST >> draw() % 19;
    message.words = draw() % magnitude;
    message.synchronous = draw() % 4 == 0;
    message.first = draw();
    return message;
}

/* Receives are posted in the order of the sends, so one that is lost, doubled or overtaken leaves
 * the wrong words in a buffer. Returns the bytes that this rank received. */
static long checked_round(void) {
    static uint64_t out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];
    static int is_resident;
    if (!is_resident++) memset(out, 1, sizeof out), memset(in, 1, sizeof in);

    struct message messages[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    MPI_Status statuses[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        struct message it = messages[i] = draw_message();
        sends[i] = receives[i] = MPI_REQUEST_NULL;
        if (it.from != rank) continue;
        for (int word = 0; word < it.words; word++) out[i][word] = it.first + word;
        (it.synchronous ? MPI_Issend : MPI_Isend)(out[i], it.words, MPI_UINT64_T, it.to, it.tag, WORLD, sends + i);
    }
    /* Some rounds' messages arrive unexpected. */
    if (draw() % 2) MPI_Barrier(WORLD);
    int any_tag = draw() % 2;
    for (int i = 0; i < MESSAGES; i++) {
        struct message it = messages[i];
        if (it.to == rank)
            MPI_Irecv(in[i], LONGEST, MPI_UINT64_T, it.from, any_tag ? MPI_ANY_TAG : it.tag, WORLD, receives + i);
    }
    MPI_Waitall(MESSAGES, receives, statuses);
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);

    long bytes = 0;
    for (int i = 0, words; i < MESSAGES; i++) {
        if (messages[i].to != rank) continue;
        MPI_Get_count(statuses + i, MPI_UINT64_T, &words);
        CHECK_EQ(words, messages[i].words);
        CHECK_EQ(statuses[i].MPI_TAG, messages[i].tag);
        for (int word = 0; word < words; word++) CHECK_EQ(in[i][word], messages[i].first + word);
        bytes += words * sizeof **in;
    }
    return bytes;
}

/* Runs for so many seconds. After each tenth it prints the job's messages, bytes and reconnections so
 * far, and the most private memory that a rank has gained since the first round. */
CASE(soak) {
    enum { PAUSE_MICROSECONDS = 30000 };
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle reconnections = started_pvar(session, "btl_tcp_reconnections", MPI_T_PVAR_CLASS_COUNTER);
    long rounds = 1, bytes = checked_round(), at_start = private_memory();
    double begun = MPI_Wtime();
    for (int tenth = 1; tenth <= 10; tenth++) {
        while (!greatest(MPI_Wtime() - begun > atof(arguments[0]) * tenth / 10)) {
            rounds++, bytes += checked_round();
            usleep(PAUSE_MICROSECONDS);
        }
        long sums[] = {bytes, counted(session, reconnections)}, gained = greatest(private_memory() - at_start);
        MPI_Allreduce(MPI_IN_PLACE, sums, LENGTH(sums), MPI_LONG, MPI_SUM, WORLD);
        /* Both ends count a reconnection. */
        if (rank == 0) printf("tenth %d %ld %ld %ld %ld\n", tenth, rounds * MESSAGES, sums[0], sums[1] / 2, gained);
    }
}
