/* Files and threads, on two ranks, with the data checked. Usage: features CASE. Prints "case value unit"; lower is better. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 7, BLOCK = 64, WORDS = 4 << 20, WINDOW = 64, WINDOWS = 500 };
static int rank, size;

static void require(int holds) {
    if (!holds) MPI_Abort(MPI_COMM_WORLD, 3);
}

/* The ranks' blocks of 256 bytes alternate in the file. Milliseconds for 16 MiB from each. */
static double strided_write(void) {
    static int words[WORDS], back[2 * BLOCK];
    char name[64] = "";
    MPI_Datatype block, view;
    MPI_File file;
    for (int i = 0; i < WORDS; i++) words[i] = i + rank;
    if (rank == 0) snprintf(name, sizeof name, "/tmp/strided-write-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Type_contiguous(BLOCK, MPI_INT, &block);
    MPI_Type_create_resized(block, 0, size * BLOCK * sizeof(int), &view);
    MPI_Type_commit(&view);
    require(!MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    MPI_File_set_view(file, rank * BLOCK * sizeof(int), MPI_INT, view, "native", MPI_INFO_NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    require(!MPI_File_write_all(file, words, WORDS, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(MPI_COMM_WORLD);
    double time = MPI_Wtime() - start;
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, size * (WORDS - BLOCK), back, 2 * BLOCK, MPI_INT, MPI_STATUS_IGNORE);
    require(back[0] == WORDS - BLOCK && back[2 * BLOCK - 1] == WORDS);
    MPI_File_close(&file);
    return time * 1e3;
}

static void *stream(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument;
    MPI_Request requests[WINDOW];
    long words[WINDOW];
    for (int round = 0; round < WINDOWS; round++) {
        for (int i = 0; i < WINDOW; i++) {
            words[i] = rank == 0 ? round + i : -1;
            rank == 0 ? MPI_Isend(&words[i], 1, MPI_LONG, 1, 0, comm, &requests[i]) : MPI_Irecv(&words[i], 1, MPI_LONG, 0, 0, comm, &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < WINDOW; i++) require(words[i] == round + i);
        rank == 0 ? MPI_Recv(NULL, 0, MPI_LONG, 1, 1, comm, MPI_STATUS_IGNORE) : MPI_Send(NULL, 0, MPI_LONG, 0, 1, comm);
    }
    return NULL;
}

/* Microseconds for each message, while two threads of each rank stream on communicators of their own. */
static double two_threads(void) {
    MPI_Comm comms[2];
    pthread_t other;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]), MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    double start = MPI_Wtime();
    pthread_create(&other, NULL, stream, &comms[1]);
    stream(&comms[0]);
    pthread_join(other, NULL);
    double time = MPI_Wtime() - start;
    MPI_Comm_free(&comms[0]), MPI_Comm_free(&comms[1]);
    return time * 1e6 / (2 * WINDOWS * WINDOW);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int has_threads = !strcmp(argv[1], "two-threads"), level = has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    double figures[ROUNDS];
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == 2 && provided >= level);
    for (int round = 0; round < ROUNDS; round++) figures[round] = has_threads ? two_threads() : strided_write();
    qsort(figures, ROUNDS, sizeof *figures, by_value);
    if (rank == 0) printf("%s %.4f %s\n", argv[1], figures[ROUNDS / 2], has_threads ? "us" : "ms");
    return MPI_Finalize();
}
