/* Two ranks at the ends of a long link. It prints "case<TAB>milliseconds", each with a barrier, and the mean of 5 after a first. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
enum { MiB = 1 << 20, DOUBLES = 2 * MiB, REPETITIONS = 5 };
static int rank;
static double *out, *in;

#define TIME(name, ...) \
    do { \
        double start = 0; \
        for (int i = -1; i < REPETITIONS; i++) { \
            if (i == 0) start = MPI_Wtime(); \
            __VA_ARGS__, MPI_Barrier(WORLD); \
        } \
        if (rank == 0) printf("%s\t%.3f\n", name, (MPI_Wtime() - start) / REPETITIONS * 1e3); \
    } while (0)

static void pass(int messages, int bytes) {
    for (int i = 0; i < messages && rank == 0; i++) MPI_Send(out, bytes, MPI_BYTE, 1, 0, WORLD);
    for (int i = 0; i < messages && rank == 1; i++) MPI_Recv(in, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    out = malloc(DOUBLES * sizeof *out), in = calloc(DOUBLES, sizeof *in);
    for (int i = 0; i < DOUBLES; i++) out[i] = i + rank;
    TIME("a send of 16 MiB", pass(1, 16 * MiB));
    TIME("16 sends of 1 MiB", pass(16, MiB));
    TIME("an exchange of 1 MiB", MPI_Sendrecv(out, MiB, MPI_BYTE, !rank, 0, in, MiB, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE));
    TIME("`Reduce_scatter_block` of 16 MiB", MPI_Reduce_scatter_block(out, in, DOUBLES / 2, MPI_DOUBLE, MPI_SUM, WORLD));
    TIME("`Allreduce` of 16 MiB", MPI_Allreduce(out, in, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD));
    for (int i = 0; i < DOUBLES; i++)
        if (in[i] != 2 * i + 1) MPI_Abort(WORLD, 3);
    return MPI_Finalize();
}
