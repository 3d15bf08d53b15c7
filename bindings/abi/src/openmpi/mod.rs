//! The ABI of Open MPI 3, 4 and 5. The module `standard` documents each item.
//!
//! The predefined handles are the addresses of symbols, so they are defined in `linked/openmpi.rs`.

mod objects;

pub use objects::{PREDEFINED, fortran_handles};

use crate::Abi;

pub const ABI: Abi = Abi {
    name: "openmpi",
    soname: "libmpi.so.40",
    companions: &[
        "libmpi_mpifh.so.40",
        "libmpi_usempi_ignore_tkr.so.40",
        "libmpi_usempif08.so.40",
        "libmpi_cxx.so.40",
    ],
    aliases: &["liboshmem.so.40"],
    fallbacks: &[],
};

/// The constants of fault tolerance.
pub mod ulfm {
    crate::constants! {
        "int" as i32 {
            ERR_PROC_FAILED = 75, ERR_PROC_FAILED_PENDING = 76, ERR_REVOKED = 77, FT = 12,
        }
    }
}

pub const EXTRA_ERROR_CLASSES: &[(i32, &str)] = &[];

pub const UNSUPPORTED_FORTRAN_TYPES: &[&str] = &["logical16", "integer16", "real2", "complex4"];

pub const FORTRAN_KEY_OFFSET: i32 = 0;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    cancelled: i32,
    bytes: [u32; 2],
}

crate::status_accessors!();

