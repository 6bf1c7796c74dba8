//! The family's extensions that Tresse lacks. Those for fault tolerance are left out: mpi4py looks whether they
//! are there, and emulates them if not.

use crate::Mpich;
use std::ffi::c_int;
use tresse_front::{Abi, export, functions, unbuilt};

// These two only ask, and a program would take an error's code for the answer.
export!(is_complete => MPIX_Request_is_complete);
export!(is_thread_communicator => MPIX_Comm_test_threadcomm);

extern "C" fn is_complete(request: c_int) -> c_int {
    let mut is_complete = 0;
    // SAFETY: the standard's arguments.
    unsafe {
        functions::Request_get_status::<Mpich>(request, &mut is_complete, Mpich::sentinels().status_ignore.cast())
    };
    is_complete
}

extern "C" fn is_thread_communicator(_comm: c_int, answer: &mut c_int) -> c_int {
    *answer = 0;
    tresse_standard::SUCCESS
}

unbuilt!(Mpich: MPIX_Stream_create MPIX_Stream_free MPIX_Stream_comm_create MPIX_Stream_comm_create_multiplex
    MPIX_Comm_get_stream MPIX_Stream_progress MPIX_Start_progress_thread MPIX_Stop_progress_thread MPIX_Info_set_hex
    MPIX_Stream_send MPIX_Stream_send_c MPIX_Stream_isend MPIX_Stream_isend_c
    MPIX_Stream_recv MPIX_Stream_recv_c MPIX_Stream_irecv MPIX_Stream_irecv_c);
unbuilt!(Mpich: MPIX_Send_enqueue MPIX_Send_enqueue_c MPIX_Isend_enqueue MPIX_Isend_enqueue_c
    MPIX_Recv_enqueue MPIX_Recv_enqueue_c MPIX_Irecv_enqueue MPIX_Irecv_enqueue_c
    MPIX_Wait_enqueue MPIX_Waitall_enqueue MPIX_Allreduce_enqueue MPIX_Allreduce_enqueue_c);
unbuilt!(Mpich: MPIX_Threadcomm_init MPIX_Threadcomm_start MPIX_Threadcomm_finish MPIX_Threadcomm_free);
unbuilt!(Mpich: MPIX_Grequest_start MPIX_Grequest_class_create MPIX_Grequest_class_allocate
    MPIX_Async_start MPIX_Async_spawn MPIX_Async_get_state);
unbuilt!(Mpich: MPIX_Type_iov MPIX_Type_iov_len MPIX_Session_create_errhandler_x);
unbuilt!(Mpich: MPIX_Win_create_notify MPIX_Win_free_notify MPIX_Win_get_notify MPIX_Win_set_notify
    MPIX_Win_get_notify_request MPIX_Get_notify MPIX_Get_notify_c MPIX_Put_notify MPIX_Put_notify_c);
