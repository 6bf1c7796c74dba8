/* A random program, checked against a model of what MPI must do: `random SEED SECONDS THREADS`.
 * Every rank works out the whole script from the seed. A child stops and resumes its rank at random. */
#include "check.h"
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

enum { MESSAGES = 48, MOST_THREADS = 4, GAP = 0x5a5a5a5a };
enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, PERSISTENT, BLOCKING, MODES };
enum { ANY_SOURCE = 1, ANY_TAG = 2 };

typedef struct { MPI_Comm comm; int rank, size; uint64_t seed, draws; } Script;
typedef struct { uint32_t *words; int count, stride; MPI_Datatype type; } Data;
typedef struct { int from, to, tag, count, mode, is_taken; uint32_t salt; } Message;

static double seconds;
static _Thread_local uint64_t round_seed;
#define MODEL(condition) CHECK((condition) || !fprintf(stderr, "in the round with seed %llu\n", (unsigned long long)round_seed))

static uint32_t draw(Script *script, uint32_t bound) { return mix(script->seed, script->draws++, 0) % bound; }

/* Short lengths are the commonest, and each protocol gets its turn. */
static int draw_count(Script *script, int longest_bits) { return draw(script, 1u << draw(script, longest_bits + 1)); }

static Data room(int count, int stride) {
    Data data = {ints(count, stride), count, stride, stride == 1 ? MPI_UNSIGNED : spaced(stride)};
    for (int i = 0; i <= count * stride; i++) data.words[i] = GAP;
    return data;
}

static Data filled(int count, int stride, uint32_t salt) {
    Data data = room(count, stride);
    for (int i = 0; i < count; i++) data.words[i * stride] = salt + i * 2654435761u;
    return data;
}

static int holds(Data data, int start, int count, uint32_t salt, uint32_t step) {
    for (int i = 0; i < count; i++) {
        size_t at = (size_t)(start + i) * data.stride;
        if (data.words[at] != salt + i * step * 2654435761u || (data.stride > 1 && data.words[at + 1] != GAP)) return 0;
    }
    return 1;
}

static void release(Data data) {
    MODEL(data.words[data.count * data.stride] == GAP);
    if (data.stride > 1) MPI_Type_free(&data.type);
    free(data.words);
}

static void start_send(Script *script, const Message *message, Data data, int receives_are_posted, MPI_Request *request) {
    int mode = receives_are_posted || (message->mode != READY && message->mode != BLOCKING) ? message->mode : STANDARD;
#define ARGUMENTS data.words, data.count, data.type, message->to, message->tag, script->comm
    *request = MPI_REQUEST_NULL;
    if (mode == STANDARD) MPI_Isend(ARGUMENTS, request);
    if (mode == SYNCHRONOUS) MPI_Issend(ARGUMENTS, request);
    if (mode == BUFFERED) MPI_Bsend(ARGUMENTS);
    if (mode == READY) MPI_Irsend(ARGUMENTS, request);
    if (mode == PERSISTENT) MPI_Send_init(ARGUMENTS, request), MPI_Start(request);
    if (mode == BLOCKING) MPI_Send(ARGUMENTS);
}

/* The model: a receive gets the oldest message of its sender that fits it and that no earlier receive has got. */
static void check_receive(Script *script, Message *messages, int tag, Data data, MPI_Status *status) {
    Message *oldest = messages;
    int count;
    while (oldest->is_taken || oldest->from != status->MPI_SOURCE || oldest->to != script->rank || (tag != MPI_ANY_TAG && oldest->tag != tag))
        MODEL(++oldest < messages + MESSAGES);
    oldest->is_taken = 1;
    MPI_Get_count(status, data.type, &count);
    MODEL(status->MPI_TAG == oldest->tag && count == oldest->count && holds(data, 0, count, oldest->salt, 1));
    MODEL(data.words[count * data.stride] == GAP);
}

