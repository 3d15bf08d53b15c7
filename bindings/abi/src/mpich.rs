//! MPICH's ABI, which Intel MPI, MVAPICH and Cray MPICH share. The module `standard` documents each
//! item.
//!
//! A key identifies an object that the program has made, in one of the library's handle tables.

use crate::{Abi, ExtraDatatype};

/// Cray MPICH names its libraries after the compiler.
macro_rules! cray_sonames {
    ($($compiler:literal)+) => {
        &[$(concat!("libmpi_", $compiler, ".so.12"), concat!("libmpifort_", $compiler, ".so.12")),+]
    };
}

pub const ABI: Abi = Abi {
    name: "mpich",
    soname: "libmpi.so.12",
    companions: &["libmpich.so.12", "libmpifort.so.12", "libmpichfort.so.12"],
    aliases: cray_sonames!("amd" "aocc" "cray" "intel" "nvidia" "gnu" "gnu_82" "gnu_91" "gnu_103" "gnu_112" "gnu_123"),
    // The C++ classes are in MPICH's own library, which runs on Convoy. Its `mpicxx` links that
    // library to programs that use no class as well.
    fallbacks: &["convoy/libmpicxx.so.12", "convoy/libmpichcxx.so.12"],
};

/// Under this error handler C returns an error, and the C++ bindings then throw it.
pub const ERRORS_THROW_EXCEPTIONS: Handle = 0x5400_0002;

/// Every kind of handle is an `int`, except that a file's is a pointer.
pub type Handle = u32;

/// The number of bits by which a key is rotated to make a handle. Both MPICH's predefined handles
/// and Convoy's keys have their kind in the high bits. Moving a key's ten bits of kind and
/// generation to the low end keeps the two from colliding within a kind.
const ROTATION: u32 = 10;

#[inline(always)]
pub const fn handle_from_key(key: u32) -> Handle {
    key.rotate_left(ROTATION)
}

#[inline(always)]
pub const fn handle_to_key(handle: Handle) -> Option<u32> {
    Some(handle.rotate_right(ROTATION))
}

#[inline(always)]
pub const fn handle_from_int(int: i32, _null: Handle) -> Handle {
    int as Handle
}

#[inline(always)]
pub const fn handle_to_int(handle: Handle) -> i32 {
    handle as i32
}

#[inline(always)]
pub const fn handle_to_word(handle: Handle) -> usize {
    handle as usize
}

#[inline(always)]
pub fn handle_from_word(word: usize) -> Handle {
    word.try_into().unwrap_or(Handle::MAX)
}

pub const BOUND_MARKERS: Option<[Handle; 2]> = Some([LB, UB]);

pub const EXTRA_DATATYPES: &[ExtraDatatype<Handle>] =
    &[ExtraDatatype { handle: 0x4c00_0246, name: "MPIX_C_FLOAT16", equivalent: REAL2 }];

/// The constants of fault tolerance. MPICH has no key `MPI_FT`.
pub mod ulfm {
    crate::constants! {
        "int" as i32 {
            ERR_PROC_FAILED = 101, ERR_PROC_FAILED_PENDING = 102, ERR_REVOKED = 103, FT = 0x6440_000f,
        }
    }
}

pub const EXTRA_ERROR_CLASSES: &[(i32, &str)] = &[
    (104, "MPIX_ERR_EAGAIN"),
    (105, "MPIX_ERR_NOREQ"),
    (106, "MPIX_ERR_STREAM"),
    (107, "MPIX_ERR_TIMEOUT"),
];

pub const UNSUPPORTED_FORTRAN_TYPES: &[&str] = &[];

pub const FORTRAN_KEY_OFFSET: i32 = 1;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    low_bytes: u32,
    /// The lowest bit says whether the request was cancelled.
    high_bytes_and_cancelled: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

