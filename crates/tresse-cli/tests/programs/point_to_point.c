/* Sends and receives of every kind, around a ring and at random. */
#include "check.h"

static int next, previous;

/* On both sides of each change of protocol. */
static const int COUNTS[] = {0, 1, 10, 11, 500, 1025, 2048, 2049, 16385, 32768, 32769, 700001};

static void random_traffic(int seed) {
    enum { MESSAGES = 24 };
    MPI_Datatype types[] = {MPI_UNSIGNED, spaced(2)};
    MPI_Request sends[MESSAGES];
    uint32_t *sent[MESSAGES];
    int from = (rank + size - seed % size) % size, to = (rank + seed) % size;
    for (int m = 0; m < MESSAGES; m++) {
        int count = COUNTS[mix(seed, m, rank) % LENGTH(COUNTS)], stride = 1 + (mix(seed, m, 1) % 4 == 0);
        sent[m] = ints(count, stride);
        for (int i = 0; i < count; i++) sent[m][i * stride] = mix(rank, m, i);
        (mix(seed, m, 2) % 3 == 0 ? MPI_Issend : mix(seed, m, 2) % 3 == 1 ? MPI_Isend : MPI_Ibsend)(
            sent[m], count, types[stride - 1], to, m % 3, WORLD, &sends[m]);
    }
    /* Tags are taken one after another, so most messages wait, and those of a tag must keep their order. */
    for (int tag = 2; tag >= 0; tag--)
        for (int m = tag; m < MESSAGES; m += 3) {
            int count = COUNTS[mix(seed, m, from) % LENGTH(COUNTS)], stride = 1 + (mix(seed, m, 3) % 4 == 0), got;
            int source = m % 2 ? from : MPI_ANY_SOURCE, asked = tag == 0 ? MPI_ANY_TAG : tag;
            uint32_t *data = ints(count + 1, stride);
            MPI_Status status;
            MPI_Message message;
            if (mix(seed, m, 4) % 2) {
                MPI_Recv(data, count + 1, types[stride - 1], source, asked, WORLD, &status);
            } else {
                MPI_Probe(source, asked, WORLD, &status);
                MPI_Get_count(&status, MPI_UNSIGNED, &got);
                CHECK(got == count);
                MPI_Mprobe(source, asked, WORLD, &message, MPI_STATUS_IGNORE);
                MPI_Mrecv(data, count, types[stride - 1], &message, &status);
                CHECK(message == MPI_MESSAGE_NULL);
            }
            MPI_Get_count(&status, MPI_UNSIGNED, &got);
            CHECK(got == count && status.MPI_SOURCE == from && status.MPI_TAG == tag);
            for (int i = 0; i <= count * stride; i++)
                CHECK(data[i] == (i % stride || i == count * stride ? 0 : mix(from, m, i / stride)));
            free(data);
        }
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    for (int m = 0; m < MESSAGES; m++) free(sent[m]);
    MPI_Type_free(&types[1]);
    MPI_Barrier(WORLD);
}

