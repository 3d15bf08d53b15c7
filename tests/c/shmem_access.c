/* OpenSHMEM's puts, gets, signals, atomics, waits and locks. */
#include "outside.h"
#include "pes.h"
#include <pthread.h>

/* This program is also built with Open MPI, whose library lacks the routine. */
#ifdef OSHMEM_MAJOR_VERSION
#define shmem_signal_wait_until(signal, cmp, value) (shmem_uint64_wait_until(signal, cmp, value), *(signal))
#endif

enum { THREADS = 3, TURNS = 200 };

PE_CASE(every_type_is_put_and_got) {
#define X(name, type)                                                    \
    {                                                                    \
        static type remote[8];                                           \
        type own[] = {rank + 1, rank + 2}, got[5] = {0};                 \
        shmem_##name##_p(remote, own[0], next);                          \
        shmem_put(remote + 1, own, 2, next);                             \
        shmem_iput(SHMEM_CTX_DEFAULT, remote + 3, own, 2, 1, 2, next);   \
        shmem_ctx_##name##_put_nbi(SHMEM_CTX_DEFAULT, remote + 6, own, 1, next); \
        shmem_barrier_all();                                             \
        int first = previous + 1, expected[] = {first, first, first + 1, first, 0, first + 1, first, 0}; \
        for (int i = 0; i < 8; i++) CHECK_EQ(remote[i], expected[i]);    \
        CHECK_EQ(shmem_g(remote + 2, next), own[1]);                     \
        shmem_##name##_iget(got, remote + 3, 3, 2, 2, next);             \
        shmem_get(got + 1, remote + 1, 1, next);                         \
        shmem_get_nbi(got + 2, remote + 2, 1, next);                     \
        shmem_quiet();                                                   \
        CHECK(got[0] == own[0] && got[1] == own[0] && got[2] == own[1] && got[3] == own[1] && !got[4]); \
    }
    RMA_TYPES(X)
#undef X
}

/* The lengths lie on both sides of each limit at which a transfer changes its protocol. */
static const int COUNTS[] = {0, 1, 2, 3, 256, 257, 1000, 1100, 8192, 8193, 70000, 1 << 19};

PE_CASE(a_put_of_any_length_frees_its_source) {
    int *remote = symmetric((1 << 19) + 1, sizeof *remote);
    for (int i = 0; i < LENGTH(COUNTS); i++) {
        int count = COUNTS[i], *own = ascending(count, rank + i);
        shmem_putmem(remote, own, count * sizeof *own, next);
        memset(own, 0, count * sizeof *own);
        shmem_barrier_all();
        CHECK_ASCENDING(remote, count, previous + i);
        CHECK_EQ(remote[count], 0);
        shmem_get32(own, remote, count, next);
        CHECK_ASCENDING(own, count, rank + i);
        shmem_barrier_all();
        free(own);
    }
    shmem_putmem(NULL, NULL, 0, next);
}

PE_CASE(many_small_puts_all_arrive) {
    enum { COUNT = 20000 };
    int *remote = symmetric(COUNT, sizeof *remote);
    for (int i = 0; i < COUNT; i++) shmem_int_p(remote + i, rank + i, next);
    shmem_barrier_all();
    CHECK_ASCENDING(remote, COUNT, previous);
}

/* A put that is expected to be alone carries its quiet's request. Every seventh is not alone. */
PE_CASE(a_quiet_completes_a_lone_put_and_those_after_it) {
    int *remote = symmetric(2, sizeof *remote);
    for (int turn = 1; turn < 200; turn++) {
        shmem_int_p(remote, turn, next);
        if (turn % 7 == 0) shmem_int_atomic_add(remote + 1, 7, previous);
        shmem_quiet();
        shmem_sync_all();
        CHECK(remote[0] == turn && remote[1] == turn / 7 * 7);
        shmem_sync_all();
    }
}

