/* Very large messages, and very many. The argument names the case. */
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>

/* The sender's pages are mostly untouched, so only the receiver needs the memory. */
static void huge(void) {
    enum { COUNT = (1 << 29) + 12345, STEP = 99991 };
    uint64_t *words = mmap(NULL, COUNT * sizeof *words, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Status status;
    MPI_Count bytes;
    CHECK(words != MAP_FAILED);
    if (rank == 0) {
        for (int i = COUNT - 1; i >= 0; i -= STEP) words[i] = i + 1;
        MPI_Send(words, COUNT, MPI_UINT64_T, 1, 0, WORLD);
        return;
    }
    madvise(words, COUNT * sizeof *words, MADV_HUGEPAGE);
    memset(words, 1, COUNT * sizeof *words);
    MPI_Recv(words, COUNT, MPI_UINT64_T, 0, 0, WORLD, &status);
    MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
    CHECK(bytes == COUNT * (MPI_Count)sizeof *words);
    for (int i = 0; i < COUNT; i++) CHECK(words[i] == ((COUNT - 1 - i) % STEP ? 0 : i + 1u));
}

enum { MESSAGES = 150000 };
static int block[256];

static void send_all(int to) {
    for (block[0] = 0; block[0] < MESSAGES; block[0]++) MPI_Send(block, LENGTH(block), MPI_INT, to, 0, WORLD);
}

static void receive_all(int from) {
    for (int i = 0; i < MESSAGES; i++) CHECK(!MPI_Recv(block, LENGTH(block), MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE) && block[0] == i);
}

/* Rank 0 needs nothing of the flood's sender, whether it polls or waits. It holds a few messages of the other rank too. */
static void flood(void) {
    enum { EARLY = 100 };
    struct rusage usage;
    for (int i = 0; rank == 2 && i <= EARLY; i++) MPI_Send(block, LENGTH(block), MPI_INT, 0, i < EARLY ? 2 : 3, WORLD);
    if (rank == 0) MPI_Recv(block, LENGTH(block), MPI_INT, 2, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 1) send_all(0);
    for (int i = 0; rank == 2 && i < 4; i++) usleep(100000), MPI_Send(block, 1, MPI_INT, 0, 1, WORLD);
    if (rank != 0) return;
    for (int found = 0; !found;) MPI_Iprobe(2, 1, WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Recv(block, 1, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(block, 1, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(block, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Probe(2, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(block, 1, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < EARLY; i++) MPI_Recv(block, LENGTH(block), MPI_INT, 2, 2, WORLD, MPI_STATUS_IGNORE);
    receive_all(1);
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 100 << 10);
}

/* All wait at once, and must leave the allowance to the standard sends that follow them. */
static void synchronous_flood(void) {
    enum { SENDS = 20000, INTS = 1000, STANDARD = 3500 };
    static MPI_Request requests[SENDS];
    static int words[SENDS + INTS], flag;
    struct rusage usage;
    if (rank == 1) {
        for (int i = 0; i < LENGTH(words); i++) words[i] = i;
        for (int i = 0; i < SENDS; i++) {
            MPI_Issend(words + i, INTS, MPI_INT, 0, i, WORLD, requests + i);
            for (int poll = 0; poll < 20; poll++) CHECK(!MPI_Test(requests + i, &flag, MPI_STATUS_IGNORE) && !flag);
        }
        for (int i = 0; i < STANDARD; i++) MPI_Send(block, LENGTH(block), MPI_INT, 0, SENDS, WORLD);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < STANDARD; i++) MPI_Recv(block, LENGTH(block), MPI_INT, 1, SENDS, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Waitall(SENDS, requests, MPI_STATUSES_IGNORE);
    for (int i = SENDS - 1; rank == 0 && i >= 0; i--) {
        MPI_Recv(words, INTS, MPI_INT, 1, i, WORLD, MPI_STATUS_IGNORE);
        CHECK(words[0] == i && words[INTS - 1] == i + INTS - 1);
    }
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 50 << 10);
}

/* Rank 0 starts its collectives long before the others, and they end in a scrambled order. */
static void pending_collectives(void) {
    enum { COMMS = 61, CALLS = 30000 };
    static MPI_Comm comms[COMMS];
    static MPI_Request requests[CALLS];
    static int sums[CALLS];
    for (int i = 0; i < COMMS; i++) MPI_Comm_idup(WORLD, comms + i, requests + i);
    MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) sums[i] = i + rank;
    for (int i = 0; rank == 0 && i < CALLS; i++) MPI_Iallreduce(MPI_IN_PLACE, sums + i, 1, MPI_INT, MPI_SUM, comms[i % COMMS], requests + i);
    for (int i = 0; i < CALLS; i++) MPI_Sendrecv_replace(block, 1, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
    for (int turn = 0; rank != 0 && turn < COMMS; turn++)
        for (int i = turn * rank % COMMS; i < CALLS; i += COMMS) MPI_Iallreduce(MPI_IN_PLACE, sums + i, 1, MPI_INT, MPI_SUM, comms[i % COMMS], requests + i);
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(comms + i);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) CHECK(sums[i] == i * size + size * (size - 1) / 2);
}

/* Makes objects of one kind until a little more address space is used up. */
static void exhaust(const char *kind) {
    MPI_Request request;
    MPI_Datatype type;
    MPI_Comm comm;
    struct rlimit limit = {footprint().mapped + (20 << 20), RLIM_INFINITY};
    CHECK(!setrlimit(RLIMIT_AS, &limit));
    while (!strcmp(kind, "requests")) MPI_Irecv(block, 1, MPI_INT, 0, 0, WORLD, &request);
    while (!strcmp(kind, "datatypes")) MPI_Type_contiguous(3, MPI_INT, &type);
    for (;;) MPI_Comm_dup(WORLD, &comm);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc >= 2);
    if (argc == 3) exhaust(argv[2]);
    else if (!strcmp(argv[1], "huge")) huge();
    else if (!strcmp(argv[1], "flood")) flood();
    else if (!strcmp(argv[1], "synchronous-flood")) synchronous_flood();
    else if (!strcmp(argv[1], "pending-collectives")) pending_collectives();
    else send_all(1 - rank), receive_all(1 - rank);
    return finish();
}
