/* A profiler in C, which prints the calls that it sees. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WRAP(name, parameters, arguments, check) \
    int name parameters {                        \
        if (!(check)) abort();                   \
        fputs("C: " #name "\n", stderr);         \
        return P##name arguments;                \
    }

/* A call of the profiler's own, in the middle of a Fortran one, follows C's rules. */
static int gets_a_pointer(void) {
    int *bound = NULL, found;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found);
    return found && *bound >= 32767;
}

WRAP(MPI_Init, (int *argc, char ***argv), (argc, argv), 1)
WRAP(MPI_Barrier, (MPI_Comm comm), (comm), comm == MPI_COMM_WORLD)
WRAP(MPI_Irecv, (void *into, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Request *request),
     (into, count, type, source, tag, comm, request), type == MPI_INTEGER)
WRAP(MPI_Wait, (MPI_Request *request, MPI_Status *status), (request, status), status == MPI_STATUS_IGNORE)
WRAP(MPI_Allreduce, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
     (in, out, count, type, op, comm), in == MPI_IN_PLACE)
WRAP(MPI_Comm_create_keyval,
     (MPI_Comm_copy_attr_function *copy, MPI_Comm_delete_attr_function *erase, int *key, void *state),
     (copy, erase, key, state), 1)
WRAP(MPI_Comm_get_attr, (MPI_Comm comm, int key, void *value, int *found), (comm, key, value, found), gets_a_pointer())
WRAP(MPI_Finalize, (void), (), 1)
