/* A stand-in for libibverbs, to be preloaded. It has the limits of a ConnectX-6, and joins the
 * processes of one machine. It pins nothing, so it cannot show a stale registration.
 *
 * STAND_IN_PORTS lists a host's adapters, such as "200,25:roce". Each is its speed in Gbit/s, and
 * then any of:
 *   roce       RoCE v2 in place of InfiniBand        net=N      its network, of which each is 0 by default
 *   init       it has no subnet manager              nosrq      it has no shared receive queues
 *   pkeys=A/B  its partition table, in hexadecimal   inline=N   its limit on inline data
 *   qps=N      the queue pairs that it says it has   free=N     those that are really left
 * STAND_IN_MEMLOCK is the limit on the bytes that a context pins, with its queues.
 */
#include "fabric.h"

#include <infiniband/verbs.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <time.h>

#undef ibv_query_port
#undef ibv_get_device_list

enum { MAX_INLINE = 828, GRH_BYTES = 40, FIRST_NUMBER = 16 };
#define OF(type, pointer) ((struct type *)(pointer))
#define AT(offset) ((struct ring *)((char *)fabric + (offset)))

struct device { struct ibv_device public; int adapter; char options[128]; };
struct context { struct ibv_context public; struct device device; int events, has_died; long pinned; struct context *next; };
struct channel { struct ibv_comp_channel public; int signal; struct ibv_cq *queue; };
struct completions { struct ibv_cq public; size_t ring; };
struct receives { struct ibv_srq public; size_t ring; };
struct handle { struct ibv_ah public; int adapter; };
struct receive { uint64_t id, address; uint32_t len; };
struct request { struct ibv_send_wr work; struct ibv_sge sge; void *copy; };

struct queue_pair {
    struct ibv_qp public;
    struct request *requests;
    /* The counts of requests that were posted, were done, and whose entries are free again. */
    size_t posted, done, freed, depth;
    long pinned, reads;
    uint32_t max_inline;
    double timeout, silent_since;
    struct queue_pair *next_stalled;
    int is_stalled;
};

/* A completion also tells how far its send queue is free once it has been polled. */
struct completion { struct ibv_wc public; struct queue_pair *owner; size_t frees_up_to; };

enum outcome { DONE, NOT_READY, SILENT, REFUSED };

static _Thread_local const char *host_of_thread;
static struct queue_pair *stalled;
static struct context *contexts;
static pid_t me;

/* Lets one process play several hosts. */
void stand_in_set_host(const char *name) { host_of_thread = name; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void *fail(int code) { return errno = code, NULL; }
static const char *option(struct ibv_context *context, const char *name) {
    const char *found = strstr(OF(context, context)->device.options, name);
    return found ? found + strlen(name) : NULL;
}
static long number(struct ibv_context *context, const char *name, long otherwise) {
    return option(context, name) ? atol(option(context, name)) : otherwise;
}
static int index_of(struct ibv_context *context) { return OF(context, context)->device.adapter; }
static struct adapter *adapter(struct ibv_context *context) { return &fabric->adapters[index_of(context)]; }
static struct shared_queue_pair *shared(uint32_t number) { return &fabric->queue_pairs[number % MAX_QUEUE_PAIRS]; }
static void raise_to(long *most, long value) { *most = value > *most ? value : *most; }
static long power_of_two(long bytes) { return 1L << (64 - __builtin_clzl((bytes < 4096 ? 4096 : bytes) - 1)); }

static int pin(struct ibv_context *context, long bytes) {
    const char *limit = getenv("STAND_IN_MEMLOCK");
    long *pinned = &OF(context, context)->pinned;
    lock();
    int fits = bytes < 0 || !limit || *pinned + bytes <= atol(limit);
    if (fits) raise_to(&adapter(context)->most_pinned, *pinned += bytes);
    unlock();
    return fits;
}

static size_t new_ring(size_t capacity, size_t entry_bytes, int channel) {
    lock();
    size_t offset = fabric->used;
    fabric->used += (sizeof(struct ring) + capacity * entry_bytes + 63) / 64 * 64;
    REQUIRE(fabric->used <= FABRIC_BYTES);
    unlock();
    *AT(offset) = (struct ring){.capacity = capacity, .pid = me, .channel = channel};
    return offset;
}

static void complete(size_t offset, struct completion completion) {
    struct ring *ring = AT(offset);
    REQUIRE(ring->tail - ring->head < ring->capacity);
    OF(completion, ring->entries)[ring->tail % ring->capacity] = completion;
    __atomic_store_n(&ring->tail, ring->tail + 1, __ATOMIC_RELEASE);
    if (!ring->is_armed) return;
    ring->is_armed = 0;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ring->pid, ring->channel);
    int channel = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (channel >= 0) (void)!write(channel, "", 1), close(channel);
}

