/* Uses mpiexec's PMI-2 server through Slurm's client library. */
#include <assert.h>
#include <slurm/pmi2.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    int spawned, size, rank, app_number, found, length;
    char job[256], key[64], value[1024], expected[64];
    assert(!PMI2_Init(&spawned, &size, &rank, &app_number) && !spawned && size == 4);
    assert(!PMI2_Job_GetId(job, sizeof job));
    assert(!PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) && found);
    assert(!strcmp(value, "(vector,(0,2,1))"));

    /* The first rank of each host tells the second, which waits for it. */
    sprintf(expected, "host %d", rank % 2);
    if (rank < 2) assert(!PMI2_Info_PutNodeAttr("name", expected));
    assert(!PMI2_Info_GetNodeAttr("name", value, sizeof value, &found, 1) && found && !strcmp(value, expected));

    for (int round = 0; round < 2; round++) {
        sprintf(key, "key-%d-%d", round, rank), sprintf(value, "of rank=%d", rank);
        assert(!PMI2_KVS_Put(key, value) && !PMI2_KVS_Fence());
        for (int peer = 0; peer < size; peer++) {
            sprintf(key, "key-%d-%d", round, peer), sprintf(expected, "of rank=%d", peer);
            assert(!PMI2_KVS_Get(job, peer, key, value, sizeof value, &length) && !strcmp(value, expected));
        }
    }
    assert(PMI2_KVS_Get(job, 0, "absent", value, sizeof value, &length) && !PMI2_Finalize());
    puts("passed");
}
