/* The draws that all ranks share, data that can be checked, and the ways to end requests. */
enum { GAP = 0x5a5a5a5a };
/* From one word of the data to the next. */
static const uint32_t STEP = 2654435761u;

typedef struct { MPI_Comm comm; int rank, size; uint64_t seed, draws; } Script;
typedef struct { uint32_t *words; int count, stride; MPI_Datatype type; } Data;

static _Thread_local uint64_t round_seed;
#define MODEL(condition) CHECK((condition) || !fprintf(stderr, "in the round with seed %llu\n", (unsigned long long)round_seed))

static uint32_t draw(Script *script, uint32_t bound) { return mix(script->seed, script->draws++, 0) % bound; }

/* Short lengths are the commonest, and each protocol gets its turn. */
static int draw_count(Script *script, int longest_bits) { return draw(script, 1u << draw(script, longest_bits + 1)); }

/* A script of its own for a part of the round that the ranks reach in different orders, or that only one has. */
static Script aside(const Script *script, int part) {
    return (Script){script->comm, script->rank, script->size, (uint64_t)mix(script->seed, part, 1) << 24, 0};
}

/* The numbers below `count`, which the caller frees. */
static int *shuffled(Script *script, int count) {
    int *order = calloc(count + 1, sizeof *order);
    for (int i = 0; i < count; i++) {
        int other = draw(script, i + 1);
        order[i] = order[other], order[other] = i;
    }
    return order;
}

static Data room(int count, int stride) {
    Data data = {ints(count, stride), count, stride, stride == 1 ? MPI_UNSIGNED : spaced(stride)};
    for (int i = 0; i <= count * stride; i++) data.words[i] = GAP;
    return data;
}

static Data filled(int count, int stride, uint32_t salt) {
    Data data = room(count, stride);
    for (int i = 0; i < count; i++) data.words[i * stride] = salt + i * STEP;
    return data;
}

static int holds(Data data, int start, int count, uint32_t salt, uint32_t step) {
    for (int i = 0; i < count; i++) {
        size_t at = (size_t)(start + i) * data.stride;
        if (data.words[at] != salt + i * step * STEP || (data.stride > 1 && data.words[at + 1] != GAP)) return 0;
    }
    return 1;
}

static void release(Data data) {
    MODEL(data.words[data.count * data.stride] == GAP);
    if (data.stride > 1) MPI_Type_free(&data.type);
    free(data.words);
}

static void complete(Script *script, int count, MPI_Request *requests) {
    int way = draw(script, 6), *indices = calloc(count + 1, sizeof *indices), result = 0;
    if (way == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    while (way == 1 && !result) MPI_Testall(count, requests, &result, MPI_STATUSES_IGNORE);
    while (way == 2 && result != MPI_UNDEFINED) MPI_Waitany(count, requests, &result, MPI_STATUS_IGNORE);
    while (way == 3 && result != MPI_UNDEFINED) MPI_Waitsome(count, requests, &result, indices, MPI_STATUSES_IGNORE);
    while (way == 4 && result != MPI_UNDEFINED) MPI_Testsome(count, requests, &result, indices, MPI_STATUSES_IGNORE);
    while (way == 5 && count > 0) MPI_Wait(&requests[--count], MPI_STATUS_IGNORE);
    free(indices);
}
