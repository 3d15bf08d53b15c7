//! Extensions of MPICH and Open MPI, whose symbols a program may need in order to load.
//! `docs/binaries.md` lists them.

use std::ffi::c_int;

use convoy_core::bail;

use crate::{abi, entry};

/// Defines functions that ignore their arguments and raise `MPI_ERR_UNSUPPORTED_OPERATION`.
macro_rules! unsupported {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name() -> c_int {
            refuse(stringify!($name))
        }
    )+};
}

fn refuse(name: &'static str) -> c_int {
    entry::anytime(name, || {
        bail!(UnsupportedOperation, "this is an extension of {}, which Convoy lacks", abi::ABI.name)
    })
}

#[cfg(abi = "mpich")]
mod mpich {
    use super::*;

    unsupported! {
        MPIX_Allreduce_enqueue MPIX_Irecv_enqueue MPIX_Isend_enqueue MPIX_Recv_enqueue
        MPIX_Send_enqueue MPIX_Wait_enqueue MPIX_Waitall_enqueue MPIX_Info_set_hex
        MPIX_Stream_comm_create MPIX_Stream_create MPIX_Stream_free MPIX_Grequest_class_allocate
        MPIX_Grequest_class_create MPIX_Grequest_start MPIX_Allreduce_enqueue_c MPIX_Irecv_enqueue_c
        MPIX_Isend_enqueue_c MPIX_Recv_enqueue_c MPIX_Send_enqueue_c MPIX_Comm_get_stream
        MPIX_Stream_comm_create_multiplex MPIX_Stream_progress MPIX_Stream_irecv MPIX_Stream_irecv_c
        MPIX_Stream_isend MPIX_Stream_isend_c MPIX_Stream_recv MPIX_Stream_recv_c MPIX_Stream_send
        MPIX_Stream_send_c MPIX_Start_progress_thread MPIX_Stop_progress_thread MPIX_Async_get_state
        MPIX_Async_spawn MPIX_Async_start MPIX_Request_is_complete MPIX_Comm_test_threadcomm
        MPIX_Threadcomm_finish MPIX_Threadcomm_free MPIX_Threadcomm_init MPIX_Threadcomm_start
        MPIX_Type_iov MPIX_Type_iov_len MPIX_Session_create_errhandler_x MPIX_Delete_error_class
        MPIX_Delete_error_code MPIX_Delete_error_string
    }

    // MPICH's library of C++ bindings imports these, for error handlers and attribute keys.
    unsupported! {
        MPII_Errhandler_set_cxx MPII_Keyval_set_proxy MPIX_Comm_create_errhandler_x
        MPIX_File_create_errhandler_x MPIX_Win_create_errhandler_x
    }
}

#[cfg(abi = "openmpi")]
mod openmpi {
    use super::*;

    // Open MPI 5 has this function, and the standard does not.
    unsupported!(MPI_Session_set_info PMPI_Session_set_info);

    unsupported!(OMPI_Affinity_str);

    // This is the placeholder that `ompi_op_set_cxx_callback` replaces in an operation.
    unsupported!(ompi_mpi_cxx_op_intercept);
}