PE_CASE(strides_may_be_long_or_negative) {
    enum { COUNT = 3000 };
    int *remote = symmetric(3 * COUNT, sizeof *remote), *own = ascending(COUNT, rank), *got = zeroed(COUNT, sizeof *got);
    shmem_int_iput(remote + 3 * (COUNT - 1), own, -3, 1, COUNT, next);
    shmem_barrier_all();
    for (int i = 0; i < 3 * COUNT; i++) CHECK_EQ(remote[i], i % 3 ? 0 : previous + COUNT - 1 - i / 3);
    shmem_iget32(got + COUNT - 1, remote, -1, 3, COUNT, next);
    CHECK_ASCENDING(got, COUNT, rank);
}

PE_CASE(a_fence_orders_data_before_its_flag) {
    static int flag;
    int *remote = symmetric(1 << 19, sizeof *remote);
    for (int i = 0; i < LENGTH(COUNTS); i++) {
        int *own = ascending(COUNTS[i], rank + i);
        shmem_int_put_nbi(remote, own, COUNTS[i], next);
        shmem_fence();
        shmem_int_p(&flag, i + 1, next);
        shmem_int_wait_until(&flag, SHMEM_CMP_EQ, i + 1);
        CHECK_ASCENDING(remote, COUNTS[i], previous + i);
        shmem_barrier_all();
        free(own);
    }
}

PE_CASE(a_signal_follows_its_data) {
    static int static_data[1 << 19];
    static uint64_t static_signal;
    int *places[] = {symmetric(1 << 19, sizeof(int)), static_data};
    uint64_t *signals[] = {symmetric(1, sizeof(uint64_t)), &static_signal};
    for (int turn = 0; turn < 4 * LENGTH(COUNTS); turn++) {
        int count = COUNTS[turn / 4], *remote = places[turn % 2], *own = ascending(count, rank + turn);
        uint64_t *signal = signals[turn / 2 % 2], old = shmem_signal_fetch(signal);
        shmem_sync_all();
        if (turn % 3) shmem_put_signal(remote, own, count, signal, 5, SHMEM_SIGNAL_ADD, next);
        else shmem_put32_signal_nbi(remote, own, count, signal, old + 5, SHMEM_SIGNAL_SET, next);
        CHECK_EQ(shmem_signal_wait_until(signal, SHMEM_CMP_GT, old), old + 5);
        if (count) CHECK_EQ(remote[count - 1], previous + turn + count - 1);
        CHECK_ASCENDING(remote, count, previous + turn);
        shmem_quiet();
        free(own);
    }
}

/* The words on both sides show that an atomic has the width of its type. */
PE_CASE(every_atomic_gives_the_old_value) {
#define WORD(type, steps, last)                       \
    {                                                 \
        static type words[3];                         \
        type *word = words + 1, old;                  \
        steps;                                        \
        shmem_barrier_all();                          \
        CHECK(!words[0] && *word == (type)(last) && !words[2]); \
    }
#define LATER(call, expected) call, shmem_quiet(), CHECK(old == (expected))
#define EXTENDED(name, type)                                                      \
    WORD(type, (shmem_##name##_atomic_set(word, 2.5, next), shmem_fence(),        \
                CHECK(shmem_atomic_fetch(word, next) == (type)2.5),               \
                CHECK(shmem_atomic_swap(word, 3, next) == (type)2.5),             \
                LATER(shmem_atomic_fetch_nbi(&old, word, next), 3),               \
                LATER(shmem_atomic_swap_nbi(SHMEM_CTX_DEFAULT, &old, word, 4, next), 3)), 4)
#define STANDARD(name, type)                                                      \
    WORD(type, (shmem_##name##_atomic_inc(word, next), shmem_atomic_add(word, -3, next), shmem_fence(), \
                CHECK(shmem_atomic_fetch_inc(word, next) == (type)-2),            \
                CHECK(shmem_atomic_fetch_add(word, 6, next) == (type)-1),         \
                CHECK(shmem_atomic_compare_swap(word, 4, 9, next) == 5),          \
                CHECK(shmem_atomic_compare_swap(word, 5, 7, next) == 5),          \
                LATER(shmem_atomic_fetch_inc_nbi(&old, word, next), 7),           \
                LATER(shmem_atomic_fetch_add_nbi(&old, word, 2, next), 8),        \
                LATER(shmem_atomic_compare_swap_nbi(&old, word, 10, -1, next), 10)), -1)
#define BITWISE(name, type)                                                       \
    WORD(type, (shmem_##name##_atomic_or(word, 0x3f, next), shmem_fence(),        \
                shmem_atomic_and(word, 0x7e, next), shmem_fence(),                \
                shmem_atomic_xor(word, 0x42, next), shmem_fence(),                \
                CHECK(shmem_atomic_fetch_and(word, 0x0f, next) == 0x7c),          \
                CHECK(shmem_atomic_fetch_or(word, 0x05, next) == 0x0c),           \
                CHECK(shmem_atomic_fetch_xor(word, 0x03, next) == 0x0d),          \
                LATER(shmem_atomic_fetch_and_nbi(&old, word, 0x07, next), 0x0e),  \
                LATER(shmem_atomic_fetch_or_nbi(&old, word, 0x03, next), 0x06),   \
                LATER(shmem_atomic_fetch_xor_nbi(&old, word, 0x09, next), 0x07)), 0x0e)
    EXTENDED_AMO_TYPES(EXTENDED)
    STANDARD_AMO_TYPES(STANDARD)
    BITWISE_AMO_TYPES(BITWISE)
}

