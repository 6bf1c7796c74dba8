/* Three classic kernels, each at a grain that the size of its block sets: `grain product|transpose|stencil SIDE ROUNDS`.
 * It checks its result, and prints the seconds from MPI_Init to MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size, side;
static double *mine, *other, *result;

/* Blocks of the second matrix go round a ring: side^3 operations for side^2 numbers sent. */
static int product(void) {
    memset(result, 0, sizeof(double) * side * side);
    for (int step = 0; step < size; step++) {
        for (int i = 0; i < side; i++)
            for (int k = 0; k < side; k++)
                for (int j = 0; j < side; j++) result[i * side + j] += mine[i * side + k] * other[k * side + j];
        MPI_Sendrecv_replace(other, side * side, MPI_DOUBLE, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    }
    return result[0] == (rank + 1.0) * side * size * (size + 1) / 2;
}

/* Each rank has a row of blocks, and gives one to each: as many operations as numbers sent. */
static int transpose(void) {
    MPI_Alltoall(mine, side * side, MPI_DOUBLE, other, side * side, MPI_DOUBLE, MPI_COMM_WORLD);
    for (int block = 0; block < size; block++)
        for (int i = 0; i < side; i++)
            for (int j = 0; j < side; j++) result[(block * side + j) * side + i] = other[(block * side + i) * side + j];
    return result[size * side * side - 1] == size;
}

/* Each rank has a strip, and trades its edges: side^2 operations for side numbers sent. */
static int stencil(void) {
    int up = (rank + size - 1) % size, down = (rank + 1) % size;
    MPI_Sendrecv(mine + side, side, MPI_DOUBLE, up, 0, mine + (side - 1) * side, side, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(mine + (side - 2) * side, side, MPI_DOUBLE, down, 1, mine, side, MPI_DOUBLE, up, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int at = side + 1; at < (side - 1) * side - 1; at++)
        result[at] = (mine[at - 1] + mine[at + 1] + mine[at - side] + mine[at + side]) / 4;
    return result[side + 2] == (3 * (rank + 1.0) + up + 1) / 4;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    side = atoi(argv[2]);
    size_t count = (size_t)size * side * side;
    mine = malloc(3 * count * sizeof(double)), other = mine + count, result = other + count;
    for (size_t at = 0; at < 2 * count; at++) mine[at] = rank + 1;
    int (*kernel)(void) = !strcmp(argv[1], "product") ? product : !strcmp(argv[1], "transpose") ? transpose : stencil;
    for (int round = atoi(argv[3]); round > 0; round--)
        if (!kernel()) MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    return MPI_Finalize();
}
