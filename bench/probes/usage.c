/* Calls as programs make them and the usual benchmarks do not: datatypes, scans, files and windows. Two ranks print
 * "case<TAB>microseconds", the least of some batches. Usage: usage FILE, which it makes and removes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { ROOM = 32 << 20, DOUBLES = 1 << 17, PARTICLES = 10000, SIDE = 64 };
static int rank, other;
static char *out, *in;

/* The first two batches find how many repetitions take 5 ms. */
#define TIME(name, ...) \
    do { \
        double least = 1e9; \
        for (int batch = 0, repetitions = 1; batch < 7; batch++) { \
            MPI_Barrier(WORLD); \
            double start = MPI_Wtime(); \
            for (int i = 0; i < repetitions; i++) __VA_ARGS__; \
            double each = (MPI_Wtime() - start) / repetitions; \
            MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, WORLD); \
            if (batch < 2) repetitions = 1 + 0.005 / (each + 1e-6); \
            else if (each < least) least = each; \
        } \
        if (rank == 0) printf("%s\t%.3f\n", name, least * 1e6); \
    } while (0)

static MPI_Datatype committed(MPI_Datatype type) { return MPI_Type_commit(&type), type; }

static MPI_Datatype resized(MPI_Datatype type, MPI_Aint extent) { return MPI_Type_create_resized(type, 0, extent, &type), committed(type); }

/* `depth` layers, from `first` on, of an array of doubles that is `width` wide in its last dimension. */
static MPI_Datatype layers(int width, int first, int depth) {
    MPI_Datatype type;
    MPI_Type_create_subarray(3, (int[]){SIDE, SIDE, width}, (int[]){SIDE, SIDE, depth}, (int[]){0, 0, first}, MPI_ORDER_C, MPI_DOUBLE, &type);
    return committed(type);
}

static void exchange(const char *name, int count, MPI_Datatype type, int skew) {
    TIME(name, MPI_Sendrecv(out, count, type, other, 0, in + skew, count, type, other, 0, WORLD, IGNORE));
}

static void datatypes(void) {
    static int places[PARTICLES];
    MPI_Datatype type;
    exchange("exchange of 1 MiB, from a page's start to 16 bytes past one", DOUBLES, MPI_DOUBLE, 16);
    exchange("a face of 64³ doubles, 1 deep", 1, layers(SIDE + 2, 1, 1), 0);
    exchange("the same, 5 deep", 1, layers(SIDE + 10, 5, 5), 0);
    MPI_Type_create_struct(3, (int[]){3, 1, 3}, (MPI_Aint[]){0, 24, 56}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT, MPI_DOUBLE}, &type);
    exchange("three fields of 10,000 structs", PARTICLES, resized(type, 96), 0);
    for (int i = 1; i < PARTICLES; i++) places[i] = places[i - 1] + 4 + rand() % 20;
    MPI_Type_create_indexed_block(PARTICLES, 3, places, MPI_DOUBLE, &type);
    exchange("10,000 listed triples", 1, committed(type), 0);
    MPI_Type_vector(512, 1, 512, MPI_C_DOUBLE_COMPLEX, &type);
    exchange("512² complex numbers by columns", 512, resized(type, 16), 0);
    MPI_Aint position;
    TIME("`Unpack_external` of 1 MiB", position = 0, MPI_Unpack_external("external32", out, 8 * DOUBLES, &position, in, DOUBLES, MPI_DOUBLE));
}

static void add(void *first, void *second, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((double *)second)[i] += ((double *)first)[i];
}

static void reductions(void) {
    MPI_Op own;
    MPI_Op_create(add, 1, &own);
    TIME("`Scan` of 1 MiB", MPI_Scan(out, in, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD));
    TIME("`Exscan` of 1 MiB", MPI_Exscan(out, in, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD));
    TIME("`Allreduce` of 1 MiB, `MPI_MAXLOC`", MPI_Allreduce(out, in, DOUBLES / 2, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD));
    TIME("the same, sum of long doubles", MPI_Allreduce(out, in, DOUBLES / 2, MPI_LONG_DOUBLE, MPI_SUM, WORLD));
    TIME("the same, the program's own sum", MPI_Allreduce(out, in, DOUBLES, MPI_DOUBLE, own, WORLD));
}

static void files(const char *name) {
    enum { CUBE = SIDE * SIDE * SIDE };
    MPI_File file;
    if (MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file)) MPI_Abort(WORLD, 3);
    MPI_File_write_at_all(file, rank * 8 * CUBE, out, CUBE, MPI_DOUBLE, IGNORE);
    TIME("reading 2 MiB of a file, to 16 bytes past a page's start", MPI_File_read_at(file, rank * 8 * CUBE, in + 16, CUBE, MPI_DOUBLE, IGNORE));
    MPI_File_set_view(file, 0, MPI_DOUBLE, layers(2 * SIDE, rank * SIDE, SIDE), "native", MPI_INFO_NULL);
    TIME("`Write_all` of interleaved cubes of 64³", MPI_File_write_at_all(file, 0, out, CUBE, MPI_DOUBLE, IGNORE));
    TIME("`Read_all` of them", MPI_File_read_at_all(file, 0, in, CUBE, MPI_DOUBLE, IGNORE));
    TIME("`Write` of them", MPI_File_write_at(file, 0, out, CUBE, MPI_DOUBLE, IGNORE));
    TIME("`Read` of them", MPI_File_read_at(file, 0, in, CUBE, MPI_DOUBLE, IGNORE));
    MPI_File_close(&file);
}

static void windows(void) {
    MPI_Win window;
    void *memory;
    MPI_Win_create(in, 8 * DOUBLES, 8, MPI_INFO_NULL, WORLD, &window);
    TIME("lock, get 64 bytes and unlock, on memory from `malloc`",
         MPI_Win_lock(MPI_LOCK_SHARED, other, 0, window), MPI_Get(out, 8, MPI_DOUBLE, other, 0, 8, MPI_DOUBLE, window), MPI_Win_unlock(other, window));
    MPI_Win_lock_all(0, window);
    TIME("put 64 bytes there and flush", MPI_Put(out, 8, MPI_DOUBLE, other, 0, 8, MPI_DOUBLE, window), MPI_Win_flush(other, window));
    MPI_Request request;
    TIME("`Rget` 64 bytes there and wait", MPI_Rget(out, 8, MPI_DOUBLE, other, 0, 8, MPI_DOUBLE, window, &request), MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    MPI_Win_allocate(8 * DOUBLES, 8, MPI_INFO_NULL, WORLD, &memory, &window), MPI_Win_lock_all(0, window);
    TIME("put and flush, on memory from `Win_allocate`", MPI_Put(out, 8, MPI_DOUBLE, other, 0, 8, MPI_DOUBLE, window), MPI_Win_flush(other, window));
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    TIME("`Alloc_mem` of 1 MiB, filled and freed", MPI_Alloc_mem(8 * DOUBLES, MPI_INFO_NULL, &memory), memset(memory, 1, 8 * DOUBLES), MPI_Free_mem(memory));
    TIME("a window on a new page from `Alloc_mem`, made and freed", MPI_Alloc_mem(4096, MPI_INFO_NULL, &memory),
         MPI_Win_create(memory, 4096, 1, MPI_INFO_NULL, WORLD, &window), MPI_Win_free(&window), MPI_Free_mem(memory));
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    other = 1 - rank;
    out = memset(aligned_alloc(4096, ROOM), 0, ROOM), in = memset(aligned_alloc(4096, ROOM), 0, ROOM);
    datatypes(), reductions(), files(argv[1]), windows();
    return MPI_Finalize();
}
