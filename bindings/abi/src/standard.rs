//! The MPI 5.0 standard ABI (chapter 20 of the standard), which is Convoy's native one.

use crate::{Abi, ExtraDatatype};

pub const ABI: Abi = Abi {
    name: "standard",
    soname: "libmpi_abi.so.1",
    companions: &[],
    // This alias is in a directory of its own, so that no program finds it unless `mpiexec` has
    // checked that the program was not built for a draft of the ABI.
    aliases: &["convoy/libmpi_abi.so.0"],
    fallbacks: &[],
};

/// The name that MPICH 5.0.0 and 5.0.1 give to the final ABI. Drafts of the ABI, whose constants
/// differ, have the same name.
pub const AMBIGUOUS_SONAME: &str = "libmpi_abi.so.0";
/// A function that the final ABI has and the drafts lack.
pub const FINAL_SYMBOL: &str = "MPI_Abi_get_fortran_booleans";

/// Every kind of handle is a pointer. Those below 4,096 are predefined.
pub type Handle = usize;

/// Returns the handle for a key, which identifies an entry in one of the library's tables and is at
/// least 2²⁸.
#[inline(always)]
pub const fn handle_from_key(key: u32) -> Handle {
    key as Handle
}

/// Returns a handle's key. For a handle that was not made from a key, it returns `None` or a key
/// that no table issues.
#[inline(always)]
pub fn handle_to_key(handle: Handle) -> Option<u32> {
    handle.try_into().ok()
}

/// Returns the handle for an integer from Fortran or from `MPI_Comm_toint`. `_null` is the null
/// handle of the wanted kind.
#[inline(always)]
pub const fn handle_from_int(int: i32, _null: Handle) -> Handle {
    int as u32 as Handle
}

/// Returns a handle's integer. An invalid handle gives an integer that is invalid too.
#[inline(always)]
pub fn handle_to_int(handle: Handle) -> i32 {
    handle_to_key(handle).unwrap_or(0) as i32
}

/// Returns the handle as a pointer-sized integer.
#[inline(always)]
pub const fn handle_to_word(handle: Handle) -> usize {
    handle
}

#[inline(always)]
pub const fn handle_from_word(word: usize) -> Handle {
    word
}

/// `MPI_LB` and `MPI_UB`, which MPI 3.0 removed.
pub const BOUND_MARKERS: Option<[Handle; 2]> = Some([LB, UB]);

pub const EXTRA_DATATYPES: &[ExtraDatatype<Handle>] = &[];

/// The constants of fault tolerance, which the standard ABI lacks. The classes have MPICH's
/// numbers.
pub mod ulfm {
    crate::constants! {
        "int" as i32 {
            ERR_PROC_FAILED = 101, ERR_PROC_FAILED_PENDING = 102, ERR_REVOKED = 103, FT = 599,
        }
    }
}

/// The error classes of MPICH's or Open MPI's extensions, with their names. Programs may ask about
/// them, but Convoy never raises them.
pub const EXTRA_ERROR_CLASSES: &[(i32, &str)] = &[];

/// Fortran's optional types that the ABI's header leaves out, named as in
/// `MPI_Abi_get_fortran_info`.
pub const UNSUPPORTED_FORTRAN_TYPES: &[&str] = &[];

/// The amount by which Fortran's predefined attribute keys exceed C's.
pub const FORTRAN_KEY_OFFSET: i32 = 0;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    cancelled: i32,
    bytes: [u32; 2],
    _unused: [i32; 2],
}

crate::status_accessors!();

