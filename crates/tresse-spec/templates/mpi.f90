! Tresse's mpi module. It holds no code, so only its .mod file is needed.
module mpi
implicit none
@CONSTANTS@
interface
@INTERFACES@
end interface
interface MPI_Sizeof
@SIZEOF@
end interface
end module
