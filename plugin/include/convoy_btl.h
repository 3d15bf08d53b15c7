/* The interface of a loadable BTL. docs/plugins.md describes the contract.
 *
 * The host is the Convoy library that loads the plugin. A frame is what a BTL carries: a 32-byte
 * header and a payload. A token is the number that identifies an operation when it completes.
 *
 * Within one version nothing moves or changes its meaning. A structure that begins with `size` may
 * grow at its end: its maker sets `size` to the sizeof that it was compiled with, and its reader
 * takes whatever lies beyond as zero or null.
 *
 * Calls come from any thread, but never two at once. A plugin calls the host only from within a
 * call that the host made. Text is UTF-8 and ends with a zero; its receiver copies what it keeps.
 */
#ifndef CONVOY_BTL_H
#define CONVOY_BTL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CONVOY_BTL_VERSION 1

/* The immediate result of an operation that uses the host's memory in place. */
enum { CONVOY_BTL_REFUSED, CONVOY_BTL_DONE, CONVOY_BTL_PENDING };
/* The kinds of parameter. */
enum { CONVOY_BTL_INTEGER, CONVOY_BTL_SIZE, CONVOY_BTL_BOOLEAN, CONVOY_BTL_TEXT };
/* The kinds of counter: MPI_T's classes COUNTER, AGGREGATE and LEVEL. */
enum { CONVOY_BTL_EVENTS, CONVOY_BTL_SUM, CONVOY_BTL_LEVEL };
enum { CONVOY_BTL_FETCH_ADD, CONVOY_BTL_COMPARE_SWAP };
/* Hints about memory, which stays mapped from LASTING until LEAVING. Ignore unknown hints. */
enum { CONVOY_BTL_LASTING, CONVOY_BTL_LEAVING };
/* The vendors of GPUs. */
enum { CONVOY_BTL_CUDA, CONVOY_BTL_ROCM };
/* A flag of a send: more frames may follow, and this one may wait for them for a bounded time. */
#define CONVOY_BTL_BURST 1u
/* The reader of a region that every peer may get from, put to and apply atomics to. */
#define CONVOY_BTL_EVERYONE UINT32_MAX

typedef struct { uint64_t words[4]; } convoy_btl_header; /* opaque to the BTL */
typedef struct { uint64_t words[4]; } convoy_btl_key;    /* opaque to the host */
typedef struct { uint64_t job, rank; } convoy_btl_name;  /* the same in every process */

typedef struct {
    size_t size;
    const char *name; /* without btl_<plugin>_ */
    const char *help;
    uint32_t kind;
    uint32_t level; /* 1 to 9, as in MPI_T */
    int64_t number, least, greatest; /* a number's default and range */
    const char *text;                /* the default of a text */
} convoy_btl_parameter;

/* The limits are in bytes of payload, and zero disables an optional operation. The host zeroes the
 * structure and sets `size`. Whatever the limits allow, it passes at most 1 GiB to one operation.
 */
typedef struct {
    size_t size;
    size_t eager;          /* a longer message waits for its receiver */
    size_t copied_frame;   /* the most that `send` takes: a multiple of 64 */
    size_t in_place_frame; /* the most that `send_in_place` takes: a multiple of 64 */
    size_t in_place_from;  /* a shorter payload is cheaper to copy */
    size_t get;            /* the most that one `get` or `put` moves */
} convoy_btl_limits;

