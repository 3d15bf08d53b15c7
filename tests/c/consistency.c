/* The consistency rules of MPI-IO (MPI 5.0, "File Consistency"), on the file system of the current
 * directory. `ci/test-nfs` runs them between hosts. No block ends on a page's boundary, and each rank
 * reads a file before others change it, so that a client's cache has stale bytes to give. */
#include "opening.h"
#include <fcntl.h>

enum { BLOCK = 1000, BLOCKS_A_RANK = 6, ROUNDS = 3, MOST = 64 << 10 };
#define TOTAL (BLOCK * BLOCKS_A_RANK * size)

static unsigned char expected(int offset, int round) { return 1 + (offset * 7 + round * 31) % 251; }

static unsigned char *contents(int round) {
    static unsigned char bytes[MOST];
    for (int i = 0; i < MOST; i++) bytes[i] = expected(i, round);
    return bytes;
}

static void check_bytes(const unsigned char *found, int len, int round) {
    for (int i = 0; i < len; i++)
        if (found[i] != expected(i, round)) FAIL("lost data: byte %d is %d in round %d", i, found[i], round);
}

static void sync_barrier_sync(MPI_File file) {
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_sync(file);
}

static void check_file(MPI_File file, int len, int round) {
    static unsigned char found[MOST];
    MPI_Offset end;
    MPI_Status status;
    int count;
    MPI_File_read_at(file, 0, found, MOST, MPI_BYTE, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != len) FAIL("lost data: the file has %d bytes of %d", count, len);
    check_bytes(found, len, round);
    MPI_File_get_size(file, &end);
    CHECK_EQ(end, len);
}

/* Each round has `write` fill the file anew, and then every rank reads all of it. */
static void in_rounds(MPI_Comm comm, const char *name, void (*write)(MPI_File, int round)) {
    MPI_File file = new_file(comm, name);
    for (int round = 0; round < ROUNDS; round++) {
        write(file, round);
        sync_barrier_sync(file);
        check_file(file, TOTAL, round);
        sync_barrier_sync(file);
    }
    MPI_File_close(&file);
}

