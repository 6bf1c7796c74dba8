! The mpi_f08 module: typed handles, optional errors, sentinels, callbacks and array sections.
module operations
  use mpi_f08
  use, intrinsic :: iso_c_binding
contains
  subroutine larger(first, second, count, datatype)
    type(c_ptr), value :: first, second
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:), b(:)
    if (datatype /= MPI_INTEGER) error stop 'datatype'
    call c_f_pointer(first, a, [count])
    call c_f_pointer(second, b, [count])
    b = max(a, b)
  end subroutine

  subroutine native_extent(datatype, extent, state, error)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state, lower
    integer :: error
    call MPI_Type_get_extent(datatype, lower, extent, error)
  end subroutine
end module

program modern
  use operations
  implicit none
  integer :: rank, size, error, length, total, grid(3, 4), row(4), copy(3, 4), i
  integer(MPI_ADDRESS_KIND) :: bytes
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: name
  type(MPI_Comm) :: comm
  type(MPI_Op) :: op
  type(MPI_Status) :: status
  type(MPI_Request) :: request
  type(MPI_Message) :: message
  type(MPI_Datatype) :: absolute
  type(MPI_Win) :: win
  type(c_ptr) :: base
  integer, pointer :: word
  class(*), allocatable :: anything, other

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  if (error /= MPI_SUCCESS .or. comm == MPI_COMM_WORLD) error stop 'dup'
  call MPI_Comm_rank(comm, rank)
  call MPI_Comm_size(comm, size)
  total = rank
  call MPI_Op_create(larger, .true., op)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, comm)
  if (total /= size - 1) error stop 'allreduce'

  grid = reshape([(i, i = 1, 12)], [3, 4])
  call MPI_Sendrecv(grid(2, :), 4, MPI_INTEGER, rank, 7, row, 4, MPI_INTEGER, rank, 7, comm, status)
  if (any(row /= [2, 5, 8, 11]) .or. status%MPI_TAG /= 7) error stop 'section'
  call MPI_Sendrecv(row, 4, MPI_INTEGER, rank, 7, grid(3, :), 4, MPI_INTEGER, rank, 7, comm, MPI_STATUS_IGNORE)
  if (any(grid(3, :) /= row) .or. grid(1, 2) /= 4) error stop 'section'

  call MPI_Get_address(grid, bytes)
  call MPI_Type_create_hindexed(1, [12], [bytes], MPI_INTEGER, absolute)
  call MPI_Type_commit(absolute)
  ! Behind the adapter, a handle's first use takes another way than the next.
  do i = 1, 3
    grid(3, 4) = i
    call MPI_F_sync_reg(grid)
    call MPI_Isend(MPI_BOTTOM, 1, absolute, rank, i, comm, request)
    call MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, message, MPI_STATUS_IGNORE)
    call MPI_Mrecv(copy, 12, MPI_INTEGER, message, status)
    if (any(copy /= grid) .or. status%MPI_TAG /= i .or. message /= MPI_MESSAGE_NULL) error stop 'bottom'
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(row, 4, MPI_INTEGER, rank, 7, copy(1:2, 1:2), 4, MPI_INTEGER, rank, 7, comm, status)
    if (any(copy(1:2, 2) /= row(3:4)) .or. copy(3, 1) /= grid(3, 1) .or. request /= MPI_REQUEST_NULL) error stop 'columns'
  end do

#ifdef WITH_LARGE_COUNTS
  call MPI_Bcast(row, 4_MPI_COUNT_KIND, MPI_INTEGER, 0, comm)
#endif

  allocate (anything, source=comm)
  allocate (other, source=op)
  if (transfer(anything, 0) /= comm%MPI_VAL .or. same_type_as(anything, other)) error stop 'type of a handle'
  deallocate (anything)
  allocate (anything, source=status)
  if (storage_size(anything) /= storage_size(status)) error stop 'size of a status'

  ! MPICH 4.0 misplaces the parts of a window that is shorter than 16 bytes.
  bytes = 16
#ifndef WITHOUT_DATAREP
  call MPI_Register_datarep('plain', MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, native_extent, bytes, error)
  if (error /= MPI_SUCCESS) error stop 'no conversion'
#endif
  call MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, comm, base, win)
  call c_f_pointer(base, word)
  bytes = 0
  call MPI_Win_fence(0, win)
  call MPI_Put(total, 1, MPI_INTEGER, mod(rank + 1, size), bytes, 1, MPI_INTEGER, win)
  call MPI_Win_fence(0, win)
  call MPI_F_sync_reg(word)
  if (word /= total) error stop 'put'
  call MPI_Win_free(win)

  call MPI_Get_library_version(name, length)
  call MPI_Finalize()
  if (rank == 0) print '(2a)', 'ok on ', name(1:6)
end program
