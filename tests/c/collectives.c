/* Collectives with awkward arguments, on three or more ranks. */
#include <limits.h>

#include "check.h"

/* Odd ranks count in tens, and even ranks in ones. */
struct view { MPI_Datatype type; int ints; };

static struct view my_view(void) {
    return rank % 2 ? (struct view){committed_contiguous(10, MPI_INT), 10} : (struct view){MPI_INT, 1};
}

CASE(signatures_differ_in_broadcasts) {
    struct view view = my_view();
    for (int ints = 10; ints <= 10000000; ints *= 10) {
        for (int root = 0; root < 2; root++) {
            int *data = ascending(ints, rank == root ? 0 : 5);
            MPI_Request request = MPI_REQUEST_NULL;
            if (root == 0) MPI_Bcast(data, ints / view.ints, view.type, root, WORLD);
            else MPI_Ibcast(data, ints / view.ints, view.type, root, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK_ASCENDING(data, ints, 0);
            free(data);
        }
    }
}

CASE(signatures_differ_in_allgatherv) {
    struct view view = my_view();
    for (int total = 100; total <= 10000000; total *= 10) {
        int each = total / size / 10 * 10, counts[size], places[size];
        for (int r = 0; r < size; r++) counts[r] = each / view.ints, places[r] = r * counts[r];
        int *mine = ascending(each, rank * each), *all = zeroed(total, sizeof *all);
        MPI_Allgatherv(mine, counts[rank], view.type, all, counts, places, view.type, WORLD);
        CHECK_ASCENDING(all, each * size, 0);
        free(mine), free(all);
    }
}

CASE(in_place_reduce) {
    for (int count = 1; count <= 1000000; count *= 100) {
        int *data = ascending(count, rank);
        MPI_Reduce(rank == 1 ? MPI_IN_PLACE : data, rank == 1 ? data : NULL, count, MPI_INT, MPI_SUM, 1, WORLD);
        for (int i = 0; i < count; i++) CHECK_EQ(data[i], rank == 1 ? size * i + size * (size - 1) / 2 : rank + i);
        free(data);
    }
}

CASE(in_place_alltoall) {
    for (int each = 1; each <= 100000; each *= 10) {
        int *data = ascending(each * size, rank * each * size);
        MPI_Alltoall(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, data, each, MPI_INT, WORLD);
        for (int r = 0; r < size; r++) CHECK_ASCENDING(data + r * each, each, (r * size + rank) * each);
        free(data);
    }
}

CASE(in_place_allgatherv_with_gaps) {
    for (int stride = 10; stride <= 100000; stride *= 100) {
        int counts[size], places[size], *data = zeroed(stride * size, sizeof *data);
        for (int r = 0; r < size; r++) counts[r] = stride - 1 - r, places[r] = r * stride;
        for (int i = 0; i < counts[rank]; i++) data[places[rank] + i] = places[rank] + i + 1;
        MPI_Allgatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, data, counts, places, MPI_INT, WORLD);
        for (int i = 0; i < stride * size; i++) CHECK_EQ(data[i], i % stride < counts[i / stride] ? i + 1 : 0);
        free(data);
    }
}

static void check_undisturbed(void) {
    int *got = zeroed(size, sizeof *got);
    MPI_Alltoall(ascending(size, rank * size), 1, MPI_INT, got, 1, MPI_INT, WORLD);
    for (int r = 0; r < size; r++) CHECK_EQ(got[r], r * size + rank);
}

CASE(nothing_is_counted_in_two_ways) {
    int *none = zeroed(size, sizeof *none), *some = ascending(size, 1), in, out = 0;
    struct { int *counts; MPI_Datatype type; } ways[] = {{none, MPI_INT}, {some, committed_contiguous(0, MPI_INT)}};
    for (int way = 0; way < 2; way++) {
        int *sent = ways[way].counts, *received = ways[!way].counts;
        MPI_Datatype from = ways[way].type, to = ways[!way].type;
        MPI_Scatterv(&out, sent, none, from, &in, received[rank], to, 0, WORLD);
        check_undisturbed();
        MPI_Gatherv(&out, sent[rank], from, &in, received, none, to, 1, WORLD);
        check_undisturbed();
        MPI_Alltoallv(&out, sent, none, from, &in, received, none, to, WORLD);
        check_undisturbed();
    }
    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
    check_undisturbed();
}