crate::constants! {
    "int" as i32 {
        VERSION = 3, SUBVERSION = 1, BSEND_OVERHEAD = 128, F_STATUS_SIZE = 6, F_SOURCE = 0,
        F_TAG = 1, F_ERROR = 2, SUCCESS = 0, ANY_SOURCE = -1, ANY_TAG = -1, PROC_NULL = -2,
        ROOT = -4, UNDEFINED = -32766, THREAD_SINGLE = 0, THREAD_FUNNELED = 1,
        THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3, ORDER_C = 0, ORDER_FORTRAN = 1,
        DISTRIBUTE_NONE = 2, DISTRIBUTE_BLOCK = 0, DISTRIBUTE_CYCLIC = 1, DISTRIBUTE_DFLT_DARG = -1,
        TYPECLASS_INTEGER = 1, TYPECLASS_REAL = 2, TYPECLASS_COMPLEX = 3, IDENT = 0, CONGRUENT = 1,
        SIMILAR = 2, UNEQUAL = 3, CART = 1, GRAPH = 2, DIST_GRAPH = 3, COMM_TYPE_SHARED = 0,
        COMM_TYPE_HW_UNGUIDED = 12, COMM_TYPE_HW_GUIDED = 13, LOCK_EXCLUSIVE = 1, LOCK_SHARED = 2,
        SEEK_CUR = 602, SEEK_END = 604, SEEK_SET = 600, KEYVAL_INVALID = -1, TAG_UB = 0, IO = 2,
        HOST = 1, WTIME_IS_GLOBAL = 3, APPNUM = 4, LASTUSEDCODE = 5, UNIVERSE_SIZE = 6,
    }
    "int" as i32 {
        MAX_DATAREP_STRING = 128, MAX_ERROR_STRING = 256, MAX_INFO_KEY = 36, MAX_INFO_VAL = 256,
        MAX_LIBRARY_VERSION_STRING = 256, MAX_OBJECT_NAME = 64, MAX_PORT_NAME = 1024,
        MAX_PROCESSOR_NAME = 256, MAX_STRINGTAG_LEN = 1024, MAX_PSET_NAME_LEN = 512,
    }
    "int" as i32 {
        ERR_BUFFER = 1, ERR_COUNT = 2, ERR_TYPE = 3, ERR_TAG = 4, ERR_COMM = 5, ERR_RANK = 6,
        ERR_REQUEST = 7, ERR_ROOT = 8, ERR_GROUP = 9, ERR_OP = 10, ERR_TOPOLOGY = 11, ERR_DIMS = 12,
        ERR_ARG = 13, ERR_UNKNOWN = 14, ERR_TRUNCATE = 15, ERR_OTHER = 16, ERR_INTERN = 17,
        ERR_PENDING = 19, ERR_IN_STATUS = 18, ERR_ACCESS = 20, ERR_AMODE = 21, ERR_ASSERT = 22,
        ERR_BAD_FILE = 23, ERR_BASE = 24, ERR_CONVERSION = 25, ERR_DISP = 26, ERR_DUP_DATAREP = 27,
        ERR_FILE_EXISTS = 28, ERR_FILE_IN_USE = 29, ERR_FILE = 30, ERR_INFO_KEY = 31,
        ERR_INFO_NOKEY = 32, ERR_INFO_VALUE = 33, ERR_INFO = 34, ERR_IO = 35, ERR_KEYVAL = 36,
        ERR_LOCKTYPE = 37, ERR_NAME = 38, ERR_NO_MEM = 39, ERR_NOT_SAME = 40, ERR_NO_SPACE = 41,
        ERR_NO_SUCH_FILE = 42, ERR_PORT = 43, ERR_QUOTA = 44, ERR_READ_ONLY = 45,
        ERR_RMA_ATTACH = 69, ERR_RMA_CONFLICT = 46, ERR_RMA_RANGE = 68, ERR_RMA_SHARED = 71,
        ERR_RMA_SYNC = 47, ERR_SERVICE = 48, ERR_SIZE = 49, ERR_SPAWN = 50,
        ERR_UNSUPPORTED_DATAREP = 51, ERR_UNSUPPORTED_OPERATION = 52, ERR_WIN = 53,
        ERR_RMA_FLAVOR = 70, ERR_PROC_ABORTED = 74, ERR_VALUE_TOO_LARGE = 79, ERR_SESSION = 78,
        ERR_LASTCODE = 92,
    }
    "int" as i32 {
        T_ERR_CANNOT_INIT = 56, T_ERR_NOT_INITIALIZED = 55, T_ERR_MEMORY = 54, T_ERR_INVALID = 72,
        T_ERR_INVALID_INDEX = 57, T_ERR_INVALID_ITEM = 58, T_ERR_INVALID_SESSION = 62,
        T_ERR_INVALID_HANDLE = 59, T_ERR_INVALID_NAME = 73, T_ERR_OUT_OF_HANDLES = 60,
        T_ERR_OUT_OF_SESSIONS = 61, T_ERR_CVAR_SET_NOT_NOW = 63, T_ERR_CVAR_SET_NEVER = 64,
        T_ERR_PVAR_NO_WRITE = 66, T_ERR_PVAR_NO_STARTSTOP = 65, T_ERR_PVAR_NO_ATOMIC = 67,
    }
    "int" as i32 {
        MODE_APPEND = 128, MODE_CREATE = 1, MODE_DELETE_ON_CLOSE = 16, MODE_EXCL = 64,
        MODE_RDONLY = 2, MODE_RDWR = 8, MODE_SEQUENTIAL = 256, MODE_UNIQUE_OPEN = 32,
        MODE_WRONLY = 4, MODE_NOCHECK = 1, MODE_NOPRECEDE = 2, MODE_NOPUT = 4, MODE_NOSTORE = 8,
        MODE_NOSUCCEED = 16,
    }
    "int" as i32 {
        COMBINER_NAMED = 0, COMBINER_DUP = 1, COMBINER_CONTIGUOUS = 2, COMBINER_VECTOR = 3,
        COMBINER_HVECTOR = 5, COMBINER_INDEXED = 6, COMBINER_HINDEXED = 8,
        COMBINER_INDEXED_BLOCK = 9, COMBINER_HINDEXED_BLOCK = 18, COMBINER_STRUCT = 11,
        COMBINER_SUBARRAY = 12, COMBINER_DARRAY = 13, COMBINER_F90_REAL = 14,
        COMBINER_F90_COMPLEX = 15, COMBINER_F90_INTEGER = 16, COMBINER_RESIZED = 17,
    }
    "int" as i32 {
        WIN_FLAVOR_CREATE = 1, WIN_FLAVOR_ALLOCATE = 2, WIN_FLAVOR_DYNAMIC = 3,
        WIN_FLAVOR_SHARED = 4, WIN_UNIFIED = 0, WIN_SEPARATE = 1, WIN_BASE = 7, WIN_DISP_UNIT = 9,
        WIN_SIZE = 8, WIN_CREATE_FLAVOR = 10, WIN_MODEL = 11,
    }
    "int" as i32 {
        T_VERBOSITY_USER_BASIC = 0, T_VERBOSITY_USER_DETAIL = 1, T_VERBOSITY_USER_ALL = 2,
        T_VERBOSITY_TUNER_BASIC = 3, T_VERBOSITY_TUNER_DETAIL = 4, T_VERBOSITY_TUNER_ALL = 5,
        T_VERBOSITY_MPIDEV_BASIC = 6, T_VERBOSITY_MPIDEV_DETAIL = 7, T_VERBOSITY_MPIDEV_ALL = 8,
    }
    "int" as i32 {
        T_BIND_NO_OBJECT = 0, T_BIND_MPI_COMM = 1, T_BIND_MPI_DATATYPE = 2,
        T_BIND_MPI_ERRHANDLER = 3, T_BIND_MPI_FILE = 4, T_BIND_MPI_GROUP = 5, T_BIND_MPI_OP = 6,
        T_BIND_MPI_REQUEST = 7, T_BIND_MPI_WIN = 8, T_BIND_MPI_MESSAGE = 9, T_BIND_MPI_INFO = 10,
    }
    "int" as i32 {
        T_SCOPE_CONSTANT = 0, T_SCOPE_READONLY = 1, T_SCOPE_LOCAL = 2, T_SCOPE_GROUP = 3,
        T_SCOPE_GROUP_EQ = 4, T_SCOPE_ALL = 5, T_SCOPE_ALL_EQ = 6,
    }
    "int" as i32 {
        T_PVAR_CLASS_STATE = 0, T_PVAR_CLASS_LEVEL = 1, T_PVAR_CLASS_SIZE = 2,
        T_PVAR_CLASS_PERCENTAGE = 3, T_PVAR_CLASS_HIGHWATERMARK = 4, T_PVAR_CLASS_LOWWATERMARK = 5,
        T_PVAR_CLASS_COUNTER = 6, T_PVAR_CLASS_AGGREGATE = 7, T_PVAR_CLASS_TIMER = 8,
        T_PVAR_CLASS_GENERIC = 9,
    }
    "void *" as usize { BOTTOM = 0, IN_PLACE = 1 }
    "char **" as usize { ARGV_NULL = 0 }
    "char ***" as usize { ARGVS_NULL = 0 }
    "int *" as usize { ERRCODES_IGNORE = 0, UNWEIGHTED = 2, WEIGHTS_EMPTY = 3 }
    "MPI_Status *" as usize { STATUS_IGNORE = 0, STATUSES_IGNORE = 0 }
    "MPI_Offset" as i64 { DISPLACEMENT_CURRENT = -54278278 }
    "MPI_T_enum" as usize { T_ENUM_NULL = 0 }
    "MPI_T_cvar_handle" as usize { T_CVAR_HANDLE_NULL = 0 }
    "MPI_T_pvar_session" as usize { T_PVAR_SESSION_NULL = 0 }
    "MPI_T_pvar_handle" as usize { T_PVAR_HANDLE_NULL = 0, T_PVAR_ALL_HANDLES = usize::MAX }
}

