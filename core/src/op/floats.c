/* Reduction kernels for the floating-point formats that stable Rust lacks. The contract is that of
 * `Kernel` in kernel.rs, and the declarations are in select.rs. */

#include <float.h>
#include <stddef.h>
#include <string.h>

typedef void kernel(const char *left, const char *right, char *out, size_t bytes);

struct float_kernels {
    kernel *sum, *prod, *min, *max, *complex_prod;
};

/* `update` turns b into a op b. */
#define KERNEL(name, type, update)                                                                 \
    static void name(const char *left, const char *right, char *out, size_t bytes)                 \
    {                                                                                              \
        for (size_t at = 0; at < bytes; at += sizeof(type)) {                                      \
            type a, b;                                                                             \
            memcpy(&a, left + at, sizeof a);                                                       \
            memcpy(&b, right + at, sizeof b);                                                      \
            update;                                                                                \
            memcpy(out + at, &b, sizeof b);                                                        \
        }                                                                                          \
    }

/* The x87 format fills 10 of its 16 bytes. Zeroing the rest makes results the same bit for bit on
 * every rank, and keeps stack contents out of messages. */
#define X87_BYTES 10
#define IS_X87(x) _Generic((x), long double: LDBL_MANT_DIG == 64, default: 0)
#define SET(place, value)                                                                          \
    do {                                                                                           \
        __typeof__(place) result = (value);                                                        \
        memset(&(place), 0, sizeof result);                                                        \
        memcpy(&(place), &result, IS_X87(result) ? X87_BYTES : sizeof result);                     \
    } while (0)

#define FORMAT(name, real)                                                                         \
    typedef struct {                                                                               \
        real re, im;                                                                               \
    } name##_complex;                                                                              \
    KERNEL(name##_sum, real, SET(b, a + b))                                                        \
    KERNEL(name##_prod, real, SET(b, a * b))                                                       \
    KERNEL(name##_min, real, SET(b, a < b ? a : b))                                                \
    KERNEL(name##_max, real, SET(b, a > b ? a : b))                                                \
    KERNEL(name##_complex_prod, name##_complex, real re = a.re * b.re - a.im * b.im;               \
           SET(b.im, a.re * b.im + a.im * b.re); SET(b.re, re))                                    \
    const struct float_kernels convoy_##name##_kernels = {name##_sum, name##_prod, name##_min,     \
                                                          name##_max, name##_complex_prod};

FORMAT(extended, long double)

#ifdef __FLT16_MAX__
FORMAT(half, _Float16)
#else
const struct float_kernels convoy_half_kernels = {0};
#endif

#if LDBL_MANT_DIG == 113
FORMAT(quad, long double)
#elif defined __SIZEOF_FLOAT128__
FORMAT(quad, __float128)
#else
const struct float_kernels convoy_quad_kernels = {0};
#endif

typedef struct __attribute__((packed)) {
    long double value;
    int index;
} pair;

#define TIE_GOES_LEFT (a.value == b.value && a.index < b.index)
KERNEL(minloc, pair, if (a.value < b.value || TIE_GOES_LEFT) memcpy(&b, &a, sizeof b))
KERNEL(maxloc, pair, if (a.value > b.value || TIE_GOES_LEFT) memcpy(&b, &a, sizeof b))

kernel *const convoy_extended_minloc = minloc;
kernel *const convoy_extended_maxloc = maxloc;
