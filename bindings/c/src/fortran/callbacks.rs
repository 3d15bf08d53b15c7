//! The predefined callbacks, which in Fortran are subroutines that a program can also call.

use std::ffi::c_int;

use super::Ref;
use crate::abi;

/// Defines copy callbacks that copy an attribute of this type, or drop the attribute if the type is
/// `()`.
macro_rules! copy_functions {
    ($value:ty: $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: Ref, _: Ref, _: Ref, old: Ref, new: Ref, flag: Ref, ierror: Ref) {
            // SAFETY: see the parent module.
            unsafe {
                new.set(old.value::<$value>());
                flag.set(c_int::from(size_of::<$value>() > 0));
                ierror.set_ierror(abi::SUCCESS);
            }
        }
    )+};
}

macro_rules! delete_functions {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: Ref, _: Ref, _: Ref, _: Ref, ierror: Ref) {
            // SAFETY: see the parent module.
            unsafe { ierror.set_ierror(abi::SUCCESS) }
        }
    )+};
}

/// Defines `MPI_CONVERSION_FN_NULL`, which is only compared by address, and fails if it is called.
macro_rules! conversion_functions {
    ($($name:ident)+) => {
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: Ref, _: Ref, _: Ref, _: Ref, _: Ref, _: Ref, ierror: Ref) {
            // SAFETY: see the parent module.
            unsafe { ierror.set_ierror(abi::ERR_CONVERSION) }
        })+

        pub fn is_null_conversion(subroutine: *const u8) -> bool {
            [$($name as *const u8),+].contains(&subroutine)
        }
    };
}

copy_functions!(c_int: mpi_dup_fn_);
copy_functions!(isize: mpi_comm_dup_fn_ mpi_type_dup_fn_ mpi_win_dup_fn_);
copy_functions!(():
    mpi_null_copy_fn_ mpi_comm_null_copy_fn_ mpi_type_null_copy_fn_ mpi_win_null_copy_fn_);
delete_functions!(
    mpi_null_delete_fn_ mpi_comm_null_delete_fn_ mpi_type_null_delete_fn_ mpi_win_null_delete_fn_);
#[cfg(abi = "standard")]
conversion_functions!(mpi_conversion_fn_null_ mpi_conversion_fn_null_c_);

// In the `mpi_f08` of MPICH and of Open MPI they are module procedures.
#[cfg(not(abi = "standard"))]
const _: () = {
    copy_functions!(isize:
        __mpi_f08_callbacks_MOD_mpi_comm_dup_fn __mpi_f08_callbacks_MOD_mpi_type_dup_fn
        __mpi_f08_callbacks_MOD_mpi_win_dup_fn);
    copy_functions!(():
        __mpi_f08_callbacks_MOD_mpi_comm_null_copy_fn __mpi_f08_callbacks_MOD_mpi_type_null_copy_fn
        __mpi_f08_callbacks_MOD_mpi_win_null_copy_fn);
    delete_functions!(
        __mpi_f08_callbacks_MOD_mpi_comm_null_delete_fn
        __mpi_f08_callbacks_MOD_mpi_type_null_delete_fn
        __mpi_f08_callbacks_MOD_mpi_win_null_delete_fn);
};
#[cfg(not(abi = "standard"))]
conversion_functions!(
    mpi_conversion_fn_null_ mpi_conversion_fn_null_c_ __mpi_f08_callbacks_MOD_mpi_conversion_fn_null
    __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c);