/* PE 0 updates its own word with the processor's instructions for as long as the others' requests come. */
PE_CASE(atomics_from_near_and_far_lose_no_update) {
    static int finished;
    long *sum = symmetric(1, sizeof *sum), own = 0;
    if (rank == 0) {
        for (; shmem_int_atomic_fetch(&finished, 0) < size - 1; own++) shmem_long_atomic_inc(sum, 0);
        CHECK_EQ(*sum, own + (size - 1) * 10 * TURNS);
    } else {
        for (int turn = 0; turn < 10 * TURNS; turn++) shmem_long_atomic_inc(sum, 0);
        shmem_fence();
        shmem_int_atomic_inc(&finished, 0);
    }
}

PE_CASE(each_comparison_holds_when_it_should) {
    static const int COMPARISONS[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
#define X(name, type)                                                                 \
    for (int other = -1; other <= 2; other++) {                                       \
        static type word = 1;                                                         \
        type value = other;                                                           \
        int holds[] = {word == value, word != value, word > value, word >= value, word < value, word <= value}; \
        for (int i = 0; i < 6; i++) {                                                 \
            CHECK_EQ(shmem_##name##_test(&word, COMPARISONS[i], value), holds[i]);    \
            if (holds[i]) shmem_wait_until(&word, COMPARISONS[i], value);             \
        }                                                                             \
    }
    STANDARD_AMO_TYPES(X)
#undef X
}

PE_CASE(waits_cover_all_any_or_some_of_an_array) {
    static long words[4];
    long values[] = {1, 2, 3, 4};
    int without_last[] = {0, 0, 0, 1}, none[] = {1, 1, 1, 1}, seen[4] = {0};
    size_t indices[4];
    CHECK_EQ(shmem_test_all(words, 4, NULL, SHMEM_CMP_NE, 0), 0);
    CHECK(shmem_test_any(words, 4, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX);
    CHECK_EQ(shmem_test_some_vector(words, 4, indices, NULL, SHMEM_CMP_EQ, values), 0);
    shmem_wait_until_all(words, 4, none, SHMEM_CMP_NE, 0);
    CHECK(shmem_wait_until_any(words, 0, NULL, SHMEM_CMP_NE, 0) == SIZE_MAX);
    CHECK_EQ(shmem_wait_until_some(words, 4, indices, none, SHMEM_CMP_NE, 0), 0);
    shmem_barrier_all();

    shmem_long_atomic_set(&words[2], 3, next);
    CHECK_EQ(shmem_wait_until_any_vector(words, 4, NULL, SHMEM_CMP_EQ, values), 2);
    CHECK(shmem_wait_until_some(words, 4, indices, NULL, SHMEM_CMP_NE, 0) == 1 && indices[0] == 2);
    shmem_barrier_all();

    for (int i = 0; i < 2; i++) shmem_long_atomic_set(&words[i], values[i], next);
    shmem_wait_until_all_vector(words, 4, without_last, SHMEM_CMP_EQ, values);
    CHECK_EQ(shmem_test_all_vector(words, 4, without_last, SHMEM_CMP_EQ, values), 1);
    CHECK_EQ(shmem_wait_until_some_vector(words, 4, indices, NULL, SHMEM_CMP_EQ, values), 3);
    CHECK_ASCENDING(indices, 3, 0);
    for (int turn = 0; turn < TURNS; turn++) seen[shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_NE, 0)] = 1;
    CHECK(seen[0] && seen[1] && seen[2] && !seen[3]);
}

/* No PE completes its put, and each has gone to sleep by the time that the token comes. */
PE_CASE(a_put_alone_ends_a_wait) {
    static int token;
    if (rank) shmem_int_wait_until(&token, SHMEM_CMP_EQ, 1);
    usleep(30000);
    shmem_int_p(&token, 1, next);
    while (!shmem_int_test(&token, SHMEM_CMP_EQ, 1)) continue;
}

static long lock, guarded;

static void *count_under_lock(void *unused) {
    for (int turn = 0; turn < TURNS / 10; turn++) {
        if (turn % 4 || shmem_test_lock(&lock)) shmem_set_lock(&lock);
        shmem_long_p(&guarded, shmem_long_g(&guarded, size - 1) + 1, size - 1);
        shmem_clear_lock(&lock);
    }
    return NULL;
}

PE_CASE(a_lock_excludes_and_completes_its_holders_puts) {
    if (rank == 0) CHECK_EQ(shmem_test_lock(&lock), 0);
    shmem_barrier_all();
    if (rank) CHECK_EQ(shmem_test_lock(&lock), 1);
    shmem_barrier_all();
    if (rank == 0) shmem_clear_lock(&lock);
    count_under_lock(NULL);
    shmem_barrier_all();
    CHECK_EQ(shmem_long_g(&guarded, size - 1), size * TURNS / 10);
    CHECK_EQ(lock, 0);
}

static void *work_in_context(void *counter) {
    shmem_ctx_t context;
    CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context), 0);
    for (long turn = 0; turn < TURNS / 4; turn++) {
        CHECK_EQ(shmem_ctx_long_atomic_fetch_inc(context, counter, next), turn);
        shmem_long_wait_until(counter, SHMEM_CMP_GT, turn);
    }
    shmem_ctx_destroy(context);
    return count_under_lock(NULL);
}

