//! Open MPI's predefined objects, whose addresses are its handles.

use crate::Constant;

/// Calls the macro `$then` with, for each kind of handle, its C type, its null handle, the size of
/// its objects, and those objects in the order of their Fortran integers.
#[macro_export]
macro_rules! openmpi_objects {
    ($then:ident) => { $then! {
        "MPI_Comm" with COMM_NULL of 512 {
            COMM_WORLD = ompi_mpi_comm_world, COMM_SELF = ompi_mpi_comm_self,
            COMM_NULL = ompi_mpi_comm_null,
        }
        "MPI_Datatype" with DATATYPE_NULL of 512 {
            DATATYPE_NULL = ompi_mpi_datatype_null, BYTE = ompi_mpi_byte, PACKED = ompi_mpi_packed,
            UB = ompi_mpi_ub, LB = ompi_mpi_lb, CHARACTER = ompi_mpi_character,
            LOGICAL = ompi_mpi_logical, INTEGER = ompi_mpi_integer, INTEGER1 = ompi_mpi_integer1,
            INTEGER2 = ompi_mpi_integer2, INTEGER4 = ompi_mpi_integer4, INTEGER8 = ompi_mpi_integer8,
            INTEGER16 = ompi_mpi_integer16, REAL = ompi_mpi_real, REAL4 = ompi_mpi_real4,
            REAL8 = ompi_mpi_real8, REAL16 = ompi_mpi_real16, DOUBLE_PRECISION = ompi_mpi_dblprec,
            COMPLEX = ompi_mpi_cplex, COMPLEX8 = ompi_mpi_complex8, COMPLEX16 = ompi_mpi_complex16,
            COMPLEX32 = ompi_mpi_complex32, DOUBLE_COMPLEX = ompi_mpi_dblcplex,
            TWO_REAL = ompi_mpi_2real, TWO_DOUBLE_PRECISION = ompi_mpi_2dblprec,
            TWO_INTEGER = ompi_mpi_2integer, TWO_COMPLEX = ompi_mpi_2cplex,
            TWO_DOUBLE_COMPLEX = ompi_mpi_2dblcplex, REAL2 = ompi_mpi_real2,
            LOGICAL1 = ompi_mpi_logical1, LOGICAL2 = ompi_mpi_logical2, LOGICAL4 = ompi_mpi_logical4,
            LOGICAL8 = ompi_mpi_logical8, WCHAR = ompi_mpi_wchar, CHAR = ompi_mpi_char,
            UNSIGNED_CHAR = ompi_mpi_unsigned_char, SIGNED_CHAR = ompi_mpi_signed_char,
            SHORT = ompi_mpi_short, UNSIGNED_SHORT = ompi_mpi_unsigned_short, INT = ompi_mpi_int,
            UNSIGNED = ompi_mpi_unsigned, LONG = ompi_mpi_long, UNSIGNED_LONG = ompi_mpi_unsigned_long,
            LONG_LONG = ompi_mpi_long_long_int, UNSIGNED_LONG_LONG = ompi_mpi_unsigned_long_long,
            FLOAT = ompi_mpi_float, DOUBLE = ompi_mpi_double, LONG_DOUBLE = ompi_mpi_long_double,
            FLOAT_INT = ompi_mpi_float_int, DOUBLE_INT = ompi_mpi_double_int,
            LONG_DOUBLE_INT = ompi_mpi_longdbl_int, LONG_INT = ompi_mpi_long_int,
            TWO_INT = ompi_mpi_2int, SHORT_INT = ompi_mpi_short_int, CXX_BOOL = ompi_mpi_cxx_bool,
            CXX_FLOAT_COMPLEX = ompi_mpi_cxx_cplex, CXX_DOUBLE_COMPLEX = ompi_mpi_cxx_dblcplex,
            CXX_LONG_DOUBLE_COMPLEX = ompi_mpi_cxx_ldblcplex, INT8_T = ompi_mpi_int8_t,
            UINT8_T = ompi_mpi_uint8_t, INT16_T = ompi_mpi_int16_t, UINT16_T = ompi_mpi_uint16_t,
            INT32_T = ompi_mpi_int32_t, UINT32_T = ompi_mpi_uint32_t, INT64_T = ompi_mpi_int64_t,
            UINT64_T = ompi_mpi_uint64_t, AINT = ompi_mpi_aint, OFFSET = ompi_mpi_offset,
            C_BOOL = ompi_mpi_c_bool, C_FLOAT_COMPLEX = ompi_mpi_c_float_complex,
            C_DOUBLE_COMPLEX = ompi_mpi_c_double_complex,
            C_LONG_DOUBLE_COMPLEX = ompi_mpi_c_long_double_complex, COUNT = ompi_mpi_count,
            COMPLEX4 = ompi_mpi_complex4, SHORT_FLOAT = ompi_mpi_short_float,
            C_SHORT_FLOAT_COMPLEX = ompi_mpi_c_short_float_complex,
            CXX_SHORT_FLOAT_COMPLEX = ompi_mpi_cxx_sfltcplex, LOGICAL16 = ompi_mpi_logical16,
            C_COMPLEX = ompi_mpi_c_complex, LONG_DOUBLE_COMPLEX = ompi_mpi_ldblcplex,
        }
        "MPI_Op" with OP_NULL of 2048 {
            OP_NULL = ompi_mpi_op_null, MAX = ompi_mpi_op_max, MIN = ompi_mpi_op_min,
            SUM = ompi_mpi_op_sum, PROD = ompi_mpi_op_prod, LAND = ompi_mpi_op_land,
            BAND = ompi_mpi_op_band, LOR = ompi_mpi_op_lor, BOR = ompi_mpi_op_bor,
            LXOR = ompi_mpi_op_lxor, BXOR = ompi_mpi_op_bxor, MAXLOC = ompi_mpi_op_maxloc,
            MINLOC = ompi_mpi_op_minloc, REPLACE = ompi_mpi_op_replace, NO_OP = ompi_mpi_op_no_op,
        }
        "MPI_Request" with REQUEST_NULL of 256 { REQUEST_NULL = ompi_request_null }
        "MPI_Group" with GROUP_NULL of 256 {
            GROUP_NULL = ompi_mpi_group_null, GROUP_EMPTY = ompi_mpi_group_empty,
        }
        "MPI_Info" with INFO_NULL of 256 {
            INFO_NULL = ompi_mpi_info_null, INFO_ENV = ompi_mpi_info_env,
        }
        "MPI_Message" with MESSAGE_NULL of 256 {
            MESSAGE_NULL = ompi_message_null, MESSAGE_NO_PROC = ompi_message_no_proc,
        }
        "MPI_Errhandler" with ERRHANDLER_NULL of 1024 {
            ERRHANDLER_NULL = ompi_mpi_errhandler_null, ERRORS_ARE_FATAL = ompi_mpi_errors_are_fatal,
            ERRORS_RETURN = ompi_mpi_errors_return, ERRORS_ABORT = ompi_mpi_errors_abort,
        }
        "MPI_Win" with WIN_NULL of 512 { WIN_NULL = ompi_mpi_win_null }
        "MPI_File" with FILE_NULL of 1536 { FILE_NULL = ompi_mpi_file_null }
        "MPI_Session" with SESSION_NULL of 512 { SESSION_NULL = ompi_mpi_instance_null }
    } };
}

/// The objects of one kind.
pub struct Objects {
    pub c_type: &'static str,
    /// Each handle's name without `MPI_`, and its symbol. A handle's index is its Fortran integer.
    pub handles: &'static [(&'static str, &'static str)],
}

macro_rules! list {
    ($($c_type:literal with $null:ident of $size:literal { $($name:ident = $symbol:ident),+ $(,)? })+) => {
        pub const PREDEFINED: &[Objects] = &[$(Objects {
            c_type: $c_type,
            handles: &[$((stringify!($name), stringify!($symbol))),+],
        }),+];
    };
}
openmpi_objects!(list);

/// Lists each predefined handle, with its Fortran integer as its value, and its object's symbol.
pub fn fortran_handles() -> impl Iterator<Item = (Constant, &'static str)> {
    PREDEFINED.iter().flat_map(|&Objects { c_type, handles }| {
        let numbered = (0..).zip(handles);
        numbered.map(move |(value, &(name, symbol))| (Constant { name, c_type, value }, symbol))
    })
}