impl Status {
    #[inline]
    pub fn bytes(&self) -> usize {
        (self.high_bytes_and_cancelled as usize >> 1) << 32 | self.low_bytes as usize
    }

    #[inline]
    pub fn set_bytes(&mut self, bytes: usize) {
        self.low_bytes = bytes as u32;
        self.high_bytes_and_cancelled = ((bytes >> 32) as u32) << 1 | self.cancelled() as u32;
    }

    #[inline]
    pub fn cancelled(&self) -> bool {
        self.high_bytes_and_cancelled & 1 != 0
    }

    #[inline]
    pub fn set_cancelled(&mut self, cancelled: bool) {
        self.high_bytes_and_cancelled = self.high_bytes_and_cancelled & !1 | cancelled as u32;
    }
}

crate::constants! {
    "int" as i32 {
        VERSION = 5, SUBVERSION = 0, BSEND_OVERHEAD = 96, F_STATUS_SIZE = 5, F_SOURCE = 2,
        F_TAG = 3, F_ERROR = 4, SUCCESS = 0, ANY_SOURCE = -2, ANY_TAG = -1, PROC_NULL = -1,
        ROOT = -3, UNDEFINED = -32766, THREAD_SINGLE = 0, THREAD_FUNNELED = 1,
        THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3, ORDER_C = 56, ORDER_FORTRAN = 57,
        DISTRIBUTE_NONE = 123, DISTRIBUTE_BLOCK = 121, DISTRIBUTE_CYCLIC = 122,
        DISTRIBUTE_DFLT_DARG = -49767, TYPECLASS_INTEGER = 2, TYPECLASS_REAL = 1,
        TYPECLASS_COMPLEX = 3, IDENT = 0, CONGRUENT = 1, SIMILAR = 2, UNEQUAL = 3, CART = 2,
        GRAPH = 1, DIST_GRAPH = 3, COMM_TYPE_SHARED = 1, COMM_TYPE_HW_UNGUIDED = 3,
        COMM_TYPE_HW_GUIDED = 2, COMM_TYPE_RESOURCE_GUIDED = 4, LOCK_EXCLUSIVE = 234,
        LOCK_SHARED = 235, SEEK_CUR = 602, SEEK_END = 604, SEEK_SET = 600,
        KEYVAL_INVALID = 0x2400_0000, TAG_UB = 0x6440_0001, IO = 0x6440_0005, HOST = 0x6440_0003,
        WTIME_IS_GLOBAL = 0x6440_0007, APPNUM = 0x6440_000d, LASTUSEDCODE = 0x6440_000b,
        UNIVERSE_SIZE = 0x6440_0009,
    }
    "int" as i32 {
        MAX_DATAREP_STRING = 128, MAX_ERROR_STRING = 512, MAX_INFO_KEY = 255, MAX_INFO_VAL = 1024,
        MAX_LIBRARY_VERSION_STRING = 8192, MAX_OBJECT_NAME = 128, MAX_PORT_NAME = 256,
        MAX_PROCESSOR_NAME = 128, MAX_STRINGTAG_LEN = 256, MAX_PSET_NAME_LEN = 256,
    }
    "int" as i32 {
        ERR_BUFFER = 1, ERR_COUNT = 2, ERR_TYPE = 3, ERR_TAG = 4, ERR_COMM = 5, ERR_RANK = 6,
        ERR_REQUEST = 19, ERR_ROOT = 7, ERR_GROUP = 8, ERR_OP = 9, ERR_TOPOLOGY = 10, ERR_DIMS = 11,
        ERR_ARG = 12, ERR_UNKNOWN = 13, ERR_TRUNCATE = 14, ERR_OTHER = 15, ERR_INTERN = 16,
        ERR_PENDING = 18, ERR_IN_STATUS = 17, ERR_ACCESS = 20, ERR_AMODE = 21, ERR_ASSERT = 53,
        ERR_BAD_FILE = 22, ERR_BASE = 46, ERR_CONVERSION = 23, ERR_DISP = 52, ERR_DUP_DATAREP = 24,
        ERR_FILE_EXISTS = 25, ERR_FILE_IN_USE = 26, ERR_FILE = 27, ERR_INFO_KEY = 29,
        ERR_INFO_NOKEY = 31, ERR_INFO_VALUE = 30, ERR_INFO = 28, ERR_IO = 32, ERR_KEYVAL = 48,
        ERR_LOCKTYPE = 47, ERR_NAME = 33, ERR_NO_MEM = 34, ERR_NOT_SAME = 35, ERR_NO_SPACE = 36,
        ERR_NO_SUCH_FILE = 37, ERR_PORT = 38, ERR_QUOTA = 39, ERR_READ_ONLY = 40,
        ERR_RMA_ATTACH = 56, ERR_RMA_CONFLICT = 49, ERR_RMA_RANGE = 55, ERR_RMA_SHARED = 57,
        ERR_RMA_SYNC = 50, ERR_SERVICE = 41, ERR_SIZE = 51, ERR_SPAWN = 42,
        ERR_UNSUPPORTED_DATAREP = 43, ERR_UNSUPPORTED_OPERATION = 44, ERR_WIN = 45,
        ERR_RMA_FLAVOR = 58, ERR_PROC_ABORTED = 76, ERR_VALUE_TOO_LARGE = 77, ERR_SESSION = 75,
        ERR_ERRHANDLER = 80, ERR_ABI = 81, ERR_LASTCODE = 0x3fff_ffff,
    }
    "int" as i32 {
        T_ERR_CANNOT_INIT = 61, T_ERR_NOT_ACCESSIBLE = 79, T_ERR_NOT_INITIALIZED = 60,
        T_ERR_NOT_SUPPORTED = 78, T_ERR_MEMORY = 59, T_ERR_INVALID = 74, T_ERR_INVALID_INDEX = 62,
        T_ERR_INVALID_ITEM = 63, T_ERR_INVALID_SESSION = 67, T_ERR_INVALID_HANDLE = 64,
        T_ERR_INVALID_NAME = 73, T_ERR_OUT_OF_HANDLES = 65, T_ERR_OUT_OF_SESSIONS = 66,
        T_ERR_CVAR_SET_NOT_NOW = 68, T_ERR_CVAR_SET_NEVER = 69, T_ERR_PVAR_NO_WRITE = 71,
        T_ERR_PVAR_NO_STARTSTOP = 70, T_ERR_PVAR_NO_ATOMIC = 72,
    }
    "int" as i32 {
        MODE_APPEND = 128, MODE_CREATE = 1, MODE_DELETE_ON_CLOSE = 16, MODE_EXCL = 64,
        MODE_RDONLY = 2, MODE_RDWR = 8, MODE_SEQUENTIAL = 256, MODE_UNIQUE_OPEN = 32,
        MODE_WRONLY = 4, MODE_NOCHECK = 1024, MODE_NOPRECEDE = 8192, MODE_NOPUT = 4096,
        MODE_NOSTORE = 2048, MODE_NOSUCCEED = 16384,
    }
    "int" as i32 {
        COMBINER_NAMED = 1, COMBINER_DUP = 2, COMBINER_CONTIGUOUS = 3, COMBINER_VECTOR = 4,
        COMBINER_HVECTOR = 6, COMBINER_INDEXED = 7, COMBINER_HINDEXED = 9,
        COMBINER_INDEXED_BLOCK = 10, COMBINER_HINDEXED_BLOCK = 19, COMBINER_STRUCT = 12,
        COMBINER_SUBARRAY = 13, COMBINER_DARRAY = 14, COMBINER_F90_REAL = 15,
        COMBINER_F90_COMPLEX = 16, COMBINER_F90_INTEGER = 17, COMBINER_RESIZED = 18,
        COMBINER_VALUE_INDEX = 20,
    }
    "int" as i32 {
        WIN_FLAVOR_CREATE = 1, WIN_FLAVOR_ALLOCATE = 2, WIN_FLAVOR_DYNAMIC = 3,
        WIN_FLAVOR_SHARED = 4, WIN_UNIFIED = 2, WIN_SEPARATE = 1, WIN_BASE = 0x6600_0001,
        WIN_DISP_UNIT = 0x6600_0005, WIN_SIZE = 0x6600_0003, WIN_CREATE_FLAVOR = 0x6600_0007,
        WIN_MODEL = 0x6600_0009,
    }
    "int" as i32 {
        T_VERBOSITY_USER_BASIC = 221, T_VERBOSITY_USER_DETAIL = 222, T_VERBOSITY_USER_ALL = 223,
        T_VERBOSITY_TUNER_BASIC = 224, T_VERBOSITY_TUNER_DETAIL = 225, T_VERBOSITY_TUNER_ALL = 226,
        T_VERBOSITY_MPIDEV_BASIC = 227, T_VERBOSITY_MPIDEV_DETAIL = 228,
        T_VERBOSITY_MPIDEV_ALL = 229,
    }
    "int" as i32 {
        T_BIND_NO_OBJECT = 9700, T_BIND_MPI_COMM = 9701, T_BIND_MPI_DATATYPE = 9702,
        T_BIND_MPI_ERRHANDLER = 9703, T_BIND_MPI_FILE = 9704, T_BIND_MPI_GROUP = 9705,
        T_BIND_MPI_OP = 9706, T_BIND_MPI_REQUEST = 9707, T_BIND_MPI_WIN = 9708,
        T_BIND_MPI_MESSAGE = 9709, T_BIND_MPI_INFO = 9710, T_BIND_MPI_SESSION = 9711,
    }
    "int" as i32 {
        T_SCOPE_CONSTANT = 60438, T_SCOPE_READONLY = 60439, T_SCOPE_LOCAL = 60440,
        T_SCOPE_GROUP = 60441, T_SCOPE_GROUP_EQ = 60442, T_SCOPE_ALL = 60443,
        T_SCOPE_ALL_EQ = 60444,
    }
    "int" as i32 {
        T_PVAR_CLASS_STATE = 240, T_PVAR_CLASS_LEVEL = 241, T_PVAR_CLASS_SIZE = 242,
        T_PVAR_CLASS_PERCENTAGE = 243, T_PVAR_CLASS_HIGHWATERMARK = 244,
        T_PVAR_CLASS_LOWWATERMARK = 245, T_PVAR_CLASS_COUNTER = 246, T_PVAR_CLASS_AGGREGATE = 247,
        T_PVAR_CLASS_TIMER = 248, T_PVAR_CLASS_GENERIC = 249,
    }
    "MPI_T_cb_safety" as i32 {
        T_CB_REQUIRE_NONE = 0, T_CB_REQUIRE_MPI_RESTRICTED = 1, T_CB_REQUIRE_THREAD_SAFE = 2,
        T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = 3,
    }
    "MPI_T_source_order" as i32 { T_SOURCE_ORDERED = 0, T_SOURCE_UNORDERED = 1 }
    "MPI_Op" as Handle {
        OP_NULL = 0x1800_0000, SUM = 0x5800_0003, MIN = 0x5800_0002, MAX = 0x5800_0001,
        PROD = 0x5800_0004, BAND = 0x5800_0006, BOR = 0x5800_0008, BXOR = 0x5800_000a,
        LAND = 0x5800_0005, LOR = 0x5800_0007, LXOR = 0x5800_0009, MINLOC = 0x5800_000b,
        MAXLOC = 0x5800_000c, REPLACE = 0x5800_000d, NO_OP = 0x5800_000e,
    }
    "MPI_Comm" as Handle {
        COMM_NULL = 0x0400_0000, COMM_WORLD = 0x4400_0000, COMM_SELF = 0x4400_0001,
    }
    "MPI_Group" as Handle { GROUP_NULL = 0x0800_0000, GROUP_EMPTY = 0x4800_0000 }
    "MPI_Win" as Handle { WIN_NULL = 0x2000_0000 }
    "MPI_File" as Handle { FILE_NULL = 0 }
    "MPI_Session" as Handle { SESSION_NULL = 0x3800_0000 }
    "MPI_Message" as Handle { MESSAGE_NULL = 0x2c00_0000, MESSAGE_NO_PROC = 0x6c00_0000 }
    "MPI_Info" as Handle { INFO_NULL = 0x1c00_0000, INFO_ENV = 0x5c00_0001 }
    "MPI_Errhandler" as Handle {
        ERRHANDLER_NULL = 0x1400_0000, ERRORS_ARE_FATAL = 0x5400_0000, ERRORS_ABORT = 0x5400_0003,
        ERRORS_RETURN = 0x5400_0001,
    }
    "MPI_Request" as Handle { REQUEST_NULL = 0x2c00_0000 }
    "MPI_Datatype" as Handle {
        DATATYPE_NULL = 0x0c00_0000, AINT = 0x4c00_0843, COUNT = 0x4c00_0845, OFFSET = 0x4c00_0844,
        PACKED = 0x4c00_010f, SHORT = 0x4c00_0203, INT = 0x4c00_0405, LONG = 0x4c00_0807,
        LONG_LONG = 0x4c00_0809, UNSIGNED_SHORT = 0x4c00_0204, UNSIGNED = 0x4c00_0406,
        UNSIGNED_LONG = 0x4c00_0808, UNSIGNED_LONG_LONG = 0x4c00_0819, FLOAT = 0x4c00_040a,
        C_FLOAT_COMPLEX = 0x4c00_0840, CXX_FLOAT_COMPLEX = 0x4c00_0834, DOUBLE = 0x4c00_080b,
        C_DOUBLE_COMPLEX = 0x4c00_1041, CXX_DOUBLE_COMPLEX = 0x4c00_1035, LOGICAL = 0x4c00_041d,
        INTEGER = 0x4c00_041b, REAL = 0x4c00_041c, COMPLEX = 0x4c00_081e,
        DOUBLE_PRECISION = 0x4c00_081f, DOUBLE_COMPLEX = 0x4c00_1022, CHARACTER = 0x4c00_011a,
        LONG_DOUBLE = 0x4c00_100c, C_LONG_DOUBLE_COMPLEX = 0x4c00_2042,
        CXX_LONG_DOUBLE_COMPLEX = 0x4c00_2036, FLOAT_INT = 0x8c00_0000, DOUBLE_INT = 0x8c00_0001,
        LONG_INT = 0x8c00_0002, TWO_INT = 0x4c00_0816, SHORT_INT = 0x8c00_0003,
        LONG_DOUBLE_INT = 0x8c00_0004, TWO_REAL = 0x4c00_0821, TWO_DOUBLE_PRECISION = 0x4c00_1023,
        TWO_INTEGER = 0x4c00_0820, C_BOOL = 0x4c00_013f, CXX_BOOL = 0x4c00_0133,
        WCHAR = 0x4c00_040e, INT8_T = 0x4c00_0137, UINT8_T = 0x4c00_013b, CHAR = 0x4c00_0101,
        SIGNED_CHAR = 0x4c00_0118, UNSIGNED_CHAR = 0x4c00_0102, BYTE = 0x4c00_010d,
        INT16_T = 0x4c00_0238, UINT16_T = 0x4c00_023c, INT32_T = 0x4c00_0439,
        UINT32_T = 0x4c00_043d, INT64_T = 0x4c00_083a, UINT64_T = 0x4c00_083e,
        LOGICAL1 = 0x4c00_0147, INTEGER1 = 0x4c00_012d, LOGICAL2 = 0x4c00_0248,
        INTEGER2 = 0x4c00_022f, REAL2 = 0x4c00_0226, LOGICAL4 = 0x4c00_0449, INTEGER4 = 0x4c00_0430,
        REAL4 = 0x4c00_0427, COMPLEX4 = 0x4c00_042e, LOGICAL8 = 0x4c00_084a, INTEGER8 = 0x4c00_0831,
        REAL8 = 0x4c00_0829, COMPLEX8 = 0x4c00_0828, LOGICAL16 = 0x4c00_104b,
        INTEGER16 = 0x4c00_1032, REAL16 = 0x4c00_102b, COMPLEX16 = 0x4c00_102a,
        COMPLEX32 = 0x4c00_202c,
    }
    "void *" as usize { BOTTOM = 0, IN_PLACE = usize::MAX, BUFFER_AUTOMATIC = usize::MAX - 1 }
    "char **" as usize { ARGV_NULL = 0 }
    "char ***" as usize { ARGVS_NULL = 0 }
    "int *" as usize { ERRCODES_IGNORE = 0 }
    "MPI_Status *" as usize { STATUS_IGNORE = 1, STATUSES_IGNORE = 1 }
    "MPI_Offset" as i64 { DISPLACEMENT_CURRENT = -54278278 }
    "MPI_T_enum" as usize { T_ENUM_NULL = 0 }
    "MPI_T_cvar_handle" as usize { T_CVAR_HANDLE_NULL = 0 }
    "MPI_T_pvar_session" as usize { T_PVAR_SESSION_NULL = 0 }
    "MPI_T_pvar_handle" as usize { T_PVAR_HANDLE_NULL = 0 }
    "MPI_Datatype" as Handle { LB = 0x4c00_0010, UB = 0x4c00_0011 }
    "int" as i32 {
        COMBINER_HVECTOR_INTEGER = 5, COMBINER_HINDEXED_INTEGER = 8, COMBINER_STRUCT_INTEGER = 11,
    }
}

