/* Rounds of accesses to windows. */
enum { ALLOCATED, ON_MPI_MEMORY, ON_OWN_MEMORY, DYNAMIC, FLAVORS };
enum { FENCED, LOCKED, POSTED, SYNCHRONIZATIONS };

/* A displacement counts bytes from its target's `starts`. */
typedef struct { MPI_Win win; int flavor; uint32_t *base; MPI_Aint *starts; } Window;

static Window open_window(Script *script, int words) {
    Window it = {.flavor = draw(script, FLAVORS), .starts = calloc(script->size, sizeof *it.starts)};
    MPI_Aint bytes = words * sizeof *it.base, start = 0;
    if (it.flavor == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, script->comm, &it.base, &it.win);
    else if (it.flavor == ON_MPI_MEMORY) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &it.base);
    else it.base = malloc(bytes + 1);
    if (bytes) memset(it.base, 0, bytes);
    if (it.flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, script->comm, &it.win);
        MPI_Win_attach(it.win, it.base, bytes), MPI_Get_address(it.base, &start);
    } else if (it.flavor != ALLOCATED) {
        MPI_Win_create(it.base, bytes, 1, MPI_INFO_NULL, script->comm, &it.win);
    }
    MPI_Allgather(&start, 1, MPI_AINT, it.starts, 1, MPI_AINT, script->comm);
    return it;
}

static void close_window(Window it) {
    MPI_Win_free(&it.win);
    if (it.flavor == ON_MPI_MEMORY) MPI_Free_mem(it.base);
    else if (it.flavor != ALLOCATED) free(it.base);
    free(it.starts);
}

#define AT(target, word) target, window.starts[target] + (word) * sizeof(uint32_t)

/* Each rank's window has a place for each origin's puts, and one that all add to. */
static void epochs(Script *script) {
    int count = draw_count(script, 16), stride = 1 + draw(script, 2), way = draw(script, SYNCHRONIZATIONS);
    int me = script->rank, members = script->size, other = (me + draw(script, members)) % members;
    uint32_t salt = draw(script, -1);
    Window window = open_window(script, (members + 1) * count);
    Data mine = filled(count, stride, salt + me), back = room(count, stride), own = {window.base, 0, 1, MPI_UNSIGNED};
    MPI_Group all;
    MPI_Win_get_group(window.win, &all);
    for (int epoch = 0; epoch < 2; epoch++) {
        if (way == FENCED) MPI_Win_fence(0, window.win);
        if (way == LOCKED) MPI_Barrier(script->comm), MPI_Win_lock_all(0, window.win);
        if (way == POSTED) MPI_Win_post(all, 0, window.win), MPI_Win_start(all, 0, window.win);
        for (int target = 0; target < members && epoch == 0; target++) {
            MPI_Put(mine.words, count, mine.type, AT(target, me * count), count, MPI_UNSIGNED, window.win);
            MPI_Accumulate(mine.words, count, mine.type, AT(target, members * count), count, MPI_UNSIGNED, MPI_SUM, window.win);
        }
        if (epoch == 1) MPI_Get(back.words, count, back.type, AT(other, members * count), count, MPI_UNSIGNED, window.win);
        if (way == FENCED) MPI_Win_fence(0, window.win);
        if (way == LOCKED) MPI_Win_unlock_all(window.win);
        if (way == POSTED) MPI_Win_complete(window.win), MPI_Win_wait(window.win);
    }
    for (int origin = 0; origin < members; origin++) MODEL(holds(own, origin * count, count, salt + origin, 1));
    MODEL(holds(back, 0, count, members * salt + members * (members - 1) / 2, members));
    MPI_Group_free(&all);
    close_window(window), release(mine), release(back);
}

/* Under a lock, all words of a record are equal. A writer adds one to each. */
static void use_record(Script *own, Window window, int target, int count, int writes) {
    Data record = room(count, 1 + draw(own, 2));
    MPI_Request request;
    MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window.win);
    MPI_Rget(record.words, count, record.type, AT(target, 2), count, MPI_UNSIGNED, window.win, &request);
    complete(own, 1, &request);
    MODEL(holds(record, 0, count, record.words[0], 0));
    for (int i = 0; i < count; i++) record.words[i * record.stride]++;
    if (writes) MPI_Put(record.words, count, record.type, AT(target, 2), count, MPI_UNSIGNED, window.win);
    MPI_Win_unlock(target, window.win);
    release(record);
}

/* Adds one to each of two counters, in two ways, and returns the sum of the values that they had. */
static uint32_t take_tickets(Window window, int target) {
    uint32_t one = 1, ticket, expected, seen = 0, next;
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window.win);
    MPI_Fetch_and_op(&one, &ticket, MPI_UNSIGNED, AT(target, 0), MPI_SUM, window.win);
    do {
        expected = seen, next = seen + 1;
        MPI_Compare_and_swap(&next, &expected, &seen, MPI_UNSIGNED, AT(target, 1), window.win);
        MPI_Win_flush(target, window.win);
    } while (seen != expected);
    MPI_Win_unlock(target, window.win);
    return ticket + seen;
}

/* The ranks contend for each window's two counters and its record. The model: no update is lost, and no ticket is given twice. */
static void contention(Script *script) {
    enum { READ, WRITE, COUNT, USES };
    int count = 1 + draw_count(script, 15), turns = draw_count(script, 6), targets = 1 + draw(script, script->size);
    Window window = open_window(script, 2 + count);
    uint32_t uses_here[USES] = {0}, surplus = 0;
    for (int turn = 0; turn < turns * script->size; turn++) {
        int target = draw(script, targets), use = draw(script, USES);
        Script own = aside(script, turn);
        uses_here[use] += target == script->rank;
        if (turn % script->size != script->rank) continue;
        if (use == COUNT) surplus += take_tickets(window, target);
        else use_record(&own, window, target, count, use == WRITE);
    }
    surplus -= uses_here[COUNT] * (uses_here[COUNT] - 1);
    MPI_Allreduce(MPI_IN_PLACE, &surplus, 1, MPI_UNSIGNED, MPI_SUM, script->comm);
    Data own = {window.base, 0, 1, MPI_UNSIGNED};
    MPI_Win_lock(MPI_LOCK_SHARED, script->rank, 0, window.win);
    MODEL(surplus == 0 && holds(own, 0, 2, uses_here[COUNT], 0) && holds(own, 2, count, uses_here[WRITE], 0));
    MPI_Win_unlock(script->rank, window.win);
    close_window(window);
}
