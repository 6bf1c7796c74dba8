/* Channels and remote calls for C, on the engine that serves this process's MPI calls. Compile with `tresse cc`.
 *
 * Any thread may call these. A function that returns an int returns 0 or one of the errors below, unless it says otherwise.
 */
#ifndef TRESSE_H
#define TRESSE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TRESSE_ERR_ARGUMENT = 1, TRESSE_ERR_TRUNCATED, TRESSE_ERR_MISMATCH, TRESSE_ERR_REMOTE, TRESSE_ERR_OTHER };

/* The words of this thread's last error, valid until its next. */
const char *tresse_last_error(void);

/* All ranks call both. The first may come before MPI_Init, or after it on the same thread, or without it. The second
 * comes after every channel is closed, and waits until every remote call has been handled. */
int tresse_init(void);
int tresse_finalize(void);

/* As in MPI_COMM_WORLD, or -1 before tresse_init. */
int tresse_rank(void);
int tresse_size(void);

typedef struct tresse_channel tresse_channel;
typedef struct tresse_packing tresse_packing;
typedef struct tresse_unpacking tresse_unpacking;

enum {
    TRESSE_ANY_SOURCE = -1,
    TRESSE_SAFER = 1, /* The piece is copied now. */
    TRESSE_LATER,     /* The piece is read at the end, and may change until then. */
    TRESSE_CHEAPER,   /* The piece is left alone until the end, by when it has been read or filled. */
    TRESSE_EXPRESS    /* The piece is filled now. */
};

/* All ranks open it. A higher priority goes first. The strategy, and the rails with commas between them, may be NULL. */
int tresse_channel_open(int priority, const char *strategy, const char *rails, tresse_channel **channel);
int tresse_channel_close(tresse_channel *channel);

/* Ending a message frees it, even with an error. Its pieces must be unpacked in the lengths that they were packed in. */
int tresse_begin_packing(tresse_channel *channel, int to, tresse_packing **message);
int tresse_pack(tresse_packing *message, const void *data, size_t bytes, int mode);
int tresse_end_packing(tresse_packing *message);

/* `source` gets the sender, unless it is NULL. */
int tresse_begin_unpacking(tresse_channel *channel, int from, int *source, tresse_unpacking **message);
int tresse_unpack(tresse_unpacking *message, void *buffer, size_t bytes, int mode);
int tresse_end_unpacking(tresse_unpacking *message);

/* Handlers run one at a time, on a thread of their own. One may put memory from malloc in `reply`, which Tresse frees.
 * If it returns anything but 0, its caller gets TRESSE_ERR_REMOTE. */
typedef int tresse_handler(void *state, int caller, const void *argument, size_t bytes, void **reply, size_t *reply_bytes);

/* Each rank registers its handlers, and then all call tresse_serve. */
int tresse_register(const char *name, tresse_handler *handler, void *state);
int tresse_serve(void);

/* With a NULL `reply` it waits for none. Otherwise the caller frees `*reply` with free. */
int tresse_call(int rank, const char *name, const void *argument, size_t bytes, void **reply, size_t *reply_bytes);

#ifdef __cplusplus
}
#endif

#endif