CASE(integers_at_their_limits) {
    enum { MOST = 300 };
    unsigned long extremes[MOST], least[MOST];
    short large[MOST], sums[MOST];
    for (int i = 0; i < MOST; i++) extremes[i] = rank == i % size ? 0 : ULONG_MAX, large[i] = SHRT_MAX - i;
    for (int count = 1; count <= MOST; count++) {
        MPI_Allreduce(extremes, least, count, MPI_UNSIGNED_LONG, MPI_MIN, WORLD);
        MPI_Allreduce(large, sums, count, MPI_SHORT, MPI_SUM, WORLD);
        for (int i = 0; i < count; i++) CHECK(least[i] == 0 && sums[i] == (short)(size * large[i]));
    }
}

/* Prints a hash of the sums, which must be the same on every rank and in every run. */
CASE(rounding) {
    uint64_t hash = 0;
    srand48(rank);
    for (int count = 1; count <= 1 << 18; count *= 8) {
        union { double value; uint64_t bits; } *data = zeroed(count, sizeof *data);
        for (int i = 0; i < count; i++) data[i].value = (drand48() - 0.5) * (1L << lrand48() % 60);
        double *first = zeroed(count, sizeof *first);
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        /* A communicator's first call must round as its later ones do. */
        MPI_Allreduce(data, first, count, MPI_DOUBLE, MPI_SUM, comm);
        for (int i = 0; i < 8; i++) MPI_Barrier(comm);
        usleep(getpid() % 7 * 300); /* The order of arrival differs from run to run. */
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, comm);
        CHECK(memcmp(first, data, count * sizeof *first) == 0);
        MPI_Comm_free(&comm);
        free(first);
        for (int i = 0; i < count; i++) hash = hash * 31 + data[i].bits;
        free(data);
    }
    printf("%llx\n", (unsigned long long)hash);
}

/* One element of this type is contiguous, and several are not. */
CASE(in_place_reduce_scatter_of_a_padded_type) {
    struct { double value; int index; } *data = zeroed(size, sizeof *data);
    for (int call = 0; call < 8; call++) {
        for (int i = 0; i < size; i++) data[i].value = 100 * i + (rank + i + call) % size, data[i].index = rank;
        MPI_Reduce_scatter_block(MPI_IN_PLACE, data, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        CHECK_EQ(data[0].value, 100 * rank + size - 1);
        CHECK_EQ((data[0].index + rank + call) % size, size - 1);
    }
    free(data);
}

CASE(a_gathered_block_that_is_too_long_fails_a_root_that_comes_last) {
    int block[2] = {0}, *all = zeroed(size, sizeof *all);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 8; i++) MPI_Barrier(WORLD);
    if (rank == 0) usleep(50000);
    int class, code = MPI_Gather(block, rank == 1 ? 2 : 1, MPI_INT, all, 1, MPI_INT, 0, WORLD);
    MPI_Error_class(code, &class);
    CHECK_EQ(class, rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    free(all);
}

/* The standard forbids this, but programs do it. */
CASE(a_receive_count_may_be_larger_than_what_is_sent) {
    enum { SENT = 10 };
    for (int room = 12; room < 20000; room *= 10) {
        int *out = zeroed(size * SENT, sizeof *out), *in = zeroed(size * room, sizeof *in);
        for (int i = 0; i < size * SENT; i++) out[i] = 1000 * rank + i;
        for (int root = 0; root < size; root++) {
            MPI_Gather(out, SENT, MPI_INT, in, room, MPI_INT, root, WORLD);
            for (int i = 0; rank == root && i < size * SENT; i++)
                CHECK_EQ(in[i / SENT * room + i % SENT], 1000 * (i / SENT) + i % SENT);
            MPI_Scatter(out, SENT, MPI_INT, in, room, MPI_INT, root, WORLD);
            for (int i = 0; i < SENT; i++) CHECK_EQ(in[i], 1000 * root + rank * SENT + i);
            MPI_Alltoall(out, SENT, MPI_INT, in, room, MPI_INT, WORLD);
            for (int i = 0; i < size * SENT; i++)
                CHECK_EQ(in[i / SENT * room + i % SENT], 1000 * (i / SENT) + rank * SENT + i % SENT);
        }
        free(out), free(in);
    }
}

CASE(balanced_dims) {
    int dims[3] = {0};
    MPI_Dims_create(16, 3, dims);
    CHECK(dims[0] == 4 && dims[1] == 2 && dims[2] == 2);
}

CASE(ibarrier_waits_for_the_last_rank) {
    enum { IN_FLIGHT = 8 };
    MPI_Request requests[IN_FLIGHT];
    int index, over;
    for (int last = 0; last < size; last++) {
        /* The last rank enters only when all the others have entered, and tested in vain. */
        for (int r = 1; rank == last && r < size; r++)
            MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < IN_FLIGHT; i++) MPI_Ibarrier(WORLD, &requests[i]);
        if (rank != last) {
            for (int i = 0; i < 20; i++, usleep(500)) {
                MPI_Testany(IN_FLIGHT, requests, &index, &over, MPI_STATUS_IGNORE);
                CHECK(!over);
            }
            MPI_Send(NULL, 0, MPI_INT, last, 0, WORLD);
        }
        for (int i = 0; i < IN_FLIGHT; i++) MPI_Wait(&requests[(i + rank) % IN_FLIGHT], MPI_STATUS_IGNORE);
    }
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void never(void *in, void *inout, int *count, MPI_Datatype *type) {
    FAIL("the wrong operation ran on %d elements", *count);
}

CASE(a_freed_op_finishes_its_work) {
    enum { COUNT = 100000 };
    int *data = ascending(COUNT, 0);
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(add, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, data, COUNT, MPI_INT, op, WORLD, &request);
    MPI_Op_free(&op);
    CHECK(op == MPI_OP_NULL);
    MPI_Op_create(never, 1, &op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], i * size);
}