/* Returns false if the other process has gone. */
static int move(pid_t pid, uint64_t local, uint64_t remote, size_t len, int is_write) {
    struct iovec here = {(void *)local, len}, there = {(void *)remote, len};
    if (pid != me) return (is_write ? process_vm_writev : process_vm_readv)(pid, &here, 1, &there, 1, 0) == (ssize_t)len;
    if (len) memcpy(is_write ? there.iov_base : here.iov_base, is_write ? here.iov_base : there.iov_base, len);
    return 1;
}

static int allows(uint32_t key, pid_t pid, int adapter, uint64_t start, size_t len, int access) {
    struct region *region = &fabric->regions[key % MAX_REGIONS];
    return !len || (region->pid == pid && region->adapter == adapter && region->start <= start &&
                    start + len <= region->end && (region->access & access) == access);
}

/* Returns the address at which a region's process can touch one of its bytes. */
static uint64_t translate(uint32_t key, uint64_t address) {
    struct region *region = &fabric->regions[key % MAX_REGIONS];
    return region->mapping ? region->mapping + (address - region->start) : address;
}

static enum outcome deliver(struct shared_queue_pair *to, uint32_t number, struct ibv_sge *sge) {
    struct ring *ring = AT(to->receives);
    uint32_t skipped = to->is_datagram ? GRH_BYTES : 0;
    if (ring->head == ring->tail) return fabric->adapters[to->adapter].receiver_not_ready++, NOT_READY;
    struct receive receive = OF(receive, ring->entries)[ring->head % ring->capacity];
    REQUIRE(skipped + sge->length <= receive.len);
    if (!move(to->pid, sge->addr, receive.address + skipped, sge->length, 1)) return SILENT;
    ring->head++;
    struct ibv_wc arrival = {.wr_id = receive.id, .opcode = IBV_WC_RECV, .byte_len = skipped + sge->length, .qp_num = number};
    complete(to->completions, (struct completion){.public = arrival});
    return DONE;
}

static enum outcome access_memory(struct shared_queue_pair *to, struct request *request) {
    struct ibv_send_wr *work = &request->work;
    int is_write = work->opcode == IBV_WR_RDMA_WRITE;
    if (is_write || work->opcode == IBV_WR_RDMA_READ) {
        int right = is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
        if (!allows(work->wr.rdma.rkey, to->pid, to->adapter, work->wr.rdma.remote_addr, request->sge.length, right)) return REFUSED;
        if (request->sge.length) ++*(is_write ? &fabric->adapters[to->adapter].writes : &fabric->adapters[to->adapter].reads);
        uint64_t local = translate(request->sge.lkey, request->sge.addr);
        uint64_t remote = translate(work->wr.rdma.rkey, work->wr.rdma.remote_addr);
        return move(to->pid, local, remote, request->sge.length, is_write) ? DONE : SILENT;
    }
    uint64_t address = work->wr.atomic.remote_addr, operand = work->wr.atomic.compare_add, *held = (void *)request->sge.addr;
    if (!allows(work->wr.atomic.rkey, to->pid, to->adapter, address, 8, IBV_ACCESS_REMOTE_ATOMIC)) return REFUSED;
    if (!move(to->pid, (uint64_t)held, address, 8, 0)) return SILENT;
    uint64_t new = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? *held + operand : *held == operand ? work->wr.atomic.swap : *held;
    return move(to->pid, (uint64_t)&new, address, 8, 1) ? DONE : SILENT;
}

