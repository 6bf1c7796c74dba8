/* Rounds of sends and receives. */
enum { MESSAGES = 48 };
enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, PERSISTENT, BLOCKING, MODES };
enum { ANY_SOURCE = 1, ANY_TAG = 2 };

typedef struct { int from, to, tag, count, mode, is_taken; uint32_t salt; } Message;
typedef struct { int to, from; } Ring;

static Ring draw_ring(Script *script) {
    int shift = draw(script, script->size);
    return (Ring){(script->rank + shift) % script->size, (script->rank + script->size - shift) % script->size};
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
    complete(script, sending, sends);
    for (int i = 0; i < receiving; i++) check_receive(script, messages, tags[i], received[i], &statuses[i]), release(received[i]);
    for (int i = 0; i < sending; i++) {
        if (sends[i] != MPI_REQUEST_NULL) MPI_Request_free(&sends[i]);
        release(sent[i]);
    }
    /* A wildcard must not catch the next storm. */
    MPI_Barrier(script->comm);
}

/* More than a rank may hold, received in another order. Message `i` has the tag `i % tags`, and starts at word `i`. */
static void flood(Script *script) {
    int messages = draw_count(script, 14), tags = 1 + draw_count(script, 14), count = draw_count(script, 8), oldest = 0;
    int wildcards = draw(script, 4), is_synchronous = draw(script, 2), *taken = calloc(tags, sizeof *taken);
    uint32_t salt = draw(script, -1);
    Ring ring = draw_ring(script);
    Data sent = filled(messages + count, 1, salt + script->rank), received = room(count, 1);
    MPI_Request *sends = calloc(messages + 1, sizeof *sends);
    for (int i = 0; i < messages; i++)
        (is_synchronous ? MPI_Issend : MPI_Isend)(sent.words + i, count, sent.type, ring.to, i % tags, script->comm, &sends[i]);
    for (int left = messages; left > 0; left--) {
        int tag = draw(script, tags), asked = draw(script, 4) & wildcards;
        MPI_Status status;
        while (taken[oldest % tags] > oldest / tags) oldest++;
        if (asked & ANY_TAG || tag + taken[tag] * tags >= messages) tag = oldest % tags;
        MPI_Recv(received.words, count, received.type, asked & ANY_SOURCE ? MPI_ANY_SOURCE : ring.from,
                 asked & ANY_TAG ? MPI_ANY_TAG : tag, script->comm, &status);
        MODEL(status.MPI_TAG == tag && holds(received, 0, count, salt + ring.from + (tag + taken[tag]++ * tags) * STEP, 1));
    }
    MPI_Waitall(messages, sends, MPI_STATUSES_IGNORE);
    release(sent), release(received), free(sends), free(taken);
    MPI_Barrier(script->comm);
}

static int ends_cancelled(MPI_Request *request) {
    MPI_Status status;
    int is_cancelled;
    MPI_Wait(request, &status), MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

/* Cancelling races with matching. The model: the receives that last get the messages that last, in order. */
static void cancellations(Script *script) {
    enum { MOST = 100 };
    Data sent[MOST], received[MOST];
    MPI_Request sends[MOST], receives[MOST];
    int messages = draw(script, MOST), posted = draw(script, messages + 1), bits = draw(script, 17), stride = 1 + draw(script, 2);
    int counts[MOST], own_losses[MOST] = {0}, losses[MOST], *order = shuffled(script, messages), doomed = draw(script, messages + 1);
    int matched[MOST], matches = 0, survivors = 0;
    uint32_t salt = draw(script, -1);
    Ring ring = draw_ring(script);
    Data late = room(1 << bits, 1);
    for (int i = 0; i < messages; i++) {
        counts[i] = draw_count(script, bits), sent[i] = filled(counts[i], stride, salt + i), received[i] = room(1 << bits, 1);
        (draw(script, 2) ? MPI_Issend : MPI_Isend)(sent[i].words, counts[i], sent[i].type, ring.to, i % 3 / 2, script->comm, &sends[i]);
        if (i < posted) MPI_Irecv(received[i].words, 1 << bits, MPI_UNSIGNED, ring.from, MPI_ANY_TAG, script->comm, &receives[i]);
    }
    if (draw(script, 2)) MPI_Barrier(script->comm);
    for (int i = 0; i < messages; i++) {
        if (i < doomed) MPI_Cancel(&sends[order[i]]);
        if (order[i] < posted) MPI_Cancel(&receives[order[i]]);
    }
    for (int i = 0; i < doomed; i++) own_losses[order[i]] = ends_cancelled(&sends[order[i]]);
    for (int i = 0; i < posted; i++) {
        if (!ends_cancelled(&receives[i])) matched[matches++] = i;
        else MODEL(received[i].words[0] == GAP);
    }
    /* No wildcard is left to catch this. */
    MPI_Barrier(script->comm);
    MPI_Sendrecv(own_losses, messages, MPI_INT, ring.to, 2, losses, messages, MPI_INT, ring.from, 2, script->comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < messages; i++) {
        if (losses[i]) continue;
        Data data = survivors < matches ? received[matched[survivors]] : late;
        if (survivors++ >= matches) MPI_Recv(late.words, late.count, late.type, ring.from, MPI_ANY_TAG, script->comm, MPI_STATUS_IGNORE);
        MODEL(holds(data, 0, counts[i], salt + i, 1));
    }
    MODEL(survivors >= matches);
    complete(script, messages, sends);
    for (int i = 0; i < messages; i++) release(sent[i]), release(received[i]);
    release(late), free(order);
    MPI_Barrier(script->comm);
}

/* The two ends divide the buffer differently, and the sender's parts get ready in any order. */
static void partitions(Script *script) {
    int sender_parts = 1 + draw(script, 6), receiver_parts = 1 + draw(script, 6), unit = draw_count(script, 12);
    int count = unit * sender_parts * receiver_parts;
    Ring ring = draw_ring(script);
    Data sent = room(count, 1), received = room(count, 1 + draw(script, 2));
    MPI_Request both[2];
    MPI_Psend_init(sent.words, sender_parts, count / sender_parts, sent.type, ring.to, 0, script->comm, MPI_INFO_NULL, &both[0]);
    MPI_Precv_init(received.words, receiver_parts, count / receiver_parts, received.type, ring.from, 0, script->comm, MPI_INFO_NULL, &both[1]);
    for (int starts = draw(script, 4); starts > 0; starts--) {
        uint32_t salt = draw(script, -1);
        int *order = shuffled(script, sender_parts), watched = draw(script, receiver_parts), has_arrived = draw(script, 2);
        MPI_Startall(2, both);
        for (int *part = order; part < order + sender_parts; part++) {
            for (int i = *part * count / sender_parts; i < (*part + 1) * count / sender_parts; i++) sent.words[i] = salt + i * STEP;
            MPI_Pready(*part, both[0]);
        }
        while (!has_arrived) MPI_Parrived(both[1], watched, &has_arrived);
        complete(script, 2, both);
        MODEL(holds(received, 0, count, salt, 1));
        free(order);
    }
    MPI_Request_free(&both[0]), MPI_Request_free(&both[1]);
    release(sent), release(received);
}