static void write_blocks(MPI_File file, int round) {
    for (int at = rank * BLOCK; at < TOTAL; at += size * BLOCK)
        MPI_File_write_at(file, at, contents(round) + at, BLOCK, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void write_blocks_together(MPI_File file, int round) {
    for (int at = rank * BLOCK; at < TOTAL; at += size * BLOCK)
        MPI_File_write_at_all(file, at, contents(round) + at, BLOCK, MPI_BYTE, MPI_STATUS_IGNORE);
}

/* Another host aggregates some of a rank's bytes, which the rank must still see with no sync. */
static void write_interleaved(MPI_File file, int round) {
    static unsigned char back[MOST];
    MPI_Datatype mine;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", "5000");
    MPI_Type_vector(BLOCKS_A_RANK, BLOCK, size * BLOCK, MPI_BYTE, &mine);
    MPI_Type_commit(&mine);
    MPI_File_set_view(file, rank * BLOCK, MPI_BYTE, mine, "native", hints);
    for (int together = 0; together < 2; together++) {
        unsigned char *data = contents(together ? round : 99) + rank * BLOCK;
        (together ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, data, 1, mine, MPI_STATUS_IGNORE);
        (together ? MPI_File_read_at : MPI_File_read_at_all)(file, 0, back, 1, mine, MPI_STATUS_IGNORE);
        for (int at = 0; at < TOTAL; at += size * BLOCK)
            if (memcmp(back + at, data + at, BLOCK)) FAIL("lost data: a rank cannot read its own block at %d", at);
    }
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_Type_free(&mine);
    MPI_Info_free(&hints);
}

static void write_at_the_shared_pointer(MPI_File file, int round) {
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    for (int block = 0; block < size; block++) {
        if (block == rank) MPI_File_write_shared(file, contents(round) + rank * BLOCK, BLOCK, MPI_BYTE, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
    }
    for (int at = (size + rank) * BLOCK; at < TOTAL; at += size * BLOCK)
        MPI_File_write_ordered(file, contents(round) + at, BLOCK, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void independent(void) { in_rounds(WORLD, "independent", write_blocks); }
static void separately_opened(void) { in_rounds(MPI_COMM_SELF, "separate", write_blocks); }
static void collective(void) { in_rounds(WORLD, "collective", write_blocks_together); }
static void aggregated(void) { in_rounds(WORLD, "aggregated", write_interleaved); }
static void shared_pointer(void) { in_rounds(WORLD, "shared", write_at_the_shared_pointer); }

static void atomic(void) {
    static unsigned char data[MOST], found[MOST];
    MPI_File file = new_file(WORLD, "atomic");
    MPI_Datatype pieces;
    MPI_File_set_atomicity(file, 1);
    /* A barrier is enough. */
    for (int round = 0; round < ROUNDS; round++) {
        write_blocks(file, round);
        MPI_Barrier(WORLD);
        check_file(file, TOTAL, round);
        MPI_Barrier(WORLD);
    }
    /* An access of many runs is seen whole or not at all. */
    MPI_Type_vector(BLOCKS_A_RANK, BLOCK / 2, size * BLOCK, MPI_BYTE, &pieces);
    MPI_Type_commit(&pieces);
    MPI_File_set_view(file, 0, MPI_BYTE, pieces, "native", MPI_INFO_NULL);
    for (int turn = 0, len = BLOCKS_A_RANK * BLOCK / 2; turn < 10; turn++) {
        MPI_File_write_at(file, 0, memset(data, turn * size + rank, len), len, MPI_BYTE, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, found, len, MPI_BYTE, MPI_STATUS_IGNORE);
        if (memcmp(found, found + 1, len - 1)) FAIL("lost data: two writes are mixed in turn %d", turn);
    }
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    write_blocks(file, ROUNDS - 1);
    MPI_File_close(&file);
    MPI_Type_free(&pieces);
}

/* A handle that only reads sees what another has written, and every rank sees a change of size. */
static void sizes_and_readers(void) {
    MPI_File writer = new_file(WORLD, "resized"), reader = open_file(WORLD, "resized", MPI_MODE_RDONLY, MPI_INFO_NULL);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_File_set_size(writer, 0);
        check_file(writer, 0, round);
        MPI_Barrier(WORLD);
        write_blocks(writer, round);
        MPI_File_sync(writer);
        MPI_Barrier(WORLD);
        MPI_File_sync(reader);
        check_file(reader, TOTAL, round);
        MPI_File_sync(reader);
    }
    MPI_File_close(&reader);
    MPI_File_close(&writer);
}

/* Every host has looked the name up before it is made, and again before it passes to a new file. */
static void renamed(void) {
    CHECK(access("latest", F_OK));
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Barrier(WORLD);
        if (rank == 0 && round > 0) CHECK(!rename("latest", "previous"));
        MPI_File file = new_file(WORLD, "latest");
        write_blocks(file, round);
        sync_barrier_sync(file);
        check_file(file, TOTAL, round);
        MPI_File_close(&file);
    }
}

static const struct {
    const char *name;
    void (*body)(void);
} KINDS[] = {
    {"independent", independent}, {"separate", separately_opened}, {"collective", collective},
    {"aggregated", aggregated},   {"shared", shared_pointer},      {"atomic", atomic},
    {"resized", sizes_and_readers}, {"latest", renamed},
};

/* Runs every kind of access, but for the one that an argument may name. */
CASE(every_kind_of_access_keeps_every_byte) {
    for (int i = 0; i < LENGTH(KINDS); i++)
        if (!arguments[0] || strcmp(arguments[0], KINDS[i].name)) KINDS[i].body();
}

CASE(one_kind_of_access_keeps_every_byte) {
    for (int i = 0; i < LENGTH(KINDS); i++)
        if (!strcmp(arguments[0], KINDS[i].name)) return KINDS[i].body();
    FAIL("no kind is called %s", arguments[0]);
}

/* Reads the files that the arguments name as a plain program would, after a job of so many ranks. */
BARE_CASE(the_server_has_every_byte) {
    static unsigned char found[MOST];
    size = atoi(arguments[0]);
    for (char **name = arguments + 1; *name; name++) {
        CHECK_EQ(read(open(*name, O_RDONLY), found, MOST), TOTAL);
        check_bytes(found, TOTAL, ROUNDS - 1);
    }
}

CASE(every_rank_has_the_driver) {
    char driver[16];
    int len = sizeof driver, found;
    MPI_Info hints;
    MPI_File file = open_file(WORLD, "driven", NEW | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
    MPI_File_get_info(file, &hints);
    MPI_Info_get_string(hints, "convoy_io_driver", &len, driver, &found);
    if (!found || strcmp(driver, arguments[0])) FAIL("the driver is %s", found ? driver : "not named");
    MPI_File_close(&file);
}

CASE(atomic_mode_is_refused_without_shared_locks) {
    int atomic;
    MPI_File file = open_file(WORLD, "unlockable", NEW | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_set_atomicity(file, 1), MPI_ERR_UNSUPPORTED_OPERATION, "");
    MPI_File_get_atomicity(file, &atomic);
    CHECK(!atomic);
    SUCCEEDS(MPI_File_close(&file));
}
