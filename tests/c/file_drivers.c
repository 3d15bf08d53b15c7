/* What MPI-IO asks of the system, seen by standing between Convoy and the C library. The same
 * functions stand in for Lustre: they answer as its headers say, over a file of the test's directory. */
#include "hints.h"
#include "opening.h"
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { LUSTRE = 0x0bd00bd0, STRIPE = 64 << 10 };

static long pretended_kind;
static int reads, flushes, writes, layouts_set, refuses_layouts;
static struct { off_t at; size_t len; } written[256];
static struct layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t stripe_size;
    uint16_t stripe_count, first_target;
} layout = {0x0bd10bd0, 1, {0}, 1 << 20, 1, 0};

int fstatfs(int file, struct statfs *facts) {
    int result = syscall(SYS_fstatfs, file, facts);
    if (pretended_kind) facts->f_type = pretended_kind;
    return result;
}

int ioctl(int file, unsigned long command, ...) {
    va_list rest;
    va_start(rest, command);
    struct layout *wanted = va_arg(rest, void *);
    va_end(rest);
    if (command != _IOW('f', 154, long)) return syscall(SYS_ioctl, file, command, wanted);
    /* Only a file that was opened with O_LOV_DELAY_CREATE has no layout yet. */
    if (layouts_set || !(fcntl(file, F_GETFL) & FASYNC)) return errno = EEXIST, -1;
    if (refuses_layouts || wanted->magic != layout.magic || wanted->stripe_size % STRIPE) return errno = EINVAL, -1;
    layout = *wanted;
    return layouts_set++;
}

ssize_t fgetxattr(int file, const char *name, void *value, size_t room) {
    if (strcmp(name, "lustre.lov")) return syscall(SYS_fgetxattr, file, name, value, room);
    memcpy(value, &layout, sizeof layout);
    return sizeof layout;
}

ssize_t pread(int file, void *into, size_t len, off_t at) { return reads++, syscall(SYS_pread64, file, into, len, at); }

ssize_t pwrite(int file, const void *from, size_t len, off_t at) {
    if (writes < LENGTH(written)) written[writes].at = at, written[writes].len = len;
    return writes++, syscall(SYS_pwrite64, file, from, len, at);
}

int fdatasync(int file) { return flushes++, syscall(SYS_fdatasync, file); }

static void check_hint(MPI_File file, const char *key, const char *expected) {
    MPI_Info used;
    MPI_File_get_info(file, &used);
    check_value(used, key, expected);
}

/* Each rank sees every `size`th int, from the int at `start` on. */
static void interleave(MPI_File file, MPI_Offset start) {
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, (start + rank) * sizeof(int), MPI_INT, tile, "native", MPI_INFO_NULL);
}

