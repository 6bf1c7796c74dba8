/* Transforms a matrix with FFTW, and prints a weighted sum of the spectrum. */
#include <fftw3-mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    enum { ROWS = 250, COLUMNS = 192 };
    ptrdiff_t rows, first;
    double sum = 0;
    MPI_Init(&argc, &argv), fftw_mpi_init();
    fftw_complex *data = fftw_alloc_complex(fftw_mpi_local_size_2d(ROWS, COLUMNS, MPI_COMM_WORLD, &rows, &first));
    fftw_plan plan = fftw_mpi_plan_dft_2d(ROWS, COLUMNS, data, data, MPI_COMM_WORLD, FFTW_FORWARD, FFTW_MEASURE);
    for (ptrdiff_t i = 0, at = first * COLUMNS; i < rows * COLUMNS; i++, at++) data[i][0] = at * at % 17, data[i][1] = at % 5;
    fftw_execute(plan);
    for (ptrdiff_t i = 0, at = first * COLUMNS; i < rows * COLUMNS; i++, at++) sum += data[i][0] * (at % 7) + data[i][1] * (at % 11);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (first == 0) printf("result %.6f\n", sum);
    return MPI_Finalize();
}
