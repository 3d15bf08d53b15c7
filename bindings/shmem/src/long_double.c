/* The routines that pass a long double by value, which Rust cannot do. Their exported names jump here. */
#include <stddef.h>

void pshmem_longdouble_put(long double *dest, const long double *source, size_t nelems, int pe);
void pshmem_longdouble_get(long double *dest, const long double *source, size_t nelems, int pe);
void pshmem_ctx_longdouble_put(void *ctx, long double *dest, const long double *source, size_t nelems, int pe);
void pshmem_ctx_longdouble_get(void *ctx, long double *dest, const long double *source, size_t nelems, int pe);

#pragma GCC visibility push(hidden)

void convoy_shmem_longdouble_p(long double *dest, long double value, int pe) {
    pshmem_longdouble_put(dest, &value, 1, pe);
}

void convoy_shmem_ctx_longdouble_p(void *ctx, long double *dest, long double value, int pe) {
    pshmem_ctx_longdouble_put(ctx, dest, &value, 1, pe);
}

long double convoy_shmem_longdouble_g(const long double *source, int pe) {
    long double value;
    pshmem_longdouble_get(&value, source, 1, pe);
    return value;
}

long double convoy_shmem_ctx_longdouble_g(void *ctx, const long double *source, int pe) {
    long double value;
    pshmem_ctx_longdouble_get(ctx, &value, source, 1, pe);
    return value;
}
