/* Rank 0 sends rank 1 checked messages of 1 MiB, two at a time, for some seconds.
 * Usage: timeline SECONDS  Rank 1 prints the time of day at which each has come. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WORDS = 1 << 17 };
static uint64_t data[2][WORDS];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double end = now() + atof(argv[1]);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    /* The last two messages say so in their first word. */
    for (uint64_t turn = 0, lasts = 0; lasts < 2; turn++) {
        uint64_t *words = data[turn % 2];
        MPI_Wait(requests + turn % 2, MPI_STATUS_IGNORE);
        if (rank == 0) {
            for (int i = 1; i < WORDS; i++) words[i] = turn * WORDS + i;
            lasts += words[0] = now() > end;
            MPI_Isend(words, WORDS, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, requests + turn % 2);
            continue;
        }
        if (turn >= 2) {
            for (int i = 1; i < WORDS; i++)
                if (words[i] != (turn - 2) * WORDS + i) MPI_Abort(MPI_COMM_WORLD, 3);
            printf("%.4f\n", now());
            if (words[0]) break;
        }
        MPI_Irecv(words, WORDS, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, requests + turn % 2);
    }
    for (int i = 0; i < 2; i++) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
