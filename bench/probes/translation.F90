! The calls of translation.c that every Fortran binding has. Prints "case value unit"; lower is better.
! With WITH_F08 defined it uses the mpi_f08 module.
#ifdef WITH_F08
#define HANDLE(kind) type(kind)
#define STATUS type(MPI_Status)
#else
#define HANDLE(kind) integer
#define STATUS integer, dimension(MPI_STATUS_SIZE)
#endif
#define TO word, 1, datatype, MPI_PROC_NULL, 1
#define FROM other, 1, datatype, MPI_PROC_NULL, wanted
#define TO_AND_FROM TO, MPI_PROC_NULL, wanted
#define MATCHED other, 1, datatype, messages(i)
#define CASE(name, operations, before, after, routine) \
  seconds = 0; do j = 1, calls, batch; call before; start = MPI_Wtime(); do i = 1, batch; call routine; end do; \
  seconds = seconds + (MPI_Wtime() - start); call after; end do; call note(name, seconds / operations)

program translation
#ifdef WITH_F08
  use mpi_f08
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer, parameter :: rounds = 50, calls = 4000, batch = 200
  integer :: error, wanted = 1, word = 0, other = 0, round, place
  double precision :: least(100)
  character(:), allocatable :: prefix
  HANDLE(MPI_Datatype) :: datatype
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Request) :: requests(batch)
  HANDLE(MPI_Message) :: messages(batch)

  call MPI_Init(error)
  datatype = MPI_INTEGER
  comm = MPI_COMM_WORLD
  prefix = ''
  call report_calls
  call MPI_Type_contiguous(1, MPI_INTEGER, datatype, error)
  call MPI_Type_commit(datatype, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  wanted = MPI_ANY_TAG
  prefix = 'made_'
  call report_calls
  call MPI_Type_free(datatype, error)
  call MPI_Comm_free(comm, error)
  call MPI_Finalize(error)

contains

  subroutine report_calls
    least = huge(1d0)
    do round = 1, rounds
      place = 0
      call time_each
    end do
  end subroutine

  subroutine note(name, seconds)
    character(*), intent(in) :: name
    double precision, intent(in) :: seconds
    place = place + 1
    least(place) = min(least(place), seconds)
    if (round == rounds) print '(2a, f9.3, " ns")', prefix, name, least(place) * 1d9 / calls
  end subroutine

  subroutine time_each
    integer :: i, j
    STATUS :: ended
    double precision :: seconds, start

    CASE('Send', 1, nothing, nothing, MPI_Send(TO, comm, error))
    CASE('Bsend', 1, nothing, nothing, MPI_Bsend(TO, comm, error))
    CASE('Rsend', 1, nothing, nothing, MPI_Rsend(TO, comm, error))
    CASE('Ssend', 1, nothing, nothing, MPI_Ssend(TO, comm, error))
    CASE('Recv', 1, nothing, nothing, MPI_Recv(FROM, comm, MPI_STATUS_IGNORE, error))
    CASE('Recv_status', 1, nothing, nothing, MPI_Recv(FROM, comm, ended, error))
    CASE('Mrecv', 1, match, nothing, MPI_Mrecv(MATCHED, MPI_STATUS_IGNORE, error))
    CASE('Mrecv_status', 1, match, nothing, MPI_Mrecv(MATCHED, ended, error))
    CASE('Sendrecv', 2, nothing, nothing, MPI_Sendrecv(TO, FROM, comm, MPI_STATUS_IGNORE, error))
    CASE('Sendrecv_status', 2, nothing, nothing, MPI_Sendrecv(TO, FROM, comm, ended, error))
    CASE('Sendrecv_replace', 2, nothing, nothing, MPI_Sendrecv_replace(TO_AND_FROM, comm, MPI_STATUS_IGNORE, error))
    CASE('Sendrecv_replace_status', 2, nothing, nothing, MPI_Sendrecv_replace(TO_AND_FROM, comm, ended, error))
    CASE('Isend', 1, nothing, wait_for_all, MPI_Isend(TO, comm, requests(i), error))
    CASE('Ibsend', 1, nothing, wait_for_all, MPI_Ibsend(TO, comm, requests(i), error))
    CASE('Irsend', 1, nothing, wait_for_all, MPI_Irsend(TO, comm, requests(i), error))
    CASE('Issend', 1, nothing, wait_for_all, MPI_Issend(TO, comm, requests(i), error))
    CASE('Irecv', 1, nothing, wait_for_all, MPI_Irecv(FROM, comm, requests(i), error))
    CASE('Imrecv', 1, match, wait_for_all, MPI_Imrecv(MATCHED, requests(i), error))
    CASE('Start', 1, prepare, free_all, MPI_Start(requests(i), error))
    CASE('Startall', 1, prepare, free_all, MPI_Startall(1, requests(i:i), error))
    CASE('Wait', 1, begin, nothing, MPI_Wait(requests(i), MPI_STATUS_IGNORE, error))
    CASE('Wait_status', 1, begin, nothing, MPI_Wait(requests(i), ended, error))
  end subroutine

  subroutine nothing
  end subroutine

  subroutine wait_for_all
    call MPI_Waitall(batch, requests, MPI_STATUSES_IGNORE, error)
  end subroutine

  subroutine match
    integer :: i
    do i = 1, batch
      call MPI_Mprobe(MPI_PROC_NULL, wanted, comm, messages(i), MPI_STATUS_IGNORE, error)
    end do
  end subroutine

  subroutine begin
    integer :: i
    do i = 1, batch, 2
      call MPI_Isend(TO, comm, requests(i), error)
      call MPI_Irecv(FROM, comm, requests(i + 1), error)
    end do
  end subroutine

  subroutine prepare
    integer :: i
    do i = 1, batch, 2
      call MPI_Send_init(TO, comm, requests(i), error)
      call MPI_Recv_init(FROM, comm, requests(i + 1), error)
    end do
  end subroutine

  subroutine free_all
    integer :: i
    call wait_for_all
    do i = 1, batch
      call MPI_Request_free(requests(i), error)
    end do
  end subroutine
end program
