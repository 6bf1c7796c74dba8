/* Rounds of collectives: one at a time, or piled up in many communicators. */
enum { BROADCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, ALLREDUCE, REDUCE, REDUCE_SCATTER, SCAN, EXSCAN, BARRIER, KINDS };
enum { AT_ONCE, IMMEDIATE, PLANNED, FORMS };

typedef struct { int kind, count, root, me, members; uint32_t salt; Data mine, all; } Collective;

#define IN_FORM(name, immediate, ...) \
    (form == AT_ONCE     ? name(__VA_ARGS__) \
     : form == IMMEDIATE ? immediate(__VA_ARGS__, request) \
                         : (name##_init(__VA_ARGS__, MPI_INFO_NULL, request), MPI_Start(request)))

static Collective begin_collective(Script *script, MPI_Comm comm, int bits, int form, MPI_Request *request) {
    int kind = draw(script, KINDS), count = draw_count(script, bits), stride = kind < ALLREDUCE ? 1 + draw(script, 2) : 1, me, members;
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &members);
    int root = draw(script, members);
    uint32_t salt = draw(script, -1);
    Data mine = filled(count * members, stride, salt + me), all = room(count * members, stride);
#define MOVED mine.words, count, mine.type, all.words, count, all.type
#define SUMMED mine.words, all.words, count, MPI_UNSIGNED, MPI_SUM
    *request = MPI_REQUEST_NULL;
    if (kind == BROADCAST) IN_FORM(MPI_Bcast, MPI_Ibcast, mine.words, count, mine.type, root, comm);
    if (kind == GATHER) IN_FORM(MPI_Gather, MPI_Igather, MOVED, root, comm);
    if (kind == SCATTER) IN_FORM(MPI_Scatter, MPI_Iscatter, MOVED, root, comm);
    if (kind == ALLGATHER) IN_FORM(MPI_Allgather, MPI_Iallgather, MOVED, comm);
    if (kind == ALLTOALL) IN_FORM(MPI_Alltoall, MPI_Ialltoall, MOVED, comm);
    if (kind == ALLREDUCE) IN_FORM(MPI_Allreduce, MPI_Iallreduce, SUMMED, comm);
    if (kind == REDUCE) IN_FORM(MPI_Reduce, MPI_Ireduce, SUMMED, root, comm);
    if (kind == REDUCE_SCATTER) IN_FORM(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, SUMMED, comm);
    if (kind == SCAN) IN_FORM(MPI_Scan, MPI_Iscan, SUMMED, comm);
    if (kind == EXSCAN) IN_FORM(MPI_Exscan, MPI_Iexscan, SUMMED, comm);
    if (kind == BARRIER) IN_FORM(MPI_Barrier, MPI_Ibarrier, comm);
    return (Collective){kind, count, root, me, members, salt, mine, all};
}

static void check_collective(Collective it) {
    int kind = it.kind, is_scattered = kind == SCATTER || kind == ALLTOALL || kind == REDUCE_SCATTER;
    int is_gathered = kind == ALLGATHER || kind == ALLTOALL || (kind == GATHER && it.me == it.root);
    uint32_t first = it.salt + is_scattered * it.me * it.count * STEP;
    uint32_t terms = kind == SCAN ? it.me + 1 : kind == EXSCAN ? it.me : it.members;
    int is_summed = kind >= ALLREDUCE && kind != BARRIER && terms > 0 && (kind != REDUCE || it.me == it.root);
    MODEL(holds(it.mine, 0, it.count, it.salt + (kind == BROADCAST ? it.root : it.me), 1));
    MODEL(kind != SCATTER || holds(it.all, 0, it.count, first + it.root, 1));
    for (int other = 0; other < it.members && is_gathered; other++) MODEL(holds(it.all, other * it.count, it.count, first + other, 1));
    MODEL(!is_summed || holds(it.all, 0, it.count, terms * first + terms * (terms - 1) / 2, terms));
    release(it.mine), release(it.all);
}

static MPI_Comm draw_split(Script *script) {
    int colors = 1 + draw(script, 2), key = mix(draw(script, -1), script->rank, 0) % 8;
    MPI_Comm comm;
    MPI_Comm_split(script->comm, script->rank % colors, key, &comm);
    return comm;
}

static void collectives(Script *script) {
    MPI_Comm comm = draw_split(script);
    for (int left = 1 + draw_count(script, 3); left > 0; left--) {
        MPI_Request request;
        Collective collective = begin_collective(script, comm, 17, draw(script, FORMS), &request);
        complete(script, 1, &request);
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
        check_collective(collective);
    }
    MPI_Comm_free(&comm);
}

/* Each rank goes through the communicators in an order of its own, and has a round of another kind halfway. */
static void pile(Script *script, void (*meanwhile)(Script *)) {
    enum { MOST_COMMS = 80, MOST_EACH = 3 };
    MPI_Comm parent = draw_split(script), comms[MOST_COMMS];
    MPI_Request requests[MOST_COMMS * MOST_EACH];
    Collective begun[MOST_COMMS * MOST_EACH];
    int count = 1 + draw(script, MOST_COMMS), each = 1 + draw(script, MOST_EACH), bits = draw(script, 16), are_freed_early = draw(script, 2);
    Script own = aside(script, MOST_COMMS + script->rank);
    int *order = shuffled(&own, count), halfway = draw(&own, count), pending = 0;
    for (int i = 0; i < count; i++) MPI_Comm_idup(parent, &comms[i], &requests[i]);
    complete(&own, count, requests);
    for (int turn = 0; turn < count; turn++) {
        Script part = aside(script, order[turn]);
        for (int i = 0; i < each; i++, pending++) begun[pending] = begin_collective(&part, comms[order[turn]], bits, IMMEDIATE, &requests[pending]);
        if (turn == halfway) meanwhile(script);
    }
    for (int i = 0; i < count && are_freed_early; i++) MPI_Comm_free(&comms[i]);
    complete(&own, pending, requests);
    for (int i = 0; i < pending; i++) check_collective(begun[i]);
    for (int i = 0; i < count && !are_freed_early; i++) MPI_Comm_free(&comms[i]);
    MPI_Comm_free(&parent);
    free(order);
}
