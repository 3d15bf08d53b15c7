/* A stand-in for a provider with every registration mode, as cxi and efa have between them.
 *
 * It is built as libfabric.so.1, and passes the work on to the tcp provider of the library REAL. It
 * ends the process when one of these rules is broken:
 *
 * FI_MR_LOCAL      Each buffer comes with the descriptor of a region that holds it.
 * FI_MR_ENDPOINT   A region is bound and enabled before it is used, and closed before its endpoint.
 * FI_MR_PROV_KEY   The provider chooses a region's key, when the region is enabled.
 * FI_MR_VIRT_ADDR  A read names an address, and not an offset.
 * FI_MR_HMEM       A GPU's memory is registered, as a dmabuf, on a domain that was asked for FI_HMEM. */
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MODES = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT };
/* A key holds its region's address in these low bits, and a serial number above them. */
enum { ADDRESS_BITS = 48 };

#define REQUIRE(rule) ((rule) ? (void)0 : (fprintf(stderr, "strict provider: broken: %s\n", #rule), abort()))
#define REAL_FUNCTION(name) ((__typeof__(&name))dlsym(dlopen(REAL, RTLD_NOW | RTLD_DEEPBIND), #name))
/* Points a table of the provider's at a copy, and keeps the original in `real`. */
#define INTERPOSE(table, name) \
    (pthread_mutex_lock(&lock), real.name.size ? copy.name : (copy.name = real.name = *(table)), \
     pthread_mutex_unlock(&lock), (table) = &copy.name)

static struct {
    struct fi_ops_fabric fabric;
    struct fi_ops_domain domain;
    struct fi_ops_mr mr;
    struct fi_ops endpoint;
    struct fi_ops_msg msg;
    struct fi_ops_rma rma;
} real, copy;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct region {
    struct fid_mr mr, *real;
    const char *start;
    size_t len;
    uint64_t access;
    enum { REGISTERED, BOUND, ENABLED } state;
    /* An endpoint's context is the count of the regions that are bound to it. */
    int *bound_regions;
    /* Where a dmabuf is mapped. */
    char *mapping;
};

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags) {
    struct region *region = (struct region *)fid;
    REQUIRE(region->state == REGISTERED && endpoint->fclass == FI_CLASS_EP && flags == 0);
    region->state = BOUND, region->bound_regions = endpoint->context;
    ++*region->bound_regions;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *argument) {
    struct region *region = (struct region *)fid;
    REQUIRE(region->state == BOUND && command == FI_ENABLE);
    region->state = ENABLED, region->mr.key = region->real->key;
    return 0;
}

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    if (region->bound_regions) --*region->bound_regions;
    int code = fi_close(&region->real->fid);
    if (region->mapping) munmap(region->mapping, region->len);
    free(region);
    return code;
}

static int open_region(struct fid *domain, const void *start, void *mapping, size_t len, uint64_t access, struct fid_mr **mr) {
    static struct fi_ops ops = {.size = sizeof ops, .close = close_region, .bind = bind_region, .control = enable_region};
    static _Atomic uint16_t serial;
    struct region *region = malloc(sizeof *region);
    *region = (struct region){{{FI_CLASS_MR, NULL, &ops}, region, FI_KEY_NOTAVAIL}, NULL, start, len, access, .mapping = mapping};
    *mr = &region->mr;
    uint64_t key = (uint64_t)serial++ << ADDRESS_BITS | (uintptr_t)start;
    return real.mr.reg(domain, mapping ? mapping : start, len, access, 0, key, 0, &region->real, NULL);
}

static int register_region(struct fid *domain, const void *start, size_t len, uint64_t access, uint64_t offset,
                           uint64_t requested_key, uint64_t flags, struct fid_mr **mr, void *context) {
    REQUIRE(offset == 0 && flags == 0);
    return open_region(domain, start, NULL, len, access, mr);
}

