/* The calls that go from the adapter's front straight to its target, on two ranks. A handle's first use goes through the
 * back, so each check is made several times: with either communicator, either datatype, and wildcards or none. */
#include "check.h"

static int way, other, from, tag;
static MPI_Comm comm;
static MPI_Datatype type;

static int reports(const MPI_Status *status, int source, int sent_tag, int items) {
    int count, cancelled;
    CHECK(!MPI_Get_count(status, type, &count) && !MPI_Test_cancelled(status, &cancelled));
    return status->MPI_SOURCE == source && status->MPI_TAG == sent_tag && count == items && !cancelled;
}

static void plain_sends_and_receives(void) {
    int words[] = {way, way}, got = -1, source = way & 4 ? MPI_ANY_SOURCE : 0;
    if (rank == 0) CHECK(!MPI_Send(words, 1, type, 1, 3, comm) && !MPI_Send(words, 2, type, 1, 3, comm));
    if (rank == 1) CHECK(!MPI_Recv(&got, 1, type, source, tag, comm, MPI_STATUS_IGNORE) && got == way);
    if (rank == 1) CHECK(MPI_Recv(words, 1, type, source, tag, comm, MPI_STATUS_IGNORE) == MPI_ERR_TRUNCATE);
    CHECK(!MPI_Recv(&got, 1, type, MPI_PROC_NULL, tag, comm, MPI_STATUS_IGNORE) && got == (rank ? way : -1));
    CHECK(!MPI_Send(words, 1, type, MPI_PROC_NULL, 3, comm) && MPI_Send(words, 1, type, size, 3, comm) == MPI_ERR_RANK);

    MPI_Status status = {.MPI_ERROR = 77};
    MPI_Request requests[3];
    int count;
    CHECK(!MPI_Irecv(&got, 1, type, from, tag, comm, requests) && !MPI_Isend(&rank, 1, type, other, 3, comm, requests + 1));
    CHECK(!MPI_Issend(&way, 1, type, other, 3, comm, requests + 2) && !MPI_Recv(words, 2, type, from, tag, comm, &status));
    CHECK(!MPI_Get_count(&status, type, &count) && count == 1 && words[0] == way);
    CHECK(status.MPI_SOURCE == other && status.MPI_TAG == 3 && status.MPI_ERROR == 77);
    for (int i = 0; i < 3; i++) CHECK(!MPI_Wait(requests + i, MPI_STATUS_IGNORE) && requests[i] == MPI_REQUEST_NULL);
    CHECK(got == other && !MPI_Recv(words, 1, type, MPI_PROC_NULL, tag, comm, &status));
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    CHECK(!MPI_Get_count(&status, type, &count) && count == 0 && !MPI_Wait(requests, MPI_STATUS_IGNORE));
    CHECK(requests[0] == MPI_REQUEST_NULL && MPI_Irecv(words, 1, type, size, tag, comm, requests) == MPI_ERR_RANK);

    CHECK(!MPI_Sendrecv(&rank, 1, MPI_INT, other, 3, words, 2, type, from, tag, comm, &status) && words[0] == other);
    CHECK(!MPI_Get_count(&status, type, &count) && count == 1 && status.MPI_SOURCE == other && status.MPI_TAG == 3);
    CHECK(!MPI_Sendrecv(&way, 1, type, other, 3, &got, 1, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE) && got == way);
    CHECK(!MPI_Sendrecv(&way, 1, type, MPI_PROC_NULL, 3, &got, 1, type, MPI_PROC_NULL, tag, comm, &status));
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    CHECK(MPI_Sendrecv(&way, 1, type, size, 3, &got, 1, type, MPI_PROC_NULL, tag, comm, &status) == MPI_ERR_RANK);
    CHECK(MPI_Send(&way, 1, type, other, MPI_ANY_TAG, comm) == MPI_ERR_TAG);

    MPI_Recv_init(&got, 1, type, other, 4, comm, requests), MPI_Start(requests), MPI_Send(&way, 1, type, other, 4, comm);
    MPI_Request lasting = requests[0];
    CHECK(!MPI_Wait(requests, MPI_STATUS_IGNORE) && requests[0] == lasting && got == way && !MPI_Request_free(requests));
    MPI_Irecv(&got, 1, type, other, 5, comm, requests), MPI_Cancel(requests), MPI_Wait(requests, &status);
    CHECK(!MPI_Test_cancelled(&status, &count) && count && !MPI_Status_set_elements_x(&status, MPI_BYTE, 5000000001));
    MPI_Count bytes;
    CHECK(!MPI_Get_elements_x(&status, MPI_BYTE, &bytes) && bytes == 5000000001);
}

