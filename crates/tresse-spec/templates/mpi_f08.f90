! Tresse's mpi_f08 module. It holds no code, so only its .mod file is needed.
module mpi_f08
use, intrinsic :: iso_c_binding, only: C_INT, C_PTR
implicit none
private :: C_INT, C_PTR
type, bind(C) :: MPI_Status
integer(C_INT) :: MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(5)
end type
@HANDLES@
@CONSTANTS@
external MPI_CONVERSION_FN_NULL_C
@INTERFACES@
interface MPI_Sizeof
@SIZEOF@
end interface
interface
subroutine MPI_F_sync_reg(buf)
!GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
!DIR$ IGNORE_TKR buf
type(*) :: buf(*)
end subroutine
subroutine MPI_Status_f2f08(f_status, f08_status, ierror)
import
integer :: f_status(*)
type(MPI_Status) :: f08_status
integer, optional :: ierror
end subroutine
subroutine MPI_Status_f082f(f08_status, f_status, ierror)
import
type(MPI_Status) :: f08_status
integer :: f_status(*)
integer, optional :: ierror
end subroutine
end interface
abstract interface
subroutine MPI_User_function(invec, inoutvec, len, datatype)
import
type(C_PTR), value :: invec, inoutvec
integer :: len
type(MPI_Datatype) :: datatype
end subroutine
subroutine MPI_User_function_c(invec, inoutvec, len, datatype)
import
type(C_PTR), value :: invec, inoutvec
integer(8) :: len
type(MPI_Datatype) :: datatype
end subroutine
subroutine MPI_Grequest_query_function(extra_state, status, ierror)
import
integer(8) :: extra_state
type(MPI_Status) :: status
integer :: ierror
end subroutine
subroutine MPI_Grequest_free_function(extra_state, ierror)
integer(8) :: extra_state
integer :: ierror
end subroutine
subroutine MPI_Grequest_cancel_function(extra_state, complete, ierror)
integer(8) :: extra_state
logical :: complete
integer :: ierror
end subroutine
subroutine MPI_Datarep_extent_function(datatype, extent, extra_state, ierror)
import
type(MPI_Datatype) :: datatype
integer(8) :: extent, extra_state
integer :: ierror
end subroutine
@CALLBACKS@
end interface
end module
