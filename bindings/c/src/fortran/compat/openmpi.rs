//! The symbols of Open MPI's modules. Version 5 has its types in `mpi_types`, and earlier ones in
//! `mpi_f08_types`.

use super::*;

/// Each type has a routine for each array rank, or number of dimensions.
macro_rules! sizes {
    ($($type:ident = $bytes:literal),+ $(,)?) => {$(
        sizes!($type = $bytes: scalar r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 r13 r14 r15);
    )+};
    ($type:ident = $bytes:literal: $($rank:ident)+) => {$(
        sizeof!($bytes: "mpi_sizeof_", stringify!($type), "_", stringify!($rank), "_");
        sizeof!($bytes: "pmpi_sizeof_", stringify!($type), "_", stringify!($rank), "_");
    )+};
}
sizes! {
    character = 1, logical = 4, int8 = 1, int16 = 2, int32 = 4, int64 = 8, real32 = 4,
    real64 = 8, real128 = 16, complex32 = 8, complex64 = 16, complex128 = 32,
}

for_each_kind!(comparisons!("__mpi_types_MOD_ompi_", "_op_eq", "_op_ne"));
for_each_kind!(comparisons!("__mpi_f08_types_MOD_ompi_", "_op_eq", "_op_ne"));

type_descriptions!("mpi_types", "mpi_f08_types");

/// Before version 4.1, the handles were variables with the second name.
macro_rules! handle_variable {
    ($name:ident = $value:literal) => {
        variable!($value: "__mpi_f08_types_MOD_", stringify!($name));
        variable!($value: "ompi_f08_", stringify!($name));
    };
}
handle_variables!();
