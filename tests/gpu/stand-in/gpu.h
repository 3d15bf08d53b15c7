/* GPUs that exist only in software, for the stand-ins cuda.c and rocm.c. They are as strict as the
 * drivers' manuals allow:
 *
 * - A device pointer leads to pages with no access, so the CPU faults if it touches one.
 * - A copy or a kernel runs only when its stream is waited for, or its event is asked for a third time.
 * - A freed address goes to the next allocation that fits, and a destroyed context's handle to the
 *   next context.
 * - To free or unmap memory that a queued copy uses ends the process.
 *
 * STAND_IN_GPUS lists their PCI addresses, STAND_IN_FREE_BYTES is the longest allocation, and
 * STAND_IN_DENY lists what fails, of `init`, `ipc`, `ptx` and `dmabuf`. */
#pragma once
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define REQUIRE(truth) ((truth) ? (void)0 : (fprintf(stderr, "stand-in GPU: not so: %s\n", #truth), abort()))

/* Both vendors give these errors the same numbers. */
enum {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_READY = 600, NOT_SUPPORTED = 801,
    SYSTEM_DRIVER_MISMATCH = 803,
};
enum { MAX_GPUS = 8, MAX_CONTEXTS = 16, MAX_ALLOCATIONS = 4096, QUERIES_UNTIL_DONE = 3 };
/* An allocation begins inside a page, as a small one of a real driver's may. One of whole pages does not,
 * so that it can adjoin the one before. */
#define MISALIGNMENT(len) ((len) % getpagesize() ? 512 : 0)
/* Real drivers have a limit too, of 2 GiB. */
enum { MAX_PITCH = 1 << 20 };

static const char *error_name(int status) {
#define NAME(status) case status: return #status;
    switch (status) {
        NAME(SUCCESS) NAME(INVALID_VALUE) NAME(OUT_OF_MEMORY) NAME(NOT_INITIALIZED) NAME(NO_DEVICE) NAME(INVALID_DEVICE)
        NAME(INVALID_CONTEXT) NAME(INVALID_PTX) NAME(INVALID_HANDLE) NAME(NOT_READY) NAME(NOT_SUPPORTED)
        NAME(SYSTEM_DRIVER_MISMATCH)
    }
    return "UNKNOWN";
}

/* The id of a context that does not exist is 0. The first MAX_GPUS are the primary contexts. */
static struct context { uint64_t id; int device; } contexts[MAX_CONTEXTS];

enum kind { FREE, DEVICE, POOL, IMPORTED, MANAGED, PINNED };

static struct allocation {
    enum kind kind;
    /* The reserved pages, and the bytes in them that the program has. */
    char *pages, *start;
    size_t pages_len, len;
    /* Where the GPU reads and writes those pages. */
    char *shadow;
    int file, device, queued_uses;
    struct context *context;
    uint64_t id;
    bool is_synchronous;
} allocations[MAX_ALLOCATIONS];

struct work {
    struct work *next;
    void (*run)(const struct work *);
    struct allocation *uses[3];
    char *to, *from;
    size_t to_pitch, from_pitch, width, height;
    const void *kernel;
    uint64_t arguments[4], blocks, threads;
};

struct stream {
    uint64_t context_id, queued, done;
    struct work *first, *last;
};

struct event {
    uint64_t context_id, position;
    struct stream *stream;
    int queries;
};

typedef union {
    char bytes[64];
    struct { uint64_t id, inode, len; int pid, file; };
} ipc_handle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char pci_addresses[MAX_GPUS][16];
static int gpu_count, allocation_count;
static bool is_initialized;
static uint64_t last_id;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
/* Holds the lock until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock))) int locked_ = pthread_mutex_lock(&lock)

static bool is_denied(const char *feature) { return getenv("STAND_IN_DENY") && strstr(getenv("STAND_IN_DENY"), feature); }

/* `visible` lists the GPUs that the process sees, or is null. */
static int initialize(const char *visible) {
    if (is_denied("init")) return SYSTEM_DRIVER_MISMATCH;
    if (!is_initialized) {
        char *list = strdup(getenv("STAND_IN_GPUS") ?: "0000:F1:00.0,0000:F2:00.0"), *all[MAX_GPUS], *rest = list;
        int count = 0;
        while (count < MAX_GPUS && (all[count] = strsep(&rest, ",")) && *all[count]) count++;
        for (const char *next = visible ?: "0,1,2,3,4,5,6,7"; *next >= '0' && *next - '0' < count; next += next[1] ? 2 : 1)
            snprintf(pci_addresses[gpu_count++], sizeof *pci_addresses, "%s", all[*next - '0']);
        for (int device = 0; device < gpu_count; device++) contexts[device] = (struct context){++last_id, device};
        free(list);
    }
    is_initialized = true;
    return gpu_count ? SUCCESS : NO_DEVICE;
}

static int check_device(int device) { return !is_initialized ? NOT_INITIALIZED : device < 0 || device >= gpu_count ? INVALID_DEVICE : SUCCESS; }

static int describe_device(char *into, int len, int device, bool wants_name) {
    return check_device(device) ?: (snprintf(into, len, "%s", wants_name ? "Stand-in GPU" : pci_addresses[device]), SUCCESS);
}

/* Finds the allocation whose pages hold an address. */
static struct allocation *allocation_near(const char *address) {
    for (struct allocation *it = allocations; it < allocations + allocation_count; it++)
        if (it->kind != FREE && it->pages <= address && address < it->pages + it->pages_len) return it;
    return NULL;
}

static struct allocation *allocation_at(const char *address) {
    struct allocation *it = allocation_near(address);
    return it && it->start <= address && address < it->start + it->len ? it : NULL;
}

static char *reserve(size_t len) {
    static char *next, *end;
    size_t all = (size_t)1 << 40;
    if (!next) next = mmap(NULL, all, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), end = next + all;
    REQUIRE(next != MAP_FAILED && len <= (size_t)(end - next));
    return (next += len) - len;
}

/* Makes an allocation of a file's pages, and takes the file over. */
static struct allocation *map_allocation(enum kind kind, struct context *context, int file, size_t len) {
    size_t pages_len = (MISALIGNMENT(len) + len + getpagesize() - 1) / getpagesize() * getpagesize();
    struct allocation *it = allocations;
    while (it < allocations + allocation_count && (it->kind != FREE || it->pages_len < pages_len)) it++;
    if (it == allocations + allocation_count) {
        REQUIRE(++allocation_count <= MAX_ALLOCATIONS);
        *it = (struct allocation){.pages = reserve(pages_len), .pages_len = pages_len};
    }
    REQUIRE(kind == IMPORTED || ftruncate(file, pages_len) == 0);
    bool is_for_cpu = kind == MANAGED || kind == PINNED;
    char *shadow = mmap(is_for_cpu ? it->pages : NULL, it->pages_len, PROT_READ | PROT_WRITE, MAP_SHARED | (is_for_cpu ? MAP_FIXED : 0), file, 0);
    REQUIRE(shadow != MAP_FAILED);
    *it = (struct allocation){kind, it->pages, it->pages + MISALIGNMENT(len), it->pages_len, len, shadow, file, context->device,
                              .context = kind == POOL ? NULL : context, .id = ++last_id};
    return it;
}

static void unmap_allocation(struct allocation *it) {
    REQUIRE(it->queued_uses == 0);
    if (it->shadow != it->pages) munmap(it->shadow, it->pages_len);
    mmap(it->pages, it->pages_len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    close(it->file);
    it->kind = FREE;
}

static void empty_context(struct context *context) {
    for (struct allocation *it = allocations; it < allocations + allocation_count; it++)
        if (it->kind != FREE && it->context == context) unmap_allocation(it);
}

static int allocate(enum kind kind, struct context *context, char **start, size_t len) {
    const char *limit = getenv("STAND_IN_FREE_BYTES");
    if (len == 0) return INVALID_VALUE;
    if (limit && len > strtoull(limit, NULL, 10)) return OUT_OF_MEMORY;
    *start = map_allocation(kind, context, memfd_create("gpu", MFD_CLOEXEC), len)->start;
    return SUCCESS;
}

static int free_allocation(char *start) {
    struct allocation *it = allocation_at(start);
    return it && it->start == start && it->kind != IMPORTED ? (unmap_allocation(it), SUCCESS) : INVALID_VALUE;
}

static int export_ipc(ipc_handle *handle, char *start) {
    struct allocation *it = allocation_at(start);
    struct stat status;
    if (!it || it->start != start || it->kind != DEVICE) return INVALID_VALUE;
    REQUIRE(fstat(it->file, &status) == 0);
    *handle = (ipc_handle){.id = it->id, .inode = status.st_ino, .len = it->len, .pid = getpid(), .file = it->file};
    return SUCCESS;
}

static int open_ipc(struct context *context, char **start, ipc_handle handle, unsigned flags) {
    if (flags != 1) return INVALID_VALUE;
    if (handle.pid == getpid()) return INVALID_CONTEXT;
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
    int file = is_denied("ipc") ? -1 : open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return INVALID_HANDLE;
    REQUIRE(fstat(file, &status) == 0 && status.st_ino == handle.inode);
    struct allocation *it = map_allocation(IMPORTED, context, file, handle.len);
    return *start = it->start, SUCCESS;
}

static int close_ipc(char *start) {
    struct allocation *it = allocation_at(start);
    return it && it->start == start && it->kind == IMPORTED ? (unmap_allocation(it), SUCCESS) : INVALID_VALUE;
}

static int export_dmabuf(int *file, char *start, size_t len, int type, unsigned long long flags) {
    struct allocation *it = allocation_near(start);
    if (is_denied("dmabuf")) return NOT_SUPPORTED;
    if (!it || it->kind != DEVICE || start != it->pages || len % getpagesize() || len > it->pages_len || type != 1 || flags) return INVALID_VALUE;
    return *file = fcntl(it->file, F_DUPFD_CLOEXEC, 0), SUCCESS;
}

/* Turns an address into the one that the GPU uses, unless the bytes leave their allocation. */
static bool resolve(char **address, size_t len, struct allocation **used) {
    struct allocation *it = *used = allocation_near(*address);
    if (!it) return !allocation_near(*address + len - 1);
    bool fits = it->start <= *address && *address + len <= it->start + it->len;
    *address = it->shadow + (*address - it->pages);
    return fits;
}

static int enqueue(struct context *context, struct stream *stream, struct work work) {
    if (!stream || stream->context_id != context->id) return INVALID_HANDLE;
    struct work *kept = memcpy(malloc(sizeof work), &work, sizeof work);
    for (int i = 0; i < 3; i++) if (work.uses[i]) work.uses[i]->queued_uses++;
    *(stream->first ? &stream->last->next : &stream->first) = kept;
    stream->last = kept, stream->queued++;
    return SUCCESS;
}

static int run_until(struct stream *stream, uint64_t position) {
    for (; stream->done < position; stream->done++) {
        struct work *work = stream->first;
        work->run(work);
        for (int i = 0; i < 3; i++) if (work->uses[i]) work->uses[i]->queued_uses--;
        stream->first = work->next;
        free(work);
    }
    return SUCCESS;
}

static void run_copy(const struct work *copy) {
    for (size_t row = 0; row < copy->height; row++)
        memcpy(copy->to + row * copy->to_pitch, copy->from + row * copy->from_pitch, copy->width);
}

/* With no stream, the copy is done at once. */
static int copy_2d(struct context *context, struct stream *stream, char *to, size_t to_pitch, char *from, size_t from_pitch,
                   size_t width, size_t height) {
    if (!width || !height) return SUCCESS;
    if (to_pitch < width || from_pitch < width || (height > 1 && (to_pitch > MAX_PITCH || from_pitch > MAX_PITCH))) return INVALID_VALUE;
    struct work copy = {.run = run_copy, .to = to, .from = from, to_pitch, from_pitch, width, height};
    if (!resolve(&copy.to, (height - 1) * to_pitch + width, &copy.uses[0])) return INVALID_VALUE;
    if (!resolve(&copy.from, (height - 1) * from_pitch + width, &copy.uses[1])) return INVALID_VALUE;
    return stream ? enqueue(context, stream, copy) : (run_copy(&copy), SUCCESS);
}

static int create_stream(struct context *context, struct stream **stream) {
    return (*stream = calloc(1, sizeof **stream))->context_id = context->id, SUCCESS;
}

static int synchronize_stream(struct context *context, struct stream *stream) {
    return stream->context_id == context->id ? run_until(stream, stream->queued) : INVALID_HANDLE;
}

static int create_event(struct context *context, struct event **event) {
    return (*event = calloc(1, sizeof **event))->context_id = context->id, SUCCESS;
}

static int record_event(struct event *event, struct stream *stream) {
    if (event->context_id != stream->context_id) return INVALID_HANDLE;
    return *event = (struct event){event->context_id, stream->queued, stream}, SUCCESS;
}

static int synchronize_event(struct event *event) { return event->stream ? run_until(event->stream, event->position) : SUCCESS; }

static int query_event(struct event *event) {
    bool is_due = !event->stream || event->stream->done >= event->position || ++event->queries >= QUERIES_UNTIL_DONE;
    return is_due ? synchronize_event(event) : NOT_READY;
}