/* The flag and the structure are those of libfabric 1.20. */
static int register_dmabuf(struct fid *domain, const struct fi_mr_attr *attributes, uint64_t flags, struct fid_mr **mr) {
    const struct { int file; uint64_t offset; size_t len; char *base; } *dmabuf = (const void *)attributes->mr_iov;
    REQUIRE(flags == 1ull << 40 && attributes->iov_count == 1 && attributes->iface != FI_HMEM_SYSTEM);
    void *mapping = mmap(NULL, dmabuf->len, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf->file, dmabuf->offset);
    REQUIRE(mapping != MAP_FAILED);
    return open_region(domain, dmabuf->base + dmabuf->offset, mapping, dmabuf->len, attributes->access, mr);
}

static void check_buffer(const char *start, size_t len, const struct region *region, uint64_t access) {
    REQUIRE(region && region->state == ENABLED && (region->access & access));
    REQUIRE(start >= region->start && start + len <= region->start + region->len);
}

static ssize_t send_message(struct fid_ep *ep, const void *start, size_t len, void *region, fi_addr_t to, void *context) {
    check_buffer(start, len, region, FI_SEND);
    return real.msg.send(ep, start, len, NULL, to, context);
}

static ssize_t receive_message(struct fid_ep *ep, void *start, size_t len, void *region, fi_addr_t from, void *context) {
    check_buffer(start, len, region, FI_RECV);
    return real.msg.recv(ep, start, len, NULL, from, context);
}

static ssize_t read_memory(struct fid_ep *ep, void *start, size_t len, void *region, fi_addr_t from, uint64_t address,
                           uint64_t key, void *context) {
    uint64_t base = key & ((1ull << ADDRESS_BITS) - 1);
    check_buffer(start, len, region, FI_READ);
    REQUIRE(key != FI_KEY_NOTAVAIL && address >= base);
    const struct region *local = region;
    if (local->mapping) start = local->mapping + ((char *)start - local->start);
    return real.rma.read(ep, start, len, NULL, from, address - base, key, context);
}

static int close_endpoint(struct fid *endpoint) {
    int *bound_regions = endpoint->context;
    REQUIRE(*bound_regions == 0);
    return real.endpoint.close(endpoint);
}

static struct fi_info *without_modes(const struct fi_info *info) {
    struct fi_info *plain = fi_dupinfo(info);
    plain->domain_attr->mr_mode = 0, plain->caps &= ~FI_HMEM;
    return plain;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    REQUIRE(real.domain.endpoint(domain, without_modes(info), ep, calloc(1, sizeof(int))) == 0);
    INTERPOSE((*ep)->fid.ops, endpoint)->close = close_endpoint;
    INTERPOSE((*ep)->rma, rma)->read = read_memory;
    INTERPOSE((*ep)->msg, msg)->send = send_message;
    copy.msg.recv = receive_message;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    REQUIRE(real.fabric.domain(fabric, without_modes(info), domain, context) == 0);
    INTERPOSE((*domain)->ops, domain)->endpoint = open_endpoint;
    INTERPOSE((*domain)->mr, mr)->reg = register_region;
    if (info->caps & FI_HMEM) copy.mr.regattr = register_dmabuf;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    REQUIRE(REAL_FUNCTION(fi_fabric)(attributes, fabric, context) == 0);
    INTERPOSE((*fabric)->ops, fabric)->domain = open_domain;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **infos) {
    REQUIRE((hints->domain_attr->mr_mode & MODES) == MODES);
    REQUIRE(!(hints->caps & FI_HMEM) || hints->domain_attr->mr_mode & FI_MR_HMEM);
    int code = REAL_FUNCTION(fi_getinfo)(REAL_FUNCTION(fi_version)(), node, service, flags, without_modes(hints), infos);
    for (struct fi_info *info = code == 0 ? *infos : NULL; info; info = info->next)
        info->domain_attr->mr_mode = MODES, info->caps |= hints->caps & FI_HMEM;
    return code;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL_FUNCTION(fi_dupinfo)(info); }
void fi_freeinfo(struct fi_info *info) { REAL_FUNCTION(fi_freeinfo)(info); }
uint32_t fi_version(void) { return FI_VERSION(1, 20); }
const char *fi_strerror(int code) { return REAL_FUNCTION(fi_strerror)(code); }