static enum outcome execute(struct queue_pair *pair, struct request *request) {
    struct shared_queue_pair *from = shared(pair->public.qp_num);
    uint32_t number = from->is_datagram ? request->work.wr.ud.remote_qpn : from->remote_number;
    int remote = from->is_datagram ? OF(handle, request->work.wr.ud.ah)->adapter : from->remote_adapter;
    struct shared_queue_pair *to = shared(number);
    struct adapter *here = &fabric->adapters[from->adapter], *there = &fabric->adapters[remote];
    int is_joined = !here->is_down && !there->is_down && here->network == there->network && to->adapter == remote &&
                    (!here->longest || request->sge.length <= here->longest) &&
                    (!there->longest || request->sge.length <= there->longest) &&
                    (from->pkey | 0x8000) == (to->pkey | 0x8000) && (from->pkey | to->pkey) & 0x8000 &&
                    (to->state == IBV_QPS_RTR || to->state == IBV_QPS_RTS) && to->is_datagram == from->is_datagram;
    if (from->is_datagram) {
        /* The multiplication scatters the losses, so that they do not hit one kind of datagram. */
        int is_lost = fabric->datagram_loss && (++fabric->datagrams * 2654435761u >> 16) % fabric->datagram_loss == 0;
        if (is_joined && !is_lost) deliver(to, number, &request->sge);
        return DONE;
    }
    if (!is_joined || to->remote_number != pair->public.qp_num || to->psn != from->psn) return SILENT;
    enum outcome outcome = request->work.opcode == IBV_WR_SEND ? deliver(to, number, &request->sge) : access_memory(to, request);
    if (outcome == DONE) here->bytes += request->sge.length, there->bytes += request->sge.length;
    return outcome;
}

/* Does a queue pair's requests until one must wait. */
static void run(struct queue_pair *pair) {
    struct shared_queue_pair *state = shared(pair->public.qp_num);
    while (pair->done < pair->posted) {
        struct request *request = &pair->requests[pair->done % pair->depth];
        int status = IBV_WC_WR_FLUSH_ERR;
        if (state->state != IBV_QPS_ERR) {
            enum outcome outcome = execute(pair, request);
            if (outcome != SILENT) pair->silent_since = 0;
            else if (!pair->silent_since) pair->silent_since = now();
            if (outcome == NOT_READY || (outcome == SILENT && now() - pair->silent_since < pair->timeout)) break;
            status = outcome == DONE ? IBV_WC_SUCCESS : outcome == SILENT ? IBV_WC_RETRY_EXC_ERR : IBV_WC_REM_ACCESS_ERR;
            if (status != IBV_WC_SUCCESS) state->state = IBV_QPS_ERR;
        }
        pair->done++;
        free(request->copy), request->copy = NULL;
        if (status == IBV_WC_SUCCESS && !(request->work.send_flags & IBV_SEND_SIGNALED)) continue;
        int opcode = request->work.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_SEND;
        struct ibv_wc end = {.wr_id = request->work.wr_id, .status = status, .opcode = opcode, .qp_num = pair->public.qp_num};
        complete(state->completions, (struct completion){end, pair, pair->done});
    }
    if (pair->done < pair->posted && !pair->is_stalled) pair->is_stalled = 1, pair->next_stalled = stalled, stalled = pair;
}

static void run_stalled(void) {
    struct queue_pair *pair = stalled;
    for (stalled = NULL; pair;) {
        struct queue_pair *next = pair->next_stalled;
        pair->is_stalled = 0;
        run(pair);
        pair = next;
    }
}

/* An event is the number of a queue pair that has had its last receive, or 0 for the adapter's death. */
static void raise_event(struct ibv_context *context, uint32_t event) {
    REQUIRE(write(OF(context, context)->events, &event, sizeof event) == sizeof event);
}

/* The adapter's own work: it repeats requests, and reports its death. */
static void *tick(void *unused) {
    for (int count = 0;; count++, usleep(stalled ? 200 : 2000)) {
        if (!stalled && count % 50) continue;
        lock();
        run_stalled();
        for (struct context *it = contexts; it && count % 50 == 0; it = it->next)
            if (adapter(&it->public)->is_dead && !it->has_died++) raise_event(&it->public, 0);
        unlock();
    }
    return unused;
}

static void start(void) {
    pthread_t thread;
    me = getpid();
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    map_fabric();
    REQUIRE(pthread_create(&thread, NULL, tick, NULL) == 0);
}

static int post_send(struct ibv_qp *public, struct ibv_send_wr *work, struct ibv_send_wr **refused) {
    struct queue_pair *pair = OF(queue_pair, public);
    (void)refused;
    lock();
    for (; work; work = work->next) {
        REQUIRE(shared(public->qp_num)->state >= IBV_QPS_RTS && pair->posted - pair->freed < pair->depth);
        struct request *request = &pair->requests[pair->posted++ % pair->depth];
        *request = (struct request){*work, work->num_sge ? *work->sg_list : (struct ibv_sge){0}, NULL};
        struct ibv_sge *sge = &request->sge;
        int is_fetch = work->opcode != IBV_WR_SEND && work->opcode != IBV_WR_RDMA_WRITE;
        if (work->send_flags & IBV_SEND_INLINE) {
            REQUIRE(sge->length <= pair->max_inline);
            sge->addr = (uint64_t)(request->copy = memcpy(malloc(sge->length), (void *)sge->addr, sge->length));
        } else {
            REQUIRE(allows(sge->lkey, me, index_of(public->context), sge->addr, sge->length, is_fetch ? IBV_ACCESS_LOCAL_WRITE : 0));
        }
        if (work->opcode == IBV_WR_RDMA_READ) raise_to(&adapter(public->context)->most_reads, ++pair->reads);
    }
    run(pair);
    unlock();
    return 0;
}

