/* What a job does across hosts, between its first and last rank. The argument names the case.
 * A case that waits for the test prints "ready", and goes on once the file named by the next argument exists. */
#include "check.h"
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { MiB = 1 << 20 };
static int last;
static const char *signal_file;

static void fill(uint32_t *data, int count, int mark) {
    for (int i = 0; i < count; i++) data[i] = i * 2654435761u + mark;
}

static void verify(const uint32_t *data, int count, int mark) {
    for (int i = 0; i < count; i++) CHECK(data[i] == i * 2654435761u + mark);
}

static void transfer(uint32_t *data, int count, int mark) {
    if (rank == 0) fill(data, count, mark), MPI_Send(data, count, MPI_UNSIGNED, last, 0, WORLD);
    if (rank == last) MPI_Recv(data, count, MPI_UNSIGNED, 0, 0, WORLD, MPI_STATUS_IGNORE), verify(data, count, mark);
}

static int is_signalled(void) { return access(signal_file, F_OK) == 0; }

/* Messages of many sizes, with a line after every sixteen. */
static void soak(void) {
    uint32_t *data = ints(MiB, 1);
    for (int turn = 0, stop = 0; !stop; turn++) {
        transfer(data, MiB >> mix(turn, 0, 0) % 8 * 2, turn);
        if (rank == 0) stop = is_signalled();
        if (rank == 0 && turn % 16 == 0) puts("ready");
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    }
    free(data);
}

/* As soak, by puts and gets, of which some must go by RDMA. The target checks what it is put, and changes it. */
static void remote_memory(void) {
    uint32_t *memory = ints(MiB / 4, 1), *data = ints(MiB / 4, 1);
    unsigned long long accesses;
    int provided, index, count;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    MPI_Win win;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_index("remote_accesses", MPI_T_PVAR_CLASS_COUNTER, &index);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
    MPI_Win_create(memory, MiB, sizeof *memory, MPI_INFO_NULL, WORLD, &win);
    for (int turn = 0, stop = 0; !stop; turn++) {
        int piece = 1 << mix(turn, 0, 0) % 5 * 3, all = 40 * piece;
        for (int i = 0; i < all; i++) data[i] = mix(turn, i, 1);
        MPI_Win_fence(0, win);
        for (int at = 0; rank == 0 && at < all; at += piece) MPI_Put(data + at, piece, MPI_UNSIGNED, last, at + 1, piece, MPI_UNSIGNED, win);
        MPI_Win_fence(0, win);
        for (int i = 0; rank == last && i < all; i++) CHECK(memory[i + 1]++ == data[i]);
        MPI_Win_fence(0, win);
        for (int at = 0; rank == 0 && at < all; at += piece) MPI_Get(data + at, piece, MPI_UNSIGNED, last, at + 1, piece, MPI_UNSIGNED, win);
        MPI_Win_fence(0, win);
        for (int i = 0; rank == 0 && i < all; i++) CHECK(data[i] == mix(turn, i, 1) + 1);
        MPI_T_pvar_readreset(session, handle, &accesses);
        if (rank == 0) stop = is_signalled();
        if (rank == 0 && turn % 16 == 0 && accesses > 0) puts("ready");
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    }
    MPI_Win_free(&win), MPI_T_finalize();
    free(memory), free(data);
}

/* Each side in turn stays out of MPI until the other has finished. */
static void background(void) {
    for (int turn = 0; turn < 4; turn++) {
        int count = 4 * MiB, stride = 1 + turn / 2, away = turn % 2 ? 0 : last, one = 1, sum = 0;
        uint32_t *data = ints(count, stride);
        MPI_Datatype type = spaced(stride);
        MPI_Request requests[3];
        requests[0] = MPI_REQUEST_NULL;
        for (int i = 0; rank == 0 && i < count; i++) data[i * stride] = i;
        if (rank == 0) MPI_Isend(data, count, type, last, 0, WORLD, requests);
        if (rank == last) MPI_Irecv(data, count, type, 0, 0, WORLD, requests);
        MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, requests + 1);
        MPI_Ibarrier(WORLD, requests + 2);
        while (rank == away && !is_signalled()) {}
        MPI_Status statuses[3];
        MPI_Waitall(3, requests, statuses);
        if (rank == last - away) fclose(fopen(signal_file, "w"));
        for (int i = 0; rank == last && i < count; i++) CHECK(data[i * stride] == (uint32_t)i);
        CHECK(sum == size);
        if (rank == away) unlink(signal_file);
        MPI_Barrier(WORLD);
        free(data);
    }
}