static void persistent_requests_run_again(void) {
    int out, in, index, flag;
    MPI_Request requests[2];
    MPI_Recv_init(&in, 1, MPI_INT, previous, 5, WORLD, &requests[0]);
    MPI_Ssend_init(&out, 1, MPI_INT, next, 5, WORLD, &requests[1]);
    for (out = 0; out < 50; out++) {
        int indices[2], ended;
        MPI_Startall(2, requests);
        for (int left = 2; left > 0; left -= ended) MPI_Waitsome(2, requests, &ended, indices, MPI_STATUSES_IGNORE);
        CHECK(in == out && requests[0] != MPI_REQUEST_NULL);
    }
    MPI_Testany(2, requests, &index, &flag, MPI_STATUS_IGNORE);
    CHECK(flag && index == MPI_UNDEFINED);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

/* Some of the list is null or inactive, and one receive is too short, which each peer reports in a way of its own. */
static void a_long_list_gives_each_request_once(void) {
    enum { LONG = 5003, STEP = 1999 };
    int cut = is_on_tresse() ? 4242 : LONG;
    static MPI_Request receives[LONG], sends[LONG];
    static int in[LONG], out[LONG], times[LONG];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int round = 1; round <= 2; round++) {
        for (int i = 0; i < LONG; i++) {
            receives[i] = sends[i] = MPI_REQUEST_NULL;
            if (i % 7 == 1) MPI_Recv_init(&in[i], 1, MPI_INT, previous, i, comm, &receives[i]);
            if (i % 7 == 1 && i % 2) MPI_Start(&receives[i]);
            if (i % 7 > 1 || i == cut) MPI_Irecv(&in[i], i != cut, MPI_INT, previous, i, comm, &receives[i]);
        }
        for (int turn = 0, i; i = turn * STEP % LONG, turn < LONG; turn++)
            if (out[i] = i * round, i % 7 > 1 || i % 14 == 1 || i == cut) MPI_Isend(&out[i], 1, MPI_INT, next, i, comm, &sends[i]);
        for (int index = 0, flag = 1, class; !flag || index != MPI_UNDEFINED;) {
            MPI_Status status;
            MPI_Error_class(round == 1 ? MPI_Waitany(LONG, receives, &index, &status) : MPI_Testany(LONG, receives, &index, &flag, &status), &class);
            CHECK(class == (index == cut ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
            if (index == MPI_UNDEFINED) continue;
            times[index]++;
            CHECK(index == cut || (status.MPI_TAG == index && in[index] == index * round && (receives[index] == MPI_REQUEST_NULL) == (index % 7 > 1)));
        }
        for (int i = 0; i < LONG; i++) CHECK(times[i] == (i % 7 > 1 || i % 14 == 1 || i == cut ? round : 0));
        for (int i = 1; i < LONG; i += 7) MPI_Request_free(&receives[i]);
        MPI_Waitall(LONG, sends, MPI_STATUSES_IGNORE);
    }
    MPI_Comm_free(&comm);
}

static void tests_alone_bring_a_message_in(void) {
    for (int round = 0, in, index, flag; round < 4; round++) {
        MPI_Request request;
        MPI_Irecv(&in, 1, MPI_INT, previous, 6, WORLD, &request);
        for (int i = 0; i < 100; i++) {
            index = flag = 7;
            MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag && index == MPI_UNDEFINED && request != MPI_REQUEST_NULL);
        }
        MPI_Barrier(WORLD);
        MPI_Send(&round, 1, MPI_INT, next, 6, WORLD);
        while (!flag) round % 2 ? MPI_Test(&request, &flag, MPI_STATUS_IGNORE) : MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
        CHECK(in == round && request == MPI_REQUEST_NULL && (round % 2 || index == 0));
    }
}

static void what_has_not_matched_can_be_cancelled(void) {
    int word = 0, flag;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 6, WORLD, &requests[0]);
    MPI_Issend(&word, 1, MPI_INT, next, 7, WORLD, &requests[1]);
    MPI_Testall(2, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Cancel(&requests[0]);
    MPI_Cancel(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < 2; i++) CHECK(MPI_Test_cancelled(&statuses[i], &flag) == MPI_SUCCESS && flag);
    MPI_Barrier(WORLD);
    MPI_Iprobe(MPI_ANY_SOURCE, 7, WORLD, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);

    if (!is_on_tresse()) return;
    MPI_Issend(NULL, 0, MPI_DATATYPE_NULL, 0, 8, MPI_COMM_SELF, requests);
    MPI_Cancel(requests);
    CHECK(MPI_Test(requests, &flag, statuses) == MPI_SUCCESS && flag);
    statuses->MPI_ERROR = MPI_ERR_OTHER;
    CHECK(MPI_Waitany(2, requests, &word, statuses) == MPI_SUCCESS && statuses->MPI_ERROR == MPI_SUCCESS);
    char name[MPI_MAX_OBJECT_NAME];
    CHECK(MPI_Type_get_name(MPI_DATATYPE_NULL, name, &word) == MPI_SUCCESS && !strcmp(name, "MPI_DATATYPE_NULL"));
}

static void the_null_process_and_replacing(void) {
    int word = rank;
    MPI_Status status = {.MPI_ERROR = 1234};
    MPI_Sendrecv_replace(&word, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(word == rank);
    /* MPICH leaves this status unset. */
    if (is_on_tresse()) CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && status.MPI_ERROR == 1234);
    MPI_Sendrecv_replace(&word, 1, MPI_INT, next, 8, previous, 8, WORLD, &status);
    CHECK(word == previous);
}

/* The standard does not promise it, but the peers do it, and mpi4py's tests free the buffers afterwards. */
static void one_test_ends_a_matched_receive_from_oneself(void) {
    int received = -1, flag;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Issend(&rank, 1, MPI_INT, rank, 9, WORLD, requests);
    MPI_Mprobe(rank, 9, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(&received, 1, MPI_INT, &message, requests + 1);
    MPI_Test(requests + 1, &flag, MPI_STATUS_IGNORE);
    CHECK(flag && received == rank);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
}

/* The receiver makes no call after its receive until the sender, whose send has ended, removes a file. */
static void a_synchronous_send_ends_while_its_receiver_is_away(void) {
    char sign[32] = "";
    /* The testbed's hosts share /tmp, but an emulated guest cannot write there. */
    sprintf(sign, "%s/tresse-sign-XXXXXX", access("/tmp", W_OK) ? "/dev/shm" : "/tmp");
    if (rank == 0) {
        CHECK(!close(mkstemp(sign)));
        MPI_Ssend(sign, sizeof sign, MPI_CHAR, 1, 10, WORLD);
        CHECK(!unlink(sign));
    } else if (rank == 1) {
        MPI_Probe(0, 10, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(sign, sizeof sign, MPI_CHAR, 0, 10, WORLD, MPI_STATUS_IGNORE);
        CHECK(!strstr(sign, "XXXXXX"));
        while (!access(sign, F_OK)) usleep(100);
    }
}

int main(void) {
    enum { ROOM = 80 << 20 };
    void *room = malloc(ROOM), *detached;
    int detached_size;
    start();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Buffer_attach(room, ROOM);
    for (int seed = 0; seed < (size < 6 ? 8 : size); seed++) random_traffic(seed);
    MPI_Buffer_detach(&detached, &detached_size);
    CHECK(detached == room && detached_size == ROOM);
    free(room);
    persistent_requests_run_again();
    a_long_list_gives_each_request_once();
    tests_alone_bring_a_message_in();
    /* The peers, which the adapter runs this on, cannot cancel a send. */
    if (is_on_tresse()) what_has_not_matched_can_be_cancelled();
    the_null_process_and_replacing();
    if (is_on_tresse()) one_test_ends_a_matched_receive_from_oneself();
    if (is_on_tresse() && size > 1) a_synchronous_send_ends_while_its_receiver_is_away();
    return finish();
}