static void storm(Script *script) {
    Message messages[MESSAGES];
    Data sent[MESSAGES], received[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    MPI_Status statuses[MESSAGES];
    int tags[MESSAGES], longest = 0, bits = 1 + draw(script, 18), wildcards = draw(script, 4), style = draw(script, 3);
    int shift = draw(script, MESSAGES), strides = draw(script, 4), sending = 0, receiving = 0, are_posted_first = style == 0;
    for (Message *message = messages; message < messages + MESSAGES; message++) {
        int from = draw(script, script->size), to = draw(script, script->size), tag = draw(script, 3), mode = draw(script, MODES);
        int count = draw_count(script, bits);
        *message = (Message){from, to, tag, count, mode, 0, draw(script, -1)};
        if (count > longest) longest = count;
    }
    for (int phase = 0; phase < 2; phase++) {
        for (int i = 0; i < MESSAGES && phase == are_posted_first; i++) {
            if (messages[i].from != script->rank) continue;
            sent[sending] = filled(messages[i].count, 1 + (strides & 1) * (i % 3), messages[i].salt);
            start_send(script, &messages[i], sent[sending], are_posted_first, &sends[sending]);
            sending++;
        }
        for (int i = 0; i < MESSAGES && phase != are_posted_first; i++) {
            const Message *like = &messages[(i + shift) % MESSAGES];
            if (like->to != script->rank) continue;
            int source = wildcards & ANY_SOURCE ? MPI_ANY_SOURCE : like->from, tag = wildcards & ANY_TAG ? MPI_ANY_TAG : like->tag;
            Data data = received[receiving] = room(longest, 1 + (strides >> 1) * (i % 3));
            MPI_Message found;
            if (style == 2) MPI_Mprobe(source, tag, script->comm, &found, MPI_STATUS_IGNORE);
            if (style == 2) MPI_Imrecv(data.words, longest, data.type, &found, &receives[receiving]);
            else MPI_Irecv(data.words, longest, data.type, source, tag, script->comm, &receives[receiving]);
            tags[receiving++] = tag;
        }
        if (phase == 0 && are_posted_first) MPI_Barrier(script->comm);
    }
    MPI_Waitall(receiving, receives, statuses);
    MPI_Waitall(sending, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < receiving; i++) check_receive(script, messages, tags[i], received[i], &statuses[i]), release(received[i]);
    for (int i = 0; i < sending; i++) {
        if (sends[i] != MPI_REQUEST_NULL) MPI_Request_free(&sends[i]);
        release(sent[i]);
    }
    /* A wildcard must not catch the next storm. */
    MPI_Barrier(script->comm);
}

#define EITHER(blocking, immediate, ...) \
    (is_blocking ? blocking(__VA_ARGS__, comm) : (immediate(__VA_ARGS__, comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)))

static void collective(Script *script) {
    int kind = draw(script, 6), is_blocking = draw(script, 2), count = draw_count(script, 17), colors = 1 + draw(script, 2);
    int stride = kind < 3 ? 1 + draw(script, 2) : 1, root = draw(script, 1000), me, members;
    uint32_t salt = draw(script, -1), order = draw(script, -1);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_split(script->comm, script->rank % colors, mix(order, script->rank, 0) % 8, &comm);
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &members);
    root %= members;
    Data mine = filled(count * members, stride, salt + me), all = room(count * members, stride);
    uint32_t terms = kind == 5 ? me + 1 : members, sum = terms * salt + terms * (terms - 1) / 2;
    if (kind == 0) EITHER(MPI_Bcast, MPI_Ibcast, mine.words, count, mine.type, root);
    if (kind == 1) EITHER(MPI_Allgather, MPI_Iallgather, mine.words, count, mine.type, all.words, count, all.type);
    if (kind == 2) EITHER(MPI_Alltoall, MPI_Ialltoall, mine.words, count, mine.type, all.words, count, all.type);
    if (kind == 3) EITHER(MPI_Allreduce, MPI_Iallreduce, mine.words, all.words, count, MPI_UNSIGNED, MPI_SUM);
    if (kind == 4) EITHER(MPI_Reduce, MPI_Ireduce, mine.words, all.words, count, MPI_UNSIGNED, MPI_SUM, root);
    if (kind == 5) EITHER(MPI_Scan, MPI_Iscan, mine.words, all.words, count, MPI_UNSIGNED, MPI_SUM);
    MODEL(kind != 0 || holds(mine, 0, count, salt + root, 1));
    for (int other = 0; other < members && (kind == 1 || kind == 2); other++)
        MODEL(holds(all, other * count, count, salt + other + (kind == 2) * me * count * 2654435761u, 1));
    MODEL(kind < 3 || (kind == 4 && me != root) || holds(all, 0, count, sum, terms));
    release(mine), release(all);
    MPI_Comm_free(&comm);
}

