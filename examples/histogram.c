/* Counts random numbers into bins that are spread over the PEs, with OpenSHMEM's atomics.
 *
 *   oshcc -O2 histogram.c -o histogram && oshrun -n 4 ./histogram */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { BINS_PER_PE = 4, SAMPLES_PER_PE = 100000 };

/* A global variable is symmetric: every PE has one, and can reach those of the others. */
static long bins[BINS_PER_PE];

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), bin_count = BINS_PER_PE * shmem_n_pes();

    srand(me + 1);
    for (int sample = 0; sample < SAMPLES_PER_PE; sample++) {
        int bin = (rand() % bin_count + rand() % bin_count) / 2;
        shmem_atomic_inc(&bins[bin % BINS_PER_PE], bin / BINS_PER_PE);
    }
    shmem_barrier_all();

    for (int bin = 0; me == 0 && bin < bin_count; bin++)
        printf("%3d %8ld\n", bin, shmem_g(&bins[bin % BINS_PER_PE], bin / BINS_PER_PE));
    shmem_finalize();
    return 0;
}