/// The version that `MPI_Abi_get_version` returns for an ABI other than the standard one.
pub const ABI_VERSION: i32 = -1;
pub const ABI_SUBVERSION: i32 = -1;

// Open MPI lacks these classes, so each becomes the nearest that it has.
pub const ERR_ERRHANDLER: i32 = ERR_ARG;
pub const ERR_ABI: i32 = ERR_OTHER;

pub use added::*;

pub use crate::standard::DUP_FN;

/// The constants that Open MPI's `mpi.h` lacks, and that Convoy's header for this ABI adds.
pub mod added {
    use crate::standard;

    crate::constants! {
        // Open MPI defines these only for Fortran.
        "int" as i32 {
            COMBINER_HVECTOR_INTEGER = 4, COMBINER_HINDEXED_INTEGER = 7, COMBINER_STRUCT_INTEGER = 10,
        }
        // The rest get values that Open MPI does not use.
        "int" as i32 {
            T_ERR_NOT_ACCESSIBLE = 90, T_ERR_NOT_SUPPORTED = 91,
            COMBINER_VALUE_INDEX = super::COMBINER_HINDEXED_BLOCK + 1,
            COMM_TYPE_RESOURCE_GUIDED = super::COMM_TYPE_HW_GUIDED + 1,
        }
        "MPI_T_cb_safety" as i32 {
            T_CB_REQUIRE_NONE = standard::T_CB_REQUIRE_NONE,
            T_CB_REQUIRE_MPI_RESTRICTED = standard::T_CB_REQUIRE_MPI_RESTRICTED,
            T_CB_REQUIRE_THREAD_SAFE = standard::T_CB_REQUIRE_THREAD_SAFE,
            T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = standard::T_CB_REQUIRE_ASYNC_SIGNAL_SAFE,
        }
        "MPI_T_source_order" as i32 {
            T_SOURCE_ORDERED = standard::T_SOURCE_ORDERED,
            T_SOURCE_UNORDERED = standard::T_SOURCE_UNORDERED,
        }
        "void *" as usize { BUFFER_AUTOMATIC = standard::BUFFER_AUTOMATIC }
    }
}
