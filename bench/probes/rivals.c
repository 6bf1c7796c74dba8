/* Steps of a simulation, for a host that also does other work. It prints "case<TAB>microseconds", each the mean of half a
 * second, since what counts is how often a rank loses its core. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
static int rank, size, left, right;

static void compute(int microseconds) {
    volatile double x = 1;
    for (int i = 0; i < 350 * microseconds; i++) x *= 1.0000001;
}

static void exchange(void) {
    int got, sum;
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 0, &got, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&got, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (sum != size * (size - 1) / 2) MPI_Abort(WORLD, 3);
}

static void uneven(void) { compute(rand() % 300 * (rank + 1) / size), exchange(); }

static void polled(void) {
    int got, is_done = 0;
    MPI_Request requests[2];
    MPI_Irecv(&got, 1, MPI_INT, left, 0, WORLD, &requests[0]);
    MPI_Isend(&rank, 1, MPI_INT, right, 0, WORLD, &requests[1]);
    while (!is_done) MPI_Testall(2, requests, &is_done, MPI_STATUSES_IGNORE);
    if (got != left) MPI_Abort(WORLD, 3);
}

static void measure(const char *name, void (*step)(void)) {
    MPI_Barrier(WORLD);
    double start = MPI_Wtime(), elapsed = 0;
    long steps = 0;
    for (long batch = 1; elapsed < 0.5; batch *= elapsed < 0.03 ? 2 : 1) {
        for (long i = 0; i < batch; i++, steps++) step();
        elapsed = MPI_Wtime() - start;
        MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, WORLD);
    }
    if (rank == 0) printf("%d ranks: %s\t%.3f\n", size, name, elapsed / steps * 1e6);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    measure("a short exchange and an allreduce", exchange);
    measure("the same after uneven work", uneven);
    measure("an exchange, polled with `Testall`", polled);
    return MPI_Finalize();
}
