/* The C half of coupled.rs: a library that knows only MPI. */
#include <mpi.h>

double solve(double weight) {
    double total;
    MPI_Init(0, 0);
    MPI_Allreduce(&weight, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return total;
}
