/* Mistakes that `mpiexec --check` must find, and a correct program that comes near each. */
#include "check.h"

enum { MANY = 100000 };
static int data[8], out[8];
static MPI_Request request, other;

CASE(kinds_differ) { rank ? MPI_Barrier(WORLD) : MPI_Bcast(data, 1, MPI_INT, 0, WORLD); }

CASE(roots_differ) { MPI_Bcast(data, 1, MPI_INT, rank == 1, WORLD); }

CASE(ops_differ) { MPI_Allreduce(data, out, 1, MPI_INT, rank ? MPI_SUM : MPI_MAX, WORLD); }

CASE(lengths_differ) {
    MPI_Ibcast(data, 1 + rank, MPI_INT, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(one_rank_makes_a_communicator) {
    MPI_Comm copy;
    if (rank == 0) MPI_Comm_dup(WORLD, &copy);
}

CASE(a_block_is_short) {
    MPI_Gatherv(data, 1, MPI_INT, out, (int[]){1, 2}, (int[]){0, 1}, MPI_INT, 0, WORLD);
}

CASE(send_buffer_changes) {
    if (rank == 1) MPI_Recv(data, 2, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) return;
    MPI_Isend(data, 2, MPI_INT, 1, 7, WORLD, &request);
    data[1]++;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

CASE(collective_buffer_changes) {
    MPI_Iallreduce(data, out, 2, MPI_INT, MPI_SUM, WORLD, &request);
    data[1] += rank;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static MPI_Datatype every_other_int(void) {
    MPI_Datatype type;
    MPI_Type_vector(3, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

CASE(receives_overlap) {
    if (rank == 0) return;
    MPI_Irecv(data, 1, every_other_int(), 0, 1, WORLD, &request);
    MPI_Recv(data + 4, 1, MPI_INT, 0, 2, WORLD, MPI_STATUS_IGNORE);
}

CASE(things_are_left) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    if (rank == 0) {
        MPI_Irecv(out, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &request);
        MPI_Send(data, 2, MPI_INT, 1, 4, copy);
    }
    if (rank == 1) MPI_Probe(0, 4, copy, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
    if (rank == 2) MPI_Send(data, 1, MPI_INT, 0, 5, WORLD);
}

CASE(none) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int *sent = ascending(MANY, 0), *received = zeroed(MANY, sizeof(int));
    MPI_Datatype strided = every_other_int();
    MPI_Irecv(out, 1, strided, previous, 0, WORLD, &request);
    MPI_Irecv(out + 1, 1, strided, previous, 0, WORLD, &other);
    for (int i = 0; i < 2; i++) MPI_Send(sent, 3, MPI_INT, next, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Wait(&other, MPI_STATUS_IGNORE);
    MPI_Type_free(&strided);

    MPI_Send_init(sent, MANY, MPI_INT, next, 1, WORLD, &request);
    for (int i = 0; i < 2; i++, sent[0]++) {
        MPI_Start(&request);
        MPI_Recv(received, MANY, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(received[0], i);
    }
    MPI_Request_free(&request);

    MPI_Comm half, across;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 9, &across);
    MPI_Iallreduce(MPI_IN_PLACE, sent, MANY, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Allreduce(&rank, out, 1, MPI_INT, MPI_MAX, across);
    MPI_Gather(&rank, 1, MPI_INT, received, 1, MPI_INT, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sent[1], size);
    MPI_Comm_free(&across);
    MPI_Comm_free(&half);
    free(sent);
    free(received);
}
