/* A solver that outlives its ranks. Run it with `mpiexec --with-ft ulfm`, and kill any but one.
 *
 * Heat spreads along a rod whose ends are held at zero. After every so many steps each rank gets a
 * copy of the whole rod, and all agree on whether that went well. If it did not, the survivors share
 * the rod out again, and go on from the last copy. A real solver would keep a copy at a few partners.
 *
 * With an argument N, rank N kills itself half-way.
 */
#include <math.h>
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 1000, STEPS_PER_COPY = 100, COPIES = 50 };
static const double RATE = 0.4, PI = 3.14159265358979323846;

/* Advances the rod, whose points are 1 to POINTS. After an error its contents mean nothing. */
static int advance(double rod[POINTS + 2], MPI_Comm comm) {
    int rank, size, error = MPI_SUCCESS;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int firsts[size], counts[size];
    for (int i = 0; i < size; i++) {
        firsts[i] = 1 + POINTS * i / size;
        counts[i] = 1 + POINTS * (i + 1) / size - firsts[i];
    }
    int first = firsts[rank], last = first + counts[rank] - 1;
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;

    for (int step = 0; step < STEPS_PER_COPY; step++) {
        if ((error = MPI_Sendrecv(&rod[last], 1, MPI_DOUBLE, right, 0, &rod[first - 1], 1, MPI_DOUBLE, left, 0,
                                  comm, MPI_STATUS_IGNORE)) ||
            (error = MPI_Sendrecv(&rod[first], 1, MPI_DOUBLE, left, 0, &rod[last + 1], 1, MPI_DOUBLE, right, 0,
                                  comm, MPI_STATUS_IGNORE)))
            return error;
        double before = rod[first - 1];
        for (int i = first; i <= last; i++) {
            double here = rod[i];
            rod[i] += RATE * (before - 2 * here + rod[i + 1]);
            before = here;
        }
    }
    return MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, rod, counts, firsts, MPI_DOUBLE, comm);
}

int main(int argc, char **argv) {
    static double copy[POINTS + 2], rod[POINTS + 2];
    int rank, size;
    MPI_Comm comm, survivors;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    /* Unlike MPI_Comm_dup, this works even if a rank has died already. */
    MPIX_Comm_shrink(MPI_COMM_WORLD, &comm);
    for (int i = 1; i <= POINTS; i++) copy[i] = sin(PI * i / (POINTS + 1));

    for (int copies = 0; copies < COPIES;) {
        if (argc > 1 && rank == atoi(argv[1]) && copies == COPIES / 2) raise(SIGKILL);
        memcpy(rod, copy, sizeof rod);
        int went_well = advance(rod, comm) == MPI_SUCCESS;
        /* Other ranks may be waiting for this one, and not for the one that died. */
        if (!went_well) MPIX_Comm_revoke(comm);
        if (MPIX_Comm_agree(comm, &went_well) == MPI_SUCCESS && went_well) {
            memcpy(copy, rod, sizeof rod);
            copies++;
        } else {
            MPIX_Comm_shrink(comm, &survivors);
            MPI_Comm_free(&comm);
            comm = survivors;
        }
    }

    /* Each step only scales a sine wave, so the answer is known exactly. */
    double scale = pow(1 - 2 * RATE * (1 - cos(PI / (POINTS + 1))), STEPS_PER_COPY * COPIES), worst = 0;
    for (int i = 1; i <= POINTS; i++) worst = fmax(worst, fabs(copy[i] - scale * sin(PI * i / (POINTS + 1))));
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    if (rank == 0) printf("%d ranks finished, and the answer is %s\n", size, worst < 1e-9 ? "right" : "wrong");
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return worst >= 1e-9;
}
