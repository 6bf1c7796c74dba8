/* What changes when at least three ranks share a core: the barrier, long collectives, and the order of long receives. */
#include "check.h"
#include <stdatomic.h>

enum { LONG = 140001 };

static void no_rank_leaves_a_barrier_before_the_last_has_come(void) {
    atomic_int *arrived;
    MPI_Aint bytes;
    MPI_Win window;
    int unit;
    MPI_Win_allocate_shared(rank ? 0 : sizeof *arrived, 1, MPI_INFO_NULL, WORLD, &arrived, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &arrived);
    if (rank == 0) *arrived = 0;
    MPI_Barrier(WORLD);
    for (int round = 1; round <= 4 * size; round++) {
        if (round % size == rank) usleep(2000);
        ++*arrived;
        MPI_Barrier(WORLD);
        CHECK(*arrived >= round * size);
    }
    MPI_Win_free(&window);
}

/* Only a rank's first communicators have a stage, and ranks differ in which those are. */
static void communicators_keep_their_long_data_apart(uint32_t *out, uint32_t *in) {
    MPI_Comm comms[20], own[3];
    for (int i = 0; i < rank % 4; i++) MPI_Comm_dup(MPI_COMM_SELF, &own[i]);
    for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int round = 0; round < 60; round++) {
        MPI_Comm *comm = &comms[mix(round, 0, 0) % LENGTH(comms)];
        int root = round % size;
        for (int i = 0; i < LONG; i++) out[i] = mix(round, rank, i);
        MPI_Allgather(out, LONG, MPI_UNSIGNED, in, LONG, MPI_UNSIGNED, *comm);
        MPI_Bcast(out, LONG, MPI_UNSIGNED, root, *comm);
        if (round % 2) MPI_Comm_free(comm), MPI_Comm_dup(WORLD, comm);
        for (int i = 0; i < LONG * size; i++) CHECK(in[i] == mix(round, i / LONG, i % LONG));
        for (int i = 0; i < LONG; i++) CHECK(out[i] == mix(round, root, i));
    }
    for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_free(&comms[i]);
    for (int i = 0; i < rank % 4; i++) MPI_Comm_free(&own[i]);
}

/* The last rank comes to each first broadcast only once the others have left it, and its root would be two further on. */
static void a_broadcast_waits_for_no_other_reader_and_spoils_nothing_that_is_unread(uint32_t *data) {
    enum { COUNT = 8000 };
    for (int round = 0; round < 12; round++) {
        int last = size - 1, root = round / 3 % last;
        for (int i = 0; i < COUNT; i++) data[i] = mix(round, rank, i);
        for (int from = 0; round % 3 == 0 && rank == last && from < last; from++) MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        if (round % 3 == 0 && rank == last) usleep(5000);
        MPI_Bcast(data, COUNT, MPI_UNSIGNED, root, WORLD);
        if (round % 3 == 0 && rank != last) MPI_Send(NULL, 0, MPI_BYTE, last, 0, WORLD);
        for (int i = 0; i < COUNT; i++) CHECK(data[i] == mix(round, root, i));
    }
}

/* Against the standard, but programs do it. Each root has gone on to a long broadcast before some readers come. */
static void readers_may_have_more_room_than_a_broadcast_fills(uint32_t *data) {
    static const int lengths[] = {1, 3, 500, 3500, 5000, LONG - 1};
    for (int round = 0; round < 2 * LENGTH(lengths); round++) {
        int root = round % size, filled = lengths[round / 2];
        for (int i = 0; i < LONG; i++) data[i] = mix(round, rank, i);
        if (rank % 2 != round % 2) usleep(2000);
        MPI_Bcast(data, rank == root ? filled : LONG, MPI_UNSIGNED, root, WORLD);
        for (int i = 0; i < filled; i++) CHECK(data[i] == mix(round, root, i));
        MPI_Bcast(data, LONG, MPI_UNSIGNED, root, WORLD);
        for (int i = 0; i < LONG; i++) CHECK(data[i] == mix(round, root, i));
    }
}

static void what_does_not_fit_is_reported_and_not_written(uint32_t *out, uint32_t *in) {
    static const int rooms[] = {1, 3000, LONG / 2};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < LENGTH(rooms); round++) {
        int room = rank == 1 ? rooms[round] : LONG;
        for (int i = 0; i < LONG; i++) out[i] = rank ? 0 : i + 1;
        CHECK(MPI_Bcast(out, room, MPI_UNSIGNED, 0, WORLD) == (rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        for (int i = 0; i < LONG; i++) CHECK(out[i] == (i < room ? i + 1u : 0));
    }
    in[5000 * size] = 7;
    CHECK(MPI_Allgather(out, 5000 + (rank == size - 1), MPI_UNSIGNED, in, 5000, MPI_UNSIGNED, WORLD) == MPI_ERR_TRUNCATE);
    CHECK(MPI_Alltoall(out, 5000 + (rank == size - 1), MPI_UNSIGNED, in, 5000, MPI_UNSIGNED, WORLD) == MPI_ERR_TRUNCATE);
    CHECK(in[5000 * size] == 7);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Rank 2 sends only once rank 1 has got rid of more than its ring holds, and by then rank 0 sleeps in its receive. */
static void messages_that_are_put_off_still_make_way(uint32_t *out, uint32_t *in) {
    enum { COUNT = 10000, MESSAGES = 40 };
    MPI_Request requests[MESSAGES];
    uint32_t *all = ints(COUNT * MESSAGES, 1);
    for (int i = 0; i < COUNT * MESSAGES; i++) all[i] = mix(0, 1, i);
    if (rank == 1) {
        usleep(20000);
        for (int m = 0; m < MESSAGES; m++) MPI_Isend(all + m * COUNT, COUNT, MPI_UNSIGNED, 0, 0, WORLD, &requests[m]);
        for (int m = 0; m < MESSAGES; m++) MPI_Wait(&requests[m], MPI_STATUS_IGNORE);
        MPI_Send(NULL, 0, MPI_BYTE, 2, 0, WORLD);
    } else if (rank == 2) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(out, COUNT, MPI_UNSIGNED, 0, 0, WORLD);
    } else if (rank == 0) {
        MPI_Recv(in, COUNT, MPI_UNSIGNED, 2, 0, WORLD, MPI_STATUS_IGNORE);
        for (int m = 0; m < MESSAGES; m++) {
            MPI_Recv(in, COUNT, MPI_UNSIGNED, 1, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(!memcmp(in, all + m * COUNT, COUNT * sizeof *in));
        }
    }
    free(all);
}

int main(void) {
    start();
    uint32_t *out = ints(LONG, 1), *in = ints(LONG * size, 1);
    no_rank_leaves_a_barrier_before_the_last_has_come();
    communicators_keep_their_long_data_apart(out, in);
    a_broadcast_waits_for_no_other_reader_and_spoils_nothing_that_is_unread(out);
    readers_may_have_more_room_than_a_broadcast_fills(out);
    what_does_not_fit_is_reported_and_not_written(out, in);
    messages_that_are_put_off_still_make_way(out, in);
    free(out), free(in);
    return finish();
}
