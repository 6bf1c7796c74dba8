/* Memory of MPI_Alloc_mem in a window. With an argument a second thread counts there, so that it must stay where it is. */
#include "check.h"
#include <pthread.h>
#include <sys/wait.h>

enum { WORDS = 1 << 20 };
static volatile int is_over;

static void *count(void *word) {
    uint32_t own = 0;
    while (!is_over) CHECK(++*(volatile uint32_t *)word == ++own);
    return NULL;
}

/* Blocks that have been freed serve again, each once. */
static void reuse(int last) {
    enum { BLOCKS = 40 };
    int *blocks[BLOCKS];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < BLOCKS; i++) MPI_Alloc_mem((last + 1) * sizeof(int) << i % 2, MPI_INFO_NULL, &blocks[i]), blocks[i][last << i % 2] = blocks[i][0] = i;
        for (int i = 0; i < BLOCKS; i++) {
            CHECK(blocks[i][0] == i && blocks[i][last << i % 2] == i);
            MPI_Free_mem(blocks[i]);
        }
    }
}

/* Window after window on new blocks, some of which are shared. One rank's memory is at times from malloc. */
static void churn(void) {
    for (int round = 0; round < 300; round++) {
        int is_plain = round % 50 == 49 && rank == round % size, words = 1 + mix(round, 0, 0) % 3 * 2000, next = (rank + 1) % size;
        uint32_t *memory = is_plain ? ints(words, 1) : NULL, seen;
        MPI_Win win;
        if (!is_plain) MPI_Alloc_mem(words * sizeof *memory, MPI_INFO_NULL, &memory);
        memory[words - 1] = mix(rank, round, 0);
        MPI_Win_create(memory, words * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
        MPI_Fetch_and_op(&round, &seen, MPI_UNSIGNED, next, words - 1, MPI_REPLACE, win);
        MPI_Win_unlock(next, win), MPI_Win_free(&win);
        CHECK(seen == mix(next, round, 0) && memory[words - 1] == (uint32_t)round);
        is_plain ? free(memory) : (void)MPI_Free_mem(memory);
    }
}

static int has_line(const char *path, const char *text) {
    char line[256];
    FILE *file = fopen(path, "r");
    int is_found = 0;
    while (file && !is_found && fgets(line, sizeof line, file)) is_found = strstr(line, text) != NULL;
    if (file) fclose(file);
    return is_found;
}

/* Long blocks ask for huge pages where they may, and spare what lies beside them in the heap. */
static void long_blocks(void) {
    enum { BLOCKS = 12, BESIDE = 5000 };
    const char *mode = "/sys/kernel/mm/transparent_hugepage/enabled";
    uint32_t *blocks[BLOCKS], *beside[BLOCKS];
    /* Only after it has freed so long a block does the C library serve the others from its heap. */
    void *volatile longest = malloc(30 << 20);
    free(longest);
    for (int round = 0; round < 2; round++) {
        for (int b = 0; b < BLOCKS; b++) {
            int words = 70001 + b * 100000;
            beside[b] = malloc(BESIDE * sizeof **beside);
            for (int i = 0; i < BESIDE; i++) beside[b][i] = mix(b, round, i);
            MPI_Alloc_mem(words * sizeof **blocks, MPI_INFO_NULL, &blocks[b]);
            for (int i = 0; i < words; i++) blocks[b][i] = mix(rank, b, i);
            MPI_Sendrecv_replace(blocks[b], words, MPI_UNSIGNED, (rank + size - 1) % size, 0, (rank + 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
        }
        for (int b = 0; b < BLOCKS; b++) {
            for (int i = 0; i < 70001 + b * 100000; i++) CHECK(blocks[b][i] == mix((rank + 1) % size, b, i));
            for (int i = 0; i < BESIDE; i++) CHECK(beside[b][i] == mix(b, round, i));
        }
        CHECK(has_line("/proc/self/smaps", " hg") == (!has_line(mode, "[never]") && has_line(mode, "[") && !getenv("TRESSE_HUGE_PAGES")));
        for (int b = 0; b < BLOCKS; b++) MPI_Free_mem(blocks[b]), free(beside[b]);
    }
}

int main(int argc, char **argv) {
    uint32_t *memory, *mapped, seen;
    MPI_Aint bytes;
    MPI_Win win;
    pthread_t thread;
    int unit, status, has_thread = argc > 1 && argv[1];
    start_at(MPI_THREAD_FUNNELED);
    /* One round gives it to free, as some programs do. */
    for (int round = 0; round < 6; round++) {
        int words = round % 2 ? 2 : WORDS, next = (rank + 1) % size;
        MPI_Alloc_mem(words * sizeof *memory, MPI_INFO_NULL, &memory);
        memory[0] = 0, memory[words - 1] = mix(rank, round, 0), is_over = 0;
        if (has_thread) pthread_create(&thread, NULL, count, memory);
        for (int again = 0; again < 2; again++) {
            MPI_Win_create(memory, words * sizeof *memory, sizeof *memory, MPI_INFO_NULL, WORLD, &win);
            MPI_Win_shared_query(win, next, &bytes, &unit, &mapped);
            CHECK(has_thread ? bytes == 0 : mapped[words - 1] == mix(next, round, 0));
            MPI_Win_fence(0, win);
            MPI_Get(&seen, 1, MPI_UNSIGNED, next, words - 1, 1, MPI_UNSIGNED, win);
            MPI_Win_fence(0, win);
            CHECK(seen == mix(next, round, 0));
            MPI_Win_free(&win);
        }
        if (has_thread) is_over = 1, pthread_join(thread, NULL);
        if (round == 4) free(memory);
        else MPI_Free_mem(memory);
    }
    reuse(9), reuse(20000);
    churn();
    long_blocks();
    /* What has been given back is private again. */
    MPI_Alloc_mem(8, MPI_INFO_NULL, &memory);
    *(volatile uint32_t *)memory = 1;
    if (!fork()) *(volatile uint32_t *)memory = 2, _exit(0);
    CHECK(wait(&status) > 0 && *(volatile uint32_t *)memory == 1);
    return finish();
}
