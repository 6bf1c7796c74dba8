/* A rank sends itself as many messages of 8 bytes as the argument says, through its ring. */
#include "check.h"

int main(int argc, char **argv) {
    enum { WINDOW = 64 };
    MPI_Request requests[2 * WINDOW];
    long words[WINDOW];
    start();
    CHECK(argc == 2);
    for (long left = atol(argv[1]); left > 0; left -= WINDOW) {
        for (int i = 0; i < WINDOW; i++) MPI_Irecv(&words[i], 1, MPI_LONG, 0, 0, WORLD, &requests[i]);
        for (int i = 0; i < WINDOW; i++) MPI_Isend(&left, 1, MPI_LONG, 0, 0, WORLD, &requests[WINDOW + i]);
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        CHECK(words[WINDOW - 1] == left);
    }
    return finish();
}
