/* Reads that convert their data and meet the end of the file, and conversions under floating-point traps. */
#include "check.h"
#include <fenv.h>
#include <stddef.h>
#include <stdint.h>

struct record {
    short tag;
    long values[3];
    double weight;
};
enum { ELEMENTS = 5, RECORDS = 3 };

static MPI_Datatype record_type(void) {
    MPI_Datatype type, fields[] = {MPI_SHORT, MPI_LONG, MPI_DOUBLE};
    MPI_Aint places[] = {0, offsetof(struct record, values), offsetof(struct record, weight)};
    MPI_Type_create_struct(3, (int[]){1, 3, 1}, places, fields, &type);
    MPI_Type_commit(&type);
    return type;
}

static void *element(struct record *records, int index) {
    struct record *record = records + index / ELEMENTS;
    int field = index % ELEMENTS;
    return field == 0 ? (void *)&record->tag : field == 4 ? (void *)&record->weight : record->values + field - 1;
}

static int native_size(int index) { return index % ELEMENTS ? 8 : 2; }

/* "padded" follows each value with a spare byte. */
static int padded_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    int bytes;
    MPI_Type_size(type, &bytes);
    return *extent = bytes + 1, MPI_SUCCESS;
}

static int pad(void *user, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
    for (int i = first; i < first + count; file += native_size(i++) + 1) memcpy(file, element(user, i), native_size(i));
    return MPI_SUCCESS;
}

static int unpad(void *user, MPI_Datatype type, int count, void *file, MPI_Offset first, void *state) {
    for (int i = first; i < first + count; file += native_size(i++) + 1) memcpy(element(user, i), file, native_size(i));
    return MPI_SUCCESS;
}

static int native_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    return padded_extent(type, extent, state), --*extent, MPI_SUCCESS;
}

enum { AT, AT_ALL, IREAD, IREAD_ALL, SPLIT, INDIVIDUAL, SHARED, ISHARED, ORDERED, FORMS };

static void read_by(int form, MPI_File file, void *into, MPI_Datatype type, MPI_Status *status) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_File_seek(file, 0, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    if (form == AT) MPI_File_read_at(file, 0, into, RECORDS, type, status);
    if (form == AT_ALL) MPI_File_read_at_all(file, 0, into, RECORDS, type, status);
    if (form == IREAD) MPI_File_iread_at(file, 0, into, RECORDS, type, &request);
    if (form == IREAD_ALL) MPI_File_iread_all(file, into, RECORDS, type, &request);
    if (form == SPLIT) MPI_File_read_all_begin(file, into, RECORDS, type), MPI_File_read_all_end(file, into, status);
    if (form == INDIVIDUAL) MPI_File_read(file, into, RECORDS, type, status);
    /* At the shared pointer only the last rank reads. */
    int count = rank == size - 1 ? RECORDS : 0;
    if (form == SHARED) MPI_File_read_shared(file, into, count, type, status);
    if (form == ISHARED) MPI_File_iread_shared(file, into, count, type, &request);
    if (form == ORDERED) MPI_File_read_ordered(file, into, count, type, status);
    if (request != MPI_REQUEST_NULL) MPI_Wait(&request, status);
}

/* The file is cut short by one byte at a time. */
static void check_every_length(const char *representation, int tag_bytes, int long_bytes, int double_bytes) {
    int stored[ELEMENTS] = {tag_bytes, long_bytes, long_bytes, long_bytes, double_bytes};
    struct record data[RECORDS] = {{1, {2, -3, 4}, 5.5}, {-6, {7, 8, 9}, 1e10}, {11, {12, 13, -14}, -15}};
    MPI_Datatype type = record_type();
    MPI_Offset len;
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "short", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, representation, MPI_INFO_NULL);
    MPI_Aint unit;
    MPI_File_get_type_extent(file, MPI_BYTE, &unit);
    CHECK_EQ(unit, 1);
    MPI_File_write_at_all(file, 0, data, rank ? 0 : RECORDS, type, MPI_STATUS_IGNORE);
    for (MPI_File_get_size(file, &len); len >= 0; len--) {
        int whole = 0;
        MPI_File_set_size(file, len);
        for (int end = 0; whole < RECORDS * ELEMENTS && (end += stored[whole % ELEMENTS]) <= len;) whole++;
        for (int form = 0; form < FORMS; form++) {
            struct record found[RECORDS], expected[RECORDS];
            int count, due = form >= SHARED && rank != size - 1 ? 0 : whole;
            MPI_Status status;
            memset(found, 0x55, sizeof found), memset(expected, 0x55, sizeof expected);
            for (int i = 0; i < due; i++) memcpy(element(expected, i), element(data, i), native_size(i));
            read_by(form, file, found, type, &status);
            MPI_Get_elements(&status, type, &count);
            if (count != due || memcmp(found, expected, sizeof found))
                FAIL("form %d read %d of %d elements in %lld bytes of %s", form, count, due, (long long)len, representation);
        }
    }
    MPI_File_close(&file);
}