static int post_receives(struct ibv_srq *public, struct ibv_recv_wr *work, struct ibv_recv_wr **refused) {
    struct ring *ring = AT(OF(receives, public)->ring);
    (void)refused;
    lock();
    for (; work; work = work->next) {
        struct ibv_sge *sge = work->sg_list;
        REQUIRE(ring->tail - ring->head < ring->capacity);
        REQUIRE(allows(sge->lkey, me, index_of(public->context), sge->addr, sge->length, IBV_ACCESS_LOCAL_WRITE));
        OF(receive, ring->entries)[ring->tail++ % ring->capacity] = (struct receive){work->wr_id, sge->addr, sge->length};
    }
    unlock();
    return 0;
}

static int poll_completions(struct ibv_cq *public, int most, struct ibv_wc *into) {
    struct ring *ring = AT(OF(completions, public)->ring);
    if (ring->head == __atomic_load_n(&ring->tail, __ATOMIC_ACQUIRE)) return 0;
    int count = 0;
    lock();
    while (count < most && ring->head < ring->tail) {
        struct completion *completion = &OF(completion, ring->entries)[ring->head++ % ring->capacity];
        into[count++] = completion->public;
        if (!completion->owner) continue;
        completion->owner->freed = completion->frees_up_to;
        completion->owner->reads -= completion->public.opcode == IBV_WC_RDMA_READ;
    }
    unlock();
    return count;
}

static int arm(struct ibv_cq *public, int only_solicited) {
    (void)only_solicited;
    lock(), AT(OF(completions, public)->ring)->is_armed = 1, unlock();
    return 0;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    char host[40], *ports = strdup(getenv("STAND_IN_PORTS") ?: "200"), *rest = ports, *port;
    gethostname(host, sizeof host);
    struct ibv_device **list = calloc(16, sizeof *list);
    for (*count = 0; (port = strsep(&rest, ",")) && *port; ++*count) {
        struct device *device = calloc(1, sizeof *device);
        device->public.transport_type = IBV_TRANSPORT_IB;
        device->adapter = adapter_of(host_of_thread ?: host, *count);
        snprintf(device->public.name, sizeof device->public.name, "mock%d", *count);
        snprintf(device->options, sizeof device->options, "%s", port);
        list[*count] = &device->public;
    }
    free(ports);
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    for (struct ibv_device **device = list; *device; device++) free(*device);
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    int events[2];
    if (pipe2(events, O_CLOEXEC)) return NULL;
    struct context *context = calloc(1, sizeof *context);
    *context = (struct context){.device = *OF(device, device), .events = events[1]};
    context->public = (struct ibv_context){.device = &context->device.public, .async_fd = events[0]};
    context->public.ops = (struct ibv_context_ops){
        .poll_cq = poll_completions, .req_notify_cq = arm, .post_send = post_send, .post_srq_recv = post_receives};
    lock();
    adapter(&context->public)->network = number(&context->public, "net=", 0);
    adapter(&context->public)->opens++;
    context->next = contexts, contexts = context;
    unlock();
    return &context->public;
}