static void matched_receives(void) {
    int words[] = {way, way}, got = -1;
    MPI_Request sends[4], request;
    MPI_Message messages[4];
    MPI_Status status = {.MPI_ERROR = 77};
    for (int i = 0; i < 4; i++) MPI_Isend(words, 1 + (i == 3), type, other, 3, comm, sends + i);
    for (int i = 0; i < 4; i++) MPI_Mprobe(from, tag, comm, messages + i, MPI_STATUS_IGNORE);
    CHECK(!MPI_Mrecv(&got, 1, type, messages, MPI_STATUS_IGNORE) && got == way);
    CHECK(!MPI_Mrecv(words, 2, type, messages + 1, &status) && reports(&status, other, 3, 1) && status.MPI_ERROR == 77);
    CHECK(!MPI_Imrecv(&got, 1, type, messages + 2, &request) && !MPI_Wait(&request, &status) && reports(&status, other, 3, 1));
    CHECK(!MPI_Mrecv((int[2]){0}, 2, type, messages + 3, &status) && reports(&status, other, 3, 2));
    for (int i = 0; i < 4; i++) CHECK(messages[i] == MPI_MESSAGE_NULL && !MPI_Wait(sends + i, &status) && sends[i] == MPI_REQUEST_NULL);

    messages[0] = messages[1] = MPI_MESSAGE_NO_PROC;
    CHECK(!MPI_Mrecv(&got, 1, type, messages, &status) && reports(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0));
    CHECK(!MPI_Imrecv(&got, 1, type, messages + 1, &request) && !MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(messages[0] == MPI_MESSAGE_NULL && messages[1] == MPI_MESSAGE_NULL && request == MPI_REQUEST_NULL);
}

static void exchanges(void) {
    int word = rank;
    MPI_Status status;
    CHECK(!MPI_Sendrecv_replace(&word, 1, type, other, 3, from, tag, comm, &status) && word == other && reports(&status, other, 3, 1));
    CHECK(!MPI_Sendrecv_replace(&word, 1, type, other, 3, from, tag, comm, MPI_STATUS_IGNORE) && word == rank);
    CHECK(!MPI_Sendrecv_replace(&word, 1, type, MPI_PROC_NULL, 3, MPI_PROC_NULL, tag, comm, MPI_STATUS_IGNORE) && word == rank);
    CHECK(MPI_Sendrecv_replace(&word, 1, type, MPI_ANY_SOURCE, 3, from, tag, comm, &status) == MPI_ERR_RANK);
    for (int bad = -4; bad < 0; bad++) {
        CHECK(MPI_Send(&word, 1, type, MPI_PROC_NULL, bad, comm) == MPI_ERR_TAG);
        /* MPICH's library of the standard ABI takes -1 for any tag, also with no adapter. */
        if (bad != -1) CHECK(MPI_Recv(&word, 1, type, MPI_PROC_NULL, bad, comm, &status) == (bad == MPI_ANY_TAG ? 0 : MPI_ERR_TAG));
        CHECK(MPI_Send(&word, 1, type, bad, 3, comm) == (bad == MPI_PROC_NULL ? 0 : MPI_ERR_RANK));
    }
#if MPI_VERSION >= 4
    if (!strncmp(library(), "Open MPI v4", 11)) return;
    int got = -1;
    MPI_Request request;
    CHECK(!MPI_Isendrecv(&rank, 1, MPI_INT, other, 3, &got, 1, MPI_INT, other, 3, comm, &request));
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && got == other);
    CHECK(!MPI_Isendrecv_replace_c(&got, 1, MPI_INT, other, 3, other, 3, comm, &request));
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && got == rank);
#endif
}

