/* Three classic kernels, each at a grain that the size of its block sets: `grain product|transpose|stencil SIDE ROUNDS`.
 * A last word, `fence`, `start` or `lock`, has the stencil trade its edges one-sidedly, in that kind of epoch.
 * It checks its result, and prints the seconds from MPI_Init to MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size, side;
static double *mine, *other, *result;
static const char *epoch = "";
static MPI_Win window;
static MPI_Group neighbors;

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

static void trade_edges(int up, int down) {
    int last = (side - 1) * side;
    if (!*epoch) {
        MPI_Sendrecv(mine + side, side, MPI_DOUBLE, up, 0, mine + last, side, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(mine + last - side, side, MPI_DOUBLE, down, 1, mine, side, MPI_DOUBLE, up, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(epoch, "lock")) {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int is_up = 0; is_up < 2; is_up++) {
            MPI_Win_lock(MPI_LOCK_SHARED, is_up ? up : down, 0, window);
            MPI_Get(is_up ? mine : mine + last, side, MPI_DOUBLE, is_up ? up : down, is_up ? last - side : side, side, MPI_DOUBLE, window);
            MPI_Win_unlock(is_up ? up : down, window);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        int is_fenced = !strcmp(epoch, "fence");
        is_fenced ? MPI_Win_fence(0, window) : (MPI_Win_post(neighbors, 0, window), MPI_Win_start(neighbors, 0, window));
        MPI_Put(mine + side, side, MPI_DOUBLE, up, last, side, MPI_DOUBLE, window);
        MPI_Put(mine + last - side, side, MPI_DOUBLE, down, 0, side, MPI_DOUBLE, window);
        is_fenced ? MPI_Win_fence(0, window) : (MPI_Win_complete(window), MPI_Win_wait(window));
    }
}

static void open_window(void) {
    MPI_Group all;
    int ranks[] = {(rank + size - 1) % size, (rank + 1) % size};
    MPI_Win_create(mine, sizeof(double) * side * side, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, ranks[0] == ranks[1] ? 1 : 2, ranks, &neighbors);
}

/* Each rank has a strip, and trades its edges: side^2 operations for side numbers sent. */
static int stencil(void) {
    int up = (rank + size - 1) % size;
    trade_edges(up, (rank + 1) % size);
    for (int at = side + 1; at < (side - 1) * side - 1; at++)
        result[at] = (mine[at - 1] + mine[at + 1] + mine[at - side] + mine[at + side]) / 4;
    return result[side + 2] == (3 * (rank + 1.0) + up + 1) / 4;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) return 2;
    MPI_Init(&argc, &argv);
    double start = MPI_Wtime();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    side = atoi(argv[2]);
    size_t count = (size_t)size * side * side;
    mine = malloc(3 * count * sizeof(double)), other = mine + count, result = other + count;
    for (size_t at = 0; at < 2 * count; at++) mine[at] = rank + 1;
    if (argc == 5) epoch = argv[4], open_window();
    int (*kernel)(void) = !strcmp(argv[1], "product") ? product : !strcmp(argv[1], "transpose") ? transpose : stencil;
    for (int round = atoi(argv[3]); round > 0; round--)
        if (!kernel()) MPI_Abort(MPI_COMM_WORLD, 3);
    *epoch ? MPI_Win_free(&window) : MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    return MPI_Finalize();
}
