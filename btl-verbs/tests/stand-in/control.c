/* Changes or shows an adapter of the stand-in's fabric.
 *
 *   control HOST NUMBER down|up|die|longest BYTES|lose ONE_IN|show COUNT
 */
#include "fabric.h"

int main(int argc, char **argv) {
    REQUIRE(argc >= 4);
    map_fabric();
    struct adapter *adapter = &fabric->adapters[adapter_of(argv[1], atoi(argv[2]))];
    const char *verb = argv[3], *object = argc > 4 ? argv[4] : "";
#define SHOW(count) if (!strcmp(verb, "show") && !strcmp(object, #count)) return printf("%ld\n", adapter->count) < 0
    SHOW(most_queue_pairs);
    SHOW(most_pinned);
    SHOW(opens);
    SHOW(bytes);
    SHOW(most_reads);
    SHOW(reads);
    SHOW(writes);
    SHOW(pkey_index);
    SHOW(traffic_class);
    SHOW(relaxed_regions);
    SHOW(receiver_not_ready);
    if (!strcmp(verb, "down") || !strcmp(verb, "up")) adapter->is_down = *verb == 'd';
    else if (!strcmp(verb, "die")) adapter->is_down = adapter->is_dead = 1;
    else if (!strcmp(verb, "longest")) adapter->longest = atoi(object);
    else if (!strcmp(verb, "lose")) fabric->datagram_loss = atoi(object);
    else REQUIRE(!"a known command");
    return 0;
}
