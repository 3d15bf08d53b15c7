/* The calls of CUDA's runtime that MPICH's tests make, on the driver of either vendor. A program sees
 * no GPU unless GPU_VENDOR is set. */
#pragma once
#include "memory.h"

enum { cudaMemAttachGlobal = 1, cudaMemcpyDefault = 4 };

static inline void cudaSetDevice(int number) { gpu_select(number); }
static inline void cudaMalloc(void **start, size_t bytes) { *start = gpu_allocate(DEVICE, bytes ?: 1); }
static inline void cudaMallocManaged(void **start, size_t bytes, int flags) { *start = gpu_allocate(MANAGED, bytes ?: 1); }
static inline void cudaMallocHost(void **start, size_t bytes) { *start = gpu_allocate(PINNED, bytes ?: 1); }
static inline void cudaFree(void *start) { gpu_free(DEVICE, start); }
static inline void cudaFreeHost(void *start) { gpu_free(PINNED, start); }
static inline void cudaMemcpy(void *to, const void *from, size_t bytes, int kind) { gpu_copy(to, from, bytes); }
static inline void cudaGetDeviceCount(int *count) { *count = getenv("GPU_VENDOR") ? (gpu_select(0), gpu_count()) : 0; }
