/* A stand-in for libamdhip64, with the calls that Convoy and its tests make. gpu.h describes the GPUs.
 * It is version 6, or the one in STAND_IN_HIP_VERSION. */
#include "gpu.h"

static __thread int device, last_error;

static int noted(int status) { return status == SUCCESS || status == NOT_READY ? status : (last_error = status); }
static int major_version(void) { return atoi(getenv("STAND_IN_HIP_VERSION") ?: "6"); }

/* Defines a call. HIP starts by itself, and keeps each error for hipGetLastError. */
#define CALL(name, parameters, result)                                                                  \
    int name parameters {                                                                               \
        LOCKED;                                                                                         \
        __attribute__((unused)) struct context *context = &contexts[device];                            \
        return noted(initialize(getenv("HIP_VISIBLE_DEVICES") ?: getenv("CUDA_VISIBLE_DEVICES")) ?: (result)); \
    }

const char *hipGetErrorName(int status) { return error_name(status); }
int hipRuntimeGetVersion(int *version) { return *version = major_version() * 10000000, SUCCESS; }

int hipPeekAtLastError(void) { return last_error; }

int hipGetLastError(void) {
    int status = last_error;
    return last_error = SUCCESS, status;
}

CALL(hipInit, (unsigned flags), SUCCESS)
CALL(hipGetDeviceCount, (int *count), (*count = gpu_count, SUCCESS))
CALL(hipDeviceGet, (int *found, int ordinal), check_device(*found = ordinal))
CALL(hipDeviceGetName, (char *name, int len, int of), describe_device(name, len, of, true))
CALL(hipDeviceGetPCIBusId, (char *address, int len, int of), describe_device(address, len, of, false))
CALL(hipGetDevice, (int *current), (*current = device, SUCCESS))
CALL(hipSetDevice, (int next), check_device(next) ?: (device = next, SUCCESS))
CALL(hipDeviceReset, (void), (empty_context(context), context->id = ++last_id, SUCCESS))
CALL(hipDeviceSynchronize, (void), SUCCESS)

CALL(hipMalloc, (char **start, size_t len), allocate(DEVICE, context, start, len))
CALL(hipMallocManaged, (char **start, size_t len, unsigned flags), allocate(MANAGED, context, start, len))
CALL(hipMallocAsync, (char **start, size_t len, void *stream), allocate(POOL, context, start, len))
CALL(hipHostMalloc, (char **start, size_t len, unsigned flags), allocate(PINNED, context, start, len))
CALL(hipFree, (char *start), free_allocation(start))
CALL(hipHostFree, (char *start), free_allocation(start))
CALL(hipHostRegister, (void *start, size_t len, unsigned flags), SUCCESS)

struct attributes { int memory_type, device; void *on_device, *on_host; int is_managed; unsigned flags; };

/* Version 6 has a memory type for addresses that it does not know, and the others' numbers are 1 higher. */
static int get_attributes(struct attributes *attributes, char *address) {
    enum { HOST_IN_5, DEVICE_IN_5, MANAGED_IN_6 = 3 };
    const struct allocation *it = allocation_at(address);
    int shift = major_version() >= 6;
    if (!it) return *attributes = (struct attributes){.device = -2}, shift ? SUCCESS : INVALID_VALUE;
    int type = it->kind == MANAGED && shift ? MANAGED_IN_6 : shift + (it->kind == PINNED ? HOST_IN_5 : DEVICE_IN_5);
    return *attributes = (struct attributes){type, it->device, address, .is_managed = it->kind == MANAGED}, SUCCESS;
}

static int get_buffer_id(uint32_t *id, int attribute, char *address) {
    enum { BUFFER_ID = 7 };
    return attribute == BUFFER_ID && allocation_at(address) ? (*id = allocation_at(address)->id, SUCCESS) : INVALID_VALUE;
}

static int get_range(char **start, size_t *len, char *address) {
    const struct allocation *it = allocation_at(address);
    return it ? (*start = it->start, *len = it->len, SUCCESS) : INVALID_VALUE;
}

CALL(hipPointerGetAttributes, (struct attributes *attributes, char *address), get_attributes(attributes, address))
CALL(hipPointerGetAttribute, (uint32_t *id, int attribute, char *address), get_buffer_id(id, attribute, address))
CALL(hipMemGetAddressRange, (char **start, size_t *len, char *address), get_range(start, len, address))

CALL(hipIpcGetMemHandle, (ipc_handle *handle, char *start), export_ipc(handle, start))
CALL(hipIpcOpenMemHandle, (char **start, ipc_handle handle, unsigned flags), open_ipc(context, start, handle, flags))
CALL(hipIpcCloseMemHandle, (char *start), close_ipc(start))
CALL(hipMemGetHandleForAddressRange, (int *file, char *start, size_t len, int type, unsigned long long flags),
     export_dmabuf(file, start, len, type, flags))

CALL(hipStreamCreateWithFlags, (struct stream **stream, unsigned flags), create_stream(context, stream))
CALL(hipStreamSynchronize, (struct stream *stream), synchronize_stream(context, stream))
CALL(hipEventCreateWithFlags, (struct event **event, unsigned flags), create_event(context, event))
CALL(hipEventRecord, (struct event *event, struct stream *stream), record_event(event, stream))
CALL(hipEventQuery, (struct event *event), query_event(event))
CALL(hipEventSynchronize, (struct event *event), synchronize_event(event))

enum { DEFAULT_KIND = 4 };
CALL(hipMemcpy, (char *to, char *from, size_t len, int kind), copy_2d(context, NULL, to, len, from, len, len, 1))
CALL(hipMemcpyAsync, (char *to, char *from, size_t len, int kind, struct stream *stream),
     kind == DEFAULT_KIND ? copy_2d(context, stream, to, len, from, len, len, 1) : INVALID_VALUE)
CALL(hipMemcpy2DAsync, (char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height, int kind, struct stream *stream),
     kind == DEFAULT_KIND ? copy_2d(context, stream, to, to_pitch, from, from_pitch, width, height) : INVALID_VALUE)