/* Valid during `declare`, and from `open` until `destroy`. */
typedef struct convoy_btl_host convoy_btl_host;
struct convoy_btl_host {
    size_t size;
    /* Within `declare`, these three register a parameter or a counter, and return its default or a
     * dummy. Later they return the parameter's value or the counter's address. */
    int64_t (*number)(const convoy_btl_host *, const convoy_btl_parameter *);
    const char *(*text)(const convoy_btl_host *, const convoy_btl_parameter *);
    uint64_t *(*counter)(const convoy_btl_host *, const char *name, const char *help, uint32_t kind);
    /* Of a job's warnings with one topic, only the first is shown. */
    void (*warn)(const convoy_btl_host *, const char *topic, const char *message);
    /* Says why `open`, `start` or `reaches` is about to fail. */
    void (*explain)(const convoy_btl_host *, const char *reason);
    /* From `open` on. `me` is a peer's number, and `ranks` the size of its job. */
    uint32_t me, ranks;
    convoy_btl_name my_name;
    /* From `start` on. What they return lasts until the next call to the host. */
    const void *(*address_of)(const convoy_btl_host *, uint32_t peer, size_t *len); /* or null */
    const char *(*describe)(const convoy_btl_host *, uint32_t peer); /* "rank 3 on node1" */
    bool (*find)(const convoy_btl_host *, const convoy_btl_name *, uint32_t *peer);
    /* From `open` on. The table of an older host ends before these fields. */
    uint32_t ranks_on_host; /* the ranks of the job that share this host's adapters */
    bool is_requested;      /* the parameter `btl` names this plugin */
    bool is_fault_tolerant; /* the job goes on when a peer dies, and `evict` is then called */
};

/* The callbacks to which a BTL reports frames and completions. Valid during one `poll`. */
typedef struct convoy_btl_sink convoy_btl_sink;
struct convoy_btl_sink {
    size_t size;
    void (*deliver)(convoy_btl_sink *, uint32_t from, const convoy_btl_header *, const void *payload,
                    size_t len);
    /* In place of `deliver`, asks where to put a payload. Given memory, fill it and report `token`
     * before any later frame of that peer. Given null, use `deliver`. */
    void *(*lend)(convoy_btl_sink *, uint32_t from, const convoy_btl_header *, size_t len,
                  uint64_t *token);
    void (*finished)(convoy_btl_sink *, uint64_t token);
    /* Frames were or would be lost: ends the job. Name the peer, the cause and the remedy. */
    void (*failed)(convoy_btl_sink *, const char *message);
    /* No more frames will pass to or from `peer`, and other peers are served as before. The plugin has
     * stopped using all memory that it borrowed for that peer, and reports none of those tokens. It
     * refuses the peer's later frames, and `close` does not wait for the peer. The sink of an older
     * host ends before this entry: check `size`, and call `failed` there. */
    void (*peer_failed)(convoy_btl_sink *, uint32_t peer, const char *message);
    /* These two are for a plugin that has `reset`, which a host without them never calls.
     * `undelivered` gives back each frame that may not have arrived, oldest first, right before
     * `route_lost` or `peer_failed`. */
    void (*undelivered)(convoy_btl_sink *, uint32_t to, const convoy_btl_header *, const void *payload,
                        size_t len);
    /* The connection to `peer` has ended, after every frame that it has brought. Memory and tokens
     * are as for `peer_failed`, but the next frame begins a new connection. `message` is null if one
     * of the two ends has chosen to close it. */
    void (*route_lost)(convoy_btl_sink *, uint32_t peer, const char *message);
};

/* The pages of an allocation on a GPU. The CPU may not touch them. */
typedef struct {
    size_t size;
    void *base; /* the address of the dmabuf's first byte */
    size_t len;
    int descriptor; /* the host closes it after `deregister_memory` */
    uint32_t vendor, ordinal;
} convoy_btl_dmabuf;

/* Writes a payload of `len` bytes into `slot`. */
typedef void convoy_btl_fill(void *source, void *slot, size_t len);

