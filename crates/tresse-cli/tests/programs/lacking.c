/* On Open MPI 4, which has no function of MPI 4.0. */
#include "check.h"

int main(void) {
    char text[MPI_MAX_ERROR_STRING];
    int out = 7, in = 0, length;
    MPI_Request request;
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
#ifndef PLAIN_COUNTS
    MPI_Count count;
    MPI_Status status;
    MPI_Sendrecv_c(&out, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, rank, 0, WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK(in == 7 && count == sizeof in);
    CHECK(MPI_Send_c(&out, 1L << 40, MPI_INT, rank, 0, WORLD) == MPI_ERR_COUNT);
#endif
    MPI_Error_string(MPI_Isendrecv(&out, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, rank, 0, WORLD, &request), text, &length);
    CHECK(strstr(text, "MPI_Isendrecv") && strstr(text, "libmpi.so.40"));
    return finish();
}
