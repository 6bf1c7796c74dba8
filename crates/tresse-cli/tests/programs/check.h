/* What the checking programs share. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: rank %d of %d: %s\n", __FILE__, __LINE__, rank, size, #condition); \
            exit(3); \
        } \
    } while (0)

static int rank, size;

static inline void start_at(int level) {
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided == level);
}

static inline void start(void) { start_at(MPI_THREAD_SINGLE); }

static inline const char *library(void) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    return version;
}

static inline int is_on_tresse(void) { return !strncmp(library(), "Tresse", 6); }

static inline int finish(void) {
    const char *name = library();
    MPI_Finalize();
    if (rank == 0) printf("ok on %.6s\n", name);
    return 0;
}

typedef struct { long mapped, resident; } Footprint;

/* In bytes. */
static inline Footprint footprint(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    Footprint pages = {0, 0};
    CHECK(file && fscanf(file, "%ld %ld", &pages.mapped, &pages.resident) == 2 && !fclose(file));
    return (Footprint){pages.mapped * getpagesize(), pages.resident * getpagesize()};
}

/* A number that looks random, and is the same on every rank. */
static inline uint32_t mix(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t x = (a + 1) * 0x9e3779b97f4a7c15 + (b + 1) * 0xc2b2ae3d27d4eb4f + (c + 1) * 0x165667b19e3779f9;
    return ((x ^ x >> 29) * 0xbf58476d1ce4e5b9) >> 32;
}

/* Room for ints that lie `stride` apart, and the datatype of one of them. */
static inline uint32_t *ints(int count, int stride) { return (uint32_t *)calloc((size_t)count * stride + 1, sizeof(uint32_t)); }

static inline MPI_Datatype spaced(int stride) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_UNSIGNED, 0, stride * sizeof(uint32_t), &type);
    MPI_Type_commit(&type);
    return type;
}
