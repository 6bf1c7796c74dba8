/* Windows on memory from malloc, among the ranks of a host. */
#include "check.h"
#include <signal.h>
#include <sys/uio.h>

/* More pieces than a rank can list for its neighbours. */
enum { PIECES = 300, WORDS = 8, LONG = 100000 };

/* The kernel copies at its usual speed between such blocks. */
static uint32_t *paged_ints(int count) { return memset(valloc(count * sizeof(uint32_t)), 0, count * sizeof(uint32_t)); }

static int is_stopped(int process) {
    char path[64], state = 0;
    sprintf(path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    CHECK(fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

/* Rank 0 does all that it can to rank 1, of which no thread runs. */
static void stopped_target(int is_dynamic) {
    uint32_t *memory = paged_ints(LONG), *out = paged_ints(LONG), *back = paged_ints(LONG), five = 5, nine = 9, old[3];
    long target[2] = {getpid(), (long)memory};
    MPI_Win win;
    if (is_dynamic) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, memory, LONG * sizeof *memory);
    else MPI_Win_create(memory, LONG * sizeof *memory, 1, MPI_INFO_NULL, WORLD, &win);
    for (int i = 0; i < LONG; i++) out[i] = mix(i, 0, 0);
    MPI_Bcast(target, 2, MPI_LONG, 1, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 1) raise(SIGSTOP);
    if (rank == 0) {
        MPI_Aint at = is_dynamic ? target[1] : 0;
        while (!is_stopped(target[0])) MPI_Iprobe(0, 0, WORLD, (int *)old, MPI_STATUS_IGNORE);
        /* Where the kernel refuses, the target has to take part. */
        struct iovec here = {old, sizeof *old}, there = {(void *)target[1], sizeof *old};
        if (process_vm_readv(target[0], &here, 1, &there, 1, 0) < 0) kill(target[0], SIGCONT);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put(out, LONG, MPI_UNSIGNED, 1, at, LONG, MPI_UNSIGNED, win), MPI_Win_flush(1, win);
        MPI_Get(back, LONG, MPI_UNSIGNED, 1, at, LONG, MPI_UNSIGNED, win), MPI_Win_flush(1, win);
        CHECK(!memcmp(out, back, LONG * sizeof *out));
        MPI_Win_unlock(1, win);
        MPI_Win_lock_all(0, win);
        MPI_Accumulate(&five, 1, MPI_UNSIGNED, 1, at, 1, MPI_UNSIGNED, MPI_REPLACE, win);
        MPI_Compare_and_swap(&five, &nine, &old[0], MPI_UNSIGNED, 1, at, win);
        MPI_Compare_and_swap(&nine, &five, &old[1], MPI_UNSIGNED, 1, at, win);
        MPI_Fetch_and_op(&five, &old[2], MPI_UNSIGNED, 1, at, MPI_SUM, win);
        MPI_Win_unlock_all(win);
        CHECK(old[0] == 5 && old[1] == 5 && old[2] == 9);
        kill(target[0], SIGCONT);
    }
    MPI_Win_free(&win);
    if (rank == 1) CHECK(memory[0] == 14 && !memcmp(memory + 1, out + 1, (LONG - 1) * sizeof *out));
}

/* Updates of one place keep their order, and lose nothing, whether they go singly or in floods. */
static void mixed_updates(void) {
    uint32_t *memory = ints(2 * size, 1), one = 1, seen, total = 0;
    MPI_Win win;
    MPI_Win_create(memory, 2 * size * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < 300; round++) {
        uint32_t values[40] = {0}, count = mix(round, 0, 0) % 3 ? 1 : 1 + mix(round, rank, 1) % LENGTH(values);
        for (uint32_t i = 0; i < count; i++) {
            values[i] = mix(round, i, rank);
            MPI_Accumulate(&values[i], 1, MPI_UNSIGNED, 0, 1 + rank, 1, MPI_UNSIGNED, MPI_REPLACE, win);
            MPI_Accumulate(&one, 1, MPI_UNSIGNED, 0, 0, 1, MPI_UNSIGNED, MPI_SUM, win);
        }
        MPI_Fetch_and_op(NULL, &seen, MPI_UNSIGNED, 0, 1 + rank, MPI_NO_OP, win);
        round % 2 ? MPI_Win_flush(0, win) : MPI_Win_flush_local(0, win);
        CHECK(seen == values[count - 1]);
        total += count;
    }
    MPI_Win_unlock_all(win);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UNSIGNED, MPI_SUM, WORLD);
    MPI_Win_free(&win);
    CHECK(rank != 0 || memory[0] == total);
}

/* Every third piece is detached again, and must then be out of reach. */
static void many_pieces(void) {
    uint32_t *memory = ints(PIECES * WORDS, 1), word;
    MPI_Aint own = (MPI_Aint)memory, start;
    MPI_Win win;
    int next = (rank + 1) % size;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < PIECES; i++) MPI_Win_attach(win, memory + i * WORDS, sizeof word);
    for (int i = 0; i < PIECES; i += 3) MPI_Win_detach(win, memory + i * WORDS);
    MPI_Sendrecv(&own, 1, MPI_AINT, (rank + size - 1) % size, 0, &start, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < PIECES; i++) {
        int verdict = i % 3 ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
        MPI_Aint at = start + i * WORDS * sizeof word;
        word = i + 1, MPI_Put(&word, 1, MPI_UNSIGNED, next, at, 1, MPI_UNSIGNED, win);
        CHECK(MPI_Win_flush(next, win) == verdict);
        word = 0, MPI_Get(&word, 1, MPI_UNSIGNED, next, at, 1, MPI_UNSIGNED, win);
        CHECK(MPI_Win_flush(next, win) == verdict && word == (i % 3 ? i + 1u : 0));
        MPI_Put(&word, 1, MPI_UNSIGNED, next, at + 1, 1, MPI_UNSIGNED, win);
        CHECK(MPI_Win_flush(next, win) == MPI_ERR_RMA_RANGE);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    for (int i = 0; i < PIECES * WORDS; i++) CHECK(memory[i] == (i % WORDS || i / WORDS % 3 == 0 ? 0 : i / WORDS + 1u));
}

/* Readers give up their core only while they hold the lock, so it is never free by chance. */
static void writer_among_readers(void) {
    uint32_t *flag = ints(1, 1), seen = 0, one = 1;
    MPI_Win win;
    MPI_Win_create(flag, sizeof *flag, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 0) {
        usleep(20000);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win), MPI_Put(&one, 1, MPI_UNSIGNED, 1, 0, 1, MPI_UNSIGNED, win), MPI_Win_unlock(1, win);
    }
    while (rank != 0 && !seen) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Get(&seen, 1, MPI_UNSIGNED, 1, 0, 1, MPI_UNSIGNED, win), usleep(100);
        MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
    CHECK(*flag == (rank == 1));
}

/* With an argument no rank is stopped, since the others might need it. */
int main(int argc, char **argv) {
    start();
    if (argc == 1 || !argv[1]) stopped_target(0), stopped_target(1);
    mixed_updates(), many_pieces(), writer_among_readers();
    return finish();
}
