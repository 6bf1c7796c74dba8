! What Fortran passes differently from C: sentinels, strings, logicals, indices and callbacks.
program bindings
#ifdef WITH_MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: rank, ranks, e, total, op, key, copy, found, length, word, status(MPI_STATUS_SIZE), requests(2)
  integer(MPI_ADDRESS_KIND) :: attribute, state
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  character(MPI_MAX_OBJECT_NAME) :: name
  double precision :: values(2)
  logical :: flag
  external :: keep_last, native_extent

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)

  values = [1d0, dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, e)
  if (nint(values(1)) /= ranks .or. MPI_Wtime() < 0) error stop 'in place'
  call MPI_Op_create(keep_last, .false., op, e)
  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
  if (total /= ranks - 1) error stop 'user operation'

#ifndef WITH_MODULE
  ! MPICH allows constants here.
  call MPI_Get_library_version(version, length, e)
  if (version(1:6) == 'Tresse') call MPI_Type_commit(MPI_INTEGER, e)
  if (version(1:6) == 'Tresse') call MPI_Wait(MPI_REQUEST_NULL, status, e)
#endif
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(word, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, requests(2), e)
  call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 7, MPI_COMM_WORLD, e)
  call MPI_Waitany(2, requests, found, status, e)
  if (found /= 2 .or. status(MPI_TAG) /= 7 .or. status(MPI_SOURCE) /= mod(rank + ranks - 1, ranks)) error stop 'status'
  call MPI_Sendrecv(rank, 1, MPI_INTEGER, rank, 8, word, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, e)
  if (word /= rank .or. status(MPI_TAG) /= 8 .or. status(MPI_SOURCE) /= rank) error stop 'exchange'
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
  call MPI_Wait(requests(2), MPI_STATUS_IGNORE, e)
  if (MPI_STATUS_IGNORE(MPI_TAG) /= 0) error stop 'an ignored status was written'

  state = 0
  attribute = 2_MPI_ADDRESS_KIND**40
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, state, e)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, attribute, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
  call MPI_Comm_get_attr(copy, key, state, flag, e)
  if (.not. flag .or. state /= attribute) error stop 'attribute'
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, attribute, flag, e)
  if (.not. flag .or. attribute < 32767 .or. attribute > huge(0)) error stop 'predefined attribute'

  call MPI_Comm_set_name(copy, 'a copy   ', e)
  call MPI_Comm_get_name(copy, name, length, e)
  if (name /= 'a copy' .or. length /= 6) error stop 'string'
  call MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN, e)
  call MPI_Bcast(word, 1, MPI_INTEGER, ranks, copy, e)
  if (e /= MPI_ERR_ROOT) error stop 'error class'

  ! MPICH 4's module lacks this null. Some MPIs take no representation at all, but none may take it for a conversion.
#ifndef WITH_MODULE
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN, e)
  call MPI_Register_datarep('plain', MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, native_extent, state, found)
  call MPI_Error_class(found, word, e)
  if (word == MPI_ERR_CONVERSION) error stop 'no conversion'
#endif
#ifdef WITH_MODULE
  call MPI_Sizeof(values, length, e)
  if (length /= 8) error stop 'size'
#endif

  call MPI_Get_library_version(version, length, e)
  call MPI_Finalize(e)
  if (rank == 0) print '(2a)', 'ok on ', version(1:6)
end program

subroutine keep_last(first, second, length, datatype)
  implicit none
  include 'mpif.h'
  integer :: length, datatype, first(length), second(length)
  if (datatype /= MPI_INTEGER .or. any(first >= second)) error stop 'operands'
end subroutine

subroutine native_extent(datatype, extent, state, error)
  integer :: datatype, error
  integer(8) :: extent, state, lower
  call MPI_Type_get_extent(datatype, lower, extent, error)
end subroutine
