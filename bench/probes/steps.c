/* The short steps that programs repeat, between two ranks. It prints "case<TAB>microseconds", the least of five batches. */
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
enum { MOST_FIELDS = 32, EDGE = 32, BATCHES = 5, REPETITIONS = 400 };
static int rank, other;
static double out[MOST_FIELDS][EDGE], in[MOST_FIELDS][EDGE], exposed[MOST_FIELDS][EDGE], turn;
static MPI_Win window;
static MPI_Group partner;

#define TIME(name, ...) \
    do { \
        double least = 1e9; \
        for (int batch = 0; batch < BATCHES; batch++) { \
            MPI_Barrier(WORLD); \
            double start = MPI_Wtime(); \
            for (int i = 0; i < REPETITIONS; i++) turn++, __VA_ARGS__; \
            MPI_Barrier(WORLD); \
            if (MPI_Wtime() - start < least) least = MPI_Wtime() - start; \
        } \
        if (rank == 0) printf("%s\t%.2f\n", name, least / REPETITIONS * 1e6); \
    } while (0)

static void expect(double found, double expected) {
    if (found != expected) MPI_Abort(WORLD, 3);
}

static void halo(int fields) {
    MPI_Request requests[2 * MOST_FIELDS];
    for (int i = 0; i < fields; i++) MPI_Irecv(in[i], EDGE, MPI_DOUBLE, other, i, WORLD, &requests[i]);
    for (int i = 0; i < fields; i++) out[i][0] = turn, MPI_Isend(out[i], EDGE, MPI_DOUBLE, other, i, WORLD, &requests[fields + i]);
    MPI_Waitall(2 * fields, requests, MPI_STATUSES_IGNORE);
    expect(in[fields - 1][0], turn);
}

static void sum(void) {
    double total;
    MPI_Allreduce(&turn, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    expect(total, 2 * turn);
}

/* The first rank sends some fields and then one more. Both compute after each part, and end with a sum. */
static void spaced(int fields) {
    for (int part = 0; part < 2; part++) {
        for (int i = 0; i < (part ? 1 : fields); i++)
            rank ? MPI_Recv(in[i], EDGE, MPI_DOUBLE, other, 0, WORLD, MPI_STATUS_IGNORE) : MPI_Send(out[i], EDGE, MPI_DOUBLE, other, 0, WORLD);
        for (double end = MPI_Wtime() + 30e-6; MPI_Wtime() < end;) continue;
    }
    sum();
}

static void put(int fields) {
    for (int i = 0; i < fields; i++) out[i][0] = turn, MPI_Put(out[i], EDGE, MPI_DOUBLE, other, i * EDGE, EDGE, MPI_DOUBLE, window);
}

static void get(int fields) {
    for (int i = 0; i < fields; i++) in[i][1] = 0, MPI_Get(in[i], EDGE, MPI_DOUBLE, other, i * EDGE, EDGE, MPI_DOUBLE, window);
}

static void fenced(void (*access)(int), int fields) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window), access(fields), MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    access == put ? expect(exposed[fields - 1][0], turn) : expect(in[fields - 1][1], 1);
}

static void paired(int fields) {
    MPI_Win_post(partner, 0, window), MPI_Win_start(partner, 0, window), put(fields), MPI_Win_complete(window), MPI_Win_wait(window);
    expect(exposed[fields - 1][0], turn);
}

static void locked(void (*access)(int), int fields) {
    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, window), access(fields), MPI_Win_unlock(other, window);
    if (access == get) expect(in[fields - 1][1], 1);
}

static void count(void) {
    double one = 1, before;
    MPI_Fetch_and_op(&one, &before, MPI_DOUBLE, other, 2, MPI_SUM, window), MPI_Win_flush(other, window);
    if (before < 0) MPI_Abort(WORLD, 3);
}

int main(void) {
    MPI_Group all;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    other = !rank;
    for (int i = 0; i < MOST_FIELDS; i++) out[i][1] = exposed[i][1] = 1;
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 1, &other, &partner);
    TIME("a halo of 3 fields", halo(3));
    TIME("the same and an allreduce", halo(3), sum());
    TIME("halos of 2 and of 5 fields, and two allreduces", halo(2), sum(), halo(5), sum());
    TIME("halos of 1 to 8 fields, in no order", halo(1 + (int)(turn * turn) / 7 % 8));
    TIME("3 sends, 30 µs of work, a send, as much work, and an allreduce", spaced(3));
    MPI_Win_create(exposed, sizeof exposed, sizeof(double), MPI_INFO_NULL, WORLD, &window);
    TIME("3 puts between fences", fenced(put, 3));
    TIME("32 puts between fences", fenced(put, 32));
    TIME("3 gets between fences", fenced(get, 3));
    TIME("3 puts between `Win_start` and `Win_complete`", paired(3));
    TIME("lock, put and unlock", locked(put, 1));
    TIME("lock, get and unlock", locked(get, 1));
    MPI_Win_lock_all(0, window);
    TIME("a put and a flush", put(1), MPI_Win_flush(other, window));
    TIME("3 puts and a flush", put(3), MPI_Win_flush(other, window));
    TIME("3 gets and a flush", get(3), MPI_Win_flush(other, window), expect(in[2][1], 1));
    TIME("`Fetch_and_op` and a flush", count());
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
