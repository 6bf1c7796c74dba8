! The calls of translation.c, from Fortran. Prints "case value unit"; lower is better.
program translation
  implicit none
  include 'mpif.h'
  integer, parameter :: rounds = 200, calls = 20000, batch = 200
  integer :: word = 0, error, round, i, j, ended(MPI_STATUS_SIZE), requests(batch)
  double precision :: seconds(4), least(4) = huge(1d0), start, started
  character(6), parameter :: names(4) = ['call  ', 'status', 'start ', 'wait  ']

  call MPI_Init(error)
  do round = 1, rounds
    seconds = 0
    start = MPI_Wtime()
    do i = 1, calls, 2
      call MPI_Send(word, 1, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, error)
      call MPI_Recv(word, 1, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end do
    seconds(1) = MPI_Wtime() - start
    start = MPI_Wtime()
    do i = 1, calls
      call MPI_Recv(word, 1, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, ended, error)
    end do
    seconds(2) = MPI_Wtime() - start
    do j = 1, calls, batch
      start = MPI_Wtime()
      do i = 1, batch, 2
        call MPI_Isend(word, 1, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, requests(i), error)
        call MPI_Irecv(word, 1, MPI_INTEGER, MPI_PROC_NULL, 1, MPI_COMM_WORLD, requests(i + 1), error)
      end do
      started = MPI_Wtime()
      do i = 1, batch
        call MPI_Wait(requests(i), MPI_STATUS_IGNORE, error)
      end do
      seconds(3:4) = seconds(3:4) + [started - start, MPI_Wtime() - started]
    end do
    least = min(least, seconds)
  end do
  print '(a, f9.3, " ns")', (names(i), least(i) * 1d9 / calls, i = 1, 4)
  call MPI_Finalize(error)
end program
