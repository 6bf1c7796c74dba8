/* What a layer between a program and its MPI costs. Prints "case value unit"; lower is better.
 *
 * A case is one send or receive by the function of its name, so half of a Sendrecv. It names the null process, so that
 * the MPI has nothing to do. "_status" marks a status that is not ignored. Each is timed with predefined handles, and as
 * "made_Send" and so on with a derived datatype, a duplicated communicator, and any tag to receive.
 * The argument "blocking-exchanges" leaves out Isendrecv.
 * sort: an integer bucket sort of 4 million keys a rank, with the result checked. The argument "sort" runs it in place
 * of the others. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 50, CALLS = 4000, BATCH = 200, KEYS = 1 << 22, RANGE = 1 << 20 };
/* Each MPI's header moves code and data about. These keep the loops and arrays at the same place in a page for all. */
#define PLACED __attribute__((aligned(4096)))
#define KERNEL __attribute__((noipa)) PLACED
static int rank, size, keys[KEYS] PLACED, outgoing[KEYS] PLACED, incoming[2 * KEYS] PLACED, tally[RANGE] PLACED;
static MPI_Datatype type;
static MPI_Comm comm;
static int wanted;
static long word, other;
static MPI_Status ended;
static MPI_Request requests[BATCH];
static MPI_Message messages[BATCH];

#define TO &word, 1, type, MPI_PROC_NULL, 1
#define FROM &other, 1, type, MPI_PROC_NULL, wanted
#define TO_AND_FROM TO, MPI_PROC_NULL, wanted
#define MATCHED &other, 1, type, messages + i

static void nothing(void) {}
static void wait_for_all(void) { MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE); }

static void match(void) {
    for (int i = 0; i < BATCH; i++) MPI_Mprobe(MPI_PROC_NULL, wanted, comm, messages + i, MPI_STATUS_IGNORE);
}

static void begin(void) {
    for (int i = 0; i < BATCH; i += 2) MPI_Isend(TO, comm, requests + i), MPI_Irecv(FROM, comm, requests + i + 1);
}

static void prepare(void) {
    for (int i = 0; i < BATCH; i += 2) MPI_Send_init(TO, comm, requests + i), MPI_Recv_init(FROM, comm, requests + i + 1);
}

static void free_all(void) {
    wait_for_all();
    for (int i = 0; i < BATCH; i++) MPI_Request_free(requests + i);
}

