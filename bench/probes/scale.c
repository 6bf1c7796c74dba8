/* How time and memory grow with a job: `scale CASE N` prints "case milliseconds MiB" for rank 0. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static int rank, size;

static void require(int holds) {
    if (!holds) MPI_Abort(MPI_COMM_WORLD, 3);
}

/* Receives are matched in the reverse of their order. */
static void requests(int n) {
    MPI_Request *pending = malloc(n * sizeof *pending);
    int *words = malloc(n * sizeof *words);
    for (int i = 0; i < n && rank == 0; i++) MPI_Irecv(&words[i], 1, MPI_INT, 1, i, MPI_COMM_WORLD, &pending[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = n - 1; i >= 0 && rank == 1; i--) MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_WORLD);
    MPI_Waitall(rank == 0 ? n : 0, pending, MPI_STATUSES_IGNORE);
    for (int i = 0; i < n && rank == 0; i++) require(words[i] == i);
    free(pending), free(words);
}

/* The same, but each is taken as it ends. */
static void one_by_one(int n) {
    MPI_Request *pending = malloc(n * sizeof *pending);
    int *words = malloc(n * sizeof *words);
    for (int i = 0; i < n && rank == 0; i++) MPI_Irecv(&words[i], 1, MPI_INT, 1, i, MPI_COMM_WORLD, &pending[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = n - 1; i >= 0 && rank == 1; i--) MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_WORLD);
    for (int i = 0, index; i < n && rank == 0; i++) MPI_Waitany(n, pending, &index, MPI_STATUS_IGNORE), require(words[index] == index);
    free(pending), free(words);
}

static void communicators(int n) {
    MPI_Comm *comms = malloc(n * sizeof *comms);
    for (int i = 0; i < n; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0, sum; i < n; i++) MPI_Allreduce(&i, &sum, 1, MPI_INT, MPI_SUM, comms[i]), require(sum == i * size);
    for (int i = 0; i < n; i++) MPI_Comm_free(&comms[i]);
    free(comms);
}

/* All are sent before the first receive, and taken in the reverse of their order. */
static void unreceived(int n) {
    MPI_Request *pending = malloc(n * sizeof *pending);
    int *words = malloc(n * sizeof *words);
    for (int i = 0; i < n && rank == 1; i++) words[i] = i, MPI_Isend(&words[i], 1, MPI_INT, 0, i, MPI_COMM_WORLD, &pending[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = n - 1; i >= 0 && rank == 0; i--) MPI_Recv(words, 1, MPI_INT, 1, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE), require(*words == i);
    MPI_Waitall(rank == 1 ? n : 0, pending, MPI_STATUSES_IGNORE);
    free(pending), free(words);
}

/* Rank 0 has them pending through as many other messages. */
static void collectives(int n) {
    MPI_Request *pending = malloc(n * sizeof *pending);
    for (int i = 0; i < n && rank == 0; i++) MPI_Ibarrier(MPI_COMM_WORLD, &pending[i]);
    for (int i = 0, word; i < n; i++) {
        MPI_Sendrecv(&i, 1, MPI_INT, 1 - rank, 0, &word, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(word == i);
    }
    for (int i = 0; i < n && rank == 1; i++) MPI_Ibarrier(MPI_COMM_WORLD, &pending[i]);
    MPI_Waitall(n, pending, MPI_STATUSES_IGNORE);
    free(pending);
}

/* A burst with a message in each communicator, whose requests are taken as they end. */
static void flows(int n) {
    MPI_Comm *comms = malloc(n * sizeof *comms);
    MPI_Request *pending = malloc(n * sizeof *pending);
    int *words = malloc(n * sizeof *words), *indices = malloc(n * sizeof *indices);
    for (int i = 0; i < n; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]), words[i] = rank * i;
    for (int i = 0; i < n && rank == 0; i++) MPI_Irecv(&words[i], 1, MPI_INT, 1, 0, comms[i], &pending[i]);
    for (int i = 0; i < n && rank == 1; i++) MPI_Issend(&words[i], 1, MPI_INT, 0, 0, comms[i], &pending[i]);
    for (int ended = 0; ended != MPI_UNDEFINED;) MPI_Waitsome(n, pending, &ended, indices, MPI_STATUSES_IGNORE);
    for (int i = 0; i < n; i++) MPI_Comm_free(&comms[i]), require(words[i] == i);
    free(comms), free(pending), free(words), free(indices);
}

static void blocks(int n) {
    int *lengths = malloc(n * sizeof *lengths), *starts = malloc(n * sizeof *starts), *words = calloc(n, 8 * sizeof *words);
    MPI_Datatype type;
    for (int i = 0; i < n; i++) lengths[i] = 1 + i % 3, starts[i] = 8 * i + i * 7 % 5, words[starts[i]] = rank == 0 ? i : 0;
    MPI_Type_indexed(n, lengths, starts, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(words, 1, type, 0, MPI_COMM_WORLD);
    for (int i = 0; i < n; i++) require(words[starts[i]] == i);
    MPI_Type_free(&type);
    free(lengths), free(starts), free(words);
}

/* Rounds of a halo exchange and an allreduce. */
static void ranks(int n) {
    require(n == size);
    for (int round = 0, left, sum; round < 100; round++) {
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &left, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&left, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        require(sum == size * (size - 1) / 2);
    }
}

static const struct {
    const char *name;
    void (*run)(int);
} CASES[] = {{"requests", requests}, {"one-by-one", one_by_one}, {"unreceived", unreceived}, {"collectives", collectives},
             {"communicators", communicators}, {"flows", flows}, {"blocks", blocks}, {"ranks", ranks}};

int main(int argc, char **argv) {
    struct rusage usage;
    if (argc != 3) return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    const char *name = argv[1];
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
        if (!strcmp(name, CASES[i].name)) CASES[i].run(atoi(argv[2]));
    MPI_Barrier(MPI_COMM_WORLD);
    getrusage(RUSAGE_SELF, &usage);
    if (rank == 0) printf("%s %.1f %.1f\n", name, (MPI_Wtime() - start) * 1e3, usage.ru_maxrss / 1024.0);
    return MPI_Finalize();
}
