/* What the peers' headers declare beyond the standard ABI. */
#include "check.h"

static void statuses(void) {
    MPI_Status status, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_F08_status f08;
    int count;
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 9, &count, 1, MPI_INT, 0, 9, MPI_COMM_SELF, &status);
    SUCCEEDS(MPI_Status_c2f(&status, fortran));
    CHECK_EQ(fortran[MPI_F_TAG], 9);
    SUCCEEDS(MPI_Status_f2f08(fortran, &f08));
    CHECK_EQ(f08.MPI_TAG, 9);
    SUCCEEDS(MPI_Status_f082c(&f08, &back));
    back.MPI_TAG++;
    SUCCEEDS(MPI_Status_c2f08(&back, &f08));
    SUCCEEDS(MPI_Status_f082f(&f08, fortran));
    SUCCEEDS(MPI_Status_f2c(fortran, &status));
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_TAG == 10 && count == 1);
    CHECK(MPI_F_STATUS_IGNORE && MPI_F_STATUS_IGNORE != MPI_F_STATUSES_IGNORE);
    CHECK(MPI_F08_STATUS_IGNORE && MPI_F08_STATUS_IGNORE != MPI_F08_STATUSES_IGNORE);
}

static void removed(void) {
    MPI_Datatype padded;
    MPI_Aint extent;
    MPI_Type_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 24}, (MPI_Datatype[]){MPI_INT, MPI_UB}, &padded);
    MPI_Type_extent(padded, &extent);
    CHECK_EQ(extent, 24);
}

static void predefined_callbacks(void) {
    MPI_Comm copy;
    int key, found, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, &key);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(MPI_Comm_f2c(MPI_Comm_c2f(copy)), key, &value, &found);
    CHECK(found && value == &key);
}

CASE(everything) {
    statuses();
    removed();
    predefined_callbacks();
}