/* Each rank's window has a place for each origin's puts, and one that all add to. */
static void window(Script *script) {
    int count = draw_count(script, 16), stride = 1 + draw(script, 2), flavor = draw(script, 3), is_fenced = draw(script, 2);
    int me = script->rank, members = script->size, other = (me + draw(script, members)) % members;
    uint32_t salt = draw(script, -1), *base = NULL;
    MPI_Aint bytes = (members + 1) * count * sizeof *base;
    MPI_Win win;
    if (flavor == 0) MPI_Win_allocate(bytes, sizeof *base, MPI_INFO_NULL, script->comm, &base, &win);
    if (flavor == 1) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base);
    if (flavor == 2) base = malloc(bytes + 1);
    if (flavor != 0) MPI_Win_create(base, bytes, sizeof *base, MPI_INFO_NULL, script->comm, &win);
    if (bytes) memset(base, 0, bytes);
    Data mine = filled(count, stride, salt + me), back = room(count, stride), own = {base, 0, 1, MPI_UNSIGNED};
    for (int epoch = 0; epoch < 2; epoch++) {
        is_fenced ? MPI_Win_fence(0, win) : (MPI_Barrier(script->comm), MPI_Win_lock_all(0, win));
        for (int target = 0; target < members && epoch == 0; target++) {
            MPI_Put(mine.words, count, mine.type, target, me * count, count, MPI_UNSIGNED, win);
            MPI_Accumulate(mine.words, count, mine.type, target, members * count, count, MPI_UNSIGNED, MPI_SUM, win);
        }
        if (epoch == 1) MPI_Get(back.words, count, back.type, other, members * count, count, MPI_UNSIGNED, win);
        is_fenced ? MPI_Win_fence(0, win) : MPI_Win_unlock_all(win);
    }
    for (int origin = 0; origin < members; origin++) MODEL(holds(own, origin * count, count, salt + origin, 1));
    MODEL(holds(back, 0, count, members * salt + members * (members - 1) / 2, members));
    MPI_Win_free(&win);
    if (flavor == 1) MPI_Free_mem(base);
    if (flavor == 2) free(base);
    release(mine), release(back);
}

static void *perform(void *argument) {
    static void (*const acts[])(Script *) = {storm, storm, collective, collective, window};
    Script *script = argument;
    double end = MPI_Wtime() + seconds;
    for (int goes_on = 1; goes_on; MPI_Bcast(&goes_on, 1, MPI_INT, 0, script->comm)) {
        round_seed = ++script->seed, script->draws = 0;
        acts[draw(script, LENGTH(acts))](script);
        goes_on = MPI_Wtime() < end;
    }
    return NULL;
}

static void pause_at_random(uint64_t seed) {
    pid_t parent = getpid();
    if (fork() != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint64_t turn = 0; getppid() == parent; turn++) {
        usleep(mix(seed, parent, turn) % 1000000), kill(parent, SIGSTOP);
        usleep(mix(seed, turn, parent) % (turn % 8 == 7 ? 400000 : 20000)), kill(parent, SIGCONT);
    }
    _exit(0);
}

static int descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static long resident_mebibytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    long pages;
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
    return pages * getpagesize() >> 20;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    int threads = atoi(argv[3]), settled_descriptors = 0;
    long settled_memory = 0;
    Script scripts[MOST_THREADS];
    pthread_t others[MOST_THREADS];
    pause_at_random(atoi(argv[1]));
    start_at(threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    CHECK(threads >= 1 && threads <= MOST_THREADS);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int thread = 0; thread < threads; thread++) {
        scripts[thread] = (Script){.rank = rank, .size = size, .seed = (uint64_t)mix(atoi(argv[1]), thread, 0) << 24};
        MPI_Comm_dup(WORLD, &scripts[thread].comm);
    }
    /* What the first third of the time takes must about do for the rest. */
    for (int part = 1; part <= 2; part++) {
        settled_descriptors = descriptors(), settled_memory = resident_mebibytes(), seconds = atof(argv[2]) * part / 3;
        for (int thread = 1; thread < threads; thread++) pthread_create(&others[thread], NULL, perform, &scripts[thread]);
        perform(&scripts[0]);
        for (int thread = 1; thread < threads; thread++) pthread_join(others[thread], NULL);
    }
    fprintf(stderr, "rank %d: %d rounds; descriptors from %d to %d, MiB from %ld to %ld\n", rank, (int)(scripts[0].seed & 0xffffff),
            settled_descriptors, descriptors(), settled_memory, resident_mebibytes());
    /* A busy peer gets up to 16 connections, and the allocator keeps some of what is freed. */
    CHECK(descriptors() <= settled_descriptors + 16 * size && resident_mebibytes() <= settled_memory + 64 * threads);
    return finish();
}
