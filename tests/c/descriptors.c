/* Calls mpi_f08's routines with the array descriptors of compilers that need not be installed. */
#include "check.h"

#include <stdint.h>

/* A CFI_cdesc_t of one dimension, as flang lays it out. */
struct descriptor {
    void *first;
    size_t size;
    int version;
    unsigned char rank, type, attribute, extra;
    intptr_t lower, extent, distance;
};

enum { FLANG_VERSION = 20240719, FLANG_INT32 = 9 };

typedef void allreduce(struct descriptor *, struct descriptor *, MPI_Fint *count, MPI_Fint *type, MPI_Fint *op,
                       MPI_Fint *comm, MPI_Fint *ierror);
allreduce MPI_Allreduce_cfi, pmpi_allreduce_f08ts_;

/* Sums the first three of `values`, backwards, into every other one of the rest. */
static int sum(allreduce *routine, int version, int values[9]) {
    struct descriptor in = {values + 2, sizeof(int), version, 1, FLANG_INT32, .extent = 3, .distance = -4};
    struct descriptor out = {values + 3, sizeof(int), version, 1, FLANG_INT32, .extent = 3, .distance = 8};
    MPI_Fint count = 3, type = MPI_Type_c2f(MPI_INT), op = MPI_Op_c2f(MPI_SUM), comm = MPI_Comm_c2f(WORLD), ierror;
    routine(&in, &out, &count, &type, &op, &comm, &ierror);
    return ierror;
}

/* A profiler that replaces the second routine's public name passes the descriptor on as it came. */
CASE(flangs_are_read) {
    allreduce *routines[] = {MPI_Allreduce_cfi, pmpi_allreduce_f08ts_};
    for (int i = 0; i < LENGTH(routines); i++) {
        int values[9] = {1, 2, 3}, expected[9] = {1, 2, 3, 3 * size, 0, 2 * size, 0, size, 0};
        SUCCEEDS(sum(routines[i], FLANG_VERSION, values));
        CHECK(!memcmp(values, expected, sizeof values));
    }
}

CASE(unknown_ones_are_refused) {
    return_errors();
    FAILS(sum(MPI_Allreduce_cfi, 2, (int[9]){0}), MPI_ERR_BUFFER, "cannot read this compiler's array descriptors");
}
