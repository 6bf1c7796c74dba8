/* What the standard forbids, but programs do, since Open MPI or MPICH lets them. */
#include "check.h"

static void first_send_is_waited_for_twice(void) {
    MPI_Request request, copy;
    int left;
    MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % size, 0, WORLD, &request);
    copy = request;
    MPI_Recv(&left, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Wait(&copy, MPI_STATUS_IGNORE);
    CHECK(left == (rank + size - 1) % size);
}

/* The `idle` rank has only empty pieces, and makes none of the calls. */
static void idle_rank_skips_calls(int idle, int count) {
    int counts[size], starts[size], word = rank == 0 ? count : 0;
    uint32_t *own = ints(count, 1), *all = ints(count, size), *others = ints(count, size);
    for (int r = 0; r < size; r++) counts[r] = r == idle ? 0 : count, starts[r] = r * count;
    own[count - 1] = mix(rank, idle, count);
    if (rank != idle) {
        MPI_Gatherv(own, count, MPI_UNSIGNED, all, counts, starts, MPI_UNSIGNED, 0, WORLD);
        own[count - 1] = 0;
        MPI_Scatterv(all, counts, starts, MPI_UNSIGNED, own, count, MPI_UNSIGNED, 0, WORLD);
        CHECK(own[count - 1] == mix(rank, idle, count));
        for (int r = 0; r < size; r++) all[starts[r]] = mix(rank, r, count);
        MPI_Alltoallv(all, counts, starts, MPI_UNSIGNED, others, counts, starts, MPI_UNSIGNED, WORLD);
        for (int r = 0; r < size; r++) CHECK(others[starts[r]] == (r == idle ? 0 : mix(r, rank, count)));
    }
    MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
    CHECK(word == count);
    free(own), free(all), free(others);
}

static void receivers_have_room_to_spare(int count) {
    int room = 2 * count + 1;
    uint32_t *out = ints(count, size), *in = ints(room, size);
    for (int r = 0; r < size; r++) out[r * count] = mix(rank, r, count);
    MPI_Alltoall(out, count, MPI_UNSIGNED, in, room, MPI_UNSIGNED, WORLD);
    for (int r = 0; r < size; r++) CHECK(in[r * room] == mix(r, rank, count) && in[r * room + count] == 0);
    MPI_Allgather(out, count, MPI_UNSIGNED, in, room, MPI_UNSIGNED, WORLD);
    for (int r = 0; r < size; r++) CHECK(in[r * room] == mix(r, 0, count));
    free(out), free(in);
}

static void barriers_stand_in_for_waits(void) {
    static volatile int word;
    int right = (rank + 1) % size, left = (rank + size - 1) % size, sum, is_cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Win window;
    for (int round = 1; round < 200; round++) {
        MPI_Irecv((int *)&word, 1, MPI_INT, left, 0, WORLD, &request);
        MPI_Send(&round, 1, MPI_INT, right, 0, WORLD);
        round % 2 ? MPI_Barrier(WORLD) : MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK(word == round);
        MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(!is_cancelled);
    }
    MPI_Win_create((int *)&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &window), MPI_Win_lock_all(0, window);
    for (int round = 1; round < 200; round++) {
        MPI_Put(&round, 1, MPI_INT, right, 0, 1, MPI_INT, window), MPI_Barrier(WORLD);
        CHECK(word == round);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

static void commits_are_left_out(void) {
    MPI_Datatype every_other, unused;
    int out[] = {1, 2, 3}, in[2];
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Sendrecv(out, 2, every_other, 0, 0, in, 2, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    CHECK(in[0] == 1 && in[1] == 3);
    MPI_Type_contiguous(2, MPI_INT, &unused);
    CHECK(MPI_Bcast(out, 0, unused, 0, WORLD) == MPI_SUCCESS);
}

int main(int argc, char **argv) {
    start();
    /* Single precision then keeps some microseconds. */
    CHECK(MPI_Wtime() >= 0 && MPI_Wtime() < 100);
    first_send_is_waited_for_twice();
    for (int count = 1; count < 30000; count *= 30) {
        idle_rank_skips_calls(1, count), idle_rank_skips_calls(size - 1, count);
        receivers_have_room_to_spare(count);
    }
    if (argc > 1 && !strcmp(argv[1], "shm")) barriers_stand_in_for_waits();
    commits_are_left_out();
    return finish();
}
