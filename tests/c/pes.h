/* What the OpenSHMEM test programs share. `rank` and `size` are those of the PE. */
#pragma once
#include "check.h"
#include <shmem.h>

/* The PEs after and before this one, in a ring. */
static int next, previous;

static inline void find_place(void) {
    rank = shmem_my_pe(), size = shmem_n_pes();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
}

#define PE_CASE_AT(level, name)                        \
    static void name##_body(void);                     \
    BARE_CASE(name) {                                  \
        int provided;                                  \
        CHECK_EQ(shmem_init_thread(level, &provided), 0); \
        CHECK_EQ(provided, level);                     \
        find_place();                                  \
        name##_body();                                 \
        shmem_finalize();                              \
    }                                                  \
    static void name##_body(void)

/* These run between shmem_init_thread and shmem_finalize, and never start MPI. */
#define PE_CASE(name) PE_CASE_AT(SHMEM_THREAD_SINGLE, name)
#define THREADED_PE_CASE(name) PE_CASE_AT(SHMEM_THREAD_MULTIPLE, name)

static inline void *symmetric(size_t count, size_t each) {
    void *memory = shmem_calloc(count, each);
    CHECK(memory);
    return memory;
}

/* Each calls X with the name and the C type of every type in one of the standard's tables. */
#define BITWISE_AMO_TYPES(X) \
    X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) \
    X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define STANDARD_AMO_TYPES(X) \
    BITWISE_AMO_TYPES(X) X(int, int) X(long, long) X(longlong, long long) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define EXTENDED_AMO_TYPES(X) STANDARD_AMO_TYPES(X) X(float, float) X(double, double)
#define RMA_TYPES(X) \
    EXTENDED_AMO_TYPES(X) X(longdouble, long double) X(char, char) X(schar, signed char) X(uchar, unsigned char) \
    X(short, short) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)