/* Each case: its name, how many sends and receives a call is, what comes before and after a batch, and the call. */
#define WITH_COUNTS(CASE, c) \
    CASE(Send##c, 1, nothing, nothing, MPI_Send##c(TO, comm)) \
    CASE(Bsend##c, 1, nothing, nothing, MPI_Bsend##c(TO, comm)) \
    CASE(Rsend##c, 1, nothing, nothing, MPI_Rsend##c(TO, comm)) \
    CASE(Ssend##c, 1, nothing, nothing, MPI_Ssend##c(TO, comm)) \
    CASE(Recv##c, 1, nothing, nothing, MPI_Recv##c(FROM, comm, MPI_STATUS_IGNORE)) \
    CASE(Recv##c##_status, 1, nothing, nothing, MPI_Recv##c(FROM, comm, &ended)) \
    CASE(Mrecv##c, 1, match, nothing, MPI_Mrecv##c(MATCHED, MPI_STATUS_IGNORE)) \
    CASE(Mrecv##c##_status, 1, match, nothing, MPI_Mrecv##c(MATCHED, &ended)) \
    CASE(Sendrecv##c, 2, nothing, nothing, MPI_Sendrecv##c(TO, FROM, comm, MPI_STATUS_IGNORE)) \
    CASE(Sendrecv##c##_status, 2, nothing, nothing, MPI_Sendrecv##c(TO, FROM, comm, &ended)) \
    CASE(Sendrecv_replace##c, 2, nothing, nothing, MPI_Sendrecv_replace##c(TO_AND_FROM, comm, MPI_STATUS_IGNORE)) \
    CASE(Sendrecv_replace##c##_status, 2, nothing, nothing, MPI_Sendrecv_replace##c(TO_AND_FROM, comm, &ended)) \
    CASE(Isend##c, 1, nothing, wait_for_all, MPI_Isend##c(TO, comm, requests + i)) \
    CASE(Ibsend##c, 1, nothing, wait_for_all, MPI_Ibsend##c(TO, comm, requests + i)) \
    CASE(Irsend##c, 1, nothing, wait_for_all, MPI_Irsend##c(TO, comm, requests + i)) \
    CASE(Issend##c, 1, nothing, wait_for_all, MPI_Issend##c(TO, comm, requests + i)) \
    CASE(Irecv##c, 1, nothing, wait_for_all, MPI_Irecv##c(FROM, comm, requests + i)) \
    CASE(Imrecv##c, 1, match, wait_for_all, MPI_Imrecv##c(MATCHED, requests + i)) \
    EXCHANGES(CASE, c)
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define EXCHANGES(CASE, c) \
    CASE(Isendrecv##c, 2, nothing, wait_for_all, MPI_Isendrecv##c(TO, FROM, comm, requests + i)) \
    CASE(Isendrecv_replace##c, 2, nothing, wait_for_all, MPI_Isendrecv_replace##c(TO_AND_FROM, comm, requests + i))
#else
#define EXCHANGES(CASE, c)
#endif
#if MPI_VERSION >= 4
#define WITH_LARGE_COUNTS(CASE) WITH_COUNTS(CASE, _c)
#else
#define WITH_LARGE_COUNTS(CASE)
#endif
#define CASES(CASE) \
    WITH_COUNTS(CASE, ) \
    WITH_LARGE_COUNTS(CASE) \
    CASE(Start, 1, prepare, free_all, MPI_Start(requests + i)) \
    CASE(Startall, 1, prepare, free_all, MPI_Startall(1, requests + i)) \
    CASE(Wait, 1, begin, nothing, MPI_Wait(requests + i, MPI_STATUS_IGNORE)) \
    CASE(Wait_status, 1, begin, nothing, MPI_Wait(requests + i, &ended))

#define DEFINE(name, operations, before, after, call) \
    KERNEL static double name(void) { \
        double seconds = 0; \
        for (int batch = 0; batch < CALLS / BATCH; batch++) { \
            before(); \
            double start = MPI_Wtime(); \
            for (int i = 0; i < BATCH; i++) call; \
            seconds += MPI_Wtime() - start; \
            after(); \
        } \
        return seconds * 1e9 / (operations * CALLS); \
    }
CASES(DEFINE)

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

/* Each figure is the least of its rounds, since other work on the machine only ever adds. */
static void report_sort(void) {
    double least = INFINITY;
    for (int round = 0; round < 31; round++) {
        double time = sort();
        if (time < least) least = time;
    }
    if (rank == 0) printf("sort %.3f ms\n", least);
}

/* The cases take turns, so that no busy spell covers all the rounds of one. */
static void report_calls(const char *prefix, const char *mode) {
#define LIST(name, ...) {#name, name, INFINITY},
    struct { const char *name; double (*run)(void), least; } cases[] = {CASES(LIST)};
    for (int round = 1; round <= ROUNDS; round++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            if (!strcmp(mode, "blocking-exchanges") && strstr(cases[i].name, "Isendrecv")) continue;
            double time = cases[i].run();
            if (time < cases[i].least) cases[i].least = time;
            if (round == ROUNDS) printf("%s%s %.3f ns\n", prefix, cases[i].name, cases[i].least);
        }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "sort")) {
        srandom(rank + 1);
        for (int i = 0; i < KEYS; i++) keys[i] = (int)(random() % RANGE);
        report_sort();
    } else {
        type = MPI_LONG, comm = MPI_COMM_WORLD, wanted = 1;
        report_calls("", mode);
        MPI_Type_contiguous(1, MPI_LONG, &type), MPI_Type_commit(&type);
        MPI_Comm_dup(MPI_COMM_WORLD, &comm), wanted = MPI_ANY_TAG;
        report_calls("made_", mode);
        MPI_Type_free(&type), MPI_Comm_free(&comm);
    }
    MPI_Finalize();
    return 0;
}