CASE(a_bystander_of_a_reduction_passes_nothing) {
    MPI_Comm group, inter;
    int value = rank, sum = -1, last = size - 1;
    MPI_Comm_split(WORLD, rank == last, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == last ? 0 : last, 0, &inter);
    if (rank == last) MPI_Reduce(&value, NULL, 1, MPI_INT, MPI_SUM, 0, inter);
    else if (rank == 0) MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, MPI_ROOT, inter);
    else SUCCEEDS(MPI_Reduce(NULL, NULL, -1, MPI_DATATYPE_NULL, MPI_OP_NULL, MPI_PROC_NULL, inter));
    CHECK_EQ(sum, rank == 0 ? last : -1);
}

/* Each rank is late in turn, so that calls end both at once and after a wait. */
CASE(short_and_long_collectives_take_turns) {
    enum { ROUNDS = 60, LONGEST = 100000 };
    for (int round = 0; round < ROUNDS; round++) {
        int root = round % size, count = round % 3 ? round : LONGEST - round, sums[2] = {rank, round}, greatest = -1;
        int *data = ascending(count, rank == root ? round : -1);
        MPI_Request barriers[2];
        if (rank == round / 2 % size) usleep(200);
        if (round % 4 == 0) MPI_Ibarrier(WORLD, barriers), MPI_Ibarrier(WORLD, barriers + 1);
        MPI_Bcast(data, count, MPI_INT, root, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, WORLD);
        MPI_Reduce(&rank, &greatest, 1, MPI_INT, MPI_MAX, root, WORLD);
        round % 4 == 0 ? MPI_Waitall(2, barriers, MPI_STATUSES_IGNORE) : MPI_Barrier(WORLD);
        CHECK_ASCENDING(data, count, round);
        CHECK_EQ(sums[0], size * (size - 1) / 2);
        CHECK_EQ(sums[1], size * round);
        CHECK_EQ(greatest, rank == root ? size - 1 : -1);
        free(data);
    }
}

CASE(a_leaders_bad_argument_fails_its_whole_group) {
    MPI_Comm inter;
    return_errors();
    FAILS(MPI_Intercomm_create(WORLD, 1, WORLD, size, 0, &inter), MPI_ERR_RANK, "there is no rank");
    FAILS(MPI_Intercomm_create(WORLD, 0, MPI_COMM_NULL, 0, 0, &inter), MPI_ERR_COMM, "MPI_COMM_NULL");
}
