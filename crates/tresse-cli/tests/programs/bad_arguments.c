/* Each mistake gives the standard's class, in this ABI's numbers, and words with the function and the value. */
#include "check.h"

static int handled;

static void note(MPI_Comm *comm, int *code, ...) { handled = *comm == WORLD ? *code : -1; }

static int says(int code, int expected, const char *function, const char *value) {
    char text[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    return class == expected && handled == code && strstr(text, function) && strstr(text, value) && length == (int)strlen(text);
}

#define REFUSED(class, value, function, ...) CHECK(says(function(__VA_ARGS__), class, #function, value))

int main(void) {
    static int data[100000];
    MPI_Errhandler handler;
    MPI_Datatype type;
    MPI_Comm comm;
    MPI_Win window;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    start();
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);

    #ifdef OPEN_MPI
    /* Open MPI 5's MPI_ERR_REVOKED. */
    handled = 77;
    CHECK(says(77, 77, "REVOKED", "MPI_ERR"));
#endif
    REFUSED(MPI_ERR_RANK, "dest is 2", MPI_Send, data, 1, MPI_INT, 2, 0, WORLD);
    REFUSED(MPI_ERR_RANK, "source is -7", MPI_Recv, data, 1, MPI_INT, -7, 0, WORLD, statuses);
    int position = 5;
    REFUSED(MPI_ERR_TRUNCATE, "position 5", MPI_Pack, data, 1, MPI_INT, data + 1, 8, &position, WORLD);
    REFUSED(MPI_ERR_TRUNCATE, "position 5", MPI_Unpack, data + 1, 8, &position, data, 1, MPI_INT, WORLD);
    REFUSED(MPI_ERR_COUNT, "-5", MPI_Send, data, -5, MPI_INT, 0, 0, WORLD);
    REFUSED(MPI_ERR_TAG, "-3", MPI_Isend, data, 1, MPI_INT, 0, -3, WORLD, requests);
    REFUSED(MPI_ERR_BUFFER, "null", MPI_Send, NULL, 1, MPI_INT, 0, 0, WORLD);
    REFUSED(MPI_ERR_ARG, "null", MPI_Comm_rank, WORLD, NULL);
    REFUSED(MPI_ERR_ROOT, "root is 9", MPI_Bcast, data, 1, MPI_INT, 9, WORLD);
    REFUSED(MPI_ERR_OP, "BitAnd", MPI_Allreduce, MPI_IN_PLACE, data, 1, MPI_FLOAT, MPI_BAND, WORLD);
    REFUSED(MPI_ERR_COMM, "MPI_COMM_NULL", MPI_Barrier, MPI_COMM_NULL);
    REFUSED(MPI_ERR_SIZE, "size is -1", MPI_Win_create, &rank, -1, 1, MPI_INFO_NULL, WORLD, &window);

    MPI_Type_contiguous(2, MPI_INT, &type);
    REFUSED(MPI_ERR_TYPE, "committed", MPI_Send, data, 1, type, 0, 0, WORLD);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    REFUSED(MPI_ERR_COMM, "freed", MPI_Barrier, stale);

    const int counts[] = {3, 5000, 90000};
    for (int i = 0; i < LENGTH(counts); i++) {
        int count = counts[i];
        for (int at = 0; at < count; at++) data[at] = rank == 0;
        if (rank == 0) MPI_Send(data, count, MPI_INT, 1, 0, WORLD);
        if (rank == 1) REFUSED(MPI_ERR_TRUNCATE, "does not fit", MPI_Recv, data, count - 1, MPI_INT, 0, 0, WORLD, statuses);
        CHECK(data[count - 2] == 1 && data[count - 1] == (rank == 0));
    }

    MPI_Isend(data, 2, MPI_INT, rank, 0, WORLD, &requests[0]);
    MPI_Irecv(data + 2, 1, MPI_INT, rank, 0, WORLD, &requests[1]);
    MPI_Request done = requests[1];
    REFUSED(MPI_ERR_IN_STATUS, "8 bytes", MPI_Waitall, 2, requests, statuses);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
    REFUSED(MPI_ERR_REQUEST, "completed", MPI_Wait, &done, statuses);
    return finish();
}
