/* memory.h for programs in other languages. */
#include "memory.h"

void *allocate_on_gpu(size_t bytes) { return gpu_select(0), gpu_allocate(DEVICE, bytes); }
void free_on_gpu(void *start) { gpu_select(0), gpu_free(DEVICE, start); }
void copy_with_gpu(void *to, const void *from, size_t bytes) { gpu_select(0), gpu_copy(to, from, bytes); }
