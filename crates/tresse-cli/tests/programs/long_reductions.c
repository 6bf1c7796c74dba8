/* Reductions and scans long enough to come in many frames, of elements that divide a frame and of ones that do not. */
#include "check.h"

enum { MOST = 100003 };
static double numbers[MOST], totals[MOST];
static struct { double value; int index; } pairs[MOST], best[MOST];

/* A map from x to factor * x + term, with a gap between the two or without. Composing them does not commute. */
static int width;
static void compose(void *first, void *second, int *count, MPI_Datatype *type) {
    (void)type;
    for (uint32_t *a = first, *b = second, i = 0; i < (uint32_t)*count; i++, a += width, b += width)
        b[width - 1] += b[0] * a[width - 1], b[0] *= a[0];
}

static void fill_maps(uint32_t *maps, int count, int of) {
    for (int i = 0; i < count; i++) maps[width * i] = mix(of, i, 0) | 1, maps[width * (i + 1) - 1] = mix(of, i, 1);
}

enum { SCAN, EXSCAN, ALLREDUCE, REDUCE, KINDS };

static void compose_maps(int kind, int count, int is_in_place) {
    uint32_t *own = ints(count, width), *result = ints(count, width), *expected = ints(count, width), *next = ints(count, width);
    int root = count % size, ranks = kind == SCAN ? rank + 1 : kind == EXSCAN ? rank : kind == REDUCE && rank != root ? 0 : size;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_vector(2, 1, width - 1, MPI_UNSIGNED, &type), MPI_Type_commit(&type), MPI_Op_create(compose, 0, &op);
    is_in_place &= kind != REDUCE || rank == root;
    fill_maps(is_in_place ? result : own, count, rank);
    void *send = is_in_place ? MPI_IN_PLACE : own;
    if (kind == REDUCE) MPI_Reduce(send, result, count, type, op, root, WORLD);
    else (kind == SCAN ? MPI_Scan : kind == EXSCAN ? MPI_Exscan : MPI_Allreduce)(send, result, count, type, op, WORLD);
    for (int of = 0; of < ranks; of++) {
        fill_maps(next, count, of);
        if (of > 0) compose(expected, next, &count, &type);
        memcpy(expected, next, 4 * width * count);
    }
    CHECK(ranks == 0 || !memcmp(result, expected, 4 * width * count));
    MPI_Type_free(&type), MPI_Op_free(&op), free(own), free(result), free(expected), free(next);
}

static void sum_prefixes(int count, int is_in_place) {
    for (int ranks = rank; ranks <= rank + 1; ranks++) {
        for (int i = 0; i < count; i++) numbers[i] = i + rank, totals[i] = is_in_place ? numbers[i] : -1;
        (ranks == rank ? MPI_Exscan : MPI_Scan)(is_in_place ? MPI_IN_PLACE : numbers, totals, count, MPI_DOUBLE, MPI_SUM, WORLD);
        for (int i = 0; i < count && ranks > 0; i++) CHECK(totals[i] == ranks * i + ranks * (ranks - 1) / 2);
    }
}

/* Between hosts, several rounds of these are under way at once. The scattered pieces grow with the rank. */
static void sum_in_many_rounds(int is_in_place) {
    enum { LONG = 5000011 };
    uint32_t *own = ints(LONG, 1), *result = ints(LONG, 1), ranks = size;
    int lens[64], start = 0;
    for (int of = 0; of < size; of++) lens[of] = 2L * LONG * (of + 1) / size / (size + 1), start += of < rank ? lens[of] : 0;
    for (int kind = 0; kind < 3; kind++) {
        int root = size - 1, stays = is_in_place && (kind != 1 || rank == root);
        for (uint32_t i = 0; i < LONG; i++) (stays ? result : own)[i] = i * (rank + 1) + kind;
        void *send = stays ? MPI_IN_PLACE : own;
        if (kind == 0) MPI_Allreduce(send, result, LONG, MPI_UNSIGNED, MPI_SUM, WORLD);
        if (kind == 1) MPI_Reduce(send, result, LONG, MPI_UNSIGNED, MPI_SUM, root, WORLD);
        if (kind == 2) MPI_Reduce_scatter(send, result, lens, MPI_UNSIGNED, MPI_SUM, WORLD);
        uint32_t count = kind == 2 ? lens[rank] : kind == 0 || rank == root ? LONG : 0, first = kind == 2 ? start : 0;
        for (uint32_t i = 0; i < count; i++) CHECK(result[i] == (first + i) * (ranks * (ranks + 1) / 2) + kind * ranks);
    }
    free(own), free(result);
}

int main(void) {
    const int counts[] = {1025, 6145, 20001, MOST};
    start();
    for (int trial = 0; trial < 3 * LENGTH(counts); trial++) {
        int count = counts[trial / 3], root = trial % 3 == 2 ? -1 : trial % 3 % size;
        for (int i = 0; i < count; i++) {
            numbers[i] = i + trial * rank;
            pairs[i].value = (i + trial) % size == rank, pairs[i].index = rank;
        }
        if (root < 0) {
            MPI_Allreduce(numbers, totals, count, MPI_DOUBLE, MPI_SUM, WORLD);
            MPI_Allreduce(pairs, best, count, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        } else {
            MPI_Reduce(numbers, totals, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
            MPI_Reduce(pairs, best, count, MPI_DOUBLE_INT, MPI_MAXLOC, root, WORLD);
        }
        for (int i = 0; i < count && (root < 0 || root == rank); i++) {
            CHECK(totals[i] == size * i + trial * size * (size - 1) / 2);
            CHECK(best[i].value == 1 && best[i].index == (i + trial) % size);
        }
    }
    for (int trial = 0; trial < 2 * LENGTH(counts); trial++) {
        sum_prefixes(counts[trial / 2], trial % 2);
        for (width = 2; width <= 3; width++)
            for (int kind = 0; kind < KINDS; kind++) compose_maps(kind, counts[trial / 2], trial % 2);
    }
    sum_in_many_rounds(0), sum_in_many_rounds(1);
    return finish();
}
