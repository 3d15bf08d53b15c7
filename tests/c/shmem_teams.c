/* OpenSHMEM's teams, contexts and collectives. */
#include "pes.h"
#include <complex.h>

enum { MOST_PES = 8 };

static shmem_team_t split(shmem_team_t parent, int start, int stride, int count) {
    shmem_team_t team;
    CHECK_EQ(shmem_team_split_strided(parent, start, stride, count, NULL, 0, &team), 0);
    return team;
}

PE_CASE(a_split_numbers_its_members) {
    shmem_team_t odd = split(SHMEM_TEAM_WORLD, 1, 2, size / 2), reversed = split(SHMEM_TEAM_WORLD, size - 1, -1, size);
    CHECK_EQ(odd != SHMEM_TEAM_INVALID, rank % 2);
    CHECK_EQ(shmem_team_my_pe(odd), rank % 2 ? rank / 2 : -1);
    CHECK_EQ(shmem_team_n_pes(odd), rank % 2 ? size / 2 : -1);
    CHECK_EQ(shmem_team_my_pe(reversed), size - 1 - rank);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, odd), -1);
    CHECK_EQ(shmem_team_translate_pe(SHMEM_TEAM_SHARED, shmem_team_my_pe(SHMEM_TEAM_SHARED), SHMEM_TEAM_WORLD), rank);
    if (rank % 2) {
        CHECK_EQ(shmem_team_translate_pe(odd, 0, reversed), size - 2);
        shmem_team_t last = split(odd, size / 2 - 1, 1, 1);
        CHECK_EQ(shmem_team_translate_pe(last, 0, SHMEM_TEAM_WORLD), rank / 2 == size / 2 - 1 ? rank : -1);
        shmem_team_destroy(last);
    }
    shmem_team_destroy(odd), shmem_team_destroy(reversed);
}

PE_CASE(a_split_that_makes_no_sense_fails) {
    int wrong[][3] = {{0, 1, size + 1}, {-1, 1, 1}, {0, 0, 2}, {0, 1, 0}, {1, INT32_MAX, 3}};
    shmem_team_t team = SHMEM_TEAM_WORLD, other;
    for (int i = 0; i < LENGTH(wrong); i++) {
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, wrong[i][0], wrong[i][1], wrong[i][2], NULL, 0, &team));
        CHECK(team == SHMEM_TEAM_INVALID);
    }
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team));
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &team, NULL, 0, &other));
    CHECK(shmem_int_sum_reduce(SHMEM_TEAM_INVALID, NULL, NULL, 0));
}

PE_CASE(a_grid_may_have_a_short_last_row) {
    static int own, sum;
    shmem_team_config_t config = {.num_contexts = 3};
    shmem_team_t row, column;
    CHECK_EQ(shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0, &column), 0);
    CHECK(shmem_team_my_pe(row) == rank % 2 && shmem_team_my_pe(column) == rank / 2);
    CHECK_EQ(shmem_team_n_pes(row), (rank | 1) < size ? 2 : 1);
    CHECK(!shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 0);
    CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
    own = rank;
    shmem_int_sum_reduce(column, &sum, &own, 1);
    for (int pe = rank % 2; pe < size; pe += 2) sum -= pe;
    CHECK_EQ(sum, 0);
}

PE_CASE(a_context_numbers_pes_as_its_team_does) {
    static int from;
    shmem_team_t reversed = split(SHMEM_TEAM_WORLD, size - 1, -1, size), team;
    shmem_ctx_t context;
    CHECK_EQ(shmem_team_create_ctx(reversed, SHMEM_CTX_SERIALIZED, &context), 0);
    CHECK(!shmem_ctx_get_team(context, &team) && team == reversed);
    CHECK(!shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &team) && team == SHMEM_TEAM_WORLD);
    shmem_p(context, &from, rank, rank);
    shmem_ctx_quiet(context);
    shmem_team_sync(reversed);
    CHECK_EQ(from, size - 1 - rank);
    shmem_team_destroy(reversed);

    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &context) && context == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(context, &team) && team == SHMEM_TEAM_INVALID);
    shmem_ctx_fence(context), shmem_ctx_quiet(context), shmem_ctx_destroy(context);
}

PE_CASE(contexts_run_out_and_come_back) {
    shmem_ctx_t context, last = SHMEM_CTX_INVALID;
    int count = 0;
    for (; !shmem_ctx_create(0, &context); count++) last = context;
    CHECK(count == 16384 && context == SHMEM_CTX_INVALID);
    shmem_ctx_destroy(last);
    CHECK(!shmem_ctx_create(0, &context) && context != last);
}