THREADED_PE_CASE(threads_access_wait_and_lock_at_once) {
    pthread_t threads[THREADS];
    long *counters = symmetric(THREADS, sizeof *counters);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work_in_context, &counters[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    shmem_barrier_all();
    CHECK_EQ(shmem_long_g(&guarded, size - 1), size * THREADS * TURNS / 10);
}

PE_CASE(a_target_that_only_computes_serves_every_access) {
    enum { COUNT = 1 << 18 };
    static uint64_t signal;
    int *remote = symmetric(COUNT, sizeof *remote), *got = zeroed(COUNT, sizeof *got), last = size - 1;
    if (rank == last) {
        announce("computing");
        while (!*(volatile uint64_t *)&signal) continue;
        CHECK_ASCENDING(remote, COUNT, 5);
    } else if (rank == 0) {
        stay_outside_until("computing");
        shmem_int_put(remote, ascending(COUNT, 1), COUNT, last);
        shmem_quiet();
        shmem_int_get(got, remote, COUNT, last);
        CHECK_ASCENDING(got, COUNT, 1);
        CHECK_EQ(shmem_long_atomic_fetch_add(&guarded, 3, last), 0);
        /* One of these locks has its queue at the target. */
        static long locks[8];
        for (int i = 0; i < LENGTH(locks); i++) shmem_set_lock(&locks[i]), shmem_clear_lock(&locks[i]);
        shmem_int_put_signal(remote, ascending(COUNT, 5), COUNT, &signal, 1, SHMEM_SIGNAL_SET, last);
    }
}

PE_CASE(a_put_arrives_while_its_origin_only_computes) {
    static int flag;
    if (rank == 0) {
        shmem_int_p(&flag, 1, size - 1);
        stay_outside_until("arrived");
    } else if (rank == size - 1) {
        shmem_int_wait_until(&flag, SHMEM_CMP_EQ, 1);
        announce("arrived");
    }
}
