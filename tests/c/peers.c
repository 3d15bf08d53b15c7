/* Built with MPICH's or Open MPI's header and library, and run on Convoy. It uses each thing in
 * which the ABIs differ. */
#define OMPI_OMIT_MPI1_COMPAT_DECLS 0
#include "check.h"
#include <stdint.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static void is_on_convoy(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    CHECK(!strncmp(version, "Convoy", 6));
}

static void statuses(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, in[4], count, flag;
    MPI_Request requests[3];
    MPI_Status all[3];
    MPI_Irecv(in, 4, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, next, 8, WORLD, &requests[1]);
    MPI_Isend(ascending(3, rank), 3, MPI_INT, next, 7, WORLD, &requests[2]);
    MPI_Cancel(&requests[1]);
    MPI_Waitall(3, requests, all);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);
    CHECK(all[0].MPI_SOURCE == previous && all[0].MPI_TAG == 7);
    MPI_Get_count(&all[0], MPI_INT, &count);
    CHECK_EQ(count, 3);
    CHECK_ASCENDING(in, 3, previous);

    MPI_Count bytes;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Status_set_elements_x(&all[1], MPI_BYTE, 5LL << 32 | 9);
    MPI_Status_c2f(&all[1], fortran);
    MPI_Status_f2c(fortran, &all[2]);
    MPI_Get_elements_x(&all[2], MPI_BYTE, &bytes);
    MPI_Test_cancelled(&all[2], &flag);
    CHECK(flag && bytes == (5LL << 32 | 9));
    SUCCEEDS(MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE));
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_LONG);
    for (int i = 0; i < *count; i++) ((long *)inout)[i] += ((long *)in)[i];
}

static void reductions(void) {
    struct { double value; int rank; } pair = {rank, rank};
    MPI_Allreduce(MPI_IN_PLACE, &pair, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK_EQ(pair.rank, size - 1);
    long total = 1;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_LONG, MPI_Op_f2c(MPI_Op_c2f(op)), WORLD);
    CHECK_EQ(total, size);
}

static void attributes(void) {
    int copied, dropped, flag, *value;
    MPI_Comm duplicate;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &copied, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(WORLD, copied, &rank);
    MPI_Comm_set_attr(WORLD, dropped, &rank);
    MPI_Comm_dup(WORLD, &duplicate);
    MPI_Comm_get_attr(duplicate, copied, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm_get_attr(duplicate, dropped, &value, &flag);
    CHECK(!flag);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &flag);
    CHECK(flag && *value >= 32767);
    MPI_Comm_free(&duplicate);
    CHECK(duplicate == MPI_COMM_NULL);
}

static void unweighted_graph(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, in, out, weighted;
    MPI_Comm ring;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, MPI_UNWEIGHTED, 1, &next, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
    CHECK(in == 1 && !weighted);
}

static MPI_File blamed;
static void note_file(MPI_File *file, int *code, ...) { blamed = *file; }

static void files(void) {
    MPI_File file;
    MPI_Errhandler handler;
    memset(&file, 0xff, sizeof file);
    SUCCEEDS(MPI_File_open(WORLD, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file);
    MPI_File_create_errhandler(note_file, &handler);
    MPI_File_set_errhandler(file, handler);
    MPI_File_call_errhandler(file, MPI_ERR_IO);
    CHECK(blamed == file);
    MPI_File_close(&file);
    CHECK(file == MPI_FILE_NULL);
}

static void removed_functions(void) {
    MPI_Datatype type, members[] = {MPI_LB, MPI_INT, MPI_UB};
    MPI_Aint displacements[] = {-4, 0, 20}, lb, ub, extent;
    MPI_Type_struct(3, (int[]){1, 2, 1}, displacements, members, &type);
    MPI_Type_lb(type, &lb);
    MPI_Type_ub(type, &ub);
    MPI_Type_extent(type, &extent);
    CHECK(lb == -4 && ub == 20 && extent == 24);
}

static void half_floats(void) {
    enum { ONE = 0x3c00 };
    const uint16_t sums[] = {0, ONE, 0x4000, 0x4200, 0x4400};
    uint16_t half = ONE;
    MPI_Allreduce(MPI_IN_PLACE, &half, 1, MPIX_C_FLOAT16, MPI_SUM, WORLD);
    CHECK_EQ(half, sums[size]);

    int count;
    MPI_Datatype pair, member;
    MPI_Type_contiguous(2, MPIX_C_FLOAT16, &pair);
    MPI_Type_get_contents(pair, 1, 0, 1, &count, NULL, &member);
    CHECK(member == MPIX_C_FLOAT16 && MPI_Type_f2c(MPI_Type_c2f(member)) == member);
#ifdef OPEN_MPI
    CHECK_EQ(MPI_Type_c2f(MPIX_C_FLOAT16), 74);
#endif
}

static void classes_of_extensions(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(MPIX_ERR_REVOKED, &class);
    MPI_Error_string(MPIX_ERR_REVOKED, text, &length);
    CHECK(class == MPIX_ERR_REVOKED && strstr(text, "_ERR_REVOKED"));
}

static void wrong_handles(void) {
    int count;
    return_errors();
    FAILS(MPI_Type_size((MPI_Datatype)MPI_SUM, &count), MPI_ERR_TYPE, "is no datatype");
    FAILS(MPI_Type_size((MPI_Datatype)0x12345600, &count), MPI_ERR_TYPE, "is no datatype");
    FAILS(MPI_Comm_size(MPI_COMM_NULL, &count), MPI_ERR_COMM, "MPI_COMM_NULL");
    FAILS(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
#ifdef MPICH
    FAILS(MPIX_Waitall_enqueue(0, NULL, NULL), MPI_ERR_UNSUPPORTED_OPERATION, "MPIX_Waitall_enqueue");
#endif
}

CASE(everything) {
    is_on_convoy();
    statuses();
    reductions();
    attributes();
    unweighted_graph();
    files();
    removed_functions();
    half_floats();
    classes_of_extensions();
    wrong_handles();
}