CASE(lustre_gets_its_hints_and_each_aggregator_keeps_to_one_target) {
    enum { EACH = 3 * STRIPE / sizeof(int) };
    int *back = zeroed(EACH, sizeof(int));
    pretended_kind = LUSTRE;
    MPI_Info hints = info_of("striping_factor", "4", "striping_unit", "60000", "start_iodevice", "2", NULL);
    MPI_File file = open_file(WORLD, "striped", NEW, hints);
    CHECK_EQ(layouts_set, rank == 0);
    CHECK(rank > 0 || (layout.stripe_size == STRIPE && layout.stripe_count == 4 && layout.first_target == 2));
    check_hint(file, "convoy_io_driver", "lustre");
    check_hint(file, "striping_factor", "4");
    check_hint(file, "striping_unit", "65536");
    check_hint(file, "cb_nodes", "4");

    interleave(file, STRIPE / sizeof(int) + 250);
    MPI_File_write_all(file, ascending(EACH, rank), EACH, MPI_INT, MPI_STATUS_IGNORE);
    int total;
    MPI_Allreduce(&writes, &total, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(total, 3 * size + 1);
    for (int i = 0; i < writes; i++) {
        CHECK_EQ(written[i].at / STRIPE, (written[i].at + written[i].len - 1) / STRIPE);
        CHECK_EQ(written[i].at / STRIPE % 4, rank);
    }
    MPI_File_read_at_all(file, 0, back, EACH, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(back, EACH, rank);

    /* Short writes to one stripe do not interleave, and are still left to its aggregator. */
    writes = 0;
    MPI_File_set_view(file, 2 * STRIPE, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, back, 100, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(writes, rank == 2);
    MPI_File_close(&file);

    file = open_file(WORLD, "striped", NEW, info_of("striping_factor", "8", NULL));
    check_hint(file, "striping_factor", "4");
    MPI_File_close(&file);
}

CASE(a_layout_that_lustre_refuses_leaves_the_default) {
    pretended_kind = LUSTRE, refuses_layouts = 1;
    MPI_File file = open_file(WORLD, "striped", NEW | MPI_MODE_EXCL, info_of("striping_factor", "4", NULL));
    check_hint(file, "striping_factor", "1");
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

CASE(a_file_keeps_allowed_hints_and_ignores_others) {
    struct stat facts;
    umask(0);
    MPI_Info hints = info_of("file_perm", "640", "access_style", "write_once, sequential", "cb_nodes", " 2 ",
                             "cb_block_size", "8192", "striping_factor", "4", "nb_proc", "3", NULL);
    MPI_File file = open_file(WORLD, "hinted", NEW, hints);
    MPI_File_set_info(file, info_of("collective_buffering", "false ", NULL));
    MPI_File_set_info(file, info_of("access_style", "any", "cb_nodes", "0", "cb_buffer_size", "big", "file_perm", "600",
                                    "collective_buffering", "perhaps", "filename", "other", NULL));
    static const char *const USED[][2] = {
        {"file_perm", "0640"},     {"access_style", "write_once, sequential"}, {"cb_nodes", "2"},
        {"cb_block_size", "8192"}, {"cb_buffer_size", "4194304"},              {"filename", "hinted"},
        {"striping_factor", NULL}, {"collective_buffering", "false"},          {"nb_proc", NULL},
    };
    for (int i = 0; i < LENGTH(USED); i++) check_hint(file, USED[i][0], USED[i][1]);
    CHECK(!stat("hinted", &facts) && (facts.st_mode & 0777) == 0640);
    MPI_File_close(&file);
}

CASE(aggregation_can_be_forced_and_forbidden) {
    MPI_File file = open_file(WORLD, "forced", NEW, info_of("romio_cb_write", "enable", NULL));
    MPI_File_write_ordered(file, &rank, 0, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(writes, rank == 0);
    MPI_File_set_info(file, info_of("collective_buffering", "false", NULL));
    interleave(file, 0);
    writes = 0;
    MPI_File_write_all(file, ascending(3, 0), 3, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(writes, 3);
    MPI_File_close(&file);
}

CASE(closing_flushes_what_a_rank_has_written) {
    MPI_File file = new_file(WORLD, "flushed");
    MPI_File_write_at(file, 0, &rank, rank == 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(flushes, 0);
    MPI_File_close(&file);
    CHECK_EQ(flushes, rank == 1);
}

CASE(a_strided_read_takes_few_calls_and_stops_at_the_end) {
    enum { EACH = 100000 };
    int *found = zeroed(2 * EACH + 10, sizeof(int)), count;
    MPI_Datatype every_other;
    MPI_Status status;
    MPI_File file = new_file(WORLD, "sieved");
    MPI_File_write_at_all(file, 0, ascending(EACH * size, 0), rank ? 0 : EACH * size - 1, MPI_INT, MPI_STATUS_IGNORE);
    interleave(file, 0);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_commit(&every_other);
    reads = 0;
    MPI_File_read(file, found, EACH + 5, every_other, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, EACH - (rank == size - 1));
    CHECK(reads > 0 && reads < 20);
    for (int i = 0; i < 2 * EACH + 10; i++) CHECK_EQ(found[i], i % 2 || i / 2 >= count ? 0 : i / 2 * size + rank);
    MPI_File_close(&file);
}

/* Memory that cannot be written may still be written from. */
CASE(a_write_takes_constant_memory) {
    static const int CONSTANT[] = {1, 2, 3, 4};
    int back[4];
    MPI_File file = new_file(WORLD, "constant");
    interleave(file, 0);
    MPI_File_write_all(file, CONSTANT, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_write(file, CONSTANT + 2, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, 0, back, 4, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(back, 4, 1);
    MPI_File_close(&file);
}