static void large_counts(void) {
#if MPI_VERSION >= 4
    int got[2] = {-1};
    MPI_Request request;
    MPI_Status status;
    CHECK(!MPI_Issend_c(&way, 1, type, other, 3, comm, &request) && !MPI_Recv_c(got, 2, type, from, tag, comm, &status));
    CHECK(got[0] == way && reports(&status, other, 3, 1) && !MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(!MPI_Sendrecv_c(&rank, 1, type, other, 3, got, 2, type, from, tag, comm, &status) && got[0] == other);
    /* Cut to an int, each of these counts would be 1. Open MPI has no large counts. */
    int too_large = strncmp(library(), "Open MPI", 8) ? 0 : MPI_ERR_COUNT;
    CHECK(MPI_Send_c(got, (1L << 32) + 1, type, MPI_PROC_NULL, 3, comm) == too_large);
    CHECK(MPI_Sendrecv_c(got, 1, type, MPI_PROC_NULL, 3, got + 1, (1L << 32) + 1, type, MPI_PROC_NULL, 3, comm, &status) == too_large);
    CHECK(MPI_Send_c(got, 1 - (1L << 32), type, MPI_PROC_NULL, 3, comm) == MPI_ERR_COUNT);
#endif
}

static int describe(void *state, MPI_Status *status) {
    status->MPI_SOURCE = *(int *)state, status->MPI_TAG = MPI_UNDEFINED;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements_x(status, MPI_BYTE, 5000000001);
}

static int do_nothing() { return MPI_SUCCESS; }

static void waits_with_a_status(void) {
    int words[2] = {0}, sources[] = {MPI_UNDEFINED, MPI_PROC_NULL, MPI_ANY_SOURCE, 1};
    MPI_Request request;
    MPI_Status status = {.MPI_ERROR = 77};
    MPI_Count bytes;
    MPI_Irecv(words, 2, type, from, tag, comm, &request), MPI_Send(&way, 1, type, other, 3, comm);
    CHECK(!MPI_Wait(&request, &status) && reports(&status, other, 3, 1) && status.MPI_ERROR == 77 && request == MPI_REQUEST_NULL);
    CHECK(!MPI_Wait(&request, &status) && reports(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0));
    MPI_Irecv(words, 1, type, from, tag, comm, &request), MPI_Send((int[2]){0}, 2, type, other, 3, comm);
    CHECK(MPI_Wait(&request, &status) == MPI_ERR_TRUNCATE && status.MPI_SOURCE == other && status.MPI_TAG == 3);
    MPI_Recv_init(words, 1, type, from, tag, comm, &request);
    CHECK(!MPI_Wait(&request, &status) && reports(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0) && !MPI_Request_free(&request));
    for (int i = 0; i < LENGTH(sources); i++) {
        MPI_Grequest_start(describe, do_nothing, do_nothing, sources + i, &request), MPI_Grequest_complete(request);
        CHECK(!MPI_Wait(&request, &status) && status.MPI_SOURCE == sources[i] && status.MPI_TAG == MPI_UNDEFINED);
        CHECK(!MPI_Get_elements_x(&status, MPI_BYTE, &bytes) && bytes == 5000000001);
    }
}

/* The front translates up to 64 at once by itself. */
static void started_together(int count) {
    int sent[count], got[count];
    MPI_Request requests[2][count];
    for (int i = 0; i < count; i++) {
        sent[i] = i + way, got[i] = -1;
        MPI_Recv_init(got + i, 1, type, other, i, comm, requests[0] + i), MPI_Send_init(sent + i, 1, type, other, i, comm, requests[1] + i);
    }
    CHECK(!MPI_Startall(count, requests[0]) && !MPI_Startall(count, requests[1]));
    for (int i = 0; i < count; i++) {
        for (int side = 0; side < 2; side++) CHECK(!MPI_Wait(requests[side] + i, MPI_STATUS_IGNORE) && !MPI_Request_free(requests[side] + i));
        CHECK(got[i] == i + way);
    }
}

/* Open MPI gives another request when one is started again before its last message has left. */
static void a_buffered_send_is_started_again(void) {
    enum { WORDS = 100000, TIMES = 4 };
    static int words[WORDS], room[TIMES * (WORDS + 1000)];
    int length;
    void *detached;
    MPI_Request request;
    MPI_Buffer_attach(room, sizeof room), MPI_Bsend_init(words, WORDS, type, other, 3, comm, &request);
    for (words[0] = 0; words[0] < TIMES; words[0]++)
        CHECK(!(words[0] % 2 ? MPI_Start(&request) : MPI_Startall(1, &request)) && !MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int time = 0; time < TIMES; time++) CHECK(!MPI_Recv(words, WORDS, type, from, tag, comm, MPI_STATUS_IGNORE) && words[0] == time);
    CHECK(!MPI_Request_free(&request) && !MPI_Buffer_detach(&detached, &length));
}

static void more_datatypes_than_the_front_remembers(void) {
    enum { TYPES = 20000 };
    static MPI_Datatype types[TYPES];
    char sent[64] = {0}, got[64];
    for (int i = 0; i < TYPES; i++) MPI_Type_contiguous(1 + i % 61, MPI_CHAR, types + i), MPI_Type_commit(types + i);
    for (int i = 0, count; i < 2 * TYPES; i++) {
        MPI_Request request;
        MPI_Status status;
        MPI_Isend(sent, 1, types[i % TYPES], rank, 0, WORLD, &request), MPI_Recv(got, 64, MPI_CHAR, rank, 0, WORLD, &status);
        CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE) && !MPI_Get_count(&status, MPI_CHAR, &count) && count == 1 + i % TYPES % 61);
    }
    for (int i = 0; i < TYPES; i++) MPI_Type_free(types + i);
}

int main(void) {
    start();
    CHECK(size == 2);
    MPI_Comm comms[2] = {WORLD};
    MPI_Datatype types[] = {MPI_INT, spaced(1)};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, comms + 1);
    for (other = 1 - rank; way < 8; way++) {
        comm = comms[way & 1], type = types[way >> 1 & 1];
        from = way & 4 ? MPI_ANY_SOURCE : other, tag = way & 4 ? MPI_ANY_TAG : 3;
        plain_sends_and_receives();
        matched_receives();
        exchanges();
        large_counts();
        waits_with_a_status();
        started_together(3), started_together(64), started_together(65);
        a_buffered_send_is_started_again();
    }
    more_datatypes_than_the_front_remembers();
    return finish();
}