// A name that begins with `TWO_` begins with `2` in C.
crate::constants! {
    "int" as i32 {
        VERSION = 5, SUBVERSION = 0, ABI_VERSION = 1, ABI_SUBVERSION = 0, BSEND_OVERHEAD = 512,
        F_STATUS_SIZE = 8, F_SOURCE = 0, F_TAG = 1, F_ERROR = 2, SUCCESS = 0, ANY_SOURCE = -1,
        ANY_TAG = -2, PROC_NULL = -3, ROOT = -4, UNDEFINED = -32766, THREAD_SINGLE = 0,
        THREAD_FUNNELED = 1024, THREAD_SERIALIZED = 2048, THREAD_MULTIPLE = 4096, ORDER_C = 12,
        ORDER_FORTRAN = 15, DISTRIBUTE_NONE = 16, DISTRIBUTE_BLOCK = 17, DISTRIBUTE_CYCLIC = 18,
        DISTRIBUTE_DFLT_DARG = 19, TYPECLASS_INTEGER = 192, TYPECLASS_REAL = 193,
        TYPECLASS_COMPLEX = 194, IDENT = 201, CONGRUENT = 202, SIMILAR = 203, UNEQUAL = 204,
        CART = 211, GRAPH = 212, DIST_GRAPH = 213, COMM_TYPE_SHARED = 221,
        COMM_TYPE_HW_UNGUIDED = 222, COMM_TYPE_HW_GUIDED = 223, COMM_TYPE_RESOURCE_GUIDED = 224,
        LOCK_EXCLUSIVE = 301, LOCK_SHARED = 302, SEEK_CUR = 401, SEEK_END = 402, SEEK_SET = 403,
        KEYVAL_INVALID = 0, TAG_UB = 501, IO = 502, HOST = 503, WTIME_IS_GLOBAL = 504, APPNUM = 505,
        LASTUSEDCODE = 506, UNIVERSE_SIZE = 507,
    }
    "int" as i32 {
        MAX_DATAREP_STRING = 128, MAX_ERROR_STRING = 512, MAX_INFO_KEY = 256, MAX_INFO_VAL = 1024,
        MAX_LIBRARY_VERSION_STRING = 8192, MAX_OBJECT_NAME = 128, MAX_PORT_NAME = 1024,
        MAX_PROCESSOR_NAME = 256, MAX_STRINGTAG_LEN = 1024, MAX_PSET_NAME_LEN = 1024,
    }
    "int" as i32 {
        ERR_BUFFER = 1, ERR_COUNT = 2, ERR_TYPE = 3, ERR_TAG = 4, ERR_COMM = 5, ERR_RANK = 6,
        ERR_REQUEST = 7, ERR_ROOT = 8, ERR_GROUP = 9, ERR_OP = 10, ERR_TOPOLOGY = 11, ERR_DIMS = 12,
        ERR_ARG = 13, ERR_UNKNOWN = 14, ERR_TRUNCATE = 15, ERR_OTHER = 16, ERR_INTERN = 17,
        ERR_PENDING = 18, ERR_IN_STATUS = 19, ERR_ACCESS = 20, ERR_AMODE = 21, ERR_ASSERT = 22,
        ERR_BAD_FILE = 23, ERR_BASE = 24, ERR_CONVERSION = 25, ERR_DISP = 26, ERR_DUP_DATAREP = 27,
        ERR_FILE_EXISTS = 28, ERR_FILE_IN_USE = 29, ERR_FILE = 30, ERR_INFO_KEY = 31,
        ERR_INFO_NOKEY = 32, ERR_INFO_VALUE = 33, ERR_INFO = 34, ERR_IO = 35, ERR_KEYVAL = 36,
        ERR_LOCKTYPE = 37, ERR_NAME = 38, ERR_NO_MEM = 39, ERR_NOT_SAME = 40, ERR_NO_SPACE = 41,
        ERR_NO_SUCH_FILE = 42, ERR_PORT = 43, ERR_QUOTA = 44, ERR_READ_ONLY = 45,
        ERR_RMA_ATTACH = 46, ERR_RMA_CONFLICT = 47, ERR_RMA_RANGE = 48, ERR_RMA_SHARED = 49,
        ERR_RMA_SYNC = 50, ERR_SERVICE = 51, ERR_SIZE = 52, ERR_SPAWN = 53,
        ERR_UNSUPPORTED_DATAREP = 54, ERR_UNSUPPORTED_OPERATION = 55, ERR_WIN = 56,
        ERR_RMA_FLAVOR = 57, ERR_PROC_ABORTED = 58, ERR_VALUE_TOO_LARGE = 59, ERR_SESSION = 60,
        ERR_ERRHANDLER = 61, ERR_ABI = 62, ERR_LASTCODE = 16383,
    }
    "int" as i32 {
        T_ERR_CANNOT_INIT = 1001, T_ERR_NOT_ACCESSIBLE = 1002, T_ERR_NOT_INITIALIZED = 1003,
        T_ERR_NOT_SUPPORTED = 1004, T_ERR_MEMORY = 1005, T_ERR_INVALID = 1006,
        T_ERR_INVALID_INDEX = 1007, T_ERR_INVALID_ITEM = 1008, T_ERR_INVALID_SESSION = 1009,
        T_ERR_INVALID_HANDLE = 1010, T_ERR_INVALID_NAME = 1011, T_ERR_OUT_OF_HANDLES = 1012,
        T_ERR_OUT_OF_SESSIONS = 1013, T_ERR_CVAR_SET_NOT_NOW = 1014, T_ERR_CVAR_SET_NEVER = 1015,
        T_ERR_PVAR_NO_WRITE = 1016, T_ERR_PVAR_NO_STARTSTOP = 1017, T_ERR_PVAR_NO_ATOMIC = 1018,
    }
    "int" as i32 {
        MODE_APPEND = 1, MODE_CREATE = 2, MODE_DELETE_ON_CLOSE = 4, MODE_EXCL = 8, MODE_RDONLY = 16,
        MODE_RDWR = 32, MODE_SEQUENTIAL = 64, MODE_UNIQUE_OPEN = 128, MODE_WRONLY = 256,
        MODE_NOCHECK = 1024, MODE_NOPRECEDE = 2048, MODE_NOPUT = 4096, MODE_NOSTORE = 8192,
        MODE_NOSUCCEED = 16384,
    }
    "int" as i32 {
        COMBINER_NAMED = 101, COMBINER_DUP = 102, COMBINER_CONTIGUOUS = 103, COMBINER_VECTOR = 104,
        COMBINER_HVECTOR = 105, COMBINER_INDEXED = 106, COMBINER_HINDEXED = 107,
        COMBINER_INDEXED_BLOCK = 108, COMBINER_HINDEXED_BLOCK = 109, COMBINER_STRUCT = 110,
        COMBINER_SUBARRAY = 111, COMBINER_DARRAY = 112, COMBINER_F90_REAL = 113,
        COMBINER_F90_COMPLEX = 114, COMBINER_F90_INTEGER = 115, COMBINER_RESIZED = 116,
        COMBINER_VALUE_INDEX = 117,
    }
    "int" as i32 {
        WIN_FLAVOR_CREATE = 311, WIN_FLAVOR_ALLOCATE = 312, WIN_FLAVOR_DYNAMIC = 313,
        WIN_FLAVOR_SHARED = 314, WIN_UNIFIED = 321, WIN_SEPARATE = 322, WIN_BASE = 601,
        WIN_DISP_UNIT = 602, WIN_SIZE = 603, WIN_CREATE_FLAVOR = 604, WIN_MODEL = 605,
    }
    "int" as i32 {
        T_VERBOSITY_USER_BASIC = 9, T_VERBOSITY_USER_DETAIL = 10, T_VERBOSITY_USER_ALL = 12,
        T_VERBOSITY_TUNER_BASIC = 17, T_VERBOSITY_TUNER_DETAIL = 18, T_VERBOSITY_TUNER_ALL = 20,
        T_VERBOSITY_MPIDEV_BASIC = 33, T_VERBOSITY_MPIDEV_DETAIL = 34, T_VERBOSITY_MPIDEV_ALL = 36,
    }
    "int" as i32 {
        T_BIND_NO_OBJECT = 1, T_BIND_MPI_COMM = 2, T_BIND_MPI_DATATYPE = 3,
        T_BIND_MPI_ERRHANDLER = 4, T_BIND_MPI_FILE = 5, T_BIND_MPI_GROUP = 6, T_BIND_MPI_OP = 7,
        T_BIND_MPI_REQUEST = 8, T_BIND_MPI_WIN = 9, T_BIND_MPI_MESSAGE = 10, T_BIND_MPI_INFO = 11,
        T_BIND_MPI_SESSION = 12,
    }
    "int" as i32 {
        T_SCOPE_CONSTANT = 1, T_SCOPE_READONLY = 2, T_SCOPE_LOCAL = 3, T_SCOPE_GROUP = 4,
        T_SCOPE_GROUP_EQ = 5, T_SCOPE_ALL = 6, T_SCOPE_ALL_EQ = 7,
    }
    "int" as i32 {
        T_PVAR_CLASS_STATE = 1, T_PVAR_CLASS_LEVEL = 2, T_PVAR_CLASS_SIZE = 3,
        T_PVAR_CLASS_PERCENTAGE = 4, T_PVAR_CLASS_HIGHWATERMARK = 5, T_PVAR_CLASS_LOWWATERMARK = 6,
        T_PVAR_CLASS_COUNTER = 7, T_PVAR_CLASS_AGGREGATE = 8, T_PVAR_CLASS_TIMER = 9,
        T_PVAR_CLASS_GENERIC = 10,
    }
    "MPI_T_cb_safety" as i32 {
        T_CB_REQUIRE_NONE = 0, T_CB_REQUIRE_MPI_RESTRICTED = 3, T_CB_REQUIRE_THREAD_SAFE = 15,
        T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = 63,
    }
    "MPI_T_source_order" as i32 { T_SOURCE_ORDERED = 1, T_SOURCE_UNORDERED = 2 }
    "MPI_Op" as Handle {
        OP_NULL = 0x20, SUM = 0x21, MIN = 0x22, MAX = 0x23, PROD = 0x24, BAND = 0x28, BOR = 0x29,
        BXOR = 0x2a, LAND = 0x30, LOR = 0x31, LXOR = 0x32, MINLOC = 0x38, MAXLOC = 0x39,
        REPLACE = 0x3c, NO_OP = 0x3d,
    }
    "MPI_Comm" as Handle { COMM_NULL = 0x100, COMM_WORLD = 0x101, COMM_SELF = 0x102 }
    "MPI_Group" as Handle { GROUP_NULL = 0x108, GROUP_EMPTY = 0x109 }
    "MPI_Win" as Handle { WIN_NULL = 0x110 }
    "MPI_File" as Handle { FILE_NULL = 0x118 }
    "MPI_Session" as Handle { SESSION_NULL = 0x120 }
    "MPI_Message" as Handle { MESSAGE_NULL = 0x128, MESSAGE_NO_PROC = 0x129 }
    "MPI_Info" as Handle { INFO_NULL = 0x130, INFO_ENV = 0x131 }
    "MPI_Errhandler" as Handle {
        ERRHANDLER_NULL = 0x140, ERRORS_ARE_FATAL = 0x141, ERRORS_ABORT = 0x142,
        ERRORS_RETURN = 0x143,
    }
    "MPI_Request" as Handle { REQUEST_NULL = 0x180 }
    "MPI_Datatype" as Handle {
        DATATYPE_NULL = 0x200, AINT = 0x201, COUNT = 0x202, OFFSET = 0x203, PACKED = 0x207,
        SHORT = 0x208, INT = 0x209, LONG = 0x20a, LONG_LONG = 0x20b, UNSIGNED_SHORT = 0x20c,
        UNSIGNED = 0x20d, UNSIGNED_LONG = 0x20e, UNSIGNED_LONG_LONG = 0x20f, FLOAT = 0x210,
        C_FLOAT_COMPLEX = 0x212, CXX_FLOAT_COMPLEX = 0x213, DOUBLE = 0x214,
        C_DOUBLE_COMPLEX = 0x216, CXX_DOUBLE_COMPLEX = 0x217, LOGICAL = 0x218, INTEGER = 0x219,
        REAL = 0x21a, COMPLEX = 0x21b, DOUBLE_PRECISION = 0x21c, DOUBLE_COMPLEX = 0x21d,
        CHARACTER = 0x21e, LONG_DOUBLE = 0x220, C_LONG_DOUBLE_COMPLEX = 0x224,
        CXX_LONG_DOUBLE_COMPLEX = 0x225, FLOAT_INT = 0x228, DOUBLE_INT = 0x229, LONG_INT = 0x22a,
        TWO_INT = 0x22b, SHORT_INT = 0x22c, LONG_DOUBLE_INT = 0x22d, TWO_REAL = 0x230,
        TWO_DOUBLE_PRECISION = 0x231, TWO_INTEGER = 0x232, C_BOOL = 0x238, CXX_BOOL = 0x239,
        WCHAR = 0x23c, INT8_T = 0x240, UINT8_T = 0x241, CHAR = 0x243, SIGNED_CHAR = 0x244,
        UNSIGNED_CHAR = 0x245, BYTE = 0x247, INT16_T = 0x248, UINT16_T = 0x249, INT32_T = 0x250,
        UINT32_T = 0x251, INT64_T = 0x258, UINT64_T = 0x259, LOGICAL1 = 0x2c0, INTEGER1 = 0x2c1,
        LOGICAL2 = 0x2c8, INTEGER2 = 0x2c9, REAL2 = 0x2ca, LOGICAL4 = 0x2d0, INTEGER4 = 0x2d1,
        REAL4 = 0x2d2, COMPLEX4 = 0x2d3, LOGICAL8 = 0x2d8, INTEGER8 = 0x2d9, REAL8 = 0x2da,
        COMPLEX8 = 0x2db, LOGICAL16 = 0x2e0, INTEGER16 = 0x2e1, REAL16 = 0x2e2, COMPLEX16 = 0x2e3,
        COMPLEX32 = 0x2eb,
    }
    "void *" as usize { BOTTOM = 0, IN_PLACE = 1, BUFFER_AUTOMATIC = 2 }
    "char **" as usize { ARGV_NULL = 0 }
    "char ***" as usize { ARGVS_NULL = 0 }
    "int *" as usize { ERRCODES_IGNORE = 0, UNWEIGHTED = 10, WEIGHTS_EMPTY = 11 }
    "MPI_Status *" as usize { STATUS_IGNORE = 0, STATUSES_IGNORE = 0 }
    "MPI_Offset" as i64 { DISPLACEMENT_CURRENT = -1 }
    "MPI_Copy_function *" as usize { NULL_COPY_FN = 0, DUP_FN = 1 }
    "MPI_Delete_function *" as usize { NULL_DELETE_FN = 0 }
    "MPI_Comm_copy_attr_function *" as usize { COMM_NULL_COPY_FN = 0, COMM_DUP_FN = 1 }
    "MPI_Comm_delete_attr_function *" as usize { COMM_NULL_DELETE_FN = 0 }
    "MPI_Type_copy_attr_function *" as usize { TYPE_NULL_COPY_FN = 0, TYPE_DUP_FN = 1 }
    "MPI_Type_delete_attr_function *" as usize { TYPE_NULL_DELETE_FN = 0 }
    "MPI_Win_copy_attr_function *" as usize { WIN_NULL_COPY_FN = 0, WIN_DUP_FN = 1 }
    "MPI_Win_delete_attr_function *" as usize { WIN_NULL_DELETE_FN = 0 }
    "MPI_Datarep_conversion_function *" as usize { CONVERSION_FN_NULL = 0 }
    "MPI_Datarep_conversion_function_c *" as usize { CONVERSION_FN_NULL_C = 0 }
    "MPI_T_enum" as Handle { T_ENUM_NULL = 0 }
    "MPI_T_cvar_handle" as Handle { T_CVAR_HANDLE_NULL = 0 }
    "MPI_T_pvar_session" as Handle { T_PVAR_SESSION_NULL = 0 }
    "MPI_T_pvar_handle" as Handle { T_PVAR_HANDLE_NULL = 0, T_PVAR_ALL_HANDLES = 1 }
    // MPI 3.0 removed these, but MPICH and Open MPI still offer them to Fortran. The standard ABI
    // does not use these values.
    "MPI_Datatype" as Handle { LB = 0x204, UB = 0x205 }
    "int" as i32 {
        COMBINER_HVECTOR_INTEGER = 125, COMBINER_HINDEXED_INTEGER = 126,
        COMBINER_STRUCT_INTEGER = 127,
    }
}

crate::predefined_tables!();

/// Returns the index of a handle in [`DATATYPES`] followed by [`EXTRA_DATATYPES`]. Any other handle
/// gives an index past the end.
#[inline(always)]
pub fn datatype_index(handle: Handle) -> usize {
    const INDICES: [u8; 256] = indices(DATATYPES, DATATYPE_NULL);
    INDICES.get(handle.wrapping_sub(DATATYPE_NULL)).map_or(usize::MAX, |&index| index.into())
}

/// Returns the index of a handle in [`OPS`]. Any other handle gives an index past the end.
#[inline(always)]
pub fn op_index(handle: Handle) -> usize {
    const INDICES: [u8; 32] = indices(OPS, OP_NULL);
    INDICES.get(handle.wrapping_sub(OP_NULL)).map_or(usize::MAX, |&index| index.into())
}

const fn indices<const N: usize>(handles: &[Handle], first: Handle) -> [u8; N] {
    let (mut indices, mut index) = ([u8::MAX; N], 0);
    while index < handles.len() {
        indices[handles[index] - first] = index as u8;
        index += 1;
    }
    indices
}
