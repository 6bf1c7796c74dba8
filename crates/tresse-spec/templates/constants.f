      integer, parameter :: MPI_VERSION = 5, MPI_SUBVERSION = 0
      integer, parameter :: MPI_ABI_VERSION = 1, MPI_ABI_SUBVERSION = 0
      integer, parameter :: MPI_STATUS_SIZE = 8
      integer, parameter :: MPI_SOURCE = 1, MPI_TAG = 2, MPI_ERROR = 3
      integer, parameter :: MPI_ADDRESS_KIND = 8, MPI_OFFSET_KIND = 8
      integer, parameter :: MPI_COUNT_KIND = 8, MPI_INTEGER_KIND = 4
      integer(8), parameter :: MPI_DISPLACEMENT_CURRENT = -1
      logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .false.
      logical, parameter :: MPI_ASYNC_PROTECTS_NONBLOCKING = .false.
! The library knows these by their addresses.
      integer MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC
      integer MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
      @STATUSES@
      integer MPI_ERRCODES_IGNORE(1)
      character MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1, 1)
      common /tresse_sentinels/ MPI_BOTTOM, MPI_IN_PLACE
      common /tresse_sentinels/ MPI_BUFFER_AUTOMATIC
      common /tresse_sentinels/ MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY
      common /tresse_sentinels/ MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE
      common /tresse_sentinels/ MPI_ERRCODES_IGNORE
      common /tresse_no_arguments/ MPI_ARGV_NULL, MPI_ARGVS_NULL
      external MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, MPI_DUP_FN
      external MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN
      external MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN
      external MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN
      external MPI_COMM_DUP_FN, MPI_TYPE_DUP_FN, MPI_WIN_DUP_FN
      external MPI_CONVERSION_FN_NULL