int ibv_close_device(struct ibv_context *public) {
    lock();
    struct context **link = &contexts;
    while (*link != OF(context, public)) link = &(*link)->next;
    *link = (*link)->next;
    unlock();
    close(public->async_fd), close(OF(context, public)->events), free(public);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    *attributes = (struct ibv_device_attr){
        .vendor_id = 0x2c9, .max_qp = number(context, "qps=", 131072), .max_qp_wr = 32768, .max_cqe = (1 << 22) - 1,
        .max_mr = 1 << 24, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .atomic_cap = IBV_ATOMIC_HCA,
        .max_srq = option(context, "nosrq") ? 0 : 1 << 23, .max_srq_wr = 32767, .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compatible) {
    struct ibv_port_attr *attributes = (void *)compatible;
    int speed = atoi(OF(context, context)->device.options);
    attributes->state = option(context, "init") ? IBV_PORT_INIT : IBV_PORT_ACTIVE;
    attributes->active_mtu = IBV_MTU_4096, attributes->max_msg_sz = 1 << 30, attributes->lid = index_of(context) + port;
    attributes->gid_tbl_len = 1, attributes->pkey_tbl_len = 8;
    attributes->active_speed = speed == 200 ? 64 : 32, attributes->active_width = speed == 25 ? 1 : speed == 50 ? 16 : 2;
    attributes->link_layer = option(context, "roce") ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
    (void)port, (void)index, (void)flags, (void)size;
    int is_roce = !!option(context, "roce"), adapter = index_of(context);
    *entry = (struct ibv_gid_entry){.gid_type = is_roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB};
    memcpy(entry->gid.raw + (is_roce ? 10 : 0), is_roce ? "\xff\xff\x0a" : "\xfe\x80\0", 3);
    entry->gid.raw[14] = adapter >> 8, entry->gid.raw[15] = adapter;
    return 0;
}

static int pkey_at(struct ibv_context *context, int index) {
    const char *table = option(context, "pkeys=") ?: "ffff";
    while (index-- > 0 && table) table = strchr(table + 1, '/');
    return table ? strtol(table + (*table == '/'), NULL, 16) : 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) {
    (void)port;
    return *pkey = htobe16(pkey_at(context, index)), 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    static _Thread_local struct ibv_qp pair;
    if (read(context->async_fd, &pair.qp_num, sizeof pair.qp_num) <= 0) return -1;
    *event = (struct ibv_async_event){{.qp = &pair}, pair.qp_num ? IBV_EVENT_QP_LAST_WQE_REACHED : IBV_EVENT_DEVICE_FATAL};
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) { (void)event; }

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = calloc(1, sizeof *domain);
    return domain->context = context, domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) { return free(domain), 0; }

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t len, uint64_t iova, unsigned access) {
    if (adapter(domain->context)->is_dead) return fail(EIO);
    if (!pin(domain->context, len)) return fail(ENOMEM);
    struct ibv_mr *region = malloc(sizeof *region);
    lock();
    uint32_t key;
    do key = ++fabric->region_count % MAX_REGIONS; while (!key || fabric->regions[key].pid);
    fabric->regions[key] = (struct region){me, index_of(domain->context), access, iova, iova + len};
    adapter(domain->context)->relaxed_regions += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    unlock();
    *region = (struct ibv_mr){domain->context, domain, start, len, 0, key, key};
    return region;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t len, uint64_t iova, int file, int access) {
    REQUIRE(offset % getpagesize() == iova % getpagesize());
    void *mapping = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    struct ibv_mr *region = mapping == MAP_FAILED ? NULL : ibv_reg_mr_iova2(domain, mapping, len, iova, access);
    if (region) fabric->regions[region->lkey].mapping = (uint64_t)mapping;
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region) {
    if (fabric->regions[region->lkey].mapping) munmap(region->addr, region->length);
    lock(), fabric->regions[region->lkey].pid = 0, unlock();
    return pin(region->context, -region->length), free(region), 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return NULL;
    struct channel *channel = malloc(sizeof *channel);
    *channel = (struct channel){.public = {context, ends[0], 0}, .signal = ends[1]};
    return &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    return close(channel->fd), close(OF(channel, channel)->signal), free(channel), 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *unused, struct ibv_comp_channel *channel, int vector) {
    (void)unused, (void)vector;
    if (!pin(context, power_of_two(64 * (entries + 1)))) return fail(ENOMEM);
    struct completions *queue = malloc(sizeof *queue);
    *queue = (struct completions){{.context = context}, new_ring(entries, sizeof(struct completion), OF(channel, channel)->signal)};
    return OF(channel, channel)->queue = &queue->public;
}

int ibv_destroy_cq(struct ibv_cq *queue) { return free(queue), 0; }

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **queue, void **unused) {
    (void)unused;
    *queue = OF(channel, channel)->queue;
    return read(channel->fd, &(char){0}, 1) == 1 ? 0 : -1;
}

void ibv_ack_cq_events(struct ibv_cq *queue, unsigned count) { (void)queue, (void)count; }

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
    if (!pin(domain->context, power_of_two(32 * (wanted->attr.max_wr + 1)))) return fail(ENOMEM);
    struct receives *queue = malloc(sizeof *queue);
    *queue = (struct receives){{.context = domain->context}, new_ring(wanted->attr.max_wr, sizeof(struct receive), -1)};
    return &queue->public;
}

