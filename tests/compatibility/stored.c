/* A release writes files through MPI-IO, on 3 ranks, and tunes itself. Every later one must read the results. */
#include "../c/variables.h"

#include <stddef.h>

enum { RECORDS = 5 };
static const char *const REPRESENTATIONS[] = {"native", "internal", "external32"};

struct record {
    char letter;
    short small;
    int middle;
    long large;
    float single;
    double precise;
};

static struct record record_at(int index) {
    int n = RECORDS * rank + index;
    return (struct record){'a' + n, -n, 1000 * n, -100000L * n, n / 4.f, n / 3.};
}

static MPI_Datatype record_type(void) {
#define AT(field) offsetof(struct record, field)
    MPI_Aint offsets[] = {AT(letter), AT(small), AT(middle), AT(large), AT(single), AT(precise)};
    MPI_Datatype type, types[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_FLOAT, MPI_DOUBLE};
    MPI_Type_create_struct(LENGTH(types), (int[]){1, 1, 1, 1, 1, 1}, offsets, types, &type);
    MPI_Type_commit(&type);
    return type;
}

/* The ranks' records alternate in the file. */
static MPI_File open_with_view(const char *representation, int mode, MPI_Datatype type) {
    MPI_File file;
    MPI_Datatype own;
    MPI_Type_create_subarray(1, &size, (int[]){1}, &rank, MPI_ORDER_C, type, &own);
    MPI_Type_commit(&own);
    SUCCEEDS(MPI_File_open(WORLD, representation, mode, MPI_INFO_NULL, &file));
    SUCCEEDS(MPI_File_set_view(file, 0, type, own, representation, MPI_INFO_NULL));
    return file;
}

CASE(writes) {
    struct record records[RECORDS];
    for (int i = 0; i < RECORDS; i++) records[i] = record_at(i);
    MPI_Datatype type = record_type();
    for (int i = 0; i < LENGTH(REPRESENTATIONS); i++) {
        MPI_File file = open_with_view(REPRESENTATIONS[i], MPI_MODE_CREATE | MPI_MODE_WRONLY, type);
        SUCCEEDS(MPI_File_write_all(file, records, RECORDS, type, MPI_STATUS_IGNORE));
        SUCCEEDS(MPI_File_close(&file));
    }
}

CASE(reads) {
    MPI_Datatype type = record_type();
    for (int i = 0; i < LENGTH(REPRESENTATIONS); i++) {
        struct record records[RECORDS] = {0};
        MPI_File file = open_with_view(REPRESENTATIONS[i], MPI_MODE_RDONLY, type);
        SUCCEEDS(MPI_File_read_all(file, records, RECORDS, type, MPI_STATUS_IGNORE));
        for (int j = 0; j < RECORDS; j++) {
            struct record found = records[j], wanted = record_at(j);
#define SAME(field) CHECK(found.field == wanted.field)
            SAME(letter), SAME(small), SAME(middle), SAME(large), SAME(single), SAME(precise);
        }
        SUCCEEDS(MPI_File_close(&file));
    }
}

/* The arguments are a broadcast's length and an algorithm's counter. Rank 0 prints that. */
CASE(counts_broadcasts) {
    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle calls = started_pvar(session, arguments[1], MPI_T_PVAR_CLASS_COUNTER);
    int bytes = atoi(arguments[0]);
    MPI_Bcast(zeroed(bytes, 1), bytes, MPI_BYTE, 0, WORLD);
    if (rank == 0) printf("%lld\n", counted(session, calls));
}
