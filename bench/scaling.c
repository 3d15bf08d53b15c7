/* Whether cost grows faster than work. Each case runs at a usual size and at ten times that, and
 * rank 0 prints the microseconds for one unit of work at each. It needs an even number of ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 15, MOST = 100000 };
#define WORLD MPI_COMM_WORLD

static int rank, partner;
static double values[2 * MOST];
static MPI_Request requests[MOST];

/* n receives are posted, and their messages come in the opposite order. */
static void posted(int n) {
    for (int i = 0; i < n; i++) MPI_Irecv(values + i, 1, MPI_DOUBLE, partner, i, WORLD, requests + i);
    MPI_Barrier(WORLD);
    for (int i = n; i--;) MPI_Send(values + MOST, 1, MPI_DOUBLE, partner, i, WORLD);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

/* n messages wait, and their receives come in the opposite order. */
static void unexpected(int n) {
    for (int i = 0; i < n; i++) MPI_Isend(values + MOST, 1, MPI_DOUBLE, partner, i, WORLD, requests + i);
    for (int i = n; i--;) MPI_Recv(values + i, 1, MPI_DOUBLE, partner, i, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

static void ibarriers(int n) {
    for (int i = 0; i < n; i++) MPI_Ibarrier(WORLD, requests + i);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

/* n of them are made, used while all exist, and freed. */
static void communicators(int n) {
    static MPI_Comm comms[MOST];
    for (int i = 0; i < n; i++) MPI_Comm_dup(WORLD, comms + i);
    for (int i = 0; i < n; i++) MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_DOUBLE, MPI_MAX, comms[i]);
    for (int i = 0; i < n; i++) MPI_Comm_free(comms + i);
}

/* A type of n uneven blocks is made, sent and freed. */
static void blocks(int n) {
    static int lengths[MOST], places[MOST];
    MPI_Datatype type;
    for (int i = 0; i < n; i++) lengths[i] = 1 + i * 7 % 11, places[i] = 16 * i + i % 3;
    MPI_Type_indexed(n, lengths, places, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv_replace(values, 1, type, partner, 0, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
}

static const struct {
    const char *name;
    void (*run)(int n);
    int usual;
} CASES[] = {
    {"posted", posted, 1000},       {"unexpected", unexpected, 1000},
    {"ibarriers", ibarriers, 100},  {"communicators", communicators, 100},
    {"blocks", blocks, MOST / 10},
};

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

static double micros_each(void (*run)(int n), int n) {
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    run(n);
    return (MPI_Wtime() - start) * 1e6 / n;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    partner = rank ^ 1;
    if (rank == 0) printf("%-14s %8s %10s %10s %6s\n", "case", "usual", "each", "at 10x", "ratio");
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        double usual[ROUNDS], tenfold[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            usual[round] = micros_each(CASES[i].run, CASES[i].usual);
            tenfold[round] = micros_each(CASES[i].run, 10 * CASES[i].usual);
        }
        double few = median(usual), many = median(tenfold);
        if (rank == 0) printf("%-14s %8d %10.3f %10.3f %6.2f\n", CASES[i].name, CASES[i].usual, few, many, many / few);
    }
    return MPI_Finalize();
}
