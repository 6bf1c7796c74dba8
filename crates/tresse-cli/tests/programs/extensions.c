/* The channels and remote calls of tresse.h, beside MPI calls. */
#include "check.h"
#include <tresse.h>

static int reverse(void *state, int caller, const void *argument, size_t bytes, void **reply, size_t *reply_bytes) {
    char *reversed = malloc(bytes + 1);
    for (size_t at = 0; at < bytes; at++) reversed[at] = ((const char *)argument)[bytes - 1 - at];
    *(int *)state = caller;
    *reply = reversed;
    *reply_bytes = bytes;
    return bytes == 0;
}

int main(void) {
    static double body[2000], copy[2000];
    int count = 0, source, last_caller = -1;
    tresse_channel *channel;
    tresse_packing *packing;
    tresse_unpacking *unpacking;
    CHECK(tresse_channel_open(0, NULL, NULL, &channel) == TRESSE_ERR_ARGUMENT && strstr(tresse_last_error(), "tresse_init"));
    start();
    CHECK(!tresse_init() && tresse_rank() == rank && tresse_size() == size);
    int next = (rank + 1) % size, last = (rank + size - 1) % size;

    CHECK(!tresse_channel_open(1, "fifo", NULL, &channel) && !tresse_begin_packing(channel, next, &packing));
    CHECK(!tresse_pack(packing, &count, sizeof count, TRESSE_LATER) && !tresse_pack(packing, body, sizeof body, TRESSE_CHEAPER));
    count = 2000;
    CHECK(!tresse_end_packing(packing));
    count = 0;
    copy[1999] = 1;
    CHECK(!tresse_begin_unpacking(channel, TRESSE_ANY_SOURCE, &source, &unpacking) && source == last);
    CHECK(tresse_unpack(unpacking, &count, 2, TRESSE_EXPRESS) == TRESSE_ERR_MISMATCH);
    CHECK(!tresse_unpack(unpacking, &count, sizeof count, TRESSE_EXPRESS) && count == 2000);
    CHECK(!tresse_unpack(unpacking, copy, sizeof copy, TRESSE_CHEAPER) && !tresse_end_unpacking(unpacking) && copy[1999] == 0);
    CHECK(!tresse_channel_close(channel));

    void *reply;
    size_t bytes;
    CHECK(!tresse_register("reverse", reverse, &last_caller) && !tresse_serve());
    CHECK(!tresse_call(next, "reverse", "braid", 5, &reply, &bytes) && bytes == 5 && !memcmp(reply, "diarb", 5));
    free(reply);
    CHECK(tresse_call(next, "reverse", NULL, 0, &reply, &bytes) == TRESSE_ERR_REMOTE);
    CHECK(!tresse_finalize() && last_caller == last);
    return finish();
}