static void move_data(shmem_team_t team) {
    static int source[4 * MOST_PES], dest[MOST_PES * MOST_PES];
    int me = shmem_team_my_pe(team), count = shmem_team_n_pes(team);
    for (int i = 0; i < LENGTH(source); i++) source[i] = 100 * me + i;

    CHECK_EQ(shmem_broadcast(team, dest, source, 3, count - 1), 0);
    CHECK_ASCENDING(dest, 3, 100 * (count - 1));
    CHECK_EQ(shmem_fcollectmem(team, dest, source, 2 * sizeof(int)), 0);
    for (int pe = 0; pe < count; pe++) CHECK_ASCENDING(dest + 2 * pe, 2, 100 * pe);
    CHECK_EQ(shmem_collect(team, dest, source, me), 0);
    for (int pe = 0; pe < count; pe++) CHECK_ASCENDING(dest + pe * (pe - 1) / 2, pe, 100 * pe);
    CHECK_EQ(shmem_alltoall(team, dest, source, 2), 0);
    for (int pe = 0; pe < count; pe++) CHECK_ASCENDING(dest + 2 * pe, 2, 100 * pe + 2 * me);
    memset(dest, 0, sizeof dest);
    CHECK_EQ(shmem_alltoalls(team, dest, source, 3, 2, 2), 0);
    for (int i = 0; i < 6 * count; i++) CHECK_EQ(dest[i], i % 3 ? 0 : 100 * (i / 6) + 4 * me + 2 * (i / 3 % 2));
    CHECK_EQ(shmem_broadcastmem(team, NULL, NULL, 0, 0), 0);
}

PE_CASE(collectives_move_data_in_any_team) {
    move_data(SHMEM_TEAM_WORLD);
    move_data(SHMEM_TEAM_SHARED);
    shmem_team_t team = split(SHMEM_TEAM_WORLD, size - 1, -2, (size + 1) / 2);
    if (team != SHMEM_TEAM_INVALID) move_data(team);
}

PE_CASE(every_type_is_reduced) {
#define REDUCES(op, type, own, combine)                                 \
    {                                                                   \
        static type source[2], dest[2];                                 \
        int pe = rank;                                                  \
        source[1] = (own);                                              \
        CHECK_EQ(shmem_##op##_reduce(SHMEM_TEAM_WORLD, dest, source, 2), 0); \
        pe = 0;                                                         \
        type all = (own), one;                                          \
        for (pe = 1; pe < size; pe++) one = (own), all = (combine);     \
        CHECK(dest[0] == 0 && dest[1] == all);                          \
    }
#define ARITHMETIC(name, type)                          \
    REDUCES(max, type, pe - 1, one > all ? one : all)   \
    REDUCES(name##_min, type, pe - 1, one < all ? one : all) \
    REDUCES(sum, type, pe + 1, all + one)               \
    REDUCES(name##_prod, type, pe % 2 + 2, all * one)
#define BITWISE(name, type)                             \
    REDUCES(and, type, ~(1 << pe), all & one)           \
    REDUCES(name##_or, type, 3 << pe, all | one)        \
    REDUCES(xor, type, 3 << pe, all ^ one)
    RMA_TYPES(ARITHMETIC)
    BITWISE_AMO_TYPES(BITWISE)
    BITWISE(uchar, unsigned char)
    BITWISE(int16, int16_t)
    REDUCES(sum, float complex, pe + I, all + one)
    REDUCES(prod, double complex, pe + I, all * one)
}

PE_CASE(a_long_reduction_works_in_place) {
    enum { COUNT = 100000 };
    long *values = symmetric(COUNT, sizeof *values);
    for (int i = 0; i < COUNT; i++) values[i] = i;
    shmem_long_sum_reduce(SHMEM_TEAM_WORLD, values, values, COUNT);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(values[i], (long)i * size);
}

/* The even and the odd PEs each form a set, and work at the same time. */
PE_CASE(collectives_run_on_active_sets) {
    static long sync[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], source[MOST_PES], dest[MOST_PES], flag;
    int first = rank % 2, count = (size + 1 - first) / 2, me = rank / 2;
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync[i] = SHMEM_SYNC_VALUE;
    for (int i = 0; i < MOST_PES; i++) source[i] = 100 * me + i + 1;
    shmem_long_p(&flag, 1, first + 2 * ((me + 1) % count));
    shmem_barrier(first, 1, count, sync);
    CHECK_EQ(flag, 1);

    shmem_broadcast64(dest, source, 1, 0, first, 1, count, sync);
    CHECK_EQ(dest[0], me ? 1 : 0);
    shmem_collect64(dest, source, 1, first, 1, count, sync);
    for (int pe = 0; pe < count; pe++) CHECK_EQ(dest[pe], 100 * pe + 1);
    shmem_alltoall64(dest, source, 1, first, 1, count, sync);
    for (int pe = 0; pe < count; pe++) CHECK_EQ(dest[pe], 100 * pe + me + 1);
    shmem_long_max_to_all(dest, source, 2, first, 1, count, work, sync);
    CHECK_ASCENDING(dest, 2, 100 * (count - 1) + 1);
    shmem_sync(first, 1, count, sync);
    CHECK_EQ(sync[0], SHMEM_SYNC_VALUE);
}