/// The version that `MPI_Abi_get_version` returns for an ABI other than the standard one.
pub const ABI_VERSION: i32 = -1;
pub const ABI_SUBVERSION: i32 = -1;

// Programs get these values from the library's exported symbols, so Convoy is free to choose them.
pub use crate::standard::{DUP_FN, T_PVAR_ALL_HANDLES, UNWEIGHTED, WEIGHTS_EMPTY};

crate::predefined_tables!();

#[inline(always)]
pub fn datatype_index(handle: Handle) -> usize {
    /// Hashes a handle. The lowest byte numbers the types within each of two families, and the
    /// highest byte distinguishes the families.
    const fn slot(handle: Handle) -> usize {
        (handle ^ handle >> 24) as u8 as usize
    }
    static SLOTS: [(Handle, u8); 256] = {
        let (mut slots, mut index) = ([(DATATYPE_NULL, u8::MAX); 256], 0);
        while index < DATATYPES.len() + EXTRA_DATATYPES.len() {
            let handle = match index.checked_sub(DATATYPES.len()) {
                None => DATATYPES[index],
                Some(extra) => EXTRA_DATATYPES[extra].handle,
            };
            assert!(slots[slot(handle)].1 == u8::MAX);
            slots[slot(handle)] = (handle, index as u8);
            index += 1;
        }
        slots
    };
    let (occupant, index) = SLOTS[slot(handle)];
    if occupant == handle { index.into() } else { usize::MAX }
}

#[inline(always)]
pub fn op_index(handle: Handle) -> usize {
    const INDICES: [u8; 16] = {
        let (mut indices, mut index) = ([u8::MAX; 16], 0);
        while index < OPS.len() {
            indices[(OPS[index] - MAX) as usize] = index as u8;
            index += 1;
        }
        indices
    };
    INDICES.get(handle.wrapping_sub(MAX) as usize).map_or(usize::MAX, |&index| index.into())
}
