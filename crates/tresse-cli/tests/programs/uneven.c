/* Long messages whose sender is away for part of their time, or for all of it, and collectives that ranks see differently. */
#include "check.h"
#include <stdatomic.h>

/* Each round has memory of its own, which is on small pages. */
static void the_sender_comes_back_at_any_time(atomic_int *done) {
    for (int round = 1; round <= 60; round++) {
        int count = 33000 + mix(round, 0, 0) % 900000, stays_away = round % 4 == 0;
        uint32_t *data = ints(count, 1);
        MPI_Request request;
        for (int i = 0; i < count; i++) data[i] = rank ? 0 : mix(round, i, 1);
        MPI_Barrier(WORLD);
        if (rank == 0) {
            MPI_Isend(data, count, MPI_UNSIGNED, 1, 0, WORLD, &request);
            for (double end = MPI_Wtime() + mix(round, 0, 2) % 300 * 1e-6; MPI_Wtime() < end;) {}
            while (stays_away && *done != round) usleep(100);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            memset(data, 0, count * sizeof *data);
        } else {
            MPI_Recv(data, count, MPI_UNSIGNED, 0, 0, WORLD, MPI_STATUS_IGNORE);
            *done = round;
            for (int i = 0; i < count; i++) CHECK(data[i] == mix(round, i, 1));
        }
        free(data);
    }
}

/* Pieces are empty, of one frame, of many or of several rounds, so one rank takes the quick way where the other cannot. */
static void pieces_of_unlike_sizes_meet(void) {
    enum { MOST = 150000 };
    static const int COUNTS[] = {0, 3, 2047, 2048, 70000, MOST};
    uint32_t *out = ints(2 * MOST, 1), *in = ints(2 * MOST, 1);
    for (int round = 0; round < 300; round++) {
        int sent[2], received[2], places[] = {0, MOST};
        for (int r = 0; r < 2; r++) sent[r] = COUNTS[mix(round, rank, r) % 6], received[r] = COUNTS[mix(round, r, rank) % 6];
        if (round % 10 == 0) sent[0] = received[0] = 0, sent[1] *= rank, received[1] *= rank;
        for (int r = 0; r < 2; r++)
            for (int i = 0; i < sent[r]; i++) out[r * MOST + i] = mix(round, rank, i);
        MPI_Alltoallv(out, sent, places, MPI_UNSIGNED, in, received, places, MPI_UNSIGNED, WORLD);
        for (int r = 0; r < 2; r++)
            for (int i = 0; i < received[r]; i++) CHECK(in[r * MOST + i] == mix(round, r, i));

        for (int r = 0; r < 2; r++) received[r] = COUNTS[mix(round, r, 9) % 6];
        for (int i = 0; i < received[0] + received[1]; i++) out[i] = mix(round, rank, i);
        if (round % 2) memcpy(in, out, (received[0] + received[1]) * sizeof *in);
        MPI_Reduce_scatter(round % 2 ? MPI_IN_PLACE : out, in, received, MPI_UNSIGNED, MPI_SUM, WORLD);
        for (int i = 0, at = rank * received[0]; i < received[rank]; i++) CHECK(in[i] == mix(round, 0, at + i) + mix(round, 1, at + i));
    }
    free(out), free(in);
}

/* A displacement may be negative, and that of an empty piece may be anything. */
static void pieces_lie_anywhere(void) {
    uint32_t out[8], in[8];
    for (int round = 0; round < 36; round++) {
        int counts[] = {2, round / 18 * 2}, kind = (rank ? round : round / 3) % 3;
        int places[][2] = {{2, 0}, {-2, -4}, {0, counts[1] ? -3 : INT32_MAX}}, *at = places[kind];
        for (int i = 0; i < 8; i++) out[i] = mix(round, rank, i), in[i] = 0;
        MPI_Allgatherv(out, counts[rank], MPI_UNSIGNED, in + 4, counts, at, MPI_UNSIGNED, WORLD);
        for (int r = 0; r < 2; r++)
            for (int i = 0; i < counts[r]; i++) in[4 + at[r] + i] ^= mix(round, r, i);
        for (int i = 0; i < 8; i++) CHECK(in[i] == 0);
    }
}

/* A long message to oneself may skip the ring, but neither overtakes a short one nor overruns its receive. */
static void messages_to_oneself_keep_their_order(void) {
    enum { LONG = 20000 };
    MPI_Datatype sparse = spaced(2);
    uint32_t *out = ints(LONG, 2), *in[] = {ints(LONG, 2), ints(LONG, 2)};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 16; round++) {
        int first = round & 1 ? 1 : LONG, from = round & 2 ? 2 : 1, to = round & 4 ? 2 : 1, room = round & 8 ? LONG - 5 : LONG, count;
        MPI_Datatype sent = from == 2 ? sparse : MPI_UNSIGNED, received = to == 2 ? sparse : MPI_UNSIGNED;
        MPI_Request requests[2];
        MPI_Status status;
        for (int m = 0; m < 2; m++) {
            memset(in[m], 0, 2 * LONG * sizeof *out);
            MPI_Irecv(in[m], m ? room : LONG, received, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[m]);
        }
        for (int m = 0; m < 2; m++) {
            for (int i = 0; i < LONG; i++) out[i * from] = mix(round, m, i);
            MPI_Send(out, m ? LONG : first, sent, rank, m, WORLD);
        }
        CHECK(MPI_Wait(&requests[0], &status) == MPI_SUCCESS && status.MPI_TAG == 0 && status.MPI_SOURCE == rank);
        MPI_Get_count(&status, MPI_UNSIGNED, &count);
        CHECK(count == first && (MPI_Wait(&requests[1], &status) == MPI_SUCCESS) == (room == LONG));
        for (int m = 0; m < 2; m++)
            for (int i = 0; i < LONG; i++) CHECK(in[m][i * to] == (i < (m ? room : first) ? mix(round, m, i) : 0));
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&sparse);
    free(out), free(in[0]), free(in[1]);
}

int main(void) {
    atomic_int *done;
    MPI_Aint bytes;
    MPI_Win window;
    int unit;
    start();
    MPI_Win_allocate_shared(rank ? 0 : sizeof *done, 1, MPI_INFO_NULL, WORLD, &done, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &done);
    if (rank == 0) *done = 0;
    the_sender_comes_back_at_any_time(done);
    pieces_of_unlike_sizes_meet();
    pieces_lie_anywhere();
    messages_to_oneself_keep_their_order();
    MPI_Win_free(&window);
    return finish();
}
