/* Calls of OpenSHMEM that must end the job with a message. The argument names the mistake. */
#include "pes.h"

#define MISTAKE(name) if (!strcmp(arguments[0], #name))

static long word, words[4], lock, sync_words[SHMEM_SYNC_SIZE];

BARE_CASE(make) {
    MISTAKE(before_init) shmem_my_pe();
    MISTAKE(thread_level) shmem_init_thread(9, &rank);
    MISTAKE(after_mpi) start(MPI_THREAD_SINGLE), MPI_Finalize();
    shmem_init();
    find_place();
    long on_stack = 0, *block = symmetric(4, sizeof *block);
    shmem_team_t team;
    shmem_ctx_t context;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &team);
    shmem_team_create_ctx(team, 0, &context);

    MISTAKE(pe_too_high) shmem_long_p(&word, 1, size);
    MISTAKE(pe_negative) shmem_long_atomic_inc(block, -1);
    MISTAKE(pe_outside_team) shmem_ctx_long_g(context, &word, size);
    MISTAKE(not_symmetric) shmem_long_put(&on_stack, &word, 1, next);
    MISTAKE(past_the_heap) shmem_getmem(words, block, 1ul << 40, next);
    MISTAKE(stride_past_the_data) shmem_long_iput(words, block, 1 << 30, 1, 2, next);
    MISTAKE(negative_count) shmem_long_put(block, words, -1, next);
    MISTAKE(null_source) shmem_long_put(block, NULL, 1, next);
    MISTAKE(misaligned) shmem_long_atomic_inc((long *)((char *)block + 4), next);
    MISTAKE(signal_op) shmem_long_put_signal(block, words, 1, (uint64_t *)&word, 1, 0, next);
    MISTAKE(comparison) shmem_long_wait_until(&word, 17, 0);
    MISTAKE(wait_on_stack) shmem_long_wait_until(&on_stack, SHMEM_CMP_NE, 0);
    MISTAKE(freed_twice) shmem_free(block), shmem_free(block);
    MISTAKE(sizes_differ) shmem_malloc(100 * (rank + 1)), shmem_malloc(100);
    MISTAKE(lock_not_held) shmem_clear_lock(&lock);
    MISTAKE(lock_held) shmem_set_lock(&lock), shmem_set_lock(&lock);
    MISTAKE(root) shmem_long_broadcast(team, block, words, 1, size);
    MISTAKE(active_set) shmem_barrier(0, 1, size, sync_words);
    MISTAKE(stale_team) shmem_team_destroy(team), shmem_team_sync(team);
    MISTAKE(stale_context) shmem_team_destroy(team), shmem_ctx_quiet(context);
    MISTAKE(invalid_context) shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, next);
    MISTAKE(predefined_team) shmem_team_destroy(SHMEM_TEAM_WORLD);
    MISTAKE(deadlock) rank ? shmem_barrier_all() : (void)shmem_team_sync(team);
    shmem_finalize();
    MISTAKE(after_finalize) shmem_barrier_all();
}
