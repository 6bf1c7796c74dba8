! Tresse's MPI for Fortran, in fixed or free form.
@CONSTANTS@
      double precision, external :: MPI_WTIME, PMPI_WTIME
      double precision, external :: MPI_WTICK, PMPI_WTICK
      integer(8), external :: MPI_AINT_ADD, MPI_AINT_DIFF
