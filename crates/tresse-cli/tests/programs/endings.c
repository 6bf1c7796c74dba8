/* Rank 1 ends in the way that the argument names, while the others wait for it. */
#include "check.h"
#include <signal.h>

#define MODE(name) (argc > 1 && !strcmp(argv[1], name))

int main(int argc, char **argv) {
    const char *given = getenv("TRESSE_RANK");
    int is_chosen = given && atoi(given) == 1;
    if (MODE("absent") && is_chosen) return 0;
    if (MODE("early") && is_chosen) MPI_Barrier(WORLD);
    start();
    is_chosen = rank == 1;
    if (MODE("mappings")) {
        FILE *maps = fopen("/proc/self/maps", "r");
        for (int letter; maps && (letter = getc(maps)) != EOF;) putchar(letter);
        return MPI_Finalize();
    }
    if (MODE("late")) {
        MPI_Finalize();
        if (rank == 0) usleep(500000), puts("finished");
        return is_chosen ? 5 : 0;
    }
    if (MODE("hang")) printf("%d\n", getpid());
    if (MODE("bad-rank")) MPI_Send(&rank, 1, MPI_INT, 99, 0, WORLD);
    if (is_chosen) {
        if (MODE("crash")) puts("last words"), raise(SIGSEGV);
        if (MODE("abort")) MPI_Abort(WORLD, 42);
        if (MODE("exit")) exit(7);
        if (MODE("leave")) return 0;
    }
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    return finish();
}