static MPI_Comm with_hint(const char *key, const char *value) {
    MPI_Comm comm;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Info_free(&info);
    return comm;
}

/* Prints how many messages the second communicator has had when the first has had all of its 96. */
static void compete(MPI_Comm first, MPI_Comm second) {
    enum { COUNT = 96, LEN = MiB / 2 };
    char *data = calloc(2 * COUNT, LEN);
    MPI_Request requests[2 * COUNT];
    MPI_Status statuses[2 * COUNT];
    for (int i = 0; rank == last && i < 2 * COUNT; i++) MPI_Irecv(data + i * LEN, LEN, MPI_BYTE, 0, 0, i < COUNT ? first : second, requests + i);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < 2 * COUNT; i++) MPI_Isend(data, LEN, MPI_BYTE, last, 0, i % 2 ? first : second, requests + i);
    if (rank == last) {
        int done = 0, indices[COUNT];
        MPI_Waitall(COUNT, requests, statuses);
        MPI_Testsome(COUNT, requests + COUNT, &done, indices, statuses);
        printf("%d\n", done);
    }
    MPI_Waitall(2 * COUNT, requests, statuses);
    free(data);
}

static void shares(void) { compete(with_hint("tresse_share", "3"), with_hint("tresse_share", "1")); }

static void priority(void) { compete(with_hint("tresse_priority", "1"), with_hint("tresse_strategy", "aggregate")); }

static void bad_hint(void) { with_hint("tresse_strategy", "fastest"); }

static void broadcast_words(int count) {
    uint32_t *data = ints(count, 1);
    if (rank == 1) fill(data, count, 1);
    MPI_Bcast(data, count, MPI_UNSIGNED, 1, WORLD);
    verify(data, count, 1);
    free(data);
}

static void broadcast(void) { broadcast_words(MiB); }

static void long_broadcast(void) { broadcast_words(17 * MiB + 3); }

static void all_reduce(void) {
    uint32_t *data = ints(MiB, 1);
    if (rank == 0) fill(data, MiB, 2);
    MPI_Allreduce(MPI_IN_PLACE, data, MiB, MPI_UNSIGNED, MPI_SUM, WORLD);
    verify(data, MiB, 2);
    free(data);
}

static void all_to_all(void) {
    for (int count = 1; count <= 32768; count *= 32) {
        uint32_t *out = ints(count, size), *in = ints(count, size);
        for (int to = 0; to < size; to++) fill(out + to * count, count, rank * size + to);
        MPI_Alltoall(out, count, MPI_UNSIGNED, in, count, MPI_UNSIGNED, WORLD);
        for (int from = 0; from < size; from++) verify(in + from * count, count, from * size + rank);
        free(out), free(in);
    }
}

/* Prints how many ranks share memory with the first. */
static void neighbors(void) {
    MPI_Comm host;
    int count;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &count);
    if (rank == 0) printf("%d\n", count);
}

/* The last rank stays out of MPI while the first waits for it. */
static void absence(void) {
    uint32_t *data = ints(MiB, 1);
    transfer(data, 1, 0);
    if (rank == last) sleep(3);
    transfer(data, MiB, 1);
    free(data);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"soak", soak},           {"background", background}, {"shares", shares},         {"priority", priority},
                 {"bad-hint", bad_hint},   {"broadcast", broadcast},   {"all-reduce", all_reduce}, {"all-to-all", all_to_all},
                 {"neighbors", neighbors}, {"absence", absence},       {"remote-memory", remote_memory},
                 {"long-broadcast", long_broadcast}};
    int index = 0;
    start();
    last = size - 1, signal_file = argv[argc - 1];
    while (index < LENGTH(cases) && strcmp(cases[index].name, argv[1])) index++;
    CHECK(index < LENGTH(cases));
#ifdef __x86_64__
    /* Some programs trap on floating-point exceptions. Here all do but an inexact result. */
    _mm_setcsr(_mm_getcsr() & ~0xf80);
#endif
    cases[index].run();
    return finish();
}
