/* Jobs as wholes: how they start, where they run and how they end. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "variables.h"

enum { LONG = 300000 };

static void exchange_with_all(void) {
    for (int each = 3; each <= LONG; each *= 10) {
        int *out = ascending(each * size, rank * each * size), *in = zeroed(each * size, sizeof *in);
        MPI_Alltoall(out, each, MPI_INT, in, each, MPI_INT, WORLD);
        for (int r = 0; r < size; r++) CHECK_ASCENDING(in + r * each, each, (r * size + rank) * each);
        free(out), free(in);
    }
}

CASE(exchange) {
    CHECK_EQ(size, atoi(arguments[0]));
    exchange_with_all();
}

CASE(exit_at_once) { _exit(3); }

CASE(last_words) {
    if (rank == 1) {
        fprintf(stderr, "famous last words\n");
        MPI_Abort(WORLD, 42);
    }
    MPI_Barrier(WORLD);
}

CASE(die_by_signal) {
    if (rank == 1) raise(atoi(arguments[0]));
    MPI_Barrier(WORLD);
}

CASE(run_a_command) {
    exchange_with_all();
    if (rank == 0) CHECK_EQ(system(arguments[0]), 0);
    exchange_with_all();
}

/* As a container's default profile does. */
static void deny_single_copies(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_vmsplice, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}));
}

BARE_CASE(confined) {
    deny_single_copies();
    start(MPI_THREAD_SINGLE);
    exchange_with_all();

    /* The receiver would copy from a sender that is away. */
    int *data = ascending(LONG, rank);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(data, LONG, MPI_INT, 1, 0, WORLD, &request), usleep(100000);
    if (rank == 1) MPI_Recv(data, LONG, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_ASCENDING(data, LONG, rank == 1 ? 0 : rank);
    MPI_Finalize();
}

/* Ranks 2n and 2n + 1 share a host. Each rank swaps a message with every other. */
CASE(two_ranks_on_each_host) {
    int neighbours;
    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    CHECK_EQ(neighbours, 2);

    start_tools();
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle all = started_pvar(session, "pml_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      tcp = started_pvar(session, "btl_tcp_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      rings = started_pvar(session, "btl_sm_rings_claimed", MPI_T_PVAR_CLASS_COUNTER);
    for (int distance = 1; distance < size; distance++) {
        int peer = rank ^ distance, *data = ascending(LONG, rank);
        for (int count = 1; count < 50; count++)
            MPI_Sendrecv(NULL, 0, MPI_INT, peer, 0, NULL, 0, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv_replace(data, LONG, MPI_INT, peer, 0, peer, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(data, LONG, peer);
    }
    CHECK_EQ(counted(session, all) / (LONG * sizeof(int)), size - 1);
    CHECK_EQ(counted(session, tcp) / (LONG * sizeof(int)), size - 2);
    CHECK_EQ(counted(session, rings), 1);
    exchange_with_all();
}

/* Over TCP, with the number of bytes that may leave before the receiver answers. */
CASE(a_long_message_is_never_copied) {
    enum { COUNT = 75000 };
    start_tools();
    MPI_Barrier(WORLD);
    MPI_T_pvar_session session = new_session();
    MPI_T_pvar_handle sent = started_pvar(session, "btl_tcp_bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE),
                      spliced = started_pvar(session, "btl_tcp_zero_copy_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    int *data = ascending(COUNT, rank);
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(data, COUNT, MPI_INT, 1, 0, WORLD, &request);
        CHECK_EQ(counted(session, sent), atoi(arguments[0]));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(counted(session, spliced), COUNT * sizeof(int));
    } else {
        MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK_ASCENDING(data, COUNT, 0);
}

/* Calls that a library might build from other MPI calls. */
CASE(composite_calls) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Sendrecv_replace(&size, 1, MPI_INT, !rank, 0, !rank, 0, copy, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3; i++) MPI_Allreduce(MPI_IN_PLACE, &size, 1, MPI_INT, MPI_MAX, copy);
    MPI_Bcast_c(&size, 1, MPI_INT, 0, copy);
    PMPI_Barrier(copy);
    MPI_Pcontrol(1, "phase");
    MPI_Comm_free(&copy);
}
