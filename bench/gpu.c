/* Times a message from GPU to GPU within a host, beside a plain copy through an IPC handle.
 *
 *   mpicc -O2 bench/gpu.c -o gpu && mpiexec -n 2 ./gpu        with GPU_VENDOR=rocm for AMD's
 *
 * The plain copy is one asynchronous copy and the wait for its stream. The message's time is half that of
 * a round trip. */
#include <mpi.h>

#include "../tests/gpu/memory.h"

enum { LONGEST = 16 << 20, PASSES = 7 };
typedef struct { char bytes[64]; } ipc_handle;

static int rank;
static void *own, *theirs, *stream;

static void copy_plainly(int bytes) {
    enum { INFER_DIRECTION = 4 };
    static int (*copy)(void *, void *, size_t, uintptr_t, void *), (*wait)(void *);
    if (!copy) copy = gpu_function("cuMemcpyAsync", "hipMemcpyAsync"), wait = gpu_function("cuStreamSynchronize", "hipStreamSynchronize");
    if (rank == 0 && (copy(own, theirs, bytes, gpu_is_rocm() ? INFER_DIRECTION : (uintptr_t)stream, stream) || wait(stream))) abort();
}

static void round_trip(int bytes) {
    if (rank == 1) MPI_Recv(own, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(own, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Recv(own, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Returns the seconds of one step in the best pass. */
static double best_time(void (*step)(int), int bytes) {
    int steps = bytes < 1 << 20 ? 1000 : 20;
    double best = 1e9;
    for (int pass = 0; pass < PASSES; pass++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double began = MPI_Wtime();
        for (int i = 0; i < steps; i++) step(bytes);
        double each = (MPI_Wtime() - began) / steps;
        if (each < best) best = each;
    }
    return best;
}

int main(void) {
    enum { NON_BLOCKING = 1, LAZY_ENABLE_PEER_ACCESS = 1 };
    int size;
    ipc_handle handle;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2) fputs("run this on two ranks of one host\n", stderr), MPI_Abort(MPI_COMM_WORLD, 2);
    gpu_select(rank);
    own = gpu_allocate(DEVICE, LONGEST);
    GPU_CALL("cuStreamCreate", "hipStreamCreateWithFlags", (uintptr_t)&stream, NON_BLOCKING);
    GPU_CALL("cuIpcGetMemHandle", "hipIpcGetMemHandle", (uintptr_t)&handle, (uintptr_t)own);
    MPI_Bcast(&handle, sizeof handle, MPI_BYTE, 1, MPI_COMM_WORLD);
    int (*open_ipc)(void **, ipc_handle, unsigned) = gpu_function("cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle");
    if (rank == 0 && open_ipc(&theirs, handle, LAZY_ENABLE_PEER_ACCESS)) fputs("IPC does not work here\n", stderr), MPI_Abort(MPI_COMM_WORLD, 1);

    if (rank == 0) printf("%10s %12s %12s %8s\n", "bytes", "plain us", "message us", "ratio");
    for (int bytes = 8; bytes <= LONGEST; bytes *= 8) {
        double plain = best_time(copy_plainly, bytes), message = best_time(round_trip, bytes) / 2;
        if (rank == 0) printf("%10d %12.2f %12.2f %8.2f\n", bytes, 1e6 * plain, 1e6 * message, message / plain);
    }
    MPI_Finalize();
    return 0;
}
