/* Memory on a GPU, for programs that are built with no toolkit. The driver is loaded on first use. It
 * is AMD's if GPU_VENDOR is `rocm`, and otherwise NVIDIA's. */
#pragma once
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum memory { HOST, DEVICE, MANAGED, POOL, PINNED };

static inline int gpu_is_rocm(void) { return getenv("GPU_VENDOR") && !strcmp(getenv("GPU_VENDOR"), "rocm"); }

static inline void *gpu_function(const char *cuda_name, const char *rocm_name) {
    static void *driver;
    const char *names[] = {"libcuda.so.1", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};
    for (int i = gpu_is_rocm(); !driver && i < (gpu_is_rocm() ? 4 : 1); i++) driver = dlopen(names[i], RTLD_NOW);
    void *function = driver ? dlsym(driver, gpu_is_rocm() ? rocm_name : cuda_name) : NULL;
    if (!function) fprintf(stderr, "no GPU's driver: %s\n", dlerror()), exit(98);
    return function;
}

/* Every argument of these functions is an integer or a pointer, and those past a function's last are ignored. */
static inline void gpu_call(const char *cuda_name, const char *rocm_name, const uintptr_t a[5]) {
    int (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) = gpu_function(cuda_name, rocm_name);
    int status = function(a[0], a[1], a[2], a[3], a[4]);
    if (status) fprintf(stderr, "%s has failed with %d\n", gpu_is_rocm() ? rocm_name : cuda_name, status), exit(98);
}
#define GPU_CALL(cuda_name, rocm_name, ...) gpu_call(cuda_name, rocm_name, (uintptr_t[5]){__VA_ARGS__})

static inline int gpu_count(void) {
    int count;
    GPU_CALL("cuInit", "hipInit", 0);
    GPU_CALL("cuDeviceGetCount", "hipGetDeviceCount", (uintptr_t)&count);
    return count;
}

/* Makes a GPU the thread's current one. Numbers past the last GPU wrap around. */
static inline void gpu_select(int number) {
    uintptr_t chosen = number % gpu_count();
    if (!gpu_is_rocm()) GPU_CALL("cuDevicePrimaryCtxRetain", NULL, (uintptr_t)&chosen, chosen);
    GPU_CALL("cuCtxSetCurrent", "hipSetDevice", chosen);
}

static inline void gpu_synchronize(void) { GPU_CALL("cuCtxSynchronize", "hipDeviceSynchronize", 0); }

static inline void *gpu_allocate(enum memory kind, size_t bytes) {
    enum { ATTACH_GLOBAL = 1 };
    void *start;
    if (kind == HOST) return malloc(bytes);
    if (kind == DEVICE) GPU_CALL("cuMemAlloc_v2", "hipMalloc", (uintptr_t)&start, bytes);
    if (kind == MANAGED) GPU_CALL("cuMemAllocManaged", "hipMallocManaged", (uintptr_t)&start, bytes, ATTACH_GLOBAL);
    if (kind == POOL) GPU_CALL("cuMemAllocAsync", "hipMallocAsync", (uintptr_t)&start, bytes), gpu_synchronize();
    if (kind == PINNED) GPU_CALL("cuMemAllocHost_v2", "hipHostMalloc", (uintptr_t)&start, bytes);
    return start;
}

static inline void gpu_free(enum memory kind, void *start) {
    if (kind == HOST) free(start);
    else if (kind == PINNED) GPU_CALL("cuMemFreeHost", "hipHostFree", (uintptr_t)start);
    else GPU_CALL("cuMemFree_v2", "hipFree", (uintptr_t)start);
}

/* Copies between memory of any kinds, and waits for that. */
static inline void gpu_copy(void *to, const void *from, size_t bytes) {
    enum { INFER_DIRECTION = 4 };
    GPU_CALL("cuMemcpy", "hipMemcpy", (uintptr_t)to, (uintptr_t)from, bytes, INFER_DIRECTION);
    gpu_synchronize();
}
