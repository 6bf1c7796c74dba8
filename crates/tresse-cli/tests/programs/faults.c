/* Faults that a trace or a report of a hang must point at, and programs that must not be accused of any. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank, size, word;
static char large[1 << 20];

static void *send_late(void *unused) {
    sleep(3);
    MPI_Send(&word, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
    return unused;
}

static void mixed(void) {
    MPI_Comm copy, half;
    MPI_Request requests[2];
    int next = (rank + 1) % size, last = (rank + size - 1) % size, sum;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_set_name(copy, "</script><img src=x onerror=document.title='run'>");
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Send_init(large, 1 << 19, MPI_CHAR, next, 1, copy, &requests[0]);
    MPI_Recv_init(large + (1 << 19), 1 << 19, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, copy, &requests[1]);
    for (int round = 0; round < 10; round++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Sendrecv(&rank, 1, MPI_INT, next, 2, &word, 1, MPI_INT, last, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

/* Each rank writes 50,004 bytes to the next and reads 30,004 from it, in every kind of epoch. Beside their data, two ranks then
 * wait for 23 messages in a row. */
static void one_sided(const char *path) {
    MPI_Win window;
    MPI_Group world, origins, targets;
    MPI_Request request;
    MPI_File file;
    int next = (rank + 1) % size, last = (rank + size - 1) % size;
    char *own = large + (1 << 19);
    MPI_Win_create(large, 1 << 19, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_set_name(window, "halo");
    MPI_Win_fence(0, window);
    MPI_Put(own, 2500, MPI_INT, next, 0, 2500, MPI_INT, window);
    MPI_Put(own, 2500, MPI_INT, MPI_PROC_NULL, 0, 2500, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(own, 10000, MPI_CHAR, next, 0, 10000, MPI_CHAR, window);
    MPI_Win_unlock(next, window);
    MPI_Win_lock_all(0, window);
    MPI_Rget(own, 20000, MPI_CHAR, next, 0, 20000, MPI_CHAR, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Fetch_and_op(&rank, &word, MPI_INT, next, 40000, MPI_SUM, window);
    MPI_Win_flush(next, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_get_group(window, &world);
    MPI_Group_incl(world, 1, &last, &origins), MPI_Group_incl(world, 1, &next, &targets);
    MPI_Win_post(origins, 0, window), MPI_Win_start(targets, 0, window);
    MPI_Accumulate(own, 5000, MPI_DOUBLE, next, 0, 5000, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_complete(window), MPI_Win_wait(window);
    MPI_Win_free(&window);

    MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 7000 * rank, own, 3500, MPI_SHORT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    const char *fault = argv[1];
    int provided;
    MPI_Init_thread(&argc, &argv, strcmp(fault, "threaded") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size;
    if (!strcmp(fault, "cycle")) {
        MPI_Recv(&word, 1, MPI_INT, next, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* the cycle */
    } else if (!strcmp(fault, "send-cycle")) {
        MPI_Send(large, sizeof large, MPI_CHAR, next, 5, MPI_COMM_WORLD);
    } else if (!strcmp(fault, "tag")) {
        if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
        if (rank == 1) MPI_Recv(&word, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(fault, "skipped")) {
        if (rank != 1) MPI_Barrier(MPI_COMM_WORLD);
    } else if (!strcmp(fault, "input")) {
        if (rank == 0) word = getchar();
        MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD); /* the broadcast */
    } else if (!strcmp(fault, "threaded")) {
        pthread_t thread;
        pthread_create(&thread, NULL, send_late, NULL);
        MPI_Recv(&provided, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        pthread_join(thread, NULL);
    } else if (!strcmp(fault, "late")) {
        for (int round = 0; round < 5; round++) {
            if (rank == 0) usleep(100000);
            if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
            if (rank == 1) MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* the late one */
        }
    } else if (!strcmp(fault, "uneven")) {
        for (int round = 0; round < 5; round++) {
            usleep(rank == 2 ? 120000 : 20000);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    } else if (!strcmp(fault, "fenced")) {
        MPI_Win window;
        MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        if (rank == 0) usleep(300000);
        MPI_Win_fence(0, window), MPI_Win_free(&window);
        if (rank == 0) usleep(100000), MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        if (rank == 1) MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(fault, "one-sided")) {
        one_sided(argv[2]);
    } else if (!strcmp(fault, "many")) {
        for (int round = 0; round < 100000; round++) MPI_Sendrecv_replace(&word, 1, MPI_INT, rank, 0, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        mixed();
        if (!strcmp(fault, "killed") && rank == 0) raise(SIGKILL);
    }
    MPI_Finalize();
    if (rank == 0) puts("ok on Tresse");
    return 0;
}
