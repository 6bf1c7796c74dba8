/* MPI-IO in the current directory. It leaves the files "interleaved" and "ordered" to be compared with another MPI's. */
#include "check.h"

enum { ROWS = 150000 };

static MPI_File open_file(const char *name) {
    MPI_File file;
    CHECK(MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

/* Each rank has one column. With `gap`, one more column stays as it was. */
static void columns(int gap) {
    MPI_File file = open_file("interleaved");
    MPI_Status status;
    uint32_t *out = ints(ROWS, 1), *back = ints(ROWS + 5, 2);
    int count;
    for (int i = 0; i < ROWS; i++) out[i] = mix(rank, i, gap);
    /* Past the end of a file, MPICH fills gaps with whatever is in its buffer. */
    MPI_File_set_size(file, 12 + 4 * ((ROWS - 1) * (size + gap) + size));
    MPI_File_set_view(file, 12 + 4 * rank, MPI_UNSIGNED, spaced(size + gap), "native", MPI_INFO_NULL);
    MPI_File_write_all(file, out, ROWS, MPI_UNSIGNED, &status);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at_all(file, 0, back, ROWS + 5 * is_on_tresse(), spaced(2), &status);
    MPI_Get_count(&status, MPI_UNSIGNED, &count);
    CHECK(count == ROWS);
    for (int i = 0; i < ROWS; i++) CHECK(back[2 * i] == out[i] && !back[2 * i + 1]);
    MPI_File_read_at(file, 10, back, 3, MPI_UNSIGNED, &status);
    CHECK(!memcmp(back, out + 10, 12));
    MPI_File_close(&file), free(out), free(back);
}

/* The same with no collective call, while the file grows. */
static void columns_alone(void) {
    MPI_File file;
    uint32_t *out = ints(ROWS, 1);
    for (int i = 0; i < ROWS; i++) out[i] = mix(rank, i, 2);
    if (rank == 0) remove("alone");
    MPI_Barrier(WORLD);
    MPI_File_open(WORLD, "alone", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 4 * rank, MPI_UNSIGNED, spaced(size), "native", MPI_INFO_NULL);
    for (int i = 0; i < ROWS; i += 500) CHECK(MPI_File_write(file, out + i, 500, MPI_UNSIGNED, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_File_close(&file), MPI_Barrier(WORLD), free(out);
    FILE *written = fopen("alone", "r");
    uint32_t word;
    int count = 0;
    for (; fread(&word, 4, 1, written); count++) CHECK(word == mix(count % size, count / size, 2));
    CHECK(count == ROWS * size);
    fclose(written);
}

static void short_runs_on_a_full_disk(void) {
    MPI_File file;
    MPI_File_open(WORLD, "too-long", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_UNSIGNED, spaced(4), "native", MPI_INFO_NULL);
    CHECK(MPI_File_write(file, ints(ROWS, 1), ROWS, MPI_UNSIGNED, MPI_STATUS_IGNORE) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file);
}

static void shared_pointer(void) {
    MPI_File file = open_file("ordered");
    MPI_Offset position;
    uint32_t word = rank + 1;
    MPI_File_set_view(file, 0, MPI_UNSIGNED, MPI_UNSIGNED, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &word, 1, MPI_UNSIGNED, MPI_STATUS_IGNORE);
    word = 9;
    MPI_File_write_shared(file, &word, 1, MPI_UNSIGNED, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_get_position_shared(file, &position);
    CHECK(position == 2 * size);
    MPI_File_set_view(file, 8 * size, MPI_UNSIGNED, MPI_UNSIGNED, "external32", MPI_INFO_NULL);
    MPI_File_write_at(file, rank, &word, 1, MPI_UNSIGNED, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void failures(void) {
    MPI_File file;
    uint32_t *out = ints(ROWS, 1);
    CHECK(MPI_File_open(WORLD, "missing/file", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file) == MPI_ERR_NO_SUCH_FILE);
    CHECK(MPI_File_open(WORLD, "ordered", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_ERR_FILE_EXISTS);
    CHECK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    CHECK(MPI_File_write(file, out, 1, MPI_UNSIGNED, MPI_STATUS_IGNORE) == MPI_ERR_NO_SPACE);
    /* All of it lies in one rank's block, but every rank must hear of the failure. */
    MPI_File_set_view(file, 4 * rank, MPI_UNSIGNED, spaced(size), "native", MPI_INFO_NULL);
    CHECK(MPI_File_write_all(file, out, 100, MPI_UNSIGNED, MPI_STATUS_IGNORE) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file), free(out);
}

int main(int argc, char **argv) {
    start();
    if (argc > 1 && !strcmp(argv[1], "full")) return short_runs_on_a_full_disk(), finish();
    columns(0), columns(1), columns_alone(), shared_pointer();
    if (is_on_tresse()) failures();
    return finish();
}
