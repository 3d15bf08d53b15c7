/* A stand-in for libcuda.so.1, with the calls that Convoy and its tests make. gpu.h describes the GPUs. */
#include "gpu.h"
#include "ptx.h"

static __thread struct context *stack[8];
static __thread int depth;

/* Begins a call that needs a current context. */
#define IN_CONTEXT                                                   \
    LOCKED;                                                          \
    struct context *context = depth ? stack[depth - 1] : NULL;       \
    if (!is_initialized) return NOT_INITIALIZED;                     \
    if (!context || !context->id) return INVALID_CONTEXT

int cuGetErrorName(int status, const char **name) { return *name = error_name(status), SUCCESS; }
int cuInit(unsigned flags) { LOCKED; return initialize(getenv("CUDA_VISIBLE_DEVICES")); }
int cuDeviceGetCount(int *count) { return is_initialized ? (*count = gpu_count, SUCCESS) : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, check_device(ordinal); }
int cuDeviceGetName(char *name, int len, int device) { return describe_device(name, len, device, true); }
int cuDeviceGetPCIBusId(char *address, int len, int device) { return describe_device(address, len, device, false); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { DMA_BUF_SUPPORTED = 124 };
    return attribute == DMA_BUF_SUPPORTED ? (*value = !is_denied("dmabuf"), check_device(device)) : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) { return check_device(device) ?: (*context = &contexts[device], SUCCESS); }
int cuCtxGetCurrent(struct context **context) { return *context = depth ? stack[depth - 1] : NULL, SUCCESS; }
int cuCtxGetFlags(unsigned *flags) { IN_CONTEXT; return *flags = 0, SUCCESS; }
int cuCtxSetFlags(unsigned flags) { IN_CONTEXT; return SUCCESS; }
int cuCtxGetId(struct context *context, unsigned long long *id) { return (*id = context->id) ? SUCCESS : INVALID_CONTEXT; }
int cuCtxPushCurrent_v2(struct context *context) { return context && context->id ? (stack[depth++] = context, SUCCESS) : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(struct context **context) { return depth ? (*context = stack[--depth], SUCCESS) : INVALID_CONTEXT; }
int cuCtxSetCurrent(struct context *context) { return depth -= depth > 0, context ? cuCtxPushCurrent_v2(context) : SUCCESS; }
/* The tests' own copies are done at once, and Convoy's are left late. */
int cuCtxSynchronize(void) { IN_CONTEXT; return SUCCESS; }

int cuCtxCreate_v2(struct context **context, unsigned flags, int device) {
    LOCKED;
    if (check_device(device)) return check_device(device);
    for (*context = contexts + MAX_GPUS; (*context)->id;) REQUIRE(++*context < contexts + MAX_CONTEXTS);
    **context = (struct context){++last_id, device};
    return cuCtxPushCurrent_v2(*context);
}

int cuCtxDestroy_v2(struct context *context) {
    LOCKED;
    empty_context(context);
    depth -= depth && stack[depth - 1] == context;
    return context->id = 0, SUCCESS;
}

int cuMemAlloc_v2(char **start, size_t len) { IN_CONTEXT; return allocate(DEVICE, context, start, len); }
int cuMemAllocManaged(char **start, size_t len, unsigned flags) { IN_CONTEXT; return allocate(MANAGED, context, start, len); }
int cuMemAllocAsync(char **start, size_t len, void *stream) { IN_CONTEXT; return allocate(POOL, context, start, len); }
int cuMemAllocHost_v2(char **start, size_t len) { IN_CONTEXT; return allocate(PINNED, context, start, len); }
int cuMemFree_v2(char *start) { IN_CONTEXT; return free_allocation(start); }
int cuMemFreeHost(char *start) { IN_CONTEXT; return free_allocation(start); }
int cuMemHostRegister_v2(void *start, size_t len, unsigned flags) { IN_CONTEXT; return len && !allocation_near(start) ? SUCCESS : INVALID_VALUE; }

enum { CONTEXT = 1, MEMORY_TYPE = 2, SYNC_MEMOPS = 6, BUFFER_ID, IS_MANAGED, DEVICE_ORDINAL, IS_IPC_CAPABLE, RANGE_START, RANGE_SIZE };
enum { TYPE_HOST = 1, TYPE_DEVICE = 2, TYPE_UNIFIED = 4 };

/* An address that the driver does not know gets null values, and is no error. */
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, char *address) {
    LOCKED;
    if (!is_initialized) return NOT_INITIALIZED;
    const struct allocation *it = allocation_at(address) ?: &(struct allocation){.device = -2};
    for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
        case CONTEXT: *(void **)values[i] = it->context; break;
        case MEMORY_TYPE: *(unsigned *)values[i] = it->kind == FREE ? 0 : it->kind == PINNED ? TYPE_HOST : TYPE_DEVICE; break;
        case SYNC_MEMOPS: *(bool *)values[i] = it->is_synchronous; break;
        case BUFFER_ID: *(uint64_t *)values[i] = it->id; break;
        case IS_MANAGED: *(bool *)values[i] = it->kind == MANAGED; break;
        case DEVICE_ORDINAL: *(int *)values[i] = it->device; break;
        case IS_IPC_CAPABLE: *(bool *)values[i] = it->kind == DEVICE; break;
        case RANGE_START: *(void **)values[i] = it->start; break;
        case RANGE_SIZE: *(size_t *)values[i] = it->len; break;
        default: return INVALID_VALUE;
    }
    return SUCCESS;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, char *address) {
    IN_CONTEXT;
    struct allocation *it = allocation_at(address);
    return it && it->context && attribute == SYNC_MEMOPS ? (it->is_synchronous = *value, SUCCESS) : INVALID_VALUE;
}

