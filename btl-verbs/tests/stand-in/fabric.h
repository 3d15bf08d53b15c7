/* The memory that all the processes on one simulated fabric share. STAND_IN_FABRIC names its file. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_ADAPTERS = 1 << 14, MAX_QUEUE_PAIRS = 1 << 20, MAX_REGIONS = 1 << 20 };
static const size_t FABRIC_BYTES = (size_t)8 << 30; /* The file is sparse. */

/* An adapter has one port. Its LID is its index plus 1. */
struct adapter {
    char host[40];
    int number, network, is_down, is_dead;
    /* The longest message that its link passes, or 0 for any. */
    uint32_t longest;
    /* What `control show` prints. */
    long queue_pairs, most_queue_pairs, most_pinned, opens, bytes, most_reads, reads, writes;
    long pkey_index, traffic_class, relaxed_regions, receiver_not_ready;
};

struct shared_queue_pair {
    int state, is_datagram, adapter, pkey, remote_adapter;
    uint32_t remote_number, psn;
    pid_t pid;
    size_t receives, completions;
};

struct region {
    pid_t pid;
    int adapter, access;
    uint64_t start, end;
    /* Where a dmabuf is mapped in its process, or 0. */
    uint64_t mapping;
};

/* A queue of receives or of completions. */
struct ring {
    size_t head, tail, capacity;
    pid_t pid;
    int channel, is_armed;
    _Alignas(8) char entries[];
};

struct fabric {
    pthread_mutex_t lock;
    size_t used;
    uint32_t adapter_count, queue_pair_count, region_count;
    /* One datagram in so many is lost, unless it is 0. */
    uint32_t datagram_loss, datagrams;
    struct adapter adapters[MAX_ADAPTERS];
    struct shared_queue_pair queue_pairs[MAX_QUEUE_PAIRS];
    struct region regions[MAX_REGIONS];
};

static struct fabric *fabric;

#define REQUIRE(truth) ((truth) ? (void)0 : (fprintf(stderr, "stand-in: not so: %s\n", #truth), abort()))

static void map_fabric(void) {
    const char *path = getenv("STAND_IN_FABRIC");
    REQUIRE(path);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(file >= 0 && flock(file, LOCK_EX) == 0 && ftruncate(file, FABRIC_BYTES) == 0);
    fabric = mmap(NULL, FABRIC_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(fabric != MAP_FAILED);
    if (!fabric->used) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&fabric->lock, &attributes);
        fabric->used = sizeof *fabric;
    }
    flock(file, LOCK_UN);
    close(file);
}

static void lock(void) {
    if (pthread_mutex_lock(&fabric->lock) == EOWNERDEAD) pthread_mutex_consistent(&fabric->lock);
}

static void unlock(void) { pthread_mutex_unlock(&fabric->lock); }

/* Returns the index of an adapter, which is made on first use. */
static int adapter_of(const char *host, int number) {
    lock();
    uint32_t index = 0;
    struct adapter *all = fabric->adapters;
    while (index < fabric->adapter_count && (all[index].number != number || strcmp(all[index].host, host))) index++;
    if (index == fabric->adapter_count) {
        REQUIRE(fabric->adapter_count++ < MAX_ADAPTERS);
        snprintf(all[index].host, sizeof all[index].host, "%s", host);
        all[index].number = number;
    }
    unlock();
    return index;
}
