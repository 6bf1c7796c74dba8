/* A random program, checked against a model of what MPI must do: `random SEED SECONDS THREADS`.
 * Every rank works out the whole script from the seed. A child stops and resumes its rank at random. */
#include "check.h"
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#include "random/script.h"
#include "random/messages.h"
#include "random/collectives.h"
#include "random/windows.h"

enum { MOST_THREADS = 4, SECONDS_TO_SETTLE = 20 };

static double seconds;
static _Thread_local long most_allocated;

/* In MiB. Unlike the resident memory, it leaves out what the C library keeps of freed blocks. */
static long allocated(void) {
    struct mallinfo2 heap = mallinfo2();
    return (heap.uordblks + heap.hblkhd) >> 20;
}

static void act(Script *script) {
    static void (*const acts[])(Script *) = {storm, storm, flood, cancellations, partitions, collectives, collectives, epochs, contention};
    acts[draw(script, LENGTH(acts))](script);
}

static void *perform(void *argument) {
    Script *script = argument;
    double end = MPI_Wtime() + seconds;
    for (int goes_on = 1; goes_on; MPI_Bcast(&goes_on, 1, MPI_INT, 0, script->comm)) {
        round_seed = ++script->seed, script->draws = 0;
        draw(script, 8) ? act(script) : pile(script, act);
        long now = script->seed % 64 ? 0 : allocated();
        most_allocated = now > most_allocated ? now : most_allocated;
        goes_on = MPI_Wtime() < end;
    }
    return NULL;
}

static void pause_at_random(uint64_t seed) {
    pid_t parent = getpid();
    if (fork() != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint64_t turn = 0; getppid() == parent; turn++) {
        usleep(mix(seed, parent, turn) % 1000000), kill(parent, SIGSTOP);
        usleep(mix(seed, turn, parent) % (turn % 8 == 7 ? 400000 : 20000)), kill(parent, SIGCONT);
    }
    _exit(0);
}

static int descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static long resident_mebibytes(void) { return footprint().resident >> 20; }

int main(int argc, char **argv) {
    CHECK(argc == 4);
    int threads = atoi(argv[3]), settled_descriptors = 0;
    long settled_memory = 0, settled_allocated = 0;
    Script scripts[MOST_THREADS];
    pthread_t others[MOST_THREADS];
    pause_at_random(atoi(argv[1]));
    start_at(threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    CHECK(threads >= 1 && threads <= MOST_THREADS);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int thread = 0; thread < threads; thread++) {
        scripts[thread] = (Script){.rank = rank, .size = size, .seed = (uint64_t)mix(atoi(argv[1]), thread, 0) << 24};
        MPI_Comm_dup(WORLD, &scripts[thread].comm);
    }
    /* What the first third of the time takes must about do for the rest. */
    for (int part = 1; part <= 2; part++) {
        settled_descriptors = descriptors(), settled_memory = resident_mebibytes(), settled_allocated = most_allocated;
        seconds = atof(argv[2]) * part / 3;
        for (int thread = 1; thread < threads; thread++) pthread_create(&others[thread], NULL, perform, &scripts[thread]);
        perform(&scripts[0]);
        for (int thread = 1; thread < threads; thread++) pthread_join(others[thread], NULL);
    }
    fprintf(stderr, "rank %d: %d rounds; descriptors from %d to %d, MiB resident from %ld to %ld, allocated from %ld to %ld\n", rank,
            (int)(scripts[0].seed & 0xffffff), settled_descriptors, descriptors(), settled_memory, resident_mebibytes(), settled_allocated,
            allocated());
    /* libfabric's pools grow by 17 MiB at a time. */
    CHECK(seconds / 2 < SECONDS_TO_SETTLE || allocated() <= settled_allocated + 20);
    /* A busy peer gets up to 16 connections, and has 16 MiB of stages. The allocator keeps some of what is freed. */
    CHECK(descriptors() <= settled_descriptors + 16 * size && resident_mebibytes() <= settled_memory + 16 * size + 64 * threads);
    return finish();
}
