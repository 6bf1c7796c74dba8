/* `calls ROUNDS`: the nanoseconds that each of that many sends and receives takes, when a rank sends to itself. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, word = 0, rounds = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double start = MPI_Wtime();
    for (int round = 0; round < rounds; round++) {
        MPI_Send(&round, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("%.1f\n", (MPI_Wtime() - start) * 1e9 / (2.0 * rounds));
    MPI_Finalize();
    return word != rounds - 1;
}
