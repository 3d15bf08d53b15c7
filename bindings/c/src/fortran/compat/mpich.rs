//! The symbols of MPICH's modules. Its `mpi` and `mpi_f08` each have types of their own.

use super::*;

/// In `mpi`, each type has a routine for a scalar and one for an array.
macro_rules! sizes {
    ($($type:ident = $bytes:literal),+) => {$(
        sizeof!($bytes: "__mpi_sizeofs_MOD_mpi_sizeof_", stringify!($type));
        sizeof!($bytes: "__mpi_sizeofs_MOD_mpi_sizeof_", stringify!($type), "v");
    )+};
}
sizes!(ch1 = 1, l4 = 4, i1 = 1, i2 = 2, i4 = 4, i8 = 8, r4 = 4, r8 = 8, cx8 = 8, cx16 = 16);
// These are the names in MPICH 4.0.
sizes!(ch = 1, l = 4, i = 4, r = 4, d = 8, cx = 8);

macro_rules! f08_sizes {
    ($($type:ident = $bytes:literal),+ $(,)?) => {$(
        sizeof!($bytes: "__mpi_f08_types_MOD_mpi_sizeof_", stringify!($type));
    )+};
}
f08_sizes! {
    character = 1, logical = 4, xint8 = 1, xint16 = 2, xint32 = 4, xint64 = 8, xreal32 = 4,
    xreal64 = 8, xreal128 = 16, xcomplex32 = 8, xcomplex64 = 16, xcomplex128 = 32,
}

for_each_kind!(comparisons!("__mpi_constants_MOD_", "eq", "neq"));
comparisons!("__mpi_constants_MOD_", "eq", "neq": stream);
for_each_kind!(comparisons!("__mpi_f08_types_MOD_mpi_", "_eq", "_neq"));
// MPICH also compares a handle with an integer.
for_each_kind!(comparisons!("__mpi_f08_types_MOD_mpi_", "_f08_eq_f", "_f08_neq_f"));
for_each_kind!(comparisons!("__mpi_f08_types_MOD_mpi_", "_f_eq_f08", "_f_neq_f08"));

type_descriptions!("mpi_constants", "mpi_f08_types");

macro_rules! handle_variable {
    ($name:ident = $value:literal) => {
        variable!($value: "__mpi_f08_compile_constants_MOD_", stringify!($name));
    };
}
handle_variables!();
