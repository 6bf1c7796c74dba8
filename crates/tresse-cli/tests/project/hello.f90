program hello
  use mpi
  character(len=MPI_MAX_LIBRARY_VERSION_STRING) :: name
  integer :: length, error
  call MPI_Init(error)
  call MPI_Get_library_version(name, length, error)
  print '(a)', name(1:6)
  call MPI_Finalize(error)
end program
