/* One-sided calls on every kind of window. With an argument, the name of a file: a target that stays out of MPI. */
#include "check.h"

enum { SLOTS = 40000 };

typedef struct {
    MPI_Win win;
    uint32_t *memory;
    MPI_Aint starts[64], unit;
    /* What MPI_Alloc_mem gave, or nothing. */
    uint32_t *allocated;
} Window;

static Window open_window(int flavor, MPI_Comm comm) {
    Window w = {.unit = 1};
    MPI_Aint bytes = SLOTS * sizeof *w.memory, own = 0;
    if (flavor == 0) MPI_Win_allocate(bytes, sizeof *w.memory, MPI_INFO_NULL, comm, &w.memory, &w.win);
    if (flavor == 1) MPI_Win_create(w.memory = ints(SLOTS, 1), bytes, sizeof *w.memory, MPI_INFO_NULL, comm, &w.win);
    if (flavor == 2) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win);
        MPI_Win_attach(w.win, w.memory = ints(SLOTS, 1), bytes);
        MPI_Get_address(w.memory, &own);
        w.unit = sizeof *w.memory;
    }
    if (flavor == 3) {
        MPI_Alloc_mem(bytes + 12, MPI_INFO_NULL, &w.allocated);
        w.allocated[0] = 5, w.memory = w.allocated + 3, w.memory[SLOTS - 1] = 6;
        MPI_Win_create(w.memory, bytes, sizeof *w.memory, MPI_INFO_NULL, comm, &w.win);
        CHECK(w.allocated[0] == 5 && w.memory[SLOTS - 1] == 6);
    }
    memset(w.memory, 0, bytes);
    MPI_Allgather(&own, 1, MPI_AINT, w.starts, 1, MPI_AINT, comm);
    return w;
}

#define AT(w, target, slot) target, (w)->starts[target] + (slot) * (w)->unit

static void fenced_puts_and_gets(Window *w) {
    int next = (rank + 1) % size, last = (rank + size - 1) % size;
    for (int count = 1; count <= SLOTS / 2; count *= 141)
        for (int stride = 1; stride <= 2; stride++) {
            uint32_t *out = ints(count, 1), *back = ints(count, 1);
            MPI_Datatype type = spaced(stride);
            for (int i = 0; i < count; i++) out[i] = mix(rank, i, stride);
            MPI_Win_fence(0, w->win);
            MPI_Put(out, count, MPI_UNSIGNED, AT(w, next, 0), count, type, w->win);
            MPI_Win_fence(0, w->win);
            MPI_Get(back, count, MPI_UNSIGNED, AT(w, next, 0), count, type, w->win);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
            for (int i = 0; i < count; i++) CHECK(w->memory[i * stride] == mix(last, i, stride) && back[i] == out[i]);
            MPI_Type_free(&type), free(out), free(back);
        }
}

/* Each epoch has other partners and lengths. The target overwrites what was got as soon as its wait ends. */
static void posted_epochs(Window *w) {
    enum { HALF = SLOTS / 2 };
    uint32_t *out = ints(HALF, 1), *back = ints(HALF, 1), one = 1;
    MPI_Group all, origin, target;
    MPI_Win_get_group(w->win, &all);
    for (int epoch = 0; epoch < 40; epoch++) {
        int next = (rank + 1 + epoch / 3) % size, last = (rank + size - (1 + epoch / 3) % size) % size;
        int count = (int[]){1, 300, HALF - 1, 1}[epoch % 4], gets = epoch % 5 < 2, mode = epoch % 7 == 6 ? MPI_MODE_NOCHECK : 0;
        for (int i = 0; i < count; i++) out[i] = mix(rank, i, epoch), w->memory[HALF + i] = ~out[i];
        w->memory[HALF - 1] = 0;
        MPI_Group_incl(all, 1, &last, &origin), MPI_Group_incl(all, 1, &next, &target);
        MPI_Win_post(origin, mode, w->win);
        if (mode) MPI_Barrier(WORLD);
        MPI_Win_start(target, mode, w->win);
        MPI_Put(out, count, MPI_UNSIGNED, AT(w, next, 0), count, MPI_UNSIGNED, w->win);
        if (gets) MPI_Get(back, count, MPI_UNSIGNED, AT(w, next, HALF), count, MPI_UNSIGNED, w->win);
        if (gets) MPI_Accumulate(&one, 1, MPI_UNSIGNED, AT(w, next, HALF - 1), 1, MPI_UNSIGNED, MPI_SUM, w->win);
        MPI_Win_complete(w->win);
        for (int i = 0; i < count; i++) CHECK(!gets || back[i] == ~mix(next, i, epoch));
        memset(out, 0, count * sizeof *out);
        for (int is_over = 0; epoch % 2 && !is_over;) MPI_Win_test(w->win, &is_over);
        if (epoch % 2 == 0) MPI_Win_wait(w->win);
        CHECK(w->memory[HALF - 1] == (uint32_t)gets);
        memset(w->memory + HALF, 0, count * sizeof *out);
        for (int i = count - 1; i >= 0; i--) CHECK(w->memory[i] == mix(last, i, epoch));
        MPI_Group_free(&origin), MPI_Group_free(&target);
    }
    free(out), free(back);
    MPI_Barrier(WORLD);
}