static int padded_but_bytes(MPI_Datatype type, MPI_Aint *extent, void *state) {
    return (type == MPI_BYTE ? native_extent : padded_extent)(type, extent, state);
}

CASE(a_converted_read_gives_every_whole_value_before_the_end) {
    MPI_Register_datarep("padded", unpad, pad, padded_but_bytes, NULL);
    MPI_Register_datarep("copied", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, native_extent, NULL);
    check_every_length("external32", 2, 4, 8);
    check_every_length("padded", 3, 9, 9);
    check_every_length("copied", 2, 8, 8);
}

/* Signalling NaNs, infinities and subnormals are only moved, and the sums are exact. */
CASE(files_and_windows_raise_no_floating_point_flag) {
    enum { COUNT = 3001 };
    static uint64_t odd[COUNT], back[COUNT];
    static double ones[COUNT];
    static const uint64_t ODD[] = {0x7ff0000000000001, 0x7ff0000000000000, 1, 0x7f8000017f800001, 0x7fff};
    for (int i = 0; i < COUNT; i++) odd[i] = ODD[i % LENGTH(ODD)], ones[i] = 1;
    feclearexcept(FE_ALL_EXCEPT);

    MPI_File file;
    MPI_Datatype reals[] = {MPI_FLOAT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_LONG_DOUBLE};
    MPI_File_open(WORLD, "odd", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_atomicity(file, 1);
    for (int i = 0; i < LENGTH(reals); i++) {
        MPI_File_set_view(file, 0, reals[i], reals[i], "external32", MPI_INFO_NULL);
        SUCCEEDS(MPI_File_write_at_all(file, 0, odd, COUNT / 2, reals[i], MPI_STATUS_IGNORE));
        SUCCEEDS(MPI_File_read_at_all(file, 0, back, COUNT / 2, reals[i], MPI_STATUS_IGNORE));
        CHECK(reals[i] == MPI_LONG_DOUBLE || !memcmp(back, odd, COUNT));
    }
    MPI_File_close(&file);

    for (int allocated = 0; allocated < 2; allocated++) {
        uint64_t *mine = zeroed(2 * COUNT, 8);
        MPI_Datatype every_other;
        MPI_Win win;
        MPI_Type_vector(COUNT, 1, 2, MPI_DOUBLE, &every_other);
        MPI_Type_commit(&every_other);
        if (allocated) MPI_Win_allocate(2 * sizeof odd, 8, MPI_INFO_NULL, WORLD, &mine, &win);
        else MPI_Win_create(mine, 2 * sizeof odd, 8, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Accumulate(odd, COUNT, MPI_DOUBLE, 0, 1, 1, every_other, MPI_REPLACE, win);
        MPI_Accumulate(ones, COUNT, MPI_DOUBLE, 0, 0, 1, every_other, MPI_SUM, win);
        MPI_Get_accumulate(NULL, 0, MPI_DOUBLE, back, COUNT, MPI_DOUBLE, 0, 1, 1, every_other, MPI_NO_OP, win);
        MPI_Win_unlock(0, win);
        CHECK(!memcmp(back, odd, sizeof odd));
        MPI_Win_free(&win);
    }
    CHECK_EQ(fetestexcept(FE_ALL_EXCEPT), 0);
}
