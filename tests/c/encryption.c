/* Sends a marker of its own by each route, for scripts that search a capture for them. */
#define PROGRAM "./encryption"
#include "dynamic.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

enum { SHORT = 64, EAGER = 100 << 10, LONG = 1 << 20 };

/* Returns `bytes` that say "MARKER-route." again and again. */
static char *marked(const char *route, int bytes) {
    char marker[SHORT], *text = zeroed(bytes, 1);
    int length = sprintf(marker, "MARKER-%s.", route);
    for (int i = 0; i < bytes; i++) text[i] = marker[i % length];
    return text;
}

static void check_marked(const char *text, const char *route, int bytes) {
    CHECK(!memcmp(text, marked(route, bytes), bytes));
}

static void swap(MPI_Comm comm, int peer, const char *route, int bytes) {
    char *in = zeroed(bytes, 1);
    MPI_Sendrecv(marked(route, bytes), bytes, MPI_CHAR, peer, 0, in, bytes, MPI_CHAR, peer, 0, comm, MPI_STATUS_IGNORE);
    check_marked(in, route, bytes);
}

static void swap_and_part(MPI_Comm inter, const char *route) {
    swap(inter, 0, route, EAGER);
    SUCCEEDS(MPI_Comm_disconnect(&inter));
}

static void send_packed(void) {
    MPI_Datatype blocks;
    MPI_Type_vector(LONG / (2 * SHORT), SHORT, 2 * SHORT, MPI_CHAR, &blocks);
    MPI_Type_commit(&blocks);
    char *text = rank ? zeroed(LONG, 1) : marked("packed", LONG);
    MPI_Bcast(text, 1, blocks, 0, WORLD);
    check_marked(text, "packed", SHORT);
    MPI_Type_free(&blocks);
}

/* Rank 1 stays outside MPI, so its window's thread answers. */
static void access_window(void) {
    MPI_Win window;
    char *memory = marked("get", EAGER), *in = zeroed(EAGER, 1);
    MPI_Win_create(memory, EAGER, 1, MPI_INFO_NULL, WORLD, &window);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Get(in, EAGER, MPI_CHAR, 1, 0, EAGER, MPI_CHAR, window);
        MPI_Win_flush(1, window);
        MPI_Put(marked("put", EAGER), EAGER, MPI_CHAR, 1, 0, EAGER, MPI_CHAR, window);
        MPI_Win_unlock(1, window);
        check_marked(in, "get", EAGER);
        fclose(fopen("accessed", "w"));
    } else {
        await_file("accessed");
        unlink("accessed");
    }
    MPI_Win_free(&window);
    if (rank == 1) check_marked(memory, "put", EAGER);
}

CASE(within_a_job) {
    swap(WORLD, 1 - rank, "short", SHORT);
    swap(WORLD, 1 - rank, "eager", EAGER);
    swap(WORLD, 1 - rank, "long", LONG);
    send_packed();
    access_window();
}

CHILD(child) { swap_and_part(parent, "spawn"); }

CASE(spawning) { swap_and_part(spawn(SELF, 1, WORDS("child"), info_of(WORDS("host", arguments[0]))), "spawn"); }

static void share(const char *file, const void *data, size_t length) {
    FILE *draft = fopen("draft", "w");
    CHECK(fwrite(data, length, 1, draft) && !fclose(draft) && !rename("draft", file));
}

static void take(const char *file, void *data, size_t length) {
    await_file(file);
    CHECK(fread(data, length, 1, fopen(file, "r")) && !unlink(file));
}

CASE(accepting) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    MPI_Open_port(MPI_INFO_NULL, port);
    share("port", port, sizeof port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, SELF, &inter);
    swap_and_part(inter, "connect");
}

CASE(connecting) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    take("port", port, sizeof port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, SELF, &inter);
    swap_and_part(inter, "connect");
}

/* The end that listens is given its own host's name. */
CASE(joining) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t length = sizeof address;
    int end = socket(AF_INET, SOCK_STREAM, 0);
    MPI_Comm inter;
    if (*arguments) {
        address.sin_addr = *(struct in_addr *)gethostbyname(*arguments)->h_addr;
        CHECK(!bind(end, (void *)&address, length) && !listen(end, 1) && !getsockname(end, (void *)&address, &length));
        share("address", &address, length);
        end = accept(end, NULL, NULL);
    } else {
        take("address", &address, length);
        CHECK(!connect(end, (void *)&address, length));
    }
    MPI_Comm_join(end, &inter);
    swap_and_part(inter, "join");
}

/* Writes every packet of this test host to the file `capture`, until the file `captured` exists. */
BARE_CASE(capture) {
    static char packet[1 << 18];
    int tap = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL)), room = 256 << 20;
    CHECK(tap >= 0 && !setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room));
    FILE *file = fopen("capture", "w");
    for (int ends = 0; !ends;) {
        ends = access("captured", F_OK) == 0;
        while (poll(&(struct pollfd){tap, POLLIN, 0}, 1, 20) > 0) {
            ssize_t length = read(tap, packet, sizeof packet);
            CHECK(length >= 0);
            fwrite(packet, length, 1, file);
            /* The next packet begins with a random address, which could complete a marker that was cut. */
            fputc('\n', file);
        }
    }
    struct tpacket_stats counts;
    CHECK(!getsockopt(tap, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof counts}));
    CHECK_EQ(counts.tp_drops, 0);
    exit(fclose(file));
}
