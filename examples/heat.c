/* Heat spreads through a square plate whose edges are held at zero.
 *
 * The ranks form a grid, each owns a tile, and each step begins by exchanging the tiles' borders.
 * The plate starts as a sine wave, which the scheme only scales, so the answer is known exactly.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 240, STEPS = 500 };
static const double RATE = 0.2, PI = 3.14159265358979323846;

static double wave(int row, int column) {
    return sin(PI * (row + 1) / (POINTS + 1)) * sin(PI * (column + 1) / (POINTS + 1));
}

int main(int argc, char **argv) {
    int rank, size, dims[2] = {0, 0}, periodic[2] = {0, 0}, place[2], up, down, left, right;
    MPI_Comm grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periodic, 1, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_coords(grid, rank, 2, place);
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);

    int top = POINTS * place[0] / dims[0], rows = POINTS * (place[0] + 1) / dims[0] - top;
    int side = POINTS * place[1] / dims[1], columns = POINTS * (place[1] + 1) / dims[1] - side;
    double(*now)[columns + 2] = calloc(rows + 2, sizeof *now);
    double(*next)[columns + 2] = calloc(rows + 2, sizeof *next);
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= columns; j++) now[i][j] = wave(top + i - 1, side + j - 1);

    MPI_Datatype column;
    MPI_Type_vector(rows, 1, columns + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    double start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        MPI_Request requests[8];
        MPI_Irecv(&now[0][1], columns, MPI_DOUBLE, up, 0, grid, &requests[0]);
        MPI_Irecv(&now[rows + 1][1], columns, MPI_DOUBLE, down, 0, grid, &requests[1]);
        MPI_Irecv(&now[1][0], 1, column, left, 0, grid, &requests[2]);
        MPI_Irecv(&now[1][columns + 1], 1, column, right, 0, grid, &requests[3]);
        MPI_Isend(&now[1][1], columns, MPI_DOUBLE, up, 0, grid, &requests[4]);
        MPI_Isend(&now[rows][1], columns, MPI_DOUBLE, down, 0, grid, &requests[5]);
        MPI_Isend(&now[1][1], 1, column, left, 0, grid, &requests[6]);
        MPI_Isend(&now[1][columns], 1, column, right, 0, grid, &requests[7]);
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);

        for (int i = 1; i <= rows; i++)
            for (int j = 1; j <= columns; j++) {
                double around = now[i - 1][j] + now[i + 1][j] + now[i][j - 1] + now[i][j + 1];
                next[i][j] = now[i][j] + RATE * (around - 4 * now[i][j]);
            }
        void *old = now;
        now = next, next = old;
    }
    double seconds = MPI_Wtime() - start;

    double scale = pow(1 - 4 * RATE * (1 - cos(PI / (POINTS + 1))), STEPS), error = 0;
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= columns; j++)
            error = fmax(error, fabs(now[i][j] - scale * wave(top + i - 1, side + j - 1)));
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, grid);

    int right_answer = error < 1e-12;
    if (rank == 0)
        printf("%d steps on %d x %d ranks in %.3f s; largest error %.1e: %s\n", STEPS, dims[0],
               dims[1], seconds, error, right_answer ? "right" : "WRONG");
    free(now);
    free(next);
    MPI_Type_free(&column);
    MPI_Comm_free(&grid);
    MPI_Finalize();
    return !right_answer;
}
