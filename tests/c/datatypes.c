/* Datatypes in messages from rank 0 to rank 1. */
#include "check.h"

CASE(overlapping_extents) {
    MPI_Datatype narrow;
    MPI_Type_create_resized(committed_contiguous(8, MPI_INT), 0, sizeof(int), &narrow);
    MPI_Datatype two = committed_contiguous(2, narrow);
    if (rank == 0) {
        MPI_Send(ascending(16, 0), 1, two, 1, 0, WORLD);
    } else {
        int got[16];
        MPI_Recv(got, 16, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(got, 8, 0);
        CHECK_ASCENDING(got + 8, 8, 1);
    }
}

CASE(empty_types) {
    MPI_Datatype types[2];
    MPI_Type_indexed(1, (int[]){0}, (int[]){5}, MPI_INT, &types[0]);
    MPI_Type_create_hvector(0, 3, 40, MPI_DOUBLE, &types[1]);
    for (int i = 0; i < LENGTH(types); i++) {
        int bytes, count, untouched = 7;
        MPI_Aint lb, extent;
        MPI_Status status;
        MPI_Type_commit(&types[i]);
        MPI_Type_size(types[i], &bytes);
        MPI_Type_get_extent(types[i], &lb, &extent);
        CHECK(bytes == 0 && lb == 0 && extent == 0);
        MPI_Sendrecv(&rank, 3, types[i], !rank, 0, &untouched, 3, types[i], !rank, 0, WORLD, &status);
        MPI_Get_count(&status, types[i], &count);
        CHECK(count == 0 && untouched == 7);
    }
}

CASE(elements_straddle_fragments) {
    struct item { int small; uint64_t large; };
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct item, large)},
                           (MPI_Datatype[]){MPI_INT, MPI_UINT64_T}, &type);
    MPI_Type_commit(&type);
    const int counts[] = {1, 342, 1366, 2731, 5461, 5462, 20705, 21846, 349526, 1000003};
    for (int c = 0; c < LENGTH(counts); c++) {
        int count = counts[c];
        struct item *items = zeroed(count + 1, sizeof *items);
        if (rank == 0) {
            for (int i = 0; i < count; i++) items[i] = (struct item){~i, i * 0x9e3779b97f4a7c15};
            MPI_Send(items, count, type, 1, 0, WORLD);
        } else {
            MPI_Recv(items, count + 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < count; i++) CHECK(items[i].small == ~i && items[i].large == i * 0x9e3779b97f4a7c15);
            CHECK(items[count].small == 0 && items[count].large == 0);
        }
        free(items);
    }
}