int ibv_destroy_srq(struct ibv_srq *queue) { return free(queue), 0; }

static int addressee(struct ibv_ah_attr *vector) {
    return vector->dlid ? vector->dlid - 1 : vector->grh.dgid.raw[14] << 8 | vector->grh.dgid.raw[15];
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *vector) {
    struct handle *handle = malloc(sizeof *handle);
    *handle = (struct handle){{.context = domain->context}, addressee(vector)};
    return &handle->public;
}

int ibv_destroy_ah(struct ibv_ah *handle) { return free(handle), 0; }

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    struct ibv_context *context = domain->context;
    struct ibv_qp_cap *limits = &wanted->cap;
    /* mlx5 rounds an entry up to 64 bytes, and its send queue to a power of two. */
    long pinned = power_of_two((36 + limits->max_inline_data + 63) / 64 * 64 * limits->max_send_wr);
    if (limits->max_inline_data > number(context, "inline=", MAX_INLINE)) return fail(EINVAL);
    if (!pin(context, pinned)) return fail(ENOMEM);
    lock();
    struct adapter *owner = adapter(context);
    if (owner->is_dead || owner->queue_pairs >= number(context, "free=", number(context, "qps=", 131072)))
        return unlock(), pin(context, -pinned), fail(ENOMEM);
    raise_to(&owner->most_queue_pairs, ++owner->queue_pairs);
    uint32_t id;
    do id = FIRST_NUMBER + fabric->queue_pair_count++ % (MAX_QUEUE_PAIRS - FIRST_NUMBER); while (shared(id)->pid);
    *shared(id) = (struct shared_queue_pair){
        .is_datagram = wanted->qp_type == IBV_QPT_UD, .adapter = index_of(context), .pid = me,
        .receives = OF(receives, wanted->srq)->ring, .completions = OF(completions, wanted->send_cq)->ring};
    unlock();
    struct queue_pair *pair = malloc(sizeof *pair);
    *pair = (struct queue_pair){
        .public = {.context = context, .qp_num = id}, .requests = calloc(limits->max_send_wr, sizeof(struct request)),
        .depth = limits->max_send_wr, .pinned = pinned, .max_inline = limits->max_inline_data};
    return &pair->public;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *wanted, int mask) {
    struct shared_queue_pair *state = shared(public->qp_num);
    struct adapter *owner = adapter(public->context);
    if (owner->is_dead) return EIO;
    lock();
    REQUIRE(wanted->qp_state == IBV_QPS_ERR || (int)wanted->qp_state == state->state + 1);
    state->state = wanted->qp_state;
    if (mask & IBV_QP_PKEY_INDEX) state->pkey = pkey_at(public->context, owner->pkey_index = wanted->pkey_index);
    if (mask & IBV_QP_AV) state->remote_adapter = addressee(&wanted->ah_attr), owner->traffic_class = wanted->ah_attr.grh.traffic_class;
    if (mask & IBV_QP_DEST_QPN) state->remote_number = wanted->dest_qp_num, state->psn = wanted->rq_psn;
    if (mask & IBV_QP_TIMEOUT) OF(queue_pair, public)->timeout = 4.096e-6 * (1L << wanted->timeout) * (wanted->retry_cnt + 1);
    run(OF(queue_pair, public));
    unlock();
    if (wanted->qp_state == IBV_QPS_ERR) raise_event(public->context, public->qp_num);
    return 0;
}

/* As mlx5 does, this takes the queue pair's completions out of their queue. */
int ibv_destroy_qp(struct ibv_qp *public) {
    struct queue_pair *pair = OF(queue_pair, public), **link = &stalled;
    lock();
    while (*link && *link != pair) link = &(*link)->next_stalled;
    if (*link) *link = pair->next_stalled;
    struct ring *ring = AT(shared(public->qp_num)->completions);
    struct completion *entries = OF(completion, ring->entries);
    size_t kept = ring->head;
    for (size_t at = ring->head; at < ring->tail; at++)
        if (entries[at % ring->capacity].public.qp_num != public->qp_num) entries[kept++ % ring->capacity] = entries[at % ring->capacity];
    ring->tail = kept;
    *shared(public->qp_num) = (struct shared_queue_pair){0};
    adapter(public->context)->queue_pairs--;
    unlock();
    while (pair->done < pair->posted) free(pair->requests[pair->done++ % pair->depth].copy);
    return pin(public->context, -pair->pinned), free(pair->requests), free(pair), 0;
}