typedef struct {
    size_t size;
    uint32_t version;
    int32_t priority; /* a pair uses the highest BTL that reaches: sm has 80, ofi 60, verbs 50, tcp 20 */
    const char *help;

    void *(*open)(const convoy_btl_host *); /* null if it cannot run here */
    void (*destroy)(void *btl);
    void (*limits)(void *btl, convoy_btl_limits *);
    const void *(*address)(void *btl, size_t *len); /* at most 65,535 bytes */
    bool (*reaches)(void *btl, uint32_t peer);      /* both ends must agree */
    /* Calls `fill` once and returns true, or has no room and does neither. */
    bool (*send)(void *btl, uint32_t to, const convoy_btl_header *, size_t len, uint32_t flags,
                 convoy_btl_fill *fill, void *source);
    bool (*poll)(void *btl, convoy_btl_sink *); /* whether there was work */
    int (*descriptor)(void *btl);               /* to sleep on; always the same */
    int64_t (*arm)(void *btl); /* how many nanoseconds the process may sleep; negative: any time */
    bool (*close)(void *btl);  /* called between polls until no accepted frame can be lost */

    /* The rest may be null. */
    void (*declare)(const convoy_btl_host *);
    bool (*start)(void *btl); /* `address_of` works from now on, and waits for a peer to start */
    void (*disarm)(void *btl);
    uint32_t (*send_in_place)(void *btl, uint32_t to, const convoy_btl_header *, const void *payload,
                              size_t len, uint64_t token);
    bool (*register_memory)(void *btl, uint32_t reader, void *base, size_t len, convoy_btl_key *);
    void (*deregister_memory)(void *btl, const convoy_btl_key *);
    uint32_t (*get)(void *btl, uint32_t from, const convoy_btl_key *, size_t offset, void *into,
                    size_t len, uint64_t token);
    uint32_t (*put)(void *btl, uint32_t to, const convoy_btl_key *, size_t offset, void *from,
                    size_t len, uint64_t token);
    /* On an aligned 64-bit word. Refuse operations that you do not know. No MPI call uses it yet. */
    uint32_t (*atomic)(void *btl, uint32_t at, const convoy_btl_key *, size_t offset,
                       uint32_t operation, uint64_t operand, uint64_t expected, uint64_t *previous,
                       uint64_t token);
    void (*hint)(void *btl, uint32_t hint, void *base, size_t len);
    /* Names the device that now reaches a peer, or returns null. The text lasts until the next call. */
    const char *(*path)(void *btl, uint32_t peer);
    /* Begins to close a connection without loss, so that either process may exit. */
    void (*disconnect)(void *btl, uint32_t peer);
    bool (*is_disconnecting)(void *btl, uint32_t peer);
    /* Drops all that is kept for a process of another job, whose number may then go to another, or
     * returns false while the two are connected. Only a plugin that has this serves other jobs. */
    bool (*forget)(void *btl, uint32_t peer);
    /* With both of these, the host sends the frames of a lost connection again, by this plugin or by
     * TCP, even after it has called `close`. It then does not use `send_in_place`.
     * `reset` ends a connection at once. A later poll calls `route_lost`, even if there was none. */
    void (*reset)(void *btl, uint32_t peer);
    /* Whether a working connection exists. If not, keep trying to make one, even to a peer that was
     * reported as failed, and report no try that fails. The poll after a success returns true. */
    bool (*probe)(void *btl, uint32_t peer);
    /* Gives up a peer that is dead. It is called between polls until it returns true. The plugin then
     * uses no memory that it borrowed for that peer, reports none of those tokens, and closes without
     * waiting for that peer. A fault-tolerant job uses only plugins that have this, or `reset`. */
    bool (*evict)(void *btl, uint32_t peer);
    /* With both of these, long messages go straight from and to a GPU. Every peer may get from a
     * dmabuf until its key is passed to `deregister_memory`. `get_into_dmabuf` is a `get` into the
     * bytes from `into_offset` on of the dmabuf that has the key `into`. */
    bool (*register_dmabuf)(void *btl, const convoy_btl_dmabuf *, convoy_btl_key *);
    uint32_t (*get_into_dmabuf)(void *btl, uint32_t from, const convoy_btl_key *, size_t offset,
                                const convoy_btl_key *into, size_t into_offset, size_t len,
                                uint64_t token);
} convoy_btl_table;

/* The one symbol that mca_btl_<plugin>.so exports. `version` is the newest that the host knows. */
__attribute__((visibility("default"))) const convoy_btl_table *convoy_btl_entry(uint32_t version);

#ifdef __cplusplus
}
#endif
#endif
