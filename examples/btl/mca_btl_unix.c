/* A whole BTL, for ranks on one host: each frame is a datagram on a Unix socket.
 *
 *   mpicc -shared -fPIC -o plugins/mca_btl_unix.so mca_btl_unix.c
 *   mpiexec --mca mca_base_component_path plugins --mca btl self,unix -n 2 ./program
 */
#define _GNU_SOURCE
#include <convoy_btl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { PAYLOAD_LIMIT = 16384, RETRY_NANOSECONDS = 200000, FRAMES_A_POLL = 16 };

/* Only the job's ranks see an address, so its password keeps strangers out. */
struct address {
    char host[72];
    uint64_t socket_name, password;
};

struct frame {
    uint64_t password;
    convoy_btl_name from;
    convoy_btl_header header;
    char payload[PAYLOAD_LIMIT];
};

struct btl {
    const convoy_btl_host *host;
    struct address address;
    int socket;
    size_t eager_limit;
    uint64_t *frames_sent;
    /* A frame that was accepted, and for which its receiver has had no room yet. */
    struct frame held;
    size_t held_len;
    uint64_t held_for;
    char failure[256];
};

static size_t eager_limit(const convoy_btl_host *host) {
    static const convoy_btl_parameter parameter = {
        .size = sizeof parameter,
        .name = "eager_limit",
        .help = "The longest message that is sent without waiting for its receiver.",
        .kind = CONVOY_BTL_SIZE,
        .level = 4,
        .number = 8192,
        .greatest = 1 << 20,
    };
    return host->number(host, &parameter);
}

static uint64_t *frames_sent(const convoy_btl_host *host) {
    return host->counter(host, "frames_sent", "Frames accepted for sending.", CONVOY_BTL_EVENTS);
}

static void unix_declare(const convoy_btl_host *host) {
    eager_limit(host);
    frames_sent(host);
}

/* An abstract name, which leaves no file behind. */
static struct sockaddr_un place(uint64_t name) {
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    snprintf(place.sun_path + 1, sizeof place.sun_path - 1, "unix-btl-%llx", (unsigned long long)name);
    return place;
}

static void unix_destroy(void *self) {
    close(((struct btl *)self)->socket);
    free(self);
}

static void *unix_open(const convoy_btl_host *host) {
    uint64_t random[2];
    struct btl *btl = getentropy(random, sizeof random) ? NULL : calloc(1, sizeof *btl);
    if (!btl) {
        host->explain(host, strerror(errno));
        return NULL;
    }
    btl->host = host;
    btl->eager_limit = eager_limit(host);
    btl->frames_sent = frames_sent(host);
    btl->address = (struct address){.socket_name = random[0], .password = random[1]};
    gethostname(btl->address.host, sizeof btl->address.host - 1);
    btl->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un here = place(btl->address.socket_name);
    if (btl->socket >= 0 && bind(btl->socket, (struct sockaddr *)&here, sizeof here) == 0) return btl;
    host->explain(host, strerror(errno));
    unix_destroy(btl);
    return NULL;
}

static void unix_limits(void *self, convoy_btl_limits *limits) {
    limits->eager = ((struct btl *)self)->eager_limit;
    limits->copied_frame = PAYLOAD_LIMIT;
}

static const void *unix_address(void *self, size_t *len) {
    *len = sizeof(struct address);
    return &((struct btl *)self)->address;
}

static struct address address_of(const struct btl *btl, uint32_t peer) {
    struct address address = {0};
    size_t len;
    const void *published = btl->host->address_of(btl->host, peer, &len);
    if (len == sizeof address) memcpy(&address, published, len);
    return address;
}

static bool unix_reaches(void *self, uint32_t peer) {
    struct btl *btl = self;
    struct address theirs = address_of(btl, peer);
    if (memcmp(theirs.host, btl->address.host, sizeof theirs.host) == 0) return true;
    btl->host->explain(btl->host, "it is on another host, or lacks this plugin");
    return false;
}

/* Says whether the held frame has just left. A failure waits for a poll, which has the sink. */
static bool flush(struct btl *btl) {
    if (!btl->held_len) return false;
    struct sockaddr_un there = place(btl->held_for);
    if (sendto(btl->socket, &btl->held, btl->held_len, 0, (struct sockaddr *)&there, sizeof there) < 0) {
        if (errno == EAGAIN) return false;
        snprintf(btl->failure, sizeof btl->failure, "cannot send on a Unix socket: %m");
    }
    btl->held_len = 0;
    return true;
}

static bool unix_send(void *self, uint32_t to, const convoy_btl_header *header, size_t len,
                      uint32_t flags, convoy_btl_fill *fill, void *source) {
    struct btl *btl = self;
    (void)flags;
    if (btl->held_len) return false;
    struct address theirs = address_of(btl, to);
    btl->held.password = theirs.password;
    btl->held.from = btl->host->my_name;
    btl->held.header = *header;
    fill(source, btl->held.payload, len);
    btl->held_len = offsetof(struct frame, payload) + len;
    btl->held_for = theirs.socket_name;
    ++*btl->frames_sent;
    flush(btl);
    return true;
}

static bool unix_poll(void *self, convoy_btl_sink *sink) {
    struct btl *btl = self;
    bool worked = flush(btl);
    if (*btl->failure) sink->failed(sink, btl->failure);
    for (int turn = 0; turn < FRAMES_A_POLL; turn++) {
        struct frame frame;
        uint32_t from;
        ssize_t len = recv(btl->socket, &frame, sizeof frame, 0);
        if (len < 0) break;
        worked = true;
        len -= offsetof(struct frame, payload);
        if (len >= 0 && frame.password == btl->address.password &&
            btl->host->find(btl->host, &frame.from, &from))
            sink->deliver(sink, from, &frame.header, frame.payload, len);
    }
    return worked;
}

static int unix_descriptor(void *self) { return ((struct btl *)self)->socket; }

/* The socket tells of arrivals but not of room, so a process that holds a frame only naps. */
static int64_t unix_arm(void *self) { return ((struct btl *)self)->held_len ? RETRY_NANOSECONDS : -1; }

static bool unix_close(void *self) { return !((struct btl *)self)->held_len; }

const convoy_btl_table *convoy_btl_entry(uint32_t version) {
    static const convoy_btl_table table = {
        .size = sizeof table,
        .version = CONVOY_BTL_VERSION,
        .priority = 5,
        .help = "An example: datagrams on Unix sockets.",
        .declare = unix_declare,
        .open = unix_open,
        .destroy = unix_destroy,
        .limits = unix_limits,
        .address = unix_address,
        .reaches = unix_reaches,
        .send = unix_send,
        .poll = unix_poll,
        .descriptor = unix_descriptor,
        .arm = unix_arm,
        .close = unix_close,
    };
    (void)version;
    return &table;
}
