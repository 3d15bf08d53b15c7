/* What the tests of fault tolerance share. */
#pragma once
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

/* Whether a call has succeeded. Only a failure or a revocation may keep it from that. */
#define WORKS(call) works(call, #call)

static inline int works(int code, const char *call) {
    int class = class_of(code), length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &length);
    if (code && class != MPIX_ERR_PROC_FAILED && class != MPIX_ERR_REVOKED) FAIL("%s gave %s", call, text);
    return !code;
}

static inline int size_of(MPI_Comm comm) {
    int count;
    SUCCEEDS(MPI_Comm_size(comm, &count));
    return count;
}

static inline int rank_in(MPI_Comm comm) {
    int own;
    SUCCEEDS(MPI_Comm_rank(comm, &own));
    return own;
}

static inline int failed_count(MPI_Comm comm) {
    MPI_Group failed;
    int count;
    SUCCEEDS(MPIX_Comm_get_failed(comm, &failed));
    MPI_Group_size(failed, &count);
    MPI_Group_free(&failed);
    return count;
}

static inline void await_failures(MPI_Comm comm, int count) {
    while (failed_count(comm) < count) usleep(100);
}

static inline MPI_Comm shrunk(MPI_Comm comm) {
    MPI_Comm survivors;
    SUCCEEDS(MPIX_Comm_shrink(comm, &survivors));
    return survivors;
}
