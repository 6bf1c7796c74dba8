/* Threads that send, receive, reduce and make communicators at the same time. If they are "unannounced", MPI is not told of them. */
#include "check.h"
#include <pthread.h>

enum { THREADS = 4, LARGE = 50000 };
static MPI_Comm own[THREADS];
static int rounds, sleeps;

static void *work(void *argument) {
    int thread = (int)(intptr_t)argument;
    uint32_t *out = ints(LARGE, 1), *in = ints(LARGE, 1);
    for (int round = 0; round < rounds; round++) {
        int count = round % 10 ? 1 : LARGE, from = (rank + size - 1) % size, sum;
        MPI_Comm copy;
        out[count - 1] = mix(rank, thread, round);
        MPI_Sendrecv(out, count, MPI_UNSIGNED, (rank + 1) % size, thread, in, count, MPI_UNSIGNED, from, thread, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[count - 1] == mix(from, thread, round));
        MPI_Comm_dup(own[thread], &copy);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, copy);
        CHECK(sum == thread * size);
        MPI_Comm_free(&copy);
    }
    free(out), free(in);
    /* Blocks long enough to fall asleep, until the main thread sends. */
    if (sleeps) MPI_Recv(NULL, 0, MPI_BYTE, 0, thread, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return NULL;
}

static void *come_late(void *unused) {
    usleep(rank % 4 ? 20000 : 200);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, THREADS, WORLD);
    return unused;
}

/* The first call of a second thread finds the main one waiting for it, in a barrier or in a receive. */
static void second_thread_comes(void) {
    pthread_t thread;
    int left;
    MPI_Barrier(WORLD);
    pthread_create(&thread, NULL, come_late, NULL);
    if (rank % 2 == 0) MPI_Barrier(WORLD);
    MPI_Recv(&left, 1, MPI_INT, (rank + size - 1) % size, THREADS, WORLD, MPI_STATUS_IGNORE);
    if (rank % 2 == 1) MPI_Barrier(WORLD);
    CHECK(left == (rank + size - 1) % size);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    start_at(argc > 1 && !strcmp(argv[1], "unannounced") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    second_thread_comes();
    /* The peers, which the adapter runs this on, crawl with more threads than cores. */
    rounds = is_on_tresse() ? 150 : 11;
    /* MPICH 4.0 by itself often never wakes threads that wait for their own rank. */
    sleeps = is_on_tresse();
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, &own[t]);
    for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, work, (void *)(intptr_t)t);
    usleep(200000);
    for (int t = 0; sleeps && t < THREADS; t++) MPI_Send(NULL, 0, MPI_BYTE, 0, t, MPI_COMM_SELF);
    for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
    return finish();
}
