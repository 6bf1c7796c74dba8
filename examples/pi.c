/* Each rank integrates its share of 4 / (1 + x * x) over [0, 1]; the sum is pi. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const int steps = 10000000;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, size, length;
    double share = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = rank; step < steps; step += size) {
        double x = (step + 0.5) / steps;
        share += 4 / (1 + x * x) / steps;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("pi is %.10f, by %d ranks on %s\n", pi, size, library);
    MPI_Finalize();
    return 0;
}
