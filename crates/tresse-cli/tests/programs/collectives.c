/* Collectives with seeded sizes, roots, layouts and forms, against results that each rank works out alone. */
#include "check.h"

static int trial, count, stride, root, in_place, immediate, ordered;
static MPI_Datatype type;
static MPI_Op op;

#define COLLECTIVE(Name, Iname, ...) \
    do { \
        MPI_Request request = MPI_REQUEST_NULL; \
        immediate ? Iname(__VA_ARGS__, WORLD, &request) : Name(__VA_ARGS__, WORLD); \
        MPI_Wait(&request, MPI_STATUS_IGNORE); \
    } while (0)

static uint32_t value(int owner, int index) { return mix(trial, owner, index); }

/* Composes maps x -> ax + b on 16 bits, which is associative but does not commute. */
static uint32_t compose(uint32_t f, uint32_t g) {
    return ((f >> 16 | 1) * (g >> 16 | 1)) << 16 | (((f >> 16 | 1) * g + f) & 0xffff);
}

static void compose_all(void *first, void *second, int *length, MPI_Datatype *given) {
    const uint32_t *f = first;
    uint32_t *g = second;
    CHECK(*given == type);
    for (int i = 0; i < *length * stride; i += stride) g[i] = compose(f[i], g[i]);
}

static uint32_t reduced(int ranks, int index) {
    uint32_t total = value(0, index);
    for (int r = 1; r < ranks; r++) total = ordered ? compose(total, value(r, index)) : total + value(r, index);
    return total;
}

static void fill(uint32_t *data, int length, int owner) {
    for (int i = 0; i < length; i++) data[i * stride] = value(owner, i);
}

#define EXPECT(data, length, formula) \
    for (int i = 0; i < (length); i++) CHECK((data)[i * stride] == (formula) && (stride == 1 || !(data)[i * stride + 1]))

/* Fills the buffer that holds this rank's input, and returns the argument that names it. */
static void *input(uint32_t *out, uint32_t *in, int length, int is_in_place) {
    fill(is_in_place ? in : out, length, rank);
    return is_in_place ? MPI_IN_PLACE : out;
}

static void reduce(int which, uint32_t *out, uint32_t *in) {
    void *send = input(out, in, which == 4 ? count * size : count, in_place && (which != 0 || rank == root));
    if (which == 0) {
        COLLECTIVE(MPI_Reduce, MPI_Ireduce, send, rank == root ? in : NULL, count, type, op, root);
        EXPECT(in, rank == root ? count : 0, reduced(size, i));
    } else if (which == 1) {
        COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, send, in, count, type, op);
        EXPECT(in, count, reduced(size, i));
    } else if (which == 2) {
        COLLECTIVE(MPI_Scan, MPI_Iscan, send, in, count, type, op);
        EXPECT(in, count, reduced(rank + 1, i));
    } else if (which == 3) {
        COLLECTIVE(MPI_Exscan, MPI_Iexscan, send, in, count, type, op);
        EXPECT(in, rank ? count : 0, reduced(rank, i));
    } else if (trial % 2) {
        int counts[size], before = 0;
        for (int r = 0; r < size; r++) counts[r] = count * (mix(trial, r, 0) % 4) / 3, before += r < rank ? counts[r] : 0;
        COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter, send, in, counts, type, op);
        EXPECT(in, counts[rank], reduced(size, before + i));
    } else {
        COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, in, count, type, op);
        EXPECT(in, count, reduced(size, rank * count + i));
    }
}

static void move(int which, uint32_t *out, uint32_t *in) {
    uint32_t *mine = in + rank * count * stride;
    /* What is in place has no count of its own, and programs often give 0. */
    int own = in_place && (which > 2 || rank == root) && trial % 2 ? 0 : count;
    if (which == 0) {
        fill(in, count, rank);
        COLLECTIVE(MPI_Bcast, MPI_Ibcast, in, count, type, root);
        EXPECT(in, count, value(root, i));
    } else if (which == 1) {
        COLLECTIVE(MPI_Gather, MPI_Igather, input(out, mine, count, in_place && rank == root), own, type, in, count, type, root);
        EXPECT(in, rank == root ? count * size : 0, value(i / count, i % count));
    } else if (which == 2) {
        fill(out, count * size, rank);
        COLLECTIVE(MPI_Scatter, MPI_Iscatter, out, count, type, in, count, type, root);
        EXPECT(in, count, value(root, rank * count + i));
    } else if (which == 3) {
        COLLECTIVE(MPI_Allgather, MPI_Iallgather, input(out, mine, count, in_place), own, type, in, count, type);
        EXPECT(in, count * size, value(i / count, i % count));
    } else {
        COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, input(out, in, count * size, in_place), own, type, in, count, type);
        EXPECT(in, count * size, value(i / count, rank * count + i % count));
    }
}

/* Pieces of unequal lengths, placed last rank first. */
static void move_varied(int which, uint32_t *out, uint32_t *in) {
    int counts[size], places[size], bytes[size];
    MPI_Datatype types[size];
    for (int r = 0; r < size; r++) {
        counts[r] = mix(trial, which ? r + rank : r, 0) % (count + 1);
        places[r] = (size - 1 - r) * count, bytes[r] = places[r] * stride * 4, types[r] = type;
    }
    void *send = which ? input(out, in, count * size, in_place) : input(out, in + places[rank] * stride, counts[rank], in_place);
    if (which == 0) COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv, send, counts[rank], type, in, counts, places, type);
    if (which == 1) COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, send, counts, places, type, in, counts, places, type);
    if (which == 2) COLLECTIVE(MPI_Alltoallw, MPI_Ialltoallw, send, counts, bytes, types, in, counts, bytes, types);
    for (int r = 0; r < size; r++) EXPECT(in + places[r] * stride, counts[r], value(r, (which ? places[rank] : 0) + i));
}

int main(int argc, char **argv) {
    const int counts[] = {0, 1, 3, 17, 200, 988, 989, 5000, 40000, 150001};
    int seed = argc > 1 ? atoi(argv[1]) : 0;
    MPI_Op composition;
    start();
    MPI_Op_create(compose_all, 0, &composition);
    for (trial = 0; trial < (size < 10 ? 390 : 130); trial++) {
        int which = trial % 13, is_per_rank = which != 0 && which != 1 && which != 5;
        count = counts[mix(seed, trial, 0) % (LENGTH(counts) - (size > 7 && is_per_rank ? 2 : 0))];
        root = mix(seed, trial, 1) % size, stride = 1 + (mix(seed, trial, 2) % 3 == 0);
        in_place = mix(seed, trial, 3) % 2, immediate = mix(seed, trial, 4) % 2, ordered = stride > 1 || mix(seed, trial, 5) % 3 == 0;
        /* The MPICH family, which the adapter runs this on, gets these wrong by itself. */
        if (!is_on_tresse() && which == 4 && (ordered || in_place)) continue;
        type = stride > 1 ? spaced(stride) : MPI_UNSIGNED, op = ordered ? composition : MPI_SUM;
        uint32_t *out = ints(count * size, stride), *in = ints(count * size, stride);
        (which < 5 ? reduce : which < 10 ? move : move_varied)(which % 5, out, in);
        free(out), free(in);
        if (stride > 1) MPI_Type_free(&type);
    }
    return finish();
}
