/* Traffic of every kind, for scripts that take links down under it. */
#include "check.h"

enum { LONGEST = 1 << 18, PUT = 20000, ATOMICS = 5 };

static void pass_messages(int round, int *out, int *in) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    static const int counts[] = {1, 2, 700, 3000, 30000, 1, LONGEST, 1};
    MPI_Request requests[2 * LENGTH(counts)];
    int offset = 0;
    for (int i = 0; i < LENGTH(counts); offset += counts[i++]) {
        for (int j = offset; j < offset + counts[i]; j++) out[j] = round + rank + j;
        MPI_Irecv(in + offset, counts[i], MPI_INT, previous, 0, WORLD, &requests[2 * i]);
        MPI_Isend(out + offset, counts[i], MPI_INT, next, 0, WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
    CHECK_ASCENDING(in, offset, round + previous);
}

static void reduce(int round, int *out, int *in) {
    for (int i = 0; i < PUT; i++) out[i] = round + i;
    MPI_Allreduce(out, in, PUT, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < PUT; i++) CHECK_EQ(in[i], size * (round + i));
}

/* The first word of a window counts the atomics, and the rest takes the puts. */
static void access_window(MPI_Win window, int round, int *out, int *in) {
    int next = (rank + 1) % size, one = 1, held;
    for (int i = 0; i < PUT; i++) out[i] = round + rank + i;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    MPI_Put(out, PUT, MPI_INT, next, 1, PUT, MPI_INT, window);
    MPI_Win_flush(next, window);
    MPI_Get(in, PUT, MPI_INT, next, 1, PUT, MPI_INT, window);
    for (int i = 0; i < ATOMICS; i++) {
        MPI_Fetch_and_op(&one, &held, MPI_INT, next, 0, MPI_SUM, window);
        MPI_Win_flush(next, window);
        CHECK_EQ(held, round * ATOMICS + i);
    }
    MPI_Win_unlock(next, window);
    CHECK_ASCENDING(in, PUT, round + rank);
}

/* Runs until the file `stop` exists. After each round, it adds that round's seconds to `rounds`. */
CASE(traffic) {
    int *out = zeroed(2 * LONGEST, sizeof *out), *in = zeroed(2 * LONGEST, sizeof *in);
    int *memory = zeroed(1 + PUT, sizeof *memory);
    FILE *rounds = rank == 0 ? fopen("rounds", "w") : NULL;
    MPI_Win window;
    MPI_Win_create(memory, (1 + PUT) * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD, &window);
    double began = MPI_Wtime();
    for (int round = 0, stops = 0; !stops; round++) {
        pass_messages(round, out, in);
        reduce(round, out, in);
        access_window(window, round, out, in);
        stops = access("stop", F_OK) == 0;
        MPI_Bcast(&stops, 1, MPI_INT, 0, WORLD);
        double ended = MPI_Wtime();
        if (rounds) fprintf(rounds, "%.3f\n", ended - began), fflush(rounds);
        began = ended;
    }
    MPI_Win_free(&window);
}

/* Rank 0 sends 24 MiB as a column of a matrix, and as many that are contiguous. */
CASE(stream) {
    enum { COUNT = 1 << 20 };
    int *data = zeroed(2 * COUNT, sizeof *data);
    MPI_Datatype column;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    for (int turn = 0; turn < 12; turn++) {
        int stride = 1 + turn % 2;
        for (int i = 0; i < COUNT && rank == 0; i++) data[i * stride] = turn + i;
        if (rank == 0) MPI_Ssend(data, stride == 1 ? COUNT : 1, stride == 1 ? MPI_INT : column, 1, 0, WORLD);
        if (rank != 1) continue;
        MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(data, COUNT, turn);
    }
    MPI_Type_free(&column);
}

/* Rank 1 stays outside MPI until the file `stop` exists, with its socket full. */
CASE(full_window) {
    enum { MESSAGES = 200, COUNT = 16 << 10 };
    int *data = ascending(COUNT, 0);
    MPI_Barrier(WORLD);
    if (rank == 1) fclose(fopen("rounds", "w"));
    while (rank == 1 && access("stop", F_OK) != 0) usleep(10000);
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 0) MPI_Send(data, COUNT, MPI_INT, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_ASCENDING(data, COUNT, 0);
    }
}
