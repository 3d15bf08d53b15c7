/* MPI-IO. The cases run in an empty directory. */
#include "check.h"

static MPI_File open_file(const char *name, int mode) {
    MPI_File file;
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "cb_buffer_size", "4096");
    SUCCEEDS(MPI_File_open(WORLD, name, mode, hints, &file));
    MPI_Info_free(&hints);
    return file;
}

/* Each rank sees every (size + 1)th int, so the file has holes that must stay as they are. */
static void interleave(MPI_File file) {
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, (size + 1) * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    SUCCEEDS(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, tile, "native", MPI_INFO_NULL));
    MPI_Type_free(&tile);
}

CASE(collective_accesses_interleave_and_spare_the_holes) {
    enum { EACH = 20000 };
    int total = EACH * (size + 1), count, *all = ascending(total, 1000000), *back = zeroed(EACH + 5, sizeof(int));
    MPI_File file = open_file("woven", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Request request;
    MPI_Status status;
    SUCCEEDS(MPI_File_write_at_all(file, 0, all, rank ? 0 : total, MPI_INT, MPI_STATUS_IGNORE));
    interleave(file);
    SUCCEEDS(MPI_File_iwrite_all(file, ascending(EACH, rank), EACH, MPI_INT, &request));
    SUCCEEDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_read_at_all(file, 0, back, EACH + 5, MPI_INT, &status));
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, EACH);
    CHECK_ASCENDING(back, EACH, rank);

    SUCCEEDS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    SUCCEEDS(MPI_File_read(file, all, total, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < total; i++) {
        int owner = i % (size + 1);
        CHECK_EQ(all[i], owner == size ? 1000000 + i : owner + i / (size + 1));
    }
    SUCCEEDS(MPI_File_close(&file));
    CHECK(access("woven", F_OK));
}

CASE(the_shared_pointer_orders_ranks_and_external32_is_big_endian) {
    MPI_File file = open_file("ordered", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    long mine = 0x01020300 + rank;
    unsigned char stored[4];
    MPI_Offset end;
    SUCCEEDS(MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL));
    SUCCEEDS(MPI_File_write_ordered(file, &mine, 1, MPI_LONG, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_write_shared(file, &mine, 1, MPI_LONG, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_sync(file));
    SUCCEEDS(MPI_File_get_position_shared(file, &end));
    CHECK_EQ(end, 2 * size);
    SUCCEEDS(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    SUCCEEDS(MPI_File_read_at(file, 4 * rank, stored, 4, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(stored[0] == 1 && stored[1] == 2 && stored[2] == 3 && stored[3] == rank);
    SUCCEEDS(MPI_File_close(&file));
}

CASE(failures_have_their_class_on_every_rank) {
    int data[64] = {0};
    MPI_File file;
    FAILS(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE, "");
    FAILS(MPI_File_open(WORLD, "/dev/null", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY, MPI_INFO_NULL, &file),
          MPI_ERR_FILE_EXISTS, "");
    FAILS(MPI_File_open(WORLD, "odd", rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_ERR_NOT_SAME,
          "access mode");
    file = open_file("/dev/full", MPI_MODE_WRONLY);
    FAILS(MPI_File_write(file, data, 64, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE, "/dev/full");
    FAILS(MPI_File_read(file, data, 64, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ACCESS, "MPI_MODE_WRONLY");
    interleave(file);
    FAILS(MPI_File_write_all(file, data, 64, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE, "");
    SUCCEEDS(MPI_File_close(&file));
}

CASE(one_ranks_bad_argument_fails_a_collective_access_on_all) {
    MPI_File file = open_file("partly", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Request request;
    int values[4] = {0}, bad = rank == 1, count = bad ? -1 : 4;
    const char *cause = bad ? "negative" : "rank 1";
    interleave(file);
    FAILS(MPI_File_write_all(file, values, count, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_COUNT, cause);
    FAILS(MPI_File_write_ordered(file, values, count, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_COUNT, cause);
    FAILS(MPI_File_read_at_all_begin(file, -bad, values, 4, MPI_INT), MPI_ERR_ARG, bad ? "before" : cause);
    SUCCEEDS(MPI_File_iwrite_all(file, values, count, MPI_INT, &request));
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_COUNT, cause);
    FAILS(MPI_File_set_size(file, -bad), MPI_ERR_ARG, cause);
    FAILS(MPI_File_seek_shared(file, 0, bad ? -7 : MPI_SEEK_SET), MPI_ERR_ARG, "");
    SUCCEEDS(MPI_File_write_all(file, values, 4, MPI_INT, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_close(&file));
}

/* The runs are too many, and too irregular, to be planned in one exchange. */
CASE(a_collective_access_has_very_many_irregular_runs) {
    enum { RUNS = 300000 };
    int *places = zeroed(RUNS, sizeof(int)), *back = zeroed(RUNS, sizeof(int));
    for (int i = 0; i < RUNS; i++) places[i] = i * size + (rank + i / 3 + i % 7) % size;
    MPI_Datatype scattered;
    MPI_Type_create_indexed_block(RUNS, 1, places, MPI_INT, &scattered);
    MPI_Type_commit(&scattered);
    MPI_File file = open_file("irregular", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    SUCCEEDS(MPI_File_set_view(file, 0, MPI_INT, scattered, "native", MPI_INFO_NULL));
    SUCCEEDS(MPI_File_write_at_all(file, 0, places, RUNS, MPI_INT, MPI_STATUS_IGNORE));
    SUCCEEDS(MPI_File_read_at_all(file, 0, back, RUNS, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(memcmp(back, places, RUNS * sizeof(int)) == 0);
    SUCCEEDS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    SUCCEEDS(MPI_File_read_at(file, rank * RUNS, back, RUNS, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_ASCENDING(back, RUNS, rank * RUNS);
    MPI_File_close(&file);
    MPI_Type_free(&scattered);
}