/* Three counters on rank 0: under a lock, by fetching, and by swapping. */
static void counters(Window *w) {
    uint32_t one = 1, seen, fetched, next, old, total[3];
    memset(w->memory, 0, sizeof total);
    MPI_Barrier(WORLD);
    for (int turn = 0; turn < 50; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&seen, 1, MPI_UNSIGNED, AT(w, 0, 0), 1, MPI_UNSIGNED, w->win);
        MPI_Win_flush(0, w->win), seen++;
        MPI_Put(&seen, 1, MPI_UNSIGNED, AT(w, 0, 0), 1, MPI_UNSIGNED, w->win);
        MPI_Win_unlock(0, w->win);
        MPI_Win_lock_all(0, w->win);
        MPI_Fetch_and_op(&one, &fetched, MPI_UNSIGNED, AT(w, 0, 1), MPI_SUM, w->win);
        for (old = 0, next = 0; next != old + 1; MPI_Win_flush(0, w->win)) {
            seen = old, next = old + 1;
            MPI_Compare_and_swap(&next, &seen, &old, MPI_UNSIGNED, AT(w, 0, 2), w->win);
        }
        MPI_Win_unlock_all(w->win);
    }
    MPI_Barrier(WORLD);
    MPI_Request request;
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    MPI_Rget_accumulate(NULL, 0, MPI_UNSIGNED, total, 3, MPI_UNSIGNED, AT(w, 0, 0), 3, MPI_UNSIGNED, MPI_NO_OP, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3; i++) CHECK(total[i] == 50u * size);
    MPI_Win_unlock(0, w->win);
    MPI_Barrier(WORLD);
}

/* Ranks in turn fill rank 0's memory under an exclusive lock. Gets of any length under one lock never see two such fillings. */
static void snapshots(Window *w) {
    uint32_t *words = ints(SLOTS, 1);
    memset(w->memory, 0, SLOTS * sizeof *words);
    MPI_Barrier(WORLD);
    for (int turn = 0; turn < 24; turn++) {
        int writes = (turn + rank) % 2, piece = writes ? SLOTS : (int[]){2048, 2049, SLOTS}[turn % 3], pieces = SLOTS / piece;
        for (int i = 0; i < SLOTS; i++) words[i] = mix(rank, writes ? 0 : i, turn);
        MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w->win);
        if (writes) MPI_Put(words, SLOTS, MPI_UNSIGNED, AT(w, 0, 0), SLOTS, MPI_UNSIGNED, w->win);
        for (int i = 0; i < pieces && !writes; i++)
            MPI_Get(words + i * piece, piece, MPI_UNSIGNED, AT(w, 0, i * piece), piece, MPI_UNSIGNED, w->win);
        MPI_Win_unlock(0, w->win);
        for (int i = 0; i < pieces * piece; i++) CHECK(words[i] == words[0]);
    }
    free(words);
    MPI_Barrier(WORLD);
}

static void passive_target(Window *w, const char *file) {
    uint32_t word = 77;
    while (rank == size - 1 && access(file, F_OK)) {}
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, size - 1, 0, w->win);
        MPI_Put(&word, 1, MPI_UNSIGNED, AT(w, size - 1, 9), 1, MPI_UNSIGNED, w->win);
        MPI_Win_unlock(size - 1, w->win);
        fclose(fopen(file, "w"));
    }
    if (rank == size - 1) CHECK(((volatile uint32_t *)w->memory)[9] == 77 && !unlink(file));
    MPI_Barrier(WORLD);
}

static void mistakes(Window *w) {
    uint32_t word = 0, old;
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    CHECK(MPI_Put(&word, 1, MPI_UNSIGNED, AT(w, 0, 0), 1, MPI_UNSIGNED, w->win) == MPI_ERR_RMA_SYNC);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    CHECK(MPI_Compare_and_swap(&word, &word, &old, MPI_FLOAT, AT(w, 0, 0), w->win) == MPI_ERR_TYPE);
    int put = MPI_Put(&word, 1, MPI_UNSIGNED, AT(w, 0, SLOTS), 1, MPI_UNSIGNED, w->win), unlock = MPI_Win_unlock(0, w->win);
    CHECK(put == MPI_ERR_RMA_RANGE || unlock == MPI_ERR_RMA_RANGE);
}

static void shared_memory(void) {
    MPI_Comm host;
    MPI_Win win;
    MPI_Aint bytes;
    int *own, *first, place, count, unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place), MPI_Comm_size(host, &count);
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, host, &own, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &first);
    *own = place + 1;
    MPI_Win_fence(0, win);
    for (int i = 0; i < count; i++) CHECK(first[i] == i + 1);
    MPI_Win_free(&win);

    /* The null process stands for the first rank that has memory, whether or not that can be reached. */
    int words[2];
    MPI_Win_create(words, rank == 0 ? sizeof *words : sizeof words, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == 0 || bytes == sizeof *words);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    start();
    for (int flavor = 0; flavor < 4; flavor++) {
        Window w = open_window(flavor, WORLD);
        fenced_puts_and_gets(&w), posted_epochs(&w), counters(&w), snapshots(&w);
        if (argc > 1) passive_target(&w, argv[1]);
        if (is_on_tresse()) mistakes(&w);
        MPI_Win_free(&w.win);
        if (w.allocated) MPI_Free_mem(w.allocated);
    }
    shared_memory();
    return finish();
}
