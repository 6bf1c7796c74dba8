/* What a layer between a program and its MPI costs. Prints "case value unit"; lower is better.
 *
 * call: one send or receive that the MPI has nothing to do for, as it names the null process.
 * status: such a receive with a status. start: such a non-blocking send or receive. wait: the wait for one of those.
 * exchange: half of such a Sendrecv with a status.
 * Each is timed with predefined handles, and as "made_call" and so on with a derived datatype, a duplicated
 * communicator, and any tag to receive.
 * sort: an integer bucket sort of 4 million keys a rank, with the result checked. The argument "sort" runs it in place
 * of the others. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLS = 20000, BATCH = 200, KEYS = 1 << 22, RANGE = 1 << 20 };
/* Each MPI's header moves code and data about. These keep the loops and arrays at the same place in a page for all. */
#define PLACED __attribute__((aligned(4096)))
#define KERNEL __attribute__((noipa)) PLACED
static int rank, size, keys[KEYS] PLACED, outgoing[KEYS] PLACED, incoming[2 * KEYS] PLACED, tally[RANGE] PLACED;
static MPI_Datatype type;
static MPI_Comm comm;
static int wanted;

static double call(void) {
    long word = 0;
    double start = MPI_Wtime();
    for (int i = 0; i < CALLS; i++) {
        MPI_Send(&word, 1, type, MPI_PROC_NULL, 1, comm);
        MPI_Recv(&word, 1, type, MPI_PROC_NULL, wanted, comm, MPI_STATUS_IGNORE);
    }
    return (MPI_Wtime() - start) * 1e9 / (2 * CALLS);
}

static double status(void) {
    long word = 0;
    MPI_Status ended;
    double start = MPI_Wtime();
    for (int i = 0; i < CALLS; i++) MPI_Recv(&word, 1, type, MPI_PROC_NULL, wanted, comm, &ended);
    return (MPI_Wtime() - start) * 1e9 / CALLS;
}

static double exchange(void) {
    long words[2] = {0};
    MPI_Status ended;
    double start = MPI_Wtime();
    for (int i = 0; i < CALLS; i++)
        MPI_Sendrecv(words, 1, type, MPI_PROC_NULL, 1, words + 1, 1, type, MPI_PROC_NULL, wanted, comm, &ended);
    return (MPI_Wtime() - start) * 1e9 / (2 * CALLS);
}

static double non_blocking(int times_waits) {
    long word = 0;
    MPI_Request requests[BATCH];
    double seconds[2] = {0};
    for (int batch = 0; batch < CALLS / BATCH; batch++) {
        double start = MPI_Wtime();
        for (int i = 0; i < BATCH; i += 2) {
            MPI_Isend(&word, 1, type, MPI_PROC_NULL, 1, comm, requests + i);
            MPI_Irecv(&word, 1, type, MPI_PROC_NULL, wanted, comm, requests + i + 1);
        }
        double started = MPI_Wtime();
        for (int i = 0; i < BATCH; i++) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
        seconds[0] += started - start, seconds[1] += MPI_Wtime() - started;
    }
    return seconds[times_waits] * 1e9 / CALLS;
}

static double starts(void) { return non_blocking(0); }
static double waits(void) { return non_blocking(1); }

static int owner(int key) { return (int)((long)key * size / RANGE); }

static int place_in_turn(const int *counts, int *starts) {
    int total = 0;
    for (int r = 0; r < size; r++) starts[r] = total, total += counts[r];
    return total;
}

KERNEL static void fill_buckets(int *sent, int *sent_at) {
    static int next[4096] PLACED;
    memset(next, 0, size * sizeof *next);
    for (int i = 0; i < KEYS; i++) next[owner(keys[i])]++;
    memcpy(sent, next, size * sizeof *next);
    place_in_turn(sent, sent_at), place_in_turn(sent, next);
    for (int i = 0; i < KEYS; i++) outgoing[next[owner(keys[i])]++] = keys[i];
}

KERNEL static long count_own(int mine) {
    memset(tally, 0, sizeof tally);
    for (int i = 0; i < mine; i++) tally[incoming[i]]++;
    long sorted = 0;
    for (int key = 0; key < RANGE; key++) sorted += owner(key) == rank ? tally[key] : 0;
    return sorted;
}

static double sort(void) {
    int sent[size], sent_at[size], received[size], received_at[size];
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    fill_buckets(sent, sent_at);
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
    int mine = place_in_turn(received, received_at);
    MPI_Alltoallv(outgoing, sent, sent_at, MPI_INT, incoming, received, received_at, MPI_INT, MPI_COMM_WORLD);
    long sorted = count_own(mine);
    MPI_Allreduce(MPI_IN_PLACE, &sorted, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (sorted != (long)KEYS * size) MPI_Abort(MPI_COMM_WORLD, 3);
    return (MPI_Wtime() - start) * 1e3;
}

/* The least of the rounds, since other work on the machine only ever adds. */
static void report(const char *prefix, const char *name, double (*run)(void), int rounds, const char *unit) {
    double least = run();
    for (int round = 1; round < rounds; round++) {
        double value = run();
        if (value < least) least = value;
    }
    if (rank == 0) printf("%s%s %.3f %s\n", prefix, name, least, unit);
}

static void report_calls(const char *prefix) {
    report(prefix, "call", call, 100, "ns"), report(prefix, "status", status, 100, "ns");
    report(prefix, "exchange", exchange, 100, "ns");
    report(prefix, "start", starts, 100, "ns"), report(prefix, "wait", waits, 100, "ns");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && !strcmp(argv[1], "sort")) {
        srandom(rank + 1);
        for (int i = 0; i < KEYS; i++) keys[i] = (int)(random() % RANGE);
        report("", "sort", sort, 31, "ms");
    } else {
        type = MPI_LONG, comm = MPI_COMM_WORLD, wanted = 1;
        report_calls("");
        MPI_Type_contiguous(1, MPI_LONG, &type), MPI_Type_commit(&type);
        MPI_Comm_dup(MPI_COMM_WORLD, &comm), wanted = MPI_ANY_TAG;
        report_calls("made_");
        MPI_Type_free(&type), MPI_Comm_free(&comm);
    }
    MPI_Finalize();
    return 0;
}
