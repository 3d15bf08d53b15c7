/* OpenSHMEM's symmetric memory, and how a program starts and ends. */
#include "pes.h"
#include <pthread.h>
#include <sys/wait.h>

static int initialised[3] = {7, 8, 9}, zeros[1 << 18];

PE_CASE(blocks_are_symmetric_aligned_and_reused) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_align(64, 0));
    shmem_free(NULL);
    char *small = shmem_malloc(1), *aligned = shmem_align(1 << 20, 100);
    int *hinted = shmem_malloc_with_hints(sizeof *hinted, SHMEM_MALLOC_ATOMICS_REMOTE);
    CHECK_EQ((uintptr_t)small % _Alignof(max_align_t), 0);
    CHECK_EQ((uintptr_t)aligned % (1 << 20), 0);
    shmem_int_p(hinted, rank, next);
    shmem_char_p(aligned + 99, rank, next);
    shmem_barrier_all();
    CHECK(*hinted == previous && aligned[99] == previous);
    shmem_free(small), shmem_free(aligned), shmem_free(hinted);

    /* Together these are larger than the heap. */
    for (int turn = 0; turn < 20; turn++) {
        char *large = shmem_malloc(100 << 20);
        CHECK(large);
        memset(large, 1, 4096);
        shmem_free(large);
    }
    char *cleared = symmetric(4096, 1);
    for (int i = 0; i < 4096; i++) CHECK_EQ(cleared[i], 0);
}

PE_CASE(a_block_keeps_its_contents_when_it_grows_or_moves) {
    int *block = shmem_realloc(NULL, 100 * sizeof *block);
    for (int i = 0; i < 100; i++) block[i] = rank + i;
    block = shmem_realloc(block, 200 * sizeof *block);
    int *obstacle = symmetric(100, sizeof *obstacle), *moved = shmem_realloc(block, 1 << 20);
    CHECK(moved != block);
    CHECK_ASCENDING(moved, 100, rank);
    CHECK_EQ(shmem_int_g(moved + 99, next), next + 99);
    CHECK(shmem_realloc(moved, 8) == moved);
    CHECK(!shmem_realloc(moved, 0));
}

/* The heap has as many bytes as the argument says. */
PE_CASE(a_full_heap_gives_null) {
    size_t bytes = atol(arguments[0]);
    CHECK(!shmem_malloc(bytes + 1) && !shmem_malloc(-1) && !shmem_calloc(1ul << 40, 1ul << 40));
    int *all = shmem_malloc(bytes);
    CHECK(all && !shmem_malloc(1));
    *all = 5;
    CHECK(!shmem_realloc(all, 2 * bytes));
    CHECK_EQ(shmem_int_g(all, next), 5);
}

static void exchange_static_data(void) {
    static long local;
    CHECK_ASCENDING(initialised, 3, 7);
    CHECK_EQ(shmem_int_g(&initialised[2], next), 9);
    shmem_int_put(zeros, ascending(LENGTH(zeros), rank), LENGTH(zeros), next);
    shmem_long_atomic_add(&local, rank + 1, 0);
    shmem_barrier_all();
    CHECK_ASCENDING(zeros, LENGTH(zeros), previous);
    CHECK_EQ(local, rank ? 0 : size * (size + 1) / 2);
}

PE_CASE(global_and_static_variables_are_symmetric) {
    int on_stack = 0;
    CHECK(shmem_addr_accessible(zeros, next) && shmem_pe_accessible(next));
    CHECK(!shmem_addr_accessible(&on_stack, next) && !shmem_addr_accessible(zeros, size));
    CHECK(!shmem_pe_accessible(size) && !shmem_pe_accessible(-1));
    exchange_static_data();
}

static volatile long counted, is_stopped;

static void *count(void *unused) {
    for (long expected = 0; !is_stopped; expected++) CHECK_EQ(counted++, expected);
    return NULL;
}

BARE_CASE(a_thread_loses_no_store_while_the_library_starts) {
    pthread_t thread;
    pthread_create(&thread, NULL, count, NULL);
    shmem_init();
    is_stopped = 1;
    pthread_join(thread, NULL);
    find_place();
    exchange_static_data();
    shmem_finalize();
}

static int is_child;
static void note_child(void) { is_child = 1; }
__attribute__((constructor)) static void handle_fork(void) { pthread_atfork(NULL, NULL, note_child); }

PE_CASE(a_child_of_fork_has_its_own_variables) {
    int status;
    pid_t child = fork();
    if (!child) {
        CHECK(is_child);
        CHECK_ASCENDING(initialised, 3, 7);
        initialised[0] = -1;
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0 && !is_child);
    exchange_static_data();
}

/* The arguments say how many PEs' heaps and how many PEs' static data each PE can reach by pointers. */
PE_CASE(pointers_reach_mapped_memory) {
    int *objects[] = {symmetric(size, sizeof(int)), zeros}, on_stack = 0;
    CHECK(!shmem_ptr(&on_stack, rank));
    CHECK_EQ(shmem_team_n_pes(SHMEM_TEAM_SHARED), atoi(arguments[0]));
    for (int kind = 0; kind < 2; kind++) {
        CHECK(shmem_ptr(objects[kind], rank) == objects[kind]);
        int found = 0;
        for (int pe = 0; pe < size; pe++) {
            int *theirs = shmem_ptr(objects[kind], pe);
            if (theirs) theirs[rank] = 1;
        }
        shmem_sync_all();
        for (int pe = 0; pe < size; pe++) found += objects[kind][pe];
        CHECK_EQ(found, atoi(arguments[kind]));
    }
}

PE_CASE(the_library_describes_itself) {
    char name[SHMEM_MAX_NAME_LEN];
    int major, minor, level;
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    shmem_query_thread(&level);
    shmem_pcontrol(1, "ignored");
    CHECK(major == 1 && minor == 5 && level == SHMEM_THREAD_SINGLE && !strncmp(name, "Convoy ", 7));
}

BARE_CASE(an_old_program_never_finalizes) {
    start_pes(0);
    rank = _my_pe(), size = _num_pes();
    long *word = shmalloc(sizeof *word);
    *word = 0;
    shmem_barrier_all();
    /* PE 0 is already in `exit` when the others ask it. */
    if (rank) usleep(20000), CHECK(shmem_long_finc(word, 0) < size - 1);
}

PE_CASE(one_pe_ends_the_job) {
    if (rank == 1) {
        printf("unflushed");
        shmem_global_exit(atoi(arguments[0]));
    }
    shmem_int_wait_until(zeros, SHMEM_CMP_NE, 0);
}
