! The calls of translation.c, from Fortran. Prints "case value unit"; lower is better.
program translation
  implicit none
  include 'mpif.h'
  integer :: error, derived, duplicate

  call MPI_Init(error)
  call report_calls('', MPI_INTEGER, MPI_COMM_WORLD, 1)
  call MPI_Type_contiguous(1, MPI_INTEGER, derived, error)
  call MPI_Type_commit(derived, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, duplicate, error)
  call report_calls('made_', derived, duplicate, MPI_ANY_TAG)
  call MPI_Type_free(derived, error)
  call MPI_Comm_free(duplicate, error)
  call MPI_Finalize(error)

contains

  subroutine report_calls(prefix, type, comm, wanted)
    character(*), intent(in) :: prefix
    integer, intent(in) :: type, comm, wanted
    integer, parameter :: rounds = 100, calls = 20000, batch = 200
    character(8), parameter :: names(5) = ['call    ', 'status  ', 'exchange', 'start   ', 'wait    ']
    integer :: word = 0, other = 0, round, i, j, ended(MPI_STATUS_SIZE), requests(batch)
    double precision :: seconds(5), least(5), start, started

    least = huge(1d0)
    do round = 1, rounds
      seconds = 0
      start = MPI_Wtime()
      do i = 1, calls, 2
        call MPI_Send(word, 1, type, MPI_PROC_NULL, 1, comm, error)
        call MPI_Recv(word, 1, type, MPI_PROC_NULL, wanted, comm, MPI_STATUS_IGNORE, error)
      end do
      seconds(1) = MPI_Wtime() - start
      start = MPI_Wtime()
      do i = 1, calls
        call MPI_Recv(word, 1, type, MPI_PROC_NULL, wanted, comm, ended, error)
      end do
      seconds(2) = MPI_Wtime() - start
      start = MPI_Wtime()
      do i = 1, calls, 2
        call MPI_Sendrecv(word, 1, type, MPI_PROC_NULL, 1, other, 1, type, MPI_PROC_NULL, wanted, comm, ended, error)
      end do
      seconds(3) = MPI_Wtime() - start
      do j = 1, calls, batch
        start = MPI_Wtime()
        do i = 1, batch, 2
          call MPI_Isend(word, 1, type, MPI_PROC_NULL, 1, comm, requests(i), error)
          call MPI_Irecv(word, 1, type, MPI_PROC_NULL, wanted, comm, requests(i + 1), error)
        end do
        started = MPI_Wtime()
        do i = 1, batch
          call MPI_Wait(requests(i), MPI_STATUS_IGNORE, error)
        end do
        seconds(4:5) = seconds(4:5) + [started - start, MPI_Wtime() - started]
      end do
      least = min(least, seconds)
    end do
    print '(2a, f9.3, " ns")', (prefix, names(i), least(i) * 1d9 / calls, i = 1, 5)
  end subroutine
end program
