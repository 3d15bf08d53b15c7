/* Reduction kernels for the floating-point formats that stable Rust lacks. The contract is that of
 * `Kernel` in kernel.rs, and the declarations are in select.rs. */

#include <float.h>
#include <stddef.h>
#include <string.h>

typedef void kernel(const char *left, const char *right, char *out, size_t bytes);

struct float_kernels {
    kernel *sum, *prod, *min, *max, *complex_prod;
};

/* `store` writes a op b at `out`. Both operands are loaded first, since `out` may be either. */
#define KERNEL(name, type, store)                                                                  \
    static void name(const char *left, const char *right, char *out, size_t bytes)                 \
    {                                                                                              \
        const size_t step = sizeof(type);                                                          \
        for (; bytes >= step; bytes -= step, left += step, right += step, out += step) {           \
            type a, b;                                                                             \
            memcpy(&a, left, step);                                                                \
            memcpy(&b, right, step);                                                               \
            store;                                                                                 \
        }                                                                                          \
    }

/* The x87 format fills 10 of its 16 bytes. Zeroing the rest makes results the same bit for bit on
 * every rank, and keeps stack contents out of messages. */
#define X87_BYTES 10
#define IS_X87(x) _Generic((x), long double: LDBL_MANT_DIG == 64, default: 0)
#define STORE(place, real, value)                                                                  \
    do {                                                                                           \
        real result = (value);                                                                     \
        memset(place, 0, sizeof result);                                                           \
        memcpy(place, &result, IS_X87(result) ? X87_BYTES : sizeof result);                        \
    } while (0)

#define FORMAT(name, real)                                                                         \
    typedef struct {                                                                               \
        real re, im;                                                                               \
    } name##_complex;                                                                              \
    KERNEL(name##_sum, real, STORE(out, real, a + b))                                              \
    KERNEL(name##_prod, real, STORE(out, real, a * b))                                             \
    KERNEL(name##_min, real, STORE(out, real, a < b ? a : b))                                      \
    KERNEL(name##_max, real, STORE(out, real, a > b ? a : b))                                      \
    KERNEL(name##_complex_prod, name##_complex, STORE(out, real, a.re * b.re - a.im * b.im);       \
           STORE(out + sizeof(real), real, a.re * b.im + a.im * b.re))                             \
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

#define WINNER(beats) ((beats) || (a.value == b.value && a.index < b.index) ? left : right)
KERNEL(minloc, pair, memmove(out, WINNER(a.value < b.value), sizeof(pair)))
KERNEL(maxloc, pair, memmove(out, WINNER(a.value > b.value), sizeof(pair)))

kernel *const convoy_extended_minloc = minloc;
kernel *const convoy_extended_maxloc = maxloc;
