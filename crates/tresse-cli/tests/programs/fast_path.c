/* Counts the allocations and system calls of small messages between two ranks.
 * The ranks take turns through a file of their own, so that neither has to wait inside MPI, where it might yield. */
#include "check.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { BURST = 64 };
static atomic_int allocations, system_calls, counted = -1;
static atomic_int *turn;
static int wrong;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void *malloc(size_t bytes) { allocations++; return __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { allocations++; return __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { allocations++; return __libc_realloc(old, bytes); }
int posix_memalign(void **place, size_t alignment, size_t bytes) { allocations++; return !(*place = __libc_memalign(alignment, bytes)); }

static void count_call(int signal) { system_calls += signal == SIGSYS; }

/* From now on, each system call of this thread is counted instead of made. */
static void trap_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_rt_sigreturn, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    signal(SIGSYS, count_call);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

static void exchange(int rounds) {
    static int words[BURST][256];
    MPI_Request requests[BURST];
    MPI_Status statuses[BURST];
    for (int round = 0; round < rounds; round++) {
        int count = round % 2 ? 2 : 256, blocking = round % 4 < 2, flag;
        while (*turn % 2 != rank) {}
        /* The probe makes some rounds' messages arrive before their receives. */
        if (*turn > 0 && round % 3 == 0) MPI_Probe(1 - rank, BURST - 1, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < BURST && *turn > 0; i++)
            blocking ? MPI_Recv(words[i], 256, MPI_INT, MPI_ANY_SOURCE, i, WORLD, statuses) : MPI_Irecv(words[i], 256, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
        if (*turn > 0 && !blocking) MPI_Waitall(BURST, requests, statuses);
        for (int i = 0; i < BURST; i++) {
            wrong += words[i][0]++ != *turn;
            blocking ? MPI_Send(words[i], count, MPI_INT, 1 - rank, i, WORLD) : MPI_Isend(words[i], count, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
        }
        if (!blocking) MPI_Testall(BURST, requests, &flag, statuses);
        ++*turn;
    }
}

static void *measure(void *unused) {
    exchange(24);
    trap_system_calls();
    allocations = 0;
    exchange(60);
    int by_mpi = allocations + system_calls;
    /* Shows that the counting works. */
    syscall(SYS_getpid);
    counted = system_calls ? by_mpi : 1000;
    syscall(SYS_exit, 0);
    return unused;
}

int main(void) {
    pthread_t thread;
    int file = open("turn", O_RDWR | O_CREAT, 0600);
    start_at(MPI_THREAD_SERIALIZED);
    CHECK(size == 2 && !ftruncate(file, 4096) && allocations > 0);
    turn = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_create(&thread, NULL, measure, NULL);
    pthread_join(thread, NULL);
    CHECK(wrong == 0);
    CHECK(allocations == 0);
    CHECK(counted == 0);
    return finish();
}