int cuIpcGetMemHandle(ipc_handle *handle, char *start) { IN_CONTEXT; return export_ipc(handle, start); }
int cuIpcOpenMemHandle_v2(char **start, ipc_handle handle, unsigned flags) { IN_CONTEXT; return open_ipc(context, start, handle, flags); }
int cuIpcCloseMemHandle(char *start) { IN_CONTEXT; return close_ipc(start); }

int cuMemGetHandleForAddressRange(int *file, char *start, size_t len, int type, unsigned long long flags) {
    IN_CONTEXT;
    return export_dmabuf(file, start, len, type, flags);
}

int cuStreamCreate(struct stream **stream, unsigned flags) { IN_CONTEXT; return create_stream(context, stream); }
int cuStreamSynchronize(struct stream *stream) { IN_CONTEXT; return synchronize_stream(context, stream); }
int cuEventCreate(struct event **event, unsigned flags) { IN_CONTEXT; return create_event(context, event); }
int cuEventRecord(struct event *event, struct stream *stream) { IN_CONTEXT; return record_event(event, stream); }
int cuEventQuery(struct event *event) { IN_CONTEXT; return query_event(event); }
int cuEventSynchronize(struct event *event) { IN_CONTEXT; return synchronize_event(event); }

int cuMemcpyAsync(char *to, char *from, size_t len, struct stream *stream) { IN_CONTEXT; return copy_2d(context, stream, to, len, from, len, len, 1); }
int cuMemcpy(char *to, char *from, size_t len) { return cuMemcpyAsync(to, from, len, NULL); }

struct side { size_t x, y; int memory_type; char *host, *device; void *array; size_t pitch; };
struct memcpy_2d { struct side from, to; size_t width, height; };

int cuMemcpy2DAsync_v2(const struct memcpy_2d *copy, struct stream *stream) {
    IN_CONTEXT;
    const struct side *to = &copy->to, *from = &copy->from;
    REQUIRE(to->memory_type == TYPE_UNIFIED && from->memory_type == TYPE_UNIFIED && !(to->x | to->y | from->x | from->y));
    return copy_2d(context, stream, to->device, to->pitch, from->device, from->pitch, copy->width, copy->height);
}

/* With STAND_IN_PTX_FOLDER, each module is also saved there, for a real assembler to check. */
int cuModuleLoadData(struct kernel **module, const char *text) {
    IN_CONTEXT;
    if (getenv("STAND_IN_PTX_FOLDER")) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d-%lu.ptx", getenv("STAND_IN_PTX_FOLDER"), getpid(), ++last_id);
        FILE *file = fopen(path, "w");
        REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
    }
    return !is_denied("ptx") && (*module = parse_module(text)) ? SUCCESS : INVALID_PTX;
}

int cuModuleGetFunction(struct kernel **kernel, struct kernel *module, const char *name) {
    IN_CONTEXT;
    return *kernel = module, strcmp(module->entry, name) ? INVALID_VALUE : SUCCESS;
}

/* Convoy's kernels take three addresses, which must be on the context's own GPU, and a count. */
int cuLaunchKernel(struct kernel *kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, struct stream *stream, uint64_t **arguments, void **extra) {
    IN_CONTEXT;
    if (!blocks || !threads || threads > 1024 || blocks_y * blocks_z * threads_y * threads_z != 1 || extra) return INVALID_VALUE;
    struct work launch = {.run = run_kernel, .kernel = kernel, .blocks = blocks, .threads = threads};
    for (int i = 0; i < 4; i++) launch.arguments[i] = *arguments[i];
    for (int i = 0; i < 3; i++) REQUIRE((launch.uses[i] = allocation_at((char *)launch.arguments[i])) && launch.uses[i]->device == context->device);
    return enqueue(context, stream, launch);
}
