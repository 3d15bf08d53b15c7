/* Rank r gives the values GIVEN(r, 0), GIVEN(r, 1) and so on. */
#define GIVEN(r, i) (100 * (r) + (i) + 1)
enum { MOST_RANKS = 8 };

static int given[MOST_RANKS], got[MOST_RANKS];
/* One element for each rank, in reverse order. */
static Count ones[MOST_RANKS];
static Displacement reversed[MOST_RANKS], reversed_bytes[MOST_RANKS];
static MPI_Datatype ints[MOST_RANKS];

static void prepare_blocks(int blocks) {
    CHECK(blocks <= MOST_RANKS);
    for (int i = 0; i < blocks; i++) {
        given[i] = GIVEN(rank, i), ones[i] = 1, ints[i] = MPI_INT;
        reversed[i] = blocks - 1 - i, reversed_bytes[i] = reversed[i] * sizeof(int);
    }
}

static int sum_below(int ranks, int i) { return ranks ? GIVEN(ranks - 1, i) + sum_below(ranks - 1, i) : 0; }

/* Each form leaves `expected`, an expression in i, in the first `count` places of `got`. */
#define IN_EACH_FORM(blocking, nonblocking, count, expected, ...)                              \
    for (int form = 0; form < 3; form++) {                                                     \
        memset(got, 0, sizeof got);                                                            \
        if (form == 0) TWIN(blocking)(__VA_ARGS__);                                            \
        if (form == 1) TWIN(nonblocking)(__VA_ARGS__, &request), finish();                     \
        if (form == 2) TWIN(blocking##_init)(__VA_ARGS__, MPI_INFO_NULL, &request), start_and_finish(); \
        for (int i = 0; i < (count); i++) CHECK_EQ(got[i], expected);                          \
    }

CASE(collectives_move_data) {
    int root = size - 1, last = size - 1, at_root = rank == root ? size : 0;
    prepare_blocks(size);
    IN_EACH_FORM(Bcast, Ibcast, at_root ? 0 : 2, GIVEN(root, i), at_root ? given : got, 2, MPI_INT, root, WORLD)
    IN_EACH_FORM(Gather, Igather, at_root, GIVEN(i, 0), given, 1, MPI_INT, got, 1, MPI_INT, root, WORLD)
    IN_EACH_FORM(Gatherv, Igatherv, at_root, GIVEN(last - i, 0), given, 1, MPI_INT, got, ones, reversed, MPI_INT, root, WORLD)
    IN_EACH_FORM(Scatter, Iscatter, 1, GIVEN(root, rank), given, 1, MPI_INT, got, 1, MPI_INT, root, WORLD)
    IN_EACH_FORM(Scatterv, Iscatterv, 1, GIVEN(root, last - rank), given, ones, reversed, MPI_INT, got, 1, MPI_INT, root, WORLD)
    IN_EACH_FORM(Allgather, Iallgather, size, GIVEN(i, 0), given, 1, MPI_INT, got, 1, MPI_INT, WORLD)
    IN_EACH_FORM(Allgatherv, Iallgatherv, size, GIVEN(last - i, 0), given, 1, MPI_INT, got, ones, reversed, MPI_INT, WORLD)
    IN_EACH_FORM(Alltoall, Ialltoall, size, GIVEN(i, rank), given, 1, MPI_INT, got, 1, MPI_INT, WORLD)
    IN_EACH_FORM(Alltoallv, Ialltoallv, size, GIVEN(last - i, last - rank), given, ones, reversed, MPI_INT, got, ones,
                 reversed, MPI_INT, WORLD)
    IN_EACH_FORM(Alltoallw, Ialltoallw, size, GIVEN(last - i, last - rank), given, ones, reversed_bytes, ints, got, ones,
                 reversed_bytes, ints, WORLD)
}

static void add(void *in, void *out, Count *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    for (int i = 0; i < *count; i++) ((int *)out)[i] += ((int *)in)[i];
}

CASE(collectives_reduce) {
    MPI_Op op;
    int commutes;
    prepare_blocks(size);
    TWIN(Op_create)(add, 0, &op);
    MPI_Op_commutative(op, &commutes);
    CHECK(!commutes);
    IN_EACH_FORM(Reduce, Ireduce, rank == 1 ? 2 : 0, sum_below(size, i), given, got, 2, MPI_INT, op, 1, WORLD)
    IN_EACH_FORM(Allreduce, Iallreduce, 2, sum_below(size, i), given, got, 2, MPI_INT, op, WORLD)
    IN_EACH_FORM(Scan, Iscan, 2, sum_below(rank + 1, i), given, got, 2, MPI_INT, op, WORLD)
    IN_EACH_FORM(Exscan, Iexscan, rank ? 2 : 0, sum_below(rank, i), given, got, 2, MPI_INT, MPI_SUM, WORLD)
    IN_EACH_FORM(Reduce_scatter, Ireduce_scatter, 1, sum_below(size, rank), given, got, ones, MPI_INT, MPI_SUM, WORLD)
    IN_EACH_FORM(Reduce_scatter_block, Ireduce_scatter_block, 1, sum_below(size, rank), given, got, 1, MPI_INT, op, WORLD)
    TWIN(Reduce_local)(given, got, 1, MPI_INT, op);
    CHECK_EQ(got[0], sum_below(size, rank) + given[0]);
    TWIN(Reduce_scatter_block)(MPI_IN_PLACE, given, 1, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < size; i++) CHECK_EQ(given[i], i ? GIVEN(rank, i) : sum_below(size, rank));
    MPI_Op_free(&op);
}

CASE(collectives_reach_neighbours) {
    MPI_Comm ring;
    MPI_Aint bytes[] = {sizeof(int), 0};
    int beside[] = {PREVIOUS, NEXT};
    prepare_blocks(2);
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    IN_EACH_FORM(Neighbor_allgather, Ineighbor_allgather, 2, GIVEN(beside[i], 0), given, 1, MPI_INT, got, 1, MPI_INT, ring)
    IN_EACH_FORM(Neighbor_allgatherv, Ineighbor_allgatherv, 2, GIVEN(beside[1 - i], 0), given, 1, MPI_INT, got, ones,
                 reversed, MPI_INT, ring)
    IN_EACH_FORM(Neighbor_alltoall, Ineighbor_alltoall, 2, GIVEN(beside[i], 1 - i), given, 1, MPI_INT, got, 1, MPI_INT, ring)
    IN_EACH_FORM(Neighbor_alltoallv, Ineighbor_alltoallv, 2, GIVEN(beside[1 - i], 1 - i), given, ones, reversed, MPI_INT,
                 got, ones, reversed, MPI_INT, ring)
    IN_EACH_FORM(Neighbor_alltoallw, Ineighbor_alltoallw, 2, GIVEN(beside[1 - i], 1 - i), given, ones, bytes, ints, got,
                 ones, bytes, ints, ring)
    MPI_Comm_free(&ring);
}
